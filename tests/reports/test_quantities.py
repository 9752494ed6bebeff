"""Predictions, marginal means, contrasts, marginal effects and functions of the parameters."""

import pickle
import tracemalloc

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from scipy.special import expit

import ppl
from ppl import distributions as dist
from ppl.reports.multiplicity import tukey_quantile, tukey_tail
from tests.reports.designs import FRAME, GAPPED, trial

RESULTS = ["estimate", "stderr"]


def fitted(formula, frame=FRAME, reml=False, **options):
    model = ppl.regression(formula, frame, **options)
    return model, ppl.maximum_likelihood(model, reml=reml)


@pytest.mark.parametrize("adtype", [ppl.AutoReverse(), ppl.AutoForward(), ppl.AutoFiniteDiff()], ids=repr)
def test_marginal_effects_are_those_of_statsmodels(adtype):
    model = ppl.regression("hit ~ x + a", FRAME, family="bernoulli")
    fit, peer = ppl.maximum_likelihood(model, adtype=adtype), smf.logit("hit ~ x + a", FRAME).fit(disp=0)
    with ppl.ADTypeCheck(adtype):
        found = ppl.marginal_effects(model, fit)
    with ppl.ADTypeCheck(adtype):
        ratio = ppl.hypothesis(model, fit, lambda p: jnp.exp(p["x"]))
    expected = peer.get_margeff(dummy=True)
    assert found[["term", "contrast"]].to_numpy().tolist() == [["x", "slope"], ["a", "q - p"]]
    np.testing.assert_allclose(found[RESULTS][::-1], np.c_[expected.margeff, expected.margeff_se], 1e-4)
    np.testing.assert_allclose(ratio[RESULTS].iloc[0], np.exp(peer.params["x"]) * np.array([1, peer.bse["x"]]), 1e-4)


def test_an_ad_type_that_compiles_nothing_is_honoured():
    model, adtype = ppl.regression("hit ~ x", FRAME, family="bernoulli"), ppl.AutoReverse(compile=False)
    fit = ppl.maximum_likelihood(model, adtype=adtype, init=(expected := ppl.maximum_likelihood(model)))
    with ppl.ADTypeCheck(adtype):
        found = ppl.predict(model, fit, FRAME[:3])
    np.testing.assert_allclose(found[RESULTS], ppl.predict(model, expected, FRAME[:3])[RESULTS], 1e-4)


def test_a_slope_goes_through_transformations_offsets_and_further_formulas():
    formulas = ["count ~ log(t):a + I(t**2) + offset(log(t)) + (1 | g)", "zero ~ t"]
    model, fit = fitted(formulas, family="zero_inflated_poisson")
    t, is_q, g = FRAME.t.to_numpy(), (FRAME.a == "q").to_numpy(int), FRAME.g.astype("category").cat.codes.to_numpy()

    def slopes(p):
        power, zero = p["log(t):a"][is_q] + 1, 1 / (1 + jnp.exp(-p["zero_Intercept"] - p["zero_t"] * t))
        mean = (1 - zero) * jnp.exp(p["Intercept"] + p["I(t ** 2)"] * t**2 + p["r_g"][g]) * t**power
        rows = mean * (power / t + 2 * p["I(t ** 2)"] * t - zero * p["zero_t"])
        return {"p": rows[is_q == 0].mean(), "q": rows[is_q == 1].mean()}

    found, expected = ppl.marginal_effects(model, fit, "t", by="a"), ppl.hypothesis(model, fit, slopes)
    assert found["a"].tolist() == expected.index.tolist() == ["p", "q"]
    np.testing.assert_allclose(found[RESULTS], expected[RESULTS], 1e-5)


