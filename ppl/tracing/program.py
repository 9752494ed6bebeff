"""A recorded function without its data or its numbers, so that one compilation serves all that are like it."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import cache, cached_property, partial, reduce
from inspect import isfunction
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Primitive
from jax.typing import ArrayLike

from ppl.tracing import unrolled
from ppl.tracing.padding import Padding, Shape
from ppl.tracing.steps import Block, Interchangeable, Step, Steps, bound, comparable

_MANY = 4  # indexes for each entry of a table
_SMALL = 1 << 14  # entries
_MOST_EMBEDDED = 1024  # entries; libraries' own tables are smaller
_AS_A_SUM = dict.fromkeys(("dot_general", "scatter-add"), "reduce_sum")

Values = dict[int, ArrayLike]  # by number


class Constants(NamedTuple):
    """What a program takes besides the function's own arguments."""

    numbers: ArrayLike  # the true lengths of padded axes, and then the real scalars
    arrays: list[ArrayLike]


class Program:
    """Two with the same `key` do the same to the same constants and arguments."""

    def __init__(self, steps: Steps, pads_outputs: bool) -> None:
        self._steps, self._padding = steps, Padding(steps, pads_outputs)
        types, shapes = steps.types, self._padding.shapes
        # XLA turns a known power into products or a root.
        written = steps.written | {step.operands[1] for step in steps.steps if step.equation.primitive.name == "pow"}
        self._numbers: list[int] = []
        self._arrays: list[int] = []
        self._literals: Values = {}
        for number, value in steps.constants.items():
            if shapes[number] or not isinstance(types[number].dtype, np.dtype):
                self._arrays.append(number)
            elif types[number].dtype == np.float64 and number not in written:
                self._numbers.append(number)
            else:
                self._literals[number] = np.asarray(value, types[number].dtype)
        self.key: Hashable = (
            tuple((number, shape, getattr(types[number], "dtype", None)) for number, shape in shapes.items()),
            *map(tuple, (steps.inputs, self._numbers, self._arrays, steps.outputs, self._padding.masks.items())),
            tuple((number, np.asarray(value).tobytes()) for number, value in self._literals.items()),
            tuple((step.wiring, comparable(self._padded_params(step))) for step in steps.steps),
        )

    @cached_property
    def largest_array(self) -> int:
        """In entries, of those that it makes or returns, and that `vmap` may make once per draw."""
        return _largest(self._steps, self._padding.shapes)

    @property
    def is_small(self) -> bool:
        """Whether calling it, or handing an operation to another thread, may cost more than its arithmetic."""
        return self.largest_array <= _SMALL

    @cached_property
    def is_shareable(self) -> bool:
        """False if its compiled code would keep the user's data alive."""
        return not _embeds_data(self._steps)

    def constants(self) -> Constants:
        """Padding repeats the last row, so that an index stays in range."""
        constants, (true, shapes) = self._steps.constants, (self._padding.true_shapes, self._padding.shapes)

        def padded(number: int) -> ArrayLike:
            if shapes[number] == true[number]:
                return constants[number]
            amounts = [(0, extra) for extra in np.subtract(shapes[number], true[number])]
            return np.pad(np.asarray(constants[number]), amounts, "edge")

        numbers = [*self._padding.lengths, *(np.asarray(constants[number]) for number in self._numbers)]
        return Constants(np.array(numbers, float), list(map(padded, self._arrays)))

    def apply(self, constants: Constants, arguments: Sequence[ArrayLike]) -> list[ArrayLike]:
        """The outputs are padded, until `trimmed`."""
        numbers, count = jnp.unstack(constants.numbers), len(self._padding.lengths)
        values = self._literals | dict(zip(self._steps.inputs, arguments, strict=True))
        values.update(zip(self._numbers, numbers[count:], strict=True))
        values.update(zip(self._arrays, constants.arrays, strict=True))
        return self._run(self._steps.whole, values, numbers[:count])

    def trimmed(self, outputs: Sequence[jax.Array]) -> list[jax.Array | np.ndarray]:
        """They may have gained leading axes."""

        def cut(output: jax.Array, number: int) -> jax.Array | np.ndarray:
            if (true := self._padding.true_shapes[number]) == self._padding.shapes[number]:
                return output
            return np.asarray(output)[tuple(map(slice, output.shape[: output.ndim - len(true)] + true))]

        return list(map(cut, outputs, self._steps.outputs))

    @cached_property
    def _masked_uses(self) -> Counter[int]:
        steps, masks = (step for step in self._steps.steps if not step.loop), self._padding.masks
        return Counter(step.operands[place] for step in steps for place, _ in masks.get(step.results, ()))

    def _run(self, block: Block, values: Values, lengths: Sequence[jax.Array]) -> list[ArrayLike]:
        @cache
        def masked(number: int, axes: tuple[tuple[int, int], ...], operation: str) -> jax.Array:
            value = _masked(values[number], axes, lengths, operation)
            # A slope goes to several sums, and XLA would compute it for each.
            return jax.lax.optimization_barrier(value) if self._masked_uses[number] > 1 else value

        for step in block.steps:
            operands, primitive = [values[number] for number in step.operands], step.equation.primitive
            if step.loop:
                made: Any = self._looped(step, operands, values, lengths)
            else:
                for place, axes in self._padding.masks.get(step.results, ()):
                    operands[place] = masked(step.operands[place], axes, _AS_A_SUM.get(primitive.name, primitive.name))
                with step.equation.ctx.manager:
                    made = _bound(primitive, operands, self._padded_params(step))
            values.update(zip(step.results, made if primitive.multiple_results else [made], strict=True))
        return [values[number] for number in block.outputs]

    def _looped(
        self, step: Step, first: list[ArrayLike], values: Values, lengths: Sequence[jax.Array]
    ) -> list[ArrayLike]:
        def at(block: Block, state: list[ArrayLike]) -> list[ArrayLike]:
            return self._run(block, values | dict(zip(step.results, state, strict=True)), lengths)

        def goes_on(state: list[ArrayLike]) -> jax.Array:
            flags = jnp.asarray(at(step.loop[0], state)[0])
            for _, axes in self._padding.masks.get(step.results, ()):
                flags = _masked(flags, axes, lengths, "reduce_or")
            return flags

        def advanced(state: list[ArrayLike]) -> list[ArrayLike]:
            pairs = zip(at(step.loop[1], state), state, strict=True)
            if not self._padding.true_shapes[step.loop[0].outputs[0]]:
                return [new for new, _ in pairs]
            flags = goes_on(state)  # an entry that has finished keeps its state
            spread = partial(jax.lax.broadcast_in_dim, flags, broadcast_dimensions=range(flags.ndim))
            return [jax.lax.select(spread(np.shape(old)), new, old) for new, old in pairs]

        return jax.lax.while_loop(lambda state: goes_on(state).any(), advanced, first)

    def _padded_params(self, step: Step) -> dict[str, object]:
        params: dict[str, Any] = step.params
        for number in step.results[:1]:
            if (shape := self._padding.shapes[number]) != (true := self._padding.true_shapes[number]):
                params |= {name: shape for name in ("shape", "new_sizes") if name in params}
                if "limit_indices" in params:
                    params["limit_indices"] = tuple((np.add(params["limit_indices"], shape) - true).tolist())
        return params


