"""Where pandas' answer would mislead a model: labels or positions, booleans, missing values, and absent columns."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ppl.data.array import is_traced
from ppl.data.labels import Absence, Origin, columns_of, require_aligned
from ppl.data.operands import Tabular, is_categorical
from ppl.errors import DataError
from ppl.messages.wording import row_number

LABELS_OR_CODES = "Take its codes with .cat.codes, or its labels with .astype(float) or .to_numpy()."
LOGICAL = ("and", "or", "xor", "invert", "logical", "bitwise")
_FINE_ON_BOOLEANS = (*LOGICAL, "is", "mul", "max", "min", "abs")


def require_present(table: Tabular) -> None:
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


def require_unambiguous(table: Tabular, key: Any) -> None:
    """In `table[key]` a number is a label to pandas and a position to NumPy, so it is taken only where those agree."""
    index, is_series = table._origin.pandas.index, table.ndim == 1
    if is_categorical(key):
        labels = key._origin.pandas.cat.categories
        is_clear = is_series and not isinstance(index, pd.RangeIndex) and labels.isin(index).all()
    elif isinstance(key, slice):
        is_clear = index.dtype != float  # where pandas 2 takes its ends for labels
    elif isinstance(key, tuple) or key is None or key is ...:
        is_clear = isinstance(key, tuple) and any(isinstance(part, str) for part in key)
    elif (values := key if is_traced(key) else np.asarray(key)).dtype == bool:
        require_aligned("the data", table, "the mask", key)
        is_clear = values.shape == (len(index),) or isinstance(key, Tabular) and key.ndim == 2
    elif values.dtype.kind in "iu":
        is_clear = is_series and index.equals(pd.RangeIndex(len(index)))
        if is_clear and not is_traced(key):
            if is_categorical(table) and not values.ndim:
                raise DataError("g[i] of a Categorical may mean a label or a code. Write g.iloc[i] or g.cat.codes[i].")
            is_clear = values.ndim < 2 and (values >= 0).all()
    else:
        return
    if not is_clear:
        raise DataError(
            "On a table, this index may mean labels or positions. Write x.loc[...] for labels, x.iloc[...] or "
            "np.asarray(x)[...] for positions, and jnp.asarray(x)[...] in a JAX loop. A Categorical's positions are "
            "its .cat.codes."
        )


def require_same_labels(left: Tabular, right: Tabular) -> None:
    """pandas would reorder the result, or pad it with NaN, and a model then pairs it with parameters by position."""
    first, second = left._origin.pandas, right._origin.pandas
    if left.ndim == right.ndim:
        require_aligned("one operand", left, "the other", right)
        if len(first) != len(second):
            raise DataError(
                f"Tables of shapes {left.shape} and {right.shape} do not pair up. Align them with .loc, or broadcast "
                "one as np.asarray(x)."
            )
    if 2 in (left.ndim, right.ndim) and not first.axes[-1].equals(second.axes[-1]):
        raise DataError(
            "pandas pairs a frame's columns with the other operand's labels, which differ or are in another order. "
            "Select them in order, as by other[frame.columns], or take np.asarray(other) to go by position. For one "
            "value per row write frame.mul(series, axis=0), or .add, .sub or .div."
        )


def require_no_boolean_arithmetic(name: str, operands: Sequence[Any]) -> None:
    """To pandas `-dummies` is a logical not, a sum or product of them a logical or, and their exp a float16."""
    if not name.startswith(_FINE_ON_BOOLEANS) and any(isinstance(v, Tabular) and v.ndim == 2 for v in operands):
        types = (v._origin.pandas.dtypes if isinstance(v, Tabular) else np.asarray(v).dtype for v in operands)
        if all(np.dtype(bool) in list(np.ravel(dtypes)) for dtypes in types):
            raise DataError("Here pandas would not count a frame's booleans as 0 and 1. Take .astype(float) first.")


def with_absences(result: Any, sources: Sequence[Origin], mixes_columns: bool) -> tuple[Any, dict[Hashable, Absence]]:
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
        found = [by_name[result.name]] if result.name in by_name else [*(by_name.values() if across else of_series)]
        if found:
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
