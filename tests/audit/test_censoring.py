"""Censored and truncated distributions: exact and differentiable, however far in a tail or narrow the interval."""

from itertools import pairwise
from math import inf, isfinite

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest

import ppl
import ppl.distributions as dist
from tests.audit import scalars as s
from tests.audit.bases import COMMON, OTHERS
from tests.audit.compare import check, digits, exact, precise, row
from tests.audit.laws import between, censored, interval_censored, truncated

FAST, INTEGRATION, SLOW = [], [pytest.mark.integration], [pytest.mark.slow]
KINKED = (s.Laplace, s.DoubleExponential, s.AsymmetricLaplace, s.AsymmetricLaplaceQuantile, s.Pareto)


def narrow(base, cuts):
    if base.discrete:
        return [(y - 1, y) for y in cuts[1:]]
    return [(y, y + 1e-10 * min(abs(y) or 1, 1)) for y in cuts[:-1] if abs(y) < 1e5]


def one_sided(base, settings):
    return [(y, 1, *p) for p, cuts in settings for y in cuts] + [(settings[0][1][2], 0, *settings[0][0])]


def intervals(base, settings):
    for p, cuts in settings:
        yield from (([-inf, y], 1, 0, *p) for y in cuts)
        yield from (([y, inf], 0, 1, *p) for y in cuts)
        yield from ((list(ends), both, both, *p) for ends in pairwise(cuts) for both in (0, 1))
        yield from ((list(ends), 0, 0, *p) for ends in narrow(base, cuts))
    p, cuts = settings[0]
    low, high = cuts[1:3]
    yield from [([high, high], 0, 0, *p), ([low, high], 1, 0, *p), ([low, high], 0, 1, *p)]


def conditioned(base, low, high, p):
    """With less mass than this, a density near the bound turns on the last bits of y."""
    with mp.workdps(digits([low, high, *p])):
        low, high, *p = precise([low, high, *p])
        return between(base, low - base.discrete, high, p) > mp.exp(-2000)


def kinks(base, p):
    """Where the base has no derivative. With y at a bound there, a one-sided difference would suggest one."""
    edges = {x for name, x in zip(base.arguments[1:], p, strict=True) if "low" in name or "high" in name}
    return set() if base.discrete else edges | ({p[0]} if base in KINKED else set())


