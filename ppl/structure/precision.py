"""The precision of the standardised effects given the data, H = Λ'Z'WZΛ + Q, and its derivatives."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import combinations_with_replacement
from operator import iadd

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ppl.structure.cholesky import Cholesky, Pattern
from ppl.structure.constrained import ConstrainedCholesky, Constraints
from ppl.structure.fields.term import FieldTerm
from ppl.structure.priors import Prior, is_linked
from ppl.structure.terms import DesignBlock, Term
from ppl.threads import Result, in_threads, is_large, row_blocks

Arrays = Sequence[np.ndarray]


class _Pair:
    """The pairs of levels that two blocks have in a part of the rows. Its arrays are (left width, pairs, right width).

    H is M + M' and the prior, where M sums each pair's `share` of Λ'Z'WZΛ.
    """

    places: np.ndarray  # in the factor's flat matrices

    def __init__(self, part: slice, left: DesignBlock, right: DesignBlock, terms: Sequence[Term]) -> None:
        self.left, self.right, self.share = left, right, 0.5 if left is right else 1.0
        is_present = (left.codes[part] >= 0) & (right.codes[part] >= 0)
        rows = part if is_present.all() else part.start + np.flatnonzero(is_present)
        self.in_weights, self._values = (left.predictor, right.predictor, rows), (left.values[rows], right.values[rows])
        first, second = terms[left.term], terms[right.term]
        self._codes, levels = pd.factorize(left.codes[rows].astype(np.int64) * second.levels + right.codes[rows])
        self._count = len(levels)
        ours = first.of(np.arange(first.place.stop))[levels // second.levels]
        theirs = second.of(np.arange(second.place.stop))[levels % second.levels]
        self.entries = np.broadcast_arrays(ours.T[:, :, None], theirs)

    def sums(self, weights: np.ndarray) -> np.ndarray:
        (left, right), weights = self._values, self.share * weights[self.in_weights]
        if self._count == 1:
            return ((left.T * weights) @ right)[:, None]
        if right.shape[1] <= 2:  # for which a sparse product does not repay its making
            sums = [[np.bincount(self._codes, own * one, self._count) for one in left.T] for own in right.T * weights]
            return np.ascontiguousarray(np.array(sums).transpose(1, 2, 0))
        starts, shape = np.arange(len(weights) + 1), (self._count, len(weights))
        return np.array([sp.csc_array((weights * one, self._codes, starts), shape) @ right for one in left.T])

    def forms(self, matrices: np.ndarray) -> np.ndarray:
        """For each row, left @ its pair's matrix @ right."""
        left, right = self._values
        if self._count == 1:
            return np.einsum("nj,nj->n", left @ matrices[:, 0], right)
        taken = (matrix.take(self._codes, axis=0) for matrix in matrices)
        return reduce(iadd, (one * np.einsum("nj,nj->n", own, right) for one, own in zip(left.T, taken, strict=True)))


