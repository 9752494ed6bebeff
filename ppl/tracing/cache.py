"""The process's compiled programs. An entry is machine code alone, and keeps no data or device memory alive."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache

import jax
from jax._src.config import trace_context
from jax.stages import Compiled

from ppl.tracing.disk import kept_on_disk

MOST_PROGRAMS = 64  # sampling a model takes about five
# By default XLA hands independent operations to other threads, which takes longer than a small one does.
_IN_SEQUENCE = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}


@dataclass
class _Entry:
    compiled: Compiled | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


_lock = threading.Lock()


@lru_cache(MOST_PROGRAMS)
def _entry(key: Hashable) -> _Entry:
    return _Entry()


def compiled(key: Hashable, function: Callable[..., object], *examples: object, is_small: bool = False) -> Compiled:
    """`key` stands for all that `function` does. It is called only if no function with that key has been compiled."""
    leaves, structure = jax.tree.flatten(examples)
    types = tuple((t.shape, t.dtype) for t in map(jax.typeof, leaves))
    places = tuple(leaf.sharding if isinstance(leaf, jax.Array) else None for leaf in leaves)
    with _lock:
        entry = _entry((key, structure, types, places, is_small, jax.config.jax_default_device, trace_context()))
    with entry.lock:  # threads share one compilation, since on CUDA each may round in its own way
        if entry.compiled is None:
            lowered = jax.jit(function).lower(*examples)
            with kept_on_disk():
                entry.compiled = lowered.compile(_IN_SEQUENCE if is_small else None)
        return entry.compiled


def clear() -> None:
    _entry.cache_clear()
