"""Average marginal effects: how the expected outcome changes with one column, averaged over the rows."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ppl.data.categories import plainly
from ppl.errors import DataError, OptionError
from ppl.formulas.columns import DataSource, cells
from ppl.inference.arviz_versions import Fit
from ppl.inference.modes.result import ModeResult
from ppl.inference.summary.uncertainty import Quantities, tails
from ppl.messages.tables import TidyFrame
from ppl.messages.wording import suggest
from ppl.modelling.model import Model
from ppl.reports.frames import tidy
from ppl.reports.regression import FittedRegression, Rows, as_names
from ppl.threads import cut, in_threads
from ppl.tracing.batches import require_room

_ENCODED = 1 << 16  # rows at a time
_STEP = 1e-5  # in standard deviations. pandas computes a formula's terms, so AD cannot see into them.
_JUMP = 1e-3  # of a term's largest value: more than a smooth function of the data could change over that step
_SEARCHED, _INTERVALS, _HALVINGS = 32, 64, 40  # to find a jump: rows, parts of the range, and then down to rounding
_OF_THESE_GROUPS = "for these groups alone; groups=False gives their population's"


class _Average(NamedTuple):
    classes: list[Quantities]
    is_undefined: np.ndarray

    def plus(self, other: "_Average") -> "_Average":
        return _Average(list(map(Quantities.plus, self.classes, other.classes)), self.is_undefined | other.is_undefined)


def marginal_effects(
    model: Model,
    fit: "Fit | ModeResult",
    name: str | Sequence[str] | None = None,
    *,
    by: str | Sequence[str] | None = None,
    groups: bool = True,
    level: float = 0.95,
) -> pd.DataFrame:
    """Average marginal effects: how the expected outcome changes with a predictor, averaged over the rows.

    A number gets its slope, and a factor each level minus the first.

    Args:
        model: a model from `ppl.regression`.
        fit: its mode, or its draws.
        name: a column, or a list of them. By default, all the formula's predictors.
        by: a column of the data, or a list of them, to average within each of their levels.
        groups: False sets all group effects to 0.
        level: the probability of the intervals.

    Returns:
        A frame with a row for each effect.
    """
    tails(level)
    fitted = FittedRegression(model, fit, "marginal_effects", groups)
    terms = [one.term for one in fitted.latent if not one.term.is_group]
    in_terms = [column for encoder in fitted.encoders for column in encoder.columns]
    in_terms += [column for term in terms if term.has_effects for column in term.columns]
    names = [fitted.require_column(one, "name") for one in as_names(name)] or list(dict.fromkeys(in_terms))
    if not names:
        raise OptionError("The formula has no predictors, so there are no effects to give.")
    averages, parts = _Averages(fitted, as_names(by)), []
    slopes = [own for one in fitted.predictors for own in one.design.slopes if fitted.has_groups]
    for column in names:
        for contrast, (classes, is_undefined) in averages.effects(column):
            tables = [fitted.uncertainty.table(one, level, tests=True) for one in classes]
            labels = averages.labels.rename(columns={"term": "term_", "contrast": "contrast_"})
            labels.insert(0, "term", column)
            labels.insert(1, "contrast", contrast)
            note = _OF_THESE_GROUPS * any(column in own.columns for own in slopes)
            parts.append(tidy(labels, tables, fitted.classes("response"), is_undefined, note))
    whole = pd.concat(parts, ignore_index=True)
    return TidyFrame(whole.fillna({"note": ""}) if "note" in whole and "note" not in as_names(by) else whole)


class _Averages:
    """Over the model's rows, each counted as often as its weight says, within the cells of `by`."""

    def __init__(self, fitted: FittedRegression, by: list[str]) -> None:
        source, self._fitted, self._counted = fitted.source, fitted, np.flatnonzero(fitted.weights)
        for name in (name for name in by if name not in source.names):
            raise OptionError(f"by is {name!r}, which is no column of the data.{suggest(name, source.names)}")
        source.require_complete(by)
        self._codes, first = cells([np.zeros(len(self._counted)), *(self._in_order(name) for name in by)])
        self.labels = pd.DataFrame({name: source[name].array[self._counted[first]] for name in by}, range(len(first)))
        require_room(4 * len(first) * fitted.uncertainty.values.shape[1], "Give by a column with fewer levels.")
        self._shares = (weights := fitted.weights[self._counted]) / np.bincount(self._codes, weights)[self._codes]
        self._trials = fitted.recipe.outcome.trials_in(source)

    def _in_order(self, name: str) -> pd.Series:
        column, levels = self._fitted.source[name].iloc[self._counted], self._fitted.levels(name)
        return column.astype("category").cat.set_categories(levels) if levels and column.isin(levels).all() else column

    def effects(self, name: str) -> Iterator[tuple[str, _Average]]:
        for term in (one.term for one in self._fitted.latent if not (one.term.is_group or one.term.has_effects)):
            if name in term.columns:
                raise OptionError(
                    f"{term.call} has no effect of {name!r} that can be averaged. Compare two values, as by "
                    f"contrasts(..., at={{{name!r}: [low, high]}})." + " Or give it k=." * (term.call.kind == "gp")
                )
        if not (levels := self._fitted.levels(name)):
            yield "slope", self._slope(name)
            return

        def at(place: int, sign: float) -> _Average:
            def part(block: slice) -> _Average:
                column = self._fitted.column_of(name, levels, np.full(block.stop - block.start, place))
                return self._summed(self._rows(block, name, column), block, sign)

            return reduce(_Average.plus, map(part, self._blocks))

        baseline = at(0, -1.0)
        for place, level in enumerate(levels[1:], 1):
            yield f"{plainly(level)} - {plainly(levels[0])}", at(place, 1.0).plus(baseline)

    def _slope(self, name: str) -> _Average:
        """By central differences, which turn one-sided at the ends of the data: a spline may stop there."""
        fitted = self._fitted
        if any(name in encoder.steps for encoder in fitted.encoders):
            raise _stepped(name)
        if (column := fitted.source[name]).dtype.kind in "mM":
            raise OptionError(f"{name!r} holds times, so its slope has no unit. Make it a column of numbers first.")
        x = column.to_numpy(float)[self._counted]
        is_constant = x.min() == x.max()  # as in the rows of one arm, given to `with_data`
        if is_constant:
            steps = np.full(len(x), _STEP * max(1, _STEP * abs(x[0])))
            above, below = x + steps, x - steps
        else:
            unit = x.std()
            steps = _STEP * (np.clip(x, 1e-8 * unit, unit) if x.min() > 0 else unit)  # a logarithm bends most near 0
            above, below = np.minimum(x + steps, x.max()), np.maximum(x - steps, x.min())
        jumps, sizes, total = list[np.ndarray](), list[np.ndarray](), None
        for block in self._blocks:
            high, low = (self._rows(block, name, pd.Series(end[block])) for end in (above, below))
            ours, theirs = self._terms(high), self._terms(low)
            if is_constant:  # the data give no range to judge by, but half the step should make half the change
                ends = (pd.Series(x[block] + share * steps[block]) for share in (0.5, -0.5))
                ahead, behind = (self._terms(self._rows(block, name, end)) for end in ends)
                if abs(ours - theirs - 2 * (ahead - behind)).max() > _JUMP * abs(ours - theirs).max():
                    raise _stepped(name)
            jumps.append(abs(ours - theirs).max(0).toarray().ravel())
            sizes.append(abs(ours).maximum(abs(theirs)).max(0).toarray().ravel())
            widths = above[block] - below[block]
            part = self._summed(high, block, 1 / widths).plus(self._summed(low, block, -1 / widths))
            total = total.plus(part) if total else part
        if not is_constant:
            units = self._units(np.max(sizes, 0))
            if (np.max(jumps, 0) > _JUMP * units).any() or self._jumps_between(name, x.min(), x.max(), units):
                raise _stepped(name)
        assert total
        return total

    def _terms(self, rows: Rows) -> sp.csr_array:
        """All that the predictors take from the data: a column for each value, and then the offsets and covariates."""
        count = len(self._fitted.predictors)
        others = sp.csr_array(np.column_stack([*rows.offsets[:count], *rows.covariates]))
        return sp.hstack([sum(rows.matrices[1:count], rows.matrices[0]), others], "csr")

    def _units(self, sizes: np.ndarray) -> np.ndarray:
        """The columns of one site, such as a spline's, share the largest of their sizes."""
        for own in self._fitted.uncertainty.places.values():
            sizes[own] = sizes[own].max(initial=0)
        return np.where(sizes > 0, sizes, np.inf)

    def _jumps_between(self, name: str, low: float, high: float, units: np.ndarray) -> bool:
        """For a step that no row is on. Halving an interval shrinks any change in it but a jump."""
        edges, picked = np.linspace(low, high, _INTERVALS + 1), np.linspace(0, len(self._counted) - 1, _SEARCHED)
        rows, starts = picked.astype(int).repeat(_INTERVALS), np.tile(edges[:-1], _SEARCHED)
        width = edges[1] - edges[0]
        for _ in range(_HALVINGS):
            width /= 2
            values = np.concatenate([starts, starts + width, starts + 2 * width]).clip(low, high)
            try:
                terms = self._terms(self._rows(np.tile(rows, 3), name, pd.Series(values)))
            except DataError:  # as in log(x - z), where a row cannot take every x
                return False
            changes = abs((terms[len(rows) :] - terms[: -len(rows)]) / units).max(1).toarray().reshape(2, -1)
            is_left = changes.max(0) > _JUMP
            rows, starts = rows[is_left], (starts + width * changes.argmax(0))[is_left]
            if not rows.size:
                return False
        return True

    @property
    def _blocks(self) -> list[slice]:
        return cut(0, len(self._counted), _ENCODED)

    def _rows(self, block: slice | np.ndarray, name: str, values: pd.Series) -> Rows:
        fitted, rows = self._fitted, self._counted[block]
        columns = {other: fitted.source[other].array[rows] for other in fitted.needs}
        # A group stays what it was, even if its column is also a term.
        source, own = (DataSource(pd.DataFrame(one, copy=False)) for one in (columns | {name: values.array}, columns))
        return fitted.rows(source, None if self._trials is None else self._trials[rows], grouped_by=own)

    def _summed(self, rows: Rows, block: slice, factors: np.ndarray | float) -> _Average:
        shares, codes, count = self._shares[block] * factors, self._codes[block], len(self.labels)

        def part(own: slice) -> _Average:
            size = own.stop - own.start
            weights = sp.csc_array((shares[own], codes[own], np.arange(size + 1)), (count, size)).tocsr()
            classes = [one.combined(weights) for one in self._fitted.expected(rows.part(own), per_trial=True)]
            return _Average(classes, np.bincount(codes[own], rows.is_undefined[own], count) > 0)

        first, *others = self._fitted.blocks(rows)  # the first compiles it
        return reduce(_Average.plus, in_threads(part, others, not self._fitted.fitted.mode), part(first))


def _stepped(name: str) -> OptionError:
    return OptionError(
        f"The formula is not smooth in {name!r}, so it has no slope to average. Compare two of its values, as by "
        f"contrasts(..., at={{{name!r}: [low, high]}}), or name the other columns."
    )
