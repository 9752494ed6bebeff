"""The marginal likelihood of a structure and its gradient, in closed form but for the row function's derivatives."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ppl.inference.marginal.conditional import Joint, conditional_mode, spike
from ppl.structure.cholesky import Cholesky
from ppl.structure.columns import whitening
from ppl.structure.priors import Prior, is_linked
from ppl.structure.structure import Structure
from ppl.structure.terms import Term

Roots = Sequence[np.ndarray]

_LOG_TWO_PI = np.log(2 * np.pi)
_STIFF = 1e5
_SPIKE = 100  # an effect's variance given the data, over its prior's. A log-concave family keeps that under 1.


class Integral(NamedTuple):
    value: float
    coefficients: np.ndarray
    roots: Roots
    z: np.ndarray  # the standardised effects' mode
    factor: Cholesky
    unit: float = 1.0  # sigma, where the roots were given in that unit
    slopes: np.ndarray = np.zeros(0)  # in the coefficients
    root_slopes: Roots = ()
    spread: np.ndarray = np.zeros((0, 0))  # a root of the covariance of coefficients that were profiled out
    pull: np.ndarray = np.zeros(0)  # Z' times the scores
    adjusted_pull: np.ndarray = np.zeros(0)  # the same for the `adjusted_scores`, if W can change
    adjoint: np.ndarray = np.zeros(0)


def _flat_volume(structure: Structure) -> tuple[int, float]:
    """How many coefficients REML integrates out, and the log Jacobian of their change of columns."""
    flat = [term for term in structure.terms if term.is_flat]
    return sum(term.width for term in flat), sum(np.linalg.slogdet(term.change)[1] for term in flat)


def outer(structure: Structure, left: np.ndarray, right: np.ndarray) -> list[np.ndarray]:
    """The slope of left @ Λ @ right in each root."""
    return [term.of(left).T.dot(term.of(right)) for term in structure.terms]


def _shape_slopes(
    structure: Structure, coefficients: np.ndarray, factor: Cholesky, z: np.ndarray, left: np.ndarray
) -> np.ndarray:
    """For all the coefficients: those of the log determinants, less those of left @ Q @ z."""
    slopes, of_prior = np.zeros(len(coefficients)), structure.prior_slopes(coefficients, z)
    for place, term in structure.shaped((prior := structure.prior_at(coefficients)).terms):
        if is_linked(term):
            own = prior.determinant_slope(term, structure.precision.at_field(term, factor.inverse))
            slopes[place] = own * term.shape_at(coefficients[place])[1] - left @ of_prior[place]
    return slopes


def effects_by_coefficients(structure: Structure, weights: np.ndarray) -> np.ndarray:
    """Z'WX."""
    across = np.zeros((structure.size, len(structure.entries)))
    for with_effects, own in zip(structure.predictors[: structure.with_effects], weights, strict=False):
        for predictor, between in zip(structure.predictors, own, strict=True):
            across[:, predictor.places] += predictor.columns.across(between, with_effects.design)
    return across


