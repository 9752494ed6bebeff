"""New times, places and levels, in the reports and the prediction routines; and monotonic effects."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import lsq_linear
from scipy.signal import lfilter
from scipy.stats import norm

import ppl
from ppl.reports.residuals import quantile_residuals
from tests.formulas import dense_fields as dense
from tests.formulas.dense_fields import columns, data_for, matrices

NEW = pd.DataFrame(
    {
        "t": [2003, 2023, 2021, 1985, 2010],
        "g": list("aabcc"),
        "area": ["a00", "a23", "a05", "a21", "a00"],
        "east": [0.05, 5.55, 11.0, 3.33, 0.05],
        "north": [4.44, 2.0, 9.0, -1.0, 4.44],
        "x": [0.0, 1.0, -1.0, 0.5, 2.0],
    }
)
TERMS = ["ar1(t | g)", "rw1(t)", "rw1(t | g)", "rw2(t)", "bym2(area, W)", "(1 | gr(area, A))", "gp(east, north)"]


def kriged(term, data, params, given=None):
    """The new rows' means and covariance, with flat coefficients."""
    both, old, new = pd.concat([data, NEW], ignore_index=True), slice(len(data)), slice(len(data), None)
    matrix, x = dense.covariance(term, both, params), columns(term, both)
    for rows in both.groupby("g" if "|" in term else 0 * both.t).indices.values() if term.startswith("rw") else ():
        # A walk keeps to its constraints over the fitted times alone.
        times, order = both.t.to_numpy()[rows], int(term[2])
        fitted = np.unique(times[rows < len(data)])
        fitted = np.arange(fitted[0], fitted[-1] + 1) if order == 2 else fitted
        whole = np.append(times, fitted)
        null = np.vander(whole - fitted.mean(), order)
        held = np.eye(len(rows), len(whole)) - null[: len(rows)] @ np.linalg.pinv(
            null * (np.arange(len(whole)) >= len(rows))[:, None]
        )
        matrix[np.ix_(rows, rows)] = params[f"sd_{term}"] ** 2 * held @ dense.walk(whole, order) @ held.T
        x[rows, 2:] -= np.mean(x[rows, 2:] - null[: len(rows), :1], axis=0)
    noisy = matrix[old, old] + params["sigma"] ** 2 * np.eye(len(data))
    _, beta, spread = dense.normal_likelihood(data.y, x[old], noisy)
    weights, beta = np.linalg.solve(noisy, matrix[old, new]).T, beta if given is None else given
    left = x[new] - weights @ x[old]
    return x[new] @ beta + weights @ (data.y - x[old] @ beta), (
        matrix[new, new] - weights @ matrix[old, new] + left @ spread @ left.T
    )


def scales_of(fit):
    return [name for name in fit.params if name.startswith(("sd_", "cor_", "length_", "share_", "sigma"))]


@pytest.mark.parametrize("term", TERMS)
def test_a_mode_predicts_by_kriging_and_allows_for_its_scales(term):
    model = ppl.regression(f"y ~ x + {term}", data := data_for(term), matrices=matrices(term))
    model, fit = pickle.loads(pickle.dumps((model, ppl.maximum_likelihood(model, reml=True))))
    names, (means, covariance) = scales_of(fit), kriged(term, data, fit.params)
    found = ppl.predict(model, fit, NEW)
    assert found.estimate.to_numpy() == pytest.approx(means, abs=1e-5)

    def given_coefficients(params):  # as in lme4, whose errors take the scales as known
        return kriged(term, data, params, np.hstack([fit.params[name] for name in fit.reml]))[0]

    slopes = np.array([given_coefficients({**fit.params, one: fit.params[one] + 1e-6}) - means for one in names]) / 1e-6
    variances = covariance.diagonal() + np.einsum("ik,ij,jk->k", slopes, fit.cov.loc[names, names], slopes)
    assert found.stderr.to_numpy() == pytest.approx(np.sqrt(variances), rel=2e-3)
    assert ppl.predict(model, fit, NEW[1:2]).stderr.iloc[0] == pytest.approx(found.stderr[1], rel=1e-6)


