"""Central finite differences."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from ppl.ad.base import ADType, Scalar
from ppl.contexts.base import FINITE_DIFFERENCES

_RELATIVE_STEP = 6e-6  # the cube root of machine precision balances truncation against rounding
_MOST_BEND = 1e-8  # second difference over |f|; more shows a step too long for that coordinate's scale
_MOST_TRIES = 8


@dataclass(frozen=True)
class AutoFiniteDiff(ADType):
    """Needs no derivative rules; gives about 8 digits. Steps scale with the point, and shrink where f bends fast."""

    compile: bool = True
    mode = FINITE_DIFFERENCES

    def value_and_gradient(self, f: Scalar, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        value = f(x)

        def attempt(state: tuple[Any, ...]) -> tuple[Any, ...]:
            i, step, tries, _, _ = state
            ends = jnp.stack([x.at[i].add(step), x.at[i].add(-step)])
            up, down = jax.lax.map(f, ends) if self.compile else map(f, ends)
            bend = jnp.abs(up + down - 2 * value) / jnp.maximum(1, jnp.abs(value))
            shorter = step * jnp.fmax(1e-3, jnp.sqrt(0.01 * _MOST_BEND / bend))
            again = (
                ~(bend <= _MOST_BEND) & jnp.isfinite(value) & (tries < _MOST_TRIES) & (shorter > 1e-13 * jnp.abs(x[i]))
            )
            return i, shorter, tries + 1, again, (up - down) / (ends[0, i] - ends[1, i])

        def slope(i: jax.Array) -> jax.Array:
            state: tuple[Any, ...] = (i, _RELATIVE_STEP * jnp.maximum(1, jnp.abs(x[i])), 1, True, 0.0)
            if self.compile:
                return jax.lax.while_loop(lambda s: s[3], attempt, state)[-1]
            while state[3]:
                state = attempt(state)
            return state[-1]

        coordinates = jnp.arange(x.size)
        return value, jax.lax.map(slope, coordinates) if self.compile else jnp.stack([slope(i) for i in coordinates])
