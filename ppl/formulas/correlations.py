"""An LKJ prior on the correlations themselves, so that results show those, and not a Cholesky factor."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, LKJCholesky, biject_to, constraints, transforms


def root_of(correlations: Any) -> jax.Array:
    """The Cholesky factor of the matrix that has these entries below its diagonal, row by row."""
    size = round((1 + np.sqrt(1 + 8 * correlations.shape[-1])) / 2)
    places = np.zeros((size, size), int)
    places[np.tril_indices(size, -1)] = 1 + np.arange(correlations.shape[-1])
    entries = jnp.concatenate([jnp.ones((*correlations.shape[:-1], 1)), correlations], axis=-1)
    return jnp.linalg.cholesky(entries[..., places + places.T], symmetrize_input=True)


def correlations_of(root: jax.Array) -> jax.Array:
    return (root @ root.mT)[(..., *np.tril_indices(root.shape[-1], -1))]


def _log_stretch(root: jax.Array) -> jax.Array:
    """Of the map from a root's free entries to the correlations."""
    return jnp.log(jnp.diagonal(root, 0, -2, -1)) @ np.arange(root.shape[-1] - 1.0, -1, -1)


class _Support(constraints.ParameterFreeConstraint):
    event_dim, lower_bound, upper_bound = 1, -1.0, 1.0

    def __call__(self, value: Any) -> Any:
        return jnp.all(jnp.diagonal(root_of(jnp.asarray(value, float)), 0, -2, -1) > 0, axis=-1)

    def __repr__(self) -> str:
        return "the entries below the diagonal of a correlation matrix"


class _FromRoot(transforms.ParameterFreeTransform):
    domain, codomain = constraints.corr_cholesky, _Support()

    def __call__(self, root: Any) -> jax.Array:
        return correlations_of(root)

    def _inverse(self, correlations: Any) -> jax.Array:
        return root_of(correlations)

    def log_abs_det_jacobian(self, root: Any, correlations: Any, intermediates: Any = None) -> jax.Array:
        return _log_stretch(root)

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return transforms.CorrCholeskyTransform().inverse_shape(shape)

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return transforms.CorrCholeskyTransform().forward_shape(shape)


@biject_to.register(_Support)
def _to_correlations(_: _Support) -> transforms.Transform:
    return transforms.ComposeTransform([transforms.CorrCholeskyTransform(), _FromRoot()])


class Correlations(Distribution):
    support = _Support()
    pytree_data_fields = ("roots",)

    def __init__(self, roots: LKJCholesky, *, validate_args: bool | None = None) -> None:
        self.roots = roots
        super().__init__(event_shape=_FromRoot().forward_shape(roots.event_shape), validate_args=False)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return _FromRoot()(self.roots.sample(key, sample_shape))

    def log_prob(self, value: Any) -> jax.Array:
        root = root_of(jnp.asarray(value, float))
        return self.roots.log_prob(root) - _log_stretch(root)
