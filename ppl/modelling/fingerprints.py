"""Checksums of a model's data, by which prediction tells the fitted columns from new ones without keeping any row."""

import zlib
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl.data.categories import plainly
from ppl.data.labels import Labelled, origin_of
from ppl.data.snapshot import as_design, map_parts, snapshot
from ppl.data.sparse import SparseData
from ppl.data.table import SparseTable
from ppl.modelling.model import Model
from ppl.threads import in_threads, row_blocks

MOST_COLUMNS = 64  # a wider array has one checksum for all its columns
_MOST_LABELS = 32  # of text, that a fit keeps
_MANY_ROWS = 100_000  # for which each column is worth a thread
_HEAD = 1000  # numbers that do not repeat in this many rows are taken for measurements, and have no levels


class Fingerprint(NamedTuple):
    """Of one column."""

    rows: int
    checksum: int
    first: int = 0  # the checksum of its first value
    levels: int = 0  # how many distinct values it has
    by_appearance: int = 0  # the checksums of those values, in two orders
    by_value: int = 0
    labels: Sequence[str] = ()  # only of text that has few, which repeat
    keys: Sequence[tuple[str, int]] = ()  # the argument and place of each grouping within which it is constant

    def gives_same_codes(self, column: pd.Series, *, sort: bool) -> bool:
        """Whether numbering the column's levels gives each fitted level the number that it had."""
        if not self.levels:
            return False
        levels = _factorized(column)[1]
        first = (np.sort(levels) if sort else levels)[: self.levels]
        return _checksum(first) == (self.by_value if sort else self.by_appearance)

    def starts_alike(self, column: pd.Series) -> bool:
        return _checksum(_factorized(column.iloc[:1])[1]) == self.first


def with_arrays(model: Model, change: Callable[[str, Any], object], also: Container[str] = ()) -> Model:
    """As `with_data`, for all that has rows, lists of text and hand-written submodels too, and `also` these paths."""

    def visit(path: str, value: Any) -> Any:
        if isinstance(value, Model):
            return value if value._learnt is not None else replace(value, arguments=visit(path, value.arguments))
        is_text = isinstance(value, list) and value and all(isinstance(entry, str) for entry in value)
        if is_text or path in also or (isinstance(value, Labelled) and any(getattr(value, "shape", ())[:1])):
            return change(path, value)
        return map_parts(lambda key, part: visit(f"{path}[{key!r}]" if path else key, part), value)

    return visit("", model)


def with_rows_as_fitted(model: Model, fitted: Mapping[str, list[Fingerprint]]) -> Model:
    """Where the fit had an array or a frame, new data may be a number, a tuple, a range or a frame's row."""

    def with_rows(path: str, value: Any) -> object:
        if isinstance(value, Real | tuple | range) or getattr(value, "shape", None) == ():
            return snapshot(np.atleast_1d(value))
        is_row = len(fitted.get(path, ())) > 1 and (origin := origin_of(value)) and value.ndim == 1
        return snapshot(origin.pandas.to_frame().T.infer_objects()) if is_row and origin else value

    return with_arrays(model, with_rows, also=fitted)


def arrays_of(model: Model) -> dict[str, Any]:
    found: dict[str, Any] = {}
    with_arrays(model, found.setdefault)
    return found


def as_matrix(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), array.size // len(array))


def series_of(data: Any) -> list[pd.Series]:
    """The columns of a table or an array. A sparse matrix has one, of ones, which stands for the scale of its rows."""
    if isinstance(data, SparseData | SparseTable):
        return [pd.Series(np.ones(len(data)))]
    if origin := origin_of(data):
        return [origin.pandas] if data.ndim == 1 else [column for _, column in origin.pandas.items()]
    array = np.asarray(data)
    array = array.astype(object) if array.dtype.kind == "V" else array  # pandas has no column of records
    return [pd.Series(column, copy=False) for column in as_matrix(array).T[:MOST_COLUMNS]]


