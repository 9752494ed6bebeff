"""Gather a trace's effects into terms, and cut each predictor's sparse matrix into their slots."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.sparse as sp

from ppl.structure.covariances import UNIT, Covariances
from ppl.structure.statement import MOST_SCALES, Integration, Slot, StatedTerm, joined, require, require_room_for_basis
from ppl.structure.terms import Correlation

_MOST_SLOTS = 4  # levels of a term in one row; with more, its design is kept as a dense matrix


def terms_in(sites: Covariances, integration: Integration, matrices: Sequence[sp.csr_array]) -> list[StatedTerm]:
    """Each predictor's matrix has a column for each of the parameters' values."""

    def term(entries: np.ndarray, scales: np.ndarray, correlation: Correlation | None = None) -> StatedTerm:
        parts = [matrix[:, entries.ravel()] for matrix in matrices]
        most = max(np.diff(part.indptr).max() for part in parts) if entries.shape[1] == 1 else 1
        if most > _MOST_SLOTS:
            entries = entries.T
        if len(entries) == 1:
            require_room_for_basis(matrices[0].shape[0], entries.size)
        slots = [Slot(i, *slot) for i, part in enumerate(parts) for slot in _slots(part, *entries.shape)]
        return StatedTerm(entries, scales, slots, correlation, is_basis=bool(most > 1))

    others = {*sites.correlated, *sites.fields}
    plain = joined([sites.entries(name) for name in integration.sites if name not in others])
    require(len(scales := np.unique(sites.scale_of[plain])) <= MOST_SCALES)
    terms = [term(plain[sites.scale_of[plain] == scale, None], np.setdiff1d([scale], [UNIT])) for scale in scales]
    terms += [term(*covariance) for covariance in sites.correlated.values()]
    for name, (field, scale, shape) in sites.fields.items():
        own = term(sites.entries(name).reshape(field.levels, field.width), scale.entry)
        terms.append(own._replace(field=(field, scale, shape)))
    if (coefficients := joined([sites.entries(name) for name in integration.flat])).size:
        terms.append(term(coefficients[None], np.zeros(0, int))._replace(is_flat=True))
    return terms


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
