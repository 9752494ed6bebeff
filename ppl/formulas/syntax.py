"""Read lme4's notation. Each column's name gives way to an alias, so that any name may stand in an expression."""

import ast
import keyword
import re
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from formulaic.parser.types import Factor, Term

from ppl.errors import DataError, ModelError, OptionError
from ppl.formulas.advice import FOR_CALLS, FOR_OUTCOMES
from ppl.formulas.algebra import expanded
from ppl.formulas.columns import DataSource
from ppl.formulas.expressions import require_row_by_row
from ppl.formulas.latent.calls import KINDS, Call, call_of, misuse
from ppl.formulas.transforms import AS_FACTOR, AS_NUMBER
from ppl.formulas.vocabulary import CALLS, CONTRASTS
from ppl.messages.wording import listing, suggest

_LETTER = r"[^\s!-/:-@\[-^`{-~]"  # anything but space and ASCII punctuation; \w would split a Hindi word
_TOKEN = re.compile(
    rf"""(?P<text>'[^']*'|"[^"]*"|%in%)|`(?P<quoted>[^`]*)`|(?P<number>\.?[0-9][0-9.]*(?:[eE][+-]?[0-9]+)?)(?!{_LETTER})
    |(?P<name>{_LETTER}(?:{_LETTER}|\.)*)|(?P<sign>\S)""",
    re.VERBOSE,
)
_ALIAS = re.compile(rf"{AS_FACTOR}\((_c\d+_)\)|(_c\d+_)")
_PLAIN = re.compile(rf"(I|C|{AS_FACTOR})\(_c\d+_\)|_c\d+_")  # a column with nothing to check
SMOOTHS = ("s(", "te(")
_LATENT = re.compile(r"_l\d+_")
_FUNCTIONS = [name for name in (*CALLS, *KINDS) if "." not in name]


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
    latent: list[Call]


class SmoothCall(NamedTuple):
    """`s(x, by=g)` or `te(x, z)`, taken apart."""

    code: str  # without `by`
    names: list[str]  # of its columns, as they were written
    by: str | None  # code


