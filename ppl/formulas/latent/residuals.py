"""residuals="ar1(t | g)"."""

import numpy as np

from ppl import distributions as dist
from ppl.distributions.families.autocorrelated import AutocorrelatedGLM
from ppl.errors import DataError
from ppl.formulas.columns import DataSource
from ppl.formulas.latent.calls import Call
from ppl.formulas.latent.times import Timeline
from ppl.formulas.parameters import Parameters


class SerialResiduals:
    def __init__(self, call: Call, source: DataSource, sites: Parameters) -> None:
        self.call, self.columns, self._timeline = call, [*call.columns, *call.by], Timeline(call, source)
        self.clock = self._timeline.clock
        self.correlation = sites.add(sites.claim("cor_residuals"), dist.Uniform(-1.0 * self.clock.is_discrete, 1.0), {})
        self.fact = f"residuals are {call}, at steps of {self.clock}"

    def series(self, source: DataSource) -> tuple[np.ndarray, np.ndarray]:
        """The order of the rows, and each one's gap since the one before in its series, or 0."""
        series, times = self._timeline(source)
        order = np.lexsort([times, series])
        follows, gaps = np.diff(series[order], prepend=-1) == 0, np.diff(times[order], prepend=0)
        for i in np.flatnonzero(follows & (gaps == 0))[:1]:
            first, second = (source.row(np.arange(source.rows) == row) for row in order[i - 1 : i + 1])
            where = ", ".join(f"{name} is {source[name][[order[i]]].tolist()[0]!r}" for name in self.columns)
            raise DataError(
                f"residuals={str(self.call)!r} allows one row at each time in a series, but {where} at rows "
                f"{first} and {second}. Name the series after a |, or make {self.call} a term of the formula."
            )
        if self.clock.is_discrete and (is_bad := times % 1 != 0).any():
            raise DataError(
                f"The residuals move in steps of {self.clock}, and row {source.row(is_bad)} is between two."
            )
        return order.astype(np.int32), gaps * follows

    def likelihood(self, independent: dist.NormalGLM, series: tuple[np.ndarray, np.ndarray]) -> AutocorrelatedGLM:
        one = independent
        return AutocorrelatedGLM(one.x, one.alpha, one.beta, one.sigma, self.correlation.value(), *series)
