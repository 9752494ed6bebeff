"""One or more series in time, and their values at further times."""

from dataclasses import dataclass, replace
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np

from ppl.data.array import Array
from ppl.structure.fields.banded import Band, BandedCholesky
from ppl.structure.fields.base import Contrasts, Field, Number


@dataclass(frozen=True, eq=False)
class Series(Field):
    """The levels are sorted by series, and then by time."""

    series: np.ndarray
    times: np.ndarray  # in steps

    @property
    def levels(self) -> int:  # type: ignore[override]
        return len(self.times)

    @cached_property
    def gaps(self) -> np.ndarray:
        """Since the level before; 0 at the start of a series."""
        return np.where(np.diff(self.series, prepend=-1) == 0, np.diff(self.times, prepend=0), 0.0)


class SeriesExtension:
    """The effects at new times, which depend only on the fitted ones next to them: those that are `used`."""

    def __init__(self, field: Series, series: np.ndarray, times: np.ndarray) -> None:
        order = np.lexsort([times := np.append(field.times, times), series := np.append(field.series, series)])
        self._whole, self.count = replace(field, series=series[order], times=times[order]), len(order) - field.levels
        levels = order[self._whole.contrasts(0.5).entries]
        self._rows = np.flatnonzero((levels >= field.levels).any(axis=1))
        levels = levels[self._rows]
        self.used = np.unique(levels[levels < field.levels])
        # The new effects come first.
        self._entries = np.where(
            levels < field.levels, self.count + self.used.searchsorted(levels), levels - field.levels
        )
        rows, columns = self._contrasts(0.5).pairs
        self._among = np.flatnonzero((rows < self.count) & (columns < self.count))
        self._band = Band(rows[self._among], columns[self._among], self.count)

    def _contrasts(self, shape: Number) -> Contrasts:
        _, coefficients, weights = self._whole.contrasts(shape)
        return Contrasts(self._entries, coefficients[self._rows], weights[self._rows])

    def __call__(self, used: Array, scale: Array, shape: Number, noise: Array) -> jax.Array:
        contrasts, whole = self._contrasts(shape), jnp.append(np.zeros(self.count), used)
        pulls = contrasts.coefficients * (contrasts.weights * contrasts.at(whole))[:, None]
        right = jnp.zeros(len(whole)).at[contrasts.entries].add(pulls)[: self.count, None]
        factor = BandedCholesky(self._band, contrasts.products[self._among])
        return factor.backward(scale * noise[:, None] - factor.forward(right))[:, 0]
