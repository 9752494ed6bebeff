"""Times as people hold them, counted in steps within each series."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from ppl.errors import DataError
from ppl.formulas.columns import DataSource, as_factor, crossed, with_levels
from ppl.formulas.latent.calls import Call

_DIGITS = 11  # of the times' range; any further are rounding, as in 0.1 + 0.2
_WHOLE = 1e-6  # of a step
_SPARSEST = 10  # steps in a typical gap; a finer grid is an accident of how times were recorded
_MONTH = 30.436875  # days


class Calendar:
    """Turns a column into numbers. Dates count in days, or in months if they fall on one day of the month."""

    def __init__(self, column: str, term: str, source: DataSource) -> None:
        self.column, self._term, values = column, term, source[column]
        self._order = source.declared.get(column) if source.holds_labels(column) and values.cat.ordered else None
        self._day, self._kind, self.unit = 0, (own := self._plain(source)).dtype.kind, ""
        self._zone = getattr(own.dtype, "tz", None)
        if self._kind == "M" and (own == own.dt.normalize()).all():
            self._day = -1 if own.dt.is_month_end.all() else own.dt.day.iloc[0] * (own.dt.day.nunique() == 1) or -2
        if self._kind in "mM":
            self.unit = "day" if self._day in (0, -2) else "month"

    def _plain(self, source: DataSource) -> pd.Series:
        values = source[self.column]
        if isinstance(values.dtype, pd.ArrowDtype):
            return values.array.__arrow_array__().to_pandas(date_as_object=False)
        if not source.holds_labels(self.column):
            return values.astype(float) if values.dtype.kind in "biuf" else values
        labels = values.cat.categories
        if isinstance(labels, pd.PeriodIndex):
            labels = labels.to_timestamp()
        elif labels.inferred_type in ("date", "datetime"):
            labels = pd.to_datetime(labels)
        elif labels.dtype.kind in "iuf":
            labels = labels.astype(float)
        elif self._order is not None and labels.dtype.kind not in "mM":
            for label in labels.difference(self._order, sort=False):
                raise DataError(f"In {self._term}, {self.column!r} has {label!r}, which the fitted data do not order.")
            labels = pd.Index(pd.Index(self._order).get_indexer(labels), float)
        elif labels.dtype.kind not in "mM":
            raise DataError(
                f"{self._term} needs numbers or dates, but {self.column!r} has labels in no order, such as "
                f"{labels[0]!r}. Convert it with pd.to_datetime or pd.to_numeric, or make it an ordered Categorical."
            )
        return pd.Series(labels.take(values.cat.codes))

    def __call__(self, source: DataSource) -> np.ndarray:
        source.require_complete([self.column])
        if (values := self._plain(source)).dtype.kind != self._kind:
            was = {"M": "dates", "m": "durations"}.get(self._kind, "numbers")
            raise DataError(f"The column {self.column!r} held {was} in the fitted data. Convert it to those.")
        if self._kind == "f":
            if (is_bad := ~np.isfinite(values)).any():
                raise DataError(f"In {self._term}, {self.column!r} is not finite at row {source.row(is_bad)}.")
            return values.to_numpy()
        if self._kind == "M" and (values.dt.tz is None) != (self._zone is None):
            advice = f"the time zone {self._zone}" if self._zone else "no time zone"
            raise DataError(f"The column {self.column!r} had {advice} in the fitted data. Match it, by dt.tz_localize.")
        values = values.dt.tz_convert(self._zone) if self._zone else values
        if self._kind == "M" and self.unit == "month":
            day = values.dt.days_in_month if self._day == -1 else self._day
            return (12 * values.dt.year + values.dt.month + (values.dt.day - day) / _MONTH).to_numpy(float)
        if self._kind == "M":  # whole days go by the wall clock, which summer time moves
            values = values.dt.tz_localize(None) if self._day or not values.dt.tz else values.dt.tz_convert(None)
            values = values - pd.Timestamp("2000-01-01").as_unit("s")
        return values.dt.total_seconds().to_numpy(float) / 86400


class Clock:
    """The step is the shortest gap, if all the others are multiples of it; otherwise it is the median gap."""

    def __init__(self, column: str, term: str, source: DataSource, series: np.ndarray) -> None:
        self.calendar = Calendar(column, term, source)
        times = self.calendar(source)
        order = np.lexsort([times, series])
        gaps = np.diff(times[order])[np.diff(series[order]) == 0]
        self._rounding = max(np.ptp(times) * 10.0**-_DIGITS, 8 * np.spacing(np.abs(times).max()))
        if not (gaps := gaps[gaps > self._rounding]).size:
            raise DataError(f"{term} needs a series with at least two times, but {column!r} never changes in one.")
        steps = np.round(gaps / gaps.min())
        self.step = float(gaps.sum() / steps.sum())
        self.is_discrete = bool(np.median(steps) <= _SPARSEST and self._is_whole(gaps / self.step).all())
        self.step = self.step if self.is_discrete else float(np.median(gaps))
        self.origins = pd.Series(times).groupby(series).min().to_numpy()

    def _is_whole(self, steps: np.ndarray) -> np.ndarray:
        return np.abs(steps - np.round(steps)) <= _WHOLE * (1 + np.abs(steps) / 1e3) + self._rounding / self.step

    def __call__(self, source: DataSource, series: np.ndarray) -> np.ndarray:
        """Since each series began. A new series begins with its first row here."""
        times = self.calendar(source)
        origins = pd.Series(times).groupby(series).transform("min").to_numpy(copy=True)
        is_known = series < len(self.origins)
        origins[is_known] = self.origins[series[is_known]]
        steps, unit = (times - origins) / self.step, 2.0 ** np.ceil(np.log2(self._rounding / self.step))
        return np.where(self._is_whole(steps), np.round(steps), np.round(steps / unit) * unit)

    def __str__(self) -> str:
        size, unit = self.step, self.calendar.unit
        for smaller, count in (("hour", 24), ("minute", 60), ("second", 60)) if unit == "day" else ():
            size, unit = (size * count, smaller) if size < 1 - _WHOLE else (size, unit)
        return f"{size:.4g} {unit}{'s' * (round(size, 4) != 1)}" if unit else f"{size:.4g}"


class Timeline:
    """Each row's series, and its time in steps. New series come after the fitted ones."""

    def __init__(self, call: Call, source: DataSource) -> None:
        source.require_complete([*call.columns, *call.by])
        self.levels = {name: as_factor(source[name]).categories.tolist() for name in call.by}
        self.names: list[Hashable] = self._crossed(source).categories.tolist() if call.by else [None]
        self.clock = Clock(call.columns[0], str(call), source, self._series(source))

    def _crossed(self, source: DataSource) -> pd.Categorical:
        return crossed([with_levels(as_factor(source[name]), known) for name, known in self.levels.items()])

    def _series(self, source: DataSource) -> np.ndarray:
        if not self.levels:
            return np.zeros(source.rows, np.int32)
        source.require_complete(self.levels)
        return with_levels(self._crossed(source), self.names).codes.astype(np.int32)

    def __call__(self, source: DataSource) -> tuple[np.ndarray, np.ndarray]:
        return (series := self._series(source)), self.clock(source, series)
