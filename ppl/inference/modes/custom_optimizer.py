"""Run an optax optimiser that the user chose."""

from contextlib import nullcontext
from operator import neg

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ppl.density.target import Target
from ppl.inference.optimisation.objective import Objective, Point
from ppl.inference.optimisation.optimizers import checked_optimizer, with_given_slope
from ppl.tracing.recording import Function, Recording

_CHECK_EVERY = 50


class CustomOptimizer:
    """Its update is compiled once, for all the starts of one search."""

    def __init__(self, optimizer: object) -> None:
        self._optimizer = optax.with_extra_args_support(checked_optimizer(optimizer))
        self._recorded: Recording | None = None

    def __call__(self, objective: Objective, point: Point, iterations: int) -> Point:
        """The best point seen, once the optimiser has stopped improving or has used up its iterations."""
        target, state = objective.target, self._optimizer.init(jnp.asarray(point.x))
        recording = target.gradient.recording if isinstance(target, Target) else None
        step = self._update(objective, recording)
        if recording:
            examples = point.x, point.value, point.gradient, state
            step = self._recorded = self._recorded or Recording(step, *examples, on_cpu=target.on_cpu)
        best, checked, still = point, point, 0
        for iteration in range(1, iterations + 1):
            with nullcontext() if recording else jax.disable_jit():
                x, state = step(*map(jnp.asarray, (point.x, -point.value, -point.gradient)), state)
            previous, point = point, objective(np.asarray(x))
            best = max(best, point, key=lambda candidate: candidate.value)
            still = still + 1 if np.allclose(point.x, previous.x, rtol=1e-11, atol=1e-14) else 0
            if not np.isfinite(point.value) or still == 5:
                break
            if iteration % _CHECK_EVERY == 0:
                if max(abs(best.value - checked.value), best.value - point.value) < 1e-11:
                    break
                checked = point
        return best

    def _update(self, objective: Objective, recording: Recording | None) -> Function:
        value_and_gradient = recording.inline if recording else objective.target.value_and_gradient
        loss = with_given_slope(lambda x: jax.tree.map(neg, value_and_gradient(x)))

        def update(
            x: jax.Array, value: jax.Array, slope: jax.Array, state: optax.OptState
        ) -> tuple[jax.Array, optax.OptState]:
            updates, state = self._optimizer.update(slope, state, x, value=value, grad=slope, value_fn=loss)
            return x + updates, state

        return update
