"""A quadratic that stands in for the likelihood of each level of an effect, and how other parameters change it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.data.array import Array, array_module
from ppl.density.hierarchy import Blocks

_MOST_SHARED = 30  # entries; each takes a gradient to measure
_MOST_SLOPES = 20_000  # they add to every gradient, and with so many levels the metric does their work
_WIDEST_OUTER = 6


class Numbers(NamedTuple):
    """Views of a reparameterization. With the rest at zero, it is exp(linear_term @ u - u @ precision @ u / 2)."""

    linear_term: Array
    precision: Array
    slopes: Array  # of the linear term, in each shared entry
    parents: Array  # for each level, which entries of the outer effects it follows
    links: Array  # the slopes of its linear term in those
    shares: Array  # of the variance of a level's estimate, that go with the square of each scale
    usual: Array  # the logarithms of the scales at which they have those shares

    def follow(self, columns: list[int] | slice, slopes: np.ndarray, values: np.ndarray) -> None:
        """Gives the linear term these slopes in some shared entries, and leaves it as it is at their `values`."""
        self.slopes[..., columns] = slopes
        self.linear_term[:] -= slopes @ values


def blur_at(shares: Array, rises: Array) -> Array:
    """What multiplies the variance of an estimate, once the scales' logarithms have risen by so much."""
    xp = array_module(shares, rises)
    return 1 - shares.sum() + (shares * xp.exp(xp.minimum(2 * rises, 200))).sum()  # since 0 * inf is NaN


@dataclass(frozen=True)
class GaussianApproximation:
    """The data fix the sum of an intercept, a district's effect and its school's. So the last follows the others.

    An effect depends only on earlier effects and on sites that are not effects, which keeps the Jacobian triangular.
    """

    blocks: Blocks
    shared: dict[str, int]  # the sizes of the sites that every level follows
    outer: dict[str, Blocks]  # the effects in which it may be nested
    scales: dict[str, int]  # the sizes of the positive sites that may blur it

    @staticmethod
    def among(
        blocks: Blocks, earlier: dict[str, Blocks], plain: dict[str, int], scales: dict[str, int]
    ) -> "GaussianApproximation":
        smallest_first = sorted(plain, key=plain.__getitem__)
        room = min(_MOST_SHARED, _MOST_SLOPES // (blocks.levels * blocks.width))
        totals = accumulate(map(plain.__getitem__, smallest_first))
        return GaussianApproximation(
            blocks,
            {name: plain[name] for name, total in zip(smallest_first, totals, strict=True) if total <= room},
            {name: b for name, b in earlier.items() if b.levels < blocks.levels and b.width <= _WIDEST_OUTER},
            scales,
        )

    @property
    def size(self) -> int:
        return sum(map(math.prod, self._shapes))

    @property
    def _shapes(self) -> list[tuple[int, ...]]:
        """Of the `Numbers`."""
        (levels, width, _), scales = self.blocks, (sum(self.scales.values()),)
        shared, followed = sum(self.shared.values()), sum(blocks.width for blocks in self.outer.values())
        precision, slopes, links = ((levels, width, columns) for columns in (width, shared, followed))
        return [(levels, width), precision, slopes, (levels, followed), links, scales, scales]

    def numbers(self, flat: Array) -> Numbers:
        parts = array_module(flat).split(flat, list(accumulate(map(math.prod, self._shapes[:-1]))))
        return Numbers(*(part.reshape(shape) for part, shape in zip(parts, self._shapes, strict=True)))

    def at(self, numbers: Numbers, values: Mapping[str, Array]) -> tuple[Array, Array]:
        """The linear term and precision. `values` has each site's unconstrained value, or else its effects in rows."""

        def joined(sites: Iterable[str]) -> jax.Array:
            return jnp.concatenate([values[name].ravel() for name in sites])

        linear_term = numbers.linear_term
        blur: Array | float = 1.0
        if self.shared:
            linear_term += (numbers.slopes * joined(self.shared)).sum(-1)
        if self.outer:
            linear_term += (numbers.links * joined(self.outer)[numbers.parents.astype(int)][:, None]).sum(-1)
        if self.scales:
            blur = blur_at(numbers.shares, joined(self.scales) - numbers.usual)
        return linear_term / blur, numbers.precision / blur

    def nest(self, numbers: Numbers, name: str, parents: np.ndarray, links: np.ndarray) -> None:
        """Makes each level follow its parent, a level of that outer effect."""
        (columns, first), width = self._place_of(name), self.outer[name].width
        numbers.parents[:, columns] = first + parents[:, None] * width + np.arange(width)
        numbers.links[..., columns] = links

    def nested_in(self, numbers: Numbers) -> list[str]:
        return [name for name in self.outer if numbers.links[..., self._place_of(name)[0]].any()]

    def _place_of(self, name: str) -> tuple[slice, int]:
        """An outer effect's columns of `links`, and the number of its first entry."""
        before = list(self.outer.values())[: list(self.outer).index(name)]
        first = sum(blocks.width for blocks in before)
        return slice(first, first + self.outer[name].width), sum(blocks.levels * blocks.width for blocks in before)
