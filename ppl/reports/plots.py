"""`ppl.plot_effects`."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ppl.data.categories import places_among
from ppl.errors import OptionError
from ppl.inference.arviz_versions import Fit
from ppl.inference.modes.result import ModeResult
from ppl.inference.summary.uncertainty import tails
from ppl.modelling.model import Model
from ppl.reports.figures import Style, add_legend, as_written, panels, thinned, wrapped
from ppl.reports.grid import At, Grid
from ppl.reports.means import means_of
from ppl.reports.regression import FittedRegression, asked_about

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_POINTS = 101  # along a curve
_FEW, _MOST_SERIES = 5, 20  # values of a number that each get a curve; curves or panels
_QUANTILES = (0.1, 0.5, 0.9)


def plot_effects(
    model: Model,
    fit: "Fit | ModeResult",
    name: str,
    *,
    by: str | None = None,
    at: At | None = None,
    level: float = 0.95,
) -> "Figure":
    """Plot the marginal means along a predictor, on the response scale, over the data.

    Args:
        model: a model from `ppl.regression`.
        fit: its mode, or its draws.
        name: the column along the horizontal axis.
        by: a column whose levels each get a curve. A number with over five values gets three, at its 10th, 50th and
            90th percentiles. If the outcome has classes, those get the curves, and `by` gets panels.
        at: values for some columns, in place of their means or all their levels, as in {"age": [30, 60]}.
        level: the probability of the intervals.

    Returns:
        A matplotlib figure.
    """
    tails(level)
    fitted = FittedRegression(model, fit, "plot_effects", False, asked_about(name, by, at))
    name, by = fitted.require_column(name, "name"), None if by is None else fitted.require_column(by, "by")
    source, classes, is_curve = fitted.source, fitted.classes("response"), not fitted.levels(name)
    usual = {name: _along(source[name])} if is_curve and not fitted.is_time(name) else {}
    usual |= {by: _typical(source[by])} if by and not fitted.levels(by) else {}
    grid = Grid(fitted, [name], [by] if by else [], usual | dict(at) if isinstance(at, dict) else at or usual)
    xs, groups = grid.values[name], grid.values[by] if by else [None]
    if len(groups) > _MOST_SERIES:
        raise OptionError(
            f"{by!r} has {len(groups):,} levels, but a plot has room for {_MOST_SERIES}. Choose some with at=."
        )
    means = means_of(fitted, grid, "response", level)[["estimate", "lower", "upper"]].to_numpy()
    means = means.reshape(len(groups), len(xs), -1, 3)
    figure, axes = panels(len(groups) if classes else 1)
    series, handles = classes or groups, list[object]()
    rows = np.flatnonzero(fitted.weights)
    of_rows = _nearest(source[by], groups, bool(fitted.levels(by))) if by else np.zeros(source.rows, int)
    at_rows = source[name].to_numpy() if is_curve else _nearest(source[name], xs, True)
    rows = rows if is_curve else rows[at_rows[rows] >= 0]
    shifts, is_censored = _to_common_exposure(fitted, grid), _censored(fitted)
    for group, number in np.ndindex(len(groups), means.shape[2]):
        axis, place = (axes[group], number) if classes else (axes[0], group)
        style, shift = Style.of(place), 0.5 * ((place + 0.5) / len(series) - 0.5)
        own = rows if classes else thinned(rows)
        own = own[of_rows[own] == group]
        x, y, sizes = _data(fitted, own, at_rows, number, is_curve)
        y = y if shifts is None or len(y) != len(own) else y * np.exp(shifts[own])
        if not is_curve:
            x = x + shift + np.random.default_rng(place).uniform(-0.12, 0.12, len(x)) / len(series) * (not classes)
        faint = float(np.clip(12 / np.sqrt(len(x) * len(series) + 1), 0.12, 0.45))
        faces = np.where(is_censored[own], "white", style.colour) if len(x) and is_censored.any() else style.colour
        axis.scatter(x, y, sizes, faces, marker=style.marker, alpha=faint, edgecolors=style.colour, linewidths=0.7)
        positions = pd.Index(xs).to_numpy() if is_curve else np.arange(len(xs)) + shift
        handle = _drawn(axis, positions, means[group, :, number], style, is_curve)
        if len(handles) < len(series):
            handles.append(handle)
    outcome = fitted.recipe.outcome
    for axis, group in zip(axes, groups, strict=False):
        axis.set_xlabel(as_written(name))
        axis.set_title(as_written(f"{by} = ") + as_written(group) if classes and by else "")
        if not is_curve:
            turn = 45 if sum(min(len(str(x)), 18) + 2 for x in xs) > 60 / len(axes) ** 0.5 else 0
            axis.set_xticks(range(len(xs)), map(wrapped, xs), rotation=turn, ha="right" if turn else "center")
            axis.set_xlim(-0.5, len(xs) - 0.5)
        elif source[name].dtype.kind == "M":
            axis.tick_params("x", labelrotation=45)
    remarks = ", at the mean exposure" * (shifts is not None) + " (hollow if censored)" * bool(is_censored.any())
    axes[0].set_ylabel(as_written(_measure(fitted)) + remarks)
    what = f"mean, with {100 * level:.6g}% interval"
    add_legend(
        figure, handles, series if classes or by else [what.replace(", ", ",\n")], outcome.name if classes else by
    )
    if classes or by:
        figure.suptitle(f"Marginal {what.replace('mean', 'means').replace('interval', 'intervals')}", fontsize="medium")
    return figure


def _to_common_exposure(fitted: FittedRegression, grid: Grid) -> np.ndarray | None:
    """What takes each row's offset to that of the means, under a log link."""
    design, outcome = fitted.predictors[0].design, fitted.recipe.outcome
    if fitted.recipe.curve:  # an offset is then one parameter's
        return None
    if outcome.link != "log" or not design.offsets.names or {*grid.focus} & {*design.offsets.columns}:
        return None
    return grid.rows().offsets[0][0] - design.offset(fitted.source)


