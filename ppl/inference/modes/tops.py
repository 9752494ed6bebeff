"""Climb a structure's marginal likelihood to a top, and hold what is level on the way."""

from itertools import compress, islice
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from ppl.inference.marginal.conditional import SpikeError
from ppl.inference.marginal.integrals import Integral, Roots
from ppl.inference.modes.variances import Variances, with_part
from ppl.inference.optimisation.lbfgs import ascend
from ppl.structure.fields.term import FieldTerm

_MOST_ROUNDS, _MOST_ITERATIONS = 10, 200
_AIM, _NEARLY = 1e-9, 0.01  # squared lengths of a step, in standard errors: one that is left, and one for Newton
_AT_ZERO = 1e-3  # in standard errors
_WEAK, _SETTLED = 1e-3, 0.02  # a curvature, and its change over a step, relative to the one expected
LOOSE = 10  # a standard error in a shape's logit or logarithm, which then spans all its range
_LEVEL = 1e-3  # a change in log likelihood, over a unit of that
_NOISELESS = 1e4  # a field's scale over sigma, at which the likelihood has levelled off
_MOST_ROUNDING = 0.0025  # in log likelihood
_FAR = 100  # a gain in log likelihood


class Top(NamedTuple):
    """The end of a climb. Unless that `is_finished` it has no basis, no spread and no effects."""

    x: np.ndarray
    value: float
    basis: np.ndarray  # basis @ basis.T is the covariance of x
    coefficients: np.ndarray
    roots: Roots
    spread: np.ndarray  # likewise for the coefficients, and then each root's entries
    is_regular: bool
    z: np.ndarray = np.zeros(0)  # the standardised effects
    held: tuple[FieldTerm, ...] = ()  # the terms whose shapes were held, since the likelihood is level in them
    is_noiseless: bool = False  # whether sigma is 0, beside a field that has an effect for each row
    spike: SpikeError | None = None  # that drew the climb in

    @property
    def is_finished(self) -> bool:
        return bool(self.spread.size)


def climbed(variances: Variances, x: np.ndarray, iterations: int) -> Top:
    """By L-BFGS, in the coordinates that the expected curvature makes round, and then the observed one."""
    try:
        climb = _Climb(variances, x)
        return climb.top() if climb.reaches_top(iterations) else climb.unfinished()
    except SpikeError as error:
        return _nowhere(variances, x)._replace(spike=error)


def _nowhere(variances: Variances, x: np.ndarray) -> Top:
    none = np.zeros((0, 0))
    return Top(x, -np.inf, none, np.zeros(len(variances.structure.entries)), [], none, is_regular=False)


