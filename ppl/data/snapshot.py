"""Turn data as people hold it into read-only copies."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from decimal import Decimal
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
import pandas as pd
import scipy.sparse

from ppl.data.array import Column, Data

_NUMERIC_OBJECTS = {"integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty"}


def snapshot(value: Any) -> Any:
    """Copy every array-like inside `value` to a frozen `Data`; anything else is passed through."""
    if is_traced(value) or isinstance(value, np.generic | str | bytes | type):
        return value
    if isinstance(value, Data):
        return Data.of(np.array(value), value.fields, value.row_labels).frozen() if value.flags.writeable else value
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, pd.DataFrame):
        return _from_frame([value.iloc[:, j] for j in range(value.shape[1])], len(value), value.index)
    if isinstance(value, pd.Series | pd.Categorical):
        return _from_series(pd.Series(value), getattr(value, "index", None))
    if type(value).__module__.startswith("polars"):
        value = value.collect() if hasattr(value, "collect") else value
        if hasattr(value, "get_columns"):
            return _from_frame([_from_polars(column) for column in value.get_columns()], len(value), None)
        return _from_series(_from_polars(value), None)
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return value
    if hasattr(value, "__array__") or scipy.sparse.issparse(value):
        return Data.of(_widened(value)).frozen()
    if isinstance(value, list) and (numbers := _from_list(value)) is not None:
        return Data.of(numbers).frozen()
    return map_parts(lambda _, part: snapshot(part), value)


def map_parts(function: Callable[[Any, Any], Any], value: Any) -> Any:
    """Rebuild a container from `function(key, part)`. Other values come back as they are."""
    if isinstance(value, Mapping):
        return {key: function(key, part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        parts = [function(i, part) for i, part in enumerate(value)]
        return value._make(parts) if hasattr(value, "_make") else type(value)(parts)
    if isinstance(value, SimpleNamespace) or (dataclasses.is_dataclass(value) and hasattr(value, "__dict__")):
        value = copy.copy(value)
        vars(value).update(map_parts(function, vars(value)))
    return value


def as_array(value: Any) -> Any:
    """An array with its labels, without copying one that is an array already."""
    if isinstance(value, np.ndarray | jax.Array) and not np.ma.isMaskedArray(value) and value.dtype != object:
        return value
    value = snapshot(list(value) if isinstance(value, tuple | range) else value)
    if isinstance(value, list) and is_traced(*jax.tree.leaves(value)):
        return jax.numpy.asarray(value)
    return value if isinstance(value, np.ndarray) else np.asarray(value, object if isinstance(value, list) else None)


def is_traced(*values: Any) -> bool:
    return any(isinstance(value, jax.core.Tracer) for value in values)


def _widened(value: Any) -> np.ndarray:
    """A C-ordered copy in 64 bits, with NaN for missing entries."""
    if scipy.sparse.issparse(value):
        value = value.toarray()
    if np.ma.is_masked(value):
        value = value.astype(float).filled(np.nan)
    values = np.asarray(value)
    if values.dtype == object and pd.api.types.infer_dtype(values.ravel()) in _NUMERIC_OBJECTS:
        return _numbers(pd.Series(values.ravel()))[0].reshape(values.shape).copy()
    dtype = {"f": np.float64, "i": np.int64, "u": np.int64}.get(values.dtype.kind, values.dtype)
    return np.array(values, dtype, order="C")


def _from_list(value: list[Any]) -> np.ndarray | None:
    if not value or isinstance(value[0], int | float | list | tuple | np.generic | np.ndarray | None | type(pd.NA)):
        try:
            values = _widened(value)
        except (ValueError, jax.errors.TracerArrayConversionError):  # ragged, or holds parameters
            return None
        return values if values.dtype.kind in "biuf" else None
    return None


def _numbers(series: pd.Series) -> tuple[np.ndarray, Column]:
    name, dtype = series.name, series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = series.cat.codes.to_numpy(np.int64)
        values = np.where(codes < 0, np.nan, codes) if (codes < 0).any() else codes
        return values, Column(name, values.dtype, tuple(dtype.categories), bool(dtype.ordered))
    inferred = pd.api.types.infer_dtype(series)
    if inferred not in _NUMERIC_OBJECTS:
        return np.full(len(series), np.nan), Column(name, text=series.to_numpy(object, copy=True))
    if inferred in ("integer", "boolean") and not series.hasnans:
        values = series.to_numpy(np.int64 if inferred == "integer" else bool)
    else:
        values = series.to_numpy(np.float64, na_value=np.nan)
    return values, Column(name, values.dtype)


def _from_series(series: pd.Series, row_labels: pd.Index | None) -> Data:
    values, column = _numbers(series)
    return Data.of(np.array(values) if column.text is None else column.text, (column,), row_labels).frozen()


def _from_frame(columns: list[pd.Series], rows: int, row_labels: pd.Index | None) -> Data:
    matrix, fields = np.empty((rows, len(columns))), []
    for j, series in enumerate(columns):
        matrix[:, j], column = _numbers(series)
        fields.append(column)
    return Data.of(matrix, tuple(fields), row_labels).frozen()


def _from_polars(series: Any) -> pd.Series:
    """Goes through NumPy, since Polars' own conversion needs pyarrow."""
    kind = type(series.dtype).__name__
    if kind == "Enum":
        values = pd.Categorical(series.to_list(), series.dtype.categories.to_list(), ordered=True)
    else:
        values = pd.Categorical(series.to_list()) if kind == "Categorical" else series.to_numpy()
    return pd.Series(values, name=series.name)
