"""Record a function once and replay it, and explain what cannot be recorded."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from ppl.data.array import is_traced
from ppl.tracing import failures
from ppl.tracing.explaining import explained
from ppl.tracing.freshness import epoch
from ppl.tracing.process import require_unforked


@contextmanager
def running(on_cpu: bool = False) -> Iterator[None]:
    """The setting for ppl's own compiled code, which keeps its evidence of AD and so need not be traced again."""
    require_unforked()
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
        self._epoch, self._inner_constants = epoch(), list(map(deepcopy, _inner_constants(jaxpr)))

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
        if self._epoch != other._epoch or str(self.jaxpr) != str(other.jaxpr):
            return False
        ours, theirs = ([*each._closed_over, *each._inner_constants] for each in (self, other))
        return len(ours) == len(theirs) and all(map(_same, ours, theirs))


def _inner_constants(jaxpr: Any) -> Iterator[Any]:
    """The arrays that a nested `jit`, `scan` or `cond` closed over, which a jaxpr's text leaves out."""
    for equation in jaxpr.eqns:
        yield from (atom.val for atom in equation.invars if isinstance(atom, Literal) and np.ndim(atom.val))
        for param in equation.params.values():
            for inner in param if isinstance(param, tuple) else (param,):
                if isinstance(inner, Jaxpr | ClosedJaxpr):
                    yield from getattr(inner, "consts", ())
                    yield from _inner_constants(inner)


def _same(a: Any, b: Any) -> bool:
    if is_traced(a, b) or jax.dtypes.issubdtype(a.dtype, jax.dtypes.prng_key):
        return a is b
    return np.array_equal(a, b) or np.array_equal(a, b, equal_nan=True)


# Part of the key of every `jax.jit` cache. A new value per check makes the user's jitted functions trace
# again, so that one which ran before cannot hide its derivatives.
trace_epoch = jax.make_user_context(0)
