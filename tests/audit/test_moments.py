"""Means and covariances of draws against the exact ones, within Monte Carlo error."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import ppl.distributions as dist
from tests.audit import scalars as s
from tests.audit import vectors as v
from tests.audit.compare import row
from tests.audit.laws import repeated, truncated

SIZE = 20_000
LOC, SPREAD, FACTOR = np.array([0.5, -1, 0]), [2, 0.5, 1.5, -0.25, 0.375, 1], [1.5, 0.5, 1, -0.25, 0.75, 2]
COVARIANCE, ROOT = np.array(v.symmetric(SPREAD)), np.array(v.lower(FACTOR))
P, ROWS_OF_2, STEP = np.array([0.25, 0.125, 0.625]), np.array([[1.5, 0], [0.5, 1]]), np.array([[0.5, 0.25], [0, 0.75]])


def gram(x):
    return x @ np.swapaxes(x, -1, -2)


def counts(n, total=np.inf):
    return n * P, n * (1 + (n - 1) / (total + 1)) * (np.diag(P) - np.outer(P, P))


def wishart(df):
    pairs = np.einsum("ik,jl->ijkl", COVARIANCE, COVARIANCE)
    return df * COVARIANCE, df * (pairs + pairs.swapaxes(2, 3)).reshape(9, 9)


def correlations(eta):
    return np.zeros(3), np.eye(3) / (2 * eta + 2)


def above_diagonal(x):
    return x[:, *np.triu_indices(3, 1)]


def angles(x):
    return np.hstack([np.cos(x), np.sin(x), np.sin(x).prod(1, keepdims=True)])


def on_torus(density, size):
    """The mean of `angles` by the trapezoid rule."""
    grid = np.stack(np.meshgrid(*[np.linspace(-np.pi, np.pi, 100, endpoint=False)] * size), -1).reshape(-1, size)
    return np.average(angles(grid), 0, density(*grid.T)), None


def projected_mean(mean):
    half = np.dot(mean, mean) / 4
    return np.sqrt(np.pi / 8) * (special.i0e(half) + special.i1e(half)) * np.array(mean), None


def with_draws(law, make):
    return law.named(law.label, make=make)


# A law, its parameters, the mean and covariance of its draws, and what to apply to them first.
# fmt: off
COMMON = [
    (truncated(s.Normal, "low", "TruncatedNormal", of_parameters=True), (40, 0, 1), (40.0249688, 6.22668e-4)),
    (v.NormalByCovariance, (LOC, SPREAD), (LOC, COVARIANCE)),
    (v.Dirichlet, (4 * P,), (P, counts(1)[1] / 5)),
    (v.Dirichlet, (P / 50,), (P, counts(1)[1] / 1.02)),
    *((with_draws(v.MultinomialProbs, lambda p, n=n: dist.MultinomialProbs(p, n)), (P,), counts(n)) for n in (9, 300)),
    (v.Ordered, (0, 1), (np.array([-1.5, 0, 1.5]) / np.sqrt(np.pi), None)),
    (repeated(s.Poisson, 2), (1e8,), ([1e8, 1e8], 1e8 * np.eye(2))),
]

RARER = [
    (v.NormalByPrecision, (LOC, SPREAD), (LOC, np.linalg.inv(COVARIANCE))),
    (v.NormalByFactor, (LOC, FACTOR), (LOC, gram(ROOT))),
    *((v.MultivariateStudentT, (df, LOC, FACTOR), (LOC, df / (df - 2) * gram(ROOT))) for df in (12, 1e10)),
    (v.LowRankMultivariateNormal, (LOC, [1, -0.5, 2], P), (LOC, np.outer([1, -0.5, 2], [1, -0.5, 2]) + np.diag(P))),
    (v.MatrixNormal, ([0, 1, 2, 3], FACTOR[:3], [1, 0, 2]), ([0, 1, 2, 3], np.kron(gram(ROWS_OF_2), np.diag([1, 4])))),
    (v.CAR, (LOC, 0.5, 2), (LOC, np.linalg.inv(2 * np.diag([1, 2, 1]) - v.PATH))),
    (v.CirculantNormal, ([0, 1, 2, 3], [2, 0.5, 0.25]),
        ([0, 1, 2, 3], [np.roll([2, 0.5, 0.25, 0.5], i) for i in range(4)])),
    (v.GaussianRandomWalk, (1.5,), (np.zeros(3), gram(1.5 * np.tri(3)))),
    (v.GaussianStateSpace, (STEP.ravel(), [2.25, 0.75, 1.25]),
        (np.zeros(4), gram(np.block([[ROWS_OF_2, 0 * STEP], [STEP @ ROWS_OF_2, ROWS_OF_2]])))),
    (v.EulerMaruyama, (0, 1.5), (np.zeros(3), 1 + 2.25 * np.minimum.outer(v.TIMES, v.TIMES))),
    (v.ZeroSumNormal, (1.5,), (np.zeros(3), 2.25 * (np.eye(3) - 1 / 3))),
    (v.Dirichlet, (1e8 * P,), (P, counts(1)[1] / 1e8)),
    (with_draws(v.MultinomialLogits, lambda x: dist.MultinomialLogits(x, 9)), (np.log(P),), counts(9)),
    *((with_draws(v.DirichletMultinomial, lambda a: dist.DirichletMultinomial(a, 9)), (total * P,), counts(9, total))
        for total in (4, 2e-2, 1e10)),
    *((s.BetaBinomial, (a, 3 * a, 1e9), stats.betabinom(1e9, a, 3 * a).stats()) for a in (2.0, 1e10)),
    (s.BetaNegativeBinomial, (1e12, 1e12, 1e8), (1e8, 2e8 * (1 + 1e-4))),
    *((v.Wishart, (df, SPREAD), wishart(df)) for df in (5.5, 1e4)),
    (v.WishartCholesky, (2.5, SPREAD), wishart(2.5), gram),
    (v.InverseWishart, (12, SPREAD), (COVARIANCE / 8, None)),
    (v.InverseWishartCholesky, (12, SPREAD), (COVARIANCE / 8, None), gram),
    *((v.LKJ, (eta,), correlations(eta), above_diagonal) for eta in (2.5, 1e4)),
    *((with_draws(v.LKJCholesky, lambda eta, method=method: dist.LKJCholesky(3, eta, method)), (eta,),
        correlations(eta), lambda x: above_diagonal(gram(x))) for method in ("onion", "cvine") for eta in (1, 1e-2)),
    (v.GaussianCopula, (0.5, 0, 1), ([0, 0], [[1, 0.5], [0.5, 1]]), lambda x: special.ndtri(special.expit(x))),
    (v.GaussianCopulaBeta, (0.5, 2.5, 4), ([0, 0], [[1, 0.5], [0.5, 1]]),
        lambda x: special.ndtri(special.betainc(2.5, 4, x))),
    *((v.ProjectedNormal2, (mean,), projected_mean(mean)) for mean in ([1.5, 0.75], [40, -20])),
    (v.SineBivariateVonMises, (0.5, -1, 2, 3, 1.5), on_torus(lambda a, b: np.exp(
        2 * np.cos(a - 0.5) + 3 * np.cos(b + 1) + 1.5 * np.sin(a - 0.5) * np.sin(b + 1)), 2), angles),
    (v.SineSkewed, (0.5, 2, 0.6),
        on_torus(lambda a: np.exp(2 * np.cos(a - 0.5)) * (1 + 0.6 * np.sin(a - 0.5)), 1), angles),
    (v.OrderedUnlike, ([40, -40, 0], 2), ([-40, 0, 40], 4 * np.eye(3))),
    (v.Delta, (2, 0.5), (2, 0)),
]
# fmt: on

ROWS = [row(law, case, [pytest.mark.integration]) for law, *case in COMMON]
ROWS += [row(law, case, [pytest.mark.slow]) for law, *case in RARER]


def require_mean(what, terms, expected):
    found, expected = terms.mean(0), np.ravel(expected)
    errors = terms.std(0) / np.sqrt(SIZE)
    assert (abs(found - expected) <= 5 * errors).all(), f"{what} is {found} +- {errors}, expected {expected}"


@pytest.mark.parametrize(("law", "case"), ROWS)
def test_moments_of_draws(law, case):
    parameters, (mean, covariance), apply = (*case, np.asarray)[:3]
    pairs = zip(parameters, law.arguments[-len(parameters) :], strict=True)
    arrays = [jnp.asarray(p, int if name.startswith("#") else float) for p, name in pairs]
    draws = jax.jit(lambda key, *p: law.make(*p).sample(key, (SIZE,)))(jax.random.key(0), *arrays)
    draws = apply(np.asarray(draws, float)).reshape(SIZE, -1)
    require_mean(f"at {parameters} the mean", draws, mean)
    if covariance is not None:
        products = gram((draws - np.ravel(mean))[..., None]).reshape(SIZE, -1)
        require_mean(f"at {parameters} the covariance", products, covariance)
