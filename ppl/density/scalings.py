"""Recognise non-centred effects: sites with a standard prior, which the model multiplies by other parameters."""

import math
from dataclasses import dataclass
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var
from jax.typing import ArrayLike

from ppl.density.hierarchy import Blocks, independent_blocks
from ppl.density.layout import Layout
from ppl.density.target import Target
from ppl.structure.trace import OF_SITE, Trace
from ppl.tracing.steps import RESHAPINGS, followed, type_of


class _Made(NamedTuple):
    """How a traced array was made from the parameters."""

    sources: frozenset[str]
    site: str | None = None  # the standard one, if the array is its entries times other parameters
    size: int = 0  # of that site
    products: tuple[tuple[JaxprEqn, Var], ...] = ()  # the equations that multiplied it, each with its factor


@dataclass(frozen=True)
class Scaling:
    """The matrix by which each level of a site is multiplied. It guides a sampler, and need not be the whole truth."""

    blocks: Blocks
    sources: frozenset[str]  # the other sites that decide it
    site: str
    program: ClosedJaxpr  # from all free values to the scaled site, or to a scalar factor
    power: int | None  # of that scalar

    def matrices(self, free: dict[str, jax.Array]) -> jax.Array:
        def at(own: ArrayLike) -> jax.Array:
            values = free | {self.site: jnp.reshape(own, free[self.site].shape)}
            return jax.core.eval_jaxpr(self.program.jaxpr, self.program.consts, *values.values())[0]

        levels, width, _ = blocks = self.blocks
        if self.power:
            return jnp.broadcast_to(
                at(free[self.site]).reshape(()) ** self.power * np.eye(width), (levels, width, width)
            )
        return jnp.stack([blocks.split(at(blocks.joined(np.tile(row, (levels, 1))))) for row in np.eye(width)], -1)


def scalings(target: Target) -> dict[str, Scaling | None]:
    """For each non-centred site. None where it is scaled in several ways, or only after rows have picked from it."""
    return target.once("scalings", lambda: _read(target.layout))


def group_effects(target: Target) -> list[str]:
    """The sites that hold several effects under a scale that is estimated, in either spelling."""
    centred, scaled = target.layout.centred.keys() | target.layout.fields.keys(), scalings(target)
    found = [v for v in target.layout.of_kind("assume") if v.name in centred or v.name in scaled]
    return [v.name for v in found] if sum(v.size for v in found) > 1 else []


def _read(layout: Layout) -> dict[str, Scaling | None]:
    if not (layout.standard and (trace := layout.trace)):
        return {}
    inputs = {
        variable: _Made(frozenset([name]), name if name in layout.standard else None, type_of(variable).size)
        for name, variable in zip(layout.places, trace.variables(trace.free), strict=True)
    }
    made = followed(trace.jaxpr.jaxpr, inputs, lambda each, operands: [_continued(each, operands)] * len(each.outvars))
    sites = dict.fromkeys(one.site for one in made.values() if one.site and one.products)
    return {site: _scaling(trace, site, layout.places[site][1], made) for site in sites}


def _continued(equation: JaxprEqn, operands: list[_Made | None]) -> _Made:
    name = equation.params["name"] if equation.primitive.name == "jit" else equation.primitive.name
    traced = [(cast(Var, atom), made) for atom, made in zip(equation.invars, operands, strict=True) if made]
    sources = frozenset[str]().union(*(made.sources for _, made in traced))
    if len(traced) == 1 and name in (*RESHAPINGS, "dynamic_slice", "gather", "_take", "convert_element_type"):
        return traced[0][1]
    if (
        len(traced) == 2
        and name in ("mul", "div", "dot_general")
        and OF_SITE not in str(equation.source_info.name_stack)
    ):
        for (array, ours), (factor, other) in (traced, traced[::-1])[: 1 if name == "div" else 2]:
            if not ours.site or type_of(array).size < 2 or ours.site in other.sources:
                continue
            # A scale is a square matrix, or differs by level at most. What differs by row is a predictor.
            is_square = type_of(factor).ndim > 1 and len(set(type_of(factor).shape[-2:])) == 1
            if is_square if name == "dot_general" else type_of(factor).size <= ours.size:
                return ours._replace(sources=sources, products=(*ours.products, (equation, factor)))
    return _Made(sources)


def _scaling(trace: Trace, site: str, shape: tuple[int, ...], made: dict[Var, _Made]) -> Scaling | None:
    products = {variable: one.products for variable, one in made.items() if one.site == site}
    equations = {id(equation): (equation, factor) for chain in products.values() for equation, factor in chain}
    (equation, factor), *others = equations.values()
    blocks, power = independent_blocks(shape), None
    if not others and type_of(factor).size == 1:
        output, power = factor, -1 if equation.primitive.name == "div" else 1
    else:
        whole = [v for v, chain in products.items() if type_of(v).shape == shape and len(chain) == len(equations)]
        if not whole:
            return None
        output = whole[-1]
        for equation, _ in equations.values():
            if equation.primitive.name == "dot_general":
                axes = equation.params["dimension_numbers"][0][0]
                width = math.prod(type_of(equation.invars[0]).shape[axis] for axis in axes)
                if width not in (shape[0], shape[-1]):
                    return None
                blocks = Blocks(math.prod(shape) // width, width, in_columns=width != shape[-1])
    program = _between(trace.jaxpr, trace.variables(trace.free), output)
    return Scaling(blocks, made[output].sources - {site}, site, program, power)


def _between(closed: ClosedJaxpr, inputs: list[Var], output: Var) -> ClosedJaxpr:
    """The part of a jaxpr that makes one variable from these."""
    needed, equations = {output}.difference(inputs), list[JaxprEqn]()
    for equation in reversed(closed.jaxpr.eqns):
        if not needed.isdisjoint(equation.outvars):
            needed |= {atom for atom in equation.invars if not isinstance(atom, Literal)}.difference(inputs)
            equations.insert(0, equation)
    debug_info = closed.jaxpr.debug_info.with_unknown_names()
    jaxpr = Jaxpr(closed.jaxpr.constvars, inputs, [output], equations, debug_info=debug_info)
    return ClosedJaxpr(jaxpr, closed.consts)
