"""Made-up rows, to put beside a model's new data."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from ppl.data.array import frozen
from ppl.data.categories import plainly
from ppl.data.labels import origin_of
from ppl.data.sparse import SparseData
from ppl.data.table import SparseTable, Table, array_in, table_of
from ppl.modelling.fingerprints import Fingerprint, as_matrix, series_of


class Edit(NamedTuple):
    """New values for some rows of one column."""

    at: np.ndarray
    values: Any


@dataclass(frozen=True, eq=False)
class Column:
    path: str  # of its argument
    place: int
    values: pd.Series
    fitted: Fingerprint | None

    @cached_property
    def sorts_as_fitted(self) -> bool:
        return self.fitted is not None and self.fitted.gives_same_codes(self.values, sort=True)

    @property
    def appears_as_fitted(self) -> bool:
        return self.fitted is not None and self.fitted.gives_same_codes(self.values, sort=False)

    @property
    def starts_as_fitted(self) -> bool:
        return self.fitted is not None and self.fitted.starts_alike(self.values)

    def is_constant_within(self, key: "Column") -> bool:
        """In the fitted data and in these, as a covariate of the groups is."""
        is_fitted = self.fitted is not None and (key.path, key.place) in map(tuple, self.fitted.keys)
        return is_fitted and self.values.groupby(key.values.to_numpy()).nunique().max() <= 1

    def above(self, rows: np.ndarray, count: int, new_categories: bool) -> Any:
        present = self.values.iloc[rows].dropna()
        if not isinstance(present.dtype, pd.CategoricalDtype):
            return beyond(present, count, upward=True)
        if new_categories:
            return beyond(pd.Series(present.cat.categories), count, upward=True)
        return np.resize(present.sort_values().to_numpy()[-1:], count)

    def below(self, rows: np.ndarray, count: int) -> Any:
        """Values that sort first. A column that has all the fit's levels gets no more, since its codes are right."""
        present = self.values.iloc[rows].dropna()
        if self.sorts_as_fitted:
            return present.sort_values().iloc[[0] * count].array
        if isinstance(present.dtype, pd.CategoricalDtype):
            unused = present.cat.categories.difference(present.unique().tolist(), sort=False)
            return np.resize(unused if len(unused) else present.cat.categories[:1], count)
        own, fitted = set(map(plainly, present)), set(self.fitted.labels if self.fitted else ())
        if own < fitted and isinstance(present.iloc[0], str):
            return np.resize(sorted(fitted - own), count)
        return beyond(present, count, upward=False)

    def joins_groups(self, upward: bool) -> bool:
        """Whether `above`, or `below`, gives a label that rows already have."""
        return isinstance(self.values.dtype, pd.CategoricalDtype) if upward else self.sorts_as_fitted

    def two_labels(self, rows: np.ndarray) -> list[Any]:
        """The first row's, and another."""
        labels = self.values.iloc[rows].dropna().drop_duplicates().tolist()
        unused = self.values.cat.categories.tolist() if isinstance(self.values.dtype, pd.CategoricalDtype) else []
        others = [label for label in labels + unused if label != labels[0]]
        return [labels[0], (others or self.above(rows, 1, new_categories=True))[0]]


def beyond(present: pd.Series, count: int, *, upward: bool) -> Any:
    """Values outside the range of these. They are whole, positive or below 1 if these are, to suit `log` and such."""
    steps, first = np.arange(1, count + 1), present.iloc[0]
    if isinstance(first, str):
        return [f"{'~' if upward else ' '}{step % 2}" for step in steps]
    if isinstance(first, bool | np.bool_):
        return np.full(count, upward)
    if isinstance(first, datetime.date | datetime.timedelta | pd.Period):
        day = 1 if isinstance(first, pd.Period) else datetime.timedelta(days=1)
        low, high = present.min(), present.max()
        return [(high + (high - low) + day * k) if upward else (low - (high - low) - day * k) for k in steps.tolist()]
    if not isinstance(first, Real):
        return present.iloc[[0] * count].array
    numbers = present.to_numpy()[np.isfinite(present.to_numpy(float))]
    low, high, is_whole = numbers.min(), numbers.max(), not np.any(numbers % 1)
    distance = high - low + (steps if is_whole else (high - low or abs(high)) * np.sqrt(steps))
    if upward:
        return 1 - (1 - high) / (1 + steps) if low >= 0 and high < 1 and not is_whole else high + distance
    return low - distance if low <= 0 else low // (1 + steps) if is_whole else low / (1 + steps)


def rearranged(data: Any, rows: np.ndarray, edits: Mapping[int, Edit]) -> Any:
    """Those rows of an argument, with edits by column."""
    every, origin = series_of(data) if edits else [], origin_of(data)
    columns = {place: _edited(every[place].iloc[rows], edit) for place, edit in edits.items()}
    if isinstance(data, SparseData):
        scale = np.asarray(columns.get(0, np.ones(len(rows))))
        return SparseData(scipy.sparse.diags_array(scale) @ data.matrix[rows])
    if origin:
        table = origin.pandas.iloc[rows].copy()
        for place, column in () if isinstance(data, SparseTable) else columns.items():
            if table.ndim == 1:
                table = column
            else:
                table.isetitem(place, column.array)
        table = table_of(table.set_axis(_distinct(table.index)), origin.indexed, origin.absent)
        return table if isinstance(data, Table) else array_in(table)
    array = np.asarray(data)[rows]
    is_text = array.dtype.kind == "U"
    matrix = as_matrix(array.astype(object if is_text else array.dtype))
    for place, column in columns.items():
        matrix[:, place] = column.to_numpy()
    array = (matrix.astype(str) if is_text else matrix).reshape(array.shape)
    return array.tolist() if isinstance(data, list) else frozen(array)


def _edited(column: pd.Series, edit: Edit) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.add_categories(pd.Index(edit.values).difference(column.cat.categories))
    column = column.copy()
    column.iloc[edit.at] = edit.values
    return column


def _distinct(index: pd.Index) -> pd.Index:
    """A copied row gets a label of its own, since pandas aligns and looks up by label."""
    labels, repeats = pd.Series(index.to_flat_index()), np.flatnonzero(index.duplicated())
    if isinstance(index, pd.MultiIndex | pd.CategoricalIndex) or not len(repeats):
        return index
    is_text = isinstance(index[0], str)
    fresh = [f"~{row}" for row in repeats] if is_text else beyond(labels, len(repeats), upward=True)
    return pd.Index(_edited(labels, Edit(repeats, fresh)), name=index.name)
