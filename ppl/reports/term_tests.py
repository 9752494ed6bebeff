"""Type III tests: each term given all the others, with factors averaged over with equal weights."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.linalg import null_space
from scipy.special import chdtrc, fdtrc

from ppl.errors import ModelError
from ppl.formulas.coding import Crossing
from ppl.formulas.encoding import Encoder
from ppl.formulas.predictor import Predictor
from ppl.inference.arviz_versions import Fit
from ppl.inference.modes.result import ModeResult
from ppl.inference.modes.wording import NOT_REML
from ppl.inference.summary.uncertainty import BLOCK_ENTRIES, AtMode, tails
from ppl.messages.tables import TidyFrame
from ppl.modelling.model import Model
from ppl.reports.regression import FittedRegression
from ppl.tracing.batches import require_room

Crossings = Mapping[str, Crossing]

_SHARE = 1e-7  # less is rounding
_SINGULAR = 1e-10  # an eigenvalue of a matrix of correlations


def anova(model: Model, fit: "Fit | ModeResult", *, level: float = 0.95) -> pd.DataFrame:
    """Type III tests of a formula's terms, whatever contrasts its factors have.

    For a normal outcome the statistic is F, on `df` and Satterthwaite's `df_error`. For others it is Wald's
    chi-squared, and `df_error` is infinite. Draws give that statistic from their mean and covariance, with no p-value.
    A term is tested where any numbers that it is crossed with are 0.

    Args:
        model: a model from `ppl.regression`.
        fit: its mode, or its draws.
        level: has no effect, since there is no interval. Every report takes it.

    Returns:
        A frame with a row for each term.
    """
    tails(level)
    fitted, rows = FittedRegression(model, fit, "anova", groups=False), dict[str, dict[str, float | str]]()
    for formula, predictors in fitted.recipe.by_formula.items():
        coefficients, prefix = _Coefficients(fitted, predictors), formula and f"{formula}_"
        rows |= {prefix + name: coefficients.tested(j) for j, name in enumerate(predictors[0].design.fixed.names)}
        for own in zip(*(one.latent for one in predictors), strict=True):
            if not own[0].term.is_group:
                note = "it has no exact test: use ppl.compare on draws, with and without it"
                rows[f"{prefix}{own[0].term.call}"] = {"note": note}
    if not rows:
        raise ModelError("The formula has no terms to test. For the intercept, use ppl.summary.")
    if fitted.fitted.mode and NOT_REML in fitted.fitted.outline["lines"]:
        for row in rows.values():
            row["note"] = row["note"] or "liberal: fit with reml=True"
    columns = ["statistic", "df", *["df_error", "p_value"] * bool(fitted.fitted.mode)]
    columns += ["note"] * any(row["note"] for row in rows.values())
    return TidyFrame({name: np.array([row.get(name, np.nan) for row in rows.values()]) for name in columns}, list(rows))


class _Coefficients:
    """Those of one formula, for each class. Smooths are left out: no other term's test has a share in them."""

    def __init__(self, fitted: FittedRegression, predictors: list[Predictor]) -> None:
        self._design, self._uncertainty = predictors[0].design, fitted.uncertainty
        self._is_normal = fitted.recipe.outcome.family in ("normal", "lognormal")
        entries, fixed = np.array(list(map(fitted.entries, predictors))), self._design.fixed
        self._is_used = (entries[0] >= 0) & ~np.repeat([False, *fixed.is_smooth], [1, *map(len, fixed.is_kept)])
        self._entries, self._classes = entries[:, self._is_used].ravel(), np.eye(len(predictors))
        if entries.size**2 > BLOCK_ENTRIES:
            require_room(6 * entries.size**2, "Test a factor with so many levels as a group, by ppl.compare.")
        own = fitted.uncertainty.of(self._entries)
        self._estimates, self._covariance = own.values.mean(1), fitted.uncertainty.covariance(own)

    def tested(self, term: int) -> dict[str, float | str]:
        if self._design.fixed.is_smooth[term]:
            return {"note": "a smooth has no exact test: use ppl.compare, with and without it"}
        matrix, note = _hypothesis(self._design.fixed, term), _caveat(self._design.fixed, term)
        if (null := self._design.null_space.vectors).nnz and (leaks := self._design.null_space.leaks(matrix)).any():
            matrix = null_space((matrix @ null * leaks).T, _SHARE).T @ matrix
            note = f"cells are empty, so only {'part of it' if len(matrix) else 'its interaction'} can be tested"
        matrix = _kron(self._classes, matrix[:, self._is_used])
        count, used = len(matrix), np.flatnonzero(matrix.any(axis=0))  # another's error may be NaN
        if not count:
            return {"df": 0, "note": note}
        covariance = (matrix := matrix[:, used]) @ self._covariance[used][:, used] @ matrix.T
        units = np.sqrt(np.maximum(covariance.diagonal(), 0))
        values, vectors = np.linalg.eigh(covariance / units / units[:, None]) if (units > 0).all() else (0 * units, 0)
        if not values[0] > _SINGULAR:
            return {"df": count, "note": "it is fixed, or has no standard errors, or more coefficients than clusters"}
        wald = float(np.sum((matrix @ self._estimates[used] / units @ vectors) ** 2 / values))
        row: dict[str, float | str] = {"statistic": wald / (count if self._is_normal else 1), "df": count, "note": note}
        if not isinstance(self._uncertainty, AtMode):
            return row
        df = _denominator(self._uncertainty.df(np.linalg.eigh(covariance)[1].T @ matrix, self._entries[used]))
        return row | {"df_error": df, "p_value": fdtrc(count, df, wald / count) if df < np.inf else chdtrc(count, wald)}


