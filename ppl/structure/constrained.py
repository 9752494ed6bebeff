"""The factor of a precision whose unknowns are held to linear constraints, such as summing to 0."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import solve_triangular

from ppl.errors import OptionError
from ppl.messages.wording import in_bytes
from ppl.structure.cholesky import Cholesky
from ppl.tracing.batches import free_memory

_COPIES = 12  # of a dense column for each constraint, that a search holds at once
_FEW = 1 << 22  # entries of those


class Constraints(NamedTuple):
    """`matrix` has an orthonormal row for each. Without them the precision may be singular; with 1 added at each of
    the `pins` it is not."""

    matrix: sp.csr_array
    pins: np.ndarray

    def pinned(self, half: sp.coo_array) -> sp.coo_array:
        values, entries = np.append(half.data, np.full(len(self.pins), 0.5)), (half.row, half.col)
        return sp.coo_array((values, [np.append(one, self.pins) for one in entries]), half.shape)

    def require_room(self) -> None:
        count, size = self.matrix.shape
        if count * size > _FEW and (needed := 8 * _COPIES * count * size) > free_memory():
            raise OptionError(
                f"To hold {count:,} sums of {size:,} effects at 0 needs {in_bytes(needed)}, and "
                f"{in_bytes(free_memory())} of memory is free. For so many series, use ar1, or ppl.sample."
            )


class ConstrainedCholesky(Cholesky):
    """From the pinned precision's factor: the constraints take a little from its inverse, and the pins give it back."""

    def __init__(self, pinned: Cholesky, constraints: Constraints) -> None:
        self.pattern, self._pinned, (matrix, pins) = pinned.pattern, pinned, constraints
        self._diagonal = pinned._diagonal
        picked = np.zeros((self.pattern.size, len(pins)))
        picked[pins, np.arange(len(pins))] = 1
        along, at_pins = np.hsplit(pinned.solve(np.hstack([matrix.T.toarray(), picked])), 2)
        self._matrix, self._root = matrix, np.linalg.cholesky(matrix @ along)
        self._taken = solve_triangular(self._root, along.T, lower=True).T
        at_pins -= self._taken @ self._taken[pins].T
        root = np.linalg.cholesky(np.eye(len(pins)) - at_pins[pins])
        self._given = solve_triangular(root, at_pins.T, lower=True).T
        self.log_determinant = pinned.log_determinant + 2 * np.log(self._root.diagonal() * root.diagonal()).sum()

    def _conditioned(self, x: np.ndarray) -> np.ndarray:
        return x - self._taken @ solve_triangular(self._root, self._matrix @ x, lower=True, check_finite=False)

    def solve(self, right: np.ndarray) -> np.ndarray:
        right = right - self._matrix.T @ (self._matrix @ right)  # which changes only the rounding
        return self._conditioned(self._pinned.solve(right)) + self._given @ (self._given.T @ right)

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        further = generator.standard_normal(self._given.shape[1])
        return self._conditioned(self._pinned.draw(generator)) + self._given @ further

    @property
    def _low_rank(self) -> tuple[np.ndarray, np.ndarray]:
        """The inverse is the pinned one, plus left @ right.T."""
        return np.hstack([self._taken, self._given]), np.hstack([-self._taken, self._given])

    @cached_property
    def inverse(self) -> np.ndarray:
        self.pattern.add_product(flat := self._pinned.inverse.copy(), *self._low_rank)
        return flat

    def inverse_move(self, move: np.ndarray) -> np.ndarray:
        left, right = self._low_rank
        moved = self.pattern.times(move, left)
        half = -self._pinned.solve(moved) - right @ (left.T @ moved) / 2
        self.pattern.add_product(
            flat := self._pinned.inverse_move(move), np.hstack([half, right]), np.hstack([right, half])
        )
        return flat
