"""The array that a model sees in place of a DataFrame, a Series, a list or an array."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from sys import _getframe
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from ppl.errors import DataError
from ppl.messages.wording import suggest

_LIBRARIES = ("jax", "numpy", "numpyro", "pandas", "scipy")


@dataclass(eq=False)
class Absence:
    """Marks a column that the fit had and the new data lack, and all that is computed from it. Its numbers are NaN."""

    hidden: bool = False  # the model has turned those NaN into something else, as a comparison does


@dataclass(frozen=True, eq=False)
class Column:
    """What a column was before it became numbers."""

    name: Any
    dtype: Any = np.float64
    categories: tuple[Any, ...] | None = None  # the numbers are codes into these
    ordered: bool = False
    text: np.ndarray | None = None  # the entries of a column that is not numeric; its numbers are NaN
    absent: Absence | None = None

    def require_numeric(self, argument: str, as_predictor: bool = False) -> None:
        if as_predictor and self.categories is not None:
            raise DataError(
                f"column {self.name!r} of {argument} is a Categorical, whose codes are not quantities. "
                "Encode it with pd.get_dummies(frame, drop_first=True), or take its values with .astype(float)."
            )
        if self.absent:
            raise DataError(f"{argument} lacks the column {self.name!r}, which the fitted data had. Add it.")
        if self.text is not None:
            raise DataError(
                f"column {self.name!r} of {argument} is not numeric (it starts {self.text[:3].tolist()}). Encode it: "
                "pd.get_dummies(frame, drop_first=True) for a predictor, .astype('category') for a class or a group."
            )


class Data(np.ndarray):
    """A NumPy array that remembers its table: JAX computes with it, and `x["age"]` still works.

    A table's methods are those of an equal pandas object, and give `Data` in turn.
    """

    fields: tuple[Column, ...] | None = None  # one for a Series, one per column for a frame
    row_labels: pd.Index | None = None

    @staticmethod
    def of(values: Any, fields: tuple[Column, ...] | None = None, row_labels: pd.Index | None = None) -> "Data":
        data = np.asarray(values).view(Data)
        data.fields, data.row_labels = fields, row_labels
        return data

    def frozen(self) -> "Data":
        """Make this array, whose memory nobody else holds, read-only."""
        if isinstance(self.base, np.ndarray):
            self.base.flags.writeable = False
        self.flags.writeable = False
        return self

    @property
    def is_frame(self) -> bool:
        return self.fields is not None and self.ndim == 2

    @property
    def names(self) -> list[Any]:
        return [column.name for column in self.fields or ()]

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (np.asarray(self), self.fields, self.row_labels)

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, jax.core.Tracer) for part in parts):
            return jnp.asarray(np.asarray(self))[key]
        if self.is_frame and isinstance(key, str):
            return self._column(self._position(key))
        if self.is_frame and isinstance(key, int) and key in self.names and _calling_library() not in _LIBRARIES:
            raise DataError(f"x[{key}] may mean a row or the column named {key}. Write x[{key}, :] or x.loc[:, {key}].")
        if isinstance(key, str) and self.row_labels is not None:
            return self.to_pandas()[key]
        if self.is_frame and isinstance(key, list | pd.Index) and len(key) and isinstance(key[0], str):
            return self[:, [self._position(name) for name in key]]
        values = super().__getitem__(key)
        if self.fields is None or len(parts) > self.ndim or not _selects_many(parts[0]):
            return values
        rows, columns = parts[0], parts[1] if len(parts) == 2 else slice(None)
        if isinstance(columns, int):
            fields = [self.fields[columns]]
        elif _selects_many(columns) and values.ndim == self.ndim:
            fields = [self.fields[j] for j in np.arange(len(self.fields))[columns]]
        else:
            return values
        values.fields = tuple(f if f.text is None else replace(f, text=f.text[rows]) for f in fields)
        values.row_labels = None if self.row_labels is None else self.row_labels[plain(rows)]
        return values

    def _position(self, name: str) -> int:
        if name not in self.names:
            raise DataError(f"The data have no column {name!r}.{suggest(name, self.names)}")
        return self.names.index(name)

    def _column(self, position: int) -> "Data":
        assert self.fields is not None
        column = self.fields[position]
        values = np.asarray(self)[:, position].astype(column.dtype) if column.text is None else column.text
        return Data.of(values, (column,), self.row_labels).frozen()

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
        from ppl.data.operators import apply_ufunc  # which builds on this module

        return apply_ufunc(_calling_library(), ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        from ppl.data.operators import arguments_for

        if args and (labels := arguments_for(function, args)):
            return function(*labels, **options)
        return super().__array_function__(function, types, args, options)

    def require_quantities(self) -> None:
        for column in self.fields or ():
            if column.categories is not None or (self.is_frame and column.text is not None):
                column.require_numeric("the data", as_predictor=True)

    def __matmul__(self, other: Any) -> Any:
        from ppl.data.as_pandas import from_pandas

        self.require_quantities()
        other = from_pandas(other) if isinstance(other, pd.Series) else other
        return np.asarray(self) @ (in_label_order(other, self.names) if self.is_frame else other)

    def dot(self, other: Any, out: Any = None) -> Any:
        return self @ other if out is None and 0 < np.ndim(other) < 3 else np.dot(np.asarray(self), other, out)

    def __contains__(self, item: Any) -> bool:
        return item in self.names if self.is_frame else super().__contains__(item)

    def __iter__(self) -> Any:
        if self.is_frame:
            return iter(self.names)
        if self.fields and self.fields[0].categories is not None and _calling_library() not in _LIBRARIES:
            raise DataError(
                "A loop over a Categorical may mean its labels or its codes. Loop over .tolist() or .cat.codes."
            )
        return super().__iter__()

    def __repr__(self) -> str:
        return repr(np.asarray(self) if self.fields is None else self.to_pandas())

    def to_pandas(self) -> Any:
        assert self.fields is not None
        if self.is_frame:
            columns = {j: self._column(j).to_pandas().array for j in range(len(self.fields))}
            return pd.DataFrame(columns, self.row_labels, copy=False).set_axis(self.names, axis=1)
        column, values = self.fields[0], np.asarray(self)
        if column.categories is not None:
            codes = np.nan_to_num(values, nan=-1).astype(int)
            values = pd.Categorical.from_codes(codes, list(column.categories), column.ordered)
        return pd.Series(values, self.row_labels, name=column.name).infer_objects()

    def __getattr__(self, name: str) -> Any:
        if name == "at":
            return jnp.asarray(np.asarray(self)).at
        if self.fields is not None and not name.startswith("_"):
            if self.is_frame and name == "columns":
                return pd.Index(self.names)
            if name == "tolist" and self.is_frame:
                return np.asarray(self).tolist
            if hasattr(pd.DataFrame if self.is_frame else pd.Series, name):
                from ppl.data.as_pandas import attribute

                return attribute(self, name)
            if self.is_frame and name in self.names:
                return self[name]
        raise AttributeError(f"Data inside a model are NumPy arrays, which have no attribute {name!r}.")


def _calling_library() -> str:
    """The package of the caller's caller. A library must see a plain array, such as a Categorical's codes."""
    return _getframe(2).f_globals.get("__name__", "").partition(".")[0]


def _as_in_pandas(name: str) -> None:
    """Where an array and a table both have a method, a table's is pandas': `std` is by column, with ddof=1."""

    def method(self: Data, *args: Any, **options: Any) -> Any:
        if self.fields is None or _calling_library() in _LIBRARIES:
            return getattr(np.asarray(self), name)(*args, **options)
        return self.__getattr__(name)(*args, **options)

    setattr(Data, name, method)


for _name in "all any astype clip copy cumprod cumsum max mean min prod round std sum tolist var".split():  # noqa: SIM905
    _as_in_pandas(_name)


def _column_first(name: str) -> None:
    """Where only an array has an attribute, a frame's column of that name wins, as `x.item` does in pandas."""

    def attribute(self: Data) -> Any:
        if self.is_frame and name in self.names and _calling_library() not in (*_LIBRARIES, "ppl"):
            return self[name]
        return getattr(np.ndarray, name).__get__(self)

    setattr(Data, name, property(attribute))


