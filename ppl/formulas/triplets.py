"""A sparse matrix in plain arrays. Each operation on SciPy's has an overhead that dwarfs a small model's work."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import splu

_MOST_DENSE = 64  # rows of a matrix that is factorised as a dense one


@dataclass(frozen=True, eq=False)
class Triplets:
    """Each nonzero entry once, in any order."""

    rows: np.ndarray
    columns: np.ndarray
    entries: np.ndarray
    shape: tuple[int, int]

    @property
    def nnz(self) -> int:
        return len(self.entries)

    def __getitem__(self, rows: np.ndarray | list[int]) -> "Triplets":
        return self.block(rows, np.arange(self.shape[1]))

    def block(self, rows: np.ndarray | list[int], columns: np.ndarray) -> "Triplets":
        """Of distinct rows and columns, by number, in the order given."""
        down, across = np.full((2, max(self.shape)), -1, np.int32)
        down[rows], across[columns] = np.arange(len(rows)), np.arange(len(columns))
        down, across = down[self.rows], across[self.columns]
        return Triplets(down, across, self.entries, (len(rows), len(columns))).where((down | across) >= 0)

    def where(self, is_kept: np.ndarray) -> "Triplets":
        return Triplets(self.rows[is_kept], self.columns[is_kept], self.entries[is_kept], self.shape)

    def diagonal(self) -> np.ndarray:
        is_on = self.rows == self.columns
        return np.bincount(self.rows[is_on], self.entries[is_on], self.shape[0])

    def solve(self, right: np.ndarray) -> np.ndarray:
        """It must be positive definite. The sparsest rows go first, so that crossed factors fill in little."""
        if self.shape[0] <= _MOST_DENSE:
            return np.linalg.solve(self.toarray(), right)
        order = np.argsort(np.bincount(self.rows, minlength=self.shape[0]), kind="stable")
        factor = splu(self.block(order, order).tocsr().tocsc(), "NATURAL", diag_pivot_thresh=0)
        return factor.solve(right[order])[np.argsort(order)]

    def toarray(self) -> np.ndarray:
        matrix = np.zeros(self.shape)
        matrix[self.rows, self.columns] = self.entries
        return matrix

    def tocsr(self) -> csr_array:
        return csr_array((self.entries, (self.rows, self.columns)), self.shape)
