"""What ppl needs of its process: a folder for caches, and no fork, after which OpenCL and JAX would hang."""

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

from jax._src.xla_bridge import backends_are_initialized
from platformdirs import user_cache_path

from ppl.errors import BackendError

_owner: int | None = None  # the process that started those threads


@cache
def cache_folder() -> Path:
    """Call this before PoCL, pyopencl or ArviZ starts. They fail if the user's cache is not writable."""
    try:
        tempfile.TemporaryFile(dir=(folder := user_cache_path("ppl", ensure_exists=True))).close()
    except OSError:
        os.environ["XDG_CACHE_HOME"] = str(folder := Path(tempfile.mkdtemp(prefix="ppl-cache-")))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def claim_process() -> None:
    """For code that is about to start them."""
    global _owner
    _owner = _owner or os.getpid()
    require_unforked()


def require_unforked() -> None:
    if _owner not in (None, os.getpid()):
        raise BackendError(
            "This process was forked from one that had already started OpenCL or JAX, and neither survives a fork. "
            "Start workers with spawn: ProcessPoolExecutor(mp_context=multiprocessing.get_context('spawn'))."
        )


def _before_fork() -> None:
    """The user's own code may have started JAX."""
    global _owner
    _owner = _owner or (os.getpid() if backends_are_initialized() else None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
