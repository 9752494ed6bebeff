"""`ppl.pathfinder` and `ppl.advi`."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import special, stats

import ppl
from benchmarks import approximations, posteriordb
from ppl import distributions as dist
from ppl.density.target import Target
from ppl.inference.optimisation.importance import judged
from ppl.inference.optimisation.metric import Metric, from_covariance_root
from ppl.inference.reparameterize.recentred import Recentred
from ppl.inference.variational.ascent import ascended
from ppl.inference.variational.family import NormalFamily
from ppl.inference.variational.normal import Normal, Posterior, balanced_noise
from ppl.inference.variational.resampling import resampled

each_routine = pytest.mark.parametrize("routine", [ppl.pathfinder, ppl.advi], ids=lambda routine: routine.__name__)
DRAWS = 1000


@ppl.model
def linear(x, y=None):
    ppl.observe("y", dist.NormalGLM(x, 0.0, ppl.assume("beta", dist.Normal(0, 10), shape=3), 1.0), y)


@ppl.model
def gamma():
    ppl.assume("v", dist.Gamma(4, 1))


@ppl.model
def funnel(written_as_prior):
    scale = jnp.exp(ppl.assume("v", dist.Normal(0, 3)) / 2)
    if written_as_prior:
        ppl.assume("u", dist.Normal(0, scale), shape=9)
    else:
        ppl.factor("funnel", dist.Normal(0, scale).log_prob(ppl.assume("u", dist.Flat(), shape=9)))


@ppl.model
def two_modes():
    ppl.assume("v", dist.MixtureSameFamily(dist.Categorical(jnp.array([0.2, 0.8])), dist.Normal(np.r_[15.0, 25], 1)))


_generator = np.random.default_rng(0)
X = (_generator.normal(size=(40, 3)) + 2 * _generator.normal(size=(40, 1))) * [1, 100, 0.1]  # correlated, and unscaled
Y = X @ [1, 0.02, -3] + _generator.normal(size=40)
PRECISION = X.T @ X + np.eye(3) / 100
COVARIANCE = np.linalg.inv(PRECISION)
MEAN = COVARIANCE @ X.T @ Y
LINEAR, GAMMA, TWO_MODES = linear(X, Y), gamma(), two_modes()
FUNNELS = {written_as_prior: funnel(written_as_prior) for written_as_prior in (True, False)}


def assert_standard_normal(z):
    """Within four standard errors of independent draws."""
    z = z.reshape(DRAWS, -1)
    assert np.abs(z.mean(axis=0)).max() < 4 / np.sqrt(DRAWS)
    assert np.abs(z.T @ z / DRAWS - np.eye(z.shape[1])).max() < 4 * np.sqrt(2 / DRAWS)


def assert_is_the_linear_posterior(fit):
    assert_standard_normal((fit.posterior["beta"].values - MEAN) @ np.linalg.cholesky(PRECISION))


@each_routine
def test_a_normal_posterior_is_recovered(routine):
    fit = routine(LINEAR, seed=1)
    assert_is_the_linear_posterior(fit)
    assert len(np.unique(fit.posterior["beta"].values[0], axis=0)) == DRAWS
    assert fit.posterior.attrs["modes"] == 1
    assert fit.posterior.attrs["effective_share"] > 0.8


def test_a_low_rank_covariance_holds_the_correlations():
    assert_is_the_linear_posterior(ppl.advi(LINEAR, covariance="low_rank", seed=1))


def test_a_diagonal_covariance_warns_of_correlations():
    with pytest.warns(ppl.ConvergenceWarning, match="ADVI approximation is poor"):
        ppl.advi(LINEAR, covariance="diag", seed=1)


@each_routine
@pytest.mark.filterwarnings("ignore:The ADVI approximation is poor")
def test_resampling_corrects_a_skew(routine):
    log_v = np.log(routine(GAMMA, draws=4000, seed=1).posterior["v"].values[0])
    assert log_v.mean() == pytest.approx(special.digamma(4), abs=0.03)
    assert stats.skew(log_v) == pytest.approx(stats.loggamma(4).stats("s"), abs=0.25)


@pytest.mark.parametrize(
    ("model", "mean", "deviations"),
    [(GAMMA, np.log([4]) - 1 / 8, np.array([1 / 2])), (LINEAR, MEAN, PRECISION.diagonal() ** -0.5)],
    ids=["gamma", "linear"],
)
def test_the_ascent_finds_the_best_diagonal_normal(model, mean, deviations):
    """For the log of a Gamma(a), that is Normal(log(a) - 1 / 2a, 1 / a). For a normal, its conditional variances."""
    posterior = Posterior(Recentred(Target(model, adtype=ppl.AutoReverse(), backend="jax"), moves=False))
    start = Normal(mean + deviations, Metric.diagonal(2 * deviations))
    best = ascended(posterior, np.random.default_rng(1), NormalFamily.around(start, "diag"), optax.sgd(0.05))
    np.testing.assert_allclose((best.mean - mean) / deviations, 0, atol=0.1)
    np.testing.assert_allclose((best.place(np.ones(len(mean))) - best.mean) / deviations, 1, atol=0.05)


@pytest.mark.parametrize("covariance", ["diag", "low_rank", "dense"])
def test_the_gradient_of_the_elbo_against_differences(covariance):
    generator = np.random.default_rng(1)
    start = Normal(generator.normal(size=3), from_covariance_root(np.eye(3) + 0.3 * generator.normal(size=(3, 3))))
    family, noise = NormalFamily.around(start, covariance), balanced_noise(generator, 5, 3)
    parameters = generator.normal(0, 0.3, family.size)

    def elbo(parameters):
        member = family.member(parameters)
        return -np.mean(np.sum(member.place(noise) ** 4, axis=1)) / 4 + member.log_volume

    member = family.member(parameters)
    expected = [(elbo(parameters + step) - elbo(parameters - step)) / 2e-6 for step in 1e-6 * np.eye(family.size)]
    np.testing.assert_allclose(member.elbo_gradient(noise, -(member.place(noise) ** 3)), expected, rtol=1e-5, atol=1e-6)


def test_resampling_follows_the_weights():
    def wide(generator, count):
        points = generator.normal(0, 2, (count, 1))
        return points, stats.norm.logpdf(points[:, 0], 0, 2)

    def half_normal(points):
        return stats.halfnorm.logpdf(points[:, 0])

    generator = np.random.default_rng(1)
    assert stats.kstest(resampled(wide, half_normal, generator, DRAWS)[0][:, 0], "halfnorm").pvalue > 0.01
    with pytest.raises(ppl.ModelError, match="zero at every draw"):
        resampled(wide, lambda points: np.full(len(points), -np.inf), generator, DRAWS)


def test_ratios_are_judged_by_their_tail_and_by_their_spread():
    pareto = np.log(stats.pareto(1).ppf((np.arange(4000) + 0.5) / 4000))
    with pytest.warns(ppl.ConvergenceWarning, match="Pareto k"):
        assert judged("test", pareto)["pareto_k"] == pytest.approx(1, abs=0.1)
    assert judged("test", np.log1p(1e-4 * np.exp(pareto)))["pareto_k"] > 0.7  # but the ratios hardly vary
    with pytest.warns(ppl.ConvergenceWarning, match="only 10.0% of its draws"):
        judged("test", np.r_[np.linspace(0, 0.01, 400), np.full(3600, -50)])


@each_routine
def test_a_funnel_gives_a_warning(routine):
    with pytest.warns(ppl.ConvergenceWarning, match="approximation is poor"):
        routine(FUNNELS[False], seed=1)


@each_routine
def test_a_funnel_of_group_effects_is_straightened(routine):
    draws = routine(FUNNELS[True], seed=1).posterior
    v, u = draws["v"].values[0], draws["u"].values[0]
    assert_standard_normal(np.c_[v / 3, u / np.exp(v / 2)[:, None]])


@pytest.mark.parametrize(("routine", "upper_share"), [(ppl.pathfinder, 0.8), (ppl.advi, 1)])
def test_two_modes_give_a_warning(routine, upper_share):
    with pytest.warns(ppl.ConvergenceWarning, match="2 or more separate modes, with about 80%, 20%"):
        fit = routine(TWO_MODES, seed=1)
    assert np.mean(fit.posterior["v"].values > 20) == pytest.approx(upper_share, abs=0.05)


@each_routine
def test_the_ad_type_and_the_batched_kernels(routine):
    options = {"adtype": ppl.AutoForward(), "backend": "opencl", "seed": 1}
    before = ppl.ocl.counters().launches
    with ppl.ADTypeCheck(ppl.AutoForward()):
        fit = routine(LINEAR, **options)
    assert_is_the_linear_posterior(fit)
    ran = fit.posterior.attrs
    assert (ran["backend"], ran["adtype"]) == ("opencl", repr(ppl.AutoForward()))
    assert 0 < ppl.ocl.counters().launches - before < (ran["gradient_evaluations"] + ran["density_evaluations"]) / 4
    with pytest.raises(ppl.IncorrectADError), ppl.ADTypeCheck(ppl.AutoReverse()):
        routine(LINEAR, **options)


@each_routine
def test_the_seed_decides_the_draws(routine):
    first, again, other = (routine(LINEAR, draws=5, seed=seed).posterior["beta"].values for seed in (1, 1, 2))
    assert first.shape == (1, 5, 3)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@each_routine
def test_the_result_starts_other_routines_and_predicts(routine):
    fit = routine(LINEAR, seed=1)
    assert_is_the_linear_posterior(routine(LINEAR, init=fit, seed=2))
    sampled = ppl.sample(LINEAR, init=fit, chains=2, seed=1).posterior["beta"].values
    assert np.all(np.abs(sampled.mean(axis=(0, 1)) - MEAN) < 0.15 * np.sqrt(COVARIANCE.diagonal()))
    row = X[0]
    predicted = ppl.posterior_predictive(linear(row[None]), fit, seed=1).posterior_predictive["y"].values
    assert_standard_normal((predicted - row @ MEAN) / np.sqrt(1 + row @ COVARIANCE @ row))


def test_a_line_search_can_call_the_loss():
    optimizer = optax.chain(optax.sgd(0.1), optax.scale_by_backtracking_linesearch(2))
    assert_is_the_linear_posterior(ppl.advi(LINEAR, optimizer=optimizer, seed=1))


@pytest.mark.filterwarnings("ignore:The ADVI approximation is poor")
def test_steps_that_are_too_long_give_a_warning_and_the_start():
    with pytest.warns(ppl.ConvergenceWarning, match="Lower its learning rate"):
        fit = ppl.advi(GAMMA, optimizer=optax.sgd(1e9), seed=1)
    assert fit.posterior["v"].values.mean() == pytest.approx(4, abs=0.4)


def test_the_optimiser_is_compiled_once_and_not_at_each_step(compilations):
    ppl.advi(LINEAR, seed=1)
    compilations.clear()
    ppl.advi(LINEAR, optimizer=optax.adam(0.01, b1=0.8), seed=1)
    assert compilations.count("jit(alone)") == 1
    assert len(compilations) < 5


@pytest.mark.parametrize(
    ("routine", "options"),
    [
        (ppl.pathfinder, {"paths": 0}),
        (ppl.pathfinder, {"draws": 1.5}),
        (ppl.pathfinder, {"init": [1.0]}),
        (ppl.advi, {"draws": 0}),
        (ppl.advi, {"seed": -1}),
        (ppl.advi, {"covariance": "full"}),
        (ppl.advi, {"optimizer": optax.adam}),
    ],
)
def test_a_bad_option_is_named(routine, options):
    with pytest.raises(ppl.OptionError, match=f"^{next(iter(options))} must"):
        routine(LINEAR, **options)


def test_too_many_parameters_for_a_dense_covariance():
    with pytest.raises(ppl.OptionError, match="Use 'low_rank'"):
        ppl.advi(ppl.model(lambda: ppl.assume("v", dist.Normal(0, 1), shape=2001))(), covariance="dense")


@pytest.mark.slow
@each_routine
def test_more_parameters_than_a_dense_covariance_takes(routine):
    scales = np.geomspace(0.01, 100, 600)
    z = routine(ppl.model(lambda: ppl.assume("v", dist.Normal(1, scales)))(), seed=1).posterior["v"].values[0] - 1
    assert np.abs(z.mean(axis=0) / scales).max() < 0.15
    assert np.abs(z.std(axis=0) / scales - 1).max() < 0.15


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")
@pytest.mark.parametrize("name", ["RAND", *posteriordb.POSTERIORS])
def test_the_targets_on_nearly_normal_posteriors(name):
    if name != "RAND" and not posteriordb.FOLDER.exists():
        pytest.skip("posteriordb's data are not here")
    assert approximations.report(name, range(1, 3))
