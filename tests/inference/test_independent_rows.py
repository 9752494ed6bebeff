"""A row's prediction does not depend on the rows beside it: it is the fit's answer, or a refusal."""

import json
import pickle
import subprocess
import sys
from contextlib import nullcontext, suppress
from datetime import date
from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import ppl
from ppl import distributions as dist
from ppl.density.target import Target
from ppl.inference.tables import describe_tables
from ppl.modelling.fingerprints import fingerprints_in

RANDOM = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "x": RANDOM.uniform(1, 9, 18),
        "t": np.arange(18),
        "g": list("abc") * 6,
        "k": np.tile([0, 1, 2], 6),
        "c": pd.Categorical(list("uvw") * 6),
        "day": pd.date_range("2020-01-01", periods=18),
        "y": RANDOM.normal(size=18),
    }
)
NEW = {"some": DATA.iloc[[17, 4, 8]], "one": DATA.iloc[[8]], "equal": DATA.iloc[[8] * 3].reset_index(drop=True)}
U = np.array([1.0, 10, 25])
ROUTINES = (ppl.posterior_predictive, ppl.expected_outcomes, ppl.pointwise_log_likelihood)
pytestmark = pytest.mark.filterwarnings("ignore:The fit is a single point")
REFUSAL = "(?s)Site 'y'.*recompute=True.*test_independent_rows.py"


def fit_of(model, **values):
    """One draw, with the record that any fit of this model has."""
    target = Target(model, adtype=ppl.AutoReverse(), backend="jax")
    draw = {name: np.asarray(value, float)[None, None] for name, value in values.items()}
    return ppl.inference.results.dataset(draw, target.layout.variables, {"tables": describe_tables(target)})


def with_mean(mean):
    @ppl.model
    def model(d):
        ppl.observe("y", dist.Normal(mean(d, ppl.assume("u", dist.Normal(0, 1), shape=3)), 1), d["y"])

    return model


def expected(model, fit, **options):
    return ppl.expected_outcomes(model, fit, seed=1, **options).predictions["y"].values[0, 0]


ACROSS_ROWS = {
    "mean": lambda d, u: u[1] * (d.x - d.x.mean()),
    "mean of integers": lambda d, u: u[1] * (d.t - np.mean(d.t)),
    "frame": lambda d, u: (d[["x", "t"]] - d[["x", "t"]].mean()) @ u[:2],
    "max": lambda d, u: u[1] * (d.x / d.x.max()),
    "min": lambda d, u: u[1] * (d.day - d.day.min()).dt.days,
    "in JAX": lambda d, u: u[1] * d.x - jnp.mean(u[1] * d.x),
    "sd": lambda d, u: u[1] * d.x / (1 + np.std(d.x.to_numpy())),
    "medians": lambda d, u: u[1] * ((d.x > d.x.median()) & (d.t > d.t.median())),
    "winsorised": lambda d, u: u[1] * np.minimum(d.x, np.quantile(d.x, 0.9)),
    "first": lambda d, u: u[1] * (d.x - d.x.iloc[0]),
    "rank": lambda d, u: u[1] * d.x.rank(),
    "cut": lambda d, u: u[pd.cut(d.x, 3).codes],
    "group mean": lambda d, u: u[1] * (d.t - d.groupby("k")["t"].transform("mean")),
    "group size": lambda d, u: u[1] * d.groupby("g")["x"].transform("size"),
    "share": lambda d, u: u[1] * ((d.g == "a") - (d.g == "a").mean()),
    "length": lambda d, u: u[1] * (1 + np.arange(len(d))) / len(d),
    "lag and mean": lambda d, u: u[1] * d.x.shift(fill_value=0) + d.x.mean(),
    "sorted and mean": lambda d, u: u[1] * (d.sort_values("t").x - d.x.mean()).to_numpy(),
    "factorize": lambda d, u: u[pd.factorize(d.g)[0]],
    "factorize and sum": lambda d, u: u[pd.factorize(d.k)[0]] + d.x.cumsum(),
    "Categorical": lambda d, u: u[pd.Categorical(d.g).codes],
    "unique": lambda d, u: u[np.unique(d.k, return_inverse=True)[1]],
    "unique of a Categorical": lambda d, u: u[np.unique(d.c, return_inverse=True)[1]],
}
BY_ROW = {
    "plain": lambda d, u: u[0] + u[1] * np.log(d.x) + u[d.k] * (d.g == "a") + u[d.c] * d.day.dt.day,
    "looked up": lambda d, u: u[d.g.map({"a": 0, "b": 1, "c": 2})] + U[d.k],
    "fixed bins": lambda d, u: u[pd.cut(d.x, [0, 3, 6, 10]).codes],
    "made in the model": lambda d, u: (u - u.mean())[d.g.astype("category")],
}
CAUSAL = {
    "lag": lambda d, u: u[1] * d.x.shift(fill_value=0) + u[d.k.shift(fill_value=0)],
    "rolled": lambda d, u: u[1] * np.roll(d.x, 1),
    "difference": lambda d, u: u[1] * np.diff(d.t, prepend=0),
    "running sum": lambda d, u: jnp.cumsum(u[d.k] * d.x.to_numpy()) + d.t.cummax().to_numpy(),
    "within groups": lambda d, u: u[1] * (d.groupby("g")["x"].cumsum() + d.groupby("k")["t"].shift(fill_value=0)),
    "filter": lambda d, u: u[1] * d.t.ewm(alpha=0.001).mean(),
    "switches": lambda d, u: u[1] * (d.g != d.g.shift(fill_value="a")),
    "sorted": lambda d, u: u[1] * d.sort_values("t").x.cumsum().to_numpy(),
}


