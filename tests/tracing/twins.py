"""Pairs of models that differ in one thing.

For side 0 or 1, each gives a density and its slope, and then their true values.
"""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import ppl
from ppl import distributions as dist
from tests.demos import counts

AT, SLOPE = 0.5, 1.0


def of_factor(function, *data, **options):
    model = ppl.model(lambda *data: ppl.factor("f", function(ppl.assume("b", dist.Flat()), *data)))
    return of_model(model(*data), **options)


def of_model(model, **options):
    density = ppl.LogDensity(model, **options)
    value, gradient = density.logdensity_and_gradient(np.full(density.dimension, AT))
    return [float(value), float(gradient[0])]


def line(slope):
    return [slope * AT, slope]


def literal(side):
    return of_factor([lambda b: 1.0 * b, lambda b: 3.0 * b][side]), line([1, 3][side])


def closure(side):
    slopes = np.arange(9.0) + side
    return of_factor(lambda b: (b * slopes).sum()), line(slopes.sum())


def a_global(side):
    globals()["SLOPE"] = 1.0 + side
    return of_factor(lambda b: SLOPE * b), line(1 + side)


def prior(side):
    loc, scale = [(0, 1), (2, 5)][side]
    model = ppl.model(lambda: ppl.assume("b", dist.Normal(loc, scale)))()
    return of_model(model), [stats.norm.logpdf(AT, loc, scale), (loc - AT) / scale**2]


def dtype(side):
    """One type wraps around."""
    data = np.full(9, 100, [np.int8, np.int16][side])
    return of_factor(lambda b: b * ((b > 0).astype(data.dtype) * data * 2).max()), line([-56, 200][side])


def integer(side):
    return of_factor(lambda b: b ** (2 + side)), [AT ** (2 + side), (2 + side) * AT ** (1 + side)]


def power(side):
    return of_factor(lambda b: b ** (1.5 + side)), [AT ** (1.5 + side), (1.5 + side) * AT ** (0.5 + side)]


def signed_zero(side):
    zero = [0.0, -0.0][side]
    return of_factor(jax.jit(lambda b: b * jnp.sign(1 / (b * zero)))), line(1 - 2 * side)


def inside(wrapped):
    """A number, and then an array, in the body of something that has a jaxpr of its own."""

    def pair(side):
        slopes = np.array([1.0, 2.0 + side])
        one, other = (of_factor(wrapped(f)) for f in (lambda b: b * (3.0 + side), lambda b: (b * slopes).sum()))
        return np.add(one, other).tolist(), line(6 + 2 * side)

    return pair


def loop(side):
    def doubled(b):
        return jax.lax.while_loop(lambda v: v < 3.0 + 2 * side, lambda v: 2 * v, b)

    return of_factor(doubled, adtype=ppl.AutoForward()), line(8 * 2**side)


def rule(side):
    identity = jax.custom_jvp(lambda b: b)
    identity.defjvp(lambda primals, tangents: (primals[0], [jnp.sin, jnp.cos][side](primals[0]) * tangents[0]))
    return of_factor(identity), [AT, [np.sin, np.cos][side](AT)]


def callback(side):
    def scaled(b):
        return b * jax.pure_callback(lambda _: np.float64(1 + side), jax.typeof(b), jax.lax.stop_gradient(b))

    return of_factor(scaled), line(1 + side)


def ad_type(side):
    """Differences see the function, and not its rule."""
    adtype = [ppl.AutoReverse(), ppl.AutoFiniteDiff()][side]
    value, slope = of_factor(lambda b: b + jax.lax.stop_gradient(b), adtype=adtype)
    return [value, round(slope, 6)], [2 * AT, 1 + side]


@ppl.model
def poisson(x, y):
    ppl.observe("y", dist.PoissonLogGLM(x, 0.0, ppl.assume("beta", dist.Flat(), shape=x.shape[1])), y)


def of_poisson(x, y, backend):
    before = ppl.ocl.counters().launches
    found, means = of_model(poisson(x, y), backend=backend), np.exp(AT * x.sum(1))
    assert ppl.ocl.counters().launches - before == (backend == "opencl")
    return found, [stats.poisson.logpmf(y, means).sum(), (y - means) @ x[:, 0]]


PAIRS = {
    "a literal": literal,
    "a closure": closure,
    "a global": a_global,
    "a prior": prior,
    "a dtype": dtype,
    "an integer": integer,
    "a power": power,
    "the sign of 0": signed_zero,
    "inside jit": inside(jax.jit),
    "inside scan": inside(lambda f: lambda b: jax.lax.scan(lambda c, _: (f(c), None), b, length=1)[0]),
    "inside cond": inside(lambda f: lambda b: jax.lax.cond(b > 0, f, jnp.negative, b)),
    "inside checkpoint": inside(jax.checkpoint),
    "inside a loop": loop,
    "a derivative's rule": rule,
    "a callback": callback,
    "the AD type": ad_type,
    "the backend": lambda side: of_poisson(*counts(), ["jax", "opencl"][side]),
    "data in a kernel": lambda side: of_poisson(*counts(50 + 200 * side, seed=side), "opencl"),
}
