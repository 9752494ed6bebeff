"""Start the scales of the effects where the data put them.

Far below its best value a scale has next to no gradient, and may have a mode of its own; and a correlation runs to 1 or
-1 to make up for it. What is far below depends on the data's units, so no fixed start will do.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from ppl.density.concavity import concavity
from ppl.density.prior_draws import prior_medians
from ppl.density.scalings import scalings
from ppl.density.target import Target
from ppl.inference.modes.bounds import Held, objective_over
from ppl.inference.optimisation.climb import MOST_TO_RESCALE, climb, in_round_coordinates
from ppl.inference.optimisation.lbfgs import ascended
from ppl.inference.optimisation.objective import Objective

_END = 6.0  # the logarithm of a scale that is far from its prior's median, over that median
_SLOPE = 3.0  # in a typical standard normal effect at 0; its prior has a slope of about 1
_ROUNDS = [20] * 6


def at_both_ends(target: Target, objective: Objective, generator: np.random.Generator) -> Iterator[np.ndarray]:
    """Whole vectors from which a smooth climbs to its wiggly mode, and to its flat one. `objective` is the target's."""
    is_scale, medians = target.layout.is_in(concavity(target).scales), prior_medians(target, generator)
    # A long walk is wiggly only where one step is as large as its whole spread.
    steps = np.log([1.0, *(field.typical_deviation for field in target.layout.fields.values())]).max()
    for shift in (max(_END, steps), -_END):
        x = np.where(is_scale, medians + shift * target.layout.is_in(target.layout.positive), 0.0)
        if target.layout.fields:  # which would fit every row, and take sigma to 0
            yield np.where(is_scale | target.layout.is_in(target.layout.fields), x, medians)
            continue
        x = fitted(target, x, ~is_scale, any_units=True, counting=objective)
        yield fitted(target, x, is_scale, counting=objective)


def start(target: Target, x: np.ndarray, given: Iterable[str]) -> np.ndarray:
    """Fit the model without effects, and set each scale so that the data outweigh its effects' prior.

    The `given` sites keep their values in the whole vector `x`.
    """
    layout, first = target.layout, x
    scaled = {name: one.blocks for name, one in scalings(target).items() if one and name in target.integrated}
    scaled |= target.standardised
    is_free = ~layout.is_in([*target.marginalized, *given])
    is_source = is_free & layout.is_in(concavity(target).scales)
    if not (scaled and (moved := np.flatnonzero(is_source & layout.is_in(layout.positive))).size):
        # Whatever multiplies standard effects then has no slope, and keeps its start.
        is_standard = layout.is_in(layout.standard.intersection(target.marginalized))
        return fitted(target, x * ~is_standard, is_free & ~is_source, any_units=True) if is_standard.any() else x
    x = np.where(is_source | layout.is_in(scaled), 0.0, x)
    x = fitted(target, x, is_free & ~is_source, any_units=True)

    def log_slopes(at: np.ndarray) -> np.ndarray:
        slopes = np.abs(target.value_and_gradient(at)[1])
        return np.log(np.hstack([np.median(b.split(slopes[layout.places[n][0]]), 0) for n, b in scaled.items()]))

    before = log_slopes(x)
    powers = np.column_stack([log_slopes(x + np.eye(1, len(x), i)[0]) - before for i in moved])
    if not np.isfinite(powers).all():
        return first
    x[moved] += np.linalg.lstsq(powers, np.log(_SLOPE) - before, rcond=1e-6)[0]
    return x if np.isfinite(float(target.value_and_gradient(x)[0])) else first


def fitted(
    target: Target, x: np.ndarray, is_free: np.ndarray, any_units: bool = False, counting: Objective | None = None
) -> np.ndarray:
    """Roughly the top of the joint density over these coordinates."""
    held = Held(counting or target, x, is_free)
    objective = objective_over(held, target.layout, is_free, noise=1e-4)
    if not is_free.any() or not np.isfinite((first := objective(x[is_free])).value):
        return x
    if is_free.sum() > MOST_TO_RESCALE:
        return held.whole(ascended(objective, first, None, sum(_ROUNDS)).x)
    first = in_round_coordinates(objective, first, _ROUNDS[0]) if any_units else first
    return held.whole(climb(objective, first, rounds=_ROUNDS, tolerance=0.1)[0].x)
