import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special, stats

import ppl
from ppl import distributions as dist
from ppl.inference.arviz_versions import arviz

DRAWS = 4000
X, ETA = np.array([[0.0], [1.0]]), np.array([0.3, 0.8])


@ppl.model
def schools(school, y=None):
    mean, scale = ppl.assume("mean", dist.Normal(0, 5)), ppl.assume("scale", dist.Exponential(1))
    u = ppl.assume("u", dist.Normal(mean, scale), dims={"school": school.cat.categories})
    ppl.observe("y", dist.Normal(u[school], 1), y)


def labels(text):
    return pd.Series(list(text), dtype="category")


@pytest.fixture(scope="module")
def fit():
    return ppl.prior_predictive(schools(labels("bcd")), draws=DRAWS, seed=1).prior


def test_an_unseen_label_is_drawn_from_its_prior_once_per_draw(fit):
    new = schools(labels("daaz"))
    d, a, again, z = ppl.expected_outcomes(new, fit, new_levels="sample", seed=1).predictions["y"].values[0].T
    np.testing.assert_array_equal(d, fit["u"].sel(school="d")[0])
    np.testing.assert_array_equal(a, again)
    standardised = (np.array([a, z]) - fit["mean"].values) / fit["scale"].values
    assert stats.kstest(standardised.ravel(), "norm").pvalue > 0.001
    assert abs(np.corrcoef(standardised)[0, 1]) < 4 / np.sqrt(DRAWS)
    y = ppl.posterior_predictive(new, fit, new_levels="sample", seed=1).posterior_predictive["y"].values[0]
    assert stats.kstest((y[:, 1] - y[:, 2]) / np.sqrt(2), "norm").pvalue > 0.001


def test_the_error_for_an_unseen_label_names_the_option(fit):
    for routine in (ppl.posterior_predictive, ppl.expected_outcomes):
        with pytest.raises(ppl.DataError, match="new_levels=.sample"):
            routine(schools(labels("bcz")), fit)
    with pytest.raises(ppl.OptionError, match="'error' or 'sample'"):
        ppl.expected_outcomes(schools(labels("bcd")), fit, new_levels="zero")


@pytest.mark.parametrize(
    "likelihood, expected",
    [
        (lambda a: dist.BinomialLogitGLM(X, a, [0.5], np.array([3, 7])), special.expit(ETA) * [3, 7]),
        (lambda a: dist.WeibullLogGLM(X, a, [0.5], 2.0), stats.weibull_min.mean(2, scale=np.exp(ETA))),
        (lambda a: dist.LogNormalGLM(X, a, [0.5], 0.7), stats.lognorm.mean(0.7, scale=np.exp(ETA))),
        (lambda a: dist.ZeroInflatedGLM(dist.PoissonLogGLM(X, a, [0.5]), -1.0), special.expit(1) * np.exp(ETA)),
        (
            lambda a: dist.HurdleGLM(dist.PoissonLogGLM(X, a, [0.5]), -1.0),
            special.expit(1) * np.exp(ETA) / stats.poisson.sf(0, np.exp(ETA)),
        ),
        (lambda a: dist.RightCensoredDistribution(dist.NormalGLM(X, a, [0.5], 1.0), np.array([True, False])), ETA),
        (lambda a: dist.Gamma(a + 0.5 * X[:, 0], 2.0), ETA / 2),
        (
            lambda a: dist.OrderedLogisticGLM(X, [0.5], np.array([0.0, 1.0]), offset=a),
            np.diff(special.expit(np.array([-np.inf, 0, 1, np.inf]) - ETA[:, None])),
        ),
    ],
)
def test_expected_outcomes(likelihood, expected):
    model = ppl.model(lambda: ppl.observe("y", likelihood(ppl.assume("a", dist.Uniform(0, 1))), None))()
    found = ppl.expected_outcomes(model, xr.Dataset({"a": (("chain", "draw"), [[0.3]])})).predictions["y"]
    np.testing.assert_allclose(found[0, 0], expected, rtol=1e-10)


def test_log_prior_is_there_for_prior_sensitivity(fit):
    scored = ppl.pointwise_log_likelihood(schools(labels("bcd"), np.array([0.0, 1.0, 2.0])), fit)
    np.testing.assert_allclose(scored.log_prior["mean"], stats.norm.logpdf(fit["mean"], 0, 5))
    np.testing.assert_allclose(scored.log_prior["scale"], stats.expon.logpdf(fit["scale"]))
    if hasattr(arviz(), "psense"):  # from ArviZ 1.0
        assert arviz().psense(scored, var_names=["mean"], group="prior")["mean"] > 0.05  # these are the prior's draws


def test_a_fitted_label_is_known_in_another_type():
    fit = ppl.prior_predictive(schools(labels([1, 2, 4])), draws=2, seed=1).prior
    found = ppl.expected_outcomes(schools(labels([4.0, 1.0, 2.5])), fit, new_levels="sample").predictions["y"]
    np.testing.assert_array_equal(found[..., :2], fit["u"][..., [2, 0]])


def test_one_draw_for_a_new_level_is_no_expectation(fit):
    with pytest.warns(UserWarning, match="single point"):
        ppl.expected_outcomes(schools(labels("bcdz")), fit, new_levels="sample", draws=1)
