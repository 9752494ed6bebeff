"""Newton's method for a structure's coefficients, with no effects."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ppl.inference.modes.separation import recession
from ppl.inference.optimisation.objective import rounding
from ppl.messages.progress import advance
from ppl.structure.columns import whitening
from ppl.structure.rows import Expansion
from ppl.structure.structure import Structure

_MOST_STEPS, _MOST_TRIALS = 100, 40
# Squared lengths of a step, in standard errors: one not worth taking, and one that may be all rounding.
EXACT, _ROUNDING = 1e-12, 1e-7
_SCATTER = 1.5  # of a further start's predictors, on the link's scale


class NewtonFit(NamedTuple):
    coefficients: np.ndarray
    value: float
    basis: np.ndarray  # basis @ basis.T is their covariance
    is_regular: bool  # False under collinearity, or if it stopped early
    ways: np.ndarray = np.zeros((0, 0))  # its columns span the values' ways to infinity, as under separation

    @property
    def endless(self) -> np.ndarray:
        """The coefficients that have no finite estimate."""
        return np.flatnonzero(self.ways.any(axis=1))


def fitted(
    structure: Structure, start: np.ndarray, tolerance: float, iterations: int, in_stages: bool = True
) -> NewtonFit:
    """The mean goes first, and then the rest, since a dispersion means little until the residuals are in its units."""
    is_mean = structure.is_of_mean
    for is_free in (is_mean, ~is_mean) if in_stages and is_mean.any() and not is_mean.all() else ():
        start = _climbed(structure, start, is_free, 1.0, min(iterations, 10)).coefficients
    return _climbed(structure, start, np.ones(len(start), bool), tolerance, iterations)


def further_starts(structure: Structure, fit: NewtonFit, generator: np.random.Generator) -> Iterator[np.ndarray]:
    """The mean moves by what one row says of it. A probability starts afresh, since it may have run to 0."""
    rows = structure.rows
    weights = _expansion(structure, fit.coefficients).weights
    bases = [
        whitening(one.columns.sandwich(np.ones(rows.count) / rows.count, one.columns))[0]
        for one in structure.predictors
    ]
    while True:
        start = fit.coefficients.copy()
        for i, (predictor, basis) in enumerate(zip(structure.predictors, bases, strict=True)):
            move = basis @ generator.normal(0, _SCATTER / max(len(basis), 1) ** 0.5, basis.shape[1])
            if predictor.name == "eta":
                start[predictor.places] += move / np.sqrt(np.abs(weights[i, i]).sum() / rows.data[0].sum())
            elif np.abs(weights[i, i]).sum() < 1:
                start[predictor.places] = move
            else:
                start[predictor.places] += move
        yield start


def _expansion(structure: Structure, coefficients: np.ndarray) -> Expansion:
    found = structure.rows.expansion(structure.fixed_part(coefficients), len(structure.predictors))
    found = found if np.isfinite(found.value + found.weights.sum()) else found._replace(value=-np.inf)
    advance(found.value)
    return found


def _climbed(structure: Structure, x: np.ndarray, is_free: np.ndarray, tolerance: float, iterations: int) -> NewtonFit:
    here, last, basis = _expansion(structure, x), np.inf, np.zeros((is_free.sum(), 0))
    for _ in range(min(iterations, _MOST_STEPS) if here.value > -np.inf else 0):
        before, curvature = basis, structure.coefficient_curvature(here.weights)
        basis, is_definite = whitening(curvature[np.ix_(is_free, is_free)])
        slopes, step = basis.T @ structure.coefficient_slopes(here.scores)[is_free], np.zeros(len(x))
        step[is_free], size = basis @ slopes, slopes @ slopes
        if size < tolerance or _ROUNDING > size > last / 4:
            if tolerance > EXACT:
                break
            ways, found = np.zeros((len(x), 0)), recession(structure, x, here, step, is_definite)
            if found and (ways := found.ways).size:
                basis, is_definite = _within(found.finite, curvature)
            # Predictors may also run off together with no row in a tail, as the mean and phi can under a hurdle. Only
            # at a top do the errors settle.
            if is_definite and not structure.is_concave and _differ(structure, basis, before).any():
                after = structure.coefficient_curvature(_expansion(structure, x + step).weights)
                bases = (_within(found.firm if found else np.eye(len(x)), one)[0] for one in (curvature, after))
                ways = np.hstack([ways, np.eye(len(x))[:, _differ(structure, *bases)]])
            if ways.size or not is_definite:
                return NewtonFit(x, here.value, basis, is_definite, ways)
            return NewtonFit(x + step, here.value + size / 2, basis, True, ways)
        length, reached = _searched(structure, x, step, here, size)
        if not length:
            break
        x, here, last = x + length * step, reached, size
    return NewtonFit(x, here.value, basis, is_regular=False)


def _within(directions: np.ndarray, curvature: np.ndarray) -> tuple[np.ndarray, bool]:
    """As `whitening`, with the other directions held. Their columns are 0."""
    root, is_definite = whitening(directions.T @ curvature @ directions)
    return np.pad(directions @ root, [(0, 0), (0, len(curvature) - root.shape[1])]), is_definite


def _differ(structure: Structure, *bases: np.ndarray) -> np.ndarray:
    """Whether each value's standard errors do."""
    errors = [np.linalg.norm(structure.change @ basis, axis=1) for basis in bases]
    return np.max(errors, 0) > 1.1 * np.min(errors, 0)


def _searched(
    structure: Structure, x: np.ndarray, step: np.ndarray, here: Expansion, size: float
) -> tuple[float, Expansion]:
    """Down an exponential tail each step is 1 long, and gains 1 - 1/e of `size`, not half. Such a step is doubled.

    It stops short of where the tail would be lost in rounding.
    """
    least, length = here.value - 100 * rounding(here.value), 1.0
    for _ in range(_MOST_TRIALS):
        if (reached := _expansion(structure, x + length * step)).value >= least:
            break
        length /= 4
    else:
        return 0.0, here
    while length >= 1 and reached.value - here.value > 0.62 * size:
        least = reached.value + (2 * length > np.log(10 * size / _ROUNDING))
        if not (further := _expansion(structure, x + 2 * length * step)).value > least:
            break
        length, reached = 2 * length, further
    return length, reached
