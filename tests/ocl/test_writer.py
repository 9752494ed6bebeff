"""Every operation that translates gives what JAX gives, alone and in random company.

A kernel takes seconds to build, so one row function holds many expressions, and y picks the one that a row returns.
"""

from functools import cache, partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from ppl.distributions import Formula
from ppl.distributions.glm import dispatch
from ppl.ocl import writer
from ppl.ocl.operations import TEMPLATES, kind_of
from tests.distributions.test_families import on_kernels

SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 2.0**31, -(2.0**31), 2.0**63, -(2.0**63)]
NUMBERS = [*SPECIAL, 0.25, 0.5, -0.5, 1, -1, 1.5, -1.5, 2, -2, 2.5, 3, -7, 100, 129]
WEIGHTS = np.array([0.5, -2.0, 4.0])
SIGNED_ZEROS = ("neg", "abs", "sign", "floor", "ceil", "round", "rint", "max", "min", "clamp", "rem", "sqrt")


@jax.custom_vjp
def with_own_gradient(x):
    return -x


with_own_gradient.defvjp(lambda x: (-x, None), lambda _, g: (-g,))


def named(names):
    return {name: getattr(lax, name) for name in names.split()}


def cast(dtype):
    return lambda x: x.astype(dtype)


def clamp(low, x, high):
    return lax.clamp(low, lax.select(low < high, x, x), high)  # vmap fails if the bounds vary and x does not


def triple(a, b, c):
    return jnp.stack([a, b, c])


COMPARISONS, LOGIC = named("lt le gt ge eq ne"), named("bitwise_and bitwise_or bitwise_xor")
ON_NUMBERS = named("neg abs sign square stop_gradient") | {"copy": jnp.copy}
ON_NUMBERS |= {f"** {n}": partial(lax.integer_pow, y=n) for n in (0, 1, 3)}
ON_PAIRS = named("add sub mul rem max min")

