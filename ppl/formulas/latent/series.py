"""ar1, rw1 and rw2 in a formula."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from numpyro.distributions import Distribution

from ppl import distributions as dist
from ppl.data.categories import plainly
from ppl.errors import DataError
from ppl.formulas.columns import DataSource, as_factor, cells
from ppl.formulas.latent.base import MOST_NEW, Latent, Placement
from ppl.formulas.latent.calls import Call
from ppl.formulas.latent.times import Timeline
from ppl.structure.fields.autoregression import Autoregression
from ppl.structure.fields.series import Series, SeriesExtension
from ppl.structure.fields.walks import Walk

_MOST_FILLED = 10  # times the levels that have rows


class SeriesTerm(Latent):
    field: Series

    def __init__(self, call: Call, source: DataSource) -> None:
        super().__init__(call)
        self.timeline = timeline = Timeline(call, source)
        series, times = timeline(source)
        rows = cells([series, times])[1]
        self._learn(series[rows], times[rows], as_factor(source[call.columns[0]][rows]).tolist())
        self.levels, field = timeline.levels, self.field
        self.checks = [timeline.clock.step, *timeline.clock.origins[:1], field.levels, field.times.sum()]
        self.fact = f"{call} has {field.levels:,} effects, at steps of {timeline.clock}"

    def _learn(self, series: np.ndarray, times: np.ndarray, labels: list[Hashable]) -> None:
        """Makes the field."""
        if self.call.by:
            labels = [f"{self.timeline.names[j]}:{plainly(label)}" for j, label in zip(series, labels, strict=True)]
        self.dims = {"level": labels}

    def placed(self, source: DataSource) -> Placement:
        series, times = self.timeline(source)
        self._require_predictable(source, series, times)
        field, wanted = self.field, pd.MultiIndex.from_arrays([series, times])
        fitted = pd.MultiIndex.from_arrays([field.series, field.times])
        new = self._needed(wanted).difference(fitted) if ((codes := fitted.get_indexer(wanted)) < 0).any() else None
        if new is None:
            return Placement(codes.astype(np.int32))
        return Placement(fitted.append(new).get_indexer(wanted).astype(np.int32), new.to_frame().to_numpy(float))

    def _needed(self, wanted: pd.MultiIndex) -> pd.MultiIndex:
        return wanted

    def _require_predictable(self, source: DataSource, series: np.ndarray, times: np.ndarray) -> None:
        raise NotImplementedError

    def _require_whole_steps(self, source: DataSource, times: np.ndarray) -> None:
        if (is_bad := times % 1 != 0).any():
            raise DataError(
                f"{self.call} moves in whole steps of {self.timeline.clock}, but the time at row {source.row(is_bad)} "
                "falls between two. For any time, use rw1 or gp."
            )

    def extension(self, new: np.ndarray) -> SeriesExtension:
        return SeriesExtension(self.field, new[:, 0].astype(int), new[:, 1])

    def new_groups(self, placement: Placement) -> bool:
        return bool(len(placement.new) and np.asarray(placement.new)[:, 0].max() >= len(self.timeline.names))


class AutoregressionTerm(SeriesTerm):
    def _learn(self, series: np.ndarray, times: np.ndarray, labels: list[Hashable]) -> None:
        super()._learn(series, times, labels)
        self.field = Autoregression(series, times, self.timeline.clock.is_discrete)
        self.shape = "cor", dist.Uniform(*self.field.bounds)

    def _require_predictable(self, source: DataSource, series: np.ndarray, times: np.ndarray) -> None:
        if self.timeline.clock.is_discrete:
            self._require_whole_steps(source, times)


class WalkTerm(SeriesTerm):
    def _learn(self, series: np.ndarray, times: np.ndarray, labels: list[Hashable]) -> None:
        super()._learn(series, times, labels)
        self.field = Walk(series, times, 1 + (self.call.kind == "rw2"))

    def scale_prior(self, spread: float) -> Distribution:
        """A long series may move far more in a step than its spread suggests, so the tail is heavy."""
        return dist.HalfCauchy(spread / self.field.typical_deviation)

    def _require_predictable(self, source: DataSource, series: np.ndarray, times: np.ndarray) -> None:
        if (is_new := series >= len(self.timeline.names)).any():
            raise DataError(
                f"Row {source.row(is_new)} is of a {':'.join(self.call.by)} that the fitted data lack, and {self.call} "
                "says nothing of a new series. Use ar1, or predict with groups=False."
            )


class SecondOrderTerm(WalkTerm):
    """A step that no row has gets an effect too, since a second difference cannot jump a gap exactly."""

    def _learn(self, series: np.ndarray, times: np.ndarray, labels: list[Hashable]) -> None:
        for j in np.flatnonzero(np.bincount(series) < 3)[:1]:
            which = f"the series {self.timeline.names[j]!r}" if self.call.by else "the data"
            raise DataError(f"{self.call} needs three times in each series, but {which} has fewer. Use rw1.")
        repeats = np.where(np.diff(series, append=-1) == 0, np.diff(times, append=0), 1).astype(int)
        self._is_even = self.timeline.clock.is_discrete and repeats.sum() <= _MOST_FILLED * len(times)
        if self._is_even and (repeats > 1).any():
            later = np.concatenate(list(map(np.arange, repeats)))
            series, times = series.repeat(repeats), times.repeat(repeats) + later
            labels = pd.Index(labels).repeat(repeats)
            labels = [plainly(label) + f" + {count}" * bool(count) for label, count in zip(labels, later, strict=True)]
        super()._learn(series, times, labels)
        self.centres = np.bincount(series, times) / np.bincount(series)

    def _require_predictable(self, source: DataSource, series: np.ndarray, times: np.ndarray) -> None:
        super()._require_predictable(source, series, times)
        if self._is_even:
            self._require_whole_steps(source, times)

    def _needed(self, wanted: pd.MultiIndex) -> pd.MultiIndex:
        if not self._is_even:
            raise DataError(
                f"{self.call} has uneven times, and so predicts only at those. For any time, use gp or s()."
            )
        ends = wanted.to_frame(name=["series", "time"], index=False).groupby("series")["time"].agg(["min", "max"])
        last = 2 * self.centres[ends.index]
        steps = [
            (np.full(len(own), j), own)
            for (j, low, high), end in zip(ends.itertuples(), last, strict=True)
            for own in (np.arange(max(low, -MOST_NEW - 1), 0), np.arange(end + 1, min(high, end + MOST_NEW + 1) + 1))
        ]
        return wanted.union(pd.MultiIndex.from_arrays(list(map(np.concatenate, zip(*steps, strict=True)))))
