"""L-BFGS on the host: SciPy's direction, which needs no compiling, and a line search of our own.

The search steps back from minus infinity, and its weak Wolfe conditions suit a density with kinks.
"""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import TypeAlias

import numpy as np
from scipy.optimize import LbfgsInvHessProduct
from scipy.sparse import sparray
from scipy.sparse.linalg import LinearOperator

from ppl.inference.optimisation.objective import Objective, Point, rounding

Preconditioner: TypeAlias = np.ndarray | sparray | LinearOperator | None

_MEMORY = 20
_LEAST_GAIN = 1e-12


def ascend(objective: Objective, point: Point, basis: Preconditioner, is_round: bool = False) -> Iterator[Point]:
    """Ever higher points, until no step gains. With a matrix or operator, it searches z: x = start + basis @ z.

    If the density `is_round` in z, the first step is Newton's.
    """
    memory: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_MEMORY)  # steps, and the falls in slope over them
    slope, stalls = point.gradient if basis is None else basis.T @ point.gradient, 0
    while slope.size and stalls < 3:
        step = slope if is_round and not memory else _direction(slope, memory)
        if not max(_LEAST_GAIN, 10 * objective.noise) < slope @ step < np.inf:
            return
        length, reached = line_search(objective, point, step if basis is None else basis @ step)
        if not length:
            return
        stalls = stalls + 1 if reached.value - point.value <= rounding(point.value) else 0
        before, point = slope, reached
        slope = point.gradient if basis is None else basis.T @ point.gradient
        if step @ (before - slope) > 0:
            memory.append((length * step, before - slope))
        yield point


def ascended(objective: Objective, point: Point, basis: Preconditioner, iterations: int) -> Point:
    """Where at most so many steps lead."""
    for reached in islice(ascend(objective, point, basis), iterations):
        point = reached
    return point


def _direction(slope: np.ndarray, memory: deque[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    if not memory:
        return slope / max(1.0, float(np.linalg.norm(slope)))
    steps, falls = map(np.array, zip(*memory, strict=True))
    variance = steps[-1] @ falls[-1] / (falls[-1] @ falls[-1])  # SciPy starts from the identity, so change the units
    return variance * LbfgsInvHessProduct(steps / variance, falls).matvec(slope)


def line_search(objective: Objective, start: Point, direction: np.ndarray) -> tuple[float, Point]:
    """A step that gains enough and flattens the slope, or else the best found; length 0 if none gains."""
    longest = float(np.min(objective.reach / np.maximum(np.abs(direction), 1e-300)))
    slope, length, low, high, best = start.gradient @ direction, min(1.0, longest), 0.0, np.inf, start
    for _ in range(30):
        point = objective(start.x + length * direction)
        gain = point.value - start.value
        if gain < 1e-4 * length * slope - rounding(start.value) - objective.noise:
            high = length
            parabola = 0.5 * length * slope / (length * slope - gain)
            length = (low + high) / 2 if low else length * np.clip(parabola, 0.1, 0.5)
        elif point.gradient @ direction > 0.9 * slope and length < longest:
            low, best = length, point
            length = min(4 * length, (low + high) / 2, longest)
        else:
            return length, point
    return low, best
