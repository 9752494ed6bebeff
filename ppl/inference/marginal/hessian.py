"""Minus the Hessian among the effects, from products with it: columns that share no row take one product together."""

from collections.abc import Callable, Iterator
from itertools import combinations_with_replacement

import numpy as np
import scipy.sparse as sp

from ppl.errors import OptionError
from ppl.inference.marginal.sparsity import colouring, find_links
from ppl.structure.cholesky import Pattern, fits_in_memory

Product = Callable[[np.ndarray], np.ndarray]


class _Block:
    """The entries between the effects of one site and those of a site no larger."""

    places: np.ndarray  # in the factor's flat matrices

    def __init__(self, rows: slice, columns: slice, links: sp.csr_array) -> None:
        own_rows, own_columns = links.tocoo().coords
        self.rows, self.columns = rows.start + own_rows, columns.start + own_columns
        self.copies = 1 if rows == columns else 2  # in the whole matrix
        of_entries = colouring(links)[own_columns]
        self.colours = [np.flatnonzero(of_entries == colour) for colour in np.unique(of_entries)]


class Hessian:
    """`sites` has each one's part of the effects, the largest first. `scale` is about their standard deviations."""

    def __init__(self, sites: dict[str, slice], product: Product, scale: np.ndarray) -> None:
        self._blocks, size = [], len(scale)
        for (name, rows), (_, columns) in combinations_with_replacement(sites.items(), 2):

            def response(weights: np.ndarray, rows: slice = rows, columns: slice = columns) -> np.ndarray:
                move = np.zeros(size)
                move[columns] = weights * scale[columns]
                return product(move)[rows]

            count = columns.stop - columns.start  # with their indexes, dense links take four times a corner's room
            if (links := find_links(response, count, may_be_dense=fits_in_memory(2 * count))) is None:
                raise OptionError(
                    f"To integrate out {name!r} takes a dense matrix over {count:,} effects, which does not fit in "
                    "memory: its entries are linked to each other, as by subtracting their mean. Leave that out, or "
                    "use ppl.sample."
                )
            links = abs(links) + abs(links.T) + sp.eye_array(count) if rows == columns else abs(links)
            self._blocks += [_Block(rows, columns, (links > 0).tocsr())] if links.nnz else []
        self._rows, self._columns = (np.concatenate([getattr(b, n) for b in self._blocks]) for n in ("rows", "columns"))
        rank = np.repeat(range(len(sites)), [site.stop - site.start for site in sites.values()])
        self.pattern = Pattern(self._rows, self._columns, rank)
        for block in self._blocks:
            block.places = self.pattern.places(block.rows, block.columns)

    def measure(self, product: Product, scale: np.ndarray) -> np.ndarray:
        """As a flat matrix."""
        flat = np.zeros(self.pattern.length)
        for block, entries, move in self._moves(scale):
            flat[block.places[entries]] = product(move)[block.rows[entries]] / move[block.columns[entries]]
        return flat

    def matrix(self, flat: np.ndarray) -> sp.csr_array:
        values = np.concatenate([flat[block.places] * block.copies / 2 for block in self._blocks])
        half = sp.csr_array((values, (self._rows, self._columns)), (self.pattern.size,) * 2)
        return half + half.T

    def as_products(self, inverse: np.ndarray, scale: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Pairs of vectors, for which the sum of left @ Hessian @ right is the trace of inverse @ Hessian."""
        for block, entries, move in self._moves(scale):
            left = np.zeros(len(scale))
            left[block.rows[entries]] = block.copies * inverse[block.places[entries]] / move[block.columns[entries]]
            yield left, move

    def _moves(self, scale: np.ndarray) -> Iterator[tuple[_Block, np.ndarray, np.ndarray]]:
        for block in self._blocks:
            for entries in block.colours:
                move = np.zeros(len(scale))
                move[block.columns[entries]] = scale[block.columns[entries]]
                yield block, entries, move
