"""Bases for censoring and truncation. Each setting is its parameters, then increasing cuts from tail to tail."""

from tests.audit import scalars as s
from tests.audit.laws import affine, exponentiated, mixture, truncated

# fmt: off
LINE = [((0.5, 2), [-1e100, -2e3, -79.5, -19.5, -1, 0.5, 2, 18.5, 20.5, 80.5, 2e3, 1e100]), ((0, 1e-4), [-3e-4, 1e-4])]
POSITIVE = [0, 1e-100, 1e-3, 0.3, 1.7, 9, 40, 1e3, 1e100]
UNIT = [0, 1e-100, 1e-3, 0.3, 0.6, 0.999, 1 - 2**-40, 1]
COUNTS = [0, 1, 2, 5, 12, 40, 41, 1000, 1e9]

COMMON = [
    (s.Normal, LINE),
    (s.LogNormal, [((0.5, 2), POSITIVE), ((0, 0.1), [1e-3, 0.5, 1, 1.1, 50])]),
    (s.StudentT, [((0.5, 2, 3.5), LINE[0][1]), *(((0, 1, df), [-40, -3, 0, 1e-3, 1.5, 10, 1e3])
        for df in (1e-4, 1, 4, 300, 1e8))]),
    (s.Exponential, [((1.5,), POSITIVE), ((1e8,), [1e-20, 1e-8, 1e-6])]),
    (s.Weibull, [((2, 1.5), POSITIVE), ((1, 1), [0, 1, 10]), ((1, 1e-4), [1e-100, 2, 1e100]),
        ((1, 1e4), [0.9, 1.0001, 1.0005])]),
    (s.Gamma, [((2.5, 1.5), POSITIVE), ((1, 2), POSITIVE), ((3, 1), [0.3, 3, 4, 40]), ((1e-4, 1), POSITIVE[1:-1]),
        ((1e4, 2), [1, 4e3, 4990, 5e3, 5030, 7e3]), ((1e8, 1), [9.96e7, 9.997e7, 1.0003e8, 1.004e8, 1e9])]),
    (s.Logistic, LINE),
    (s.Laplace, LINE),
    (s.Poisson, [((2.5,), COUNTS), ((1e-4,), [0, 1, 3]), ((1e3,), [0, 1, 500, 999, 1000, 1030, 2500]),
        ((1e8,), [0, 9.96e7, 9.997e7, 1.0003e8, 1.004e8])]),
    (s.NegativeBinomial2, [((5, 2.5), COUNTS), *(((5, r), COUNTS[:-1]) for r in (1e-4, 1, 3, 1e8)),
        ((1e-4, 2), [0, 1, 3]), ((1e8, 2.5), [0, 1e3, 5e7, 2e8, 1e10]), ((1e4, 1e4), [5e3, 9900, 1e4, 10200, 2e4])]),
]

