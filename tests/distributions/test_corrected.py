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


@pytest.mark.parametrize("shape", [1e290, 1e308, np.inf])
def test_the_limit_of_a_huge_shape(shape, backend):
    x, y, counts = np.zeros((3, 1)), np.array([2, 1e-3, -30]), np.array([0, 3, 40])

    def t(loc, df):
        return dist.StudentT(df, loc).log_prob(y)

    np.testing.assert_allclose(t(0.0, shape), stats.norm.logpdf(y), rtol=1e-12)
    np.testing.assert_allclose(jax.jacobian(t, (0, 1))(0.0, shape), [y, 0 * y], rtol=1e-12, atol=1e-200)
    np.testing.assert_allclose(dist.StudentT(shape).cdf(y), stats.norm.cdf(y), rtol=1e-10)
    np.testing.assert_allclose(dist.NegativeBinomial2(0.2, shape).log_prob(counts), stats.poisson.logpmf(counts, 0.2))
    totals = [
        dist.MultivariateStudentT(shape, np.zeros(3), np.eye(3)).log_prob(y),
        dist.StudentTGLM(x, 0.0, [0.0], 1.0, shape, backend=backend).total_log_prob(y),
        dist.NegativeBinomialLogGLM(x, 0.0, [0.0], shape, backend=backend).total_log_prob(counts),
    ]
    np.testing.assert_allclose(totals, [*[stats.norm.logpdf(y).sum()] * 2, stats.poisson.logpmf(counts, 1).sum()])


def test_a_beta_binomial_at_the_largest_shape():
    assert dist.BetaBinomial(1e290, 1e290, 20).log_prob(7) == pytest.approx(stats.binom.logpmf(7, 20, 0.5), rel=1e-12)


@pytest.mark.integration
def test_draws_at_an_infinite_shape():
    key = jax.random.key(0)
    assert stats.kstest(np.asarray(dist.StudentT(np.inf).sample(key, (2000,))), "norm").pvalue > 1e-3
    zeros = np.mean(dist.NegativeBinomial2(1.0, np.inf).sample(key, (2000,)) == 0)
    assert abs(zeros - np.exp(-1)) < 4 * np.sqrt(0.25 / 2000)


@pytest.mark.parametrize(
    "make",
    [
        lambda a: dist.BetaBinomial(a, a, 20, validate_args=True),
        lambda a: dist.Beta(1.0, a, validate_args=True),
        lambda a: dist.GammaLogGLM(np.zeros((1, 1)), 0.0, [0.0], a),
    ],
)
def test_a_huge_shape_without_a_limit_is_refused(make):
    for build in (lambda: make(1e308), lambda: ppl.check_model(ppl.model(lambda: ppl.observe("y", make(1e308), 1))())):
        with pytest.raises(ppl.DataError, match=r"is 1e\+308, but must be a number from 0 to 1e\+290"):
            build()


def test_the_density_at_the_end_of_a_support_outside_a_model():
    ours = [dist.Exponential(2.0), dist.HalfNormal(), dist.HalfCauchy(), dist.Gamma(1.0), dist.Weibull(1.0, 1.0)]
    expected = [np.log(2), stats.halfnorm.logpdf(0), stats.halfcauchy.logpdf(0), 0, 0]
    np.testing.assert_allclose([d.log_prob(0.0) for d in ours], expected, atol=1e-12)
    assert dist.Pareto(2.0, 3.0).log_prob(2.0) == pytest.approx(np.log(1.5))
    assert dist.Exponential(validate_args=True).log_prob(-1.0) == -np.inf


def test_ordered_draws_are_order_statistics():
    draws = dist.Ordered(dist.Uniform(0, 1), 3).sample(jax.random.key(0), (2000,))
    assert stats.kstest(np.asarray(draws[:, 1]), stats.beta(2, 2).cdf).pvalue > 0.001


def test_an_improper_prior_has_no_draws():
    with pytest.raises(ppl.ModelError, match="'m'.*improper"):
        ppl.prior_predictive(ppl.model(lambda: ppl.assume("m", dist.Flat()))())


def test_the_tails_at_a_tiny_shape():
    a, y, b = np.broadcast_arrays(*np.ix_([1e-6, 3e-8, 1e-12, 1e-40], [1e-30, 0.01, 0.9], [1e-11, 0.5, 30]))
    for ours, theirs in ((dist.Gamma(a, b), stats.gamma(a, scale=1 / b)), (dist.Beta(a, b), stats.beta(a, b))):
        found = dist.RightCensoredDistribution(ours, True).log_prob(y)
        np.testing.assert_allclose(np.exp(found), theirs.sf(y), rtol=1e-6)
