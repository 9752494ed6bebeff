"""Transformed distributions and point masses: their supports, and what has a Jacobian."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as numpyro
import pytest
from scipy import stats

import ppl
from ppl import distributions as dist
from ppl.distributions.bounds import limits
from ppl.distributions.wrappers.law import law_of
from tests.distributions.test_compositions import assert_likelihood, mixed, observing, shifted

T = dist.transforms
HALF = [0.5, 0.5]


def prior_density(make):
    return ppl.LogDensity(ppl.model(lambda: ppl.assume("b", make()))())


@pytest.mark.parametrize("source", [dist, numpyro])
@pytest.mark.parametrize("is_built_outside", [False, True])
def test_a_shifted_prior_knows_its_support(source, is_built_outside):
    def make():
        return source.TransformedDistribution(source.Exponential(1.0), T.AffineTransform(1.0, 1.0))

    built = make()
    density = prior_density((lambda: built) if is_built_outside else make)
    assert density.constrain(np.array([-3.0]))["b"] == pytest.approx(1 + np.exp(-3))
    assert density.logdensity(np.array([-3.0])) == pytest.approx(-np.exp(-3) - 3)


def test_a_shifted_base_under_impute_and_mask():
    y = np.array([1.0, np.nan, 3])
    imputed = ppl.LogDensity(ppl.model(lambda: ppl.impute("y", shifted(dist.Exponential(1.0), 1.0), y))())
    assert imputed.logdensity(np.array([-3.0])) == pytest.approx(-2 - np.exp(-3) - 3)
    assert_likelihood(
        lambda m: shifted(dist.LogNormal(m), 0.5).mask(~np.isnan(y)),
        y,
        lambda m: stats.lognorm.logpdf(y[::2], 1, 0.5, np.exp(m)),
    )
    with pytest.raises(ppl.DataError, match="y is 0.5.*from 1 up"):
        ppl.check_model(observing(lambda m: shifted(dist.LogNormal(m), 1.0), 0.5))


@pytest.mark.parametrize("adtype", [ppl.AutoReverse(), ppl.AutoReverse(compile=False)])
def test_a_scale_that_is_a_parameter_may_have_either_sign(adtype):
    @ppl.model
    def model():
        step = T.AffineTransform(1.0, ppl.assume("scale", dist.Flat()), domain=dist.constraints.positive)
        ppl.assume("b", dist.TransformedDistribution(dist.Exponential(1.0), step))

    density = ppl.LogDensity(model(), adtype=adtype)
    for scale in (2.0, -2.0):
        value, slope = density.logdensity_and_gradient(np.array([scale, 0.0]))
        assert density.constrain(np.array([scale, 0.0]))["b"] == 1 + np.sign(scale)
        np.testing.assert_allclose([value, *slope], [-0.5 - np.log(2), -0.25 * np.sign(scale), 0.5])


def test_a_half_line_whose_direction_is_a_parameter():
    y = np.array([1.5, np.nan, 3])
    assert_likelihood(
        lambda m: shifted(dist.Exponential(1.0), 1.0, m).mask(~np.isnan(y)),
        y,
        lambda m: stats.expon.logpdf(y[::2], 1, m),
    )
    assert jax.jit(lambda m: dist.biject_to(shifted(dist.Exponential(1.0), 1.0, m).support)(0.0))(-2.0) == 0


class MinusCube(T.Transform):
    def __call__(self, x):
        return -(x**3) - 1

    def _inverse(self, y):
        return jnp.cbrt(-y - 1)

    def log_abs_det_jacobian(self, x, y, intermediates=None):
        return jnp.log(3 * x * x)

    def tree_flatten(self):
        return (), ((), {})


def test_a_transform_that_does_not_state_its_direction():
    density = prior_density(lambda: dist.TransformedDistribution(dist.Exponential(1.0), MinusCube()))
    assert density.constrain(np.zeros(1))["b"] == -2
    assert density.logdensity(np.zeros(1)) == pytest.approx(-1 - np.log(3))


def test_counts_have_no_jacobian():
    y = np.array([2, 4, 6])
    assert shifted(dist.Poisson(3.0), 0, 2).log_prob(y).sum() == pytest.approx(-4.893, abs=1e-3)
    assert_likelihood(lambda m: shifted(dist.Poisson(m), 0, 2), y, lambda m: stats.poisson.logpmf(y / 2, m))
    assert_likelihood(lambda m: shifted(dist.Poisson(m), 0, 0.1), [0.3, 0], lambda m: stats.poisson.logpmf([3, 0], m))
    assert shifted(dist.Poisson(np.full(3, 3.0)).to_event(1), 0, 2).log_prob(y) == pytest.approx(-4.893, abs=1e-3)
    with pytest.raises(ppl.ModelError, match="exact value"):
        prior_density(lambda: shifted(dist.Poisson(3.0), 0.5))


@pytest.mark.integration
def test_the_tails_of_a_reflected_count():
    y = np.array([5, -44, -45, -93, 6])
    found = dist.LeftCensoredDistribution(shifted(dist.Poisson(2.0), 5, -49), True).log_prob(y)
    np.testing.assert_allclose(found, stats.poisson.logsf([-1, 0, 1, 1, -1], 2))


ZEROS, SLAB = np.zeros(2), dist.Normal(np.zeros(2), 0.1).to_event(1)


@pytest.mark.parametrize(
    ("components", "y"),
    [
        (lambda: [dist.Delta(ZEROS, event_dim=1), SLAB], ZEROS),
        (lambda: [dist.Delta(ZEROS).to_event(1), dist.MultivariateNormal(ZEROS, np.eye(2))], ZEROS),
        (lambda: [dist.Delta(ZEROS, event_dim=1), dist.HurdleGamma(0 * ZEROS, 1.0).to_event(1)], ZEROS),
        (lambda: [mixed([1.0, 0], [dist.Delta(ZEROS, event_dim=1), SLAB]), SLAB], ZEROS),
        (lambda: [dist.Delta(0.0).mask(np.array(True)), dist.Normal(0, 0.1)], 0.0),
        (lambda: [dist.FoldedDistribution(dist.Delta(-1.0)), dist.HalfNormal()], 1.0),
        (lambda: [numpyro.FoldedDistribution(dist.Delta(0.0)), dist.HalfNormal()], 0.0),
        (lambda: [shifted(dist.Delta(3.0), 0, 0.1), dist.Normal()], 0.3),
    ],
)
def test_a_mixture_at_its_spike(components, y):
    assert mixed(HALF, components()).log_prob(y) == pytest.approx(np.log(0.5))


def test_the_component_with_most_entries_on_point_masses_counts_alone():
    hurdles = dist.HurdleDistribution(dist.Normal(ZEROS), gate=0.2).to_event(1)
    found = mixed([0.2, 0.3, 0.5], [dist.Delta(ZEROS).to_event(1), hurdles, SLAB]).log_prob(np.tri(3, 2, -1))
    at_one, slab = 0.8 * stats.norm.pdf(1), stats.norm.pdf(1, 0, 0.1)
    np.testing.assert_allclose(np.exp(found), [0.2 + 0.3 * 0.04, 0.3 * 0.2 * at_one, 0.3 * at_one**2 + 0.5 * slab**2])


def test_one_family_whose_point_masses_differ():
    family = shifted(dist.HurdleDistribution(dist.Normal(), gate=0.2), np.array([0.0, 1]))
    np.testing.assert_allclose(mixed(HALF, family).log_prob(np.array([0.0, 1])), np.log(0.1))


def test_numpyros_own_classes_are_corrected_in_a_model():
    assert_likelihood(lambda m: numpyro.StudentT(np.inf, m), 2.0, lambda m: stats.norm.logpdf(2, m))
    wide = numpyro.MixtureGeneral(numpyro.Categorical(np.array(HALF)), [numpyro.Uniform(0, 1), numpyro.Uniform(0, 4)])
    assert prior_density(lambda: wide).constrain(np.zeros(1))["b"] == 2


@pytest.mark.parametrize(
    ("steps", "image"),
    [
        ([T.OrderedTransform()], lambda x: np.cumsum([x[0], np.exp(x[1])])),
        ([T.LowerCholeskyAffine(ZEROS, np.tri(2)), T.ExpTransform()], lambda x: np.exp(np.cumsum(x))),
    ],
)
def test_a_map_of_vectors_keeps_the_bounds_of_its_base(steps, image):
    density = prior_density(lambda: dist.TransformedDistribution(dist.Exponential(np.ones(2)), steps))
    free = np.array([-1.0, 0.5])
    np.testing.assert_allclose(density.constrain(free)["b"], image(np.exp(free)))
    assert density.logdensity(free) == pytest.approx(np.sum(free - np.exp(free)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dist.TransformedDistribution(dist.Normal(), T.PowerTransform(2.0)), "takes values from 0"),
        (lambda: shifted(dist.Dirichlet(np.ones(3)), 0, 100), "is given values in Simplex"),
        (lambda: shifted(dist.Normal(), 1, 0), "dist.Delta"),
        (lambda: shifted(dist.RightCensoredDistribution(dist.Normal(), True), 0, 2), "Transform it first"),
        (lambda: shifted(dist.Multinomial(3, np.array(HALF)), 0, 2), "entry by entry"),
        (lambda: dist.HurdleDistribution(dist.HurdleGamma(0.2, 2.0), gate=0.1), "point mass at 0"),
    ],
)
def test_what_has_no_density_is_refused(make, message):
    with pytest.raises(ppl.ModelError, match=message):
        make()


def marked(mark, seeds):
    return [pytest.param(seed, marks=mark) for seed in seeds]


def generated(generator, depth):
    def pick(*options):
        return options[generator.integers(len(options))]

    def inner():
        return generated(generator, depth - 1)

    if not depth:
        return pick(
            dist.Normal(0.5),
            dist.Exponential(2.0),
            dist.Uniform(-1, 2),
            dist.Poisson(1.5),
            dist.DiscreteUniform(-2, 1),
            dist.Delta(pick(0.0, -1.0, 0.7)),
            dist.HurdleGamma(0.3, 2.0, 3.0),
        )
    return pick(
        lambda: shifted(inner(), pick(0, 1, -0.3), pick(1, 2, -1, -0.1)),
        lambda: shifted(inner(), pick(0, -3), pick(3, -2)),
        lambda: dist.TransformedDistribution(inner(), pick(T.ExpTransform(), T.PowerTransform(0.5))),
        lambda: dist.FoldedDistribution(inner()),
        lambda: mixed([0.3, 0.7], [inner(), inner()]),
        lambda: dist.HurdleDistribution(inner(), gate=0.25),
        lambda: dist.TruncatedDistribution(inner(), pick(None, -1, 0), 2),
        lambda: inner().mask(np.array(True)),
    )()


@pytest.mark.parametrize(
    "seed", [0, 2, *marked(pytest.mark.integration, range(66, 72)), *marked(pytest.mark.slow, range(3, 66))]
)
def test_any_composition_is_the_law_of_its_draws(seed):
    """Values that repeat have that probability, and between two quantiles the density integrates to their share."""
    generator, size = np.random.default_rng(seed), 20_000
    while True:
        try:
            law = generated(generator, 2 + seed % 2)
            draws = np.asarray(jax.jit(lambda key: law.sample(key, (size,)))(jax.random.key(seed)), float)  # noqa: B023
            break
        except (ppl.ModelError, ppl.DataError):
            continue
    low, high = limits(law.support)
    assert np.all((draws >= low - 1e-12) & (draws <= high + 1e-12))

    @jax.jit
    def terms(y):
        return jnp.exp(law.log_prob(y)), law.support.is_discrete | law_of(law).is_atom(y)

    assert not terms(np.array([low - 1, high + 1], float))[0].any()
    values, counts = np.unique(draws, return_counts=True)
    heights, is_atom = np.broadcast_arrays(*terms(values))
    assert is_atom[counts > 1].all()
    found, shares = [*heights[counts > 30], heights[is_atom].sum()], [*counts[counts > 30], counts[is_atom].sum()]
    if (spread := values[~is_atom]).size > 100:
        ends = np.quantile(spread, np.linspace(0, 1, 201))
        nodes = ends[:-1, None] + np.diff(ends)[:, None] * (np.arange(100) + 0.5) / 100
        heights, is_atom = terms(nodes)
        areas = np.where(is_atom, 0, heights).mean(1)
        found += list((areas * np.diff(ends))[2:-2].reshape(4, -1).sum(1))
        shares += [spread.size * 49 / 200] * 4
    found, shares = np.array(found), np.array(shares) / size
    assert np.all(np.abs(found - shares) < 4.5 * np.sqrt(shares * (1 - shares) / size) + 1e-3), (found, shares)
