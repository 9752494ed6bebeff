"""Find scales that no data could tell apart, as in (1 | g) + (0 + f | g)."""

import numpy as np

from ppl.structure.structure import Structure

_DEPENDENT = 1e-11  # an eigenvalue of a matrix with a unit diagonal


def redundancy(structure: Structure) -> tuple[int, np.ndarray]:
    """How many too many there are, and the entries of the values that take part.

    The predictors' covariance is a sum of known matrices, each times a variance or a covariance. Those matrices are
    independent if their products with a few random vectors are.
    """
    parts = [(term, one + one.T) for term in structure.terms for one in term.directions]
    has_noise = structure.is_normal and bool((structure.rows.data[0] == 1).all())
    if len(parts) + has_noise < 2:
        return 0, np.zeros(0, int)
    generator, gram = np.random.default_rng(0), np.zeros((len(parts) + has_noise,) * 2)
    for _ in range(max([1, *(term.width for term, _ in parts if term.correlation)])):
        vector = generator.random((structure.with_effects, structure.rows.count)) - 0.5
        sums, products = structure.effect_slopes(vector), []
        for term, matrix in parts:
            (effects := np.zeros(structure.size))[term.place] = np.dot(term.of(sums), matrix).ravel()
            products.append(structure.random_part(effects).ravel())
        stacked = np.array(products + [vector.ravel()] * has_noise)
        gram += stacked @ stacked.T
    units = np.where(gram.diagonal() > 0, gram.diagonal(), 1) ** -0.5
    values, vectors = np.linalg.eigh(gram * units * units[:, None])
    owners = [term.parameters for term, _ in parts]
    owners += [structure.entries[[structure.sigma_place]]] if has_noise else []
    involved = np.flatnonzero((np.abs(vectors[:, values < _DEPENDENT]) > 1e-4).any(axis=1))
    return int((values < _DEPENDENT).sum()), np.unique(
        np.concatenate([np.zeros(0, int), *(owners[i] for i in involved)])
    )
