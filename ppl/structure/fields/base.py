"""A field: normal effects u = root @ z for each level, where z has a sparse precision Q.

The root has a scale, and either it or Q may have one further parameter, the `shape`. Each method serves NumPy and JAX
alike, and takes a complex shape, so that its slope can be read from the imaginary part.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ppl.data.array import Array, array_module
from ppl.structure.fields.null_space import NullSpace

Number = Array | complex

_STEP, _DIAGONAL_STEP = 1e-30, 1e-3


class Contrasts(NamedTuple):
    """z'Qz is the weighted sum of their squares. Q's own entries would round a smooth curve's away."""

    entries: np.ndarray  # of z, with a row for each contrast
    coefficients: Array
    weights: Array

    @staticmethod
    def of_identity(entries: np.ndarray, slots: int = 1) -> "Contrasts":
        coefficients = np.tile(np.eye(1, slots), (len(entries), 1))
        return Contrasts(np.repeat(entries[:, None], slots, 1), coefficients, np.ones(len(entries)))

    @staticmethod
    def of_matrix(matrix: sp.sparray) -> "Contrasts":
        """Of any symmetric one: a difference for each link, and what is left of the diagonal."""
        links = sp.triu(matrix, 1, "coo")
        differences = Contrasts(np.c_[links.row, links.col], np.tile([1.0, -1.0], (links.nnz, 1)), -links.data)
        rest = Contrasts.of_identity(np.arange(matrix.shape[0]), 2)._replace(weights=matrix.sum(1))
        return differences.joined(rest)

    def joined(self, other: "Contrasts") -> "Contrasts":
        return Contrasts(*map(np.concatenate, zip(self, other, strict=True)))

    def at(self, z: Array) -> Array:
        return (self.coefficients * z[..., self.entries]).sum(-1)

    @property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of Q to which `products` add."""
        slots = self.entries.shape[1]
        return np.repeat(self.entries, slots, 1).ravel(), np.tile(self.entries, slots).ravel()

    @property
    def products(self) -> Array:
        return (self.weights[:, None, None] * self.coefficients[:, :, None] * self.coefficients[:, None]).ravel()


class Field:
    levels: int
    width = 1
    bounds: tuple[float, float] | None = None  # of the shape, if it has one
    starts: tuple[float, ...] = ()  # shapes from which to search
    typical_deviation = 1.0  # of an effect, for a scale of 1
    null: NullSpace | None = None  # of Q; z is orthogonal to it

    @property
    def size(self) -> int:
        return self.levels * self.width

    @property
    def rank(self) -> int:
        return self.size - (self.null.anchors.size if self.null else 0)

    def contrasts(self, shape: Number) -> Contrasts:
        return Contrasts.of_identity(np.arange(self.size))

    def products(self, shape: Number) -> Array:
        """Q's entries, at the contrasts' pairs."""
        return self.contrasts(shape).products

    def log_determinant(self, shape: Number) -> Number:
        """Of Q, outside its null space."""
        return 0.0

    def root(self, shape: Number) -> Array:
        """Lower triangular, for a scale of 1."""
        return np.eye(1)

    def known_root(self, shape: float) -> np.ndarray:
        """The last is kept, since a search asks for it several times."""
        if (last := vars(self).get("_last_root")) is None or last[0] != shape:
            vars(self)["_last_root"] = last = shape, np.asarray(self.root(shape))
        return last[1]

    def root_slope(self, shape: float) -> np.ndarray:
        return slope_of(self.root, shape)

    def root_second_derivative(self, shape: float, unit: float) -> np.ndarray:
        return second_derivative_of(self.root, shape, unit)

    def log_root(self, scale: Array, shape: Number) -> Array:
        """The log determinant of the map from z to u."""
        xp = array_module(scale, shape)
        return self.rank * xp.log(scale) + self.levels * xp.log(self.root(shape).diagonal()).sum()


def slope_of(function: Callable[[complex], Number], shape: float) -> np.ndarray:
    """By a complex step, which takes no difference, and so is exact."""
    return np.asarray(function(shape + _STEP * 1j)).imag / _STEP


def second_derivative_of(function: Callable[[complex], Number], shape: float, unit: float) -> np.ndarray:
    """By complex steps along the diagonal, to 12 digits if the function is analytic within `unit` of the shape."""
    step = _DIAGONAL_STEP * unit
    return np.asarray(function(shape + step * 1j**0.5) + function(shape - step * 1j**0.5)).imag / step**2
