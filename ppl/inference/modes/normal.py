"""The joint normal distribution of all that a search found, as a `ModeResult` keeps it."""

import numpy as np
import scipy.sparse as sp

from ppl.density.target import Target
from ppl.inference.marginal.conditional import covariance_root
from ppl.inference.marginal.sites import structure_of
from ppl.inference.modes.result import Estimates
from ppl.inference.modes.sandwich import Clusters
from ppl.inference.summary.uncertainty import JointNormal, joint_normal, without_effects
from ppl.modelling.outline import Outline

_MOST_FOLLOWING = 0.5  # of the coefficients' standard errors, as the variances move by theirs


def normal_of(target: Target, found: Estimates, clusters: Clusters | None, outline: Outline) -> JointNormal:
    """The coefficients of REML count among the estimates, and so the effects are given them too."""
    is_integrated, is_flat = target.layout.holds(target.integrated), target.layout.holds(target.flat)
    spread, flat_moves = np.zeros((len(is_flat), found.spread.shape[1])), np.zeros((0, 0))
    spread[~is_integrated], following = found.spread, np.zeros((0, found.spread.shape[1]))
    if effects := found.effects:
        moves, own = np.where(effects.is_linear, effects.moves.T, np.nan).T, is_flat[is_integrated]
        loadings, half, is_kept = effects.loadings, effects.half, np.ones(effects.half.shape[0], bool)
        if target.flat:
            is_kept[flat := np.unique(loadings[own].indices)] = False
            loadings, half = loadings[:, is_kept], _among(half, is_kept)
            flat_moves = covariance_root(effects.factor, flat)
            root, flat_moves = effects.loadings @ flat_moves, flat_moves * ~is_kept[:, None]
            following = np.linalg.solve(root[own], moves[own])
            if _are_all_variances(target, outline, following):  # as in lme4, the errors are then given them
                moves, following = moves - root @ following, np.zeros_like(following)
                moves[own] = 0
            moves, spread = np.hstack([moves, root]), np.pad(spread, [(0, 0), (0, root.shape[1])])
        spread[is_integrated], starts = moves, loadings.indptr[np.append(0, np.cumsum(is_integrated))]
        loadings = sp.csr_array((loadings.data, loadings.indices, starts), (len(spread), loadings.shape[1]))
        normal = joint_normal(spread, loadings, half, effects.factor.pattern.numbers[is_kept])
        if effects.constraints:  # the flat effects come last, so the pins keep their numbers
            normal["constraints"] = effects.constraints.matrix[:, is_kept], effects.constraints.pins
    else:
        normal = without_effects(spread)
    normal["spread"] = clusters.sandwiched(found, spread, flat_moves, following) if clusters else spread
    if found.recession:
        entries, ways = found.recession
        normal["recession"] = entries, ways, normal["spread"][entries]
        normal["spread"][entries] = np.nan
    if clusters and target.layout.is_gaussian:
        normal["df"] = clusters.count - 1.0
    elif found.linearised and (satterthwaite := found.linearised.satterthwaite()):
        normal["entries"], normal["root"], normal["changes"] = satterthwaite
    return normal


def _are_all_variances(target: Target, outline: Outline, following: np.ndarray) -> bool:
    """Whether the outcome is normal, and REML leaves only variances. Otherwise the coefficients move with the rest."""
    layout, structure = target.layout, structure_of(target, is_differentiated=False)
    if structure and structure.is_gaussian:
        return not structure.is_of_mean.any()
    is_normal = layout.is_gaussian or any(one.ties_rows for one in layout.likelihoods.values())
    roles = {outline["roles"].get(name) for name in layout.places if name not in target.integrated}
    is_in_mean = np.linalg.norm(np.nan_to_num(following)) > _MOST_FOLLOWING  # as s is in a lognormal's -s**2 / 2
    return is_normal and roles <= {"scale", "factor", "matrix", "family"} and not is_in_mean


def _among(matrix: sp.coo_array, is_kept: np.ndarray) -> sp.coo_array:
    own, numbers = is_kept[matrix.row] & is_kept[matrix.col], np.cumsum(is_kept, dtype=np.int32) - 1
    return sp.coo_array((matrix.data[own], (numbers[matrix.row[own]], numbers[matrix.col[own]])), (is_kept.sum(),) * 2)