def fingerprints_in(model: Model) -> dict[str, list[Fingerprint]]:
    arrays = arrays_of(model)
    found = {path: fingerprints_of(data) for path, data in arrays.items()}
    repeating = [
        (path, place, column)
        for path, data in arrays.items()
        for place, column in enumerate(series_of(data))
        if 1 < found[path][place].levels < len(data)
    ][:MOST_COLUMNS]
    codes = [_factorized(column.iloc[_spread(len(column))])[0] for *_, column in repeating]
    for (key_path, key_place, key), groups in zip(repeating, codes, strict=True):
        _, firsts, inverse = np.unique(groups, return_index=True, return_inverse=True)
        is_grouping, leaders = key.dtype != float and len(firsts) < len(groups), firsts[inverse]
        for (path, place, column), own in zip(repeating, codes, strict=True) if is_grouping else ():
            if column is not key and column.size == key.size and (own == own[leaders]).all():
                known = found[path][place]
                found[path][place] = known._replace(keys=(*known.keys, (key_path, key_place)))
    return found


@lru_cache(maxsize=4)
def _spread(rows: int) -> np.ndarray:
    """The first rows, and as many from all over."""
    return np.union1d(np.arange(min(rows, _HEAD)), np.arange(_HEAD) * rows // _HEAD)


def fingerprints_of(data: Any) -> list[Fingerprint]:
    if isinstance(data, SparseData | SparseTable):
        matrix = as_design(data).matrix
        return [Fingerprint(len(data), _checksum(matrix.indptr, matrix.indices, matrix.data))]
    if not origin_of(data) and np.size(data) > MOST_COLUMNS * len(data):
        return [Fingerprint(len(data), _checksum(np.asarray(data)))] * MOST_COLUMNS
    return list(in_threads(_fingerprint, series_of(data), len(data) > _MANY_ROWS))


def _fingerprint(column: pd.Series) -> Fingerprint:
    if column.dtype == float and len(pd.unique(head := column.to_numpy()[:_HEAD])) == len(head):
        return Fingerprint(len(column), _checksum(column.to_numpy()), _checksum(head[:1]))
    if column.dtype == bool:  # dummies come by the hundred, and have no need of a hash table
        flags = column.to_numpy()
        codes, levels = flags, flags[np.unique([0, (flags != flags[0]).argmax()])]
    else:
        codes, levels = _factorized(column)
    has_labels = levels.dtype == object and len(levels) <= min(_MOST_LABELS, len(column) // 2)
    whole = _checksum(codes, levels) if levels.dtype == object else _checksum(_numbers(column))
    labels = tuple(sorted(levels)) if has_labels else ()
    orders = _checksum(levels), _checksum(np.sort(levels))
    return Fingerprint(len(column), whole, _checksum(levels[:1]), len(levels), *orders, labels)


def _factorized(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Codes, and levels as floats or as text, so that they do not depend on how the column is held."""
    if column.dtype.kind in "biuf" or (column.dtype.kind in "mM" and not isinstance(column.dtype, pd.ArrowDtype)):
        return pd.factorize(_numbers(column))
    is_text = isinstance(column.dtype, pd.CategoricalDtype | pd.StringDtype)
    codes, levels = pd.factorize(column if is_text else column.astype(object).map(str, "ignore"))  # a list has no hash
    return codes, np.array(list(map(plainly, levels.tolist())), object)


def _numbers(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "mM":
        zero = pd.Timestamp(0, tz=column.dt.tz) if column.dtype.kind == "M" else pd.Timedelta(0)
        column = (column - zero.as_unit("s")).dt.total_seconds()
    return column.to_numpy(float, na_value=np.nan)


def _checksum(*arrays: np.ndarray) -> int:
    total = 0
    for array in arrays:
        if array.dtype.kind in "biuf":
            for rows in row_blocks(len(array), array.size):  # booleans are never all floats at once
                total = zlib.crc32(np.ascontiguousarray(array[rows], "<f8").data, total)
        else:
            total = zlib.crc32(ascii(array.tolist()).encode(), total)
    return total
