"""From the top of a structure's likelihood to the parameters' values and their covariance."""

import jax.numpy as jnp
import numpy as np

from ppl.ad.gradient import jacobian
from ppl.inference.marginal.integrals import Roots
from ppl.inference.marginal.linearised import Linearised
from ppl.inference.modes import wording
from ppl.inference.modes.direct import DirectSearch
from ppl.inference.modes.result import Estimates
from ppl.inference.modes.tops import LOOSE, Top, bound_of
from ppl.structure.structure import Structure

_NEARLY_CERTAIN = -0.1  # a row's mean log probability
_STRETCH, _CERTAIN = 100, 1e-3  # a factor on the predictors, and the log probability that then counts as 0
_ABSURD = 100  # a typical effect on a log odds or a log rate, which have no units


def direct_estimates(search: DirectSearch) -> Estimates | None:
    """None unless the best top is regular, and lies within the supports."""
    structure, layout, variances = search.structure, search.target.layout, search.variances
    if not (structure.is_whole and search.tops and (top := search.tops[0]).is_regular):
        return None
    found = variances.integral(top.x, with_slopes=False, as_reported=True) if variances else None
    if variances and (not found or variances.fits_exactly(top.x, top.coefficients)):
        return None
    best, effects, (low, high) = found or top, None, layout.bounds
    values, places = structure.values_at(best.coefficients, best.roots), np.flatnonzero(search.ways.any(axis=1))
    endless = structure.entries[places]
    spread, is_singular = _spread(search, values)
    linearised = Linearised(structure, best.coefficients, found, _turned(structure, top, best.roots))
    if structure.terms:
        values[structure.reported.entries] = (effects := linearised.effects(values, spread)).means
    # A dispersion that runs to 0, like a coefficient that runs to a bound, is on a boundary and not at infinity.
    is_bounded = np.where(structure.is_log[places], values[endless] < 1, np.isfinite(low[endless]))
    if (values < low).any() or (values > high).any() or (is_bounded | np.isfinite(high[endless])).any():
        return None
    if any((np.diff(values[own]) <= 0).any() for own in structure.ordered):
        return None
    if top.is_noiseless:
        sigma = structure.entries[structure.sigma_place]
        values[sigma], spread[sigma], is_singular[sigma] = 0.0, np.nan, True
    loose = np.zeros(0, int)
    for place, term in structure.shaped(structure.terms):
        is_level = term in top.held and not is_singular[term.shape_entry].any()
        if variances and (is_level or np.linalg.norm(top.spread[place]) > LOOSE):
            entry = term.shape_entry
            if (bound := bound_of(variances, top, term)) == np.inf:
                loose = np.append(loose, term.parameters)
            else:  # a correlation stays just inside, where its field has a density
                values[entry], spread[entry], is_singular[entry] = values[entry] if bound else 0.0, np.nan, True
    spread[search.unidentified] = spread[loose] = np.nan
    problems = [wording.endless(np.array(layout.labels())[endless])] if endless.size else []
    problems += [wording.undetermined(np.array(layout.labels())[loose])] if loose.size else []
    problems += [wording.redundant(np.array(layout.labels())[search.unidentified])] if search.redundant else []
    return Estimates(
        values=values,
        spread=np.delete(spread, structure.reported.entries, axis=0),
        effects=effects,
        linearised=linearised,
        log_density=best.value,
        log_likelihood=best.value,
        redundant=search.redundant,
        converged=not endless.size,
        problems=problems or _rivals(search, values, np.linalg.norm(spread, axis=1)),
        notes=[],
        is_singular=is_singular,
        recession=(endless, search.ways[places]) if endless.size else None,
    )


def unless_separated(search: DirectSearch, estimates: Estimates) -> Estimates:
    """Whichever search found them, they mean little if the effects separate the outcomes at the likelihood's top."""
    if search.ways.size or not (search.structure.is_whole and search.tops and _separates(search)):
        return estimates
    spread = np.full_like(estimates.spread, np.nan)
    return estimates._replace(spread=spread, converged=False, problems=[wording.SEPARATED_WITH_EFFECTS])


