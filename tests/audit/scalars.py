"""Textbook log densities and tails of the scalar families."""

from mpmath import acot, atan, besseli, cos, cosh, erf, erfc, exp, expm1, inf, log, log1p, loggamma, mpf, ncdf, pi, sqrt
from scipy import stats

from tests.audit.laws import law, sigmoid, summed
from tests.audit.special import beta_tails, gamma_tails, log_beta


def xlogy(x, y):
    return x * log(y) if x else mpf(0)


def log_choose(n, k):
    return loggamma(n + 1) - loggamma(k + 1) - loggamma(n - k + 1)


def by_hazard(total):
    return -expm1(-total), exp(-total)


def unit(*_):
    return 0, 1


def located(name, density, tails, shape=""):
    """A location and scale family from its standard form."""
    return law(
        name,
        f"~y ~loc scale {shape}",
        lambda y, loc, scale, *p: density((y - loc) / scale, *p) - log(scale),
        lambda y, loc, scale, *p: tails((y - loc) / scale, *p),
    )


def symmetric(beyond):
    """Both tails from P(Z > z) at z >= 0."""
    return lambda z, *p: (1 - (tail := beyond(abs(z), *p)), tail)[:: 1 if z >= 0 else -1]


def _asymmetric_tails(z, k):
    tail = exp(-z * k) / (1 + k**2) if z >= 0 else exp(z / k) / (1 + k**-2)
    return (1 - tail, tail)[:: 1 if z >= 0 else -1]


def _power_integral(alpha, low, high):
    return log(high / low) if alpha == -1 else low ** (alpha + 1) * expm1((alpha + 1) * log(high / low)) / (alpha + 1)


# fmt: off
Normal = located("Normal", lambda z: -z**2 / 2 - log(2 * pi) / 2, symmetric(lambda z: ncdf(-z)))
Cauchy = located("Cauchy", lambda z: -log(pi * (1 + z**2)), symmetric(lambda z: acot(z) / pi))
Laplace = located("Laplace", lambda z: -abs(z) - log(2), symmetric(lambda z: exp(-z) / 2))
DoubleExponential = Laplace.named("DoubleExponential")
Logistic = located("Logistic", lambda z: log(sigmoid(z) * sigmoid(-z)), symmetric(lambda z: sigmoid(-z)))
SoftLaplace = located("SoftLaplace", lambda z: -log(pi * cosh(z)), symmetric(lambda z: 2 / pi * atan(exp(-z))))
Gumbel = located("Gumbel", lambda z: -z - exp(-z), lambda z: by_hazard(exp(-z))[::-1])
StudentT = located(
    "StudentT", lambda z, n: -log_beta(n / 2, mpf(0.5)) - log(n) / 2 - (n + 1) / 2 * log1p(z**2 / n),
    symmetric(lambda z, n: beta_tails(n / 2, 0.5, n / (n + z**2), z**2 / (n + z**2))[0] / 2), "df")
AsymmetricLaplace = located(
    "AsymmetricLaplace", lambda z, k: -max(z * k, -z / k) - log(k + 1 / k), _asymmetric_tails, "asymmetry")
AsymmetricLaplaceQuantile = located(
    "AsymmetricLaplaceQuantile", lambda z, q: log(q * (1 - q)) - z * (q - (z < 0)),
    lambda z, q: _asymmetric_tails(z * sqrt(q * (1 - q)), sqrt(q / (1 - q))), "quantile")
Uniform = law(
    "Uniform", "~y ~low ~high", lambda y, a, b: -log(b - a), lambda y, a, b: ((y - a) / (b - a), (b - y) / (b - a)),
    support=lambda a, b: (a, b))
VonMises = law(
    "VonMises", "~y ~loc concentration", lambda y, loc, k: k * cos(y - loc) - log(2 * pi * besseli(0, k)),
    lambda y, loc, k: (p := sum(stats.vonmises(float(k), float(loc)).cdf([-float(pi), float(y)]) * [-1, 1]), 1 - p),
    support=lambda *_: (-pi, pi))

