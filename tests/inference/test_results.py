import datetime
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ppl
from ppl import distributions as dist
from ppl.inference import results
from ppl.inference.arviz_versions import arviz, assemble
from ppl.modelling.variables import Variable

DAYS = np.array(["2020-03-02", "2020-03-01"], "datetime64[ns]")
HOURS = np.array([1, 36], "timedelta64[h]").astype("timedelta64[ns]")
CASES = {  # the labels, and what is stored
    "text": (["b", "é", ""], ["b", "é", ""]),
    "integers": ([3, np.int64(2**60 + 1)], [3, 2**60 + 1]),
    "numbers": ([1, 2.5, np.nan], [1, 2.5, np.nan]),
    "booleans": ([True, False], [True, False]),
    "huge_integers": ([1, 2**70], ["1", str(2**70)]),
    "integers_that_a_float_would_round": ([0.5, 2**60 + 1], ["0.5", str(2**60 + 1)]),
    "intervals": (pd.cut([5, 30], [0, 18, 65]).categories, ["(0, 18]", "(18, 65]"]),
    "timestamps": (pd.DatetimeIndex(DAYS).as_unit("s"), DAYS),
    "nanoseconds": (pd.DatetimeIndex(DAYS + [0, 1]), DAYS + [0, 1]),
    "dates": ([datetime.date(2020, 3, 2), datetime.date(2020, 3, 1)], DAYS),
    "kinds_of_date": ([datetime.datetime(2020, 3, 2), np.datetime64("2020-03-01")], DAYS),
    "missing_date": ([pd.Timestamp(DAYS[0]), pd.NaT], np.array([DAYS[0], "NaT"], DAYS.dtype)),
    "distant_dates": ([datetime.date(1500, 1, 1), datetime.date(9999, 12, 31)], ["1500-01-01", "9999-12-31"]),
    "time_zone": (  # the clocks go back between the two
        pd.date_range("2020-10-25", periods=2, freq="h", tz="UTC").tz_convert("Europe/Paris"),
        ["2020-10-25 02:00:00+02:00", "2020-10-25 02:00:00+01:00"],
    ),
    "periods": (pd.period_range("2020Q1", periods=2, freq="Q"), ["2020Q1", "2020Q2"]),
    "durations": (pd.to_timedelta(["1h", "36h"]), HOURS),
    "multi_index": (pd.MultiIndex.from_product([["north"], [1, 2]]), ["('north', 1)", "('north', 2)"]),
    "other_tuples": ([(np.str_("a"), np.int64(1)), ("b", pd.Timestamp(DAYS[0]))], ["('a', 1)", "('b', 2020-03-02)"]),
    "mixed": ([10, "none", None, datetime.date(2020, 3, 1)], ["10", "none", "None", "2020-03-01"]),
    "mixed_and_alike": ([1, "1"], ["1", "'1'"]),
}


def reloaded(fit, folder):
    fit.to_netcdf(path := str(folder / "fit.nc"))
    return arviz().from_netcdf(path)


def assert_same(found, expected):
    np.testing.assert_array_equal(found, np.asarray(expected), strict=True)


@pytest.mark.parametrize("name", CASES)
def test_labels_come_back_from_a_file_as_they_were_stored(name, tmp_path):
    labels, expected = CASES[name]
    assert_same(results.as_coordinate(labels), expected)
    variable = Variable("v", "assume", None, shape=(len(labels),), dims=(name,), coords={name: list(labels)})
    fit = assemble({"posterior": results.dataset({"v": np.zeros((1, 1, len(labels)))}, {"v": variable})})
    for posterior in (fit.posterior, reloaded(fit, tmp_path).posterior):
        np.testing.assert_array_equal(posterior[name].values, expected)
        assert_same(results.as_coordinate(posterior[name].values), expected)


AXES = ("intervals", "timestamps", "dates", "time_zone", "periods", "multi_index")


@ppl.model
def labelled():
    effects = ppl.assume("effects", dist.Normal(0, 1), dims={AXES[0]: CASES[AXES[0]][0]})
    for name in AXES:
        ppl.deterministic(f"by_{name}", effects, dims={name: CASES[name][0]})
    ppl.observe("y", dist.Normal(effects, 1), np.array([1.0, 2.0]))


MODEL = labelled()
ROUTINES = {
    "sample": lambda: ppl.sample(MODEL, draws=10, warmup=10, chains=1, seed=1),
    "laplace": lambda: ppl.laplace(MODEL, draws=10, seed=1),
    "mode": lambda: ppl.posterior_predictive(
        MODEL, pickle.loads(pickle.dumps(ppl.maximum_a_posteriori(MODEL))), seed=1
    ),
}


def test_a_mode_pickles_alike_before_and_after_it_is_read():
    unread = pickle.dumps(mode := ppl.maximum_a_posteriori(MODEL))
    np.testing.assert_allclose(mode.cov, np.eye(2) / 2, atol=1e-12)
    np.testing.assert_allclose(mode._dataset["effects"].sel(intervals="(18, 65]"), 1)
    for twin in (pickle.loads(unread), pickle.loads(pickle.dumps(mode)), replace(mode, notes=())):
        pd.testing.assert_frame_equal(twin.cov, mode.cov)
        assert twin._dataset.identical(mode._dataset)


@pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")
@pytest.mark.parametrize("routine", ROUTINES)
def test_each_routines_result_saves_and_reloads(routine, tmp_path):
    fit = ROUTINES[routine]()
    saved = reloaded(fit, tmp_path)
    effects = fit.posterior["effects"].values
    np.testing.assert_array_equal(saved.posterior["effects"].sel(intervals="(18, 65]"), effects[..., 1])
    derived = saved.posterior_predictive if routine == "mode" else saved.posterior
    for name in AXES:
        np.testing.assert_array_equal(derived[f"by_{name}"].sel({name: CASES[name][1][1]}), effects[..., 1])
