"""Any smooth density with some sites integrated out, from Hessian-vector products."""

from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from ppl.ad.higher import HigherDerivatives
from ppl.density.integrated import imputed_sites
from ppl.density.target import Target
from ppl.errors import ModelError
from ppl.inference.marginal.conditional import ConditionalEffects, Joint, MarginalAtMode, conditional_mode, no_peak
from ppl.inference.marginal.hessian import Hessian
from ppl.inference.marginal.sites import shares_of
from ppl.inference.marginal.sparsity import find_links
from ppl.inference.optimisation.objective import Objective
from ppl.structure.cholesky import Cholesky

_MOST_RESCALINGS = 8
_MOST_BEND = 1e-3  # of an effect's slope, in standard deviations: below it, Laplace's method counts as exact
_RIDGES = (0, 1e-3, 0.1, 1.5, 10, 1e3)  # times the diagonal, until it is definite
_DISTANCES = (4, -4, 16, -16)  # from a peak, in standard deviations, at which searches for others start
_MOST_PEAKS = 20  # that are weighed after each of those searches
_NEGLIGIBLE = 5  # a peak that is this much lower in log density has under 1% of the mass
_NEAREST = 1000  # times the noise: a bym2 share nearer to 1 makes its parts so alike that rounding hides the slope


class _Conditional(NamedTuple):
    here: Joint  # at the effects' mode
    factor: Cholesky
    value: float  # of the marginal density
    slopes: np.ndarray | float  # of its correction


