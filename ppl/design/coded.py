"""A term that takes one entry of a table for each row: a group effect, a block of dummies, or a few narrow columns.

Its part of a kernel is in ocl/kernels/coded.cl.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.data.sparse import picked, product

_SMALL = 1 << 15  # entries; up to here a dense product is faster than a sparse one


@dataclass(frozen=True, eq=False)
class Coded:
    codes: np.ndarray
    levels: int
    patterns: Any = None  # for columns of x: each level's row of x, as a CSR matrix

    @property
    def columns(self) -> np.ndarray:
        """Those of x that it stands for."""
        return np.unique(self.patterns.indices)

    def table(self, beta: jax.Array) -> jax.Array:
        """For columns of x."""
        if np.prod(self.patterns.shape) <= _SMALL:
            return jnp.matmul(self.patterns.toarray(), beta)
        return product(self.patterns, beta)

    def product(self, table: jax.Array) -> jax.Array:
        return picked(table, self.codes)
