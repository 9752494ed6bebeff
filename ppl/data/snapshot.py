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
import xarray as xr

from ppl.data.array import Data, frozen, is_traced
from ppl.data.labels import Origin, origin_of
from ppl.data.numbers import like, widened_array
from ppl.data.partitioned import Partitioned, is_dask, needs_rows_here
from ppl.data.sparse import SparseData
from ppl.data.table import DummiesTable, SparseTable, Table, array_in, table_of
from ppl.errors import DataError


def snapshot(value: Any) -> Any:
    """Copy every table inside `value` to a `Table`, and every other array to a `Data`. The rest is passed through."""
    if is_traced(value) or isinstance(value, np.generic | str | bytes | type | Partitioned | Table | SparseData):
        return value
    if is_dask(value) or (isinstance(value, xr.DataArray) and value.chunks):
        return Partitioned(value) if getattr(type(value), "ndim", None) and value.ndim else snapshot(value.compute())
    if isinstance(value, Data) and not value.flags.writeable:
        return value
    if isinstance(value, np.matrix):
        raise DataError("An np.matrix has its own meaning for * and **, which a model's data lack. Pass np.asarray(x).")
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, pd.DataFrame | pd.Series):
        return table_of(value, shared=True)
    if (table := without_index(value)) is not None:
        return table_of(table, indexed=False, shared=True)
    if isinstance(value, xr.DataArray) and value.ndim in (1, 2) and value.dims[-1] in value.indexes:
        values = widened_array(value)
        return frozen(values, Origin(like(value.to_pandas(), values), indexed=value.dims[0] in value.indexes))
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return value
    if scipy.sparse.issparse(value) and value.ndim == 2:
        return SparseData(value)
    if hasattr(value, "__array__") or scipy.sparse.issparse(value):
        return frozen(widened_array(value))
    if isinstance(value, list) and (numbers := _from_list(value)) is not None:
        return frozen(numbers)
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
    """The boundary between a model and the code that computes: a NumPy or JAX array, with its labels if it has any."""
    value = array_in(value)
    is_array = isinstance(value, np.ndarray | jax.Array) and not np.ma.isMaskedArray(value)
    if is_array and (value.dtype != object or origin_of(value)):
        return value
    value = array_in(snapshot(list(value) if isinstance(value, tuple | range) else value))
    if isinstance(value, Partitioned):
        raise needs_rows_here()
    if isinstance(value, SparseData):
        return value.dense()
    if isinstance(value, list) and is_traced(*jax.tree.leaves(value)):
        return jax.numpy.asarray(value)
    return value if isinstance(value, np.ndarray) else np.asarray(value, object if isinstance(value, list) else None)


def as_design(value: Any) -> Any:
    """As `as_array`, but what is sparse stays so, and dummies stay in their frame."""
    if scipy.sparse.issparse(value) or isinstance(value, pd.DataFrame):
        value = snapshot(value)
    if isinstance(value, SparseTable):
        return value._sparse
    return value if isinstance(value, SparseData | DummiesTable) else as_array(value)


def _from_list(value: list[object]) -> np.ndarray | None:
    if not value or isinstance(value[0], int | float | list | tuple | np.generic | np.ndarray | None | type(pd.NA)):
        try:
            values = widened_array(value)
        except (ValueError, jax.errors.TracerArrayConversionError):  # ragged, or holds parameters
            return None
        return values if values.dtype.kind in "biuf" else None
    return None


def without_index(value: Any) -> Any:
    """A Categorical, or a table from Polars or pyarrow, in pandas."""
    library = type(value).__module__.partition(".")[0]
    if library == "pyarrow" and hasattr(value, "column_names"):
        return value.to_pandas(integer_object_nulls=True, date_as_object=False).reset_index(drop=True)
    if library == "polars":
        value = value.collect() if hasattr(value, "collect") else value
        if hasattr(value, "get_columns"):
            return pd.DataFrame(
                {column.name: _from_polars(column) for column in value.get_columns()}, range(len(value))
            )
        return _from_polars(value)
    return pd.Series(value) if isinstance(value, pd.Categorical) else None


def _from_polars(series: Any) -> pd.Series:
    """Goes through NumPy, since Polars' own conversion needs pyarrow."""
    kind = type(series.dtype).__name__
    if kind == "Enum":
        values = pd.Categorical(series.to_list(), series.dtype.categories.to_list(), ordered=True)
    elif kind == "Categorical":
        values = pd.Categorical(series.to_list())
    elif kind.endswith("Int64") and series.has_nulls():
        values = pd.array(series.to_list(), kind)
    elif kind in ("Struct", "Array", "List", "Int128", "UInt128"):  # NumPy has no such types
        values = pd.Series(series.to_list(), dtype=object)
    elif zone := getattr(series.dtype, "time_zone", None):
        values = pd.DatetimeIndex(series.to_numpy(), tz="UTC").tz_convert(zone)
    else:
        values = series.to_numpy()
    return pd.Series(values, name=series.name)