# By signature, in which r is a real, i an int64, j an int32, m a boolean and v a vector of three reals.
# On the numbers above these need no rounding to speak of, so their results can be compared, floored and cast.
EXACT = {
    "r->r": ON_NUMBERS
    | named("floor ceil round")
    | {"rint": jnp.round, "relu": jax.nn.relu, "remat": jax.checkpoint(lax.neg), "vjp": with_own_gradient}
    | {"leading bits": lambda x: lax.bitcast_convert_type(lax.bitcast_convert_type(x, int) & -(2**51), float)}
    | {"grad": jax.grad(lambda x: x * x), "as 1-vector": lambda x: x.reshape(1).sum()},
    "rr->r": ON_PAIRS,
    "rrr->r": {"clamp": clamp},
    "mrr->r": {"where": jnp.where},
    "jrrr->r": named("select_n"),
    "mmrr->r": {"select": lambda m, n, a, b: jnp.select([m, n], [a, b], 7.0)},
    "r->m": named("is_finite") | {"bool": cast(bool), "isnan": jnp.isnan},
    "rr->m": COMPARISONS,
    "r->i": {"int64": cast(int), "int8": lambda x: x.astype(jnp.int8).astype(int)},
    "r->j": {"int32": cast(jnp.int32)},
    "i->i": ON_NUMBERS | named("bitwise_not"),
    "j->j": ON_NUMBERS,
    "ii->i": ON_PAIRS | LOGIC | named("div") | {"//": jnp.floor_divide, "%": jnp.mod},
    "jj->j": ON_PAIRS | named("div"),
    "iii->i": {"clamp": clamp} | {"argmax": lambda *i: triple(*i).argmax(), "argmin": lambda *i: triple(*i).argmin()},
    "jjj->j": {"prod": lambda *j: triple(*j).prod(dtype=jnp.int32), "dot": lambda *j: triple(*j) @ triple(*j)},
    "ii->m": COMPARISONS,
    "mii->i": {"where": jnp.where},
    "i->r": {"float": cast(float)},
    "i->j": {"int32": cast(jnp.int32)},
    "j->i": {"int64": cast(int), "int16": lambda j: (j.astype(jnp.int16) * 300).astype(int)},
    "i->m": {"bool": cast(bool)},
    "m->m": named("bitwise_not") | {"and true": lambda m: m & True},
    "mm->m": LOGIC | COMPARISONS | named("max min"),
    "mmm->m": {"where": jnp.where}
    | {f.__name__: lambda *m, f=f: f(triple(*m)) for f in (jnp.all, jnp.any, jnp.max, jnp.min)},
    "m->r": {"float": cast(float), "float32": lambda m: m.astype(jnp.float32).astype(float)},
    "m->i": {"int64": cast(int), "uint8": lambda m: m.astype(jnp.uint8).astype(int)},
    "rrr->v": {"stack": triple},
    "rv->v": {"+": jnp.add, "maximum": jnp.maximum, "joined": lambda r, v: jnp.concatenate([v[1:], r[None]])},
    "r->v": {"table": lambda r: r * WEIGHTS, "full": partial(jnp.full, 3), "arange": lambda r: r - jnp.arange(3)},
    "i->v": {"integer table": lambda i: (i & np.array([5, -2, 2**40])).astype(float)},
    "v->v": {
        "boolean table": lambda v: jnp.where(WEIGHTS > 0, v, -v),
        "odd table": lambda v: v * np.array(SPECIAL[:3]),
    },
    "v->r": {"max": jnp.max, "min": jnp.min, "[1]": lambda v: v[1], "[::2][1]": lambda v: v[::2][1]}
    | {"unstack": lambda v: jnp.unstack(v)[2], "split": lambda v: jnp.split(v, [1])[1][1]},
    "v->i": {"argmax": jnp.argmax, "argmin": jnp.argmin, "count": lambda v: (v > 0).sum()},
}
ROUNDED = {
    "r->r": named("sqrt rsqrt exp expm1 log log1p logistic tanh sin cos atan erf erfc lgamma")
    | {"** -3": lambda x: x**-3, "** 10": lambda x: x**10}
    | {f"slope of {f.__name__}": jax.grad(f) for f in (lax.erf, lax.erfc)}
    | ({"polyval": partial(jnp.polyval, WEIGHTS)} if hasattr(lax, "polynomial") else {})  # a loop in older JAX
    | {"slope of tanh": lambda x: jax.grad(lax.tanh)(lax.clamp(-2.0, x, 2.0))},  # further out, 1 - tanh cancels
    "rr->r": named("div pow"),
    "rj->r": {"pow": lambda x, j: x ** (j % 8 - 3)},
    "v->r": {
        "sum": lambda v: jnp.abs(v).sum(),
        "prod": jnp.prod,
        "dot": lambda v: v @ v,
        "mixed dot": lambda v: v @ np.array([1, 0, 4]),
    },
}


def listed(table):
    return [(*signature.split("->"), name, f) for signature, named in table.items() for name, f in named.items()]


def of_each_type(*reals):
    return {
        "r": list(reals),
        "i": [x.astype(int) for x in reals],
        "j": [x.astype(jnp.int32) for x in reals],
        "m": [x > 0 for x in reals],
        "v": [triple(*reals[:3])],
    }


def as_reals(label, value):
    """With nothing lost: a real cannot hold all the bits of an int64."""
    if value.ndim:
        return {f"{label}[{k}]": value[k] for k in range(3)}
    if value.dtype == np.int64:
        return {f"{label}, high": (value & -(2**32)) * 1.0, f"{label}, low": (value & 2**32 - 1) * 1.0}
    return {label: value.astype(float)}


def every_operation(a, b, c, shared):
    given, results = of_each_type(a, b, c), {}
    for takes, _, name, function in listed(EXACT) + listed(ROUNDED):
        operands = [given[kind][i % len(given[kind])] for i, kind in enumerate(takes)]
        results |= as_reals(f"{name}({takes})", function(*operands))
    return results


