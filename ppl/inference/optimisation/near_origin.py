"""A start for an optimiser that suits predictors of any scale."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike

from ppl.density.start import finite_start, random_points
from ppl.inference.optimisation.objective import Objective, Point, rounding

_RADII, _ORDINARY_STEP = (1, 0.1, 1e-3, 1e-6, 1e-9), 0.1


class Start(NamedTuple):
    point: Point
    is_steep: bool  # whether an ordinary step is a long one, as for a predictor in dollars


def near_origin(objective: Objective, generator: np.random.Generator, init: Mapping[str, ArrayLike] | None) -> Start:
    """The best of a few random points, of those that are truly near. One beyond may be higher, but on a plateau."""
    points = list(map(objective, random_points(objective.target, generator, init, _RADII)))
    if not (finite := [point for point in points if np.isfinite(point.value)]):
        return Start(objective(finite_start(objective.target, objective.raw, generator, init)[0]), False)
    origin = finite[-1]
    is_steep = not _is_quadratic(origin, objective(origin.x + _ORDINARY_STEP * np.sign(origin.gradient)))
    near = [point for point in (finite[-3:] if is_steep else finite) if _is_quadratic(origin, point)]
    return Start(max(near, key=lambda point: point.value), is_steep)


def _is_quadratic(one: Point, other: Point) -> bool:
    """Roughly, on the line between them: by the trapezoid rule."""
    ends = np.array([one.gradient, other.gradient]) @ (other.x - one.x)
    return bool(abs(other.value - one.value - ends.mean()) <= 0.1 * np.abs(ends).mean() + 100 * rounding(one.value))
