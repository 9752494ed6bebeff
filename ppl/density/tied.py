"""Read from a site's prior whether it ties all its entries together, as a walk, a map or a Gaussian process does."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from numpyro.distributions import CAR, GaussianRandomWalk, MultivariateNormal

from ppl.contexts.site import Site
from ppl.distributions.protocols import unwrapped
from ppl.structure.fields.base import Field, Number
from ppl.structure.fields.graphs import Conditional
from ppl.structure.fields.prior import GaussianField
from ppl.structure.fields.walks import WalkFromZero
from ppl.tracing.constants import is_constant

WIDEST = 100  # of a multivariate normal whose likelihood is measured for each pair of its entries
_WIDEST_WHOLE = 1000  # of one that is whitened at all: beyond it, a further Cholesky factor costs more than it saves


class _Dense(Field):
    levels = 1

    def __init__(self, width: int) -> None:
        self.width = width


class Tied(NamedTuple):
    """The site is mean + root @ z for each level, where z has the field's precision at this shape."""

    mean: jax.Array
    roots: jax.Array  # one for each level
    shape: Number


def field_of(site: Site) -> Field | None:
    """None too if the site's levels are independent, and narrow."""
    prior, shape = unwrapped(site.distribution), site.distribution.shape()
    if isinstance(prior, GaussianField):
        return prior.field if prior.field.levels > 1 or prior.field.width > WIDEST else None
    if type(prior) is GaussianRandomWalk and math.prod(shape) > 1:
        return WalkFromZero(*np.divmod(np.arange(math.prod(shape)), shape[-1]))
    if math.prod(shape[:-1]) != 1:
        return None
    if type(prior) is CAR and (prior.is_sparse or is_constant(prior.adj_matrix)):
        matrix = sp.csr_array(prior.adj_matrix if prior.is_sparse else np.reshape(prior.adj_matrix, shape[-1:] * 2))
        return None if matrix.diagonal().any() else Conditional(matrix.astype(float))
    is_estimated = type(prior) is MultivariateNormal and not is_constant(prior.scale_tril)
    return _Dense(shape[-1]) if is_estimated and WIDEST < shape[-1] <= _WIDEST_WHOLE else None


def tied_prior(site: Site, field: Field) -> Tied:
    prior, shape = unwrapped(site.distribution), site.distribution.shape()
    if isinstance(prior, GaussianField):
        mean, roots, form = 0.0, prior.root, prior.form
    elif isinstance(prior, GaussianRandomWalk):
        mean, roots, form = 0.0, jnp.broadcast_to(jnp.expand_dims(prior.scale, -1), shape).reshape(-1, 1, 1), 0.0
    elif isinstance(prior, CAR):
        mean, roots, form = prior.loc, jnp.ravel(prior.conditional_precision) ** -0.5, jnp.ravel(prior.correlation)[0]
    else:
        mean, roots, form = prior.loc, jnp.tril(prior.scale_tril).reshape(shape[-1:] * 2), 0.0
    roots = jnp.broadcast_to(roots, (field.levels, field.width, field.width))
    return Tied(jnp.broadcast_to(mean, shape).ravel().astype(float), roots, form)
