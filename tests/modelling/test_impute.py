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
    result = ppl.maximum_likelihood(regression(DATA))
    mean, slope, complete = result.params["mean"], result.params["slope"], DATA[~GAPS]
    expected = stats.norm(mean, 2).logpdf(complete.x).sum() + stats.norm(slope * complete.x).logpdf(complete.y).sum()
    expected += stats.norm(slope * mean, np.hypot(1, 2 * slope)).logpdf(DATA.y[GAPS]).sum()
    assert result.log_likelihood == pytest.approx(expected, abs=1e-6)
    for routine in (ppl.maximum_likelihood, ppl.maximum_a_posteriori):
        with pytest.warns(ppl.ConvergenceWarning, match=r"missing entries.*marginalize=\['x'\]"):
            routine(regression(DATA), marginalize=[])


AMOUNTS = np.r_[np.random.default_rng(1).gamma(3, 2, 100), np.full(50, np.nan)]
DOSE, BATCH = np.cos(np.arange(150.0))[:, None], np.arange(150) % 5


def amounts(make, imputed):
    @ppl.model
    def model():
        law = make(ppl.assume("shape", dist.LogNormal(1, 1)), ppl.assume("scale", dist.LogNormal(0, 1)))
        if imputed:
            ppl.deterministic("filled", ppl.impute("y", law, AMOUNTS))
        else:
            ppl.observe("y", law.mask(~np.isnan(AMOUNTS)), AMOUNTS)

    return model()


def gamma(shape, scale):
    return dist.Gamma(shape, 1 / scale)


def test_missing_values_that_nothing_reads_change_no_estimate():
    result, (shape, _, scale) = ppl.maximum_likelihood(amounts(gamma, True)), stats.gamma.fit(AMOUNTS[:100], floc=0)
    law = stats.gamma(shape, scale=scale)
    assert result.params["shape"] == pytest.approx(shape, rel=1e-5)
    assert result.aic == pytest.approx(4 - 2 * law.logpdf(AMOUNTS[:100]).sum(), abs=1e-6)
    np.testing.assert_allclose(result.params["y"], law.median(), rtol=1e-5)


def by_batch(shape, scale):
    effects = ppl.assume("u", dist.Normal(), shape=5)
    return dist.WeibullLogGLM(DOSE, np.log(6) + effects[BATCH], scale[None] - 1, shape)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("make", "effects", "options"),
    [
        (lambda df, scale: dist.StudentT(df, 5.0, scale), None, {}),
        pytest.param(gamma, None, {"adtype": ppl.AutoReverse(compile=False)}, marks=pytest.mark.slow),
        (by_batch, ["u"], {}),
        (lambda k, s: dist.RightCensoredDistribution(dist.Weibull(s, k), AMOUNTS > 9), None, {}),
        (lambda k, s: dist.TransformedDistribution(gamma(k, s), dist.transforms.AffineTransform(-1, 1)), None, {}),
    ],
)
def test_imputing_an_unread_outcome_is_leaving_it_out(make, effects, options):
    ours, plain = (ppl.maximum_a_posteriori(amounts(make, i), marginalize=effects, **options) for i in (True, False))
    assert ours.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-4)
    for name, value in plain.params.items():
        np.testing.assert_allclose([ours.params[name], ours.stderr[name]], [value, plain.stderr[name]], 1e-3, 1e-5)
    assert np.isnan(ours.stderr["y"]).all()


@pytest.mark.integration
def test_laplace_draws_unread_values_from_their_distribution():
    draws = ppl.laplace(amounts(gamma, True), draws=100, seed=1).posterior
    shares = stats.gamma.cdf(draws["y"], draws["shape"].values[..., None], scale=draws["scale"].values[..., None])
    assert stats.kstest(shares.ravel(), "uniform").pvalue > 1e-3


@pytest.mark.parametrize(
    ("predictor", "outcome"),
    [
        (lambda m: dist.Normal(m, 2), lambda eta: dist.Bernoulli(logits=eta)),
        pytest.param(lambda m: dist.StudentT(4, m, 2), dist.Normal, marks=pytest.mark.integration),
    ],
)
def test_missing_values_that_are_not_normal_given_the_rest_are_refused_in_a_mode(predictor, outcome):
    @ppl.model
    def model():
        x = ppl.impute("x", predictor(ppl.assume("mean", dist.Flat())), DATA.x)
        ppl.observe("y", outcome(ppl.assume("slope", dist.Flat()) * x), DATA.y > 0)

    with pytest.raises(ppl.ModelError, match="'x' cannot be integrated out exactly.*ppl.sample"):
        ppl.maximum_likelihood(model())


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
