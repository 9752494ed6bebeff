"""Log densities and gradients: in the bulk, in the tails, at extreme shapes and at the edge of the support."""

import pytest

from tests.audit import scalars as s
from tests.audit import vectors as v
from tests.audit.compare import check, row


def at(parameters, *outcomes):
    return [(y, *parameters) for y in outcomes]


# fmt: off
LINE = at((0.5, 2), 1.3, -0.7, 0.5, 80.5, -79.5, 2e3, -2e3, 1e100, -1e100) + at((0, 1e-8), 3e-8) + at((1, 1e10), -3e10)
POSITIVE = (0.3, 1.7, 40, 1e3, 1e100, 1e-3, 1e-100, -1)
LOGITS = (0, 0.7, -40, 40, -1e3, 1e3, -1e100, 1e100)
PROBS = (0.3, 0, 1, 1e-100, 1 - 2**-50)
HUGE = (1e10, 1e15, 1e19)
BERNOULLI = [(y, x) for y in (0, 1) for x in LOGITS]
BINOMIAL = [(y, 20, p) for y in (0, 7, 20) for p in PROBS] + at((1e9, 0.3), 300_020_000, 0, 1e9) + [
    (3, 1e9, 2e-9), (0, 0, 0.3), (21, 20, 0.3)]
NEGATIVE_BINOMIAL = at((2.5, 0.3), 0, 4, 1e3, 1e9) + at((2.5, 0), 0, 1) + at((1e-8, 0.5), 0, 3) + [
    (1e9, 5, 1 - 2**-28), (1e9 + 1e5, 1e9, 0.5), (2, 3, 1e-100), *((7, r, 5 / r) for r in HUGE)]
GEOMETRIC = [(y, p) for y in (0, 3, 1e9) for p in (0.3, 1, 1e-9, 1e-100, 1 - 2**-50)]

