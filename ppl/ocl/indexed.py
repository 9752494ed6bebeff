"""Lay out a design's coded and sparse terms as coded.cl, sparse.cl and scatter.cl read them."""

from typing import NamedTuple

import numpy as np

from ppl.design.design import Design
from ppl.ocl.spec import TILE

_PIECE = 1024  # rows; a level with more is added up in several pieces
_BAND = 1 << 20  # rows


class ByLevel(NamedTuple):
    arrays: dict[str, np.ndarray]
    pieces: int
    multiplied: int  # the entries up to here have a multiplier


def by_row(design: Design, start: int, stop: int) -> dict[str, np.ndarray]:
    matrix, padding = design.sparse.matrix, -(stop - start) % TILE
    code = design.code_type
    codes, first = np.zeros((len(design.coded), stop - start + padding), code), matrix.shape[1]
    for row, term in zip(codes, design.coded, strict=True):
        row[: stop - start] = term.codes[start:stop] + first
        first += term.levels
    starts = matrix.indptr[start : stop + 1].astype(np.int64) if matrix.nnz else np.zeros(1, np.int64)
    return {
        "codes": np.ascontiguousarray(codes.reshape(len(codes), codes.shape[1] // TILE, TILE).transpose(1, 0, 2)),
        "starts": np.pad(starts - starts[0], (0, padding), mode="edge"),
        "places": matrix.indices[starts[0] : starts[-1]].astype(code),
        "entries": matrix.data[starts[0] : starts[-1]],
    }


def by_level(design: Design, start: int, stop: int) -> ByLevel:
    """Each level's rows, in pieces. The coded terms go a band of rows at a time, so that its slopes stay in cache."""
    matrix = design.sparse.matrix[start:stop].tocsc()
    positions, sizes, levels = [matrix.indices], [np.diff(matrix.indptr)], [np.arange(matrix.shape[1])]
    for first_row in range(start, stop, _BAND):
        first_level = matrix.shape[1]
        for term in design.coded:
            # NumPy sorts short integers by radix.
            codes = term.codes[first_row : min(first_row + _BAND, stop)].astype(np.min_scalar_type(term.levels))
            positions.append(np.argsort(codes, kind="stable") + first_row - start)
            sizes.append(np.bincount(codes, minlength=term.levels))
            levels.append(first_level + np.arange(term.levels))
            first_level += term.levels
    size = np.concatenate(sizes).astype(np.int64)
    pieces = -(-size // _PIECE)
    level_of_piece = np.repeat(np.concatenate(levels), pieces)
    within = np.arange(pieces.sum()) - np.repeat(np.cumsum(pieces) - pieces, pieces)
    arrays = {
        "row_bounds": np.append(np.repeat(np.cumsum(size) - size, pieces) + _PIECE * within, size.sum()),
        "rows": np.concatenate(positions, dtype=np.uint32, casting="unsafe"),
        "multipliers": matrix.data,
        "piece_bounds": np.append(0, np.cumsum(np.bincount(level_of_piece, minlength=design.levels))),
        "pieces": np.argsort(level_of_piece, kind="stable").astype(np.uint32),
    }
    return ByLevel(arrays, pieces=len(within), multiplied=matrix.nnz)