def test_weights_count_as_repeated_rows():
    frame = FRAME.assign(n=np.arange(150) % 3)
    pairs = [
        fitted("hit ~ f * x", frame, family="bernoulli", weights="n"),
        fitted("hit ~ f * x", frame.loc[frame.index.repeat(frame.n)], family="bernoulli"),
    ]
    for report in (ppl.marginal_effects, ppl.marginal_means):
        np.testing.assert_allclose(*(report(*pair, "f")[RESULTS] for pair in pairs), 1e-6)


@pytest.mark.parametrize("family", ["ordered", "categorical"])
def test_classes_get_a_row_each(family):
    labels = pd.Categorical.from_codes(FRAME.grade, ["poor", "fair", "good"], ordered=True)
    model, fit = fitted("grade ~ a + x", FRAME.assign(grade=labels), family=family)
    found = ppl.predict(model, fit, FRAME[["a", "x"]][5:8])
    assert (
        found["class"].tolist() == ["poor", "fair", "good"] * 3 and found.index.tolist() == [5] * 3 + [6] * 3 + [7] * 3
    )
    expected = ppl.expected_outcomes(model, fit).predictions["grade"].values[0, 0]
    np.testing.assert_allclose(found["estimate"], expected[5:8].ravel())
    assert ((found["lower"] > 0) & (found["upper"] < 1)).all()
    effects = ppl.marginal_effects(model, fit, "x")
    assert len(effects) == 3 and effects["estimate"].sum() == pytest.approx(0, abs=1e-9)
    np.testing.assert_allclose(ppl.marginal_means(model, fit, "a", scale="response").groupby("a")["estimate"].sum(), 1)
    if family == "categorical":
        peer = smf.mnlogit("grade ~ a + x", FRAME).fit(disp=0).get_margeff()
        np.testing.assert_allclose(effects[RESULTS], np.c_[peer.margeff[1], peer.margeff_se[1]], 1e-4)
        assert ppl.anova(model, fit)["df"].tolist() == [2, 2] and len(ppl.contrasts(model, fit, "a")) == 2


def test_a_binomial_predicts_counts_and_has_means_that_are_shares():
    model, fit = fitted("hit ~ a", FRAME.assign(n=4), family="binomial", trials="n")
    shares = FRAME.groupby("a").hit.mean().to_numpy() / 4
    np.testing.assert_allclose(ppl.marginal_means(model, fit, "a", scale="response")["estimate"], shares)
    np.testing.assert_allclose(
        ppl.predict(model, fit, {"a": ["p", "q"], "n": [10, 0]})["estimate"], [10 * shares[0], 0]
    )
    assert ppl.marginal_effects(model, fit)["estimate"].item() == pytest.approx(shares[1] - shares[0])


def test_draws_are_mapped_exactly_and_agree_with_the_mode(sampled):
    model, draws = sampled
    means = ppl.expected_outcomes(model, draws).predictions["count"].values.reshape(-1, 150)
    found = ppl.predict(model, draws)
    np.testing.assert_allclose(found[["estimate", "upper"]], np.c_[means.mean(0), np.quantile(means, 0.975, axis=0)])
    mode = ppl.maximum_likelihood(model)
    for report, name in [(ppl.contrasts, "f"), (ppl.marginal_means, "f"), (ppl.marginal_effects, None)]:
        ours, theirs = report(model, draws, name), report(model, mode, name)
        assert "p_value" not in ours and (abs(ours["estimate"] - theirs["estimate"]) < 0.5 * theirs["stderr"]).all()
        np.testing.assert_allclose(ours["stderr"], theirs["stderr"], 0.25)
    is_positive = ppl.hypothesis(model, draws, lambda p: p["f"][0] > 0)["estimate"].item()
    assert is_positive == (draws.posterior["f"].values[..., 0] > 0).mean()
    assert list(ppl.anova(model, draws)) == ["statistic", "df"]


