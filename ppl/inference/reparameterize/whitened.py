"""A whole field, whitened by the factor of its prior's precision plus the data's, at the current scales."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.contexts.site import Site
from ppl.data.array import Array
from ppl.density.tied import tied_prior
from ppl.inference.reparameterize.approximation import GaussianApproximation, Numbers
from ppl.structure.fields.banded import Band, BandedCholesky, DenseCholesky, times
from ppl.structure.fields.base import Field, Number
from ppl.structure.fields.null_space import Complement
from ppl.tracing.unrolled import diagonal, solved

MOVED, WITHOUT_PRIOR = 1, -1  # the second leaves the site where it is, for the rest of the density to be measured
_MOST_WORK = 1e8  # entries times the square of the band's width; a dearer factor would cost more than it saves
_RIDGE = 1e-12  # on an intrinsic prior's diagonal, which may have no data to make it definite


class Whitened(NamedTuple):
    x: jax.Array
    log_jacobian: jax.Array
    located: jax.Array  # the z that would be placed where this z is


@dataclass(frozen=True)
class WhitenedSite:
    """The approximation takes the entries' likelihoods to be independent."""

    place: slice
    part: slice  # of the reparameterization: its state, then the approximation's numbers
    approximation: GaussianApproximation
    field: Field

    def numbers(self, reparameterization: Array) -> Numbers:
        return self.approximation.numbers(reparameterization[self.part][1:])

    def value(self, x: Array) -> Array:
        return self.field.null.complement.extended(x) if self.field.null else x

    def coordinates(self, value: Array) -> Array:
        return self.field.null.complement.restricted(value) if self.field.null else value

    @cached_property
    def _band(self) -> Band:
        levels = np.arange(self.field.size).reshape(-1, self.field.width)
        within = np.broadcast_arrays(levels[:, :, None], levels[:, None])
        rows, columns = map(np.append, self.field.contrasts(0.5).pairs, within)
        return Band(rows, columns, self.field.size, _MOST_WORK)

    def _factor(self, shape: Number, information: jax.Array) -> BandedCholesky | DenseCholesky:
        if self.field.levels == 1:
            return DenseCholesky(information[0] + np.eye(self.field.width))
        contrasts = self.field.contrasts(shape)
        if self.field.null:
            information += _RIDGE * contrasts.weights.max() * np.eye(self.field.width)
        return BandedCholesky(self._band, jnp.append(contrasts.products, information))

    def placed(self, site: Site, z: jax.Array, reparameterization: Array, others: Mapping[str, Array]) -> Whitened:
        field, (mean, roots, shape) = self.field, tied_prior(site, self.field)
        linear_term, precision = (
            one.ravel() for one in self.approximation.at(self.numbers(reparameterization), others)
        )

        def by_level(vector: Array) -> jax.Array:
            return jnp.reshape(vector, (field.levels, field.width, 1))

        factor = self._factor(shape, times(roots.mT, by_level(precision) * roots))
        pull, null = times(roots.mT, by_level(linear_term - precision * mean)).reshape(-1, 1), field.null
        solution = factor.forward(jnp.hstack([pull, null.vectors]) if null else pull)
        # Under constraints z stands for those whitened values that keep to them.
        within = Complement(null, solution[:, 1:]) if null else None
        centre = within.restricted(solution[:, 0]) if within else solution[:, 0]
        standard = factor.backward((within.extended(centre + z) if within else centre + z)[:, None])
        x = self.coordinates(mean + times(roots, by_level(standard)).ravel())

        log_roots = jnp.log(jnp.abs(diagonal(roots))).ravel()
        stretch = log_roots[null.free].sum() - within.log_volume if null and within else log_roots.sum()
        standard = solved(roots, by_level(self.value(z) - mean), lower=True).reshape(-1, 1)
        located = factor.transposed(standard)[:, 0]
        is_moved = reparameterization[self.part.start] == MOVED
        return Whitened(
            jnp.where(is_moved, x, z),
            jnp.where(is_moved, stretch - factor.log_determinant, 0.0),
            jnp.where(is_moved, (within.restricted(located) if within else located) - centre, z),
        )
