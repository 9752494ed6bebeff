"""Find indexes that are out of range. JAX clamps or drops them, so groups numbered from 1 would give a wrong fit.

The part of a trace that data alone decide is run, loops and branches included, and only as far as an index needs it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial, reduce
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.core import Trace, set_current_trace, take_current_trace
from jax.extend import source_info_util
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Primitive, Var
from jax.typing import ArrayLike

from ppl.data.array import array_module, is_traced
from ppl.errors import DataError
from ppl.messages.wording import row_number
from ppl.tracing.constants import unfolded
from ppl.tracing.folding import folding
from ppl.tracing.gathers import is_take
from ppl.tracing.spelling import MARK, Spelling
from ppl.tracing.steps import CALLS

_CALLS = (*CALLS, "remat2")
_INDEXING = ("gather", "scatter", "dynamic_slice")
_ARRANGING = ("broadcast_in_dim", "concatenate", "convert_element_type", "reshape", "squeeze")
_NO_FAULT = np.array([-1, 0, -1])  # a fault is the number of its use, the index, and its row or -1

Lazy = Callable[[], Any]


class _Known(NamedTuple):
    """A value that data alone decide."""

    get: Lazy
    is_data: Callable[[], bool]  # it comes from a vector of data, and not only from literals and a loop's counter
    as_written: Lazy | None = None  # of an index: before JAX counted its negative entries from the end


class _Use(NamedTuple):
    """One axis, indexed on one line."""

    spelling: Spelling
    size: int
    is_as_written: bool


Values = Sequence[_Known | None]
Found = tuple[Values, list[Lazy]]  # outputs, and checks that each give a fault


def require_in_range(traced: ClosedJaxpr, arguments: Values | None = None) -> None:
    """Check every index in a traced model that data alone decide."""
    walker = _Walker()
    with folding():
        _, checks = walker.walk(traced, arguments or [None] * len(traced.jaxpr.invars))
        number, index, row = map(int, _first(checks))
    if number < 0:
        return
    spelling, size, is_as_written = walker.uses[number]
    if index < 0 and not is_as_written and not spelling.called.startswith("segment_"):
        index -= size
    index += MARK * (-2 * MARK < index < -MARK)
    advice = (
        "A code of -1 marks a missing label, and JAX would give it the last entry: drop those rows, or pass the "
        "Categorical itself. To count from the end on purpose, write index % length."
        if index < 0
        else "If yours start at 1, subtract 1; for a new group, take the site's shape from the data and predict with "
        'new_levels="sample". To stray on purpose, give JAX a mode=.'
    )
    raise DataError(
        f"The index {index}{f' at row {row_number(row)}' if row >= 0 else ''} is out of range for an array of length "
        f"{size}. Indexes run from 0 to {size - 1}. {advice}\n  {spelling.line}"
    )


class _Walker:
    """Walking computes nothing: it says which values are known, and returns the means to compute them."""

    def __init__(self) -> None:
        self.uses: list[_Use] = []

    def walk(self, closed: ClosedJaxpr | Jaxpr, arguments: Values) -> Found:
        jaxpr, constants = getattr(closed, "jaxpr", closed), map(_constant, getattr(closed, "consts", ()))
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))
        made_by, checks = {var: equation for equation in jaxpr.eqns for var in equation.outvars}, []

        def read(atom: Var | Literal) -> _Known | None:
            return _constant(atom.val) if isinstance(atom, Literal) else known.get(atom)

        def bound(atom: Any, is_upper: bool) -> Any:
            """Of the number of a branch. In `(i < n) & (scale > 1)`, data alone may rule one out."""
            if value := read(atom):
                return value.get()
            source: Any = made_by.get(atom)
            is_logic = source and source.primitive.name in ("and", "or", "convert_element_type")
            if source and is_logic and source.invars[0].aval.dtype == bool:
                return source.primitive.bind(*(bound(one, is_upper) for one in source.invars), **source.params)
            return np.full(atom.aval.shape, is_upper * np.iinfo(np.int32).max).astype(atom.aval.dtype)

        for equation in jaxpr.eqns:
            inputs, name, params = list(map(read, equation.invars)), equation.primitive.name, equation.params
            if name == "scan":
                outputs, own = self._scan(equation, inputs)
            elif name == "while":
                outputs, own = self._while(equation, inputs)
            elif name == "cond":
                outputs, own = self._cond(equation, inputs, partial(bound, equation.invars[0]))
            elif is_take(equation):
                outputs, own = _folded(equation, inputs), self._take(equation, inputs)
            elif name in _CALLS:
                outputs, own = self.walk(params.get("jaxpr") or params["call_jaxpr"], inputs)
            else:
                outputs, own = _folded(equation, inputs), self._indexing(equation, inputs)
            known.update(zip(equation.outvars, outputs, strict=False))
            checks += own
        return list(map(read, jaxpr.outvars)), checks

    def _indexing(self, equation: Any, inputs: Values) -> list[Lazy]:
        name, params = equation.primitive.name, equation.params
        if not name.startswith(_INDEXING) or not any(inputs[1:]):
            return []
        spelling, checks = Spelling.of(equation), []
        if name == "dynamic_slice":
            places = [(start, axis, ...) for axis, start in enumerate(inputs[1:]) if params["slice_sizes"][axis] == 1]
        else:
            numbers = params["dimension_numbers"]
            axes = numbers.start_index_map if name == "gather" else numbers.scatter_dims_to_operand_dims
            places = [(inputs[1], axis, (..., column)) for column, axis in enumerate(axes)]  # type: ignore[misc]
        is_direct = spelling.called.startswith((*_INDEXING, "_IndexUpdateRef."))
        is_promised = is_direct and str(params.get("mode")).endswith("PROMISE_IN_BOUNDS")
        for index, axis, part in places if spelling.must_be_in_range or is_promised else ():
            if index:
                as_written = index.as_written if spelling.is_users and not all(inputs) else None
                use = _Use(spelling, equation.invars[0].aval.shape[axis], bool(as_written))
                checks.append(self._check(use, as_written or index.get, part))
        return checks

    def _take(self, equation: JaxprEqn, inputs: Values) -> list[Lazy]:
        """By default it gives NaN. Libraries count on that, for outcomes that are masked."""
        gathers = [inner for inner in equation.params["jaxpr"].jaxpr.eqns if inner.primitive.name == "gather"]
        if not (index := inputs[1]) or not gathers or not np.isnan(gathers[0].params["fill_value"] or 0):
            return []
        axes, spelling = gathers[0].params["dimension_numbers"].start_index_map, Spelling.of(equation)
        if len(axes) != 1 or not spelling.is_users or spelling.names_mode:
            return []
        size = gathers[0].invars[0].aval.shape[axes[0]]

        def indexes() -> ArrayLike:
            return index.get() + size * (index.get() < 0) * np.int64(bool(inputs[0]) or not index.is_data())

        return [self._check(_Use(spelling, size, True), indexes, ...)]

    def _check(self, use: _Use, get: Lazy, part: Any) -> Lazy:
        number = len(self.uses)
        self.uses.append(use)

        def fault() -> ArrayLike:
            xp = array_module(indexes := get())
            if not (indexes := xp.asarray(indexes)[part]).size:
                return _NO_FAULT
            is_bad = ((indexes < 0) | (indexes.astype(int) >= use.size)).ravel()
            row = is_bad.argmax() // (indexes.size // len(indexes)) if indexes.ndim else -1
            return xp.where(is_bad.any(), xp.array([number, indexes.ravel()[is_bad.argmax()], row], int), _NO_FAULT)

        return fault

    def _cond(self, equation: JaxprEqn, inputs: Values, bound: Callable[[bool], Any]) -> Found:
        """A branch counts unless the data rule it out."""
        branches = [self.walk(branch, inputs[1:]) for branch in equation.params["branches"]]

        def fault(number: int) -> ArrayLike:
            is_possible = (bound(False) <= number) & (number <= bound(True))
            return jnp.where(is_possible, _first(branches[number][1]), _NO_FAULT)

        by_output = zip(*(outputs for outputs, _ in branches), strict=True)
        outputs = [_derived(jax.lax.select_n, [inputs[0], *cases]) for cases in by_output]
        return outputs, [partial(fault, number) for number, (_, checks) in enumerate(branches) if checks]

    def _scan(self, equation: JaxprEqn, inputs: Values) -> Found:
        """Its inputs are its constants, then what it carries, then what it steps through."""
        body, length = equation.params["jaxpr"], equation.params["length"]

        def without_step_axis(outer: Sequence[Any], inner: Sequence[Any]) -> int:
            return sum(one.aval.ndim == other.aval.ndim for one, other in zip(outer, inner, strict=True))

        whole = without_step_axis(equation.invars, body.jaxpr.invars)
        carried = without_step_axis(equation.outvars, body.jaxpr.outvars)
        constants, stepped = inputs[: whole - carried], inputs[whole:]
        carry, (outputs, checks) = self._settled(body, constants, inputs[whole - carried : whole], stepped)

        @cache
        def run() -> tuple[list[Any], Any]:
            fixed = _given(constants, _values(constants))

            def step(state: Any, row_and_values: Any) -> Any:
                (values, fault), (row, entries) = state, row_and_values
                outputs, checks = self.walk(body, [*fixed, *_given(carry, values), *_given(stepped, entries)])
                own = jnp.asarray(_first(checks))
                own = own.at[2].set(jnp.where(own[2] < 0, row, own[2])) if stepped else own
                return (_carried(carry, outputs), _earlier(fault, own)), _values(outputs[carried:])

            start, steps = (_values(carry), _NO_FAULT), (np.arange(length), _values(stepped))
            (last, fault), stacked = jax.lax.scan(step, start, steps, reverse=equation.params["reverse"])
            return [*last, *stacked], fault

        return _results([*carry, *outputs[carried:]], checks, run)

    def _while(self, equation: JaxprEqn, inputs: Values) -> Found:
        params, split = equation.params, equation.params["cond_nconsts"]
        test, body, whole = params["cond_jaxpr"], params["body_jaxpr"], split + params["body_nconsts"]
        carry, (_, checks) = self._settled(body, inputs[split:whole], inputs[whole:], [])
        if test.out_avals[0].ndim or not self.walk(test, [*inputs[:split], *carry])[0][0]:
            # A parameter decides how far it goes, so only what is the same at every step is known.
            return [], self.walk(body, [*inputs[split:whole], *[None] * len(carry)])[1]

        @cache
        def run() -> tuple[list[Any], Any]:
            fixed = _given(inputs[:whole], _values(inputs[:whole]))

            def goes_on(state: Any) -> jax.Array:
                (holds,) = _values(self.walk(test, [*fixed[:split], *_given(carry, state[0])])[0])
                return holds & (state[1][0] < 0)

            def step(state: Any) -> Any:
                outputs, checks = self.walk(body, [*fixed[split:], *_given(carry, state[0])])
                return _carried(carry, outputs), _first(checks)

            return jax.lax.while_loop(goes_on, step, (_values(carry), _NO_FAULT))

        return _results(carry, checks, run)

    def _settled(self, body: ClosedJaxpr, constants: Values, carry: Values, stepped: Values) -> tuple[Values, Found]:
        """Of what a loop carries, the part that is known at every step."""
        outputs, checks = self.walk(body, [*constants, *carry, *stepped])
        pairs = list(zip(carry, outputs, strict=False))
        if any(one and not new for one, new in pairs):
            return self._settled(body, constants, [new and one for one, new in pairs], stepped)
        return [one and new and _Known(one.get, _any_data([one, new])) for one, new in pairs], (outputs, checks)


def _constant(value: Any) -> _Known | None:
    def is_data() -> bool:
        if not np.ndim(value) or not _is_signed(value):
            return bool(np.ndim(value))
        steps = np.diff(entries := np.ravel(value))
        return entries.min(initial=0) < 0 or not (np.all(steps == 1) or np.all(steps == -1))  # an arange is a counter

    return None if is_traced(value) else _Known(lambda: value, cache(is_data))


def _is_signed(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, np.signedinteger)


def _derived(function: Callable[..., object], inputs: Values) -> _Known | None:
    if len(known := [value for value in inputs if value]) < len(inputs):
        return None
    return _Known(cache(lambda: function(*_values(known))), _any_data(known))


def _any_data(known: list[_Known]) -> Callable[[], bool]:
    return cache(lambda: any(value.is_data() for value in known))


def _folded(equation: JaxprEqn, inputs: Values) -> Values:
    name, apply = equation.primitive.name, partial(equation.primitive.bind, **equation.params)
    if equation.effects or not (result := _derived(apply, inputs)):
        return []
    if equation.primitive.multiple_results:
        return [_derived(itemgetter(j), [result]) for j in range(len(equation.outvars))]
    known = [value for value in inputs if value]
    if name == "select_n" and _is_signed(equation.outvars[0].aval) and Spelling.of(equation).must_be_in_range:
        return [result._replace(as_written=lambda: (known[1] if known[1].is_data() else result).get())]
    if name in _ARRANGING and any(value.as_written for value in known):
        return [result._replace(as_written=lambda: apply(*((value.as_written or value.get)() for value in known)))]
    return [result]


def _values(known: Values) -> list[Any]:
    return [value and value.get() for value in known]


def _given(known: Values, values: Sequence[object]) -> Values:
    return [one and _Known(partial(itemgetter(j), values), one.is_data) for j, one in enumerate(known)]


def _carried(carry: Values, outputs: Values) -> list[Any]:
    return _values([one and new for one, new in zip(carry, outputs, strict=False)])


def _results(known: Values, checks: list[Lazy], run: Lazy) -> Found:
    """Of a loop, which `run` gives with its first fault."""
    outputs = [one and _Known(partial(lambda j: run()[0][j], j), one.is_data) for j, one in enumerate(known)]
    return outputs, [lambda: run()[1]] if checks else []


def _earlier(fault: Any, later: Any) -> Any:
    return array_module(fault, later).where(fault[0] >= 0, fault, later)


def _first(checks: list[Lazy]) -> Any:
    return reduce(_earlier, (check() for check in checks), _NO_FAULT)


class _Watcher(Trace):
    """Checks each operation as it is run, for a model that cannot be traced whole."""

    def __init__(self, parent: Trace) -> None:
        super().__init__()
        self._parent = parent

    def __getattribute__(self, name: str) -> Any:
        is_passed_on = name.startswith(("process_", "stage_")) and name != "process_primitive"
        return getattr(self._parent, name) if is_passed_on else super().__getattribute__(name)

    def process_primitive(self, primitive: Primitive, arguments: Any, params: dict[str, Any]) -> Any:
        if primitive.name.startswith((*_INDEXING, *_CALLS, "scan", "while", "cond")):
            with set_current_trace(self._parent), unfolded():
                traced = jax.make_jaxpr(partial(primitive.bind, **params))(*arguments)
                for equation in traced.eqns:  # a new trace forgets the lines that led to it
                    equation.source_info = source_info_util.current()
                may_be_parameters = [jnp.issubdtype(aval.dtype, np.floating) for aval in traced.in_avals]
                known = [None if may else _constant(one) for one, may in zip(arguments, may_be_parameters, strict=True)]
                require_in_range(traced, known)
        return self._parent.process_primitive(primitive, arguments, params)


@contextmanager
def watching_indexes() -> Iterator[None]:
    with take_current_trace() as parent, set_current_trace(_Watcher(parent)):
        yield