class GeneralMarginal:
    """By Laplace's method. `x` is a whole vector at which the joint density is finite."""

    def __init__(self, target: Target, x: np.ndarray) -> None:
        self._target, self._joint, self._x, self._height = target, Objective(target), x, -np.inf
        self._derivatives = target.once("higher derivatives", lambda: HigherDerivatives(target.gradient, x))
        by_site = {name: np.array(target.layout.entries_of([name])) for name in target.integrated}
        by_site = dict(sorted(by_site.items(), key=lambda site: -len(site[1])))
        ends = list(accumulate(map(len, by_site.values()), initial=0))
        self._sites = dict(zip(by_site, map(slice, ends, ends[1:]), strict=True))
        self._effects = np.concatenate(list(by_site.values()))
        self.others, self.noise = np.setdiff1d(np.arange(len(x)), self._effects), self._derivatives.noise
        self._scale = self._best_scale = np.ones(len(self._effects))
        self._is_share = target.layout.is_in(shares_of(target))[self.others]
        self._find_links(x)

    def _find_links(self, x: np.ndarray) -> None:
        """A little way off, where no link vanishes by chance, as one does at a correlation of 0."""
        layout = self._target.layout
        self._factor: Cholesky | None = None
        is_moved = layout.is_constrained | layout.is_in(self._target.standardised)
        moved = x + is_moved * np.random.default_rng(0).uniform(0.005, 0.01, len(x))
        x = moved if np.isfinite(self._joint(moved).value) else x
        self._hessian = Hessian(self._sites, lambda move: self._along(x, move)[self._effects], self._scale)

    def _along(self, x: np.ndarray, *moves: np.ndarray) -> np.ndarray:
        """The derivative of minus the whole gradient, along moves of the effects."""
        return -self._derivatives.along(x, self._embedded(self._scale, 1), *map(self._embedded, moves))

    def _embedded(self, of_effects: np.ndarray, elsewhere: float = 0) -> np.ndarray:
        (whole := np.full((*of_effects.shape[:-1], len(self._x)), float(elsewhere)))[..., self._effects] = of_effects
        return whole

    def _factorise(self, here: Joint) -> tuple[Cholesky, bool] | None:
        def product(move: np.ndarray) -> np.ndarray:
            return self._along(here.details[0], move)[self._effects]

        has_searched = False
        for _ in range(_MOST_RESCALINGS):
            flat, before = self._hessian.measure(product, self._scale), self._scale
            if not np.isfinite(flat).all():
                return None
            diagonal = np.abs(flat[self._hessian.pattern.diagonal])
            self._scale = np.where(diagonal > 0, diagonal**-0.5, before)
            if not self._derivatives.is_exact and np.abs(np.log(self._scale / before)).max() > 1:
                continue
            # A link that had underflowed may have grown.
            self._matrix = matrix = self._hessian.matrix(flat)
            move = self._scale * np.cos(np.arange(len(before)))
            is_missed = np.abs(product(move) - matrix @ move) > self.noise**0.5 * 10 * (abs(matrix) @ self._scale)
            if has_searched or not is_missed.any():
                break
            self._find_links(here.details[0])
            has_searched = True
        else:
            return None
        for ridge in _RIDGES:
            raised = flat.copy()
            raised[self._hessian.pattern.diagonal] += ridge * self._scale**-2
            with suppress(np.linalg.LinAlgError):
                return Cholesky(self._hessian.pattern, raised), not ridge
        return None

    def _peak(self, others: np.ndarray, start: np.ndarray) -> tuple[Joint, Cholesky] | None:
        whole, self._scale = self.whole(others), self._best_scale

        def joint(z: np.ndarray) -> Joint:
            (x := whole.copy())[self._effects] = z
            _, value, gradient = self._joint(x)
            return Joint(z, value, gradient[self._effects], (x, gradient))

        return conditional_mode(joint, self._factorise, joint(start), self._factor, self.noise)

    def _conditional(self, others: np.ndarray, with_gradient: bool) -> _Conditional | None:
        """Each search for the effects' mode starts from the highest point so far."""
        if (others[self._is_share] > -np.log(_NEAREST * self.noise)).any():
            return None
        if not (found := self._peak(others, self._x[self._effects])):
            return None
        here, factor = found
        added, slopes = self._correction(here.details[0], with_gradient)
        value = here.value + (len(here.z) * np.log(2 * np.pi) - factor.log_determinant) / 2 + added
        if value > self._height - 1:
            self._x, self._factor, self._height = here.details[0], factor, max(value, self._height)
            self._best_scale = self._scale
        return _Conditional(here, factor, value, slopes) if value > -np.inf else None

    def _correction(self, x: np.ndarray, with_gradient: bool) -> tuple[float, np.ndarray | float]:
        """To Laplace's integral, at the effects' peak; and its gradient in the whole vector."""
        return 0.0, 0.0

    def peak_at(self, others: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """The whole vector there, and the standard deviation of each effect in it."""
        found = self._conditional(others, with_gradient=False)
        return found and (found.here.details[0], self._deviations(found.factor))

    def _deviations(self, factor: Cholesky) -> np.ndarray:
        return self._embedded(np.sqrt(factor.inverse[factor.pattern.diagonal]))

    def bent(self, x: np.ndarray, deviations: np.ndarray) -> list[str]:
        """The sites that are not normal given the data: their slopes are not linear in the effects."""
        move = deviations * np.random.default_rng(0).choice([-1, 1], len(x))
        bends = np.abs(np.diff([self._joint.raw(x + t * move)[1] for t in range(3)], 2, axis=0)[0] * deviations)
        return [name for name, part in self._sites.items() if not bends[self._effects[part]].max() < _MOST_BEND]

    def links(self, name: str) -> int:
        """The most effects of this site that any one of them is linked to, itself included."""
        return int(np.diff(self._matrix[self._sites[name], self._sites[name]].indptr).max())

    def value_and_gradient(self, others: np.ndarray) -> tuple[float, np.ndarray]:
        if not (found := self._conditional(np.asarray(others), with_gradient=True)):
            return -np.inf, np.zeros(len(self.others))
        here, factor, value, slopes = found
        x, gradient = here.details
        bend = sum(self._along(x, *moves) for moves in self._hessian.as_products(factor.inverse, self._scale)) / 2
        bend = bend - slopes
        adjoint = factor.solve(here.slope - np.asarray(bend)[self._effects])  # the mode moves with the other parameters
        return value + adjoint @ here.slope, (gradient - bend - self._along(x, adjoint))[self.others]

    def whole(self, others: np.ndarray) -> np.ndarray:
        x = np.tile(self._x, (*others.shape[:-1], 1))
        x[..., self.others] = others
        return x

    def constrain(self, others: np.ndarray) -> dict[str, np.ndarray]:
        values = self._target.constrain(self.whole(others))
        return {name: value for name, value in values.items() if name not in self._sites}

    def _required(self, others: np.ndarray) -> tuple[Joint, Cholesky, float]:
        if not (found := self._conditional(others, with_gradient=False)):
            raise no_peak(self._target)
        return found.here, found.factor, found.value

    def at_mode(self, others: np.ndarray, basis: np.ndarray) -> MarginalAtMode:
        self._require_one_peak(others)
        (here, factor, value), target = self._required(others), self._target
        self._require_normal_where_imputed(here, factor)
        x, layout = here.details[0], target.layout

        def values(move: np.ndarray | float) -> np.ndarray:
            (moved := x.copy())[self._effects] += move
            found = target.constrain(moved)
            return np.concatenate([found[name].ravel() for name in target.integrated])

        is_linear = {
            name: not (name in target.scored or layout.is_constrained[layout.places[name][0]].any())
            for name in target.integrated
        }
        mask, means = np.repeat([*is_linear.values()], [layout.variables[name].size for name in is_linear]), values(0.0)
        loadings = sp.csr_array((len(means), len(here.z)))
        if mask.any():
            loadings = find_links(
                lambda move: np.where(mask, values(move) - means, 0.0), len(here.z), may_be_dense=True
            )
        if target.prior:  # less the priors of the others
            value += float(target.likelihood_only().value(x)) - here.value
        scale, directions = np.ones(len(x)), np.zeros((len(x), basis.shape[1]))
        scale[self._effects], directions[self.others] = self._scale, basis
        scale[self.others] = np.linalg.norm(basis, axis=1) + np.finfo(float).tiny
        for direction in (direction for direction in directions.T if direction.any()):  # the effects' mode follows
            direction[self._effects] = factor.solve(self._derivatives.along(x, scale, direction)[self._effects])
        moves = target.value_moves(x, directions)
        own = moves[layout.holds(target.integrated)]
        effects = ConditionalEffects(means, loadings, factor, (self._matrix / 2).tocoo(), own, mask)
        return MarginalAtMode(moves, effects, value)

    def draws(self, points: np.ndarray, generator: np.random.Generator) -> tuple[dict[str, np.ndarray], np.ndarray]:
        self._require_one_peak(points.mean(0))
        xs, densities = self.whole(points), np.zeros(len(points))
        for i, others in enumerate(points):
            here, factor, densities[i] = self._required(others)
            self._require_normal_where_imputed(here, factor)
            xs[i, self._effects] = here.z + factor.draw(generator)
        return self._target.site_values(xs), densities

    def _require_one_peak(self, others: np.ndarray) -> None:
        """In a mixture, an effect may have a peak for each class of its rows. Laplace's method would count just one."""
        if not self._target.layout.has_mixture:
            return
        here, factor, _ = self._required(others)
        deviations, links = np.sqrt(factor.inverse[factor.pattern.diagonal]), sp.csr_array(self._matrix)

        def moved(peak: tuple[Joint, Cholesky] | None) -> np.ndarray:
            return np.flatnonzero(np.abs(peak[0].z - here.z) > deviations if peak else [])

        for far in (self._peak(others, here.z + distance * deviations) for distance in _DISTANCES):
            if not (far and len(entries := moved(far))):
                continue
            # Each set of linked effects has its own peaks, whose falls would add up if all moved at once.
            count, sets = connected_components(links[entries][:, entries], directed=False)
            for own in (entries[sets == number] for number in range(min(count, _MOST_PEAKS))):
                (start := here.z.copy())[own] = far[0].z[own]
                rival = self._peak(others, start)
                if rival and len(moved(rival)) and rival[0].value > here.value - _NEGLIGIBLE:
                    name = next(name for name, part in self._sites.items() if own[0] < part.stop)
                    raise ModelError(
                        f"{name!r} cannot be integrated out: it has a peak for each class of the mixture that could "
                        "explain its rows, and Laplace's method would count only one. Use ppl.sample."
                    )

    def _require_normal_where_imputed(self, here: Joint, factor: Cholesky) -> None:
        """Each missing entry has one row's data, so the errors of Laplace's method would add up, and never shrink."""
        if not (imputed := [name for name in imputed_sites(self._target) if name in self._sites]):
            return
        for name in self.bent(here.details[0], self._deviations(factor)):
            if name in imputed:
                raise ModelError(
                    f"The missing entries of {name!r} cannot be integrated out exactly: given the rest of the model "
                    "they are not normal, and Laplace's method would bias the estimates. Use ppl.sample. An outcome "
                    "that nothing else uses need not be imputed: observe it under .mask(~np.isnan(y))."
                )
