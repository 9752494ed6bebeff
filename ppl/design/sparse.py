"""The entries that need a value as well as a place: sparse columns of x, and group effects times data.

Its part of a kernel is in ocl/kernels/sparse.cl.
"""

from dataclasses import dataclass

import jax
import numpy as np
import scipy.sparse

from ppl.data.sparse import picked, product


@dataclass(frozen=True, eq=False)
class Sparse:
    matrix: scipy.sparse.csr_array  # first the columns of x, then one column for each level of each effect
    columns: np.ndarray | None  # which of x's columns; None for all
    effects: list[tuple[np.ndarray, np.ndarray, int]]  # the codes, multipliers and number of levels of each

    @staticmethod
    def of(
        of_x: scipy.sparse.csr_array, columns: np.ndarray | None, effects: list[tuple[np.ndarray, np.ndarray, int]]
    ) -> "Sparse":
        blocks = [
            scipy.sparse.csr_array((values, codes, np.arange(len(codes) + 1)), (len(codes), levels))
            for codes, values, levels in effects
        ]
        return Sparse(scipy.sparse.hstack([of_x, *blocks], "csr") if blocks else of_x, columns, effects)

    def coefficients(self, beta: jax.Array) -> jax.Array:
        return beta if self.columns is None else picked(beta, self.columns)

    def product(self, coefficients: jax.Array, tables: list[jax.Array]) -> jax.Array | int:
        """An effect has one entry in each row, so it needs no sum."""
        of_x = self.matrix[:, : len(coefficients)] if self.effects else self.matrix
        terms = [values * picked(table, codes) for (codes, values, _), table in zip(self.effects, tables, strict=True)]
        return sum(terms, product(of_x, coefficients) if of_x.nnz else 0)
