"""The basis in which default priors are stated: the design's columns, centred and made orthogonal.

Shifting or rescaling a predictor changes each column that holds a number by a mix of such columns, of the factors'
dummies and of the constant. So the numbers are made orthogonal to the dummies and to each other, and a prior that is
the same in every direction among them is the same however they are written. The dummies are only centred, which keeps
a large factor cheap, and a rare level's prior as narrow as a common one's.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dtrsm

from ppl.formulas.gram import Gram
from ppl.formulas.redundancy import LEFT_OVER
from ppl.formulas.triplets import Triplets

_DUMMY_SD = 0.5  # of a dummy for half of the rows
_WIDE = 16  # columns of one term
_ROUNDING = 1e-10  # of one basis coefficient's share in another, with both in their typical sizes


class Basis(NamedTuple):
    """For the columns of a Gram matrix. Without an intercept, the entries for its constant mean nothing.

    The coefficients in this basis are `beta + shares @ beta`, a triangular map that leaves volumes as they are.
    """

    shares: Triplets
    ranks: np.ndarray  # a column has a share only in those of lower rank
    sizes: np.ndarray  # of each column in this basis, as a root mean square
    ones: np.ndarray  # the coefficients in this basis that come nearest to the constant 1
    shortfall: float  # by how much they miss it, as a root mean square


def basis_of(gram: Gram, dummies: np.ndarray, numbers: np.ndarray, redundant: np.ndarray) -> Basis:
    """Of these columns, `numbers` are made orthogonal in the order given. Any others are only centred."""
    matrix, count = gram.matrix, len(gram.owners)
    first = np.concatenate([[0] * gram.has_intercept, dummies]).astype(int)
    rest = np.concatenate([numbers, [0] * (not gram.has_intercept), redundant]).astype(int)
    across = matrix.block(first, rest).toarray()
    on_first = matrix.block(first, first).solve(across) if across.size else across
    left = matrix.block(rest, rest).toarray() - across.T @ on_first
    root = np.linalg.cholesky(left[: len(numbers), : len(numbers)], upper=True)
    on_numbers = np.hstack([root, dtrsm(1.0, root, left[: len(numbers), len(numbers) :], trans_a=True)])

    # Every contrast of a factor pulls on its baseline, so a wide term's are looser.
    sizes = _DUMMY_SD / np.sqrt(np.maximum(np.bincount(gram.owners + 1)[gram.owners + 1] / _WIDE, 1))
    sizes[0], sizes[numbers] = 1.0, root.diagonal()
    for column in redundant:
        if (siblings := numbers[gram.owners[numbers] == gram.owners[column]]).size:
            sizes[column] = sizes[siblings].min()
    on_basis = np.vstack([on_first, np.triu(on_numbers, 1) / root.diagonal()[:, None]])
    rows, columns = np.nonzero(on_basis)
    rows, columns, entries = np.concatenate([first, numbers])[rows], rest[columns], on_basis[rows, columns]
    ones, shortfall = np.zeros(count), 0.0
    if gram.has_intercept:
        means = matrix[[0]].toarray()[0, 1:] + gram.centres[1:]
        is_kept, others = rows > 0, np.arange(1, count)
        rows, columns = np.append(rows[is_kept], 0 * others), np.append(columns[is_kept], others)
        entries, ones[0] = np.append(entries[is_kept], means), 1.0
    else:  # the constant has been regressed on the columns, as if it were redundant
        ones[rows[columns == 0]] = entries[columns == 0]
        missed = left[len(numbers), len(numbers)] - np.sum(on_numbers[:, len(numbers)] ** 2)
        shortfall = np.sqrt(missed) if missed > LEFT_OVER else 0.0
    shares = Triplets(rows, columns, entries, (count, count))
    shares = shares.where((columns > 0) & (abs(entries) * sizes[rows] > _ROUNDING * sizes[columns]))
    ranks = np.zeros(count, int)
    ranks[0], ranks[rest] = -1, 1 + np.arange(len(rest))
    return Basis(shares, ranks, sizes, ones, float(shortfall))
