"""What makes two runs the same run, in terms that outlast a change of machine or of JAX version."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from ppl.data.labels import Labelled
from ppl.data.snapshot import as_design, map_parts
from ppl.data.sparse import SparseData
from ppl.inference.sampling.chain import Job
from ppl.inference.sampling.state import STATISTICS, Chain
from ppl.version import __version__

_MOST_RECHECKED = 8  # draws per chain
OTHER_DENSITY = (
    "is from another model or other data: the log density differs (for a formula's run from before its default "
    "priors changed, see CHANGELOG.md)"
)


def settings_and_sites(job: Job) -> dict[str, Any]:
    target = job.target
    return {
        "settings": asdict(job.settings) | {"adtype": repr(target.adtype), "backend": target.backend},
        "sites": [[v.name, v.kind, list(v.shape)] for v in target.layout.of_kind("assume", "observe", "factor")],
    }


def describe(job: Job) -> dict[str, Any]:
    target, setup = job.target, settings_and_sites(job)
    given = [*target.data(), *_scalars("", target.model.arguments)]
    setup["settings"]["init"] = _digest(
        (f"{i} {name}", value) for i, values in enumerate(job.inits) for name, value in sorted((values or {}).items())
    )
    waves = np.sin(np.arange(1, target.dimension + 1))
    return setup | {
        "data": _digest(sorted(given, key=lambda entry: entry[0])),
        "log_densities": [str(float(target.value_and_gradient(radius * waves)[0])) for radius in (1, -0.3, 1e-6)],
        "begun_with": {"ppl": __version__, "jax": jax.__version__, "device": target.device},
    }


def setup_difference(saved: dict[str, Any], current: dict[str, Any]) -> str | None:
    """The number of draws may differ, since it decides only where a run ends."""
    for name, value in saved["settings"].items():
        if name != "draws" and value != current["settings"][name]:
            detail = (
                "init differs" if name == "init" else f"{name} was {value!r} and is now {current['settings'][name]!r}"
            )
            return f"is from other settings: {detail}"
    if [site[:2] for site in saved["sites"]] != [site[:2] for site in current["sites"]]:
        return f"is from another model, with the sites {[site[0] for site in saved['sites']]}"
    return "is from other data, or a model with other shapes" if saved["sites"] != current["sites"] else None


def difference(saved: dict[str, Any], current: dict[str, Any]) -> str | None:
    if reason := setup_difference(saved, current):
        return reason
    if saved["data"] != current["data"]:
        return "is from other data"
    if not _close(saved["log_densities"], current["log_densities"]):
        return OTHER_DENSITY
    return None


def still_holds(chain: Chain, job: Job) -> bool:
    """The fixed points above may be far from the posterior, so look at its latest and outermost draws too."""
    if not chain.state:
        return True
    job.take_coordinates_of(chain.state)
    if chain.state.reparameterization.size != job.density.reparameterization.size:
        return False
    checks, density = (
        [(chain.state.point.x, chain.state.point.value)],
        job.density.reparameterized(chain.state.reparameterization),
    )
    _, positions, _, statistics = chain.after(chain.reported)
    if len(positions):
        values = statistics[:, STATISTICS.index("lp")]
        outermost = np.unique([positions.argmin(axis=0), positions.argmax(axis=0)])
        checks += [(positions[i], values[i]) for i in outermost[:: -(-len(outermost) // _MOST_RECHECKED)]]
    return all(_close(value, density.value_and_gradient(x)[0]) for x, value in checks)


def _scalars(path: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, int | float | str | np.generic):
        yield path, value
    parts: dict[object, object] = {}
    map_parts(parts.setdefault, value)
    for key, part in parts.items():
        yield from _scalars(f"{path}[{key!r}]", part)


def _close(saved: Sequence[str] | ArrayLike, current: Sequence[str] | ArrayLike) -> bool:
    return np.allclose(np.asarray(saved, float), np.asarray(current, float), rtol=1e-11, atol=1e-9)


def _digest(arrays: Iterable[tuple[str, object]]) -> str:
    digest = hashlib.sha256()
    for name, value in arrays:
        array = as_design(value) if isinstance(value, Labelled) else np.asarray(value)
        digest.update(f"{name} {array.shape} ".encode())
        for part in _contents(array):
            is_numeric = part.dtype.kind in "biuf"
            digest.update(np.ascontiguousarray(part, "<f8").data if is_numeric else str(part.tolist()).encode())
    return digest.hexdigest()


def _contents(array: np.ndarray | SparseData) -> Iterable[np.ndarray]:
    """A sparse matrix has the digest of its dense form, a few rows at a time, unless that would take minutes."""
    if not isinstance(array, SparseData):
        return [array]
    matrix, step = array.matrix, max(1, (1 << 18) // max(1, array.shape[1]))
    if array.size > 1 << 32:
        return [matrix.indptr, matrix.indices, matrix.data]
    return (matrix[start : start + step].toarray() for start in range(0, len(array), step))
