"""Hold BLAS to one thread while any routine asks for it."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  (it has a BLAS of its own, which must be loaded to be found)
from threadpoolctl import ThreadpoolController

_libraries = cache(ThreadpoolController)


class _Blas:
    lock = threading.Lock()
    users = 0
    limit = ExitStack()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """BLAS rounds differently with more threads, and its idle threads spin on the cores that gradients need."""
    with _Blas.lock:
        _Blas.users += 1
        if _Blas.users == 1:
            _Blas.limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _Blas.lock:
            _Blas.users -= 1
            if _Blas.users == 0:
                _Blas.limit.close()
