"""A family's maths, and its JAX version: the stated partials become the derivative rule."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from inspect import signature
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

Terms = tuple[Any, dict[str, Any]]  # a value, and its partial derivatives by name


@dataclass(frozen=True)
class Formula:
    """The log density of one row, as `row` + `base`. Each returns its value and its partials by argument name.

    `row(y, eta, ...)` runs in the kernel. `base` names any of y and the family's arguments, but not eta,
    and so is computed once per distinct value, or once in all where it depends on data alone.
    """

    row: Callable[..., Terms]
    base: Callable[..., Terms] | None = None

    def base_arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return {name: arguments[name] for name in signature(self.base).parameters} if self.base else {}

    def log_prob(self, **arguments: Any) -> jax.Array:
        """Elementwise, with broadcasting."""
        value = evaluate(self.row, arguments)
        return value + evaluate(self.base, self.base_arguments(arguments)) if self.base else value


@partial(jax.jit, static_argnums=0)
def evaluate(terms: Callable[..., Terms], arguments: dict[str, Any]) -> jax.Array:
    return _value(terms, {name: jnp.asarray(value, float) for name, value in arguments.items()})


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _value(terms: Callable[..., Terms], arguments: dict[str, Any]) -> jax.Array:
    return jnp.asarray(terms(**arguments)[0], float)


@partial(_value.defjvp, symbolic_zeros=True)
def _value_and_tangent(terms: Callable[..., Terms], primals: Any, tangents: Any) -> tuple[Any, Any]:
    value, partials = terms(**primals[0])
    value = jnp.asarray(value, float)
    total = jnp.zeros_like(value)
    for name, tangent in tangents[0].items():
        if name in partials and not isinstance(tangent, SymbolicZero):
            change = partials[name] * tangent
            total += change.sum(-1) if change.ndim > value.ndim else change
    return value, total


@cache
def over_rows(row: Callable[..., Terms]) -> Callable[..., Terms]:
    """For a row function whose eta is a vector."""
    return jax.vmap(row)
