"""What a mode says of itself."""

from collections.abc import Iterable, Mapping

import numpy as np

from ppl.messages.wording import listing

TIE = 1e-3  # in log density; a converged search is within 1e-5 of its top
NEARLY = 2  # about what a likelihood ratio test at 5% cannot tell apart
NOT_REML = "These errors are too small if rows or groups are few. For the tests of lm and lmer, fit with reml=True."
LARGE_SAMPLE = "The tests are for large samples: this model has no Satterthwaite's degrees of freedom."
KINK = (
    "The optimum is a kink of the log density, as in median regression, so curvature gives it no standard errors. "
    "For uncertainty use ppl.sample, or a bootstrap."
)
SPIKE = (
    "The density also rises without limit where it fits a few rows exactly, as when a mixture's component shrinks "
    "onto one value. This is the highest mode apart from such spikes."
)
SEPARATED_WITH_EFFECTS = (
    "The coefficients and the group effects together foretell every outcome of some or all groups, as when it is "
    "constant within them. This is separation: Laplace's method fails, and the estimates mean little. Drop a term, or "
    "use ppl.sample."
)
QUADRATURE = "The effects were integrated out by adaptive quadrature, since Laplace's method is inaccurate here."
UNCONFIRMED = (
    "Of many starts only one led to this mode, so there may be a higher one. Give init= for the parameters whose "
    "rough values you know, such as a period."
)


def _some(labels: Iterable[str]) -> str:
    return listing(dict.fromkeys(labels), most=12)


def unfinished(where: str) -> str:
    return (
        f"The optimiser did not converge: it stopped {where}. The density may have no maximum, as when a group scale "
        "can shrink to 0. Try init=, a larger max_iterations, or ppl.sample."
    )


def still_rising(labels: Iterable[str]) -> str:
    return unfinished(f"where the density still rises, most of all in {_some(labels)}")


def singular(labels: Iterable[str]) -> str:
    return (
        f"This is a singular fit, with no standard error for {_some(labels)}: a scale is 0, a share is 0 or 1, or a "
        "correlation is 1 or -1. The data show no more variation of that kind, and the other errors take it as known."
    )


def on_boundary(labels: Iterable[str]) -> str:
    return (
        f"The mode lies on the boundary of the support of {_some(labels)}, where there is no standard error. "
        "Fix the parameter at that bound, or use ppl.sample."
    )


def unidentified(labels: Iterable[str]) -> str:
    return (
        f"The Hessian is singular: the data do not identify {_some(labels)}, whose standard errors are NaN. "
        "Look for a repeated or collinear column, a constant column beside the intercept, or an unused parameter."
    )


def relabelled(names: Iterable[str]) -> str:
    return f"Another mode is this one with the labels or signs of {listing(names)} exchanged, and fits equally well."


def endless(labels: Iterable[str]) -> str:
    return (
        f"No finite estimate exists for {_some(labels)}: the density keeps rising on the way to "
        "infinity. In a regression this is separation (predictors that foretell some outcomes perfectly), or a "
        "dispersion that the data do not need. Drop the term, or use priors with maximum_a_posteriori or sample."
    )


def redundant(labels: Iterable[str]) -> str:
    return (
        f"The data do not identify {_some(labels)}, whose standard errors are NaN: other values give the "
        "same covariance. Drop a term that another one contains, as (0 + f | g) contains (1 | g)."
    )


def rival(shortfall: float, values: Mapping[str, np.ndarray], of_mass: bool = False) -> str:
    verdict = "fits equally well" if shortfall < TIE else f"fits nearly as well ({shortfall:.2g} lower in log density)"
    verdict = f"holds about {np.exp(-shortfall):.0%} as much mass" if of_mass else verdict
    return (
        f"Another mode {verdict}, with {listing(f'{name} = {_written(value)}' for name, value in values.items())}. The "
        "estimates and their uncertainty are those of this mode alone. To see the other, give its values as init=; to "
        "choose between them, use firmer priors or bounds."
    )


def _written(value: np.ndarray) -> str:
    entries = listing(f"{entry:.3g}" for entry in np.ravel(value))
    return f"[{entries}]" if np.ndim(value) else entries


def undetermined(names: Iterable[str]) -> str:
    return (
        f"The data do not determine {listing(names)}: the likelihood is nearly level as the length scale or "
        "correlation runs to an end of its range. Take a trend out with other terms, fix it, or use ppl.sample."
    )
