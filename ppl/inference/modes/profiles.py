"""Follow a marginal density along each scale of the effects, to find other modes, such as a smooth's flat one."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ppl.density.concavity import concavity
from ppl.density.target import Target
from ppl.inference.marginal.conditional import SpikeError
from ppl.inference.modes.search import Mode
from ppl.inference.optimisation.objective import Objective, Point

_MOST_STEPS, _MOST_SCALES = 30, 30
_DEEPEST = 15  # the fall in log density at which a walk ends
_NEAR = 4  # a hill is climbed if a point of it falls short of the mode by less than this
_MATTERS, _RISE, _LEVEL = 0.1, 0.01, 1e-3  # changes in log density: worth a gradient, a hill, and none
_LONGEST = 4  # standard errors, of a Newton step


def other_hills(target: Target, mode: Mode) -> Iterator[np.ndarray]:
    """Whole vectors. A scale whose standard error puts the first step beyond `_DEEPEST` costs nothing."""
    marginal, layout = mode.marginal, target.layout
    if marginal is None or mode.basis is None:
        return
    variables = layout.of_kind("assume")
    lows = np.split(layout.bounds[0], np.cumsum([variable.size for variable in variables])[:-1])
    correlations = [variable.name for variable, low in zip(variables, lows, strict=True) if (low == -1).any()]
    # As a correlated effect's scale nears 0 its correlations go idle, and a search from there crawls.
    correlated = [variable.name for variable in variables if correlations and variable.size > 1]
    is_scale = layout.is_in(concavity(target).scales.difference(correlations, correlated))
    objective, variances = Objective(marginal), np.sum(mode.basis**2, axis=1)
    is_loose = mode.unknown | (2 * _DEEPEST * variances > 1)
    for i in np.flatnonzero(is_scale[marginal.others] & is_loose)[:_MOST_SCALES].tolist():
        for way in (-1, 1):
            lowest, beyond = mode.point.value, []
            with suppress(SpikeError):  # which ends this walk, and says nothing against the mode
                for point in _profile(objective, mode.point, mode.basis, i, way):
                    lowest = min(lowest, point.value)
                    beyond += [point] * (point.value > max(lowest + _RISE, mode.point.value - _NEAR))
            if beyond:
                yield marginal.whole(max(beyond, key=lambda point: point.value).x)


def _profile(objective: Objective, top: Point, basis: np.ndarray, i: int, way: int) -> Iterator[Point]:
    """Steps of 1 in coordinate i. After each, the others take a Newton step, by the covariance at the top."""
    own = basis[i] / (np.linalg.norm(basis[i]) or 1)
    rest = basis - np.outer(basis @ own, own)
    point, newton_step, last_change = top, np.zeros_like(top.x), 0.0
    for _ in range(_MOST_STEPS):
        before, point = point, objective(point.x + newton_step + way * np.eye(1, len(point.x), i)[0])
        length = float(np.linalg.norm(slopes := rest.T @ point.gradient))
        newton_step = rest @ slopes / max(1, length / _LONGEST)
        if (gain := point.gradient @ newton_step / 2) > _MATTERS and point.value + gain > top.value - _NEAR:
            point, newton_step = max(point, objective(point.x + newton_step), key=lambda one: one.value), 0 * top.x
        elif point.value + gain < top.value - _DEEPEST:
            return
        yield point
        if (change := abs(point.value - before.value)) < min(_LEVEL, last_change):
            return
        last_change = change
