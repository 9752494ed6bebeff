"""Passes over large arrays, a block of rows to a thread. The blocks and the order of their sum ignore the cores."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from copy import copy
from functools import reduce
from itertools import islice, pairwise
from operator import iadd
from typing import TypeVar

import numpy as np
import scipy.sparse as sp

Item = TypeVar("Item")
Result = TypeVar("Result")

_BLOCK = 1 << 19  # entries
_MOST_THREADS = 16  # more would only wait for memory


def in_threads(function: Callable[[Item], Result], items: Iterable[Item], are_large: bool = True) -> Iterator[Result]:
    """As `map`, with about one result for each thread held at a time."""
    pending = list(items)
    if len(pending) < 2 or not are_large:
        yield from map(function, pending)
        return
    with ThreadPoolExecutor(count := min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        futures = (pool.submit(copy_context().run, function, item) for item in pending)  # with NumPy's error state
        running = list(islice(futures, count + 2))
        while running:
            yield running.pop(0).result()
            running += islice(futures, 1)


def each(function: Callable[[Item], object], items: Iterable[Item], are_large: bool = True) -> None:
    list(in_threads(function, items, are_large))


def summed(function: Callable[[Item], np.ndarray], items: Iterable[Item]) -> np.ndarray:
    return reduce(iadd, in_threads(function, items))


def is_large(array: np.ndarray) -> bool:
    return array.size > _BLOCK


def cut(start: int, stop: int, step: int) -> list[slice]:
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def row_blocks(rows: int, entries: int) -> list[slice]:
    """For an array of so many entries in all."""
    count = max(1, min(rows, round(entries / _BLOCK)))
    return [slice(*ends) for ends in pairwise(rows * i // count for i in range(count + 1))]


class ByRows:
    """A dense or sparse matrix, for its products."""

    def __init__(self, matrix: np.ndarray | sp.csr_array) -> None:
        # Each block's share of `sums` is a whole vector, which must be short beside the block.
        self._count, entries = matrix.shape[0], min(matrix.size, _BLOCK * matrix.size // (4 * matrix.shape[1] + 1))
        blocks = row_blocks(self._count, entries)
        parts = in_threads(matrix.__getitem__, blocks) if blocks[1:] else [matrix]
        self._blocks = [(rows, part, part.T) for rows, part in zip(blocks, parts, strict=True)]

    def refilled(self, entries: np.ndarray) -> "ByRows":
        """A sparse one with other entries. To make it afresh would check and cut its indices again."""
        twin = copy(self)
        twin._blocks = [(rows, copy(part), copy(transposed)) for rows, part, transposed in self._blocks]
        for _, part, transposed in twin._blocks:
            part.data = transposed.data = entries[: len(part.data)]  # type: ignore[misc]
            entries = entries[len(part.data) :]
        return twin

    def times(self, x: np.ndarray) -> np.ndarray:
        if len(self._blocks) == 1:
            return self._blocks[0][1].dot(x)
        self.add_times(x, total := np.zeros((self._count, *x.shape[1:])))
        return total

    def add_times(self, x: np.ndarray, total: np.ndarray) -> None:
        each(lambda block: iadd(total[block[0]], block[1].dot(x)), self._blocks)

    def sums(self, rows: np.ndarray) -> np.ndarray:
        """matrix' rows."""
        if len(self._blocks) == 1:
            return self._blocks[0][2].dot(rows)
        return summed(lambda block: block[2].dot(rows[block[0]]), self._blocks)
