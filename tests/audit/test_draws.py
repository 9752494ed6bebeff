"""Draws of scalar laws against their exact distribution functions, by a Kolmogorov-Smirnov test."""

import jax
import mpmath as mp
import numpy as np
import pytest

import ppl.distributions as dist
from tests.audit import scalars as s
from tests.audit import vectors as v
from tests.audit.compare import columns, precise, row
from tests.audit.laws import affine, censored, folded, gated, interval_censored, masked, mixture, truncated
from tests.audit.special import ROUGH

SIZE = 40_000
LIMIT = np.sqrt(np.log(2 / 1e-6) / (2 * SIZE))  # by Massart's bound, right draws exceed it once in a million

# fmt: off
FAR = [(0.5, 0, 1), (-3, 1, 2), (10, 0, 1), (40, 0, 1), (1e3, 0, 1)]
BETWEEN = [(-1, 2, 0.5, 2), (9, 10, 0, 1), (-41, -40, 0, 1), (1, 1 + 1e-10, 0, 1)]
COMMON = [
    *((law, [(0.5, 2), (1e8, 1e-2)]) for law in
        (s.Normal, s.Cauchy, s.Laplace, s.DoubleExponential, s.Logistic, s.SoftLaplace, s.Gumbel, s.Levy)),
    *((law, [(1.5,), (1e8,), (1e-2,)]) for law in (s.Exponential, s.HalfNormal, s.HalfCauchy)),
    *((law, [(2.5, 1.5), (1e-2, 1), (1e8, 2)]) for law in (s.Gamma, s.Gompertz, s.Kumaraswamy)),
    *((law, [(1.5, 2.5), (1, 1e-2), (1, 1e8)]) for law in (s.Weibull, s.Pareto)),
    (s.StudentT, [(0.5, 2, 3.5), (0, 1, 2e-2), (0, 1, 1e10)]),
    (s.LogNormal, [(0.5, 2), (0, 100)]),
    (s.Uniform, [(-1, 3), (1e8, 1e8 + 1)]),
    (s.Beta, [(2.5, 1.5), (1e-2, 1e-2), (1e8, 3e8), (2, 1e8)]),
    (s.BernoulliProbs, [(0.3,), (0,), (1,)]),
    (s.BernoulliLogits, [(0.7,), (-40,), (1e3,)]),
    (s.BinomialProbs, [(20, 0.3), (1000, 0.9), (1e9, 0.3), (1e9, 2e-9), (20, 0), (20, 1)]),
    (s.BinomialLogits, [(20, 0.7), (1e9, 0), (1e9, 20), (20, -1e3)]),
    (s.GeometricProbs, [(0.3,), (1e-9,), (1,)]),
    (s.Poisson, [(2.5,), (40,), (1e8,), (1e12,), (1e-2,), (0,)]),
    (s.NegativeBinomial2, [(5, 2.5), (5, 1e-2), (1e8, 2.5), (1e8, 1e8), (5, 1e15)]),
    (v.CategoricalProbs, [([0.25, 0.125],), ([0, 0.5],)]),
    (v.CategoricalLogits, [([0.5, -1, 2],), ([1e3, 0, 1e3],)]),
    (v.OrderedLogistic, [(0.7, [0, 1.5]), (40, [39, 41])]),
    (gated("ZeroInflatedPoisson", s.Poisson, of_parameters=True), [(0.3, 2.5), (0.3, 1e8), (0, 2.5), (1, 2.5)]),
    (gated("HurdlePoisson", s.Poisson, of_parameters=True), [(0.3, 2.5), (0.3, 1e8), (0.3, 1e-8)]),
    (gated("HurdleNegativeBinomial2", s.NegativeBinomial2, of_parameters=True),
        [(0.3, 5, 2.5), (0.3, 1e-8, 2), (0.3, 5, 1e-2), (0.3, 1e8, 1e8)]),
    (truncated(s.Normal, "low", "TruncatedNormal", of_parameters=True), FAR),
    (truncated(s.Normal), BETWEEN),
    (truncated(s.StudentT, "low"), [(*p, df) for p in FAR[::3] for df in (3.5, 300)]),
    (truncated(s.Poisson, "low"), [(1, 2.5), (1, 1e-8), (40, 2.5), (1.0001e8, 1e8)]),
    (truncated(s.LogNormal, "high"), [(2, 0.5, 2), (1e-20, 0, 1)]),
    (censored(s.Weibull, "Right"), [(1, 2, 1.5), (0, 2, 1.5)]),
    (mixture(s.Normal, s.LogNormal, support=dist.constraints.real), [(w, 0, 1, 0.5, 2) for w in (0.25, 0)]),
]

