"""Find which effects share rows, by moving groups of them and seeing which gradients change."""

import math
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

_WIDEST_SPLIT = 48


def find_links(response: Callable[[np.ndarray], np.ndarray], size: int, may_be_dense: bool) -> sp.csr_array | None:
    """The matrix behind a linear `response`, whose zeros are exact. None if it is dense, and may not be.

    Groups of columns are split until each is one column. Groups that touch no row in common are moved together, so
    a diagonal matrix of any size takes about a hundred responses.
    """
    splits = max(1, math.ceil(math.log(size, _WIDEST_SPLIT)))
    parts = math.ceil(size ** (1 / splits))
    weights = np.random.default_rng(0).uniform(0.5, 1, size)  # unequal, so that links cannot cancel
    touched = sp.csr_array(np.ones((len(response(weights)), 1)))
    for remaining in reversed(range(splits)):
        group, part = np.divmod(np.arange(size) // parts**remaining, parts)
        colours, found = colouring(touched), []
        for colour in range(colours.max() + 1):
            owners, of_colour = touched.multiply(colours == colour).tocoo(), colours[group] == colour
            rows, groups = (index[owners.data != 0] for index in owners.coords)
            for number in np.unique(part[of_colour]):
                change = response(weights * (of_colour & (part == number)))[rows]
                linked = change != 0
                found.append((change[linked], rows[linked], groups[linked] * parts + number))
        values, rows, columns = map(np.concatenate, zip(*found, strict=True))
        shape = (touched.shape[0], group[-1] * parts + part[-1] + 1)
        is_real = columns < shape[1]  # the last group may be short
        touched = sp.csr_array((values[is_real], (rows[is_real], columns[is_real])), shape)
        if not may_be_dense and touched.nnz > math.prod(shape) / 2:
            return None
    return touched.multiply(1 / weights).tocsr()


def colouring(pattern: sp.csr_array) -> np.ndarray:
    """A number for each column, which differs between any two that have an entry in the same row."""
    if np.diff(pattern.indptr).max(initial=0) > pattern.shape[1] / 2:  # little could be saved, and only slowly
        return np.arange(pattern.shape[1])
    marks = pattern.astype(bool)
    conflicts, colours = (marks.T @ marks).tocsr(), np.zeros(pattern.shape[1], int)
    for column in np.flatnonzero(np.diff(conflicts.indptr) > 1):
        others = conflicts.indices[conflicts.indptr[column] : conflicts.indptr[column + 1]]
        used = np.zeros(len(others) + 1, bool)
        used[np.minimum(colours[others[others < column]], len(others))] = True
        colours[column] = used.argmin()
    return colours
