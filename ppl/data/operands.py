"""A table as each library must get it: pandas with its labels, NumPy as numbers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np

from ppl.data.array import Data
from ppl.data.labels import Labelled, Origin, columns_of
from ppl.data.numbers import matrix_of


class Tabular(Labelled):
    """The part of a `Table` that holds the pandas object."""

    _origin: Origin
    _is_array = False  # whether one array stands for it
    dtype: Any = np.dtype(float)
    shape: Any = property(lambda self: self._origin.pandas.shape)
    ndim: Any = property(lambda self: self._origin.pandas.ndim)


def is_categorical(value: object) -> TypeGuard[Tabular]:
    return isinstance(value, Tabular) and value.ndim == 1 and value._origin.pandas.dtype == "category"


def is_quantities(table: Tabular) -> bool:
    return table._is_array and table.dtype.kind in "biuf" and not is_categorical(table)


def for_pandas(value: object, siblings: Sequence[Tabular] = ()) -> Any:
    """A table with no index of its own takes a sibling's, so that their rows pair up by position."""
    if not isinstance(value, Tabular):
        return np.asarray(value) if isinstance(value, Data) else value
    table = value._origin.pandas
    for sibling in () if value._origin.indexed else siblings:
        if sibling._origin.indexed and sibling.shape[0] == len(table):
            return table.set_axis(sibling._origin.pandas.index)
    return table


def require_quantities(value: object) -> None:
    """Refuses text, and the codes of a Categorical."""
    for column in columns_of(value) if isinstance(value, Tabular) and not is_quantities(value) else ():
        replace(column, absent=None).require_numeric("the data", as_predictor=True)


def for_numpy(value: object) -> Any:
    require_quantities(value)
    if isinstance(value, Tabular) and not value._is_array:
        return matrix_of(value._origin.pandas)
    return np.asarray(value) if isinstance(value, Labelled) else value


def each(function: Callable[[Any], Any], value: Any) -> Any:
    """`function` on every entry of a call's arguments."""
    if type(value) in (list, tuple):
        return type(value)(each(function, part) for part in value)
    return {key: each(function, part) for key, part in value.items()} if type(value) is dict else function(value)
