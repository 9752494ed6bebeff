import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ppl
from ppl import distributions as dist
from ppl.inference.arviz_versions import arviz

GENERATOR = np.random.default_rng(0)
WHOLE = pd.DataFrame({"x": GENERATOR.normal(1, 2, 60)}, [f"p{i}" for i in range(60)])
WHOLE["y"] = 0.8 * WHOLE.x + GENERATOR.normal(size=60)
GAPS = np.arange(60) % 5 == 2
DATA = WHOLE.assign(x=WHOLE.x.mask(GAPS))


@ppl.model
def regression(d):
    mean, slope = ppl.assume("mean", dist.Normal(0, 10)), ppl.assume("slope", dist.Normal(0, 10))
    x = ppl.deterministic("filled", ppl.impute("x", dist.Normal(mean, 2), d["x"]))
    ppl.observe("y", dist.Normal(slope * x, 1), d["y"])


@pytest.fixture(scope="module")
def fit():
    return ppl.sample(regression(DATA), seed=1, draws=2000)


def test_a_missing_predictor_follows_its_conditional(fit):
    draws = fit.posterior
    assert draws["x_missing"].values.tolist() == DATA.index[GAPS].tolist()
    np.testing.assert_array_equal(draws["filled"].values[0, 0, ~GAPS], DATA.x[~GAPS])
    precision = 1 / 4 + draws["slope"] ** 2
    mean = (draws["mean"] / 4 + draws["slope"] * draws["x"].copy(data=0 * draws["x"] + DATA.y[GAPS].values)) / precision
    scores = ((draws["x"] - mean) * np.sqrt(precision)).to_dataset(name="z")
    for power, expected in ((1, 0), (2, 1)):
        error = np.abs((scores**power).mean(["chain", "draw"]) - expected) / arviz().mcse(scores**power)
        assert float(error["z"].max()) < 4


def test_the_marginal_likelihood_has_a_closed_form():
    result = ppl.maximum_likelihood(regression(DATA), marginalize=["x"])
    mean, slope, complete = result.params["mean"], result.params["slope"], DATA[~GAPS]
    expected = stats.norm(mean, 2).logpdf(complete.x).sum() + stats.norm(slope * complete.x).logpdf(complete.y).sum()
    expected += stats.norm(slope * mean, np.hypot(1, 2 * slope)).logpdf(DATA.y[GAPS]).sum()
    assert result.log_likelihood == pytest.approx(expected, abs=1e-6)
    for routine in (ppl.maximum_likelihood, ppl.maximum_a_posteriori):
        with pytest.warns(ppl.ConvergenceWarning, match=r"missing entries.*marginalize=\['x'\]"):
            routine(regression(DATA))


@pytest.mark.integration
def test_prediction_keeps_the_fits_own_entries_and_draws_new_ones(fit, tmp_path):
    fit.to_netcdf(str(tmp_path / "fit.nc"))
    saved = arviz().from_netcdf(str(tmp_path / "fit.nc"))
    same = ppl.posterior_predictive(regression(DATA), saved, seed=1).posterior_predictive
    np.testing.assert_array_equal(same["filled"], fit.posterior["filled"])
    for new in (DATA.assign(x=DATA.x + 1), DATA[["x"]].iloc[[2, 0]]):  # the first has the same gaps
        found = ppl.posterior_predictive(regression(new), saved, seed=1).posterior_predictive
        assert found["x_missing"].values.tolist() == new.index[new.x.isna()].tolist()
        assert stats.kstest(((found["x"] - fit.posterior["mean"]) / 2).values.ravel(), "norm").pvalue > 1e-3
    whole = ppl.posterior_predictive(regression(WHOLE), saved, seed=1).posterior_predictive
    np.testing.assert_array_equal(whole["filled"][1, 7], WHOLE.x)


def test_only_present_entries_are_scored(fit):
    scores = ppl.pointwise_log_likelihood(regression(DATA), fit, draws=3).log_likelihood
    expected = stats.norm(float(fit.posterior["mean"][0, 0]), 2).logpdf(DATA.x[~GAPS])
    np.testing.assert_allclose(scores["x_observed"][0, 0], expected)


@pytest.mark.parametrize("backend", ["jax", "cpu-form"], indirect=True)
@pytest.mark.integration
def test_the_outcome_of_a_glm(backend):
    @ppl.model
    def model(x, y):
        ppl.impute("y", dist.GammaLogGLM(x, 0.0, ppl.assume("beta", dist.Flat(), shape=1), 3.0), y)

    y, x = np.exp(WHOLE.y / 3), WHOLE[["x"]]
    density = ppl.LogDensity(model(x, y.mask(GAPS)), backend=backend)
    rows = stats.gamma(3, scale=np.exp(0.3 * WHOLE.x) / 3).logpdf(y)
    found = density.logdensity_and_gradient(np.r_[0.3, np.log(y[GAPS])])
    assert float(found[0]) == pytest.approx(rows.sum() + np.log(y[GAPS]).sum())
    np.testing.assert_allclose(found[1][1:], (3 - 3 * y / np.exp(0.3 * WHOLE.x))[GAPS])
    at = {"beta": [0.3], "y": y[GAPS].to_numpy()}
    assert ppl.log_likelihood(model(x, y.mask(GAPS)), at) == pytest.approx(rows[~GAPS].sum())
    assert ppl.prior_predictive(model(x, None).fix({"beta": [0.3]}), draws=5).prior["y"].shape == (1, 5, 60)


def test_a_table_with_bounds_that_differ_by_column():
    table = pd.DataFrame({"a": [0.5, None, 0.1], "b": pd.array([None, 15, None], "Int64")})
    model = ppl.model(lambda t: ppl.deterministic("all", ppl.impute("t", dist.Uniform([0, 10], [1, 20]), t)))(table)
    draws = ppl.laplace(model, seed=1).posterior
    assert draws["t_missing"].values.tolist() == ["(0, 'b')", "(1, 'a')", "(2, 'b')"]
    assert (draws["all"].values[..., 0] < 1).all() and (draws["all"].values[..., 1] > 10).all()


@pytest.mark.parametrize(
    ("make", "value", "error", "message"),
    [
        (lambda: dist.Poisson(1), [1, np.nan], ppl.ModelError, "discrete.*mask"),
        (lambda: dist.MultivariateNormal(np.zeros(2), np.eye(2)), [1, np.nan], ppl.ModelError, "one column at a time"),
        (lambda: dist.HurdleLogNormal(0.5), [1, np.nan], ppl.ModelError, "exact zero.*mask"),
        (lambda: dist.RightCensoredDistribution(dist.Exponential(1), [0, 1]), [1, np.nan], ppl.DataError, "both"),
        (lambda: dist.Normal(np.zeros(3), 1), [1, np.nan], ppl.DataError, "do not pair up"),
        (lambda: dist.LogNormal(0, 1), [np.nan, -1], ppl.DataError, "-1 at row 1"),
        (lambda: dist.Normal(0, 1), [np.nan, np.inf], ppl.DataError, "inf.*at row 1"),
        (lambda: dist.Normal(0, 1), pd.Series(["a", None]), ppl.DataError, "not numeric"),
    ],
)
def test_mistakes(make, value, error, message):
    with pytest.raises(error, match=f"'v.*{message}"):
        ppl.check_model(ppl.model(lambda value: ppl.impute("v", make(), value))(value))
