"""icar and bym2: effects of areas, each of which is normal around the mean of its neighbours."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from ppl.data.array import Array, array_module
from ppl.structure.cholesky import Cholesky
from ppl.structure.constrained import ConstrainedCholesky, Constraints
from ppl.structure.fields.base import Contrasts, Field, Number
from ppl.structure.fields.null_space import NullSpace


@dataclass(frozen=True, eq=False)
class Conditional(Field):
    """NumPyro's `CAR`, whose shape is the share of the neighbours' mean."""

    neighbours: sp.csr_array

    @property
    def levels(self) -> int:  # type: ignore[override]
        return self.neighbours.shape[0]

    def contrasts(self, shape: Number) -> Contrasts:
        found, links = Contrasts.of_matrix(-self.neighbours), self.neighbours.nnz // 2
        weights = [shape * found.weights[:links], (shape - 1) * found.weights[links:]]
        return found._replace(weights=array_module(shape).concatenate(weights))


@dataclass(frozen=True, eq=False)
class Intrinsic(Field):
    """Each connected part sums to 0, and so an island's effect is 0."""

    neighbours: sp.csr_array

    @property
    def levels(self) -> int:  # type: ignore[override]
        return self.neighbours.shape[0]

    @cached_property
    def _contrasts(self) -> Contrasts:
        return Contrasts._make(one[: self.neighbours.nnz // 2] for one in Contrasts.of_matrix(-self.neighbours))

    def contrasts(self, shape: Number) -> Contrasts:
        return self._contrasts

    @cached_property
    def null(self) -> NullSpace:  # type: ignore[override]
        parts = connected_components(self.neighbours, directed=False)[1]
        return NullSpace(
            parts, np.bincount(parts)[parts, None] ** -0.5, np.unique(parts, return_index=True)[1][:, None]
        )

    @cached_property
    def _moments(self) -> tuple[float, np.ndarray]:
        """The log determinant, and each area's variance."""
        constraints = Constraints(self.null.matrix, self.null.anchors.ravel())
        half = sp.coo_array((self._contrasts.products / 2, self._contrasts.pairs), self.neighbours.shape)
        factor = ConstrainedCholesky(Cholesky.of(constraints.pinned(half), np.zeros(self.levels, int)), constraints)
        return factor.log_determinant, factor.inverse[factor.pattern.diagonal]

    def log_determinant(self, shape: Number) -> float:
        return self._moments[0]

    @cached_property
    def typical_variances(self) -> np.ndarray:
        """For each area, the geometric mean over its part; 1 for an island."""
        parts, sizes = self.null.parts, np.bincount(self.null.parts)
        logs = np.log(np.where(sizes[parts] > 1, self._moments[1], 1.0))
        return np.exp(np.bincount(parts, logs) / sizes)[parts]


@dataclass(frozen=True, eq=False)
class Convolution(Field):
    """The BYM2 model of Riebler and others (2016). The shape is the share of the variance that is spatial.

    An area has a spatial effect, scaled to a typical variance of 1, and a total, which adds an independent one.
    """

    spatial: Intrinsic

    width, bounds = 2, (0.0, 1.0)
    directions = np.array([[[1.0, 0.0], [1.0, 0.0]], [[0.0, 0.0], [0.0, 1.0]]])  # of the root, for each part's scale

    @property
    def levels(self) -> int:  # type: ignore[override]
        return self.spatial.levels

    @cached_property
    def _contrasts(self) -> Contrasts:
        entries, coefficients, weights = self.spatial.contrasts(0.0)
        scaled = Contrasts(2 * entries, coefficients, weights * self.spatial.typical_variances[entries[:, 0]])
        return scaled.joined(Contrasts.of_identity(np.arange(1, self.size, 2), 2))

    def contrasts(self, shape: Number) -> Contrasts:
        return self._contrasts

    @cached_property
    def null(self) -> NullSpace:  # type: ignore[override]
        own = self.spatial.null
        return NullSpace(own.parts.repeat(2), np.c_[own.vectors, 0 * own.vectors].reshape(-1, 1), 2 * own.anchors)

    def log_determinant(self, shape: Number) -> float:
        spatial = self.spatial
        return spatial.log_determinant(0.0) + float(np.log(spatial.typical_variances[spatial.null.free]).sum())

    def root(self, shape: Number) -> Array:
        return shape**0.5 * self.directions[0] + (1 - shape) ** 0.5 * self.directions[1]

    def log_root(self, scale: Array, shape: Number) -> Array:
        xp = array_module(scale, shape)
        return self.rank * xp.log(scale) + (self.spatial.rank * xp.log(shape) + self.levels * xp.log1p(-shape)) / 2