def test_intervals_of_new_outcomes_hold_as_many_as_they_say(sampled):
    model, draws = sampled
    outcomes = ppl.posterior_predictive(model, draws, seed=2).posterior_predictive["count"].values.reshape(-1, 150)
    for fit in (draws, ppl.maximum_likelihood(model)):
        found = ppl.predict(model, fit, outcome=True, level=0.8)
        assert (outcomes < found["upper"].to_numpy()).mean() < 0.9 < (outcomes <= found["upper"].to_numpy()).mean()


def test_a_new_level_adds_its_groups_covariance(mixed, sampled):
    model, fit = mixed
    new = FRAME[:2].assign(g=["unseen", FRAME.g[1]])
    with pytest.raises(ppl.DataError, match="no g 'unseen'.*groups=False.*new_levels='sample'"):
        ppl.predict(model, fit, new)
    found, typical = (
        ppl.predict(model, fit, new, new_levels="sample"),
        ppl.predict(model, fit, new.drop(columns="g"), groups=False),
    )
    (a, b), (r,), x = fit.params["sd_g"], fit.params["cor_g"], new.x[0]
    assert found["estimate"][0] == pytest.approx(typical["estimate"][0])
    assert found["stderr"][0] ** 2 == pytest.approx(typical["stderr"][0] ** 2 + a**2 + 2 * r * a * b * x + (b * x) ** 2)
    np.testing.assert_allclose(found[RESULTS].iloc[1], ppl.predict(model, fit)[RESULTS].iloc[1])
    np.testing.assert_allclose(ppl.predict(model.fix({"r_g": 0.0}), fit, new)[RESULTS], typical[RESULTS])
    ours, theirs = (
        ppl.predict(*sampled, new, scale="link", new_levels="sample", groups=one)["stderr"][0] for one in (True, False)
    )
    assert ours**2 == pytest.approx(theirs**2 + np.mean(sampled[1].posterior["sd_g"].values ** 2), rel=0.15)


def test_a_mean_that_an_empty_cell_leaves_undefined_is_nan_with_a_note():
    pairs = [fitted("y ~ f * a", GAPPED), (model := ppl.regression("y ~ f * a", GAPPED), ppl.laplace(model, seed=1))]
    for pair in pairs:
        found = ppl.marginal_means(*pair, "f")
        assert (
            found["estimate"].isna().tolist()
            == found["note"].str.contains("undefined").tolist()
            == [True, False, False]
        )
        assert ppl.predict(*pair, FRAME)["estimate"].isna().tolist() == (~FRAME.index.isin(GAPPED.index)).tolist()
        assert ppl.marginal_effects(*pair, "a", by="f")["estimate"].isna().tolist() == [True, False, False]
    cells = GAPPED.groupby(["f", "a"]).y.mean()
    found = ppl.contrasts(*pairs[0], "f", by="a").iloc[-1]
    assert found["estimate"] == pytest.approx(cells["mid", "q"] - cells["top", "q"])
    assert found["p_value"] == pytest.approx(2 * stats.t.sf(abs(found["statistic"]), found["df"]))  # a family of one


def test_a_declared_level_with_no_rows_has_no_mean():
    model = ppl.regression("y ~ C(f, levels=['top', 'low', 'none', 'mid'])", FRAME)
    found = ppl.marginal_means(model, ppl.laplace(model, seed=1), "f")
    assert found["f"].tolist() == ["top", "low", "none", "mid"] and found["estimate"].isna().tolist() == [0, 0, 1, 0]