def truncations(base, settings, sides):
    for p, cuts in settings:
        # At a huge shape, the gradient within a narrow range turns on the last bits of y.
        thin = narrow(base, cuts)[1::3] if sides == "low high" and (base.discrete or max(p) <= 1e3) else []
        for a, b in [*pairwise(cuts), *thin]:
            low, high = a if "low" in sides else -inf, b if "high" in sides else inf
            if conditioned(base, low, high, p):
                bounds = [bound for bound in (low, high) if isfinite(bound)]
                outcomes = {(a + b) // 2 if base.discrete else (a + b) / 2, *bounds}
                yield from ((y, *bounds, *p) for y in sorted(outcomes - kinks(base, p)) if exact(base, (y, *p)) < inf)
    p, cuts = settings[0]
    yield cuts[0 if "low" in sides else -1], *cuts[-3 : -3 + len(sides.split())], *p


def form(base, settings, kind, marks, **options):
    """The points are put off until the test runs, as choosing them takes time."""
    if kind in ("Left", "Right"):
        return row(censored(base, kind), lambda: one_sided(base, settings), marks)
    if kind == "Interval":
        return row(interval_censored(base), lambda: intervals(base, settings), marks)
    return row(truncated(base, kind, **options), lambda: truncations(base, settings, kind), marks)


SETTINGS = dict(COMMON + OTHERS)
KINDS = ["Left", "Right", "Interval", "low", "high", "low high"]
COSTLY = [s.StudentT, s.Beta, s.BinomialProbs, s.BinomialLogits, s.InverseGamma, s.Chi2, s.GammaPoisson]
COSTLY += [s.NegativeBinomial2, s.NegativeBinomialProbs, s.NegativeBinomialLogits]
SOONER = {
    **{(base, "Right"): INTEGRATION for base in SETTINGS if base not in COSTLY},
    **{(base, "Right"): INTEGRATION if base in COSTLY else FAST for base, _ in COMMON},
    **{(base, "low"): INTEGRATION for base in (s.LogNormal, s.Exponential, s.Weibull)},
    **{(base, "Interval"): INTEGRATION for base in (s.Weibull, s.Poisson)},
    **{(s.Normal, kind): FAST for kind in KINDS},
    (s.Poisson, "low"): FAST,
}
NAMED = [
    (s.Normal, "low", "LeftTruncatedDistribution", False, INTEGRATION),
    (s.Logistic, "high", "RightTruncatedDistribution", False, INTEGRATION),
    (s.Laplace, "low high", "TwoSidedTruncatedDistribution", False, INTEGRATION),
    (s.Normal, "low", "TruncatedNormal", True, INTEGRATION),
    (s.Cauchy, "low high", "TruncatedCauchy", True, INTEGRATION),
    (s.Gamma, "low", "TruncatedGamma", True, INTEGRATION),
    (s.Gamma, "low", "LeftTruncatedGamma", False, SLOW),
    (s.Gamma, "high", "RightTruncatedGamma", False, SLOW),
    (s.Gamma, "low high", "TwoSidedTruncatedGamma", False, SLOW),
]
ROWS = [form(base, SETTINGS[base], kind, SOONER.get((base, kind), SLOW)) for base in SETTINGS for kind in KINDS] + [
    form(base, SETTINGS[base], sides, marks, name=name, of_parameters=of_parameters)
    for base, sides, name, of_parameters, marks in NAMED
]


@pytest.mark.parametrize(("law", "points"), ROWS)
def test_log_density_and_gradient(law, points):
    check(law, list(points()))


@pytest.mark.parametrize("base", [s.VonMises, s.BetaBinomial], ids=lambda base: base.label)
@pytest.mark.parametrize("kind", KINDS)
def test_a_base_without_stable_tails_is_refused(base, kind):
    law, _ = form(base, None, kind, FAST).values
    parameters = {"Interval": [0, 0], "low high": [1, 2]}.get(kind, [1]) + [0.5, 2.0, 5][: len(base.arguments) - 1]
    with pytest.raises(ppl.ModelError, match=base.label):
        law.make(*map(np.asarray, parameters)).log_prob(np.array([1, 2]) if kind == "Interval" else 1)


# fmt: off
KNOWN = [
    (lambda: dist.RightCensoredDistribution(dist.Normal(0, 1), True), 10.0, -53.2313),
    (lambda: dist.IntervalCensoredDistribution(dist.Normal(0, 1), False, False), np.array([9.0, 10.0]), -43.6282),
    (lambda: dist.RightCensoredDistribution(dist.Weibull(1, 2), True), 10.0, -100),
    (lambda: dist.TruncatedNormal(0, 1, low=45), 45.5, -18.8178),
    (lambda: dist.TruncatedDistribution(dist.Poisson(1), low=1), 1, -0.541325),
    (lambda: dist.TruncatedDistribution(dist.LogNormal(0, 1), low=1), 1.0, -0.225791),
    (lambda: dist.BetaBinomial(1e15, 1e15, 20), 7, -2.60465),
    (lambda: dist.BetaBinomial(1e19, 1e19, 20), 7, -2.60465),
]
# fmt: on


@pytest.mark.parametrize(("make", "y", "expected"), KNOWN)
def test_known_values_from_plain_numbers(make, y, expected):
    assert jax.jit(lambda: make().log_prob(y))() == pytest.approx(expected, rel=3e-6)


def test_a_row_without_exposure_adds_nothing_to_the_gradient():
    gradient = jax.grad(lambda t: dist.Poisson(t * jnp.array([0.0, 2.0])).log_prob(jnp.array([0, 3])).sum())
    assert jax.jit(gradient)(1.0) == pytest.approx(1)
