"""Refuse to work in a forked process: OpenCL's and JAX's threads do not survive a fork, so it would hang."""

import os

from jax._src.xla_bridge import backends_are_initialized

from ppl.errors import BackendError

_owner: int | None = None  # the process that started those threads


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