def test_how_the_model_is_written_changes_no_report():
    shuffled = FRAME.sample(frac=1, random_state=1)
    other = pl.from_pandas(shuffled.assign(x=1e9 + 1e3 * shuffled.x, a=shuffled.a == "q"))
    pairs = [
        fitted("y ~ f * a + x + (x | g)", reml=True),
        fitted("y ~ x + a * C(f, contr.sum) + (x | g)", other, reml=True),
        (
            model := ppl.regression("y ~ 0 + f:a + poly(x, 1) + (x | g)", FRAME).prefix("p"),
            ppl.maximum_likelihood(model, reml=True),
        ),
    ]
    for report in (ppl.marginal_means, ppl.contrasts, ppl.marginal_effects):
        expected, *others = (report(*pair, "f")[[*RESULTS, "df"]] for pair in pairs)
        for found in others:
            np.testing.assert_allclose(found, expected, 1e-3)
    ours, theirs = (ppl.anova(*pair).sort_values("statistic")["statistic"] for pair in pairs[:2])
    np.testing.assert_allclose(ours, theirs, 1e-4)
    assert 1e3 * ppl.marginal_effects(*pairs[1], "x", groups=False)["estimate"].item() == pytest.approx(
        pairs[0][1].params["x"], rel=1e-4
    )


def test_the_model_keeps_its_data_and_a_pickle_only_those_that_it_uses():
    frame = FRAME.assign(secret="do not send")
    expected = ppl.marginal_means(*(pair := fitted("y ~ f + x", frame)), "f")
    frame.loc[:, "x"] = 0.0
    private = FRAME.assign(secret="do not send").set_axis([f"do not send {i}" for i in range(150)])
    private.attrs["source"] = "do not send"
    stored = pickle.dumps((ppl.regression("y ~ f + x", private), pair[1]))
    assert b"do not send" not in stored
    for one in (pair, pickle.loads(stored)):
        pd.testing.assert_frame_equal(ppl.marginal_means(*one, "f"), expected)


def test_a_column_with_the_name_of_a_result_is_kept():
    pair = fitted("y ~ estimate", FRAME.rename(columns={"a": "estimate"}))
    assert ppl.marginal_means(*pair, "estimate")["estimate_"].tolist() == ["p", "q"]
    assert ppl.predict(*pair)["estimate_"].tolist() == FRAME.a.tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda *pair: ppl.marginal_means(*pair, "F"), "name is 'F'.*Did you mean 'f'"),
        (lambda *pair: ppl.contrasts(*pair, "f", by="aa"), "by is 'aa'.*Did you mean 'a'"),
        (lambda *pair: ppl.marginal_effects(*pair, "x", by="hh"), "Did you mean 'h'"),
        (lambda *pair: ppl.plot_effects(*pair, "xx"), "Did you mean 'x'"),
        (lambda *pair: ppl.marginal_means(*pair, "g"), "only in a group term"),
        (lambda *pair: ppl.marginal_means(*pair, "f", at={"a": "qq"}), "Did you mean 'q'"),
        (lambda *pair: ppl.marginal_means(*pair, "f", at={"x": "high"}), "finite numbers"),
        (lambda *pair: ppl.marginal_means(*pair, "f", by="f"), "each column once"),
        (lambda *pair: ppl.marginal_means(*pair, "f", scale="log"), "'link' or 'response'"),
        (lambda *pair: ppl.contrasts(*pair, "x"), "nothing to compare.*marginal_effects"),
        (lambda *pair: ppl.contrasts(*pair, "f", method="controls"), "Did you mean 'control'"),
        (lambda *pair: ppl.contrasts(*pair, "f", method={"c": [1, -1]}), "a number for each of low, mid, top"),
        (lambda *pair: ppl.contrasts(*pair, "f", method={"c": {"lwo": 1}}), "Did you mean 'low'"),
        (lambda *pair: ppl.contrasts(*pair, "f", method="control", adjust="tukey"), "for all pairs"),
        (lambda *pair: ppl.predict(*pair, FRAME.drop(columns="g")), "no column 'g'.*groups=False"),
        (lambda *pair: ppl.predict(*pair, scale="link", outcome=True), "on its own scale"),
        (lambda *pair: ppl.hypothesis(*pair, lambda p: p["sd_G"]), "Did you mean 'sd_g'"),
        (lambda *pair: ppl.hypothesis(*pair, lambda p: p["x"] > 0), "must be smooth"),
        (lambda *pair: ppl.hypothesis(*pair, lambda p: p["f"][2]), "count from 0"),
        (lambda *pair: ppl.hypothesis(*pair, lambda p: p["f[tpo]"]), r"Did you mean 'f\[top\]'"),
        (lambda model, fit: ppl.summary(fit, model), "model comes first"),
        (lambda *pair: ppl.hypothesis(*pair, "x = 0"), "must be a function"),
    ],
)
def test_mistakes_name_their_remedy(mixed, call, message):
    with pytest.raises(ppl.PPLError, match=message):
        call(*mixed)


