"""Bring numbers to NumPy's 64-bit types, with NaN for missing entries, wherever that loses nothing."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from ppl.threads import cut, each

_NUMERIC = {"integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty"}
_BLOCK = 1 << 16  # entries
_WIDE = {np.dtype(kind) for kind in (float, int, bool)}


def is_numeric(values: np.ndarray | pd.Series) -> bool:
    return pd.api.types.infer_dtype(values) in _NUMERIC


def is_sparse(dtype: object) -> bool:
    return isinstance(dtype, pd.SparseDtype) and dtype.subtype.kind in "biuf" and dtype.fill_value == 0


def widened_array(value: Any) -> np.ndarray:
    """A C-ordered copy."""
    if scipy.sparse.issparse(value):
        value = value.toarray()
    if np.ma.is_masked(value):
        value = value.astype(float).filled(np.nan)
    values = np.asarray(value)
    if values.dtype.kind in "Ou" and is_numeric(values.ravel()):
        return numbers_of(pd.Series(values.ravel())).reshape(values.shape).copy()
    return np.array(values, {"f": np.float64, "i": np.int64}.get(values.dtype.kind, values.dtype), order="C")


def widened_table(table: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
    if table.ndim == 1:
        if isinstance(table.dtype, pd.CategoricalDtype) or table.dtype in _WIDE or not is_numeric(table):
            return table
        values, kind = numbers_of(table), pd.api.types.infer_dtype(table)
        is_long = kind == "integer" and values.dtype == float and (np.abs(values) >= 2**53).any()
        # As floats, long ids would merge, and booleans would lose `~` and `&`.
        return table if is_long or (kind == "boolean" and table.hasnans) else like(table, values)
    if not set(table.dtypes) <= _WIDE:
        table = table.copy(deep=False)
        for j in (j for j, dtype in enumerate(table.dtypes) if dtype not in _WIDE and not is_sparse(dtype)):
            table.isetitem(j, widened_table(table.iloc[:, j]).array)
    return table


def numbers_of(series: pd.Series) -> np.ndarray:
    """A Categorical gives its codes, and a column that is not numeric gives NaN."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes = series.array.codes.astype(np.int64)
        return np.where(is_missing, np.nan, codes) if (is_missing := codes < 0).any() else codes
    kind = pd.api.types.infer_dtype(series)
    if kind not in _NUMERIC:
        return np.full(len(series), np.nan)
    if kind == "boolean" and not series.hasnans:
        return series.to_numpy(bool)
    for wide in (np.iinfo(np.int64), np.iinfo(np.uint64)) if kind == "integer" and not series.hasnans else ():
        if not len(series) or wide.min <= int(series.min()) <= int(series.max()) <= wide.max:
            return series.to_numpy(wide.dtype)
    return series.to_numpy(np.float64, na_value=np.nan)


def matrix_of(frame: pd.DataFrame) -> np.ndarray:
    """A C-ordered copy, in a type that holds every column."""
    dtypes = set(frame.dtypes)
    if len(dtypes) == 1 and dtypes <= _WIDE:
        return np.array(frame.to_numpy(), order="C")
    matrix = np.empty(frame.shape, np.result_type(*dtypes) if dtypes and dtypes <= _WIDE else float)
    columns = [column.to_numpy() if column.dtype in _WIDE else numbers_of(column) for _, column in frame.items()]
    # A column at a time would go through all of memory each time, and a stride of 2**n would evict itself from cache.
    step = max(2000, _BLOCK // max(1, len(columns))) | 8

    def fill(rows: slice) -> None:
        for part in cut(rows.start, rows.stop, step):
            matrix[part] = np.array([column[part] for column in columns], matrix.dtype).T

    each(fill, cut(0, len(frame) if columns else 0, 16 * step))
    return matrix


def like(table: pd.Series | pd.DataFrame, values: np.ndarray) -> pd.Series | pd.DataFrame:
    """These values, not copied, under that table's labels."""
    if table.ndim == 1:
        return pd.Series(values, table.index, name=table.name, copy=False)
    return pd.DataFrame(values, table.index, table.columns, copy=False)
