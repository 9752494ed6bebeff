"""Record a function once, and replay it: inside another trace, or as a program from the process's cache."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from ppl.data.array import is_traced
from ppl.tracing import cache, failures
from ppl.tracing.explaining import explained
from ppl.tracing.process import require_unforked
from ppl.tracing.program import Constants, Program
from ppl.tracing.steps import Steps

Function = Callable[..., Any]  # of trees of arrays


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
    """A traced function. The data and the numbers that it closed over are arguments of the compiled code.

    `on_cpu` keeps it off JAX's accelerator: beside a kernel, only the parameters need cross to the GPU.
    `pads_outputs` must be False if code that runs it `within` a loop computes with its results.
    """

    def __init__(self, function: Function, *examples: object, on_cpu: bool = False, pads_outputs: bool = True) -> None:
        with running(), explained():
            closed, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
        self.jaxpr, self.on_cpu, self._pads_outputs = closed.jaxpr, on_cpu, pads_outputs
        self._examples = jax.tree.unflatten(
            jax.tree.structure(examples), [jax.ShapeDtypeStruct(one.shape, one.dtype) for one in closed.in_avals]
        )
        self._closed_over, self._holds_tracers = self._placed(closed.consts), is_traced(*closed.consts)
        self._choose(jax.tree.unflatten(jax.tree.structure(shapes), range(len(closed.out_avals))))

    def _choose(self, outputs: object) -> None:
        """`outputs` is a tree of the places of the jaxpr's outputs."""
        self._kept, self._structure = jax.tree.flatten(outputs)
        self._compiled: dict[Hashable, Function] = {}
        self._entries: dict[Hashable, cache.Entry] = {}

    def part(self, choose: Function) -> "Recording":
        """Of `choose(result)`, which may only select and rearrange. What the rest needs is never compiled."""
        copied = copy(self)
        for name in ("program", "_constants", "_jitted"):
            vars(copied).pop(name, None)
        copied._choose(choose(jax.tree.unflatten(self._structure, self._kept)))
        return copied

    def inline(self, *arguments: object) -> Any:
        """Replay as part of the caller's trace."""
        return self._replay(self._closed_over, *arguments)

    def __call__(self, *arguments: object) -> Any:
        if is_traced(*jax.tree.leaves(arguments)):  # under the user's own jit or grad
            return self._through_jit(_alone, *arguments)
        arguments = jax.tree.map(_as_recorded, arguments, self._examples)
        return self.trimmed(self.within(_alone, *self._examples)(*arguments))

    def within(self, outer: Function, *examples: object, variant: Hashable = None) -> Function:
        """`outer(function, *arguments)`, compiled. It must depend on nothing else, since it is seldom traced.

        One recording is given examples of one type for each `outer` and `variant`.
        """
        config = jax.config
        if self._holds_tracers or config.jax_disable_jit or config.jax_debug_nans or config.jax_debug_infs:
            return partial(self._through_jit, outer)
        if (outer, variant) not in self._compiled:
            program, structure, constants = self.program, self._structure, self._constants

            def function(constants: Constants, *arguments: object) -> object:
                return jax.tree.unflatten(structure, program.apply(constants, jax.tree.leaves(arguments)))

            def whole(constants: Constants, *arguments: object) -> object:
                return outer(partial(function, constants), *arguments)

            whole.__name__ = outer.__name__.strip("_")
            with running(self.on_cpu):
                if program.is_shareable:
                    entry = cache.shared_entry((outer, program.key, structure), constants, *examples)
                else:
                    entry = self._entries.setdefault((outer, variant), cache.Entry(on_disk=False))
                compiled = entry.compiled(whole, constants, *examples, is_small=program.is_small)
            self._compiled[outer, variant] = partial(_run, compiled, constants)
        return self._compiled[outer, variant]

    def trimmed(self, result: object) -> Any:
        """What `within` gave of this function's result, without any padding."""
        return jax.tree.unflatten(self._structure, self.program.trimmed(jax.tree.leaves(result)))

    @cached_property
    def program(self) -> Program:
        return Program(Steps(self.jaxpr, self._closed_over, self._kept), self._pads_outputs)

    @cached_property
    def _constants(self) -> Constants:
        numbers, arrays = self.program.constants()
        numbers, *arrays = self._placed([numbers, *arrays])
        return Constants(numbers, arrays)

    def _through_jit(self, outer: Function, *arguments: object) -> Any:
        """As it was recorded, for JAX's transformations and its aids to debugging."""
        with running(self.on_cpu):
            return self._jitted(outer, self._closed_over, *arguments)

    @cached_property
    def _jitted(self) -> Function:
        def replayed(outer: Function, constants: list[ArrayLike], *arguments: object) -> object:
            return outer(partial(self._replay, constants), *arguments)

        return jax.jit(replayed, static_argnums=0)

    def _replay(self, constants: list[ArrayLike], *arguments: object) -> Any:
        outputs = jax.core.eval_jaxpr(self.jaxpr, constants, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(self._structure, [outputs[i] for i in self._kept])

    def _placed(self, constants: list[ArrayLike]) -> list[ArrayLike]:
        """On the device, where every recording that is made from this one shares them."""

        def placed(constant: ArrayLike) -> ArrayLike:
            if not isinstance(constant, jax.Array):
                return jax.device_put(constant)
            is_elsewhere = (
                self.on_cpu and not is_traced(constant) and any(d.platform != "cpu" for d in constant.devices())
            )
            return jax.device_put(np.asarray(constant)) if is_elsewhere else constant

        with running(self.on_cpu), jax.ensure_compile_time_eval():
            return list(map(placed, constants))


def _as_recorded(argument: ArrayLike, example: jax.ShapeDtypeStruct) -> ArrayLike:
    """An optimiser's state may change its types after the first step."""
    return argument if jax.typeof(argument).dtype == example.dtype else np.asarray(argument, example.dtype)


def _alone(function: Function, *arguments: object) -> object:
    return function(*arguments)


def _run(compiled: Function, *arguments: object) -> object:
    require_unforked()
    with failures.reported():
        return jax.block_until_ready(compiled(*arguments))


# Part of the key of every `jax.jit` cache. A new value per check makes the user's jitted functions trace
# again, so that one which ran before cannot hide its derivatives.
trace_epoch = jax.make_user_context(0)