class _Climb:
    """The basis has columns of about a standard error. A coordinate is held by a row of zeros in it."""

    _found: Integral  # at the point
    _spread: np.ndarray  # the moves of the coefficients and the roots' entries along the basis

    def __init__(self, variances: Variances, x: np.ndarray) -> None:
        self._variances, self._structure, self._objective = variances, variances.structure, variances.objective
        self._point, self._weakest = self._objective(x), list[np.ndarray]()

    def reaches_top(self, iterations: int) -> bool:
        if not self._is_inside():
            return False
        self._basis, self._is_whole = self._variances.expected_basis(self._found)
        newton = None
        for rounds_left in reversed(range(min(_MOST_ROUNDS, iterations))):
            gain = self._ascend(min(iterations, _MOST_ITERATIONS))
            if not self._is_inside() or (values := self._measure()) is None:
                return False
            if (least := values.min(initial=1)) < _WEAK and gain > _FAR:  # what was expected there says nothing here
                self._basis, self._is_whole = self._variances.expected_basis(self._found)
                continue
            self._weakest = [self._basis[:, 0]] if least < _WEAK else self._weakest
            is_saddle = least < -(_WEAK**2)  # as a scale of 0 is when the data ask for more
            left = np.linalg.norm(step := self._basis.T @ self._point.gradient)
            is_late = rounds_left == 2 and iterations >= _MOST_ROUNDS
            if (is_saddle and self._leaves_saddle()) or self._holds_level_shapes(step, is_late):
                continue
            # On a narrow ridge that bends, the curvature changes over a tiny part of a standard error.
            is_settled = not rounds_left or left < _AT_ZERO * _narrowness(self._basis)
            is_settled = is_settled or (self._point is newton and abs(values - 1).max() < _SETTLED)
            if left**2 < 100 * max(_AIM, self._objective.noise) and is_settled and not is_saddle:
                return True
            if left**2 < _NEARLY:  # by Newton's method, since rounding may hide the gain from a line search
                newton = self._objective(self._point.x + self._basis @ step)
                self._point = newton if newton.value > self._point.value - _NEARLY else self._point
        return False

    def _is_inside(self) -> bool:
        if found := self._variances.integral(self._point.x):
            self._found = found
        return bool(found) and not self._variances.is_unbounded(self._point.x)

    def _ascend(self, iterations: int) -> float:
        """Returns the gain."""
        before = self._point.value
        for point in islice(ascend(self._objective, self._point, self._basis, is_round=True), iterations):
            self._point = point
            if np.sum((self._basis.T @ point.gradient) ** 2) < _AIM or self._variances.is_unbounded(point.x):
                break
        self._hold_idle_shapes()
        self._hold_without_noise()
        return self._point.value - before

    def _measure(self) -> np.ndarray | None:
        """The curvature's eigenvalues in the basis, which then makes it round, and starts with the least one's way."""
        curvature, moves = self._variances.curvature(self._found, basis := self._basis)
        if not np.isfinite(curvature).all():
            return None
        values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
        sizes, spare = np.abs(values), self._variances.level_directions - (len(basis) - basis.shape[1])
        is_kept = (np.argsort(np.argsort(sizes)) >= spare) | (sizes > _WEAK)
        turn = vectors[:, is_kept] / np.sqrt(np.maximum(sizes[is_kept], 1e-8))
        self._basis, self._spread = basis @ turn, moves @ turn
        return values[is_kept]

    def _leaves_saddle(self) -> bool:
        """Far along a level ridge, a gain may be all rounding."""
        objective, point = self._objective, self._point
        nearby = [(objective(point.x + t * self._basis[:, 0]), objective.noise) for t in (1, -1, 0.1, -0.1, 0.01)]
        higher = [one for one, noise in nearby if one.value > point.value + 10 * noise]
        self._point = max(higher, key=lambda one: one.value, default=point)
        return bool(higher)

    def _holds_level_shapes(self, step: np.ndarray, is_late: bool) -> bool:
        """A search for their top would end in rounding."""
        own = self._basis[shapes := list(self._variances.shapes.values())]
        errors = np.linalg.norm(own, axis=1)
        is_level = (errors > LOOSE) & (np.abs(own @ step) < _LEVEL * errors**2)  # the slope along its ridge
        if is_late and errors.any() and np.linalg.norm(step) < 1:
            is_level[errors.argmax()] = True
        if level := list(compress(shapes, is_level)):
            self._basis, self._weakest = _holding(self._basis, level), []
        return bool(level)

    def _hold_idle_shapes(self) -> None:
        """Under a scale of 0, a field's shape changes nothing."""
        is_zero, variances = _is_zero(self._point.x, self._basis), self._variances
        at_zero = (term for term, own in variances.estimated.items() if term in variances.shapes and is_zero[own].all())
        if idle := [variances.shapes[term] for term in at_zero if self._basis[variances.shapes[term]].any()]:
            self._basis = _holding(self._basis, idle)

    def _hold_without_noise(self) -> None:
        """A field with an effect for each row may leave sigma at 0, which is where its ratio to sigma is then held."""
        variances, own, x = self._variances, self._variances.ratios, self._point.x
        if not (self._structure.is_normal and self._structure.fields and 1 < abs(x[own]).max(initial=0) != _NOISELESS):
            return
        place, tolerance = own.start + int(abs(x[own]).argmax()), 10 * self._structure.rows.count / _NOISELESS**2
        near = variances.integral(x := with_part(x, own, x[own] / x[place] * _NOISELESS), with_slopes=False)
        if not (near and near.value > self._point.value - tolerance):
            return
        before = variances.integral(with_part(x, own, x[own] / 3), with_slopes=False)  # further on is more rounding
        if before and abs(before.value - near.value) < 3**2 * tolerance:
            self._point, self._basis = self._objective(x), _holding(variances.expected_basis(near)[0], [place])

    def top(self) -> Top:
        variances, point, basis, found, spread = self._variances, self._point, self._basis, self._found, self._spread
        is_regular = self._is_whole
        for way in self._weakest + self._loose_dispersions():
            # A ridge or the way to infinity, unless it falls on both sides.
            ends = (self._objective(point.x + length * way).value for length in (0.3, -0.3))
            is_regular &= all(-np.inf < end < point.value - 1e-3 for end in ends)
        if found.spread.size:  # what was profiled out. Sigma is in the last column, and scales the roots.
            of_roots = np.zeros((len(spread) - len(found.spread), found.spread.shape[1]))
            of_roots[:, -1] = np.hstack([np.zeros(0), *map(np.ravel, found.roots)]) * found.spread[:, -1].max()
            spread = np.hstack([spread, np.vstack([found.spread, of_roots])])
            is_regular &= found.spread.shape[1] == self._structure.with_columns.stop
        x = self._with_zeros(point.x + basis @ (basis.T @ point.gradient))
        held = tuple(term for term, place in variances.shapes.items() if is_regular and not basis[place].any())
        is_noiseless = bool(self._structure.fields) and _NOISELESS in x[variances.ratios]
        return Top(
            x, point.value, basis, found.coefficients, found.roots, spread, is_regular, found.z, held, is_noiseless
        )

    def unfinished(self) -> Top:
        top = _nowhere(self._variances, self._point.x)
        if not (found := self._variances.integral(top.x)):
            return top
        value = self._point.value - 10 * found.factor.rounding  # lest it outrank a true top
        return top._replace(value=value, coefficients=found.coefficients, roots=found.roots)

    def _loose_dispersions(self) -> list[np.ndarray]:
        """A move of one standard error in each coefficient of a dispersion for which that is a large change."""
        ways, basis, count = [], self._basis, self._structure.rows.count
        for one in (one for one in self._structure.predictors if not self._structure.is_normal and one.name != "eta"):
            errors = np.linalg.norm(own := basis[one.places], axis=1)
            sizes = np.sqrt(one.columns.sandwich(np.ones(count), one.columns).diagonal() / count)
            ways += [basis @ row / error for row, error in compress(zip(own, errors, strict=True), errors * sizes > 1)]
        return ways

    def _with_zeros(self, x: np.ndarray) -> np.ndarray:
        """The likelihood is even in each column of a root, so a top within rounding of 0 is at 0."""
        is_zero = _is_zero(x, self._basis)
        for term, own in self._variances.estimated.items():
            columns = np.tri(term.width).nonzero()[1] if term.correlation else np.arange(len(term.directions))
            x[own] = np.where(np.bincount(columns, ~is_zero[own])[columns] == 0, 0.0, x[own])
        return x


