"""Inside a model, an expression on a table means what it means in pandas, or is refused."""

import jax.numpy as jnp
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
    "NumPy's diff": lambda f: np.diff(f.b),
    "a frame less a Series": lambda f: f[["a", "b"]] - pd.Series({"b": 100.0, "a": 1.0}),
    "a frame times a Series": lambda f: f[["a", "b"]].fillna(0) @ pd.Series({"b": 100.0, "a": 1.0}),
    "comparison of text and of dates": lambda f: (f.t == "p") & (f.day > "2020-01-01"),
    "a column named as an array's attribute": lambda f: f.assign(item=f.b, base=f.a).item + f.assign(base=f.a).base,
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
        lambda f: np.column_stack([f.b, f.dose]),
        lambda f: [label == "v" for label in f.g],
        lambda f: f.a > 0,
        lambda f: f[["a", "b"]] - pd.Series({"a": 1.0, "B": 2.0}),
        lambda f: f[["a", "b"]].set_axis([0, 1], axis=1)[0],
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
    with pytest.raises(ppl.DataError, match="index 3 at row 2"):
        ppl.log_likelihood(groups([1, 2, 3], [0, 1, 2]), {"effects": [0, 1, 2]})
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


@pytest.mark.parametrize("labels_from", ["dims", "x"])
def test_a_series_of_values_goes_by_its_labels(labels_from):
    @ppl.model
    def model(x):
        b = ppl.assume("b", dist.Flat(), shape=2, dims={"column": x.columns} if labels_from == "dims" else None)
        ppl.observe("y", dist.Normal(x.dot(b), 1) if labels_from == "dims" else dist.NormalGLM(x, 0.0, b, 1.0), [2.0])

    bound, values = model(pd.DataFrame({"u": [1.0], "v": [0.0]})), {"b": pd.Series({"v": -1.0, "u": 2.0})}
    found = [
        ppl.log_likelihood(*pair) for pair in ((bound, values), (bound.fix(values), {}), (bound.condition(values), {}))
    ]
    np.testing.assert_allclose(found, stats.norm.logpdf(0))
    np.testing.assert_array_equal(ppl.LogDensity(bound).unconstrain(values), [2, -1])


@pytest.mark.parametrize("total", [lambda terms: terms, jnp.sum], ids=["by row", "summed"])
def test_a_factor_pairs_its_rows_too(total):
    @ppl.model
    def weighted(x, y, w):
        ppl.factor("rows", total(w * dist.Normal(ppl.assume("b", dist.Flat()) * x, 1).log_prob(y)))

    x, y, w = pd.Series([-2.0, -1, 1, 2]), pd.Series([-4.0, -1, 1, 6]), pd.Series([1.0, 1, 1, 9])
    assert ppl.maximum_likelihood(weighted(x, y, w)).params["b"] == pytest.approx((w * x) @ y / ((w * x) @ x))
    with pytest.raises(ppl.DataError, match="'rows'.*rows of x and w"):
        ppl.check_model(weighted(x, y, w[::-1]))
    if total is not jnp.sum:
        with pytest.raises(ppl.DataError, match=r"shape \(4, 4\).*y, of shape \(4, 1\)"):
            ppl.check_model(weighted(x, y.to_numpy()[:, None], w))


@pytest.mark.parametrize(
    ("misuse", "fix"),
    [(lambda f, b: b * f.t, "get_dummies"), (lambda f, b: f.copy().__setitem__("w", 1), "assign")],
)
def test_a_librarys_error_is_put_in_the_users_terms(misuse, fix):
    with pytest.raises(ppl.DataError, match=f"(?s)This line.*{fix}"):
        ppl.check_model(ppl.model(lambda f: misuse(f, ppl.assume("b", dist.Flat())))(FRAME))


def with_mean(mean):
    @ppl.model
    def model(frame):
        b = ppl.assume("b", dist.Normal(0, 1e4), shape=3)
        ppl.observe("y", dist.Normal(ppl.deterministic("mean", mean(frame, b)), 1), frame.fillna(0)["y"].astype(float))

    return model


PEOPLE = pd.DataFrame({"g": list("abc"), "id": [10, 20, 30], "age": [20, 50, 60], "y": [0.0, 10, 20]})


def predicted_means(model, new):
    fit = ppl.maximum_a_posteriori(model(PEOPLE))
    return ppl.posterior_predictive(model(new), fit).posterior_predictive["mean"].values.ravel()


@pytest.mark.parametrize(
    "group",
    [
        lambda f: f.g.astype("category"),
        lambda f: f.id.astype("category").cat.codes,
        lambda f: f.astype({"g": "category"}).g,
    ],
)
def test_categories_made_in_the_model_keep_the_fits_codes(group):
    model = with_mean(lambda f, b: b[group(f)])
    np.testing.assert_allclose(predicted_means(model, PEOPLE.drop(columns="y")[:0:-1]), [20, 10], atol=1e-3)
    with pytest.raises(ppl.DataError, match="which the fitted data lack"):
        predicted_means(model, PEOPLE.assign(g="z", id=5))


@pytest.mark.parametrize(
    "older",
    [lambda f: f.age > 40, lambda f: f.id + f.age > 40, lambda f: f.age.between(40, 99), lambda f: f.fillna(0).age],
)
def test_a_column_that_new_data_lack_is_not_hidden(older):
    with pytest.raises(ppl.DataError, match="lacks the column 'age'"):
        predicted_means(with_mean(lambda f, b: b[0] + b[1] * older(f)), PEOPLE.drop(columns="age"))


@pytest.mark.parametrize("outcome", [lambda f: f.y > 5, lambda f: (f.y > 5).astype(int), lambda f: f.y.isin([10])])
def test_an_outcome_made_from_a_column_that_new_data_lack(outcome):
    @ppl.model
    def model(f):
        ppl.observe("high", dist.Bernoulli(logits=ppl.assume("b", dist.Normal(0, 1)) * f.age), outcome(f))

    fit = ppl.maximum_a_posteriori(model(PEOPLE))
    predicted = ppl.posterior_predictive(model(PEOPLE[["age"]]), fit)
    assert predicted.posterior_predictive["high"].shape == (1, 1, 3) and not hasattr(predicted, "observed_data")
    with pytest.raises(ppl.DataError, match="lacks the column 'y'"):
        ppl.pointwise_log_likelihood(model(PEOPLE[["age"]]), fit)
