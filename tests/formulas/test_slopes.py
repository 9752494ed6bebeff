"""One prior for all the slopes."""

import pickle

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ppl
from ppl import distributions as dist

_generator = np.random.default_rng(0)
FRAME = pd.DataFrame(_generator.normal(3, 1, (60, 3)), columns=[*"xzw"]).assign(f=[*"abc"] * 20)
FRAME["y"] = 1 + FRAME.x + _generator.normal(size=60)
NORMAL = dist.Normal(0, 0.3)


def horseshoe(n):
    scales = ppl.assume("tau", dist.HalfCauchy(0.1)) * ppl.assume("local", dist.HalfCauchy(1), shape=n)
    return ppl.assume("b", dist.Normal(0, scales))


def normal(n):
    return ppl.assume("b", NORMAL, shape=n)


def lines(formula, priors, frame=FRAME, **options):
    text = repr(ppl.regression(formula, frame, priors=priors, **options))
    return dict(line.strip().split(" ~ ", 1) for line in text.splitlines() if line.startswith("  ") and " ~ " in line)


def test_the_mode_under_a_normal_prior_is_ridge_regression():
    priors = {"slopes": NORMAL, "z": dist.Normal(0, 0.01), "Intercept": dist.Normal(0, 10)}
    fit = ppl.maximum_a_posteriori(ppl.regression("y ~ x + z + f", FRAME, priors=priors).fix({"sigma": 1.0}))
    x = np.c_[np.ones(60), FRAME.x, FRAME.z, FRAME.f == "b", FRAME.f == "c"]
    exact = np.linalg.solve(x.T @ x + np.diag(np.array([10, 0.3, 0.01, 0.3, 0.3]) ** -2), x.T @ FRAME.y)
    assert np.hstack([fit.params[name] for name in ("Intercept", "x", "z", "f")]) == pytest.approx(exact, abs=1e-5)


def test_a_function_gives_the_density_of_the_same_priors_by_term():
    """The intercept and the smooth's line keep defaults whose centres move with the slopes."""
    formula, own = "y ~ x + z + f + s(w, k=4)", {"z": dist.Normal(1, 2)}
    others = {"Intercept": 0.4, "z": -0.2, "s(w, k=4)": 0.7, "sd_s(w, k=4)": 0.5, "r_s(w, k=4)": 0.1, "sigma": 1.3}
    by_term = ppl.regression(formula, FRAME, priors={"x": NORMAL, "f": NORMAL} | own)
    expected = ppl.log_joint(by_term, values := others | {"x": 0.9, "f": np.array([0.3, -0.5])})
    assert ppl.log_joint(ppl.regression(formula, FRAME, priors={"slopes": NORMAL} | own), values) == expected
    for function in (normal, ppl.model(normal)):
        model = pickle.loads(pickle.dumps(ppl.regression(formula, FRAME, priors={"slopes": function} | own)))
        assert ppl.log_joint(model, others | {"b": np.array([0.9, 0.3, -0.5])}) == pytest.approx(expected)


def test_the_cuts_follow_slopes_that_a_function_makes():
    frame, cuts = FRAME.assign(y=np.digitize(FRAME.y, [3, 5])), {"cuts": np.array([2.0, 4.0])}
    one, other = (ppl.regression("y ~ x", frame, family="ordered", priors={"slopes": p}) for p in (NORMAL, normal))
    assert ppl.log_joint(other, cuts | {"b": np.array([0.8])}) == pytest.approx(ppl.log_joint(one, cuts | {"x": 0.8}))


def test_each_formula_has_its_own():
    found = lines(formulas := ["y ~ x", "sigma ~ x + z"], {"slopes": NORMAL})
    assert found["x"] == "Normal(0, 0.3)" and found["sigma_x"] == lines(formulas, {})["sigma_x"]
    model = ppl.regression(formulas, FRAME, priors={"slopes": normal, "sigma_slopes": normal})
    values = {"Intercept": 1.0, "b": np.array([0.9]), "sigma_Intercept": 0.1, "sigma_b": np.array([0.2, -0.1])}
    exact = stats.norm.logpdf(FRAME.y, 1 + 0.9 * FRAME.x, np.exp(0.1 + 0.2 * FRAME.x - 0.1 * FRAME.z)).sum()
    assert ppl.log_likelihood(model, values) == pytest.approx(exact)


def test_it_is_for_every_class_that_has_none():
    found = lines("f ~ x + z", {"slopes": NORMAL, "c_slopes": horseshoe}, family="categorical")
    assert [found["b_x"], found["c_x"], found["c_z"]] == ["Normal(0, 0.3)", "horseshoe(2)[0]", "horseshoe(2)[1]"]


