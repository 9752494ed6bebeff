"""Reach a mode that is a kink, as in median regression, by a proximal bundle method.

No gradient vanishes there, but a convex combination of the gradients around it does. That is also the test
of convergence.
"""

import numpy as np
from scipy.optimize import nnls

from ppl.inference.optimisation.climb import search_basis
from ppl.inference.optimisation.curvature import measure
from ppl.inference.optimisation.lbfgs import ascended
from ppl.inference.optimisation.objective import Objective, Point


def climb_kink(objective: Objective, best: Point) -> tuple[Point, bool]:
    """The highest point found, and whether it converged. L-BFGS gets near first, since its steps are cheaper."""
    for _ in range(3):
        basis = search_basis(measure(objective, best, drop=0.5))
        before, best = best, ascended(objective, best, basis, 100)
        if best.value - before.value < 1:
            break
    tolerance, bundle = max(1e-7, 1e-10 * abs(best.value)), [best]
    for _ in range(200 + 50 * best.x.size):
        slopes = np.array([point.gradient for point in bundle]) @ basis
        # How far each tangent plane passes above the best point.
        gaps = np.abs([point.value + point.gradient @ (best.x - point.x) - best.value for point in bundle])
        weights = _combination(slopes, gaps)
        step = weights @ slopes
        promised = step @ step + weights @ gaps
        if promised < tolerance:
            return best, True
        trial = objective(best.x + basis @ step)
        if not np.isfinite(trial.value):
            basis = basis / 4
            continue
        if trial.value > best.value + 0.01 * promised:
            best = trial
        recent = len(bundle) - best.x.size
        bundle = [point for i, point in enumerate(bundle) if weights[i] > 0 or i >= recent or point is best] + [trial]
    return best, bool(promised < 100 * tolerance)  # inexact gradients can stall it just short


def _combination(slopes: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Convex weights that minimise |weights @ slopes|^2 / 2 + weights @ gaps, by reweighted least squares."""
    weights, level = np.zeros(len(gaps)), max(gaps.mean(), 1e-12)
    for _ in range(8):
        system = np.vstack([slopes.T, gaps / np.sqrt(level), np.ones(len(gaps))])
        weights = nnls(system, np.eye(len(system))[-1], maxiter=50 * len(gaps))[0]
        weights /= weights.sum()
        level = max(weights @ gaps, 1e-12)
    return weights
