"""A structure's marginal likelihood in the entries of its terms' roots, and any coefficients not profiled out."""

from itertools import pairwise

import numpy as np

from ppl.inference.marginal.integrals import Integral, Integrator, LaplaceIntegrator, NormalIntegrator, Roots
from ppl.inference.marginal.second_order import curvature_along
from ppl.inference.optimisation.objective import Objective
from ppl.structure.columns import whitening
from ppl.structure.structure import Structure
from ppl.structure.terms import Term, effective_df

_NOISE = 1e-11  # in the value
_LARGEST_RATIO = 1e6  # of a scale to sigma; beyond it H rounds the prior away


class Variances:
    """Its x has the coefficients that are searched for, and then the `ratios`, in units of a normal outcome's sigma.

    `finite` has the coefficients' directions; separation holds the others. `redundant` directions are not identified.
    """

    def __init__(self, structure: Structure, integrator: Integrator, finite: np.ndarray, redundant: int) -> None:
        self.structure, self._integrator, self._finite = structure, integrator, finite
        self._endless = len(finite) - finite.shape[1]
        self.level_directions = redundant + self._endless
        self._searched = slice(structure.with_columns.stop if structure.is_normal else 0, None)  # of the coefficients
        self.ratios = slice(len(structure.entries) - self._searched.start, None)
        ends = np.cumsum([self.ratios.start, *(len(term.directions) for term in structure.terms)])
        self.places = {term: slice(*own) for term, own in zip(structure.terms, pairwise(ends), strict=True)}  # in x
        self.estimated = {term: own for term, own in self.places.items() if len(term.scales)}
        self.shapes = {term: place - self._searched.start for place, term in structure.shaped(structure.terms)}
        self.objective = Objective(self, noise=_NOISE)
        self._last: tuple[bytes, Integral | None] = b"?", None

    def coordinates(self, coefficients: np.ndarray, roots: Roots) -> np.ndarray:
        unit = np.exp(coefficients[self.structure.sigma_place]) if self.structure.is_normal else 1.0
        terms = self.structure.terms_at(coefficients)
        own = [term.coordinates(root / unit) for term, root in zip(terms, roots, strict=True)]
        if self.structure.is_normal:  # a start is not to be taken for a sigma of 0
            own = [part / max(1, 100 * np.abs(part).max(initial=0) / _LARGEST_RATIO) for part in own]
        return np.concatenate([coefficients[self._searched], *own])

    def _coefficients(self, x: np.ndarray) -> np.ndarray:
        """With 0 for those that are profiled out. Further axes are kept."""
        coefficients = np.zeros((len(self.structure.entries), *x.shape[1:]))
        coefficients[self._searched] = x[: self.ratios.start]
        return coefficients

    def _unpacked(self, x: np.ndarray, as_reported: bool = False) -> tuple[np.ndarray, Roots]:
        terms = self.structure.terms_at(coefficients := self._coefficients(x))
        pairs = [(term, term.root(x[own])) for term, own in zip(terms, self.places.values(), strict=True)]
        return coefficients, [term.as_reported(root) if as_reported else root for term, root in pairs]

    def integral(
        self, x: np.ndarray, with_slopes: bool = True, as_reported: bool = False, near: np.ndarray | None = None
    ) -> Integral | None:
        """`as_reported` turns each root into the one that the model's scales and correlations give."""
        if (key := bytes([with_slopes, as_reported]) + x.tobytes()) != self._last[0]:
            if isinstance(self._integrator, NormalIntegrator):
                self._last = key, self._integrator.profiled(*self._unpacked(x, as_reported), with_slopes)
            else:
                self._last = key, self._integrator.at(*self._unpacked(x, as_reported), with_slopes, near)
        return self._last[1]

    def rough_integral(self, x: np.ndarray, near: np.ndarray | None) -> Integral | None:
        """Good enough to choose a start."""
        if isinstance(integrator := self._integrator, NormalIntegrator):
            return self.integral(x, with_slopes=False)
        near = integrator.z if near is None else near
        return integrator.at(*self._unpacked(x), with_slopes=False, near=near, is_rough=True)

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        if not (found := self.integral(x)):
            return -np.inf, np.zeros(len(x))
        self.objective.noise = max(_NOISE, found.factor.rounding)
        terms, slopes = self.structure.terms_at(found.coefficients), found.slopes.copy()
        for place, term in self.structure.shaped(terms):
            own = term.shape_slope(found.roots[number := terms.index(term)], found.root_slopes[number])
            slopes[place] += own * term.shape_at(found.coefficients[place])[1]
        pairs = zip(terms, found.root_slopes, strict=True)
        return found.value, np.concatenate([slopes[self._searched], *(t.slopes(s * found.unit) for t, s in pairs)])

    def curvature(self, found: Integral, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Minus the Hessian among these columns; and how each moves all the coefficients, and the roots' entries."""
        of_terms = [basis[own] for own in self.places.values()]
        return curvature_along(self.structure, self._integrator, found, self._coefficients(basis), of_terms)

    def expected_basis(self, found: Integral) -> tuple[np.ndarray, bool]:
        """Of a standard error each, with the levels taken to be independent; and whether it has every direction."""
        basis, structure = np.zeros((0, 0)), self.structure
        if isinstance(self._integrator, LaplaceIntegrator):
            curvature = self._integrator.curvature(found)[structure.with_columns, structure.with_columns]
            basis = self._finite @ whitening(self._finite.T @ curvature @ self._finite)[0]
        prior = structure.prior_at(found.coefficients)
        shrinkages = structure.precision.shrinkages(prior, found.factor)
        shapes = [(1 + effective_df(shrinkages[number])) ** -0.5 for number in structure.shapes]
        parts = zip(prior.terms, found.roots, shrinkages, strict=True)
        blocks = basis, np.diag(shapes), *(term.expected_errors(root / found.unit, s) for term, root, s in parts)
        corners = np.cumsum([(0, 0), *(block.shape for block in blocks)], axis=0)
        whole = np.zeros(corners[-1])
        for block, (start, stop) in zip(blocks, pairwise(corners), strict=True):
            whole[*map(slice, start, stop)] = block
        return whole, whole.shape[0] == whole.shape[1] + self._endless

    def is_unbounded(self, x: np.ndarray) -> bool:
        return self.structure.is_normal and bool(np.abs(x).max(initial=0) > _LARGEST_RATIO)

    def fits_exactly(self, x: np.ndarray, coefficients: np.ndarray) -> bool:
        """Whether sigma is 0."""
        if not isinstance(self._integrator, NormalIntegrator):
            return False
        return self.is_unbounded(x) or np.exp(coefficients[self.structure.sigma_place]) < self._integrator.least_sigma

    def is_singular(self, x: np.ndarray, term: Term) -> bool:
        return not term.root(x[self.places[term]]).diagonal().all()


def with_part(x: np.ndarray, own: slice, part: np.ndarray) -> np.ndarray:
    (x := x.copy())[own] = part
    return x
