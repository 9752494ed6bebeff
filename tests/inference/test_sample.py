import io
import warnings
from functools import partial

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from rich.console import Console
from scipy import stats

import ppl
from benchmarks import posteriordb
from examples.rand import visits
from ppl import distributions as dist
from ppl.inference.arviz_versions import arviz
from ppl.inference.sampling import fisher, randomness
from tests.demos import DEMOS, assert_moments, assert_same_draws, counts, normal_mean, rand, regression

NORMAL = normal_mean()
quiet = pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")


@pytest.mark.parametrize("name", DEMOS)
def test_closed_form_posteriors(name):
    demo = DEMOS[name]()
    fit = ppl.sample(demo.model, seed=1, draws=10_000, target_accept=0.9)
    for site, marginal in demo.posterior.items():
        assert_moments(fit, site, marginal.mean(), marginal.std())


@pytest.mark.integration
def test_rand_end_to_end():
    model, before = visits(*rand()), ppl.ocl.counters()
    fit = ppl.sample(model, adtype=ppl.AutoReverse(), backend="opencl", seed=1)
    attrs, after = fit.posterior.attrs, ppl.ocl.counters()
    assert (attrs["backend"], attrs["seed"], attrs["adtype"]) == ("opencl", 1, "AutoReverse(compile=True)")
    assert attrs["gradient_evaluations"] / 4 <= after.launches - before.launches <= attrs["gradient_evaluations"] + 10
    assert after.x_uploads - before.x_uploads <= 1
    assert max(float(values.max()) for values in arviz().rhat(fit).data_vars.values()) < 1.01
    assert (
        min(float(values.min()) for values in arviz().ess(fit).data_vars.values())
        > 0.11 * attrs["gradient_evaluations"]
    )
    assert "beta[lncoins]" in arviz().summary(fit).index
    mode = ppl.maximum_a_posteriori(model)
    np.testing.assert_array_less(
        np.abs(fit.posterior["beta"].mean(("chain", "draw")) - mode.params["beta"]), 0.15 * mode.stderr["beta"]
    )


QUICK = ("arma-arma11", "kilpisjarvi_mod-kilpisjarvi", "gp_pois_regr-gp_pois_regr")


@quiet
@pytest.mark.skipif(not posteriordb.FOLDER.is_dir(), reason=f"posteriordb's data are not in {posteriordb.FOLDER}")
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=pytest.mark.integration if n in QUICK else pytest.mark.slow)
        for n in posteriordb.POSTERIORS
    ],
)
def test_posteriordb(name):
    worst = posteriordb.against_reference(name, ppl.sample(posteriordb.load(name), seed=1)).max()
    assert worst["mean_error"] < 4 and worst["sd_error"] < 0.1 and worst["r_hat"] <= 1.01


@quiet
def test_seeds_and_no_second_compilation(compilations):
    fit = ppl.sample(NORMAL, draws=50)
    compilations.clear()
    assert_same_draws(fit, ppl.sample(NORMAL, draws=50, seed=fit.posterior.attrs["seed"]))
    other = ppl.sample(NORMAL, draws=70, chains=3, warmup=33, target_accept=0.9)
    assert compilations == []
    assert len(np.unique(other.posterior["m"].values[:, -1])) == 3


@quiet
def test_gradients_are_all_counted_and_adaptation_ends_before_the_kept_draws():
    model, before = regression(*counts()), ppl.ocl.counters().launches
    fit = ppl.sample(model, backend="opencl", chains=1, draws=50, seed=1)
    assert fit.posterior.attrs["gradient_evaluations"] == ppl.ocl.counters().launches - before
    assert len(np.unique(fit.sample_stats["step_size"])) == 1
    density = ppl.LogDensity(model)
    last = density.unconstrain({name: fit.posterior[name].values[0, -1] for name in ("alpha", "beta")})
    assert fit.sample_stats["lp"].values[0, -1] == pytest.approx(density.logdensity(last))


