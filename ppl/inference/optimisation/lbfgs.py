"""L-BFGS: optax's direction, and a line search on the host.

optax's own line search would compile the model again and could not run one with `compile=False`. This one
also steps back from minus infinity, and its weak Wolfe conditions suit a density with kinks.
"""

from collections.abc import Iterator

import jax
import numpy as np
import optax

from ppl.inference.optimisation.objective import Objective, Point, rounding

_LBFGS = optax.scale_by_lbfgs(memory_size=20)
_direction = jax.jit(_LBFGS.update)
_LEAST_GAIN = 1e-12


def ascend(objective: Objective, point: Point, basis: np.ndarray | None) -> Iterator[Point]:
    """Ever higher points, until no step gains. The search runs in coordinates z, with x = start + basis @ z."""
    z = np.zeros(point.x.size if basis is None else basis.shape[1])
    state = jax.tree.map(lambda s: np.zeros(s.shape, s.dtype), jax.eval_shape(_LBFGS.init, z))
    stalls = 0
    while z.size and stalls < 3:
        slope = point.gradient if basis is None else basis.T @ point.gradient
        step, state = _direction(-slope, state, z)
        step = -np.asarray(step)
        if not _LEAST_GAIN < slope @ step < np.inf:
            return
        length, reached = line_search(objective, point, step if basis is None else basis @ step)
        if not length:
            return
        stalls = stalls + 1 if reached.value - point.value <= rounding(point.value) else 0
        z, point = z + length * step, reached
        yield point


def line_search(objective: Objective, start: Point, direction: np.ndarray) -> tuple[float, Point]:
    """A step that gains enough and flattens the slope, or else the best found; length 0 if none gains."""
    slope, length, low, high, best = start.gradient @ direction, 1.0, 0.0, np.inf, start
    for _ in range(30):
        point = objective(start.x + length * direction)
        gain = point.value - start.value
        if gain < 1e-4 * length * slope - rounding(start.value):
            high = length
            parabola = 0.5 * length * slope / (length * slope - gain)
            length = (low + high) / 2 if low else length * np.clip(parabola, 0.1, 0.5)
        elif point.gradient @ direction > 0.9 * slope:
            low, best = length, point
            length = min(4 * length, (low + high) / 2)
        else:
            return length, point
    return low, best