OTHERS = [
    (s.NegativeBinomialProbs, [((2.5, 0.6), COUNTS), ((3, 1e-4), [0, 1, 5])]),
    (s.NegativeBinomialLogits, [((2.5, 0), COUNTS), ((3, -40), [0, 1, 5]), ((3, 40), [0, 5, 1e9])]),
    (s.GammaPoisson, [((2.5, 0.5), COUNTS), ((1e8, 2e7), [0, 5, 40])]),
    (s.Beta, [((2.5, 1.5), UNIT), ((1, 3), UNIT), ((1e-4, 1e-4), UNIT[1:-1]), ((2, 1e8), [1e-12, 2e-8, 4e-7, 0.5]),
        ((1e4, 1e4), [0.1, 0.499, 0.5, 0.6]), ((1e8, 3e8), [0.249, 0.2499, 0.2501, 0.251])]),
    (s.BinomialProbs, [((20, 0.3), [0, 1, 6, 12, 19, 20]), ((20, 1e-100), [0, 1, 19]), ((1e9, 2e-9), [0, 2, 40]),
        ((1e8, 0.25), [0, 2.49e7, 2.498e7, 2.502e7, 2.51e7])]),
    (s.BinomialLogits, [((20, x), [0, 1, 10, 19, 20]) for x in (0, 0.7, -40, 40, 1e3)]),
    (s.GeometricProbs, [((0.3,), COUNTS), ((1e-9,), [0, 5, 1e9, 1e11])]),
    (s.GeometricLogits, [((x,), COUNTS) for x in (0, -40, 40)]),
    (s.Cauchy, LINE),
    (s.SoftLaplace, LINE),
    (s.DoubleExponential, LINE),
    (s.Gumbel, [((0.5, 2), [-1e3, *LINE[0][1][2:]])]),
    (s.AsymmetricLaplace, [((0.5, 2, 0.7), LINE[0][1]), ((0, 1, 1e-4), [-1, 0, 1, 1e6]), ((0, 1, 1e4), [-1e6, -1, 1])]),
    (s.AsymmetricLaplaceQuantile, [((0.5, 2, 0.2), LINE[0][1]), ((0, 1, 1e-4), [-40, 0, 1, 1e6])]),
    (s.HalfCauchy, [((1.5,), POSITIVE)]),
    (s.HalfNormal, [((1.5,), POSITIVE)]),
    (s.InverseGamma, [((2.5, 1.5), POSITIVE), ((3, 1), [0.01, 0.3, 9]), ((1e-4, 1), [0.01, 1, 1e100]),
        ((1e8, 1e8), [0.996, 0.9997, 1.0003, 1.004])]),
    (s.Chi2, [((3,), POSITIVE), ((2,), [0, 1, 80]), ((1e-4,), [1e-100, 1, 80]), ((1e6,), [9e5, 9.99e5, 1.002e6, 2e6])]),
    (s.Gompertz, [((0.5, 1.5), [*POSITIVE[:-2], 400]), ((1e-4, 1), [1e-3, 9, 15]), ((1e8, 1), [1e-12, 1e-8, 1e-6])]),
    (s.Pareto, [((1.5, 2.5), [1.5, 1.5001, 2, 40, 1e100]), ((1, 1e-4), [1, 2, 1e100]), ((1, 1e4), [1.0001, 1.01, 2])]),
    (s.Uniform, [((-1, 3), [-1, -0.999, 0, 2, 2.999, 3])]),
    (s.LogUniform, [((0.5, 8), [0.5, 0.5001, 2, 7.999, 8]), ((1e-100, 1e100), [1e-99, 1, 1e99])]),
    (s.Levy, [((0, 1.5), POSITIVE), ((-2, 1), [-1.999, 1, 1e3])]),
    (s.Dagum, [((1.5, 2.5, 2), POSITIVE), ((1e-4, 2, 1), [1e-100, 1, 1e3]), ((1e8, 2, 1), [1e3, 1e4, 1e100])]),
    (s.Kumaraswamy, [((2.5, 1.5), UNIT), ((1e-4, 1e-4), UNIT[1:-1]), ((2, 1e8), [1e-100, 1e-4, 1e-3, 0.5])]),
    (s.DiscreteUniform, [((-2, 5), [-2, 0, 1, 4, 5]), ((0, 1e9), [0, 1, 1e9 - 1])]),
    (s.LowerTruncatedPowerLaw, [((-2.5, 1.5), [1.5, 1.5001, 2, 40, 1e100]), ((-1.0001, 1), [2, 1e100])]),
    (s.DoublyTruncatedPowerLaw, [((k, 0.5, 8), [0.5, 0.5001, 2, 7.999, 8]) for k in (-2.5, -1, 0, 1.5, 1e3, -1e3)]),
    (exponentiated(s.Logistic), [((0.5, 2), POSITIVE[1:])]),
    (affine(s.Gumbel), [((1, -2, 0, 1), [-1e100, -2e3, -79, 0, 3, 9, 81]), ((1, 2, 0, 1), [-9, 0, 3, 81])]),
    (mixture(s.Normal, s.Normal, "MixtureSameFamily"),
        [((w, 0, 1, 3, 2), [-2e3, -40, -1, 2, 9, 90]) for w in (0.3, 0)]),
    (mixture(s.Weibull, s.LogNormal), [((0.3, 2, 1.5, 0.5, 0.5), POSITIVE[1:])]),
    (truncated(s.Weibull, "low"), [((1, 2, 1.5), [1, 1.001, 2, 40, 1e3]), ((40, 2, 1.5), [40.1, 41, 1e3])]),
    (truncated(s.Normal), [((-1, 3, 0, 1), [-1, -0.999, 0, 2, 3]), ((40, 50, 0, 1), [40.01, 40.1, 45, 49.9])]),
    (truncated(s.Poisson, "low"), [((1, 2.5), [1, 2, 5, 40]), ((1, 1e-4), [1, 2, 5]), ((40, 2.5), [40, 41, 60])]),
]
# fmt: on
