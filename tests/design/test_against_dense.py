"""However a GLM is stored, its sum and gradient are those of the plain dense sum over its rows."""

import re
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import ppl
from ppl import distributions as dist
from ppl.density.target import Target
from tests.demos import ADTYPES

ROWS, LEVELS = 2500, 40  # more than two of scatter.cl's pieces, and no whole number of tiles


def dummies(generator, levels, rows=ROWS):
    return np.eye(levels)[generator.integers(levels, size=rows), 1:]


MATRICES = {
    "dense": lambda r: r.normal(size=(ROWS, 3)),
    "wide": lambda r: r.normal(size=(ROWS, 140)) / 10,
    "repeated": lambda r: np.c_[dummies(r, 3), r.integers(2, size=ROWS) - 0.5],
    "mixed": lambda r: r.permutation(
        np.c_[r.normal(size=ROWS), dummies(r, 30), 3 * dummies(r, 4), r.integers(-1, 2, (ROWS, 4))], axis=1
    ),
    "mostly 0": lambda r: r.normal(size=(ROWS, 12)) * (r.random((ROWS, 12)) < 0.03),
    "sparse": lambda r: scipy.sparse.random_array((ROWS, 50), density=0.05, rng=r),
    "no columns": lambda r: np.zeros((ROWS, 0)),
}
# `u` has levels that no row has, and nearly all rows share one level of `h`.
ALPHAS = {
    "scalar": lambda a, u, d: a,
    "crossed": lambda a, u, d: a + u[d["g"], 0] - u[:, 1][d["h"]],
    "scaled": lambda a, u, d: jnp.exp(a) * jnp.take(u[:, 0], d["h"]) / 2 + (a + a * u[:, 1])[d["h"]],
    "slopes": lambda a, u, d: u[d["g"], 0] + u[d["g"]][:, 1] * d["days"] + np.log1p(d["days"]),
    "vector effects": lambda a, u, d: (u[d["h"]] * np.c_[np.ones(ROWS), d["days"]]).sum(1) + a * d["days"],
    "offset": lambda a, u, d: a - d["days"],
    "remainder": lambda a, u, d: u[d["g"], 0] + jnp.sin(a * d["days"]) * d["days"] + a,
}
WEIGHTS = {
    "none": lambda r: {},
    "weights": lambda r: {"weights": r.integers(4, size=ROWS) * 0.7},
    "mask": lambda r: {"mask": r.random(ROWS) < 0.8},
    "both": lambda r: {"mask": r.random(ROWS) < 0.8, "weights": r.random(ROWS)},
}


class Gamma(dist.GLM):
    """A family of the user's, whose base depends on y and on a parameter."""

    formula = dist.Formula(
        lambda y, eta, k: (
            -k * (eta + y * jnp.exp(-eta)),
            {"eta": k * (y * jnp.exp(-eta) - 1), "k": -eta - y * jnp.exp(-eta)},
        ),
        lambda y, k: (k * jnp.log(y), {"k": jnp.log(y)}),
    )
    support = dist.constraints.positive
    arg_constraints = {"k": dist.constraints.positive}


FAMILIES = {  # each takes y from 1 to 2
    "normal": lambda x, alpha, beta, s, d: dist.NormalGLM(x, alpha, beta, s),
    "normal, a scale per row": lambda x, alpha, beta, s, d: dist.NormalGLM(x, alpha, beta, s + d["days"]),
    "student_t": lambda x, alpha, beta, s, d: dist.StudentTGLM(x, alpha, beta, s, 3 + s),
    "double_exponential": lambda x, alpha, beta, s, d: dist.DoubleExponentialGLM(x, alpha, beta, s),
    "bernoulli": lambda x, alpha, beta, s, d: dist.BernoulliLogitGLM(x, alpha, beta),
    "binomial": lambda x, alpha, beta, s, d: dist.BinomialLogitGLM(x, alpha, beta, 2 + d["days"]),
    "poisson": lambda x, alpha, beta, s, d: dist.PoissonLogGLM(x, alpha, beta),
    "negative_binomial": lambda x, alpha, beta, s, d: dist.NegativeBinomialLogGLM(x, alpha, beta, s),
    "ordered": lambda x, alpha, beta, s, d: dist.OrderedLogisticGLM(x, beta, s * np.arange(3.0), offset=alpha),
    "categorical": lambda x, alpha, beta, s, d: dist.CategoricalLogitGLM(
        x, s * np.arange(3.0), jnp.outer(beta, np.r_[1.0, 0.5, -2]) + s
    ),
    "gamma": lambda x, alpha, beta, s, d: Gamma(x, alpha, beta, k=s),
}
WRAPPED = {
    "censored weibull": lambda x, alpha, beta, s, d: dist.RightCensoredDistribution(
        dist.WeibullLogGLM(x, alpha, beta, s), d["days"]
    ),
    "tobit": lambda x, alpha, beta, s, d: dist.LeftCensoredDistribution(dist.NormalGLM(x, alpha, beta, s), d["y"] == 1),
    "late entry": lambda x, alpha, beta, s, d: dist.RightCensoredDistribution(
        dist.TruncatedDistribution(dist.LogNormalGLM(x, alpha, beta, s), low=d["days"] / 2), d["g"] < 20
    ),
    "zero-inflated": lambda x, alpha, beta, s, d: dist.ZeroInflatedGLM(
        dist.NegativeBinomialLogGLM(x, alpha, beta, s), s - 2
    ),
    "zero-inflated binomial": lambda x, alpha, beta, s, d: dist.ZeroInflatedDistribution(
        dist.BinomialLogitGLM(x, alpha, beta, 2 + d["days"]), gate=s / (1 + s)
    ),
    "hurdle, a logit per row": lambda x, alpha, beta, s, d: dist.HurdleGLM(
        dist.PoissonLogGLM(x, alpha, beta), s * d["days"] - 1
    ),
    "hurdle gamma": lambda x, alpha, beta, s, d: dist.HurdleGLM(dist.GammaLogGLM(x, alpha, beta, s), -s),
}


