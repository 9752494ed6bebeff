"""Linear algebra on stacks of tiny matrices, written out entry by entry.

XLA fuses that with its neighbours, while each call to LAPACK or Eigen costs microseconds.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike

MOST_UNROLLED = 3
_MOST_PRODUCTS = 2048

Axes = Sequence[int]


def diagonal(matrices: jax.Array) -> jax.Array:
    *leading, size, _ = matrices.shape
    return jax.lax.slice_in_dim(matrices.reshape(*leading, size * size), 0, None, size + 1, len(leading))


def cholesky(matrices: jax.Array) -> jax.Array:
    """Reads the lower triangle. Some entry is NaN unless the matrix is positive semidefinite."""
    if (size := matrices.shape[-1]) > MOST_UNROLLED:
        return jax.lax.linalg.cholesky(matrices, symmetrize_input=False)
    entries = list(jnp.unstack(matrices.reshape(*matrices.shape[:-2], size * size), axis=-1))
    root = [jnp.zeros_like(entries[0])] * size**2
    for i in range(size):
        for j in range(i + 1):
            rest = entries[i * size + j]
            for k in range(j):
                rest -= root[i * size + k] * root[j * size + k]
            root[i * size + j] = jnp.sqrt(rest) if i == j else rest / root[j * size + j]
    return jnp.stack(root, -1).reshape(matrices.shape)


def solved(triangles: jax.Array, right: jax.Array, *, lower: bool, unit_diagonal: bool = False) -> jax.Array:
    """The x for which `triangles @ x = right`. Both have the same leading axes."""
    if (size := triangles.shape[-1]) > MOST_UNROLLED:
        return solve_triangular(triangles, right, lower=lower, unit_diagonal=unit_diagonal)
    entries = jnp.split(triangles.reshape(*triangles.shape[:-2], size * size), size * size, -1)
    rows, order = list(jnp.unstack(right, axis=-2)), range(size) if lower else range(size)[::-1]
    for number, i in enumerate(order):
        for j in order[:number]:
            rows[i] -= entries[i * size + j] * rows[j]
        rows[i] = rows[i] if unit_diagonal else rows[i] / entries[i * size + i]
    return jnp.stack(rows, -2)


def in_place_of(operation: str, operands: Sequence[ArrayLike], params: dict[str, Any]) -> jax.Array | None:
    """The result of one of JAX's primitives, if it is of this kind."""
    if operation not in ("triangular_solve", "dot_general") or any(
        jnp.result_type(one) != np.float64 for one in operands
    ):
        return None
    a, b = map(jnp.asarray, operands)
    if operation == "dot_general":
        return (
            _product(a, b, *params["dimension_numbers"]) if params["preferred_element_type"] in (None, float) else None
        )
    if not 0 < a.shape[-1] <= MOST_UNROLLED:
        return None
    is_left, is_lower = params["left_side"], params["lower"]
    a, is_lower = (a.mT, not is_lower) if params["transpose_a"] == is_left else (a, is_lower)
    found = solved(a, b if is_left else b.mT, lower=is_lower, unit_diagonal=params["unit_diagonal"])
    return found if is_left else found.mT


def _product(a: jax.Array, b: jax.Array, summed: Sequence[Axes], batch: Sequence[Axes]) -> jax.Array | None:
    """XLA writes out a product with a vector itself."""
    own = [[axis for axis in range(one.ndim) if axis not in (*summed[i], *batch[i])] for i, one in enumerate((a, b))]
    if not all(own) or not 0 < a.size * math.prod(b.shape[axis] for axis in own[1]) <= _MOST_PRODUCTS:
        return None
    a, b = (one.transpose(*batch[i], *own[i], *summed[i]) for i, one in enumerate((a, b)))
    first, second, third = itertools.accumulate(map(len, [batch[0], *own]))
    products = jnp.expand_dims(a, range(second, third)) * jnp.expand_dims(b, range(first, second))
    return products.sum(range(third, products.ndim))
