"""Running totals that let a test prove what the devices did."""

import threading
from collections import Counter
from typing import NamedTuple

_totals: Counter[str] = Counter()
_lock = threading.RLock()  # re-entrant: a finaliser may count while this thread is counting


class Counters(NamedTuple):
    """What the OpenCL devices have done in this process.

    Args:
        launches: the passes over a matrix, whatever the size of the batch.
        x_uploads: how often a matrix of predictors was copied to a device.
        device_bytes: the memory that is held now.
    """

    launches: int
    x_uploads: int
    device_bytes: int


def count(name: str, amount: int = 1) -> None:
    with _lock:
        _totals[name] += amount


def total(name: str) -> int:
    return _totals[name]


def counters() -> Counters:
    """Totals over all devices since this process started."""
    return Counters(*map(total, Counters._fields))
