"""Draws of counts, by NumPy: JAX's Poisson sampler works in float32, which distorts large means."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ppl.data.array import Array

_LARGEST_MEAN = 1e18  # a draw must fit in 64 bits


def counts(key: jax.Array, draw: Callable[..., np.ndarray], *arguments: ArrayLike) -> jax.Array:
    """`draw(generator, *arguments)` on the host. A pure callback may not raise: a NaN or negative argument gives -1."""
    arrays = jnp.broadcast_arrays(*(jax.lax.stop_gradient(jnp.asarray(a, float)) for a in arguments))

    def on_host(seed: Array, *values: Array) -> np.ndarray:
        values = tuple(map(np.asarray, values))
        missing = ~(np.array(values) >= 0).all(axis=0)
        generator = np.random.default_rng(np.asarray(seed))
        with np.errstate(all="ignore"):
            return np.where(missing, -1, draw(generator, *(np.where(missing, 1.0, v) for v in values)))

    result = jax.ShapeDtypeStruct(arrays[0].shape, np.int64)
    return jax.pure_callback(on_host, result, jax.random.bits(key, (4,)), *arrays, vmap_method="sequential")


def poisson(generator: np.random.Generator, mean: np.ndarray) -> np.ndarray:
    return generator.poisson(np.fmin(mean, _LARGEST_MEAN))


def negative_binomial(generator: np.random.Generator, mean: np.ndarray, phi: np.ndarray) -> np.ndarray:
    return poisson(generator, generator.standard_gamma(phi) / phi * np.fmin(mean, 1e300))


def binomial(generator: np.random.Generator, trials: np.ndarray, p: np.ndarray) -> np.ndarray:
    return generator.binomial(trials.astype(np.int64), p)
