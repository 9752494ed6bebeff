"""icar, bym2 and gr in a formula. Their levels are those of a matrix, whether or not rows have them."""

from collections.abc import Hashable

import numpy as np

from ppl import distributions as dist
from ppl.data.categories import places_among
from ppl.errors import DataError
from ppl.formulas.columns import DataSource, as_factor
from ppl.formulas.latent.base import FieldSites, Latent, Placement
from ppl.formulas.latent.calls import Call
from ppl.formulas.latent.matrices import Matrices
from ppl.formulas.parameters import Parameters
from ppl.messages.wording import listing
from ppl.structure.fields.graphs import Convolution, Intrinsic
from ppl.structure.fields.related import Related


class _MatrixTerm(Latent):
    def _learn(self, labels: list[Hashable]) -> None:
        self.levels, self.dims = {self.columns[0]: labels}, {"level": labels}
        self.checks = [self.field.levels, np.asarray(self.field.log_determinant(0.5)).item()]

    def placed(self, source: DataSource) -> Placement:
        ((column, labels),), width = self.levels.items(), self.field.width
        source.require_complete([column])
        factor = as_factor(source[column])
        places = np.array(places_among(factor.categories, labels), np.int32)
        if lacking := factor.categories[places < 0].tolist():
            is_mixed = isinstance(lacking[0], str) != isinstance(labels[0], str)
            raise DataError(
                f"{self.call.matrix} lacks the {column} {listing(map(repr, lacking))}, first at row "
                f"{source.row(places[factor.codes] < 0)}. Its labels are {listing(map(repr, labels))}. "
                + ("Make both text, or both numbers." if is_mixed else "Give it a row and a column for each.")
            )
        return Placement(places[factor.codes] * width + width - 1)


class AreaTerm(_MatrixTerm):
    def __init__(self, call: Call, matrices: Matrices) -> None:
        super().__init__(call)
        neighbours, labels = matrices.neighbours(call.matrix, str(call))
        self.field = spatial = Intrinsic(neighbours)
        if call.kind == "bym2":
            self.field, self.shape = Convolution(spatial), ("share", dist.Beta(1.0, 1.0))
        self._learn(labels)
        self.dims = {**self.dims} | ({"part": ["spatial", "total"]} if self.shape else {})
        sizes = np.bincount(spatial.null.parts)
        self.fact = f"{call} has {len(labels):,} areas" + f" in {len(sizes):,} connected parts" * (len(sizes) > 1)


class RelatedTerm(_MatrixTerm):
    def __init__(self, call: Call, matrices: Matrices) -> None:
        super().__init__(call)
        factor, labels = matrices.covariance_factor(call.matrix, str(call))
        self.field, self.fact = Related(factor), f"{call} has {len(labels):,} levels"
        self._learn(labels)

    def sites(self, sites: Parameters, prefix: str, spread: float) -> FieldSites:
        return FieldSites(self, sites, prefix, spread, stem=self.columns[0])
