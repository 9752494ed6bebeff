"""The process's compiled programs. An entry is machine code alone, and keeps no data or device memory alive."""

import threading
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from functools import lru_cache

import jax
from jax._src.config import trace_context
from jax.stages import Compiled

from ppl.tracing.disk import kept_on_disk

MOST_PROGRAMS = 64  # sampling a model takes four
# By default XLA hands independent operations to other threads, which takes longer than a small one does.
_IN_SEQUENCE = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}


class Entry:
    """One compilation, which threads share, since on CUDA each may round in its own way."""

    def __init__(self, on_disk: bool) -> None:
        self._compiled: Compiled | None = None
        self._on_disk, self._lock = on_disk, threading.Lock()

    def compiled(self, function: Callable[..., object], *examples: object, is_small: bool) -> Compiled:
        with self._lock:
            if self._compiled is None:
                lowered = jax.jit(function).lower(*examples)
                with kept_on_disk() if self._on_disk else nullcontext():
                    self._compiled = lowered.compile(_IN_SEQUENCE if is_small else None)
            return self._compiled


_lock = threading.Lock()


@lru_cache(MOST_PROGRAMS)
def _entry(key: Hashable) -> Entry:
    return Entry(on_disk=True)


def shared_entry(key: Hashable, *examples: object) -> Entry:
    """`key` stands for all that a function does. Its arguments' types and JAX's settings are added here."""
    leaves, structure = jax.tree.flatten(examples)
    types = tuple((t.shape, t.dtype) for t in map(jax.typeof, leaves))
    places = tuple(leaf.sharding if isinstance(leaf, jax.Array) else None for leaf in leaves)
    with _lock:
        return _entry((key, structure, types, places, jax.config.jax_default_device, trace_context()))


def clear() -> None:
    _entry.cache_clear()
