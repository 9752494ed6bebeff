"""Write the equations of a jaxpr as OpenCL C statements with the same meaning, or refuse them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate, count
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from ppl.ocl.one_row import refusal
from ppl.ocl.operations import CASTS, EXPENSIVE, TEMPLATES, Kind, has_arithmetic, kind_of, literal

# Each thread keeps its vectors in private memory, and no driver says how much of that is too much.
MOST_ENTRIES = 4096
# A function of a row's data alone is stored beside them, if it costs more than reading it does.
_MOST_DERIVED = 8

# The parameter that holds the body of each kind of call.
CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_PASSED_ON = ("broadcast_in_dim", "reshape", "squeeze", "copy", "stop_gradient")
_REDUCTIONS = {f"reduce_{name}": name for name in ("max", "min", "and", "or")}
_REDUCTIONS |= {"reduce_sum": "add", "reduce_prod": "mul"}


@dataclass(frozen=True)
class Value:
    """A C expression. In that of a vector, `{k}` stands for the index; without it, all entries are the same."""

    code: str
    kind: Kind = "real"
    shared: bool = False  # the same for all rows, and available in `prepare`
    fixed: bool = False  # the same in all launches, and available in `derive`

    def at(self, index: int | str) -> str:
        return self.code.replace("{k}", str(index))


Argument = Value | np.ndarray  # a constant stays an array until a statement needs it


class Writer:
    def __init__(self, shared_inputs: int, predictors: int) -> None:
        self.constants: list[str] = []
        self.prepare: list[str] = []
        self.derive: list[str] = []
        self.row: list[str] = []
        self.shared_count, self.derived_count = shared_inputs, 0
        self._predictors, self._entries = predictors, 0
        self._tables: dict[str, str] = {}  # names, by contents
        self._fixed: dict[str, Value] = {}  # by code, so that nothing is stored twice
        self._names = (f"v{i}" for i in count())

    def call(self, closed: ClosedJaxpr | Jaxpr, arguments: list[Argument], caller: str | None = None) -> list[Argument]:
        """`caller` is the outermost JAX function that we are in, whose name the user knows."""
        jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", [])
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*map(_on_host, constants), *arguments], strict=True))

        def read(atom: Any) -> Argument:
            aval = atom.aval
            return np.asarray(atom.val, aval.dtype) if isinstance(atom, Literal) else known[atom]

        for equation in jaxpr.eqns:
            results = self._apply(equation, list(map(read, equation.invars)), caller)
            known.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def value(self, operand: Argument) -> Value:
        if isinstance(operand, Value):
            return operand
        kind = _kind(operand.dtype)
        numbers = [literal(number, kind) for number in operand.ravel()]
        if uniform := len(set(numbers)) == 1:
            entry = numbers[0]
        elif numbers == [literal(index, kind) for index in range(operand.size)]:
            entry = "{k}"
        else:
            entry = self._table_entry(operand, kind)
        if kind == "mask":
            return _cast(Value(f"(real)({entry})", "real", uniform, uniform), kind)
        return Value(f"({kind})({entry})", kind, uniform, uniform)

    def _apply(self, equation: JaxprEqn, operands: list[Argument], caller: str | None) -> list[Argument]:
        name = equation.primitive.name
        if name in CALLS:
            return self.call(equation.params[CALLS[name]], operands, caller or equation.params.get("name"))
        if not equation.effects and not any(isinstance(operand, Value) for operand in operands):
            return _folded(equation, operands)
        label = f"{name!r} (in {caller})" if caller and caller != name else repr(name)
        if name not in RULES:
            raise refusal(f"uses {label}, which has no translation", "Build it from elementary functions and `where`")
        _require_exact(equation, label)
        return RULES[name](self, equation, *map(self.value, operands))

    def _define(self, template: str, inputs: list[Value], aval: Any, is_expensive: bool = False) -> Value:
        name, kind = next(self._names), _kind(aval.dtype)
        code = _wrapped(template.format(*(value.at("k") for value in inputs)), aval)
        if aval.size > 1:
            self._reserve(aval.size)
            self.row.append(f"{kind} {name}[{aval.size}]; {_loop(0, aval.size)} {name}[k] = {code};")
            return Value(f"{name}[{{k}}]", kind)
        shared = all(value.shared for value in inputs)
        if not shared and all(value.fixed for value in inputs):
            return self._fixed.get(code) or self._define_fixed(name, kind, code, is_expensive)
        if shared and kind == "real":
            name = f"shared[{self.shared_count}]"
            self.shared_count += 1
            self.prepare.append(f"{name} = {code};")
        else:  # `shared` holds only reals, so both functions work out a shared mask or integer
            for statements in [self.row, self.prepare] if shared else [self.row]:
                statements.append(f"const {kind} {name} = {code};")
        return Value(name, kind, shared)

    def _define_fixed(self, name: str, kind: Kind, code: str, is_expensive: bool) -> Value:
        if is_expensive and self.derived_count < _MOST_DERIVED:
            name = f"own[GIVEN + {self.derived_count}]"
            self.derived_count += 1
            self.derive.append(f"{name} = {code};")
        else:
            for statements in (self.row, self.derive):
                statements.append(f"const {kind} {name} = {code};")
        return self._fixed.setdefault(code, Value(name, kind, fixed=True))

    def _table_entry(self, vector: np.ndarray, kind: Kind) -> str:
        """Tables hold bit patterns, because not every compiler takes NAN for a constant."""
        bits = vector.astype(np.int64) if kind == "whole" else vector.astype(float).view(np.int64)
        numbers = ", ".join(literal(number, "whole") for number in bits)
        if numbers not in self._tables:
            self._reserve(vector.size)
            self._tables[numbers] = next(self._names)
            self.constants.append(f"constant long {self._tables[numbers]}[] = {{{numbers}}};")
        entry = f"{self._tables[numbers]}[{{k}}]"
        return entry if kind == "whole" else f"as_double({entry})"

    def _reserve(self, length: int) -> None:
        if length != self._predictors:  # geometry.py limits the length of eta
            self._entries += length
        if self._entries > MOST_ENTRIES:
            raise refusal(f"makes vectors with more than {MOST_ENTRIES:,} entries in all", "Use fewer or shorter ones")

    def _elementwise(self, equation: JaxprEqn, *inputs: Value) -> list[Argument]:
        name, kind = equation.primitive.name, inputs[0].kind
        if kind == "mask" and name not in TEMPLATES[kind]:
            kind, template = "whole", f"({TEMPLATES['whole'][name]}) != 0"
        else:
            template = TEMPLATES[kind][name]
        operands = [_cast(value, kind) for value in inputs]  # the exponent of a real may be an integer, too
        return [self._define(template, operands, _result(equation), name in EXPENSIVE)]

    def _pass_on(self, _: JaxprEqn, value: Value) -> list[Argument]:
        return [value]

    def _convert(self, equation: JaxprEqn, value: Value) -> list[Argument]:
        aval = _result(equation)
        kind = _kind(aval.dtype)
        if kind == value.kind != "whole":
            return [value]
        return [self._define("{0}", [_cast(value, kind, 8 * aval.dtype.itemsize)], aval)]

    def _same_bits(self, equation: Any, value: Value) -> list[Argument]:
        aval = _result(equation)
        if {aval.dtype.name, equation.invars[0].aval.dtype.name} != {"float64", "int64"}:
            raise refusal(f"reads bits as {aval.dtype}", "Keep to float64 and int64")
        return [self._define("AS_WHOLE({0})" if value.kind == "real" else "AS_REAL({0})", [value], aval)]

    def _polynomial(self, equation: JaxprEqn, x: Value, *coefficients: Value) -> list[Argument]:
        """The lowest power's coefficient comes first."""
        *lower, total = coefficients
        for coefficient in reversed(lower):
            total = self._define("{0} * {1} + {2}", [total, x, coefficient], _result(equation))
        return [total]

    def _round(self, equation: JaxprEqn, value: Value) -> list[Argument]:
        to_even = equation.params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN
        return [self._define("BUILTIN(rint, {0})" if to_even else "BUILTIN(round, {0})", [value], _result(equation))]

    def _integer_power(self, equation: JaxprEqn, base: Value) -> list[Argument]:
        """By repeated squaring, as in JAX."""
        exponent, aval, times = equation.params["y"], _result(equation), TEMPLATES[base.kind]["mul"]
        power, left = None, abs(exponent)
        while left:
            if left & 1:
                power = self._define(times, [power, base], aval) if power else base
            if left := left >> 1:
                base = self._define(times, [base, base], aval)
        if power is None:
            return [np.ones(aval.shape, aval.dtype)]
        return [power if exponent > 0 else self._define("1.0 / {0}", [power], aval)]

    def _select(self, equation: JaxprEqn, which: Value, *cases: Value) -> list[Argument]:
        if which.kind == "mask":
            template = "{0} ? {2} : {1}" if len(cases) == 2 else "{1}"
        else:  # an index out of range takes the nearest case
            template = "".join(f"{{0}} < {i} ? {{{i}}} : " for i in range(1, len(cases))) + f"{{{len(cases)}}}"
        return [self._define(template, [which, *cases], _result(equation))]

    def _reduce(self, equation: JaxprEqn, vector: Value) -> list[Argument]:
        return [self._accumulate(_REDUCTIONS[equation.primitive.name], vector, equation)]

    def _dot(self, equation: JaxprEqn, left: Value, right: Value) -> list[Argument]:
        kind = _kind(_result(equation).dtype)
        if kind == "mask":
            raise refusal("takes a dot product of booleans", "Convert them with .astype(float)")
        terms = Value(f"({TEMPLATES[kind]['mul'].format(_cast(left, kind).code, _cast(right, kind).code)})", kind)
        if _result(equation).ndim:  # nothing is summed
            return [self._define("{0}", [terms], _result(equation))]
        return [self._accumulate("add", terms, equation)]

    def _accumulate(self, operation: str, vector: Value, equation: Any) -> Value:
        aval, total = _result(equation), next(self._names)
        if (length := equation.invars[0].aval.size) == aval.size:
            return vector
        if vector.kind == "mask":
            operation = {"max": "or", "min": "and"}.get(operation, operation)
        step = _wrapped(TEMPLATES[vector.kind][operation].format(total, vector.at("k")), aval)
        self.row.append(f"{vector.kind} {total} = {vector.at(0)}; {_loop(1, length)} {total} = {step};")
        return Value(total, vector.kind)

    def _index_of_best(self, equation: Any, vector: Value) -> list[Argument]:
        vector = _cast(vector, "whole") if vector.kind == "mask" else vector
        best, index, entry = next(self._names), next(self._names), vector.at("k")
        better = ("above" if equation.primitive.name == "argmax" else "below") + f"_{vector.kind}({entry}, {best})"
        self.row += [
            f"{vector.kind} {best} = {vector.at(0)}; whole {index} = 0; {_loop(1, equation.invars[0].aval.size)}",
            f"{{ {index} = {better} ? (whole)k : {index}; {best} = {better} ? {entry} : {best}; }}",
        ]
        return [Value(index, "whole")]

    def _slice(self, equation: JaxprEqn, vector: Value) -> list[Argument]:
        (start,), (stride,) = equation.params["start_indices"] or (0,), equation.params["strides"] or (1,)
        index = f"({start} + {stride} * {{k}})" if _result(equation).size > 1 else start
        return [replace(vector, code=vector.at(index))]

    def _split(self, equation: Any, vector: Value) -> list[Argument]:
        sizes = [piece.aval.size for piece in equation.outvars]
        return [
            replace(vector, code=vector.at(f"({start} + {{k}})" if size > 1 else start))
            for start, size in zip(accumulate(sizes, initial=0), sizes, strict=False)
        ]

    def _join(self, equation: Any, *pieces: Value) -> list[Argument]:
        name, kind, length, start = next(self._names), pieces[0].kind, _result(equation).size, 0
        if length == 1:
            return [pieces[0]]
        self._reserve(length)
        self.row.append(f"{kind} {name}[{length}];")
        for piece, atom in zip(pieces, equation.invars, strict=True):
            self.row.append(f"{_loop(0, atom.aval.size)} {name}[{start} + k] = {piece.at('k')};")
            start += atom.aval.size
        return [Value(f"{name}[{{k}}]", kind)]