def _censored(fitted: FittedRegression) -> np.ndarray:
    flags = [np.asarray(one, bool) for one in fitted.model.arguments["censoring"].values() if np.ndim(one)]
    return np.any([np.zeros(fitted.source.rows, bool), *flags], axis=0)


def _along(column: pd.Series) -> list[Hashable]:
    low, high = column.min(), column.max()
    if column.dtype.kind in "mM":
        return [min(low + (high - low) * share, high) for share in np.linspace(0, 1, _POINTS)]
    return np.linspace(low, high, _POINTS).tolist()


def _typical(column: pd.Series) -> list[Hashable]:
    values = column.drop_duplicates()
    return sorted(values if len(values) <= _FEW else {*column.quantile(_QUANTILES, "nearest")})


def _nearest(column: pd.Series, values: Sequence[Hashable], are_levels: bool) -> np.ndarray:
    """Which of the values each row has, or -1. A number has the nearest."""
    codes, distinct = pd.factorize(column)
    if are_levels:
        return np.array(places_among(distinct, values))[codes]
    return np.argmin([abs(distinct - value) for value in values], axis=0)[codes]


def _data(
    fitted: FittedRegression, rows: np.ndarray, x: np.ndarray, number: int, is_curve: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
    """The points and their sizes. Of classes and of 0 and 1, which would hide each other, they are shares in bins."""
    arguments, outcome = fitted.model.arguments, fitted.recipe.outcome
    if arguments["y"] is None:  # new data
        return x[:0], np.zeros(0), 0.0
    y, trials = np.asarray(arguments["y"], float)[rows], arguments["trials"]
    if not (outcome.classes or outcome.family == "bernoulli"):
        with np.errstate(invalid="ignore"):
            return x[rows], y if trials is None else y / np.asarray(trials)[rows], 14.0
    bins = pd.factorize(x[rows])[0]
    if is_curve and bins.max(initial=0) >= 20:
        bins = (pd.Series(x[rows]).rank(method="min", pct=True) * np.clip(len(rows) // 20, 3, 15) - 1e-9).to_numpy(int)
    is_hit = y == (1 if outcome.family == "bernoulli" else number)
    totals = pd.DataFrame({"n": (weights := fitted.weights[rows]), "hits": is_hit * weights}).groupby(bins).sum()
    return pd.Series(x[rows]).groupby(bins).mean().to_numpy(), (totals["hits"] / totals["n"]).to_numpy(), 26.0


def _drawn(axis: "Axes", x: np.ndarray, means: np.ndarray, style: Style, is_curve: bool) -> object:
    estimate, lower, upper = means.T
    if is_curve:
        band = axis.fill_between(x, lower, upper, color=style.colour, alpha=0.18, linewidth=0)
        return band, *axis.plot(x, estimate, color=style.colour, linestyle=style.line)
    axis.vlines(x, lower, upper, style.colour, linewidth=2)
    return axis.plot(
        x, estimate, color=style.colour, marker=style.marker, markersize=7, markeredgecolor="black", linestyle=""
    )[0]


def _measure(fitted: FittedRegression) -> str:
    outcome = fitted.recipe.outcome
    if outcome.family == "bernoulli":
        return f"probability of {outcome.name}" + (f" = {outcome.classes[1]}" if outcome.classes else "")
    return (
        "probability" if outcome.classes else f"{outcome.name} / {outcome.trials}" if outcome.trials else outcome.name
    )
