"""Match each parameter's entries to a fit's, by label or else by position, and find those that the fit lacks."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from ppl.contexts.site import Site
from ppl.data.categories import NEW_LEVELS_ADVICE, places_among
from ppl.distributions.protocols import unwrapped
from ppl.errors import DataError, ModelError
from ppl.inference.results import as_coordinate
from ppl.messages.wording import listing
from ppl.modelling.variables import Variable, labels_from_data

_CATEGORICAL_ADVICE = " If those are groups, make them a Categorical, which keeps the fit's, and count its categories."


class Freedom(NamedTuple):
    """How a site may differ from the fit's, if new levels are sampled."""

    growing_axes: int  # the leading axes, along which its prior has independent entries
    may_shrink: bool  # not a GLM's coefficients: with a dummy gone, the baseline may be another


class Aligned(NamedTuple):
    values: dict[str, np.ndarray]  # with one axis for all the draws
    unseen: dict[str, np.ndarray]  # by site, the entries to draw from its prior


def freedoms(sites: Iterable[Site]) -> dict[str, Freedom]:
    coefficients = labels_from_data(sites := list(sites))
    return {
        site.name: Freedom(
            np.ndim(site.value) - unwrapped(site.distribution).event_dim, id(site.value) not in coefficients
        )
        for site in sites
        if site.kind == "assume" and not site.imputed_from
    }


def flattened(posterior: xr.Dataset) -> dict[str, np.ndarray]:
    arrays = {str(name): array.transpose("chain", "draw", ...).values for name, array in posterior.data_vars.items()}
    return {name: array.reshape(array.shape[0] * array.shape[1], *array.shape[2:]) for name, array in arrays.items()}


def aligned(posterior: xr.Dataset, variables: dict[str, Variable], free: dict[str, Freedom], sample: bool) -> Aligned:
    """Labels made inside the model, by pd.get_dummies or by `dims`, may come in another order than the fit's."""
    found = Aligned(flattened(posterior), {})
    for name, freedom in free.items():
        variable, array = variables[name], posterior[name].transpose("chain", "draw", ...)
        is_unseen = np.zeros(variable.shape, bool)
        for axis, dim in enumerate(array.dims[2:]):
            places = _places(variable, axis, array[dim], freedom, sample)
            if not np.array_equal(places, np.arange(array.sizes[dim])):
                found.values[name] = found.values[name].take(places, axis + 1)
                is_unseen.swapaxes(0, axis)[places < 0] = True
        if is_unseen.any():
            found.unseen[name] = is_unseen
    return found


def _places(variable: Variable, axis: int, stored: xr.DataArray, freedom: Freedom, sample: bool) -> np.ndarray:
    """Where the fit has each entry along that axis, or -1."""
    labels, positions = variable.coords.get(variable.dims[axis]), list(map(str, range(stored.size)))
    wanted, fitted = in_one_spelling(labels or [], stored.values)
    wanted = [fitted[at] if at >= 0 else label for label, at in zip(wanted, places_among(wanted, fitted), strict=True)]
    # A fit without labels holds positions in their place.
    is_foreign = fitted == positions and set(fitted) != set(wanted) and len(fitted) == len(wanted)
    by_label = labels and stored.name == variable.dims[axis]
    by_label = by_label and (not is_foreign or (sample and all(map(str.isdigit, wanted))))
    if not by_label:
        fitted, wanted = positions, list(map(str, range(variable.shape[axis])))
    if fitted == wanted:
        return np.arange(len(wanted))
    index = {label: place for place, label in enumerate(fitted)}
    unseen, dropped = [label for label in wanted if label not in index], sorted(set(fitted) - set(wanted))
    if (unseen and not sample) or (dropped and not (sample and by_label and freedom.may_shrink)):
        which = "only one of the fit and the new data has" if dropped else "the fit lacks the new data's"
        problem = (
            f"{which} {listing(sorted(unseen + dropped))}"
            if by_label
            else f"it has shape {variable.shape}, but the fit has {stored.size} entries along axis {axis}"
        )
        advice = NEW_LEVELS_ADVICE if unseen and not sample else _CATEGORICAL_ADVICE
        raise DataError(f"Site {variable.name!r}: {problem}.{advice}\n  {variable.source}")
    if unseen and axis >= freedom.growing_axes:
        raise ModelError(
            f"Site {variable.name!r}: its prior ties its entries together, so new ones ({listing(unseen)}) cannot be "
            "drawn on their own. Include them when you fit, as levels that have no rows."
        )
    return np.array([index.get(label, -1) for label in wanted], int)


def in_one_spelling(labels: Sequence[Hashable], stored: np.ndarray) -> tuple[list[str], list[str]]:
    """A model's labels and a fit's, as `places_among` takes them."""
    wanted = as_coordinate(list(labels))
    if stored.dtype.kind == "i" and wanted.dtype.kind in "mM":  # older fits hold times as counts of nanoseconds
        stored = stored.astype(wanted.dtype)
    return list(map(str, wanted)), list(map(str, as_coordinate(stored)))
