"""Factorise a sparse positive definite matrix: eliminate sets of unlinked unknowns, then a dense corner.

One round takes all the levels of the largest factor, or one effect from each level if a level has several.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack, solve_triangular

_LEAST_SHARE = 0.03  # of the unknowns; a round that would take fewer leaves them to the dense corner
_FEW = 100  # unknowns, for which the dense corner is quicker than another round
_BLOCK_ENTRIES = 1 << 18


class Round(NamedTuple):
    taken: np.ndarray
    left: np.ndarray
    links: sp.csr_array  # the pattern between them
    among_left: sp.csr_array


def plan(pattern: sp.csr_array, priority: np.ndarray) -> list[Round]:
    """`pattern` is symmetric, with a full diagonal. Of linked unknowns, the one of highest priority goes first."""
    rounds: list[Round] = []
    while pattern.shape[0] > (_FEW if rounds else 0):
        is_taken = np.maximum.reduceat(priority[pattern.indices], pattern.indptr[:-1]) == priority
        if is_taken.mean() < _LEAST_SHARE:
            break
        taken, left = np.flatnonzero(is_taken), np.flatnonzero(~is_taken)
        links, among_left = pattern[taken][:, left], pattern[left][:, left]
        rounds.append(Round(taken, left, links, among_left))
        pattern, priority = (among_left + links.T @ links).tocsr(), priority[left]
    return rounds


class Factor:
    """Raises `LinAlgError` if the matrix is not positive definite."""

    def __init__(self, matrix: sp.csr_array, rounds: list[Round]) -> None:
        self._steps: list[tuple[Round, np.ndarray, sp.csr_array]] = []  # with the pivots, and the links over them
        for step in rounds:
            pivots, links = matrix.diagonal()[step.taken], matrix[step.taken][:, step.left]
            if not (pivots > 0).all():
                raise np.linalg.LinAlgError
            ratios = sp.diags_array(1 / pivots) @ links
            matrix = matrix[step.left][:, step.left] - links.T.tocsr() @ ratios
            self._steps.append((step, pivots, ratios))
        self._corner, failed = lapack.dpotrf(matrix.toarray().T, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError
        logs = [2 * np.log(self._corner.diagonal()), *(np.log(pivots) for _, pivots, _ in self._steps)]
        self.log_determinant = float(np.concatenate(logs).sum())

    def solve(self, vector: np.ndarray) -> np.ndarray:
        parts = []
        for step, pivots, ratios in self._steps:
            parts.append(vector[step.taken] / pivots)
            vector = vector[step.left] - ratios.T @ vector[step.taken]
        # For one vector, two triangular solves are twice as fast as `cho_solve`.
        half = solve_triangular(self._corner, vector, "T", check_finite=False)
        return self._substituted(solve_triangular(self._corner, half, check_finite=False), parts)

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        """From the normal distribution that has this precision."""
        corner = solve_triangular(self._corner, generator.standard_normal(len(self._corner)), check_finite=False)
        return self._substituted(corner, [generator.normal(0, pivots**-0.5) for _, pivots, _ in self._steps])

    def _substituted(self, left: np.ndarray, parts: list[np.ndarray]) -> np.ndarray:
        for (step, _, ratios), part in zip(self._steps[::-1], parts[::-1], strict=True):
            whole = np.empty(len(part) + len(left))
            whole[step.taken], whole[step.left] = part - ratios @ left, left
            left = whole
        return left

    def inverse(self) -> Any:
        """Right wherever the pattern has an entry, by Takahashi's recursion."""
        upper = lapack.dpotri(self._corner)[0] if self._corner.size else self._corner
        inverse = np.add(upper, upper.T, order="C")
        np.fill_diagonal(inverse, upper.diagonal())
        for step, pivots, ratios in self._steps[::-1]:
            rows = len(pivots) if sp.issparse(inverse) else _BLOCK_ENTRIES // (len(step.left) + 1) + 1
            blocks = [slice(start, start + rows) for start in range(0, len(pivots), rows)]
            links = -sp.vstack([_sampled(ratios[block] @ inverse, step.links[block]) for block in blocks])
            own = sp.diags_array(1 / pivots - links.multiply(ratios).sum(axis=1))
            inverse = sp.block_array([[own, links], [links.T, _sampled(inverse, step.among_left)]], format="csr")
            order = np.argsort(np.concatenate([step.taken, step.left]))
            inverse = inverse[order][:, order]
        return inverse


def _sampled(matrix: Any, pattern: sp.csr_array) -> sp.csr_array:
    values = matrix[pattern.tocoo().coords] if pattern.nnz else np.zeros(0)
    return sp.csr_array((values, pattern.indices, pattern.indptr), pattern.shape)
