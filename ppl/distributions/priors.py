"""Flat priors, and sorted draws."""

import math
from itertools import permutations

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, biject_to, constraints, transforms

from ppl.data.array import Array
from ppl.distributions.arguments import documented
from ppl.distributions.unconstraining import transform_to, without_infinite_bounds
from ppl.errors import ModelError
from ppl.messages.options import require_count

_MOST_UNLIKE = 6  # the density of unlike draws has size! terms


@documented()
class Flat(Distribution):
    """The improper prior with log density 0 on the real line."""

    support = constraints.real

    def __init__(self, *, validate_args: bool | None = None) -> None:
        super().__init__(validate_args=validate_args)

    def log_prob(self, value: ArrayLike) -> jax.Array:
        return jnp.zeros(jnp.shape(value))

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        raise ModelError(
            f"{type(self).__name__}() is improper, so it has no draws. Use a proper prior, or fix the value."
        )


@documented()
class HalfFlat(Flat):
    """The improper prior with log density 0 on the positive numbers."""

    support = constraints.positive


class OrderedWithin(constraints.Constraint):
    event_dim = 1

    def __init__(self, inner: constraints.Constraint) -> None:
        self.inner = inner

    def __call__(self, value: Array) -> jax.Array:
        return constraints.ordered_vector(value) & self.inner(value).all(-1)

    def __repr__(self) -> str:
        return f"increasing vectors in {self.inner!r}"

    def feasible_like(self, prototype: ArrayLike) -> jax.Array:
        return biject_to(self)(jnp.zeros(jnp.shape(prototype)))

    def tree_flatten(self) -> tuple[tuple[constraints.Constraint], object]:
        return (self.inner,), (("inner",), {})


@biject_to.register(OrderedWithin)
def _to_ordered(constraint: OrderedWithin) -> transforms.Transform:
    inner = without_infinite_bounds(constraint.inner)
    steps = [transforms.OrderedTransform(), transform_to(inner)]
    if isinstance(inner, constraints.less_than):  # NumPyro's map onto it is decreasing
        steps.insert(1, transforms.AffineTransform(0.0, -1.0))
    return transforms.ComposeTransform(steps)


@documented(
    base="a continuous distribution of one number, or up to size 6 one for each draw.", size="the number of draws."
)
class Ordered(Distribution):
    """Independent draws, sorted into increasing order: a prior for cuts, or for the means of a mixture."""

    pytree_data_fields = ("base",)

    def __init__(self, base: Distribution, size: int, *, validate_args: bool | None = None) -> None:
        require_count("Ordered's size", size)
        shapes = [(), (1,)] + [(size,)] * (size <= _MOST_UNLIKE)
        if base.event_shape or base.support.is_discrete or base.batch_shape not in shapes:
            raise ModelError(
                f"Ordered needs a continuous scalar distribution (or, up to size {_MOST_UNLIKE}, one per draw), "
                f"but got {type(base).__name__} of shape {base.shape()} for size {size}."
            )
        self.base = base
        super().__init__(event_shape=(int(size),), validate_args=validate_args)

    @constraints.dependent_property(is_discrete=False, event_dim=1)
    def support(self) -> constraints.Constraint:
        return OrderedWithin(self.base.support)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return jnp.sort(self.base.expand(self.event_shape).sample(key, sample_shape), axis=-1)

    def log_prob(self, value: ArrayLike) -> jax.Array:
        value, size = jnp.asarray(value), self.event_shape[0]
        if self.base.batch_shape == (size,):
            orders = value[..., np.array(list(permutations(range(size))))]
            density = jax.nn.logsumexp(self.base.log_prob(orders).sum(-1), axis=-1)
        else:
            density = self.base.log_prob(value).sum(-1) + math.lgamma(size + 1)
        return jnp.where(jnp.all(jnp.diff(value) >= 0, axis=-1), density, -jnp.inf)
