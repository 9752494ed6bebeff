"""Carry a launch's exception out of compiled code, where XLA reduces it to text."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar
from uuid import uuid4

import jax

from ppl.errors import BackendError

_pending: dict[str, BaseException] = {}
_MOST_PENDING = 16  # nobody collects those raised under a user's own jit

Result = TypeVar("Result")


def ticketed(callback: Callable[..., Result]) -> Callable[..., Result]:
    """Make the text of the callback's failures a ticket for `reported`."""

    def guarded(*arguments: object) -> Result:
        try:
            return callback(*arguments)
        except (BackendError, KeyboardInterrupt) as error:
            ticket = uuid4().hex
            _pending[ticket] = error
            for old in list(_pending)[:-_MOST_PENDING]:
                _pending.pop(old, None)
            raise BackendError(f"{error} [launch {ticket}]") from error

    return guarded


@contextmanager
def reported() -> Iterator[None]:
    """Raise failures of compiled code in this block as `BackendError`."""
    try:
        yield
    except (ValueError, jax.errors.JaxRuntimeError) as error:
        ticket = re.search(r"\[launch (\w{32})\]", str(error))
        if ticket and (original := _pending.pop(ticket[1], None)):
            raise original from original.__cause__
        if ticket or str(error).startswith(("INTERNAL", "RESOURCE_EXHAUSTED")):
            raise BackendError(f"Compiled code failed: {str(error).splitlines()[-1]}") from error
        raise