RARER = [
    (s.AsymmetricLaplace, [(0.5, 2, 0.7), (0, 1, 1e-2)]),
    (s.AsymmetricLaplaceQuantile, [(0.5, 2, 0.2), (0, 1, 1e-2)]),
    (s.VonMises, [(0.5, 2), (3, 1e-2), (0.5, 1e3), (0, 1e8)]),
    (s.Chi2, [(3,), (2e-2,), (1e8,)]),
    (s.InverseGamma, [(2.5, 1.5), (1e-2, 1), (1e8, 2)]),
    (s.Dagum, [(1.5, 2.5, 2), (1e-2, 2, 1), (1e8, 2, 1)]),
    (s.LogUniform, [(0.5, 8), (1e-100, 1e100)]),
    (s.LowerTruncatedPowerLaw, [(-2.5, 1.5), (-1.02, 1), (-1e4, 2)]),
    (s.DoublyTruncatedPowerLaw, [(k, 0.5, 8) for k in (-2.5, -1, 1.5, 1e3, -1e3)]),
    (s.BetaProportion, [(0.25, 6), (0.25, 4e-2), (0.25, 1e8)]),
    (s.RelaxedBernoulliLogits, [(0.5, 0.7), (2e-2, -1), (1e4, 1)]),
    (s.GeometricLogits, [(0.7,), (-20,), (40,)]),
    (s.DiscreteUniform, [(-2, 5), (0, 1e9), (3, 3)]),
    (s.NegativeBinomialProbs, [(2.5, 0.3), (1e-2, 0.9), (1e8, 0.5), (2.5, 0)]),
    (s.NegativeBinomialLogits, [(2.5, 0.7), (1e8, 0), (2.5, 18)]),
    (s.GammaPoisson, [(2.5, 0.5), (1e-2, 0.1), (1e8, 1)]),
    (s.BetaBinomial, [(2.5, 1.5, 20), (1e-2, 1e-2, 20), (1e8, 1e8, 20)]),
    (s.BetaNegativeBinomial, [(2.5, 6, 3), (1e-2, 6, 3), (1e8, 1e8, 3)]),
    (gated("ZeroInflatedNegativeBinomial2", s.NegativeBinomial2, of_parameters=True), [(0.3, 5, 2.5), (0.3, 1e8, 1e8)]),
    (gated("ZeroInflatedLogits", s.BinomialProbs, "~gate_logits"), [(0.7, 20, 0.3), (0, 1e9, 0.3)]),
    (gated("HurdleLogits", s.BinomialProbs, "~gate_logits"), [(0.7, 20, 0.3), (0, 20, 1e-10)]),
    (gated("HurdleGamma", s.Gamma, of_parameters=True), [(0.3, 2.5, 1.5), (0.3, 1e-2, 1)]),
    (gated("HurdleLogNormal", s.LogNormal, of_parameters=True), [(0.3, 0.5, 2)]),
    (truncated(s.Normal, "high"), [(-bound, *p) for bound, *p in FAR]),
    (truncated(s.Cauchy, "low high", "TruncatedCauchy", of_parameters=True), [*BETWEEN, (1e20, 1e21, 0, 1)]),
    *((truncated(law, "low"), FAR) for law in (s.Logistic, s.Laplace, s.Gumbel)),
    (truncated(s.StudentT), [(*p, 3.5) for p in BETWEEN]),
    (truncated(s.Gamma, "low", "TruncatedGamma", of_parameters=True), [(1, 2.5, 1.5), (1e3, 2.5, 1), (1e-3, 1e-2, 1)]),
    (truncated(s.Gamma, "high"), [(1, 2.5, 1.5), (1e-3, 40, 1)]),
    (truncated(s.Weibull, "low"), [(1, 2, 1.5), (100, 1, 2)]),
    (truncated(s.Beta), [(0.2, 0.6, 2.5, 1.5), (0.9, 0.95, 2, 1e3)]),
    (truncated(s.NegativeBinomial2), [(1, 9, 5, 2.5), (1000, 1003, 5, 2.5), (3, 3, 5, 2.5)]),
    (truncated(s.BinomialProbs, "high"), [(5, 20, 0.3), (10, 1000, 0.5)]),
    (censored(s.Poisson, "Left"), [(1, 2.5), (1, 1e8)]),
    (interval_censored(s.Normal), [(0, 0, 0.5, 2), (1, 0, 0.5, 2)]),
    (censored(truncated(s.Weibull, "low"), "Right"), [(1, 3, 2, 1.5)]),
    (folded(s.Normal), [(0.5, 2), (-40, 1)]),
    (affine(s.Exponential), [(1, 2, 1.5), (1, -2, 1.5)]),
    (masked(s.Poisson), [(1, 2.5), (0, 1e8)]),
    (mixture(s.Poisson, s.Poisson, "MixtureSameFamily"), [(0.25, 2.5, 9), (0.25, 0, 1e8)]),
    (mixture(s.Uniform, s.Uniform), [(0.25, 0, 1, 0, 3)]),
]
# fmt: on

