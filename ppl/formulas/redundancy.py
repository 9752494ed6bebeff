"""Find a column of the design that the others already determine."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.linalg import solve_triangular

from ppl.formulas.encoding import Piece

_BLOCK = 1 << 16  # rows
_MOST_COLUMNS = 2000  # besides those of the largest factor
_LEFT_OVER = 1e-11  # of a column's sum of squares


class Redundant(NamedTuple):
    column: int  # the intercept, if there is one, is column 0
    given: list[int]  # empty for a column of zeros


def first_redundant(pieces: list[Piece], has_intercept: bool, rows: int) -> Redundant | None:
    """By a Cholesky factor of x'x, a column at a time. A very large factor is taken out first, as a diagonal block."""
    pieces = [Piece(scipy.sparse.csr_array(np.ones((1, 1))), np.zeros(rows, np.int8))] * has_intercept + pieces
    widths = [piece.matrix.shape[1] for piece in pieces]
    if sum(sorted(widths)[:-1]) > _MOST_COLUMNS or not sum(widths):
        return None
    gram = _gram(pieces, has_intercept, rows)
    sizes, owners = gram.diagonal(), np.repeat(np.arange(len(widths)), widths)
    largest = owners == np.argmax(widths)
    if not sizes.all():
        column = int(np.argmin(sizes))
        return Redundant(column, [0] * (has_intercept and isinstance(pieces[owners[column]].matrix, np.ndarray)))
    scaling = scipy.sparse.diags_array(sizes**-0.5)
    gram = (scaling @ gram @ scaling).tocsr()
    is_diagonal = max(widths) > 200 and gram[largest][:, largest].nnz == max(widths)
    first, rest = np.flatnonzero(largest & is_diagonal), np.flatnonzero(~(largest & is_diagonal))
    if len(rest) > _MOST_COLUMNS:
        return None
    across = gram[first][:, rest]
    left = (gram[rest][:, rest] - across.T @ across).toarray()
    factor = np.zeros_like(left)
    for j in range(len(rest)):
        column = left[j:, j] - factor[j:, :j] @ factor[j, :j]
        if column[0] < _LEFT_OVER:
            shares = solve_triangular(factor[:j, :j].T, factor[j, :j])
            of_first = across[:, : j + 1] @ np.append(-shares, 1)
            return Redundant(int(rest[j]), sorted([*rest[:j][abs(shares) > 1e-6], *first[abs(of_first) > 1e-6]]))
        factor[j:, j] = column / np.sqrt(column[0])
    return None


def _gram(pieces: list[Piece], centres: bool, rows: int) -> scipy.sparse.csr_array:
    """With an intercept, numbers are centred, so that a time stamp does not look like a constant."""
    dense = [piece for piece in pieces if isinstance(piece.matrix, np.ndarray)]
    sparse = [piece for piece in pieces if not isinstance(piece.matrix, np.ndarray)]
    # The middle of the range, unlike the mean, leaves exact zeros of a constant.
    centre = np.hstack([[], *((piece.matrix.min(0) + piece.matrix.max(0)) / 2 * centres for piece in dense)])
    sums = [0, 0, 0]
    for start in range(0, rows, _BLOCK):
        block, count = slice(start, start + _BLOCK), min(_BLOCK, rows - start)
        numbers = np.hstack([np.zeros((count, 0)), *(piece.rows(block) for piece in dense)]) - centre
        dummies = scipy.sparse.hstack([scipy.sparse.csr_array((count, 0)), *(p.rows(block) for p in sparse)], "csr")
        products = (numbers.T @ numbers, dummies.T @ numbers, dummies.T @ dummies)
        sums = [total + product for total, product in zip(sums, products, strict=True)]
    own, across, others = map(scipy.sparse.csr_array, sums)
    is_sparse = np.concatenate([[not isinstance(p.matrix, np.ndarray)] * p.matrix.shape[1] for p in pieces])
    order = np.argsort(np.argsort(is_sparse, kind="stable"))
    return scipy.sparse.block_array([[own, across.T], [across, others]], format="csr")[order][:, order]