@pytest.mark.integration
@pytest.mark.parametrize("term", TERMS)
def test_draws_at_known_scales_have_the_kriging_distribution(term):
    flat = dict.fromkeys(["Intercept", "x", *["rw2(t)"] * (term == "rw2(t)")], ppl.distributions.Flat())
    model = ppl.regression(f"y ~ x + {term}", data := data_for(term), matrices=matrices(term), priors=flat)
    mode = ppl.maximum_likelihood(model, reml=True)
    model = model.fix({name: mode.params[name] for name in scales_of(mode)})
    fit, (means, covariance) = ppl.sample(model, seed=0, progress=False), kriged(term, data, mode.params)
    errors = np.sqrt(covariance.diagonal())
    draws = ppl.expected_outcomes(model.with_data(NEW), fit, seed=0).predictions["y"].values.reshape(-1, len(NEW))
    found = ppl.predict(model, fit, NEW)
    for estimate, stderr in ((draws.mean(0), draws.std(0)), (found.estimate, found.stderr)):
        assert np.abs((estimate - means) / errors).max() < 4 / np.sqrt(2000)
        assert np.abs(stderr / errors - 1).max() < 4 / np.sqrt(2000)
    assert np.abs(np.corrcoef(draws.T) - covariance / np.outer(errors, errors)).max() < 4 / np.sqrt(2000)


def test_many_new_places_are_taken_a_few_at_a_time():
    model = ppl.regression("y ~ gp(east, north)", data_for("gp(east, north)"))
    fit, grid = ppl.maximum_likelihood(model), pd.DataFrame(np.mgrid[:10:0.4, :10:0.4].reshape(2, -1).T + 0.01)
    whole = ppl.predict(model, fit, grid := grid.set_axis(["east", "north"], axis=1))
    assert whole.tail(2).to_numpy() == pytest.approx(ppl.predict(model, fit, grid.tail(2)).to_numpy(), rel=1e-5)


def test_means_leave_a_series_out_unless_they_are_about_it():
    model = ppl.regression("y ~ x + rw1(t)", data_for("rw1(t)"))
    fit = ppl.maximum_likelihood(model)
    assert ppl.marginal_means(model, fit, "x", at={"x": 0}).estimate[0] == pytest.approx(fit.params["Intercept"])
    found = ppl.contrasts(model, fit, "t", at={"t": [1991, 1992]})
    assert found.estimate[0] == pytest.approx(-np.diff(fit.params["r_rw1(t)"])[0])
    assert ppl.marginal_effects(model, fit).estimate.tolist() == pytest.approx([fit.params["x"]])
    (curve,) = ppl.plot_effects(model, fit, "t", at={"x": 0}).axes[0].lines
    assert curve.get_ydata() == pytest.approx(fit.params["Intercept"] + fit.params["r_rw1(t)"])


def test_a_basis_of_waves_has_a_slope_and_an_exact_process_says_that_it_has_none():
    data = dense.frame().assign(y=lambda d: np.sin(d.east / 2) + d.x / 100)
    model = ppl.regression("y ~ gp(east, kernel='gaussian', k=20)", data)
    found = ppl.marginal_effects(model, ppl.maximum_likelihood(model))
    assert found.estimate[0] == pytest.approx(np.cos(data.east / 2).mean() / 2, abs=4 * found.stderr[0])
    model = ppl.regression("y ~ gp(east)", data_for("gp(east)"))
    with pytest.raises(ppl.OptionError, match="give it k="):
        ppl.marginal_effects(model, ppl.maximum_likelihood(model), "east")


def test_a_term_is_tested_on_its_boundary_only_if_it_has_no_shape():
    data = data_for("rw1(t)")
    models = {term: ppl.regression(f"y ~ x + {term}", data) for term in ("1", "rw1(t)", "ar1(t)")}
    fits = {name: (model, ppl.maximum_likelihood(model)) for name, model in models.items()}
    walk, series = (ppl.compare({"1": fits["1"], name: fits[name]}) for name in ("rw1(t)", "ar1(t)"))
    assert "boundary" in walk.note.iloc[1] and walk.p_value.iloc[1] < 0.01
    assert "p_value" not in series or series.p_value.isna().all()


def test_a_new_series_is_drawn_only_when_that_is_asked_for():
    model = ppl.regression("y ~ ar1(t | g)", data_for("ar1(t | g)"))
    fit, new = ppl.maximum_likelihood(model, reml=True), {"t": [2000], "g": ["d"]}
    with pytest.raises(ppl.DataError, match="new_levels='sample'"):
        ppl.predict(model, fit, new)
    with pytest.raises(ppl.DataError, match="new_levels"):
        ppl.posterior_predictive(model.with_data(new), fit)
    with pytest.raises(ppl.ModelError, match="Use ppl.predict"):
        ppl.expected_outcomes(model.with_data(new), fit, new_levels="sample")
    found = ppl.predict(model, fit, new, new_levels="sample")
    assert found.stderr[0] == pytest.approx(np.hypot(fit.params["sd_ar1(t | g)"], fit.stderr["Intercept"]))


