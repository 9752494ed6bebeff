"""Hold BLAS to one thread while any routine asks for it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import ThreadpoolController


class _Blas:
    lock = threading.Lock()
    users = 0
    limit: object = None


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """BLAS rounds differently with more threads, and its idle threads spin on the cores that gradients need."""
    with _Blas.lock:
        _Blas.users += 1
        if _Blas.users == 1:
            _Blas.limit = ThreadpoolController().limit(limits=1, user_api="blas")
    try:
        yield
    finally:
        with _Blas.lock:
            _Blas.users -= 1
            if _Blas.users == 0:
                _Blas.limit.restore_original_limits()  # type: ignore[attr-defined]
