"""The differences between ArviZ 0.x and 1.x. ArviZ is imported on first use, since that takes a second."""

import warnings
from functools import cache
from importlib import import_module, metadata
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import xarray as xr

from ppl.tracing.process import cache_folder

if TYPE_CHECKING:
    from arviz import InferenceData

Fit: TypeAlias = "xr.DataTree | InferenceData"


@cache
def arviz() -> Any:
    cache_folder()
    import arviz

    return arviz


def arviz_statistics() -> Any:
    """Its diagnostics and summaries. In 1.x they come without its plots, whose import is nearly half of the wait."""
    cache_folder()
    return import_module("arviz" if _is_legacy() else "arviz_stats")


@cache
def _is_legacy() -> bool:
    return metadata.version("arviz").startswith("0.")


def assemble(groups: dict[str, xr.Dataset]) -> Any:
    """An `InferenceData` for 0.x, which rejects the `DataTree` that 1.x takes."""
    return arviz().InferenceData(**groups) if _is_legacy() else xr.DataTree.from_dict(groups)


def groups_of(fit: Any) -> dict[str, xr.Dataset]:
    if isinstance(fit, xr.DataTree):
        return {name: node.to_dataset() for name, node in fit.children.items()}
    return {name: fit[name] for name in fit.groups()}


def loo(fit: Fit) -> tuple[np.ndarray, float, np.ndarray]:
    """Each row's expected log predictive density, the effective number of parameters, and each row's Pareto k."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the caller words its own
        found = arviz_statistics().loo(fit, pointwise=True)
    rows, parameters = (found.loo_i, found.p_loo) if _is_legacy() else (found.elpd_i, found.p)
    return np.ravel(rows), float(parameters), np.ravel(found.pareto_k)


def pareto_k(log_ratios: np.ndarray) -> float:
    """The tail index of importance ratios."""
    if np.ptp(log_ratios) < 1e-4:  # equal but for rounding, which has no tail to fit
        return 0.0
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        if _is_legacy():
            return float(arviz().psislw(log_ratios)[1])
        array_stats = arviz_statistics().base.array_stats
        return float(array_stats.pareto_khat(np.exp(log_ratios - log_ratios.max())[None], r_eff=1, tail="right"))
