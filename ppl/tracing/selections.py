"""Put off a choice between arrays for as long as the work on it goes entry by entry.

f(where(time < change, a, b)) is where(time < change, f(a), f(b)). For many values of `change`, f then runs just twice.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
from jax.extend.core import JaxprEqn

from ppl.tracing.padding import ELEMENTWISE
from ppl.tracing.steps import Steps, bound, interpreted

Result = TypeVar("Result")


class _Varying(NamedTuple):
    """An array that depends on the argument: either its one case, or a choice among cases that do not."""

    cases: Sequence[jax.Array]
    which: jax.Array | None = None


Value = jax.Array | _Varying


def with_late_selections(function: Callable[[jax.Array], Result], argument: jax.Array) -> Result:
    """`function(argument)`, for use under `vmap`."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(argument)
    arguments: list[Value] = [_Varying([argument])]
    return jax.tree.unflatten(jax.tree.structure(shapes), map(_whole, interpreted(traced, arguments, _results)))


def _results(equation: JaxprEqn, operands: list[Value]) -> Sequence[Value]:
    def apply(arrays: list[jax.Array]) -> list[jax.Array]:
        return jax.tree.leaves(bound(equation.primitive, arrays, equation.params))

    varying = {place: one for place, one in enumerate(operands) if isinstance(one, _Varying)}
    if not varying:
        return apply(list(map(_whole, operands)))
    if equation.primitive.name == "jit":
        return interpreted(equation.params["jaxpr"], operands, _results)
    cases, which = next(iter(varying.values()))
    if which is not None and all(one.which is which for one in varying.values()) and _is_entrywise(equation, varying):
        each = [
            apply([one.cases[case] if isinstance(one, _Varying) else one for one in operands])
            for case in range(len(cases))
        ]
        return [_Varying(own, which) for own in zip(*each, strict=True)]
    first, *others = arrays = list(map(_whole, operands))
    if equation.primitive.name == "select_n" and list(varying) == [0] and len(others) == 2:
        return [_Varying(others, first)]
    return [_Varying([result]) for result in apply(arrays)]


def _is_entrywise(equation: JaxprEqn, varying: dict[int, _Varying]) -> bool:
    """Whether each entry of the results depends on those operands only through their own entries in its place."""
    shapes = {
        getattr(atom.aval, "shape", None)
        for atom in [*(equation.invars[place] for place in varying), *equation.outvars]
    }
    if len(shapes) > 1 or equation.primitive.name != "custom_jvp_call":
        return len(shapes) == 1 and equation.primitive.name in ELEMENTWISE
    body = Steps.of(equation.params["call_jaxpr"])
    reached = {body.inputs[place] for place in varying}
    for step in body.steps:
        if not reached.isdisjoint(step.operands):
            if step.equation.primitive.name not in ELEMENTWISE:
                return False
            reached.update(step.results)
    return True


def _whole(value: Value) -> jax.Array:
    if not isinstance(value, _Varying):
        return value
    if value.which is None:
        return value.cases[0]
    return jax.lax.select_n(value.which, *map(jax.lax.optimization_barrier, value.cases))  # or XLA would undo it all