for _name in ("base", "data", "device", "fill", "item", "partition", "real", "repeat", "sort", "trace", "view"):
    _column_first(_name)


def _restore(values: np.ndarray, fields: tuple[Column, ...] | None, row_labels: pd.Index | None) -> Data:
    return Data.of(values, fields, row_labels).frozen()


def plain(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Data | jax.Array) else value


def _selects_many(key: Any) -> bool:
    return isinstance(key, slice) or (isinstance(key, list | np.ndarray) and np.ndim(key) == 1)


def fields_of(value: Any) -> tuple[Column, ...]:
    return (value.fields or ()) if isinstance(value, Data) else ()


def row_labels_of(value: Any) -> pd.Index | None:
    return value.row_labels if isinstance(value, Data) else None


def in_label_order(value: Any, labels: Sequence[Any] | None) -> Any:
    """A Series that has these labels goes by them. Anything else is left to go by position."""
    given = row_labels_of(value)
    if given is None or not labels or value.ndim != 1 or list(given) == list(labels):
        return value
    lacking = [label for label in labels if label not in given]
    if not lacking and given.is_unique and (len(given) == len(labels) or isinstance(labels[0], str)):
        return value[given.get_indexer(list(labels))]
    if len(lacking) < len(labels) and lacking and isinstance(lacking[0], str):
        raise DataError(f"a Series lacks the label {lacking[0]!r}.{suggest(lacking[0], given)}")
    return value


def require_aligned(name: str, value: Any, other_name: str, other: Any) -> None:
    left, right = row_labels_of(value), row_labels_of(other)
    if left is not None and right is not None and len(left) == len(right) and not left.equals(right):
        row = next((i for i, (a, b) in enumerate(zip(left, right, strict=True)) if a != b), 0)
        raise DataError(
            f"the rows of {name} and {other_name} do not line up: at row {row} their pandas indexes are "
            f"{left.tolist()[row]!r} and {right.tolist()[row]!r}. Align them with b.loc[a.index], or pass "
            ".to_numpy() to pair them by position."
        )
