"""Invert a law's tails, however far out: Newton's method on the log odds of the CDF, inside a shrinking bracket."""

from typing import Any

import jax
import jax.numpy as jnp
from numpyro.distributions import Distribution

from ppl.data.array import is_traced
from ppl.distributions.wrappers.law import Law

_NEWTON_STEPS = 24  # after these, every other step halves the bracket
_MOST_STEPS = _NEWTON_STEPS + 2 * 64


def solve(law: Law, log_odds: Any, start: Any, low: Any, high: Any, is_done: Any) -> jax.Array:
    """The least y in (low, high] whose CDF has those log odds. Entries that are `is_done` keep their `start`."""
    is_discrete = law.support.is_discrete

    def step(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        count, y, low, high, is_done = state
        (lower, upper), density = law.tails(y), law.log_density(y)
        miss = lower - upper - log_odds
        low, high = jnp.where(miss < 0, y, low), jnp.where(miss < 0, high, y)
        if is_discrete:
            newton = jnp.ceil(y - miss / (jax.nn.softplus(density - lower) + jax.nn.softplus(density - upper)))
            guess, middle = jnp.clip(newton, low + 1, high - 1), jnp.floor(_middle(low + 2, high + 2)) - 2
            middle, is_close, last = jnp.clip(middle, low + 1, high - 1), high - low <= 1, high
        else:
            move, end = -miss * jnp.exp(lower + upper - density), jnp.where(miss < 0, high, low)
            # A step past the bracket is taken on the log of the distance to its end, where a power law is straight.
            guess = jnp.where(jnp.abs(move) < jnp.abs(end - y), y + move, end + (y - end) * jnp.exp(move / (y - end)))
            middle, converged = _middle(low, high), jnp.abs(miss) < 1e-8 + 1e-14 * jnp.abs(log_odds)
            is_close = converged | (y + move == y) | (middle == low) | (middle == high)
            last = jnp.where(converged & jnp.isfinite(guess), guess, y)
        is_usable = (low < guess) & (guess < high) & ((count < _NEWTON_STEPS) | (count % 2 == 0))
        moved = jnp.where(jnp.isnan(miss), jnp.nan, jnp.where(is_close, last, jnp.where(is_usable, guess, middle)))
        return count + 1, jnp.where(is_done, y, moved), low, high, is_done | is_close | jnp.isnan(miss)

    for atom in [place(start) for place in law.atoms]:  # where the CDF jumps, a search would end just beside the answer
        before, after = (jnp.subtract(*law.tails(y)) for y in (law.just_below(atom), atom))
        is_there = (before < log_odds) & (log_odds <= after) & ~is_done
        start, is_done = jnp.where(is_there, atom, start), is_done | is_there
    *numbers, _, is_done = jnp.broadcast_arrays(*(jnp.asarray(a, float) for a in (start, low, high, log_odds)), is_done)
    first: Any = (0, *numbers, is_done)
    return jax.lax.while_loop(lambda state: (state[0] < _MOST_STEPS) & ~state[4].all(), step, first)[1]


def _middle(low: jax.Array, high: jax.Array) -> jax.Array:
    """Halves the count of floats between the two, so that 64 steps narrow any bracket to nothing."""

    def rank(x: jax.Array) -> jax.Array:
        return jnp.sign(x).astype(int) * jax.lax.bitcast_convert_type(jnp.abs(x), jnp.int64)

    middle = (rank(low) >> 1) + (rank(high) >> 1)
    return jnp.sign(middle) * jax.lax.bitcast_convert_type(jnp.abs(middle), jnp.float64)


def without_gradient(distribution: Distribution) -> Distribution:
    """Without derivatives, which cannot pass through `solve`."""
    return jax.tree.map(lambda leaf: jax.lax.stop_gradient(leaf) if is_traced(leaf) else leaf, distribution)


def moving_with(law: Law, y: jax.Array, log_odds: jax.Array) -> jax.Array:
    """The y that `solve` found, with its derivative in the law's arguments and in `log_odds`."""
    lower, upper = law.tails(y)
    step = jax.lax.stop_gradient(jnp.exp(lower + upper - law.log_density(y)))
    miss, is_inside = log_odds - (lower - upper), jnp.isfinite(lower - upper + step) & jnp.logical_not(law.is_atom(y))
    return _with_derivative_of(y, jnp.where(is_inside, miss, 0.0) * jnp.where(is_inside, step, 0.0))


@jax.custom_jvp
def _with_derivative_of(value: jax.Array, _other: jax.Array) -> jax.Array:
    return value


_with_derivative_of.defjvp(lambda primals, tangents: (primals[0], tangents[1]))
