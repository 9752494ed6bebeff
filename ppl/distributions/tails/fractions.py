"""The continued fractions of the incomplete gamma and beta functions, with derivatives of any order and mode.

The beta's is that of DiDonato and Morris (1992), in which nothing cancels at huge shapes. The gamma's are its limits.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from ppl.distributions.special import Logistic

_MOST_TERMS = 1_000_000  # enough at the median of a shape of 1e15; beyond it the result is NaN

Level = tuple[jax.Array | float, jax.Array | float]  # a numerator and a denominator


def _by_forward_mode(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """JAX cannot reverse a while loop. An elementwise function has a diagonal Jacobian, so forward mode will do."""

    def slope(position: int, *arguments: jax.Array) -> jax.Array:
        def along(moved: jax.Array) -> jax.Array:
            return function(*arguments[:position], moved, *arguments[position + 1 :])

        return jax.jvp(along, (arguments[position],), (jnp.ones_like(arguments[position]),))[1]

    def rule(primals: tuple[jax.Array, ...], tangents: Any) -> tuple[jax.Array, Any]:
        moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]
        return wrapped(*primals), sum(_by_forward_mode(partial(slope, i))(*primals) * tangents[i] for i in moving)

    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(rule, symbolic_zeros=True)
    return wrapped


def _log_fraction(first: jax.Array, level: Callable[[jax.Array | float], Level]) -> jax.Array:
    """log(first + n1 / (d1 + n2 / (d2 + ...))), summed forwards by Steed's method."""

    def is_open(total: jax.Array, size: jax.Array) -> jax.Array:
        return size > 1e-18 * jnp.abs(total)

    def add_term(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        m, total, term, inverse, size = state
        numerator, denominator = level(m)
        next_inverse = 1 / (denominator + numerator * inverse)
        ratio = -numerator * inverse * next_inverse
        # At a whole-number shape the terms end, but their derivatives do not. So `size` never drops to 0 at once.
        advanced = (total + term * ratio, term * ratio, next_inverse, size * jnp.maximum(jnp.abs(ratio), 0.01))
        return m + 1, *(jnp.where(is_open(total, size), new, old) for new, old in zip(advanced, state[1:], strict=True))

    numerator, denominator = level(1.0)
    term = numerator / denominator
    start = jnp.broadcast_arrays(first + term, term, 1 / denominator, jnp.abs(first) + jnp.abs(term))

    def goes_on(state: tuple[jax.Array, ...]) -> jax.Array:
        return is_open(state[1], state[4]).ravel().any() & (state[0] < _MOST_TERMS)

    _, total, _, _, size = jax.lax.while_loop(goes_on, add_term, cast(Any, (2.0, *start)))
    return jnp.where(is_open(total, size), jnp.nan, jnp.log(total))


def _level(a: Any, bx: Any, x: Any, rest: Any, gap: Any, m: Any) -> Level:
    """`rest` is 1 - x, and `gap` is a - (a + b) x."""
    odd = a + (2 * m - 1)
    shared = m * (bx - m * x)
    numerator = (a + (m - 1)) / odd * ((bx + (a + (m - 1)) * x) / odd) * shared
    return numerator, m + shared / odd + (a + m) / (odd + 2) * (gap + 1 + m * (1 + rest))


@_by_forward_mode
def beta_fraction(a: jax.Array, b: jax.Array, log_odds: jax.Array) -> jax.Array:
    """The log of x^a (1 - x)^b / B(a, b) over the lower tail at x, for x below (a + 1) / (a + b + 2)."""
    x, rest = Logistic.of(log_odds)[:2]
    gap = a * rest - b * x
    return _log_fraction(a / (a + 1) * (gap + 1), partial(_level, a, b * x, x, rest, gap))


@_by_forward_mode
def gamma_fraction(a: jax.Array, x: jax.Array) -> jax.Array:
    """The log of x^a exp(-x) / gamma(a) over the lower tail if x < a + 1, and otherwise over the upper."""
    is_lower = x < a + 1

    def level(m: jax.Array | float) -> Level:
        lower, upper = _level(a, x, 0.0, 1.0, a - x, m), (m * (a - m), x - a + (1 + 2 * m))
        return jnp.where(is_lower, lower[0], upper[0]), jnp.where(is_lower, lower[1], upper[1])

    return _log_fraction(jnp.where(is_lower, a / (a + 1) * (a - x + 1), x - a + 1), level)
