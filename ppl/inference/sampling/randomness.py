"""Counter-based random numbers for compiled code (SplitMix64).

A draw's randomness depends only on its chain's key and its number, so a run can be cut anywhere and resumed.
It also compiles in a fraction of the time of `jax.random`.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike


def bits(key: Any, counter: ArrayLike) -> jax.Array:
    z = key + (jnp.asarray(counter).astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def uniform(key: Any, counter: ArrayLike) -> jax.Array:
    """Strictly between 0 and 1."""
    return ((bits(key, counter) >> np.uint64(12)).astype(float) + 0.5) * 2.0**-52


def normal(key: ArrayLike, size: int) -> jax.Array:
    """By Box and Muller's method."""
    counters = 2 * jnp.arange(size)
    return jnp.sqrt(-2 * jnp.log(uniform(key, counters))) * jnp.cos(2 * np.pi * uniform(key, counters + 1))
