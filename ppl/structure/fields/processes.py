"""gp: a stationary Gaussian process, whose shape is its length scale. It is exact, or else a sum of sine waves."""

import math
from collections.abc import Callable
from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from scipy import linalg
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ppl.data.array import Array, array_module
from ppl.structure.fields.base import Field, Number, second_derivative_of, slope_of

SMOOTHNESS = {"exponential": 0.5, "matern32": 1.5, "matern52": 2.5, "gaussian": np.inf}
_POLYNOMIALS: dict[float, Callable[[Array], Array | float]] = {
    0.5: lambda r: 1.0,
    1.5: lambda r: 1 + r,
    2.5: lambda r: 1 + r + r * r / 3,
}
_JITTER = 1e-10  # on the diagonal, so that rounding leaves a Cholesky factor
_TINY = 1e-50  # so that a singular fit's length of 0 gives independent effects
_MARGIN = 2  # the width of the waves' box, over that of the places


class _Stationary(Field):
    levels, bounds = 1, (0.0, np.inf)

    def __init__(self, places: np.ndarray, kernel: str) -> None:
        self.places, self._smoothness = places, SMOOTHNESS[kernel]
        # The lengths that these places can tell apart.
        self.shortest = float(np.median(KDTree(places).query(places, 2)[0][:, 1]))
        self.longest = float(np.linalg.norm(np.ptp(places, axis=0)))
        self.starts = tuple(np.geomspace(self.shortest, self.longest, 5)[[2, 1, 3, 0, 4]])


class Process(_Stationary):
    def __init__(self, places: np.ndarray, kernel: str) -> None:
        super().__init__(places, kernel)
        self.width = len(places)

    def correlations(self, left: np.ndarray, right: np.ndarray, length: Number) -> Array:
        xp, r = array_module(length), cdist(left, right) / (length + _TINY)
        if self._smoothness == np.inf:
            return xp.exp(-r * r / 2)
        r = r * math.sqrt(2 * self._smoothness)
        return _POLYNOMIALS[self._smoothness](r) * xp.exp(-r)

    def root(self, shape: Number) -> Array:
        matrix = self.correlations(self.places, self.places, shape) + _JITTER * np.eye(self.width)
        return array_module(shape).linalg.cholesky(matrix)

    def root_slope(self, shape: float) -> np.ndarray:
        return self._root_move(shape, slope_of(partial(self.correlations, self.places, self.places), shape))

    def root_second_derivative(self, shape: float, unit: float) -> np.ndarray:
        own, slope = partial(self.correlations, self.places, self.places), self.root_slope(shape)
        return self._root_move(shape, second_derivative_of(own, shape, unit) - 2 * slope @ slope.T)

    def _root_move(self, shape: float, change: np.ndarray) -> np.ndarray:
        root = self.known_root(shape)
        for _ in range(2):
            change = linalg.solve_triangular(root, change, lower=True, check_finite=False).T
        return root @ (np.tril(change) - np.diag(change.diagonal()) / 2)


class ProcessExtension:
    """The process at new places, given all the fitted ones."""

    def __init__(self, field: Process, places: np.ndarray) -> None:
        self._field, self._places, self.count, self.used = field, places, len(places), np.arange(field.width)

    def __call__(self, used: Array, scale: Array, shape: Number, noise: Array) -> jax.Array:
        field, places = self._field, self._places
        root = field.root(shape)
        across = solve_triangular(root, field.correlations(field.places, places, shape), lower=True)
        left = field.correlations(places, places, shape) + _JITTER * np.eye(self.count) - across.T @ across
        return across.T @ solve_triangular(root, used, lower=True) + scale * (jnp.linalg.cholesky(left) @ noise)


class Waves(_Stationary):
    """The `count` slowest of those that are 0 on a box around the places, after Solin and Särkkä (2020)."""

    def __init__(self, places: np.ndarray, kernel: str, count: int) -> None:
        super().__init__(places, kernel)
        spans, self.width = np.ptp(places, axis=0), count
        self.sides = _MARGIN * np.maximum(spans, spans.max() / _MARGIN)
        self.corner = places.min(axis=0) - (self.sides - spans) / 2
        most = math.ceil(2 * _MARGIN * count ** (1 / len(spans)))
        every = np.pi * np.array(list(product(range(1, most), repeat=len(spans)))) / self.sides
        self._frequencies = every[np.argsort(np.linalg.norm(every, axis=1), kind="stable")[:count]]

    def basis(self, places: np.ndarray) -> np.ndarray:
        waves = (np.sin(np.outer(x, own)) for x, own in zip((places - self.corner).T, self._frequencies.T, strict=True))
        return math.prod(waves) * np.sqrt(2 / self.sides).prod()

    def root(self, shape: Number) -> Array:
        """Of the spectral density."""
        xp, nu, half = array_module(shape), self._smoothness, len(self.sides) / 2
        squares = (self._frequencies**2).sum(1) * shape**2
        if nu == np.inf:
            density = (2 * np.pi) ** half * xp.exp(-squares / 2)
        else:
            peak = (2 * np.pi / nu) ** half * math.gamma(nu + half) / math.gamma(nu)
            density = peak * (1 + squares / (2 * nu)) ** -(nu + half)
        return xp.diag(shape**half * xp.sqrt(density + _JITTER**2))
