"""Minus the Hessian among the effects, as a sparse matrix, and its derivative: both from differences of gradients."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import scipy.sparse as sp

from ppl.errors import OptionError
from ppl.inference.marginal import elimination
from ppl.inference.marginal.links import colouring, find_links

MOST_IN_CORNER = 5000
_FINDING_STEP, _LEAST_CHANGE = 1e-2, 1e-10  # in standard deviations, as are all steps here
_FEW_LINKS = 8  # per row; with more, it pays to try whether a block has only changed by a factor

Slopes = Callable[[np.ndarray], np.ndarray]  # a move of the effects -> the whole gradient there


class _Block:
    """The entries between the effects of one site and those of a site no larger. One move measures many columns."""

    def __init__(self, rows: slice, columns: slice, entries: sp.csr_array) -> None:
        self.rows, self.columns, self.entries = rows, columns, entries
        # With a normal likelihood every link is proportional to one precision, so a single move gives them all.
        self.is_rigid = rows != columns and np.diff(entries.indptr).max() > _FEW_LINKS
        self._signs = np.random.default_rng(0).choice([-1.0, 1.0], entries.shape[1])
        self.row_of, self.column_of = entries.tocoo().coords

    @cached_property
    def _colours(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The columns that move together, and their entries."""
        colours = colouring(
            sp.csr_array((np.ones(self.entries.nnz), (self.row_of, self.column_of)), self.entries.shape)
        )
        of_entries = colours[self.column_of]
        return [(colours == colour, np.flatnonzero(of_entries == colour)) for colour in np.unique(of_entries)]

    def measure(self, product: Callable[[np.ndarray], np.ndarray], steps: np.ndarray) -> sp.csr_array:
        own, values = steps[self.columns], np.zeros(self.entries.nnz)
        if self.is_rigid:
            found, expected = product(self._signs * own), self.entries @ (self._signs * own)
            factor = found @ expected / (expected @ expected)
            self.is_rigid = np.linalg.norm(found - factor * expected) <= 1e-7 * np.linalg.norm(found)
            values = factor * self.entries.data
        for moved, entries in () if self.is_rigid else self._colours:
            values[entries] = product(moved * own)[self.row_of[entries]] / own[self.column_of[entries]]
        return sp.csr_array((values, self.entries.indices, self.entries.indptr), self.entries.shape)

    def as_products(self, inverse: Any, steps: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Pairs of vectors, for which the sum of left @ block @ right is the sum of block * inverse."""
        own, weights = steps[self.columns], inverse[self.rows.start + self.row_of, self.columns.start + self.column_of]
        if self.is_rigid:
            expected = self.entries @ (self._signs * own)
            yield expected * (weights @ self.entries.data) / (expected @ expected), self._signs * own
        for moved, entries in () if self.is_rigid else self._colours:
            left = np.zeros(self.entries.shape[0])
            left[self.row_of[entries]] = weights[entries] / own[self.column_of[entries]]
            yield left, moved * own


class Hessian:
    """`effects` gives their places in the whole vector, and `sites` each site's part of them, the largest first."""

    def __init__(self, effects: np.ndarray, sites: dict[str, slice], slopes: Slopes, scale: np.ndarray) -> None:
        self._effects, self._blocks = effects, []
        at_rest = slopes(np.zeros(len(effects)))
        for (name, rows), (_, columns) in combinations_with_replacement(sites.items(), 2):

            def response(weights: np.ndarray, rows: slice = rows, columns: slice = columns) -> np.ndarray:
                moved = slopes(self._spread(_FINDING_STEP * weights * scale[columns], columns))
                change = at_rest[effects[rows]] - moved[effects[rows]]
                return np.where(np.abs(change * scale[rows]) > _LEAST_CHANGE, change / _FINDING_STEP, 0)

            size = columns.stop - columns.start
            if (links := find_links(response, size, may_be_dense=size <= MOST_IN_CORNER)) is None:
                raise _too_entangled(name)
            links = links.multiply(1 / scale[columns]).tocsr()
            if rows == columns:
                links = abs(links) + abs(links.T) + sp.eye_array(size)
            self._blocks += [_Block(rows, columns, links.tocsr())] if links.nnz else []
        sizes = [site.stop - site.start for site in sites.values()]
        priority = np.random.default_rng(0).permutation(len(effects)) - len(effects) * np.repeat(
            range(len(sizes)), sizes
        )
        self.rounds = elimination.plan(self._joined([abs(block.entries) for block in self._blocks]), priority)
        if (len(self.rounds[-1].left) if self.rounds else len(effects)) > MOST_IN_CORNER:
            raise _too_entangled(next(iter(sites)))

    def measure(self, slopes: Slopes, steps: np.ndarray) -> sp.csr_array:
        def measured(block: _Block) -> sp.csr_array:
            rows = self._effects[block.rows]
            return block.measure(lambda move: product(slopes, self._spread(move, block.columns))[rows], steps)

        return self._joined(list(map(measured, self._blocks)))

    def slope_of_log_determinant(self, slopes: Slopes, steps: np.ndarray, inverse: Any) -> np.ndarray:
        """With respect to the whole vector: that of the sum of Hessian * inverse, with the inverse held fixed."""
        total: Any = 0.0
        for block in self._blocks:
            for left, right in block.as_products(inverse, steps):
                if length := np.abs(left / steps[block.rows]).max():
                    along, across = self._spread(left / length, block.rows), self._spread(right, block.columns)
                    bend = (
                        slopes(along + across)
                        + slopes(-along - across)
                        - slopes(along - across)
                        - slopes(across - along)
                    )
                    total -= bend / 4 * length * (1 if block.rows == block.columns else 2)
        return total

    def _spread(self, part: np.ndarray, place: slice) -> np.ndarray:
        vector = np.zeros(len(self._effects))
        vector[place] = part
        return vector

    def _joined(self, parts: list[sp.csr_array]) -> sp.csr_array:
        pieces = [
            (part.data / (1 + (b.rows == b.columns)), b.rows.start + b.row_of, b.columns.start + b.column_of)
            for b, part in zip(self._blocks, parts, strict=True)
        ]
        values, rows, columns = map(np.concatenate, zip(*pieces, strict=True))
        half = sp.csr_array((values, (rows, columns)), (len(self._effects),) * 2)
        return half + half.T


def product(slopes: Slopes, move: np.ndarray) -> np.ndarray:
    """Minus the Hessian times a small move of the effects."""
    return (slopes(-move) - slopes(move)) / 2


def _too_entangled(name: str) -> OptionError:
    return OptionError(
        f"marginalize would need a dense matrix over more than {MOST_IN_CORNER:,} effects, because the entries of "
        f"{name!r} are linked to each other, as by subtracting their mean. Leave that out, or use ppl.sample."
    )
