"""`ppl.summary`, and what a mode prints."""

import pickle
from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import approx_fprime

import ppl
from ppl import distributions as dist
from ppl.inference.arviz_versions import arviz_statistics
from tests import released_formulas
from tests.conftest import ROOT
from tests.reports.designs import FRAME


@ppl.model
def by_hand(x, g, y, centred=True):
    alpha, beta = ppl.assume("alpha", dist.Normal(0, 10)), ppl.assume("beta", dist.HalfNormal(10))
    sd, factor = ppl.assume("sd", dist.HalfNormal(2), shape=2), ppl.assume("L", dist.LKJCholesky(2))
    if centred:
        u = ppl.assume("u", dist.MultivariateNormal(np.zeros(2), scale_tril=sd[:, None] * factor), shape=14)
    else:
        u = ppl.assume("u", dist.Normal(0, 1), shape=(14, 2)) @ (sd[:, None] * factor).T
    ppl.observe("y", dist.Normal(alpha + u[g, 0] + (beta + u[g, 1]) * x, ppl.assume("s", dist.HalfNormal(2))), y)


ARGUMENTS = FRAME.x, FRAME.g.astype("category"), FRAME.y


def test_the_printed_summary_says_what_was_fitted(mixed):
    text = repr(ppl.summary(*mixed))
    for part in ["REML", "y ~ f * a + x + (x | g)", "normal, identity link, 150 rows; g has 14 levels", "97.5%"]:
        assert part in text
    assert text.index("Coefficients") < text.index("f[mid]") < text.index("cor_g[Intercept, x]") < text.index("Family")
    assert text == repr(mixed[1]) == repr(pickle.loads(pickle.dumps(mixed[1])))
    assert mixed[0].summary(mixed[1])["2.5%"].iloc[0] == ppl.summary(*mixed).coefficients["lower"].iloc[0]


@pytest.mark.parametrize("centred", [True, False])
def test_a_model_by_hand_gets_the_sections_of_its_formula(centred):
    formula, model = ppl.regression("y ~ x + (x | g)", FRAME), by_hand(*ARGUMENTS, centred)
    expected = ppl.summary(formula, peer := ppl.maximum_likelihood(formula))
    found = ppl.summary(model, fit := ppl.maximum_likelihood(model, marginalize="u"))
    assert list(found.scales.index) == ["sd[0]", "sd[1]", "cor_L[1, 0]", "s"] and "y ~ Normal; 150 rows" in repr(found)
    np.testing.assert_allclose(found.scales, expected.scales, 1e-3)
    np.testing.assert_allclose(found.coefficients.iloc[:, :5], expected.coefficients.iloc[:, :5], 1e-3)

    def slopes(p):
        return p["beta"] + (p["u"] if centred else p["u"] @ (p["sd"][:, None] * p["L"]).T)[:, 1]

    theirs = ppl.hypothesis(formula, peer, lambda p: p["x"] + p["r_g"][:, 1])
    np.testing.assert_allclose(ppl.hypothesis(model, fit, slopes).iloc[:, :2], theirs.iloc[:, :2], 1e-3)


@pytest.mark.parametrize("reml", [False, True])
def test_the_ad_type_changes_no_report(reml):
    model = ppl.regression("y ~ x + (x | g)", FRAME)
    expected = ppl.maximum_likelihood(model, reml=reml)
    with ppl.ADTypeCheck(ppl.AutoFiniteDiff()):
        found = ppl.maximum_likelihood(model, reml=reml, adtype=ppl.AutoFiniteDiff(), init=expected)
        predicted = ppl.predict(model, found)
    np.testing.assert_allclose(*(ppl.summary(model, one).coefficients["df"] for one in (found, expected)), 5e-3)
    np.testing.assert_allclose(predicted["stderr"], ppl.predict(model, expected)["stderr"], 5e-3)


