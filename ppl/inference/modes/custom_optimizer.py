"""Run an optax optimiser that the user chose."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ppl.density.target import Target
from ppl.inference.optimisation.objective import Objective, Point
from ppl.inference.optimisation.optimizers import checked_optimizer
from ppl.tracing.recording import Recording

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

    def _update(self, objective: Objective, recording: Recording | None) -> Callable[..., tuple[Any, Any]]:
        def value_and_gradient(x: jax.Array) -> Any:
            if recording:
                return recording.inline(x)
            with jax.disable_jit(False):
                return objective.target.value_and_gradient(x)

        # A line search differentiates this itself; the rule hands it the gradient of the user's AD type.
        loss = jax.custom_vjp(lambda x: -value_and_gradient(x)[0])
        loss.defvjp(
            lambda x: jax.tree.map(lambda a: -a, value_and_gradient(x)), lambda slope, weight: (weight * slope,)
        )

        def update(x: jax.Array, value: jax.Array, slope: jax.Array, state: Any) -> tuple[Any, Any]:
            updates, state = self._optimizer.update(slope, state, x, value=value, grad=slope, value_fn=loss)
            return x + updates, state

        return update
