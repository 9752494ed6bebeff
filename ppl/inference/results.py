"""Draws as labelled ArviZ results."""

import datetime
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from jax.typing import ArrayLike

from ppl.density import discrete
from ppl.density.target import Target
from ppl.inference.arviz_versions import assemble
from ppl.inference.tables import describe_tables
from ppl.messages.options import require_count
from ppl.modelling.classes import decoded
from ppl.modelling.variables import Variable, summed_values
from ppl.tracing.batches import require_room
from ppl.version import __version__

Dims = tuple[str, ...]
Contents = tuple[dict[str, tuple[Dims, np.ndarray, dict]], dict[str, np.ndarray], dict]  # a Dataset's arguments

_NUMBERS = (int, float, np.integer, np.floating, np.bool_)
_DATES = (datetime.date, np.datetime64)
_DURATIONS = (datetime.timedelta, np.timedelta64)


def chosen_seed(seed: int | None) -> int:
    if seed is None:
        return secrets.randbits(32)
    require_count("seed", seed, least=0, most=2**63 - 1)
    return int(seed)


def require_room_for_draws(target: Target, draws: int) -> None:
    """Counts the unconstrained draws twice, for the copy that joins them."""
    kept = sum(variable.size for variable in target.layout.of_kind("assume", "deterministic", "summed"))
    advice = "Ask for fewer draws or chains, or leave large deterministic sites out and compute them afterwards."
    require_room(draws * (2 * target.dimension + kept + 16), advice)


def as_coordinate(labels: Iterable[object]) -> np.ndarray:
    """The labels as a result holds them, in a form that comes back unchanged from a netCDF file.

    Numbers, dates and durations keep their type if all the labels share it. Anything else becomes text, such as
    "(0, 10]", "2020Q1" or "('north', 1)". So do dates with a time zone, which netCDF cannot hold.
    """
    labels = list(labels)
    types = set(map(type, labels))

    def all_are(kinds: tuple[type, ...]) -> bool:
        return all(issubclass(found, kinds) for found in types)

    with suppress(pd.errors.OutOfBoundsDatetime, pd.errors.OutOfBoundsTimedelta):  # xarray reads times as nanoseconds
        if labels and all_are(_DATES) and not any(getattr(label, "tzinfo", None) for label in labels):
            return pd.DatetimeIndex(labels).as_unit("ns").to_numpy()
        if labels and all_are((*_DURATIONS, type(pd.NaT))):
            return pd.TimedeltaIndex(labels).as_unit("ns").to_numpy()
    if all_are(_NUMBERS):
        numbers = np.array(labels)
        none_rounded = np.array_equal(numbers.astype(object) == np.array(labels, object), numbers == numbers)
        if numbers.dtype.kind in "biuf" and none_rounded:
            return numbers
    texts = [_as_text(label) for label in labels]
    if len(types) > 1 and len(set(texts)) < len(texts):  # quotes tell 1 from "1"
        texts = [_as_text(label, quoted=True) for label in labels]
    return np.array(texts, str)


def _as_text(label: object, quoted: bool = False) -> str:
    """The same for a Python, NumPy or pandas object of the same value."""
    if isinstance(label, str):
        return repr(str(label)) if quoted else str(label)
    if isinstance(label, tuple | list):
        return f"({', '.join(_as_text(part, quoted=True) for part in label)})"
    if isinstance(label, _DATES):
        return str(pd.Timestamp(label)).removesuffix(" 00:00:00")
    return str(label)


def dataset(
    values: Mapping[str, ArrayLike],
    variables: Mapping[str, Variable],
    attrs: Mapping[str, object] | None = None,
    leading: Dims = ("chain", "draw"),
) -> xr.Dataset:
    return xr.Dataset(*_contents(values, variables, attrs or {}, leading))


def _contents(values: Mapping[str, Any], variables: Mapping[str, Variable], attrs: Mapping, leading: Dims) -> Contents:
    arrays, coords = {}, dict[str, np.ndarray]()
    for name, value in values.items():
        variable = variables.get(name)
        dims = leading + (variable.dims if variable else ())
        arrays[name] = (dims, np.asarray(value), dict(variable.attrs) if variable else {})
        coords |= {dim: np.arange(size) for dim, size in zip(dims, np.shape(value), strict=True)}
        coords |= {dim: as_coordinate(labels) for dim, labels in variable.coords.items()} if variable else {}
    return arrays, coords, {"inference_library": "ppl", "inference_library_version": __version__, **attrs}


def at_mode(target: Target, params: Mapping[str, np.ndarray]) -> Contents:
    """As one draw, for prediction. A variable that is summed out has the probability of each value."""
    found, variables = discrete.probabilities(target, params), dict(target.layout.variables)
    for name, own in ((name, variables[name]) for name in found):
        coords = own.coords | {(dim := f"{name}_value"): summed_values(own.attrs).tolist()}
        variables[name] = replace(own, dims=(*own.dims, dim), coords=coords)
    values = {name: value[None, None] for name, value in {**params, **found}.items()}
    return _contents(values, variables, {"tables": describe_tables(target)}, ("chain", "draw"))


def fit(
    target: Target,
    values: Mapping[str, np.ndarray],
    attrs: dict[str, Any],
    stats: Mapping[str, ArrayLike] | None = None,
    stats_attrs: Mapping[str, object] | None = None,
) -> Any:
    """`values` are the sites', with leading axes for chain and draw."""
    layout = target.layout
    ran = {"adtype": repr(target.adtype), "backend": target.backend, "device": target.device, "design": target.design}
    attrs = ran | attrs | {"tables": describe_tables(target)}
    groups = {
        "posterior": dataset({**values, **discrete.draws(target, values, attrs["seed"])}, layout.variables, attrs)
    }
    if stats:
        groups["sample_stats"] = dataset(stats, {}, stats_attrs)
    if layout.observed:
        groups["observed_data"] = dataset(decoded(layout.observed, layout.classes), layout.variables, leading=())
    return assemble(groups)
