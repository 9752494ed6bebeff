"""Derivatives of a function that is infinite in entries which count for nothing, such as the log of a probability of 0.

The chain rule would multiply their weight of 0 by an infinite slope, and give NaN.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Jaxpr, JaxprEqn

from ppl.tracing.steps import bound, interpreted

Result = TypeVar("Result")
Arrays = Sequence[jax.Array]


def without_infinite_slopes(function: Callable[[], Result]) -> Result:
    """`function()`. In its derivatives of any order and mode, an operation's slope that is not finite counts as 0."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()
    return jax.tree.unflatten(jax.tree.structure(shapes), _run(traced.jaxpr, list(traced.consts)))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _run(jaxpr: Jaxpr, constants: Arrays) -> Arrays:
    return jax.core.eval_jaxpr(jaxpr, constants)


@partial(_run.defjvp, symbolic_zeros=True)
def _run_with_tangents(jaxpr: Jaxpr, primals: tuple[Arrays], tangents: tuple[Arrays]) -> tuple[Arrays, Arrays]:
    moving = {i: tangent for i, tangent in enumerate(tangents[0]) if not isinstance(tangent, SymbolicZero)}

    def run(moved: dict[int, jax.Array]) -> Arrays:
        return jax.core.eval_jaxpr(jaxpr, [moved.get(i, constant) for i, constant in enumerate(primals[0])])

    values, linear = without_infinite_slopes(lambda: jax.linearize(run, {i: primals[0][i] for i in moving}))
    finite = jax.tree.map(_finite, linear)  # its leaves are the slopes
    return values, interpreted(jax.make_jaxpr(finite)(moving), list(moving.values()), _applied)


def _finite(slope: jax.Array) -> jax.Array:
    return jnp.where(jnp.isfinite(slope), slope, 0) if jnp.issubdtype(jnp.result_type(slope), jnp.inexact) else slope


def _applied(equation: JaxprEqn, operands: list[jax.Array]) -> Arrays:
    """Some slopes, such as a logarithm's, are held as divisors."""
    if equation.primitive.name == "jit":
        return interpreted(equation.params["jaxpr"], operands, _applied)
    if equation.primitive.name == "div":
        operands = [operands[0], jnp.where(operands[1] == 0, jnp.inf, operands[1])]
    return jax.tree.leaves(bound(equation.primitive, operands, equation.params))
