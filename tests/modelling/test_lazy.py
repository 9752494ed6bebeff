"""Dask arguments that come from one table keep their rows paired, with no cluster. tests/density has one."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ppl
from ppl import distributions as dist
from ppl.modelling.lazy import one_graph

pytestmark = pytest.mark.filterwarnings("ignore:There is no distributed.Client")

ROWS = 240
FRAME = pd.DataFrame({"x": np.arange(ROWS) / 8, "g": np.arange(ROWS) % 7, "unused": "text"}).eval("y = 2 * x")
STEPS = {
    "merged": lambda f: f.merge(dd.from_pandas(pd.DataFrame({"g": range(7)}), 3), on="g", broadcast=False),
    "shuffled on disk": lambda f: f.shuffle("g", shuffle_method="disk"),
    "shuffled by tasks": lambda f: f.shuffle("g", shuffle_method="tasks"),
    "sorted": lambda f: f.sort_values("g"),
    "permuted": lambda f: f.map_partitions(lambda part: part.sample(frac=1, ignore_index=True)),
    "filtered": lambda f: f[f["g"] >= 0],
    "assigned": lambda f: f.assign(y=f["x"] * 2),
    "repartitioned": lambda f: f.repartition(npartitions=3),
}
ARGUMENTS = [
    lambda f: (f[["x"]], f["y"]),
    lambda f: (f[["x"]] * 1.0, f["y"].astype(float)),
    lambda f: (f.drop(columns=["y", "g", "unused"]), f.eval("y + 0 * g")),
]

pair = ppl.model(lambda x, y: (np.asarray(x).ravel(), np.asarray(y)))


def chain_of_steps(seed):
    generator, frame = np.random.default_rng(seed), dd.from_pandas(FRAME, 4)
    for step in generator.choice(list(STEPS), 3):
        frame = STEPS[step](frame)
    return ARGUMENTS[seed % len(ARGUMENTS)](frame)


def assert_paired(model):
    x, y = model()
    np.testing.assert_array_equal(y, 2 * x)
    np.testing.assert_array_equal(np.sort(x), FRAME["x"])


@pytest.mark.parametrize("seed", range(9))
def test_columns_stay_paired_after_any_steps(seed):
    assert_paired(pair(*chain_of_steps(seed)))


@pytest.mark.parametrize("step", ["merged", "shuffled on disk", "sorted", "permuted"])
def test_arrays_that_each_make_the_table_again_are_refused(step):
    frame = STEPS[step](dd.from_pandas(FRAME, 4))
    for y in (frame["y"], frame["y"].values):
        with pytest.raises(ppl.DataError, match=r"x is an array .* \.persist\(\)"):
            pair(frame[["x"]].values, y)
    both = frame[["x", "y"]].values
    assert_paired(pair(both[:, 0], both[:, 1]))
    frame = frame.persist()
    assert_paired(pair(frame[["x"]].values, frame["y"]))


def test_arrays_that_are_only_read_from_files_are_taken(tmp_path):
    dd.from_pandas(FRAME, 4).to_parquet(tmp_path / "parquet")
    dd.from_pandas(FRAME, 4).to_csv(tmp_path / "*.csv")
    for frame in (dd.read_parquet(tmp_path / "parquet"), dd.read_csv(tmp_path / "*.csv")):
        assert_paired(pair(frame[["x"]].values, frame["y"].values))
        assert_paired(pair(frame[["x"]].values, frame["y"]))


def test_a_random_array_is_drawn_once_also_inside_xarray_and_a_dict():
    drawn = da.from_delayed(dask.delayed(np.random.default_rng)(None).permutation(FRAME["x"].values), (ROWS,), float)
    assert_paired(pair(drawn, 2 * drawn))
    assert_paired(ppl.model(lambda d: pair(**d)())({"x": xr.DataArray(drawn), "y": xr.DataArray(2 * drawn)}))


def test_columns_that_no_argument_uses_are_not_read(tmp_path):
    FRAME.to_parquet(tmp_path / "rows.parquet")
    frame = dd.read_parquet(tmp_path / "rows.parquet")
    graph, _ = one_graph({"x": frame[["x"]], "y": frame["y"].astype(int)})
    steps = dask.get(graph, list(graph))
    assert {name for step in steps if step.ndim == 2 for name in step.columns} == {"x", "y"}


def test_values_that_would_be_computed_apart_from_the_arguments_are_refused():
    frame = dd.from_pandas(FRAME, 4)
    model = ppl.model(lambda x: ppl.assume("y", dist.Normal(x, 1)))(frame["x"])
    for route in (model.condition, model.fix):
        with pytest.raises(ppl.DataError, match=r"\.compute\(\) once"):
            route({"y": frame["y"]})
    with pytest.raises(ppl.DataError, match=r"\.compute\(\) once"):
        ppl.check_model(ppl.model(lambda x: ppl.observe("y", dist.Normal(x, 1), frame["y"]))(frame["x"]))
