"""Weights on the rows of any distribution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ppl.tracing.constants import is_constant


def weighted(terms: jax.Array, weights: Any) -> jax.Array:
    """A weight of 0 drops its row, even one whose density is 0."""
    if weights is None:
        return terms
    if is_constant(weights) and np.all(weights):
        return weights * terms
    return weights * jnp.where((weights == 0) & ~jnp.isfinite(terms), 0.0, terms)


def weighted_sum(terms: jax.Array, weights: ArrayLike | None) -> jax.Array:
    return jnp.sum(weighted(terms, weights))
