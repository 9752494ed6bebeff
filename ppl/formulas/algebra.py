"""R's algebra of terms: `+`, `-`, `:`, `*`, `/`, `^`, and the 0 or 1 that sets the intercept."""

from collections.abc import Iterable
from itertools import chain

from ppl.errors import ModelError

MOST_TERMS = 10_000
_MOST_PAIRS = 20 * MOST_TERMS  # of terms that one operator may multiply; many give the same product
_SIGNS = ("+", "-", ":", "*", "/", "^", "(", ")", "")

Term = tuple[str, ...]  # its variables, in the order written; none for the intercept


def expanded(tokens: Iterable[str]) -> list[Term]:
    """By degree, and then as written. A token is a sign, a number or a variable."""
    parser = _Parser(tokens)
    terms = parser.sum()
    parser.expect("")
    return [()] * parser.has_intercept + sorted(terms, key=len)


class _Parser:
    """One method for each level of R's precedence, the loosest first."""

    def __init__(self, tokens: Iterable[str]) -> None:
        self._tokens = [*tokens, ""][::-1]
        self.has_intercept = True  # the last 0 or 1 decides, however deep in brackets
        self._is_removing = False  # under an odd number of minus signs

    def _take(self, *signs: str) -> str | None:
        return self._tokens.pop() if self._tokens[-1] in signs else None

    def expect(self, sign: str) -> None:
        if self._take(sign) is None:
            found = self._tokens[-1]
            raise ModelError(f"cannot be read: {f'{found} is out of place' if found else 'a bracket is left open'}.")

    def sum(self) -> list[Term]:
        terms = {frozenset(term): term for term in self._product()}
        while sign := self._take("+", "-"):
            self._is_removing ^= sign == "-"
            for term in self._product():
                if sign == "+":
                    terms.setdefault(frozenset(term), term)
                else:
                    terms.pop(frozenset(term), None)
            self._is_removing ^= sign == "-"
            _require_few(len(terms) <= MOST_TERMS)
        return list(terms.values())

    def _product(self) -> list[Term]:
        left = self._interaction()
        while sign := self._take("*", "/"):
            if not (right := self._interaction()):
                continue
            if sign == "*":
                left = _distinct(left, right, _crossed(left, right))
            else:
                left = _distinct(left, _crossed(left and [tuple(chain(*left))], right))
        return left

    def _interaction(self) -> list[Term]:
        left = self._signed()
        while self._take(":"):
            left = _crossed(left, self._signed())
        return left

    def _signed(self) -> list[Term]:
        if not (sign := self._take("+", "-")):
            return self._power()
        self._is_removing ^= sign == "-"
        terms = self._signed()
        self._is_removing ^= sign == "-"
        return terms if sign == "+" else []

    def _power(self) -> list[Term]:
        terms = base = self._atom()
        if self._take("^"):
            if not (power := self._tokens.pop()).isdecimal() or float(power) < 1:
                raise ModelError("cannot be read: a power of terms must be a whole number, as in (a + b + c)^2.")
            for _ in range(1, int(min(float(power), len(base)))):
                terms = _crossed(terms, base)
        return terms

    def _atom(self) -> list[Term]:
        if self._take("("):
            terms = self.sum()
            self.expect(")")
            return terms
        if (token := self._tokens.pop()) in _SIGNS:
            raise ModelError(f"cannot be read: a term is missing {f'before {token}' if token else 'at its end'}.")
        if token in ("0", "1"):
            self.has_intercept = (token == "1") != self._is_removing
            return []
        if token.replace(".", "", 1).isdecimal():
            raise ModelError(f"has the number {token} as a term. For arithmetic, write such as I({token} * x).")
        if self._is_removing and token.startswith("offset("):
            raise ModelError("has a minus that would remove the offset. To subtract it, write + offset(-x).")
        return [(token,)]


def _crossed(left: list[Term], right: list[Term]) -> list[Term]:
    if not left or not right:  # R would drop the other side too, without a word
        raise ModelError(
            "has a :, * or / with no term on one side, as in 1:x or -a:b. Put 0 and 1 on their own, and remove terms "
            "after the others: a * b - a:b."
        )
    _require_few(len(left) * len(right) <= _MOST_PAIRS)
    return _distinct(tuple(dict.fromkeys(one + other)) for one in left for other in right)


def _distinct(*parts: Iterable[Term]) -> list[Term]:
    terms: dict[frozenset[str], Term] = {}
    for term in chain(*parts):
        terms.setdefault(frozenset(term), term)
    _require_few(len(terms) <= MOST_TERMS)
    return list(terms.values())


def _require_few(are_few: bool) -> None:
    if not are_few:
        raise ModelError(
            f"multiplies out to more than {MOST_TERMS:,} terms, which is the limit. For the columns and their pairs "
            "alone, write (a + b + c)^2."
        )