def mostly_integration(cases, *quick):
    return [case if case in quick else pytest.param(case, marks=pytest.mark.integration) for case in cases]


@pytest.mark.parametrize("name", mostly_integration(ACROSS_ROWS, "max", "group mean", "factorize", "unique"))
def test_what_is_taken_across_rows_is_refused_on_new_rows_only(name):
    model = with_mean(ACROSS_ROWS[name])
    fit = fit_of(model(DATA), u=U)
    for new in NEW.values():
        with pytest.raises(ppl.ModelError, match=REFUSAL):
            expected(model(new.drop(columns="y")), fit)


@pytest.mark.parametrize("name", mostly_integration(BY_ROW | CAUSAL, "difference", "within groups", "filter"))
def test_rows_and_their_past_are_predicted(name):
    mean = (BY_ROW | CAUSAL)[name]
    model = with_mean(mean)
    fit = fit_of(model(DATA), u=U)
    rows = [17, 4, 8]
    right = expected(model(DATA), fit)[rows] if name in BY_ROW else mean(DATA.iloc[rows], U)
    np.testing.assert_allclose(expected(model(DATA.iloc[rows]), fit), right)
    for new in NEW.values():
        expected(model(new), fit)


@ppl.model
def centred(x, y=None):
    a, b = ppl.assume("a", dist.Flat()), ppl.assume("b", dist.Flat())
    z = x - x.mean()
    ppl.observe("y", dist.Normal(a + b * z, 1), y)


X = np.arange(20.0)


@pytest.fixture(scope="module")
def mode():
    return ppl.maximum_likelihood(centred(X, 2 * X))


@pytest.mark.parametrize("routine", ROUTINES)
@pytest.mark.parametrize("held_in", mostly_integration([np.array, pl.Series, list], np.array))
def test_every_routine_names_the_line(mode, routine, held_in):
    with pytest.raises(ppl.ModelError, match=r"(?s)recompute=True.*z = x - x.mean\(\)"):
        routine(centred(held_in(X[-3:]), 2 * X[-3:]), mode)
    routine(centred(held_in(X[-3:]), 2 * X[-3:]), mode, recompute=True)
    routine(centred(held_in(X), X), mode)


def test_the_fitted_rows_are_predicted_and_recompute_takes_the_new_mean(mode):
    np.testing.assert_allclose(expected(centred(X), mode), 2 * X, atol=1e-6)
    np.testing.assert_allclose(expected(centred(X[-3:]), mode, recompute=True), [17, 19, 21], atol=1e-6)
    with pytest.raises(ppl.ModelError, match=REFUSAL):
        expected(centred(X + 1), mode)


