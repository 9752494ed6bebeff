"""The straight line of each series of rw2. The walk itself has none, and this is a coefficient like any other."""

import numpy as np
from jax.typing import ArrayLike

from ppl import distributions as dist
from ppl.errors import DataError
from ppl.formulas.coefficients import WIDTH
from ppl.formulas.columns import DataSource
from ppl.formulas.latent.base import FitValues, Latent, Loadings, Placement, Sites
from ppl.formulas.latent.series import SecondOrderTerm
from ppl.formulas.parameters import Parameters


class TrendTerm(Latent):
    is_group, fact = False, ""

    def __init__(self, walk: SecondOrderTerm) -> None:
        super().__init__(walk.call)
        self.walk, self.levels = walk, walk.levels

    def placed(self, source: DataSource) -> Placement:
        series, times = (timeline := self.walk.timeline)(source)
        if (is_new := series >= len(timeline.names)).any():
            raise DataError(f"Row {source.row(is_new)} is of a new series, for which {self.call} has no line. Use ar1.")
        return Placement(series, values=((times - self.walk.centres[series]) * timeline.clock.step,))

    def line(self, placement: Placement) -> tuple[np.ndarray, np.ndarray]:
        return placement.codes, placement.values[0]

    def sites(self, sites: Parameters, prefix: str, spread: float) -> "TrendSites":
        return TrendSites(self, sites, prefix, spread)


class TrendSites(Sites):
    def __init__(self, term: TrendTerm, sites: Parameters, prefix: str, spread: float) -> None:
        walk, name = term.walk, sites.claim(f"{prefix}{term.call}")
        size = np.std(walk.field.times - walk.centres[walk.field.series]) * walk.timeline.clock.step
        dims = {sites.claim(f"{name}_series"): walk.timeline.names} if term.call.by else {}
        self._slopes = sites.add(name, dist.Normal(0.0, WIDTH * spread / size), dims)
        self.term, self.coefficients = term, [name]

    def __call__(self, placement: Placement) -> ArrayLike:
        return self._slopes.value().ravel()[placement.codes] * placement.values[0]

    def loadings(self, placement: Placement, values: FitValues) -> Loadings:
        return values.places(self._slopes.name)[placement.codes, None], placement.values[0][:, None]
