"""Start a chain near the posterior, in good coordinates, with a metric from the curvature if that can be trusted."""

from collections.abc import Callable, Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator

from ppl.density.start import RADII, finite_start
from ppl.inference.optimisation import probes
from ppl.inference.optimisation.climb import climb, log_volume
from ppl.inference.optimisation.lbfgs import ascend, ascended
from ppl.inference.optimisation.metric import MOST_DENSE_BY_DEFAULT, Metric, from_covariance_root
from ppl.inference.optimisation.objective import Objective, Point
from ppl.inference.reparameterize import coordinates
from ppl.inference.reparameterize.recentred import Recentred

_TRIAL_DRAWS, _TOLERABLE = 5, 2.0  # most draws around a mode must have a smaller misfit than this
_HOPELESS = -1e12  # a log density from which a climb of an exponential, at about one e-fold a step, takes too long


class Opening(NamedTuple):
    """A draw from the normal approximation at a mode, with its metric; failing that, a plausible point."""

    point: Point
    metric: Metric | None
    density: Recentred  # in the coordinates that it chose
    top: np.ndarray  # where the climb ended, in the same coordinates
    log_mass: float  # around the top, by Laplace's method
    is_peak: bool


def open_chain(
    objective: Objective[Recentred], generator: np.random.Generator, init: Mapping[str, ArrayLike] | None
) -> Opening:
    density = objective.target
    fallbacks = []
    for radii in (RADII, RADII[4:]):  # the second try starts nearer the origin
        objective.target = density
        opening = opened_from(objective, generator, _start(objective, generator, init, radii))
        if opening.metric or density.dimension > MOST_DENSE_BY_DEFAULT:
            return opening
        fallbacks.append(opening)
        if opening.is_peak or np.abs(opening.point.gradient).max() < 1e3:
            break
    return max(fallbacks, key=lambda fallback: fallback.point.value)


def _start(
    objective: Objective[Recentred],
    generator: np.random.Generator,
    init: Mapping[str, ArrayLike] | None,
    radii: tuple[float, ...],
) -> Point:
    """A random point. Under a log link a predictor in the hundreds can make it hopeless, so smaller boxes follow."""
    points = []
    for skipped in range(radii.index(min(radii)) + 1):
        x, (value, gradient) = finite_start(objective.target.target, objective.raw, generator, init, radii[skipped:])
        points.append(Point(x, value, gradient))
        if value > _HOPELESS:
            break
    return max(points, key=lambda point: point.value)


def opened_from(objective: Objective[Recentred], generator: np.random.Generator, start: Point) -> Opening:
    """From a point in the user's coordinates, which `objective.target` must be in. Leaves it in those it chose."""
    density = objective.target
    path, scale = [start], np.ones(density.dimension)
    if density.reparameterization.size:
        point, deviations = coordinates.settle(objective, generator, start.x)
        if np.isfinite(point.value) and objective.target.reparameterization.any():
            path, scale = [point], deviations
        else:
            objective.target = density
    if density.dimension > MOST_DENSE_BY_DEFAULT:
        path += islice(ascend(objective, path[0], None), 100 if objective.target is density else 0)
        mode, metric, is_peak = _large_mode(objective, generator, path[-1], scale)
        draw = _trial(objective, generator, mode, metric.colour, metric.whiten_gradient) if is_peak else None
        volume = np.log(metric.scale).sum() + np.log1p(metric.stretch).sum()
        trusted = metric if draw else None
    else:
        rounds = [40 + density.dimension] * 3
        mode, curvature = climb(objective, path[0], rounds=rounds, tolerance=0.01, visit=path.append)
        root, is_peak = curvature.basis, curvature.is_peak and curvature.remaining_gain(mode) < 1
        draw = _trial(objective, generator, mode, root.dot, root.T.dot) if is_peak else None
        volume, trusted = log_volume(root), from_covariance_root(root) if draw else None
    return Opening(draw or _plausible(path), trusted, objective.target, mode.x, mode.value + volume, is_peak)


def _large_mode(
    objective: Objective[Recentred], generator: np.random.Generator, mode: Point, scale: np.ndarray
) -> tuple[Point, Metric, bool]:
    """The highest point reached, the curvature near it, and whether the climb has settled."""
    for _ in range(3):
        before, metric = mode, probes.curvature_metric(objective, generator, mode, scale).truncated()
        basis = LinearOperator((len(scale),) * 2, metric.colour, metric.whiten_gradient, dtype=float)
        mode, scale = ascended(objective, before, basis, 30), metric.scale
        if mode.value - before.value < 2:
            return mode, metric, True
    return mode, metric, False


def _trial(
    objective: Objective[Recentred],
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
