"""Find scales that no data could tell apart, as in (1 | g) + (0 + f | g)."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from ppl.structure.structure import Structure
from ppl.structure.terms import Term

_DEPENDENT = 1e-11  # an eigenvalue of a matrix with a unit diagonal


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
    has_noise = structure.has_noise and bool((structure.rows.data[0] == 1).all())
    if not owners or len(owners) + has_noise + is_restricted < 2:
        return Redundancy(0, none, none)
    owners += [structure.entries[[structure.sigma_place]]] if has_noise else []
    whole = _gram(structure, parts, has_noise, restricted=False)
    units = np.where(whole.diagonal() > 0, whole.diagonal(), 1) ** -0.5

    def dependent(gram: np.ndarray) -> tuple[int, np.ndarray]:
        values, vectors = np.linalg.eigh(gram * units * units[:, None])
        involved = compress(owners, (np.abs(ways := vectors[:, values < _DEPENDENT]) > 1e-4).any(axis=1))
        return ways.shape[1], np.unique(np.concatenate([none, *involved]))

    count, entries = dependent(whole)
    more, absorbed = dependent(_gram(structure, parts, has_noise, restricted=True)) if is_restricted else (0, none)
    return Redundancy(count, entries, absorbed if more > count else none)


def _gram(structure: Structure, parts: list[tuple[Term, np.ndarray]], has_noise: bool, restricted: bool) -> np.ndarray:
    """Of the products. If `restricted`, they keep to the contrasts that the coefficients leave."""

    def contrasts(rows: np.ndarray) -> np.ndarray:
        if not restricted:
            return rows
        along = structure.effect_slopes(rows) * structure.precision.is_flat  # those columns are orthonormal
        return rows - structure.random_part(along) / structure.rows.count

    generator, gram = np.random.default_rng(0), np.zeros((len(parts) + has_noise,) * 2)
    for _ in range(max(term.width if term.correlation else 1 for term, _ in parts)):
        vector = generator.random((structure.with_effects, structure.rows.count)) - 0.5
        sums, products = structure.effect_slopes(contrasts(vector)), []
        for term, matrix in parts:
            (effects := np.zeros(structure.size))[term.place] = np.dot(term.of(sums), matrix).ravel()
            products.append(structure.random_part(effects))
        stacked = np.array([contrasts(one).ravel() for one in products + [vector] * has_noise])
        gram += stacked @ stacked.T
    return gram
