"""One likelihood's data on one device, split into chunks that each fit a buffer."""

import weakref
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from ppl.design.resident import Resident
from ppl.errors import BackendError
from ppl.messages.wording import in_bytes
from ppl.ocl import geometry
from ppl.ocl.counters import count
from ppl.ocl.device import Device
from ppl.ocl.runtime import Buffer, runtime
from ppl.ocl.spec import TILE, Spec
from ppl.ocl.translate import translate

_STAGING_BYTES = 1 << 20  # x is re-laid a block at a time, in cache, and never copied whole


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
        raise BackendError(f"OpenCL failed on {device.name}: {error}") from error


class Plan:
    """`x` is None where it depends on parameters, and then travels with every launch."""

    _living: "weakref.WeakValueDictionary[Hashable, Plan]" = weakref.WeakValueDictionary()

    @classmethod
    def of(cls, spec: Spec, device: Device, rows: int, x: Resident | None, constants: list[Resident]) -> "Plan":
        key = (spec, device, rows, id(x), *map(id, constants))
        return cls._living.get(key) or cls._living.setdefault(key, cls(spec, device, rows, x, constants))

    def __init__(self, spec: Spec, device: Device, rows: int, x: Resident | None, constants: list[Resident]) -> None:
        self.spec, self.device, self.rows, self.x, self._constants = spec, device, rows, x, constants
        self.runtime = runtime(device.key)
        self.launchers: dict[frozenset[str], object] = {}
        # Refuse now what a launch would refuse, while backend="auto" can still choose JAX.
        geometry.choose(replace(spec, wanted=frozenset(operand.name for operand in spec.operands)), device, False)
        translate(spec)
        if (size := 8 * rows * (spec.columns + len(constants))) > device.memory:
            raise BackendError(
                f"The data take {in_bytes(size)}, but {device.name} has {in_bytes(device.memory)} of memory. "
                "Use a larger device, or backend='jax'."
            )
        step = device.max_buffer // (8 * TILE * max(spec.columns, spec.predictors + 8)) * TILE
        if step == 0:
            raise BackendError(f"{TILE} rows of x exceed the largest buffer of {device.name}. Use backend='jax'.")
        self.chunks = tuple(Chunk(start, min(start + step, rows)) for start in range(0, rows, step))
        with device_errors(device):
            queue = cl.CommandQueue(self.runtime.context)
            key = (device.key, self.chunks)
            self.x_buffers = x.derived(key, lambda: self.upload_x(queue, x.values)) if x else None
            self.constant_buffers = [self._upload_constants(queue, chunk) for chunk in self.chunks]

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

    def _upload_constants(self, queue: cl.CommandQueue, chunk: Chunk) -> Buffer:
        stacked = np.zeros((len(self._constants), chunk.padded))
        for row, constant in zip(stacked, self._constants, strict=True):
            row[: chunk.rows] = constant.values[chunk.start : chunk.stop]
        buffer = self.allocate(stacked.size)
        if stacked.size:
            cl.enqueue_copy(queue, buffer.handle, stacked)
            queue.finish()
        return buffer
