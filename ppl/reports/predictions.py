"""`ppl.predict`."""

import numpy as np
import pandas as pd

from ppl.errors import OptionError
from ppl.formulas.columns import DataSource
from ppl.formulas.latent.base import Latent, Placement
from ppl.inference.arviz_versions import Fit
from ppl.inference.modes.result import ModeResult
from ppl.inference.prediction.routines import samples_new_levels
from ppl.inference.summary.uncertainty import UNBOUNDED, AtMode, Columns, Draws, interval, tails
from ppl.modelling.model import Model
from ppl.reports import response
from ppl.reports.checks import require_scale
from ppl.reports.frames import joined, tidy
from ppl.reports.regression import FittedRegression, Rows
from ppl.threads import cut
from ppl.tracing.batches import require_room

_NEW_TOGETHER = 256  # times or places; their joint distribution costs the cube of that
_SIMULATIONS = 4000  # of each row's outcome, at the least


def predict(
    model: Model,
    fit: "Fit | ModeResult",
    data: object = None,
    *,
    groups: bool = True,
    scale: str = "response",
    outcome: bool = False,
    new_levels: str = "error",
    level: float = 0.95,
) -> pd.DataFrame:
    """The expected outcome of each row, with its standard error and interval.

    Args:
        model: a model from `ppl.regression`.
        fit: its mode, or its draws.
        data: a frame or a dict of columns, which needs no outcome. By default, the model's own rows.
        groups: False sets all group effects to 0, and needs no group column.
        scale: "response", or "link" for the linear predictor.
        outcome: True makes `stderr` and the interval those of a new outcome, and not of its mean.
        new_levels: "error", or "sample" to let a group that the fit lacks vary as the others do.
        level: the probability of the intervals.

    Returns:
        The rows, with the results beside their columns. Where the outcome has classes, each gets a row.
    """
    tails(level)
    require_scale(scale)
    fitted = FittedRegression(model, fit, "predict", groups)
    recipe, classes, source = fitted.recipe, fitted.classes(scale), fitted.source if data is None else DataSource(data)
    if outcome and (scale == "link" or classes):
        fix = "Leave out scale='link'." if scale == "link" else "Each class's probability already says what to expect."
        raise OptionError(f"outcome=True is for a numeric outcome, on its own scale. {fix}")
    trials = recipe.outcome.trials if scale == "response" else None
    needs = [*fitted.needs, *filter(None, [trials, recipe.outcome.se if outcome else None])]
    recipe.require_columns(source, needs, "For a typical group, pass groups=False.")
    samples = samples_new_levels(new_levels)
    placements = fitted.placements(source)
    if any(len(placement.new) > _NEW_TOGETHER for placement in placements.values()):
        blocks = (DataSource(source.frame.iloc[own]) for own in cut(0, source.rows, _NEW_TOGETHER))
        parts = [_predicted(fitted.copy(), block, None, scale, outcome, samples, level) for block in blocks]
    else:
        parts = [_predicted(fitted, source, placements, scale, outcome, samples, level)]
    found, is_undefined = zip(*parts, strict=True)
    return tidy(source.frame, [joined(own) for own in zip(*found, strict=True)], classes, np.concatenate(is_undefined))


def _predicted(
    fitted: FittedRegression,
    source: DataSource,
    placements: dict[Latent, Placement] | None,
    scale: str,
    outcome: bool,
    samples: bool,
    level: float,
) -> tuple[list[Columns], np.ndarray]:
    """A table for each class, and the rows that are undefined."""
    trials = fitted.recipe.outcome.trials_in(source) if scale == "response" else None
    rows = fitted.rows(source, trials, samples, placements=placements)

    def tables(part: Rows) -> list[Columns]:
        if scale == "link":
            return [fitted.uncertainty.table(one, level) for one in fitted.on_link_scale(part)]
        return [fitted.uncertainty.table(one, level, fitted.bounds(part.trials)) for one in fitted.expected(part)]

    found = [joined(own) for own in zip(*(tables(rows.part(block)) for block in fitted.blocks(rows)), strict=True)]
    return [_of_outcomes(fitted, rows, found[0], level)] if outcome else found, rows.is_undefined


def _of_outcomes(fitted: FittedRegression, rows: Rows, means: Columns, level: float) -> Columns:
    """Student's t at the mode of a normal outcome, and otherwise by simulation, which is seeded."""
    uncertainty, family, generator = fitted.uncertainty, fitted.family, np.random.default_rng(0)
    is_sigma_random = any(one.latent or (one.by_group and fitted.has_groups) for one in fitted.recipe.others.values())
    if isinstance(uncertainty, AtMode) and fitted.recipe.outcome.family == "normal" and not is_sigma_random:
        sigma = uncertainty.linear(rows.matrices[-1], rows.offsets[-1]).values[:, 0]
        stderr = np.hypot(means["stderr"], np.exp(sigma) if family.linked else sigma)
        ends = interval(means["estimate"], stderr, means.get("df", np.inf), level, UNBOUNDED)
        return means | {"stderr": stderr} | ends
    used = np.unique(np.concatenate([matrix.indices for matrix in rows.matrices]))
    count = max(_SIMULATIONS, uncertainty.values.shape[1])
    require_room(2 * len(used) * count, "Pass fewer groups at a time.")
    draws, blocks = Draws({"used": uncertainty.drawn(used, count, generator).T}), []
    rows = rows._replace(matrices=[matrix[:, used] for matrix in rows.matrices])
    for block in fitted.blocks(rows, count):
        inputs = fitted.inputs(part := rows.part(block), draws)
        outcomes = response.simulated(family, inputs, part.trials, generator)
        outcomes = np.where(np.isnan(means["stderr"][block, None]), np.nan, outcomes)
        lower, upper = np.quantile(outcomes, tails(level), axis=1, method="inverted_cdf")  # a count stays whole
        blocks.append({"stderr": outcomes.std(1, ddof=1), "lower": lower, "upper": upper})
    return {"estimate": means["estimate"]} | joined(blocks)
