"""Derivatives along given directions: of a gradient, and of the maps from a mode to what is reported."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ppl.ad.base import ADType
from ppl.ad.gradient import Gradient
from ppl.contexts.base import FINITE_DIFFERENCES
from ppl.errors import PPLError
from ppl.tracing.batches import map_draws
from ppl.tracing.recording import Function, Recording

# For the second and third derivatives, in standard deviations. The rougher the gradient, the longer.
_STEPS, _STEPS_OF_DIFFERENCES = (2e-4, 3e-3), (2e-2, 0.1)
_FIRST_STEP = 1e-4
_BLOCK = 64  # points
_NO_RULE = (PPLError, NotImplementedError, TypeError, ValueError)  # what JAX raises where it has no forward derivative


def _along(function: Callable[[jax.Array], jax.Array], x: jax.Array, *directions: jax.Array) -> jax.Array:
    if not directions:
        return function(x)
    return jax.jvp(lambda at: _along(function, at, *directions[1:]), (x,), directions[:1])[1]


def tangents(adtype: ADType, f: Function, x: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Of a list of arrays, end to end, along each column, which is about a standard deviation long.

    `f` is a `Recording`, unless the AD type compiles nothing. Differences serve where forward mode cannot.
    """

    def along(direction: np.ndarray) -> list[ArrayLike]:
        if isinstance(f, Recording):
            return f.trimmed(f.within(_along, x, x)(x, direction))
        return _along(f, jnp.asarray(x), jnp.asarray(direction))  # type: ignore[return-value]

    def differenced(direction: np.ndarray) -> list[ArrayLike]:
        ends = zip(f(x + _FIRST_STEP * direction), f(x - _FIRST_STEP * direction), strict=True)
        return [(np.asarray(ahead) - np.asarray(behind)) / (2 * _FIRST_STEP) for ahead, behind in ends]

    def by(method: Callable[[np.ndarray], list[ArrayLike]]) -> np.ndarray:
        return np.column_stack([np.hstack([np.ravel(np.asarray(one)) for one in method(way)]) for way in directions.T])

    if adtype.mode != FINITE_DIFFERENCES:
        with suppress(*_NO_RULE):
            return by(along)
    return by(differenced)


def forward_over(gradient: Gradient, x: np.ndarray, order: int) -> Function | None:
    """The gradient's derivative along so many directions, as a function of the point and of them.

    None under `AutoFiniteDiff`, and where JAX has no rule: for a cluster's gradient, a callback or a custom VJP.
    """
    if gradient.adtype.mode == FINITE_DIFFERENCES:
        return None
    examples, recording = [x] * (1 + order), gradient.recording
    function: Function = partial(_along, lambda x: (recording.inline if recording else gradient)(x)[1])
    try:
        if recording:
            function = Recording(function, *examples, on_cpu=recording.on_cpu, pads_outputs=False)
        function(*examples)  # a custom VJP refuses only when it is run
    except _NO_RULE:
        return None
    return function


class HigherDerivatives:
    """Second and third ones: by `forward_over` where that can be done, and otherwise by differences."""

    def __init__(self, gradient: Gradient, x: np.ndarray) -> None:
        self._gradient, self._is_rough = gradient, gradient.adtype.mode == FINITE_DIFFERENCES
        second = forward_over(gradient, x, 1)
        self._exact = [second, third] if second and (third := forward_over(gradient, x, 2)) else []
        self.is_exact, self.noise = bool(self._exact), 1e-6 if self._is_rough else 1e-9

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

    def summed_along(self, xs: np.ndarray, scale: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """The second derivative, over rows of points that each have their own direction."""
        if not self._exact:
            return np.sum([self.along(x, scale, one) for x, one in zip(xs, directions, strict=True)], axis=0)
        self._gradient.announce()
        return map_draws(self._exact[0], (xs, directions), xs.shape[1], most=_BLOCK).sum(axis=0)
