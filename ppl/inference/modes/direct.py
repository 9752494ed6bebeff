"""The tops of a structure's likelihood. For maximum likelihood one is the answer, and for other modes the start."""

from collections.abc import Iterator
from itertools import chain, compress, islice
from typing import TypeVar

import numpy as np

from ppl.density.target import Target
from ppl.errors import ModelError
from ppl.inference.marginal.conditional import no_restricted_likelihood
from ppl.inference.marginal.integrals import LaplaceIntegrator, Roots, integrator_for
from ppl.inference.marginal.sites import structure_of
from ppl.inference.modes import newton, wording
from ppl.inference.modes.options import Options
from ppl.inference.modes.tops import Top, climbed, is_lost_in_rounding
from ppl.inference.modes.variance_starts import other_hills, rescaled
from ppl.inference.modes.variances import Variances
from ppl.messages.wording import counted, listing
from ppl.structure.columns import whitening
from ppl.structure.redundancy import redundancy
from ppl.structure.structure import Structure

Found = TypeVar("Found", Top, newton.NewtonFit)

_MANY_ROWS, _STARTS = 10_000, (9, 4)  # for a likelihood that is not concave: with fewer rows, and with more
_ROUGH = 0.01  # a gain in log likelihood that does not matter to a start
_LONG = 10  # a walk's typical effect, in steps: it may then have a smooth mode and a wiggly one
_CONTENDING = 2  # in log likelihood: how far below the best a start for the shapes may be, and still be climbed
_COLLAPSED = 18  # in log sigma: a ratio between two rows' at which the smaller variance is lost in rounding
_FIRST_RATIO = 2  # of a level's prior deviation to its standard error, at the start


