"""Hold Ctrl-C back while draws are being saved or gathered."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_MOST_DEFERRED = 2  # an impatient second press must not lose the draws, and a third must always get out


@contextmanager
def deferred() -> Iterator[list[BaseException]]:
    """Gives a list, to which Ctrl-C adds a `KeyboardInterrupt` instead of raising it."""
    noted: list[BaseException] = []
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield noted
        return

    def note(*_: object) -> None:
        noted.append(KeyboardInterrupt())
        if sum(isinstance(stop, KeyboardInterrupt) for stop in noted) >= _MOST_DEFERRED:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, note)
    try:
        yield noted
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