def test_a_fit_with_no_fingerprints_predicts_and_warns(mode):
    older = mode._dataset.assign_attrs(tables=json.dumps({"made in the model": {}}))
    with pytest.warns(UserWarning, match="(?s)does not record its data.*x.mean"):
        np.testing.assert_allclose(expected(centred(X), older), 2 * X, atol=1e-6)


@pytest.mark.integration
def test_a_fit_knows_its_data_in_another_process(tmp_path):
    model = with_mean(lambda d, u: u[pd.factorize(d.g)[0]] + d.x.mean() + d.day.dt.day.max())
    ppl.laplace(model(DATA), draws=5, seed=1).to_netcdf(str(tmp_path / "fit.nc"))
    (tmp_path / "models").write_bytes(pickle.dumps([model(DATA.drop(columns="y")), model(NEW["some"])]))
    script = """if True:
        import pickle, arviz, ppl, pytest
        (same, new), fit = pickle.load(open("models", "rb")), arviz.from_netcdf("fit.nc")
        ppl.posterior_predictive(same, fit)
        pytest.raises(ppl.ModelError, ppl.posterior_predictive, new, fit).match("recompute")
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_a_fit_holds_no_rows():
    def record(rows):
        data = pd.DataFrame({"x": np.arange(rows) + 0.125, "name": [f"Ann{row}" for row in range(rows)], "y": 0.0})
        return describe_tables(Target(with_mean(lambda d, u: d.x)(data), adtype=ppl.AutoReverse(), backend="jax"))

    assert "Ann" not in record(5) and ".125" not in record(5) and len(record(5000)) < len(record(5)) + 30


def test_any_column_has_a_fingerprint_that_tells_it_from_another():
    arrow = [
        [[1], [2]],
        [{"a": 1}, {"a": 2}],
        [date(2020, 1, 1), date(2020, 1, 2)],
        [Decimal(1), Decimal(2)],
        [1, None],
    ]
    columns = [
        *(pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values))) for values in arrow),
        *map(pd.Series, [[[1], {}], [1, "a"], [1j, 2j], [b"a", b"b"], [None, "a"], pd.array([True, None])]),
        pd.Series(pd.date_range("2020", periods=2, tz="Europe/Oslo")),
        pd.Series(pd.period_range("2020", periods=2, freq="M")),
        pd.Series(pd.cut([1, 2], 2)),
        pd.Series(pd.arrays.SparseArray([1.0, np.nan])),
        np.array(["1000-01-01", "NaT"], "M8[D]"),
        np.array([1, 2], "m8[h]"),
        np.array([(1, 2.0), (3, 4.0)], "i8,f8"),
        np.arange(200).reshape(2, 10, 10),
    ]
    bind = ppl.model(lambda data, empty: None)
    for column in columns:
        one, other = (fingerprints_in(bind(data, np.zeros((2, 0)))) for data in (column, column[::-1]))
        assert json.dumps(one) != json.dumps(other)


@pytest.mark.integration
def test_time_may_count_from_a_start_that_is_the_fits():
    model = with_mean(lambda d, u: u[1] * (d.t - d.t.iloc[0]))
    np.testing.assert_array_equal(expected(model(DATA.iloc[[0, 9, 5]]), fit_of(model(DATA), u=U)), [0, 90, 50])


def test_statistics_of_unchanged_columns_are_the_fits():
    model = with_mean(lambda d, u: u[1] * (d.x - d.x.mean()) + u[2] * d.k)
    fit = fit_of(model(DATA), u=U)
    np.testing.assert_allclose(expected(model(DATA.assign(k=1)), fit), 10 * (DATA.x - DATA.x.mean()) + 25)
    with pytest.raises(ppl.ModelError, match=REFUSAL):
        expected(model(DATA.assign(x=1.0)), fit)


@pytest.mark.parametrize("held_in", mostly_integration([np.array, list], np.array))
@pytest.mark.parametrize(
    "codes, right",
    [
        (lambda g: pd.factorize(np.array(g))[0], "abcb"),
        (lambda g: np.unique(g, return_inverse=True)[1], "cbab"),
        (lambda g: pd.get_dummies(np.array(g)).to_numpy().argmax(1), "cbab"),
    ],
)
def test_codes_are_accepted_where_they_are_the_fits(codes, right, held_in):
    @ppl.model
    def model(g, y=None):
        index = codes(g)
        ppl.observe("y", dist.Normal(ppl.assume("u", dist.Normal(0, 1), shape=index.max() + 1)[index], 1), y)

    fit = fit_of(model(held_in(list("abc")), U), u=U)
    np.testing.assert_array_equal(expected(model(held_in(list(right))), fit), U[[ord(g) - 97 for g in right]])
    with pytest.raises(ppl.ModelError, match="recompute=True.\n.*: .lambda g"):
        expected(model(held_in(list("bcd"))), fit)


def test_dummies_of_as_many_other_labels_are_refused():
    model = with_mean(lambda d, u: pd.get_dummies(d.g).to_numpy() @ u)
    fit = fit_of(model(DATA), u=U)
    np.testing.assert_array_equal(expected(model(NEW["some"].assign(g=list("cab"))), fit), [25, 1, 10])
    with pytest.raises(ppl.ModelError, match=REFUSAL):
        expected(model(NEW["some"].assign(g=list("cdb"))), fit)


@pytest.mark.integration
def test_codes_that_come_with_their_labels_are_matched():
    @ppl.model
    def by_dims(g, y=None):
        codes, labels = pd.factorize(g)
        ppl.observe("y", dist.Normal(ppl.assume("u", dist.Normal(0, 1), dims={"g": labels})[codes], 1), y)

    @ppl.model
    def by_columns(g, y=None):
        x = pd.get_dummies(g.to_pandas())[list(g.unique())]
        ppl.observe("y", dist.NormalGLM(x, 0.0, ppl.assume("u", dist.Normal(0, 1), shape=x.shape[1]), 1.0), y)

    for model in (by_dims, by_columns):
        fit = fit_of(model(pd.Series(list("abc")), U), u=U)
        np.testing.assert_array_equal(expected(model(pd.Series(list("cbab"))), fit), [25, 10, 1, 10])
    fit = fit_of(by_dims(pd.Series(list("abc")), U), u=U)
    np.testing.assert_array_equal(expected(by_dims(pd.Series(list("czb"))), fit, new_levels="sample")[::2], [25, 10])


@pytest.mark.parametrize(
    "fitted, new, count",
    [
        pytest.param(
            pd.Categorical(list("abc")),
            pd.Categorical(list("cz")),
            lambda g: len(g.cat.categories),
            marks=pytest.mark.integration,
        ),
        ([0, 1, 2], [2, 3], lambda g: g.max() + 1),
    ],
)
def test_a_new_level_may_not_move_the_fitted_ones(fitted, new, count):
    @ppl.model
    def model(g, effects, y=None):
        u = ppl.assume("u", dist.Normal(0, 1), shape=count(g))
        ppl.deterministic("spread", u.std())
        ppl.observe("y", dist.Normal(effects(u)[g], 1), y)

    fit = fit_of(model(fitted, jnp.cumsum, U), u=U)
    assert expected(model(new, jnp.cumsum), fit, new_levels="sample")[0] == 36
    ppl.posterior_predictive(model(new, jnp.cumsum), fit, new_levels="sample")
    assert expected(model(new[:1], lambda u: u - u.mean()), fit, new_levels="sample") == 13
    with pytest.raises(ppl.ModelError, match="a new level changes"):
        expected(model(new, lambda u: u - u.mean()), fit, new_levels="sample")


@pytest.mark.parametrize("key", ["c", "k"])
@pytest.mark.integration
def test_a_covariate_of_the_groups_is_its_own_group_mean(key):
    data = DATA[[key, "x", "y"]].assign(z=U[DATA.k] / 4, private=DATA.k % 2)
    means = {
        "own": lambda d, u: u[d[key]] + d.groupby(key, observed=True)[["z", "private"]].transform("mean") @ u[:2],
        "own first": lambda d, u: u[d[key]] + d.groupby(key, observed=True).z.transform("first"),
        "scaled": lambda d, u: u[d[key]] + d.z / d.z.max(),
        "beside another": lambda d, u: u[d[key]] + d.groupby(key, observed=True)[["z", "x"]].transform("mean") @ u[:2],
    }
    for name, mean in means.items():
        model = with_mean(mean)
        fit = fit_of(model(data), u=U)
        for rows in ([4], [17, 4, 8, 0]):
            with nullcontext() if name.startswith("own") else pytest.raises(ppl.ModelError, match=REFUSAL):
                np.testing.assert_allclose(expected(model(data.iloc[rows]), fit), expected(model(data), fit)[rows])


@pytest.mark.integration
def test_a_table_of_groups():
    @ppl.model
    def model(g, z, standardise, y=None):
        u = ppl.assume("u", dist.Normal(0, 1), shape=len(z))
        level = u - u.mean() + (z - z.mean() if standardise else z)
        ppl.observe("y", dist.Normal(level[g], 1), y)

    z = np.array([1.0, 2, 6])
    fit = fit_of(model(DATA.k, z, True, DATA.y), u=U)
    np.testing.assert_allclose(expected(model([2, 0, 1], z, True), fit), [16, -13, -3])
    np.testing.assert_allclose(expected(model([2, 0], z + 1, False), fit), [20, -9])
    with pytest.raises(ppl.ModelError, match=REFUSAL):
        expected(model([2, 0], z + 1, True), fit)


@pytest.mark.parametrize(
    "total",
    [
        lambda parts, owner, n: jax.ops.segment_sum(parts, owner, n),
        lambda parts, owner, n: parts.groupby(owner).sum().to_numpy(),
    ],
)
@pytest.mark.integration
def test_an_outcome_may_sum_the_rows_of_another_table(total):
    @ppl.model
    def model(parts, y):
        b = ppl.assume("b", dist.Normal(0, 1))
        ppl.observe("y", dist.Normal(b * total(parts.x, parts.k, len(y)), 1), y)
        ppl.observe("all", dist.Normal(b * parts.x.sum(), 1), 0.0)

    fit = fit_of(model(DATA, U), b=2)
    for parts in (DATA[:7], DATA.iloc[[0, 3]], DATA.assign(x=DATA.t / 2)):
        right = 2 * parts.groupby("k").x.sum()
        np.testing.assert_allclose(expected(model(parts, np.zeros(len(right))), fit), right)


@pytest.mark.integration
def test_ragged_rows_may_be_given_by_their_offsets():
    @ppl.model
    def model(values, starts, y=None):
        ppl.observe("y", dist.Normal(ppl.assume("b", dist.Normal(0, 1)) * np.add.reduceat(values, starts), 1), y)

    fit = fit_of(model(X, [0, 5, 10], U), b=2)
    np.testing.assert_allclose(expected(model(X[:7], [0, 2, 3, 5]), fit), [2, 4, 14, 22])


@pytest.mark.integration
def test_a_forecast_may_read_the_end_of_its_history():
    @ppl.model
    def model(history, steps, y=None):
        ppl.observe("y", dist.Normal(history[-1] * ppl.assume("b", dist.Normal(0, 1)) ** steps, 1), y)

    fit = fit_of(model(X, np.arange(3), U), b=2)
    np.testing.assert_allclose(expected(model(X[:6], np.arange(3)), fit), [5, 10, 20])


@pytest.mark.parametrize("centre", [False, True])
@pytest.mark.parametrize("form", ["counted", "a site for each row", "sparse", "submodel", "imputed"])
@pytest.mark.integration
def test_other_ways_to_write_a_model(form, centre):
    @ppl.model
    def model(x, n):
        b = ppl.assume("b", dist.Normal(0, 1))
        x = ppl.impute("x", dist.Normal(0, 1), x) if form == "imputed" else x @ np.ones(1) if form == "sparse" else x
        mean = b * (x - centre * x.mean()) + (np.zeros(n) if form == "counted" else 0)
        for row in range(len(x)) if form == "a site for each row" else [slice(None)]:
            ppl.observe(f"y{row}", dist.Normal(mean[row], 1), 0.0 * mean[row])

    def bound(x):
        if form == "submodel":
            return ppl.model(lambda inner: inner())(model(x, len(x)))
        return model(scipy.sparse.csr_array(x[:, None]) if form == "sparse" else x, len(x))

    fit, new = fit_of(bound(X), b=2), np.array([3.0, np.nan if form == "imputed" else 4, 9, 11])
    with pytest.raises(ppl.ModelError, match="x.mean") if centre else nullcontext():
        ppl.expected_outcomes(bound(new), fit)


@pytest.mark.integration
def test_priors_and_summaries_may_read_all_the_rows_but_a_scored_outcome_may_not():
    @ppl.model
    def model(x, y):
        mean = ppl.assume("b", dist.Normal(y.mean(), y.std() / x.std())) * x
        ppl.deterministic("average", mean.mean())
        ppl.observe("y", dist.Normal(mean, 1), y / y.max())

    fit = fit_of(model(X, X), b=2)
    assert ppl.posterior_predictive(model(X[1:4], U), fit).posterior_predictive["average"] == 4
    with pytest.raises(ppl.ModelError, match=REFUSAL):
        ppl.pointwise_log_likelihood(model(X[1:4], U), fit)


@pytest.mark.integration
def test_large_data_are_checked_on_a_sample_that_has_the_rare_rows():
    lengths = []

    def filled(d, u):
        lengths.append(len(d))
        return u[1] * d.x.fillna(d.x.mean())

    model, large = with_mean(filled), pd.DataFrame({"x": RANDOM.normal(size=50_000), "y": 0.0})
    fit = fit_of(model(DATA[["x", "y"]]), u=U)
    lengths.clear()
    expected(model(large), fit)
    assert lengths.count(50_000) == 2 and sum(lengths) < 105_000  # one run finds the shapes, and one predicts
    with pytest.raises(ppl.ModelError, match=REFUSAL):
        expected(model(large.assign(x=large.x.where(large.index != 31_234))), fit)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 20))])
def test_any_rows_get_the_fits_answer_or_a_refusal(seed):
    random, means = np.random.default_rng(seed), list((ACROSS_ROWS | BY_ROW).items())
    for choice in random.choice(len(means), 3, replace=False):
        (name, mean), rows = means[choice], random.choice(len(DATA), 3, replace=False)
        model = with_mean(mean)
        fit = fit_of(model(DATA), u=U)
        whole = expected(model(DATA.drop(columns="y")), fit)
        with suppress(ppl.ModelError) if name in ACROSS_ROWS else nullcontext():
            np.testing.assert_allclose(expected(model(DATA.iloc[rows]), fit), whole[rows], err_msg=name)


@pytest.mark.parametrize("new", [19.0, range(17, 20), (17.0, 18.0, 19.0), DATA[["x", "t"]].iloc[8]])
def test_new_rows_need_not_be_an_array(new):
    @ppl.model
    def model(d, centres):
        x = np.asarray(d["x"] if hasattr(d, "loc") else d)
        ppl.observe("y", dist.Normal(ppl.assume("b", dist.Normal()) * (x - centres * np.mean(x)), 1), np.zeros(x.shape))

    fitted = DATA[["x", "t"]] if hasattr(new, "loc") else np.arange(20.0)
    with pytest.raises(ppl.ModelError, match=REFUSAL):
        expected(model(new, True), fit_of(model(fitted, True), b=2))
    found = expected(model(new, False), fit_of(model(fitted, False), b=2))
    np.testing.assert_allclose(found, 2 * np.asarray(new["x"] if hasattr(new, "loc") else new))


@pytest.mark.parametrize(
    "since",
    [lambda d: d.year - d.year.iloc[0], lambda d: d.x - d.groupby("g").x.transform("first")],
    ids=["beside an unused grouping", "within groups"],
)
def test_a_first_value_is_not_taken_afresh(since):
    data, model = DATA.assign(year=DATA.t // 3, wave=(DATA.t // 3).astype(str)), with_mean(lambda d, u: u[1] * since(d))
    with pytest.raises(ppl.ModelError, match=REFUSAL):
        expected(model(data[-6:]), fit_of(model(data), u=U))
