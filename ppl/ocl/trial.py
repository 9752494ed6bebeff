"""Try a driver in another process first: one that aborts, as PoCL does with no linker, would end the user's."""

import hashlib
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pyopencl as cl

from ppl.tracing.process import cache_folder

_MOST_SECONDS = 120
_SCRIPT = """
import contextlib, sys
import pyopencl as cl

for platform in cl.get_platforms():
    with contextlib.suppress(cl.Error):
        platform.get_devices()
if sys.argv[1]:
    i, j = map(int, sys.argv[1].split(":"))
    context = cl.Context([cl.get_platforms()[i].get_devices()[j]])
    kernel = cl.Kernel(cl.Program(context, "kernel void k(global double *a) { *a = exp(*a); }").build(), "k")
    kernel.set_arg(0, buffer := cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=bytearray(8)))
    cl.enqueue_nd_range_kernel(cl.CommandQueue(context), kernel, (1,), None).wait()
"""


@cache
def crash(key: str = "", driver: str = "") -> str | None:
    """How the process died that listed the devices, and ran a kernel on the one with this key; or None.

    An ordinary error is left for the self-test to report. A pass is remembered on disk, with what it depended on.
    """
    settings = sorted(item for item in os.environ.items() if item[0].startswith(("OCL_", "POCL_", "LD_")))
    vendors = Path(os.environ.get("OCL_ICD_VENDORS") or "/etc/OpenCL/vendors")
    facts = key, driver, cl.__file__, cl.VERSION_TEXT, shutil.which("ld"), settings, sorted(vendors.glob("*"))
    passed = cache_folder() / f"trial-{hashlib.sha256(repr(facts).encode()).hexdigest()}"
    if passed.exists():
        return None
    # A kernel from PoCL's cache would need no linker.
    environment = os.environ | {"POCL_KERNEL_CACHE": "0", "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-c", _SCRIPT, key], env=environment, capture_output=True, timeout=_MOST_SECONDS
        )
    except subprocess.TimeoutExpired:
        return f"the driver hung for {_MOST_SECONDS} seconds in a trial"
    if child.returncode == 0:
        passed.touch()
        return None
    lines = child.stderr.decode(errors="replace").splitlines() or [f"status {child.returncode}"]
    cause = next((line for line in lines if line.startswith("error:")), lines[-1])
    if '"ld"' in cause or "linker" in cause:  # a newer PoCL survives this, and the self-test may come from its cache
        return f"the driver could not link a kernel ({cause}). Install a C toolchain, as by `apt install gcc`"
    return None if child.returncode == 1 else f"the driver crashed in a trial ({cause})"
