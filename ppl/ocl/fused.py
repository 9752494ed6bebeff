"""Register a kernel's sum over rows with JAX's AD.

The kernel is a `custom_vjp` whose forward pass gives value and partials in one launch. That alone would
refuse forward mode, so a JVP rule around it reads the same partials. Their own derivatives, which only
second derivatives need, come from the JAX version.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from ppl.ocl.launch import sum_over
from ppl.ocl.plan import Plan
from ppl.ocl.primitive import launch

Arrays = dict[str, Any]


def fused_sum(plans: tuple[Plan, ...], arguments: Arrays, reference: Callable[[Arrays], jax.Array]) -> jax.Array:
    """`arguments` holds beta and all else that is not on the device; `reference` is the same sum in JAX."""

    @jax.custom_vjp
    def kernel(values: Arrays) -> jax.Array:
        return _launch(plans, frozenset(), values)[0]

    def forward(primals: Arrays) -> tuple[jax.Array, Arrays]:
        wanted = frozenset(name for name, primal in primals.items() if primal.perturbed)
        return _with_partials(plans, wanted, reference)({name: primal.value for name, primal in primals.items()})

    def backward(partials: Arrays, cotangent: Any) -> tuple[Arrays]:
        used = {} if isinstance(cotangent, SymbolicZero) else partials
        return ({name: cotangent * used[name] if name in used else None for name in names},)

    def tangent_rule(primals: tuple[Arrays], tangents: tuple[Arrays]) -> tuple[jax.Array, jax.Array]:
        moving = {name: t for name, t in tangents[0].items() if not isinstance(t, SymbolicZero)}
        value, partials = _value_and_partials(kernel, primals[0], frozenset(moving))
        return value, sum((jnp.sum(partials[name] * t) for name, t in moving.items()), jnp.zeros(()))

    names = list(arguments)
    kernel.defvjp(forward, backward, symbolic_zeros=True)
    total = jax.custom_jvp(lambda values: kernel(values))
    total.defjvp(tangent_rule, symbolic_zeros=True)
    return total(arguments)


def _value_and_partials(function: Callable[[Arrays], Any], values: Arrays, wanted: frozenset[str]) -> Any:
    return jax.value_and_grad(lambda moving: function(values | moving))({name: values[name] for name in wanted})


def _with_partials(plans: tuple[Plan, ...], wanted: frozenset[str], reference: Callable[[Arrays], Any]) -> Any:
    launched = jax.custom_jvp(lambda values: _launch(plans, wanted, values))
    launched.defjvp(partial(jax.jvp, partial(_value_and_partials, reference, wanted=wanted)))
    return launched


def _launch(plans: tuple[Plan, ...], wanted: frozenset[str], values: Arrays) -> tuple[jax.Array, Arrays]:
    launcher, spec, beta = sum_over(plans, wanted), replace(plans[0].spec, wanted=wanted), values["beta"]
    packed = [beta, *(values[operand.name] for operand in spec.inputs("shared", "table"))]
    packed += [values["effects"]] if spec.levels else []
    operands = [values[operand.name] for operand in spec.inputs("varying")] + (
        [values["x"]] if launcher.takes_x else []
    )
    totals, per_row = launch(launcher, jnp.concatenate([jnp.ravel(p) for p in packed]), *operands)
    partials, offset = {}, 1
    for name in [operand.name for operand in spec.outputs("shared", "table")] + sorted(wanted & {"beta", "effects"}):
        size = jnp.size(values[name])
        partials[name] = totals[offset : offset + size].reshape(jnp.shape(values[name]))
        offset += size
    for i, operand in enumerate(spec.outputs("varying")):
        partials[operand.name] = per_row[i]
    if "x" in wanted:
        partials["x"] = per_row[-spec.predictors :].T @ beta.reshape(spec.columns, spec.predictors).T
    return totals[0], partials