@pytest.mark.parametrize("term", ["I(n > 2)", "np.where(n > 2, 1.0, 0.0)", "np.floor(n / 2)"])
def test_a_step_has_no_slope(term):
    with pytest.raises(ppl.OptionError, match="not smooth in 'n'"):
        ppl.marginal_effects(*fitted(f"y ~ {term}", FRAME.assign(n=np.arange(150) % 5)))


def test_a_model_by_hand_is_told_what_it_can_use():
    @ppl.model
    def model(y):
        ppl.observe("y", dist.Bernoulli(logits=ppl.assume("logit", dist.Flat())), y)

    fit = ppl.maximum_likelihood(bound := model(FRAME.hit))
    found, share = ppl.hypothesis(bound, fit, lambda p: 1 / (1 + jnp.exp(-p["logit"]))), FRAME.hit.mean()
    np.testing.assert_allclose(found[RESULTS].iloc[0], [expit(fit.params["logit"]), np.sqrt(share * (1 - share) / 150)])
    with pytest.raises(ppl.ModelError, match="anova needs a model from ppl.regression"):
        ppl.anova(bound, fit)


def test_a_new_grid_compiles_nothing(sampled, compilations):
    for fit in (sampled[1], ppl.maximum_likelihood(sampled[0])):
        ppl.marginal_means(sampled[0], fit, "f", scale="response")
        compilations.clear()
        ppl.marginal_means(sampled[0], fit, "x", by="f", at={"x": np.arange(900) / 300}, scale="response")
        ppl.marginal_effects(sampled[0], fit)
        ppl.predict(sampled[0], fit, FRAME[:7])
        assert compilations == []


def test_marginal_effects_never_hold_rows_times_draws(sampled, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 1)  # each thread holds a block
    model = sampled[0].with_data(FRAME.sample(rows := 20_000, replace=True, random_state=0))
    tracemalloc.start()
    found, peak = ppl.marginal_effects(model, sampled[1], "x"), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * rows * 2000 / 8
    np.testing.assert_allclose(found[RESULTS], ppl.marginal_effects(*sampled, "x")[RESULTS], 0.05)


@pytest.mark.parametrize(("means", "df"), [(2, 3), (3, 1.5), (5, 12), (40, 200), (6, np.inf)])
def test_tukeys_distribution_is_scipys(means, df):
    t, own = np.array([0.2, 2, 4.5]), (np.full(3, float(means)), np.full(3, float(df)))
    np.testing.assert_allclose(tukey_tail(t, *own), stats.studentized_range.sf(t * 2**0.5, means, df), 1e-5)
    assert stats.studentized_range.sf(tukey_quantile(0.05, *own)[0] * 2**0.5, means, df) == pytest.approx(0.05, 1e-5)
    # Far out, two pairs are hardly ever both beyond it, unless they share a small estimate of the scale.
    far, one = tukey_tail(np.full(3, 12.0), *own)[0], 2 * stats.t.sf(12, df)
    assert (0.9 * means * (means - 1) / 2 if df > 100 else 0.9999) * one < far < 1.0001 * one * means * (means - 1) / 2


