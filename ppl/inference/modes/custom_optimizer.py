"""Run an optax optimiser that the user chose."""

from functools import partial
from operator import neg

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ppl.density.target import Target
from ppl.inference.optimisation.objective import Objective, Point
from ppl.inference.optimisation.optimizers import checked_optimizer, recorded_update, update, with_given_slope
from ppl.tracing.recording import Function, Recording

_CHECK_EVERY = 50


class CustomOptimizer:
    """Its update is compiled once, for all the starts of one search."""

    def __init__(self, optimizer: object) -> None:
        self._optimizer = checked_optimizer(optimizer)
        self._recorded: Recording | None = None

    def __call__(self, objective: Objective, point: Point, iterations: int) -> Point:
        """The best point seen, once the optimiser has stopped improving or has used up its iterations."""
        step = self._stepper(objective, point.x, state := self._optimizer.init(jnp.asarray(point.x)))
        best, checked, still = point, point, 0
        for iteration in range(1, iterations + 1):
            move, state = step(jnp.asarray(point.x), state, jnp.asarray(-point.value), jnp.asarray(-point.gradient))
            previous, point = point, objective(point.x + np.asarray(move))
            best = max(best, point, key=lambda candidate: candidate.value)
            still = still + 1 if np.allclose(point.x, previous.x, rtol=1e-11, atol=1e-14) else 0
            if not np.isfinite(point.value) or still == 5:
                break
            if iteration % _CHECK_EVERY == 0:
                if max(abs(best.value - checked.value), best.value - point.value) < 1e-11:
                    break
                checked = point
        return best

    def _stepper(self, objective: Objective, x: np.ndarray, state: optax.OptState) -> Function:
        target = objective.target

        def given(value_and_gradient: Function) -> Function:
            loss = with_given_slope(lambda x: jax.tree.map(neg, value_and_gradient(x)))
            return partial(update, self._optimizer, value_fn=loss)

        if isinstance(target, Target) and (recording := target.gradient.recording):
            step = given(recording.inline)
            self._recorded = self._recorded or Recording(step, x, state, 0.0, x, on_cpu=target.on_cpu)
            return self._recorded
        return recorded_update(self._optimizer, x, state) or jax.disable_jit()(given(target.value_and_gradient))
