"""Put the errors of a trace in the user's terms."""

import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np
import numpyro
import pandas as pd

from ppl import errors
from ppl.errors import DataError, ModelError
from ppl.messages.source import Source

_LIBRARIES = tuple(os.path.join(os.path.dirname(str(module.__file__)), "") for module in (jax, np, numpyro, pd, errors))
NEEDS_A_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)
_BAD_INDEX = ("Indexer must have integer", "only integers, slices")
_MISUSES_OF_DATA = {  # by the opening words of a library's error, or by the function that raises a wordless one
    _BAD_INDEX: (
        "indexes a parameter with something other than integers",
        "Drop rows whose group is missing, and convert the groups with .astype('category') or .astype(int).",
    ),
    ("Error interpreting argument",): (
        "computes with something other than numbers, such as a column of text or dates",
        "Encode text with a comparison or pd.get_dummies, and turn dates into numbers.",
    ),
    (
        "cannot concatenate object of type",
        "Can only merge Series",
        "Data must be 1-dim",
        "Buffer has wrong number",
        "maybe_infer_to_datetimelike",
    ): (
        "hands a table to a pandas function, which takes pandas' own objects only",
        "Pass x.to_pandas().",
    ),
    ("assignment destination is read-only",): (
        "changes data, which are read-only",
        "Add a column with x = x.assign(name=...), or change a copy from np.array(x).",
    ),
}


class UntraceableError(ModelError):
    """The model needs the concrete value of a parameter."""


class IndexerError(DataError):
    """A parameter is indexed with something other than integers."""


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except NEEDS_A_VALUE as error:
        raise UntraceableError(
            f"This line needs the value of a parameter, which changes at every evaluation:\n  {line_of(error)}\n"
            "Write a branch with jnp.where(condition, a, b), or keep Python's `if` and `while` "
            "and pass an AD type with "
            "compile=False, such as ppl.AutoReverse(compile=False). float() and the math module lose the derivative "
            "either way: use jax.numpy."
        ) from error
    except jax.errors.TracerArrayConversionError as error:
        raise UntraceableError(
            f"This line hands a parameter to NumPy or pandas, which cannot differentiate:\n  {line_of(error)}\n"
            "Use jax.numpy: jnp.exp for np.exp, and jnp.asarray(table) for a table that is no argument of the model."
        ) from error
    except jax.errors.UnexpectedTracerError as error:
        raise ModelError(
            "A value escaped from jax.vmap, jax.lax.scan or the like. Keep assume, observe, deterministic and factor "
            "outside those, and give the site a shape instead."
        ) from error
    except DataError as error:
        if "\n" in str(error):  # it shows its source line already
            raise
        raise DataError(f"{error}\n  {line_of(error)}") from None
    except (TypeError, IndexError, ValueError) as error:
        for openings, (problem, fix) in _MISUSES_OF_DATA.items():
            if str(error).startswith(openings) or traceback.extract_tb(error.__traceback__)[-1].name in openings:
                kind = IndexerError if openings is _BAD_INDEX else DataError
                raise kind(f"This line {problem}:\n  {line_of(error)}\n{fix}") from error
        raise


def users_line(frames: list[tuple[str, int]]) -> Source:
    """The innermost of these files and lines, given outermost first, that is not a library's."""
    own = [frame for frame in frames if not frame[0].startswith(_LIBRARIES) and not frame[0].endswith("contextlib.py")]
    return Source(*(own or frames)[-1])


def current_line() -> Source:
    return users_line([(frame.filename, frame.lineno or 0) for frame in traceback.extract_stack()])


def line_of(error: Exception) -> Source:
    return users_line([(frame.filename, frame.lineno or 0) for frame in traceback.extract_tb(error.__traceback__)])
