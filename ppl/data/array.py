"""The read-only NumPy array that a model sees in place of a list or an array, and that ppl and NumPyro compute with."""

import sys
from collections.abc import Hashable, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from ppl.data.labels import Labelled, Origin, origin_of, row_labels_of
from ppl.data.numbers import is_numeric, matrix_of, numbers_of
from ppl.errors import DataError
from ppl.messages.wording import suggest

Array = np.ndarray | jax.Array
SameArray = TypeVar("SameArray", bound=Array)


class NoAttributeError(DataError, AttributeError):
    pass


class Data(Labelled, np.ndarray):
    """Means what any NumPy array means. It also takes a traced index and `.at`, and may know its labels."""

    def __getitem__(self, key: Any) -> Any:
        if is_traced(*jax.tree.leaves(key)):
            return jnp.asarray(np.asarray(self))[key]
        if self._origin and isinstance(key[0] if isinstance(key, list) and key else key, str):
            part = by_name(self._origin.pandas, key)
            return part if np.ndim(part) == 0 else array_of(replace(self._origin, pandas=part))
        return super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:
        if name == "at":
            return jnp.asarray(np.asarray(self)).at
        raise NoAttributeError(f"This is a NumPy array inside a model, which has no {name!r}. Use it before the call.")

    def __array_wrap__(self, array: np.ndarray, context: object = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __reduce__(self) -> tuple[object, ...]:
        return frozen, (np.asarray(self), self._origin)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def frozen(values: np.ndarray, origin: Origin | None = None) -> Data:
    """Takes over an array that nobody else holds."""
    values.flags.writeable = False
    data = values.view(Data)
    data._origin = origin
    return data


def array_of(origin: Origin) -> Data:
    table = origin.pandas
    if table.ndim == 2:
        return frozen(matrix_of(table), origin)
    has_numbers = table.dtype == "category" or is_numeric(table)
    return frozen(np.array(numbers_of(table) if has_numbers else table.to_numpy(object)), origin)


def is_traced(*values: object) -> bool:
    return any(isinstance(value, jax.core.Tracer) for value in values)


def is_asked_by_jax_operator() -> bool:
    """For `__jax_array__`, which is all that `parameter * data` calls of the data."""
    return sys._getframe(2).f_code.co_name.startswith(("_operator_", "deferring_binary_op"))


def array_module(*values: object) -> ModuleType:
    """NumPy, so that data stay data, unless a value is traced."""
    return jnp if is_traced(*values) else np


def by_name(table: pd.Series | pd.DataFrame, key: object) -> Any:
    try:
        return table[key]
    except KeyError:
        known, what = (table.columns, "column") if table.ndim == 2 else (table.index, "label")
        name = next((name for name in np.asarray(key, object).flat if name not in known), key)
        raise DataError(f"The data have no {what} {name!r}.{suggest(str(name), known)}") from None


def in_label_order(value: Any, labels: Sequence[Hashable] | None) -> Any:
    """A Series that has these labels goes by them. Anything else is left to go by position."""
    given, origin = row_labels_of(value), origin_of(value)
    if given is None or origin is None or not labels or value.ndim != 1 or list(given) == list(labels):
        return value
    lacking = [label for label in labels if label not in given]
    if not lacking and given.is_unique and (len(given) == len(labels) or isinstance(labels[0], str)):
        return array_of(replace(origin, pandas=origin.pandas.iloc[given.get_indexer(list(labels))]))
    if len(lacking) < len(labels) and lacking and isinstance(lacking[0], str):
        raise DataError(f"a Series lacks the label {lacking[0]!r}.{suggest(lacking[0], given)}")
    return value
