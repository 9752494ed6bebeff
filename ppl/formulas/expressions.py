"""Check and compute what stands inside a formula's calls. Python only parses it: nothing is handed to `eval`."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ppl.errors import DataError, ModelError
from ppl.formulas.transforms import not_times
from ppl.formulas.vocabulary import ATTRIBUTES, CALLS, CONSTANTS, CONTRASTS, LISTS, METHODS, OPERATORS, named

_COLUMN = re.compile(r"_c\d+_")
_MOST = {"degree": 100, "df": 1000, "decimals": 300}  # more would only stall
_MOST_REPEATS = 4  # in a regular expression, where each may multiply the time by the length of a label
_GROWING = ("mul", "multiply", "pow", "power")
_TYPES = ("bool", "int", "int32", "int64", "float", "float64", "str", "category", np.int64, np.float64)


def require_row_by_row(node: ast.expr) -> None:
    """A row's value must follow from that row alone, and from what the transformations remember."""
    parts: list[ast.expr]
    match node:
        case ast.Constant(bool() | int() | float() | str() | None):
            parts = []
        case ast.Name(name) if _COLUMN.fullmatch(name):
            parts = []
        case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
            parts = [operand]
        case ast.BinOp(left, op, right) if type(op) in OPERATORS:
            parts = [left, right]
        case ast.Compare(left, [op], [right]) if type(op) in OPERATORS:
            parts = [left, right]
        case ast.Compare(_, [ast.In() | ast.NotIn()]):
            raise ModelError("has `in`, which does not work row by row. Write x.isin([1, 2]).")
        case ast.Compare() | ast.BoolOp() | ast.UnaryOp() | ast.IfExp():
            raise ModelError("has logic for single values. For columns, write &, |, ~ or np.where: (x > 0) & (x < 1).")
        case ast.Attribute() if ast.unparse(node) in CONSTANTS:
            parts = []
        case ast.Attribute() if _member(node)[1] in ATTRIBUTES and _has_column(node):
            parts = [_member(node)[0]]
        case ast.Subscript(ast.Attribute(text, "str"), place) if not _has_column(place):
            parts = [text, *_ends(place)]
        case ast.Subscript(matrix, ast.Tuple([ast.Slice(None, None, None), place])) if not _has_column(place):
            parts = [matrix, *_ends(place)]
        case ast.Call(function) if (name := ast.unparse(function)) in CALLS:
            parts = _operands(node, name, CALLS[name])
        case ast.Call(ast.Attribute() as method) if _member(method)[1] in METHODS and _has_column(method):
            owner, name = _member(method)
            parts = [owner, *_operands(node, name, METHODS[name])]
        case _:
            raise ModelError(
                f"has {ast.unparse(node)}, which is not known to work row by row. What depends on the other rows "
                "would mean something else in new data. Use center() or scale(), which remember, write the number "
                "itself, or make it a column first."
            )
    for part in parts:
        require_row_by_row(part)


def _operands(call: ast.Call, name: str, signature: str) -> list[ast.expr]:
    """The parts of its arguments that are left to check."""
    kinds, parts = _kinds(signature), []
    if len(call.args) > len(kinds) or any(option.arg not in kinds for option in call.keywords):
        advice = " For a base, write log(x, 2)." * name.startswith(("log", "np.log"))
        takes = "its columns, by and k" if name in ("s", "te") else ", ".join(kinds) or "none"
        raise ModelError(f"gives {name}() an argument too many. It takes {takes}.{advice}")
    given = dict(zip(kinds, call.args, strict=False)) | {str(option.arg): option.value for option in call.keywords}
    # With fewer, one gives the numbers of rows, and the other fills from the row before.
    if (
        name in ("np.where", "replace")
        and len(given) < len(kinds)
        and not isinstance(given.get("to_replace"), ast.Dict)
    ):
        raise ModelError(f"gives {name}() too few arguments. It takes {', '.join(kinds)}.")
    for option, value in given.items():
        if kinds[option] == "*":
            if not isinstance(value, ast.List | ast.Tuple):
                raise ModelError(f"must give {name}() a list for {option}.")
            parts += value.elts
        elif kinds[option] and _has_column(value):
            raise ModelError(
                f"takes {name}()'s {option} from the data, so it depends on the other rows. Write it as numbers."
            )
        else:
            parts += _entries(value) if kinds[option] == "[]" else [value]
    return parts


def _entries(node: ast.expr) -> list[ast.expr]:
    """The single values in a list, a dict or contrasts."""
    match node:
        case ast.List(entries) | ast.Tuple(entries) | ast.Set(entries):
            return [part for entry in entries for part in _entries(entry)]
        case ast.Dict(keys, values) if all(keys):
            return [part for entry in (*keys, *values) if entry for part in _entries(entry)]
        case ast.Call(function) if (name := ast.unparse(function)) in LISTS:
            return _operands(node, name, LISTS[name])
    return [] if ast.unparse(node) in CONTRASTS else [node]


def _kinds(signature: str) -> dict[str, str]:
    return dict(re.findall(r"(\w+)(\S*)", signature))


