"""JAX's disk cache, in the user's cache folder, for ppl's own programs alone. No setting of JAX's is changed."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import jax
from jax._src import compilation_cache, config
from jax._src.compilation_cache_interface import CacheInterface
from jax._src.lru_cache import LRUCache

from ppl.tracing.process import cache_folder

MOST_BYTES = 1 << 28
IS_USABLE = jax.__version_info__ >= (0, 10, 2)  # before, each load prints false errors about the CPU's features
_JAX_LEAST_SECONDS, _JAX_MOST_BYTES = 1.0, -1  # its defaults. Any other value is the user's.
_WAIT_SECONDS = 1.0  # for another process to finish with the folder

_ours: ContextVar[CacheInterface | None] = ContextVar("disk_cache", default=None)


class _Checked(LRUCache):
    """JAX's own would warn of every failure, keep a damaged entry for good, and with zstd might even run it."""

    def get(self, key: str) -> bytes | None:
        with suppress(OSError):
            if (stored := super().get(key)) is not None:
                if stored[:32] == _checksum(key, stored[32:]):
                    return stored[32:]
                (self.path / f"{key}-cache").unlink()
        return None

    def put(self, key: str, value: bytes) -> None:
        with suppress(OSError):
            if len(stored := _checksum(key, value) + value) <= self.max_size:
                super().put(key, stored)


def _checksum(key: str, value: bytes) -> bytes:
    return hashlib.sha256(key.encode() + value).digest()


def _opened() -> _Checked | None:
    """None unless the folder is the user's alone: whoever can write to it can run code in this process."""
    with suppress(OSError):
        (folder := cache_folder() / "programs").mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.name == "nt" or ((status := folder.stat()).st_uid == os.getuid() and not status.st_mode & 0o022):
            limit = config.compilation_cache_max_size.value
            limit = MOST_BYTES if limit == _JAX_MOST_BYTES else limit
            return _Checked(str(folder), max_size=limit, lock_timeout_secs=_WAIT_SECONDS)
    return None


@contextmanager
def kept_on_disk() -> Iterator[None]:
    """For what this thread compiles in the block, unless the user has given JAX a folder or turned its cache off."""
    if not (IS_USABLE and jax.config.jax_enable_compilation_cache and jax.config.jax_compilation_cache_dir is None):
        yield
        return
    token, least = _ours.set(_opened()), config.persistent_cache_min_compile_time_secs
    try:
        with least(0.0 if least.value == _JAX_LEAST_SECONDS else least.value):
            yield
    finally:
        _ours.reset(token)


_users_cache = compilation_cache._get_cache
compilation_cache._get_cache = lambda backend: _ours.get() or _users_cache(backend)
