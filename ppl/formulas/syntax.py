"""Read lme4's notation. Each column's name gives way to an alias, so that no name is ever evaluated as code."""

import ast
import inspect
import keyword
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term

from ppl.errors import DataError, ModelError
from ppl.formulas.columns import Source
from ppl.formulas.transforms import AS_FACTOR, AS_FLAG, AS_NUMBER, FUNCTIONS
from ppl.messages.wording import listing, suggest

_LETTER = r"[^\s!-/:-@\[-^`{-~]"  # anything but space and ASCII punctuation; \w would split a Hindi word
_TOKEN = re.compile(
    rf"""(?P<text>'[^']*'|"[^"]*"|%in%)|`(?P<quoted>[^`]*)`|(?P<number>\.?[0-9][0-9.]*(?:[eE][+-]?[0-9]+)?)(?!{_LETTER})
    |(?P<name>{_LETTER}(?:{_LETTER}|\.)*)|(?P<sign>\S)""",
    re.VERBOSE,
)
_ALIAS = re.compile(rf"{AS_FACTOR}\((_c\d+_)\)|(_c\d+_)")
_FROM_R = {
    "factor": "Write C(...).",
    "as.factor": "Write C(...).",
    "relevel": "Write C(..., levels=[...]), with the baseline first.",
    "c": "Write a list, as in [1, 2].",
    "ifelse": "Write np.where(...).",
    "ns": "For a natural spline, write cr(x, df=4, constraints='center').",
    "cbind": "Give the successes as the outcome, with family='binomial' and trials='a column'.",
    "Surv": "Give the time as the outcome, with censored='a column'.",
}


class GroupTerm(NamedTuple):
    """`(slopes | by)`."""

    slopes: list[Term]
    by: tuple[str, ...]  # columns
    correlated: bool


class Side(NamedTuple):
    """What follows the `~`."""

    fixed: list[Term]
    offsets: list[Term]
    groups: list[GroupTerm]


class Aliases:
    def __init__(self, columns: list[str]) -> None:
        self.of = {name: f"_c{j}_" for j, name in enumerate(columns)}
        self._names = {alias: name for name, alias in self.of.items()}
        self._before: dict[str, str] = {}  # by rewritten code, what it was

    def columns_in(self, code: Any) -> list[str]:
        return list(dict.fromkeys(self._names[one or other] for one, other in _ALIAS.findall(str(code))))

    def written(self, code: Any) -> str:
        """In the user's own names."""
        text = str(code)
        for rewritten in sorted(self._before, key=len, reverse=True):
            text = text.replace(rewritten, self._before[rewritten])
        return _ALIAS.sub(lambda found: self._names.get(found[1] or found[2], found[0]), text)

    def counting(self, factor: Factor) -> Factor:
        """With booleans as 0 and 1 in arithmetic and in functions of a number, as in R."""
        if factor.eval_method is not Factor.EvalMethod.PYTHON:
            return factor
        tree = ast.parse(factor.expr)
        for node in list(ast.walk(tree)):
            if isinstance(node, ast.Call) and _has_out(node):
                raise ModelError(
                    f"The formula's {self.written(factor.expr)} gives {self.written(ast.unparse(node.func))}() an "
                    "argument too many, which NumPy would write its result into."
                    + " For a base, write log(x, 2)."
                    * ast.unparse(node.func).startswith(("log", "np.log"))
                )
            if isinstance(node, ast.Compare) and any(map(_is_logical, [node.left, *node.comparators])):
                raise ModelError(
                    f"In the formula's {self.written(factor.expr)}, & and | would act before the comparison, unlike "
                    "in R. Put each comparison in brackets, as in I((x > 0) & (z > 0))."
                )
            if isinstance(node, ast.BinOp) and not _is_logical(node):
                node.left = ast.Call(ast.Name(AS_NUMBER), [node.left], [])
            elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.UAdd | ast.USub):
                node.operand = ast.Call(ast.Name(AS_NUMBER), [node.operand], [])
            elif isinstance(node, ast.Call) and _takes_only_numbers(ast.unparse(node.func)):
                node.args = [ast.Call(ast.Name(AS_NUMBER), [argument], []) for argument in node.args]
        self._before[code := ast.unparse(tree)] = factor.expr
        return Factor(code, eval_method=factor.eval_method)

    def as_flag(self, factor: Factor) -> Factor:
        self._before[code := f"{AS_FLAG}({factor.expr})"] = factor.expr
        return Factor(code, eval_method="python")


def _is_logical(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr | ast.BitXor)


