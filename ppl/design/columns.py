"""Choose how to store each column of a dense x, with no loss: as it is, in a code, or by its nonzero entries."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from ppl.data.array import frozen
from ppl.data.numbers import matrix_of
from ppl.design.coded import Coded
from ppl.design.merging import first_of_each
from ppl.design.resident import Matrix, Resident

_LEAST_ROWS, _SAMPLE = 64, 512
_COLUMNS_PER_CODE = 3  # what a code costs a kernel, in dense columns
_COLUMNS_PER_ENTRY = 8  # and what a sparse entry costs it
_ROWS_PER_PATTERN_ENTRY = 16  # a table is computed on the host at every gradient, so it must be far shorter than x
_OPEN_BLOCKS = 8


class Storage(NamedTuple):
    dense: np.ndarray  # the numbers of the columns
    coded: list[Coded]
    sparse: np.ndarray
    entries: scipy.sparse.csr_array  # the sparse columns, as a CSR matrix


@dataclass
class _Dummies:
    """Columns of which a row has at most one that is not 0, as with dummies. Code 0 is for the rows that have none."""

    codes: np.ndarray
    columns: list[int] = field(default_factory=list)  # of each further code
    values: list[float] = field(default_factory=list)

    def add(self, column: int, places: np.ndarray, values: np.ndarray) -> None:
        codes, distinct = pd.factorize(values)
        self.codes[places] = codes + len(self.values) + 1
        self.columns += [column] * len(distinct)
        self.values += distinct.tolist()

    def coded(self, width: int) -> Coded:
        starts = np.r_[0, np.arange(len(self.values) + 1)]
        patterns = scipy.sparse.csr_array((self.values, self.columns, starts), (len(starts) - 1, width), float)
        return Coded(self.codes, patterns.shape[0], patterns)


def floats_of(x: Matrix, rows: np.ndarray | None = None, columns: np.ndarray | None = None) -> np.ndarray:
    """These rows and columns of x, or all."""
    if isinstance(x, pd.DataFrame):
        x = x if columns is None else x.take(columns, axis=1)
        x = matrix_of(x if rows is None else x.take(rows))
    elif columns is not None:
        x = x[:, columns] if rows is None else x[np.ix_(rows, columns)]
    elif rows is not None:
        x = x[rows]
    return x.astype(float, copy=False)


def as_floats(x: Resident) -> Resident | None:
    """All of x as a matrix of floats. None if x is one."""
    if isinstance(x.values, np.ndarray) and x.values.dtype == float:
        return None
    return x.derived("floats", lambda: Resident.of(frozen(floats_of(x.values))))


def storage_for(x: Matrix, rows: np.ndarray | None) -> Storage | None:
    """For these rows of x, or all. None if it is best left dense."""
    count, width = len(x if rows is None else rows), x.shape[1]
    if count < _LEAST_ROWS or len(narrow := _narrow_columns(x)) < max(_COLUMNS_PER_CODE, width // 8):
        return None
    coded: list[Coded] = []
    scattered: list[Coded] = []
    for term in _joined([block.coded(width) for block in _blocks(x, rows, narrow)], count):
        columns = len(term.columns)
        entries = np.bincount(term.codes, minlength=term.levels) @ np.diff(term.patterns.indptr) / count
        costs = {"dense": columns, "coded": _COLUMNS_PER_CODE - 0.5, "sparse": _COLUMNS_PER_ENTRY * entries}
        if (cheapest := min(costs, key=costs.__getitem__)) != "dense":
            (coded if cheapest == "coded" else scattered).append(term)
    if not coded and not scattered:
        return None
    sparse = _columns_in(scattered)
    pieces = [term.patterns[term.codes].tocoo() for term in scattered] or [scipy.sparse.coo_array((count, width))]
    values, at, of = (np.concatenate([getattr(piece, name) for piece in pieces]) for name in ("data", "row", "col"))
    entries = scipy.sparse.csr_array((values, (at, np.searchsorted(sparse, of))), (count, len(sparse)))
    return Storage(np.setdiff1d(np.arange(width), _columns_in(coded + scattered)), coded, sparse, entries)


def _narrow_columns(x: Matrix) -> np.ndarray:
    """Those with few distinct values in a sample, which includes those that are mostly 0."""
    sample = np.sort(floats_of(x, np.random.default_rng(0).choice(len(x), min(len(x), _SAMPLE), replace=False)), axis=0)
    return np.flatnonzero(np.count_nonzero(np.diff(sample, axis=0), axis=0) < len(sample) / 4)


def _blocks(x: Matrix, rows: np.ndarray | None, columns: np.ndarray) -> list[_Dummies]:
    blocks: list[_Dummies] = []
    for column, places, values in _nonzeros(x, rows, columns):
        block = next((block for block in blocks[: -_OPEN_BLOCKS - 1 : -1] if not block.codes[places].any()), None)
        if block is None:
            blocks.append(block := _Dummies(np.zeros(len(x if rows is None else rows), np.int32)))
        block.add(column, places, values)
    return blocks


def _nonzeros(x: Matrix, rows: np.ndarray | None, columns: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each column's nonzero places and values. An array is read once, a run of rows at a time."""
    if isinstance(x, pd.DataFrame):
        for column in columns:
            values = x.iloc[:, column].to_numpy()[slice(None) if rows is None else rows]
            yield int(column), (places := np.flatnonzero(values)), values[places]
        return
    step, count = max(1, (1 << 17) // x.shape[1]), len(x if rows is None else rows)
    is_nonzero = np.empty((x.shape[1], count), bool)
    for start in range(0, count, step):
        block = slice(start, start + step)
        is_nonzero[:, block] = (x[block if rows is None else rows[block]] != 0).T
    for column in columns:
        places = np.flatnonzero(is_nonzero[column])
        yield int(column), places, x[places if rows is None else rows[places], column]


def _joined(terms: list[Coded], rows: int) -> list[Coded]:
    """Small terms share one code, for the combinations that occur."""
    most = max(rows // _ROWS_PER_PATTERN_ENTRY, 64)
    joined: list[Coded] = []
    for term in sorted(terms, key=lambda term: term.levels):
        if joined and joined[-1].patterns.nnz + term.patterns.nnz <= most:
            codes = pd.factorize(joined[-1].codes.astype(np.int64) * term.levels + term.codes)[0]
            firsts = first_of_each(codes)
            patterns = joined[-1].patterns[joined[-1].codes[firsts]] + term.patterns[term.codes[firsts]]
            if patterns.nnz <= most:
                joined[-1] = Coded(codes.astype(np.int32), len(firsts), patterns)
                continue
        joined.append(term)
    return joined


def _columns_in(terms: list[Coded]) -> np.ndarray:
    return np.unique(np.concatenate([np.zeros(0, int), *(term.columns for term in terms)]))
