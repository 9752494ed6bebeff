"""Find a point to start from."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from ppl.density.diagnosis import diagnosis
from ppl.density.prior_draws import prior_draws
from ppl.density.scalings import group_effects
from ppl.density.target import Target
from ppl.errors import ModelError
from ppl.messages.wording import listing
from ppl.modelling.starts import OwnStarts
from ppl.structure.statement import Integration

# Stan's box first; then smaller ones, for large predictors; then larger ones, for bounds set by the data.
RADII = (2, 2, 1, 0.3, 0.1, 1e-2, 1e-4, 1e-6, 1e-9, *[2, 4, 8, 16] * 8)
_LAST_RESORT = 16  # draws from the priors


def _centre(target: Target) -> np.ndarray:
    """The origin, unless a link may put that out of range. Then the structure knows coefficients that are valid."""
    origin, layout = np.zeros(target.dimension), target.layout
    if not (layout.trace and layout.trace.likelihood and layout.trace.likelihood.formula.link):
        return origin
    effects = [name for name in target.model._integrated or group_effects(target) if name in layout.places]
    integration = Integration(effects, (), target.model._correlated, False, target.adtype)
    if not (structure := layout.structure(integration)):
        return origin
    (low, high), is_wanted = layout.bounds, np.zeros(len(structure.start), bool)
    is_wanted[structure.entries[structure.is_of_mean]] = True
    is_wanted &= (low < structure.start) & (structure.start < high)
    values = {
        name: own for name, own in layout.by_site(structure.start).items() if is_wanted[structure.places[name]].all()
    }
    return target.unconstrain(values, origin)


def require_priors(target: Target) -> None:
    if target.prior and (names := target.layout.without_priors):
        raise ModelError(
            f"{listing(names, most=20)} must have a prior here. A nonlinear formula's parameters have no default, "
            f"since their units are unknown. Give ppl.regression priors={{{names[0]!r}: ..., ...}}, or use "
            "maximum_likelihood, which needs none."
        )


def own_starts(target: Target, init: Mapping[str, ArrayLike] | None) -> OwnStarts:
    """Those that the model finds for itself, if it does, with the values in `init`."""
    places, init = target.layout.places, init or {}
    if not (find := target.model._starts):
        return OwnStarts([])
    if init:  # this checks it
        target.unconstrain(init, np.zeros(target.dimension))
    if places.keys() <= init.keys():
        return OwnStarts([init])
    key = "own starts", *((name, np.asarray(value).tobytes()) for name, value in init.items())
    found = target.once(key, lambda: find(init))
    values = [{name: value for name, value in own.items() if name in places} | {**init} for own in found.values]
    return OwnStarts([*values], found.is_confirmed)


def random_points(
    target: Target, generator: np.random.Generator, init: Mapping[str, ArrayLike] | None, radii: tuple[float, ...]
) -> Iterator[np.ndarray]:
    centre = target.once("centre of the starts", lambda: _centre(target))
    for radius in radii:
        point = centre + generator.uniform(-radius, radius, target.dimension)
        yield target.unconstrain(init, point) if init else point
        if init and target.layout.places.keys() <= init.keys():
            return


def finite_start(
    target: Target,
    value_and_gradient: Callable[[np.ndarray], tuple[Any, Any]],
    generator: np.random.Generator,
    init: Mapping[str, ArrayLike] | None,
    radii: tuple[float, ...] = RADII,
) -> tuple[np.ndarray, Any]:
    """The first random point at which the density and its gradient are finite, and what they are there.

    The highest of a model's own starts goes before those.
    """
    require_priors(target)
    own = [target.unconstrain(one, np.zeros(target.dimension)) for one in own_starts(target, init).values]
    own.sort(key=lambda point: -np.nan_to_num(float(value_and_gradient(point)[0]), nan=-np.inf))

    def from_the_priors() -> Iterator[np.ndarray]:
        if not init:
            yield from prior_draws(target, generator, _LAST_RESORT)

    failures = []
    for point in chain(own, random_points(target, generator, init, radii), from_the_priors()):
        value, gradient = result = value_and_gradient(point)
        if np.isfinite(value) and np.isfinite(gradient).all():
            return point, result
        failures.append((bool(np.isfinite(value)), point))
    raise diagnosis(target, max(failures, key=lambda failure: failure[0])[1], len(failures))