def is_lost_in_rounding(variances: Variances, top: Top) -> bool:
    """As when a long walk of the second order is nearly straight."""
    found = variances.integral(top.x) if top.value > -np.inf else None
    return bool(found and found.factor.rounding > _MOST_ROUNDING)


def bound_of(variances: Variances, top: Top, term: FieldTerm) -> float:
    """That to which a held shape can go on with no loss, and all else held. Infinity if there is none."""
    x, own = top.x.copy(), variances.shapes[term]
    is_rising = bool(x[own] > term.coefficient_at(term.field.starts[0]))
    x[own] += 1 if is_rising else -1
    found = variances.integral(x, with_slopes=False)
    is_level = found and found.value > top.value - 10 * max(_AIM, found.factor.rounding)
    return term.bounds[is_rising] if is_level else np.inf


def _is_zero(x: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return np.abs(x) < _AT_ZERO * np.linalg.norm(basis, axis=1)


def _narrowness(basis: np.ndarray) -> float:
    """The least standard deviation in any direction, if each coordinate's is 1."""
    errors = np.linalg.norm(basis, axis=1, keepdims=True)
    return np.linalg.svd(basis / np.where(errors > 0, errors, 1), compute_uv=False).min(initial=1)


def _holding(basis: np.ndarray, places: list[int]) -> np.ndarray:
    (basis := basis @ null_space(basis[places]))[places] = 0
    return basis