def problem(matrix, alpha, weights, family):
    generator = np.random.default_rng(1)
    x = MATRICES[matrix](generator)
    h = np.where(generator.random(ROWS) < 0.95, 7, generator.integers(-2, 2, ROWS) % LEVELS)
    data = {"g": generator.integers(5, LEVELS, ROWS), "h": h, "days": generator.integers(2, size=ROWS)}
    data |= WEIGHTS[weights](generator) | {
        "y": generator.integers(1, 3, ROWS) - family.startswith(("bernoulli", "zero", "hurdle"))
    }

    def glm(x, theta, d):
        a, s, u, beta = theta[0], jnp.exp(theta[1]), theta[2 : 2 + 2 * LEVELS], theta[2 + 2 * LEVELS :]
        return (FAMILIES | WRAPPED)[family](x, ALPHAS[alpha](a, u.reshape(LEVELS, 2), d), beta, s, d)

    @ppl.model
    def model(x, d):
        distribution = glm(x, ppl.assume("theta", dist.Flat(), shape=2 + 2 * LEVELS + x.shape[1]), d)
        ppl.observe(
            "y", distribution.mask(d["mask"]) if "mask" in d else distribution, d["y"], weights=d.get("weights")
        )

    def plain(theta):
        rows = glm(x.toarray() if scipy.sparse.issparse(x) else x, theta, data).log_prob(data["y"])
        return jnp.sum(rows * data.get("weights", 1) * data.get("mask", 1))

    return model(x, data), jax.jit(jax.vmap(jax.value_and_grad(plain)))


def assert_agrees(combination, backend, adtype=ADTYPES[0]):
    model, plain = problem(*combination)
    target = Target(model, adtype=adtype, backend=backend)
    points = np.random.default_rng(2).normal(0, 0.2, (3, target.dimension))
    values, gradients = plain(points)
    found = target.values_and_gradients(points)
    tolerance = 1e-5 if isinstance(adtype, ppl.AutoFiniteDiff) else 1e-10
    np.testing.assert_allclose(found[0], values, rtol=1e-10)
    np.testing.assert_allclose(found[1], gradients, rtol=0, atol=tolerance * np.abs(gradients).max())
    if backend != "jax" or jax.default_backend() == "cpu":  # JAX on a GPU scatters with atomics
        np.testing.assert_array_equal(target.values_and_gradients(points)[1], found[1])
    assert (target.backend == "jax") == (backend == "jax")
    return target


def covering(seed, families=FAMILIES):
    """As few combinations as use every matrix, alpha, kind of weights and family."""
    generator = np.random.default_rng(seed)
    columns = [
        np.resize(generator.permutation(list(kinds)), len(families)) for kinds in (MATRICES, ALPHAS, WEIGHTS, families)
    ]
    return [tuple(map(str, row)) for row in zip(*columns, strict=True)]


on_each_backend = pytest.mark.parametrize(
    "backend",
    ["cpu-form", *(pytest.param(b, marks=pytest.mark.integration) for b in ("jax", "gpu-form"))],
    indirect=True,
)


@on_each_backend
@pytest.mark.parametrize("combination", covering(0), ids="; ".join)
def test_a_cover_of_the_combinations(combination, backend):
    assert_agrees(combination, backend)


@on_each_backend
@pytest.mark.parametrize("combination", covering(0, WRAPPED), ids="; ".join)
@pytest.mark.integration
def test_wrapped_families(combination, backend):
    assert_agrees(combination, backend)


@pytest.mark.slow
@pytest.mark.parametrize(
    "combination", [row for seed in range(1, 9) for row in covering(seed, FAMILIES | WRAPPED)], ids="; ".join
)
def test_more_combinations(combination, backend):
    assert_agrees(combination, backend)


@pytest.mark.slow
@pytest.mark.parametrize("terms", list(product(MATRICES, ALPHAS)), ids="; ".join)
def test_every_pair_of_terms(terms, backend):
    assert_agrees((*terms, "weights", "negative_binomial"), backend)


@pytest.mark.parametrize("adtype", [*ADTYPES[1:], ppl.AutoReverse(compile=False)], ids=repr)
def test_each_ad_type(adtype):
    with ppl.ADTypeCheck(adtype):
        assert_agrees(("repeated", "slopes", "both", "poisson"), "opencl", adtype)


@pytest.mark.parametrize(
    ("matrix", "alpha", "words"),
    [
        ("dense", "scalar", "2,500 rows, stored as 2,500; fused: 3 dense columns; a gradient reads 80 kB"),
        ("repeated", "scalar", "stored as 12; fused: 3 dense columns;"),
        ("repeated", "crossed", "an effect of 80 levels, an effect of 40 levels;"),
        ("mixed", "scaled", r"columns in \d codes?, an effect of 40 levels, an effect of 40 levels;"),
        (
            "mostly 0",
            "slopes",
            "12 sparse columns, an effect of 80 levels, an effect of 80 levels times data, row offset;",
        ),
        ("sparse", "remainder", "fused: 50 sparse columns, an effect of 80 levels; not fused: alpha;"),
    ],
)
def test_the_design_says_what_was_fused(matrix, alpha, words):

    assert re.search(words, ppl.LogDensity(problem(matrix, alpha, "none", "poisson")[0], backend="opencl").design)
