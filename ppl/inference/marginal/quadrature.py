"""Integrate a density along many unlinked lines at once, from its slopes alone: its value is only their sum."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

_ORDER = 12
_TOLERANCE = 1e-4  # in a panel's last Legendre coefficients. Gauss's rule has about the square of that.
_FIRST_PANEL = 2.0  # in standard deviations
_NEGLIGIBLE = 1e-9  # of the integral
_MOST_PANELS = 200  # on each side

_ROOTS, _WEIGHTS = legendre.leggauss(_ORDER)
_NODES, _WEIGHTS = (_ROOTS + 1) / 2, _WEIGHTS / 2  # on (0, 1)
_COEFFICIENTS = np.linalg.inv(legendre.legvander(_ROOTS, _ORDER - 1))
_RUNNING = legendre.legvander(_ROOTS, _ORDER) @ legendre.legint(_COEFFICIENTS, lbnd=-1) / 2  # integrals up to each node


class Quadrature(NamedTuple):
    """Each column is a line's, and each row a node's."""

    log_integrals: np.ndarray  # of the density over its value at the start
    places: np.ndarray
    shares: np.ndarray  # of the integral
    weights: np.ndarray  # the derivatives of `log_integrals` in the slopes at those places


@np.errstate(all="ignore")  # a line that is over has a length of 0, and a panel that overflows is tried again
def integrated(slopes: Callable[[np.ndarray], np.ndarray], count: int) -> Quadrature | None:
    """Outward from a peak, in panels whose lengths each line adapts for itself. None if the density does not fall.

    `slopes` takes rows of places, in standard deviations from the peak, and gives the slopes of the log density there.
    """
    log_total, sides = np.full(count, -np.inf), []
    for way in (1, -1):
        start, height, length = np.zeros(count), np.zeros(count), np.full(count, way * _FIRST_PANEL)
        panels: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        while length.any():
            if len(panels) == _MOST_PANELS:
                return None
            rises = slopes(places := start + _NODES[:, None] * length) * length
            logs = height + _RUNNING @ rises + np.log(np.abs(length))
            unit = np.maximum(log_total, logs.max(axis=0))
            errors = np.abs(_COEFFICIENTS[-2:] @ np.stack([rises, np.exp(logs - unit)])).sum(axis=(0, 1))
            is_kept = (errors < _TOLERANCE) & (length != 0)
            kept, logs = length * is_kept, np.where(is_kept, logs + np.log(_WEIGHTS)[:, None], -np.inf)
            panels.append((np.where(is_kept, places, 0.0), logs, kept))
            log_total = np.logaddexp(log_total, np.logaddexp.reduce(logs))
            start, height = start + kept, height + np.where(is_kept, _WEIGHTS @ rises, 0.0)
            is_over = is_kept & (rises[-1] < 0) & (height + np.log(np.abs(start) / _NEGLIGIBLE) < log_total)
            length = length * ~is_over * np.fmin(np.fmax(0.8 * (_TOLERANCE / errors) ** (1 / _ORDER), 0.25), 3)
        sides.append(panels)
    parts = []
    for panels in sides:
        beyond = np.zeros(count)
        for places, logs, length in (panel for panel in reversed(panels) if panel[2].any()):
            shares = np.exp(logs - log_total)
            parts.append((places, shares, length * (_RUNNING.T @ shares + _WEIGHTS[:, None] * beyond)))
            beyond += shares.sum(axis=0)
    return Quadrature(log_total, *np.hstack(parts))
