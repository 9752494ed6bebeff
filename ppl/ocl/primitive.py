"""The JAX primitive for a launch: direct when eager, a callback when compiled, one launch under `vmap`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from ppl.data.array import Array
from ppl.errors import BackendError
from ppl.ocl.shards import BatchMember, ShardedSum, Signature, living
from ppl.tracing import failures

# Operands: the launcher's serial, parameters (..., P), each varying vector (..., N), and x (..., N, M) if it is not
# resident. The arrays share their leading axes, where all but the parameters may have length 1.
# The serial lets compiled code serve other data. The parameter `launcher` keeps it alive in a user's own jit.
launch_p = Primitive("opencl_glm")
launch_p.multiple_results = True


def launch(launcher: ShardedSum, *operands: jax.Array) -> list[jax.Array]:
    """The totals, and the derivatives that have one value per row."""
    return launch_p.bind(np.array([launcher.serial]), *operands, launcher=launcher)


def require_host() -> None:
    try:
        jax.devices("cpu")
    except RuntimeError:
        raise BackendError(
            "JAX_PLATFORMS leaves out the CPU, through which kernels and workers are called. "
            "Add it, as in JAX_PLATFORMS=cuda,cpu."
        ) from None


@launch_p.def_abstract_eval
def _results(_serial: Any, parameters: Any, *_: Any, launcher: ShardedSum | Signature) -> list[Any]:
    shapes = launcher if isinstance(launcher, Signature) else launcher.signature
    return [jax.core.ShapedArray(parameters.shape[:-1] + shape, np.float64) for shape in shapes]


def _run(operands: Sequence[object], results: Sequence[object]) -> None:
    serial, parameters, *varying = map(np.asarray, operands)
    launcher = living[serial.item()]
    totals, per_row = map(np.asarray, results)
    x = varying.pop() if launcher.takes_x else None

    def entry(operand: np.ndarray, index: tuple[int, ...]) -> np.ndarray:
        return np.ascontiguousarray(operand[tuple(i % size for i, size in zip(index, operand.shape, strict=False))])

    launcher(
        [
            BatchMember(
                parameters[i], [entry(v, i) for v in varying], x if x is None else entry(x, i), totals[i], per_row[i]
            )
            for i in (np.ndindex(parameters.shape[:-1]) if parameters.ndim > 1 else [()])
        ]
    )


def _on_host(*operands: Array, launcher: ShardedSum | Signature) -> list[np.ndarray]:
    results = [np.empty(aval.shape) for aval in _results(*operands, launcher=launcher)]
    _run(operands, results)
    return results


launch_p.def_impl(lambda *operands, launcher: list(map(jnp.asarray, _on_host(*operands, launcher=launcher))))


def _in_place(*operands: jax.Array, launcher: ShardedSum | Signature) -> Sequence[jax.Array]:
    @failures.ticketed
    def callback(_: object, results: Sequence[object], *buffers: object, _kept_alive: object = launcher) -> None:
        _run(buffers, results)

    return buffer_callback(callback, _results(*operands, launcher=launcher))(*operands)


def _through_host(*operands: jax.Array, launcher: ShardedSum | Signature) -> Sequence[jax.Array]:
    """For JAX on an accelerator. A launch may raise, which JAX leaves undefined in a `pure_callback`."""
    callback = failures.ticketed(partial(_on_host, launcher=launcher))
    return io_callback(callback, _results(*operands, launcher=launcher), *operands)


mlir.register_lowering(launch_p, mlir.lower_fun(_through_host, multiple_results=True), cacheable=False)
mlir.register_lowering(launch_p, mlir.lower_fun(_in_place, multiple_results=True), platform="cpu", cacheable=False)


def _batched(operands: Any, axes: Any, *, launcher: ShardedSum | Signature) -> tuple[Any, tuple[int, int]]:
    (serial, *operands), axes = operands, axes[1:]
    parameters, *others = (
        jnp.expand_dims(operand, 0) if axis is None else jnp.moveaxis(operand, axis, 0)
        for operand, axis in zip(operands, axes, strict=True)
    )
    size = next(operand.shape[axis] for operand, axis in zip(operands, axes, strict=True) if axis is not None)
    parameters = jnp.broadcast_to(parameters, (size, *parameters.shape[1:]))
    return launch_p.bind(serial, parameters, *others, launcher=launcher), (0, 0)


batching.primitive_batchers[launch_p] = _batched
