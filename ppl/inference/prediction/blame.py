"""Compare two runs of a model, and find the line of the user's code at which they part."""

import sys
from contextlib import suppress
from copy import copy
from operator import itemgetter
from types import FrameType
from typing import Any

import jax
import numpy as np
import pandas as pd

from ppl.data.labels import origin_of
from ppl.inference.prediction.probe import Reading
from ppl.messages.source import Source


def close_entries(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Up to rounding, which changes with the number of rows."""
    scale = np.max(np.abs(one), where=np.isfinite(one), initial=0.01)
    return np.isclose(one, other, rtol=1e-9, atol=1e-11 * scale, equal_nan=True)


def is_close(one: np.ndarray, other: np.ndarray) -> bool:
    return one.shape == other.shape and bool(close_entries(one, other).all())


def first_line_that_differs(one: Reading, other: Reading, rows: slice, site: Source) -> Source:
    """The first that makes an array whose `rows` differ, preferring arrays with all the rows, or else the site's."""
    theirs, found = _arrays_by_line(other, site), []
    for key, array in _arrays_by_line(one, site).items():
        a, b = array[rows], theirs.get(key, array)[rows]
        shared = tuple(map(slice, map(min, a.shape, b.shape)))
        if a.ndim == b.ndim and not is_close(a[shared], b[shared]):
            found.append((key[0], len(a) if rows != slice(None) else 0))
    return max(found, key=itemgetter(1), default=[site])[0]


def _arrays_by_line(reading: Reading, site: Source) -> dict[tuple[Source, str], np.ndarray]:
    """Runs the model again, and notes the first array that each line in the site's file assigns or returns."""
    found: dict[tuple[Source, str], np.ndarray] = {}

    def enter(frame: FrameType, event: str, argument: Any) -> Any:
        line, seen = frame.f_lineno, dict(frame.f_locals)

        def step(frame: FrameType, event: str, returned: Any) -> Any:
            nonlocal line, seen
            now = dict(frame.f_locals) | ({"return": returned} if event == "return" else {})
            for name, value in now.items():
                if value is not seen.get(name) and (array := _numbers(value)) is not None:
                    found.setdefault((Source(site.file, line), name), array)
            line, seen = frame.f_lineno, now
            return step

        return step if frame.f_code.co_filename == site.file else None

    evaluation, previous = copy(reading.evaluation), sys.gettrace()
    evaluation.begin()
    sys.settrace(enter)
    try:
        evaluation.run(reading.model, "jax")
    finally:
        sys.settrace(previous)
    return found


def _numbers(value: Any) -> np.ndarray | None:
    value = origin.pandas if (origin := origin_of(value)) else value
    value = value.select_dtypes(["number", "bool"]) if isinstance(value, pd.DataFrame) else value
    if isinstance(getattr(value, "dtype", None), pd.CategoricalDtype):
        value = pd.Categorical(value).codes
    with suppress(TypeError, ValueError):  # text, or a tracer inside a scan
        if isinstance(value, np.ndarray | jax.Array | pd.Series | pd.DataFrame) and value.ndim:
            return np.array(value, float)
    return None
