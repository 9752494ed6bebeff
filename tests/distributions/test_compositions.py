"""Wrappers, mixtures and transforms around one another, with point masses and with bounds that move."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl import distributions as dist

GAMMA, Y = stats.gamma(2), np.array([0, 0.5, 1, 0, 2.5])


def mixed(weights, components):
    return dist.Mixture(dist.Categorical(probs=jnp.array(weights)), components)


def shifted(base, by, scale=1.0):
    return dist.TransformedDistribution(base, dist.transforms.AffineTransform(by, scale))


def observing(make, y):
    """A model whose one parameter, m, is also its unconstrained vector."""
    return ppl.model(lambda: ppl.observe("y", make(ppl.assume("m", dist.Flat())), y))()


def assert_likelihood(make, y, exact, at=0.3, **options):
    value, slope = ppl.LogDensity(observing(make, y), **options).logdensity_and_gradient(np.array([at]))
    assert value == pytest.approx(exact(at).sum(), rel=1e-10)
    assert slope[0] == pytest.approx((exact(at + 1e-6) - exact(at - 1e-6)).sum() / 2e-6, rel=1e-6)


def assert_share(found, expected):
    assert abs(np.mean(found) - expected) < 4 * np.sqrt(expected * (1 - expected) / np.size(found))


def truncated_hurdle(gate):
    return np.log(np.where(Y == 0, gate, (1 - gate) * GAMMA.pdf(Y)) / (gate + (1 - gate) * GAMMA.cdf(3)))


@pytest.mark.parametrize(
    "base",
    [lambda gate: dist.HurdleGamma(gate, 2.0), lambda p: mixed([p, 1 - p], [dist.Delta(0.0), dist.Gamma(2.0)])],
)
def test_a_point_mass_at_the_bound_of_a_truncation(base):
    assert_likelihood(lambda gate: dist.TruncatedDistribution(base(gate), 0, 3), Y, truncated_hurdle)
    draws = dist.TruncatedDistribution(base(0.3), high=1.0).sample(jax.random.key(0), (4000,))
    assert_share(draws == 0, 0.3 / (0.3 + 0.7 * GAMMA.cdf(1)))
    assert draws[draws != 0].min() > 1e-4


def test_a_truncated_hurdle_glm(backend):
    def make(gate):
        glm = dist.LogNormalGLM(np.zeros((5, 1)), 0.0, [0.0], 1.0)
        return dist.TruncatedDistribution(dist.HurdleGLM(glm, jax.scipy.special.logit(gate)), low=0)

    def exact(gate):
        return np.log(np.where(Y == 0, gate, (1 - gate) * stats.lognorm.pdf(Y, 1)))

    assert_likelihood(make, Y, exact, backend=backend)


def test_a_density_counts_for_nothing_beside_a_point_mass():
    y = np.array([0, 0.2, 1, 0.7, 0])

    def inflated(p):
        return mixed([p, 0.1, 0.9 - p], [dist.Delta(0.0), dist.Delta(1.0), dist.Beta(0.5, 3.0)])

    def exact(p):
        return np.log(np.select([y == 0, y == 1], [p, 0.1], (0.9 - p) * stats.beta.pdf(y, 0.5, 3)))

    assert_likelihood(inflated, y, exact)
    assert_likelihood(
        lambda p: mixed([p, 1 - p], [dist.HurdleGamma(0.2, 2.0).expand([5]), dist.Exponential(1.0)]),
        Y,
        lambda p: np.log(np.where(Y == 0, 0.2 * p, 0.8 * p * GAMMA.pdf(Y) + (1 - p) * np.exp(-Y))),
    )


def test_a_point_mass_among_counts():
    y = np.array([0, 3, 1])
    assert_likelihood(
        lambda p: mixed([p, 1 - p], [dist.Delta(0), dist.Poisson(2.0)]),
        y,
        lambda p: np.log(p * (y == 0) + (1 - p) * stats.poisson.pmf(y, 2)),
    )


def test_a_cure_model():
    alive = Y > 0.7
    assert_likelihood(
        lambda p: dist.RightCensoredDistribution(mixed([p, 1 - p], [dist.Delta(np.inf), dist.Exponential(2.0)]), alive),
        Y,
        lambda p: np.log(np.where(alive, p + (1 - p) * np.exp(-2 * Y), (1 - p) * 2 * np.exp(-2 * Y))),
    )


@pytest.mark.parametrize(
    "prior",
    [
        lambda: mixed([0.9, 0.1], [dist.Delta(0.0), dist.Normal()]),
        lambda: dist.HurdleDistribution(dist.Normal(), gate=0.9),
    ],
)
def test_a_prior_with_a_point_mass_is_drawn_from_but_not_fitted(prior):
    model = ppl.model(lambda: ppl.observe("y", dist.Normal(ppl.assume("b", prior())), 0.8))()
    assert_share(ppl.prior_predictive(model, seed=1).prior["b"].values == 0, 0.9)
    with pytest.raises(ppl.ModelError, match="'b'.*exact value.*narrow normal"):
        ppl.sample(model)


def test_a_censored_row_may_lie_below_a_bound_that_is_a_parameter(backend):
    y, alive = np.array([1, 0.1, 3, 4]), np.array([False, True, False, True])

    def make(low):
        times = dist.WeibullLogGLM(np.zeros((4, 1)), 0.0, [0.0], 1.0)
        return dist.RightCensoredDistribution(dist.TruncatedDistribution(times, low=low), alive)

    assert_likelihood(make, y, lambda low: np.minimum(low - y, 0), backend=backend)
    assert ppl.LogDensity(observing(make, y), backend=backend).logdensity(np.array([1.5])) == -np.inf


def test_a_shifted_base_under_censoring_and_in_a_mixture():
    def law(m):
        return stats.lognorm(1, 0.7, np.exp(m))

    assert_likelihood(
        lambda m: dist.RightCensoredDistribution(shifted(dist.LogNormal(m, 1.0), 0.7), Y != 1),
        Y,
        lambda m: np.where(Y == 1, law(m).logpdf(Y), law(m).logsf(Y)),
    )
    assert_likelihood(
        lambda m: mixed([0.5, 0.5], [shifted(dist.LogNormal(m, 1.0), 0.7), dist.Uniform(-1, 4)]),
        Y,
        lambda m: np.log(law(m).pdf(Y) / 2 + 0.1),
    )


def test_a_shifted_count_is_still_a_count():
    def make(rate):
        return dist.TruncatedDistribution(shifted(dist.Poisson(rate), 1), low=2)

    def exact(rate):
        return stats.poisson.logpmf([1, 2, 4], rate) - stats.poisson.logsf(0, rate)

    assert_likelihood(make, np.array([2, 3, 5]), exact)
    assert_share(make(0.3).sample(jax.random.key(0), (2000,)) == 2, np.exp(exact(0.3)[0]))


@pytest.mark.parametrize("base", [lambda: dist.Poisson(1.0), lambda: dist.HurdleGamma(0.3, 2.0)])
def test_other_transforms_of_probabilities_have_no_tails(base):
    with pytest.raises(ppl.ModelError, match="TransformedDistribution, and ppl has no stable"):
        dist.LeftCensoredDistribution(shifted(base(), 5.5, -1.0), True)


def test_bounds_of_a_prior_that_are_infinite_in_some_entries():
    low, high = np.array([1, 1, -np.inf, -np.inf]), np.array([2, np.inf, -1, np.inf])
    density = ppl.LogDensity(ppl.model(lambda: ppl.assume("b", dist.TruncatedNormal(low=low, high=high)))())
    x = np.array([0.3, -0.2, 0.5, 800.0])
    b = np.array([1 + special.expit(0.3), 1 + np.exp(-0.2), -1 - np.exp(0.5), 800])
    volume = np.log(special.expit(0.3) * special.expit(-0.3)) - 0.2 + 0.5
    value, slope = density.logdensity_and_gradient(x)
    assert value == pytest.approx(stats.truncnorm.logpdf(b, low, high).sum() + volume, rel=1e-13)
    assert slope[3] == -800
    np.testing.assert_allclose([density.constrain(x)["b"], density.unconstrain({"b": b})], [b, x])


def test_an_entry_without_a_bound_may_have_a_large_mode():
    prior = dist.TruncatedNormal(np.array([2.0, 5000]), low=np.array([0, -np.inf]))
    mode = ppl.maximum_a_posteriori(ppl.model(lambda: ppl.assume("b", prior))())
    np.testing.assert_allclose(mode.params["b"], [2, 5000], rtol=1e-6)


def test_an_infinite_bound_beside_one_that_is_a_parameter():
    model = ppl.model(lambda: ppl.assume("b", dist.TruncatedNormal(low=ppl.assume("a", dist.Flat()), high=np.inf)))()
    expected = stats.truncnorm.logpdf(0.5 + np.exp(0.2), 0.5, np.inf) + 0.2
    assert ppl.LogDensity(model).logdensity(np.array([0.5, 0.2])) == pytest.approx(expected, rel=1e-12)


def test_one_family_of_components_whose_support_has_arguments():
    heads, tosses = np.array([5, 9, 2]), np.array([[10], [12], [3]])
    assert_likelihood(
        lambda p: mixed([0.4, 0.6], dist.Binomial(tosses, jnp.array([p, 0.8]))),
        heads,
        lambda p: np.log(stats.binom.pmf(heads[:, None], tosses, [p, 0.8]) @ [0.4, 0.6]),
    )
    assert_likelihood(
        lambda m: mixed([0.4, 0.6], dist.Uniform(jnp.array([m, -1]), jnp.array([3, 0.7]))),
        Y,
        lambda m: np.log(0.4 * (m < Y) / (3 - m) + 0.6 * (Y < 0.7) / 1.7),
    )
    with pytest.raises(ppl.DataError, match="y is 5 at row 2, but must be a whole number from 0 to 3"):
        ppl.check_model(observing(lambda m: mixed([0.4, 0.6], dist.Binomial(tosses, logits=m + np.r_[0, 1])), [5] * 3))


def test_the_moments_of_components_that_differ_in_shape():
    outliers = mixed([0.9, 0.1], [dist.Normal(Y, 1), dist.Uniform(0, 12)])
    np.testing.assert_allclose(outliers.mean, 0.9 * Y + 0.6)
    np.testing.assert_allclose(outliers.variance, 0.9 * (1 + Y**2) + 0.1 * 48 - (0.9 * Y + 0.6) ** 2)


def test_interval_censored_components_have_a_likelihood_but_no_draws():
    def make(p):
        return mixed([p, 1 - p], [dist.IntervalCensoredDistribution(dist.Exponential(k), False, False) for k in (1, 2)])

    def exact(p):
        return np.log(p * np.exp(-Y) * (1 - np.exp(-1)) + (1 - p) * np.exp(-2 * Y) * (1 - np.exp(-2)))

    assert_likelihood(make, np.column_stack([Y, Y + 1]), exact)
    with pytest.raises(ppl.ModelError, match="Censor the whole mixture"):
        make(0.3).sample(jax.random.key(0))


def test_latent_classes_whose_binomials_share_their_trials():
    y, chances = np.array([[1, 4, 0], [3, 2, 2]]), np.array([[0.2, 0.7, 0.4], [0.6, 0.5, 0.9]])
    assert_likelihood(
        lambda p: mixed([p, 1 - p], dist.Binomial(4, chances).to_event(1)),
        y,
        lambda p: np.log(stats.binom.pmf(y[:, None], 4, chances).prod(2) @ [p, 1 - p]),
    )
    with pytest.raises(ppl.ModelError, match="their own support.*list"):
        ppl.check_model(observing(lambda p: mixed([p, 1 - p], dist.Binomial([[4], [5]], chances).to_event(1)), y))


@pytest.mark.parametrize(
    ("other", "at_zero", "elsewhere"),
    [
        (lambda m: dist.Gamma(m), lambda m: 0, lambda m: stats.gamma.pdf(Y, m)),  # whose density at 0 is infinite
        (
            lambda m: dist.LeftCensoredDistribution(dist.Normal(m), Y == 0),
            lambda m: stats.norm.cdf(-m),
            lambda m: stats.norm.pdf(Y, m),
        ),
        (
            lambda m: shifted(dist.HurdleGamma(m, 2.0), 0.5),
            lambda m: 0,
            lambda m: np.where(Y == 0.5, m, (1 - m) * GAMMA.pdf(Y - 0.5)),
        ),
    ],
)
def test_what_counts_beside_a_spike(other, at_zero, elsewhere):
    assert_likelihood(
        lambda m: mixed([0.2, 0.8], [dist.Delta(0.0), other(m)]),
        Y,
        lambda m: np.log(np.where(Y == 0, 0.2 + 0.8 * at_zero(m), 0.8 * elsewhere(m))),
    )


@pytest.mark.parametrize(
    "components",
    [
        lambda m: [shifted(dist.Poisson(m), 1), shifted(dist.Poisson(2.0), 1).expand([3])],
        lambda m: shifted(dist.Poisson(jnp.array([m, 2])), 1),
    ],
)
def test_a_mixture_of_shifted_counts_is_one_of_counts(components):
    y = np.array([2, 3, 5])

    def exact(m):
        return np.log(stats.poisson.pmf(y[:, None] - 1, [m, 2]).sum(1) / stats.poisson.sf(0, [m, 2]).sum())

    assert_likelihood(lambda m: dist.TruncatedDistribution(mixed([0.5, 0.5], components(m)), low=2), y, exact)


def test_a_shifted_count_beside_a_reflected_one():
    y = np.array([0, 3, 7])
    assert_likelihood(
        lambda m: mixed([0.5, 0.5], [shifted(dist.Poisson(m), 1), shifted(dist.Poisson(2.0), 5, -1.0)]),
        y,
        lambda m: np.log((stats.poisson.pmf(y - 1, m) + stats.poisson.pmf(5 - y, 2)) / 2),
    )


def test_counts_and_a_density_do_not_mix():
    with pytest.raises(ppl.ModelError, match="counts to the density of a Normal"):
        mixed([0.5, 0.5], [dist.Poisson(1.0), dist.Normal()])


def test_each_step_of_a_transform_keeps_to_its_range():
    steps = dist.transforms.ComposeTransform(
        [dist.transforms.SigmoidTransform(), dist.transforms.AffineTransform(0.5, 2.0)]
    )

    def exact(m):  # of Y, only 1 is inside; 0.5 and 2.5 are the ends
        return np.log(0.1 + (Y == 1) * stats.norm.pdf(special.logit(0.25), m) / (0.25 * 0.75 * 2) / 2)

    assert_likelihood(
        lambda m: mixed([0.5, 0.5], [dist.TransformedDistribution(dist.Normal(m), steps), dist.Uniform(-1, 4)]),
        Y,
        exact,
    )


@pytest.mark.parametrize("high", [None, 1.0])
def test_ordered_draws_from_a_base_with_an_infinite_bound(high):
    ours, plain = (
        ppl.LogDensity(ppl.model(lambda base=base: ppl.assume("b", dist.Ordered(base, 3)))()).logdensity(Y[:3])
        for base in (dist.TruncatedNormal(low=-np.inf, high=high), dist.TruncatedNormal(high=high))
    )
    assert np.isfinite(ours) and ours == pytest.approx(plain)


KEEP, SHAPE = np.array([True, False, True]), np.array([1.0, 2, 3])


@pytest.mark.parametrize(
    ("make", "exact", "good", "bad", "message"),
    [
        (
            lambda m: dist.Dirichlet(jnp.exp(m) * SHAPE),
            lambda m, y: stats.dirichlet.logpdf(y, np.exp(m) * SHAPE),
            [0.2, 0.3, 0.5],
            [20, 30, 50],
            "row 2, but must be shares, none negative, that add up to 1",
        ),
        (
            lambda m: dist.Multinomial(6, logits=m * SHAPE),
            lambda m, y: stats.multinomial.logpmf(y, 6, special.softmax(m * SHAPE)),
            [1, 2, 3],
            [1, 2, 4],
            "row 2, but must be counts that add up to 6",
        ),
        (
            lambda m: dist.MultivariateNormal(m * SHAPE, np.eye(3)),
            lambda m, y: stats.norm.logpdf(y, m * SHAPE),
            [1, 2, 3],
            [1, np.nan, 3],
            "NaN .* at row 2, column 1",
        ),
        (
            lambda m: dist.Poisson(jnp.exp(m) * SHAPE).to_event(1),
            lambda m, y: stats.poisson.logpmf(y, np.exp(m) * SHAPE),
            [1, 2, 4],
            [1, 2.5, 3],
            "2.5 at row 2, column 1, but must be a whole number",
        ),
    ],
)
def test_a_mask_on_vectors_excuses_only_the_rows_that_it_drops(make, exact, good, bad, message):
    gap = [np.nan] * 3
    assert_likelihood(lambda m: make(m).mask(KEEP), np.array([good, gap, good]), lambda m: 2 * exact(m, good))
    with pytest.raises(ppl.DataError, match=message):
        ppl.check_model(observing(lambda m: make(m).mask(KEEP), np.array([good, gap, bad])))
    with pytest.raises(ppl.DataError, match="one flag for each row"):
        ppl.check_model(observing(lambda m: make(m).mask(np.ones((2, 3), bool)), np.array([good, good])))


def test_rows_have_no_density_under_an_argument_that_has_strayed():
    model = observing(lambda m: dist.Multinomial(3, jnp.array([m, 0.5])), np.array([[1, 2], [3, 0]]))
    fit = ppl.prior_predictive(ppl.model(lambda: ppl.assume("m", dist.Delta(0.3)))(), draws=2).prior
    assert (ppl.pointwise_log_likelihood(model, fit).log_likelihood["y"] == -np.inf).all()
