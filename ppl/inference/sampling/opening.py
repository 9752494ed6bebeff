"""Start a chain near the posterior, in good coordinates, with a metric from the curvature if that can be trusted."""

from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from ppl.density.recentred import Recentred
from ppl.density.start import RADII, finite_start
from ppl.inference.optimisation import coordinates, probes
from ppl.inference.optimisation.climb import climb
from ppl.inference.optimisation.lbfgs import ascend
from ppl.inference.optimisation.metric import MOST_DENSE_BY_DEFAULT, Metric, from_covariance_root
from ppl.inference.optimisation.objective import Objective, Point

_TRIAL_DRAWS, _TOLERABLE = 5, 2.0  # most draws around a mode must have a smaller misfit than this


def open_chain(
    objective: Objective, generator: np.random.Generator, init: Mapping[str, Any] | None
) -> tuple[Point, Metric | None]:
    """A draw from the normal approximation at a mode, with its metric; failing that, a plausible point.

    Leaves `objective.target` in the coordinates that it chose.
    """
    density: Recentred = objective.target
    target, fallbacks = density.target, []
    is_large = target.dimension > MOST_DENSE_BY_DEFAULT
    for radii in (RADII, RADII[4:]):  # the second try starts nearer the origin
        objective.target = density
        x, (value, gradient) = finite_start(target, objective.raw, generator, init, radii)
        path, scale = [Point(x, value, gradient)], np.ones(target.dimension)
        if density.guide.size:
            point, deviations = coordinates.settle(objective, generator, x)
            if np.isfinite(point.value) and objective.target.guide.any():
                path, scale = [point], deviations
            else:
                objective.target = density
        if is_large:
            path += islice(ascend(objective, path[0], None), 100 if objective.target is density else 0)
            plausible = _plausible(path)
            return _around_a_large_mode(objective, generator, path[-1], scale) or (plausible, None)
        mode, curvature = climb(objective, path[0], rounds=[40 + len(x)] * 3, tolerance=0.01, visit=path.append)
        fallbacks.append((_plausible(path), objective.target))
        if curvature.is_peak and curvature.remaining_gain(mode) < 1:
            root = curvature.basis
            if start := _trial(objective, generator, mode, root.dot, root.T.dot):
                return start, from_covariance_root(root)
            break
        if np.abs(fallbacks[-1][0].gradient).max() < 1e3:
            break
    point, objective.target = max(fallbacks, key=lambda fallback: fallback[0].value)
    return point, None


def _around_a_large_mode(
    objective: Objective, generator: np.random.Generator, mode: Point, scale: np.ndarray
) -> tuple[Point, Metric] | None:
    for _ in range(3):
        before, metric = mode, probes.curvature_metric(objective, generator, mode, scale).truncated()
        basis = LinearOperator((len(scale),) * 2, metric.colour, metric.whiten_gradient, dtype=float)
        for reached in islice(ascend(objective, before, basis), 30):
            mode = reached
        scale = metric.scale
        if mode.value - before.value < 2:
            start = _trial(objective, generator, mode, metric.colour, metric.whiten_gradient)
            return (start, metric) if start else None
    return None


def _trial(
    objective: Objective,
    generator: np.random.Generator,
    mode: Point,
    colour: Callable[[np.ndarray], np.ndarray],
    whiten_gradient: Callable[[np.ndarray], np.ndarray],
) -> Point | None:
    """Under a normal posterior the whitened gradient at a draw is -z. At the bottom of a funnel it is far from that."""

    def if_it_fits(z: np.ndarray) -> Point | None:
        draw = objective(mode.x + colour(z))
        fits = np.isfinite(draw.value) and np.mean((z + whiten_gradient(draw.gradient)) ** 2) < _TOLERABLE
        return draw if fits else None

    fitting = [(z, draw) for z in generator.standard_normal((_TRIAL_DRAWS, len(mode.x))) if (draw := if_it_fits(z))]
    # Draws towards a funnel's mouth can fit by luck, but then their mirror images do not.
    is_trusted = len(fitting) > _TRIAL_DRAWS / 2 and any(if_it_fits(-z) for z, _ in fitting)
    return fitting[0][1] if is_trusted else None


def _plausible(path: list[Point]) -> Point:
    """The first point from which NUTS can do the rest. Going on could lead down a funnel.

    A posterior draw lies about dimension / 2 below the mode, so gains of that order are not worth making. Take the
    first point after which four steps gain only that much, or the first that is near the end of the path in height.
    """
    dimension = len(path[0].x)
    slow = (i for i in range(len(path) - 4) if path[i + 4].value - path[i].value < 5 + dimension)
    near = (i for i, point in enumerate(path) if path[-1].value - point.value < 50 * dimension)
    return path[min(next(slow, len(path)), next(near))]