def _between(left: np.ndarray, blocks: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left @ block @ right, for each pair."""
    if left.size == right.size == 1:  # BLAS takes several times as long over this
        return blocks * (left * right).item()
    return left.dot(blocks.reshape(-1, len(right)).dot(right).reshape(len(blocks), -1)).reshape(blocks.shape)


class Precision:
    """W has a row and a column for each predictor that has effects, and then an axis for the rows of data."""

    def __init__(self, terms: Sequence[Term], blocks: Sequence[DesignBlock]) -> None:
        self._terms, self._are_large = terms, any(is_large(block.values) for block in blocks)
        count, twos = len(blocks[0].codes) if blocks else 0, combinations_with_replacement(blocks, 2)
        self._shape_of_weights = (*[1 + max((block.predictor for block in blocks), default=-1)] * 2, count)
        parts = [(rows, *two) for two in twos for rows in row_blocks(count, count)]
        pairs = in_threads(lambda part: _Pair(*part, terms), parts, self._are_large)
        self._pairs = [pair for pair in pairs if pair.entries[0].size]
        sizes = [term.entries.size for term in terms]
        within = [term.of(np.arange(term.place.stop)) for term in terms]
        own = [np.broadcast_arrays(entries[:, :, None], entries[:, None]) for entries in within]
        prior = Prior(terms)
        linked = [*own, *(pair.entries for pair in self._pairs), *prior.pairs]
        rows, columns = (np.concatenate([np.zeros(0, int), *(two[i].ravel() for two in linked)]) for i in (0, 1))
        rank = np.argsort(np.argsort([-term.entries.size * (term.levels > 1) for term in terms], kind="stable"))
        self._pattern = pattern = Pattern(rows, columns, np.repeat(rank, sizes))
        self.is_flat = np.repeat([term.is_flat for term in terms], sizes)
        self._of_fields = {
            term.place.start: pattern.places(*two) for term, two in zip(prior.fields, prior.pairs, strict=True)
        }
        self.constraints = _constraints(prior.fields, sum(sizes))
        self._own = [pattern.places(*entries) for entries in own]
        for pair, places in zip(self._pairs, self._each(lambda pair: pattern.places(*pair.entries)), strict=True):
            pair.places = places

    def _each(self, function: Callable[..., Result], *others: Arrays) -> Iterator[Result]:
        """Of each pair, and its entry in each of `others`."""
        return in_threads(lambda own: function(*own), zip(self._pairs, *others, strict=True), self._are_large)

    def crossproducts(self, weights: np.ndarray) -> list[np.ndarray]:
        """Z'WZ."""
        return list(self._each(lambda pair: pair.sums(weights)))

    def flat(self, of_fields: Arrays, *parts: tuple[Arrays, Arrays, Arrays]) -> np.ndarray:
        """The fields' Q, and the sum of left' Z'WZ right. Several parts make a derivative, by the product rule."""
        flat = np.zeros(self._pattern.length)
        for i, pair in enumerate(self._pairs):
            each = (_between(left[pair.left.term].T, sums[i], right[pair.right.term]) for left, sums, right in parts)
            np.add.at(flat, pair.places.ravel(), reduce(iadd, each).ravel())
        for places, products in zip(self._of_fields.values(), of_fields, strict=True):
            np.add.at(flat, places, products / 2)
        flat[self._pattern.diagonal] *= 2
        return flat

    def factor(self, crossproducts: Arrays, roots: Arrays, prior: Prior) -> Cholesky:
        flat, diagonal = self.flat(prior.products, (roots, crossproducts, roots)), self._pattern.diagonal
        flat[diagonal] += prior.diagonal
        if not self.constraints:
            return Cholesky(self._pattern, flat)
        flat[diagonal[self.constraints.pins]] += 1
        return ConstrainedCholesky(Cholesky(self._pattern, flat), self.constraints)

    def half(self, crossproducts: Arrays, roots: Arrays, prior: Prior | None) -> sp.coo_array:
        """The M for which M + M' is Λ'Z'WZΛ, with the prior or without. Its entries are not sorted, which is slow."""
        size = len(self.is_flat)
        parts = [(prior.diagonal / 2 if prior else np.zeros(size), *[np.arange(size)] * 2)]
        parts += [(own / 2, *two) for own, two in zip(prior.products, prior.pairs, strict=True)] if prior else []
        for pair, sums in zip(self._pairs, crossproducts, strict=True):
            scaled = _between(roots[pair.left.term].T, sums, roots[pair.right.term])
            parts.append((scaled.ravel(), *(own.ravel() for own in pair.entries)))
        values, *entries = map(np.concatenate, zip(*parts, strict=True))
        return sp.coo_array((values, [own.astype(np.int32) for own in entries]), (size, size))

    def root_slopes(self, crossproducts: Arrays, roots: Arrays, whole: np.ndarray) -> list[np.ndarray]:
        """Of half the log determinant, with W held, from H's inverse. No root is inverted, so one may be singular."""
        slopes = [np.zeros(root.shape) for root in roots]

        def both(pair: _Pair, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            inverse, left, right = whole[pair.places], roots[pair.left.term], roots[pair.right.term]
            ours = sums.reshape(-1, len(right)).dot(right).reshape(len(left), -1)
            theirs = left.T.dot(sums.reshape(len(left), -1)).reshape(-1, len(right))
            return ours.dot(inverse.reshape(ours.shape).T), theirs.T.dot(inverse.reshape(theirs.shape))

        for pair, (left, right) in zip(self._pairs, self._each(both, crossproducts), strict=True):
            slopes[pair.left.term] += left
            slopes[pair.right.term] += right
        return slopes

    def leverages(self, *parts: tuple[Arrays, np.ndarray, Arrays]) -> np.ndarray:
        """The slopes of half the log determinant in W, from the roots, H's inverse and the roots again."""
        total = np.zeros(self._shape_of_weights)

        def forms(pair: _Pair) -> np.ndarray:
            each = (
                _between(left[pair.left.term], inverse[pair.places], pair.share * right[pair.right.term].T)
                for left, inverse, right in parts
            )
            return pair.forms(reduce(iadd, each))

        for pair, own in zip(self._pairs, self._each(forms), strict=True):
            total[pair.in_weights] += own
        return total

    def shrinkages(self, prior: Prior, factor: Cholesky) -> list[np.ndarray]:
        """For each level of each term, how much of its prior covariance the data remove. Linked levels count as one."""
        products, found = dict(zip(prior.fields, prior.products, strict=True)), []
        for term, places in zip(prior.terms, self._own, strict=True):
            if is_linked(term):
                found.append(np.full((1, 1, 1), term.field.rank - products[term] @ self.at_field(term, factor.inverse)))
            else:
                found.append(np.eye(term.width) - factor.inverse[places])
        return found

    def at_field(self, term: FieldTerm, flat: np.ndarray) -> np.ndarray:
        """Where a linked term's Q has entries."""
        return flat[self._of_fields[term.place.start]]


def _constraints(fields: Sequence[FieldTerm], size: int) -> Constraints | None:
    if not (nulls := [(term.place, term.field.null) for term in fields if term.field.null]):
        return None
    matrix = sp.vstack([null.matrix @ sp.eye_array(own.stop - own.start, size, k=own.start) for own, null in nulls])
    found = Constraints(sp.csr_array(matrix), np.concatenate([own.start + null.anchors.ravel() for own, null in nulls]))
    found.require_room()
    return found
