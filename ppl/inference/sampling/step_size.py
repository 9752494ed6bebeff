"""Dual averaging of the step size (Hoffman and Gelman, 2014)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ppl.data.array import Array

_DELAY, _FORGETTING = 10, 0.75


class StepSize(NamedTuple):
    """All but `draws` and `error` are logarithms."""

    current: Array | float
    average: Any
    centre: Array | float
    error: Array | float
    draws: Array | float

    @staticmethod
    def starting_at(log_step: float) -> "StepSize":
        start, zero = np.float64(log_step), np.float64(0)
        return StepSize(current=start, average=start, centre=start, error=zero, draws=zero)

    def frozen(self) -> "StepSize":
        return self._replace(current=self.average)

    def updated(self, shortfall: Any, shrinkage: Any) -> "StepSize":
        """`shortfall` is the target acceptance rate less that of the last draw. More `shrinkage` swings less."""
        count = self.draws + 1
        error = self.error + (shortfall - self.error) / (count + _DELAY)
        current = self.centre - jnp.sqrt(count) / shrinkage * error
        average = self.average + count**-_FORGETTING * (current - self.average)
        return self._replace(current=current, average=average, error=error, draws=count)