@pytest.mark.integration
def test_intervals_cover():
    """Those of a contrast between groups, a family of three, and a new outcome in a fitted group."""
    frame, hits = trial(1, 70), []
    f, a, g = (frame[name].astype("category").cat.codes.to_numpy() for name in "fag")
    for seed in range(count := 400):
        rng = np.random.default_rng(seed)
        mean = 0.3 * f - 0.4 * a + rng.normal(0, 1, 14)[g]
        pair = fitted("y ~ f + a + (1 | g)", frame.assign(y=mean + rng.normal(0, 1, 70)), reml=True)
        checks = [
            (ppl.contrasts(*pair, "a"), 0.4),
            (ppl.contrasts(*pair, "f"), np.array([-0.3, -0.6, -0.3])),
            (ppl.predict(*pair, frame[:1], outcome=True), mean[0] + rng.normal()),
        ]
        hits.append([((found["lower"] < true) & (true < found["upper"])).all() for found, true in checks])
    np.testing.assert_allclose(np.mean(hits, axis=0), 0.95, atol=3 * np.sqrt(0.95 * 0.05 / count))


def test_an_entry_is_picked_by_its_label_or_from_the_end(mixed):
    found = ppl.hypothesis(*mixed, lambda p: {"label": p["f[top]"], "last": p["f"][-1]})
    assert found["estimate"].tolist() == [mixed[1].params["f"][1]] * 2


def test_a_factor_that_the_formula_makes_is_averaged_over():
    frame = FRAME.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(150), "D"))
    columns = frame.assign(month=frame.day.dt.month, high=frame.x > 2)
    pairs = fitted("y ~ a * I(x > 2) + C(day.dt.month)", frame), fitted("y ~ a * high + C(month)", columns)
    np.testing.assert_allclose(*(ppl.marginal_means(*pair, "a")[RESULTS] for pair in pairs))


def test_an_orders_latent_means_do_not_depend_on_the_baseline():
    pairs = (fitted(f"grade ~ C(a, levels={levels})", family="ordered") for levels in (["p", "q"], ["q", "p"]))
    np.testing.assert_allclose(*(ppl.marginal_means(*pair, "a").sort_values("a")[RESULTS] for pair in pairs), 1e-5)


def test_a_contrast_that_picks_one_of_an_orders_latent_means_is_that_mean():
    pair = fitted("grade ~ a", family="ordered")
    found, means = ppl.contrasts(*pair, "a", method={"q": {"q": 1}}), ppl.marginal_means(*pair, "a")
    np.testing.assert_allclose(found[["estimate", "stderr"]], means[["estimate", "stderr"]][1:])


def test_the_slope_of_a_logarithm_over_many_decades():
    pair = fitted("y ~ log(t)", frame := FRAME.assign(t=np.geomspace(1e-4, 1e5, 150)))
    expected = pair[1].params["log(t)"] * np.mean(1 / frame.t)
    assert ppl.marginal_effects(*pair)["estimate"].item() == pytest.approx(expected, rel=1e-4)


def test_what_could_mislead_has_a_note(mixed):
    assert ppl.marginal_effects(*mixed)["note"].str.contains("these groups").tolist() == [False, False, False, True]
    assert ppl.anova(*fitted("y ~ a * x", reml=True))["note"].str.contains("are 0").tolist() == [True, False, False]
    assert "reml=True" in repr((pair := fitted("y ~ f"))[1]) and "reml=True" in ppl.anova(*pair)["note"].item()


def test_outcomes_have_intervals_though_a_dispersion_is_infinite():
    with pytest.warns(ppl.ConvergenceWarning):
        pair = fitted("n ~ 1", FRAME.assign(n=9 + np.arange(150) % 3), family="negative_binomial")
    found = ppl.predict(*pair, FRAME[:1], outcome=True, level=0.8)
    np.testing.assert_allclose(found[["lower", "upper"]].iloc[0], stats.poisson(10).interval(0.8))


def test_a_column_of_the_data_does_not_set_the_digits_that_are_printed():
    found = ppl.predict(*fitted("y ~ x"), pd.DataFrame({"x": [1.0], "sd": [5000.0]}))
    assert f"{found['estimate'].item():.3f}" in repr(found)
