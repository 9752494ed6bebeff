"""Recognise non-centred effects: standard normal sites that the model multiplies by other parameters."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from ppl.density.hierarchy import Blocks, independent_blocks
from ppl.density.target import Target
from ppl.modelling.evaluation import FromUnconstrained
from ppl.tracing.recording import running

_REARRANGEMENTS = (
    "broadcast_in_dim", "reshape", "squeeze", "slice", "dynamic_slice", "transpose", "gather", "_take",
    "convert_element_type",
)  # fmt: skip


@dataclass(frozen=True)
class _Linear:
    """How a traced array was made from one standard normal site."""

    site: str
    size: int  # of the site
    products: tuple[Any, ...] = ()  # the equations that multiplied it by other parameters, each with its factor


@dataclass(frozen=True)
class Scaling:
    """The matrix by which each level of a site is multiplied. It guides a sampler, and need not be the whole truth."""

    blocks: Blocks
    sources: frozenset[str]  # the other sites that decide it
    site: str
    program: Any  # a jaxpr with its constants, from all free values to the scaled site or to a scalar factor
    power: int | None  # of that scalar

    def matrices(self, free: dict[str, Any]) -> jax.Array:
        def at(own: Any) -> jax.Array:
            values = free | {self.site: jnp.reshape(own, free[self.site].shape)}
            return jax.core.eval_jaxpr(*self.program, *values.values())[0]

        levels, width, _ = blocks = self.blocks
        if self.power:
            return jnp.broadcast_to(
                at(free[self.site]).reshape(()) ** self.power * np.eye(width), (levels, width, width)
            )
        return jnp.stack([blocks.split(at(blocks.joined(np.tile(row, (levels, 1))))) for row in np.eye(width)], -1)


def scalings(target: Target) -> dict[str, Scaling | None]:
    """For each non-centred site. None where it is scaled in several ways, or only after rows have picked from it."""
    return target.once("scalings", lambda: _read(target) if target.layout.standard_normal else {})


def group_effects(target: Target) -> list[str]:
    """The sites that hold several effects under a scale that is estimated, in either spelling."""
    centred, scaled = target.layout.centred.keys() | target.layout.fields.keys(), scalings(target)
    found = [v for v in target.layout.of_kind("assume") if v.name in centred or v.name in scaled]
    return [v.name for v in found] if sum(v.size for v in found) > 1 else []


def _read(target: Target) -> dict[str, Scaling | None]:
    shapes = {name: shape for name, (_, shape) in target.layout.places.items()}

    def run(*values: Any) -> None:
        free = dict(zip(shapes, values, strict=True))
        target.run(FromUnconstrained(lambda site, _: free[site.name]), values[0], densities=False)

    with running():
        closed = jax.make_jaxpr(run)(*(jax.ShapeDtypeStruct(shape, float) for shape in shapes.values()))
    inputs = dict(zip(closed.jaxpr.invars, shapes, strict=True))
    sources = {variable: frozenset([name]) for variable, name in inputs.items()}
    linear = {
        variable: _Linear(name, math.prod(shapes[name]))
        for variable, name in inputs.items()
        if name in target.layout.standard_normal
    }
    for equation in closed.jaxpr.eqns:
        traced = [atom for atom in equation.invars if not isinstance(atom, Literal) and atom in sources]
        if traced:
            sources |= dict.fromkeys(equation.outvars, frozenset().union(*(sources[atom] for atom in traced)))
            if made := _continued(equation, traced, linear, sources):
                linear[equation.outvars[0]] = made
    found = {}
    for name in dict.fromkeys(made.site for made in linear.values() if made.products):
        own = {variable: made.products for variable, made in linear.items() if made.site == name and made.products}
        found[name] = _scaling(closed, name, shapes[name], own, sources)
    return found


def _continued(equation: Any, traced: list[Any], linear: dict[Any, _Linear], sources: dict[Any, Any]) -> _Linear | None:
    name = equation.params["name"] if equation.primitive.name == "jit" else equation.primitive.name
    if name in _REARRANGEMENTS:
        return linear.get(traced[0]) if len(traced) == 1 else None
    if name in ("mul", "div", "dot_general") and len(traced) == 2:
        for ours, other in (traced, traced[::-1])[: 1 if name == "div" else 2]:
            if ours not in linear or ours.aval.size < 2 or linear[ours].site in sources[other]:
                continue
            # A scale is a square matrix, or differs by level at most. What differs by row is a predictor.
            is_square = other.aval.ndim > 1 and len(set(other.aval.shape[-2:])) == 1
            if is_square if name == "dot_general" else other.aval.size <= linear[ours].size:
                return replace(linear[ours], products=(*linear[ours].products, (equation, other)))
    return None


def _scaling(
    closed: Any, site: str, shape: tuple[int, ...], products: dict[Any, Any], sources: dict[Any, Any]
) -> Scaling | None:
    """`products` has, for each array that is the site times other parameters, the equations and their factors."""
    equations = {id(equation): (equation, factor) for chain in products.values() for equation, factor in chain}
    (equation, factor), *others = equations.values()
    blocks, power = independent_blocks(shape), None
    if not others and factor.aval.size == 1:
        output, power = factor, -1 if equation.primitive.name == "div" else 1
    else:
        whole = [v for v, chain in products.items() if v.aval.shape == shape and len(chain) == len(equations)]
        if not whole:
            return None
        output = whole[-1]
        for equation, _ in equations.values():
            if equation.primitive.name == "dot_general":
                axes = equation.params["dimension_numbers"][0][0]
                width = math.prod(equation.invars[0].aval.shape[axis] for axis in axes)
                if width not in (shape[0], shape[-1]):
                    return None
                blocks = Blocks(math.prod(shape) // width, width, in_columns=width != shape[-1])
    return Scaling(blocks, sources[output] - {site}, site, _only(closed, output), power)


def _only(closed: Any, output: Any) -> Any:
    """The part of a jaxpr that makes this variable."""
    needed = {output}
    equations: list[Any] = []
    for equation in reversed(closed.jaxpr.eqns):
        if not needed.isdisjoint(equation.outvars):
            needed |= {atom for atom in equation.invars if not isinstance(atom, Literal)}
            equations.insert(0, equation)
    debug_info = closed.jaxpr.debug_info._replace(result_paths=None)
    return closed.jaxpr.replace(eqns=equations, outvars=[output], debug_info=debug_info), closed.consts