class DirectSearch:
    """`tops` are of distinct heights, the best first. `variances` is None where Newton's method does it all."""

    def __init__(self, target: Target, structure: Structure, options: Options) -> None:
        self.target, self.structure, self._options = target, structure, options
        self.redundant, self.unidentified, absorbed = redundancy(structure)
        if absorbed.size:
            raise ModelError(
                f"REML cannot estimate {listing(self._labels(absorbed))}: the coefficients can take the place of "
                "those effects, as when a factor is both a term and a group. Take one of the two out."
            )
        self.ways = np.zeros((0, 0))  # to infinity, as a `NewtonFit` has them
        self._separated = np.zeros(0, int)  # coefficients and cuts with no finite estimate even without the effects
        self.may_be_separated = False  # under REML, if the fit without it could not tell
        self._generator, self._given = np.random.default_rng(options.seed), self._given_values()
        self.variances: Variances | None = None
        if structure.terms or structure.is_normal:
            self.integrator = integrator_for(structure)
            firsts, finite = self._first_coefficients()
            self.variances = Variances(structure, self.integrator, finite, self.redundant)
            found = self._with_terms(self.variances, firsts)
        else:
            fits = self._without_terms(newton.EXACT)
            found = [Top(f.coefficients, f.value, f.basis, f.coefficients, [], f.basis, f.is_regular) for f in fits]
            self.ways, self._separated = fits[0].ways, _endless_locations(structure, fits[0])
        if spike := next((top.spike for top in found if top.spike), None):
            # Another climb may have stopped where an effect leaps from one peak to the other.
            found = [top if top.is_finished else top._replace(value=-np.inf) for top in found]
        self.tops: list[Top] = []
        for top in _best_first(found):
            if top.value > -np.inf and all(abs(top.value - other.value) > wording.TIE for other in self.tops):
                self.tops.append(top)
        self._spike = None if self.tops else spike  # the reason that there is no top

    @staticmethod
    def of(target: Target, options: Options) -> "DirectSearch | None":
        def searched() -> DirectSearch | None:
            return DirectSearch(target, structure, options) if (structure := structure_of(target)) else None

        return target.once("direct search", searched)

    def _labels(self, entries: np.ndarray) -> list[str]:
        labels = self.target.layout.labels()
        return [labels[entry] for entry in entries]

    def _given_values(self) -> np.ndarray:
        """NaN where `init` has none; but under REML, those of the fit without it."""
        target, init, values = self.target, self._options.init, np.full(len(self.structure.start), np.nan)
        if target.flat and not self.structure.is_normal:  # a dispersion needs the coefficients to start from
            search = DirectSearch.of(target.unrestricted(), self._options._replace(init=None))
            if search and target.layout.holds(target.flat)[search._separated].any():
                raise no_restricted_likelihood(target, listing(self._labels(search._separated)))
            if search and search._spike:
                raise search._spike
            self.may_be_separated = not (search and search.tops and search.tops[0].is_regular)
            self.may_be_separated &= not self.structure.is_gaussian
            if search and search.tops:
                if not (top := search.tops[0]).is_regular:
                    top = top._replace(coefficients=search._revived(top.coefficients))
                values = search._inside(top)
        if init:
            plain = target.integrating((), ())
            for name, value in plain.constrain(plain.unconstrain(init, np.zeros(target.dimension))).items():
                if name in init:
                    values[self.structure.places[name]] = value.ravel()
        return values

    def _overlaid(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(self._given), values, self._given)

    def _without_terms(self, tolerance: float) -> list[newton.NewtonFit]:
        structure, iterations = self.structure.without_shapes, self._options.max_iterations
        start = structure.coefficients_at(self._overlaid(structure.start))
        fits = [newton.fitted(structure, start, tolerance, iterations, np.isnan(self._given[structure.entries]).any())]
        count = self._options.starts or (1 if structure.is_concave else _STARTS[structure.rows.count > _MANY_ROWS])
        if fits[0].value > -np.inf and count > 1:
            for start in islice(newton.further_starts(structure, fits[0], self._generator), count - 1):
                fits.append(newton.fitted(structure, start, tolerance, iterations, in_stages=False))
        # A start that lands far along the way to infinity sees a plain top there, so an equal that does not goes first.
        least = (fits := _best_first(fits))[0].value - wording.TIE
        return sorted(fits, key=lambda one: not (one.endless.size and one.value > least))

    def _collapsed(self, coefficients: np.ndarray) -> np.ndarray:
        """For each row, whether a formula for sigma has shrunk it to nothing, as it can where the mean is exact."""
        if not self.structure.is_gaussian or self.structure.has_noise or len(self.structure.predictors) != 2:
            return np.zeros(self.structure.rows.count, bool)
        logs = self.structure.fixed_part(coefficients)[1]
        return logs < logs.max() - _COLLAPSED

    def _revived(self, coefficients: np.ndarray) -> np.ndarray:
        """As a start: with one sigma for all rows, if any has collapsed. Effects may yet give those a variance."""
        if not self._collapsed(coefficients).any():
            return coefficients
        (_, offset, columns, places, _), found = self.structure.predictors[1], coefficients.copy()
        basis = whitening(columns.sandwich(np.ones(len(offset)), columns))[0]
        found[places] = basis @ (basis.T @ columns.sums(self.structure.fixed_part(coefficients)[1].max() - offset))
        return found

    def require_maximum(self) -> None:
        """Raises where no further search would find one."""
        if self._spike:
            raise self._spike
        if self.tops and not any(top.is_regular for top in self.tops):
            is_collapsed = np.append(self._collapsed(self.tops[0].coefficients), False)[self.structure.row_of]
            if is_collapsed.any():
                raise ModelError(
                    f"The estimate of sigma is 0 in {counted(int(is_collapsed.sum()), 'row')}, the first at position "
                    f"{is_collapsed.argmax()}. The mean fits those exactly, as in a level with one row or a constant "
                    "outcome. Merge that level with another, or simplify the formula for sigma."
                )

    def _with_terms(self, variances: Variances, firsts: list[np.ndarray]) -> list[Top]:
        structure, iterations, tops = self.structure, self._options.max_iterations, []
        is_given = any(not np.isnan(self._given[term.scales]).all() for term in structure.terms)
        for coefficients in firsts:
            shapes = list(self._shapes(coefficients))
            xs = [variances.coordinates(own, self._first_roots(own, is_given)) for own in shapes]
            if not is_given and any(term.field.typical_deviation > _LONG for term in structure.fields):
                xs += [variances.coordinates(shapes[0], self._first_roots(shapes[0], False, end)) for end in (0, 1)]
            starts = sorted(((x, 0.0) if is_given else rescaled(variances, x) for x in xs), key=lambda one: -one[1])
            own = [climbed(variances, x, iterations) for x, height in starts if height >= starts[0][1] - _CONTENDING]
            if _best_first(own)[0].held:  # a level top says little of the shape's other end
                own += [climbed(variances, x, iterations) for x, _ in starts[len(own) :]]
            tops += own
        if not (structure.is_concave or is_given or _best_first(tops)[0].is_finished):
            tops.append(climbed(variances, self._cautious_start(variances, firsts[0]), iterations))
        best = _best_first(tops)[0]
        fields = [self._labels(term.scales) for term in structure.fields]
        if structure.terms and not self.target.prior and variances.fits_exactly(best.x, best.coefficients):
            (sigma,) = self._labels(structure.entries[[structure.sigma_place]])
            if fields:
                raise ModelError(
                    f"The estimate of {sigma} is 0: the terms fit the outcome exactly, and the likelihood has no "
                    "maximum. For a gp, choose a rougher kernel; or give the rows' errors in se=."
                )
            raise ModelError(
                f"The estimate of {sigma} is 0, or under a millionth of a group scale: the coefficients and the "
                "effects fit the outcome, as when it is constant within each group. Fit one row for each group, "
                "without that group's term."
            )
        if fields and is_lost_in_rounding(variances, best):
            raise ModelError(
                f"Rounding hides the estimate of {listing(chain(*fields))}, since the effects are tied so tightly. "
                "For a very smooth curve over many times, use s() or round the times more coarsely."
            )
        if not best.is_regular or (is_given and self._options.starts == 1):
            return tops
        moves = self._generator.normal(0, 3, ((self._options.starts or 1) - 1, best.basis.shape[1])) @ best.basis.T
        return tops + [climbed(variances, x, iterations) for x in [*other_hills(variances, best), *(best.x + moves)]]

    def _cautious_start(self, variances: Variances, first: np.ndarray) -> np.ndarray:
        """Without effects, a dispersion may take the place of extra zeros. And under small scales each has one peak."""
        own = next(self._shapes(first))
        own = np.where(self.structure.is_of_mean, own, self.structure.coefficients_at(self.structure.start))
        return variances.coordinates(own, [root / 2 for root in self._first_roots(own, is_given=False)])

    def _shapes(self, coefficients: np.ndarray) -> Iterator[np.ndarray]:
        """With the fields' shapes at their first starts, and then each in turn at its others."""
        structure = self.structure
        own = structure.with_columns.stop
        yield (first := np.append(coefficients[:own], structure.coefficients_at(self._overlaid(structure.start))[own:]))
        for place, term in structure.shaped(structure.terms):
            for shape in term.field.starts[1:] if np.isnan(self._given[term.shape_entry]) else ():
                (moved := first.copy())[place] = term.coefficient_at(shape)
                yield moved

    def _first_coefficients(self) -> tuple[list[np.ndarray], np.ndarray]:
        """Those of `init`, or of the model without effects at its best two hills; and the directions to search in."""
        structure, start = self.structure, self._overlaid(self.structure.start)
        every_way = np.eye(structure.with_columns.stop)
        if not isinstance(self.integrator, LaplaceIntegrator):  # sigma is only a unit for any scales that are given
            zeros = [term.root(np.zeros(len(term.directions))) for term in structure.terms]
            own = structure.coefficients_at(structure.start)
            found = self.integrator.profiled(own, zeros, with_slopes=False) if self._options.init else None
            start = self._overlaid(structure.values_at(found.coefficients, [])) if found else start
            return [structure.coefficients_at(start)], every_way
        for term in (term for term in structure.terms if term.is_flat):
            self.integrator.z[term.place] = np.linalg.solve(term.change, start.take(term.entries.ravel()))
        are_given = not np.isnan(self._given[(structure := structure.without_shapes).entries]).any()
        if are_given and (self.target.flat or self.target.model._starts):  # then there are no linear coefficients
            return [structure.coefficients_at(start)], every_way
        first, *others = self._without_terms(_ROUGH)
        exact = newton.fitted(
            structure, first.coefficients, newton.EXACT, self._options.max_iterations, in_stages=False
        )
        self._separated = _endless_locations(structure, exact)
        if 0 < len(self._separated) == len(exact.endless):  # effects cannot undo separation
            first, self.ways = exact, exact.ways
        elif are_given:
            return [structure.coefficients_at(start)], every_way
        if not exact.is_regular and self._collapsed(first.coefficients).any():
            return [self._revived(first.coefficients)], every_way
        second = [one.coefficients for one in others if 0.5 < first.value - one.value < 10][:1]
        is_held = self.ways.size and exact.is_regular
        return [first.coefficients, *second], exact.basis[:, exact.basis.any(axis=0)] if is_held else every_way

    def _first_roots(self, coefficients: np.ndarray, is_given: bool, smoothness: float = 0.5) -> Roots:
        structure, roots = self.structure, []
        if structure.is_normal:
            totals = structure.rows.data[:1].sum(1) / np.exp(2 * coefficients[structure.sigma_place])
        else:
            weights = structure.rows.expansion(structure.fixed_part(coefficients), structure.with_effects).weights
            totals = np.abs(weights).sum(-1).diagonal()
        for number, term in enumerate(structure.terms_at(coefficients)):
            own = max((totals[block.predictor] for block in structure.blocks if block.term == number), default=0)
            information = own / (term.levels if term.correlation else term.entries.size)
            scale = _FIRST_RATIO / np.sqrt(information) if 0 < information < np.inf else 1.0
            roots.append(term.first_root(scale, smoothness))
        if is_given:
            values = self._overlaid(structure.values_at(coefficients, roots))
            return [
                t.root_at(values) if len(t.scales) else root for t, root in zip(structure.terms, roots, strict=True)
            ]
        return roots

    def starts(self, at_top: bool) -> list[dict[str, np.ndarray]]:
        """By site, for a search in the model's own coordinates. Unless `at_top`, those in `init` are as given."""
        target, structure, starts = self.target, self.structure, []
        (low, high), is_wanted = target.layout.bounds, ~np.isnan(self._given)
        is_wanted[structure.entries] = is_wanted[structure.variance_entries] = True
        for top in self.tops:
            values = self._overlaid(self._inside(top)) if self._options.init and not at_top else self._inside(top)
            is_usable = is_wanted & (values >= low) & (values <= high)
            names = [name for name, own in structure.places.items() if is_usable[own].all()]
            starts.append(
                {n: v for n, v in target.layout.by_site(values).items() if n in names and n not in target.integrated}
            )
        return starts

    def _inside(self, top: Top) -> np.ndarray:
        """The values, with any singular root moved off its boundary by a tenth of a standard error."""
        roots, terms = [], self.structure.terms_at(top.coefficients)
        for term, root, spread in zip(terms, top.roots, self.structure.split(top.spread)[1:], strict=False):
            least = np.linalg.norm(spread) / (10 * len(root)) or np.abs(root).max() / 100 or 0.01
            roots.append(term.inside(root, least))
        return self.structure.values_at(top.coefficients, roots)


def _endless_locations(structure: Structure, fit: newton.NewtonFit) -> np.ndarray:
    """The entries of the mean that have no finite estimate. An ordered outcome's cuts are its intercepts."""
    is_location = structure.is_of_mean.copy()
    for one in compress(structure.predictors, structure.rows.signature.is_relative):
        is_location[one.places] = True
    return structure.entries[np.intersect1d(fit.endless, np.flatnonzero(is_location))]


def _best_first(found: list[Found]) -> list[Found]:
    """Among equals, one that is regular."""
    best = max(one.value for one in found)
    return sorted(found, key=lambda one: (not (one.is_regular and one.value > best - wording.TIE), -one.value))
