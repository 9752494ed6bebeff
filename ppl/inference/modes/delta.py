"""From a mode in the unconstrained coordinates to the parameters' values and their covariance."""

import numpy as np

from ppl.density.target import Target
from ppl.inference.marginal.conditional import Marginal
from ppl.inference.modes.result import Estimates, flattened
from ppl.inference.modes.search import Mode

_STEP = 1e-4  # of the delta method's differences, in standard errors
_ONWARD, _VANISHING = 3, 0.3  # a move towards a bound, and the most that is then left of a scale which is bound for 0


def estimates_at(target: Target, mode: Mode) -> Estimates:
    (x, height, _), marginal, is_integrated = mode.point, mode.marginal, target.layout.holds(target.integrated)
    density, values, is_singular = marginal or target, np.zeros(len(is_integrated)), np.zeros(len(is_integrated), bool)
    own = flattened(density.constrain(x)) if x.size else x
    spread, effects, log_likelihood = _spread(density, mode, own), None, height
    if mode.singular is not None:
        onward = flattened(density.constrain(x + _ONWARD * mode.singular))
        is_singular[~is_integrated] = np.isnan(spread).any(axis=1) & (onward != own)
        own = np.where((target.layout.bounds[0, ~is_integrated] == 0) & (onward < _VANISHING * own), 0.0, own)
    values[~is_integrated] = own
    if marginal:
        effects, log_likelihood = marginal.effects(x)
        values[is_integrated] = effects.means
    elif target.prior:  # the mode's density less its prior would lose digits to a sharp prior
        log_likelihood = float(target.likelihood_only().value(x))
    problems = mode.problems + mode.rivals
    return Estimates(
        values,
        spread,
        effects,
        height,
        log_likelihood,
        mode.redundant,
        mode.converged,
        problems,
        mode.notes,
        is_singular,
    )


def _spread(density: Target | Marginal, mode: Mode, values: np.ndarray) -> np.ndarray:
    """NaN where an entry depends on a coordinate in `mode.unknown`."""
    if mode.basis is None or not mode.basis.size:
        return np.zeros((len(values), 0))
    x, steps = mode.point.x, _STEP * mode.basis.T
    # Unequal amounts, so that the moves of two coordinates cannot cancel in an entry that depends on both.
    points = x + np.vstack([steps, -steps, mode.unknown * np.cos(np.arange(x.size))])
    moved = np.hstack([value.reshape(len(points), -1) for value in density.constrain(points).values()])
    ahead, behind, (with_unknowns_moved,) = np.split(moved, [len(steps), -1])
    return np.where((with_unknowns_moved != values)[:, None], np.nan, (ahead - behind).T / (2 * _STEP))
