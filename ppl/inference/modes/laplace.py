"""The normal approximation at the mode of the unconstrained density."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppl.ad import ADType, AutoReverse
from ppl.cluster.target import target_for
from ppl.density.scalings import group_effects
from ppl.errors import ModelError, OptionError
from ppl.inference import arviz_versions, results
from ppl.inference.marginal.marginal import Marginal, checked_sites
from ppl.inference.modes.result import ModeResult, as_values
from ppl.inference.modes.search import MOST_FOR_CURVATURE
from ppl.inference.modes.starts import Starts, find_mode
from ppl.inference.optimisation.blas import single_threaded_blas
from ppl.inference.optimisation.importance import warn_if_heavy_tailed
from ppl.messages.options import require_count
from ppl.messages.source import warn
from ppl.modelling.model import Model
from ppl.ocl.selection import Backend

_LEAST_JUDGED, _MOST_JUDGED = 1000, 4000  # draws behind Pareto k


def laplace(
    model: Model,
    *,
    adtype: ADType = AutoReverse(),
    backend: Backend = "auto",
    draws: int = 1000,
    init: Mapping[str, Any] | ModeResult | None = None,
    seed: int | None = None,
    marginalize: str | Sequence[str] | None = None,
    starts: Starts = "auto",
) -> Any:
    """Draws from the approximation, as an ArviZ result. Trust them if `posterior.attrs["pareto_k"]` is below 0.7.

    With `marginalize`, the approximation is that of the other parameters, and those sites are drawn given each draw.
    `starts` is as for `maximum_a_posteriori`. The draws are around the mode that holds the most mass.
    """
    require_count("draws", draws)
    seed = results.chosen_seed(seed)
    target = target_for(model, adtype=adtype, backend=backend)
    target = target.integrating(checked_sites(target, marginalize))
    size = target.dimension - sum(math.prod(target.layout.places[name][1]) for name in target.integrated)
    if size > MOST_FOR_CURVATURE:
        raise OptionError(
            f"laplace takes up to {MOST_FOR_CURVATURE} parameters, not {size}. Use ppl.sample, or marginalize=."
        )
    results.require_room_for_draws(target, draws)
    mode = find_mode(target, None, as_values(init, target.layout), seed, 10_000, starts)
    effects = [name for name in group_effects(target) if name not in target.integrated]
    advice = f"marginalize={[*target.integrated, *effects]}, or " * bool(effects)
    if mode.basis is None or mode.problems:
        hint = f" With group effects, use {advice}ppl.sample." * bool(effects)
        raise ModelError(f"The posterior has no normal approximation. {' '.join(mode.problems)}{hint}")
    for rival in mode.rivals:
        warn(rival)
    generator = np.random.default_rng(seed)
    noise = generator.standard_normal((max(draws, _LEAST_JUDGED), size))
    points = mode.point.x + noise @ mode.basis.T
    log_approximation = -np.sum(noise[:_MOST_JUDGED] ** 2, axis=1) / 2  # up to a constant
    if mode.marginal:
        with np.errstate(all="ignore"), single_threaded_blas():
            points, values = map(np.array, zip(*(_completed(mode.marginal, x, generator) for x in points), strict=True))
    else:
        values = target.values(points[:_MOST_JUDGED])
    pareto_k = arviz_versions.pareto_k(values[:_MOST_JUDGED] - log_approximation)
    warn_if_heavy_tailed("Laplace", pareto_k, f"{advice}ppl.sample")
    return results.fit(target, target.site_values(points[None, :draws]), {"seed": seed, "pareto_k": pareto_k})


def _completed(marginal: Marginal, others: np.ndarray, generator: np.random.Generator) -> tuple[np.ndarray, float]:
    """A whole vector, with the effects drawn given the others; and the marginal density."""
    conditional = marginal.require_conditional(others)
    x = conditional.point.x.copy()
    x[marginal.effects] += conditional.precision.factor.draw(generator)
    return x, conditional.value
