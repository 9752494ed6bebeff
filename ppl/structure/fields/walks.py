"""rw1 and rw2: series whose first or second differences are independent.

Over uneven gaps a second difference is that of Lindgren and Rue (2008).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl.structure.fields.base import Contrasts, Number
from ppl.structure.fields.null_space import NullSpace
from ppl.structure.fields.series import Series


@dataclass(frozen=True, eq=False)
class Walk(Series):
    """Each series sums to 0. One of the second order has no trend either, and needs three times."""

    order: int = 1

    @cached_property
    def _contrasts(self) -> Contrasts:
        last = np.flatnonzero(self.gaps * (np.roll(self.gaps, 1) if self.order == 2 else 1))
        entries, late, early = last[:, None] - np.arange(self.order + 1), self.gaps[last], self.gaps[last - 1]
        if self.order == 1:
            return Contrasts(entries, np.tile([1.0, -1.0], (len(last), 1)), 1 / late)
        return Contrasts(entries, np.c_[1 / late, -1 / late - 1 / early, 1 / early], 2 / (early + late))

    def contrasts(self, shape: Number) -> Contrasts:
        return self._contrasts

    @cached_property
    def null(self) -> NullSpace:  # type: ignore[override]
        first, parts = np.flatnonzero(self.gaps == 0), np.cumsum(self.gaps == 0) - 1
        centred = self.times - (np.bincount(parts, self.times) / np.bincount(parts))[parts]
        vectors = [one / np.sqrt(np.bincount(parts, one**2))[parts] for one in (centred**0, centred)[: self.order]]
        ends = np.c_[first, np.append(first[1:], self.levels) - 1]
        return NullSpace(parts, np.column_stack(vectors), ends[:, : self.order])

    def log_determinant(self, shape: Number) -> float:
        """With each series' first levels held, the contrasts are a triangular map of the others."""
        _, coefficients, weights = self._contrasts
        held = self.null.vectors[self.null.anchors[:, :1] + np.arange(self.order)]
        return float(np.log(weights * coefficients[:, 0] ** 2).sum() - 2 * np.linalg.slogdet(held)[1].sum())

    @property
    def typical_deviation(self) -> float:  # type: ignore[override]
        """The limit for many times."""
        spans = np.bincount(self.null.parts, self.gaps)
        return float(np.sqrt(np.mean(spans / 6 if self.order == 1 else spans**3 / 420))) or 1.0


@dataclass(frozen=True, eq=False)
class WalkFromZero(Series):
    """NumPyro's `GaussianRandomWalk`."""

    def contrasts(self, shape: Number) -> Contrasts:
        own, follows = np.arange(self.levels), self.gaps > 0
        return Contrasts(np.c_[own, own - follows], np.c_[np.ones(self.levels), -1.0 * follows], np.ones(self.levels))
