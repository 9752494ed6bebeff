"""Apply a function to many draws, a block at a time, or refuse a result that would not fit in memory."""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil
from jax.extend.core import ClosedJaxpr, Jaxpr
from jax.interpreters.partial_eval import dce_jaxpr

from ppl.errors import OptionError
from ppl.messages.wording import in_bytes
from ppl.tracing.recording import Recording, running

_BLOCK_ENTRIES = 1 << 22
_MOST_PER_BLOCK = 256


def free_memory() -> int:
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container's limit, where there is one
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()) - psutil.Process().memory_info().rss)
    return free


def require_room(entries: int, advice: str) -> None:
    if (size := 8 * entries) > 0.8 * (free := free_memory()):
        raise OptionError(f"The result would take {in_bytes(size)}, but {in_bytes(free)} of memory is free. {advice}")


def map_draws(
    one: Callable[[Any], Any],
    draws: Any,
    entries: int,
    *,
    compile: bool,
    cache: dict[Any, Any],
    on_cpu: bool = False,
    most: int = _MOST_PER_BLOCK,
) -> Any:
    """`one` on each draw along the first axis of the arrays in `draws`. A draw touches about `entries` numbers."""
    count = len(jax.tree.leaves(draws)[0])
    size = max(1, min(most, _BLOCK_ENTRIES // max(entries, 1))) if compile else 1

    def eagerly(block: Any) -> Any:
        with running(on_cpu):
            return jax.tree.map(lambda v: np.asarray(v)[None], one(jax.tree.map(lambda a: a[0], block)))

    run: Callable[[Any], Any] = eagerly
    if compile:
        example = jax.tree.map(lambda a: jax.ShapeDtypeStruct((size, *a.shape[1:]), a.dtype), draws)
        try:
            fresh = Recording(jax.vmap(one), example, on_cpu=on_cpu)
        except NotImplementedError:  # no rule for vmap, as in a callback to the user's own solver
            fresh = Recording(lambda block: jax.lax.map(one, block), example, on_cpu=on_cpu)
        run = cache["draws"] = cache["draws"] if "draws" in cache and cache["draws"].same_as(fresh) else fresh
    results: dict[Any, np.ndarray] = {}
    for start in range(0, count, size):
        rows = np.minimum(np.arange(start, start + size), count - 1)  # a full block, so that one compilation serves
        leaves, structure = jax.tree.flatten_with_path(run(jax.tree.map(lambda a, rows=rows: a[rows], draws)))
        for path, values in leaves:
            if path not in results:
                results[path] = np.full((count, *values.shape[1:]), _unset(values.dtype), values.dtype)
            results[path][start : start + size] = np.asarray(values)[: count - start]
    return jax.tree.unflatten(structure, [results[path] for path, _ in leaves])


def _unset(dtype: Any) -> Any:
    """For a draw whose branch of the model never reaches a site."""
    return np.nan if dtype.kind == "f" else 0


def largest_intermediate(jaxpr: Any) -> int:
    """The entries of the largest array that a recorded function makes, which `vmap` may make once per draw."""
    jaxpr = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0]
    own = (math.prod(getattr(v.aval, "shape", ())) for equation in jaxpr.eqns for v in equation.outvars)
    parameters = jax.tree.leaves([equation.params for equation in jaxpr.eqns])
    inner = (getattr(one, "jaxpr", one) for one in parameters if isinstance(one, Jaxpr | ClosedJaxpr))
    return max([*own, *map(largest_intermediate, inner)], default=0)


def entries_in(shapes: Any) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(shapes))
