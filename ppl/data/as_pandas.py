"""Run a table's methods in pandas, so that they mean what the user expects, and hand the results back as arrays."""

from typing import Any

import numpy as np
import pandas as pd

from ppl.data import array, categories, snapshot

_HELPERS = ("pandas.core.indexing", "pandas.core.groupby", "pandas.core.strings", "pandas.core.window")


class _Helper:
    """Stands for a bound method, or for an object such as `.iloc`, `.cat` or a group-by."""

    def __init__(self, target: Any, sources: tuple[array.Column, ...]) -> None:
        self._target, self._sources = target, sources

    def __call__(self, *args: Any, **options: Any) -> Any:
        result = self._target(*map(to_pandas, args), **{k: to_pandas(v) for k, v in options.items()})
        return from_pandas(_with_settled_categories(result, self._sources), self._sources)

    def __getitem__(self, key: Any) -> Any:
        key = tuple(map(to_pandas, key)) if isinstance(key, tuple) else to_pandas(key)
        return from_pandas(self._target[key], self._sources)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._target, name)
        if name == "codes" and (value < 0).any():  # as an index, pandas' -1 for "missing" would mean the last group
            value = value.replace(-1, np.nan)
        return from_pandas(value, self._sources)

    def __iter__(self) -> Any:
        return (tuple(from_pandas(part, self._sources) for part in item) for item in self._target)

    def __len__(self) -> int:
        return len(self._target)


def attribute(table: array.Data, name: str) -> Any:
    return from_pandas(getattr(table.to_pandas(), name), array.fields_of(table))


def from_pandas(value: Any, sources: tuple[array.Column, ...] = ()) -> Any:
    """`sources` are the columns from which `value` was computed."""
    if isinstance(value, pd.DataFrame | pd.Series):
        return _still_absent(snapshot.snapshot(value), {c.name: c.absent for c in sources if c.absent})
    kind = type(value)
    is_helper = kind.__module__.startswith(_HELPERS) or kind.__name__.endswith(("Accessor", "Properties", "GroupBy"))
    return _Helper(value, sources) if is_helper or kind.__name__ in ("method", "StringMethods") else value


def to_pandas(value: Any) -> Any:
    return value.to_pandas() if array.fields_of(value) else value


def _with_settled_categories(value: Any, sources: tuple[array.Column, ...]) -> Any:
    known = {column.name for column in sources if column.categories is not None}

    def is_new(name: Any, dtype: Any) -> bool:
        return isinstance(dtype, pd.CategoricalDtype) and name not in known

    if isinstance(value, pd.Series) and is_new(value.name, value.dtype):
        return categories.settled(value)
    for j, (name, dtype) in enumerate(value.dtypes.items() if isinstance(value, pd.DataFrame) else ()):
        if is_new(name, dtype):
            value.isetitem(j, categories.settled(value.iloc[:, j]))
    return value


def _still_absent(table: array.Data, absences: dict[Any, array.Absence]) -> array.Data:
    """What comes of a column that the new data lack is unknown too, though .fillna or .isin would hide that."""
    marks = [name in absences for name in table.names]
    if not any(marks):
        return table
    fields = tuple(
        array.Column(column.name, table.dtype, absent=absences[column.name]) if mark else column
        for column, mark in zip(array.fields_of(table), marks, strict=True)
    )
    for column in fields:
        if column.absent and table.dtype != np.float64:  # it cannot hold NaN
            column.absent.hidden = True
    values = np.where(marks, np.nan, np.asarray(table)) if table.dtype == np.float64 else table
    return array.Data.of(values, fields, table.row_labels).frozen()