COVARIANCE = (0.05 * np.eye(8) + 0.95) * np.outer(*[np.geomspace(0.01, 100, 8)] * 2)
CORRELATED = ppl.model(lambda: ppl.assume("v", dist.MultivariateNormal(np.zeros(8), COVARIANCE)))()


@quiet
@pytest.mark.parametrize("metric", ["diag", "low_rank", "dense"])
def test_each_metric_is_honoured_and_right(metric):
    fit = ppl.sample(CORRELATED, metric=metric, seed=1)
    assert fit.posterior.attrs["metric"] == ", ".join([metric] * 4)
    assert_moments(fit, "v", 0, np.sqrt(np.diag(COVARIANCE)))


@pytest.mark.integration
def test_a_large_model_finds_its_low_rank_structure():
    @ppl.model
    def tied():
        ppl.observe("total", dist.Normal(ppl.assume("v", dist.Normal(0, 1), shape=400).sum(), 0.5), 0.0)

    with warnings.catch_warnings(action="ignore"):
        fit = ppl.sample(tied(), seed=1, chains=2, draws=300)
    assert fit.posterior.attrs["metric"] == "low_rank, low_rank" and fit.sample_stats["n_steps"].mean() < 32
    assert float(fit.posterior["v"].var()) == pytest.approx(1, abs=0.03)


def test_the_fisher_fit_is_exact_for_a_normal_and_prefers_the_simplest():
    generator, kinds = np.random.default_rng(0), ("diag", "low_rank", "dense")
    draws = generator.multivariate_normal(np.zeros(8), COVARIANCE, 40)
    root = fisher.choose(draws, -draws @ np.linalg.inv(COVARIANCE), ("dense",), None).metric.colour(np.eye(8))
    np.testing.assert_allclose(root.T @ root, COVARIANCE, rtol=1e-3)
    draws = generator.normal(size=(40, 8)) * 3
    assert fisher.choose(draws, -draws / 9, kinds, None).kind == "diag"


def test_the_random_numbers():
    assert int(randomness.bits(np.uint64(0), 0)) == 0xE220A8397B1DCDAF  # SplitMix64's first output from seed 0
    assert stats.kstest(np.asarray(randomness.normal(np.uint64(1), 100_000)), stats.norm.cdf).pvalue > 0.001


def messages(model, **options):
    with pytest.warns(ppl.ConvergenceWarning) as caught:
        fit = ppl.sample(model, seed=1, **options)
    assert caught[0].filename == __file__
    return fit, "\n".join(str(warning.message) for warning in caught)


@pytest.mark.integration
def test_the_centred_eight_schools_warn_and_are_not_trapped():
    @ppl.model
    def centred(y, sigma):
        mu, tau = ppl.assume("mu", dist.Normal(0, 5)), ppl.assume("tau", dist.HalfCauchy(5))
        ppl.observe("y", dist.Normal(ppl.assume("theta", dist.Normal(mu, tau), shape=8), sigma), y)

    fit, text = messages(centred([28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]), reparameterize=False)
    assert "diverged" in text and "tau" in text and "target_accept" in text and "reparameterize=True" in text
    assert (fit.posterior["tau"].median("draw") > 1).all()


def test_several_modes_show_in_r_hat_and_init_picks_one():
    @ppl.model
    def two_modes():
        ppl.factor("f", -50 * (ppl.assume("x", dist.Flat()) ** 2 - 1) ** 2)

    model = two_modes()
    assert "R-hat is above 1.01 for x" in messages(model, chains=8)[1]
    for init in ({"x": -0.5}, ppl.maximum_a_posteriori(model, init={"x": -2})):
        assert (ppl.sample(model, init=init, seed=1).posterior["x"] < 0).all()
    fit, _ = messages(model, chains=2, init=[{"x": 1}, {"x": -1}])
    assert np.sign(fit.posterior["x"].values[:, 0]).tolist() == [1, -1]


