"""A start under a link that is not the family's own, where a predictor of 0 may be out of range or far off."""

from dataclasses import replace

import numpy as np

from ppl.structure.columns import whitening
from ppl.structure.structure import Structure


def with_valid_start(structure: Structure) -> Structure:
    """The mean's coefficients come as near as they can to giving every row the outcome's level."""
    signature, (weights, *data) = structure.rows.signature, structure.rows.data
    if not (link := signature.formula.link) or "low" in dict(signature.predictors):  # cuts set an order's level
        return structure
    by_name, mean = (
        dict(zip(signature.data, data, strict=True)),
        next(p for p in structure.predictors if p.name == "eta"),
    )
    level, columns = link.level(by_name["y"], by_name.get("trials", 1.0), weights), mean.columns
    basis = whitening(columns.sandwich(np.ones(len(weights)), columns))[0]

    def nearest(eta: float) -> np.ndarray:
        return basis @ (basis.T @ columns.sums(eta - mean.offset))

    etas = mean.offset + columns.times(nearest(level))
    if not link.allows(etas).all():  # an offset takes some rows out, so the furthest gets the level
        level += level - (etas.min() if etas.min() <= link.low else etas.max())
    coefficients = structure.coefficients_at(structure.start)
    coefficients[mean.places] = nearest(level)
    return replace(structure, start=structure.values_at(coefficients, []))
