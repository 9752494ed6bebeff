"""What `table[key]` means: numbers go by position, as in NumPy, and all else by label, as in pandas."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from ppl.data.array import Data
from ppl.data.categories import Level
from ppl.data.labels import Origin
from ppl.data.numbers import widened_array
from ppl.data.operands import Tabular, is_categorical
from ppl.errors import DataError


def is_positional(key: Any, table: Any) -> bool:
    """A Categorical is its codes, unless `table` is a Series that is labelled by its categories."""
    has_labels = table.ndim == 1 and not isinstance(table.index, pd.RangeIndex)
    if is_categorical(key):
        return not (has_labels and key._origin.pandas.cat.categories.isin(table.index).all())
    if isinstance(key, Level):
        return not (has_labels and key.label in table.index)
    if isinstance(key, Tabular | pd.DataFrame) and key.ndim == 2 and np.asarray(key).dtype == bool:
        return False
    parts = key if isinstance(key, tuple) else (key,)
    ends = [end for part in parts for end in ((part.start, part.stop) if isinstance(part, slice) else (part,))]
    return all(end is None or end is ... or np.asarray(end).dtype.kind in "biu" or not np.size(end) for end in ends)


def by_position(table: Tabular, key: Any) -> Any:
    """pandas takes single entries, and any set of rows. One whole row, or a new axis, gives a bare array."""
    pandas, names = table._origin.pandas, key if isinstance(key, list) else [key]
    if table.ndim == 2 and names and all(type(name) is int and name in pandas.columns for name in names):
        raise DataError(f"x[{key}] may mean rows or the columns so named. Write x[{key}, :] or x.loc[:, {key}].")
    parts = list(plain_key(key))
    kinds = tuple(map(_kind, parts + [slice(None)] * (table.ndim - len(parts))))
    if kinds == ("one",) and is_categorical(table):
        return Level.of(pandas.iloc[parts[0]], np.asarray(table)[parts[0]])
    one_row = kinds[0] == "one" and set(kinds) != {"one"}
    if len(kinds) > table.ndim or "other" in kinds or one_row or kinds == ("list", "list"):
        return (np.asarray(table) if isinstance(table, np.ndarray) else widened_array(pandas)).view(Data)[tuple(parts)]
    return pandas.iloc[tuple(parts)]


def has_labels_below_zero(origin: Origin) -> bool:
    """JAX counts an index that is `< 0` from the end, but asks no unsigned one. So such a Categorical is unsigned."""
    column = origin.columns[0]
    numbers = [label for label in column.categories or () if isinstance(label, int | float | np.number)]
    return bool(min(numbers, default=0) < 0) or (column.ordered and 0 in (column.categories or ())[1:])


def plain_key(key: Any) -> tuple[Any, ...]:
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(
        np.asarray(part)[()] if isinstance(part, np.ndarray | np.generic | jax.Array) else part for part in parts
    )


def _kind(part: Any) -> str:
    if isinstance(part, slice):
        return "slice"
    return "other" if part is None or part is ... else {0: "one", 1: "list"}.get(np.ndim(part), "other")