def test_a_variance_for_each_group_gives_welchs_test():
    model = ppl.regression(["y ~ a", "sigma ~ a"], rows := FRAME[:24])
    found = ppl.summary(model, ppl.maximum_likelihood(model, reml=True)).coefficients.loc["a[q]"]
    welch = stats.ttest_ind(rows.y[rows.a == "q"], rows.y[rows.a == "p"], equal_var=False)
    np.testing.assert_allclose(found[["statistic", "df", "p_value"]], [welch.statistic, welch.df, welch.pvalue], 1e-3)


def test_a_model_with_no_structure_says_that_its_tests_are_for_large_samples():
    @ppl.model
    def curve(x, y):
        mean = jnp.exp(ppl.assume("rate", dist.Normal(0, 1)) * x) ** 0.5
        ppl.observe("y", dist.Normal(mean, ppl.assume("sigma", dist.HalfFlat())), y)

    assert "for large samples" in repr(ppl.maximum_likelihood(curve(FRAME.x, FRAME.y), starts=1))


def test_draws_get_the_same_level_and_arvizs_diagnostics(sampled):
    found, draws = ppl.summary(*sampled, level=0.9), sampled[1].posterior["x"].values
    expected = [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.05, 0.95])]
    np.testing.assert_allclose(found.coefficients.loc["x", ["estimate", "stderr", "lower", "upper"]], expected)
    peer = arviz_statistics().summary(sampled[1], ["sd_g"], round_to=8)
    np.testing.assert_allclose(found.scales.loc["sd_g", ["ess_bulk", "r_hat"]], peer.loc["sd_g", ["ess_bulk", "r_hat"]])
    assert "p_value" not in found.coefficients and "2 chains of 1,000 draws" in repr(found)
    ratios = ppl.summary(*sampled, exponentiate=True, level=0.9)
    assert ratios.coefficients.loc["x", "estimate"] == pytest.approx(np.exp(draws).mean())
    pd.testing.assert_frame_equal(ratios.scales, found.scales)


def test_trouble_with_draws_is_stated(sampled):
    stuck = sampled[1].posterior.copy(deep=True)
    stuck["x"].values[0] += 1
    assert "R-hat is above 1.01 for x" in repr(ppl.summary(sampled[0], stuck))


def test_a_smooth_shows_the_trace_of_its_hat_matrix():
    frame = FRAME.assign(y=np.sin(2 * FRAME.x) + FRAME.y / 3)
    fit = ppl.maximum_likelihood(model := ppl.regression("y ~ s(x)", frame), reml=True)
    x = np.c_[np.ones(150), np.asarray(model.arguments["inputs"]["mean"].blocks[0].matrix)]
    penalty = np.diag([0, 0, *[(fit.params["sigma"] / fit.params["sd_s(x)"]) ** 2] * 8])
    found = ppl.summary(model, fit)
    assert found.smooths.loc["s(x)", "edf"] == pytest.approx(np.trace(np.linalg.solve(x.T @ x + penalty, x.T @ x)) - 1)
    assert list(found.coefficients.index) == ["Intercept"]
    assert "no exact test" in ppl.anova(model, fit).loc["s(x)", "note"]
    of_draws = ppl.summary(model, ppl.laplace(model, seed=1))
    assert of_draws.smooths.loc["s(x)", "edf"] == pytest.approx(found.smooths.loc["s(x)", "edf"], abs=0.5)


def test_events_and_censored_rows_are_counted():
    frame = FRAME.assign(alive=np.arange(150) < 40)
    model = ppl.regression("t ~ x", frame, family="weibull", censored="alive")
    assert "110 events, 40 right-censored" in repr(ppl.maximum_likelihood(model))

    @ppl.model
    def survival(t, alive):
        ppl.observe("t", dist.RightCensoredDistribution(dist.Exponential(ppl.assume("r", dist.HalfFlat())), alive), t)

    assert "110 events, 40 censored" in repr(ppl.maximum_likelihood(survival(frame.t, frame.alive), starts=1))


