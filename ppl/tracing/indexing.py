"""Find indexes that are out of range. JAX clamps or drops them, so groups numbered from 1 would give a wrong fit."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from ppl.data.array import is_traced
from ppl.errors import DataError
from ppl.messages.wording import row_number
from ppl.tracing.explaining import users_line

# Not `cond` or `while`, whose condition may be what keeps an index in range.
_CALLS = ("jit", "closed_call", "remat2", "custom_jvp_call", "custom_vjp_call")


class _Known(NamedTuple):
    """A value that data alone decide. It is computed only if an index needs it."""

    get: Callable[[], Any]
    by_step: bool = False  # it has a leading axis, for the steps of a scan


def require_in_range(traced: Any) -> None:
    """Check every index in a traced model that data alone decide."""
    with jax.ensure_compile_time_eval():
        _walk(traced, [None] * len(traced.jaxpr.invars))


def _walk(closed: Any, arguments: Sequence[_Known | None]) -> list[_Known | None]:
    jaxpr, constants = getattr(closed, "jaxpr", closed), map(_constant, getattr(closed, "consts", ()))
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(atom: Any) -> _Known | None:
        return _constant(atom.val) if isinstance(atom, Literal) else known.get(atom)

    for equation in jaxpr.eqns:
        inputs, name, params = list(map(read, equation.invars)), equation.primitive.name, equation.params
        if name in _CALLS:
            outputs = _walk(params.get("jaxpr") or params["call_jaxpr"], inputs)
        elif name == "scan":
            _walk(params["jaxpr"], _scan_arguments(equation, inputs))
            outputs = []
        else:
            _check_indexes(equation, inputs)
            outputs = _folded(equation, inputs)
        known.update(zip(equation.outvars, outputs, strict=False))
    return list(map(read, jaxpr.outvars))


def _constant(value: Any) -> _Known | None:
    return None if is_traced(value) else _Known(lambda: value)


def _folded(equation: Any, inputs: list[Any]) -> list[_Known | None]:
    if not all(inputs) or equation.effects or equation.primitive.multiple_results:
        return []
    apply, by_step = partial(equation.primitive.bind, **equation.params), any(value.by_step for value in inputs)
    if by_step:
        apply = jax.vmap(apply, [0 if value.by_step else None for value in inputs])
    return [_Known(cache(lambda: apply(*(value.get() for value in inputs))), by_step)]


def _scan_arguments(equation: Any, inputs: list[_Known | None]) -> list[_Known | None]:
    """A scan's inputs are its constants, then what it carries, which is unknown, then what it steps through."""
    body = equation.params["jaxpr"].jaxpr

    def without_step_axis(outer: list[Any], inner: list[Any]) -> int:
        return sum(one.aval.ndim == other.aval.ndim for one, other in zip(outer, inner, strict=True))

    whole, carried = without_step_axis(equation.invars, body.invars), without_step_axis(equation.outvars, body.outvars)
    stepped = [_Known(value.get, True) if value and not value.by_step else None for value in inputs[whole:]]
    constants = [None if value and value.by_step else value for value in inputs[: whole - carried]]
    return [*constants, *[None] * carried, *stepped]


def _check_indexes(equation: Any, inputs: list[_Known | None]) -> None:
    name, params = equation.primitive.name, equation.params
    if name == "dynamic_slice":
        for axis, start in enumerate(inputs[1:]):
            if start and params["slice_sizes"][axis] == 1:
                _check(equation, np.asarray(start.get()), axis)
    elif name.startswith(("gather", "scatter")) and inputs[1] and not _is_meant_to_stray(equation):
        numbers = params["dimension_numbers"]
        axes = numbers.start_index_map if name == "gather" else numbers.scatter_dims_to_operand_dims
        for column, axis in enumerate(axes):
            _check(equation, np.asarray(inputs[1].get())[..., column], axis)


def _is_meant_to_stray(equation: Any) -> bool:
    """Where the user names a `mode`, or where JAX's own functions, such as `repeat`, count on dropped indexes."""
    if equation.params["mode"].name == "PROMISE_IN_BOUNDS":
        return False
    frames = _frames(equation)
    line = users_line([frame[:2] for frame in frames])
    called = {caller[:2]: callee[2] for caller, callee in pairwise(frames)}.get(line, "")
    if called.startswith(("segment_", "_IndexUpdateRef.")):  # their default mode looks like mode="drop" in a trace
        return "mode=" in line.statement() or not line.statement()
    return not called.startswith("_forward_operator")  # b[i], as under vmap


def _frames(equation: Any) -> list[tuple[str, int, str]]:
    """Outermost first."""
    return [(f.file_name, f.line_num, f.function_name) for f in reversed(equation.source_info.traceback.frames)]


def _check(equation: Any, indexes: np.ndarray, axis: int) -> None:
    size = equation.invars[0].aval.shape[axis]
    if len(bad := np.flatnonzero((indexes < 0) | (indexes >= size))):
        frames, value = _frames(equation), int(indexes.flat[bad[0]])
        place = f" at row {row_number(np.unravel_index(bad[0], indexes.shape)[0])}" if indexes.ndim else ""
        counted_from_the_end = value < 0 and not any(name.startswith("segment_") for *_, name in frames)
        raise DataError(
            f"The index {value - size * counted_from_the_end}{place} is out of range for an array of length {size}. "
            f"Indexes run from 0 to {size - 1}: if yours start at 1, subtract 1; for a new group, take the site's "
            'shape from the data and predict with new_levels="sample". To stray on purpose, give JAX a mode=.'
            f"\n  {users_line([frame[:2] for frame in frames])}"
        )
