"""Gather effects into terms, and cut each predictor's sparse matrix into their blocks."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.sparse as sp

from ppl.structure.covariances import UNIT, Covariances, FieldArgument
from ppl.structure.fields.base import Field
from ppl.structure.fields.graphs import Convolution
from ppl.structure.fields.term import ConvolutionTerm, FieldTerm
from ppl.structure.polynomials import require
from ppl.structure.terms import Correlation, DesignBlock, Term

_MOST_SLOTS = 4  # levels of a term in one row; with more, its design is kept as a dense matrix
_WIDEST, _MOST_DENSE = 2000, 1 << 28  # columns and entries of that
_MOST_SCALES = 30  # each two terms have a block of Z'WZ
_COLLINEAR = 1e-13


class Designs:
    """`matrices` have a column for each of the parameters' values, and come out with one for each effect."""

    def __init__(
        self, sites: Covariances, integrated: Sequence[str], flat: Sequence[str], matrices: list[sp.csr_array]
    ) -> None:
        self._given, self.terms, self.blocks = matrices, list[Term](), list[DesignBlock]()
        plain = _joined([sites.entries(name) for name in integrated if name not in {*sites.correlated, *sites.fields}])
        require(len(scales := np.unique(sites.scale_of[plain])) <= _MOST_SCALES)
        for scale in scales:
            self._add(plain[sites.scale_of[plain] == scale, None], np.setdiff1d([scale], [UNIT]))
        for covariance in sites.correlated.values():
            self._add(*covariance)
        for name, (field, scale, shape) in sites.fields.items():
            self._add(sites.entries(name).reshape(field.levels, field.width), scale.entry)
            self.terms[-1] = _as_field(self.terms[-1], field, scale, shape)
        if (coefficients := _joined([sites.entries(name) for name in flat])).size:
            self._add(coefficients[None], np.zeros(0, int), is_flat=True)
        require(self.blocks or not self.terms)
        self.entries = _joined([term.entries for term in self.terms])
        self.parameters = _joined([term.parameters for term in self.terms])
        self.are_estimated = all(term.is_flat or len(term.scales) for term in self.terms)
        self.matrices = [self._matrix(number, own.shape[0]) for number, own in enumerate(matrices)]

    def _add(
        self, entries: np.ndarray, scales: np.ndarray, correlation: Correlation | None = None, is_flat: bool = False
    ) -> None:
        parts, count = [matrix[:, entries.ravel()] for matrix in self._given], self._given[0].shape[0]
        most = max(np.diff(part.indptr).max() for part in parts) if entries.shape[1] == 1 else 1
        if most > _MOST_SLOTS:
            entries = entries.T
        if len(entries) == 1:
            require(entries.size <= _WIDEST and entries.size * count <= _MOST_DENSE)
        found = [(i, *slot) for i, part in enumerate(parts) for slot in _slots(part, *entries.shape)]
        values = np.vstack([np.zeros((0, entries.shape[1])), *(own for *_, own in found)]) / np.sqrt(count)
        change = np.eye(entries.shape[1]) / (np.linalg.norm(values) or 1)
        if (correlation or is_flat) and len(values) >= entries.shape[1]:
            root = np.linalg.qr(values, "r")
            if (abs(root.diagonal()) > _COLLINEAR * np.linalg.norm(values, axis=0)).all():
                change = np.linalg.inv(root * np.sign(root.diagonal())[:, None])
            else:
                require(not is_flat)
        start = self.terms[-1].place.stop if self.terms else 0
        self.blocks += [
            DesignBlock(len(self.terms), number, codes, np.dot(own, change)) for number, codes, own in found
        ]
        place = slice(start, start + entries.size)
        self.terms.append(Term(entries, place, change, scales, correlation, is_flat, is_basis=bool(most > 1)))

    def _matrix(self, predictor: int, count: int) -> sp.csr_array:
        blocks = [(block, self.terms[block.term]) for block in self.blocks if block.predictor == predictor]
        columns = [
            term.place.start + block.codes.clip(0)[:, None] * term.width + np.arange(term.width)
            for block, term in blocks
        ]
        values = np.hstack([np.zeros((count, 0)), *(block.values for block, _ in blocks)])
        arrays = values.ravel(), np.hstack([np.zeros((count, 0), int), *columns]).ravel()
        return sp.csr_array((*arrays, np.arange(count + 1) * values.shape[1]), (count, len(self.entries)))


def _as_field(term: Term, field: Field, scale: FieldArgument, shape: FieldArgument) -> FieldTerm:
    is_convolution = isinstance(field, Convolution) and bool(shape.entry.size)
    require(term.levels == field.levels and (scale.entry.size or not is_convolution))
    return (ConvolutionTerm if is_convolution else FieldTerm)(
        *(term.entries, term.place, term.change, term.scales),
        field=field,
        shape=(field.starts or [0.5])[0] if shape.entry.size else shape.known,
        shape_entry=shape.entry,
        known_scale=scale.known,
    )


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, int), *(array.ravel() for array in arrays)])


def _slots(matrix: sp.csr_array, levels: int, width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The codes and values of each row's first level, then those of its second, and so on."""
    if not matrix.nnz:
        return
    count, lengths = matrix.shape[0], np.diff(matrix.indptr)
    if levels == 1:
        yield np.zeros(count, int), matrix.toarray()
    elif width == 1 and (lengths == 1).all():
        yield matrix.indices, matrix.data[:, None]
    else:
        matrix.sort_indices()
        rows, (level, column) = np.repeat(np.arange(count), lengths), np.divmod(matrix.indices, width)
        passed = np.cumsum(np.diff(rows * levels + level, prepend=-1) != 0)
        slot = passed - passed[matrix.indptr[rows]]
        require(slot.max() < _MOST_SLOTS)
        for number in range(slot.max() + 1):
            codes, values, own = np.full(count, -1), np.zeros((count, width)), slot == number
            codes[rows[own]], values[rows[own], column[own]] = level[own], matrix.data[own]
            yield codes, values
