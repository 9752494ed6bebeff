"""The cross-products of a design's columns, from which redundancy and the default priors are both worked out."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from ppl.formulas.encoding import Piece

_BLOCK = 1 << 16  # rows


class Gram(NamedTuple):
    """The mean over the rows of x x', where x is a constant 1 and then the pieces' columns less `centres`."""

    matrix: scipy.sparse.csr_array
    centres: np.ndarray
    owners: np.ndarray  # each column's piece; the constant's is -1
    is_dense: np.ndarray
    has_intercept: bool


def gram_of(pieces: list[Piece], has_intercept: bool, rows: int, weights: np.ndarray | None = None) -> Gram:
    """With an intercept, numbers are centred, so that a time stamp does not look like a constant."""
    pieces = [Piece(scipy.sparse.csr_array(np.ones((1, 1))), np.zeros(rows, np.int8)), *pieces]
    dense = [piece for piece in pieces if isinstance(piece.matrix, np.ndarray)]
    sparse = [piece for piece in pieces if not isinstance(piece.matrix, np.ndarray)]
    # The middle of the range, unlike the mean, leaves exact zeros of a constant.
    counted = (piece.matrix if weights is None else piece.matrix[weights > 0] for piece in dense)
    centre = np.hstack([[], *((matrix.min(0) + matrix.max(0)) / 2 * has_intercept for matrix in counted)])
    sums = [0, 0, 0]
    for start in range(0, rows, _BLOCK):
        block, count = slice(start, start + _BLOCK), min(_BLOCK, rows - start)
        numbers = np.hstack([np.zeros((count, 0)), *(piece.rows(block) for piece in dense)]) - centre
        dummies = scipy.sparse.hstack([piece.rows(block) for piece in sparse], "csr")
        if weights is not None:
            roots = scipy.sparse.diags_array(np.sqrt(weights[block] / weights.mean()))
            numbers, dummies = roots @ numbers, roots @ dummies
        products = (numbers.T @ numbers, dummies.T @ numbers, dummies.T @ dummies)
        sums = [total + product for total, product in zip(sums, products, strict=True)]
    own, across, others = map(scipy.sparse.csr_array, sums)
    widths = [piece.matrix.shape[1] for piece in pieces]
    is_dense = np.repeat([isinstance(piece.matrix, np.ndarray) for piece in pieces], widths)
    order = np.argsort(np.argsort(~is_dense, kind="stable"))
    matrix = scipy.sparse.block_array([[own, across.T], [across, others]], format="csr")[order][:, order] / rows
    centres = np.zeros(len(order))
    centres[is_dense] = centre
    return Gram(matrix, centres, np.repeat(np.arange(-1, len(pieces) - 1), widths), is_dense, has_intercept)