def test_a_fit_of_other_times_is_refused():
    data = data_for("rw1(t)")
    fit = ppl.maximum_likelihood(ppl.regression("y ~ rw1(t)", data))
    with pytest.raises(ppl.DataError, match="with_data"):
        ppl.predict(ppl.regression("y ~ rw1(t)", data.assign(t=data.t + 1)), fit)


def test_autoregressive_residuals_are_drawn_together_and_left_out_one_at_a_time():
    data, values = data_for("ar1(t | g)"), {"Intercept": 1.0, "sigma": 0.8, "cor_residuals": -0.7}
    model = ppl.regression("y ~ 1", data, residuals="ar1(t | g)")
    matrix = 0.64 * dense.by_series(data, lambda t: (-0.7) ** np.abs(t[:, None] - t))
    draws = ppl.prior_predictive(model.fix(values), draws=4000, seed=0).prior_predictive["y"].values[0]
    assert np.abs(np.cov(draws.T) - matrix).max() < 5 * 0.64 * np.sqrt(2 / 4000)
    fit = ppl.maximum_likelihood(model := model.fix({"sigma": 0.8, "cor_residuals": -0.7}))
    precision = np.linalg.inv(matrix)
    errors, pulls = precision.diagonal() ** -0.5, precision @ (data.y - fit.params["Intercept"])
    found = ppl.pointwise_log_likelihood(model, fit).log_likelihood["y"].values.ravel()
    assert found == pytest.approx(norm.logpdf(pulls * errors**2, 0, errors))


def doses(steps):
    generator, labels = np.random.default_rng(0), ["none", "low", "some", "high"]
    codes = generator.integers(4, size=200)
    y = np.cumsum([1, *steps])[codes] + generator.normal(0, 0.5, 200)
    return pd.DataFrame({"dose": pd.Categorical.from_codes(codes, labels, ordered=True), "y": y})


@pytest.mark.parametrize("steps", [[-1.0, -0.5, -2.0], [1.0, -0.3, 1.0], [2.0, -0.3, -0.3]])
def test_a_monotonic_effect_is_isotonic_regression(steps):
    model = ppl.regression("y ~ mo(dose)", data := doses(steps))
    fit, sign = ppl.maximum_likelihood(model), np.sign(sum(steps))
    levels = np.tri(4) * [1, sign, sign, sign]
    wanted = levels @ lsq_linear(levels[data.dose.cat.codes], data.y, ([-np.inf, 0, 0, 0], np.inf), "bvls").x
    means = ppl.marginal_means(model, fit, "dose")
    assert means.estimate.to_numpy() == pytest.approx(wanted, abs=1e-4)
    assert fit.params["mo(dose)"] == pytest.approx((wanted[-1] - wanted[0]) / 3, abs=1e-4)
    is_pooled = np.isclose(wanted[:, None], wanted)
    errors = fit.params["sigma"] / np.sqrt(is_pooled @ np.bincount(data.dose.cat.codes))
    assert means.stderr.to_numpy() == pytest.approx(errors, rel=1e-5)
    assert fit.converged and fit.singular == ("share_mo(dose)",) * bool(is_pooled.sum() > 4)
    assert ppl.contrasts(model, fit, "dose").stderr.isna().tolist() == is_pooled[np.triu_indices(4, 1)].tolist()
    assert ppl.marginal_effects(model, fit).estimate.to_numpy() == pytest.approx(wanted[1:] - wanted[0], abs=1e-4)


