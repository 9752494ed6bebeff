"""A frame of dummies, or an array of booleans or integers, is stored as its floats would be, but without them."""

import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest

import ppl
from ppl import distributions as dist
from ppl.density.target import Target

FORMS = {
    "frame": lambda x: x,
    "frame with integers": lambda x: x.drop(columns="dose"),
    "booleans": lambda x: x.select_dtypes(bool).to_numpy(),
    "small integers": lambda x: x.drop(columns="dose").to_numpy(np.int8),
}


def study(rows, levels, doses):
    generator = np.random.default_rng(0)
    counts = {"dose": doses, "visit": 3, "site": levels, "arm": 2}
    d = pd.DataFrame({name: generator.integers(count, size=rows) for name, count in counts.items()})
    x = pd.get_dummies(d.assign(dose=d.dose / doses), columns=["site", "arm"], drop_first=True)
    return x, generator.integers(2, size=rows)


@ppl.model
def logistic(x, y):
    ppl.observe("y", dist.BernoulliLogitGLM(x, 0.3, ppl.assume("beta", dist.Flat(), shape=x.shape[1])), y)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("rows", "doses"), [(40, 1000), (900, 2), (900, 1000)])  # dense; merged; coded
def test_the_storage_and_the_bits_are_those_of_floats(form, rows, doses):
    x, y = study(rows, 12, doses)
    x = FORMS[form](x)
    floats, beta = np.array(x, float), np.linspace(-1, 1, x.shape[1])
    found, expected = (Target(logistic(one, y), adtype=ppl.AutoReverse(), backend="jax") for one in (x, floats))
    assert found.design == expected.design
    jax.tree.map(np.testing.assert_array_equal, found.gradient(beta), expected.gradient(beta))
    eta = 0.3 + floats @ beta
    assert ppl.log_joint(logistic(x, y), {"beta": beta}) == pytest.approx(np.sum(y * eta - np.logaddexp(0, eta)))


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="on a GPU, so few rows stay dense")
@pytest.mark.parametrize("form", ["frame", "booleans"])
def test_a_fit_makes_no_matrix_of_floats(form):
    x, y = study(40_000, 200, 1000)
    x = FORMS[form](x)
    tracemalloc.start()
    try:
        ppl.maximum_likelihood(logistic(x, y))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * x.size  # floats take 8 bytes each


def test_the_model_has_its_own_copy():
    x, y = study(100, 5, 1000)
    model, at = logistic(x, y), {"beta": np.ones(x.shape[1])}
    expected = ppl.log_joint(logistic(x.astype(float), y), at)
    x.iloc[:, 0], x.iloc[:, 3] = 9.0, True
    assert ppl.log_joint(model, at) == pytest.approx(expected) != ppl.log_joint(logistic(x, y), at)


def test_a_missing_value_is_named():
    x, y = study(100, 5, 1000)
    x = x.iloc[:, ::-1].assign(dose=x.dose.where(x.index != 7))
    with pytest.raises(ppl.DataError, match="x is NaN.*row 7, column 'dose'"):
        ppl.check_model(logistic(x, y))
