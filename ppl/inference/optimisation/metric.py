"""The metric: a linear map under which the posterior should look like a standard normal."""

from typing import Any, NamedTuple

import numpy as np

from ppl.data.array import Array, SameArray

MOST_DENSE = 2000  # when asked for
MOST_DENSE_BY_DEFAULT = 256
_LOW_RANK = 32


class Metric(NamedTuple):
    """x = scale * (I + basis.T @ diag(stretch) @ basis) @ z, where the rows of `basis` are orthonormal or zero.

    Diagonal, low-rank and dense metrics all have this form, so one compilation serves whichever is chosen.
    """

    scale: Any
    basis: Any
    stretch: Any

    @staticmethod
    def diagonal(scale: np.ndarray) -> "Metric":
        return Metric(scale, np.zeros((0, len(scale))), np.zeros(0))

    def colour(self, z: SameArray) -> SameArray:
        return self.scale * (z + (self._along_basis(z) * self.stretch) @ self.basis)

    def whiten(self, x: Array) -> Any:
        x = x / self.scale
        return x - (self._along_basis(x) * (self.stretch / (1 + self.stretch))) @ self.basis

    def whiten_gradient(self, gradient: Array) -> Any:
        gradient = gradient * self.scale
        return gradient + (self._along_basis(gradient) * self.stretch) @ self.basis

    def _along_basis(self, x: Array) -> Array:
        return self.basis @ x if x.ndim == 1 else x @ self.basis.T  # XLA would copy the transpose at every step

    def padded(self, rank: int) -> "Metric":
        missing = rank - len(self.stretch)
        return Metric(self.scale, np.pad(self.basis, ((0, missing), (0, 0))), np.pad(self.stretch, (0, missing)))

    def truncated(self) -> "Metric":
        """Keep the few directions whose variance is off by more than a factor of 2."""
        misfit = np.abs(2 * np.log1p(self.stretch))
        kept = np.argsort(-misfit, kind="stable")[: min(_LOW_RANK, np.sum(misfit > np.log(2)))]
        return Metric(self.scale, self.basis[kept], self.stretch[kept])

    def of_kind(self, kind: str) -> "Metric":
        return {"diag": Metric.diagonal(self.scale), "low_rank": self.truncated(), "dense": self}[kind]


def allowed_kinds(choice: str, dimension: int) -> tuple[str, ...]:
    if choice != "auto":
        return (choice,)
    return ("diag", "low_rank", "dense") if dimension <= MOST_DENSE_BY_DEFAULT else ("diag", "low_rank")


def largest_rank(choice: str, dimension: int) -> int:
    ranks = {"diag": 0, "low_rank": min(_LOW_RANK, dimension), "dense": dimension}
    return ranks[allowed_kinds(choice, dimension)[-1]]


def from_covariance_root(root: np.ndarray) -> Metric:
    """The dense metric for the covariance root @ root.T."""
    scale = (np.sum(root**2, axis=1) / np.sum(np.linalg.inv(root) ** 2, axis=0)) ** 0.25
    vectors, deviations, _ = np.linalg.svd(root / scale[:, None])
    return Metric(scale, vectors.T, deviations - 1)
