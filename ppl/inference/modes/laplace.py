"""The normal approximation at the mode of the unconstrained density."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from jax.typing import ArrayLike

from ppl.ad import ADType, AutoReverse
from ppl.cluster.target import target_for
from ppl.density.concavity import unintegrated_effects
from ppl.density.target import Target
from ppl.errors import ModelError, OptionError
from ppl.inference import arviz_versions, results
from ppl.inference.arviz_versions import Fit
from ppl.inference.marginal.sites import integrating
from ppl.inference.modes.options import Starts, checked_options
from ppl.inference.modes.own_starts import remarks
from ppl.inference.modes.result import ModeResult
from ppl.inference.modes.search import MOST_FOR_CURVATURE, Mode
from ppl.inference.modes.starts import find_mode
from ppl.inference.optimisation.blas import single_threaded_blas
from ppl.inference.optimisation.importance import warn_if_heavy_tailed
from ppl.messages.options import require_count
from ppl.messages.progress import shown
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
    init: Mapping[str, ArrayLike] | ModeResult | None = None,
    seed: int | None = None,
    marginalize: str | Sequence[str] | None = None,
    starts: Starts = "auto",
    progress: bool = True,
) -> Fit:
    """Draws from the normal approximation at the posterior's mode, on the unconstrained scale.

    Of several modes it takes the one with most mass. Sites that are integrated out are drawn given each draw of the
    others, of which there may be up to 2,000.

    Args:
        model: The model with its data.
        adtype: How gradients are taken.
        backend: Where a GLM's likelihood runs: "auto", "jax", "opencl", or a device or list of them from `ppl.ocl`.
        draws: How many to return.
        init: Where the search starts: some or all values by name, a `ModeResult`, or a fit's last draw.
        seed: The same seed gives the same draws. Without one, a new one is chosen and recorded in `posterior.attrs`.
        marginalize: Sites, such as group effects, to integrate out under their priors. The default is a formula's
            effects and any imputed entries; `[]` integrates out none.
        starts: How many places to search from. "auto" is one if the problem is concave or `init` is given.
        progress: Whether to show a run that takes over two seconds, in a terminal or a notebook.

    Returns:
        An ArviZ result with one chain. It warns if `posterior.attrs["pareto_k"]` is above 0.7.
    """
    require_count("draws", draws)
    seed = results.chosen_seed(seed)
    target = target_for(model, adtype=adtype, backend=backend)
    target = integrating(target, marginalize)
    size = target.dimension - sum(math.prod(target.layout.places[name][1]) for name in target.integrated)
    if size > MOST_FOR_CURVATURE:
        raise OptionError(
            f"laplace takes up to {MOST_FOR_CURVATURE} parameters, not {size}. Use ppl.sample, or marginalize=."
        )
    results.require_room_for_draws(target, draws)
    options = checked_options(target, None, init, seed, 10_000, starts)
    with np.errstate(all="ignore"), single_threaded_blas(), shown("Laplace", progress):
        return _drawn(target, find_mode(target, options), draws, seed)


def _drawn(target: Target, mode: Mode, draws: int, seed: int) -> Fit:
    effects = unintegrated_effects(target)
    advice = f"marginalize={[*target.integrated, *effects]}, or " * bool(effects)
    if mode.basis is None or mode.problems or mode.singular is not None:
        problems = " ".join(mode.problems) or "Its mode has a scale, a share or a correlation at an end of its range."
        hint = f" With group effects, use {advice}ppl.sample." * bool(effects)
        raise ModelError(f"The posterior has no normal approximation. {problems}{hint}")
    for problem in (*mode.rivals, *remarks(target).problems):
        warn(problem)
    generator = np.random.default_rng(seed)
    noise = generator.standard_normal((max(draws, _LEAST_JUDGED), len(mode.point.x)))
    points = mode.point.x + noise @ mode.basis.T
    log_approximation = -np.sum(noise[:_MOST_JUDGED] ** 2, axis=1) / 2  # up to a constant
    if mode.marginal:
        sites, values = mode.marginal.draws(points, generator)
    else:
        sites, values = target.site_values(points[:draws]), target.values(points[:_MOST_JUDGED])
    pareto_k = arviz_versions.pareto_k(values[:_MOST_JUDGED] - log_approximation)
    warn_if_heavy_tailed("Laplace", pareto_k, f"{advice}ppl.sample")
    kept = {v.name: sites[v.name][None, :draws] for v in target.layout.of_kind("assume", "deterministic")}
    return results.fit(target, kept, {"seed": seed, "pareto_k": pareto_k})