class Aliases:
    def __init__(self, columns: list[str]) -> None:
        self.of = {name: f"_c{j}_" for j, name in enumerate(columns)}
        self._names = {alias: name for name, alias in self.of.items()}
        self._before: dict[str, str] = {}  # by rewritten code, what it was

    def columns_in(self, code: object) -> list[str]:
        return list(dict.fromkeys(self._names[one or other] for one, other in _ALIAS.findall(str(code))))

    def written(self, code: object) -> str:
        """In the user's own names."""
        text = str(code)
        for rewritten in sorted(self._before, key=len, reverse=True):
            text = text.replace(rewritten, self._before[rewritten])
        return _ALIAS.sub(lambda found: self._names.get(found[1] or found[2], found[0]), text)

    def factor(self, code: str) -> Factor:
        """Checked, and with booleans as 0 and 1 in arithmetic and in functions of a number, as in R."""
        if _PLAIN.fullmatch(code):
            return Factor(code)
        tree = ast.parse(code.strip(), mode="eval").body
        code = ast.unparse(tree)
        if any(isinstance(n, ast.Compare) and any(map(_is_logical, [n.left, *n.comparators])) for n in ast.walk(tree)):
            raise ModelError(
                f"In the formula's {self.written(code)}, & and | would act before the comparison, unlike in R. Put "
                "each comparison in brackets, as in I((x > 0) & (z > 0))."
            )
        try:
            require_row_by_row(tree)
        except ModelError as error:
            raise ModelError(self.written(f"The formula's {code} {error}")) from None
        for node in list(ast.walk(tree)):
            if isinstance(node, ast.BinOp) and not _is_logical(node):
                node.left = ast.Call(ast.Name(AS_NUMBER), [node.left], [])
            elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.UAdd | ast.USub):
                node.operand = ast.Call(ast.Name(AS_NUMBER), [node.operand], [])
            elif isinstance(node, ast.Call) and _takes_only_numbers(ast.unparse(node.func)):
                node.args = [ast.Call(ast.Name(AS_NUMBER), [argument], []) for argument in node.args]
        if (rewritten := ast.unparse(tree)) != code:
            self._before[rewritten] = code
        return Factor(rewritten, eval_method="python")

    def smooth(self, code: str, source: DataSource) -> SmoothCall:
        call = ast.parse(self._before.get(code, code), mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            raise ModelError(f"The formula's {self.written(code)} must be a term of its own. Add it with +.")
        by = next((ast.unparse(option.value) for option in call.keywords if option.arg == "by"), None)
        call.keywords = [option for option in call.keywords if option.arg != "by"]
        columns = [*call.args, *(option.value for option in call.keywords if option.arg != "k")]
        if by in self._names and source.holds_labels(self._names[by]):
            by = f"{AS_FACTOR}({by})"
        names = [self.written(ast.unparse(column)) for column in columns]
        return SmoothCall(self.factor(ast.unparse(call)).expr, names, by and self.factor(by).expr)


def _is_logical(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr)


def _takes_only_numbers(name: str) -> bool:
    """Given a boolean, such a function of NumPy's would work in half precision."""
    function = getattr(np, name.removeprefix("np."), None)
    return isinstance(function, np.ufunc) and not any(types.startswith("?") for types in function.types)


def halves(formula: str) -> tuple[str, str]:
    tildes = [token.start() for token in _TOKEN.finditer(formula) if token["sign"] == "~"]
    if not tildes or not formula[: tildes[0]].strip() or not formula[tildes[0] + 1 :].strip():
        raise ModelError(f"The formula {formula!r} needs an outcome, a ~ and terms, as in 'y ~ x + (1 | g)'.")
    return formula[: tildes[0]].strip(), formula[tildes[0] + 1 :].strip()


class FormulaReader:
    _calls: Mapping[str, Call] = {}  # in the side that is being read, by the names that stand for them

    def __init__(self, source: DataSource) -> None:
        self._source, self.aliases = source, Aliases(source.names)

    def outcome(self, text: str) -> Term:
        if (added := re.search(r"\|\s*(?:resp_)?(\w+)\(", text)) and added[1] in FOR_OUTCOMES:
            raise ModelError(f"In {text!r}, leave out the | part. {FOR_OUTCOMES[added[1]]}")
        return self._terms(f"0 + I({self._aliased(text, in_code=True)})", text)[0]

    def side(self, text: str, not_predictors: Collection[str]) -> Side:
        """A `.` stands for all the columns but `not_predictors`."""
        without_calls, calls = self._without_latent(text)
        self._calls = calls
        try:
            code, groups = self._aliased(without_calls, but=not_predictors), {}
        except ModelError as error:
            raise ModelError(str(error).replace(repr(without_calls), repr(text))) from None
        names: dict[str, str] = {}  # one for each spelling, so that a minus can remove a group term
        for start, bar, end in reversed(list(_group_terms(code, text))):
            name = names.setdefault(code[start:end].replace(" ", ""), f"_g{len(names)}_")
            slopes, by = self._terms(code[start + 1 : bar], text), code[bar:end].lstrip("|")
            groups[name] = [
                GroupTerm(slopes, self._grouping(term), correlated=code[bar + 1] != "|")
                for term in self._terms(f"0 + {by}", text)
            ]
            if not groups[name]:
                raise ModelError(f"In {text!r}, a column must follow each |, as in (1 | g).")
            code = f"{code[:start]} {name} {code[end + 1 :]}"
        side = Side([], [], [], [])
        for term in self._terms(code, text):
            if str(term) in calls:
                side.latent.append(calls[str(term)])
                continue
            for name in _LATENT.findall(str([term, *(groups.get(f.expr) for f in term.factors)])):
                raise misuse(calls[name].kind, f"{calls[name]}, as part of another term,")
            kinds = [f.expr for f in term.factors if f.expr in groups or f.expr.startswith(("offset(", *SMOOTHS))]
            if kinds and len(term.factors) > 1:
                raise ModelError(
                    f"In {text!r}, a group term, s(), te() or offset() is part of an interaction. Add it with +."
                    + " For a smooth in each level of a factor, write s(x, by=g)." * kinds[0].startswith(SMOOTHS)
                )
            if kinds and kinds[0] in groups:
                side.groups.extend(groups[kinds[0]])
            else:
                (side.offsets if kinds and kinds[0].startswith("offset(") else side.fixed).append(term)
        for term in (term for group in side.groups for term in group.slopes):
            if re.search(r"(^|:)(s|te|offset)\(", str(term)):
                raise ModelError(f"{self.aliases.written(term)} cannot vary by group. Put it outside the brackets.")
        return side

    def _without_latent(self, text: str) -> tuple[str, dict[str, Call]]:
        """With a name in place of each such call, since its arguments are not all columns."""
        tokens, names, pieces, end = list(_TOKEN.finditer(text)), dict[Call, str](), list[str](), 0
        words = [token[0] for token in tokens]
        for first, kind in enumerate(words):
            if kind not in KINDS or words[first + 1 : first + 2] != ["("] or tokens[first].start() < end:
                continue
            depths = accumulate((word == "(") - (word == ")") for word in words[first + 1 :])
            last = next((i for i, depth in enumerate(depths, first + 1) if not depth), len(words) - 1)
            written = text[tokens[first].start() : tokens[last].end()]
            is_grouped = words[:first][-3:] == ["(", "1", "|"] and words[last + 1 : last + 2] == [")"]
            if words[last] != ")" or is_grouped != (kind == "gr"):
                raise misuse(kind, written)
            call = call_of(kind, tokens[first + 2 : last], written, lambda name: self._column(name, True))
            pieces += [text[end : tokens[first - 3 * is_grouped].start()], names.setdefault(call, f" _l{len(names)}_ ")]
            end = tokens[last + is_grouped].end()
        return "".join([*pieces, text[end:]]), {name.strip(): call for call, name in names.items()}

    def residuals(self, text: object) -> Call:
        rest, calls = self._without_latent(text) if isinstance(text, str) else ("", {})
        if rest.strip() not in calls or calls[rest.strip()].kind != "ar1":
            raise OptionError(f"residuals must be 'ar1(t)', or 'ar1(t | g)' for a series in each group, not {text!r}.")
        return calls[rest.strip()]

    def _grouping(self, term: Term) -> tuple[str, ...]:
        if not all(re.fullmatch(rf"(C|{AS_FACTOR})\(_c\d+_\)|_c\d+_", factor.expr) for factor in term.factors):
            raise ModelError(f"What follows a | must be columns, not {self.aliases.written(term)}. Make it one first.")
        return tuple(self.aliases.columns_in(term))

    def _terms(self, code: str, text: str) -> list[Term]:
        try:
            pieces = list(_pieces(code))
            factors = {piece: self._factor(piece) for piece in dict.fromkeys(pieces)}
            try:
                terms = expanded(factors[piece].expr for piece in pieces)
            except ModelError as error:
                raise ModelError(f"The formula's {text!r} {self.aliases.written(error)}") from None
        except (SyntaxError, RecursionError, MemoryError) as error:
            cause = error.msg if isinstance(error, SyntaxError) else "it is nested too deeply"
            raise ModelError(f"The formula's {text!r} cannot be read: {self.aliases.written(cause)}.") from None
        by_code = {factor.expr: factor for factor in factors.values()}
        return [Term([by_code[code] for code in term] or [Factor("1", eval_method="literal")]) for term in terms]

    def _factor(self, piece: str) -> Factor:
        """A sign, a number and a group term stand for themselves."""
        if re.fullmatch(r"[-+:*/^()]|[\d.]+|_[gl]\d+_", piece):
            return Factor(piece)
        return self.aliases.factor(piece[1:-1] if piece.startswith("{") and piece.endswith("}") else piece)

    def _aliased(self, text: str, in_code: bool = False, but: Collection[str] = ()) -> str:
        is_code = [in_code]  # for each open bracket, whether it holds Python and not terms

        def replaced(token: re.Match[str]) -> str:
            before, after, sign = text[: token.start()].rstrip(), text[token.end() :].lstrip(), token["sign"]
            if sign in ("(", "{", "["):
                is_code.append(is_code[-1] or sign != "(" or bool(re.match(_LETTER, before[-1:])))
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
        if name in self._calls:
            if in_code:
                raise misuse(self._calls[name].kind, f"{self._calls[name]}, inside a call,")
            return name
        if (name in CALLS or name in CONTRASTS) and is_called or (in_code and keyword.iskeyword(name)):
            return name
        if parts[0] in ("np", "contr") and len(parts) > 1 and (in_code or is_called):
            return name
        if in_code and "cat" in parts[1:]:
            raise ModelError(f"The formula's {name} would change with the levels in new data. Make it a column first.")
        for length in range(len(parts) - 1, 0, -1) if in_code else ():
            if (column := ".".join(parts[:length])) in self.aliases.of:
                return self._column(column, in_code) + name[len(column) :]
        if is_called and name in KINDS:
            raise misuse(name, f"{name}(...)")
        if is_called:
            near = suggest(name, get_close_matches(name.casefold(), _FUNCTIONS, cutoff=0.65))
            advice = f" {FOR_CALLS[name]}" if name in FOR_CALLS else near or " Make it a column first."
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
        if name == "Intercept":
            return " Leave out 0 + Intercept: the intercept's site has that name already."
        if len(columns) == 1:
            return f" Their only column is {columns[0]!r}. Was the file read with the right sep= and header=?"
        if any(column != name == column.strip() for column in columns):
            return " It has spaces around it there. Remove them with data.rename(columns=str.strip)."
        if longer := [column for column in columns if name in re.split(r"\W+", column)]:
            return f" Put a name such as {longer[0]!r} between backticks."
        return f"{suggest(name, columns)} They have {listing(map(repr, columns))}."


def _pieces(code: str) -> Iterator[str]:
    """The signs of the algebra, and between them each name, call or `{...}` whole."""
    depth, start, end = 0, 0, 0
    for token in _TOKEN.finditer(code.replace("**", "^ ")):  # of the same length, so that places hold in `code`
        sign, is_pending = token["sign"], end > start
        goes_on = depth or (is_pending and sign in ("(", "["))
        if not goes_on:
            yield from [code[start:end]] * is_pending
            start = token.start()
        end = token.end()
        if goes_on or sign == "{":
            depth += (sign in ("(", "[", "{")) - (sign in (")", "]", "}"))
        elif sign:
            yield sign
            start = end
    yield from [code[start:end]] * (end > start)


def _group_terms(code: str, text: str) -> Iterator[tuple[int, int, int]]:
    """Where each `(... | ...)` opens, has its bar, and closes."""
    opened: list[list[int]] = []
    is_code, follows_name = [False], False  # for each open bracket, whether it holds Python and not terms
    for token in _TOKEN.finditer(code):
        sign, at = token["sign"], token.start()
        if sign in ("(", "{", "["):
            opened.append([at])
            is_code.append(is_code[-1] or sign != "(" or follows_name)
        elif sign == "|" and not is_code[-1]:
            if not opened or opened[-1][1:] not in ([], [at - 1]) or any(len(marks) > 1 for marks in opened[:-1]):
                raise ModelError(f"In {text!r}, each | needs brackets of its own, as in x + (1 | g) + (1 | h).")
            opened[-1].append(at)
        elif sign in (")", "}", "]") and opened:
            is_code.pop()
            if len(marks := opened.pop()) > 1:
                yield marks[0], marks[1], at
        follows_name = bool(token["name"])
