"""A model as linear predictors, the terms that enter them, and a row function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import accumulate, pairwise
from operator import iadd
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ppl.structure.cholesky import ranges
from ppl.structure.columns import ModelMatrix
from ppl.structure.fields.term import FieldTerm
from ppl.structure.precision import Precision
from ppl.structure.priors import Prior
from ppl.structure.rows import RowFunction
from ppl.structure.terms import DesignBlock, Term
from ppl.threads import ByRows


class LinearPredictor(NamedTuple):
    name: str  # of the row function's argument
    offset: np.ndarray
    columns: ModelMatrix
    places: np.ndarray  # of its columns' coefficients
    design: sp.csr_array  # Z, over all the terms' effects


class Reported(NamedTuple):
    """The integrated sites' values: offset + of_values @ values + of_effects @ u + of_standardised @ z."""

    entries: np.ndarray
    offset: np.ndarray
    of_values: sp.csr_array
    of_effects: sp.csr_array
    of_standardised: sp.csr_array


@dataclass(frozen=True, eq=False)
class Structure:
    """`values` are all the parameters' own, end to end. `coefficients` multiply the predictors' columns.

    `change @ coefficients` gives the values at `entries`, or their logarithms where `is_log`. A dispersion is the
    coefficient of a column of ones. The last coefficients have no columns, and stand for the fields' shapes.
    """

    predictors: Sequence[LinearPredictor]  # those that have effects come first
    terms: Sequence[Term]
    blocks: Sequence[DesignBlock]
    rows: RowFunction
    row_of: np.ndarray  # for each entry of the outcome. Equal ones may share a row, and -1 is for a weight of 0.
    entries: np.ndarray
    change: np.ndarray
    is_log: np.ndarray
    reported: Reported
    places: Mapping[str, slice]  # of each site, in `values`
    start: np.ndarray  # values that are valid
    ordered: Sequence[slice]  # the sites whose entries must increase
    is_whole: bool  # whether the coefficients and the terms are all the parameters, with no other constraints
    is_concave: bool  # once the terms' scales are held
    is_gaussian: bool  # on the scale of the predictor, with effects in the mean alone
    has_noise: bool  # normal, with one sigma, on the scale of the predictor
    is_normal: bool  # as that, for the outcome itself, with no kernel and no term of a known scale
    in_kernel: bool
    _last_prior: dict[bytes, Prior] = field(default_factory=dict, init=False)

    @cached_property
    def fields(self) -> list[FieldTerm]:
        return [term for term in self.terms if isinstance(term, FieldTerm)]

    @cached_property
    def precision(self) -> Precision:
        return Precision(self.terms, self.blocks)

    @cached_property
    def shapes(self) -> dict[int, int]:
        """By the number of each term whose shape is searched for, that shape's place among the coefficients."""
        own = [i for i, term in enumerate(self.terms) if term.searches_shape]
        return {number: place for place, number in enumerate(own, len(self.entries) - len(own))}

    @cached_property
    def with_columns(self) -> slice:
        """The other coefficients."""
        return slice(len(self.entries) - len(self.shapes))

    @cached_property
    def without_shapes(self) -> "Structure":
        """For the model without effects."""
        own = self.with_columns
        parts = {"entries": self.entries[own], "change": self.change[own, own], "is_log": self.is_log[own]}
        return replace(self, terms=[], blocks=[], **parts) if self.shapes else self  # type: ignore[arg-type]

    def shaped(self, terms: Sequence[Term]) -> list[tuple[int, FieldTerm]]:
        """Those of the `terms_at` some coefficients whose shapes are among them, each after its place there."""
        return [(self.shapes[i], t) for i, t in enumerate(terms) if isinstance(t, FieldTerm) and i in self.shapes]

    def terms_at(self, coefficients: np.ndarray) -> Sequence[Term]:
        return self.prior_at(coefficients).terms

    def prior_at(self, coefficients: np.ndarray) -> Prior:
        """The last is kept, since one evaluation asks for it several times."""
        if (key := coefficients[self.with_columns.stop :].tobytes()) not in self._last_prior:
            shaped: dict[Term, Term] = {t: t.at(t.shape_at(coefficients[i])[0]) for i, t in self.shaped(self.terms)}
            self._last_prior.clear()
            self._last_prior[key] = Prior([shaped.get(term, term) for term in self.terms])
        return self._last_prior[key]

    def prior_slopes(self, coefficients: np.ndarray, z: np.ndarray) -> dict[int, np.ndarray]:
        """Of Q z, in each coefficient that is a shape."""
        shaped = self.shaped((prior := self.prior_at(coefficients)).terms)
        return {place: prior.slope_times(term, z) * term.shape_at(coefficients[place])[1] for place, term in shaped}

    @cached_property
    def with_effects(self) -> int:
        """How many of the predictors have any."""
        return 1 + max((block.predictor for block in self.blocks), default=-1)

    @cached_property
    def is_of_mean(self) -> np.ndarray:
        """For each coefficient."""
        own = [one.places for one in self.predictors if one.name == "eta"]
        return np.isin(np.arange(len(self.entries)), np.concatenate(own))

    @property
    def sigma_place(self) -> int:
        """Of its logarithm among the coefficients, if the structure `has_noise`."""
        return int(self.predictors[1].places[0])

    @cached_property
    def variance_entries(self) -> np.ndarray:
        return np.concatenate([np.zeros(0, int), *(term.parameters for term in self.terms)])

    @property
    def size(self) -> int:
        """Of the effects."""
        return self.terms[-1].place.stop if self.terms else 0

    def split(self, array: np.ndarray) -> list[np.ndarray]:
        """Along its first axis, which has the coefficients and then each root's entries."""
        ends = accumulate([0, len(self.entries), *(term.width**2 for term in self.terms)])
        return [array[start:stop] for start, stop in pairwise(ends)]

    def fixed_part(self, coefficients: np.ndarray) -> np.ndarray:
        """A row for each predictor."""
        return np.array([one.offset + one.columns.times(coefficients[one.places]) for one in self.predictors])

    def expansion(self, etas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scores and W. Those of a normal outcome have a closed form, which saves a compilation."""
        if not self.is_normal:
            return self.rows.expansion(etas, len(etas))[1:]
        (counts, y), unit = self.rows.data, np.exp(-etas[1])
        residuals = (y - etas[0]) * unit
        scores, across = np.array([residuals * unit, residuals**2 - 1]), 2 * residuals * unit
        return counts * scores, counts * np.array([[unit**2, across], [across, 2 * residuals**2]])

    def coefficient_slopes(self, scores: np.ndarray) -> np.ndarray:
        slopes = np.zeros(len(self.entries))
        for one, own in zip(self.predictors, scores, strict=True):
            slopes[one.places] += one.columns.sums(own)
        return slopes

    def coefficient_curvature(self, weights: np.ndarray) -> np.ndarray:
        """X'WX."""
        half = np.zeros((len(self.entries),) * 2)
        for i, one in enumerate(self.predictors):
            for j, other in enumerate(self.predictors[: i + 1]):
                block = one.columns.sandwich(weights[i, j], other.columns)
                half[np.ix_(one.places, other.places)] += block / 2 if i == j else block
        return half + half.T

    def random_part(self, effects: np.ndarray, onto: np.ndarray | None = None) -> np.ndarray:
        """Z u, for each predictor that has effects; or added `onto` all the predictors, in place."""
        etas = np.zeros((self.with_effects, self.rows.count)) if onto is None else onto
        for design, own in zip(self._designs, etas, strict=False):
            design.add_times(effects, own)
        return etas

    def effect_slopes(self, scores: np.ndarray) -> np.ndarray:
        """Z' scores."""
        return reduce(iadd, map(ByRows.sums, self._designs, scores)) if self.terms else np.zeros(0)

    @cached_property
    def _designs(self) -> list[ByRows]:
        return [ByRows(one.design) for one in self.predictors[: self.with_effects]]

    def scaled(self, roots: Sequence[np.ndarray], z: np.ndarray) -> np.ndarray:
        """Λz, for a vector or for each column of a matrix."""
        u = np.empty_like(z)
        for term, root in zip(self.terms, roots, strict=True):
            own = z[term.place].T
            u[term.place] = own.reshape(-1, term.width).dot(root.T).reshape(own.shape).T
        return u

    def coefficients_at(self, values: np.ndarray) -> np.ndarray:
        own = values[self.entries]
        for place, term in self.shaped(self.terms):
            own[place] = term.coefficient_at(own[place])
        return np.linalg.solve(self.change, np.log(own, out=own, where=self.is_log))

    def values_at(self, coefficients: np.ndarray, roots: Sequence[np.ndarray]) -> np.ndarray:
        """But for the effects."""
        values, own = self.start.copy(), self.change @ coefficients
        values[self.entries] = np.exp(own, out=own, where=self.is_log)
        for _, shaped in self.shaped(terms := self.terms_at(coefficients)):
            values[shaped.shape_entry] = shaped.shape
        for term, root in zip(terms, roots, strict=False):
            term.write(root, values)
        return values

    def loadings(self, roots: Sequence[np.ndarray]) -> sp.csr_array:
        """From z to the integrated sites' values. Each root must be that of the model's own scales and correlations."""
        scaling = repeated(*((term.change @ root, term.levels) for term, root in zip(self.terms, roots, strict=True)))
        return self.reported.of_effects @ scaling + self.reported.of_standardised


def repeated(*blocks: tuple[np.ndarray, int]) -> sp.csr_array:
    """Along the diagonal, each so many times."""
    values = np.concatenate([np.tile(block.ravel(), times) for block, times in blocks])
    widths = np.repeat([len(block) for block, _ in blocks], [times for _, times in blocks])
    firsts, counts = (widths.cumsum() - widths).repeat(widths), widths.repeat(widths)
    return sp.csr_array((values, ranges(firsts, counts), np.append(0, counts.cumsum())), (len(counts),) * 2)
