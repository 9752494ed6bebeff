"""Read such a term's call. Its arguments are names and constants, and never expressions."""

import ast
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from ppl.errors import ModelError

_USAGE = {
    **{kind: f"{kind}(t), or {kind}(t | g) for a series in each group" for kind in ("ar1", "rw1", "rw2")},
    **{kind: f"{kind}(area, W), with matrices={{'W': ...}}" for kind in ("icar", "bym2")},
    "gr": "(1 | gr(id, A)), with matrices={'A': ...}",
    "gp": "gp(x), or gp(x, y, kernel='matern32', k=100)",
    "mo": "mo(x)",
}
KINDS = _USAGE.keys()
_WITH_MATRIX, _SERIES = ("icar", "bym2", "gr"), ("ar1", "rw1", "rw2")
# Each token is spelt by one letter: n for a name, c for a constant, and a sign for itself.
_FORMS = (
    dict.fromkeys(_SERIES, r"n(\|n(:n)*)?")
    | dict.fromkeys(_WITH_MATRIX, r"n,(n=)?n")
    | {"gp": r"n(,n)*(,n=c)*", "mo": "n"}
)


class Call(NamedTuple):
    kind: str
    columns: tuple[str, ...]
    by: tuple[str, ...] = ()
    matrix: str = ""
    options: tuple[tuple[str, object], ...] = ()

    def __str__(self) -> str:
        return f"{self.kind}({', '.join(self.columns)}{' | ' * bool(self.by)}{':'.join(self.by)})"


def misuse(kind: str, written: str) -> ModelError:
    return ModelError(
        f"The formula's {written} cannot be read. Write {_USAGE[kind]}, as a term of its own, with plain columns."
    )


def call_of(kind: str, tokens: Sequence[re.Match[str]], written: str, require_column: Callable[[str], object]) -> Call:
    """`tokens` are those between its brackets."""
    form = "".join(one["sign"] or ("c" if one["text"] or one["number"] else "n") for one in tokens)
    if not re.fullmatch(_FORMS[kind], form):
        raise misuse(kind, written)
    words = [one["quoted"] or one[0] for one in tokens]
    end = re.match(r"n(,n(?!=))*" if kind == "gp" else "n", form).end()  # type: ignore[union-attr]
    call = Call(kind, tuple(words[:end:2]))
    if kind in _SERIES:
        call = call._replace(by=tuple(words[2::2]))
    elif kind in _WITH_MATRIX:
        call = call._replace(matrix=words[-1])
    elif kind == "gp":
        with suppress(ValueError, SyntaxError):
            call = call._replace(
                options=tuple(zip(words[end + 1 :: 4], map(ast.literal_eval, words[end + 3 :: 4]), strict=True))
            )
        if 4 * len(dict(call.options)) != len(form) - end or not dict(call.options).keys() <= {"kernel", "k"}:
            raise misuse(kind, written)
    if len({*call.columns, *call.by}) < len(call.columns + call.by):
        raise ModelError(f"The formula's {written} has a column twice.")
    for name in (*call.columns, *call.by):
        require_column(name)
    return call
