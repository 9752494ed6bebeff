"""From a mode in the unconstrained coordinates to the parameters' values and their covariance."""

import numpy as np

from ppl.density.target import Target
from ppl.inference.marginal.integrals import NormalIntegrator
from ppl.inference.marginal.linearised import Linearised
from ppl.inference.marginal.sites import structure_of
from ppl.inference.modes.result import Estimates, flattened
from ppl.inference.modes.search import Mode

_ONWARD, _VANISHING = 3, 0.3  # a move towards a bound, and the most that is then left of a scale which is bound for 0
_UNMOVED = 1e-4  # of a share's distance from 0 or 1; less is what it takes up from another that vanishes


def estimates_at(target: Target, mode: Mode) -> Estimates:
    (x, height, _), marginal, is_integrated = mode.point, mode.marginal, target.layout.holds(target.integrated)
    density, values, is_singular = marginal or target, np.zeros(len(is_integrated)), np.zeros(len(is_integrated), bool)
    basis = mode.basis if mode.basis is not None and mode.basis.size else np.zeros((len(x), 1))
    own = flattened(density.constrain(x)) if x.size else x
    effects, linearised, log_likelihood = None, None, height
    if marginal:
        spread, effects, log_likelihood, linearised = marginal.at_mode(x, basis)
        spread, values[is_integrated] = spread[~is_integrated], effects.means
    else:
        spread = target.value_moves(x, basis)
        if target.prior:  # the mode's density less its prior would lose digits to a sharp prior
            log_likelihood = float(target.likelihood_only().value(x))
    low, high = target.layout.bounds[:, ~is_integrated]
    is_share = (low == 0) & (high == 1)
    if not basis.any():
        spread[:] = np.nan
    elif mode.unknown.any():  # by unequal amounts, so that the moves of two coordinates cannot cancel in an entry
        moved = flattened(density.constrain(x + mode.unknown * np.cos(np.arange(x.size))))
        spread[~(np.abs(moved - own) <= np.where(is_share, _UNMOVED * np.minimum(own, 1 - own), 0))] = np.nan
    if mode.singular is not None:
        onward = flattened(density.constrain(x + _ONWARD * mode.singular))
        is_singular[~is_integrated] = np.isnan(spread).any(axis=1) & (onward != own)
        is_zero, is_one = (low == 0) & (onward < _VANISHING * own), is_share & (1 - onward < _VANISHING * (1 - own))
        own = np.select([is_zero, is_one], [0.0, 1.0], own)
    values[~is_integrated] = own
    return Estimates(
        values=values,
        spread=spread,
        effects=effects,
        linearised=linearised or _of_normal(target, values, spread),
        log_density=height,
        log_likelihood=log_likelihood,
        redundant=mode.redundant,
        converged=mode.converged,
        problems=mode.problems + mode.rivals,
        notes=mode.notes,
        is_singular=is_singular,
    )


def _of_normal(target: Target, values: np.ndarray, spread: np.ndarray) -> Linearised | None:
    """For Satterthwaite's degrees of freedom, where the search did not use the structure. They need no AD."""
    if not (target.layout.is_gaussian and (target.integrated or not target.prior)):
        return None
    structure = structure_of(target) or structure_of(target, is_differentiated=False)
    if not (structure and structure.is_whole and (structure.is_normal or structure is structure_of(target))):
        return None
    if structure.terms and not structure.is_normal:  # any other would need its own search for the effects
        return None
    moves, coefficients = np.zeros((len(values), spread.shape[1])), structure.coefficients_at(values)
    moves[~target.layout.holds(target.integrated)] = np.nan_to_num(spread)
    units = np.where(structure.is_log, values[structure.entries], 1.0)
    for place, term in structure.shaped(structure.terms):
        units[place] = term.shape_at(coefficients[place])[1]
    parts = [np.linalg.solve(structure.change, moves[structure.entries] / units[:, None])]
    roots = [term.root_at(values) if len(term.scales) else np.eye(term.width) for term in structure.terms]
    parts += [term.root_moves(values, moves) for term in structure.terms]
    integral = NormalIntegrator(structure).at(coefficients, roots, with_slopes=False) if roots else None
    return Linearised(structure, coefficients, integral, np.vstack(parts)) if integral or not roots else None
