"""gp in a formula."""

import numpy as np
import pandas as pd
from jax.typing import ArrayLike

from ppl import distributions as dist
from ppl.data.categories import plainly
from ppl.errors import DataError, ModelError
from ppl.formulas.columns import DataSource, cells
from ppl.formulas.latent.base import FieldSites, FitValues, Latent, Loadings, Placement
from ppl.formulas.latent.calls import Call
from ppl.formulas.latent.times import Calendar
from ppl.formulas.parameters import Parameters
from ppl.messages.wording import listing
from ppl.structure.fields.processes import SMOOTHNESS, Process, ProcessExtension, Waves
from ppl.tracing.batches import require_room

MOST_PLACES = 1000  # or waves: each step of a search factorises a dense matrix of that size
_MOST_AXES = 3  # of a box of waves


class _Places(Latent):
    """Distances are in the columns' own units, and so those must be one unit."""

    is_group = False

    def __init__(self, call: Call, source: DataSource) -> None:
        super().__init__(call)
        if (kernel := dict(call.options).get("kernel", "matern32")) not in SMOOTHNESS:
            raise ModelError(f"The kernel of {call} must be one of {listing(map(repr, SMOOTHNESS))}, not {kernel!r}.")
        self._kernel, self._axes = str(kernel), [Calendar(name, str(call), source) for name in call.columns]
        self._rows = cells((places := self._places(source)).T)[1]
        self.places = places[self._rows]
        if len(self.places) < 3:
            raise DataError(f"{call} needs at least 3 distinct places, but the data have {len(self.places)}.")
        self.checks = [len(self.places), *self.places.mean(0), *self.places.std(0)]

    def _places(self, source: DataSource) -> np.ndarray:
        return np.column_stack([axis(source) for axis in self._axes])

    def _learn(self, field: Process | Waves, fact: str) -> None:
        """The length scale is most likely between the usual distance to a neighbour and the greatest distance."""
        low, high = np.log([field.shortest, field.longest])
        self.field, self.shape = field, ("length", dist.LogNormal((low + high) / 2, max((high - low) / 4, 0.5)))
        units = "".join({f", in {axis.unit}s" for axis in self._axes if axis.unit})
        self.fact = f"{self.call} has the {self._kernel} kernel, {fact}{units}"


class ProcessTerm(_Places):
    field: Process

    def __init__(self, call: Call, source: DataSource) -> None:
        super().__init__(call, source)
        if len(self.places) > MOST_PLACES:
            raise ModelError(
                f"An exact {call} may have {MOST_PLACES:,} distinct places, but the data have {len(self.places):,}. "
                f"Ask for a basis with k=, as in gp({', '.join(call.columns)}, k={50 * len(call.columns) ** 2})."
            )
        self._learn(Process(self.places, self._kernel), f"exact at {len(self.places):,} places")
        columns = [source[name][self._rows].tolist() for name in call.columns]
        self.dims = {"level": [":".join(map(plainly, own)) for own in zip(*columns, strict=True)]}

    def placed(self, source: DataSource) -> Placement:
        whole = np.vstack([self.places, self._places(source)])
        codes = pd.factorize(cells(whole.T)[0])[0]
        new = whole[np.unique(codes, return_index=True)[1][len(self.places) :]]
        return Placement(codes[len(self.places) :].astype(np.int32), new)

    def extension(self, new: np.ndarray) -> ProcessExtension:
        return ProcessExtension(self.field, new)


class WavesTerm(_Places):
    field: Waves
    has_effects = True

    def __init__(self, call: Call, source: DataSource) -> None:
        count = dict(call.options)["k"]
        if not (isinstance(count, int) and 2 <= count <= MOST_PLACES):
            raise ModelError(f"The k of {call} must be a whole number from 2 to {MOST_PLACES:,}, not {count!r}.")
        if len(call.columns) > _MOST_AXES:
            raise ModelError(f"With k=, {call} may have {_MOST_AXES} columns at most. Leave out k=.")
        super().__init__(call, source)
        self._learn(Waves(self.places, self._kernel, count), f"on a basis of {count:,}")
        self.dims = {"wave": list(range(1, count + 1))}

    def placed(self, source: DataSource) -> Placement:
        places, field = self._places(source), self.field
        if (is_far := (np.abs((places - field.corner) / field.sides - 0.5) > 0.375).any(axis=1)).any():
            raise DataError(
                f"With k=, {self.call} reaches a quarter of the fitted places' range beyond them, and row "
                f"{source.row(is_far)} is further. To predict there, leave out k=."
            )
        require_room(3 * source.rows * field.width, "Give gp a smaller k.")
        return Placement(np.zeros(0, np.int32), values=(field.basis(places),))

    def sites(self, sites: Parameters, prefix: str, spread: float) -> "_WaveSites":
        return _WaveSites(self, sites, prefix, spread)


class _WaveSites(FieldSites):
    def __call__(self, placement: Placement) -> ArrayLike:
        return placement.values[0] @ self._drawn()[0]

    def loadings(self, placement: Placement, values: FitValues) -> Loadings:
        return np.broadcast_to(values.places(self.name), placement.values[0].shape), placement.values[0]
