"""Find the OpenCL devices, and choose one."""

import os
import tempfile
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import Literal

import jax
import pyopencl as cl

from ppl.errors import BackendError
from ppl.ocl import trial
from ppl.ocl.runtime import runtime, setup_lock, sub_devices
from ppl.tracing.process import claim_process

_ANY_DRIVER = (
    "Install your GPU's OpenCL driver, or PoCL for the CPU: pip install 'pyopencl[pocl]' on Linux x86-64, "
    "conda-forge's pocl elsewhere."
)
_NEWER_POCL = (
    "This CPU is newer than that PoCL. Install conda-forge's, with `conda create -p FOLDER -c conda-forge pocl-cpu`, "
    "and set OCL_ICD_VENDORS=FOLDER/etc/OpenCL/vendors."
)


@dataclass(frozen=True)
class Device:
    """An OpenCL device, from `devices()`. Pass one as `backend=`.

    `dataclasses.replace` may lower its limits or change its form.

    Args:
        key: "platform:device", as PYOPENCL_CTX spells it. A sub-device's has a dot and a number after that.
        name: the driver's name for it.
        platform: the name of the driver.
        is_gpu: False for a CPU.
        fp64: whether it has double precision, which the kernels need.
        compute_units: the number of its cores, or of a GPU's multiprocessors.
        memory: its memory, in bytes.
        max_buffer: the largest single allocation, in bytes.
        local_memory: the memory of one work-group, in bytes.
        max_group: the most threads in a work-group.
        form: which form of the kernels it runs, "cpu" or "gpu".
    """

    key: str
    name: str
    platform: str
    is_gpu: bool
    fp64: bool
    compute_units: int
    memory: int
    max_buffer: int
    local_memory: int
    max_group: int
    form: Literal["cpu", "gpu"]

    def self_test(self) -> str | None:
        """Build and run a tiny kernel, once. Returns why the device is unusable, or None."""
        return runtime(self.key).self_test() if self.fp64 else "no fp64"


def devices() -> list[Device]:
    """Every OpenCL device on this machine, usable or not."""
    claim_process()
    with setup_lock:
        return list(_discover())


@cache
def _discover() -> tuple[Device, ...]:
    try:
        platforms = [] if trial.crash() else cl.get_platforms()
    except cl.Error:  # the loader reports "no platform" as an error
        return ()
    found: list[Device] = []
    for platform in dict.fromkeys(platforms):  # a driver that is registered twice is listed twice
        i = platforms.index(platform)
        try:
            found += [_describe(f"{i}:{j}", handle) for j, handle in enumerate(platform.get_devices())]
        except cl.Error:  # a driver with no hardware
            continue
    return tuple(found)


def _describe(key: str, handle: cl.Device) -> Device:
    is_gpu = not handle.type & cl.device_type.CPU or bool(handle.type & cl.device_type.GPU)
    return Device(
        key=key,
        name=handle.name.strip(),
        platform=handle.platform.name.strip(),
        is_gpu=is_gpu,
        fp64="cl_khr_fp64" in handle.extensions,
        compute_units=handle.max_compute_units,
        memory=handle.global_mem_size,
        max_buffer=handle.max_mem_alloc_size,
        local_memory=handle.local_mem_size,
        max_group=min(handle.max_work_group_size, handle.max_work_item_sizes[0]),
        form="gpu" if is_gpu else "cpu",
    )


def from_pyopencl(handle: cl.Device) -> Device:
    whole = handle.platform.get_devices()
    if handle in whole:
        return _describe(f"{cl.get_platforms().index(handle.platform)}:{whole.index(handle)}", handle)
    key = f"{from_pyopencl(handle.parent_device).key}.{handle.int_ptr}"
    return _describe(key, sub_devices.setdefault(key, handle))


def held_by_jax(device: Device) -> int:
    """The bytes that JAX has set aside on this GPU. Among equal GPUs it is unknown which is which, so the least."""
    identical = [other for other in jax.local_devices() if device.is_gpu and other.device_kind == device.name]
    return min(((gpu.memory_stats() or {}).get("pool_bytes", 0) for gpu in identical), default=0)


def require_usable(device: Device) -> Device:
    if problem := device.self_test():
        raise BackendError(f"The OpenCL device {device.name!r} is unusable: {problem}. See `python -m ppl devices`.")
    return device


def named_by_environment() -> Device | None:
    if not (choice := os.environ.get("PYOPENCL_CTX")):
        return None
    claim_process()
    if crash := trial.crash():
        raise BackendError(f"PYOPENCL_CTX={choice!r} asks for an OpenCL device, but {crash}.")
    try:
        handle = cl.choose_devices(interactive=False, answers=choice.split(":"))[0]
    except (cl.Error, RuntimeError) as error:
        raise BackendError(
            f"PYOPENCL_CTX={choice!r} names no OpenCL device. Unset it, or pick one from `python -m ppl devices`."
        ) from error
    return require_usable(from_pyopencl(handle))


def default_device() -> Device:
    """The device that PYOPENCL_CTX names, or else the largest usable GPU, or else a CPU."""
    if named := named_by_environment():
        return named
    found = sorted(devices(), key=lambda device: (not device.is_gpu, -device.compute_units))
    identical = [d for d in found if d.is_gpu and (d.platform, d.name) == (found[0].platform, found[0].name)]
    if len(identical) > 1:
        with setup_lock:
            found.insert(0, identical[_process_slot()[0] % len(identical)])
    if chosen := next((device for device in found if device.self_test() is None), None):
        return chosen
    seen = "; ".join(f"{device.name}: {device.self_test()}" for device in found)
    seen = seen or (f"that {trial.crash()}" if trial.crash() else "no device at all")
    remedy = "" if "C toolchain" in seen else _NEWER_POCL if "unknown target CPU" in seen else _ANY_DRIVER
    raise BackendError(
        f"No usable OpenCL device. Looked in {os.environ.get('OCL_ICD_VENDORS', '/etc/OpenCL/vendors')} and in "
        f"{Path(cl.__file__).parent / '.libs'}, and found {seen}. {remedy}".rstrip()
    )


@cache
def _process_slot() -> tuple[int, object]:
    """The lowest number that no other process of this user holds, so that workers spread over the GPUs."""
    from filelock import FileLock, Timeout

    user = os.getuid() if hasattr(os, "getuid") else ""
    for slot in count():
        lock = FileLock(Path(tempfile.gettempdir(), f"ppl-gpu-{user}-{slot}.lock"), thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        return slot, lock  # the cache keeps the lock until the process ends
    raise AssertionError("unreachable")
