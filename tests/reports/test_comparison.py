"""`ppl.compare` and `ppl.table`."""

import numpy as np
import pytest
import statsmodels.formula.api as smf

import ppl
from ppl import distributions as dist
from ppl.inference.arviz_versions import arviz_statistics
from tests.reports.designs import FRAME


def fitted(formula, frame=FRAME, options=None, **arguments):
    model = ppl.regression(formula, frame, **arguments)
    return model, ppl.maximum_likelihood(model, **options or {})


def test_the_likelihood_ratio_test_is_that_of_statsmodels():
    formulas = {"large": "y ~ f * x", "small": "y ~ x", "other": "y ~ t"}
    found = ppl.compare({name: fitted(formula) for name, formula in formulas.items()})
    large, small = (smf.ols(formulas[name], FRAME).fit() for name in ("large", "small"))
    np.testing.assert_allclose(
        found.loc["large", ["statistic", "p_value", "df"]].astype(float), large.compare_lr_test(small)
    )
    assert found["against"].tolist() == ["small", "", ""] and found["parameters"].tolist() == [7, 3, 3]
    assert found.loc["small", "aic"] == pytest.approx(small.aic + 2)  # which does not count sigma


@pytest.mark.parametrize(
    ("small", "large", "verdict"),
    [
        ("y ~ x", "y ~ poly(x, 2)", "inside"),
        ("y ~ I(x + 1e9)", "y ~ x + t", "inside"),
        ("y ~ 1 + offset(x)", "y ~ x", "inside"),
        ("y ~ x", ["y ~ x", "sigma ~ a"], "inside"),
        ("y ~ x + (x || g)", "y ~ x + (x | g)", "inside"),
        ("y ~ x", "y ~ x + (1 | g)", "boundary"),
        ("y ~ x + (1 | g)", "y ~ x + (x | g)", "boundary"),
        ("y ~ x", "y ~ s(x)", "boundary"),
        ("y ~ x", "y ~ f + t", "no"),
        ("y ~ x + offset(t)", "y ~ x + f", "no"),
        ("y ~ x + (1 | h)", "y ~ x + (x | g)", "no"),
        ("y ~ (x | g)", "y ~ f + x + (x || g)", "no"),
        (["y ~ x", "sigma ~ a"], "y ~ x * f", "no"),
    ],
)
def test_only_nested_models_are_tested(small, large, verdict):
    found = ppl.compare({"a": fitted(small), "b": fitted(large)}).loc["b"]
    assert np.isnan(found["p_value"]) == (verdict == "no")
    assert ("boundary" in found.get("note", "")) == (verdict == "boundary")


def test_a_family_is_nested_in_one_that_has_it_as_a_limit():
    families = ["poisson", "negative_binomial", "zero_inflated_poisson", "hurdle_poisson"]
    found = ppl.compare({family: fitted("count ~ x", family=family) for family in families})
    assert found["against"].tolist() == ["", "poisson", "poisson", ""] and "boundary" in found["note"].iloc[1]


def test_a_model_by_hand_is_tested_against_itself_with_a_parameter_fixed():
    @ppl.model
    def line(x, y):
        mean = ppl.assume("a", dist.Flat()) + ppl.assume("b", dist.Flat()) * x
        ppl.observe("y", dist.Normal(mean, ppl.assume("sigma", dist.HalfFlat())), y)

    whole = line(FRAME.x, FRAME.y)
    models = {"level": whole.fix({"b": 0.0}), "x": whole, "t": line(FRAME.t, FRAME.y)}
    found = ppl.compare({name: (model, ppl.maximum_likelihood(model)) for name, model in models.items()})
    assert found.loc["x", "statistic"] == pytest.approx(-150 * np.log(1 - FRAME.x.corr(FRAME.y) ** 2))
    assert found["against"].tolist() == ["", "level", ""]


