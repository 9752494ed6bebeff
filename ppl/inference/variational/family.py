"""ADVI's normals, as changes to a first approximation, so that one step size suits every posterior."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from ppl.inference.optimisation.metric import Metric
from ppl.inference.variational.normal import Normal

_RANK = 32


class NormalFamily(NamedTuple):
    """x = start.place(shift) + frame.colour(exp(log_scale) * noise, mixed by a triangular matrix among `directions`).

    A member is one vector: the shift, the log scales and the triangle. At zero it is the start, as nearly as may be.
    """

    start: Normal
    frame: Metric
    directions: np.ndarray  # orthonormal rows: none, a few or all

    @staticmethod
    def around(start: Normal, covariance: str) -> "NormalFamily":
        scale, basis, stretch = metric = start.metric
        if covariance == "dense":
            return NormalFamily(start, metric, np.eye(len(scale)))
        if covariance == "low_rank":
            worst = np.argsort(-np.abs(np.log1p(stretch)), kind="stable")[:_RANK]
            return NormalFamily(start, Metric(scale, basis[worst], stretch[worst]), basis[worst])
        precision = 1 + ((1 + stretch) ** -2 - 1) @ basis**2  # the best diagonal has the same diagonal of precision
        return NormalFamily(start, Metric.diagonal(scale / np.sqrt(np.maximum(precision, 1e-14))), basis[:0])

    @property
    def size(self) -> int:
        rank, dimension = self.directions.shape
        return 2 * dimension + rank * (rank + 1) // 2

    def member(self, parameters: np.ndarray) -> "Member":
        rank, dimension = self.directions.shape
        shift, log_scale, entries = np.split(parameters, [dimension, 2 * dimension])
        triangle = np.zeros((rank, rank))
        triangle[np.tril_indices(rank)] = entries / max(rank, 1)  # so that steps in all its entries add up to one step
        np.fill_diagonal(triangle, np.exp(triangle.diagonal()))
        return Member(self, self.start.place(shift), np.exp(log_scale), triangle)


class Member(NamedTuple):
    family: NormalFamily
    mean: np.ndarray
    scale: np.ndarray
    triangle: np.ndarray

    def place(self, noise: np.ndarray) -> np.ndarray:
        return self.mean + self.family.frame.colour(self._shaped(noise))

    @property
    def log_volume(self) -> float:
        own = np.log(self.scale).sum() + np.log(self.triangle.diagonal()).sum()
        return Normal(self.mean, self.family.frame).log_volume + float(own)

    def elbo_gradient(self, noise: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """From the posterior's gradients at `place(noise)`, for noise in mirrored pairs.

        The member's own gradient is taken from each, so that the estimate has no variance once the fit is exact.
        """
        start, frame, directions = self.family
        along, rank = noise @ directions.T, len(directions)
        unmixed = solve_triangular(self.triangle, along.T, lower=True, trans="T", check_finite=False).T
        excess = frame.whiten_gradient(gradients) * self.scale + noise + (unmixed - along) @ directions
        of_scale = np.mean(excess * self._shaped(noise), axis=0) / self.scale
        of_triangle = directions @ excess.T @ along / len(noise)
        np.fill_diagonal(of_triangle, of_triangle.diagonal() * self.triangle.diagonal())
        of_shift = start.metric.whiten_gradient(gradients.mean(axis=0))
        return np.r_[of_shift, of_scale, of_triangle[np.tril_indices(rank)] / max(rank, 1)]

    def _shaped(self, noise: np.ndarray) -> np.ndarray:
        along = noise @ self.family.directions.T
        return self.scale * (noise + (along @ self.triangle.T - along) @ self.family.directions)
