"""The elementwise operations that have an OpenCL translation, by JAX's names. Helpers are in kernels/operations.cl."""

from typing import Any, Literal

import jax.numpy as jnp
import numpy as np

Kind = Literal["real", "whole", "mask"]  # the C types of a number, a signed integer and a boolean

_SAME_NAME = ("sqrt", "rsqrt", "tanh", "erf", "erfc", "lgamma", "sin", "cos", "atan", "floor", "ceil")
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
EXPENSIVE = {"exp", "expm1", "log", "log1p", "logistic", "pow", "tanh", "erf", "erfc", "lgamma", "sin", "cos", "atan"}


def _infix(symbols: dict[str, str]) -> dict[str, str]:
    return {name: f"{{0}} {symbol} {{1}}" for name, symbol in symbols.items()}


# By the kind of the operands. Any other operation on booleans is done on the integers 0 and 1.
TEMPLATES: dict[Kind, dict[str, str]] = {
    "real": {
        **_infix(_COMPARISONS | {"add": "+", "add_any": "+", "sub": "-", "mul": "*", "div": "/"}),
        **{name: f"BUILTIN({name}, {{0}})" for name in _SAME_NAME},
        **{name: f"{name}_real({{0}})" for name in ("exp", "expm1", "log", "log1p", "logistic", "sign", "abs")},
        **{name: f"{name}_real({{0}}, {{1}})" for name in ("max", "min")},
        "clamp": "min_real(max_real({1}, {0}), {2})",
        "neg": "-{0}",
        "square": "{0} * {0}",
        "one_minus_square": "(1.0 + {0}) * (1.0 - {0})",
        "pow": "BUILTIN2(pow, {0}, {1})",
        "rem": "BUILTIN2(fmod, {0}, {1})",
        "is_finite": "abs_real({0}) <= DBL_MAX",
    },
    "whole": {
        **_infix(_COMPARISONS | {"and": "&", "or": "|", "xor": "^"}),
        **{name: f"{name}_whole({{0}})" for name in ("neg", "abs", "sign")},
        **{name: f"{name}_whole({{0}}, {{1}})" for name in ("add", "sub", "mul", "div", "rem", "max", "min")},
        "clamp": "min_whole(max_whole({1}, {0}), {2})",
        "not": "~{0}",
        "square": "mul_whole({0}, {0})",
    },
    "mask": {**_infix({"and": "&&", "or": "||", "xor": "!="}), "not": "!{0}"},
}

# `width` is that of the integer to be made, in bits.
CASTS: dict[tuple[Kind, Kind], str] = {
    ("real", "whole"): "whole_of_real({0}, {width})",
    ("real", "mask"): "({0} != 0.0)",
    ("whole", "real"): "CONVERT_TO_REAL({0})",
    ("whole", "mask"): "({0} != 0)",
    ("mask", "real"): "({0} ? (real)1.0 : (real)0.0)",
    ("mask", "whole"): "({0} ? (whole)1 : (whole)0)",
}


def kind_of(dtype: np.dtype) -> Kind | None:
    """The kind that can hold every value of `dtype`."""
    if jnp.issubdtype(dtype, jnp.floating):
        return "real"
    if jnp.issubdtype(dtype, jnp.integer) and dtype != np.uint64:
        return "whole"
    return "mask" if dtype == np.bool_ else None


def has_arithmetic(dtype: np.dtype) -> bool:
    """Whether its kind also rounds and overflows as `dtype` does. A `real` can hold a float32, but not compute one."""
    return dtype in (np.float64, np.int64, np.int32, np.int16, np.int8, np.bool_)


def literal(number: Any, kind: Kind) -> str:
    """As a C double or long; a boolean is 0.0 or 1.0."""
    if kind == "whole":
        return "LONG_MIN" if number == np.iinfo(np.int64).min else f"{int(number)}L"
    number = float(number)
    return number.hex() if np.isfinite(number) else str(number).upper().replace("INF", "INFINITY")
