"""Whether Laplace's method will do, or which sites need quadrature.

Its error differs from one value of the other parameters to the next, and so moves their mode. It gives a prior that is
not normal a mass other than 1. And it overrates a row that cuts its effect off sharply, which draws a search there.
"""

import numpy as np

from ppl.density.concavity import concavity
from ppl.density.integrated import imputed_sites
from ppl.density.target import Target
from ppl.errors import OptionError
from ppl.inference.marginal.conditional import Marginal
from ppl.inference.marginal.correction import ByQuadrature, NotNormal
from ppl.inference.marginal.general import GeneralMarginal
from ppl.inference.marginal.sites import structure_of
from ppl.inference.optimisation.objective import Objective

_QUADRATIC = 1e-6  # a third difference of a log prior, over steps of about a standard deviation
# How far Laplace's method may move a mode, in standard errors. Lines are exact only for effects that are alone. Among
# linked ones they mend a gross error, but may add to a small one. Of a multivariate prior's they show only a part.
_ALONE, _LINKED, _MULTIVARIATE = 0.5, 3, 0.05
_MOST_LINKED = 6  # normal effects of one site, since each takes a quadrature of its own


class NeedsQuadrature(Exception):
    def __init__(self, sites: NotNormal) -> None:
        self.sites = sites


def is_conventional(target: Target) -> bool:
    """Whether Laplace's method stands unchecked, so that a fit is that of lme4, glmmTMB or nlme."""
    is_checked = target.integrated and target.model._starts and target.layout.has_discrete_curve
    return not is_checked and bool(structure_of(target, is_differentiated=False))


def require_normal_priors(target: Target, plain: GeneralMarginal, x: np.ndarray) -> None:
    """At a search's start, the whole vector `x`. At its end a bound may make any effect look normal."""
    is_unknown = {*target.integrated} - _exempt(target) - target.layout.normal
    if is_unknown and (sites := _not_normal(target, plain, x)).priors - target.layout.multivariate:
        raise _needs(target, sites)


def require_adequate(
    target: Target, marginal: Marginal, top: np.ndarray, basis: np.ndarray | None, exact: bool
) -> None:
    """At Laplace's `top`. Unless the integral must be `exact`, normal effects keep that method if it is not far off."""
    if not exact and is_conventional(target):
        return
    plain = marginal if isinstance(marginal, GeneralMarginal) else GeneralMarginal(target, marginal.whole(top))
    if not any(sites := _not_normal(target, plain, plain.whole(top))):
        return
    if sites.priors - target.layout.multivariate or (exact and not sites.priors):
        raise _needs(target, sites)
    old, new = (Objective(one)(top) for one in (plain, ByQuadrature(target, plain.whole(top), sites)))
    error = abs(new.value - old.value) if basis is None else np.linalg.norm((new.gradient - old.gradient) @ basis)
    most = _MULTIVARIATE if sites.priors else _ALONE if sum(map(plain.links, sites.skewed)) == 1 else _LINKED
    if error > most and (sites.priors or new.value > -np.inf):
        raise _needs(target, sites)


def _exempt(target: Target) -> set[str]:
    """REML is defined by Laplace's method, and missing entries have a check of their own."""
    return {*target.flat, *imputed_sites(target)}


def _not_normal(target: Target, plain: GeneralMarginal, x: np.ndarray) -> NotNormal:
    if not (peak := plain.peak_at(x[plain.others])):
        return NotNormal(set(), set())
    (x, deviations), priors = peak, set()
    step = deviations * np.random.default_rng(0).normal(size=len(x))
    for name in {*target.integrated} - _exempt(target) - target.layout.normal:
        sites = [target.evaluation(x + t * step * target.layout.is_in([name])).sites[name] for t in (-1, 0, 1, 2)]
        if not abs(np.diff([target.share_of(site) for site in sites], 3)[0]) < _QUADRATIC:
            priors.add(name)
    for name in sorted(priors & concavity(target).scales):  # the effects' own integral would change along its line
        raise OptionError(
            f"{name!r} cannot be integrated out accurately, since it sets the spread of other effects. Use "
            "ppl.sample, or take it out of marginalize. For a scale mixture of normals, use StudentT."
        )
    skewed = {name for name in plain.bent(x, deviations) if plain.links(name) <= _MOST_LINKED}
    return NotNormal(priors, skewed - priors - _exempt(target))


def _needs(target: Target, sites: NotNormal) -> Exception:
    for name in sorted(sites.priors & target.layout.multivariate):
        return OptionError(
            f"{name!r} cannot be integrated out accurately: its prior is multivariate and not normal, and the "
            "data do not outweigh it. Use ppl.sample, or give it a MultivariateNormal prior."
        )
    return NeedsQuadrature(sites)
