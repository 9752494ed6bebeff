"""The Cholesky factor of a sparse matrix in JAX: its unknowns are put in a band, whose blocks are halved in rounds."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee

from ppl.data.array import Array
from ppl.tracing.unrolled import MOST_UNROLLED, cholesky, diagonal, solved


class Band:
    """For a symmetric matrix with entries at these rows and columns, which may repeat.

    With `most` operations to spend, a wider band keeps only its diagonal.
    """

    def __init__(self, rows: np.ndarray, columns: np.ndarray, size: int, most: float = np.inf) -> None:
        graph = sp.csr_array((np.ones(len(rows), bool), (rows, columns)), (size, size))
        choices = [np.arange(size), np.argsort(reverse_cuthill_mckee(graph, symmetric_mode=True))]
        widths = [np.abs(numbers[rows] - numbers[columns]).max(initial=1) for numbers in choices]
        self.numbers, width = choices[np.argmin(widths)], int(min(widths))
        is_kept = (rows == columns) | (size * width**2 <= most)
        self.width = width = 1 if not is_kept.all() else size if 2 * width > size else width
        self.blocks = -(-size // width)
        (block, row), (other, column) = (np.divmod(self.numbers[one], width) for one in (rows, columns))
        self.kept = np.flatnonzero(is_kept & (block >= other))
        self.places = (((2 * block + block - other) * width + row) * width + column)[self.kept]
        block, row = np.divmod(np.arange(size, self.blocks * width), width)
        self.padding = np.bincount((2 * block * width + row) * width + row, minlength=2 * self.blocks * width**2) * 1.0


class _Round(NamedTuple):
    """Of the even blocks: their factors, and their links to the next odd block and to the one before."""

    root: jax.Array
    ahead: jax.Array
    behind: jax.Array

    def from_odd(self, x: jax.Array) -> jax.Array:
        return times(self.ahead, _fitted(x, len(self.root))) + times(self.behind, _fitted(x, len(self.root), 1))


class BandedCholesky:
    """L L' has these `values`. L is triangular in another order, and links no two unconnected parts."""

    def __init__(self, band: Band, values: Array) -> None:
        self._band, self._rounds = band, list[_Round]()
        both = jnp.asarray(band.padding).at[band.places].add(values[band.kept])
        own, before = jnp.unstack(both.reshape(band.blocks, 2, band.width, band.width), axis=1)
        while len(own) > 1:
            (even, odd), (before_even, before_odd) = _halves(own), _halves(before)
            root = cholesky(even)
            ahead, behind = jnp.split(
                solved(root, jnp.concatenate([_fitted(before_odd, len(even)).mT, before_even], -1), lower=True), 2, -1
            )
            self._rounds.append(_Round(root, ahead, behind))
            own = odd - _to_odd(times(ahead.mT, ahead), times(behind.mT, behind), len(odd))
            before = -times(ahead.mT, behind)[: len(odd)]
        self._last = cholesky(own)

    @property
    def log_determinant(self) -> jax.Array:
        """Of L."""
        roots = jnp.concatenate([self._last, *(one.root for one in self._rounds)])
        return jnp.log(diagonal(roots)).sum()

    def forward(self, right: Array) -> jax.Array:
        """The inverse of L, times each column."""
        x, evens = self._in_blocks(right), []
        for root, ahead, behind in self._rounds:
            even, odd = _halves(x)
            evens.append(even := solved(root, even, lower=True))
            x = odd - _to_odd(times(ahead.mT, even), times(behind.mT, even), len(odd))
        x = solved(self._last, x, lower=True)
        for even in reversed(evens):
            x = _interleaved(even, x)
        return self._in_entries(x)

    def backward(self, right: Array) -> jax.Array:
        """Likewise for the transpose of L."""
        x, evens = self._in_blocks(right), []
        for _ in self._rounds:
            even, x = _halves(x)
            evens.append(even)
        x = solved(self._last.mT, x, lower=False)
        for one, even in zip(self._rounds[::-1], evens[::-1], strict=True):
            x = _interleaved(solved(one.root.mT, even - one.from_odd(x), lower=False), x)
        return self._in_entries(x)

    def transposed(self, right: Array) -> jax.Array:
        """The transpose of L itself, times each column."""
        x, evens = self._in_blocks(right), []
        for one in self._rounds:
            even, x = _halves(x)
            evens.append(times(one.root.mT, even) + one.from_odd(x))
        x = times(self._last.mT, x)
        for even in reversed(evens):
            x = _interleaved(even, x)
        return self._in_entries(x)

    def _in_blocks(self, columns: Array) -> jax.Array:
        band = self._band
        return _fitted(jnp.asarray(columns)[np.argsort(band.numbers)], band.blocks * band.width).reshape(
            band.blocks, band.width, -1
        )

    def _in_entries(self, blocks: jax.Array) -> jax.Array:
        return blocks.reshape(-1, blocks.shape[-1])[self._band.numbers]


class DenseCholesky:
    """The same, of a whole matrix."""

    def __init__(self, matrix: jax.Array) -> None:
        self._root = cholesky(matrix)
        self.log_determinant = jnp.log(diagonal(self._root)).sum()

    def forward(self, right: jax.Array) -> jax.Array:
        return solved(self._root, right, lower=True)

    def backward(self, right: Array) -> jax.Array:
        return solved(self._root.T, jnp.asarray(right), lower=False)

    def transposed(self, right: jax.Array) -> jax.Array:
        return self._root.T @ right


def times(left: jax.Array, right: jax.Array) -> jax.Array:
    """XLA is slow at many small `matmul`s."""
    return left @ right if left.shape[-1] > MOST_UNROLLED else (left[..., None] * right[..., None, :, :]).sum(-2)


def _fitted(blocks: jax.Array, count: int, shift: int = 0) -> jax.Array:
    """Moved along by `shift`, and then cut or filled with zeros."""
    return jax.lax.pad(blocks, 0.0, [(shift, count - len(blocks) - shift, 0), *[(0, 0, 0)] * (blocks.ndim - 1)])


def _halves(blocks: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jax.lax.slice_in_dim(blocks, 0, None, 2), jax.lax.slice_in_dim(blocks, 1, None, 2)


def _interleaved(even: jax.Array, odd: jax.Array) -> jax.Array:
    return jnp.stack([even, _fitted(odd, len(even))], 1).reshape(-1, *even.shape[1:])[: len(even) + len(odd)]


def _to_odd(ahead: jax.Array, behind: jax.Array, count: int) -> jax.Array:
    return ahead[:count] + _fitted(behind, count, -1)
