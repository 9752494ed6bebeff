"""Type III tests: each term given all the others, with factors averaged over with equal weights."""

import math
from collections.abc import Iterator, Mapping
from functools import reduce

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.linalg import null_space
from scipy.special import chdtrc, fdtrc

from ppl.errors import ModelError
from ppl.formulas.coding import Crossing
from ppl.formulas.encoding import Encoder
from ppl.formulas.predictor import Predictor
from ppl.inference.arviz_versions import Fit
from ppl.inference.modes.result import ModeResult
from ppl.inference.summary.uncertainty import AtMode, Quantities, tails
from ppl.messages.numbers import TidyFrame
from ppl.modelling.model import Model
from ppl.reports.regression import FittedRegression

Block = Mapping[str, Crossing]

_SINGULAR = 1e-10  # an eigenvalue of a matrix of correlations


def anova(model: Model, fit: "Fit | ModeResult", *, level: float = 0.95) -> pd.DataFrame:
    """A row for each term, whatever contrasts its factors have. Any numbers that it is crossed with are at 0.

    For a normal outcome the statistic is F, on `df` and Satterthwaite's `df_error`. For others it is Wald's
    chi-squared, and `df_error` is infinite. Draws give that statistic from their mean and covariance, with no p-value.
    `level` is unused, since there is no interval.
    """
    tails(level)
    fitted, rows = FittedRegression(model, fit, "anova", groups=False), {}
    formulas = {"": fitted.recipe.means} | {f"{name}_": [one] for name, one in fitted.recipe.others.items()}
    for prefix, predictors in formulas.items():
        for j, name in enumerate(predictors[0].design.fixed.names):
            rows[prefix + name] = _tested(fitted, predictors, j)
    if not rows:
        raise ModelError("The formula has no terms to test. For the intercept, use ppl.summary.")
    columns = ["statistic", "df", *["df_error", "p_value"] * bool(fitted.fitted.mode)]
    columns += ["note"] * any(row["note"] for row in rows.values())
    return TidyFrame({name: [row.get(name, np.nan) for row in rows.values()] for name in columns}, list(rows))


def _tested(fitted: FittedRegression, predictors: list[Predictor], term: int) -> dict[str, float | str]:
    design, uncertainty, note = predictors[0].design, fitted.uncertainty, ""
    if design.fixed.is_smooth[term]:
        return {"note": "a smooth has no exact test: use ppl.compare, with and without it"}
    matrix = _hypothesis(design.fixed, term)
    if design.null_space.is_undefined(matrix).any():
        leaks, scale = (matrix @ design.null_space.vectors).toarray(), abs(matrix) @ abs(design.null_space.vectors)
        matrix = sp.csr_array(null_space((leaks * (abs(leaks) > 1e-7 * scale.toarray())).T, 1e-7).T) @ matrix
        note = "cells are empty, so only " + (
            "part of it can be tested" if matrix.shape[0] else "its interaction can be tested"
        )
    if not matrix.shape[0]:
        return {"df": 0, "note": note}
    matrices = [matrix @ placing for placing in map(fitted.placing, predictors)]
    quantities = Quantities.stacked(list(map(fitted.uncertainty.linear, matrices)))
    count, covariance = len(quantities.values), fitted.uncertainty.covariance(quantities)
    units = np.sqrt(covariance.diagonal())
    if not (units > 0).all() or np.linalg.eigvalsh(covariance / units / units[:, None])[0] < _SINGULAR:
        return {"df": count, "note": "its covariance is unknown or singular, as with fewer clusters than coefficients"}
    standard = quantities.values.mean(1) / units
    wald = float(standard @ np.linalg.solve(covariance / units / units[:, None], standard))
    is_normal = fitted.recipe.outcome.family in ("normal", "lognormal")
    row: dict[str, float | str] = {"statistic": wald / count if is_normal else wald, "df": count, "note": note}
    if not (isinstance(uncertainty, AtMode) and quantities.slopes is not None):
        return row
    df = _denominator(uncertainty.df(sp.csr_array(np.linalg.eigh(covariance)[1].T) @ quantities.slopes))
    return row | {"df_error": df, "p_value": fdtrc(count, df, wald / count) if df < np.inf else chdtrc(count, wald)}


def _denominator(df: np.ndarray) -> float:
    """From those of independent contrasts, so that F has the mean of their squares (Fai and Cornelius, 1996)."""
    if np.allclose(df, df[0], rtol=1e-8):
        return float(df[0])
    if (df <= 2).any():
        return 2.0
    mean = np.mean(1 / (1 - 2 / df))
    return float(2 * mean / (mean - 1))


def _hypothesis(encoder: Encoder, term: int) -> sp.csr_array:
    """Over a constant and all the columns: the contrasts of cells that the term adds to those before it."""
    blocks: list[Block] = [{}, *(block for own in encoder.crossings for block in own)]
    return sp.block_array([[_between(own, other) for other in blocks] for own in encoder.crossings[term]], format="csr")


def _between(tested: Block, other: Block) -> sp.csr_array:
    """What the other block's coefficients add to the tested one's contrasts. The first variable changes fastest."""
    heights = [one.levels - 1 if one.contrasts is not None else one.width for one in tested.values()]
    shape = math.prod(heights), math.prod(one.width for one in other.values())
    numbers = [{name: one.width for name, one in block.items() if not one.levels} for block in (tested, other)]
    if numbers[0] != numbers[1] or any(one.contrasts is not None and name not in other for name, one in tested.items()):
        return sp.csr_array(shape)
    names = [*other, *(name for name in tested if name not in other)]
    product = reduce(
        lambda whole, part: sp.kron(part, whole, "csr"), _factors(tested, other, names), sp.eye_array(1, format="csr")
    )
    # Its rows are in the order of the other block's variables.
    own = [name for name in names if name in tested]
    order = np.arange(shape[0]).reshape([heights[list(tested).index(name)] for name in own], order="F")
    return sp.csr_array(product)[order.transpose([own.index(name) for name in tested]).ravel(order="F")]


def _factors(tested: Block, other: Block, names: list[str]) -> Iterator[sp.csr_array]:
    for name in names:
        ours, theirs = tested.get(name), other.get(name)
        size = (known := ours or other[name]).levels or known.width
        coding = (
            sp.csr_array(np.ones((size, 1)))
            if not theirs
            else sp.eye_array(size, format="csr")
            if theirs.contrasts is None
            else theirs.contrasts
        )
        if not ours:
            yield sp.csr_array(coding.mean(0)[None])
        else:
            yield coding if ours.contrasts is None else coding[1:] - coding[np.zeros(size - 1, int)]
