"""Reach a mode: L-BFGS, restarted in the coordinates that the curvature makes round."""

from collections.abc import Callable
from itertools import islice

import numpy as np

from ppl.inference.optimisation.curvature import Curvature, measure
from ppl.inference.optimisation.lbfgs import ascend, ascended
from ppl.inference.optimisation.objective import Objective, Point, rounding

MOST_TO_RESCALE = 200  # coordinates; with more, measuring the curvature is too dear for a mere start


def climb(
    objective: Objective,
    point: Point,
    *,
    rounds: list[int],
    tolerance: float,
    visit: Callable[[Point], object] = lambda _: None,
) -> tuple[Point, Curvature]:
    """Stops once a Newton step would gain less than `tolerance`. The curvature is that at the point returned.

    `rounds` gives the most iterations before each measurement of it.
    """
    curvature = None
    for iterations in rounds:
        before, basis = point, search_basis(curvature) if curvature else None
        for point in islice(ascend(objective, before, basis), iterations):
            visit(point)
        stalled = curvature is not None and point.value - before.value <= tolerance
        curvature = measure(objective, point, guess=curvature.axis_steps if curvature else None)
        if stalled or (curvature.is_peak and curvature.remaining_gain(point) < tolerance):
            break
        if curvature.remaining_gain(point) < 0.1 and (upward := curvature.upward) is not None:
            nearby = [objective(point.x + length * upward) for length in (1, -1, 0.1, -0.1)]
            point = max([point, *nearby], key=lambda candidate: candidate.value)
    assert curvature is not None
    return point, curvature


def in_round_coordinates(objective: Objective, point: Point, iterations: int) -> Point:
    """A first climb with short steps where the density is sharp. A plain one may push a probability to 0 for good.

    No step is made longer: a direction may be flat only because a coefficient starts at 0.
    """
    axes, lengths, _ = np.linalg.svd(np.nan_to_num(search_basis(measure(objective, point))), full_matrices=False)
    return ascended(objective, point, axes * np.minimum(lengths, 1), iterations)


def search_basis(curvature: Curvature) -> np.ndarray:
    """The directions without curvature still need searching, at the lengths that their probes found."""
    return np.column_stack([curvature.basis, *(probe.step for probe in curvature.irregular)])


def log_volume(basis: np.ndarray) -> float:
    """With a mode's height, its log mass by Laplace's method, up to a constant. basis @ basis.T is the covariance."""
    return float(np.log(np.abs(np.linalg.qr(basis, "r").diagonal())).sum())


def newton_step(objective: Objective, point: Point, curvature: Curvature) -> Point:
    reached = objective(point.x + curvature.basis @ (curvature.basis.T @ point.gradient))
    return reached if reached.value >= point.value - rounding(point.value) else point
