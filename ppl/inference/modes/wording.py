"""What a mode says of itself."""

from collections.abc import Iterable, Mapping

import numpy as np

from ppl.messages.wording import listing

TIE = 1e-3  # in log density; a converged search is within 1e-5 of its top
NEARLY = 2  # about what a likelihood ratio test at 5% cannot tell apart
NOT_REML = "These errors are too small if rows or groups are few. For the tests of lm and lmer, fit with reml=True."
LARGE_SAMPLE = "The tests are for large samples: this model has no Satterthwaite's degrees of freedom."


def singular(labels: Iterable[str]) -> str:
    return (
        f"This is a singular fit, with no standard error for {listing(labels, most=12)}: a scale is 0, or a "
        "correlation is 1 or -1. The data show no more variation of that kind."
    )


def endless(labels: Iterable[str]) -> str:
    return (
        f"No finite estimate exists for {listing(labels, most=12)}: the density keeps rising on the way to "
        "infinity. In a regression this is separation (predictors that foretell some outcomes perfectly), or a "
        "dispersion that the data do not need. Drop the term, or use priors with maximum_a_posteriori or sample."
    )


def redundant(labels: Iterable[str]) -> str:
    return (
        f"The data do not identify {listing(labels, most=12)}, whose standard errors are NaN: other values give the "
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
