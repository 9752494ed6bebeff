"""Find scales that no data could tell apart, as in (1 | g) + (0 + f | g)."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from ppl.structure.statement import MOST_SCALES
from ppl.structure.structure import Structure
from ppl.structure.terms import Term

_DEPENDENT = 1e-11  # an eigenvalue of a matrix with a unit diagonal
_MOST_UNEVEN = 3  # a range of log sigma's offset; beyond it a few rows could make any two products look alike


class Redundancy(NamedTuple):
    scales: int  # how many too many there are
    entries: np.ndarray  # of the values that take part
    absorbed: np.ndarray  # likewise, if REML's coefficients leave still more of them nothing to explain


def redundancy(structure: Structure) -> Redundancy:
    """The predictors' covariance is a sum of known matrices, each times a variance or a covariance.

    Those matrices are independent if their products with a few random vectors are.
    """
    none, is_restricted = np.zeros(0, int), any(term.is_flat for term in structure.terms)
    # A field's covariance differs from the others' by its correlations.
    parts = [(term, one + one.T) for term in structure.terms if term not in structure.fields for one in term.directions]
    owners = [term.parameters for term, _ in parts]
    noises = _noises(structure) if owners else []
    if not owners or len(owners) + len(noises) + is_restricted < 2:
        return Redundancy(0, none, none)
    owners, diagonals = owners + [entries for entries, _ in noises], [diagonal for _, diagonal in noises]
    whole = _gram(structure, parts, diagonals, restricted=False)
    units = np.where(whole.diagonal() > 0, whole.diagonal(), 1) ** -0.5

    def dependent(gram: np.ndarray) -> tuple[int, np.ndarray]:
        values, vectors = np.linalg.eigh(gram * units * units[:, None])
        involved = compress(owners, (np.abs(ways := vectors[:, values < _DEPENDENT]) > 1e-4).any(axis=1))
        return ways.shape[1], np.unique(np.concatenate([none, *involved]))

    count, entries = dependent(whole)
    more, absorbed = dependent(_gram(structure, parts, diagonals, restricted=True)) if is_restricted else (0, none)
    return Redundancy(count, entries, absorbed if more > count else none)


def _noises(structure: Structure) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each column of log sigma, the entries that it moves and the slope of the rows' variances in it.

    That is at a random point, since at a special one, such as a slope of 0, the rank may be lower.
    """
    if not structure.is_gaussian or [one.name for one in structure.predictors] != ["eta", "sigma"]:
        return []
    mean, sigma = structure.predictors
    is_shared = np.isin(sigma.places, mean.places).any()
    is_even = np.ptp(sigma.offset) < _MOST_UNEVEN and (structure.rows.data[0] == 1).all()
    if is_shared or not is_even or sigma.columns.count > MOST_SCALES:
        return []
    columns = np.c_[sigma.columns.sparse.toarray(), sigma.columns.dense]
    columns /= np.where(columns.any(0), np.abs(columns).max(0), 1)
    logs = sigma.offset + columns @ np.random.default_rng(0).uniform(0.5, 1, len(sigma.places))
    slopes = np.exp(2 * (logs - logs.max())) * columns.T
    return [
        (structure.entries[structure.change[:, at] != 0], own) for at, own in zip(sigma.places, slopes, strict=True)
    ]


def _gram(
    structure: Structure, parts: list[tuple[Term, np.ndarray]], diagonals: list[np.ndarray], restricted: bool
) -> np.ndarray:
    """Of the products. If `restricted`, they keep to the contrasts that the coefficients leave."""

    def contrasts(rows: np.ndarray) -> np.ndarray:
        if not restricted:
            return rows
        along = structure.effect_slopes(rows) * structure.precision.is_flat  # those columns are orthonormal
        return rows - structure.random_part(along) / structure.rows.count

    generator, gram = np.random.default_rng(0), np.zeros((len(parts) + len(diagonals),) * 2)
    for _ in range(max(term.width if term.correlation else 1 for term, _ in parts)):
        vector = contrasts(generator.random((structure.with_effects, structure.rows.count)) - 0.5)
        sums, products = structure.effect_slopes(vector), []
        for term, matrix in parts:
            (effects := np.zeros(structure.size))[term.place] = np.dot(term.of(sums), matrix).ravel()
            products.append(structure.random_part(effects))
        stacked = np.array([contrasts(one).ravel() for one in products + [vector * own for own in diagonals]])
        gram += stacked @ stacked.T
    return gram
