"""Read a traced vector back to the small arrays that it was gathered from.

`a + scale * z[g] + v[h] * days` is a scalar and two tables, whose entries the data pick. A kernel can do the picking,
so the vector itself is never computed. Whatever has another form stays a vector, the remainder.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from ppl.data.array import is_traced
from ppl.tracing.constants import is_dry_run
from ppl.tracing.folding import folding
from ppl.tracing.steps import RESHAPINGS

_MOST_PARTS, _MOST_DEPTH = 16, 48
_TAKES = ("_take", "take_along_axis")  # JAX's jitted gathers


class Part(NamedTuple):
    """`multiplier * table.ravel()[codes]`. With no codes, `table` is a scalar or has the shape of the whole."""

    table: Any
    codes: np.ndarray | None = None
    multiplier: np.ndarray | None = None

    @property
    def is_scalar(self) -> bool:
        return self.multiplier is None and not np.ndim(self.table)

    @property
    def is_remainder(self) -> bool:
        return self.codes is None and np.ndim(self.table) > 0

    @property
    def is_data(self) -> bool:
        return not is_traced(self.table)


class Decomposition(NamedTuple):
    """A vector as `rest + offset + the sum of the effects`."""

    rest: Any  # a scalar, or a vector if there is a remainder
    offset: np.ndarray | None = None
    effects: tuple[Part, ...] = ()


def split(vector: Any) -> Decomposition:
    """Only a vector that is being recorded has a history. Any other is all remainder."""
    if not hasattr(vector, "parent") or vector.size < 2:
        return Decomposition(vector)
    with folding():
        parts = _Decomposer().parts(vector, _MOST_DEPTH)
    if any(part.is_remainder for part in parts) and all(part.codes is None for part in parts):
        return Decomposition(vector)
    rest, offset, effects = jnp.zeros(()), None, []
    for part in parts:
        if part.is_scalar or part.is_remainder:
            rest = rest + (part.table if part.multiplier is None else part.table * part.multiplier)
        elif part.is_data:
            offset = part.table * part.multiplier + (0 if offset is None else offset)
        else:
            codes = np.zeros(vector.shape) if part.codes is None else part.codes
            effects.append(Part(jnp.ravel(part.table), codes, part.multiplier))
    return Decomposition(rest, offset, tuple(effects))


class _Decomposer:
    """Follows each tracer to the equation that made it. Codes are floats, to go through the same equations."""

    def __init__(self) -> None:
        self._seen: dict[int, list[Part]] = {}  # by the identity of a tracer, which its children keep alive

    def parts(self, value: Any, depth: int) -> list[Part]:
        if id(value) not in self._seen:
            parts = self._read(value, depth)
            arrays = [array for part in parts for array in (part.codes, part.multiplier) if array is not None]
            is_usable = 0 < len(parts) <= _MOST_PARTS and all(np.isfinite(array).all() for array in arrays)
            self._seen[id(value)] = [_spread(part, value.shape) for part in parts] if is_usable else [Part(value)]
        return self._seen[id(value)]

    def _read(self, value: Any, depth: int) -> list[Part]:
        """Nothing, if the value has no form that we know."""
        if (constant := _constant(value)) is not None:
            return [Part(float(constant.item())) if constant.size == 1 else Part(1.0, None, constant.astype(float))]
        if value.size == 1:
            return [Part(value.reshape(()))]
        if not (equation := value.parent) or not depth or value.dtype != np.float64:
            return []
        name, (first, *others) = equation.primitive.name, equation.in_tracers or [None]
        is_gather = name == "gather" or is_take(equation)
        if is_gather and first.dtype == np.float64 and all(_constant(o) is not None for o in others):
            return _gathered(equation, first)
        if name in ("add", "sub", "mul", "div"):
            return _combined(name, *(self.parts(operand, depth - 1) for operand in equation.in_tracers))
        if name not in ("neg", "convert_element_type", "copy", "reduce_sum", *RESHAPINGS) or first.dtype != np.float64:
            return []
        parts = self.parts(first, depth - 1)
        if name in ("neg", "convert_element_type"):
            return _scaled(parts, -1.0) if name == "neg" else parts
        if any(part.is_remainder for part in parts):
            return []
        if name != "reduce_sum":
            return [_mapped(part, lambda array: _applied(equation, array)) for part in parts]
        is_over_columns = first.ndim == 2 and tuple(equation.params["axes"]) == (1,) and first.shape[1] <= _MOST_PARTS
        columns = range(first.shape[1]) if is_over_columns else ()
        return [_mapped(part, lambda array, j=j: array[:, j]) for part in parts for j in columns]


def is_take(equation: JaxprEqn) -> bool:
    if equation.primitive.name != "jit" or equation.params["name"] not in _TAKES:  # so may a user's function be named
        return False
    return str(Path(jax.__file__).parent) in equation.params["jaxpr"].jaxpr.debug_info.func_src_info


def _gathered(equation: JaxprEqn, table: jax.Array) -> list[Part]:
    """Nothing, if JAX fills in for an index that is out of range."""
    codes = _applied(equation, np.arange(table.size, dtype=float).reshape(table.shape))
    may_fill = equation.primitive.name == "jit" or equation.params["mode"].name == "FILL_OR_DROP"
    if np.isnan(codes).any() or (may_fill and not np.isnan(_applied(equation, np.full(table.shape, np.nan))).all()):
        return []
    if is_dry_run():
        return [Part(table, codes)]
    # A level that no row has may be NaN, which must not reach the gradient of a scale.
    is_used = np.bincount(codes.ravel().astype(int), minlength=table.size).reshape(table.shape) > 0
    return [Part(table if is_used.all() else jnp.where(is_used, table, 0.0), codes)]


def _combined(name: str, left: list[Part], right: list[Part]) -> list[Part]:
    if name in ("add", "sub"):
        return left + (right if name == "add" else _scaled(right, -1.0))
    for parts, (factor, *more) in [(left, right), (right, left)][: 2 if name == "mul" else 1]:
        if more:
            continue
        if factor.is_scalar:
            return _scaled(parts, factor.table if name == "mul" else jnp.divide(1.0, factor.table))
        if factor.is_data:
            with np.errstate(all="ignore"):
                by = (factor.table * factor.multiplier) ** (1 if name == "mul" else -1)
                return [p._replace(multiplier=by if p.multiplier is None else by * p.multiplier) for p in parts]
    return []


def _scaled(parts: list[Part], scalar: jax.Array | float) -> list[Part]:
    scalar = scalar if is_traced(scalar) else float(scalar)
    return [part._replace(table=part.table * scalar) for part in parts]


def _mapped(part: Part, function: Callable[..., np.ndarray]) -> Part:
    codes, multiplier = (None if array is None else function(array) for array in (part.codes, part.multiplier))
    return Part(part.table, codes, multiplier)


def _spread(part: Part, shape: tuple[int, ...]) -> Part:
    part = _mapped(part, lambda array: np.broadcast_to(array, shape))
    return part._replace(table=jnp.broadcast_to(part.table, shape)) if part.is_remainder else part


def _constant(tracer: Any) -> np.ndarray | None:
    if tracer.parent and tracer.parent.primitive.name in ("convert_element_type", "broadcast_in_dim"):
        operand = _constant(tracer.parent.in_tracers[0])
        return None if operand is None else _applied(tracer.parent, operand)
    value = tracer._trace.get_const(tracer)
    return None if value is None or is_traced(value) else np.asarray(value)


def _applied(equation: Any, first: np.ndarray) -> np.ndarray:
    """The equation's result, with another first operand."""
    others = [np.asarray(_constant(other), other.dtype) for other in equation.in_tracers[1:]]
    return np.asarray(jax.tree.leaves(equation.primitive.bind(first, *others, **equation.params))[0])
