"""Refuse to work in a forked process."""

import os

from ppl.errors import BackendError

_owner: int | None = None


def claim_process() -> None:
    """OpenCL's and JAX's threads do not survive a fork, so a child that used them would hang."""
    global _owner
    _owner = _owner or os.getpid()
    if _owner != os.getpid():
        raise BackendError(
            "This process was forked from one that had already started OpenCL or JAX, and neither survives a fork. "
            "Start workers with spawn: ProcessPoolExecutor(mp_context=multiprocessing.get_context('spawn'))."
        )