def test_a_column_called_slopes():
    frame, formula, wide = FRAME.rename(columns={"z": "slopes"}), "y ~ x + slopes", dist.Normal(0, 7)
    with pytest.raises(ppl.OptionError, match="could mean the term"):
        lines(formula, {"slopes": NORMAL}, frame)
    assert lines("y ~ slopes", {"slopes": NORMAL}, frame)["slopes"] == "Normal(0, 0.3)"
    found = lines(formula, {"`slopes`": wide}, frame)
    assert found["slopes"] == "Normal(0, 7)" and found["x"] == lines(formula, {}, frame)["x"]
    found = lines(formula, {"`slopes`": wide, "slopes": NORMAL}, frame)
    assert [found["x"], found["slopes"]] == ["Normal(0, 0.3)", "Normal(0, 7)"]
    assert lines(formula, {"slopes": normal}, frame)["slopes"] == "normal(2)[1]"


@pytest.mark.parametrize("routine", [ppl.maximum_likelihood, ppl.maximum_a_posteriori, ppl.laplace])
def test_modes_refuse_a_function(routine):
    with pytest.raises(ppl.OptionError, match="Use ppl.sample"):
        routine(ppl.regression("y ~ x + z", FRAME, priors={"slopes": horseshoe}))


@pytest.mark.parametrize(
    ("terms", "prior", "message"),
    [
        ("s(x)", NORMAL, "no coefficient is left"),
        ("x + z", 1.0, "Give a distribution of one number"),
        ("x + z", None, "Give a distribution of one number"),
        ("x + z", dist.Normal, "Give a distribution of one number"),
        ("x + z", dist.Normal(np.zeros(2), 1), r"has shape \(2,\)"),
        ("x + z", lambda: 0, "function of the number"),
        ("x + z", lambda n: NORMAL, "2 slopes as one vector, but returns Normal"),
        ("x + z", lambda n: ppl.assume("b", NORMAL), r"but returns shape \(\)"),
        ("x + z", lambda n: np.zeros(n), "has no parameter"),
        ("x + z", lambda n: ppl.assume("x", NORMAL, shape=n), "'x', a name that is taken"),
        ("x + z", lambda n: normal(n) * ppl.assume("sigma", NORMAL), "'sigma', a name that is taken"),
        ("x + z", lambda n: normal(n) + ppl.observe("o", NORMAL, 1.0), "has a likelihood"),
    ],
)
def test_mistakes(terms, prior, message):
    with pytest.raises((ppl.OptionError, ppl.ModelError), match=message):
        ppl.regression(f"y ~ {terms}", FRAME, priors={"slopes": prior})


@pytest.mark.slow
def test_draws_keep_the_coefficients_names_and_have_the_exact_posterior(tmp_path):
    model = ppl.regression("y ~ x + f", FRAME, priors={"slopes": normal}).fix({"sigma": 1.0})
    ppl.sample(model, seed=1).to_netcdf(tmp_path / "fit.nc")
    fit = az.from_netcdf(tmp_path / "fit.nc")
    x = np.c_[np.ones(60), FRAME.x, FRAME.f == "b", FRAME.f == "c"]
    of_level = x.mean(0) / (2.5 * FRAME.y.std(ddof=0)) ** 2  # the intercept's default is for centred columns
    precision = x.T @ x + np.diag([0, *[0.3**-2] * 3]) + np.outer(of_level, x.mean(0))
    exact = np.linalg.solve(precision, x.T @ FRAME.y + of_level * FRAME.y.mean())
    rows = ppl.summary(model, fit).coefficients.loc[["Intercept", "x", "f[b]", "f[c]"]]
    assert (abs(rows["estimate"] - exact) < 4 * rows["stderr"] / np.sqrt(rows["ess_bulk"])).all()
    means = ppl.expected_outcomes(model.with_data(FRAME.head(3)), fit).predictions["y"].mean(["chain", "draw"])
    assert means.values == pytest.approx(x[:3] @ rows["estimate"])
    assert ppl.predict(model, fit, FRAME.head(3))["estimate"].tolist() == pytest.approx(means.values)
    assert ppl.marginal_effects(model, fit, "x")["estimate"][0] == pytest.approx(rows.loc["x", "estimate"])


@pytest.mark.slow
def test_a_horseshoe_samples_well_and_shrinks_with_columns_far_from_0():
    generator, truth = np.random.default_rng(1), np.append([2, -1.5, 1], np.zeros(27))
    frame = pd.DataFrame(x := generator.normal(50, 1, (80, 30))).add_prefix("x")
    frame["y"] = 5 + x @ truth + generator.normal(size=80)
    model = ppl.regression("y ~ .", frame, priors={"slopes": horseshoe})
    summary = ppl.summary(model, ppl.sample(model, seed=1))
    errors = summary.coefficients.drop("Intercept")["estimate"] - truth
    least_squares = np.linalg.lstsq(np.c_[x, np.ones(80)], frame.y)[0][:-1]
    assert not summary.notes and list(summary.scales.index) == ["tau", "sigma"]
    assert np.linalg.norm(errors) < np.linalg.norm(least_squares - truth) / 2
