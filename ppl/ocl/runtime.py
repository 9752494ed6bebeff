"""One device's context in this process: its programs and its memory."""

import gc
import threading
import warnings
import weakref
from functools import cache
from importlib.resources import files

import numpy as np
import pyopencl as cl

from ppl.errors import BackendError
from ppl.messages.wording import in_bytes
from ppl.ocl import trial
from ppl.ocl.counters import count, total
from ppl.tracing.process import claim_process

_PAGE, _HUGE = 1 << 12, 1 << 22
setup_lock = threading.RLock()
sub_devices: dict[str, cl.Device] = {}  # by key; only the process that made one can find it


@cache
def kernel_source(name: str) -> str:
    return (files("ppl.ocl") / "kernels" / f"{name}.cl").read_text(encoding="utf-8")


def collect_deleted_models() -> None:
    """Twice: the first pass may only make JAX's weak caches let go of a model's compiled code."""
    gc.collect()
    gc.collect()


class Buffer:
    """Device memory that is counted, and released when the last reference goes."""

    def __init__(self, owner: "Runtime", size: int, limit: int) -> None:
        self.size = size = max(size, 8)  # OpenCL has no empty buffers
        if total(owner.key) + size > limit / 2 and size > limit / 1000:
            collect_deleted_models()
        if total(owner.key) + size > limit:
            raise BackendError(
                f"{in_bytes(size)} more will not fit on the OpenCL device, which has {in_bytes(limit)} and holds "
                f"{in_bytes(total(owner.key))}. Delete models that you no longer need, or use backend='jax'."
            )
        if size >= _HUGE and owner.context.devices[0].type == cl.device_type.CPU:
            # NumPy asks for huge pages and PoCL does not; they stream a quarter faster.
            memory = np.empty(size + _PAGE, np.uint8)
            aligned = memory[-memory.ctypes.data % _PAGE :][:size]
            self.handle = cl.Buffer(owner.context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=aligned)
        else:
            self.handle = cl.Buffer(owner.context, cl.mem_flags.READ_WRITE, size)
        for name in (owner.key, "device_bytes"):
            count(name, size)
            weakref.finalize(self, count, name, -size)


class Runtime:
    def __init__(self, key: str) -> None:
        self.key = key
        self._programs: dict[str, cl.Program] = {}
        self._context: cl.Context | None = None
        self._verdict: list[str | None] = []

    @property
    def context(self) -> cl.Context:
        with setup_lock:
            if self._context is None:
                self._context = cl.Context([self._handle()])
            return self._context

    def _handle(self) -> cl.Device:
        if self.key in sub_devices:
            return sub_devices[self.key]
        try:
            platform, device = map(int, self.key.split(":"))
            return cl.get_platforms()[platform].get_devices()[device]
        except (ValueError, IndexError, cl.Error):
            raise BackendError(f"This process has no OpenCL device {self.key}. Use backend='opencl'.") from None

    def kernel(self, source: str, name: str) -> cl.Kernel:
        """A new kernel object, which its owner must not use from two threads at once.

        Builds are cached on disk: by PoCL's and NVIDIA's drivers, and by pyopencl for the others.
        """
        with setup_lock:
            if source not in self._programs:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", cl.CompilerWarning)
                    self._programs[source] = cl.Program(self.context, source).build(["-w"])
            return cl.Kernel(self._programs[source], name)

    def self_test(self) -> str | None:
        with setup_lock:
            if not self._verdict:
                crash = trial.crash() or trial.crash(self.key.partition(".")[0], self._driver())
                self._verdict.append(crash or self._run_self_test())
            return self._verdict[0]

    def _driver(self) -> str:
        handle = self._handle()
        return f"{handle.name} {handle.driver_version}"

    def _run_self_test(self) -> str | None:
        given, result = np.linspace(-30, 30, 8), np.empty(8)
        try:
            queue = cl.CommandQueue(self.context)
            buffer = cl.Buffer(self.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=given)
            kernel = self.kernel(kernel_source("self_test"), "self_test")
            kernel.set_arg(0, buffer)
            cl.enqueue_nd_range_kernel(queue, kernel, (1,), None).wait()
            cl.enqueue_copy(queue, result, buffer)
        except cl.Error as error:
            lines = str(error).splitlines()
            cause = next((line for line in lines if line.startswith("error:")), lines[0])  # the compiler's own
            return f"the self-test failed ({cause})"
        right = np.allclose(result, np.logaddexp(0, given), rtol=1e-13, atol=0)
        return None if right else "the self-test gave wrong numbers"


_runtimes: dict[str, Runtime] = {}


def runtime(key: str) -> Runtime:
    claim_process()
    return _runtimes.setdefault(key, Runtime(key))
