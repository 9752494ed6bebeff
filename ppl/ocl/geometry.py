"""Choose the form of a kernel and how its work is divided, within the device's limits.

The division never depends on the size of the batch, so a member gets the same bits alone or in any batch.
"""

from dataclasses import dataclass
from math import ceil

from ppl.errors import BackendError
from ppl.ocl.device import Device
from ppl.ocl.runtime import kernel_source
from ppl.ocl.spec import TILE, Spec

FOLDERS = 64  # threads in a group of fold.cl
SEGMENTS_PER_GROUP = 2  # in scatter.cl
MOST_CLASSES = 1000
MOST_COEFFICIENTS = 1 << 22  # columns times classes
_SCRATCH_BYTES = 64 << 20  # for one member's running sums
_MOST_THREADS = 256  # NVIDIA's and AMD's drivers allow no more for a kernel that uses many registers
_WORK_PER_LEVEL = 48
_REGISTER_SUMS = 48
_GROUPS_PER_UNIT = 16  # whole waves of the 4 or 8 groups that a unit holds at once


@dataclass(frozen=True)
class Geometry:
    form: str  # the name of the .cl file
    slices: int = 1
    span: int = 1
    batch: int = 1  # members that one group serves from one read of x
    parts: int = 1

    def source(self, generated: str) -> str:
        named = {"TILE": TILE, "FOLDERS": FOLDERS, "SLICES": self.slices, "SPAN": self.span}
        named |= {"PARTS": self.parts, "BATCH": self.batch, "SEGMENTS_PER_GROUP": SEGMENTS_PER_GROUP}
        sizes = "".join(f"#define {name} {size}\n" for name, size in named.items())
        before, after = ("real_cpu", ["cpu"]) if self.form == "cpu" else ("real_gpu", [self.form, "fold", "scatter"])
        head, tail = map(kernel_source, [before, "operations"]), map(kernel_source, ["coded", "sparse", "row", *after])
        return "".join([sizes, *head, generated, *tail])

    def groups(self, spec: Spec, device: Device, rows: int) -> int:
        tiles = ceil(rows / TILE)
        room = min(_SCRATCH_BYTES, device.max_buffer) // (8 * (spec.sum_and_beta_count + 64))
        if self.form == "cpu":  # independent of the core count, so that every worker gives the same bits
            items = max(1, min(tiles // 8, 2 + tiles * (spec.columns + 8) // 4096, 256, room // 8))
            # Each work-item has its own copy of the effects' gradient, which must cost less than its rows do.
            affordable = (
                rows * (spec.columns + spec.codes + spec.entries + 8) // (_WORK_PER_LEVEL * max(spec.levels, 1))
            )
            return min(items, 1 << max(1, affordable.bit_length() - 1)) if spec.levels else items
        return max(1, min(ceil(tiles / 2), device.compute_units * _GROUPS_PER_UNIT, room))


def deriving_source(device: Device, generated: str) -> str:
    before = "".join(map(kernel_source, [f"real_{device.form}", "operations"]))
    return f"#define TILE {TILE}\n{before}{generated}{kernel_source('derive')}"


def choose(spec: Spec, device: Device, batched: bool) -> Geometry:
    if spec.predictors > MOST_CLASSES or spec.columns * spec.predictors > MOST_COEFFICIENTS:
        raise BackendError(
            f"The kernels take up to {MOST_CLASSES} categories and {MOST_COEFFICIENTS:,} coefficients; this GLM has "
            f"{spec.predictors} and {spec.columns * spec.predictors:,}. Use backend='jax'."
        )
    if device.form == "cpu":
        return Geometry("cpu")
    most_slices = min(device.max_group, _MOST_THREADS) // TILE
    slices = min(4 if spec.columns <= 32 else 8, most_slices)
    span = max(1, ceil(spec.columns / max(slices, 1)))

    def fits(batch: int) -> bool:
        per_member = spec.predictors * (slices * span + (slices + 1) * TILE)
        per_member += (len(spec.outputs("table")) * spec.classes + 1) * TILE
        local = 8 * (batch * per_member + span * slices * (TILE + 1))
        return span <= 16 and batch * span * spec.predictors <= _REGISTER_SUMS and local <= device.local_memory - 256

    if slices > 1 and spec.predictors <= 12 and fits(1):
        if not batched and spec.predictors == 1 and span <= 8 and slices % 2 == 0:
            # Only one slice does row maths for a lone member, so fewer slices leave fewer threads waiting.
            return Geometry("gpu", slices // 2, 2 * span, parts=2)
        return Geometry("gpu", slices, span, next(b for b in ((4, 2, 1) if batched else (1,)) if fits(b)))
    if slices < 2 or 8 * (TILE + 1) * (spec.predictors + 16) > device.local_memory:
        raise BackendError(
            f"{device.name} has too little local memory ({device.local_memory} bytes) or too small work-groups "
            f"({device.max_group}) for {spec.predictors} predictors per row. Use backend='jax', or a CPU device."
        )
    return Geometry("gpu_wide", most_slices, parts=most_slices if spec.predictors == 1 else 1)