def test_each_row_has_digits_for_its_own_units_and_text_stays_text():
    frame = FRAME.assign(x=FRAME.x * 1e9, f=FRAME.f.replace("mid", "x<b>$1 & $2"))
    fit = ppl.maximum_likelihood(model := ppl.regression("y ~ x + f", frame))
    printed = next(line.split() for line in repr(fit).splitlines() if line.startswith("x "))
    assert float(printed[1]) == pytest.approx(fit.params["x"], rel=1e-2)
    assert "x&lt;b&gt;$1 &amp; $2" in (html := ppl.summary(model, fit)._repr_html_()) and "<b>" not in html


def test_a_singular_fit_has_the_degrees_of_freedom_of_the_model_without_its_term():
    frame = FRAME.assign(y=FRAME.y - FRAME.groupby("h").y.transform("mean"))
    fit = ppl.maximum_likelihood(model := ppl.regression("y ~ f + (1 | h)", frame), reml=True)
    assert "singular fit" in repr(found := ppl.summary(model, fit))
    np.testing.assert_allclose(found.coefficients["df"], 147, 1e-4)
    assert np.isfinite(ppl.predict(model, fit)["stderr"]).all()


def test_another_models_fit_is_refused(mixed):
    with pytest.raises(ppl.DataError, match="other terms"):
        ppl.summary(ppl.regression("y ~ x", FRAME), mixed[1])
    with pytest.raises(ppl.ModelError, match="lacks sd_h"):
        ppl.summary(ppl.regression("y ~ f * a + x + (x | h)", FRAME), mixed[1])
    with pytest.raises(ppl.OptionError, match="level must be between 0 and 1"):
        ppl.summary(*mixed, level=95)


def test_degrees_of_freedom_with_groups_and_a_formula_for_sigma():
    model = ppl.regression(["y ~ x + (1 | g)", "sigma ~ a"], FRAME)
    fit, x = ppl.maximum_likelihood(model, reml=True), np.c_[np.ones(150), FRAME.x]
    same, names = FRAME.g.to_numpy(str)[:, None] == FRAME.g.to_numpy(str), ["sd_g", "sigma_Intercept", "sigma_a[q]"]

    def variances(p):
        noise = np.diag(np.exp(2 * (p[1] + p[2] * (FRAME.a == "q"))))
        return np.linalg.inv(x.T @ np.linalg.solve(p[0] ** 2 * same + noise, x)).diagonal()

    slopes = approx_fprime(at := fit.summary()["estimate"][names].to_numpy(), variances, 1e-7)
    expected = 2 * variances(at) ** 2 / np.diag(slopes @ fit.cov.loc[names, names].to_numpy() @ slopes.T)
    np.testing.assert_allclose(ppl.summary(model, fit).coefficients["df"][:2], expected, 1e-3)


@pytest.mark.skipif(pd.__version__.startswith("2."), reason="pandas does not read the pickles of a later pandas")
def test_a_label_is_refused_for_a_mode_that_was_saved_without_the_unused_classes():
    mode = pickle.loads((ROOT / "tests" / "fixtures" / "mode-formula.pickle").read_bytes())
    with pytest.raises(ppl.ModelError, match="dropped unused classes"):
        ppl.hypothesis(released_formulas.rating(), mode, lambda p: p["cuts[2|3]"])


def test_a_mode_that_was_saved_without_the_covariance_of_its_effects_serves_only_where_none_is_needed(mixed):
    model, mode = mixed[0], replace(mixed[1], _normal=None)
    found = ppl.hypothesis(model, mode, lambda p: 2 * p["x"])
    assert found["stderr"].item() == pytest.approx(2 * mode.stderr["x"])
    for report in (
        partial(ppl.hypothesis, function=lambda p: p["x"] + p["r_g"][0, 1]),
        ppl.plot_residuals,
        ppl.predict,
    ):
        with pytest.raises(ppl.ModelError, match="no covariance of the effects"):
            report(model, mode)
