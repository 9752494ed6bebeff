"""The derivatives of a gradient along given directions."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ppl.ad.gradient import Gradient
from ppl.contexts.base import FINITE_DIFFERENCES
from ppl.errors import PPLError
from ppl.tracing.recording import Recording

# For the second and third derivatives, in standard deviations. The rougher the gradient, the longer.
_STEPS, _STEPS_OF_DIFFERENCES = (2e-4, 3e-3), (2e-2, 0.1)


def _along(function: Callable[[jax.Array], jax.Array], x: jax.Array, *directions: jax.Array) -> jax.Array:
    if not directions:
        return function(x)
    return jax.jvp(lambda at: _along(function, at, *directions[1:]), (x,), directions[:1])[1]


class HigherDerivatives:
    """By forward mode, over the AD type's gradient.

    They are differences under `AutoFiniteDiff`, and of a gradient that JAX cannot differentiate, such as a cluster's.
    """

    def __init__(self, gradient: Gradient, x: np.ndarray) -> None:
        self._gradient, self._is_rough = gradient, gradient.adtype.mode == FINITE_DIFFERENCES
        self._exact: list[Callable[..., ArrayLike]] = []
        if not self._is_rough:
            with suppress(PPLError, NotImplementedError, TypeError, ValueError):
                self._exact = [self._compiled(x, x), self._compiled(x, x, x)]
        self.is_exact, self.noise = bool(self._exact), 1e-6 if self._is_rough else 1e-9

    def _compiled(self, *examples: np.ndarray) -> Callable[..., ArrayLike]:
        if recording := self._gradient.recording:
            function = partial(_along, lambda x: recording.inline(x)[1])
            return Recording(function, *examples, on_cpu=recording.on_cpu, pads_outputs=False)
        function = partial(_along, lambda x: self._gradient(x)[1])
        function(*map(jnp.asarray, examples))  # which shows whether it can be done
        return function

    def along(self, x: np.ndarray, scale: np.ndarray, *directions: np.ndarray) -> np.ndarray:
        """One or two directions. `scale` is about each coordinate's standard deviation, and sizes any differences."""
        if self._exact:
            self._gradient.announce()
            return np.asarray(self._exact[len(directions) - 1](x, *directions))
        step = (_STEPS_OF_DIFFERENCES if self._is_rough else _STEPS)[len(directions) - 1]

        def differenced(at: np.ndarray, direction: np.ndarray, *others: np.ndarray) -> np.ndarray:
            length = step / (np.abs(direction / scale).max() or 1)
            ends = (at + length * direction, at - length * direction)
            ahead, behind = (
                differenced(end, *others) if others else np.asarray(self._gradient(end)[1]) for end in ends
            )
            return (ahead - behind) / (2 * length)

        return differenced(x, *directions)
