"""The Cholesky factor of a sparse positive definite matrix: rounds of unlinked unknowns, and then a dense corner.

One round takes all the levels of the largest factor, or one effect from each level if a level has several. Nested
factors are eliminated to the end, and crossed ones leave a corner.
"""

import math
from functools import cached_property, partial
from itertools import combinations_with_replacement, pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from ppl.errors import OptionError
from ppl.messages.wording import in_bytes
from ppl.structure.accelerator import DenseLinks, is_for_accelerator
from ppl.threads import ByRows, cut, each
from ppl.tracing.batches import free_memory

_LEAST_SHARE = 0.01  # of the unknowns; a round that would take fewer leaves them to the corner
_FEW = 50  # unknowns, for which the corner is quicker than another round
_FLOPS_PER_UPDATE = 400  # that BLAS does in the time of one indexed update
_BLOCK, _MOST_KEPT = 1 << 22, 1 << 25  # updates, or entries
_TILE = 256  # the side of a thread's share of a dense product
_LOWER = np.tri(_TILE, dtype=bool)
_CORNERS = 5  # that a search holds at once
_WIDEST_LOOKUP = 16  # entries of a row; with more, its variance takes a solve


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """range(start, start + count) for each, end to end."""
    return np.arange(counts.sum()) + np.repeat(starts - np.cumsum(counts) + counts, counts)


def fits_in_memory(corner: int) -> bool:
    return corner**2 <= _BLOCK or 8 * _CORNERS * corner**2 <= free_memory()


class _Updates(NamedTuple):
    """To eliminate an unknown changes the entry between each two of its links."""

    first: np.ndarray
    second: np.ndarray
    target: np.ndarray
    links: ByRows  # with a row for each of the unknowns


