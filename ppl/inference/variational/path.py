"""One path: L-BFGS, and the best of the normals that its memory gives along the way."""

from itertools import islice

import numpy as np

from ppl.inference.optimisation.lbfgs import Preconditioner, ascend
from ppl.inference.optimisation.metric import Metric
from ppl.inference.optimisation.objective import Point
from ppl.inference.variational.normal import Normal, Posterior, from_precision

_MOST_ITERATIONS, _MEMORY = 300, 10
_LEAST_GAIN = 1e-3  # over as many iterations as the memory holds
_TIED = 1  # a difference in the ELBO within which the later normal wins
_CANDIDATES = 6  # counted from each end of the path


def best_along_path(posterior: Posterior, start: Point, basis: Preconditioner, noise: np.ndarray) -> Normal:
    """The end is not always best: a path may run down a funnel, where the density is high and the mass is small."""
    path = [start]
    for point in islice(ascend(posterior, start, basis), _MOST_ITERATIONS):
        path.append(point)
        if len(path) > _MEMORY and point.value - path[-_MEMORY].value < _LEAST_GAIN:
            break
    lengths = np.geomspace(1, len(path), _CANDIDATES).round().astype(int)
    ends = sorted({*lengths, *(len(path) + 1 - lengths)})
    normals = [Normal(path[end - 1].x, _inverse_hessian(path[:end][-_MEMORY - 1 :])) for end in ends]
    elbos = np.array([posterior.elbo(normal, noise) for normal in normals])
    return normals[np.flatnonzero(elbos >= elbos.max() - _TIED)[-1]]


def _inverse_hessian(points: list[Point]) -> Metric:
    """BFGS updates to a diagonal. They change it only within the span of the steps and the falls in slope."""
    steps, falls = np.diff([p.x for p in points], axis=0), -np.diff([p.gradient for p in points], axis=0)
    concave = np.sum(steps * falls, axis=1) > 1e-12 * np.linalg.norm(steps, axis=1) * np.linalg.norm(falls, axis=1)
    steps, falls = steps[concave], falls[concave]
    scale = (np.sum(steps**2, axis=0) / np.sum(falls**2, axis=0)) ** 0.25
    scale = np.where((scale > 0) & np.isfinite(scale), scale, 1.0)
    steps, falls = steps / scale, falls * scale
    span = np.linalg.qr(np.vstack([steps, falls]).T)[0]
    precision = np.eye(span.shape[1])
    for step, fall in zip(steps @ span, falls @ span, strict=True):
        expected = precision @ step
        precision += np.outer(fall, fall) / (step @ fall) - np.outer(expected, expected) / (step @ expected)
    return from_precision(scale, span.T, precision) if np.isfinite(precision).all() else Metric.diagonal(scale)
