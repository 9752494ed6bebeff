"""A log density as the host-side algorithms see it."""

import threading
from typing import Any, NamedTuple

import numpy as np

from ppl.density.target import Target


class Stopped(Exception):
    """The run was asked to stop."""


class Point(NamedTuple):
    x: np.ndarray
    value: float
    gradient: np.ndarray


class Objective:
    """Counts gradients. Anything non-finite becomes a value of minus infinity."""

    def __init__(self, target: Target, stop: threading.Event | None = None) -> None:
        self.target, self.evaluations, self._stop = target, 0, stop

    def raw(self, x: np.ndarray) -> tuple[Any, Any]:
        if self._stop and self._stop.is_set():
            raise Stopped
        self.evaluations += 1
        value, gradient = self.target.value_and_gradient(x)
        return float(np.asarray(value)), np.asarray(gradient)

    def __call__(self, x: np.ndarray) -> Point:
        value, gradient = self.raw(x)
        finite = np.isfinite(value) and np.isfinite(gradient).all()
        return Point(x, value, gradient) if finite else Point(x, -np.inf, np.zeros_like(x))


def rounding(value: float) -> float:
    """A change in the log density that may be no more than rounding."""
    return 1e-14 * max(1.0, abs(value))
