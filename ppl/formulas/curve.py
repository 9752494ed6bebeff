"""The expression of a nonlinear formula, as a row function of its parameters and of covariates."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from formulaic.parser.types import Term

from ppl.data.array import Array
from ppl.errors import DataError, ModelError
from ppl.formulas.columns import DataSource
from ppl.formulas.expressions import computed
from ppl.formulas.syntax import FormulaReader
from ppl.messages.wording import listing, suggest

_PARAMETER = re.compile(r"_p(\d+)_")
_OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "power",
    ast.USub: "negative", ast.UAdd: "positive", ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater",
    ast.GtE: "greater_equal",
}  # fmt: skip
# What may be applied to a parameter, with the number of its arguments. NumPy and JAX have each under this name.
_FUNCTIONS = {
    **dict.fromkeys(["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt", "square", "abs"], 1),
    **{f"{arc}{name}{h}": 1 for arc in ("", "arc") for h in ("", "h") for name in ("sin", "cos", "tan")},
    **dict.fromkeys(["power", "maximum", "minimum", "logaddexp", "hypot", "arctan2"], 2),
    **dict.fromkeys(["where", "clip"], 3),
}


class Node(NamedTuple):
    """A function of its `parts`; or with none, a "number", or the "parameter" or "covariate" in this place."""

    kind: str
    parts: tuple["Node", ...] = ()
    value: float = 0


@dataclass(frozen=True)
class Curve:
    """It holds no data, so it is a key for compiled code."""

    root: Node
    parameters: tuple[str, ...]
    text: str  # however it was spaced

    def __call__(self, parameters: Sequence[Array], covariates: Sequence[Array], xp: ModuleType = jnp) -> Array:
        """They broadcast against each other. `xp` is NumPy or JAX's."""
        return _value(self.root, parameters, covariates, xp)

    @property
    def linear(self) -> list[int]:
        """The places of some parameters in which it is linear, given the others."""
        found = list[int]()
        for j in range(len(self.parameters)):
            if _degree(self.root, [*found, j]) <= 1:
                found.append(j)
        return found


def _value(node: Node, parameters: Sequence[Array], covariates: Sequence[Array], xp: ModuleType) -> Array:
    def of(part: Node, own: Sequence[Array] = parameters) -> Array:
        return _value(part, own, covariates, xp)

    match node:
        case Node("number"):
            return np.asarray(node.value, float)
        case Node("parameter" | "covariate"):
            return (parameters if node.kind == "parameter" else covariates)[int(node.value)]
        case Node("power", (base, Node("number", _, exponent))) if exponent in range(-64, 65):
            return of(base) ** int(exponent)
        case Node("power", (base, power)) if xp is jnp:  # at a dose of 0, the slope of (dose / c)**h would be 0 * inf
            x, h = of(base), of(power)
            return jnp.where(x == 0, jax.lax.stop_gradient(jnp.power(0.0, h)), jnp.where(x == 0, 1.0, x) ** h)
        case Node("where", (condition, *branches)) if xp is jnp:  # the other branch's slope may be NaN
            is_met = of(condition) != 0
            own = ([jnp.where(on, p, jax.lax.stop_gradient(p)) for p in parameters] for on in (is_met, ~is_met))
            if_met, otherwise = map(of, branches, own)
            return jnp.where(is_met, if_met, otherwise)
    return 1.0 * getattr(xp, node.kind)(*map(of, node.parts))  # a comparison counts as 0 or 1


def _degree(node: Node, among: list[int]) -> float:
    """As a polynomial in these parameters."""
    degrees = [_degree(part, among) for part in node.parts]
    if not any(degrees):
        return node.kind == "parameter" and node.value in among
    if node.kind == "multiply":
        return sum(degrees)
    is_sum = node.kind in ("add", "subtract", "negative", "positive")
    is_scaled = (node.kind == "divide" and not degrees[1]) or (node.kind == "where" and not degrees[0])
    return max(degrees) if is_sum or is_scaled else np.inf


