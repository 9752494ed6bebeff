"""Constant arrays, with whatever has been derived from them: checks passed, device copies.

Equal contents give the same `Resident`, so x crosses to a device once however often a model is traced.
A `Resident` never changes, so a copy cannot go stale.
"""

import threading
import weakref
from collections.abc import Callable, Hashable
from itertools import count
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd
import scipy.sparse

from ppl.data.array import Array, Data
from ppl.data.sparse import SparseData
from ppl.data.table import DummiesTable

Derived = TypeVar("Derived")
Matrix: TypeAlias = np.ndarray | pd.DataFrame

_MOST_RECENT = 4

_serials = count()
_lock = threading.RLock()
_living: "weakref.WeakValueDictionary[tuple[object, int], Resident]" = weakref.WeakValueDictionary()
_by_source: dict[int, "Resident"] = {}  # holds each for as long as the array that it came from lives


class Resident:
    def __init__(self, values: Any) -> None:
        # An array of floats or a CSR matrix. An x of booleans or integers stays so, and dummies stay in their frame.
        self.values, self.serial = values, next(_serials)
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
        frozen = isinstance(source, SparseData | DummiesTable) or (
            isinstance(source, Data) and not source.flags.writeable
        )
        with _lock:
            if frozen and id(source) in _by_source:
                return _by_source[id(source)]
            resident = Resident._with_contents(_contents(source), frozen)
            if id(source) not in _by_source:
                weakref.finalize(source, _by_source.pop, id(source), None)
            _by_source[id(source)] = resident
            return resident

    @staticmethod
    def _with_contents(values: Any, frozen: bool) -> "Resident":
        is_array = isinstance(values, np.ndarray)
        dtype = values.dtype if is_array and values.ndim == 2 and values.dtype.kind in "biu" else np.dtype(float)
        entries = values.data if scipy.sparse.issparse(values) else values if is_array else values[:1].to_numpy(float)
        sketch = type(values), dtype, values.shape, entries.flat[:: max(1, entries.size // 64)].astype(float).tobytes()
        for (other_sketch, _), other in list(_living.items()):
            if other_sketch == sketch and _equal(values, other.values):
                return other
        if is_array:
            values = _detached(values) if frozen and values.dtype == dtype else np.array(values, dtype, order="C")
            values.flags.writeable = False
        resident = Resident(values)
        _living[sketch, id(resident)] = resident
        return resident


def _contents(source: Array | SparseData | DummiesTable) -> Matrix | scipy.sparse.csr_array:
    if isinstance(source, DummiesTable):
        return source._origin.pandas
    return source.matrix if isinstance(source, SparseData) else np.asarray(source)


def _detached(values: np.ndarray) -> np.ndarray:
    """The same memory, held through its owner alone: a reference to the source would keep the source alive."""
    owner = values
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    if owner.flags.writeable or isinstance(owner, Data) or not owner.flags.c_contiguous or not values.size:
        return np.array(values, order="C")
    return np.ndarray(values.shape, values.dtype, owner, values.ctypes.data - owner.ctypes.data, values.strides)


def _equal(left: Any, right: Any) -> bool:
    if isinstance(left, pd.DataFrame):
        return left.equals(right)
    if scipy.sparse.issparse(left):
        return all(_equal(getattr(left, name), getattr(right, name)) for name in ("indptr", "indices", "data"))
    step = max(1, (1 << 18) // max(1, left[:1].size))
    return all(np.array_equal(left[i : i + step], right[i : i + step]) for i in range(0, len(left), step))
