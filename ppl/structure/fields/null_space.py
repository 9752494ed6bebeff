"""The directions of which an intrinsic prior says nothing. Its effects are orthogonal to them."""

from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from ppl.data.array import Array, array_module


@dataclass(frozen=True, eq=False)
class NullSpace:
    """Each connected part has the same number of them: a constant, and perhaps a line."""

    parts: np.ndarray  # of each entry
    vectors: np.ndarray  # a column for each direction, orthonormal within each part
    anchors: np.ndarray  # for each part, entries that determine those directions

    @cached_property
    def matrix(self) -> sp.csr_array:
        """A row for each constraint."""
        count, order = self.anchors.shape
        rows, columns = self.parts[:, None] * order + np.arange(order), np.arange(len(self.parts)).repeat(order)
        return sp.csr_array((self.vectors.ravel(), (rows.ravel(), columns)), (count * order, len(self.parts)))

    @cached_property
    def free(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.parts)), self.anchors)

    def totals(self, values: Array) -> Array:
        """For each entry, the sum over its part."""
        if len(self.anchors) == 1:
            return values.sum(-1, keepdims=True)
        if isinstance(values, np.ndarray) and values.ndim == 1:
            return np.bincount(self.parts, values)[self.parts]
        return jnp.zeros((*values.shape[:-1], len(self.anchors))).at[..., self.parts].add(values)[..., self.parts]

    def projected(self, values: Array) -> Array:
        for vector in self.vectors.T:
            values = values - vector * self.totals(vector * values)
        return values

    @cached_property
    def complement(self) -> "Complement":
        return Complement(self, self.vectors)


class Complement:
    """Orthonormal coordinates for all that is orthogonal to these `vectors`, by Householder's reflections."""

    def __init__(self, null: NullSpace, vectors: Array) -> None:
        self._null, self._mirrors, xp = null, list[Array](), array_module(vectors)
        self.log_volume: Array | float = 0.0  # of the vectors
        is_left, sizes = np.ones(len(null.parts), bool), np.bincount(null.parts)[null.parts]
        for j, anchors in enumerate(null.anchors.T):
            vector, is_anchor = self._reflected(vectors[:, j], self._mirrors), np.isin(np.arange(len(sizes)), anchors)
            is_left = is_left & ~is_anchor
            own, rest = null.totals(vector * is_anchor), null.totals(vector**2 * is_left)
            length = xp.sqrt(own**2 + rest)
            # One sign for all vectors keeps the map smooth, and the second form keeps its digits.
            tip = xp.where(own > 0, length + own, rest / (length + xp.abs(own)))
            half = (tip**2 + rest) / 2
            self._mirrors.append((vector * is_left + tip * is_anchor) / xp.sqrt(xp.where(half > 0, half, 1.0)))
            self.log_volume += (xp.log(length) / sizes).sum()

    def _reflected(self, values: Array, mirrors: list[Array]) -> Array:
        for mirror in mirrors:
            values = values - mirror * self._null.totals(mirror * values)
        return values

    def extended(self, coordinates: Array) -> Array:
        free, xp = self._null.free, array_module(coordinates)
        places = np.full(len(self._null.parts), len(free))
        places[free] = np.arange(len(free))
        padded = xp.concatenate([coordinates, np.zeros((*coordinates.shape[:-1], 1))], axis=-1)
        return self._reflected(padded[..., places], self._mirrors[::-1])

    def restricted(self, values: Array) -> Array:
        return self._reflected(values, self._mirrors)[..., self._null.free]
