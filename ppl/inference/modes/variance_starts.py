"""Where a climb of a structure's marginal likelihood starts: near a first top, and then on any other hills."""

from collections.abc import Iterator

import numpy as np

from ppl.inference.modes.tops import Top
from ppl.inference.modes.variances import Variances, with_part
from ppl.messages.progress import advance

_MOST_UPDATES, _MOST_DOUBLINGS = 10, 20
_DEEPEST, _NEAR, _RISE = 15, 4, 0.01  # in log likelihood: the end of a walk, a hill that is worth climbing, and a hill


def rescaled(variances: Variances, x: np.ndarray) -> tuple[np.ndarray, float]:
    """By the updates of Fellner and Schall, which are quick from far off, and slow near the top. And its height."""
    structure, found = variances.structure, variances.rough_integral(x, None) if variances.estimated else None
    height = found.value if found else -np.inf
    for _ in range(_MOST_UPDATES):
        if not found or variances.is_unbounded(x):
            break
        moved, z, largest = x.copy(), found.z.copy(), 0.0
        prior = structure.prior_at(found.coefficients)
        shrinkages, of_prior = structure.precision.shrinkages(prior, found.factor), prior.times(z)
        for term, own, shrinkage in zip(prior.terms, variances.places.values(), shrinkages, strict=True):
            if len(term.scales):
                moved[own], same, change = term.updated(x[own], term.of(z), term.of(of_prior), shrinkage)
                z[term.place], largest = same.ravel(), max(largest, change)
        before, found = found, variances.rough_integral(moved, z)
        if not found or found.value < before.value:
            break
        x, height = moved, found.value
        advance(found.value)
        if largest < np.log(2) or found.value - before.value < 1:
            break
    return x, height


def other_hills(variances: Variances, top: Top) -> Iterator[np.ndarray]:
    """Found by doubling and halving each root that the data leave loose."""
    x, height = top.x, top.value
    for term, own in () if top.is_noiseless else variances.estimated.items():
        sizes, errors = np.abs(x[own]), np.linalg.norm(top.basis[own], axis=1)
        is_diagonal = term.directions.trace(axis1=1, axis2=2) > 0
        if term.is_basis:  # its flat mode and its wiggly one may lie far apart
            size = np.maximum(sizes, errors)
            yield from (with_part(x, own, size / 30), with_part(x, own, size * 30))
        elif term.correlation and variances.is_singular(x, term):  # the top may be on another edge
            yield with_part(x, own, is_diagonal * sizes.max() + is_diagonal * errors)
        if (sizes / errors)[is_diagonal].min() ** 2 > 8 * _DEEPEST:
            continue
        for factor in (2, 0.5) if x[own].any() else (2,):
            root, lowest, last, z = x[own] if x[own].any() else is_diagonal * errors / 4, height, height, top.z
            for _ in range(_MOST_DOUBLINGS):
                # Up, the data hold the effects where they are; down, z is in proportion to the root.
                near, start = with_part(z, term.place, z[term.place] / 2), with_part(x, own, root := factor * root)
                found = variances.integral(start, with_slopes=False, near=near)
                if not found or found.value < height - _DEEPEST or (factor < 1 and abs(found.value - last) < _RISE):
                    break
                if found.value > max(lowest + _RISE, height - _NEAR):
                    yield start
                    break
                lowest, last, z = min(lowest, found.value), found.value, found.z