def _has_out(call: ast.Call) -> bool:
    """Whether it gives NumPy's `out`, by name or by position."""
    if any(option.arg == "out" for option in call.keywords):
        return True
    name = ast.unparse(call.func)
    function: Any = getattr(np, name[3:], None) if name.startswith("np.") else FUNCTIONS.get(name)
    if isinstance(function, np.ufunc):
        return len(call.args) > function.nin
    try:
        out = (parameters := inspect.signature(function).parameters)["out"]
    except (KeyError, TypeError, ValueError):  # it has none, or no signature
        return False
    return out.kind is not out.KEYWORD_ONLY and len(call.args) > list(parameters).index("out")


def _takes_only_numbers(name: str) -> bool:
    """Given a boolean, such a function of NumPy's would work in half precision."""
    function = getattr(np, name.removeprefix("np."), None)
    return isinstance(function, np.ufunc) and not any(types.startswith("?") for types in function.types)


def halves(formula: str) -> tuple[str, str]:
    tildes = [token.start() for token in _TOKEN.finditer(formula) if token["sign"] == "~"]
    if not tildes or not formula[: tildes[0]].strip() or not formula[tildes[0] + 1 :].strip():
        raise ModelError(f"The formula {formula!r} needs an outcome, a ~ and terms, as in 'y ~ x + (1 | g)'.")
    return formula[: tildes[0]].strip(), formula[tildes[0] + 1 :].strip()


