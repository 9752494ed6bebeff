"""Log densities and gradients of zero-inflated, hurdle, folded, transformed and masked laws, and of mixtures."""

import pytest

import ppl.distributions as dist
from tests.audit import scalars as s
from tests.audit.compare import check, row
from tests.audit.laws import affine, exponentiated, folded, gated, masked, mixture, repeated


def gates(outcomes, *settings, logits=False):
    """Every gate at the first setting, and an ordinary gate at the others."""
    values = (0.7, 0, -40, 40, -1e3, 1e3) if logits else (0.3, 0, 1, 1e-20, 1 - 2**-50)
    return [(y, g, *p) for i, p in enumerate(settings) for g in values[: 1 if i else None] for y in outcomes]


def mixed(outcomes, *parameters):
    return [(y, weight, *parameters) for weight in (0.25, 0, 1) for y in outcomes]


RATES = [(2.5,), (1e-8,), (1e-100,), (1e3,), (1e9,)]
MEANS = [(5, 2.5), (1e-8, 2), (1e-100, 2), (5, 1e-8), (5, 1e10), (5, 1e19), (1e9, 2)]
COUNTS, AMOUNTS, REAL = (0, 1, 7), (0, 1e-100, 1.7, 1e3, 1e100), dist.constraints.real

# These leave out the one-sided derivative of a mixture's component at a rate of 0.
# fmt: off
COMMON = [
    (gated("ZeroInflatedPoisson", s.Poisson, of_parameters=True), gates(COUNTS, *RATES, (0,))),
    (gated("ZeroInflatedNegativeBinomial2", s.NegativeBinomial2, of_parameters=True), gates(COUNTS, *MEANS)),
    (gated("ZeroInflatedLogits", s.Poisson, "~gate_logits"), gates(COUNTS, *RATES, logits=True)),
    (gated("HurdlePoisson", s.Poisson, of_parameters=True), gates(COUNTS, *RATES)),
    (gated("HurdleNegativeBinomial2", s.NegativeBinomial2, of_parameters=True), gates(COUNTS, *MEANS)),
    (gated("HurdleLogNormal", s.LogNormal, of_parameters=True), gates(AMOUNTS, (0.5, 2))),
    (folded(s.Normal), [(y, *p) for y in (0, 1.3, 80, 2e3, 1e6, 1e12, -1) for p in [(0.5, 2), (0, 1), (-40, 1)]]),
    (affine(s.Gamma), [(y, 1, 2, 2.5, 1.5) for y in (2, 1e3, 1e100, 0)] ),
    (masked(s.Gamma), [(1.7, 1, 2.5, 1.5), *((y, 0, 2.5, 1.5) for y in (1.7, 0, -1))]),
    (repeated(s.Gamma, 2), [([0.3, 1e3], 2.5, 1.5), ([0, 1], 1, 2), ([1, -1], 2.5, 1.5)]),
    (mixture(s.Normal, s.Normal, "MixtureSameFamily"), mixed((1.3, -2, 9), 0, 1, 3, 2)
        + [(y, 0.25, 0, 1, 3, 2) for y in (-80, 2e3, 1e100)]),
    (mixture(s.Normal, s.LogNormal, support=REAL), mixed((1.3, -2, 0, -30), 0, 1, 0.5, 2)),
    (mixture(s.Uniform, s.Uniform), mixed((0.5, 2, 4, -1), 0, 1, 0, 3)),
]

RARER = [
    (gated("ZeroInflatedNegativeBinomial2", s.NegativeBinomial2, "~gate_logits", of_parameters=True),
        gates(COUNTS, *MEANS, logits=True)),
    (gated("ZeroInflatedProbs", s.BinomialProbs), gates(COUNTS, (20, 0.3), (20, 0), (7, 1), (1e9, 2e-9))),
    (gated("ZeroInflatedDistribution", s.GeometricProbs), gates(COUNTS, (0.3,), (1,), (1e-9,))),
    (gated("HurdleGamma", s.Gamma, of_parameters=True), gates(AMOUNTS, (2.5, 1.5), (1e-8, 1), (1, 2))),
    (gated("HurdleProbs", s.BinomialProbs), gates(COUNTS, (20, 0.3), (20, 1e-20), (1e9, 2e-9))),
    (gated("HurdleLogits", s.Poisson, "~gate_logits"), gates(COUNTS, *RATES, logits=True)),
    (gated("HurdleDistribution", s.Weibull, "~gate_logits"), gates(AMOUNTS, (2, 1.5), (2, 0.5), logits=True)),
    (folded(s.StudentT), [(y, 0.5, 2, df) for y in (0, 0.5, 80, 1e100) for df in (3.5, 1e-8, 1e15)]),
    (exponentiated(s.StudentT), [(y, 0.5, 2, 3.5) for y in (*AMOUNTS[1:], -1)]),
    (mixture(s.Normal, s.Gamma, support=REAL), [p for a in (2.5, 0.5) for p in mixed((1.3, -2, -30), 0, 1, a, 2)]),
    (mixture(s.Normal, s.Weibull, support=REAL), [p for k in (1.5, 0.5) for p in mixed((1.3, -2, -30), 0, 1, 2, k)]),
    (mixture(s.Normal, s.StudentT, "Mixture"), mixed((1.3, -9), 0, 1, 3, 2, 3.5) + [(1e100, 0.25, 0, 1, 3, 2, 3.5)]),
    (mixture(s.Poisson, s.Poisson, "MixtureSameFamily"), mixed(COUNTS, 2.5, 9) + mixed((0, 2, 7), 0, 9)),
]
# fmt: on

ROWS = [row(*entry) for entry in COMMON] + [row(*entry, [pytest.mark.integration]) for entry in RARER]


@pytest.mark.parametrize(("law", "points"), ROWS)
def test_log_density_and_gradient(law, points):
    check(law, points)