def _separates(search: DirectSearch) -> bool:
    """Whether the coefficients and the effects together foretell the outcomes, so that Laplace's method fails.

    Small effects can put each row on its right side too, if each has its own. So they must also leave little doubt.
    """
    structure, top, rows = search.structure, search.tops[0], search.structure.rows
    if structure.is_gaussian or not (search.variances and len(structure.variance_entries)):
        return False
    # If only some groups are foretold, REML's likelihood can still rise with the scale until rounding stops it.
    pairs = zip(structure.terms, top.roots, strict=True)
    scales = [np.linalg.norm(root) for t, root in pairs if not (t.is_flat or t.is_basis or t in structure.fields)]
    if max(scales, default=0) > _ABSURD and rows.signature.is_unitless:
        return True
    if not (found := search.variances.integral(top.x, with_slopes=False, as_reported=True)):
        return False
    etas = structure.random_part(structure.scaled(found.roots, found.z), onto=structure.fixed_part(found.coefficients))
    if not _NEARLY_CERTAIN * rows.data[0].sum() < rows.expansion(etas, structure.with_effects).value <= 0:
        return False
    return bool(abs(rows.expansion(_STRETCH * etas, structure.with_effects).value) < _CERTAIN)


def _spread(search: DirectSearch, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A root of the values' covariance, by the delta method; and which of them are on a boundary."""
    structure, adtype, top = search.structure, search.target.adtype, search.tops[0]
    own, *of_roots = structure.split(top.spread)
    spread, is_singular = np.zeros((len(values), top.spread.shape[1])), np.zeros(len(values), bool)
    spread[structure.entries] = structure.change @ own
    for entry in structure.entries[structure.is_log]:
        spread[entry] *= jacobian(adtype, jnp.exp, np.log(values[[entry]]))[0]
    for place, shaped in structure.shaped(terms := structure.terms_at(top.coefficients)):
        spread[shaped.shape_entry] *= shaped.shape_at(top.coefficients[place])[1]
    for number, (term, root, moves) in enumerate(zip(terms, top.roots, of_roots, strict=True)):
        if search.variances and len(term.scales):
            term.write_moves(adtype, root, moves, spread)
            is_singular[term.on_boundary(values, search.variances.is_singular(top.x, structure.terms[number]))] = True
    spread[is_singular] = np.nan
    return spread, is_singular


def _turned(structure: Structure, top: Top, roots: Roots) -> np.ndarray:
    """The top's spread, for the `roots` that the model's own scales and correlations give, which stay triangular."""
    parts = structure.split(top.spread)
    for i, (term, before, root) in enumerate(zip(structure.terms, top.roots, roots, strict=True), 1):
        moves = parts[i].T.reshape(-1, *root.shape)
        if term.correlation:
            left, _, right = np.linalg.svd(before.T @ root)
            moves = moves @ (left @ right)  # by the rotation that takes the one root to the other
            upper = np.triu(np.linalg.pinv(root) @ moves, 1)
            moves = moves - root @ (upper - upper.mT)  # a rotation, which changes no covariance
        else:
            moves = moves * np.where(before.diagonal() * root.diagonal() < 0, -1, 1)
        parts[i] = moves.reshape(len(moves), root.size).T
    return np.vstack(parts)


def _rivals(search: DirectSearch, values: np.ndarray, errors: np.ndarray) -> list[str]:
    structure, (best, *others), by_site = search.structure, search.tops, search.target.layout.by_site
    shaped = [term for _, term in structure.shaped(structure.terms) if values[term.scales].all()]
    for other in (one for one in others if one.is_regular and best.value - one.value < wording.NEARLY):
        theirs = structure.values_at(other.coefficients, other.roots)
        if search.variances and any(search.variances.is_singular(other.x, term) for term in shaped):
            continue  # under a scale of 0 all shapes are level, the best top's too, so that is no separate mode
        is_moved = ~(np.abs(theirs - values) <= errors) & (theirs != values)
        is_moved[structure.reported.entries] = False
        if moved := {name: own for name, own in by_site(theirs).items() if is_moved[structure.places[name]].any()}:
            return [wording.rival(best.value - other.value, moved)]
    return []
