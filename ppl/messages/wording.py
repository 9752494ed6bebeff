"""Pieces of messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from typing import Any

_first_row: ContextVar[int] = ContextVar("first_row", default=0)


@contextmanager
def rows_from(start: int) -> Iterator[None]:
    """For a share of the user's rows, whose messages must number them as in the whole."""
    token = _first_row.set(start)
    try:
        yield
    finally:
        _first_row.reset(token)


def row_number(position: Any) -> int:
    return _first_row.get() + int(position)


def suggest(name: object, known: Iterable[object]) -> str:
    spellings = {str(k).casefold(): str(k) for k in known}
    nearest = get_close_matches(str(name).casefold(), spellings, n=1, cutoff=0)
    return f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""


def listing(names: Iterable[str], most: int = 6) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def in_bytes(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
