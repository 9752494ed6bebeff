"""What a formula states of itself is what a trace of its model shows."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ppl
from ppl import distributions as dist
from ppl.formulas.recipe import Recipe
from ppl.formulas.regression import RegressionModel


def frame(rows=240):
    generator = np.random.default_rng(3)
    g, h, f, wide = (generator.integers(levels, size=rows) for levels in (12, 6, 4, 30))
    x, z, noise = generator.normal(size=(3, rows))
    eta = (
        0.5 * x + generator.normal(0, 0.8, 12)[g] + generator.normal(0, 0.7, 12)[g] * x + generator.normal(0, 0.6, 6)[h]
    )
    return pd.DataFrame(
        {
            "g": [f"g{level}" for level in g],
            "h": h,
            "f": np.array(list("abcd"))[f],
            "most": np.array(list("abcd"))[np.where(generator.random(rows) < 0.8, 2, f)],
            "wide": pd.Categorical(wide),
            "flag": z > 0,
            "x": x,
            "year": 2000 + x,
            "z": z,
            "dose": np.maximum(x, 0).round(),
            "y": eta + np.sin(2 * z) + noise * np.exp(0.3 * z) / 2,
            "size": generator.gamma(4, np.exp(eta) / 4),
            "hit": np.where(generator.random(rows) < expit(eta), "yes", "no"),
            "hits": generator.binomial(8, expit(eta)),
            "n": 8,
            "count": generator.negative_binomial(3, 3 / (3 + np.exp(eta + 1))),
            "w": generator.integers(3, size=rows),
            "se": generator.uniform(0.5, 1.5, rows),
        }
    )


FRAME = frame()
CASES = [
    ("y ~ 1", {}),
    ("y ~ year * f + flag", {}),
    ("y ~ 0 + f + most + offset(z)", {"weights": "w"}),
    ("y ~ x:wide + f", {}),
    ("y ~ year + (year | g) + (1 | h)", {}),
    ("y ~ x + (x || g) + (0 + dose | h)", {"weights": "w"}),
    ("y ~ f + (1 | h/f) + (0 + flag | g)", {}),
    ("y ~ 0 + (1 | g)", {}),
    ("y ~ x + s(z) + (1 | g)", {}),
    ("y ~ x + most + s(z, by=most, k=5) + (x | g)", {}),
    ("y ~ x + (1 | g)", {"se": "se"}),
    (["y ~ x + (1 | g)", "sigma ~ z"], {}),
    (["y ~ x", "sigma ~ z + (1 | g)"], {}),
    ("y ~ x + (1 | g)", {"family": "student_t"}),
    ("size ~ x + (1 | g)", {"family": "lognormal"}),
    (["size ~ x + (1 | g)", "shape ~ 1"], {"family": "gamma"}),
    ("hit ~ flag + (1 | g)", {"family": "bernoulli", "weights": "w"}),
    ("hit ~ f", {"family": "bernoulli", "link": "probit"}),
    ("hits ~ x + (1 | g)", {"family": "binomial", "trials": "n"}),
    ("count ~ f + offset(log(se)) + (1 | g)", {"family": "negative_binomial"}),
]


@pytest.fixture
def runs(monkeypatch):
    made, means = [], Recipe._means
    monkeypatch.setattr(Recipe, "_means", lambda *given: made.append(1) or means(*given))
    return made


@pytest.mark.parametrize("reml", [False, pytest.param(True, marks=pytest.mark.integration)])
@pytest.mark.parametrize(("formula", "options"), CASES, ids=str)
def test_a_stated_fit_needs_no_run_and_is_the_traced_one(formula, options, reml, runs, monkeypatch):
    stated = ppl.maximum_likelihood(ppl.regression(formula, FRAME, **options), reml=reml)
    assert not runs
    monkeypatch.setattr(RegressionModel, "_stated", lambda _: None)
    traced = ppl.maximum_likelihood(ppl.regression(formula, FRAME, **options), reml=reml)
    assert runs
    for name in ("log_likelihood", "aic", "bic"):
        assert getattr(stated, name) == pytest.approx(getattr(traced, name), abs=1e-7)
    for name in ("singular", "notes", "marginalized", "reml", "backend", "_labels", "_outline", "_outcomes"):
        assert getattr(stated, name) == getattr(traced, name)
    pd.testing.assert_frame_equal(stated.summary(effects=True), traced.summary(effects=True), rtol=1e-3, atol=1e-5)
    np.testing.assert_array_equal(stated._bounds, traced._bounds)
    assert (0 * stated._dataset).identical(0 * traced._dataset) and stated._dataset.attrs == traced._dataset.attrs


def test_equal_rows_are_stored_once():
    found = ppl.maximum_likelihood(ppl.regression("hit ~ flag + (1 | h)", FRAME, family="bernoulli"))
    cells = len(FRAME.groupby(["hit", "flag", "h"]))
    assert found.design == f"hit: 240 rows, stored as {cells}; fused: 2 coefficients, 6 effects"


def test_a_search_that_needs_the_model_runs_it_then():
    model = ppl.regression("y ~ x + (1 | g)", FRAME)
    direct, general = (ppl.maximum_likelihood(model, adtype=one) for one in (ppl.AutoReverse(), ppl.AutoFiniteDiff()))
    assert general.log_likelihood == pytest.approx(direct.log_likelihood, abs=1e-4)
    assert "a gradient reads" in general.design


def test_a_users_prior_still_bounds_the_estimate():
    model = ppl.regression("y ~ x", FRAME, priors={"x": dist.Uniform(-2, -1)})
    with pytest.warns(ppl.ConvergenceWarning, match="boundary"):
        assert ppl.maximum_likelihood(model).params["x"] == pytest.approx(-1, abs=1e-4)


@pytest.mark.parametrize(("formula", "family"), [("y ~ x", "normal"), ("hit ~ x", "bernoulli")])
def test_rows_with_no_outcome_are_refused(formula, family):
    with pytest.raises(ppl.DataError, match="no observed value|missing"):
        ppl.maximum_likelihood(ppl.regression(formula, FRAME, family=family).with_data(FRAME[["x"]]))
