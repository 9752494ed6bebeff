"""Starts for any curve, by least squares from many guesses, with one value for each parameter and no group effects."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_GUESSES, _SEARCHES, _MOST_ROUNDS, _MOST_STEPS = 2000, 32, 8, 60  # the first two for each round
_SCREENED_ROWS = 64
_MOST_STARTS = 4
_SAME = 1e-4  # a relative difference between sums of squares
_HOPELESS = 15  # a shortfall in log likelihood
_CONFIRMED = 3  # searches that end at the best fit, after which no more are made
_STEP, _SETTLED = 1e-7, 1e-9  # relative: of a difference, and of a gain that ends a search

ResidualFunction = Callable[[np.ndarray, slice], np.ndarray]  # from a row of values for each guess, to one of residuals


class LeastSquares(NamedTuple):
    values: np.ndarray
    sigma: float
    units: np.ndarray  # the change in each value that moves the curve by sigma


def least_squares(
    residuals: ResidualFunction, rows: int, linear: list[int], bounds: np.ndarray, data: list[np.ndarray]
) -> tuple[list[LeastSquares], bool]:
    """The best distinct fits, and whether the first was found more than once. `data` suggest the guesses' sizes."""
    generator, (low, high) = np.random.default_rng(0), bounds
    linear = [j for j in linear if low[j] < high[j]]
    values, losses, is_settled = np.zeros((0, len(low))), np.zeros(0), np.zeros(0, bool)
    few = slice(None, None, -(-rows // _SCREENED_ROWS))
    with np.errstate(all="ignore"):
        for _ in range(_MOST_ROUNDS):
            guesses = _guesses(generator, bounds, data)
            guesses = _projected(residuals, few, guesses, linear).clip(low, high)
            order = np.argsort(screened := _squares(residuals(guesses, few)))
            order = order[np.isfinite(screened[order])]
            if not order.size:
                continue
            # The very best guesses tend to lead to one minimum, so the picks thin out down the ranks.
            picks = order[np.unique(np.linspace(0, (len(order) / 4) ** 0.5, _SEARCHES) ** 2 // 1).astype(int)]
            found = _minimised(residuals, guesses[picks], linear, bounds)
            values, losses, is_settled = map(np.concatenate, zip((values, losses, is_settled), found, strict=True))
            floor = 1e-20 * np.square(data[0]).sum()  # an exact fit leaves only rounding
            if (is_best := losses + floor <= (losses.min() + floor) * (1 + _SAME)).sum() >= _CONFIRMED:
                break
        if not np.isfinite(losses).any():
            return [], False
        is_kept = is_best | is_settled & (rows / 2 * np.log(losses / losses.min()) < _HOPELESS)
        # Of fits that are the same but for labels and signs, the first is the most positive, and then increasing.
        order = np.lexsort([*values.T[::-1], (values < 0).sum(1), ~is_settled, np.where(is_best, 0, losses)])
        fits = list[LeastSquares]()
        for i in order[is_kept[order]]:
            if len(fits) < _MOST_STARTS and all((abs(one.values - values[i]) > one.units / 10).any() for one in fits):
                sigma = np.sqrt((losses[i] + floor) / rows) or 1.0
                units = sigma / np.sqrt(np.mean(_expansion(residuals, values[[i]])[1][0] ** 2, axis=1))
                fits.append(LeastSquares(values[i], sigma, np.where((units > 0) & (units < np.inf), units, 1.0)))
    return fits, bool(is_best.sum() > 1)


def _guesses(generator: np.random.Generator, bounds: np.ndarray, data: list[np.ndarray]) -> np.ndarray:
    """A parameter may be a place in a column, a width, a rate or a pure number; or the logarithm of one."""
    shape, (low, high) = (_GUESSES, bounds.shape[1]), bounds

    def sometimes(share: float) -> np.ndarray:
        return generator.random(shape) < share

    columns = np.array(data[1:] * 3 + data[:1])  # the outcome's size matters less, as linear parameters take it up
    which = generator.integers(len(columns), size=shape)
    places = columns[which, generator.integers(columns.shape[1], size=shape)]
    widths = np.where(sometimes(0.5), abs(places), columns.std(1)[which]) * 10 ** generator.normal(-0.2, 0.6, shape)
    pure = 10 ** (generator.normal(0, 0.4, shape) * np.where(sometimes(0.3), 6, 1))
    sizes = np.where(sometimes(0.3) | (widths == 0), pure, np.where(sometimes(0.5), widths, 1 / widths))
    guesses = np.where(sometimes(0.2), np.log(sizes), np.where(sometimes(0.25), -sizes, sizes))
    guesses = np.where(sometimes(0.2), places, guesses)
    inside = np.where(low > -np.inf, low + sizes, high - sizes)
    inside = np.where(np.isfinite(high - low), low + (high - low) * generator.random(shape), inside)
    return np.where((guesses > low) & (guesses < high), guesses, inside)


def _squares(residuals: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.square(residuals).sum(-1), nan=np.inf, posinf=np.inf)


def _step(slopes: np.ndarray, residuals: np.ndarray, damping: np.ndarray | float) -> np.ndarray:
    """Levenberg and Marquardt's, for each guess; 0 where anything is not finite."""
    gram, gradient = slopes @ slopes.mT, slopes @ residuals[..., None]
    is_finite = (np.isfinite(gram).all((1, 2)) & np.isfinite(gradient).all((1, 2)))[:, None, None]
    gram, gradient = np.where(is_finite, gram, 0), np.where(is_finite, gradient, 0)
    sizes = np.sqrt(gram.diagonal(axis1=1, axis2=2))[..., None]
    sizes = np.where(sizes > 1e-100, sizes, np.inf)
    damped = gram / sizes / sizes.mT + np.reshape(damping, (-1, 1, 1)) * np.eye(gram.shape[1])
    return -(np.linalg.solve(damped, gradient / sizes) / sizes)[..., 0]


def _projected(residuals: ResidualFunction, rows: slice, guesses: np.ndarray, linear: list[int]) -> np.ndarray:
    """With the best values of the linear parameters, given the others (Golub and Pereyra, 1973)."""
    if linear:
        guesses[:, linear] = 0
        at_zero = residuals(guesses, rows)
        slopes = [residuals(guesses + np.eye(guesses.shape[1])[j], rows) - at_zero for j in linear]
        guesses[:, linear] = _step(np.stack(slopes, 1), at_zero, 1e-10)
    return guesses


def _expansion(residuals: ResidualFunction, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The residuals and their slopes. Differences are good enough for a start, and compile nothing."""
    size, steps = values.shape[1], _STEP * np.where(values == 0, 1, abs(values))
    moved = values[:, None] + np.eye(size + 1, size, -1) * steps[:, None]
    found = residuals(moved.reshape(-1, size), slice(None)).reshape(len(values), size + 1, -1)
    return found[:, 0], (found[:, 1:] - found[:, :1]) / steps[..., None]


def _minimised(
    residuals: ResidualFunction, values: np.ndarray, linear: list[int], bounds: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The values, their sums of squares, and whether each search has ended."""
    losses, damping = _squares(residuals(values, slice(None))), np.full(len(values), 0.01)
    going = np.flatnonzero(np.isfinite(losses))
    for _ in range(_MOST_STEPS):
        if not going.size:
            break
        here, slopes = _expansion(residuals, own := values[going])
        is_rising = (slopes @ here[..., None])[..., 0] < 0
        slopes[np.where(is_rising, own >= bounds[1], own <= bounds[0])] = 0  # held at a bound
        trials = (own + _step(slopes, here, damping[going])).clip(*bounds)
        if np.isinf(bounds[:, linear]).all():  # which straightens a curved valley
            trials = _projected(residuals, slice(None), trials, linear)
        reached = _squares(residuals(trials, slice(None)))
        gains = 1 - reached / losses[going]
        values[going[gains > 0]], losses[going[gains > 0]] = trials[gains > 0], reached[gains > 0]
        damping[going] = np.maximum(damping[going] * np.where(gains > 0, 0.2, 8), 1e-12)
        going = going[(abs(gains) > _SETTLED) & (damping[going] < 1e6)]
    return values, losses, ~np.isin(np.arange(len(values)), going)
