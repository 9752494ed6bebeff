import numpy as np
import pandas as pd
import polars as pl
import pytest

import ppl
from ppl import distributions as dist
from ppl.inference.arviz_versions import arviz

FORMULA = "y ~ scale(x) * h + f + bs(z, df=4) + s(n, k=4) + (z || g) + (1 | f:h)"


def means(model, fit, **options):
    return ppl.expected_outcomes(model, fit, **options).predictions["y"].values[0]


@pytest.mark.integration
def test_rows_are_predicted_alike_in_any_company(frame):
    model = ppl.regression(FORMULA, frame)
    fit = ppl.prior_predictive(model, draws=3, seed=1).prior
    whole = means(model, fit)
    some = frame[(frame.f != "a") & (frame.g > 2) & (frame.h == "q")].sample(frac=1, random_state=1)
    other = some.drop(columns="y").assign(extra="?").iloc[:, ::-1]
    for new, rows in [(other, some.index), (pl.from_pandas(other.astype({"g": str})), some.index), (frame[5:6], [5])]:
        np.testing.assert_allclose(means(model.with_data(new), fit), whole[:, rows], rtol=1e-10)


def test_only_groups_can_have_new_levels(frame):
    model = ppl.regression("y ~ f + (x || g)", frame)
    fit = ppl.prior_predictive(model, draws=3, seed=1).prior
    with pytest.raises(ppl.DataError, match="'e', which is not among its levels"):
        model.with_data(frame.assign(f="e"))
    new = model.with_data(frame[:3].assign(g=[frame.g[0], 99, 99], x=frame.x[0], f=frame.f[0]))
    with pytest.raises(ppl.DataError, match="99.*new_levels=.sample"):
        ppl.posterior_predictive(new, fit)
    seen, first, second = means(new, fit, new_levels="sample", seed=1).T
    np.testing.assert_allclose(seen, means(model, fit)[:, 0])
    assert np.all(first == second) and np.all(first != seen)


def test_a_saved_fit_predicts_only_with_what_was_learnt_from_its_data(frame, tmp_path):
    formula = "y ~ scale(x) + f"
    model = ppl.regression(formula, frame)
    fit = ppl.laplace(model, draws=5, seed=1)
    fit.to_netcdf(str(tmp_path / "fit.nc"))
    saved = arviz().from_netcdf(str(tmp_path / "fit.nc"))
    np.testing.assert_allclose(
        means(ppl.regression(formula, frame).with_data(frame[:9]), saved), means(model, fit)[:, :9]
    )
    with pytest.raises(ppl.DataError, match="with_data"):
        means(ppl.regression(formula, frame[:60]), saved)


DAYS = pd.to_datetime(["2020-01-01", "2020-01-02"])
TWICE = pd.to_datetime(["2020-10-25 01:30Z", "2020-10-25 00:30Z"])  # both are 02:30 in Paris


@pytest.mark.parametrize(
    "fitted, again",
    [
        ([2.0, 0.5], [2.0]),
        ([4, 1], [4.0, "new"]),
        ([3, 1], [3, 3.5]),
        ([True, False], [1]),
        (DAYS, ["2020-01-01"]),
        (DAYS, [DAYS[0].date()]),
        (DAYS, [DAYS[0], "new"]),
        (DAYS.tz_localize("Europe/Paris"), pd.to_datetime(["2019-12-31 23:00Z", "2020-01-05 23:00Z"])),
        (TWICE.tz_convert("Europe/Paris"), TWICE),
        ([pd.Interval(0, 1), pd.Interval(1, 2)], [pd.Interval(0.0, 1.0)]),
    ],
)
@pytest.mark.parametrize("term", ["(1 | k)", "(1 | h:k)", "C(k)"])
def test_a_fitted_level_is_known_in_another_type(frame, term, fitted, again):
    frame = frame.assign(k=list(fitted) * 60)
    model, again = ppl.regression(f"y ~ {term}", frame), again[:1] if term == "C(k)" else again
    fit = ppl.prior_predictive(model, draws=2, seed=1).prior
    found = means(model.with_data({"k": again, "h": frame.h[0]}), fit, new_levels="sample")
    np.testing.assert_allclose(found[:, 0], means(model, fit)[:, 0])


@pytest.mark.parametrize("right", ["flag", "0 + flag", "flag:x + flag:h", "I(~flag)", "(0 + flag | g)"])
def test_a_boolean_in_new_data(frame, right):
    model = ppl.regression(f"y ~ {right}", frame)
    fit = ppl.prior_predictive(model, draws=2, seed=1).prior
    whole = means(model, fit)
    for new in (frame[frame.flag], frame[~frame.flag].assign(flag=0.0), frame.astype({"flag": int})):
        np.testing.assert_allclose(means(model.with_data(new), fit), whole[:, new.index])
    for odd in (2, "False"):
        with pytest.raises(ppl.DataError, match=f"'flag' held booleans.*{odd}"):
            model.with_data(frame.assign(flag=odd))


@pytest.mark.integration
def test_a_typical_group_may_have_any_label(frame):
    model = ppl.regression("y ~ x + (x | g) + (1 | h)", frame)
    fit = ppl.prior_predictive(model, draws=3, seed=1).prior
    new = model.with_data({"x": [2.0, 2.0], "g": [3, 99], "h": "p"})
    expected = (fit["Intercept"] + 2 * fit["x"] + fit["r_h"].sel(h="p")).values[0]
    np.testing.assert_allclose(means(new.fix({"r_g": 0.0}), fit).T, [expected, expected])
    with pytest.raises(ppl.DataError, match="'r_g'.*99.*new_levels=.sample"):
        means(new.fix({"r_h": 0.0}), fit)


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda new: new.drop(columns="g"), "no column 'g'. For a typical group"),
        (lambda new: new.drop(columns="n"), r"no column 'n'\.$"),
        (lambda new: new.rename(columns={"x": "X"}), r"no column 'x'. Did you mean 'X'\?$"),
    ],
)
def test_a_column_that_new_data_lack(frame, change, message):
    model = ppl.regression("k ~ x + (1 | g)", frame.assign(k=frame.n // 2), family="binomial", trials="n")
    with pytest.raises(ppl.DataError, match=message):
        model.with_data(change(frame[["x", "g", "n"]]))


def test_a_fit_of_another_family_or_outcome_is_refused(frame):
    model = ppl.regression("I(z+1) ~ x", frame)
    mode = ppl.maximum_likelihood(model)
    for fit in (mode, ppl.laplace(model, draws=2, seed=1)):
        with pytest.raises(ppl.ModelError, match="family='normal', but.*family='lognormal'"):
            ppl.expected_outcomes(ppl.regression("I(z+1) ~ x", frame, family="lognormal"), fit)
        with pytest.raises(ppl.ModelError, match=r"z \+ 1.*but this model is of 'z'"):
            ppl.pointwise_log_likelihood(ppl.regression("z ~ x", frame), fit)
    same = ppl.expected_outcomes(ppl.regression("I(z + 1) ~ x", frame, family=dist.NormalGLM), mode).predictions
    np.testing.assert_allclose(same["I(z + 1)"][0, 0], np.polyval(np.polyfit(frame.x, frame.z + 1, 1), frame.x), 1e-4)
