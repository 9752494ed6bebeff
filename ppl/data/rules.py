"""Where pandas' answer would mislead a model: rows that do not line up, missing values, and absent columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ppl.data.labels import Absence, Origin, columns_of, origin_of, require_aligned
from ppl.data.operands import for_numpy
from ppl.errors import DataError
from ppl.messages.wording import row_number


def require_present(table: Any) -> None:
    """A comparison would turn a missing value into False."""
    missing = np.atleast_2d(table._origin.pandas.isna().to_numpy().T)
    for j in np.flatnonzero(missing.any(axis=1)):
        if (column := columns_of(table)[j]).absent:
            column.absent.hidden = True
        else:
            raise DataError(
                f"column {column.name!r} is missing at row {row_number(missing[j].argmax())}, where a comparison has "
                "no answer. Drop such rows, or say what they mean with .fillna(...) first."
            )


def paired(left: Any, right: Any) -> list[Any]:
    """Two operands, ready for pandas. Where their labels differ, it would reorder the result or pad it with NaN.

    So one that has a single row or column, or other columns than the other, gives up its labels.
    """
    if not ((first := origin_of(left)) and (second := origin_of(right))):
        return [left, right]
    if left.ndim != right.ndim:
        frame, series = (first.pandas, second.pandas) if left.ndim == 2 else (second.pandas, first.pandas)
        if frame.columns.equals(series.index):
            return [left, right]
        if len(frame) != len(series) == frame.shape[1] and not frame.columns.isin(series.index).any():
            return [for_numpy(value) if value.ndim == 1 else value for value in (left, right)]
        raise DataError(
            "pandas pairs a Series with a frame's columns, and this Series has other labels. For one value per row "
            "write frame.mul(series, axis=0), or .add, .sub or .div; to go by position, take series.to_numpy()."
        )
    require_aligned("one operand", left, "the other", right)
    if left.shape != right.shape:
        if not all(a == b or 1 in (a, b) for a, b in zip(left.shape, right.shape, strict=True)):
            raise DataError(f"Tables of shapes {left.shape} and {right.shape} do not pair up. Align them with .loc.")
        return [for_numpy(left), right] if np.size(left) < np.size(right) else [left, for_numpy(right)]
    if left.ndim == 1 or (names := first.pandas.columns).equals(others := second.pandas.columns):
        return [left, right]
    if set(names) == set(others):
        raise DataError(f"The columns {list(names)} and {list(others)} are in different orders. Reorder one.")
    return [left, for_numpy(right)]


def with_absences(result: Any, sources: Sequence[Origin], mixes_columns: bool) -> tuple[Any, dict[Any, Absence]]:
    """What comes of a column that the new data lack is unknown too, though .fillna or .isin would hide that."""
    by_name = {name: absence for source in sources for name, absence in source.absent.items()}
    if not by_name:
        return result, {}
    of_series = [absence for source in sources if source.pandas.ndim == 1 for absence in source.absent.values()]
    if not isinstance(result, pd.Series | pd.DataFrame):
        for absence in of_series if isinstance(result, np.ndarray | np.generic) else ():
            absence.hidden |= not np.any(pd.isna(result))
        return result, {}
    if result.ndim == 1:
        across = mixes_columns and result.name is None and result.index.equals(sources[0].pandas.index)
        if (
            found := [by_name[result.name]]
            if result.name in by_name
            else [*(by_name.values() if across else of_series)]
        ):
            return _unknown(result, found[0]), {result.name: found[0]}
        return result, {}
    result = result.copy(deep=False)
    for j, name in enumerate(result.columns):
        if name in by_name:
            result.isetitem(j, _unknown(result.iloc[:, j], by_name[name]).array)
    return result, {name: by_name[name] for name in result.columns if name in by_name}


def _unknown(series: pd.Series, absence: Absence) -> pd.Series:
    absence.hidden |= series.dtype != float  # it cannot hold NaN
    return series * np.nan if series.dtype == float else series