def _member(node: ast.Attribute) -> tuple[ast.expr, str]:
    """Of `t.dt.hour`, `t` and "dt.hour"."""
    if isinstance(node.value, ast.Attribute) and node.value.attr in ("dt", "str"):
        return node.value.value, f"{node.value.attr}.{node.attr}"
    return node.value, node.attr


def _ends(place: ast.expr) -> list[ast.expr]:
    return list(filter(None, [place.lower, place.upper, place.step])) if isinstance(place, ast.Slice) else [place]


def _has_column(node: ast.expr) -> bool:
    return any(isinstance(part, ast.Name) and _COLUMN.fullmatch(part.id) for part in ast.walk(node))


def computed(code: str, columns: Mapping[str, pd.Series], state: dict[str, Any]) -> Any:
    """Of code that has been checked. Each transformation keeps what it learns in `state`, under its own code."""

    def value(node: ast.expr | None) -> Any:
        match node:
            case ast.Constant(constant):
                return _bounded(constant)
            case ast.Name(name) if _COLUMN.fullmatch(name):
                return columns[name]
            case ast.List(entries) | ast.Set(entries):
                return list(map(value, entries))
            case ast.Tuple(entries):
                return tuple(map(value, entries))
            case ast.Dict(keys, values):
                return dict(zip(map(value, keys), map(value, values), strict=True))
            case ast.Slice(lower, upper, step):
                return slice(value(lower), value(upper), value(step))
            case ast.Subscript(owner, place):
                return value(owner)[value(place)]
            case ast.UnaryOp(op, operand):
                return OPERATORS[type(op)](value(operand))
            case ast.BinOp(left, op, right):
                return _applied(OPERATORS[type(op)], [value(left), value(right)], {})
            case ast.Compare(left, [op], [right]):
                sides = [value(left), value(right)]
                if missing := sum(np.sum(np.asarray(pd.isna(side))) for side in sides):
                    raise DataError(f"compares what is not a number in {missing:,} rows, as the log of -1 is not.")
                return _applied(OPERATORS[type(op)], sides, {})
            case ast.Attribute(owner, name) if _has_column(owner):
                found = getattr(value(owner), name)
                return found.astype(int) if _kind(found) == "u" else found  # a week, less 10, would wrap round
            case ast.Name() | ast.Attribute():
                return named(ast.unparse(node))
            case ast.Call(function, arguments, keywords):
                called, options = value(function), {str(option.arg): value(option.value) for option in keywords}
                given = list(map(value, arguments))
                is_method = isinstance(function, ast.Attribute) and _has_column(function)
                name = _member(function)[1] if is_method else ast.unparse(function)  # type: ignore[arg-type]
                kinds = _kinds((METHODS if is_method else CALLS).get(name, ""))
                _require_modest(name, called, dict(zip(kinds, given, strict=False)) | options)
                if getattr(called, "__is_stateful_transform__", False):
                    options["_state"] = state.setdefault(ast.unparse(node), {})
                return _applied(called, given, options)
        return None

    with np.errstate(all="ignore"):
        return columns[code] if code in columns else value(ast.parse(code, mode="eval").body)


def _applied(function: Callable[..., object], arguments: list[Any], options: dict[str, object]) -> object:
    operands = [getattr(function, "__self__", None), *arguments, *options.values()]
    if len({getattr(operand, "ndim", 0) for operand in operands} - {0}) > 1 and "_state" not in options:
        raise ModelError("combines several columns with one. Cross them as terms, as in poly(x, 2):z.")
    if (name := getattr(function, "__name__", "")) in (*_GROWING, "mod", "remainder") and any(map(_is_text, operands)):
        raise ModelError("does arithmetic on labels. Compare them, as in f == 'a', or convert them first.")
    if name in _GROWING:  # only Python's own integers stay exact, and only in a short power
        is_exact = function in (operator.mul, operator.pow) and all(isinstance(one, int) for one in arguments)
        if not is_exact or (function is operator.pow and arguments[1] > 64):
            arguments = [one * np.float64(1) if isinstance(one, int) or _kind(one) == "i" else one for one in arguments]
    return _bounded(function(*arguments, **options))


def _kind(value: object) -> str | None:
    return value.dtype.kind if isinstance(value, np.ndarray | pd.Series) else None


def _is_text(value: object) -> bool:
    """Which a product would repeat, and % would pad, to any length."""
    return isinstance(value, str) or _kind(value) in ("O", "S", "U", "T")


def _bounded(value: object) -> object:
    """Python's integers grow until the memory is full."""
    return float(value) if isinstance(value, int) and abs(value) >= 2**64 else value


def _require_modest(name: str, function: Any, given: dict[str, Any]) -> None:
    for option, most in _MOST.items():
        if abs(given.get(option) or 0) > most:
            raise ModelError(f"has {option}={given[option]}, but the limit is {most:,}.")
    if name == "astype":
        not_times(function.__self__)
        if given.get("dtype") not in _TYPES:
            raise ModelError("may convert only to 'bool', 'int', 'float' or 'str'.")
    if isinstance(pattern := given.get("pat"), str) and (
        re.search(r"\)[*+{]", pattern) or len(re.findall(r"[(*+?{]", pattern)) > _MOST_REPEATS
    ):
        raise ModelError("has a pattern that could take very long to match. Make it a column first.")
