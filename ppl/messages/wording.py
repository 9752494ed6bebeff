"""Pieces of messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


def suggest(name: Any, known: Iterable[Any]) -> str:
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
