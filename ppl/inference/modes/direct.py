"""Maximum likelihood on a structure itself. For any other mode, it gives the start."""

from itertools import islice
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from ppl.ad.gradient import jacobian
from ppl.density.target import Target
from ppl.errors import ModelError
from ppl.inference.marginal.integrals import LaplaceIntegrator, NormalIntegrator, Roots, integrator_for
from ppl.inference.marginal.sites import structure_of
from ppl.inference.modes import newton, wording
from ppl.inference.modes.options import Options
from ppl.inference.modes.result import Estimates
from ppl.inference.modes.variances import Top, Variances
from ppl.inference.optimisation.objective import Point
from ppl.structure.redundancy import redundancy
from ppl.structure.structure import Structure
from ppl.structure.terms import factor_of, pairs_of, scales_of, triangular

_MANY_ROWS, _STARTS = 10_000, (9, 4)  # for a likelihood that is not concave: with fewer rows, and with more
_FIRST_RATIO = 2  # of a level's prior deviation to its standard error, at the start


class _Solution(NamedTuple):
    top: Top
    coefficients: np.ndarray
    roots: Roots


class DirectSearch:
    """`solutions` are the distinct tops that it found, the best first."""

    def __init__(self, target: Target, structure: Structure, options: Options) -> None:
        self._target, self.structure, self._options = target, structure, options
        self._generator, self._given = np.random.default_rng(options.seed), self._given_values()
        self._redundant, self._unidentified = redundancy(structure)
        self._has_variances = bool(structure.terms) or structure.is_normal
        if self._has_variances:
            self.integrator = integrator_for(structure)
            self._variances = Variances(structure, self.integrator, self._redundant)
        found = (
            self._with_terms() if self._has_variances else list(map(_as_solution, self._without_terms(newton.EXACT)))
        )
        self.solutions: list[_Solution] = []
        best = max((one.top.point.value for one in found), default=0)
        for one in sorted(
            found,
            key=lambda one: (
                not (one.top.is_regular and one.top.point.value > best - wording.TIE),
                -one.top.point.value,
            ),
        ):
            if one.top.point.value > -np.inf and all(_are_apart(one.top, other.top) for other in self.solutions):
                self.solutions.append(one)

    @staticmethod
    def of(target: Target, options: Options) -> "DirectSearch | None":
        def searched() -> DirectSearch | None:
            return DirectSearch(target, structure, options) if (structure := structure_of(target)) else None

        return target.once("direct search", searched)

    def _given_values(self) -> np.ndarray:
        """NaN where `init` has none."""
        target, init, values = self._target, self._options.init, np.full(len(self.structure.start), np.nan)
        if init:
            plain = target.integrating((), ())
            for name, value in plain.constrain(plain.unconstrain(init, np.zeros(target.dimension))).items():
                values[self.structure.places[name]] = value.ravel() if name in init else np.nan
        elif target.flat and not self.structure.is_normal:  # a dispersion needs the coefficients to start from
            unrestricted = target.integrating(tuple(name for name in target.integrated if name not in target.flat), ())
            if (search := DirectSearch.of(unrestricted, self._options)) and search.solutions:
                return search._inside(search.solutions[0])
        return values

    def _overlaid(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(self._given), values, self._given)

    def _without_terms(self, tolerance: float) -> list[newton.Fit]:
        structure, (_, _, _, iterations, starts) = self.structure, self._options
        start = structure.coefficients_at(self._overlaid(structure.start))
        fits = [newton.fitted(structure, start, tolerance, iterations, np.isnan(self._given[structure.entries]).any())]
        count = starts or (1 if structure.is_concave else _STARTS[structure.rows.count > _MANY_ROWS])
        if fits[0].value > -np.inf and count > 1:
            for start in islice(newton.further_starts(structure, fits[0], self._generator), count - 1):
                fits.append(newton.fitted(structure, start, tolerance, iterations, in_stages=False))
        return sorted(fits, key=lambda fit: -fit.value)

    def _with_terms(self) -> list[_Solution]:
        structure, variances, iterations = self.structure, self._variances, self._options.max_iterations
        is_given = any(not np.isnan(self._given[term.scales]).all() for term in structure.terms)
        tops = []
        for coefficients in self._first_coefficients():
            x = variances.coordinates(coefficients, self._first_roots(coefficients, is_given))
            tops.append(variances.climbed(x if is_given else variances.rescaled(x), iterations))
        best = max(tops, key=lambda top: top.point.value)
        self._require_noise(best)
        if best.is_regular and not (is_given and self._options.starts == 1):
            starts = list(variances.other_hills(best))
            for _ in range((self._options.starts or 1) - 1):
                starts.append(best.point.x + best.basis @ self._generator.normal(0, 3, best.basis.shape[1]))
            tops += [variances.climbed(start, iterations) for start in starts]
        solutions = []
        for top in (top for top in tops if top.state.size):
            coefficients, *flat = np.split(
                top.state, np.cumsum([len(structure.entries), *(t.width**2 for t in structure.terms)])[:-1]
            )
            solutions.append(
                _Solution(
                    top, coefficients, [r.reshape(t.width, -1) for t, r in zip(structure.terms, flat, strict=True)]
                )
            )
        return solutions

    def _first_coefficients(self) -> list[np.ndarray]:
        """Those of the model without effects, at its best two hills."""
        structure = self.structure
        if isinstance(self.integrator, NormalIntegrator):
            found = (
                self.integrator.profiled([term.root(np.zeros(len(term.directions))) for term in structure.terms], False)
                if self._options.init
                else None
            )
            values = structure.values_at(found.coefficients, []) if found else structure.start
            return [structure.coefficients_at(self._overlaid(values))]
        for term in (term for term in structure.terms if term.is_flat):
            self.integrator.z[term.place] = np.linalg.solve(
                term.change, self._overlaid(structure.start)[term.entries[0]]
            )
        if not np.isnan(self._given[structure.entries]).any():
            return [structure.coefficients_at(self._given)]
        first, *others = self._without_terms(tolerance=0.01)
        return [first.coefficients, *[one.coefficients for one in others if 0.5 < first.value - one.value < 10][:1]]

    def _first_roots(self, coefficients: np.ndarray, is_given: bool) -> Roots:
        structure = self.structure
        if isinstance(self.integrator, LaplaceIntegrator):
            weights = structure.rows.expansion(structure.fixed_part(coefficients), structure.with_effects).weights
            totals = np.abs(weights).sum(-1).diagonal()
        else:
            totals = structure.rows.data[:1].sum(1) / np.exp(2 * coefficients[structure.predictors[1].places])
        roots = []
        for number, term in enumerate(structure.terms):
            own = max((totals[block.predictor] for block in structure.blocks if block.term == number), default=0)
            information = own / (term.levels if term.correlation else term.entries.size)
            scale = _FIRST_RATIO / np.sqrt(information) if 0 < information < np.inf else 1.0
            roots.append(term.root(term.coordinates(scale * np.eye(term.width))))
        if not is_given:
            return roots
        values = self._overlaid(structure.values_at(coefficients, roots))
        return [
            term.root_at(values) if len(term.scales) else root
            for term, root in zip(structure.terms, roots, strict=True)
        ]

    def _require_noise(self, top: Top) -> None:
        structure, target = self.structure, self._target
        if isinstance(self.integrator, NormalIntegrator) and not target.prior and len(top.point.x):
            found = self._variances.integral(top.point.x) if not top.is_regular else None
            if self._variances.is_unbounded(top.point.x) or (found and found.unit < self.integrator.rounding):
                sigma = _labels(target)[structure.entries[structure.predictors[1].places[0]]]
                raise ModelError(
                    f"The estimate of {sigma} is 0: the coefficients and the group effects fit the outcome exactly, as "
                    "when it is constant within each group. Fit one row for each group, without that group's term."
                )

    def starts(self) -> list[dict[str, np.ndarray]]:
        """By site, for a search in the model's own coordinates. The user's optimiser starts where `init` says."""
        target, structure, starts = self._target, self.structure, []
        low, high = target.layout.bounds
        is_used = np.isin(np.arange(len(low)), np.concatenate([structure.entries, structure.variance_entries]))
        for solution in self.solutions:
            values = self._inside(solution)
            values = self._overlaid(values) if self._options.optimizer else values
            is_wanted = (is_used & (values >= low) & (values <= high)) | ~np.isnan(self._given)
            names = [
                name for name, own in structure.places.items() if is_wanted[own].all() and name not in target.integrated
            ]
            starts.append(self._by_site(np.where(is_used, values, self._given), names))
        return starts

    def _by_site(self, values: np.ndarray, names: list[str]) -> dict[str, np.ndarray]:
        variables = self._target.layout.variables
        return {name: values[self.structure.places[name]].reshape(variables[name].shape) for name in names}

    def _inside(self, solution: _Solution) -> np.ndarray:
        """The values, with any singular root moved off its boundary."""
        structure, roots = self.structure, []
        spreads = np.split(solution.top.spread, np.cumsum([len(structure.entries), *(r.size for r in solution.roots)]))[
            1:
        ]
        for root, spread in zip(solution.roots, spreads, strict=False):
            least = np.linalg.norm(spread) / (10 * len(root)) or np.abs(root).max() / 100 or 0.01
            roots.append(triangular(np.hstack([root, least * np.eye(len(root))])))
        return structure.values_at(solution.coefficients, roots)

    def estimates(self) -> Estimates | None:
        """None unless the best top is regular and lies within the supports."""
        target, structure, labels = self._target, self.structure, _labels(self._target)
        if not (structure.is_whole and self.solutions and (best := self.solutions[0]).top.is_regular):
            return None
        coefficients, roots, value, effects = best.coefficients, best.roots, best.top.point.value, None
        if self._has_variances:
            # The effects are reported for the roots that the scales and correlations give.
            found = self._variances.integral(best.top.point.x, with_slopes=False, as_reported=True)
            if not found or (isinstance(self.integrator, NormalIntegrator) and found.unit < self.integrator.rounding):
                return None
            coefficients, roots, value = found.coefficients, found.roots, found.value
        values = structure.values_at(coefficients, roots)
        if structure.terms:
            assert found
            values[structure.reported.entries] = (effects := found.effects(structure, values)).means
        low, high = target.layout.bounds
        if ((values < low) | (values > high)).any() or any(
            (np.diff(values[own]) <= 0).any() for own in structure.ordered
        ):
            return None
        spread, is_singular = self._spread(best.top.spread, coefficients, roots, values)
        spread[self._unidentified] = np.nan
        problems = [wording.redundant(labels[self._unidentified])] if self._redundant else []
        rivals = [
            one for one in self.solutions[1:] if one.top.is_regular and value - one.top.point.value < wording.NEARLY
        ]
        for rival in rivals[: 0 if self._redundant else 1]:
            theirs = structure.values_at(rival.coefficients, rival.roots)
            is_moved = ~(np.abs(theirs - values) <= np.linalg.norm(spread, axis=1)) & (theirs != values)
            is_moved[structure.reported.entries] = False
            moved = self._by_site(theirs, [name for name, own in structure.places.items() if is_moved[own].any()])
            problems += [wording.rival(value - rival.top.point.value, moved)] * bool(moved)
        return Estimates(
            values=values,
            spread=np.delete(spread, structure.reported.entries, axis=0),
            effects=effects,
            log_density=value,
            log_likelihood=value,
            redundant=self._redundant,
            converged=True,
            problems=problems,
            notes=[],
            is_singular=is_singular,
        )

    def _spread(
        self, of_state: np.ndarray, coefficients: np.ndarray, roots: Roots, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A root of the values' covariance, by the delta method; and which of them are on a boundary."""
        structure, adtype = self.structure, self._target.adtype
        ends = np.cumsum([len(coefficients), *(root.size for root in roots)])
        (own, *of_roots), spread = np.split(of_state, ends[:-1]), np.zeros((len(values), of_state.shape[1]))
        spread[structure.entries], is_singular = structure.change @ own, np.zeros(len(values), bool)
        for entry in structure.entries[structure.is_log]:
            spread[entry] *= jacobian(adtype, jnp.exp, np.log(values[[entry]]))[0]
        for term, root, part in zip(structure.terms, self.solutions[0].roots, of_roots, strict=True):
            if not len(term.scales):
                continue
            width = term.width if term.correlation else 1
            at = (term.change @ root)[:width, :width].ravel()
            moves = np.tensordot(term.change, part.reshape(term.width, term.width, -1), 1)[:width, :width].reshape(
                len(at), -1
            )
            spread[term.scales], is_singular[term.scales] = (
                jacobian(adtype, scales_of, at) @ moves,
                values[term.scales] == 0,
            )
            if term.correlation and self._variances.is_singular(self.solutions[0].top.point.x, term):
                is_singular[term.correlation.entries] = True
            elif term.correlation:
                function = factor_of if term.correlation.form == "factor" else pairs_of
                spread[term.correlation.entries] = jacobian(adtype, function, at) @ moves
        spread[is_singular] = np.nan
        return spread, is_singular


def _as_solution(fit: newton.Fit) -> _Solution:
    point = Point(fit.coefficients, fit.value, np.zeros(0))
    return _Solution(Top(point, fit.basis, fit.coefficients, fit.basis, fit.is_regular), fit.coefficients, [])


def _are_apart(one: Top, other: Top) -> bool:
    return abs(one.point.value - other.point.value) > wording.TIE


def _labels(target: Target) -> np.ndarray:
    return np.array([label for variable in target.layout.of_kind("assume") for label in variable.labels()], object)
