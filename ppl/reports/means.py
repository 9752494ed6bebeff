"""Estimated marginal means, and contrasts among them."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ppl.data.categories import places_among, plainly
from ppl.errors import OptionError
from ppl.inference.arviz_versions import Fit
from ppl.inference.modes.result import ModeResult
from ppl.inference.summary.uncertainty import AtMode, Quantities, exponentiated, tails
from ppl.messages.wording import listing, suggest
from ppl.modelling.model import Model
from ppl.reports.checks import require_log_ratios, require_scale
from ppl.reports.frames import tidy
from ppl.reports.grid import At, Grid
from ppl.reports.multiplicity import ADJUSTMENTS, adjusted
from ppl.reports.regression import FittedRegression, Rows, as_names, asked_about

_METHODS = ("pairwise", "control", "consecutive")
_MOST_CONTRASTS = 100_000


def marginal_means(
    model: Model,
    fit: "Fit | ModeResult",
    name: str | Sequence[str],
    *,
    by: str | Sequence[str] | None = None,
    at: At | None = None,
    scale: str = "link",
    level: float = 0.95,
) -> pd.DataFrame:
    """Estimated marginal means, as in emmeans: the predicted mean at each level of a predictor.

    Other factors are averaged with equal weights, numbers are at their means, and group effects are 0.

    Args:
        model: a model from `ppl.regression`.
        fit: its mode, or its draws.
        name: a column, or a list of columns for their combinations.
        by: a column, or a list of them, for means within each of their levels.
        at: values for some columns, in place of their means or all their levels, as in {"age": [30, 60]}.
        scale: "link", or "response" to transform back after averaging.
        level: the probability of the intervals.

    Returns:
        A frame with a row for each mean.
    """
    tails(level)
    require_scale(scale)
    fitted = FittedRegression(model, fit, "marginal_means", False, asked_about(name, by, at))
    return means_of(fitted, Grid(fitted, as_names(name), as_names(by), at), scale, level)


def means_of(fitted: FittedRegression, grid: Grid, scale: str, level: float) -> pd.DataFrame:
    rows = grid.rows()
    if scale == "link":
        _require_in_mean(fitted, grid.focus[-1])
        tables = [fitted.uncertainty.table(one, level) for one in _on_link_scale(fitted, rows, np.ones(grid.cells))]
    else:
        tables = [
            fitted.uncertainty.table(one, level, fitted.bounds()) for one in fitted.expected(rows, per_trial=True)
        ]
    return tidy(grid.labels(grid.focus), tables, fitted.classes(scale), rows.is_undefined, _note(fitted, scale))


def _on_link_scale(fitted: FittedRegression, rows: Rows, totals: np.ndarray) -> list[Quantities]:
    """An order's are from the mean of its cuts, since the baseline is arbitrary. `totals` are of each row's weights."""
    means = fitted.on_link_scale(rows)
    if not (cuts := fitted.recipe.cuts):
        return means
    own = fitted.uncertainty.of(places := fitted.places(cuts.name))
    return [means[0].plus(own.combined(sp.csr_array(np.outer(-totals, np.ones(len(places)) / len(places)))))]


def _note(fitted: FittedRegression, scale: str) -> str:
    return "without the zeros' part" * bool(scale == "link" and fitted.family.zeros)


def _require_in_mean(fitted: FittedRegression, name: str) -> None:
    encoders = [own for one in fitted.recipe.means for own in (one.design.fixed, one.design.offsets)]
    is_latent = any(name in term.columns for one in fitted.recipe.means for term in one.design.latent)
    if not (is_latent or any(name in encoder.columns for encoder in (*encoders, *fitted.recipe.covariates))):
        raise OptionError(
            f"{name!r} is only in a further formula, so the first formula's predictor does not depend on it. Use "
            "marginal_means with scale='response', or marginal_effects."
        )


def contrasts(
    model: Model,
    fit: "Fit | ModeResult",
    name: str | Sequence[str],
    *,
    by: str | Sequence[str] | None = None,
    at: At | None = None,
    method: str | Mapping[str, object] = "pairwise",
    adjust: str = "auto",
    exponentiate: bool = False,
    level: float = 0.95,
) -> pd.DataFrame:
    """Differences among the marginal means of a predictor, on the link scale.

    Args:
        model: a model from `ppl.regression`.
        fit: its mode, or its draws.
        name: a column, or a list of columns for their combinations.
        by: a column, or a list of them, for contrasts within each of their levels.
        at: values for some columns, in place of their means or all their levels, as in {"age": [30, 60]}.
        method: "pairwise" (each earlier level minus each later), "control" (each minus the first), "consecutive" (each
            minus the one before), or weights, as in {"a or b - c": [0.5, 0.5, -1]} or {"a - c": {"a": 1, "c": -1}}.
        adjust: "tukey", "holm", "bonferroni" or "none"; "auto" is Tukey's for pairs, and otherwise Holm's. It applies
            to a mode's p-values and intervals, within each level of `by`.
        exponentiate: True gives ratios. It is refused where a probit, identity or inverse link replaces the family's
            own.
        level: the probability of the intervals.

    Returns:
        A frame with a row for each contrast.
    """
    tails(level)
    fitted = FittedRegression(model, fit, "contrasts", False, asked_about(name, by, at))
    names, by = as_names(name), as_names(by)
    grid, uncertainty = Grid(fitted, names, by, at), fitted.uncertainty
    _require_in_mean(fitted, names[-1])
    if exponentiate:
        require_log_ratios(fitted.model)
    levels = [":".join(map(_text, row)) for row in grid.labels(names).itertuples(index=False)]
    titles, weights = _weights(method, levels, names, " / " if exponentiate else " - ")
    adjust = _adjustment(adjust, method, isinstance(uncertainty, AtMode))
    families = grid.cells // len(levels)
    rows = grid.rows(sp.csr_array(sp.kron(sp.eye_array(families), weights)))

    def table(quantities: Quantities) -> dict[str, np.ndarray]:
        columns = fitted.uncertainty.table(quantities, level, tests=True)
        return adjusted(columns, adjust, rows.is_undefined.reshape(families, -1), level)

    means = _on_link_scale(fitted, rows, np.tile(weights.sum(1).round(12), families))
    tables = list(map(partial(exponentiated, table) if exponentiate else table, means))
    labels = grid.labels(by).take(np.arange(families).repeat(len(titles))).reset_index(drop=True)
    labels = labels.rename(columns={"contrast": "contrast_"}).assign(contrast=titles * families)
    return tidy(labels, tables, fitted.classes("link"), rows.is_undefined, _note(fitted, "link"))


def _text(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else plainly(value)


def _adjustment(adjust: str, method: object, is_mode: bool) -> str:
    if adjust not in ("auto", *ADJUSTMENTS):
        raise OptionError(f"adjust must be 'auto' or one of {listing(map(repr, ADJUSTMENTS))}, but is {adjust!r}.")
    if not is_mode and adjust not in ("auto", "none"):
        raise OptionError(f"adjust={adjust!r} is for a mode's tests, and draws have none. Leave it out.")
    if adjust == "tukey" and method != "pairwise":
        raise OptionError("adjust='tukey' is for all pairs. With this method, use 'holm' or 'bonferroni'.")
    return adjust if adjust != "auto" else "none" if not is_mode else "tukey" if method == "pairwise" else "holm"


def _weights(method: object, levels: list[str], names: list[str], sign: str) -> tuple[list[str], sp.csr_array]:
    """Each contrast's name, and its weight on each level."""
    if (count := len(levels)) < 2:
        raise OptionError(
            f"{names[0]!r} has only one value here, so there is nothing to compare. Give it some, as in "
            f"at={{{names[0]!r}: [0, 1]}}; or for a number's slope, use marginal_effects."
        )
    if isinstance(method, Mapping) and method:
        if not any(map(pd.api.types.is_list_like, method.values())):  # one contrast, by level
            terms = (f"{weight:+.4g} {level}" for level, weight in method.items() if isinstance(weight, int | float))
            method = {" ".join(terms): method}
        return list(map(str, method)), sp.csr_array([_stated(title, own, levels) for title, own in method.items()])
    if not (isinstance(method, str) and method in _METHODS):
        raise OptionError(
            f"method must be a dict of weights, or one of {listing(map(repr, _METHODS))}, but is {method!r}."
            + suggest(method, _METHODS) * isinstance(method, str)
        )
    if method == "pairwise" and math.comb(count, 2) > _MOST_CONTRASTS:
        raise OptionError(
            f"{count:,} levels have {math.comb(count, 2):,} pairs, but the limit is {_MOST_CONTRASTS:,}. Choose some "
            "with at=, or use method='control'."
        )
    pairs = {
        "pairwise": combinations(range(count), 2),
        "control": ((i, 0) for i in range(1, count)),
        "consecutive": (pair[::-1] for pair in pairwise(range(count))),
    }[method]
    ends = np.array(list(pairs))
    arrays = np.tile([1.0, -1.0], len(ends)), ends.ravel(), 2 * np.arange(len(ends) + 1)
    texts = [f"({level})" if sign in level or level.startswith("-") else level for level in levels]
    return [f"{texts[i]}{sign}{texts[j]}" for i, j in ends], sp.csr_array(arrays, (len(ends), count))


def _stated(title: object, given: object, levels: list[str]) -> np.ndarray:
    if isinstance(given, Mapping | pd.Series):
        by_place = dict(zip(places_among(map(_text, given.keys()), levels), given.items(), strict=True))
        if -1 in by_place:
            raise OptionError(
                f"The contrast {title!r} has the level {by_place[-1][0]!r}.{suggest(by_place[-1][0], levels)} "
                f"The levels are {listing(levels, most=20)}."
            )
        given = [by_place[place][1] if place in by_place else 0 for place in range(len(levels))]
    weights = np.asarray(pd.to_numeric(np.ravel(np.asarray(given, object)), errors="coerce"), float)
    if weights.shape != (len(levels),) or not (np.isfinite(weights).all() and weights.any()):
        raise OptionError(
            f"The contrast {title!r} needs a number for each of {listing(levels, most=20)}, not all 0, but has "
            f"{given!r}."
        )
    return weights
