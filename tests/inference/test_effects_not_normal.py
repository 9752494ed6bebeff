"""Laplace's method overstates the spread of effects whose prior is not normal, so quadrature corrects it."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import ppl
from ppl import distributions as dist
from ppl.density.target import Target
from ppl.inference.marginal.correction import ByQuadrature, NotNormal
from ppl.inference.marginal.general import GeneralMarginal
from ppl.inference.marginal.quadrature import integrated
from ppl.inference.optimisation.objective import Objective

LEVELS, INNER, EACH = 30, 3, 3
OUTER_OF, INNER_OF = np.arange(LEVELS).repeat(INNER * EACH), np.arange(LEVELS * INNER).repeat(EACH)


def top_of(log_likelihood, start):
    """In the logarithms of the parameters."""
    found = optimize.minimize(lambda p: -log_likelihood(*np.exp(p)).sum(), np.log(start))
    return -found.fun, np.exp(found.x)


def test_each_line_resolves_its_own_second_peak_and_tail():
    places, widths = np.array([0.0, 3, -5, 4]), np.array([1, 0.1, 0.5, 30])

    def parts(t):
        return stats.t.pdf(t, 3), stats.norm.pdf(t, places, widths) + 1e-3 * stats.cauchy.pdf(t, places)

    def slopes(t):
        return (np.log(sum(parts(t + 1e-5))) - np.log(sum(parts(t - 1e-5)))) / 2e-5

    np.testing.assert_allclose(integrated(slopes, 4).log_integrals, np.log(2.001 / sum(parts(0))), atol=1e-5)
    assert integrated(np.zeros_like, 1) is None


@ppl.model
def frail(counts):
    shape, mean = ppl.assume("shape", dist.HalfFlat()), ppl.assume("mean", dist.HalfFlat())
    ppl.observe("y", dist.Poisson(mean * ppl.assume("w", dist.Gamma(shape, shape), shape=len(counts))), counts)


@pytest.mark.parametrize(("shape", "mean"), [(0.5, 0.5), (0.01, 30), (3, 500)])
def test_gamma_frailties_give_the_negative_binomial(shape, mean):
    generator = np.random.default_rng(1)
    counts = generator.poisson(mean * generator.gamma(shape, 1 / shape, 150))
    height, wanted = top_of(lambda k, mu: stats.nbinom.logpmf(counts, k, k / (k + mu)), [shape, mean])
    fit = ppl.maximum_likelihood(frail(counts), marginalize="w")
    assert fit.converged and fit.log_likelihood == pytest.approx(height, abs=2e-3)
    np.testing.assert_array_less(np.abs(fit.summary().estimate - wanted), 0.05 * fit.summary().stderr)
    assert fit.stderr["mean"] == pytest.approx(np.sqrt(wanted[1] * (1 + wanted[1] / wanted[0]) / 150), rel=0.01)


@pytest.mark.integration
@pytest.mark.parametrize("sizes", [(2, 14), (0.05, 0.05)])
def test_beta_probabilities_give_the_beta_binomial_even_within_rounding_of_one(sizes):
    generator = np.random.default_rng(1)
    y = generator.binomial(10, generator.beta(*sizes, 70))

    @ppl.model
    def litters():
        a, b = (ppl.assume(name, dist.HalfFlat()) for name in "ab")
        ppl.observe("y", dist.Binomial(10, ppl.assume("p", dist.Beta(a, b), shape=70)), y)

    height, wanted = top_of(lambda a, b: stats.betabinom.logpmf(y, 10, a, b), sizes)
    fit = ppl.maximum_likelihood(litters(), marginalize="p")
    assert fit.converged and fit.log_likelihood == pytest.approx(height, abs=1e-3)
    np.testing.assert_allclose(fit.summary().estimate, wanted, rtol=2e-3)


@pytest.mark.integration
def test_half_normal_effects_give_the_skew_normal():
    """Laplace's method leads to a lower maximum, where sigma is 0 and the effects look normal."""
    generator = np.random.default_rng(3)
    x = generator.normal(size=100)
    y = 1 + 0.5 * x + 0.8 * generator.normal(size=100) - 1.5 * np.abs(generator.normal(size=100))

    @ppl.model
    def frontier():
        a, b, scale, sigma = (ppl.assume(name, dist.HalfFlat()) for name in ("a", "b", "scale", "sigma"))
        ppl.observe("y", dist.Normal(a + b * x - ppl.assume("u", dist.HalfNormal(scale), shape=100), sigma), y)

    height, wanted = top_of(lambda a, b, s, t: stats.skewnorm.logpdf(y, -s / t, a + b * x, np.hypot(s, t)), np.ones(4))
    fit = ppl.maximum_likelihood(frontier(), marginalize="u")
    assert fit.converged and fit.log_likelihood == pytest.approx(height, abs=1e-4)
    np.testing.assert_allclose(fit.summary().estimate, wanted, rtol=1e-3)


