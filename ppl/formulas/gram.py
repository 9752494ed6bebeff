"""The cross-products of a design's columns, from which redundancy and the default priors are both worked out."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from ppl.formulas.coding import side_by_side
from ppl.formulas.encoding import Piece
from ppl.formulas.triplets import Triplets

_BLOCK = 1 << 16  # rows


class Gram(NamedTuple):
    """The mean over the rows of x x', where x is a constant 1 and then the pieces' columns less `centres`."""

    matrix: Triplets
    centres: np.ndarray
    owners: np.ndarray  # each column's piece; the constant's is -1
    is_dense: np.ndarray
    has_intercept: bool


def gram_of(pieces: list[Piece], has_intercept: bool, rows: int, weights: np.ndarray | None = None) -> Gram:
    """With an intercept, numbers are centred, so that a time stamp does not look like a constant."""
    widths = [1, *(piece.matrix.shape[1] for piece in pieces)]
    is_dense = np.array([True, *(isinstance(piece.matrix, np.ndarray) for piece in pieces)]).repeat(widths)
    dense = [piece.matrix for piece in pieces if isinstance(piece.matrix, np.ndarray)]
    sparse = [piece for piece in pieces if not isinstance(piece.matrix, np.ndarray)]
    of_numbers, of_dummies, centres = np.flatnonzero(is_dense), np.flatnonzero(~is_dense), np.zeros(len(is_dense))
    if dense and has_intercept:  # the middle of the range, unlike the mean, leaves exact zeros of a constant
        counted = (matrix if weights is None else matrix[weights > 0] for matrix in dense)
        centres[of_numbers[1:]] = np.concatenate([(matrix.min(0) + matrix.max(0)) / 2 for matrix in counted])
    by_numbers, by_dummies = np.zeros((len(is_dense), len(of_numbers))), 0
    for start in range(0, rows, _BLOCK):
        block, count = slice(start, start + _BLOCK), min(_BLOCK, rows - start)
        numbers = np.concatenate([np.ones((count, 1)), *(matrix[block] for matrix in dense)], 1)
        numbers -= centres[of_numbers]
        if weights is not None:
            numbers *= (roots := np.sqrt(weights[block] / weights.mean()))[:, None]
        by_numbers[of_numbers] += numbers.T @ numbers
        if sparse:
            dummies = side_by_side([piece.rows(block) for piece in sparse])
            dummies = dummies if weights is None else scipy.sparse.diags_array(roots) @ dummies
            by_numbers[of_dummies] += dummies.T @ numbers
            by_dummies += dummies.T @ dummies
    down, across = by_numbers.nonzero()
    sums, across = by_numbers[down, across], of_numbers[across]
    if sparse:  # their products with the numbers stand on both sides of the diagonal
        own, below = scipy.sparse.coo_array(by_dummies), ~is_dense[down]
        down, across = np.r_[down, across[below], of_dummies[own.row]], np.r_[across, down[below], of_dummies[own.col]]
        sums = np.concatenate([sums, sums[below], own.data])
    matrix = Triplets(down.astype(np.int32), across.astype(np.int32), sums / rows, (len(is_dense),) * 2)
    return Gram(matrix, centres, np.arange(-1, len(pieces)).repeat(widths), is_dense, has_intercept)
