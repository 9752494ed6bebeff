"""Run one kernel over a plan's data, for a batch of parameter vectors. No JAX runs in here."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pyopencl as cl

from ppl.errors import BackendError
from ppl.ocl import geometry
from ppl.ocl.counters import count
from ppl.ocl.plan import Chunk, Plan, device_errors
from ppl.ocl.runtime import Buffer
from ppl.ocl.shards import BatchMember, ShardedSum
from ppl.ocl.spec import TILE

_BATCH_BYTES = 1 << 30  # a larger batch is served by several launches
_MOST_MEMBERS = 65_535  # a GPU's grid may have no more groups along its second axis


def sum_over(plans: tuple[Plan, ...], wanted: frozenset[str]) -> ShardedSum:
    """Kept by the first plan. Each plan has its own device and its own rows."""
    first, key = plans[0], (wanted, *plans[1:])
    if key not in first.sums:
        spec, launchers = replace(first.spec, wanted=wanted), [Launcher(plan, wanted) for plan in plans]
        made = ShardedSum(
            partial(_on_each, launchers),
            spec.total_count,
            per_row_shape=(spec.row_output_count, first.design.rows if spec.row_output_count else 0),
            takes_x=not first.x,
            waits_for_others=any(plan.device.form == "gpu" for plan in plans),
        )
        first.sums.setdefault(key, made)
    return first.sums[key]


def _on_each(launchers: list["Launcher"], members: list[BatchMember]) -> list[np.ndarray]:
    if len(launchers) == 1:
        return [launchers[0].totals(members)]
    with ThreadPoolExecutor(len(launchers)) as pool:  # which waits for all, so that none writes after a failure
        return list(pool.map(lambda launcher: launcher.totals(members), launchers))


class Launcher:
    def __init__(self, plan: Plan, wanted: frozenset[str]) -> None:
        self.plan, self.spec = plan, replace(plan.spec, wanted=wanted)
        self.source = plan.translation.source(wanted)
        self.queue = cl.CommandQueue(plan.runtime.context)
        self._passes: dict[int, list[_Pass]] = {}
        self._buffers: dict[str, Buffer] = {}
        self._x_buffers = plan.x_buffers
        sizes = self.buffer_sizes(plan.chunks[0], 1).values()
        self._most_members = max(
            1, min(_MOST_MEMBERS // self.spec.predictors, min(_BATCH_BYTES, plan.device.max_buffer) // (8 * max(sizes)))
        )

    def buffer_sizes(self, chunk: Chunk, members: int) -> dict[str, int]:
        shape = geometry.choose(self.spec, self.plan.device, False)
        groups = shape.groups(self.spec, self.plan.device, chunk.rows)
        shared, sums = self.plan.translation.shared_count, self.spec.sum_and_beta_count
        on_cpu = shape.form == "cpu"
        scattered = self.spec.predictors * (self.spec.effect_count > 0 and not on_cpu)
        doubles = {
            "varying": len(self.spec.inputs("varying")) * chunk.padded,
            "parameters": self.spec.parameter_count,
            "per_row": self.spec.row_output_count * chunk.padded,
            "partial": groups * (8 * (sums + shared) if on_cpu else sums),
            "totals": (groups if on_cpu else 1) * self.spec.total_count,
            "row_slopes": scattered * chunk.padded,
            "by_piece": scattered * max((order.pieces for order in self.plan.by_level), default=0),
        }
        return {name: members * size for name, size in doubles.items()}

    def totals(self, members: list[BatchMember]) -> np.ndarray:
        step = self._most_members if self.plan.x else 1
        try:
            with device_errors(self.plan.device):
                found = [self._launch_batch(members[start : start + step]) for start in range(0, len(members), step)]
                return found[0] if len(found) == 1 else np.concatenate(found)
        except BaseException:
            with suppress(cl.Error):
                self.queue.finish()  # copies may be in flight to the callers' buffers, which XLA is about to free
            raise

    def _launch_batch(self, batch: list[BatchMember]) -> np.ndarray:
        if batch[0].x is not None:
            self._x_buffers = self.plan.upload_x(self.queue, batch[0].x, self._x_buffers)
        first, *others = self._passes.get(len(batch)) or self._prepare(len(batch))
        totals = sum((other.run(batch) for other in others), first.run(batch))
        count("launches")
        return totals.copy()  # a pass fills the same array again

    def _prepare(self, members: int) -> list["_Pass"]:
        for name, doubles in self.buffer_sizes(self.plan.chunks[0], members).items():
            if name not in self._buffers or self._buffers[name].size < 8 * doubles:
                self._passes.clear()  # they point at the buffer that is too small
                self._buffers[name] = self.plan.allocate(doubles)
        assert self._x_buffers
        self._passes[members] = [
            _Pass(self, number, members, self._buffers | self.plan.buffers[number] | {"x": x})
            for number, x in enumerate(self._x_buffers)
        ]
        return self._passes[members]


class _Pass:
    """A kernel with its arguments set, for one chunk and one size of batch."""

    def __init__(self, launcher: Launcher, number: int, members: int, buffers: dict[str, Buffer]) -> None:
        spec, plan, chunk = launcher.spec, launcher.plan, launcher.plan.chunks[number]
        shape = geometry.choose(spec, plan.device, members > 1)
        groups, source = shape.groups(spec, plan.device, chunk.rows), shape.source(launcher.source)
        self._queue, self._chunk = launcher.queue, chunk
        self._buffers = buffers  # a kernel does not keep its arguments alive
        self._on = on = {name: buffer.handle for name, buffer in buffers.items()}
        taken = "x", "constants", "varying", "parameters", "per_row", "partial", "codes", "starts", "places", "entries"
        arguments: list[cl.Buffer | np.integer] = [*map(on.__getitem__, taken), np.int64(chunk.rows), np.int32(members)]
        kernel, threads = plan.runtime.kernel(source, "glm"), TILE * shape.slices
        if shape.form == "cpu":
            kernel.set_args(*arguments, on["totals"])
            self._steps: list[tuple[cl.Kernel, tuple[int, ...], tuple[int, ...]]] = [(kernel, (groups,), (1,))]
        else:
            fold = plan.runtime.kernel(source, "fold")
            kernel.set_args(*arguments, on["row_slopes"])
            fold.set_args(on["partial"], on["totals"], np.int32(groups))
            self._steps = [
                (kernel, (threads * -(-members // shape.batch), groups), (threads, 1)),
                (fold, (geometry.FOLDERS * spec.sum_and_beta_count, members), (geometry.FOLDERS, 1)),
            ]
        if plan.by_level and spec.effect_count:
            order, size = plan.by_level[number], TILE * geometry.SEGMENTS_PER_GROUP
            rows_to_pieces = "row_slopes", "row_bounds", "rows", "multipliers", "by_piece"
            pieces_to_levels = "by_piece", "piece_bounds", "pieces", "multipliers", "totals"
            for names, length, segments, multiplied, into_totals in [
                (rows_to_pieces, chunk.padded, order.pieces, order.multiplied, 0),
                (pieces_to_levels, order.pieces, spec.levels, 0, 1),
            ]:
                scatter = plan.runtime.kernel(source, "scatter")
                scatter.set_args(*map(on.get, names), *np.array([length, segments, multiplied, into_totals], np.int64))
                grid = (size * (segments // geometry.SEGMENTS_PER_GROUP + 1), members * spec.predictors)
                self._steps.append((scatter, grid, (size, 1)))
        for kernel, _, group_size in self._steps:
            _require_fit(kernel, group_size[0], plan)
        self._parameters = np.zeros((members, spec.parameter_count))
        self._totals = np.zeros((groups if shape.form == "cpu" else 1, members, spec.total_count))
        if spec.inputs("varying"):  # the padding is read, though never used
            cl.enqueue_copy(self._queue, on["varying"], np.zeros(buffers["varying"].size // 8))

    def run(self, members: list[BatchMember]) -> np.ndarray:
        queue, on, rows, stride = self._queue, self._on, slice(*self._chunk), 8 * self._chunk.padded
        events = []  # a copy's event keeps its host memory alive, and waits when it is dropped
        for i, member in enumerate(members):
            self._parameters[i] = member.parameters
            for j, vector in enumerate(member.varying, i * len(member.varying)):
                events.append(
                    cl.enqueue_copy(queue, on["varying"], vector[rows], dst_offset=j * stride, is_blocking=False)
                )
        if self._parameters.size:
            events.append(cl.enqueue_copy(queue, on["parameters"], self._parameters, is_blocking=False))
        for kernel, size, group_size in self._steps:
            events.append(cl.enqueue_nd_range_kernel(queue, kernel, size, group_size))
        for i, member in enumerate(members):
            for j, vector in enumerate(member.per_row, i * len(member.per_row)):
                events.append(
                    cl.enqueue_copy(queue, vector[rows], on["per_row"], src_offset=j * stride, is_blocking=False)
                )
        cl.enqueue_copy(queue, self._totals, on["totals"])
        for event in events:  # a driver may carry on after a command has died, and copy back stale totals
            if (status := event.command_execution_status) < 0:
                raise cl.RuntimeError(f"a command was terminated with status {int(status)}")
        if len(totals := self._totals) == 1:
            return totals[0]
        with np.errstate(all="ignore"):  # in one order for any size of batch: `sum` would add lone numbers pairwise
            return totals.sum(axis=0) if totals[0].size > 1 else totals.cumsum(axis=0)[-1]


def _require_fit(kernel: cl.Kernel, threads: int, plan: Plan) -> None:
    """The geometry heeds the device's limits, but only the driver knows those of a built kernel."""
    info, handle = cl.kernel_work_group_info, plan.runtime.context.devices[0]
    most_threads = kernel.get_work_group_info(info.WORK_GROUP_SIZE, handle)
    local = kernel.get_work_group_info(info.LOCAL_MEM_SIZE, handle)
    if threads > most_threads or local > plan.device.local_memory:
        raise BackendError(
            f"This GLM's kernel needs groups of {threads} threads and {local} bytes of local memory, but "
            f"{plan.device.name} allows it {most_threads} and {plan.device.local_memory}. "
            "Use backend='jax', or another of ppl.ocl.devices()."
        )
