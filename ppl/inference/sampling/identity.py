"""What makes two runs the same run, in terms that outlast a change of machine or of JAX version."""

import hashlib
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import numpy as np

from ppl.density import LogDensity
from ppl.inference.objective import Point
from ppl.inference.sampling.chain import Job
from ppl.models import data_of


def describe(job: Job) -> dict[str, Any]:
    density = job.density
    settings = {
        name: value.item() if isinstance(value, np.generic) else value for name, value in asdict(job.settings).items()
    }
    init = _digest(
        (f"{i} {name}", value) for i, values in enumerate(job.inits) for name, value in sorted((values or {}).items())
    )
    waves = np.sin(np.arange(1, density.dimension + 1))
    return {
        "settings": settings | {"adtype": repr(density.adtype), "backend": density.backend, "init": init},
        "sites": [[v.name, v.kind, list(v.shape)] for v in density._layout.of_kind("assume", "observe", "factor")],
        "data": _digest(sorted(data_of(density.model), key=lambda entry: entry[0])),
        "log_densities": [str(float(density.logdensity_and_gradient(radius * waves)[0])) for radius in (1, -0.3, 1e-6)],
    }


def difference(saved: dict[str, Any], current: dict[str, Any]) -> str | None:
    for name, value in saved["settings"].items():
        if value != current["settings"][name]:
            detail = (
                "init differs" if name == "init" else f"{name} was {value!r} and is now {current['settings'][name]!r}"
            )
            return f"is from other settings: {detail}"
    if [site[:2] for site in saved["sites"]] != [site[:2] for site in current["sites"]]:
        return f"is from another model, with the sites {[site[0] for site in saved['sites']]}"
    if saved["data"] != current["data"]:
        return "is from other data"
    if saved["sites"] != current["sites"] or not _close(saved["log_densities"], current["log_densities"]):
        return "is from another model or other data: the log density differs"
    return None


def still_holds(point: Point, density: LogDensity) -> bool:
    """The fixed points above may be far from the posterior, where a change of prior would be lost in rounding."""
    return _close(point.value, density.logdensity_and_gradient(point.x)[0])


def _close(saved: Any, current: Any) -> bool:
    return np.allclose(np.asarray(saved, float), np.asarray(current, float), rtol=1e-11, atol=1e-9)


def _digest(arrays: Iterable[tuple[str, Any]]) -> str:
    digest = hashlib.sha256()
    for name, value in arrays:
        array = np.asarray(value)
        digest.update(f"{name} {array.shape} ".encode())
        digest.update(
            np.ascontiguousarray(array, "<f8").data if array.dtype.kind in "biuf" else str(array.tolist()).encode()
        )
    return digest.hexdigest()
