"""A field as a term of a structure. Its shape is searched for among the coefficients."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from ppl.ad import ADType
from ppl.data.array import Array, array_module
from ppl.structure.fields.base import Field
from ppl.structure.fields.graphs import Convolution
from ppl.structure.terms import Term, effective_df


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldTerm(Term):
    """`shape_entry` is empty if the shape is known. Otherwise `at` gives the term at one."""

    field: Field
    shape: float
    shape_entry: np.ndarray
    known_scale: float = 1.0

    @property
    def parameters(self) -> np.ndarray:
        return np.append(self.scales, self.shape_entry)

    @property
    def searches_shape(self) -> bool:
        return bool(self.shape_entry.size)

    @property
    def bounds(self) -> tuple[float, float]:
        return self.field.bounds or (0.0, np.inf)

    def at(self, shape: float) -> "FieldTerm":
        return replace(self, shape=shape)

    def shape_at(self, coefficient: float) -> tuple[float, float]:
        """And its slope. The coefficient is the shape's logit between its bounds, or its logarithm."""
        low, high = self.bounds
        if high == np.inf:
            return np.exp(coefficient), np.exp(coefficient)
        return low + (high - low) * expit(coefficient), (high - low) * expit(coefficient) * expit(-coefficient)

    @property
    def shape_bend(self) -> float:
        """The shape's second derivative in its coefficient, over its slope."""
        low, high = self.bounds
        return 1.0 if high == np.inf else (low + high - 2 * self.shape) / (high - low)

    def coefficient_at(self, shape: Array | float) -> Array:
        (low, high), xp = self.bounds, array_module(shape)
        return xp.log(shape if high == np.inf else (shape - low) / (high - shape))

    @cached_property
    def unit_root(self) -> np.ndarray:
        return np.asarray(self.field.known_root(self.shape))

    @cached_property
    def directions(self) -> np.ndarray:
        return self.unit_root[None][: len(self.scales)]

    def root(self, coordinates: np.ndarray) -> np.ndarray:
        return super().root(coordinates) if len(self.scales) else self.unit_root * self.known_scale / self.change[0, 0]

    def _signed(self, root: np.ndarray) -> np.ndarray:
        """The coordinates of a root, or of a stack of moves of one, if those keep its shape."""
        return np.tensordot(root, self.directions, ((-2, -1), (1, 2))) / (self.directions**2).sum((1, 2))

    def coordinates(self, root: np.ndarray) -> np.ndarray:
        return np.abs(self._signed(root))

    def first_root(self, scale: float, smoothness: float) -> np.ndarray:
        return self.root(np.full(len(self.directions), scale / self.field.typical_deviation**smoothness))

    def expected_errors(self, root: np.ndarray, shrinkages: np.ndarray) -> np.ndarray:
        """As for so many levels that the data determine."""
        size = np.linalg.norm(self.coordinates(root)) or 1.0
        return np.eye(len(self.directions)) * size / np.sqrt(effective_df(shrinkages))

    def on_boundary(self, values: np.ndarray, is_singular: bool) -> np.ndarray:
        if not values[self.scales].all():
            return self.parameters
        return self.shape_entry[np.isin(values[self.shape_entry], self.field.bounds or ())]

    def as_reported(self, root: np.ndarray) -> np.ndarray:
        return self.root(self.coordinates(root))

    def inside(self, root: np.ndarray, least: float) -> np.ndarray:
        return self.root(np.hypot(self.coordinates(root), least))

    def root_at(self, values: np.ndarray) -> np.ndarray:
        scale, shape = self._scale_and_shape(values)
        return scale * self.field.root(shape) / self.change[0, 0]

    def _scale_and_shape(self, values: np.ndarray) -> tuple[float, float]:
        return next(iter(values[self.scales]), self.known_scale), next(iter(values[self.shape_entry]), self.shape)

    def root_moves(self, values: np.ndarray, moves: np.ndarray) -> np.ndarray:
        scale, shape = self._scale_and_shape(values)
        found = np.outer(self.field.root(shape), moves[self.scales].sum(0))
        if self.shape_entry.size:
            found += np.outer(scale * self.field.root_slope(shape), moves[self.shape_entry])
        return found / self.change[0, 0]

    def shape_slope(self, root: np.ndarray, in_root: np.ndarray) -> float:
        """Through the root, with the scale held."""
        return float(root[0, 0] / self.unit_root[0, 0] * np.sum(self.field.root_slope(self.shape) * in_root))

    def write(self, root: np.ndarray, values: np.ndarray) -> None:
        values[self.scales] = self.change[0, 0] * np.linalg.norm(self.coordinates(root))

    def write_moves(self, adtype: ADType, root: np.ndarray, moves: np.ndarray, spread: np.ndarray) -> None:
        scale, moves = self._signed(root)[0], moves.T.reshape(-1, *root.shape)
        if self.shape_entry.size:
            of_shape: np.ndarray = spread[self.shape_entry].reshape(-1, 1, 1)
            moves = moves - of_shape * scale * self.field.root_slope(self.shape)
        spread[self.scales] = self.change[0, 0] * np.sign(scale) * self._signed(moves).T


@dataclass(frozen=True, eq=False, kw_only=True)
class ConvolutionTerm(FieldTerm):
    """The coordinates are the two parts' scales, so that a share of 0 or 1 is an ordinary point."""

    @property
    def searches_shape(self) -> bool:
        return False

    @cached_property
    def directions(self) -> np.ndarray:
        return Convolution.directions

    def write(self, root: np.ndarray, values: np.ndarray) -> None:
        super().write(root, values)
        squares = self.coordinates(root) ** 2
        values[self.shape_entry] = squares[0] / squares.sum() if squares.any() else 0.5

    def write_moves(self, adtype: ADType, root: np.ndarray, moves: np.ndarray, spread: np.ndarray) -> None:
        (first, second), own = self._signed(root), self._signed(moves.T.reshape(-1, *root.shape))
        length = np.hypot(first, second)
        spread[self.scales] = self.change[0, 0] * own @ [first, second] / length
        spread[self.shape_entry] = 2 * first * second * own @ [second, -first] / length**4