def _bound(primitive: Primitive, operands: list[ArrayLike], params: dict[str, Any]) -> Any:
    if (result := unrolled.in_place_of(primitive.name, operands, params)) is not None:
        return result
    if primitive.name == "gather" and np.size(operands[1]) >= _MANY * np.size(operands[0]):
        operands = [jax.lax.optimization_barrier(operands[0]), *operands[1:]]  # or XLA computes an entry for each row
    return bound(primitive, operands, params)


def _masked(
    value: ArrayLike, axes: Sequence[tuple[int, int]], lengths: Sequence[jax.Array], operation: str
) -> jax.Array:
    """With the padding of these axes set to what the operation ignores."""
    shape, dtype = np.shape(value), jnp.result_type(value)
    lowest: float = 0 if dtype == np.bool_ else -np.inf
    lowest, highest = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (lowest, np.inf)
    neutral = {"reduce_prod": 1, "reduce_and": -1, "reduce_max": lowest, "reduce_min": highest}.get(operation, 0)
    is_row = (jax.lax.broadcasted_iota(np.int32, shape, axis) < lengths[at].astype(np.int32) for axis, at in axes)
    return jax.lax.select(reduce(jnp.logical_and, is_row), value, jax.lax.full(shape, np.array(neutral).astype(dtype)))


def _bodies(steps: Steps) -> Iterator[Steps]:
    """Of `scan`, `cond` and the like, which are compiled as they are."""
    for value in jax.tree.leaves([step.params for step in steps.steps]):
        if isinstance(value, Jaxpr | ClosedJaxpr):
            yield Steps.of(value)


def _embeds_data(steps: Steps, is_inner: bool = False) -> bool:
    for step in steps.steps:
        params = step.equation.params
        callback = getattr(params.get("callback"), "callback_func", params.get("callback"))
        if callback is not None and not (isfunction(callback) and callback.__qualname__ == callback.__name__):
            return True  # any but a function of a module may close over data, and be new at each run
        if is_inner and any(isinstance(value, Interchangeable) for value in params.values()):
            return True
    if is_inner and sum(map(np.size, steps.constants.values())) > _MOST_EMBEDDED:
        return True
    return any(_embeds_data(body, is_inner=True) for body in _bodies(steps))


def _largest(steps: Steps, shapes: dict[int, Shape]) -> int:
    made = [*steps.outputs, *(number for step in steps.steps for number in step.results)]
    own = (shapes.get(number, getattr(steps.types[number], "shape", ())) for number in made)
    inner = (_largest(body, {}) for body in _bodies(steps))
    return max([*map(math.prod, own), *inner], default=0)