Exponential = law("Exponential", "y rate", lambda y, r: log(r) - r * y, lambda y, r: by_hazard(r * y))
Gamma = law(
    "Gamma", "y concentration rate", lambda y, a, r: a * log(r) + xlogy(a - 1, y) - r * y - loggamma(a),
    lambda y, a, r: gamma_tails(a, r * y))
Chi2 = Gamma.given("Chi2", "df", lambda df: (df / 2, mpf(0.5)))
InverseGamma = law(
    "InverseGamma", "y concentration rate", lambda y, a, r: Gamma.density(1 / y, a, r) - 2 * log(y) if y else -inf,
    lambda y, a, r: gamma_tails(a, r / y)[::-1])
LogNormal = law(
    "LogNormal", "y ~loc scale", lambda y, *p: Normal.density(log(y), *p) - log(y) if y else -inf,
    lambda y, *p: Normal.tails(log(y), *p))
HalfNormal = law(
    "HalfNormal", "y scale", lambda y, s: log(2) + Normal.density(y, 0, s),
    lambda y, s: (erf(y / s / sqrt(2)), erfc(y / s / sqrt(2))))
HalfCauchy = law(
    "HalfCauchy", "y scale", lambda y, s: log(2) + Cauchy.density(y, 0, s),
    lambda y, s: (2 / pi * atan(y / s), 2 / pi * atan(s / y)))
Weibull = law(
    "Weibull", "y scale concentration", lambda y, s, k: log(k / s) + xlogy(k - 1, y / s) - (y / s)**k,
    lambda y, s, k: by_hazard((y / s)**k))
Gompertz = law(
    "Gompertz", "y concentration rate", lambda y, c, r: log(c * r) + r * y - c * expm1(r * y),
    lambda y, c, r: by_hazard(c * expm1(r * y)))
Dagum = law(
    "Dagum", "y concentration sharpness scale",
    lambda y, p, a, b: log(a * p / b) + xlogy(a * p - 1, y / b) - (p + 1) * log1p((y / b)**a),
    lambda y, p, a, b: by_hazard(p * log1p((y / b)**-a))[::-1])
Levy = law(
    "Levy", "y ~loc scale", lambda y, loc, c: InverseGamma.density(y - loc, mpf(0.5), c / 2),
    lambda y, loc, c: (erfc(z := sqrt(c / 2 / (y - loc))), erf(z)), support=lambda loc, _: (loc, inf))
Pareto = law(
    "Pareto", "y scale alpha", lambda y, s, a: log(a / y) - a * log(y / s), lambda y, s, a: by_hazard(a * log(y / s)),
    support=lambda s, _: (s, inf))
LowerTruncatedPowerLaw = Pareto.given("LowerTruncatedPowerLaw", "~alpha low", lambda alpha, low: (low, -alpha - 1))
DoublyTruncatedPowerLaw = law(
    "DoublyTruncatedPowerLaw", "y ~alpha low high", lambda y, k, a, b: k * log(y) - log(_power_integral(k, a, b)),
    lambda y, k, a, b: tuple(_power_integral(k, *ends) / _power_integral(k, a, b) for ends in [(a, y), (y, b)]),
    support=lambda _, a, b: (a, b))
LogUniform = DoublyTruncatedPowerLaw.given("LogUniform", "low high", lambda a, b: (-1, a, b))

Beta = law(
    "Beta", "y concentration1 concentration0", lambda y, a, b: xlogy(a - 1, y) + xlogy(b - 1, 1 - y) - log_beta(a, b),
    lambda y, a, b: beta_tails(a, b, y, 1 - y), support=unit)