ROWS = [row(*entry, [pytest.mark.integration]) for entry in COMMON] + [row(*e, [pytest.mark.slow]) for e in RARER]


def faults(law, parameters, draws):
    draws = np.sort(draws.astype(float))
    if np.isnan(draws).any() or (law.discrete and (draws % 1).any()):
        yield f"draws such as {draws[-1]} are no outcomes"
        return
    for y in np.unique(draws[np.linspace(0, SIZE - 1, 41).astype(int)]):
        y = np.clip(y, -1e308, 1e308)
        slack = 0 if law.discrete else 1e-15 * abs(y) + 1e-300  # a draw stands for all that would round to it
        with mp.workdps(ROUGH):
            before, beyond = law.tails(*precise([y - slack - law.discrete, *parameters]))
            up_to = law.tails(*precise([y + slack, *parameters]))[0]
        below, not_above = np.mean(draws < y), np.mean(draws <= y)
        if up_to == 0 or beyond == 0:
            yield f"{y} is outside the support"
        elif not not_above <= up_to + LIMIT:
            yield f"P(Y <= {y:.12g}) is {not_above:.4f}, expected {float(up_to):.4f}"
        elif not below >= before - LIMIT:
            yield f"P(Y < {y:.12g}) is {below:.4f}, expected {float(before):.4f}"


@pytest.mark.timeout(60, method="thread")  # a rejection loop that never ends cannot be interrupted
@pytest.mark.parametrize(("law", "settings"), ROWS)
def test_draws_follow_the_distribution(law, settings):
    sample, found = jax.jit(lambda key, *p: law.make(*p).sample(key, (SIZE,))), []
    for seed, arrays in enumerate(zip(*columns(law.arguments[1:], settings), strict=True)):
        draws = np.asarray(sample(jax.random.key(seed), *arrays))
        assert draws.shape == (SIZE,)
        if messages := list(faults(law, settings[seed], draws)):
            found.append(f"{dict(zip(law.arguments[1:], settings[seed], strict=True))}: {messages[len(messages) // 2]}")
    if found:
        pytest.fail("\n".join([f"{law.label}: wrong draws", *found]), pytrace=False)
