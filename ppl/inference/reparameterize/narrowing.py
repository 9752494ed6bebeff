"""A field that sums to 0 cannot offset an intercept, whose error so falls with sigma. Near 0, that is a funnel."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppl.data.array import Array, array_module
from ppl.inference.reparameterize.approximation import blur_at


class Numbers(NamedTuple):
    projector: Array  # onto the moves of the shared entries that the field cannot offset
    centre: Array
    shares: Array  # as in the field's approximation
    usual: Array


@dataclass(frozen=True)
class Narrowing:
    """Those moves are measured in the data's own error. Zeros change nothing."""

    shared: list[int]  # places in the vector
    scales: list[int]
    start: int  # of its part of the reparameterization

    @property
    def part(self) -> slice:
        return slice(self.start, self.start + len(self.shared) * (len(self.shared) + 1) + 2 * len(self.scales))

    def numbers(self, reparameterization: Array) -> Numbers:
        count, own = len(self.shared), reparameterization[self.part]
        projector, *rest = array_module(own).split(own, count**2 + np.cumsum([0, count, len(self.scales)]))
        return Numbers(projector.reshape(count, count), *rest)

    def moved(self, values: Array, logs: Array, reparameterization: Array, power: float) -> tuple[Array, Array]:
        """The shared entries, given the scales' logarithms, and the log Jacobian. A power of -1 is the inverse."""
        projector, centre, shares, usual = self.numbers(reparameterization)
        factor = blur_at(shares, logs - usual) ** (power / 2)
        stretch = projector.trace() * array_module(factor).log(factor)
        return values + (factor - 1) * (projector @ (values - centre)), stretch
