"""The columns that multiply a predictor's coefficients, and coordinates in which a curvature is round."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from ppl.threads import ByRows, row_blocks, summed

_SMALL = 1 << 20  # multiplications in X'WX, which take less time than to set up a sparse product
_WELL_APART = 0.03  # a column's distance from those before it, over its length
_COLLINEAR = 1e-13  # as that, but no more than the data's own rounding
_NO_CURVATURE = 1e-12  # an eigenvalue of a matrix with a unit diagonal


@dataclass(frozen=True, eq=False)
class ModelMatrix:
    """The sparse ones come first."""

    sparse: sp.csr_array
    dense: np.ndarray

    @property
    def count(self) -> int:
        return self.sparse.shape[1] + self.dense.shape[1]

    @cached_property
    def _dense(self) -> ByRows:
        return ByRows(self.dense)

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        total = self._dense.times(coefficients[(first := self.sparse.shape[1]) :])
        return total + self.sparse @ coefficients[:first] if first else total

    def sums(self, rows: np.ndarray) -> np.ndarray:
        """X' rows."""
        total = self._dense.sums(rows)
        return np.concatenate([self.sparse.T @ rows, total]) if self.sparse.shape[1] else total

    def across(self, weights: np.ndarray, matrix: sp.csr_array) -> np.ndarray:
        """matrix' W X."""
        values = matrix.data * np.repeat(weights, np.diff(matrix.indptr))
        weighted = sp.csc_array((values, matrix.indices, matrix.indptr), matrix.shape[::-1])
        total = weighted @ self.dense
        return np.hstack([(weighted.tocsr() @ self.sparse).toarray(), total]) if self.sparse.shape[1] else total

    def sandwich(self, weights: np.ndarray, other: "ModelMatrix") -> np.ndarray:
        """X' W other."""
        ours, theirs, total = self.sparse.shape[1], other.sparse.shape[1], np.zeros((self.count, other.count))
        total[ours:, theirs:] = summed(
            lambda rows: np.dot(self.dense[rows].T * weights[rows], other.dense[rows]),
            row_blocks(len(weights), self.dense.size),
        )
        if ours:
            total[:ours] = other.across(weights, self.sparse)
        if theirs:
            across = total[:ours] if other is self else self.across(weights, other.sparse)
            total[ours:, :theirs] = across[:, ours:].T
        return total

    def conditioned(self) -> tuple["ModelMatrix", np.ndarray]:
        """The same space, with dense columns well apart, and the map from its coefficients to these.

        X'WX would square away the digits that tell a time stamp from a constant. This is the shifted Cholesky QR of
        Fukaya and others (2020). Collinear columns stay as they are.
        """
        first, ones = self.sparse.shape[1], np.ones(len(self.dense))
        columns, change, lengths = (given := self._with(self.dense)), np.eye(self.count), None
        for _ in range(4 if self.dense.shape[1] and self.count > 1 else 0):
            gram = columns.sandwich(ones, columns)
            sizes = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
            lengths = sizes if lengths is None else lengths
            root, failed = lapack.dpotrf(gram / sizes / sizes[:, None] + _NO_CURVATURE * np.eye(self.count))
            if failed or not (root.diagonal() * sizes > _COLLINEAR * lengths * change.diagonal()).all():
                break
            if root.diagonal()[first:].min() > _WELL_APART:
                return columns, change
            step = np.eye(self.count)
            step[:, first:] = lapack.dtrtri(root * sizes)[0][:, first:]
            columns, change = self._with(columns.times(step[:, first:])), change @ step
        return given, np.eye(self.count)

    def _with(self, dense: np.ndarray) -> "ModelMatrix":
        """In place of its dense columns. In a small matrix the sparse ones join them."""
        if self.sparse.shape[1] and len(dense) * self.count**2 < _SMALL:
            return ModelMatrix(sp.csr_array((len(dense), 0)), np.hstack([self.sparse.toarray(), dense]))
        return ModelMatrix(self.sparse, dense)


def whitening(curvature: np.ndarray) -> tuple[np.ndarray, bool]:
    """Columns of one standard error each, and whether the curvature is positive definite, so that they are exact.

    Otherwise a direction that curves up counts as curving down, and a flat one is left out.
    """
    if not curvature.size:
        return curvature, True
    (root, failed), diagonal = lapack.dpotrf(curvature), curvature.diagonal()
    if not failed and (root.diagonal() ** 2 > _NO_CURVATURE * diagonal).all():
        return lapack.dtrtri(root)[0], True
    units = np.where(np.abs(diagonal) > 0, np.abs(diagonal), 1) ** -0.5
    values, vectors = np.linalg.eigh(np.nan_to_num(curvature * units * units[:, None]))
    kept = np.abs(values) > _NO_CURVATURE
    return units[:, None] * vectors[:, kept] / np.sqrt(np.abs(values[kept])), False
