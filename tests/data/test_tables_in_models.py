"""Inside a model, an expression on a table means what it means in pandas, or is refused."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ppl
from ppl import distributions as dist
from ppl.data.snapshot import snapshot

FRAME = pd.DataFrame(
    {
        "a": [1.0, -2, 3, np.nan],
        "b": [100, 300, 900, 200],
        "dose": pd.Categorical([10, 20, 50, 10], ordered=True),
        "g": pd.Categorical(list("vuwv")),
        "t": list("pqpq"),
        "day": pd.date_range("2020-01-01", periods=4),
    },
    index=[7, 5, 9, 8],
)

EXPRESSIONS = {
    "values of a categorical": lambda f: f.dose.astype(float),
    "comparison with a label": lambda f: (f.dose > 10) & (f.g != "u"),
    "isin": lambda f: np.isin(f.g, ["v"]),
    "codes": lambda f: f.g.cat.codes + f.t.astype("category").cat.codes,
    "standardising a copy": lambda f: (lambda x: (x - x.mean()) / x.std())(
        f[["a", "b"]].fillna(0).astype(float).copy()
    ),
    "cumsum": lambda f: f[["b", "b"]].cumsum(),
    "median": lambda f: f[["b"]] - f[["b"]].median() + f[["b"]].mean()["b"],
    "clip": lambda f: f.a.abs().clip(lower=2),
    "groupby": lambda f: f.groupby("t")["b"].transform("mean"),
    "loc": lambda f: f.loc[f.b > 150, "b"],
    "text": lambda f: f.t.str.startswith("p"),
    "dates": lambda f: f.day.dt.day,
    "columns": lambda f: np.array(["a" in f, list(f)[1] == "b"]),
    "NumPy's std": lambda f: np.std(f.b),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_an_expression_agrees_with_pandas(name):
    found, expected = EXPRESSIONS[name](snapshot(FRAME)), EXPRESSIONS[name](FRAME)
    assert not isinstance(found, pd.Series | pd.DataFrame)
    np.testing.assert_allclose(np.asarray(found, float), np.asarray(expected, float))


@pytest.mark.parametrize(
    "expression",
    [
        lambda f: f.dose * 2,
        lambda f: f[["b", "dose"]] @ np.ones(2),
        lambda f: f[["a", "b"]] - f[["b", "a"]],
        lambda f: f.b - FRAME.b.sort_index(),
    ],
)
def test_what_would_mislead_is_refused(expression):
    with pytest.raises(ppl.DataError):
        expression(snapshot(FRAME))


@ppl.model
def groups(g, y=None, labels=None):
    effects = ppl.assume("effects", dist.Flat(), shape=3, dims={"group": labels})
    ppl.observe("y", dist.Normal(effects[g], 1), y)


def test_an_index_out_of_range():
    with pytest.raises(ppl.DataError, match=r"(?s)index 3 at row 2.*0 to 2.*effects\[g\]"):
        ppl.check_model(groups([1, 2, 3], [0, 1, 2]))
    with pytest.raises(ppl.DataError, match="index 3"):
        ppl.check_model(groups(3, 0.0))
    with pytest.raises(ppl.DataError, match="index 7 at row 0"):
        ppl.posterior_predictive(groups([7]), ppl.maximum_likelihood(groups([0, 1, 2], [0, 1, 2])))
    with pytest.raises(ppl.DataError, match="group is missing"):
        ppl.check_model(groups(pd.Categorical(["u", None]), [0, 1]))


def test_labels_go_with_the_right_entries():
    with pytest.raises(ppl.ModelError, match="order of their codes"):
        ppl.model(lambda g: ppl.assume("e", dist.Normal(0, 1), dims={"group": g.unique()}))(FRAME.g)()
    model = groups(pd.Categorical(list("uvw")), [1, 2, 3], ("u", "v", "w"))
    assert ppl.log_likelihood(model, {"effects": pd.Series({"w": 3, "u": 1, "v": 2})}) == pytest.approx(
        3 * stats.norm.logpdf(0)
    )


def test_any_shuffled_table_is_refused_but_another_sample_is_not():
    @ppl.model
    def model(x, z, y):
        ppl.observe("y", dist.Normal(ppl.assume("b", dist.Normal(0, 1)) * x, 1), y)

    x = pd.Series([1.0, 2.0])
    with pytest.raises(ppl.DataError, match="rows of z and y"):
        ppl.check_model(model(x, x[::-1], x))
    assert ppl.LogDensity(model(x, x.set_axis([2, 3]), x)).dimension == 1