class CurveReader(FormulaReader):
    """Each largest part that has no parameter is a covariate, which is computed as any term is."""

    def __init__(self, reader: FormulaReader, source: DataSource, parameters: Sequence[str], text: str) -> None:
        self._source, self.aliases, self._parameters = source, reader.aliases, tuple(parameters)
        self.covariates: list[Term] = []
        try:
            tree = ast.parse(self._aliased(text, in_code=True).strip(), mode="eval").body
            self.curve = Curve(self._node(tree), self._parameters, self._written(tree))
        except (SyntaxError, RecursionError, MemoryError) as error:
            cause = error.msg if isinstance(error, SyntaxError) else "it is nested too deeply"
            raise ModelError(f"The formula's {text!r} cannot be read: {cause}.") from None
        used = {self._parameters[int(place)] for place in _PARAMETER.findall(ast.unparse(tree))}
        for name in (name for name in parameters if name not in used):
            raise ModelError(f"There is a formula for {name!r}, but {text!r} does not use it. Take that formula out.")

    def _column(self, name: str, in_code: bool) -> str:
        if name in self._parameters:
            return f"_p{self._parameters.index(name)}_"
        if name not in self.aliases.of:
            raise DataError(
                f"The formula has {name!r}, which is neither a column of the data nor a parameter."
                f"{suggest(name, [*self._parameters, *self.aliases.of])} To make it a parameter, add the formula "
                f"'{name} ~ 1'."
            )
        return super()._column(name, in_code)

    def _written(self, tree: ast.expr) -> str:
        return self.aliases.written(_PARAMETER.sub(lambda found: self._parameters[int(found[1])], ast.unparse(tree)))

    def _node(self, tree: ast.expr) -> Node:
        if _is_group_term(tree):
            raise ModelError(
                f"The formula's curve has the group term ({self._written(tree)}). Put it in a parameter's own formula, "
                f"as in '{self._parameters[0]} ~ 1 + (1 | g)'."
            )
        if not _PARAMETER.search(code := ast.unparse(tree)):
            return self._covariate(tree) if self.aliases.columns_in(code) else self._number(code)

        def made(kind: str, *parts: ast.expr) -> Node:
            return Node(kind, tuple(map(self._node, parts)))

        match tree:
            case ast.Name(name) if found := _PARAMETER.fullmatch(name):
                return Node("parameter", value=int(found[1]))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return made(_OPERATORS[type(op)], operand)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return made(_OPERATORS[type(op)], left, right)
            case ast.Compare(left, [comparison], [right]) if type(comparison) in _OPERATORS:
                return made(_OPERATORS[type(comparison)], left, right)
            case ast.Call(ast.Name("I"), [inner], []):
                return self._node(inner)
            case ast.Call(ast.Name("exp10"), [inner], []):
                return made("power", ast.Constant(10), inner)
            case ast.Call(ast.Name("log"), [inner, base], []):
                return Node("divide", (made("log", inner), made("log", base)))
            case ast.Call(function, parts, []) if _FUNCTIONS.get(name := _called(function)) == len(parts):
                return made(name, *parts)
        raise ModelError(
            f"The formula's {self._written(tree)} cannot be applied to a parameter. There are +, -, *, /, **, <, >, "
            f"and NumPy's {listing(_FUNCTIONS, most=40)}, with no named arguments."
        )

    def _covariate(self, tree: ast.expr) -> Node:
        (term,) = self._terms(f"0 + I({ast.unparse(tree)})", self._written(tree))
        self.covariates += [term] * (term not in self.covariates)
        return Node("covariate", value=self.covariates.index(term))

    def _number(self, code: str) -> Node:
        checked = self.aliases.factor(code).expr
        try:
            return Node("number", value=float(computed(checked, {}, {})))
        except (ArithmeticError, AttributeError, TypeError, ValueError):
            raise ModelError(f"The formula's {code} is not a number.") from None


def _is_group_term(tree: ast.expr) -> bool:
    """Unlike an "or" of two conditions."""
    match tree:
        case ast.BinOp(left, ast.BitOr(), ast.Name()):
            return bool(re.fullmatch(r"[01]( \+ .*)?|_p\d+_", ast.unparse(left)))
    return False


def _called(function: ast.expr) -> str:
    return ast.unparse(function).removeprefix("np.")
