"""A normal approximation, and the posterior as seen through batches of its draws."""

from typing import NamedTuple, Protocol

import numpy as np

from ppl.inference.optimisation.metric import Metric
from ppl.inference.optimisation.objective import Objective
from ppl.inference.reparameterize.recentred import Recentred


class Approximation(Protocol):
    """A linear map of standard normal noise, and the log of its determinant."""

    def place(self, noise: np.ndarray) -> np.ndarray: ...

    @property
    def log_volume(self) -> float: ...


class Normal(NamedTuple):
    mean: np.ndarray
    metric: Metric

    def place(self, noise: np.ndarray) -> np.ndarray:
        return self.mean + self.metric.colour(noise)

    @property
    def log_volume(self) -> float:
        return float(np.log(self.metric.scale).sum() + np.log1p(self.metric.stretch).sum())

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Up to a constant that depends only on the dimension."""
        return -np.sum(self.metric.whiten(points - self.mean) ** 2, axis=-1) / 2 - self.log_volume


class Posterior(Objective):
    """An objective that takes batches, and counts the evaluations that need no gradient apart."""

    def __init__(self, density: Recentred) -> None:
        super().__init__(density)
        self.density_evaluations = 0

    def values(self, points: np.ndarray) -> np.ndarray:
        self.density_evaluations += len(points)
        values = self.target.values(points)
        return np.where(np.isfinite(values), values, -np.inf)

    def values_and_gradients(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where either is not finite, the value is minus infinity and the gradient is zero."""
        self._count(len(points))
        values, gradients = self.target.values_and_gradients(points)
        finite = np.isfinite(values) & np.isfinite(gradients).all(axis=1)
        return np.where(finite, values, -np.inf), np.where(finite[:, None], gradients, 0)

    def elbo(self, normal: Approximation, noise: np.ndarray) -> float:
        """A lower bound on the log of the mass under a normal. At a hard edge, it is that of the part inside."""
        log_ratios = self.values(normal.place(noise)) + np.sum(noise**2, axis=1) / 2 + normal.log_volume
        inside = np.isfinite(log_ratios)
        return float(log_ratios[inside].mean() + np.log(inside.mean())) if inside.any() else -np.inf


def balanced_noise(generator: np.random.Generator, pairs: int, size: int) -> np.ndarray:
    """Standard normal rows and their mirror images. With `size` pairs or more, the covariance is exact too."""
    noise = generator.standard_normal((pairs, size))
    if pairs >= size:
        noise = np.linalg.qr(noise)[0] * np.sqrt(pairs)
    return np.vstack([noise, -noise])


def from_precision(scale: np.ndarray, basis: np.ndarray, precision: np.ndarray) -> Metric:
    """In units of `scale`, the precision is as given among the orthonormal rows of `basis`, and 1 outside them."""
    values, vectors = np.linalg.eigh(precision)
    return Metric(scale, vectors.T @ basis, np.maximum(values, 1e-14) ** -0.5 - 1)
