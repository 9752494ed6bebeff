"""Constant arrays, with whatever has been derived from them: checks passed, device copies.

Equal contents give the same `Resident`, so x crosses to a device once however often a model is traced.
A `Resident` never changes, so a copy cannot go stale.
"""

import threading
import weakref
from collections.abc import Callable, Hashable
from itertools import count
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import scipy.sparse

from ppl.data.array import Data
from ppl.data.sparse import SparseData

Derived = TypeVar("Derived")
Matrix = np.ndarray | pd.DataFrame

_MOST_RECENT = 4

_serials = count()
_lock = threading.RLock()
_living: "weakref.WeakValueDictionary[tuple[Any, bytes, int], Resident]" = weakref.WeakValueDictionary()
_by_source: dict[int, "Resident"] = {}  # holds each for as long as the array that it came from lives


class Resident:
    def __init__(self, values: Any) -> None:
        self.values, self.serial = values, next(_serials)  # a NumPy array, or a CSR matrix
        self._recent: dict[Hashable, Any] = {}
        self._derived: dict[Hashable, Any] = {}

    def derived(self, key: Hashable, compute: Callable[[], Derived]) -> Derived:
        with _lock:
            if key not in self._derived:
                self._derived[key] = compute()
            return self._derived[key]

    def recent(self, key: Hashable, compute: Callable[[], Derived]) -> Derived:
        """For what also depends on other arrays, as when one x meets many outcomes. Only the latest few are kept."""
        with _lock:
            self._recent[key] = self._recent.pop(key) if key in self._recent else compute()
            if len(self._recent) > _MOST_RECENT:
                del self._recent[next(iter(self._recent))]
            return self._recent[key]

    @staticmethod
    def of(source: Any) -> "Resident":
        frozen = isinstance(source, SparseData) or (isinstance(source, Data) and not source.flags.writeable)
        with _lock:
            if frozen and id(source) in _by_source:
                return _by_source[id(source)]
            values = source.matrix if isinstance(source, SparseData) else np.asarray(source)
            resident = Resident._with_contents(values, frozen and values.dtype == np.float64)
            if id(source) not in _by_source:
                weakref.finalize(source, _by_source.pop, id(source), None)
            _by_source[id(source)] = resident
            return resident

    @staticmethod
    def _with_contents(values: Any, shareable: bool) -> "Resident":
        is_sparse = scipy.sparse.issparse(values)
        entries = values.data if is_sparse else values
        sample = bytes(is_sparse) + entries.flat[:: max(1, entries.size // 64)].astype(float).tobytes()
        for (shape, other_sample, _), other in list(_living.items()):
            if (shape, other_sample) == (values.shape, sample) and _equal(values, other.values):
                return other
        if not is_sparse:
            values = _detached(values) if shareable else np.array(values, np.float64, order="C")
            values.flags.writeable = False
        resident = Resident(values)
        _living[values.shape, sample, id(resident)] = resident
        return resident


def _detached(values: np.ndarray) -> np.ndarray:
    """The same memory, held through its owner alone: a reference to the source would keep the source alive."""
    owner = values
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    if owner.flags.writeable or isinstance(owner, Data) or not owner.flags.c_contiguous or not values.size:
        return np.array(values, order="C")
    return np.ndarray(values.shape, values.dtype, owner, values.ctypes.data - owner.ctypes.data, values.strides)


def _equal(left: Any, right: Any) -> bool:
    if scipy.sparse.issparse(left):
        return all(_equal(getattr(left, name), getattr(right, name)) for name in ("indptr", "indices", "data"))
    step = max(1, (1 << 18) // max(1, left[:1].size))
    return all(np.array_equal(left[i : i + step], right[i : i + step]) for i in range(0, len(left), step))
