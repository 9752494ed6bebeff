"""Slopes where the rows do not show the whole of a term, and likelihoods that only seem comparable."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import ppl

_generator = np.random.default_rng(0)
FRAME = pd.DataFrame({"age": _generator.uniform(18, 70, 120), "arm": np.arange(120) % 2, "g": np.arange(120) % 7})
FRAME["y"] = FRAME["age"] / 20 + FRAME["arm"] + _generator.gamma(2, size=120)


def fitted(formula, frame=FRAME, **options):
    model = ppl.regression(formula, frame, **options)
    return model, ppl.maximum_likelihood(model)


@pytest.mark.parametrize(
    "terms",
    [
        "np.where(age > 40, 1, 0)",
        "I(age // 10)",
        "age + arm:np.digitize(age, [65])",
        "age + offset(np.floor(age / 10))",
        "age + (0 + np.sign(age - 40) | g)",
    ],
)
def test_a_step_that_no_row_is_on_has_no_slope(terms):
    with pytest.raises(ppl.OptionError, match="not smooth in 'age'"):
        ppl.marginal_effects(*fitted(f"y ~ {terms}"), "age")


@pytest.mark.parametrize(
    ("term", "slopes"),
    [
        ("np.where(age > 40, age - 40, 0)", FRAME["age"] > 40),
        ("sqrt(abs(age - 40))", np.sign(FRAME["age"] - 40) / abs(FRAME["age"] - 40) ** 0.5 / 2),
        ("log(age - start)", 1 / (FRAME["age"] / 2 + FRAME["g"])),
    ],
)
def test_a_bend_is_no_step(term, slopes):
    model, fit = fitted(f"y ~ {term}", FRAME.assign(start=FRAME["age"] / 2 - FRAME["g"]))
    expected = ppl.summary(model, fit).coefficients["estimate"].iloc[1] * slopes.mean()
    assert ppl.marginal_effects(model, fit, "age")["estimate"].item() == pytest.approx(expected, rel=1e-3)


def test_a_step_at_the_least_value_has_no_slope():
    with pytest.raises(ppl.OptionError, match="not smooth in 'g'"):
        ppl.marginal_effects(*fitted("y ~ np.where(g == 0, 1, 0)"))


@pytest.mark.parametrize("age", [0.0, 40.0])
def test_the_slope_at_one_value(age):
    model, fit = fitted("y ~ age + I(age**2)")
    expected = smf.ols("y ~ age + I(age**2)", FRAME).fit().t_test([0, 1, 2 * age])
    found = ppl.marginal_effects(model.with_data(FRAME.assign(age=age)), fit)
    np.testing.assert_allclose(found["estimate"], expected.effect, rtol=1e-6)
    np.testing.assert_allclose(found["stderr"], expected.sd.ravel() * np.sqrt(117 / 120), rtol=1e-6)


def test_there_is_no_slope_at_the_very_value_of_a_step():
    model, fit = fitted("y ~ age + np.floor(age / 10)")
    with pytest.raises(ppl.OptionError, match="not smooth in 'age'"):
        ppl.marginal_effects(model.with_data(FRAME.assign(age=40.0)), fit)


def test_a_condition_in_a_curve_has_no_slope_even_where_no_row_is_near_it():
    model, fit = fitted(["y ~ a + b * (age > 40)", "a + b ~ 1"], nonlinear=True)
    for rows in (FRAME, FRAME[FRAME["age"] > 50]):
        with pytest.raises(ppl.OptionError, match="not smooth in 'age'"):
            ppl.marginal_effects(model.with_data(rows), fit)


def test_reml_likelihoods_of_an_outcome_and_of_its_logarithm_are_not_compared():
    """Their difference would depend on the outcome's units."""
    models = {family: ppl.regression("y ~ arm", FRAME, family=family) for family in ("normal", "lognormal")}
    with pytest.raises(ppl.ModelError, match="the same link"):
        ppl.compare({name: (model, ppl.maximum_likelihood(model, reml=True)) for name, model in models.items()})


def test_a_new_group_is_refused_where_rounding_hides_its_variance():
    def stderr(origin):
        frame = FRAME.assign(y=FRAME["y"] + FRAME["g"] * FRAME["age"] / 50, t=origin + FRAME["age"])
        return ppl.predict(
            *fitted("y ~ t + (t | g)", frame), {"t": [origin + 40], "g": [9]}, new_levels="sample"
        ).stderr

    np.testing.assert_allclose(stderr(1e5), stderr(0.0), rtol=1e-3)
    with pytest.raises(ppl.DataError, match=r"center\("):
        stderr(1.7e9)
