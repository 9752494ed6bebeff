"""Start the scales of the effects where the data put them.

Far below its best value a scale has next to no gradient, and may have a mode of its own; and a correlation runs to 1 or
-1 to make up for it. What is far below depends on the data's units, so no fixed start will do.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

import jax
import jax.numpy as jnp
import numpy as np

from ppl.density.concavity import concavity
from ppl.density.hierarchy import normal_prior
from ppl.density.prior_draws import prior_medians
from ppl.density.scalings import scalings
from ppl.density.target import Target
from ppl.inference.marginal.marginal import Marginal
from ppl.inference.modes.singular import Held, objective_over
from ppl.inference.optimisation.climb import MOST_TO_RESCALE, climb, in_round_coordinates
from ppl.inference.optimisation.lbfgs import ascend
from ppl.inference.optimisation.objective import Objective, Point

_WIDE = 40.0  # the logarithm of a scale under which effects are as good as fixed
_END = 6.0  # the logarithm of a scale that is far from its prior's median, over that median
_SLOPE = 3.0  # in a typical standard normal effect at 0; its prior has a slope of about 1
_ROUNDS = [20] * 6


def start(objective: Objective, x: np.ndarray, given: Iterable[str]) -> Point:
    """Of a marginal density. `x` is a whole vector, which serves itself if the data suggest no finite start."""
    marginal: Marginal = objective.target
    scaled = _non_centred(marginal.target, x, given)
    begun = _from_data(marginal, x if scaled is None else scaled, given)
    if (begun := scaled if begun is None else begun) is not None:
        is_constrained = marginal.target.layout.is_constrained
        marginal.start_at(begun, np.where(is_constrained, 1, np.maximum(np.abs(begun) / 100, 1)))
        if np.isfinite((point := objective(begun[marginal.others])).value):
            return point
        marginal.start_at(x, np.ones(len(x)))
    marginal.require_conditional(x[marginal.others])
    return objective(x[marginal.others])


def at_both_ends(target: Target, objective: Objective, generator: np.random.Generator) -> Iterator[np.ndarray]:
    """Whole vectors from which a smooth climbs to its wiggly mode, and to its flat one. `objective` is the target's."""
    is_scale, medians = target.layout.is_in(concavity(target).scales), prior_medians(target, generator)
    for shift in (_END, -_END):
        x = np.where(is_scale, medians + shift * target.layout.is_in(target.layout.positive), 0.0)
        x = fitted(target, x, ~is_scale, any_units=True, counting=objective)
        yield fitted(target, x, is_scale, counting=objective)


def _non_centred(target: Target, x: np.ndarray, given: Iterable[str]) -> np.ndarray | None:
    """Fit the model without effects, and set each scale so that the data outweigh its effects' prior."""
    layout = target.layout
    scaled = [scaling for name, scaling in scalings(target).items() if scaling and name in target.integrated]
    is_free = ~layout.is_in([*target.integrated, *given])
    is_source = is_free & layout.is_in([name for scaling in scaled for name in scaling.sources])
    if not (moved := np.flatnonzero(is_source & layout.is_in(layout.positive))).size:
        return None
    x = np.where(is_source | layout.is_in(target.integrated), 0.0, x)
    x = fitted(target, x, is_free & ~layout.is_in(concavity(target).scales), any_units=True)

    def log_slopes(at: np.ndarray) -> np.ndarray:
        slopes = np.abs(target.value_and_gradient(at)[1])
        return np.log(np.hstack([np.median(s.blocks.split(slopes[layout.places[s.site][0]]), 0) for s in scaled]))

    before = log_slopes(x)
    powers = np.column_stack([log_slopes(x + np.eye(1, len(x), i)[0]) - before for i in moved])
    if not np.isfinite(powers).all():
        return None
    x[moved] += np.linalg.lstsq(powers, np.log(_SLOPE) - before, rcond=1e-6)[0]
    return x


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
    if target.prior:  # from so far out, a climb down a scale's prior would take a step for each factor of e
        narrower = (np.where(is_scale, x * share, x) for share in np.linspace(1, -1, 21))
        x = max(narrower, key=lambda at: np.nan_to_num(target.value_and_gradient(at)[0], nan=-np.inf))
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
        before, *after = target.mapped(target.recorded("log scales", log_scales, x), xs)
        powers[moved] = [max(logs - before, key=abs) for logs in after]
    return powers


def fitted(
    target: Target, x: np.ndarray, is_free: np.ndarray, any_units: bool = False, counting: Objective | None = None
) -> np.ndarray:
    """Roughly the top of the joint density over these coordinates."""
    held = Held(counting or target, x, is_free)
    objective = objective_over(held, target.layout, is_free, noise=1e-4)
    if not is_free.any() or not np.isfinite((first := objective(x[is_free])).value):
        return x
    if is_free.sum() > MOST_TO_RESCALE:
        return held.whole([first, *islice(ascend(objective, first, None), sum(_ROUNDS))][-1].x)
    first = in_round_coordinates(objective, first, _ROUNDS[0]) if any_units else first
    return held.whole(climb(objective, first, rounds=_ROUNDS, tolerance=0.1)[0].x)
