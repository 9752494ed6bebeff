"""ar1: a stationary series, whose correlation over a gap is its shape to the power of that gap."""

from dataclasses import dataclass

import numpy as np

from ppl.data.array import array_module
from ppl.distributions.families.autocorrelated import correlations_over
from ppl.structure.fields.base import Contrasts, Number
from ppl.structure.fields.series import Series


@dataclass(frozen=True, eq=False)
class Autoregression(Series):
    """Only over whole steps has a negative correlation a meaning."""

    is_discrete: bool = True

    @property
    def bounds(self) -> tuple[float, float]:  # type: ignore[override]
        return -1.0 * self.is_discrete, 1.0

    @property
    def starts(self) -> tuple[float, ...]:  # type: ignore[override]
        return 0.5, 0.95, -0.5 if self.is_discrete else 0.05

    def contrasts(self, shape: Number) -> Contrasts:
        own, xp, correlations = np.arange(self.levels), array_module(shape), correlations_over(self.gaps, shape)
        coefficients = xp.stack([np.ones(self.levels), -correlations], axis=1)
        return Contrasts(np.c_[own, own - (self.gaps > 0)], coefficients, 1 / (1 - correlations**2))

    def log_determinant(self, shape: Number) -> Number:
        return -array_module(shape).log(1 - correlations_over(self.gaps, shape) ** 2).sum()
