"""An LKJ prior on the correlations themselves, so that results show those, and not a Cholesky factor."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, LKJCholesky, biject_to, constraints, transforms
from scipy.special import betaln

from ppl.tracing.unrolled import cholesky, diagonal

traced_once = partial(jax.jit, inline=True)  # to trace these afresh took a third of a small fit


def _size(pairs: int) -> int:
    return round((1 + np.sqrt(1 + 8 * pairs)) / 2)


def _below_diagonal(entries: jax.Array) -> jax.Array:
    """A matrix that has these entries there, row by row, and 0 elsewhere."""
    size = _size(entries.shape[-1])
    places = np.zeros((size, size), int)
    places[np.tril_indices(size, -1)] = 1 + np.arange(entries.shape[-1])
    return jnp.concatenate([np.zeros((*entries.shape[:-1], 1)), entries], axis=-1)[..., places]


@traced_once
def root_of(correlations: jax.Array) -> jax.Array:
    """The Cholesky factor of the matrix that has these entries below its diagonal."""
    lower = _below_diagonal(correlations)
    return cholesky(lower + lower.mT + np.eye(lower.shape[-1]))


@traced_once
def correlations_of(root: jax.Array) -> jax.Array:
    rows, columns = np.tril_indices(root.shape[-1], -1)
    return (root[..., rows, :] * root[..., columns, :]).sum(-1)


@traced_once
def _from_partial(x: jax.Array) -> jax.Array:
    limit = 1 - np.finfo(float).eps
    partials = _below_diagonal(jnp.clip(jnp.tanh(x), -limit, limit))
    identity, is_before = np.eye(partials.shape[-1]), np.tri(partials.shape[-1], k=-1)
    log_left = (jnp.log1p(-jnp.square(partials))[..., None, :] * is_before).sum(-1)  # of a row's unit length
    return correlations_of((partials + identity) * jnp.exp(log_left / 2))


class _Support(constraints.ParameterFreeConstraint):
    event_dim, lower_bound, upper_bound = 1, -1.0, 1.0

    def __call__(self, value: ArrayLike) -> jax.Array:
        return jnp.all(diagonal(root_of(jnp.asarray(value, float))) > 0, axis=-1)

    def __repr__(self) -> str:
        return "the entries below the diagonal of a correlation matrix"


class _FromPartial(transforms.ParameterFreeTransform):
    """The coordinates are NumPyro's for a Cholesky factor: atanh of each correlation, given the columns before it."""

    domain, codomain = constraints.real_vector, _Support()

    def __call__(self, x: jax.Array) -> jax.Array:
        return _from_partial(x)

    def _inverse(self, correlations: jax.Array) -> jax.Array:
        return transforms.CorrCholeskyTransform().inv(root_of(correlations))

    def log_abs_det_jacobian(self, x: jax.Array, correlations: jax.Array, intermediates: object = None) -> jax.Array:
        """By Lewandowski, Kurowicka and Joe (2009), since 1 - tanh(x)^2 = cosh(x)^-2."""
        size = _size(x.shape[-1])
        return ((np.log(2) - jnp.logaddexp(x, -x)) * (size - np.tril_indices(size, -1)[1])).sum(-1)


@biject_to.register(_Support)
def _to_correlations(_: _Support) -> transforms.Transform:
    return _FromPartial()


class Correlations(Distribution):
    support = _Support()
    pytree_aux_fields = ("dimension", "concentration")

    def __init__(self, dimension: int, concentration: float, *, validate_args: bool | None = None) -> None:
        self.dimension, self.concentration = dimension, concentration
        super().__init__(event_shape=(dimension * (dimension - 1) // 2,), validate_args=False)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return correlations_of(LKJCholesky(self.dimension, self.concentration).sample(key, sample_shape))

    def log_prob(self, value: ArrayLike) -> jax.Array:
        """Each partial correlation has a beta distribution on (-1, 1), whose shape depends on its column."""
        shapes = self.concentration + (self.dimension - 2 - np.tril_indices(self.dimension, -1)[1]) / 2
        log_determinant = 2 * jnp.log(diagonal(root_of(jnp.asarray(value, float)))).sum(-1)
        return (self.concentration - 1) * log_determinant - betaln(shapes, 0.5).sum()
