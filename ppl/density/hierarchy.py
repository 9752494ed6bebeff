"""Read from a site's prior whether it holds group effects, scales or angles."""

import math
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import (
    Cauchy,
    Dirichlet,
    Laplace,
    Logistic,
    MultivariateNormal,
    Normal,
    StudentT,
    constraints,
)

from ppl.contexts.site import Site
from ppl.data.array import SameArray
from ppl.data.checks import innermost
from ppl.distributions.protocols import unwrapped
from ppl.structure.fields.prior import GaussianField
from ppl.tracing.constants import is_constant

_MOST_COLUMNS = 6  # a Normal site with a last axis this short is taken to hold one row of effects per group


class Blocks(NamedTuple):
    """A site's entries as `levels` groups of `width` each, such as an intercept and a slope."""

    levels: int
    width: int
    in_columns: bool = False  # as Stan programs often have them

    def split(self, entries: SameArray) -> SameArray:
        rows = entries.reshape(self.width, self.levels).T if self.in_columns else entries.reshape(self[:2])
        return cast(SameArray, rows)

    def joined(self, rows: SameArray) -> SameArray:
        return cast(SameArray, (rows.T if self.in_columns else rows).ravel())


def independent_blocks(shape: tuple[int, ...]) -> Blocks:
    width = shape[-1] if len(shape) > 1 and shape[-1] <= _MOST_COLUMNS else 1
    return Blocks(math.prod(shape) // width, width)


def centred_blocks(site: Site) -> Blocks | None:
    """None unless the prior is normal, with a scale that depends on parameters."""
    prior, shape = unwrapped(site.distribution), site.distribution.shape()
    if not math.prod(shape):
        return None
    if isinstance(prior, GaussianField) and prior.field.levels == 1:
        return Blocks(1, prior.field.width)
    if isinstance(prior, MultivariateNormal) and not is_constant(prior.scale_tril):
        return Blocks(math.prod(shape[:-1]), shape[-1])
    return independent_blocks(shape) if isinstance(prior, Normal) and not is_constant(prior.scale) else None


def normal_prior(site: Site, blocks: Blocks) -> tuple[jax.Array, jax.Array]:
    """For each level, the mean and a lower triangular root of the covariance."""
    prior, shape, width = unwrapped(site.distribution), site.distribution.shape(), blocks.width
    if isinstance(prior, GaussianField):
        return jnp.zeros((1, width)), prior.root[None]
    if isinstance(prior, Normal):
        root = blocks.split(jnp.broadcast_to(prior.scale, shape))[..., None] * np.eye(width)
    else:
        root = jnp.broadcast_to(jnp.tril(prior.scale_tril), (*shape, width)).reshape(-1, width, width)
    return blocks.split(jnp.broadcast_to(prior.loc, shape)).astype(float), root


def is_circular(site: Site) -> bool:
    return isinstance(innermost(site.distribution.support), type(constraints.circular))


def is_positive(site: Site) -> bool:
    """Or bounded below by something other than 0. Its unconstrained value must be a logarithm."""
    support = innermost(site.distribution.support)
    if not isinstance(support, constraints.greater_than) or isinstance(support, type(constraints.softplus_positive)):
        return False
    return not is_constant(support.lower_bound) or bool(np.isfinite(support.lower_bound).all())


def is_normal(site: Site) -> bool:
    """As far as its class shows."""
    return isinstance(unwrapped(site.distribution), Normal | MultivariateNormal | GaussianField)


def is_multivariate(site: Site) -> bool:
    """On the unconstrained scale, where a Dirichlet's coordinates are independent."""
    return bool((prior := unwrapped(site.distribution)).event_shape) and not isinstance(prior, Dirichlet)


def is_standard(site: Site) -> bool:
    """Whether it has several entries, whose prior has a location of 0 and a scale of 1."""
    prior = unwrapped(site.distribution)
    if not isinstance(prior, Normal | StudentT | Cauchy | Logistic | Laplace) or np.size(site.value) < 2:
        return False
    return all(is_constant(own) and np.all(np.asarray(own) == n) for own, n in ((prior.loc, 0), (prior.scale, 1)))