W = dense.neighbours()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"residuals": "ar1(t)"}, r"t is 1991 at rows \d+ and \d+"),
        ("y ~ x", {"residuals": "rw1(t)"}, "residuals must be 'ar1"),
        ("count ~ x", {"residuals": "ar1(t | g)", "family": "poisson"}, "as a term"),
        ("y ~ x", {"se": "x"}, "se must be above 0.* at row"),
        ("count ~ x", {"se": "east", "family": "poisson"}, "does not have"),
        ("y ~ icar(area, W)", {}, "needs matrices="),
        ("y ~ x", {"matrices": {"W": W}}, "which no icar"),
        ("y ~ icar(area, W)", {"matrices": {"W": W.iloc[:5, :5]}}, "W lacks the area 'a05'.* at row"),
        ("y ~ icar(area, W)", {"matrices": {"W": W.to_numpy()}}, "its labels"),
        ("y ~ bym2(area, W)", {"matrices": {"W": W / W.sum().clip(1)}}, "not symmetric.*'a00' and 'a01'"),
        ("y ~ icar(area, W)", {"matrices": {"W": W.reset_index()}}, "make it the index"),
        ("y ~ icar(area, W)", {"matrices": {"W": W.replace(1, np.nan)}}, "nan for 'a00' and 'a01'"),
        ("y ~ (1 | gr(area, A))", {"matrices": {"A": W * 0 + 1}}, "not positive definite: it leaves 'a01'"),
        ("y ~ (x | gr(area, A))", {"matrices": {"A": W}}, r"Write \(1 \| gr"),
        ("y ~ x:rw1(t)", {}, "a term of its own"),
        ("y ~ (rw1(t) | g)", {}, "a term of its own"),
        ("y ~ I(2 * rw1(t))", {}, "a term of its own"),
        ("y ~ rw1(log(t))", {}, "plain columns"),
        ("y ~ rw1(time)", {}, "'time', which is not a column"),
        ("y ~ rw1(area)", {}, "labels in no order"),
        ("y ~ t + rw2(t)", {}, "straight line in t of its own"),
        ("y ~ I(t + 1e9) + rw2(t | g)", {}, "straight line in t of its own"),
        ("y ~ s(t) + rw2(t)", {}, "straight line in t of its own"),
        ("y ~ rw1(t | t)", {}, "a column twice"),
        ("y ~ gp(east, kernel='rbf')", {}, "'matern52'"),
        ("y ~ gp(east, by=g)", {}, "Write gp"),
        ("y ~ ar1(t)", {"priors": {"cor_ar1(t)": ppl.distributions.HalfNormal(1)}}, "between -1 and 1"),
        ("y ~ icar(t, W)", {"matrices": {"W": W}}, "Make both text, or both numbers"),
        ("y ~ mo(g)", {}, "needs an order, but 'g'"),
    ],
)
def test_mistakes_are_named(formula, options, message):
    with pytest.raises((ppl.ModelError, ppl.DataError, ppl.OptionError), match=message):
        ppl.regression(formula, data_for("ar1(t)"), **options)


@pytest.mark.parametrize(
    ("term", "new", "message"),
    [
        ("ar1(t)", {"t": [2000.5]}, "whole steps of 1"),
        ("rw1(t | g)", {"t": [2000], "g": ["d"]}, "nothing of a new series"),
        ("rw2(t)", {"t": [1e6]}, "may have 5,000"),
        ("gp(east, k=10)", {"east": [14.0]}, "leave out k="),
    ],
)
def test_what_cannot_be_predicted_is_refused(term, new, message):
    with pytest.raises(ppl.DataError, match=message):
        ppl.prior_predictive(ppl.regression(f"y ~ {term}", data_for("ar1(t)")).with_data(new), draws=1)


def test_a_large_exact_process_is_refused_at_once():
    with pytest.raises(ppl.ModelError, match=r"1,000 distinct places.*k="):
        ppl.regression("y ~ gp(x)", {"x": np.arange(1001.0), "y": np.arange(1001.0)})


def test_a_time_is_the_same_in_any_zone():
    data = data_for("rw1(t)").assign(t=lambda d: pd.date_range("2021-03-01", periods=30, tz="Asia/Tokyo")[d.t - 1991])
    fit = ppl.maximum_likelihood(model := ppl.regression("y ~ rw1(t)", data))
    found = ppl.predict(model, fit, data.assign(t=data.t.dt.tz_convert("UTC")))
    assert found.estimate.tolist() == ppl.predict(model, fit).estimate.tolist()


def test_the_line_of_a_second_order_walk_is_no_group_effect():
    fit = ppl.maximum_likelihood(model := ppl.regression("y ~ rw2(t)", data_for("rw2(t)").eval("y = y + t / 2")))
    first, last = ppl.predict(model, fit, {"t": [1991, 2001]}, groups=False).estimate
    assert last - first == pytest.approx(10 * fit.params["rw2(t)"])


def test_reml_fits_with_other_links_are_not_compared():
    models = {
        link: ppl.regression("y ~ x", data_for("rw1(t)").eval("y = y + 9"), link=link) for link in ("identity", "log")
    }
    with pytest.raises(ppl.ModelError, match="the same link"):
        ppl.compare({link: (model, ppl.maximum_likelihood(model, reml=True)) for link, model in models.items()})


def test_autoregressive_residuals_are_whitened_for_their_plot():
    data = pd.DataFrame({"t": range(300), "y": lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=300))})
    fit = ppl.maximum_likelihood(model := ppl.regression("y ~ 1", data, residuals="ar1(t)"))
    values = quantile_residuals(model, fit).values
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 3 / np.sqrt(300)


def test_the_prior_of_all_slopes_is_that_of_a_monotonic_effect_too():
    data = doses([1, 1, 1]).assign(x=np.sin(np.arange(200)))
    assert "mo(dose) ~ Normal(0, 0.01)" in repr(
        ppl.regression("y ~ x + mo(dose)", data, priors={"slopes": ppl.distributions.Normal(0, 0.01)})
    )
