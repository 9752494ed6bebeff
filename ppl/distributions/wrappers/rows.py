"""Wrap a GLM's formula, to get another formula: so a wrapped GLM keeps the kernels, the design and the weights."""

from collections.abc import Callable
from functools import lru_cache, partial
from inspect import signature
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from numpyro.distributions import constraints

from ppl.data.array import Array, is_traced
from ppl.distributions.glm.base import GLM
from ppl.distributions.glm.formula import Formula, Terms, evaluate
from ppl.distributions.wrappers.law import Law, family_law
from ppl.errors import BackendError
from ppl.ocl.selection import Backend, chosen, current_scope

_AT_COUNT = ("base at 0", "base at 1")
_COST_OF_A_STEP = 40  # as for `GLM.row_cost`


class WrapperStep(NamedTuple):
    """What one wrapper does to a law, and with which arguments."""

    change: Callable[..., Law]
    arguments: dict[str, Array]
    needs_tails: bool


def wrapped_total(glm: GLM, steps: list[WrapperStep], y: Array, weights: Array | None) -> jax.Array:
    """The fused sum. `steps` run from the GLM outwards."""
    formula, own, plan = glm._formula(y), glm._per_row(), []
    extra: dict[str, Array] = {}
    for step in steps:
        names = {name: _unused(name, own | extra) for name in step.arguments}
        extra |= {names[name]: value for name, value in step.arguments.items()}
        plan.append((step.change, tuple(names.items())))
    needs_tails = any(step.needs_tails for step in steps)
    # A count's `base` is expensive, and may stay out of the kernel as long as every row but the zeros has it.
    base_is_apart = glm.support.is_discrete and formula.base is not None and not needs_tails and len(steps) == 1
    for count, name in enumerate(_AT_COUNT if base_is_apart else ()):
        extra[name] = evaluate(formula.base, formula.base_arguments(own | {"y": float(count)}))
    wrapped = partial(_wrapped, cast(Any, type(glm)), formula, glm.support.is_discrete, tuple(plan))
    backend, cost = _backend(glm, needs_tails), _COST_OF_A_STEP * len(steps)
    total = glm._sum(wrapped(base_is_apart), y, weights, extra=extra, backend=backend, extra_cost=cost)
    if base_is_apart and is_traced(extra[_AT_COUNT[0]]) and (scope := current_scope()):
        # a structure needs the row in the family's own arguments
        found = scope.sums[scope.site]
        arguments = {name: value for name, value in found.arguments.items() if name not in _AT_COUNT}
        scope.sums[scope.site] = found._replace(formula=wrapped(False), arguments=arguments)
    return total


def _unused(name: str, taken: dict[str, Array]) -> str:
    return _unused(name + "'", taken) if name in taken else name


def _backend(glm: GLM, needs_tails: bool) -> Backend | None:
    if not (needs_tails and glm._tails_iterate):
        return glm.backend
    require_jax(glm.backend, f"A censored or truncated {type(glm).__name__} has tails that take a loop to compute")
    return "jax"


def require_jax(backend: Backend | None, reason: str) -> None:
    if chosen(backend) not in ("auto", "jax"):
        raise BackendError(f"{reason}, so it cannot run in OpenCL. Give it backend='jax', or leave the backend 'auto'.")


@lru_cache(maxsize=256)
def _wrapped(kind: type[GLM], formula: Formula, discrete: bool, plan: tuple[Any, ...], base_is_apart: bool) -> Formula:
    """`plan` holds each step's change, and its arguments' names in the row."""
    support = kind.support
    if discrete or isinstance(support, property):  # bounds that differ by row are for the family's functions to keep
        support = constraints.nonnegative_integer if discrete else constraints.real
    added = {name for _, names in plan for _, name in names} | set(_AT_COUNT)
    inner = Formula(formula.row, None, formula.tails) if base_is_apart else formula

    def log_density(arguments: dict[str, Array]) -> jax.Array:
        y, own = arguments["y"], {name: value for name, value in arguments.items() if name not in {"y", *added}}
        law = family = family_law(inner, support, own)
        if base_is_apart:
            law = law._replace(log_mass_at=lambda count: family.log_density(float(count)) + arguments[_AT_COUNT[count]])
        for change, names in plan:
            law = change(law, **{name: arguments[in_row] for name, in_row in names})
        value = law.log_density(y) - (jnp.where(y == 0, arguments[_AT_COUNT[0]], 0.0) if base_is_apart else 0.0)
        # A censored row, or an extra zero, needs a valid mean as much as any other.
        return formula.link.where_allowed(own["eta"], value, -jnp.inf) if formula.link else value

    def row(**arguments: jax.Array) -> Terms:
        own = {name: value for name, value in arguments.items() if name not in added}
        moving = {name: arguments[name] for name in _stated(inner, own) | (added & arguments.keys())}
        return jax.value_and_grad(lambda moved: log_density(arguments | moved))(moving)

    return Formula(row, formula.base if base_is_apart else None, link=formula.link)


def _stated(formula: Formula, arguments: dict[str, jax.Array]) -> set[str]:
    """The arguments for which the family gives partials."""
    stated = set(jax.eval_shape(formula.row, **arguments)[1])
    if formula.base:
        by_base = set(jax.eval_shape(formula.base, **formula.base_arguments(arguments))[1])
        return (stated - set(signature(formula.base).parameters)) | by_base
    return stated
