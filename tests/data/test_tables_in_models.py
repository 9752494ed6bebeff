"""Tables where they meet parameters, distributions and prediction."""

import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from scipy import stats

import ppl
from ppl import distributions as dist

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
    [
        (lambda f, b: b * f.t, "column 't'.*get_dummies"),
        (lambda f, b: f.t * b, "column 't'.*get_dummies"),
        (lambda f, b: f.copy().__setitem__("w", 1), "This line.*assign"),
    ],
)
def test_a_librarys_error_is_put_in_the_users_terms(misuse, fix):
    with pytest.raises(ppl.DataError, match=f"(?s){fix}.*test_tables_in_models.py"):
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
        lambda f: f.astype({"g": "category"}).g.cat.remove_unused_categories(),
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


@pytest.mark.parametrize("older", [lambda f: f[["id", "age"]].sum(axis=1), lambda f: np.nan_to_num(f.age)])
def test_a_column_that_new_data_lack_is_not_skipped(older):
    with pytest.raises(ppl.DataError, match="lacks the column 'age'"):
        predicted_means(with_mean(lambda f, b: b[0] + b[1] * older(f)), PEOPLE.drop(columns="age"))


def test_a_missing_label_in_new_data_is_not_the_last_group():
    model = with_mean(lambda f, b: b[f.g.astype("category")])
    with pytest.raises(ppl.DataError, match="group is missing"):
        predicted_means(model, PEOPLE.assign(g=["a", None, "b"]))


@pytest.mark.parametrize("held_in", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("last", [0, None])
def test_long_ids_stay_apart(held_in, last):
    ids = [*range(1_500_000_000_000_000_000, 1_500_000_000_000_000_100), last]
    table = held_in({"id": pd.array(ids, "Int64") if held_in is pd.DataFrame else ids, "y": np.ones(101)})

    @ppl.model
    def model(d):
        ppl.assume("effects", dist.Normal(0, 1), shape=len(d["id"][:100].astype("category").cat.categories))

    assert ppl.LogDensity(model(table)).dimension == 100


def test_a_column_behind_an_attribute_is_pointed_out():
    with pytest.warns(UserWarning, match=r"d\['size'\]") as caught:
        assert ppl.model(lambda d: d.size)(pd.DataFrame({"size": [5.0], "item": [2.0]}))() == 2
    assert caught[0].filename == __file__
    assert ppl.model(lambda d: d.item.sum())(pd.DataFrame({"size": [5.0], "item": [2.0]}))() == 2


def test_distributions_take_frames():
    scale, y = pd.DataFrame({"u": [1.0, 2], "v": [3, 4]}), pd.DataFrame({"u": [0.5, 1], "v": [-1.0, 2]})

    @ppl.model
    def model(scale, y):
        distribution = dist.Normal(ppl.assume("m", dist.Flat()), scale)
        ppl.factor("again", distribution.log_prob(ppl.observe("y", distribution, y) - y.mean()))

    expected = stats.norm.logpdf(y, 1, scale).sum() + stats.norm.logpdf(y - y.mean(), 1, scale).sum()
    assert ppl.LogDensity(model(scale, y)).logdensity([1.0]) == pytest.approx(expected)


def test_a_parameter_may_be_added_in_place():
    @ppl.model
    def model(b):
        mean = b / 100
        mean += ppl.assume("a", dist.Flat())
        ppl.factor("sum", mean)

    assert ppl.LogDensity(model(FRAME.b)).logdensity([0.5]) == 17


@pytest.mark.parametrize("columns", [["a", "b"], ["b"], list(FRAME)])
def test_the_snapshot_is_a_copy_and_pickles(columns):
    frame = FRAME[columns].copy()
    model = ppl.model(lambda d: d["b"].sum())(frame)
    frame["b"].array._ndarray.base[...] = 0  # past pandas' copy on write
    assert model() == 1500 and frame["b"].sum() == 0
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(model.arguments["d"])).to_pandas(), FRAME[columns])


def test_a_table_with_no_index_goes_by_position():
    total = ppl.model(lambda b, w: (b * w[w > 0]).sum())
    assert total(FRAME.b, pl.Series([0, 1, 2, 3, 4]))() == 100 + 600 + 2700 + 800
    picked = ppl.model(lambda w, i: w[i].tolist())
    assert picked(pl.Series([10, 20, 30]), pd.Series([0, 0, 1], [2, 1, 0]))() == [10, 10, 20]


@ppl.model
def linear(x, y=None):
    beta = ppl.assume("beta", dist.Flat(), shape=x.shape[1])
    ppl.observe("y", dist.Normal(ppl.deterministic("mean", x @ beta), 1), y)


DESIGN = pd.DataFrame({"u": [1.0, 0, 1], "v": [0.0, 1, 1], "w": [1.0, 1, 0]})


@pytest.mark.parametrize("held_in", [pa.table, xr.DataArray, pl.from_pandas])
def test_reordered_columns_are_matched_by_name(held_in):
    fit = ppl.maximum_likelihood(linear(held_in(DESIGN), [1.0, 2, 4]))
    predicted = ppl.posterior_predictive(linear(held_in(DESIGN[["w", "u", "v"]])), fit)
    np.testing.assert_allclose(predicted.posterior_predictive["mean"].values.ravel(), [1, 2, 4], atol=1e-6)


def test_repeated_column_names_go_by_position_or_are_refused():
    x = DESIGN.set_axis(["u", "u", "g"], axis=1)
    model = ppl.model(lambda x, y=None: linear(x.astype(float), y)())
    fit = ppl.maximum_likelihood(model(x.astype({"g": "category"}), [1.0, 2, 4]))
    predicted = ppl.posterior_predictive(model(x), fit)
    np.testing.assert_allclose(predicted.posterior_predictive["mean"].values.ravel(), [1, 2, 4], atol=1e-6)
    with pytest.raises(ppl.DataError, match="more than one column called 'u'"):
        ppl.posterior_predictive(model(x.iloc[:, [2, 0, 1]]), fit)