REML = {"reml": True}


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (("y ~ x",), ("y ~ x", FRAME[1:]), "different rows or outcomes"),
        (("hit ~ x", FRAME[:-1]), ("hit ~ x", FRAME[1:]), "different rows or outcomes"),
        (("t ~ x",), ("log(t) ~ x",), "different rows or outcomes"),
        (("y ~ x", FRAME, REML), ("y ~ x + t", FRAME, REML), "same coefficients"),
        (("y ~ x", FRAME, REML), ("y ~ x", FRAME.assign(x=2 * FRAME.x), REML), "same coefficients"),
        (("y ~ x", FRAME, REML), ("y ~ x",), "same coefficients"),
    ],
)
def test_likelihoods_that_cannot_be_compared_are_refused(first, second, message):
    with pytest.raises(ppl.PPLError, match=message):
        ppl.compare({"a": fitted(*first), "b": fitted(*second)})


def test_reml_compares_group_terms_and_clusters_get_no_test():
    found = ppl.compare({"a": fitted("y ~ f + x", FRAME, REML), "b": fitted("y ~ x + f + (1 | g)", FRAME, REML)})
    assert found.loc["b", "statistic"] == pytest.approx(2 * found["log_likelihood"].diff().iloc[1])
    found = ppl.compare({one: fitted(one, FRAME, {"cluster": "g"}) for one in ("y ~ 1", "y ~ x")})
    assert found["p_value"].isna().all() and "cluster" in found["note"].iloc[1]


def test_draws_are_compared_by_arvizs_loo(sampled):
    model = ppl.regression("count ~ x", FRAME, family="negative_binomial")
    pairs = {"plain": (model, ppl.laplace(model, seed=1)), "mixed": sampled}
    found = ppl.compare(pairs)
    peer = arviz_statistics().compare({name: ppl.pointwise_log_likelihood(*pair) for name, pair in pairs.items()})
    peer = peer.rename(columns={"elpd_loo": "elpd"}).loc[list(pairs)]
    np.testing.assert_allclose(found[["elpd", "stderr"]], peer[["elpd", "dse"]].astype(float), 0.03)
    assert found["difference"].max() == 0
    with pytest.raises(ppl.OptionError, match="all modes.*or all draws"):
        ppl.compare({"a": sampled, "b": (model, ppl.maximum_likelihood(model))})
    other = ppl.regression("hit ~ x", FRAME, family="negative_binomial")
    with pytest.raises(ppl.DataError, match="different rows or outcomes"):
        ppl.compare({"a": sampled, "b": (other, ppl.laplace(other, seed=1))})


def test_a_table_has_each_fits_estimates_side_by_side(mixed, sampled):
    found = ppl.table({"mode": mixed, "draws": sampled}, uncertainty="stderr")
    estimate, stderr = map(float, found.loc["x", "mode"].replace("(", "").replace(")", "").split())
    assert (estimate, stderr) == pytest.approx((mixed[1].params["x"], mixed[1].stderr["x"]), abs=0.006)
    assert found.loc["phi", "mode"] == "" and found.loc["method"].tolist() == ["REML", "NUTS"]
    assert found.index.get_loc("f:a[top:q]") < found.index.get_loc("sd_g") < found.index.get_loc("rows")


def test_labels_come_out_as_written():
    frame = FRAME.assign(f=FRAME.f.replace({"mid": "m_5% <$a$>", "top": "t&{--}"}))
    found = ppl.table({"[1] <i>": fitted("y ~ f", frame)})
    assert (
        "f[m_5% <$a$>]" in str(found) and "f[m_5% &lt;$a$&gt;]" in found.to_html() and "<i>" not in found._repr_html_()
    )
    for part in [
        r"f{[}m\_5\% \textless{}\$a\$\textgreater{}{]} &",
        r"t\&\{-{}-\}",
        r"{[}1{]} \textless{}i",
        r"95\% interval",
    ]:
        assert part in found.to_latex()
    assert r"p\_value" in (latex := ppl.contrasts(*fitted("y ~ f", frame), "f").to_latex()) and r"m\_5\%" in latex


def test_a_joint_likelihood_is_refused_and_a_bounded_coefficient_is_not_tested():
    with pytest.warns(ppl.ConvergenceWarning):
        joint = fitted("y ~ x + t + (1 | g)", FRAME, {"marginalize": []})
    with pytest.raises(ppl.ModelError, match="not integrated out r_g"):
        ppl.compare({"a": fitted("y ~ x + (1 | g)"), "b": joint})
    found = ppl.compare({"a": fitted("y ~ t"), "b": fitted("y ~ t + x", priors={"x": dist.Uniform(0.01, 5)})})
    assert found["p_value"].isna().all()
