"""A field as the prior of a site."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, biject_to, constraints, transforms

from ppl.data.array import Array
from ppl.distributions.special import HALF_LOG_TWO_PI
from ppl.structure.fields.banded import Band, BandedCholesky
from ppl.structure.fields.base import Field
from ppl.tracing.unrolled import solved

_ROUNDING = 1e-6  # of a sum that should be 0, beside its largest term


class GaussianField(Distribution):
    """`form` is the field's shape parameter, by another name since a distribution has a `shape` already."""

    arg_constraints = {"scale": constraints.positive}
    pytree_data_fields = ("scale", "form")
    pytree_aux_fields = ("field",)

    def __init__(self, field: Field, scale: Array, form: Array | float, *, validate_args: bool | None = None) -> None:
        self.field, self.scale, self.form = field, scale, form
        axes = [count for count in (field.levels, field.width) if count > 1]
        super().__init__(event_shape=tuple(axes or [1]), validate_args=validate_args)

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> constraints.Constraint:
        if self.field.null:
            return _Orthogonal(self.field, self.event_shape)
        return constraints.independent(constraints.real, self.event_dim)

    @property
    def root(self) -> jax.Array:
        return jnp.asarray(self.scale * self.field.root(self.form))

    def log_prob(self, value: ArrayLike) -> jax.Array:
        field, leading = self.field, jnp.shape(value)[: jnp.ndim(value) - self.event_dim]
        z = solved(self.root, jnp.reshape(value, (-1, field.width)).T, lower=True).T.reshape(*leading, field.size)
        contrasts = field.contrasts(self.form)
        squares = (contrasts.weights * contrasts.at(z) ** 2).sum(-1)
        constant = field.log_determinant(self.form) / 2 - field.log_root(self.scale, self.form)
        return constant - squares / 2 - field.rank * HALF_LOG_TWO_PI

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        field = self.field
        z = jax.random.normal(key, (field.size, int(np.prod(sample_shape))))
        if field.levels > 1:
            contrasts = field.contrasts(self.form)
            pins = field.null.anchors.ravel() if field.null else np.zeros(0, int)  # which the projection undoes
            rows, columns = (np.append(one, pins) for one in contrasts.pairs)
            band = Band(rows, columns, field.size)
            z = BandedCholesky(band, jnp.append(contrasts.products, np.ones(len(pins)))).backward(z)
        z = jnp.asarray(field.null.projected(z.T)) if field.null else z.T
        return (z.reshape(-1, field.width) @ self.root.T).reshape(*sample_shape, *self.event_shape)


class _Orthogonal(constraints.Constraint):
    def __init__(self, field: Field, shape: tuple[int, ...]) -> None:
        assert field.null
        self.field, self.null, self.shape = field, field.null, shape

    @property
    def event_dim(self) -> int:
        return len(self.shape)

    def flat(self, value: ArrayLike) -> jax.Array:
        return jnp.reshape(value, (*jnp.shape(value)[: jnp.ndim(value) - self.event_dim], -1))

    def __call__(self, value: ArrayLike) -> jax.Array:
        flat = self.flat(value)
        return jnp.abs(flat - self.null.projected(flat)).max(-1) <= _ROUNDING * jnp.abs(flat).max(-1)

    def __repr__(self) -> str:
        return "effects that sum to 0" + " and have no trend" * (self.null.anchors.shape[1] > 1)

    def feasible_like(self, prototype: ArrayLike) -> jax.Array:
        return jnp.zeros(jnp.shape(prototype))

    def tree_flatten(self) -> tuple[tuple[()], tuple[tuple[()], dict[str, object]]]:
        return (), ((), {**vars(self)})


class _ToOrthogonal(transforms.Transform):
    """It keeps lengths."""

    domain = constraints.real_vector

    def __init__(self, codomain: _Orthogonal) -> None:
        self._codomain = codomain

    @property
    def codomain(self) -> _Orthogonal:
        return self._codomain

    def __call__(self, x: jax.Array) -> jax.Array:
        return jnp.reshape(self.codomain.null.complement.extended(x), self.forward_shape(x.shape))

    def _inverse(self, y: jax.Array) -> jax.Array:
        return jnp.asarray(self.codomain.null.complement.restricted(self.codomain.flat(y)))

    def log_abs_det_jacobian(self, x: jax.Array, y: jax.Array, intermediates: object = None) -> jax.Array:
        return jnp.zeros(x.shape[:-1])

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return *shape[:-1], *self.codomain.shape

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return *shape[: len(shape) - self.codomain.event_dim], self.codomain.field.rank

    def tree_flatten(self) -> tuple[tuple[()], tuple[tuple[()], dict[str, object]]]:
        return (), ((), {**vars(self)})


biject_to.register(_Orthogonal, _ToOrthogonal)
