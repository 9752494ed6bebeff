"""Do a traced model's work on constants in NumPy. JAX would compile each operation alone, and again for each shape.

Whatever is not listed here, or is large, or where NumPy and XLA might differ by more than rounding, is left to XLA.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import jax
import numpy as np
from jax._src.core import EvalTrace
from jax._src.interpreters.pxla import batched_device_put, get_default_device
from jax._src.sharding_impls import SingleDeviceSharding
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, Primitive
from jax.typing import ArrayLike
from scipy import special

from ppl.data.array import is_traced
from ppl.tracing.steps import Steps, bound

_MOST_ENTRIES = 1 << 20
_TYPES = tuple(map(np.dtype, "?bhilqBHILQfd"))
_on_host = jax.make_user_context(False)  # so that no jitted function is traced in one way and reused in the other

Axes = Sequence[int]


class _LeftToXLA(Exception):
    pass


@contextmanager
def folding(on_host: bool = True) -> Iterator[None]:
    """Operations on constants give their values at once, even while a function is being traced."""
    with _on_host(on_host), jax.ensure_compile_time_eval():
        yield


def applied_to_constants(equation: JaxprEqn, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
    with suppress(_LeftToXLA), np.errstate(all="ignore"):
        types = [one.aval for one in equation.outvars if isinstance(one.aval, ShapedArray)]
        return _applied(equation.primitive, list(operands), equation.params, types)
    with folding():
        return list(map(np.asarray, jax.tree.leaves(bound(equation.primitive, operands, equation.params))))


def _require(is_plain: object) -> None:
    if not is_plain:
        raise _LeftToXLA


def _divided(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return x / y if x.dtype.kind == "f" else (x - _remainder(x, y)) // y


def _remainder(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    _require(x.dtype.kind == "f" or (y > 0).all())
    return np.fmod(x, y)


def _converted(x: np.ndarray, new_dtype: np.dtype, **_: object) -> np.ndarray:
    if x.dtype.kind == "f" and np.dtype(new_dtype).kind in "iu":  # XLA saturates
        _require(((x >= np.iinfo(new_dtype).min) & (x < np.iinfo(new_dtype).max)).all())
    return x


def _broadcast(x: np.ndarray, shape: Axes, broadcast_dimensions: Axes, **_: object) -> np.ndarray:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    _require(sorted(sizes) == list(sizes))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _product(x: np.ndarray, y: np.ndarray, dimension_numbers: Sequence[Sequence[Axes]], **_: object) -> np.ndarray:
    """Not by BLAS, whose rounding depends on the number of threads."""
    (summed, summed_right), (batch, batch_right) = dimension_numbers
    shared = dict(zip([*summed_right, *batch_right], [*summed, *batch], strict=True))
    right = [shared.get(axis, x.ndim + axis) for axis in range(y.ndim)]
    _require(x.dtype == y.dtype == float)
    _require(x.size * math.prod(size for axis, size in enumerate(y.shape) if axis not in shared) <= 8 * _MOST_ENTRIES)
    own = [axis for axis in [*range(x.ndim), *right] if axis not in shared.values()]
    return np.einsum(x, range(x.ndim), y, right, [*batch, *own])


def _gathered(
    table: np.ndarray,
    index: np.ndarray,
    dimension_numbers: jax.lax.GatherDimensionNumbers,
    slice_sizes: Axes,
    **_: object,
) -> np.ndarray:
    windows, collapsed, indexed, batch, _batch = dimension_numbers
    _require(indexed and tuple(indexed) == tuple(collapsed) and not batch)
    _require(all(size == table.shape[axis] for axis, size in enumerate(slice_sizes) if axis not in indexed))
    _require(((index >= 0) & (index < [table.shape[axis] for axis in indexed])).all())
    picked = np.asarray(np.moveaxis(table, indexed, range(len(indexed)))[tuple(np.moveaxis(index, -1, 0))])
    return np.moveaxis(picked, range(index.ndim - 1, picked.ndim), windows)


def _reduced(function: np.ufunc, x: np.ndarray, axes: Axes, **_: object) -> np.ndarray:
    _require(x.size and x.dtype != np.float32)  # NumPy's long sums lose digits
    return function.reduce(x, tuple(axes), x.dtype)


def _selected(which: np.ndarray, *cases: np.ndarray) -> np.ndarray:
    chosen = cases[0]
    for number, case in enumerate(cases[1:], 1):
        chosen = np.where(which >= number, case, chosen)
    return chosen


def _sliced(x: np.ndarray, start_indices: Axes, limit_indices: Axes, strides: Axes | None) -> np.ndarray:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _running_sum(x: np.ndarray, axis: int, reverse: bool) -> np.ndarray:
    _require(x.dtype != np.float32)
    return np.flip(np.flip(x, axis).cumsum(axis), axis) if reverse else x.cumsum(axis)


def _elementwise(function: Callable[..., np.ndarray], *operands: np.ndarray, **params: object) -> np.ndarray:
    _require(all(value is None for value in params.values()))
    return function(*operands)


_ELEMENTWISE: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add, "add_any": np.add, "sub": np.subtract, "mul": np.multiply, "div": _divided, "rem": _remainder,
    "neg": np.negative, "abs": np.abs, "sign": np.sign, "max": np.maximum, "min": np.minimum, "floor": np.floor,
    "ceil": np.ceil, "square": np.square, "sqrt": np.sqrt, "exp": np.exp, "expm1": np.expm1, "log": np.log,
    "log1p": np.log1p, "sin": np.sin, "cos": np.cos, "tanh": np.tanh, "logistic": special.expit, "erf": special.erf,
    "erfc": special.erfc, "pow": np.power, "is_finite": np.isfinite, "eq": np.equal,
    "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert,
    "copy": np.asarray, "stage": np.asarray, "stop_gradient": np.asarray,
    "lgamma": lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)),
}  # fmt: skip
_REDUCTIONS = {
    "sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum, "and": np.bitwise_and, "or": np.bitwise_or
}  # fmt: skip
OPERATIONS: dict[str, Callable[..., np.ndarray | Sequence[np.ndarray]]] = {
    **{name: partial(_elementwise, function) for name, function in _ELEMENTWISE.items()},
    **{f"reduce_{name}": partial(_reduced, function) for name, function in _REDUCTIONS.items()},
    "integer_pow": lambda x, y: x**y,
    "select_n": _selected,
    "convert_element_type": _converted,
    "iota": lambda shape, dimension, **_: _broadcast(np.arange(shape[dimension]), shape, [dimension]),
    "broadcast_in_dim": _broadcast,
    "reshape": lambda x, new_sizes, dimensions, **_: x.transpose(dimensions or range(x.ndim)).reshape(new_sizes),
    "squeeze": lambda x, dimensions: x.squeeze(tuple(dimensions)),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "rev": lambda x, dimensions: np.flip(x, tuple(dimensions)),
    "slice": _sliced,
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "unstack": lambda x, axis: np.unstack(x, axis=axis),
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "argmax": lambda x, axes, index_dtype: x.argmax(*axes),
    "cumsum": _running_sum,
    "dot_general": _product,
    "gather": _gathered,
}


def _is_small(one: ShapedArray) -> bool:
    return isinstance(one, ShapedArray) and one.dtype in _TYPES and one.size <= _MOST_ENTRIES


def _applied(
    primitive: Primitive, operands: list[np.ndarray], params: dict[str, object], types: Sequence[ShapedArray]
) -> list[np.ndarray]:
    _require(primitive.name in OPERATIONS and all(map(_is_small, types)))
    made = OPERATIONS[primitive.name](*operands, **params)
    results = made if primitive.multiple_results else [made]
    return [np.asarray(result).astype(one.dtype) for result, one in zip(results, types, strict=True)]


def _evaluated(primitive: Primitive, arguments: Sequence[ArrayLike], params: dict) -> list[jax.Array]:
    _require(primitive.name in OPERATIONS or primitive.name == "jit")
    _require(all(map(_is_small, given := list(map(jax.typeof, arguments)))))
    operands = [np.asarray(argument, one.dtype) for argument, one in zip(arguments, given, strict=True)]
    if primitive.name == "jit":
        body, types = Steps.of(params["jaxpr"]), params["jaxpr"].out_avals
        _require(all(map(_is_small, body.types)) and not is_traced(*body.constants.values()))
        values = {number: np.asarray(value, body.types[number].dtype) for number, value in body.constants.items()}
        values.update(zip(body.inputs, operands, strict=True))
        for equation, numbers, results, _ in body.steps:
            own = [body.types[number] for number in results]
            made = _applied(equation.primitive, [values[number] for number in numbers], equation.params, own)
            values.update(zip(results, made, strict=True))
        made = [values[number].copy() for number in body.outputs]
    else:
        types = given[0] if primitive.name == "stage" else primitive.abstract_eval(*given, **params)[0]
        made = _applied(primitive, operands, params, types := types if primitive.multiple_results else [types])
    place = SingleDeviceSharding(device := get_default_device())
    # Unlike `jax.device_put`, this keeps a weak type.
    return [batched_device_put(one, place, [x], [device], committed=False) for one, x in zip(types, made, strict=True)]


def _process(trace: EvalTrace, primitive: Primitive, arguments: Sequence[ArrayLike], params: dict) -> object:
    if _on_host.value and not is_traced(*arguments):
        with suppress(_LeftToXLA), np.errstate(all="ignore"):
            results = _evaluated(primitive, arguments, params)
            return results if primitive.multiple_results else results[0]
    return _by_xla(trace, primitive, arguments, params)


_by_xla, EvalTrace.process_primitive = EvalTrace.process_primitive, _process  # type: ignore[method-assign,assignment]
