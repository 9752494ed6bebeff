"""Apply a function to many draws, a block at a time, or refuse a result that would not fit in memory."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil

from ppl.errors import OptionError
from ppl.messages.wording import in_bytes
from ppl.tracing.recording import Function, Recording, running

_BLOCK_ENTRIES = 1 << 22


def free_memory() -> int:
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container's limit, where there is one
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()) - psutil.Process().memory_info().rss)
    return free


def require_room(entries: int, advice: str) -> None:
    if (size := 8 * entries) > 0.8 * (free := free_memory()):
        raise OptionError(f"The result would take {in_bytes(size)}, but {in_bytes(free)} of memory is free. {advice}")


def map_draws(one: Function, draws: object, entries: int = 0, *, on_cpu: bool = False, most: int = 256) -> Any:
    """`one` on each draw along the first axis of the arrays in the tuple `draws`: in blocks, if it is a `Recording`.

    A draw takes about `entries` numbers, besides those that the recording makes.
    """
    count, size = len(jax.tree.leaves(draws)[0]), 1

    def run(*block: object) -> object:
        if isinstance(one, Recording):
            return one.trimmed(one.within(_each, *block, variant=size)(*block))
        with running(on_cpu):
            return jax.tree.map(lambda v: np.asarray(v)[None], one(*jax.tree.map(lambda a: a[0], block)))

    if isinstance(one, Recording):  # a power of two, so that data of about the same size share the program
        fitting = _BLOCK_ENTRIES // max(entries, one.program.largest_array, 1)
        size = min(most, 1 << max(fitting.bit_length() - 1, 0))
    results: dict[jax.tree_util.KeyPath, np.ndarray] = {}
    for start in range(0, count, size):
        rows = np.minimum(np.arange(start, start + size), count - 1)  # a full block, so that one compilation serves
        leaves, structure = jax.tree.flatten_with_path(run(*jax.tree.map(lambda a, rows=rows: a[rows], draws)))
        for path, values in leaves:
            if path not in results:
                results[path] = np.full((count, *values.shape[1:]), _unset(values.dtype), values.dtype)
            results[path][start : start + size] = np.asarray(values)[: count - start]
    return jax.tree.unflatten(structure, [results[path] for path, _ in leaves])


def _each(one: Function, *block: object) -> object:
    try:
        return jax.vmap(one)(*block)
    except NotImplementedError:  # no rule for vmap, as in a callback to the user's own solver
        return jax.lax.map(lambda draw: one(*draw), block)


def _unset(dtype: np.dtype) -> float:
    """For a draw whose branch of the model never reaches a site."""
    return np.nan if dtype.kind == "f" else 0


def entries_in(shapes: object) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(shapes))
