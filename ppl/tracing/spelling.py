"""How an index was written, which a trace does not record: by whom, with what mode, and whether it was negative."""

import inspect
import os
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src.interpreters.batching import BatchTracer
from jax._src.numpy import indexing
from jax._src.ops import scatter
from jax.extend import source_info_util

from ppl.data.array import array_module, is_traced
from ppl.messages.source import Source
from ppl.tracing.constants import is_constant, unfolded
from ppl.tracing.explaining import users_line

MARK = 2**30  # taken from a negative entry, so that it is still out of range once JAX has counted it from the end
_PLUMBING = tuple(os.path.join(os.path.dirname(file), "") for file in (jax.__file__, __file__))
_ALWAYS = ("_forward_operator", "ArrayImpl.__getitem__", "Tracer.__getitem__", "dynamic_slice", "dynamic_index")
_BY_DEFAULT = ("segment_", "_IndexUpdateRef.")  # their default mode looks like mode="drop" in a trace
_LITERAL = re.compile(r"\[[^]]*array\(\[[\d\s,]*-\d")  # u[jnp.array([0, -1])]
_marked_lines: ContextVar[list[Source] | None] = ContextVar("marked_lines", default=None)  # None outside a check


class Spelling(NamedTuple):
    line: Source  # the user's
    called: str  # the function by which JAX was entered
    is_users: bool  # the user's line called it, and not a library's

    @staticmethod
    def of(equation: Any) -> "Spelling":
        return Spelling.at([(f.file_name, f.line_num, f.function_name) for f in equation.source_info.traceback.frames])

    @staticmethod
    def at(stack: list[tuple[str, int, str]]) -> "Spelling":
        """From the file, line and function of each frame, innermost first."""
        frames = stack[::-1]
        entry = max((j + 1 for j, frame in enumerate(frames) if not frame[0].startswith(_PLUMBING)), default=0)
        line = users_line([frame[:2] for frame in frames])
        return Spelling(line, frames[entry][2] if frames[entry:] else "", bool(entry) and frames[entry - 1][:2] == line)

    @property
    def names_mode(self) -> bool:
        return "mode=" in self.line.statement()

    @property
    def must_be_in_range(self) -> bool:
        """Not where the user names a mode, nor inside JAX's own functions, some of which count on dropped indexes."""
        if self.called.startswith(_BY_DEFAULT):
            return not self.names_mode and (bool(self.line.statement()) or self.called.endswith(".get"))
        return self.called.startswith(_ALWAYS)


@contextmanager
def marking_negatives() -> Iterator[None]:
    """For a run whose values are thrown away. JAX wraps a constant index at once, so a trace would not show it."""
    token = _marked_lines.set(lines := list[Source]())
    try:
        yield
    finally:
        _marked_lines.reset(token)
        if lines:
            jax.clear_caches()  # a jitted function would keep its mark


def _marking(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def marked(array: Any, index: Any, *others: Any, **options: Any) -> Any:
        is_plain = options.get("mode") is None and options.get("normalize_indices", True)
        if (lines := _marked_lines.get()) is None or not is_plain or all(map(is_constant, [array, *others[:1]])):
            return function(array, index, *others, **options)
        if not (others or options) and (picked := _picked(array, index)) is not None:
            return picked
        parts = tuple(_marked(part, lines) for part in (index if isinstance(index, tuple) else [index]))
        # Where a model branches its parameters are concrete, and folding would leave this out of a loop's trace.
        is_hidden = not is_traced(array, *others[:1]) and any(getattr(part, "ndim", 0) for part in parts)
        with unfolded() if is_hidden else nullcontext():
            return function(array, parts if isinstance(index, tuple) else parts[0], *others, **options)

    return marked


def _picked(array: jax.Array, index: object) -> jax.Array | None:
    """As `array[g, 0]`, if all is in range. JAX takes ten times as long to arrange the same gather."""
    parts = index if isinstance(index, tuple) else (index,)
    if not (is_traced(array) and 0 < len(parts) <= array.ndim and isinstance(parts[0], np.ndarray)):
        return None
    if not all(type(part) is int or (isinstance(part, np.ndarray) and part.dtype.kind == "i") for part in parts):
        return None
    codes, axes = list(map(np.asarray, parts)), tuple(range(len(parts)))
    if any(own.shape not in ((), codes[0].shape) for own in codes) or not codes[0].size:
        return None
    if ((places := np.stack(np.broadcast_arrays(*codes), -1)) < 0).any() or (places >= array.shape[: len(parts)]).any():
        return None
    rest = range(codes[0].ndim, codes[0].ndim + array.ndim - len(parts))
    numbers = jax.lax.GatherDimensionNumbers(tuple(rest), axes, axes)
    return jax.lax.gather(
        array, places, numbers, (1,) * len(parts) + array.shape[len(parts) :], mode="promise_in_bounds"
    )


def _marked(index: Any, lines: list[Source]) -> Any:
    entries = index
    while isinstance(entries, BatchTracer):
        entries = entries.val
    is_signed = getattr(getattr(entries, "dtype", None), "kind", None) == "i"  # a literal, as in u[-1], has no dtype
    if is_traced(entries) or not is_signed or np.asarray(entries).min(initial=0) >= 0:
        return index
    frames = traceback.walk_stack(inspect.currentframe())
    spelling = Spelling.at([(frame.f_code.co_filename, line, frame.f_code.co_qualname) for frame, line in frames])
    if not (spelling.is_users and spelling.must_be_in_range) or _LITERAL.search(spelling.line.statement()):
        return index
    lines.append(spelling.line)
    index = array_module(index).asarray(index, int)
    return index - MARK * (index < 0)


source_info_util.register_exclusion(__file__)  # so that JAX's own messages still point at the user's line
indexing.rewriting_take = _marking(indexing.rewriting_take)
scatter._scatter_update = _marking(scatter._scatter_update)
