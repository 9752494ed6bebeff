"""The precision of the standardised effects given the data, H = Λ'Z'WZΛ + I, and its derivatives."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ppl.structure.cholesky import Cholesky, Pattern
from ppl.structure.terms import DesignBlock, Term
from ppl.threads import each, in_threads, is_large, row_blocks

Arrays = Sequence[np.ndarray]


class _Pair:
    """The pairs of levels that two blocks have in a row. Its arrays are (left width, pairs, right width).

    H is M + M' and the prior, where M sums each pair's `share` of Λ'Z'WZΛ.
    """

    places: np.ndarray  # in the factor's flat matrices

    def __init__(self, left: DesignBlock, right: DesignBlock, terms: Sequence[Term]) -> None:
        self.left, self.right, self.share = left, right, 0.5 if left is right else 1.0
        is_present = (left.codes >= 0) & (right.codes >= 0)
        self._rows = rows = slice(None) if is_present.all() else np.flatnonzero(is_present)
        self._values = left.values[rows], right.values[rows]
        first, second = terms[left.term], terms[right.term]
        self._codes, levels = pd.factorize(left.codes[rows].astype(np.int64) * second.levels + right.codes[rows])
        self._count, self._starts = len(levels), np.arange(len(self._codes) + 1)
        ours = first.of(np.arange(first.place.stop))[levels // second.levels]
        theirs = second.of(np.arange(second.place.stop))[levels % second.levels]
        self.entries = np.broadcast_arrays(ours.T[:, :, None], theirs)

    def sums(self, weights: np.ndarray) -> np.ndarray:
        (left, right), weights = self._values, weights[self._rows]
        if self._count == 1:
            return ((left.T * weights) @ right)[:, None]
        if right.shape[1] == 1:
            weighted = weights * right[:, 0]
            return np.array([np.bincount(self._codes, weighted * one, self._count) for one in left.T])[..., None]
        shape = self._count, len(weights)
        return np.array([sp.csc_array((weights * one, self._codes, self._starts), shape) @ right for one in left.T])

    def add_forms(self, matrices: np.ndarray, total: np.ndarray) -> None:
        """For each row, left @ its pair's matrix @ right."""

        def add(part: slice) -> None:
            left, right = (values[part] for values in self._values)
            rows = part if isinstance(self._rows, slice) else self._rows[part]
            if self._count == 1:
                total[rows] += np.einsum("nj,nj->n", left @ matrices[:, 0], right)
                return
            for one, matrix in zip(left.T, matrices, strict=True):
                total[rows] += one * np.einsum("nj,nj->n", matrix.take(self._codes[part], axis=0), right)

        each(add, row_blocks(len(self._codes), self._values[1].size))


def _between(left: np.ndarray, blocks: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left @ block @ right, for each pair."""
    if left.size == right.size == 1:  # BLAS takes several times as long over this
        return blocks * (left * right).item()
    partly = np.dot(blocks.reshape(-1, len(right)), right)
    return np.dot(left, partly.reshape(len(blocks), -1)).reshape(blocks.shape)


class Precision:
    """W has a row and a column for each predictor that has effects, and then an axis for the rows of data."""

    def __init__(self, terms: Sequence[Term], blocks: Sequence[DesignBlock]) -> None:
        self._terms, self._are_large = terms, any(is_large(block.values) for block in blocks)
        twos = combinations_with_replacement(blocks, 2)
        self._pairs = list(in_threads(lambda two: _Pair(*two, terms), twos, self._are_large))
        sizes = [term.entries.size for term in terms]
        within = [term.of(np.arange(term.place.stop)) for term in terms]
        own = [np.broadcast_arrays(entries[:, :, None], entries[:, None]) for entries in within]
        linked = [*own, *(pair.entries for pair in self._pairs)]
        rows, columns = (np.concatenate([np.zeros(0, int), *(two[i].ravel() for two in linked)]) for i in (0, 1))
        rank = np.argsort(np.argsort([-term.entries.size * (term.levels > 1) for term in terms], kind="stable"))
        self._pattern = pattern = Pattern(rows, columns, np.repeat(rank, sizes))
        self.prior = np.repeat([float(not term.is_flat) for term in terms], sizes)
        self._own = [pattern.places(*entries) for entries in own]
        for pair in self._pairs:
            pair.places = pattern.places(*pair.entries)

    def crossproducts(self, weights: np.ndarray) -> list[np.ndarray]:
        """Z'WZ."""

        def sums(pair: _Pair) -> np.ndarray:
            return pair.share * pair.sums(weights[pair.left.predictor, pair.right.predictor])

        return list(in_threads(sums, self._pairs, self._are_large))

    def factor(self, crossproducts: Arrays, roots: Arrays) -> Cholesky:
        flat, diagonal = np.zeros(self._pattern.length), self._pattern.diagonal
        for pair, sums in zip(self._pairs, crossproducts, strict=True):
            scaled = _between(roots[pair.left.term].T, sums, roots[pair.right.term])
            np.add.at(flat, pair.places.ravel(), scaled.ravel())
        flat[diagonal] = 2 * flat[diagonal] + self.prior
        return Cholesky(self._pattern, flat)

    def root_slopes(self, crossproducts: Arrays, roots: Arrays, factor: Cholesky) -> list[np.ndarray]:
        """Of half the log determinant, with W held. No root is inverted, so one may be singular."""
        slopes = [np.zeros_like(root) for root in roots]
        for pair, sums in zip(self._pairs, crossproducts, strict=True):
            left, right, inverse = pair.left.term, pair.right.term, factor.inverse[pair.places]
            (width, _, other_width) = sums.shape
            ours, theirs = (
                _between(np.eye(width), sums, roots[right]),
                _between(roots[left].T, sums, np.eye(other_width)),
            )
            slopes[left] += ours.reshape(width, -1) @ inverse.reshape(width, -1).T
            slopes[right] += theirs.reshape(-1, other_width).T @ inverse.reshape(-1, other_width)
        return slopes

    def leverages(self, roots: Arrays, factor: Cholesky, shape: tuple[int, ...]) -> np.ndarray:
        """The slopes of half the log determinant in W."""
        total = np.zeros(shape)
        for pair in self._pairs:
            left, right = pair.left, pair.right
            inverse = _between(roots[left.term], factor.inverse[pair.places], pair.share * roots[right.term].T)
            pair.add_forms(inverse, total[left.predictor, right.predictor])
        return total

    def shrinkages(self, factor: Cholesky) -> list[np.ndarray]:
        """For each level of each term, how much of its prior covariance the data remove."""
        return [np.eye(places.shape[1]) - factor.inverse[places] for places in self._own]
