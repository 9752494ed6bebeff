"""A family's maths, and its JAX version: the stated partials become the derivative rule."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial, wraps
from inspect import signature

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from ppl.distributions.links import Link
from ppl.errors import BackendError
from ppl.ocl.one_row import require_one_row, require_partials, with_full_shapes

Terms = tuple[jax.Array, dict[str, jax.Array]]  # a value, and its partial derivatives by name
_Named = dict[str, jax.Array]


@dataclass(frozen=True)
class Formula:
    """The log density of one row of a GLM, as `row` + `base`.

    Each of those returns its value, and a dict of its partial derivatives by argument name.

    Args:
        row: `row(y, eta, ...)`, which takes the family's arguments by name, and runs in the kernel.
        base: the terms without eta. It takes any of y and the family's arguments, and is computed once for each
            distinct value, or once in all where it depends on data alone.
        tails: `tails(y, eta, ...)` gives log P(Y <= y) and log P(Y > y), for censoring and truncation. JAX
            differentiates it.
        link: leave it out. `linked` sets it, to record that these functions already apply another link.
    """

    row: Callable[..., Terms]
    base: Callable[..., Terms] | None = None
    tails: Callable[..., tuple[jax.Array, jax.Array]] | None = None
    link: Link | None = None

    @property
    def is_built_in(self) -> bool:
        """Whether it is a family of ppl's, under any link, and so runs none of a user's code."""
        return self.row.__module__.startswith("ppl.distributions.families")

    def base_arguments(self, arguments: Mapping[str, ArrayLike]) -> dict[str, ArrayLike]:
        return {name: arguments[name] for name in signature(self.base).parameters} if self.base else {}

    def log_prob(self, **arguments: ArrayLike) -> jax.Array:
        """Elementwise, with broadcasting."""
        value = evaluate(over_rows(self.row), arguments)
        return value + evaluate(self.base, self.base_arguments(arguments)) if self.base else value

    def linked(self, link: Link) -> "Formula":
        """By the chain rule. A row whose eta is out of the link's range has a density of 0."""

        @wraps(self.row)
        def row(eta: jax.Array, **others: jax.Array) -> Terms:
            own, slope = link.mapped(eta)
            value, partials = self.row(eta=own, **others)
            partials = partials | {"eta": partials["eta"] * slope}
            partials = {name: link.where_allowed(eta, entry, 0.0) for name, entry in partials.items()}
            return link.where_allowed(eta, value, -jnp.inf), partials

        def tails(eta: jax.Array, **others: jax.Array) -> tuple[jax.Array, jax.Array]:
            assert self.tails
            return self.tails(eta=link.mapped(eta)[0], **others)

        return Formula(row, self.base, tails if self.tails else None, link)


@lru_cache(maxsize=256)
def with_finite_partials(terms: Callable[..., Terms]) -> Callable[..., Terms]:
    """With partials of 0 where the density is 0, so that a sum of densities, as in a mixture, keeps its gradient."""

    @wraps(terms)
    def wrapped(**arguments: jax.Array) -> Terms:
        value, partials = terms(**arguments)
        return value, {name: jnp.where(value > -jnp.inf, entry, 0.0) for name, entry in partials.items()}

    return wrapped


@partial(jax.jit, static_argnums=0)
def evaluate(terms: Callable[..., Terms], arguments: Mapping[str, ArrayLike]) -> jax.Array:
    return _value(terms, {name: jnp.asarray(value, float) for name, value in arguments.items()})


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _value(terms: Callable[..., Terms], arguments: _Named) -> jax.Array:
    return jnp.asarray(terms(**arguments)[0], float)


@partial(_value.defjvp, symbolic_zeros=True)
def _value_and_tangent(
    terms: Callable[..., Terms], primals: tuple[_Named], tangents: tuple[_Named]
) -> tuple[jax.Array, jax.Array]:
    value, partials = terms(**primals[0])
    value = jnp.asarray(value, float)
    moving = {name: tangent for name, tangent in tangents[0].items() if not isinstance(tangent, SymbolicZero)}
    require_partials(terms, primals[0], moving.keys() - partials.keys())
    total = jnp.zeros_like(value)
    for name, tangent in moving.items():
        if name in partials:
            change = partials[name] * tangent
            total += change.sum(-1) if change.ndim > value.ndim else change
    return value, total


@lru_cache(maxsize=256)
def over_rows(row: Callable[..., Terms]) -> Callable[..., Terms]:
    """Give `row` one row at a time, as a kernel does. The arguments broadcast against each other."""

    @wraps(row)
    def mapped(**arguments: jax.Array) -> Terms:
        try:
            require_one_row(row, dict.fromkeys(arguments, ()))
        except BackendError:  # written for whole columns, so no kernel will run it
            return row(**arguments)
        return _row_by_row(row, arguments)

    return mapped


def _row_by_row(row: Callable[..., Terms], arguments: dict[str, jax.Array]) -> Terms:
    """One `vmap` per axis, over only the arguments that vary along it, so that log(phi) is not repeated."""
    shape = jnp.broadcast_shapes(*(value.shape for value in arguments.values()))
    if not shape:
        return with_full_shapes(row, **arguments)
    with_axis = {name: value for name, value in arguments.items() if value.ndim == len(shape)}
    varying = {name: value for name, value in with_axis.items() if len(value) == shape[0]}
    fixed = arguments | {name: value.squeeze(0) for name, value in with_axis.items() if name not in varying}
    return jax.vmap(lambda entries: _row_by_row(row, fixed | entries))(varying)


@lru_cache(maxsize=256)
def over_vector_rows(row: Callable[..., Terms]) -> Callable[..., Terms]:
    """For a row function whose eta is a vector."""
    return wraps(row)(jax.vmap(partial(with_full_shapes, row)))
