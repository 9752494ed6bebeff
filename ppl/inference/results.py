"""Draws as labelled ArviZ results."""

import secrets
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from ppl.density.target import Target
from ppl.inference.arviz_versions import assemble
from ppl.inference.tables import describe_tables
from ppl.messages.options import require_count
from ppl.modelling.variables import Variable
from ppl.tracing.batches import require_room
from ppl.version import __version__


def chosen_seed(seed: int | None) -> int:
    if seed is None:
        return secrets.randbits(32)
    require_count("seed", seed, least=0, most=2**63 - 1)
    return int(seed)


def require_room_for_draws(target: Target, draws: int) -> None:
    """Counts the unconstrained draws twice, for the copy that joins them."""
    kept = sum(variable.size for variable in target.layout.of_kind("assume", "deterministic"))
    advice = "Ask for fewer draws or chains, or leave large deterministic sites out and compute them afterwards."
    require_room(draws * (2 * target.dimension + kept + 16), advice)


def dataset(
    values: Mapping[str, Any],
    variables: Mapping[str, Variable],
    attrs: Mapping[str, Any] | None = None,
    leading: tuple[str, ...] = ("chain", "draw"),
) -> xr.Dataset:
    arrays = {}
    coords: dict[str, Any] = {}
    for name, value in values.items():
        variable = variables.get(name)
        dims = leading + (variable.dims if variable else ())
        arrays[name] = (dims, np.asarray(value))
        coords |= {dim: np.arange(size) for dim, size in zip(dims, np.shape(value), strict=True)}
        coords |= variable.coords if variable else {}
    origin = {"inference_library": "ppl", "inference_library_version": __version__}
    return xr.Dataset(arrays, coords, {**origin, **(attrs or {})})


def fit(target: Target, points: np.ndarray, attrs: dict[str, Any], stats: Mapping[str, Any] | None = None) -> Any:
    """`points` are unconstrained, of shape (chain, draw, dimension)."""
    layout = target.layout
    ran = {"adtype": repr(target.adtype), "backend": target.backend, "device": target.device}
    attrs = ran | attrs | {"tables": describe_tables(target)}
    groups = {"posterior": dataset(target.site_values(points), layout.variables, attrs)}
    if stats:
        groups["sample_stats"] = dataset(stats, {})
    if layout.observed:
        groups["observed_data"] = dataset(layout.observed, layout.variables, leading=())
    return assemble(groups)
