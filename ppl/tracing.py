"""Record a function once and replay it, and explain what cannot be recorded."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np
import numpyro
import pandas as pd

from ppl.contexts.adtype_check import trace_epoch
from ppl.contexts.site import Source
from ppl.data.snapshot import is_traced
from ppl.errors import DataError, ModelError
from ppl.ocl import failures

_LIBRARIES = tuple(
    f"{Path(file).parent}/" for file in (jax.__file__, np.__file__, numpyro.__file__, pd.__file__, __file__)
)
_NEEDS_A_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)

_MISUSES_OF_DATA = {  # by the opening words of JAX's or NumPy's error
    ("Indexer must have integer", "only integers, slices"): (
        "indexes a parameter with something other than integers",
        "Drop rows whose group is missing, and convert the groups with .astype('category') or .astype(int).",
    ),
    ("Error interpreting argument",): (
        "computes with something other than numbers, such as a column of text or dates",
        "Encode text with a comparison or pd.get_dummies, and turn dates into numbers.",
    ),
    ("assignment destination is read-only",): (
        "changes data, which are read-only",
        "Add a column with x = x.assign(name=...), or change a copy from np.array(x).",
    ),
}


class UntraceableError(ModelError):
    """The model needs the concrete value of a parameter."""


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except _NEEDS_A_VALUE as error:
        raise UntraceableError(
            f"This line needs the value of a parameter, which changes at every evaluation:\n  {_users_line(error)}\n"
            "Write a branch with jnp.where(condition, a, b), or keep Python's `if` and `while` "
            "and pass an AD type with "
            "compile=False, such as ppl.AutoReverse(compile=False). float() and the math module lose the derivative "
            "either way: use jax.numpy."
        ) from error
    except jax.errors.TracerArrayConversionError as error:
        raise UntraceableError(
            f"This line hands a parameter to NumPy or pandas, which cannot differentiate:\n  {_users_line(error)}\n"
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
        raise DataError(f"{error}\n  {_users_line(error)}") from None
    except (TypeError, IndexError, ValueError) as error:
        for openings, (problem, fix) in _MISUSES_OF_DATA.items():
            if str(error).startswith(openings):
                raise DataError(f"This line {problem}:\n  {_users_line(error)}\n{fix}") from error
        raise


def users_line(frames: list[tuple[str, int]]) -> Source:
    """The innermost of these files and lines, given outermost first, that is not a library's."""
    own = [frame for frame in frames if not frame[0].startswith(_LIBRARIES) and not frame[0].endswith("contextlib.py")]
    return Source(*(own or frames)[-1])


def _users_line(error: Exception) -> Source:
    return users_line([(frame.filename, frame.lineno or 0) for frame in traceback.extract_tb(error.__traceback__)])


@contextmanager
def running(on_cpu: bool = False) -> Iterator[None]:
    """The setting for ppl's own compiled code, which keeps its evidence of AD and so need not be traced again."""
    with trace_epoch(0), failures.reported():
        if on_cpu and jax.default_backend() != "cpu":
            with jax.default_device(jax.devices("cpu")[0]):
                yield
        else:
            yield


class Recording:
    """A traced function. The data it closed over are arguments of the compiled code, not embedded constants.

    `on_cpu` keeps it off JAX's accelerator: beside a kernel, only the parameters need cross to the GPU.
    """

    def __init__(self, function: Callable[..., Any], *examples: Any, on_cpu: bool = False) -> None:
        with running(), explained():
            closed, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
        jaxpr, structure = closed.jaxpr, jax.tree.structure(shapes)
        self.jaxpr, self.on_cpu, self._closed_over = jaxpr, on_cpu, list(closed.consts)

        def apply(constants: list[Any], *arguments: Any) -> Any:
            return jax.tree.unflatten(structure, jax.core.eval_jaxpr(jaxpr, constants, *jax.tree.leaves(arguments)))

        self.apply, self._compiled = apply, jax.jit(apply)

    @cached_property
    def constants(self) -> list[Any]:
        def placed(constant: Any) -> Any:
            elsewhere = self.on_cpu and any(d.platform != "cpu" for d in getattr(constant, "devices", tuple)())
            return jax.device_put(np.asarray(constant) if elsewhere else constant)

        with running(self.on_cpu), jax.ensure_compile_time_eval():
            self._closed_over = [c if is_traced(c) else placed(c) for c in self._closed_over]
        return self._closed_over

    def inline(self, *arguments: Any) -> Any:
        """Replay as part of the caller's trace."""
        return self.apply(self.constants, *arguments)

    def __call__(self, *arguments: Any) -> Any:
        with running(self.on_cpu):
            return jax.block_until_ready(self._compiled(self.constants, *arguments))

    def same_as(self, other: "Recording") -> bool:
        pairs = zip(self._closed_over, other._closed_over, strict=True)
        return str(self.jaxpr) == str(other.jaxpr) and all(_same(a, b) for a, b in pairs)


def _same(a: Any, b: Any) -> bool:
    if is_traced(a, b) or jax.dtypes.issubdtype(a.dtype, jax.dtypes.prng_key):
        return a is b
    return np.array_equal(a, b) or np.array_equal(a, b, equal_nan=True)