def _caveat(encoder: Encoder, term: int) -> str:
    own = {*encoder.crossings[term][0]}
    crossed = [blocks for j, blocks in enumerate(encoder.crossings) if j not in encoder.smooths]  # those are centred
    wider = [block for blocks in crossed for block in blocks if own < {*block}]
    is_at_zero = any(not one.levels for block in wider for name, one in block.items() if name not in own)
    return "where the numbers that it is crossed with are 0" * is_at_zero


def _denominator(df: np.ndarray) -> float:
    """From those of independent contrasts, so that F has the mean of their squares (Fai and Cornelius, 1996)."""
    if df.max() <= df.min() * (1 + 1e-8):
        return float(df[0])
    if (df <= 2).any():
        return 2.0
    mean = np.mean(1 / (1 - 2 / df))
    return float(2 * mean / (mean - 1))


def _hypothesis(encoder: Encoder, term: int) -> np.ndarray:
    """Over a constant and all the columns: the contrasts of cells that the term adds to those before it."""
    blocks: list[Crossings] = [{}, *(block for own in encoder.crossings for block in own)]
    return np.vstack([np.hstack([_between(own, other) for other in blocks]) for own in encoder.crossings[term]])


def _between(tested: Crossings, other: Crossings) -> np.ndarray:
    """What the other block's coefficients add to the tested one's contrasts. The first variable changes fastest."""
    heights = {name: one.width if one.contrasts is None else one.levels - 1 for name, one in tested.items()}
    shape = math.prod(heights.values()), math.prod(one.width for one in other.values())
    numbers = [{name: one.width for name, one in block.items() if not one.levels} for block in (tested, other)]
    if numbers[0] != numbers[1] or any(one.contrasts is not None and name not in other for name, one in tested.items()):
        return np.zeros(shape)
    product, names = np.ones((1, 1)), list({**other, **tested})
    for name in names:
        ours, theirs = tested.get(name), other.get(name)
        size = (known := ours or other[name]).levels or known.width
        coding = np.ones((size, 1))
        if theirs:
            coding = np.eye(size) if theirs.contrasts is None else theirs.contrasts.toarray()
        if not ours:
            coding = coding.mean(0)[None]
        elif ours.contrasts is not None:
            coding = coding[1:] - coding[0]
        product = _kron(coding, product)
    own = [name for name in names if name in tested]  # the order of its rows so far
    order = np.arange(shape[0]).reshape([heights[name] for name in own], order="F")
    return product[order.transpose([own.index(name) for name in tested]).ravel(order="F")]


def _kron(slow: np.ndarray, fast: np.ndarray) -> np.ndarray:
    """NumPy's takes as long as all the rest of a small test."""
    return (slow[:, None, :, None] * fast[:, None]).reshape(len(slow) * len(fast), slow.shape[1] * fast.shape[1])
