"""Find a point to start from."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from ppl.density.diagnosis import diagnosis
from ppl.density.prior_draws import prior_draws
from ppl.density.target import Target

# Stan's box first; then smaller ones, for large predictors; then larger ones, for bounds set by the data.
RADII = (2, 2, 1, 0.3, 0.1, 1e-2, 1e-4, 1e-6, 1e-9, *[2, 4, 8, 16] * 8)
_LAST_RESORT = 16  # draws from the priors


def random_points(
    target: Target, generator: np.random.Generator, init: Mapping[str, Any] | None, radii: tuple[float, ...]
) -> Iterator[np.ndarray]:
    for radius in radii:
        point = generator.uniform(-radius, radius, target.dimension)
        yield target.unconstrain(init, point) if init else point
        if init and target.layout.places.keys() <= init.keys():
            return


def finite_start(
    target: Target,
    value_and_gradient: Callable[[np.ndarray], tuple[Any, Any]],
    generator: np.random.Generator,
    init: Mapping[str, Any] | None,
    radii: tuple[float, ...] = RADII,
) -> tuple[np.ndarray, Any]:
    """The first random point at which the density and its gradient are finite, and what they are there."""

    def from_the_priors() -> Iterator[np.ndarray]:
        if not init:
            yield from prior_draws(target, generator, _LAST_RESORT)

    failures = []
    for point in chain(random_points(target, generator, init, radii), from_the_priors()):
        value, gradient = result = value_and_gradient(point)
        if np.isfinite(value) and np.isfinite(gradient).all():
            return point, result
        failures.append((bool(np.isfinite(value)), point))
    raise diagnosis(target, max(failures, key=lambda failure: failure[0])[1], len(failures))