SCALARS = [
    *((law, LINE) for law in (s.Normal, s.Cauchy, s.Laplace, s.DoubleExponential, s.Logistic, s.SoftLaplace)),
    (s.Gumbel, at((0.5, 2), 1.3, 0.5, -79.5, -1e3, 80.5, 2e3, 1e100) + at((0, 1e-8), 3e-8)),
    (s.StudentT, [(*p, 3.5) for p in LINE] + [(y, 0, 1, n) for y in (0, 1.5, 40) for n in (1e-8, 1, 300, 1e6, *HUGE)]),
    (s.AsymmetricLaplace, [(*p, 0.7) for p in LINE] + [(y, 0, 1, k) for y in (-2, 2) for k in (1e-8, 1e10)]),
    (s.AsymmetricLaplaceQuantile, [(*p, 0.2) for p in LINE] + [(y, 0, 1, q) for y in (-2, 2) for q in (1e-8, 0.999)]),
    (s.Uniform, at((-1, 3), 0.5, -1, 3, -2, 4) + [(0, -1e100, 1e100), (1e-9, 0, 1e-8)]),
    (s.VonMises, [(y, 0.5, k) for y in (0.5, 1, -3) for k in (1e-8, 2, 40, 1e3)] + at((0, 1e10), 2e-5, 3)),
    (s.Exponential, at((1.5,), 0, *POSITIVE) + [(2e-10, 1e10), (3e8, 1e-8)]),
    (s.HalfNormal, at((1.5,), 0, *POSITIVE) + [(2e10, 1e10), (3e-8, 1e-8)]),
    (s.HalfCauchy, at((1.5,), 0, *POSITIVE) + [(2e10, 1e10), (3e-8, 1e-8)]),
    (s.Gamma, at((2.5, 1.5), 0, *POSITIVE) + at((1, 2), 0, 1) + at((1e-8, 2), 1e-100, 1, 40)
        + at((1e10, 2), 5.0001e9, 4.998e9, 1) + [(1.00002, 1e10, 1e10), (1.002, 1e6, 1e6)]),
    (s.Chi2, at((3,), 0, *POSITIVE) + [(0, 2), (1, 1e-8), (1.00003e10, 1e10)]),
    (s.InverseGamma, at((2.5, 1.5), 0, *POSITIVE) + at((1e-8, 2), 1, 1e100) + at((1e10, 1e10), 1.00002, 2)),
    (s.LogNormal, at((0.5, 2), 0, *POSITIVE) + [(1 + 3e-8, 0, 1e-8), (2, 0, 1e10), (1, 1e3, 1)]),
    (s.Weibull, at((2, 1.5), 0, *POSITIVE) + at((2, 1), 0, 1) + at((2, 1e-8), 1e-100, 3)
        + at((1, 1e10), 1 + 1e-10, 0.5)),
    (s.Gompertz, at((0.5, 1.5), 0, 1e-100, 0.3, 40, 400, -1) + [(18, 1e-8, 1), (2e-10, 1e10, 1)]),
    (s.Dagum, at((1.5, 2.5, 2), 0, *POSITIVE) + [(3, 1e-8, 2, 1), (2e5, 1e10, 2, 1), (3, 2, 1e-8, 1), (2, 2, 1e10, 1)]),
    (s.Levy, at((0, 1.5), 0, *POSITIVE) + at((-2, 1e-8), -1, -3) + [(3e10, 1, 1e10)]),
    (s.Pareto, at((1.5, 2.5), 1.5, 2, 40, 1e100, 1) + at((1, 1e-8), 3, 1e100) + at((1, 1e10), 1 + 2e-10, 2)),
    (s.LowerTruncatedPowerLaw, at((-2.5, 1.5), 1.5, 2, 40, 1e100, 1) + [(3, -1 - 1e-8, 1), (2.002, -1e4, 2)]),
    (s.DoublyTruncatedPowerLaw, [(y, k, 0.5, 8) for y in (0.5, 2, 8) for k in (-2.5, -1, -1 + 1e-8, 0, 1.5, 1e3, -1e3)]
        + at((-2, 1e-100, 1e100), 1) + at((-2, 1, 3), 0.5, 4)),
    (s.LogUniform, at((0.5, 8), 0.5, 2, 8, 0.1, 9) + at((1e-100, 1e100), 1e-99, 1e99)),
    (s.Beta, at((2.5, 1.5), 0.3, 1e-100, 1 - 2**-50, 0, 1, -1, 2) + [(0, 1, 3), (1, 3, 1), (0, 1, 1), (1, 1, 1)]
        + at((1e-8, 1e-8), 0.3, 1e-100) + at((1e10, 3e10), 0.250004, 0.5) + [(3e-10, 2, 1e10), (0.5, 1e-8, 1e10)]),
    (s.BetaProportion, at((0.25, 6), 0.3, 1e-100, 1 - 2**-50)
        + [(0, 0.25, 4), (0.3, 0.25, 1e-8), (0.25001, 0.25, 1e10)]),
    (s.Kumaraswamy, at((2.5, 1.5), 0.3, 1e-100, 1 - 2**-50, 0, 1, 2) + [(0, 1, 3), (1, 3, 1), (0.3, 1e-8, 2),
        (0.3, 2, 1e-8), (2e-5, 2, 1e10), (1 - 2e-10, 1e10, 2)]),
    (s.RelaxedBernoulliLogits, at((0.5, 0.7), 0.3, 1e-100, 1 - 2**-40) + [(0.3, 2, x) for x in LOGITS]
        + [(0.3, 1e-8, 1), (0.3, 1e10, 1)]),
    (s.RelaxedBernoulli, [(0.3, 0.5, p) for p in (0.2, 0.5, 1e-100)]),
    (s.BernoulliLogits, BERNOULLI),
    (s.BernoulliLogits.named("Bernoulli"), BERNOULLI),
    (s.BernoulliProbs, [(y, p) for y in (0, 1) for p in PROBS]),
    (s.BinomialProbs, BINOMIAL),
    (s.BinomialProbs.named("Binomial"), BINOMIAL),
    (s.BinomialLogits, [(y, 20, x) for y in (0, 7, 20) for x in LOGITS] + [(500_020_000, 1e9, 0), (3, 1e9, -20)]),
    (s.GeometricProbs, GEOMETRIC),
    (s.GeometricProbs.named("Geometric"), GEOMETRIC),
    (s.GeometricLogits, [(y, x) for y in (0, 3, 1e9) for x in (*LOGITS, -20)]),
    (s.Poisson, [(y, r) for y in (0, 3, 1e3) for r in (2.5, 0, 1e-100, 1e3, 1e100)] + at((1e9,), 1e9 + 4e4, 0, -1)),
    (s.NegativeBinomialProbs, NEGATIVE_BINOMIAL),
    (s.NegativeBinomialProbs.named("NegativeBinomial"), NEGATIVE_BINOMIAL),
    (s.NegativeBinomialLogits, [(y, 2.5, x) for y in (0, 4) for x in LOGITS] + [(3, 1e-8, 1), (1e9, 5, 19),
        (1e9 + 1e5, 1e9, 0), (7, 1e10, -21), (7, 1e15, -33), (7, 1e19, -42)]),
    (s.NegativeBinomial2, [(y, 5, r) for y in (0, 7, 1e3) for r in (1e-8, 2.5, 1e6, *HUGE)] + at((0, 2), 0, 1)
        + [(1e9 + 1e5, 1e9, r) for r in (2.5, 1e9, 1e19)] + [(3, 1e-100, 2), (3, 1e100, 2)]),
    (s.GammaPoisson, at((2.5, 0.5), 0, 4, 1e3, 1e9) + [(7, r, r / 5) for r in (1e-8, *HUGE)] + [(1e9, 5, 4e-9)]),
    (s.BetaBinomial, [(y, a, a, 20) for y in (0, 7, 20) for a in (1e-8, 1, 2.5, 1e6, *HUGE)] + [(21, 2, 3, 20),
        (3e8, 2.5, 4, 1e9), (0, 2.5, 4, 1e9), (3, 2, 1e10, 1e9), (500_020_000, 1e15, 1e15, 1e9), (7, 1e-8, 1e10, 20)]),
    (s.BetaNegativeBinomial, at((2.5, 4, 3), 0, 4, 1e3, 1e9) + [(7, a, a, 3) for a in (1e-8, *HUGE)]
        + [(2, 2, 3, 1e-8), (3, 2, 1e10, 1e10)]),
    (s.DiscreteUniform, at((-2, 5), -2, 0, 5, 6, -3) + [(7, 0, 1e9), (3, 3, 3)]),
]