class Reader:
    def __init__(self, source: Source) -> None:
        self._source, self.aliases = source, Aliases(source.names)

    def outcome(self, text: str) -> Term:
        if re.search(r"\|\s*(trials|weights|cens)\(", text):
            raise ModelError(
                f"In {text!r}, leave out the | part, and name its column in trials=, weights= or censored=."
            )
        return self._terms(f"0 + I({self._aliased(text, in_code=True)})", text)[0]

    def side(self, text: str, not_predictors: Collection[str]) -> Side:
        """A `.` stands for all the columns but `not_predictors`."""
        code, groups = self._aliased(text, but=not_predictors), {}
        if re.search(r"-\s*offset\(", code):
            raise ModelError(f"In {text!r}, a minus would remove the offset. To subtract it, write + offset(-x).")
        names: dict[str, str] = {}  # one for each spelling, so that a minus can remove a group term
        for start, bar, end in reversed(list(_group_terms(code, text))):
            name = names.setdefault(code[start:end].replace(" ", ""), f"_g{len(names)}_")
            slopes, by = self._terms(code[start + 1 : bar], text), code[bar:end].lstrip("|")
            groups[name] = [
                GroupTerm(slopes, self._grouping(term), correlated=code[bar + 1] != "|")
                for term in self._terms(f"0 + {by}", text)
            ]
            code = f"{code[:start]}{name}{code[end + 1 :]}"
        side = Side([], [], [])
        for term in self._terms(code, text):
            kinds = [f.expr for f in term.factors if f.expr in groups or f.expr.startswith(("offset(", "s("))]
            if kinds and len(term.factors) > 1:
                raise ModelError(
                    f"In {text!r}, a group term, s() or offset() is part of an interaction. Add it with +."
                )
            if kinds and kinds[0] in groups:
                side.groups.extend(groups[kinds[0]])
            else:
                (side.offsets if kinds and kinds[0].startswith("offset(") else side.fixed).append(term)
        for term in (term for group in side.groups for term in group.slopes):
            if re.search(r"(^|:)(s|offset)\(", str(term)):
                raise ModelError(f"{self.aliases.written(term)} cannot vary by group. Put it outside the brackets.")
        return side

    def _grouping(self, term: Term) -> tuple[str, ...]:
        if not all(re.fullmatch(rf"(C|{AS_FACTOR})\(_c\d+_\)|_c\d+_", factor.expr) for factor in term.factors):
            raise ModelError(f"What follows a | must be columns, not {self.aliases.written(term)}. Make it one first.")
        return tuple(self.aliases.columns_in(term))

    def _terms(self, code: str, text: str) -> list[Term]:
        try:
            terms = list(Formula(code))  # type: ignore[call-overload]
            return [Term(map(self.aliases.counting, term.factors)) for term in terms]
        except (FormulaicError, SyntaxError) as error:
            cause = self.aliases.written(str(error).splitlines()[0])
            raise ModelError(f"The formula's {text!r} cannot be read: {cause}") from None

    def _aliased(self, text: str, in_code: bool = False, but: Collection[str] = ()) -> str:
        is_code = [in_code]  # for each open bracket, whether it holds Python and not terms

        def replaced(token: re.Match[str]) -> str:
            before, after, sign = text[: token.start()].rstrip(), text[token.end() :].lstrip(), token["sign"]
            if sign in ("(", "{", "["):
                is_code.append(is_code[-1] or sign != "(" or bool(re.search(f"{_LETTER}$", before)))
            elif sign in (")", "}", "]") and len(is_code) > 1:
                is_code.pop()
            elif sign == "^" or (sign == "*" and after.startswith("*")):
                if not is_code[-1] and not before.endswith(")"):
                    raise ModelError(f"In {text!r}, a power only crosses terms. For a square, write I(x**2).")
                return "**" if sign == "^" else sign
            elif sign == "." and not is_code[-1]:
                return f"({' + '.join(self._column(name, False) for name in self.aliases.of if name not in but)})"
            elif token[0] == "%in%":  # formulaic would add the outer term, which R does not
                advice = "x.isin([1, 2])" if is_code[-1] else "a:b, or b / a to have b as a term too"
                raise ModelError(f"In {text!r}, %in% is not known. Write {advice}.")
            elif token["quoted"] is not None:
                return self._column(token["quoted"], is_code[-1])
            elif token["name"] and not (is_code[-1] and (before.endswith(".") or re.match("=[^=]", after))):
                return self._name(token["name"], is_code[-1], is_called=after.startswith("("))
            return token[0]

        return _TOKEN.sub(replaced, text)

    def _name(self, name: str, in_code: bool, is_called: bool) -> str:
        """With dots, it may be a column such as Solar.R, an attribute of one such as day.dt.year, or np.sqrt."""
        parts = name.split(".")
        if name in self.aliases.of and not is_called:
            return self._column(name, in_code)
        if name in FUNCTIONS and is_called or (in_code and keyword.iskeyword(name)):
            return name
        if parts[0] in ("np", "contr") and len(parts) > 1 and (in_code or is_called):
            return name
        if in_code and "cat" in parts[1:]:
            raise ModelError(f"The formula's {name} would change with the levels in new data. Make it a column first.")
        for length in range(len(parts) - 1, 0, -1) if in_code else ():
            if (column := ".".join(parts[:length])) in self.aliases.of:
                return self._column(column, in_code) + name[len(column) :]
        if is_called:
            advice = f" {_FROM_R[name]}" if name in _FROM_R else suggest(name, (f for f in FUNCTIONS if f[0] != "_"))
            raise ModelError(f"The formula calls {name}(), which it does not know.{advice}")
        return self._column(name, in_code)

    def _column(self, name: str, in_code: bool) -> str:
        if name not in self.aliases.of:
            raise DataError(f"The formula has {name!r}, which is not a column of the data.{self._advice(name)}")
        alias = self.aliases.of[name]
        return f"{AS_FACTOR}({alias})" if not in_code and self._source.holds_labels(name) else alias

    def _advice(self, name: str) -> str:
        columns = list(self.aliases.of)
        if name in ("TRUE", "FALSE"):
            return f" Write {name.title()}."
        if len(columns) == 1:
            return f" Their only column is {columns[0]!r}. Was the file read with the right sep= and header=?"
        if any(column != name == column.strip() for column in columns):
            return " It has spaces around it there. Remove them with data.rename(columns=str.strip)."
        if longer := [column for column in columns if name in re.split(r"\W+", column)]:
            return f" Put a name such as {longer[0]!r} between backticks."
        return f"{suggest(name, columns)} They have {listing(map(repr, columns))}."


def _group_terms(code: str, text: str) -> Iterator[tuple[int, int, int]]:
    """Where each `(... | ...)` opens, has its bar, and closes."""
    opened: list[list[int]] = []
    for token in _TOKEN.finditer(code):
        sign, at = token["sign"], token.start()
        is_code = any(re.search(r"(\w\s*\(|[{\[])$", code[: marks[0] + 1]) for marks in opened)
        if sign in ("(", "{", "["):
            opened.append([at])
        elif sign == "|" and not is_code:
            if not opened or opened[-1][1:] not in ([], [at - 1]) or any(len(marks) > 1 for marks in opened[:-1]):
                raise ModelError(f"In {text!r}, each | needs brackets of its own, as in x + (1 | g) + (1 | h).")
            opened[-1].append(at)
        elif sign in (")", "}", "]") and opened and len(marks := opened.pop()) > 1:
            yield marks[0], marks[1], at
