"""Central finite differences."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ppl.ad.base import ADType, Scalar
from ppl.contexts.base import FINITE_DIFFERENCES

_RELATIVE_STEP = 6e-6  # the cube root of machine precision balances truncation against rounding
_MOST_BEND = 1e-8  # second difference over |f|; more shows a step too long for that coordinate's scale
_MOST_TRIES = 8


class _Trial(NamedTuple):
    """The search for a short enough step along one coordinate."""

    step: Any  # the next to try
    tries: Any
    again: Any
    slope: Any  # from the last step tried


@dataclass(frozen=True)
class AutoFiniteDiff(ADType):
    """Central differences, good to about 8 digits. For checking gradients, or for code that has no derivative rule.

    Steps scale with the point, and shrink where the function bends fast.

    Args:
        compile: True records the model once and replays it. False runs its Python at every evaluation, which is slow
            but allows an `if` or `while` on a parameter.
    """

    compile: bool = True
    mode = FINITE_DIFFERENCES

    def value_and_gradient(self, f: Scalar, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        value = f(x)

        def attempt(i: jax.Array, search: _Trial) -> _Trial:
            step, tries = search.step, search.tries
            ends = jnp.stack([x.at[i].add(step), x.at[i].add(-step)])
            up, down = jax.lax.map(f, ends) if self.compile else map(f, ends)
            bend = jnp.abs(up + down - 2 * value) / jnp.maximum(1, jnp.abs(value))
            shorter = step * jnp.fmax(1e-3, jnp.sqrt(0.01 * _MOST_BEND / bend))
            again = (
                ~(bend <= _MOST_BEND) & jnp.isfinite(value) & (tries < _MOST_TRIES) & (shorter > 1e-13 * jnp.abs(x[i]))
            )
            return _Trial(step=shorter, tries=tries + 1, again=again, slope=(up - down) / (ends[0, i] - ends[1, i]))

        def slope(i: jax.Array) -> jax.Array:
            search = _Trial(step=_RELATIVE_STEP * jnp.maximum(1, jnp.abs(x[i])), tries=1, again=True, slope=0.0)
            if self.compile:
                return jax.lax.while_loop(lambda s: s.again, lambda s: attempt(i, s), search).slope
            while search.again:
                search = attempt(i, search)
            return search.slope

        coordinates = jnp.arange(x.size)
        return value, jax.lax.map(slope, coordinates) if self.compile else jnp.stack([slope(i) for i in coordinates])
