"""Classes come back as they went in, and a class or a level that was declared is kept though it has no rows."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ppl
from ppl import distributions as dist


@pytest.mark.parametrize(
    "family, outcome",
    [
        ("ordered", "k"),
        *(pytest.param(*case, marks=pytest.mark.integration) for case in [("categorical", "k"), ("bernoulli", "C(k)")]),
    ],
)
def test_classes_that_are_numbers_are_predicted_as_those_numbers(frame, family, outcome):
    generator = np.random.default_rng(1)
    classes = np.sort(generator.choice(np.arange(-9, 9) / 2, 2 if family == "bernoulli" else 4, replace=False))
    frame["k"] = generator.choice(classes, len(frame), p=np.diff(np.linspace(0, 1, len(classes) + 1) ** 2))
    model = ppl.regression(f"{outcome} ~ 1", frame, family=family)
    fit = ppl.laplace(model, draws=2, seed=1)
    again = ppl.posterior_predictive(model, fit, seed=1)
    for found in (fit, again):
        np.testing.assert_array_equal(found.observed_data["k"], frame.k)
    new, mode = model.with_data({"x": np.zeros(4000)}), ppl.maximum_likelihood(model)
    draws = ppl.posterior_predictive(new, mode, seed=1).posterior_predictive["k"].values
    assert set(draws.flat) == set(classes) and abs(draws.mean() - frame.k.mean()) < 4 * draws.std() / np.sqrt(4000)


def test_so_they_are_in_a_model_written_by_hand_also_with_no_outcome():
    @ppl.model
    def ratings(x, y=None):
        ppl.observe("y", dist.OrderedLogisticGLM(x, ppl.assume("b", dist.Normal(), shape=1), np.array([-1.0, 1])), y)

    x, y = np.arange(-30.0, 30)[:, None] / 30, pd.Categorical(np.tile([1, 3, 5], 20), ordered=True)
    mode = ppl.maximum_likelihood(ratings(x, y))
    for model in (ratings(x, y), ratings(x)):
        assert set(ppl.posterior_predictive(model, mode, seed=1).posterior_predictive["y"].values.flat) == {1, 3, 5}


@pytest.mark.parametrize("family", ["ordered", "categorical"])
@pytest.mark.parametrize("held", [pd.DataFrame, lambda f: pl.from_pandas(f).cast({"h": pl.Enum(list("opqr"))})])
def test_text_keeps_its_codes_beside_an_unused_class(frame, family, held):
    frame["h"] = pd.Categorical(frame.h, list("opqr"), ordered=True)
    model = ppl.regression("h ~ x", held(frame), family=family)
    np.testing.assert_array_equal(ppl.prior_predictive(model, draws=1, seed=1).observed_data["h"], frame.h.cat.codes)


def test_a_mode_names_the_cut_of_an_unused_class(frame):
    model = ppl.regression("h ~ x", frame.assign(h=pd.Categorical(frame.h, list("opqr"), True)), family="ordered")
    with pytest.warns(ppl.ConvergenceWarning):
        mode = ppl.maximum_likelihood(model)
    assert "No row has the class 'o', so the data give no estimate of cuts[o|p]." in mode.problems[0]
    without = ppl.maximum_likelihood(ppl.regression("k ~ x", frame.assign(k=frame.h.rank()), family="ordered"))
    np.testing.assert_allclose(mode.params["cuts"][1:], without.params["cuts"], atol=1e-3)


@pytest.mark.parametrize(
    ("levels", "formula", "cuts"),
    [
        ("opqr", "h ~ x", "cuts[o|p]"),
        ("poqr", "h ~ x", "cuts[p|o], cuts[o|q]"),
        ("pqro", "h ~ x", "cuts[r|o]"),
        ("opqr", "h ~ x + (1 | f)", "cuts[o|p]"),
    ],
)
def test_reml_names_an_unused_class_and_its_cuts(frame, levels, formula, cuts):
    model = ppl.regression(formula, frame.assign(h=pd.Categorical(frame.h, list(levels), True)), family="ordered")
    with pytest.raises(ppl.ModelError, match="REML cannot integrate") as caught:
        ppl.maximum_likelihood(model, reml=True)
    assert f"No row has the class 'o', so the data give no estimate of {cuts}." in str(caught.value)


def test_reml_names_an_unused_level(frame):
    with pytest.raises(ppl.ModelError, match=r"REML cannot integrate.*No row has the level 'e'"):
        ppl.maximum_likelihood(ppl.regression(f"y ~ C(f, levels={list('abcde')}) + x", frame), reml=True)


def test_an_outcome_that_shows_one_label_needs_the_other_declared(frame):
    with pytest.raises(ppl.DataError, match="has 1 levels .'no'.*Declare the other"):
        ppl.regression("won ~ x", frame.assign(won="no"), family="bernoulli")
    declared = frame.assign(won=pd.Categorical(["no"] * len(frame), ["no", "yes"]))
    model = ppl.regression("won ~ 1", declared, family="bernoulli")
    assert float(ppl.log_likelihood(model, {"Intercept": -1.0})) == pytest.approx(-120 * np.log1p(np.exp(-1)))


@pytest.mark.parametrize("levels", ["abcde", pytest.param("eabcd", marks=pytest.mark.integration)])
def test_a_level_with_no_rows_keeps_its_prior_and_changes_no_other(frame, levels):
    term = f"C(f, levels={list(levels)})"
    model = ppl.regression(f"y ~ {term} * x", frame)
    with pytest.warns(ppl.ConvergenceWarning, match="No row has the level 'e'"):
        mode = ppl.maximum_a_posteriori(model)
    without = ppl.maximum_a_posteriori(ppl.regression("y ~ f * x", frame))
    assert mode.log_likelihood == pytest.approx(without.log_likelihood, abs=1e-3)
    if levels == "abcde":
        assert mode.stderr[term][-1] == pytest.approx(5 * frame.y.std(ddof=0), rel=1e-3)


@pytest.mark.parametrize("cell", [("a", "p"), ("a", "q"), ("b", "q")])
def test_an_empty_cell_has_no_coefficient_and_no_prediction(frame, cell):
    rest = frame[(frame.f != cell[0]) | (frame.h != cell[1])]
    fit = ppl.maximum_likelihood(model := ppl.regression("y ~ f * h", rest))
    found = ppl.expected_outcomes(model.with_data(rest), fit).predictions["y"][0, 0]
    np.testing.assert_allclose(found, rest.groupby(["f", "h"]).y.transform("mean"))
    assert len(fit.cov) == rest.groupby(["f", "h"]).ngroups + 1 and "cells of f:h are empty" in repr(model)
    with pytest.raises(ppl.DataError, match="combination of levels in f:h that the fitted data lack"):
        model.with_data(frame)


def test_the_printed_model_counts_events_and_censored_rows(frame):
    model = ppl.regression("z ~ x", frame.assign(lost=np.arange(120) < 20), family="weibull", censored="lost")
    assert "100 events, 20 right-censored" in repr(model) and "events" not in repr(model.with_data(frame[["x"]]))


@pytest.mark.parametrize(
    "formula, options, error, message",
    [
        ("I(n / z) ~ x", {"family": "poisson", "weights": "z"}, ppl.DataError, r"offset\(log\(z\)\)"),
        ("g ~ x", {"family": "cumulative"}, ppl.OptionError, "Did you mean 'ordered'"),
        ("y ~ name", {}, ppl.ModelError, "as many columns as the data have rows.*name"),
    ],
)
def test_habits_from_r_get_the_fix(frame, formula, options, error, message):
    with pytest.raises(error, match=message):
        ppl.regression(formula, frame.assign(name=[f"n{row}" for row in frame.index]), **options)
