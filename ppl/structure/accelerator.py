"""The dense part of a large Cholesky factor, on JAX's accelerator."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular

_LEAST_FLOPS = 2e10  # of a factorisation; fewer do not repay the compilation
_MOST_ENTRIES = 1 << 27

# Autotuning would choose a product's algorithm, and so its bits, by the clock.
_compiled = partial(jax.jit, compiler_options={"xla_gpu_autotune_level": 0})


def is_for_accelerator(sparse: int, corner: int) -> bool:
    rows = sparse + corner
    return jax.default_backend() != "cpu" and rows * corner**2 > _LEAST_FLOPS and rows * corner <= _MOST_ENTRIES


class DenseLinks:
    """`places` are those of the links in a matrix of `rows` by the corner; one to another unknown lies beyond it."""

    def __init__(self, places: np.ndarray, rows: int, corner: int) -> None:
        self._places = own = jax.device_put(places)
        links, pivots, square = (jax.ShapeDtypeStruct(shape, float) for shape in (own.shape, (rows,), (corner, corner)))
        lowered = (
            _factor.lower(own, links, pivots, square),
            _inverse.lower(own, links, square, rows=rows),
            _moved.lower(own, links, links, links, square, square, rows=rows),
        )
        pool = ThreadPoolExecutor()  # each takes a second or two to compile, while the host has other work
        self._factor, self._inverse, self._moved = (pool.submit(one.compile) for one in lowered)
        pool.shutdown(wait=False)

    def factor(self, ratios: np.ndarray, pivots: np.ndarray, corner: np.ndarray) -> np.ndarray:
        """Of what the links leave of the corner's lower triangle. NaN if that is not positive definite."""
        return np.asarray(self._factor.result()(self._places, ratios, pivots, corner.T)).T

    def inverse(self, ratios: np.ndarray, factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The corner's part of each link's entry in the inverse, and the corner's own entries."""
        return jax.device_get(self._inverse.result()(self._places, ratios, factor.T))

    def moved(
        self, ratios: np.ndarray, of_ratios: np.ndarray, halves: np.ndarray, corner: np.ndarray, factor: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The derivatives of those. `corner` is the move of the matrix there, before the links take their part."""
        return jax.device_get(self._moved.result()(self._places, ratios, of_ratios, halves, corner.T, factor.T))


def _matrix(places: jax.Array, ratios: jax.Array, rows: int, columns: int) -> jax.Array:
    return jnp.zeros(rows * columns).at[places].set(ratios, mode="drop", unique_indices=True).reshape(rows, columns)


@_compiled
def _factor(places: jax.Array, ratios: jax.Array, pivots: jax.Array, upper: jax.Array) -> jax.Array:
    links = _matrix(places, ratios, len(pivots), len(upper))
    return jax.lax.linalg.cholesky(upper.T - (links.T * pivots) @ links, symmetrize_input=False).T


@partial(_compiled, static_argnames="rows")
def _inverse(places: jax.Array, ratios: jax.Array, upper: jax.Array, rows: int) -> tuple[jax.Array, jax.Array]:
    inverse = cho_solve((upper, False), jnp.eye(len(upper)))
    through = -_matrix(places, ratios, rows, len(upper)) @ inverse
    return through.ravel().at[places].get(mode="fill", fill_value=0), inverse


@partial(_compiled, static_argnames="rows")
def _moved(places: jax.Array, *arrays: jax.Array, rows: int) -> tuple[jax.Array, jax.Array]:
    *links, upper, factor = arrays
    ratios, of_ratios, halves = (_matrix(places, one, rows, len(upper)) for one in links)
    root, taken = solve_triangular(factor, jnp.eye(len(upper))), halves.T @ ratios
    whitened = root.T @ (taken + taken.T - jnp.triu(upper) - jnp.triu(upper, 1).T) @ root
    moved = root @ (whitened + whitened.T) @ root.T / 2
    through = ratios @ moved + of_ratios @ (root @ root.T)
    return -through.ravel().at[places].get(mode="fill", fill_value=0), moved
