"""Find the columns of a design that the others already determine."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from ppl.formulas.gram import Gram

LEFT_OVER = 1e-11  # of a column's sum of squares
MOST_CHECKED = 2000  # columns besides those of the largest factor
_WIDE = 200  # columns


class Redundant(NamedTuple):
    column: int  # of the Gram matrix
    given: list[int]  # empty for a column of zeros


def redundant_columns(gram: Gram) -> Iterator[Redundant]:
    """By a Cholesky factor, a column at a time. A very large factor is taken out first, as a diagonal block."""
    matrix, sizes = gram.matrix, gram.matrix.diagonal()
    for column in np.flatnonzero(sizes == 0).tolist():
        yield Redundant(column, [0] * bool(gram.has_intercept and gram.is_dense[column]))
    is_used = (sizes > 0) & ((gram.owners >= 0) | gram.has_intercept)
    first = np.flatnonzero(is_used & (gram.owners == np.bincount(gram.owners + 1).argmax() - 1))
    first = first if _WIDE < len(first) == matrix.block(first, first).nnz else first[:0]
    is_used[first] = False
    if len(rest := np.flatnonzero(is_used)) > MOST_CHECKED:
        return
    left = matrix.block(rest, rest).toarray() * (scaling := sizes[rest] ** -0.5)[:, None] * scaling
    left[np.isnan(left)] = 0  # so a column whose squares overflow is refused
    across = np.zeros((0, len(rest)))
    if first.size:
        across = (matrix.block(first, rest).tocsr() * sizes[first, None] ** -0.5 * scaling).tocsr()
        left -= (across.T @ across).toarray()
    factor = np.eye(len(rest))
    for j in range(len(rest)):
        residual = left[j:, j] - factor[j:, :j] @ factor[j, :j]
        if residual[0] < LEFT_OVER:
            shares = solve_triangular(factor[:j, :j].T, factor[j, :j])
            of_first = across[:, : j + 1] @ np.append(-shares, 1)
            yield Redundant(int(rest[j]), sorted([*rest[:j][abs(shares) > 1e-6], *first[abs(of_first) > 1e-6]]))
        else:
            factor[j:, j] = residual / np.sqrt(residual[0])