RULES: dict[str, Callable[..., list[Argument]]] = {
    **{name: Writer._elementwise for templates in TEMPLATES.values() for name in templates},
    **dict.fromkeys(_PASSED_ON, Writer._pass_on),
    **dict.fromkeys(_REDUCTIONS, Writer._reduce),
    **dict.fromkeys(("argmax", "argmin"), Writer._index_of_best),
    **dict.fromkeys(("concatenate", "stack"), Writer._join),
    "convert_element_type": Writer._convert,
    "bitcast_convert_type": Writer._same_bits,
    "polynomial": Writer._polynomial,
    "round": Writer._round,
    "integer_pow": Writer._integer_power,
    "select_n": Writer._select,
    "dot_general": Writer._dot,
    "slice": Writer._slice,
    **dict.fromkeys(("split", "unstack"), Writer._split),
}


def _result(equation: JaxprEqn) -> Any:
    return equation.outvars[0].aval


def _loop(start: int, stop: int) -> str:
    return f"for (int k = {start}; k < {stop}; k++)"


def _kind(dtype: np.dtype) -> Kind:
    if kind := kind_of(dtype):
        return kind
    raise refusal(f"uses values of type {dtype}", "Use float64, signed integers and booleans")


def _cast(value: Value, kind: Kind, width: int = 64) -> Value:
    if value.kind == kind:
        return value
    return replace(value, code=CASTS[value.kind, kind].format(value.code, width=width), kind=kind)