@ppl.model
def nested(y, inner_of=INNER_OF):
    mean, outer, inner = ppl.assume("mean", dist.Flat()), *(ppl.assume(n, dist.HalfFlat()) for n in ("outer", "inner"))
    u = ppl.assume("u", dist.StudentT(3, 0, outer), shape=LEVELS)
    eta = mean + u[OUTER_OF] + ppl.assume("v", dist.Normal(0, inner), shape=inner_of.max() + 1)[inner_of]
    ppl.observe("y", dist.Normal(eta, 1) if y.dtype == float else dist.Poisson(jnp.exp(eta)), y)


def predictors(generator, outer):
    effects = outer * generator.standard_t(3, LEVELS)[OUTER_OF] + generator.normal(size=LEVELS * INNER)[INNER_OF]
    return 1 + effects


@pytest.mark.integration
@pytest.mark.parametrize("outer", [0.4, 0])
def test_students_effects_above_normal_ones(outer):
    """With no spread among them, Laplace's method alone finds a scale of 0.38, with an error of 0.10."""
    generator = np.random.default_rng(2)
    y = predictors(generator, outer) + generator.normal(size=len(OUTER_OF))
    grid, rows = np.linspace(-7, 7, 701), y.reshape(LEVELS, 1, -1)
    log_weights = stats.t.logpdf(np.sinh(grid), 3) + np.log(np.cosh(grid) * 0.02)

    def exact(p):
        covariance = np.eye(INNER * EACH) + p[2] ** 2 * np.kron(np.eye(INNER), np.ones((EACH, EACH)))
        given = stats.multivariate_normal(cov=covariance).logpdf(rows - p[0] - p[1] * np.sinh(grid)[:, None])
        return special.logsumexp(given + log_weights, axis=1).sum()

    top = optimize.minimize(lambda p: -exact(p), [1, 0.5, 1])
    fit = ppl.maximum_likelihood(nested(y), marginalize=["u", "v"])
    assert fit.converged and fit.singular == (() if outer else ("outer",))
    assert fit.log_likelihood == pytest.approx(-top.fun, abs=1e-3)
    np.testing.assert_allclose(fit.summary().estimate, np.abs(top.x), atol=2e-3)


@ppl.model
def heavy_tailed(y, is_centred):
    scale, prior = ppl.assume("scale", dist.HalfNormal(2)), lambda scale: dist.StudentT(3, 0, scale).expand([LEVELS])
    u = ppl.assume("u", prior(scale)) if is_centred else scale * ppl.assume("u", prior(1))
    ppl.observe("y", dist.Normal(u[OUTER_OF], 1), y)


@pytest.mark.parametrize("is_centred", [True, False])
def test_their_joint_mode_misleads_as_that_of_normal_effects_does(is_centred):
    generator = np.random.default_rng(0)
    y = generator.normal(generator.standard_t(3, LEVELS)[OUTER_OF])
    with pytest.warns(ppl.ConvergenceWarning, match=r"misleads.*marginalize=\['u'\]"):
        ppl.maximum_a_posteriori(heavy_tailed(y, is_centred), starts=1)


@pytest.mark.integration
def test_noncentred_ones_with_no_spread_are_a_singular_fit():
    y = np.tile(np.linspace(-1, 1, INNER * EACH), LEVELS)
    fit = ppl.maximum_likelihood(heavy_tailed(y, is_centred=False), marginalize="u")
    assert fit.converged and fit.singular == ("scale",) and fit.params["scale"] == 0
    assert fit.log_likelihood == pytest.approx(stats.norm.logpdf(y).sum(), abs=1e-4)


