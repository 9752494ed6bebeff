"""NumPy's operators and functions on a table: they mean what they mean in pandas, or are refused."""

import operator
from typing import Any

import numpy as np
import pandas as pd

from ppl.data.array import Column, Data, fields_of, in_label_order, plain, require_aligned
from ppl.data.as_pandas import from_pandas, to_pandas
from ppl.errors import DataError

_COMPARISONS = {
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
}
_ON_LABELS = (np.isin, np.unique)
_ON_QUANTITIES = (np.column_stack, np.stack, np.hstack, np.vstack, np.dot, np.outer)


def apply_ufunc(library: str, ufunc: Any, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """`library` is the caller's. JAX and NumPyro must see plain arrays, and NumPy's own code pairs by position."""
    inputs = tuple(from_pandas(i) if isinstance(i, pd.Series | pd.DataFrame) else i for i in inputs)
    labelled = [] if library in ("jax", "numpyro") else [i for i in inputs if fields_of(i)]
    by_label = method == "__call__" and library not in ("numpy", "scipy")
    for table in labelled if by_label and ufunc in _COMPARISONS else ():
        _require_present(table)
    if by_label and any(_needs_pandas(table, ufunc) for table in labelled):
        return from_pandas(_COMPARISONS.get(ufunc, ufunc)(*map(to_pandas, inputs)))
    for table in labelled if ufunc not in (np.isnan, np.isfinite) else ():
        table.require_quantities()
    if by_label and ufunc is not np.matmul and (frame := next((i for i in labelled if i.is_frame), None)) is not None:
        inputs = tuple(in_label_order(i, frame.names) for i in inputs)
    if "out" in options:
        options["out"] = tuple(map(plain, options["out"]))
    result = getattr(ufunc, method)(*map(plain, inputs), **options)
    tables = [i for i in labelled if i.shape == np.shape(result)]
    if not by_label or ufunc is np.matmul or not tables:
        return result
    first, *others = tables
    for other in others:
        require_aligned("one operand", first, "the other", other)
        if first.is_frame and first.names != other.names and set(first.names) == set(other.names):
            raise DataError(f"The columns {first.names} and {other.names} are in different orders. Reorder one.")
    fields = []
    for columns in zip(*map(fields_of, tables), strict=True):
        source = next((column for column in columns if column.absent), columns[0])
        fields.append(Column(source.name, result.dtype, absent=source.absent))
    return Data.of(result, tuple(fields), first.row_labels)


def arguments_for(function: Any, args: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """Plain arguments for a NumPy function that must see a Categorical's labels; otherwise None."""
    if function in _ON_QUANTITIES:
        for part in args[0] if isinstance(args[0], list | tuple) else args:
            if fields_of(part):
                part.require_quantities()
    if function in _ON_LABELS and any(column.categories is not None for a in args for column in fields_of(a)):
        return tuple(np.asarray(a.to_pandas()) if fields_of(a) else a for a in args)
    return None


def _needs_pandas(table: Data, ufunc: Any) -> bool:
    """Text, dates, and the labels of a Categorical."""
    column = fields_of(table)[0]
    return table.ndim == 1 and (column.text is not None or (column.categories is not None and ufunc in _COMPARISONS))


def _require_present(table: Data) -> None:
    """A comparison would turn a missing value into False."""
    missing = np.atleast_2d(pd.isna(np.asarray(table)).T)
    for column, rows in zip(fields_of(table), missing, strict=True):
        if column.absent:
            column.absent.hidden = True
        elif rows.any() and not (table.is_frame and column.text is not None):
            raise DataError(
                f"column {column.name!r} is missing at row {rows.argmax()}, where a comparison has no answer. "
                "Drop such rows, or say what they mean with .fillna(...) first."
            )
