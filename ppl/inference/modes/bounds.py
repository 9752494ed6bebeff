"""Densities of some of a target's coordinates, and how those near their bounds."""

import numpy as np
from jax.typing import ArrayLike

from ppl.density.layout import Layout
from ppl.inference.modes.result import flattened
from ppl.inference.optimisation.objective import Density, Objective, Point


class Held:
    """A density as a function of some of its coordinates."""

    def __init__(self, density: Density, x: np.ndarray, is_free: np.ndarray) -> None:
        self._density, self._x, self._is_free = density, x, is_free

    def whole(self, free: np.ndarray) -> np.ndarray:
        x = self._x.copy()
        x[self._is_free] = free
        return x

    def value_and_gradient(self, free: np.ndarray) -> tuple[ArrayLike, np.ndarray]:
        value, gradient = self._density.value_and_gradient(self.whole(free))
        return value, np.asarray(gradient)[self._is_free]


def objective_over(density: Density, layout: Layout, free: np.ndarray, noise: float) -> Objective:
    """For a density of the layout's `free` coordinates. A bounded one takes short steps, lest it leap to its bound."""
    reach, is_positive = np.where(layout.is_constrained[free], 1.5, np.inf), layout.is_in(layout.positive)[free]
    return Objective(density, noise=noise, reach=reach, is_logarithm=is_positive)


def levels_off(objective: Objective, point: Point, direction: np.ndarray) -> bool:
    """Whether the parameters near a limit on the natural scale, while they go far on the unconstrained one."""
    near, far, farther = (flattened(objective.target.constrain(point.x + t * direction)) for t in (0, 1, 2))
    return bool(np.abs(farther - far).max() <= 0.5 * np.abs(far - near).max())
