"""Lengthen the axes that only data have, such as the rows, so that data of about the same size compile alike.

Each operation labels its axes as `einsum` would. Axes that share a label anywhere are padded together, unless one of
them belongs to an input or meets an operation that is not known here. The padding may come to hold anything: it is
masked wherever an operation sums along its axis, and nothing else reads it.
"""

import math
from bisect import bisect_left
from collections.abc import Hashable, Sequence
from itertools import count
from typing import NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from ppl.data.array import is_traced
from ppl.tracing.steps import Step, Steps

# None is a round number, around which users' sizes gather. Beyond the last, masks would cost more than compiling.
_SIZES = (70, 140, 280, 560, 1120, 1680, 2240, 3360, 4480, 5600, 6720, 7840, 8960, 11_200)
_MOST = _SIZES[-1]
SHORTEST = 7  # a shorter axis is more likely to belong to a small matrix than to the data
_FREE_ENTRIES, _MOST_ENTRIES = 1120, 1 << 22  # between these, padding may double an array at most

ELEMENTWISE = frozenset(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil clamp
    convert_element_type copy cos cosh digamma div eq erf erf_inv erfc exp exp2 expm1 floor ge gt igamma igamma_grad_a
    igammac integer_pow is_finite le lgamma log log1p logistic lt max min mul ne neg nextafter not one_minus_square or
    polygamma pow regularized_incomplete_beta rem round rsqrt select_n shift_left shift_right_arithmetic
    shift_right_logical sign sin sinh sqrt square stage stop_gradient sub tan tanh xor""".split()  # noqa: SIM905
)
_ALONG_ONE_AXIS = ("concatenate", "split", "cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp")
_SUMS = ("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_and", "reduce_or")

Shape = tuple[int, ...]
Axis = tuple[int, int]  # the number of a value, and which of its axes
_KEPT: Axis = (-1, -1)  # the root of all those that stay as they are
Labels = Sequence[Hashable | None]  # one for each axis. None keeps it as it is.


class Mask(NamedTuple):
    place: int  # among the step's operands, or -1 for the result of a loop's test
    axes: tuple[tuple[int, int], ...]  # each with the place of its true length in `Padding.lengths`


class _AxisLabels(NamedTuple):
    operands: Sequence[Labels]
    results: Sequence[Labels]
    summed: Sequence[int] = ()  # the operands that are summed along each axis which the result lacks


def padded_size(size: int) -> int:
    return _SIZES[bisect_left(_SIZES, size)] if size <= _MOST else size


class Padding:
    """`masks` has those of each step that needs any, by its results. `lengths` are the masked axes' true ones."""

    def __init__(self, steps: Steps, pads_outputs: bool) -> None:
        self.true_shapes: list[Shape] = [getattr(one, "shape", ()) for one in steps.types]
        self._parents: dict[Axis, Axis] = {}
        long = {number for number, shape in enumerate(self.true_shapes) if max(shape, default=0) >= SHORTEST}
        sums = []
        for step in steps.steps:
            if not long.isdisjoint(step.operands + step.results):
                sums.append((step, self._join_axes(step, steps)))
        keys = [number for number, value in steps.constants.items() if not _holds_numbers(value)]
        for number in [*steps.inputs, *keys, *(() if pads_outputs else steps.outputs)]:
            self._join_all(number, [None] * len(self.true_shapes[number]), {})
        used = [*steps.inputs, *steps.constants, *(number for step in steps.steps for number in step.results)]
        for number in filter(long.__contains__, used):
            self._bound_waste(number)
        self.shapes = {number: self._padded(number) if number in long else self.true_shapes[number] for number in used}
        places: dict[Axis, int] = {}
        self.masks: dict[tuple[int, ...], tuple[Mask, ...]] = {}
        for step, summed in sums:
            for operand, axes in summed.items():
                number = step.loop[0].outputs[0] if step.loop else step.operands[operand]
                roots = [(axis, root) for axis in axes if (root := self._root((number, axis))) != _KEPT]
                if own := tuple((axis, places.setdefault(root, len(places))) for axis, root in roots):
                    self.masks[step.results] = (*self.masks.get(step.results, ()), Mask(operand, own))
        self.lengths = [self.true_shapes[number][axis] for number, axis in places]

    def _root(self, axis: Axis) -> Axis:
        if self.true_shapes[axis[0]][axis[1]] < SHORTEST:
            return _KEPT
        root = axis
        while root in self._parents:
            root = self._parents[root]
        if root != axis:
            self._parents[axis] = root
        return root

    def _join(self, axis: Axis, other: Axis) -> None:
        first, second = sorted([self._root(axis), other if other == _KEPT else self._root(other)])
        if first != second:
            self._parents[second] = first

    def _join_all(self, number: int, labels: Labels, seen: dict[Hashable, Axis]) -> None:
        for axis, (label, size) in enumerate(zip(labels, self.true_shapes[number], strict=True)):
            if size >= SHORTEST:
                self._join((number, axis), _KEPT if label is None else seen.setdefault(label, (number, axis)))

    def _join_axes(self, step: Step, steps: Steps) -> dict[int, list[int]]:
        """Returns the axes of each operand along which the step sums."""
        if step.loop:
            (goes_on,), body = step.loop[0].outputs, step.loop[1]  # under vmap, one flag for each leading index
            for states in zip(step.operands, step.results, body.outputs, strict=True):
                seen: dict[Hashable, Axis] = {}
                for number in (goes_on, *states):
                    self._join_all(number, range(len(self.true_shapes[number])), seen)
            return {-1: list(range(len(self.true_shapes[goes_on])))}
        labelled, seen = _labelled(step, steps), {}
        for number, labels in zip(step.operands + step.results, [*labelled.operands, *labelled.results], strict=True):
            self._join_all(number, labels, seen)
        return {
            operand: [axis for axis, label in enumerate(labelled.operands[operand]) if label not in labelled.results[0]]
            for operand in labelled.summed
        }

    def _padded(self, number: int) -> Shape:
        sizes = enumerate(self.true_shapes[number])
        return tuple(size if self._root((number, axis)) == _KEPT else padded_size(size) for axis, size in sizes)

    def _bound_waste(self, number: int) -> None:
        """The shortest axes are the least likely to be rows."""
        shape = self.true_shapes[number]
        most = min(max(2 * math.prod(shape), _FREE_ENTRIES), _MOST_ENTRIES)
        for axis in sorted(range(len(shape)), key=shape.__getitem__):
            if shape[axis] > _MOST or math.prod(self._padded(number)) > most:
                self._join((number, axis), _KEPT)


def _holds_numbers(constant: object) -> bool:
    return not is_traced(constant) and isinstance(getattr(constant, "dtype", np.dtype(float)), np.dtype)


def _is_finite(constant: ArrayLike | None) -> bool:
    is_small = constant is not None and _holds_numbers(constant) and np.size(constant) <= _MOST_ENTRIES
    return is_small and bool(np.isfinite(np.asarray(constant)).all())


def _labelled(step: Step, steps: Steps) -> _AxisLabels:
    name, params = step.equation.primitive.name, step.equation.params
    ins, outs = ([getattr(steps.types[n], "shape", ()) for n in numbers] for numbers in (step.operands, step.results))

    def own(shapes: list[Shape], kept: Sequence[int] = ()) -> list[Labels]:
        return [[None if axis in kept else axis for axis in range(len(shape))] for shape in shapes]

    def alike(kept: Sequence[int] = ()) -> _AxisLabels:
        return _AxisLabels(own(ins, kept), own(outs, kept))

    def without(axes: Sequence[int], shape: Shape) -> list[int]:
        return [axis for axis in range(len(shape)) if axis not in axes]

    if name in ELEMENTWISE or name == "iota" or (name == "bitcast_convert_type" and ins == outs):
        return alike()
    if name in _ALONG_ONE_AXIS:
        return alike([params["dimension" if name == "concatenate" else "axis"]])
    if name == "slice":
        return alike([axis for axis, size in enumerate(ins[0]) if outs[0][axis] != size])
    if name == "pad":
        return alike([axis for axis, amounts in enumerate(params["padding_config"]) if any(amounts)])
    if name == "broadcast_in_dim" and len(ins) == 1:
        return _AxisLabels([params["broadcast_dimensions"]], own(outs))
    if name == "transpose":
        return _AxisLabels(own(ins), [params["permutation"]])
    is_reshape = name in ("reshape", "squeeze") and len(ins) == 1 and not (name == "reshape" and params["dimensions"])
    if is_reshape and [size for size in ins[0] if size != 1] == [size for size in outs[0] if size != 1]:
        before, after = (np.cumsum(np.not_equal(shape, 1)).tolist() for shape in (ins[0], outs[0]))
        return _AxisLabels([before], [after])
    if name == "stack":
        return _AxisLabels([without([params["axis"]], outs[0])] * len(ins), own(outs, [params["axis"]]))
    if name == "unstack":
        return _AxisLabels(own(ins, [params["axis"]]), [without([params["axis"]], ins[0])] * len(outs))
    if name in _SUMS:
        return _AxisLabels(own(ins), [without(params["axes"], ins[0])], [0])
    if name in ("argmax", "argmin"):
        return _AxisLabels(own(ins, params["axes"]), [without(params["axes"], ins[0])])
    is_by_index = name == "random_bits" and not ins[0] and jax.config.jax_threefry_partitionable
    if is_by_index and str(steps.types[step.operands[0]].dtype) == "key<fry>":
        return alike(range(1, len(outs[0])))  # an entry's bits depend on its flat index, which the first axis keeps
    if name == "dot_general":
        (summed, summed_right), (batch, batch_right) = params["dimension_numbers"]
        shared = dict(zip([*summed_right, *batch_right], [*summed, *batch], strict=True))
        right = [shared.get(axis, len(ins[0]) + axis) for axis in range(len(ins[1]))]
        result = [*batch, *without([*summed, *batch], ins[0]), *(right[axis] for axis in without([*shared], ins[1]))]
        # Zeros in one factor do if the other is finite, which saves a masked copy of x at every gradient.
        others = (1 - place for place, number in enumerate(step.operands) if _is_finite(steps.constants.get(number)))
        return _AxisLabels([range(len(ins[0])), right], [result], list(others)[:1] or [0, 1])
    if name == "gather" or (name == "scatter-add" and not params["unique_indices"]):  # the padding's would repeat
        return _indexed(step, steps, ins[0], ins[1], outs[0] if name == "gather" else ins[2])
    return alike(range(max(map(len, ins + outs), default=0)))


def _indexed(step: Step, steps: Steps, table: Shape, index: Shape, entries: Shape) -> _AxisLabels:
    """A gather, or its transpose. The table may grow too, if the indexes are data and need no clamping."""
    windows, collapsed, indexed, table_batch, index_batch = step.equation.params["dimension_numbers"]
    of_table: list[Hashable | None] = [None] * len(table)
    if (codes := steps.constants.get(step.operands[1])) is not None and _holds_numbers(codes):
        for column, axis in enumerate(indexed):
            if axis in collapsed and table[axis] <= _MOST and math.prod(index) <= _MOST_ENTRIES:
                own = np.asarray(codes)[..., column]
                of_table[axis] = ("table", axis) if np.all((own >= 0) & (own < table[axis])) else None
    for axis, label in zip(table_batch, index_batch, strict=True):
        of_table[axis] = label
    of_index, labels = [*range(len(index) - 1), None], count()
    of_entries = [None if axis in windows else next(labels) for axis in range(len(entries))]
    if step.equation.primitive.name == "gather":
        return _AxisLabels([of_table, of_index], [of_entries])
    return _AxisLabels([of_table, of_index, of_entries], [of_table], [2])
