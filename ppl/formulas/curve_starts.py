"""From least squares fits of a nonlinear formula's curve to values of its sites."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from jax.typing import ArrayLike
from scipy.sparse.linalg import lsqr
from scipy.special import logit

from ppl.distributions.bounds import fixed_bounds
from ppl.errors import ModelError
from ppl.formulas.columns import DataSource
from ppl.formulas.encoding import with_constant
from ppl.formulas.parameters import Parameter
from ppl.formulas.predictor import Predictor
from ppl.formulas.recipe import Recipe
from ppl.formulas.self_start import LeastSquares, least_squares
from ppl.modelling.starts import OwnStarts

_MOST_ROWS = 500
_INSIDE = 1e-9  # how far a start keeps from a bound, relative to it


class _Constant(NamedTuple):
    """A predictor as `value * shape + offset`, which is as near as its columns come to being one number."""

    coefficients: dict[str, np.ndarray]  # by site, for a value of 1
    shape: np.ndarray
    offset: np.ndarray


def curve_starts(
    recipe: Recipe, source: DataSource, arguments: Mapping[str, ArrayLike], given: Mapping[str, ArrayLike]
) -> OwnStarts:
    """A parameter whose intercept is `given` stays there."""
    curve = recipe.curve
    assert curve
    sites = {one.name: one for one in recipe.parameters}
    levels = [_level(one, sites, source) for one in recipe.means]
    y, weights = _on_link_scale(recipe, arguments)
    columns = recipe.covariates_in(source)
    rows = np.lexsort([y, *columns])  # so that the rows' order changes nothing
    rows = rows[weights[rows] > 0]
    rows = rows[:: -(-len(rows) // _MOST_ROWS)] if len(rows) else rows
    y, covariates, roots = y[rows], [one[rows] for one in columns], np.sqrt(weights[rows] / weights[rows].mean())
    shapes = [(one.shape[rows], one.offset[rows]) for one in levels]

    def residuals(values: np.ndarray, own: slice) -> np.ndarray:
        parameters = [
            value[:, None] if (shape == 1).all() and not offset.any() else value[:, None] * shape[own] + offset[own]
            for value, (shape, offset) in zip(values.T, shapes, strict=True)
        ]
        found = curve(parameters, [one[own] for one in covariates], np) - y[own]
        return (found - found.mean(-1, keepdims=True) if recipe.cuts else found) * roots[own]

    bounds = np.transpose([_bounds(level, sites, given) for level in levels])
    fits, is_confirmed = least_squares(residuals, len(rows), curve.linear, bounds, [y, *covariates])
    if not fits:
        raise ModelError(
            f"No values of its parameters were found at which {curve.text} is finite in every row. Look for a "
            "division by 0 or the log of a negative number, or give each parameter a value with init=."
        )
    return OwnStarts([_values(recipe, sites, levels, fit, source) for fit in fits], is_confirmed)


def _on_link_scale(recipe: Recipe, arguments: Mapping[str, ArrayLike]) -> tuple[np.ndarray, np.ndarray]:
    """The outcome, moved off the ends of its range as a GLM's first step does, and the rows' weights."""
    outcome, y, trials, weights = recipe.outcome, *(arguments[name] for name in ("y", "trials", "weights"))
    y = np.asarray(y, float)
    weights = np.ones(len(y)) if weights is None else np.asarray(weights, float)
    weights = weights * (y != 0) if outcome.zeros and (weights * y).any() else weights
    if outcome.is_ordered:
        return logit((pd.Series(y).rank().to_numpy() - 0.5) / len(y)), weights
    if trials is not None or outcome.family == "bernoulli":
        y = (y + 0.25) / ((1 if trials is None else np.asarray(trials)) + 0.5)
    elif outcome.support.is_discrete:
        y = y + 0.5
    own = {"log": np.log, "logit": logit}.get("log" if outcome.family.endswith("lognormal") else str(outcome.link))
    with np.errstate(all="ignore"):
        y = link.of_mean(y) if (link := outcome.glm.formula.link) else own(y) if own else y
    return y, weights * np.isfinite(y)


def _level(predictor: Predictor, sites: Mapping[str, Parameter], source: DataSource) -> _Constant:
    fixed, own, shape = predictor.design.fixed, predictor.coefficients, np.ones(source.rows)
    coefficients = {name: np.zeros(sites[name].shape) for name in own.names}
    if own.intercept:
        coefficients[own.intercept] += 1
    elif fixed.names:
        pieces = fixed.unpenalised(fixed.trimmed(fixed.pieces(source)))
        matrix = sp.csr_array(with_constant(pieces, source.rows)[:, 1:])
        shape = matrix @ (solved := lsqr(matrix, shape, atol=1e-12, btol=1e-12)[0])
        parts = np.split(solved, np.cumsum([piece.matrix.shape[1] for piece in pieces])[:-1])
        for (name, place), part in zip(own.places, parts, strict=True):
            coefficients[name].reshape(-1)[place] = part
    else:
        shape = 0 * shape
    return _Constant(coefficients, shape, predictor.design.offset(source) + np.zeros(source.rows))


def _inside(site: Parameter) -> np.ndarray:
    """Just within the bounds of each entry."""
    low, high = fixed_bounds(site.prior.support, site.shape)
    margins = [_INSIDE * np.nan_to_num(abs(end), posinf=0).clip(1e-3) for end in (low, high)]
    return np.array([low + margins[0], high - margins[1]])


def _bounds(level: _Constant, sites: Mapping[str, Parameter], given: Mapping[str, ArrayLike]) -> tuple[float, float]:
    """Of the level's value."""
    low, high = -np.inf, np.inf
    for name, own in level.coefficients.items():
        if np.allclose(own, 1):
            if name in given:
                return (value := float(np.mean(pd.Series(given[name]).to_numpy(float)))), value
            ends = _inside(sites[name])
            low, high = max(low, ends[0].min()), min(high, ends[1].max())
    return low, high


def _values(
    recipe: Recipe,
    sites: Mapping[str, Parameter],
    levels: list[_Constant],
    fit: LeastSquares,
    source: DataSource,
) -> dict[str, np.ndarray]:
    values: dict[str, np.ndarray | float] = {}
    spreads = {"sigma": fit.sigma, "scale": fit.sigma, "df": 10.0}
    pairs = list(zip(recipe.means, levels, fit.values, fit.units, strict=True))
    pairs += [
        (one, _level(one, sites, source), np.log(spreads.get(name, 1)), 0.3) for name, one in recipe.others.items()
    ]
    for predictor, level, value, unit in pairs:
        values |= {name: value * own for name, own in level.coefficients.items()}
        for effects in predictor.effects:
            values |= {effects.name: 0.0, effects.sd.name: unit} | ({effects.cor.name: 0.0} if effects.cor else {})
        for effects, encoder in zip(predictor.by_group, predictor.design.slopes, strict=True):
            sizes = np.sqrt((encoder.matrix(source) ** 2).mean(0))
            values[effects.sd.name] = unit / np.where(sizes > 0, sizes, 1)
    values |= {one.name: spreads.get(name, 1.0) for name, one in recipe.constants.items() if name != "cuts"}
    for name in values.keys() & sites.keys():
        values[name] = np.clip(np.ravel(values[name]), *_inside(sites[name])).reshape(sites[name].shape)
    return {name: np.asarray(value) for name, value in values.items()}
