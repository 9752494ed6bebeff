"""Translate a family's row function from JAX to OpenCL C, so that its maths is stated once.

The result is two functions of straight-line code, which kernels/row.cl calls. `prepare` holds what is
the same for all rows, such as log(phi). No name or text of the user's reaches the source.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from ppl.errors import BackendError
from ppl.ocl.spec import Spec

_FUNCTIONS = ("sqrt", "rsqrt", "expm1", "tanh", "erf", "erfc", "lgamma", "sin", "cos", "atan", "floor", "pow")
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&&", "or": "||"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_TEMPLATES = {
    **{name: f"{name}({{all}})" for name in _FUNCTIONS},
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in (_OPERATORS | _COMPARISONS).items()},
    **{name: f"{name}_real({{0}})" for name in ("exp", "log", "log1p")},
    "abs": "fabs({0})",
    "neg": "-{0}",
    "not": "!{0}",
    "square": "{0} * {0}",
    "max": "{0} < {1} ? {1} : {0}",
    "min": "{0} > {1} ? {1} : {0}",
    "sign": "{0} > 0.0 ? (real)1.0 : {0} < 0.0 ? (real)-1.0 : {0}",
    "logistic": "1.0 / (1.0 + exp_real(-{0}))",
    "select_n": "{0} ? {2} : {1}",
}
_REDUCTIONS = {"reduce_sum": "add", "reduce_max": "max", "reduce_min": "min"}
_PASSED_ON = {"convert_element_type", "broadcast_in_dim", "copy", "stop_gradient"}


class Translation(NamedTuple):
    source: str
    shared_count: int  # how many values `prepare` leaves for the rows


@dataclass(frozen=True)
class _Value:
    code: str  # an entry of a vector is spelled with the index k
    shared: bool = False
    boolean: bool = False

    def at(self, index: int) -> str:
        return self.code.replace("k]", f"{index}]")


def _number(value: Any) -> str:
    value = float(value)
    return f"(real)({value.hex() if np.isfinite(value) else str(value).upper().replace('INF', 'INFINITY')})"


class _Writer:
    def __init__(self, shared_inputs: int) -> None:
        self.prepare: list[str] = []
        self.row: list[str] = []
        self.shared_count = shared_inputs
        self._names = (f"v{i}" for i in count())

    def define(self, code: str, aval: Any, shared: bool) -> _Value:
        name, boolean = next(self._names), aval.dtype == bool
        kind = "mask" if boolean else "real"
        if aval.shape:
            self.row.append(f"{kind} {name}[PREDICTORS]; EACH_PREDICTOR(k) {name}[k] = {code};")
            return _Value(f"{name}[k]", boolean=boolean)
        if shared and boolean:
            return _Value(f"({code})", True, True)
        if shared:
            name = f"shared[{self.shared_count}]"
            self.shared_count += 1
            self.prepare.append(f"{name} = {code};")
        else:
            self.row.append(f"const {kind} {name} = {code};")
        return _Value(name, shared, boolean)

    def constant(self, value: Any) -> _Value:
        values = np.asarray(value)
        if values.ndim == 0:
            code = _number(values)
        else:
            name = next(self._names)
            self.row.append(f"const real {name}[] = {{{', '.join(map(_number, values))}}};")
            code = f"{name}[k]"
        boolean = values.dtype == bool
        return _Value(f"({code} != 0.0)" if boolean else code, values.ndim == 0, boolean)

    def call(self, closed: Any, arguments: list[_Value]) -> list[_Value]:
        jaxpr = closed.jaxpr
        known = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], [*map(self.constant, closed.consts), *arguments], strict=True)
        )

        def read(atom: Any) -> _Value:
            return self.constant(atom.val) if isinstance(atom, Literal) else known[atom]

        for equation in jaxpr.eqns:
            known.update(zip(equation.outvars, self.apply(equation, list(map(read, equation.invars))), strict=True))
        return list(map(read, jaxpr.outvars))

    def apply(self, equation: Any, inputs: list[_Value]) -> list[_Value]:
        name, aval = equation.primitive.name, equation.outvars[0].aval
        if name in ("jit", "custom_jvp_call"):
            return self.call(equation.params["jaxpr" if name == "jit" else "call_jaxpr"], inputs)
        codes = [value.code for value in inputs]
        if aval.ndim > 1:
            raise BackendError("A row function may use scalars, and vectors as long as eta, but no matrices.")
        if name in _PASSED_ON:
            if inputs[0].boolean == (aval.dtype == bool):
                return inputs[:1]
            code = f"{codes[0]} ? (real)1.0 : (real)0.0" if inputs[0].boolean else f"{codes[0]} != 0.0"
        elif name in _REDUCTIONS:
            total = next(self._names)
            step = _TEMPLATES[_REDUCTIONS[name]].format(total, codes[0])
            self.row.append(f"real {total} = {inputs[0].at(0)}; EACH_PREDICTOR(k) if (k) {total} = {step};")
            return [_Value(total)]
        elif name == "iota":
            code = "(real)k"
        elif name == "integer_pow":
            product = " * ".join(codes * abs(equation.params["y"])) or "(real)1.0"
            code = product if equation.params["y"] >= 0 else f"1.0 / ({product})"
        elif name in _TEMPLATES:
            code = _TEMPLATES[name].format(*codes, all=", ".join(codes))
        else:
            raise BackendError(
                f"The family's row function uses {name!r}, which has no OpenCL translation. "
                f"Build it from {', '.join(sorted(_TEMPLATES))}, or use backend='jax'."
            )
        return [self.define(code, aval, all(value.shared for value in inputs))]


@lru_cache(maxsize=256)
def translate(spec: Spec) -> Translation:
    """The definitions and the two functions that specialise a kernel to `spec`."""
    shared_inputs = sum(operand.size for operand in spec.inputs("shared"))
    writer = _Writer(shared_inputs)
    values, shapes, offset = {"dot": _Value("dot[k]" if spec.predictors > 1 else "dot[0]")}, {}, 0
    shapes["dot"] = np.zeros(spec.predictors if spec.predictors > 1 else ())
    for operand in spec.inputs("shared"):
        is_vector = operand.size > 1
        values[operand.name] = _Value(f"shared[{offset}{' + k' * is_vector}]", shared=not is_vector)
        shapes[operand.name] = np.zeros(operand.size if is_vector else ())
        offset += operand.size
    own = spec.inputs("constant", "varying", "table")
    for i, operand in enumerate(own):
        values[operand.name], shapes[operand.name] = _Value(f"own[{i}]"), np.zeros(())
    differentiated = spec.outputs("shared", "table", "varying")

    def flat_row(*flat: Any) -> list[Any]:
        arguments = dict(zip(values, flat, strict=True))
        eta = arguments.pop("dot") + arguments.pop("alpha")
        value, partials = spec.row(eta=eta, **arguments)
        names = ["eta" if operand.name == "alpha" else operand.name for operand in differentiated]
        return [partials["eta"], value, *(partials[name] for name in names)]

    slope, *results = writer.call(jax.make_jaxpr(flat_row)(*shapes.values()), list(values.values()))
    sizes = [1] + [operand.size if operand.kind == "shared" else 1 for operand in differentiated]
    codes = [result.at(k) for result, size in zip(results, sizes, strict=True) for k in range(size)]
    codes += [slope.at(k) for k in range(spec.predictors * ("x" in spec.wanted))]
    writer.row += [f"EACH_PREDICTOR(k) slope[k] = {slope.code};", *(f"out[{i}] = {c};" for i, c in enumerate(codes))]
    sizes_by_name = {
        "COLUMNS": spec.columns,
        "PREDICTORS": spec.predictors,
        "CLASSES": spec.classes,
        "SHARED_INPUTS": shared_inputs,
        "SHARED": writer.shared_count,
        "CONSTANTS": len(spec.inputs("constant")),
        "VARYING": len(spec.inputs("varying")),
        "TABLES": len(spec.inputs("table")),
        "OUTCOME": [operand.name for operand in own].index("y"),
        "SUMS": spec.sum_count,
        "TABLE_OUTPUTS": len(spec.outputs("table")),
        "ROW_OUTPUTS": spec.row_output_count,
        "BETA_WANTED": int("beta" in spec.wanted),
    }
    lines = [
        *(f"#define {name} {size}" for name, size in sizes_by_name.items()),
        "INLINE void prepare(real *shared) {",
        *writer.prepare,
        "}",
        "INLINE void row(const real *dot, const real *shared, const real *own, real *slope, real *out) {",
        *writer.row,
        "}\n",
    ]
    return Translation("\n".join(lines), writer.shared_count)
