"""Find the rows that repeat, so that each is computed once and counted many times."""

from functools import reduce
from math import isqrt

import numpy as np
import pandas as pd

from ppl.design.resident import Matrix
from ppl.threads import cut

_LEAST_SAVING = 0.1  # of the rows
_BLOCK = 1 << 16  # entries compared at a time


def distinct_rows(tables: list[Matrix]) -> tuple[np.ndarray, np.ndarray] | None:
    """The first of each kind of row, and each row's kind. None if too few rows repeat across all these tables."""
    arrays = [array for table in tables for array in _packed(table)]
    rows = len(arrays[0])
    if rows < 2 or _repeats_per_row(arrays) < _LEAST_SAVING:
        return None
    kinds = pd.factorize(_hashes(arrays))[0]
    firsts = first_of_each(kinds)
    # Different rows may share a hash. Each such row becomes a kind of its own.
    strangers = np.flatnonzero(np.any([_differs(array, array[firsts], kinds) for array in arrays], axis=0))
    kinds[strangers] = len(firsts) + np.arange(len(strangers))
    firsts = np.concatenate([firsts, strangers])
    return (firsts, kinds) if len(firsts) <= (1 - _LEAST_SAVING) * rows else None


def first_of_each(codes: np.ndarray) -> np.ndarray:
    """For codes that are numbered in order of appearance."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def _packed(table: Matrix) -> list[np.ndarray]:
    """Arrays whose rows are equal where the table's are, with eight booleans to a byte."""
    if isinstance(table, pd.DataFrame):
        flags = table.select_dtypes(bool).to_numpy().view(np.uint8).T  # np.packbits is slow across columns
        packed = [reduce(lambda byte, bit: 2 * byte + bit, flags[eight]) for eight in cut(0, len(flags), 8)]
        return packed + [column.to_numpy() for _, column in table.select_dtypes(exclude=bool).items()]
    return [np.packbits(table, axis=1) if table.dtype == bool and table.ndim == 2 else table]


def _repeats_per_row(arrays: list[np.ndarray]) -> float:
    """From a sample that holds about 32 equal pairs if every row is repeated once."""
    rows = len(arrays[0])
    sample = np.random.default_rng(0).choice(rows, min(rows, 8 * isqrt(rows)), replace=False)
    counts = np.unique(_hashes([array[sample] for array in arrays]), return_counts=True)[1]
    return float(counts @ (counts - 1)) * rows / len(sample) ** 2


def _hashes(arrays: list[np.ndarray]) -> np.ndarray:
    """A random projection. Not by BLAS, whose rounding depends on a row's place and on the number of threads."""
    generator, total = np.random.default_rng(0), np.zeros(len(arrays[0]))
    with np.errstate(all="ignore"):
        for array in arrays:
            matrix = array[:, None] if array.ndim == 1 else array
            weights, step = generator.uniform(1, 2, matrix.shape[1]), max(1, _BLOCK // max(1, matrix.shape[1]))
            for block in cut(0, len(matrix), step):
                total[block] += np.einsum("ij,j->i", np.ascontiguousarray(matrix[block], float), weights)
    return total.view(np.int64)


def _differs(array: np.ndarray, distinct: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    step, differs = max(1, _BLOCK // max(1, array[0].size)), np.zeros(len(array), bool)
    for start in range(0, len(array), step):
        block = slice(start, start + step)
        if (unequal := array[block] != distinct.take(kinds[block], axis=0)).any():
            differs[block] = unequal.reshape(len(unequal), -1).any(axis=1)
    return differs
