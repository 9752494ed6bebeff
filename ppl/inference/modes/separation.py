"""Whether Newton's method has reached a maximum, or is on its way to infinity.

By Stiemke's lemma, either some direction moves rows only down their tails, where the likelihood levels off, or some r
with X'r = 0 has the sign of each row's score. The first is separation, and such directions are the recession cone.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from ppl.structure.columns import ModelMatrix, whitening
from ppl.structure.rows import Expansion
from ppl.structure.structure import Structure

_NEAR = 0.01  # in a row's own standard errors. Newton's method leaves a separated row much nearer than that to its top.
_ROUNDING = 1e-6  # in what a unit vector does to unit columns, since its square must stand out in X'X
_UNMOVED = 1e-10  # of a value's greatest move. The intercept beside a time stamp moves by little more.


class Recession(NamedTuple):
    """Each has a direction in each column."""

    ways: np.ndarray  # of the values. They span the cone, so there are none if the rows are only nearly separated.
    finite: np.ndarray  # of the coefficients: all the others
    firm: np.ndarray  # those of them that more than tails decide


@np.errstate(all="ignore")
def recession(
    structure: Structure, x: np.ndarray, here: Expansion, step: np.ndarray, is_definite: bool
) -> Recession | None:
    """None if no direction is left to the tails, or if the columns are collinear."""
    # Newton's step makes scores - W X step such an r, unless it uses up a score, as it does down a tail.
    moves = np.array([one.columns.times(step[one.places]) for one in structure.predictors])
    used, curvatures = np.einsum("kli,li->ki", here.weights, moves), here.weights.diagonal().T
    is_certified = is_definite & ((2 * np.abs(used) < np.abs(here.scores)) | (curvatures == 0))
    if is_certified.all():
        return None
    # A row is in a tail unless it has something to gain, or is at a top of its own, where its curvature lasts.
    etas, weights = structure.fixed_part(x), structure.rows.data[0]
    scores, curvatures = here.scores / weights, curvatures / weights
    nearby = _derivatives(structure, etas, _NEAR / np.sqrt(np.abs(curvatures)))[1]
    is_held = _pulls(scores, curvatures) | (np.abs(np.log2(nearby / curvatures)) < 1)
    if is_definite and (is_certified | is_held).all():
        return None
    contrasts, values = _contrasts(structure, etas)
    # A tail leads away from 0, if the row pulls there. If not, as when it is censored far off, it may go either way.
    sides = np.sign(values) * (~is_held & _pulls(*_derivatives(structure, etas, -values)))
    held, whole = (
        structure.coefficient_curvature(np.einsum("kli,ki,kmi->lmi", contrasts, is_counted, contrasts))
        for is_counted in (is_held, is_held | (sides != 0) | (curvatures != 0))
    )
    units = np.where(whole.diagonal() > 0, whole.diagonal(), 1)[:, None] ** -0.5
    loose, firm = _null_and_range(units * held * units.T)
    if not (loose.size and whitening(whole)[1]):
        return None
    tight = _tight(np.vstack([_margins(structure, signs, units * loose) for signs in sides[:, None] * contrasts]))
    endless, finite = (loose @ part for part in _null_and_range(tight.T @ tight))
    ways = (change := structure.change * units.T) @ endless
    ways[np.linalg.norm(ways, axis=1) < _UNMOVED * np.linalg.norm(change, axis=1)] = 0
    return Recession(ways, units * np.hstack([firm, finite]), units * firm)


def _derivatives(structure: Structure, etas: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Each predictor's scores and curvatures for rows of weight 1, after its own move alone."""
    rows, count = structure.rows, len(etas)
    found = (rows.expansion(np.where(is_own[:, None], etas + moves, etas), count) for is_own in np.eye(count))
    return np.stack([[one.scores[k], one.weights[k, k]] for k, one in enumerate(found)], 1) / rows.data[0]


def _margins(structure: Structure, signs: np.ndarray, ways: np.ndarray) -> np.ndarray:
    """How the ways move a signed sum of the predictors, in the rows that have one."""
    rows = np.flatnonzero(signs.any(axis=0))
    total = np.zeros((len(rows), ways.shape[1]))
    for one, own in zip(structure.predictors, signs[:, rows, None], strict=True):
        total += own * ModelMatrix(one.columns.sparse[rows], one.columns.dense[rows]).times(ways[one.places])
    return total


def _pulls(scores: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
    return ~(scores**2 <= _NEAR**2 * np.abs(curvatures) + _ROUNDING**2)


def _contrasts(structure: Structure, etas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What has tails, as a matrix of each row's predictors, and its values. An infinite edge of a class has none.

    It is a predictor itself, or a class's edge less eta, or a class's eta less that of the likeliest class.
    """
    is_eta = np.array([[one.name == "eta"] for one in structure.predictors])
    bases = np.where(is_eta, etas, -np.inf).argmax(0) == np.arange(len(etas))[:, None]
    is_relative = structure.rows.signature.is_relative
    contrasts = (np.eye(len(etas))[..., None] - is_relative[:, None, None] * bases) * np.isfinite(etas)[:, None]
    return contrasts, np.einsum("kli,li->ki", contrasts, np.nan_to_num(etas))


def _tight(margins: np.ndarray) -> np.ndarray:
    """The rows that stay at 0 in every direction d with margins @ d >= 0.

    The shortest r @ margins with r >= 1 is either 0 or such a direction. The rows that it raises can then be dropped.
    """
    lengths = np.linalg.norm(margins, axis=1)
    margins = margins[lengths > _ROUNDING] / lengths[lengths > _ROUNDING, None]
    while margins.size:
        price = np.full(len(margins), _ROUNDING)  # or a huge r could make something of two opposite rows' rounding
        way = (1 + nnls(np.vstack([margins.T, price]), np.append(-margins.sum(0), 0))[0]) @ margins
        gains, least = margins @ way, _ROUNDING * np.linalg.norm(way)
        if gains.min() < -least or gains.max() <= least:
            break
        margins = margins[gains <= least]
    return margins


def _null_and_range(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(gram)
    is_null = values <= _ROUNDING**2 * values.max(initial=1)
    return vectors[:, is_null], vectors[:, ~is_null]
