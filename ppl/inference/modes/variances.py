"""Climb a structure's marginal likelihood, in the entries of its terms' roots and any coefficients not profiled out."""

from collections.abc import Iterator
from itertools import compress, islice, pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from ppl.inference.marginal.integrals import Integral, LaplaceIntegrator, NormalIntegrator, Roots
from ppl.inference.marginal.second_order import curvature_along
from ppl.inference.optimisation.lbfgs import ascend
from ppl.inference.optimisation.objective import Objective, Point
from ppl.messages.progress import advance
from ppl.structure.columns import whitening
from ppl.structure.fields.term import FieldTerm
from ppl.structure.structure import Structure
from ppl.structure.terms import Term, effective_df

_MOST_ROUNDS, _MOST_ITERATIONS, _MOST_UPDATES, _MOST_DOUBLINGS = 10, 200, 10, 20
_NOISE, _AIM = 1e-11, 1e-9  # in the value; and the squared length of a step that is left, in standard errors
_AT_ZERO = 1e-3  # in standard errors
_WEAK, _SETTLED = 1e-3, 0.02  # a curvature, and its change over a step, relative to the one expected
LOOSE = 10  # a standard error in a shape's logit or logarithm, which then spans all its range
_LEVEL = 1e-3  # a change in log likelihood, over a unit of that
_NOISELESS = 1e4  # a field's scale over sigma, at which the likelihood has levelled off
_MOST_ROUNDING = 0.0025  # in log likelihood
_FAR = 100  # a gain in log likelihood
_DEEPEST, _NEAR, _RISE = 15, 4, 0.01  # in log likelihood: the end of a walk, a hill that is worth climbing, and a hill
_LARGEST_RATIO = 1e6  # of a scale to sigma; beyond it H rounds the prior away


class Top(NamedTuple):
    x: np.ndarray
    value: float
    basis: np.ndarray  # basis @ basis.T is the covariance of x
    coefficients: np.ndarray
    roots: Roots
    spread: np.ndarray  # likewise for the coefficients, and then each root's entries
    is_regular: bool
    z: np.ndarray = np.zeros(0)  # the standardised effects, if it is regular