@pytest.mark.integration
@pytest.mark.parametrize("inner_of", [INNER_OF, np.arange(len(OUTER_OF)) % 9], ids=["nested", "crossed"])
def test_the_gradient_is_that_of_the_corrected_value(inner_of):
    generator = np.random.default_rng(0)
    model = nested(generator.poisson(np.exp(predictors(generator, 0.4) / 2)), inner_of)
    target = Target(model, adtype=ppl.AutoReverse(), backend="jax").likelihood_only().integrating(("u", "v"), ())
    origin, x = np.zeros(target.dimension), np.array([0.3, -1, -0.5])
    plain, density = (
        Objective(GeneralMarginal(target, origin))(x),
        Objective(ByQuadrature(target, origin, NotNormal({"u"}, {"v"}))),
    )
    wanted = [(density(x + step).value - density(x - step).value) / 2e-3 for step in 1e-3 * np.eye(3)]
    np.testing.assert_allclose(density(x).gradient, wanted, atol=2e-4)
    assert np.abs(plain.gradient - wanted).max() > 0.5


def scaled(prior, size=100):
    @ppl.model
    def rows(y):
        u = ppl.assume("u", prior(ppl.assume("scale", dist.HalfFlat())).expand([size]))
        ppl.observe("y", dist.Normal(u.ravel(), 0.5), y)

    return rows


@pytest.mark.integration
@pytest.mark.parametrize("seed", [0, 3, 5])
def test_a_spike_of_laplaces_method_is_not_taken_for_the_top(seed):
    generator, shares, widths = np.random.default_rng(seed), np.array([0.8, 0.2]), np.array([1.0, 5])
    y = generator.normal(0, np.hypot(0.6 * generator.choice(widths, 100, p=shares), 0.5))

    def exact(scale):
        return np.log(stats.norm.pdf(y[:, None], 0, np.hypot(scale * widths, 0.5)) @ shares).sum()

    model = scaled(lambda scale: dist.Mixture(dist.Categorical(probs=shares), dist.Normal(0, scale * widths)))
    fit, (_, (wanted,)) = ppl.maximum_likelihood(model(y), marginalize="u"), top_of(exact, [0.6])
    curvature = -np.diff([exact(wanted + step) for step in (-1e-3, 0, 1e-3)], 2)[0] / 1e-6
    assert fit.params["scale"] == pytest.approx(wanted, abs=1e-3)
    assert fit.stderr["scale"] == pytest.approx(curvature**-0.5, rel=0.01)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("prior", "sites", "message"),
    [
        (lambda s: dist.MultivariateStudentT(4, jnp.zeros(2), s * jnp.eye(2)), ["u"], "'u'.*multivariate"),
        (lambda s: dist.Normal(0, s / ppl.assume("w", dist.Gamma(2, 2), shape=50) ** 0.5), ["u", "w"], "'w'.*spread"),
    ],
)
def test_what_lines_cannot_integrate_is_refused(prior, sites, message):
    y = np.random.default_rng(0).standard_t(4, 50 * (3 - len(sites))) * 0.7
    with pytest.raises(ppl.OptionError, match=message):
        ppl.maximum_likelihood(scaled(prior, 50)(y), marginalize=sites)


@pytest.mark.integration
def test_a_normal_prior_of_any_class_gets_laplaces_method():
    y, steps = np.random.default_rng(0).poisson(np.exp(np.sin(np.arange(20) / 2) + 0.5)), np.tri(20)

    @ppl.model
    def walk(prior):
        ppl.observe("y", dist.Poisson(jnp.exp(ppl.assume("u", prior(ppl.assume("scale", dist.HalfFlat()))))), y)

    priors = lambda s: dist.GaussianRandomWalk(s, 20), lambda s: dist.MultivariateNormal(0, scale_tril=s * steps)
    one, other = (ppl.maximum_likelihood(walk(prior), marginalize="u") for prior in priors)
    assert one.log_likelihood == pytest.approx(other.log_likelihood, abs=1e-6)


def test_an_outcome_need_not_say_whether_it_is_discrete():
    class Own(dist.Distribution):
        support = dist.constraints.dependent

        def __init__(self, mean):
            self.mean_ = mean
            super().__init__()

        def log_prob(self, y):
            return -((y - self.mean_) ** 2) / 2

    model = ppl.model(lambda y: ppl.observe("y", Own(ppl.assume("mean", dist.Flat())), y))
    assert ppl.maximum_likelihood(model(np.arange(3.0))).params["mean"] == pytest.approx(1)