def _wrapped(code: str, aval: jax.core.ShapedArray) -> str:
    is_narrow = aval.dtype.kind == "i" and aval.dtype.itemsize < 8
    return f"wrap({code}, {8 * aval.dtype.itemsize})" if is_narrow else code


def _require_exact(equation: Any, label: str) -> None:
    for atom in [*equation.invars, *equation.outvars]:
        if atom.aval.ndim > 1 or not atom.aval.size:
            raise refusal(f"uses {label} with an array of shape {atom.aval.shape}", "Keep to scalars and vectors")
    name, dtype = equation.primitive.name, _result(equation).dtype
    from_boolean = name == "convert_element_type" and equation.invars[0].aval.dtype == np.bool_
    if not (has_arithmetic(dtype) or from_boolean or name in ("select_n", *_PASSED_ON)):
        raise refusal(f"computes {label} in {dtype}", "Convert its operands with .astype(float) or .astype(int)")


def _on_host(constant: object) -> np.ndarray:
    if isinstance(constant, jax.core.Tracer):
        raise refusal("reads a parameter that is not one of its arguments", "Make it an argument of the family")
    if jax.dtypes.issubdtype(getattr(constant, "dtype", float), jax.dtypes.prng_key):
        raise refusal("draws random numbers", "Draw them beforehand")
    return np.asarray(constant)


def _folded(equation: JaxprEqn, constants: list[Any]) -> list[Argument]:
    """Work out an equation on constants. NumPy does the commonest, since JAX would compile each."""
    name, aval = equation.primitive.name, _result(equation)
    if name == "convert_element_type" and np.can_cast(constants[0].dtype, aval.dtype):
        return [constants[0].astype(aval.dtype)]
    if name == "broadcast_in_dim" and not constants[0].ndim:
        return [np.broadcast_to(constants[0], aval.shape)]
    if name == "iota" and aval.ndim == 1:
        return [np.arange(aval.size).astype(aval.dtype)]
    with jax.core.eval_context():
        results = equation.primitive.bind(*constants, **equation.params)
    return list(map(_on_host, results if equation.primitive.multiple_results else [results]))
