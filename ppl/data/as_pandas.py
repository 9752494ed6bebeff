"""Run a table's methods in pandas, so that they mean what the user expects, and hand the results back as arrays."""

from typing import Any

import numpy as np
import pandas as pd

from ppl.data import array, snapshot

_HELPERS = ("pandas.core.indexing", "pandas.core.groupby", "pandas.core.strings", "pandas.core.window")


class _Helper:
    """Stands for a bound method, or for an object such as `.iloc`, `.cat` or a group-by."""

    def __init__(self, target: Any) -> None:
        self._target = target

    def __call__(self, *args: Any, **options: Any) -> Any:
        return from_pandas(self._target(*map(to_pandas, args), **{k: to_pandas(v) for k, v in options.items()}))

    def __getitem__(self, key: Any) -> Any:
        return from_pandas(self._target[tuple(map(to_pandas, key)) if isinstance(key, tuple) else to_pandas(key)])

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._target, name)
        if name == "codes" and (value < 0).any():  # as an index, pandas' -1 for "missing" would mean the last group
            value = value.replace(-1, np.nan)
        return from_pandas(value)

    def __iter__(self) -> Any:
        return (tuple(map(from_pandas, item)) for item in self._target)

    def __len__(self) -> int:
        return len(self._target)


def from_pandas(value: Any) -> Any:
    if isinstance(value, pd.DataFrame | pd.Series):
        return snapshot.snapshot(value)
    kind = type(value)
    is_helper = kind.__module__.startswith(_HELPERS) or kind.__name__.endswith(("Accessor", "Properties", "GroupBy"))
    return _Helper(value) if is_helper or kind.__name__ in ("method", "StringMethods") else value


def to_pandas(value: Any) -> Any:
    return value.to_pandas() if array.fields_of(value) else value