def adjusted_scores(
    structure: Structure, etas: np.ndarray, roots: Roots, factor: Cholesky, pull: np.ndarray, slope: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """The marginal likelihood's slopes in the predictors, and its adjoint: the mode moves with them, and so does W.

    `pull` is Z' times the plain scores. `slope` allows for a last step in z that was not worth taking.
    """
    leverages = structure.precision.leverages((roots, factor.inverse, roots))
    scores, of_determinant, across = structure.rows.third_order(etas, leverages)
    scores -= of_determinant
    transposed = [root.T for root in roots]
    adjoint = factor.solve(structure.scaled(transposed, structure.effect_slopes(scores) - pull) + slope)
    scores -= np.einsum("ekn,en->kn", across, structure.random_part(structure.scaled(roots, adjoint)))
    return scores, adjoint


class LaplaceIntegrator:
    """For any row function. Each search for the effects starts from those of the highest point so far."""

    def __init__(self, structure: Structure) -> None:
        self._structure, self._precision, self._moving = structure, structure.precision, structure.with_effects
        self.z, self._height = np.zeros(structure.size), -np.inf
        self._factor: Cholesky | None = None
        count, volume = _flat_volume(structure)
        self._constant = count * _LOG_TWO_PI / 2 + volume

    def _require_no_spike(self, prior: Prior, factor: Cholesky) -> None:
        for term, own in zip(prior.terms, self._precision.shrinkages(prior, factor), strict=True):
            if not term.is_flat and own.trace(axis1=1, axis2=2).min() < -_SPIKE:
                # The next search is not to start from that peak.
                self.z, self._factor, self._height = self.z * self._precision.is_flat, None, -np.inf
                places, entry = self._structure.places, term.entries.flat[0]
                raise spike(next(name for name, place in places.items() if place.start <= entry < place.stop))

    def at(
        self,
        coefficients: np.ndarray,
        roots: Roots,
        with_slopes: bool = True,
        near: np.ndarray | None = None,
        is_rough: bool = False,
    ) -> Integral | None:
        """`near` are other effects to start from. A rough mode is enough to choose a start."""
        structure, precision, moving = self._structure, self._precision, self._moving
        fixed, transposed = structure.fixed_part(coefficients), [root.T for root in roots]
        crossproducts: list[np.ndarray] = []  # of the last factor
        prior = structure.prior_at(coefficients)

        def joint(z: np.ndarray) -> Joint:
            etas = structure.random_part(structure.scaled(roots, z), onto=fixed.copy())
            value, scores, weights = structure.rows.expansion(etas, moving)
            pull, of_prior = structure.effect_slopes(scores), prior.times(z)
            slope = structure.scaled(transposed, pull) - of_prior
            value = value - of_prior @ z / 2 if np.isfinite(value + slope.sum()) else -np.inf
            return Joint(z, value, slope, (etas, pull, weights))

        def factorise(here: Joint) -> tuple[Cholesky, bool] | None:
            for is_exact in (True, False):
                weights = here.details[2]
                if not is_exact:  # a dominant diagonal makes it definite
                    weights = np.eye(moving)[..., None] * np.abs(weights).sum(0)
                crossproducts[:] = precision.crossproducts(weights)
                with suppress(np.linalg.LinAlgError):
                    return precision.factor(crossproducts, roots, prior), is_exact
            return None

        first, old = (joint(self.z), self._factor) if near is None else (joint(near), None)
        first = first if first.value > -np.inf else joint(0 * self.z)
        if not (found := conditional_mode(joint, factorise, first, old, is_rough=is_rough)):
            return None
        (z, value, slope, (etas, pull, _)), factor = found
        value += (prior.log_determinant - factor.log_determinant) / 2 + self._constant
        integral = Integral(value, coefficients, roots, z, factor)
        if is_rough:
            self.z, self._factor = z, factor
        elif integral.value > self._height - 1:
            self.z, self._factor, self._height = z, factor, max(integral.value, self._height)
        if not with_slopes:
            return integral
        if not structure.is_concave:
            self._require_no_spike(prior, factor)
        scores, adjoint = adjusted_scores(structure, etas, roots, factor, pull, slope)
        integral = integral._replace(pull=pull, adjusted_pull=structure.effect_slopes(scores), adjoint=adjoint)
        parts = outer(structure, integral.adjusted_pull, z), outer(structure, pull, adjoint)
        of_roots = [
            a + b - c
            for a, b, c in zip(*parts, precision.root_slopes(crossproducts, roots, factor.inverse), strict=True)
        ]
        slopes = structure.coefficient_slopes(scores)
        slopes += _shape_slopes(structure, coefficients, factor, z, z / 2 + adjoint)
        return integral._replace(value=value + adjoint @ slope, slopes=slopes, root_slopes=of_roots)

    def curvature(self, integral: Integral) -> np.ndarray:
        """In the coefficients, without the log determinant's."""
        structure = self._structure
        effects = structure.scaled(integral.roots, integral.z)
        etas = structure.random_part(effects, onto=structure.fixed_part(integral.coefficients))
        weights = structure.rows.expansion(etas, len(etas)).weights
        across = structure.scaled([root.T for root in integral.roots], effects_by_coefficients(structure, weights))
        return structure.coefficient_curvature(weights) - across.T @ integral.factor.solve(across)


class NormalIntegrator:
    """W is known but for sigma, so Z'WZ is made once, and the coefficients and sigma can be profiled out."""

    def __init__(self, structure: Structure) -> None:
        self._structure, self._precision = structure, structure.precision
        self._mean, self._sigma = structure.predictors[0], structure.sigma_place
        self._weights, y = structure.rows.data
        columns, weights = self._mean.columns, self._weights
        self._gram = columns.sandwich(weights, columns)
        basis = whitening(self._gram)[0]
        self._origin = basis @ (basis.T @ columns.sums(weights * (y - self._mean.offset)))
        self._y = y - self._mean.offset - columns.times(self._origin)  # so that a large mean costs no digits
        # Likewise under REML, whose columns are orthonormal.
        self._z_origin = structure.effect_slopes(self._y[None]) * self._precision.is_flat / len(y)
        self._y -= self._mean.design @ self._z_origin
        of_y = structure.effect_slopes((weights * self._y)[None])
        self.across = np.column_stack([columns.across(weights, self._mean.design), of_y])
        self._xy = columns.sums(weights * self._y)
        self.crossproducts = self._precision.crossproducts(weights[None, None])
        count, self._constant = _flat_volume(structure)
        self.freedom = weights.sum() - count
        deviations: dict[Term, float] = {term: term.field.typical_deviation for term in structure.fields}
        self._stiffness = [self.freedom * deviations.get(t, not t.is_flat) ** 2 / t.levels for t in structure.terms]
        self.least_sigma = 1e-14 * np.abs(y).max()  # a smaller one cannot be told from 0
        self._last: tuple[bytes, Cholesky] | None = None

    def at(self, coefficients: np.ndarray, roots: Roots, with_slopes: bool = True) -> Integral | None:
        sigma, terms = np.exp(coefficients[self._sigma]), self._structure.terms
        relative = [root if term.is_flat else root / sigma for term, root in zip(terms, roots, strict=True)]
        return self.profiled(coefficients, relative, with_slopes, are_given=True)

    def refinements(self, roots: Roots) -> int:
        """That a solution needs, where the data make far more of H than the prior does."""
        return 2 * any(own * np.vdot(root, root) > _STIFF for own, root in zip(self._stiffness, roots, strict=True))

    def profiled(
        self, given: np.ndarray, roots: Roots, with_slopes: bool = True, are_given: bool = False
    ) -> Integral | None:
        """`roots` are in units of sigma. But for the shapes, the coefficients are the best, unless they `are_given`."""
        structure, mean, prior = self._structure, self._mean, self._structure.prior_at(given)
        key = b"".join(one.tobytes() for one in (given[structure.with_columns.stop :], *roots))
        if not (self._last and self._last[0] == key):
            try:
                self._last = key, self._precision.factor(self.crossproducts, roots, prior)
            except np.linalg.LinAlgError:
                return None
        factor, across = self._last[1], structure.scaled([root.T for root in roots], self.across)
        if not are_given:
            explained = across[:, :-1].T @ (solved := factor.solve(across))
            basis = whitening(self._gram - explained[:, :-1])[0]
            move = basis @ (basis.T @ (self._xy - explained[:, -1]))
            mode = solved[:, -1] - solved[:, :-1] @ move
        else:
            move, basis = given[mean.places] - self._origin, np.zeros((len(mean.places), 0))
            mode = factor.solve(across @ np.append(-move, 1))
        residuals = self._y - mean.columns.times(move) - mean.design @ structure.scaled(roots, mode)
        for _ in range(self.refinements(roots)):
            weighted = self._weights * residuals
            of_effects = structure.scaled([root.T for root in roots], structure.effect_slopes(weighted[None]))
            step = factor.solve(of_effects - prior.times(mode))
            shift = basis @ (basis.T @ (mean.columns.sums(weighted) - across[:, :-1].T @ step))
            step -= factor.solve(across[:, :-1] @ shift)
            residuals -= mean.columns.times(shift) + mean.design @ structure.scaled(roots, step)
            move, mode = move + shift, mode + step
        weighted = self._weights * residuals
        squares = weighted @ residuals + mode @ prior.times(mode)
        log_sigma = given[self._sigma] if are_given else np.log(squares / self.freedom) / 2
        sigma = np.exp(log_sigma)
        log_determinant = factor.log_determinant - prior.log_determinant
        value = -(log_determinant + squares / sigma**2 + self.freedom * (_LOG_TWO_PI + 2 * log_sigma)) / 2
        if not np.isfinite(value):
            return None
        coefficients = given.copy()
        coefficients[mean.places], coefficients[self._sigma] = self._origin + move, log_sigma
        spread = np.zeros((len(coefficients), basis.shape[1] + 1))
        spread[mean.places, :-1], spread[self._sigma, -1] = sigma * basis, (2 * self.freedom) ** -0.5
        scaled, z = [sigma * root for root in roots], (mode + self._z_origin) / sigma
        integral = Integral(value + self._constant, coefficients, scaled, z, factor, sigma, spread=spread)
        if not with_slopes:
            return integral
        of_fit = outer(structure, pull := structure.effect_slopes(weighted[None]) / sigma**2, mode)
        of_roots = [
            a - b
            for a, b in zip(of_fit, self._precision.root_slopes(self.crossproducts, roots, factor.inverse), strict=True)
        ]
        triples = zip(structure.terms, of_roots, roots, strict=True)
        through_roots = sum(np.vdot(a, b) for term, a, b in triples if not term.is_flat)
        slopes = _shape_slopes(structure, given, factor, mode, mode / (2 * sigma**2))
        slopes[mean.places] = mean.columns.sums(weighted) / sigma**2
        slopes[self._sigma] = squares / sigma**2 - self.freedom - through_roots
        return integral._replace(slopes=slopes, root_slopes=[slope / sigma for slope in of_roots], pull=pull)


Integrator = LaplaceIntegrator | NormalIntegrator


def integrator_for(structure: Structure) -> Integrator:
    return NormalIntegrator(structure) if structure.is_normal else LaplaceIntegrator(structure)
