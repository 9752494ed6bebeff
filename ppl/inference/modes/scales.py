"""Start the scales of the effects where the data put them.

Far below its best value a scale has next to no gradient, and may have a mode of its own; and a correlation runs to 1 or
-1 to make up for it. What is far below depends on the data's units, so no fixed start will do.
"""

from collections.abc import Iterable
from itertools import islice

import jax
import jax.numpy as jnp
import numpy as np

from ppl.density.hierarchy import normal_prior
from ppl.density.target import Target
from ppl.inference.marginal.marginal import Marginal
from ppl.inference.modes.singular import Held, objective_over
from ppl.inference.optimisation.climb import MOST_TO_RESCALE, climb, in_round_coordinates
from ppl.inference.optimisation.lbfgs import ascend
from ppl.inference.optimisation.objective import Objective, Point

_WIDE = 40.0  # the logarithm of a scale under which effects are as good as fixed
_ROUNDS = [20] * 6


def start(objective: Objective, x: np.ndarray, given: Iterable[str]) -> Point:
    """Of a marginal density. `x` is a whole vector, which serves itself if the data suggest no finite start."""
    marginal: Marginal = objective.target
    if (begun := _from_data(marginal, x, given)) is not None:
        is_constrained = marginal.target.layout.is_constrained
        marginal.start_at(begun, np.where(is_constrained, 1, np.maximum(np.abs(begun) / 100, 1)))
        if np.isfinite((point := objective(begun[marginal.others])).value):
            return point
        marginal.start_at(x, np.ones(len(x)))
    marginal.require_conditional(x[marginal.others])
    return objective(x[marginal.others])


def _from_data(marginal: Marginal, x: np.ndarray, given: Iterable[str]) -> np.ndarray | None:
    """Fit the model without effects, then the effects as if fixed, then their scales and correlations to those.

    That takes one factorisation. The `given` sites keep their values in `x`. None if that leaves no scale of a normal
    prior to start.
    """
    target = marginal.target
    is_free = ~target.layout.is_in([*target.integrated, *given])
    powers = _powers(target, x, is_free & target.layout.is_constrained)
    is_scale, in_prior = target.layout.is_in(target.layout.positive) & (np.abs(powers) > 0.1), powers != 0
    if not is_scale.any():
        return None
    x = np.where(in_prior | target.layout.is_in(target.integrated), 0.0, x)
    x[is_scale] = _WIDE / powers[is_scale]
    x = marginal.with_effects_fitted(fitted(target, x, is_free & ~in_prior, any_units=True))
    return fitted(target, x, in_prior)


def _powers(target: Target, x: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """What a step of 1 in each coordinate adds to the log scale of a prior: 1 for an sd, and -1/2 for a precision.

    A correlation changes it too, since the scale of each column is that given the columns before it.
    """
    centred = {name: blocks for name, blocks in target.layout.centred.items() if name in target.integrated}
    powers, moved = np.zeros(len(x)), np.flatnonzero(candidates)

    def log_scales(vector: jax.Array) -> jax.Array:
        sites = target.evaluation(vector, densities=False).sites
        roots = [normal_prior(sites[name], blocks)[1] for name, blocks in centred.items()]
        return jnp.concatenate([jnp.log(jnp.diagonal(root, 0, 1, 2)).mean(0) for root in roots])

    if centred and moved.size:
        xs = np.tile(x, (1 + len(moved), 1))
        xs[1 + np.arange(len(moved)), moved] += 1
        before, *after = target.mapped("log scales", log_scales, None, xs)
        powers[moved] = [max(logs - before, key=abs) for logs in after]
    return powers


def fitted(target: Target, x: np.ndarray, is_free: np.ndarray, any_units: bool = False) -> np.ndarray:
    """Roughly the top of the joint density over these coordinates."""
    held = Held(target, x, is_free)
    objective = objective_over(held, target.layout, is_free, noise=1e-4)
    if not is_free.any() or not np.isfinite((first := objective(x[is_free])).value):
        return x
    if is_free.sum() > MOST_TO_RESCALE:
        return held.whole([first, *islice(ascend(objective, first, None), sum(_ROUNDS))][-1].x)
    first = in_round_coordinates(objective, first, _ROUNDS[0]) if any_units else first
    return held.whole(climb(objective, first, rounds=_ROUNDS, tolerance=0.1)[0].x)
