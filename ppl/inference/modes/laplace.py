"""The normal approximation at the mode of the unconstrained density."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.ad import ADType, AutoReverse
from ppl.density.target import Target
from ppl.errors import ModelError, OptionError
from ppl.inference import arviz_versions, results
from ppl.inference.modes.result import ModeResult, as_values
from ppl.inference.modes.search import MOST_FOR_CURVATURE, find_mode
from ppl.messages.options import require_count
from ppl.messages.source import warn
from ppl.modelling.model import Model
from ppl.ocl.selection import Backend

_LEAST_JUDGED, _MOST_JUDGED = 1000, 4000  # draws behind Pareto k
_TRUSTED_K = 0.7


def laplace(
    model: Model,
    *,
    adtype: ADType = AutoReverse(),
    backend: Backend = "auto",
    draws: int = 1000,
    init: Mapping[str, Any] | ModeResult | None = None,
    seed: int | None = None,
) -> Any:
    """Draws from the approximation, as an ArviZ result. Trust them if `posterior.attrs["pareto_k"]` is below 0.7."""
    require_count("draws", draws)
    seed = results.chosen_seed(seed)
    target = Target(model, adtype=adtype, backend=backend)
    if target.dimension > MOST_FOR_CURVATURE:
        raise OptionError(
            f"laplace takes up to {MOST_FOR_CURVATURE} parameters, not {target.dimension}. Use ppl.sample."
        )
    results.require_room_for_draws(target, draws)
    mode = find_mode(target, None, as_values(init), seed, max_iterations=10_000)
    if mode.basis is None or mode.problems:
        raise ModelError(f"The posterior has no normal approximation. {' '.join(mode.problems)}")
    noise = np.random.default_rng(seed).standard_normal((max(draws, _LEAST_JUDGED), target.dimension))
    points = mode.point.x + noise @ mode.basis.T
    log_approximation = -np.sum(noise[:_MOST_JUDGED] ** 2, axis=1) / 2  # up to a constant
    log_ratios = target.values(points[:_MOST_JUDGED]) - log_approximation
    pareto_k = arviz_versions.pareto_k(log_ratios)
    if not pareto_k <= _TRUSTED_K:
        warn(f"The Laplace approximation is poor: Pareto k is {pareto_k:.2f}, above {_TRUSTED_K}. Use ppl.sample.")
    return results.fit(target, target.site_values(points[None, :draws]), {"seed": seed, "pareto_k": pareto_k})