SPREAD, FACTOR, EYE = [2, 0.5, 1.5, -0.25, 0.375, 1], [1.5, 0.5, 1, -0.25, 0.75, 2], [1, 0, 1, 0, 0, 1]
LOC, SPACE = [0.5, -1, 0], ([1, 0.25, -2], [0.5, -1, 0], [40, -40, 3], [1e3, 2e3, -1e3], [1e100, -7e100, 3e100])
LOC4, SPACE4 = [0.5, -1, 0, 2], ([1, 0.25, -2, 1], [40, -40, 3, 0], [1e3, 2e3, -1e3, 5e2])
CATEGORIES = [(y, x) for y in (0, 1, 2) for x in ([0.5, -1, 2], [0, 0, 0], [40, -40, 0], [1e3, 0, -1e3], [1e100, 0, 1])]
MULTINOMIAL = [(y, 9, x) for y in ([2, 3, 4], [9, 0, 0]) for x in ([0.5, -1, 2], [0, 0, 0], [1e3, 0, -40])] + [
    ([333_350_000, 333_300_000, 333_350_000], 1e9, [0, 0, 0])]
CORRELATIONS = [(y, eta) for y in ([0.25, -0.5, 0.125], [0, 0, 0], [0.999, 0.01, 0.02]) for eta in (1e-8, 1, 2.5, 1e4)]


def wishart_points(outcome, size):
    """`size` scales the outcome into the bulk at 1e4 degrees of freedom."""
    scaled = [[factor * x for x in outcome] for factor in (1, 40, 1e3, 1e-3)]
    return at((5.5, SPREAD), *scaled) + [(outcome, 2.001, EYE), ([size * x for x in EYE], 1e4, EYE)]


VECTORS = [
    (v.CategoricalProbs, [(y, p) for y in (0, 1, 2) for p in ([0.25, 0.125], [0, 0.5], [1, 0], [1e-100, 0.5])]),
    (v.CategoricalLogits, CATEGORIES),
    (v.CategoricalLogits.named("Categorical"), CATEGORIES),
    (v.OrderedLogistic, [(y, x, [0, 1.5]) for y in (0, 1, 2) for x in LOGITS[:6]] + [(1, 0.3, [1, 1 + 1e-10])]),
    (v.MultinomialProbs, [(y, 9, p) for y in ([2, 3, 4], [0, 5, 4], [9, 0, 0])
        for p in ([0.25, 0.125], [0, 0.5], [1, 0])] + [([250_020_000, 249_990_000, 499_990_000], 1e9, [0.25, 0.25])]),
    (v.MultinomialLogits, MULTINOMIAL),
    (v.MultinomialLogits.named("Multinomial"), MULTINOMIAL),
    (v.DirichletMultinomial, [(y, 9, [a, 2 * a, a]) for y in ([2, 3, 4], [9, 0, 0]) for a in (1e-8, 1.5, 1e6, *HUGE)]
        + [([2e8, 3e8, 5e8], 1e9, [1.5, 2, 4])]),
    (v.Dirichlet, at(([1.5, 2, 4],), [0.25, 0.125], [1e-100, 0.5], [0, 0.5]) + [([0, 0.5], [1, 2, 3]),
        ([0.25, 0.125], [1e-8] * 3), ([0.25 + 2**-18, 0.25 - 2**-17], [1e10, 1e10, 2e10])]),
    (v.NormalByCovariance, at((LOC, SPREAD), *SPACE)),
    (v.Ordered, at((0.5, 2), [-1, 0, 2], [-80, 0, 2e3], [1, 0, 2])),
    (v.Delta, at((2, 0.5), 2, 3)),
]

