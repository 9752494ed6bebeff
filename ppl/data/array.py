"""The array that a model sees in place of a DataFrame, a Series, a list or an array."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from ppl.errors import DataError, suggest


@dataclass(frozen=True, eq=False)
class Column:
    """What a column was before it became numbers."""

    name: Any
    dtype: Any = np.float64
    categories: tuple[Any, ...] | None = None  # the numbers are codes into these
    ordered: bool = False
    text: np.ndarray | None = None  # the entries of a column that is not numeric; its numbers are NaN
    absent: bool = False  # the fit had this column and the new data lack it; its numbers are NaN

    def require_numeric(self, argument: str, as_predictor: bool = False) -> None:
        if as_predictor and self.categories is not None:
            raise DataError(
                f"column {self.name!r} of {argument} is a Categorical, whose codes are not quantities. "
                "Encode it with pd.get_dummies(frame, drop_first=True)."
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

    Attributes that an array lacks (`iloc`, `groupby`, ...) come from an equal pandas object.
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
        values.row_labels = None if self.row_labels is None else self.row_labels[_plain(rows)]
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
        if "out" in options:
            options["out"] = tuple(map(_plain, options["out"]))
        result = getattr(ufunc, method)(*map(_plain, inputs), **options)
        tables = [i for i in inputs if isinstance(i, Data) and i.fields is not None and i.shape == np.shape(result)]
        if method != "__call__" or ufunc is np.matmul or not tables:
            return result
        for other in tables[1:]:
            require_aligned("one operand", tables[0], "the other", other)
        fields = tuple(Column(f.name, result.dtype, absent=f.absent) for f in tables[0].fields or ())
        return Data.of(result, fields, tables[0].row_labels)

    def __eq__(self, other: Any) -> Any:
        # Comparing a categorical's codes with a label would be silently false.
        if self.ndim == 1 and self.fields and self.fields[0].categories is not None and np.isscalar(other):
            return np.asarray(self.to_pandas() == other)
        return super().__eq__(other)

    def __ne__(self, other: Any) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else ~equal

    def __repr__(self) -> str:
        return repr(np.asarray(self) if self.fields is None else self.to_pandas())

    def to_pandas(self) -> Any:
        assert self.fields is not None
        if self.is_frame:
            return pd.concat([self._column(j).to_pandas() for j in range(len(self.fields))], axis=1)
        column, values = self.fields[0], np.asarray(self)
        if column.categories is not None:
            codes = np.nan_to_num(values, nan=-1).astype(int)
            values = pd.Categorical.from_codes(codes, list(column.categories), column.ordered)
        return pd.Series(values, self.row_labels, name=column.name)

    def __getattr__(self, name: str) -> Any:
        if name == "at":
            return jnp.asarray(np.asarray(self)).at
        if self.fields is not None and not name.startswith("_"):
            if self.is_frame and name == "columns":
                return pd.Index(self.names)
            if hasattr(pd.DataFrame if self.is_frame else pd.Series, name):
                return getattr(self.to_pandas(), name)
            if self.is_frame and name in self.names:
                return self[name]
        raise AttributeError(f"Data inside a model are NumPy arrays, which have no attribute {name!r}.")


def _as_in_pandas(name: str, **defaults: int) -> None:
    """A table reduces by column, with ddof=1, so that (x - x.mean()) / x.std() keeps its meaning."""

    def reduce(self: Data, *args: Any, **options: Any) -> Any:
        if self.fields is not None:
            options = defaults | ({} if args else {"axis": 0}) | options
        return getattr(np.asarray(self), name)(*args, **options)

    setattr(Data, name, reduce)


for _name in ("mean", "sum", "min", "max"):
    _as_in_pandas(_name)
for _name in ("std", "var"):
    _as_in_pandas(_name, ddof=1)


def _restore(values: np.ndarray, fields: tuple[Column, ...] | None, row_labels: pd.Index | None) -> Data:
    return Data.of(values, fields, row_labels).frozen()


def _plain(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Data | jax.Array) else value


def _selects_many(key: Any) -> bool:
    return isinstance(key, slice) or (isinstance(key, list | np.ndarray) and np.ndim(key) == 1)


def fields_of(value: Any) -> tuple[Column, ...]:
    return (value.fields or ()) if isinstance(value, Data) else ()


def row_labels_of(value: Any) -> pd.Index | None:
    return value.row_labels if isinstance(value, Data) else None


def require_aligned(name: str, value: Any, other_name: str, other: Any) -> None:
    left, right = row_labels_of(value), row_labels_of(other)
    if left is not None and right is not None and len(left) == len(right) and not left.equals(right):
        row = next((i for i, (a, b) in enumerate(zip(left, right, strict=True)) if a != b), 0)
        raise DataError(
            f"the rows of {name} and {other_name} do not line up: at row {row} their pandas indexes are "
            f"{left.tolist()[row]!r} and {right.tolist()[row]!r}. Align them with b.loc[a.index], or pass "
            ".to_numpy() to pair them by position."
        )
