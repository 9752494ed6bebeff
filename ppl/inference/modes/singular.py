"""Climb a marginal density, whose top often lies on a bound: a scale of 0, or a correlation of 1 or -1.

The effects' curvature degenerates there, so such a coordinate is held just short of its bound.
"""

from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ppl.density.layout import Layout
from ppl.errors import ModelError
from ppl.inference.modes.result import flattened
from ppl.inference.optimisation.curvature import SMALL_DROP
from ppl.inference.optimisation.lbfgs import ascend, line_search
from ppl.inference.optimisation.objective import Objective, Point

_MOST_NEWTON_STEPS, _MOST_MOVES = 30, 40
_RESTARTS = (1.0, -1.0)  # of a coordinate that has no effect
_BACK = (2, 4, 6, 8, 11, 14)  # moves from a bound
_LEVEL = 1e-4  # a change in log density that says nothing
_SHARP = 0.05  # a coordinate with a smaller standard error is at no bound


class Approach(NamedTuple):
    point: Point
    steps: np.ndarray  # along each axis, for measuring the curvature
    outward: np.ndarray  # 1 or -1 for a coordinate that is level in that direction, and 0 for the others


class Held:
    """A density as a function of some of its coordinates."""

    def __init__(self, density: Any, x: np.ndarray, is_free: np.ndarray) -> None:
        self._density, self._x, self._is_free = density, x, is_free

    def whole(self, free: np.ndarray) -> np.ndarray:
        x = self._x.copy()
        x[self._is_free] = free
        return x

    def value_and_gradient(self, free: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self._density.value_and_gradient(self.whole(free))
        return value, np.asarray(gradient)[self._is_free]

    def constrain(self, free: np.ndarray) -> dict[str, Any]:
        return self._density.constrain(self.whole(free))


def objective_over(density: Any, layout: Layout, free: np.ndarray, noise: float) -> Objective:
    """For a density of the layout's `free` coordinates. A bounded one takes short steps, lest it leap to its bound."""
    reach, is_positive = np.where(layout.is_constrained[free], 1.5, np.inf), layout.is_in(layout.positive)[free]
    return Objective(density, noise=noise, reach=reach, is_logarithm=is_positive)


def approach(objective: Objective, point: Point, is_constrained: np.ndarray, iterations: int) -> Approach:
    """A scale of 0 attracts a climb even where a higher top exists, so one that ends there starts again inside."""
    best = _climbed(objective, point, is_constrained, iterations)
    for place in _RESTARTS:
        if not best.outward.any():
            return best
        start, is_idle = best.point, False
        for i in np.flatnonzero(best.outward).tolist():
            # A correlation has no effect while a scale is 0, but its sign decides whether the scale can grow.
            if abs((moved := _moved(objective, start, i, place - start.x[i])).value - start.value) < 10 * _LEVEL:
                start, is_idle = moved, True
        scales = best._replace(point=start, outward=best.outward * (start.x == best.point.x))
        with suppress(ModelError):  # it ended so near a bound that the effects' peak is lost in rounding
            again = _climbed(objective, _inward(objective, scales, drop=0.5), is_constrained, iterations)
            best = max(best, again, key=lambda found: found.point.value)
        if not is_idle:
            break
    return _outward(objective, best._replace(point=_inward(objective, best, drop=10 * _LEVEL)))


def released(objective: Objective, point: Point, outward: np.ndarray) -> Point:
    """A higher point inside a bound, or else this one. Once the others have moved, a bound may no longer attract."""
    inside = (_moved(objective, point, i, -outward[i] * by) for i in np.flatnonzero(outward).tolist() for by in _BACK)
    best = max([point, *inside], key=lambda found: found.value)
    return best if best.value > point.value + 10 * _LEVEL else point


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
    for i in np.flatnonzero(is_constrained & ~(errors < _SHARP)).tolist():
        ways = [way for way in (1, -1) if levels_off(objective, point, 5 * way * _axis(point, i))]
        gains = {way: _moved(objective, point, i, 2 * way).value - point.value for way in ways}
        if level := [way for way in ways if gains[way] > -_LEVEL]:
            # Deep in a flat end, gains are too small to show the way.
            outward[i] = max(level, key=lambda way: way * point.x[i] if abs(point.x[i]) > 2 else gains[way])
    point = point if outward.any() else [point, *path][-1]
    return Approach(point, np.sqrt(2 * SMALL_DROP) * errors, outward)


def levels_off(objective: Objective, point: Point, direction: np.ndarray) -> bool:
    """Whether the parameters near a limit on the natural scale, while they go far on the unconstrained one."""
    near, far, farther = (flattened(objective.target.constrain(point.x + t * direction)) for t in (0, 1, 2))
    return bool(np.abs(farther - far).max() <= 0.5 * np.abs(far - near).max())


def _inward(objective: Objective, found: Approach, drop: float) -> Point:
    """Each level coordinate goes back until that has cost `drop`. One that has no effect ends at 0."""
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
    steps = found.steps * (outward == 0)
    for i in np.flatnonzero(outward).tolist():
        for _ in range(_MOST_MOVES):
            moved = _moved(objective, point, i, outward[i] / 2)
            twin = _moved(objective, moved, i, 1e-7)
            noise = abs(twin.value - moved.value - 1e-7 * moved.gradient[i])
            noise += np.abs((twin.gradient - moved.gradient) * steps).max() / 10
            if not noise < 30 * objective.noise < moved.value - point.value:
                outward[i] *= not moved.value - point.value < -100 * (noise + objective.noise)
                break
            point = moved
    return found._replace(point=point, outward=outward)


def _moved(objective: Objective, point: Point, i: int, by: float) -> Point:
    return objective(point.x + by * _axis(point, i))


def _axis(point: Point, i: int) -> np.ndarray:
    return np.eye(1, len(point.x), i)[0]
