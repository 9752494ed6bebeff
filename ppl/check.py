"""Check a model before any long work, and find a point to start from."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from ppl.ad import ADType, AutoReverse
from ppl.ad.gradient import Gradient
from ppl.contexts.site import Site
from ppl.data.array import fields_of
from ppl.data.checks import require_finite, require_numeric
from ppl.density import LogDensity, require_parameters
from ppl.errors import DataError, ModelError, PPLError
from ppl.models import Model, data_of
from ppl.ocl.selection import Backend
from ppl.tracing import running

# Stan's box first; then smaller ones, for large predictors; then larger ones, for bounds set by the data.
RADII = (2, 2, 1, 0.3, 0.1, 1e-2, 1e-4, 1e-6, 1e-9, *[2, 4, 8, 16] * 8)


def check_model(model: Model, *, adtype: ADType = AutoReverse(), backend: Backend = "auto") -> None:
    """Raise a `ModelError` or a `DataError` if the model cannot be fitted. Every inference routine does this first."""
    density = LogDensity(model, adtype=adtype, backend=backend)
    require_parameters(density)
    finite_start(density, density.logdensity_and_gradient, np.random.default_rng(0), None)


def random_points(
    density: LogDensity, generator: np.random.Generator, init: Mapping[str, Any] | None, radii: tuple[float, ...]
) -> Iterator[np.ndarray]:
    for radius in radii:
        point = generator.uniform(-radius, radius, density.dimension)
        yield density._unconstrain(init, point) if init else point
        if init and density._layout.places.keys() <= init.keys():
            return


def finite_start(
    density: LogDensity,
    value_and_gradient: Callable[[np.ndarray], tuple[Any, Any]],
    generator: np.random.Generator,
    init: Mapping[str, Any] | None,
    radii: tuple[float, ...] = RADII,
) -> tuple[np.ndarray, Any]:
    """The first random point at which the density and its gradient are finite, and what they are there."""
    failures = []
    for point in random_points(density, generator, init, radii):
        value, gradient = result = value_and_gradient(point)
        if np.isfinite(value) and np.isfinite(gradient).all():
            return point, result
        failures.append((bool(np.isfinite(value)), point))
    raise _diagnosis(density, max(failures, key=lambda failure: failure[0])[1], len(failures))


def _diagnosis(density: LogDensity, point: np.ndarray, tries: int) -> PPLError:
    opening = f"No finite starting point in {tries} {'try' if tries == 1 else 'tries'}"
    advice = "Look at the values with ppl.DebugContext, or pass a good point as init=."
    with running():
        sites = list(density._evaluate(point, show=True).sites.values())
    for site in sites:
        if not np.isfinite(term := float(density._sum(site))):
            found = f"{opening}: the value of the log density at site {site.name!r} is {term}{_first_bad_entry(site)}."
            if site.kind != "assume" and (bad_data := bad_data_in(density.model)):
                return DataError(f"{found} The likely cause: {bad_data}\n  {site.source}")
            return ModelError(f"{found} An argument or the outcome is out of range. {advice}\n  {site.source}")
    for site in sites:

        def term_of_site(x: Any, name: str = site.name) -> Any:
            return density._sum(density._evaluate(x).sites[name])

        gradient = Gradient(density.adtype, term_of_site, density.dimension)(point)[1]
        if not np.isfinite(gradient).all():
            return ModelError(
                f"{opening}: at site {site.name!r} the value is finite but the gradient is not. "
                "Look for sqrt, log or a "
                f"power at 0, even in the unused branch of jnp.where. {advice}\n  {site.source}"
            )
    return ModelError(f"{opening}: each site is finite, but their sum overflows. {advice}")


def _first_bad_entry(site: Site) -> str:
    if site.kind != "observe":
        return ""
    bad = np.argwhere(~np.isfinite(np.atleast_1d(site.distribution.log_prob(jnp.asarray(site.value)))))
    if not len(bad) or not np.ndim(site.value):
        return ""
    return f", first at row {bad[0, 0]}, where y is {np.asarray(site.value)[bad[0, 0]]}"


def bad_data_in(model: Model) -> DataError | None:
    try:
        for path, data in data_of(model):
            for column in fields_of(data):
                if column.absent:
                    column.require_numeric(path)
            if data.dtype.kind == "f":
                require_numeric(path, data)
                require_finite(path, data)
    except DataError as error:
        return error
    return None