@pytest.mark.integration
def test_warnings_for_depth_ess_and_energy():
    text = messages(CORRELATED, metric="diag", max_tree_depth=1)[1]
    assert "maximum tree depth of 1" in text and "(ESS) is below 400 for v[" in text

    @ppl.model
    def funnel():
        ppl.assume("z", dist.Normal(0, jnp.exp(ppl.assume("v", dist.Normal(0, 1)))), shape=50)

    fit, text = messages(funnel(), warmup=200, draws=300, chains=2, reparameterize=False)
    assert "E-BFMI" in text and "follow v" in text
    assert fit.posterior["v"].min() > -6  # the mode is at -50
    with warnings.catch_warnings(action="ignore"):
        starts = ppl.sample(funnel(), warmup=0, draws=1, chains=24, seed=1, reparameterize=False)
    assert starts.posterior["v"].min() > -10


@quiet
def test_dims_and_deterministic_sites():
    @ppl.model
    def labelled(schools):
        z = ppl.assume("z", dist.Normal(0, 1), dims={"school": schools})
        ppl.deterministic("twice", 2 * z, dims="school")

    posterior = ppl.sample(labelled(pd.Index(["A", "B"])), draws=10, warmup=0, seed=1).posterior
    np.testing.assert_array_equal(posterior["twice"].sel(school="B"), 2 * posterior["z"].values[..., 1])


@quiet
@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_in_a_terminal_and_not_in_a_log(terminal, monkeypatch):
    stream = io.StringIO()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("ppl.messages.progress.Console", partial(Console, file=stream, force_terminal=terminal))
    ppl.sample(NORMAL, draws=20, seed=1)
    shown = stream.getvalue()
    assert (
        all(word in shown for word in ("phase", "divergences", "time left", "done", "20/20")) if terminal else not shown
    )


@pytest.mark.parametrize(
    "options",
    [
        {"chains": 0},
        {"draws": 1.5},
        {"draws": 10**12},
        {"warmup": -1},
        {"seed": -1},
        {"metric": "full"},
        {"reparameterize": "no"},
        {"resume": {"m": 0}},
        {"target_accept": 1},
        {"max_tree_depth": 0},
        {"init": 3},
        {"init": [{"m": 0}]},
        {"executor": 4},
        {"seed": np.zeros(2, np.uint32)},
        {"metric": np.eye(2)},
    ],
    ids=str,
)
def test_senseless_options(options):
    with pytest.raises(ppl.OptionError, match=next(iter(options))):
        ppl.sample(NORMAL, **options)


def test_the_limit_of_a_dense_metric():
    with pytest.raises(ppl.OptionError, match="2000"):
        ppl.sample(ppl.model(lambda: ppl.assume("v", dist.Normal(0, 1), shape=2001))(), metric="dense")


@quiet
@pytest.mark.integration
def test_a_normal_posterior_that_no_metric_fits_is_not_taken_for_curved():
    @ppl.model
    def summed():
        ppl.observe("y", dist.Normal(ppl.assume("a", dist.Normal(0, 1), shape=300).sum(), 0.3), 1.0)

    attrs = ppl.sample(summed(), draws=10, chains=1, seed=1).posterior.attrs
    assert (attrs["warmup"], attrs["thinning"]) == ([400], [1])


def test_nonlinearity_tells_a_funnel_from_a_normal():
    z = np.random.default_rng(0).normal(size=(200, 8))
    assert fisher.nonlinearity(z, 5 - z @ np.linalg.inv(COVARIANCE)) < 1e-20
    v, x = 3 * z[:, :1], z[:, 1:] * np.exp(1.5 * z[:, :1])
    slopes = np.c_[-v / 9 - 3.5 + (z[:, 1:] ** 2).sum(axis=1, keepdims=True) / 2, -x * np.exp(-v)]
    assert fisher.nonlinearity(np.c_[v, x], slopes) > 0.5
