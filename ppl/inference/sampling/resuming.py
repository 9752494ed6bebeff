"""What a fit keeps so that its chains can go on. docs/internals.md defines the format."""

import hashlib
import json
from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Any, ParamSpec
from zipfile import BadZipFile

import numpy as np

from ppl.errors import OptionError
from ppl.inference.arviz_versions import Fit, groups_of
from ppl.inference.sampling import identity, packing
from ppl.inference.sampling.chain import Job
from ppl.inference.sampling.state import Chain, KeptDraws, Settings

ATTRIBUTE, VERSION = "sampler_state", 1
_SETTINGS = [field.name for field in fields(Settings) if field.name != "draws"]
Arguments = ParamSpec("Arguments")


class _Lines(list[str]):
    """Text, since ArviZ cannot join fits with arrays of different sizes as attributes. Notebooks show its repr.

    Pickled fits name this class.
    """

    def __repr__(self) -> str:
        return "<the chains' state, for resume=>"


def kept_with_fit(job: Job, runs: list[Chain], lengths: list[int], draws: KeptDraws) -> list[str]:
    """`lengths` gives the draws of each chain that the fit holds; any beyond those are kept here."""
    run = {"version": VERSION, "lengths": lengths, "draws": _digest(draws)} | identity.settings_and_sites(job)
    arrays: dict[str, np.ndarray] = {"run": np.array(json.dumps(run).encode()), "derived": _derived(job, runs)}
    for number, (chain, length) in enumerate(zip(runs, lengths, strict=True)):
        if state := chain.state:
            parts = packing.changing_part(state) | packing.lasting_part(state) | {"history": state.history}
            parts |= packing.segment_arrays(chain.after(length))
            arrays |= {f"{number}.{name}": array for name, array in parts.items()}
    text = b64encode(packing.packed(arrays)).decode()
    return _Lines([text[:4], text[4:]])  # netCDF would read one line back as a string


def with_the_fits_settings(sample: Callable[Arguments, Fit]) -> Callable[Arguments, Fit]:
    """In place of those left out. Only a wrapper can tell them from those given at their defaults."""

    @wraps(sample)
    def filled(*arguments: Arguments.args, **options: Arguments.kwargs) -> Fit:
        if (fit := options.get("resume")) is not None:
            saved = _opened(fit)[2]["settings"]
            options.update({name: saved[name] for name in _SETTINGS if options.get(name) is None})
        return sample(*arguments, **options)

    return filled


def resumed(fit: Fit, job: Job) -> list[Chain]:
    groups, arrays, run = _opened(fit)
    if reason := identity.setup_difference(run, identity.settings_and_sites(job)):
        raise _refusal(reason)
    if job.settings.draws < (held := max(run["lengths"])):
        raise OptionError(f"draws is the total for each chain, and the fit has {held} already. Ask for more.")
    names = [variable.name for variable in job.target.layout.of_kind("assume", "deterministic")]
    if missing := [name for name in names if name not in groups["posterior"]]:
        raise _refusal(f"lacks the draws of {missing[0]!r}")
    whole = KeptDraws(
        values={name: groups["posterior"][name].values for name in names},
        stats={name: values.values for name, values in groups["sample_stats"].items()},
    )
    if run["draws"] != _digest(whole):
        raise _refusal("has been sliced, reordered, joined or changed, or has other deterministic sites")
    runs = []
    for number, length in enumerate(run["lengths"]):
        runs.append(chain := Chain())
        if own := {key.split(".")[1]: array for key, array in arrays.items() if key.startswith(f"{number}.")}:
            state = packing.state_from(own)
            chain.record(state, [packing.segment_from(state.last_iteration(length), own)])
        if length:
            row = np.count_nonzero(run["lengths"][:number])
            chain.earlier = KeptDraws(*({name: values[row] for name, values in group.items()} for group in whole))
            chain.divergences += int(chain.earlier.stats["diverging"].sum())
    if not all(identity.still_holds(chain, job) for chain in runs):
        raise _refusal(identity.OTHER_DENSITY)
    derived = _derived(job, runs)
    if derived.shape != arrays["derived"].shape or not np.allclose(derived, arrays["derived"], 1e-9, 1e-12, True):
        raise _refusal("is from another model or other data: a deterministic site differs")
    return runs


def _derived(job: Job, runs: list[Chain]) -> np.ndarray:
    """The deterministic sites at a chain's last point. They can change while the density does not."""
    if not (sites := job.target.layout.of_kind("deterministic")):
        return np.zeros(0)
    state = next(chain.state for chain in runs if chain.state and chain.kept)
    values = job.density.reported([state.point.x[None]], state.reparameterization[None])[0]
    return np.concatenate([values[site.name] for site in sites], axis=None, dtype=float)


def _opened(fit: Fit) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    try:
        groups = groups_of(fit)
        arrays = packing.unpacked(b64decode("".join(groups["sample_stats"].attrs[ATTRIBUTE])))
    except (AttributeError, KeyError, TypeError, ValueError, BadZipFile):
        raise _refusal("does not hold a sampler's state, as a whole result of ppl.sample does") from None
    if (run := json.loads(arrays["run"].item()))["version"] != VERSION:
        raise _refusal(f"has a state of version {run['version']}, and this release reads {VERSION}; upgrade ppl")
    return groups, arrays, run


def _refusal(reason: str) -> OptionError:
    return OptionError(f"The fit given as resume {reason}. To begin a new run near its draws, pass it as init=.")


def _digest(draws: KeptDraws) -> str:
    parts = [draws.stats["lp"], *(values[:, -1] for values in draws.values.values())]
    return hashlib.sha256(np.concatenate(parts, axis=None, dtype="<f8").data).hexdigest()
