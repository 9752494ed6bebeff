import jax
import mpmath
import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import distributions as dist


@pytest.mark.parametrize("make", [lambda z: dist.Bernoulli(logits=z), lambda z: dist.Binomial(1, logits=z)])
def test_the_gradient_at_logit_zero(make):
    assert [jax.grad(lambda z, y=y: make(z).log_prob(y))(0.0) for y in (0, 1)] == [-0.5, 0.5]
    assert jax.hessian(lambda z: make(z).log_prob(1))(0.0) == -0.25
    assert make(1e308).log_prob(1) == 0


def test_ordered_logistic_in_the_tails():
    found = dist.OrderedLogistic(np.array([-40.0, -40.0, 40.0]), np.array([0.0, 1.0])).log_prob(np.array([1, 2, 0]))
    np.testing.assert_allclose(found, [-40 + np.log1p(-np.exp(-1)), -41, -40])


@pytest.mark.parametrize(
    "make",
    [
        lambda mean, phi: dist.NegativeBinomial2(mean, phi),
        lambda mean, phi: dist.GammaPoisson(phi, phi / mean),
        lambda mean, phi: dist.NegativeBinomial(phi, logits=np.log(mean / phi)),
        lambda mean, phi: dist.NegativeBinomial(phi, probs=mean / (mean + phi)),
        lambda mean, phi: dist.ZeroInflatedNegativeBinomial2(mean, phi, gate=0.0),
    ],
)
@pytest.mark.parametrize("phi", [0.5, 9.0, 1e7])
def test_negative_binomials(make, phi):
    with mpmath.workdps(50):
        p = mpmath.mpf(phi) / (phi + 12)
        expected = [float(mpmath.log(mpmath.binomial(y + phi - 1, y) * p**phi * (1 - p) ** y)) for y in range(30)]
    np.testing.assert_allclose(make(12.0, phi).log_prob(np.arange(30)), expected, rtol=1e-12)


def test_limits_hold_up_to_the_largest_stated_shape():
    shape = 1e290
    found = [
        dist.StudentT(shape).log_prob(1e-3),
        dist.NegativeBinomial2(0.2, shape).log_prob(3),
        dist.BetaBinomial(shape, shape, 20).log_prob(7),
    ]
    expected = [stats.norm.logpdf(1e-3), stats.poisson.logpmf(3, 0.2), stats.binom.logpmf(7, 20, 0.5)]
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_ordered_draws_are_order_statistics():
    draws = dist.Ordered(dist.Uniform(0, 1), 3).sample(jax.random.key(0), (2000,))
    assert stats.kstest(np.asarray(draws[:, 1]), stats.beta(2, 2).cdf).pvalue > 0.001


def test_an_improper_prior_has_no_draws():
    with pytest.raises(ppl.ModelError, match="'m'.*improper"):
        ppl.prior_predictive(ppl.model(lambda: ppl.assume("m", dist.Flat()))())
