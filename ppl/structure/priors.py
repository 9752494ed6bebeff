"""The prior precision of all the standardised effects: 1 for a group's, 0 for a flat coefficient, and a field's Q."""

from collections.abc import Sequence
from functools import cached_property
from typing import TypeGuard

import numpy as np
import scipy.sparse as sp

from ppl.structure.fields.base import Contrasts, slope_of
from ppl.structure.fields.term import FieldTerm
from ppl.structure.terms import Term


def is_linked(term: Term) -> TypeGuard[FieldTerm]:
    """Whether its Q is other than the identity."""
    return isinstance(term, FieldTerm) and term.levels > 1


class Prior:
    """For terms at their shapes. Its arrays of entries are in the order of `pairs`."""

    def __init__(self, terms: Sequence[Term]) -> None:
        own = [float(not (term.is_flat or is_linked(term))) for term in terms]
        self.terms, self.diagonal = terms, np.repeat(own, [term.entries.size for term in terms])
        self.fields = [term for term in terms if is_linked(term)]

    @cached_property
    def _contrasts(self) -> dict[FieldTerm, Contrasts]:
        return {term: term.field.contrasts(term.shape) for term in self.fields}

    @property
    def pairs(self) -> list[tuple[np.ndarray, ...]]:
        """For each of the `fields`, among all the effects."""
        return [tuple(term.place.start + one for one in self._contrasts[term].pairs) for term in self.fields]

    @cached_property
    def products(self) -> list[np.ndarray]:
        return [np.asarray(self._contrasts[term].products) for term in self.fields]

    @cached_property
    def log_determinant(self) -> float:
        return sum(np.asarray(term.field.log_determinant(term.shape)).item() for term in self.fields)

    def times(self, z: np.ndarray) -> np.ndarray:
        """A vector, or each column of a matrix."""
        found = (self.diagonal * z.T).T
        for term, contrasts in self._contrasts.items():
            found[term.place] = _times(contrasts, z[term.place])
        return found

    def determinant_slope(self, term: FieldTerm, inverse: np.ndarray) -> float:
        """Of half the log determinant of Q less that of H, in a shape. `inverse` has H's, at the term's `pairs`."""
        field = term.field
        return float(slope_of(lambda at: field.log_determinant(at) - field.products(at) @ inverse, term.shape) / 2)

    def slope_times(self, term: FieldTerm, z: np.ndarray) -> np.ndarray:
        """The same for the slope of Q in that term's shape."""
        found = np.zeros_like(z)
        if is_linked(term):
            found[term.place] = slope_of(lambda at: _times(term.field.contrasts(at), z[term.place]), term.shape)
        return found


def _times(contrasts: Contrasts, z: np.ndarray) -> np.ndarray:
    entries, coefficients, weights = contrasts
    starts = np.arange(len(entries) + 1) * entries.shape[1]
    matrix = sp.csr_array((coefficients.ravel(), entries.ravel(), starts), (len(entries), len(z)))
    return matrix.T @ (weights * (matrix @ z).T).T
