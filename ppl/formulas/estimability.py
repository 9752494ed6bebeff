"""What empty cells leave undefined. A prediction is defined if its row is orthogonal to the design's null space."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ppl.formulas.encoding import Encoder, Piece
from ppl.formulas.gram import gram_of
from ppl.formulas.redundancy import redundant_columns

_ROUNDING = 1e-7


class DesignNullSpace(NamedTuple):
    """Its rows are for a constant and then all of an encoder's columns, those that it has dropped too."""

    vectors: sp.csr_array
    columns: np.ndarray  # for each vector, the column that follows from the others

    def is_undefined(self, rows: sp.csr_array) -> np.ndarray:
        if not self.vectors.nnz:
            return np.zeros(rows.shape[0], bool)
        return self.leaks(rows).sum(1) > 0

    def leaks(self, rows: np.ndarray | sp.csr_array) -> np.ndarray | sp.csr_array:
        """Whether each row has a share in each vector."""
        return abs(rows @ self.vectors) > _ROUNDING * (abs(rows) @ abs(self.vectors))


NO_NULL_SPACE = DesignNullSpace(sp.csr_array((0, 0)), np.zeros(0, int))


def null_space(encoder: Encoder, pieces: list[Piece], rows: int, weights: np.ndarray | None = None) -> DesignNullSpace:
    """Of the pieces with all their columns, in the rows that have any weight."""
    if not (any(encoder.empty_levels) or any(encoder.has_empty_cell) or (weights is not None and not weights.all())):
        return NO_NULL_SPACE
    gram = gram_of(encoder.unpenalised(pieces), encoder.has_intercept, rows, weights)
    if not (redundant := np.array([found.column for found in redundant_columns(gram)], int)).size:
        return NO_NULL_SPACE
    starts = np.cumsum([1, *(piece.matrix.shape[1] for piece in pieces)])
    kept = np.setdiff1d(np.arange(1 - encoder.has_intercept, len(gram.owners)), redundant)
    vectors, sizes = np.zeros((len(gram.owners), len(redundant))), np.sqrt(gram.matrix.diagonal())
    vectors[kept] = -gram.matrix.block(kept, kept).solve(gram.matrix.block(kept, redundant).toarray())
    vectors[np.abs(vectors) * sizes[:, None] < _ROUNDING * sizes[redundant]] = 0
    vectors[redundant, np.arange(len(redundant))] = 1
    vectors[0] -= gram.centres @ vectors
    places = (
        np.append(0, starts[:-1])[gram.owners + 1] + np.arange(len(sizes)) - np.searchsorted(gram.owners, gram.owners)
    )
    own, columns = np.nonzero(vectors)
    whole = sp.csr_array((vectors[own, columns], (places[own], columns)), (starts[-1], len(redundant)))
    return DesignNullSpace(whole, places[redundant])