BetaProportion = Beta.given("BetaProportion", "mean concentration", lambda m, c: (m * c, (1 - m) * c))
Kumaraswamy = law(
    "Kumaraswamy", "y concentration1 concentration0",
    lambda y, a, b: log(a * b) + xlogy(a - 1, y) + xlogy(b - 1, 1 - y**a),
    lambda y, a, b: by_hazard(-b * log1p(-y**a)), support=unit)
RelaxedBernoulliLogits = law(
    "RelaxedBernoulliLogits", "y temperature ~logits",
    lambda y, t, x: Logistic.density(log(y / (1 - y)), x / t, 1 / t) - log(y * (1 - y)),
    lambda y, t, x: Logistic.tails(log(y / (1 - y)), x / t, 1 / t), support=unit)
RelaxedBernoulli = RelaxedBernoulliLogits.given(
    "RelaxedBernoulli", "temperature probs", lambda t, p: (t, log(p / (1 - p))))

# These two take a probability and its complement, so that neither is lost to rounding.
_binomial = law(
    "Binomial", "#y #n p q", lambda y, n, p, q: log_choose(n, y) + xlogy(y, p) + xlogy(n - y, q),
    lambda y, n, p, q: beta_tails(n - y, y + 1, q, p), support=lambda n, *_: (0, n))
_negative_binomial = law(
    "NegativeBinomial", "#y r p q",
    lambda y, r, p, q: loggamma(y + r) - loggamma(r) - loggamma(y + 1) + xlogy(y, p) + r * log(q),
    lambda y, r, p, q: beta_tails(r, y + 1, q, p))

BinomialProbs = _binomial.given("BinomialProbs", "#total_count probs", lambda n, p: (n, p, 1 - p))
BinomialLogits = _binomial.given("BinomialLogits", "#total_count ~logits", lambda n, x: (n, sigmoid(x), sigmoid(-x)))
BernoulliProbs = BinomialProbs.given("BernoulliProbs", "probs", lambda p: (1, p))
BernoulliLogits = BinomialLogits.given("BernoulliLogits", "~logits", lambda x: (1, x))
NegativeBinomialProbs = _negative_binomial.given(
    "NegativeBinomialProbs", "total_count probs", lambda r, p: (r, p, 1 - p))
NegativeBinomialLogits = _negative_binomial.given(
    "NegativeBinomialLogits", "total_count ~logits", lambda r, x: (r, sigmoid(x), sigmoid(-x)))
NegativeBinomial2 = _negative_binomial.given(
    "NegativeBinomial2", "mean concentration", lambda m, r: (r, m / (m + r), r / (m + r)))
GammaPoisson = _negative_binomial.given(
    "GammaPoisson", "concentration rate", lambda r, b: (r, 1 / (1 + b), b / (1 + b)))
GeometricProbs = _negative_binomial.given("GeometricProbs", "probs", lambda p: (1, 1 - p, p))
GeometricLogits = _negative_binomial.given("GeometricLogits", "~logits", lambda x: (1, sigmoid(-x), sigmoid(x)))
Poisson = law(
    "Poisson", "#y rate", lambda y, r: xlogy(y, r) - r - loggamma(y + 1), lambda y, r: gamma_tails(y + 1, r)[::-1])
DiscreteUniform = law(
    "DiscreteUniform", "#y #low #high", lambda y, a, b: -log(b - a + 1),
    lambda y, a, b: ((y - a + 1) / (b - a + 1), (b - y) / (b - a + 1)), support=lambda a, b: (a, b))
BetaBinomial = summed(law(
    "BetaBinomial", "#y concentration1 concentration0 #total_count",
    lambda y, a, b, n: log_choose(n, y) + log_beta(a + y, b + n - y) - log_beta(a, b), support=lambda a, b, n: (0, n)))
BetaNegativeBinomial = summed(law(
    "BetaNegativeBinomial", "#y concentration1 concentration0 n",
    lambda y, a, b, n: loggamma(n + y) - loggamma(n) - loggamma(y + 1) + log_beta(a + y, b + n) - log_beta(a, b)))
# fmt: on