class Pattern:
    """Where the factor has entries. Of two linked unknowns, that of the lower `rank` is eliminated first.

    A matrix is one flat array: the links of the eliminated unknowns, their pivots, and the corner's lower triangle.
    """

    def __init__(self, rows: np.ndarray, columns: np.ndarray, rank: np.ndarray) -> None:
        self.size = size = len(rank)
        taken, (owners, others) = _rounds(rows, columns, rank)
        self.sparse = sparse = sum(map(len, taken))
        self.corner = corner = size - sparse
        if not fits_in_memory(corner):
            raise OptionError(
                f"To integrate the effects out takes a dense matrix over {corner:,} of them, since they are crossed or "
                f"linked to each other. That needs {in_bytes(8 * _CORNERS * corner**2)}, and {in_bytes(free_memory())} "
                "of memory is free. Leave out a crossed factor, or use ppl.sample."
            )
        self.order = np.append(first := np.concatenate([np.zeros(0, int), *taken]), np.delete(np.arange(size), first))
        self.numbers = np.argsort(self.order)
        self._keys = np.sort(self.numbers[owners] * size + self.numbers[others])
        self.owners, self.others = np.divmod(self._keys, max(size, 1))
        self.starts, self.links = np.searchsorted(self.owners, np.arange(sparse + 1)), len(self._keys)
        self.length = self.links + sparse + corner**2
        self.diagonal = self.places(np.arange(size), np.arange(size))
        counts, self.in_corner = self.starts[self.owners + 1] - np.arange(self.links), self.others >= sparse
        self.is_dense = bool(_FLOPS_PER_UPDATE * counts[self.in_corner].sum() > sparse * corner**2 > 0)
        self._counts = counts * ~self.in_corner if self.is_dense else counts
        work = np.append(0, np.cumsum(self._counts))[self.starts]
        ends = [np.cumsum([0, *map(len, taken)]), np.searchsorted(work, np.arange(0, work[-1], _BLOCK))]
        self.rounds = list(pairwise(np.unique(np.concatenate(ends)).tolist()))
        self._kept: dict[int, _Updates] | None = {} if work[-1] <= _MOST_KEPT else None
        self.accelerated: DenseLinks | None = None
        if self.is_dense and is_for_accelerator(sparse, corner):
            places, (own, at) = sparse * corner + np.arange(self.links), self.dense_links(slice(0, sparse))
            places[own] = at
            self.accelerated = DenseLinks(places, sparse, corner)

    def places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """In the flat array; -1 for an entry that is not stored."""
        return self._places(self.numbers[rows], self.numbers[columns])

    def _places(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        low, high = np.minimum(one, other), np.maximum(one, other)
        places = self.links + self.sparse + (low - self.sparse) * self.corner + high - self.sparse
        is_sparse = low < self.sparse
        low, high = low[is_sparse], high[is_sparse]
        found = np.searchsorted(self._keys, keys := low * self.size + high)
        found[np.append(self._keys, -1)[found] != keys] = -1
        places[is_sparse] = np.where(low == high, self.links + low, found)
        return places

    def updates(self, start: int, stop: int) -> _Updates:
        """Of a round. Those within the corner are left to BLAS if it `is_dense`."""
        kept = {} if self._kept is None else self._kept
        if start not in kept:
            links, starts = np.arange(self.starts[start], self.starts[stop]), self.starts[start : stop + 1]
            first, second = np.repeat(links, self._counts[links]), ranges(links, self._counts[links])
            arrays = np.ones(len(links), bool), self.others[starts[0] : starts[-1]], starts - starts[0]
            matrix = ByRows(sp.csr_array(arrays, (stop - start, self.size)))
            kept[start] = _Updates(first, second, self._places(self.others[first], self.others[second]), matrix)
        return kept[start]

    def dense_links(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """Those from these unknowns to the corner, and their places in a dense matrix with a row for each."""
        own = self.starts[rows.start] + np.flatnonzero(self.in_corner[self.starts[rows.start] : self.starts[rows.stop]])
        return own, (self.owners[own] - rows.start) * self.corner + self.others[own] - self.sparse

    @cached_property
    def dense_rows(self) -> list[slice]:
        """The unknowns whose updates of the corner are left to BLAS, in blocks."""
        return cut(0, self.sparse, max(_TILE, _MOST_KEPT // self.corner)) if self.is_dense else []

    def dense(self, links: np.ndarray, rows: slice, scales: np.ndarray | None = None) -> np.ndarray:
        """That matrix, with each row times its scale."""
        block = np.zeros((rows.stop - rows.start, self.corner))

        def fill(part: slice) -> None:
            own, at = self.dense_links(part)
            values = links[own] if scales is None else links[own] * scales[self.owners[own]]
            block[part.start - rows.start :].reshape(-1)[at] = values

        each(fill, cut(rows.start, rows.stop, _TILE))
        return block

    def times(self, flat: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """A flat matrix, times each column."""
        links = sp.csr_array((flat[: self.links], (self.owners, self.others)), (self.size,) * 2)
        x, corner = vectors[self.order], np.tril(self.corner_of(flat), -1)
        found = links @ x + links.T @ x + flat[self.diagonal[self.order], None] * x
        found[self.sparse :] += corner @ x[self.sparse :] + corner.T @ x[self.sparse :]
        return found[self.numbers]

    def add_product(self, flat: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
        """left @ right.T, which is symmetric."""
        left, right = left[self.order], right[self.order]
        rows, columns = (np.append(one, np.arange(self.sparse)) for one in (self.owners, self.others))
        self.corner_of(flat)[:] += left[self.sparse :] @ right[self.sparse :].T
        for ours, theirs in zip(left.T, right.T, strict=True):
            flat[: len(rows)] += ours[rows] * theirs[columns]

    def corner_of(self, flat: np.ndarray) -> np.ndarray:
        """A view, in LAPACK's order."""
        return flat[self.links + self.sparse :].reshape(self.corner, self.corner).T


def _rounds(rows: np.ndarray, columns: np.ndarray, rank: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """The unknowns of each round, and all their links. No fill is worked out for one that is bound for the corner."""
    size, rounds, links = len(rank), list[np.ndarray](), [np.zeros((2, 0), int)]
    if size <= _FEW:
        return rounds, links[0]
    graph = sp.csr_array((np.ones(len(rows), bool), (rows, columns)), (size, size))
    graph = graph + graph.T + sp.eye_array(size, dtype=bool)
    (is_open, is_left), generator = np.ones((2, size), bool), np.random.default_rng(0)
    while is_left.sum() > _FEW and (candidates := np.flatnonzero(is_open)).size:
        keys, priority = [generator.random(len(candidates)), np.diff(graph.indptr)[candidates]], np.zeros(size, int)
        priority[candidates[np.lexsort([*keys, rank[candidates]])]] = np.arange(len(candidates))  # fewest links first
        least = np.minimum.reduceat(np.where(is_open, priority, size)[graph.indices], graph.indptr[candidates])
        if len(taken := candidates[least == priority[candidates]]) < _LEAST_SHARE * is_left.sum():
            break
        is_open[taken] = is_left[taken] = False
        own = _columns_kept(graph[taken], is_left)
        rounds.append(taken)
        links.append(np.array([np.repeat(taken, np.diff(own.indptr)), own.indices]))
        is_open &= own.T @ (np.diff(own.indptr) - 1.0) <= is_left.sum() / 4
        kept = _columns_kept(sp.diags_array(is_open, dtype=bool) @ graph, is_left)
        graph = (kept + _columns_kept(own, is_open).T.tocsr() @ own).tocsr()
    return rounds, np.hstack(links)


def _columns_kept(graph: sp.csr_array, is_kept: np.ndarray) -> sp.csr_array:
    kept = sp.csr_array((is_kept[graph.indices], graph.indices.copy(), graph.indptr.copy()), graph.shape)
    kept.eliminate_zeros()
    return kept


class Cholesky:
    """Of a flat matrix, which it overwrites. Raises `LinAlgError` if that is not positive definite."""

    def __init__(self, pattern: Pattern, flat: np.ndarray) -> None:
        self.pattern, self._ratios, starts = pattern, np.empty(pattern.links), pattern.starts
        self._diagonal = flat[pattern.diagonal]
        self._pivots, self._steps = flat[pattern.links :][: pattern.sparse], list[tuple[slice, ByRows]]()
        for start, stop in pattern.rounds:
            if not (self._pivots[start:stop] > 0).all():
                raise np.linalg.LinAlgError
            own, (first, second, target, links) = slice(starts[start], starts[stop]), pattern.updates(start, stop)
            np.divide(flat[own], self._pivots[start:stop].repeat(np.diff(starts[start : stop + 1])), self._ratios[own])
            np.subtract.at(flat, target, self._ratios[first] * flat[second])
            if own.start < own.stop:
                self._steps.append((slice(start, stop), links.refilled(self._ratios[own])))
        corner, failed = pattern.corner_of(flat), False
        if pattern.accelerated:
            corner = pattern.accelerated.factor(self._ratios, self._pivots, corner)
        elif pattern.corner:
            for rows in pattern.dense_rows:
                block = pattern.dense(self._ratios, rows, np.sqrt(self._pivots))
                _subtract_product(corner, block, block)
            corner, failed = lapack.dpotrf(corner, lower=True, overwrite_a=True, clean=False)
        self._corner, logs = corner, np.nan if failed else np.log(corner.diagonal()).sum()
        self.log_determinant = float(np.log(self._pivots).sum() + 2 * logs)
        if not math.isfinite(self.log_determinant):
            raise np.linalg.LinAlgError

    @staticmethod
    def of(half: sp.coo_array, rank: np.ndarray) -> "Cholesky":
        """Of half + half.T."""
        pattern = Pattern(half.row, half.col, rank)
        flat = np.bincount(pattern.places(half.row, half.col), half.data, pattern.length)
        flat[pattern.diagonal] *= 2
        return Cholesky(pattern, flat)

    @property
    def rounding(self) -> float:
        """About the log determinant's error from the rounding of the matrix's entries: eps / 4 each, on average."""
        return float(self._diagonal @ self.inverse[self.pattern.diagonal]) * math.ulp(1) / 4

    def solve(self, right: np.ndarray) -> np.ndarray:
        """For a vector, or for each column of a matrix."""
        x, sparse = right[self.pattern.order], self.pattern.sparse
        for own, ratios in self._steps:
            x -= ratios.sums(x[own])
        x.T[..., :sparse] /= self._pivots
        if (last := x[sparse:]).size:
            last[:] = lapack.dtrtrs(self._corner, last, lower=True)[0]
        return self._substituted(x)

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        """From the normal distribution that has this precision."""
        x = generator.standard_normal(self.pattern.size)
        x[: self.pattern.sparse] /= np.sqrt(self._pivots)
        return self._substituted(x)

    def _substituted(self, x: np.ndarray) -> np.ndarray:
        if (last := x[self.pattern.sparse :]).size:
            last[:] = lapack.dtrtrs(self._corner, last, lower=True, trans=1)[0]
        for own, ratios in reversed(self._steps):
            x[own] -= ratios.times(x)
        return x[self.pattern.numbers]

    @cached_property
    def inverse(self) -> np.ndarray:
        """A flat matrix: the entries that the pattern has."""
        pattern, ratios, flat = self.pattern, self._ratios, np.zeros(self.pattern.length)
        if pattern.accelerated:
            flat[: pattern.links], pattern.corner_of(flat).T[:] = pattern.accelerated.inverse(ratios, self._corner)
        elif pattern.corner:
            (corner := pattern.corner_of(flat))[:] = self._corner
            lapack.dpotri(corner, lower=True, overwrite_c=True)
        return self._takahashi(flat, 1 / self._pivots, (ratios, flat))

    def inverse_move(self, move: np.ndarray) -> np.ndarray:
        """The derivative of `inverse` along a flat move of the matrix, which it overwrites."""
        pattern, ratios, of_ratios = self.pattern, self._ratios, np.empty(self.pattern.links)
        pivots, of_pivots = self._pivots[pattern.owners], move[pattern.links :][: pattern.sparse]
        for start, stop in pattern.rounds:
            own, (first, second, target, _) = slice(*pattern.starts[[start, stop]]), pattern.updates(start, stop)
            of_ratios[own] = move[own] - ratios[own] * of_pivots[pattern.owners[own]]  # as yet times the pivots
            np.subtract.at(move, target, of_ratios[first] * ratios[second] + ratios[first] * move[second])
        halves = (of_ratios + move[: pattern.links]) / 2  # the corner loses their product with the ratios, twice
        of_ratios /= pivots
        diagonal, corner = -of_pivots / self._pivots**2, pattern.corner_of(move)
        move[: pattern.links] = 0
        if pattern.accelerated:
            found = pattern.accelerated.moved(ratios, of_ratios, halves, corner, self._corner)
            move[: pattern.links], corner.T[:] = found
        elif pattern.corner:
            for rows in pattern.dense_rows:
                left, right = (pattern.dense(values, rows) for values in (halves, ratios))
                _subtract_product(corner, left, right)
                _subtract_product(corner, right, left)
            # Products with the inverse itself would cancel, and lose twice the digits that a stiff matrix does.
            _congruence(self._inverse_root, corner, is_lower=True)
            _congruence(self._inverse_root.T, corner, is_lower=False)
            corner *= -1
        return self._takahashi(move, diagonal, (ratios, move), (of_ratios, self.inverse))

    @cached_property
    def _inverse_root(self) -> np.ndarray:
        return np.tril(lapack.dtrtri(self._corner, lower=True)[0])

    def _takahashi(self, flat: np.ndarray, diagonal: np.ndarray, *parts: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """The recursion from the corner outwards. It sums products of ratios and an inverse, as a derivative needs."""
        pattern = self.pattern

        def through_corner(rows: slice) -> None:
            own, at = pattern.dense_links(rows)
            for ratios, inverse in parts:
                flat[own] -= (pattern.dense(ratios, rows) @ pattern.corner_of(inverse).T).reshape(-1)[at]

        if pattern.is_dense and not pattern.accelerated:
            _mirror(pattern.corner_of(flat))
            each(through_corner, cut(0, pattern.sparse, _TILE))
        for start, stop in reversed(pattern.rounds):
            own, (first, second, target, _) = slice(*pattern.starts[[start, stop]]), pattern.updates(start, stop)
            for ratios, inverse in parts:
                between = inverse[target]
                np.subtract.at(flat, second, ratios[first] * between)
                between[first == second] = 0
                np.subtract.at(flat, first, ratios[second] * between)
            through = np.bincount(
                pattern.owners[own], sum(ratios[own] * inverse[own] for ratios, inverse in parts), stop
            )
            flat[pattern.links + start : pattern.links + stop] = diagonal[start:stop] - through[start:]
        return flat

    def variances(self, loadings: sp.csr_array) -> np.ndarray:
        """Of each entry of `loadings @ x`, where x has this precision."""
        counts = np.diff(loadings.indptr)
        takes_solve = counts > _WIDEST_LOOKUP
        rows = np.repeat(np.arange(len(counts)), counts)
        repeats = (counts * ~takes_solve)[rows]
        first, second = np.repeat(np.arange(loadings.nnz), repeats), ranges(loadings.indptr[rows], repeats)
        places = self.pattern.places(loadings.indices[first], loadings.indices[second])
        products = loadings.data[first] * loadings.data[second] * self.inverse[places]
        variances = np.bincount(rows[first], products, len(counts)).astype(float)
        takes_solve[rows[first][places < 0]] = True
        others = np.flatnonzero(takes_solve)
        for start in range(0, len(others), step := max(1, _BLOCK // max(self.pattern.size, 1))):
            block = loadings[others[start : start + step]].toarray().T
            variances[others[start : start + step]] = (block * self.solve(block)).sum(0)
        return variances


def _subtract_product(corner: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """left.T @ right, from the lower triangle."""

    def subtract(tile: tuple[slice, slice]) -> None:
        corner.T[tile] -= left[:, tile[0]].T @ right[:, tile[1]]

    each(subtract, combinations_with_replacement(cut(0, len(corner), _TILE), 2))


def _mirror(corner: np.ndarray) -> None:
    """Copy the lower triangle to the upper."""
    for rows in cut(0, len(corner), _TILE):
        corner[rows, rows.stop :], own = corner[rows.stop :, rows].T, corner[rows, rows]
        np.copyto(own.T, own, where=_LOWER[: len(own), : len(own)])


def _congruence(triangle: np.ndarray, matrix: np.ndarray, is_lower: bool) -> None:
    """triangle @ matrix @ triangle.T, in place of a symmetric matrix's lower triangle."""
    _mirror(matrix)
    size, half = len(matrix), np.empty(matrix.shape)

    def multiply(right: np.ndarray, product: np.ndarray, rows: slice) -> None:
        inner = slice(rows.stop) if is_lower else slice(rows.start, size)
        columns = slice(None if product is half else rows.start, size)
        np.matmul(triangle[rows, inner], right[inner, columns], out=product[rows, columns])

    for right, product in ((matrix.T, half), (half.T, matrix.T)):
        each(partial(multiply, right, product), cut(0, size, _TILE))
