"""A Polars column means what the same values mean in pandas."""

from datetime import date, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ppl
from ppl import distributions as dist

TIMES = pd.Series(pd.date_range("2021-03-12", periods=96, freq="h", tz="America/New_York"))  # the clocks change
NESTED = {
    "struct": pl.Series([{"u": 1, "v": "a"}, {"u": 2, "v": "b"}, None]),
    "array": pl.Series([[1, 2], [3, 4], [5, 6]], dtype=pl.Array(pl.Int64, 2)),
    "list": pl.Series([[1], [2, 3], []]),
}
PLAIN = {
    "zoned": ([TIMES[0], None, TIMES[95]], pl.Datetime("ms", "America/New_York")),
    "naive": ([pd.Timestamp("2021-03-14 02:30"), None], pl.Datetime("ns")),
    "duration": ([timedelta(hours=30), None], pl.Duration("ms")),
    "time": ([time(18, 30), None], pl.Time),
    "wide": ([3, -4], pl.Int128),
    "wider than NumPy": ([2**100 + 1, -(2**100)], pl.Int128),
    "below NumPy's": ([1, -(2**70) - 1], pl.Int128),
    "unsigned": ([2**64 - 1, 0], pl.UInt64),
    "long, with a gap": ([2**60 + 1, None], pl.Int64),
    "decimal": ([Decimal("1.50"), None], pl.Decimal(5, 2)),
    "boolean": ([True, None], pl.Boolean),
    "bytes": ([b"a", None], pl.Binary),
}


@pytest.mark.parametrize("kind", PLAIN)
def test_values_come_through_as_they_are(kind):
    values, dtype = PLAIN[kind]
    column = pl.Series("c", values, dtype)
    for found in ppl.model(lambda frame, series: (frame["c"].tolist(), series.tolist()))(column.to_frame(), column)():
        assert [None if pd.isna(value) else value for value in found] == values
        assert str(getattr(found[0], "tz", None)) == str(getattr(values[0], "tz", None))


def test_a_date_is_its_midnight():
    assert ppl.model(lambda d: d.dt.day.tolist())(pl.Series([date(2021, 3, 14)]))() == [14]


def test_hours_are_local_in_a_formula():
    y = 10.0 * (TIMES.dt.hour >= 18) + np.tile([-1, 1], 48)
    frame = pl.from_pandas(pd.DataFrame({"t": TIMES, "y": y}))
    fit = ppl.maximum_likelihood(ppl.regression("y ~ I(t.dt.hour >= 18)", frame))
    evening = TIMES.dt.hour >= 18
    assert fit.summary()["estimate"].iloc[1] == pytest.approx(y[evening].mean() - y[~evening].mean())


@ppl.model
def line(frame, name):
    ppl.observe("y", dist.Normal(ppl.assume("b", dist.Normal(0, 1)) * frame[name], 1), frame["y"])


def test_nested_columns_matter_only_where_they_are_used():
    plain = pl.DataFrame({"x": [1.0, 2, 4], "y": [1.0, 3, 2]})
    frame = plain.with_columns(**NESTED, wide=pl.Series([2**100, 0, -(2**100)], dtype=pl.Int128))
    assert ppl.log_joint(line(frame, "x"), {"b": 0.5}) == ppl.log_joint(line(plain, "x"), {"b": 0.5})
    assert str(ppl.regression("y ~ x", frame)) == str(ppl.regression("y ~ x", plain))
    for name in NESTED:
        with pytest.raises(ppl.DataError, match=f"column '{name}' .* is not numeric"):
            ppl.check_model(line(frame, name))
        with pytest.raises(ppl.DataError, match=f"'{name}' holds several values"):
            ppl.regression(f"y ~ {name}", frame)


def test_two_queries_for_the_same_rows_are_refused():
    totals = pl.LazyFrame({"g": [1, 2, 2], "x": [1.0, 2, 3]}).group_by("g").sum()
    pair = ppl.model(lambda first, second: (len(first), len(second)))
    with pytest.raises(ppl.DataError, match=r"first and second .* \.collect\(\) once"):
        pair(totals.select("g"), totals.select("x"))
    assert pair(totals, totals.head(1))() == (2, 1)
