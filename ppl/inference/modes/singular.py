"""Climb a marginal density, whose top often lies on a bound: a scale of 0, or a correlation of 1 or -1.

The effects' curvature degenerates there, so such a coordinate is held just short of its bound.
"""

from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ppl.inference.modes.result import flattened
from ppl.inference.optimisation.curvature import SMALL_DROP
from ppl.inference.optimisation.lbfgs import ascend, line_search
from ppl.inference.optimisation.objective import Objective, Point

_MOST_NEWTON_STEPS, _MOST_RESTARTS, _MOST_MOVES = 30, 3, 40
_VAGUE = 0.2  # a constrained coordinate with a smaller standard error is at no bound
_LEVEL = 1e-4  # a change in log density that says nothing


class Approach(NamedTuple):
    point: Point
    steps: np.ndarray  # along each axis, for measuring the curvature
    outward: np.ndarray  # 1 or -1 for a coordinate that is level in that direction, and 0 for the others


class Held:
    """A density as a function of some of its coordinates."""

    def __init__(self, density: Any, x: np.ndarray, is_free: np.ndarray) -> None:
        self._density, self._x, self._is_free, self.adtype = density, x, is_free, density.adtype

    def whole(self, free: np.ndarray) -> np.ndarray:
        x = self._x.copy()
        x[self._is_free] = free
        return x

    def value_and_gradient(self, free: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self._density.value_and_gradient(self.whole(free))
        return value, gradient[self._is_free]

    def constrain(self, free: np.ndarray) -> dict[str, Any]:
        return self._density.constrain(self.whole(free))


def approach(objective: Objective, point: Point, is_constrained: np.ndarray, iterations: int) -> Approach:
    """A scale of 0 attracts a climb even where a higher top exists, so one that ends there starts again inside."""
    best = _climbed(objective, point, is_constrained, iterations)
    for _ in range(_MOST_RESTARTS):
        if not best.outward.any():
            return best
        again = _climbed(objective, _inward(objective, best, drop=0.5), is_constrained, iterations)
        best, gain = max(best, again, key=lambda found: found.point.value), again.point.value - best.point.value
        if gain < 10 * _LEVEL:
            break
    return _outward(objective, best._replace(point=_inward(objective, best, drop=10 * _LEVEL)))


def _climbed(objective: Objective, point: Point, is_constrained: np.ndarray, iterations: int) -> Approach:
    """A marginal gradient is dear, so steps follow a rough curvature."""
    for _ in range(min(iterations, _MOST_NEWTON_STEPS)):
        basis = objective.target.rough_basis(point.x)
        before, (_, point) = point, line_search(objective, point, basis @ (basis.T @ point.gradient))
        if point.value - before.value < 5:
            break
    path, small_gains = islice(ascend(objective, point, basis), iterations), 0
    for reached in path:  # with a pause, because going on towards a bound would end in noise
        small_gains, point = (small_gains + 1) * (reached.value - point.value < _LEVEL), reached
        if small_gains == 2:
            break
    errors = 1 / np.linalg.norm(np.linalg.pinv(objective.target.rough_basis(point.x)), axis=0)
    outward = np.zeros(len(errors))
    for i in np.flatnonzero(is_constrained & (errors > _VAGUE)).tolist():
        up, down = (_moved(objective, point, i, by).value - point.value for by in (2, -2))
        if max(up, down) > -_LEVEL:
            outward[i] = _towards_bound(objective, point, i) if min(up, down) > -_LEVEL else np.sign(up - down)
    point = point if outward.any() else [point, *path][-1]
    return Approach(point, np.sqrt(2 * SMALL_DROP) * errors, outward)


def _towards_bound(objective: Objective, point: Point, i: int) -> int:
    """The direction in which the parameter moves less on its natural scale."""
    here, up, down = (flattened(objective.target.constrain(point.x + by * _axis(point, i))) for by in (0, 1, -1))
    return 1 if np.abs(up - here).max() < np.abs(down - here).max() else -1


def _inward(objective: Objective, found: Approach, drop: float) -> Point:
    """Each level coordinate goes back until that has cost `drop`. One that costs nothing ends at 0."""
    point = found.point
    for i in np.flatnonzero(found.outward).tolist():
        if (centred := _moved(objective, point, i, -point.x[i])).value > point.value - _LEVEL:
            point = centred
    for i in np.flatnonzero(found.outward * point.x).tolist():
        least, last_loss = point.value - drop, 0.0
        for _ in range(_MOST_MOVES):
            moved = _moved(objective, point, i, -found.outward[i])
            loss = point.value - moved.value
            if last_loss > _LEVEL and loss < last_loss:  # it is nearing its other bound
                break
            point, last_loss = (moved, loss) if np.isfinite(loss) else (point, 0.0)
            if moved.value < least:
                break
    return point


def _outward(objective: Objective, found: Approach) -> Approach:
    """As far as gains are more than noise, which a tiny move shows. A coordinate that meets a fall is at no bound."""
    point, outward = found.point, found.outward.copy()
    for i in np.flatnonzero(outward).tolist():
        for _ in range(_MOST_MOVES):
            moved = _moved(objective, point, i, outward[i] / 2)
            noise = abs(_moved(objective, moved, i, 1e-6).value - moved.value - 1e-6 * moved.gradient[i])
            if not noise < 30 * objective.noise < moved.value - point.value:
                outward[i] *= not moved.value - point.value < -100 * (noise + objective.noise)
                break
            point = moved
    return found._replace(point=point, outward=outward)


def _moved(objective: Objective, point: Point, i: int, by: float) -> Point:
    return objective(point.x + by * _axis(point, i))


def _axis(point: Point, i: int) -> np.ndarray:
    return np.eye(1, len(point.x), i)[0]