def random_expressions(seed, a, b, c, shared):
    """Among the operands are constants, which are folded, and a shared value, which `prepare` works on."""
    generator, results = np.random.default_rng(seed), {}
    given = of_each_type(a, b, c, shared, shared * 2, jnp.asarray(-1.5))

    def expression(operations, kind, depth):
        if depth == 0:
            i = generator.integers(len(given[kind]))
            return f"{kind}{i}", given[kind][i]
        choices = [operation for operation in listed(operations) if operation[1] == kind]
        takes, _, name, function = choices[generator.integers(len(choices))]
        labels, operands = zip(*(expression(EXACT, kind, generator.integers(depth)) for kind in takes), strict=True)
        return f"{name}({', '.join(labels)})", function(*operands)

    for operations, kind in [(ROUNDED, "r"), *((EXACT, kind) for kind in "rijmv")] * 6:
        results |= as_reals(*expression(operations, kind, 4))
    return results


@cache
def in_jax(expressions):
    a, b = np.array(list(product(NUMBERS, repeat=2))).T
    columns = {"a": a, "b": b, "c": np.random.default_rng(0).permutation(a)}
    with jax.default_device(jax.devices("cpu")[0]):
        results = jax.jit(jax.vmap(expressions, (0, 0, 0, None)))(*columns.values(), 2.5)
    return columns, jax.tree.map(np.asarray, results)


def assert_same_as_jax(expressions, device):
    columns, expected = in_jax(expressions)

    def row(y, eta, a, b, c, shared):
        results = expressions(a, b, c, shared)
        return 0.0, {"eta": lax.select_n(y.astype(jnp.int32), *(results[label] for label in expected))}

    y = np.repeat(np.arange(len(expected), dtype=float), len(columns["a"]))
    arguments = {name: np.tile(column, len(expected)) for name, column in columns.items()}
    arguments |= {"x": np.zeros((len(y), 0)), "beta": np.zeros(0), "y": y, "shared": np.array(2.5)}
    slopes = jax.grad(
        lambda alpha: (
            dispatch.total(
                Formula(row), arguments | {"alpha": alpha}, {}, backend=device, row_cost=0, by_count=False
            ).value
        )
    )
    found = np.asarray(slopes(np.zeros(len(y)))).reshape(len(expected), -1)
    wrong = {}
    for (label, right), ours in zip(expected.items(), found, strict=True):
        # XLA's lgamma is a few 1e-15 off, in absolute terms, near its zeros. XLA also flushes subnormal numbers.
        agree = np.isclose(ours, right, rtol=1e-13, atol=1e-14 if "lgamma" in label else 1e-307, equal_nan=True)
        if expressions is every_operation and label.startswith(SIGNED_ZEROS):
            agree &= np.isnan(right) | (np.signbit(ours) == np.signbit(right))
        for i in np.flatnonzero(~agree)[:1]:
            wrong[label] = f"{ours[i]} for {right[i]} at {[float(column[i]) for column in columns.values()]}"
    assert not wrong, "\n".join(f"{label}: {problem}" for label, problem in wrong.items())


@on_kernels
def test_every_operation_at_awkward_numbers(backend):
    assert_same_as_jax(every_operation, backend)


@cache
def seeded(seed):
    return partial(random_expressions, seed)


@on_kernels
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))])
def test_random_expressions(seed, backend):
    assert_same_as_jax(seeded(seed), backend)


def test_no_operation_goes_untested():
    def used(jaxpr):
        for equation in jaxpr.eqns:
            if equation.invars:
                yield equation.primitive.name, kind_of(equation.invars[0].aval.dtype)
            if body := writer.CALLS.get(equation.primitive.name):
                yield from used(getattr(equation.params[body], "jaxpr", equation.params[body]))

    found = set(used(jax.make_jaxpr(every_operation)(0.0, 0.0, 0.0, 0.0).jaxpr))
    newer = {name for name in ("stack", "unstack", "one_minus_square", "polynomial") if not hasattr(jax.lax, name)}
    assert {name for name, _ in found} == {*writer.RULES, *writer.CALLS} - newer
    assert found >= {(name, kind) for kind, templates in TEMPLATES.items() for name in templates.keys() - newer}
