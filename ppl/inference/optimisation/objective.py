"""A log density as the host-side algorithms see it."""

import threading
from typing import Generic, NamedTuple, Protocol, TypeVar, cast

import numpy as np
from jax.typing import ArrayLike

from ppl.ad import ADType
from ppl.messages.progress import advance

LEAST_BATCH = 200  # points; fewer do not repay compiling a batched gradient
_LARGEST_LOGARITHM = 650  # past it, 1 / df underflows in a density, and a search would climb the error


class Stopped(Exception):
    """The run was asked to stop."""


class Point(NamedTuple):
    x: np.ndarray
    value: float
    gradient: np.ndarray


class Density(Protocol):
    def value_and_gradient(self, x: np.ndarray, /) -> tuple[ArrayLike, ArrayLike]: ...


class Batched(Density, Protocol):
    adtype: ADType

    def values_and_gradients(self, xs: np.ndarray, /) -> tuple[np.ndarray, np.ndarray]: ...


SomeDensity = TypeVar("SomeDensity", bound=Density)


class Objective(Generic[SomeDensity]):
    """Counts gradients. Anything non-finite becomes a value of minus infinity."""

    def __init__(
        self,
        target: SomeDensity,
        stop: threading.Event | None = None,
        *,
        batches: bool = False,
        noise: float = 0,
        reach: float | np.ndarray = np.inf,
        is_logarithm: bool | np.ndarray = False,
    ) -> None:
        """`target` is a `Target`, or a density built on one.

        `batches` allows a second compilation, of a gradient that takes many points. `noise` is an error in the value
        beyond rounding. `reach` is the most that one line search may move each coordinate. One that `is_logarithm`
        counts as overflowing a little early.
        """
        self.batches = batches and cast(Batched, target).adtype.compile
        self.target, self.evaluations, self._stop, self.noise, self.reach = target, 0, stop, noise, reach
        self._largest = np.where(is_logarithm, _LARGEST_LOGARITHM, np.inf)

    def raw(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        self._count(1)
        value, gradient = self.target.value_and_gradient(x)
        advance(value := float(np.asarray(value)))
        return value, np.asarray(gradient)

    value_and_gradient = raw  # so that a density built on this one is counted too

    def __call__(self, x: np.ndarray) -> Point:
        return self._point(x, *self.raw(x))

    def each(self, xs: list[np.ndarray]) -> list[Point]:
        if hasattr(self.target, "in_turn"):
            self._count(len(xs))
            found = zip(xs, self.target.in_turn(xs), strict=True)
            return [self._point(x, float(np.asarray(value)), np.asarray(slope)) for x, (value, slope) in found]
        if not self.batches or len(xs) < LEAST_BATCH:
            return list(map(self, xs))
        self._count(len(xs))
        values, gradients = cast(Batched, self.target).values_and_gradients(np.array(xs))
        return list(map(self._point, xs, values.tolist(), gradients))

    def _count(self, evaluations: int) -> None:
        if self._stop and self._stop.is_set():
            raise Stopped
        self.evaluations += evaluations
        for _ in range(evaluations - 1):
            advance()

    def _point(self, x: np.ndarray, value: float, gradient: np.ndarray) -> Point:
        finite = np.isfinite(value) and np.isfinite(gradient).all() and not (x > self._largest).any()
        return Point(x, value, gradient) if finite else Point(x, -np.inf, np.zeros_like(x))


def rounding(value: float) -> float:
    """A change in the log density that may be no more than rounding."""
    return 1e-14 * max(1.0, abs(value))
