"""Lay terms out as a careful user would by hand: numbers in x, and factors as a small table that a code indexes."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from ppl.formulas.columns import cells
from ppl.formulas.encoding import Piece

_LEAST_TABLED = 3  # columns; a code costs about as much as that many
_LEAST_DENSITY = 1 / 8  # of a dense x, where a sparse entry costs a kernel 8 dense ones
_ROWS_PER_ENTRY = 16  # a table is computed at every gradient, so factors share one only while it is short


class TermBlock(NamedTuple):
    """Adds `(matrix @ coefficients)[codes]` to a predictor, for the coefficients of these terms."""

    terms: tuple[int, ...]
    matrix: Any
    codes: Any = None


def blocks_of(pieces: list[Piece], rows: int, may_index: bool) -> list[TermBlock]:
    """The first is a GLM's x, and has no codes."""
    tables: list[TermBlock] = []
    coded = [j for j, piece in enumerate(pieces) if may_index and piece.codes is not None]
    for j in sorted(coded, key=lambda j: pieces[j].matrix.shape[1]):
        own = TermBlock((j,), *pieces[j])
        if tables and (joined := _joined(tables[-1], own)).matrix.nnz <= max(rows // _ROWS_PER_ENTRY, 64):
            tables[-1] = joined
        else:
            tables.append(own)
    tables = [table for table in tables if table.matrix.shape[1] >= _LEAST_TABLED]
    others = tuple(j for j in range(len(pieces)) if not any(j in table.terms for table in tables))
    return [TermBlock(others, _side_by_side([Piece(pieces[j].rows()) for j in others], rows)), *tables]


def _joined(one: TermBlock, other: TermBlock) -> TermBlock:
    codes, rows = cells([one.codes, other.codes])
    matrix = scipy.sparse.hstack([block.matrix[block.codes[rows]] for block in (one, other)], "csr")
    return TermBlock(one.terms + other.terms, matrix, codes)


def _side_by_side(pieces: list[Piece], rows: int) -> np.ndarray | scipy.sparse.csr_array:
    entries = sum(piece.matrix.size for piece in pieces)  # a sparse matrix counts only those that it stores
    if entries < _LEAST_DENSITY * rows * sum(piece.matrix.shape[1] for piece in pieces):
        return scipy.sparse.hstack([scipy.sparse.csr_array(piece.matrix) for piece in pieces], "csr")
    return pieces[0].dense() if len(pieces) == 1 else np.hstack([np.zeros((rows, 0)), *map(Piece.dense, pieces)])