class Variances:
    """For a normal outcome the roots are in units of sigma. `redundant` directions are not identified."""

    def __init__(self, structure: Structure, integrator: LaplaceIntegrator | NormalIntegrator, redundant: int) -> None:
        self._structure, self._integrator, self._redundant = structure, integrator, redundant
        self._searched = slice(structure.with_columns.stop if structure.is_normal else 0, None)  # of the coefficients
        self._fixed = len(structure.entries) - self._searched.start
        self._shapes = [place - self._searched.start for place in structure.shapes.values()]
        ends = np.cumsum([self._fixed, *(len(term.directions) for term in structure.terms)])
        self._terms = [(term, slice(*own)) for term, own in zip(structure.terms, pairwise(ends), strict=True)]
        self._objective = Objective(self, noise=_NOISE)
        self._estimated = [(term, own) for term, own in self._terms if len(term.scales)]
        self._last: tuple[bytes, Integral | None] = b"?", None
        self.finite = np.eye(structure.with_columns.stop)  # the coefficients' directions; separation holds the others

    @property
    def _endless(self) -> int:
        return len(self.finite) - self.finite.shape[1]

    def coordinates(self, coefficients: np.ndarray, roots: Roots) -> np.ndarray:
        unit = np.exp(coefficients[self._structure.sigma_place]) if self._structure.is_normal else 1.0
        terms = self._structure.terms_at(coefficients)
        own = [term.coordinates(root / unit) for term, root in zip(terms, roots, strict=True)]
        if self._structure.is_normal:  # a start is not to be taken for a sigma of 0
            own = [part / max(1, 100 * np.abs(part).max(initial=0) / _LARGEST_RATIO) for part in own]
        return np.concatenate([coefficients[self._searched], *own])

    def _unpacked(self, x: np.ndarray, as_reported: bool = False) -> tuple[np.ndarray, Roots]:
        """The coefficients, with 0 for those that are profiled out, and the roots."""
        (coefficients := np.zeros(len(self._structure.entries)))[self._searched] = x[: self._fixed]
        terms = self._structure.terms_at(coefficients)
        pairs = [(term, term.root(x[own])) for term, (_, own) in zip(terms, self._terms, strict=True)]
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

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        if not (found := self.integral(x)):
            return -np.inf, np.zeros(len(x))
        self._objective.noise = max(_NOISE, found.factor.rounding)
        terms, slopes = self._structure.terms_at(found.coefficients), found.slopes.copy()
        for place, term in self._structure.shaped(terms):
            own = term.shape_slope(found.roots[number := terms.index(term)], found.root_slopes[number])
            slopes[place] += own * term.shape_at(found.coefficients[place])[1]
        pairs = zip(terms, found.root_slopes, strict=True)
        return found.value, np.concatenate([slopes[self._searched], *(t.slopes(s * found.unit) for t, s in pairs)])

    def _is_unbounded(self, x: np.ndarray) -> bool:
        return self._structure.is_normal and bool(np.abs(x).max(initial=0) > _LARGEST_RATIO)

    def is_lost_in_rounding(self, top: Top) -> bool:
        """As when a long walk of the second order is nearly straight."""
        return bool(top.value > -np.inf and (found := self.integral(top.x)) and found.factor.rounding > _MOST_ROUNDING)

    def fits_exactly(self, top: Top) -> bool:
        """Whether sigma is 0."""
        if not isinstance(self._integrator, NormalIntegrator):
            return False
        sigma = np.exp(top.coefficients[self._structure.sigma_place])
        return self._is_unbounded(top.x) or sigma < self._integrator.least_sigma

    def is_singular(self, x: np.ndarray, term: Term) -> bool:
        return not term.root(x[dict(self._terms)[term]]).diagonal().all()

    def rescaled(self, x: np.ndarray) -> tuple[np.ndarray, float]:
        """By the updates of Fellner and Schall, which are quick from far off, and slow near the top. And its height."""
        found = self._roughly(x, None) if self._estimated else None
        height = found.value if found else -np.inf
        for _ in range(_MOST_UPDATES):
            if not found or self._is_unbounded(x):
                break
            moved, z, largest = x.copy(), found.z.copy(), 0.0
            prior = self._structure.prior_at(found.coefficients)
            shrinkages, of_prior = self._structure.precision.shrinkages(prior, found.factor), prior.times(z)
            for term, (_, own), shrinkage in zip(prior.terms, self._terms, shrinkages, strict=True):
                if len(term.scales):
                    moved[own], same, change = term.updated(x[own], term.of(z), term.of(of_prior), shrinkage)
                    z[term.place], largest = same.ravel(), max(largest, change)
            before, found = found, self._roughly(moved, z)
            if not found or found.value < before.value:
                break
            x, height = moved, found.value
            advance(found.value)
            if largest < np.log(2) or found.value - before.value < 1:
                break
        return x, height

    def _roughly(self, x: np.ndarray, z: np.ndarray | None) -> Integral | None:
        if isinstance(integrator := self._integrator, NormalIntegrator):
            return self.integral(x, with_slopes=False)
        near = integrator.z if z is None else z
        return integrator.at(*self._unpacked(x), with_slopes=False, near=near, is_rough=True)

    def climbed(self, x: np.ndarray, iterations: int) -> Top:
        """By L-BFGS, in the coordinates that the expected curvature makes round, and then the observed one."""
        point, newton = self._objective(x), None
        weakest: list[np.ndarray] = []
        if not (found := self.integral(x)) or self._is_unbounded(x):
            return self._irregular(point)
        basis, is_whole = self._expected(found)
        for rounds_left in reversed(range(min(_MOST_ROUNDS, iterations))):
            before, path = point.value, ascend(self._objective, point, basis, is_round=True)
            for point in islice(path, min(iterations, _MOST_ITERATIONS)):
                if np.sum((basis.T @ point.gradient) ** 2) < _AIM or self._is_unbounded(point.x):
                    break
            point, basis = self._without_noise(point, self._without_idle_shapes(point.x, basis))
            found = self.integral(point.x)
            if not found or self._is_unbounded(point.x) or not (measured := self._curvature(found, basis)):
                return self._irregular(point)
            values, basis, spread = measured
            least = values.min(initial=1)
            if least < _WEAK and point.value - before > _FAR:  # what was expected there says nothing here
                basis, is_whole = self._expected(found)
                continue
            weakest = [basis[:, 0]] if least < _WEAK else weakest
            is_saddle = least < -(_WEAK**2)  # as a scale of 0 is when the data ask for more
            if is_saddle and (higher := self._off_saddle(point, basis[:, 0])):
                point = higher
                continue
            left = np.linalg.norm(step := basis.T @ point.gradient)
            if level := self._level_shapes(basis, step, is_late=rounds_left == 2 and iterations >= _MOST_ROUNDS):
                basis, weakest = _holding(basis, level), []
                continue
            # On a narrow ridge that bends, the curvature changes over a tiny part of a standard error.
            is_settled = left < _AT_ZERO * _narrowness(basis) or (point is newton and abs(values - 1).max() < _SETTLED)
            if left**2 < 100 * max(_AIM, self._objective.noise) and (is_settled or not rounds_left) and not is_saddle:
                break
            if left**2 < _RISE:  # by Newton's method, since rounding may hide the gain from a line search
                newton = self._objective(point.x + basis @ step)
                point = newton if newton.value > point.value - _RISE else point
        else:
            return self._irregular(point)
        for way in weakest + self._loose(basis):
            # A ridge or the way to infinity, unless it falls on both sides.
            ends = (self._objective(point.x + length * way).value for length in (0.3, -0.3))
            is_whole &= all(-np.inf < end < point.value - 1e-3 for end in ends)
        if found.spread.size:  # what was profiled out. Sigma is in the last column, and scales the roots.
            of_roots = np.zeros((len(spread) - len(found.spread), found.spread.shape[1]))
            of_roots[:, -1] = _state(found)[len(found.spread) :] * found.spread[:, -1].max()
            spread = np.hstack([spread, np.vstack([found.spread, of_roots])])
            is_whole &= found.spread.shape[1] == self._structure.with_columns.stop
        x = self._with_zeros(point.x + basis @ (basis.T @ point.gradient), basis)
        return Top(x, point.value, basis, found.coefficients, found.roots, spread, is_whole, found.z)

    def _off_saddle(self, point: Point, way: np.ndarray) -> Point | None:
        """Far along a level ridge, a gain may be all rounding."""
        nearby = [(self._objective(point.x + t * way), self._objective.noise) for t in (1, -1, 0.1, -0.1, 0.01)]
        higher = [one for one, noise in nearby if one.value > point.value + 10 * noise]
        return max(higher, key=lambda one: one.value, default=None)

    def _level_shapes(self, basis: np.ndarray, step: np.ndarray, is_late: bool) -> list[int]:
        """Those that are to be held, since a search for their top would end in rounding."""
        own = basis[self._shapes]
        errors = np.linalg.norm(own, axis=1)
        is_level = (errors > LOOSE) & (np.abs(own @ step) < _LEVEL * errors**2)  # the slope along its ridge
        if is_late and errors.any() and np.linalg.norm(step) < 1:
            is_level[errors.argmax()] = True
        return list(compress(self._shapes, is_level))

    def holds_shape(self, top: Top) -> bool:
        return top.is_regular and not top.basis[self._shapes].any(axis=1).all()

    def bound_of(self, top: Top, place: int, term: FieldTerm) -> float:
        """That to which a held shape can go on with no loss, and all else held. Infinity if there is none."""
        x, own = top.x.copy(), place - self._searched.start
        is_rising = bool(x[own] > term.coefficient_at(term.field.starts[0]))
        x[own] += 1 if is_rising else -1
        found = self.integral(x, with_slopes=False)
        is_level = found and found.value > top.value - 10 * max(_AIM, found.factor.rounding)
        return term.bounds[is_rising] if is_level else np.inf

    def _without_idle_shapes(self, x: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """Under a scale of 0, a field's shape changes nothing."""
        is_tiny, shapes = np.abs(x) < _AT_ZERO * np.linalg.norm(basis, axis=1), self._structure.shapes
        scales = {place - self._searched.start: is_tiny[self._terms[number][1]] for number, place in shapes.items()}
        if idle := [place for place, own in scales.items() if own.size and own.all() and basis[place].any()]:
            return _holding(basis, idle)
        return basis

    def _without_noise(self, point: Point, basis: np.ndarray) -> tuple[Point, np.ndarray]:
        """A field with an effect for each row may leave sigma at 0, which is where its ratio to sigma is then held."""
        ratios = np.abs(point.x[self._fixed :])
        if not (self._structure.is_normal and self._structure.fields and 1 < ratios.max(initial=0) != _NOISELESS):
            return point, basis
        x, own, place = point.x.copy(), slice(self._fixed, None), self._fixed + int(ratios.argmax())
        x[own], tolerance = x[own] / x[place] * _NOISELESS, 10 * self._structure.rows.count / _NOISELESS**2
        if not ((near := self.integral(x, with_slopes=False)) and near.value > point.value - tolerance):
            return point, basis
        before = self.integral(_with(x, own, x[own] / 3), with_slopes=False)  # further on there is more rounding
        if not (before and abs(before.value - near.value) < 3**2 * tolerance):
            return point, basis
        point = self._objective(x)
        return point, _holding(self._expected(near)[0], [place])

    def is_noiseless(self, top: Top) -> bool:
        return bool(self._structure.fields) and _NOISELESS in top.x[self._fixed :]

    def _loose(self, basis: np.ndarray) -> list[np.ndarray]:
        """A move of one standard error in each coefficient of a dispersion for which that is a large change."""
        ways = []
        for one in (one for one in self._structure.predictors if not self._structure.is_normal and one.name != "eta"):
            count, errors = self._structure.rows.count, np.linalg.norm(own := basis[one.places], axis=1)
            sizes = np.sqrt(one.columns.sandwich(np.ones(count), one.columns).diagonal() / count)
            ways += [
                basis @ row / error for row, error, size in zip(own, errors, sizes, strict=True) if error * size > 1
            ]
        return ways

    def _irregular(self, point: Point) -> Top:
        found, none = self.integral(point.x), np.zeros((0, 0))
        if not found:
            return Top(point.x, -np.inf, none, np.zeros(len(self._structure.entries)), [], none, is_regular=False)
        value = point.value - 10 * found.factor.rounding  # lest it outrank a true top
        return Top(point.x, value, none, found.coefficients, found.roots, none, is_regular=False)

    def _curvature(self, found: Integral, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """Its eigenvalues in this basis, a basis that starts with the least one's direction, and the state's spread."""
        of_coefficients = np.zeros((len(found.coefficients), count := basis.shape[1]))
        of_coefficients[self._searched] = basis[: self._fixed]
        of_terms = [basis[own] for _, own in self._terms]
        curvature, moves = curvature_along(self._structure, self._integrator, found, of_coefficients, of_terms)
        if not np.isfinite(curvature).all():
            return None
        values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
        sizes, spare = np.abs(values), self._redundant + self._endless - (len(basis) - count)
        is_kept = (np.argsort(np.argsort(sizes)) >= spare) | (sizes > _WEAK)
        turn = vectors[:, is_kept] / np.sqrt(np.maximum(sizes[is_kept], 1e-8))
        return values[is_kept], basis @ turn, moves @ turn

    def _expected(self, found: Integral) -> tuple[np.ndarray, bool]:
        """A basis, with the levels taken to be independent; and whether it has every direction."""
        basis, structure = np.zeros((0, 0)), self._structure
        if isinstance(self._integrator, LaplaceIntegrator):
            curvature = self._integrator.curvature(found)[structure.with_columns, structure.with_columns]
            basis = self.finite @ whitening(self.finite.T @ curvature @ self.finite)[0]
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

    def _with_zeros(self, x: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """The likelihood is even in each column of a root, so a top within rounding of 0 is at 0."""
        is_tiny = np.abs(x) < _AT_ZERO * np.linalg.norm(basis, axis=1)
        for term, own in self._estimated:
            columns = np.tri(term.width).nonzero()[1] if term.correlation else np.arange(len(term.directions))
            x[own] = np.where(np.bincount(columns, ~is_tiny[own])[columns] == 0, 0.0, x[own])
        return x

    def other_hills(self, top: Top) -> Iterator[np.ndarray]:
        """Starts, found by doubling and halving each root that the data leave loose."""
        x, height = top.x, top.value
        for term, own in () if self.is_noiseless(top) else self._estimated:
            sizes, errors = np.abs(x[own]), np.linalg.norm(top.basis[own], axis=1)
            is_diagonal = term.directions.trace(axis1=1, axis2=2) > 0
            if term.is_basis:  # its flat mode and its wiggly one may lie far apart
                size = np.maximum(sizes, errors)
                yield from (_with(x, own, size / 30), _with(x, own, size * 30))
            elif term.correlation and self.is_singular(x, term):  # the top may be on another edge
                yield _with(x, own, is_diagonal * sizes.max() + is_diagonal * errors)
            if (sizes / errors)[is_diagonal].min() ** 2 > 8 * _DEEPEST:
                continue
            for factor in (2, 0.5) if x[own].any() else (2,):
                root, lowest, last = x[own] if x[own].any() else is_diagonal * errors / 4, height, height
                z = top.z
                for _ in range(_MOST_DOUBLINGS):
                    # Up, the data hold the effects where they are; down, z is in proportion to the root.
                    near = _with(z, term.place, z[term.place] / 2)
                    found = self.integral(start := _with(x, own, root := factor * root), with_slopes=False, near=near)
                    if not found or found.value < height - _DEEPEST or (factor < 1 and abs(found.value - last) < _RISE):
                        break
                    if found.value > max(lowest + _RISE, height - _NEAR):
                        yield start
                        break
                    lowest, last, z = min(lowest, found.value), found.value, found.z


def _state(found: Integral) -> np.ndarray:
    return np.concatenate([found.coefficients, *map(np.ravel, found.roots)])


def _narrowness(basis: np.ndarray) -> float:
    """The least standard deviation in any direction, if each coordinate's is 1."""
    errors = np.linalg.norm(basis, axis=1, keepdims=True)
    return np.linalg.svd(basis / np.where(errors > 0, errors, 1), compute_uv=False).min(initial=1)


def _holding(basis: np.ndarray, places: list[int]) -> np.ndarray:
    (basis := basis @ null_space(basis[places]))[places] = 0
    return basis


def _with(x: np.ndarray, own: slice, part: np.ndarray) -> np.ndarray:
    (x := x.copy())[own] = part
    return x
