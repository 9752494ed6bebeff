"""One device's share of a likelihood's data, split into chunks that each fit a buffer."""

import weakref
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from ppl.design.design import Design
from ppl.errors import BackendError
from ppl.messages.wording import in_bytes
from ppl.ocl import geometry, indexed
from ppl.ocl.counters import count
from ppl.ocl.device import Device, held_by_jax
from ppl.ocl.runtime import Buffer, runtime
from ppl.ocl.shards import ShardedSum, shares
from ppl.ocl.spec import TILE, Spec
from ppl.ocl.translate import translate

_MOST_ROWS = 1 << 31  # in a chunk, since scatter.cl counts them in 32 bits
_STAGING_BYTES = 1 << 20  # x is re-laid a block at a time, in cache, and never copied whole
_JAX_ADVICE = "Set XLA_PYTHON_CLIENT_PREALLOCATE=false before JAX starts, so that it takes only what it needs."


class Chunk(NamedTuple):
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start

    @property
    def padded(self) -> int:
        return -(-self.rows // TILE) * TILE


@contextmanager
def device_errors(device: Device) -> Iterator[None]:
    try:
        yield
    except (cl.Error, MemoryError) as error:
        advice = f". {_JAX_ADVICE}" * ("ALLOCATION_FAILURE" in str(error) and held_by_jax(device) > 0)
        raise BackendError(f"OpenCL failed on {device.name}: {error}{advice}") from error


def _require_room(device: Device, size: int) -> None:
    found = f"The data take {in_bytes(size)}, but {device.name} has {in_bytes(device.memory)} of memory"
    if size > device.memory:
        raise BackendError(f"{found}. Use a larger device, a list of devices, or backend='jax'.")
    if size > device.memory - (held := held_by_jax(device)):
        raise BackendError(f"{found}, and JAX holds {in_bytes(held)} of it. {_JAX_ADVICE}")


class Plan:
    """`x` is None where it depends on parameters, and then travels with every launch."""

    _living: "weakref.WeakValueDictionary[Hashable, Plan]" = weakref.WeakValueDictionary()

    @classmethod
    def spread(cls, spec: Spec, design: Design, devices: tuple[Device, ...]) -> tuple["Plan", ...]:
        plans = []
        for device, share in zip(devices, shares(design.rows, len(devices)), strict=False):
            key = (spec, device, design.key, share)
            plans.append(cls._living.get(key) or cls._living.setdefault(key, cls(spec, device, design, Chunk(*share))))
        return tuple(plans)

    def __init__(self, spec: Spec, device: Device, design: Design, share: Chunk) -> None:
        rows, x = share.rows, design.dense.matrix
        self.spec, self.device, self.design, self.x = spec, device, design, x
        self.runtime = runtime(device.key)
        self.sums: dict[Hashable, ShardedSum] = {}
        # Refuse now what a launch would refuse, while backend="auto" can still choose JAX.
        geometry.choose(replace(spec, wanted=frozenset(operand.name for operand in spec.operands)), device, False)
        self.translation = translate(spec)
        self._vectors = len(design.constants) + self.translation.derived_count
        _require_room(device, 8 * rows * (spec.columns + self._vectors + spec.codes + 2 * spec.entries))
        starts = design.sparse.matrix.indptr[share.start : share.stop + 1]
        widest = max(spec.columns, spec.predictors + 8, self._vectors, spec.codes + spec.entries)
        step = min(device.max_buffer // (8 * TILE * widest) * TILE, _MOST_ROWS)
        while step and np.diff(np.r_[starts[:-1:step], starts[-1]]).max() > device.max_buffer // 8:
            step = step // (2 * TILE) * TILE  # some rows of the sparse term are much fuller than others
        if step == 0:
            raise BackendError(f"{TILE} rows of x exceed the largest buffer of {device.name}. Use backend='jax'.")
        self.chunks = tuple(Chunk(start, min(start + step, share.stop)) for start in range(*share, step))
        with device_errors(device):
            queue = cl.CommandQueue(self.runtime.context)
            key = (device.key, self.chunks)
            self.x_buffers = x.derived(key, lambda: self.upload_x(queue, x.values)) if x else None
            self.by_level = [indexed.by_level(design, *c) for c in self.chunks if spec.levels and device.form == "gpu"]
            self.buffers = [
                self._upload(queue, indexed.by_row(design, *chunk)) | {"constants": self._constants(queue, chunk)}
                for chunk in self.chunks
            ]
            for buffers, order in zip(self.buffers, self.by_level, strict=False):
                buffers |= self._upload(queue, order.arrays)
                order.arrays.clear()

    def allocate(self, doubles: int) -> Buffer:
        return Buffer(self.runtime, 8 * doubles, self.device.memory)

    def upload_x(self, queue: cl.CommandQueue, x: np.ndarray, buffers: list[Buffer] | None = None) -> list[Buffer]:
        columns = self.spec.columns
        buffers = buffers or [self.allocate(chunk.padded * columns) for chunk in self.chunks]
        step = max(1, _STAGING_BYTES // (8 * TILE * max(columns, 1))) * TILE
        for chunk, buffer in zip(self.chunks, buffers, strict=True):
            for start in range(chunk.start, chunk.stop if columns else 0, step):
                block = x[start : min(start + step, chunk.stop)]
                if len(block) % TILE:
                    block = np.pad(block, ((0, -len(block) % TILE), (0, 0)))
                tiles = np.ascontiguousarray(block.reshape(-1, TILE, columns).transpose(0, 2, 1))
                cl.enqueue_copy(queue, buffer.handle, tiles, dst_offset=8 * (start - chunk.start) * columns)
        queue.finish()  # a blocking write may return before other queues can see it
        count("x_uploads", columns > 0)
        return buffers

    def _constants(self, queue: cl.CommandQueue, chunk: Chunk) -> Buffer:
        """The data's vectors, and after them those that the row function derives from data alone."""
        stacked = np.zeros((len(self.design.constants), chunk.padded))
        for row, constant in zip(stacked, self.design.constants.values(), strict=True):
            row[: chunk.rows] = constant.values[chunk.start : chunk.stop]
        buffer = self.allocate(self._vectors * chunk.padded)
        if stacked.size:
            cl.enqueue_copy(queue, buffer.handle, stacked)
        if self.translation.derived_count:
            source = geometry.deriving_source(self.device, self.translation.deriving_source())
            kernel = self.runtime.kernel(source, "derive_tile")
            kernel.set_args(buffer.handle)
            cl.enqueue_nd_range_kernel(queue, kernel, (chunk.padded // TILE,), (1,)).wait()
        queue.finish()
        return buffer

    def _upload(self, queue: cl.CommandQueue, arrays: dict[str, np.ndarray]) -> dict[str, Buffer]:
        buffers = {name: self.allocate(-(-array.nbytes // 8)) for name, array in arrays.items()}
        for name, array in arrays.items():
            if array.size:
                cl.enqueue_copy(queue, buffers[name].handle, array)
        queue.finish()
        return buffers
