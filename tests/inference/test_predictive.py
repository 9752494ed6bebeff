import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import ppl
from ppl import distributions as dist
from ppl.inference.arviz_versions import arviz
from tests.demos import branching, counts, normal_mean, ordinal, regression

X, Y = counts(80)
FRAME = pd.DataFrame(X, columns=["a", "b"])


@pytest.fixture(scope="module")
def fit():
    return ppl.sample(regression(FRAME, Y), draws=500, chains=2, seed=1)


def means(fit, x):
    return np.exp(fit.posterior["alpha"].values[..., None] + fit.posterior["beta"].values @ x.T)


def predict(model, fit, **options):
    return ppl.posterior_predictive(model, fit, seed=1, **options).posterior_predictive


def test_prior_predictive():
    result = ppl.prior_predictive(normal_mean(None), draws=3000, seed=1)
    assert stats.kstest(result.prior["m"].values[0], stats.norm.cdf).pvalue > 0.001
    assert stats.kstest((result.prior_predictive["y"] - result.prior["m"]).values[0], stats.norm.cdf).pvalue > 0.001
    assert ppl.prior_predictive(normal_mean([1, 2, 3]), draws=5).prior_predictive["y"].shape == (1, 5, 3)
    assert ppl.prior_predictive(branching(), draws=5).prior["x"].shape == (1, 5)


def test_outcomes_are_fresh_whether_or_not_y_is_passed(fit):
    drawn, expected = predict(regression(FRAME, Y), fit)["y"].values, means(fit, X)
    np.testing.assert_array_equal(drawn, predict(regression(FRAME), fit)["y"])
    z = (drawn - expected) / np.sqrt(expected)
    assert abs(z.mean()) < 4 / z.size**0.5 and abs(z.var() - 1) < 4 * (z**2).std() / z.size**0.5


def test_new_columns_are_matched_by_name(fit):
    expected = predict(regression(FRAME[:5]), fit, draws=20)["y"]
    assert expected.shape == (2, 20, 5)
    np.testing.assert_array_equal(
        predict(regression(FRAME[["b", "a"]][:5].assign(c="text")), fit, draws=20)["y"], expected
    )
    with pytest.raises(ppl.DataError, match="lacks the column 'b'"):
        predict(regression(FRAME[["a"]]), fit)


def test_a_whole_frame_with_groups_and_no_outcome():
    @ppl.model
    def model(data):
        effects = ppl.assume("effects", dist.Flat(), dims={"group": data["g"].cat.categories})
        mean = ppl.deterministic("mean", effects[data["g"]] + data["offset"])
        ppl.observe("y", dist.Normal(mean, 1), data["y"])

    mode = ppl.maximum_likelihood(model(pd.DataFrame({"g": pd.Categorical(list("uvw")), "offset": 0, "y": [1, 2, 3]})))
    for groups in (pd.Categorical(["w", "v"]), ["w", "v"]):
        found = predict(model(pd.DataFrame({"offset": 10, "g": groups})), mode)["mean"]
        np.testing.assert_allclose(found[0, 0], [13, 12])
    with pytest.raises(ppl.DataError, match="'z'"):
        predict(model(pd.DataFrame({"offset": 0, "g": ["z"]})), mode)
    with pytest.raises(ppl.DataError, match="lacks the column 'offset'"):
        predict(model(pd.DataFrame({"g": ["u"]})), mode)


def test_a_parameter_is_never_redrawn(fit):
    with pytest.raises(ppl.ModelError, match="'phi'.*draws lack"):
        predict(regression(FRAME, Y, "NegativeBinomialLogGLM", ["phi"]), fit)


def test_class_probabilities():
    y = pd.Categorical.from_codes(np.minimum(Y, 2), ["none", "one", "more"], ordered=True)
    mode = ppl.maximum_likelihood(ordinal(FRAME, y))
    found = predict(ordinal(FRAME, y), mode)["y_probabilities"]
    below = special.expit(mode.params["cuts"] - (X @ mode.params["beta"])[:, None])
    np.testing.assert_allclose(found[0, 0], np.diff(below, prepend=0, append=1))
    assert found["y_class"].values.tolist() == ["none", "one", "more"]

    @ppl.model
    def categorical(x):
        ppl.observe("y", dist.CategoricalLogitGLM(x, 0.0, ppl.assume("beta", dist.Normal(0, 1), shape=(2, 3))), None)

    prior = ppl.prior_predictive(categorical(FRAME), draws=4, seed=1)
    np.testing.assert_allclose(
        prior.prior_predictive["y_probabilities"], special.softmax(X @ prior.prior["beta"].values, -1)
    )


def test_pointwise_log_likelihood_feeds_loo(fit):
    scored = ppl.pointwise_log_likelihood(regression(FRAME, Y, backend="opencl"), fit)
    np.testing.assert_allclose(scored.log_likelihood["y"], stats.poisson.logpmf(Y, means(fit, X)))
    flat = regression(FRAME[[]], Y)
    table = arviz().compare({"flat": ppl.pointwise_log_likelihood(flat, ppl.laplace(flat, seed=1)), "full": scored})
    assert list(table.index) == ["full", "flat"]
    assert not hasattr(fit, "log_likelihood")


def test_a_result_too_large_is_refused_at_once(fit, monkeypatch, compilations):
    monkeypatch.setattr("ppl.tracing.batches.free_memory", lambda: 10**5)
    for routine in (ppl.posterior_predictive, ppl.pointwise_log_likelihood):
        with pytest.raises(ppl.OptionError, match="6.. kB.*draws="):
            routine(regression(FRAME, Y), fit)
    assert "jit(apply)" not in compilations


def test_masked_rows_do_not_count_and_factors_are_mentioned():
    @ppl.model
    def model(y):
        ppl.observe("y", dist.Normal(ppl.assume("m", dist.Flat()), 1).mask(~np.isnan(y)), y)
        ppl.factor("extra", 0.0)

    masked = model([1, np.nan, 3])
    mode = ppl.maximum_likelihood(masked)
    assert mode.bic == pytest.approx(np.log(2) - 4 * stats.norm.logpdf(1))
    with pytest.warns(UserWarning, match="extra"):
        scores = ppl.pointwise_log_likelihood(masked, mode).log_likelihood["y"]
    assert scores["y_observed"].values.tolist() == [0, 2]
    np.testing.assert_allclose(scores[0, 0], stats.norm.logpdf([1, 1]))


def test_a_fit_can_be_saved(fit, tmp_path):
    fit.to_netcdf(str(tmp_path / "fit.nc"))
    model, loaded = regression(FRAME[["b", "a"]]), arviz().from_netcdf(str(tmp_path / "fit.nc"))
    np.testing.assert_array_equal(predict(model, loaded, draws=5)["y"], predict(model, fit, draws=5)["y"])


def test_draws_from_an_argument_out_of_range_are_admitted():
    @ppl.model
    def identity_link():
        ppl.observe("y", dist.Poisson(ppl.assume("rate", dist.Normal(1, 1))), None)

    with pytest.warns(UserWarning, match="'y'.*out of range") as caught:
        result = ppl.prior_predictive(identity_link(), draws=200, seed=1)
    negative = result.prior["rate"].values < 0
    assert f"in {negative.sum()} of 200 draws" in str(caught[0].message)
    np.testing.assert_array_equal(result.prior_predictive["y"].values < 0, negative)