RARER = [
    (v.NormalByPrecision, at((LOC, SPREAD), *SPACE)),
    (v.NormalByFactor, at((LOC, FACTOR), *SPACE)),
    (v.MultivariateStudentT, at((3.5, LOC, FACTOR), *SPACE) + [(SPACE[0], n, LOC, FACTOR) for n in (1e-8, *HUGE)]),
    (v.LowRankMultivariateNormal, at((LOC, [1, -0.5, 2], [0.5, 1, 2]), *SPACE)
        + [(SPACE[0], LOC, [0, 0, 0], [1, 2, 3])]),
    (v.MatrixNormal, at((LOC4, [1.5, 0.5, 1], [2, -0.25, 0.75]), *SPACE4)),
    (v.CAR, at((LOC, 0.5, 2), *SPACE) + [(SPACE[0], LOC, r, t) for r, t in [(0, 1e-8), (0.9999, 1e4), (-0.9, 1)]]),
    (v.CirculantNormal, at((LOC4, [2, 0.5, 0.25]), *SPACE4)),
    (v.GaussianRandomWalk, at((1.5,), *SPACE) + [(SPACE[0], 1e-8), (SPACE[0], 1e10)]),
    (v.GaussianStateSpace, at(([0.5, 0.25, -0.125, 0.75], [2, 0.5, 1]), *SPACE4)),
    (v.EulerMaruyama, at((0.5, 1.5), *SPACE)),
    (v.ZeroSumNormal, at((1.5,), [1, 0.25], [0, 0], [40, -3], [1e3, 2e3]) + [([1, 0.25], 1e-8), ([1, 0.25], 1e10)]),
    (v.GaussianCopula, at((0.5, 0.5, 2), [1, -2], [80, 70], [-80, 3], [-2e3, 2e3]) + [([1, -2], 0, 0, 1)]),
    (v.GaussianCopulaBeta, at((0.5, 2.5, 4), [0.25, 0.6], [1e-20, 0.5], [0.5, 1 - 2**-20])),
    (v.ProjectedNormal2, [([y], [k, k / 2]) for y in (0.4, 3) for k in (0, 1.5, 8, 40, 1e3)]),
    (v.ProjectedNormal3, [([y, 1], [k, k / 2, 0]) for y in (0.4, 3) for k in (0, 1.5, 8, 40, 1e3)]),
    (v.SineBivariateVonMises, at((0.5, -1, 2, 3, 1.5), [1, -2]) + [([1, -2], 0.5, -1, *p) for p in
        [(2, 3, 0), (1e-8, 1e-8, 0.5), (40, 40, 10), (1, 1, 8)]]),
    (v.SineSkewed, at((0.5, 2, 0.6), [1], [-3], [0.5]) + [([1], 0, 1e3, 0), ([1], 0, 1e-8, -0.9)]),
    (v.OrderedUnlike, at((LOC, 2), [-1, 0, 2], [-80, 0, 2e3], [1, 0, 2])),
]

MATRICES = [
    (v.Wishart, wishart_points(SPREAD, 1.01e4)),
    (v.WishartCholesky, wishart_points(FACTOR, 101)),
    (v.InverseWishart, wishart_points(SPREAD, 1.01e-4)),
    (v.InverseWishartCholesky, wishart_points(FACTOR, 1.01e-2)),
    (v.LKJ, CORRELATIONS),
    (v.LKJCholesky, CORRELATIONS),
]
# fmt: on

ROWS = [row(*entry) for entry in SCALARS + VECTORS] + [row(*entry, [pytest.mark.integration]) for entry in RARER]
ROWS += [row(*entry, [pytest.mark.slow]) for entry in MATRICES]


@pytest.mark.parametrize(("law", "points"), ROWS)
def test_log_density_and_gradient(law, points):
    check(law, points)
