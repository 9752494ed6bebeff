"""Notice that a global has changed under one of the user's helper functions.

A model's own body runs afresh in every routine. But JAX remembers the trace of a function that went through `jit`,
`scan` or the like, with the globals that it read then, and so do the kernels for a family's row.
"""

import dataclasses
import os
import pickle
import site
import sys
import sysconfig
import weakref
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import jax
import numpy
import numpyro
import pandas
import scipy

from ppl.data.array import is_traced

_NOT_THE_USERS = (
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
    site.getusersitepackages(),
    os.path.join(Path(__file__).parents[1], ""),
    # Wherever they are installed, as by a cluster's modules. To search them would take minutes.
    *(os.path.join(package.__path__[0], "") for package in (jax, numpy, numpyro, pandas, scipy)),
    "<frozen",
)

_last_read: "weakref.WeakKeyDictionary[FunctionType, list[object]]" = weakref.WeakKeyDictionary()
_epoch = 0


def epoch() -> int:
    """Part of the key of a kernel. It moves on when a change is noticed."""
    return _epoch


def refresh(*roots: object, body: object = None) -> None:
    """Forget all traces if a helper that these values, or the function `body`, lead to would now read other values."""
    global _epoch
    now = _reads_of_helpers(roots, body)
    if any(_last_read.get(helper, read) != read for helper, read in now.items()):
        _epoch += 1
        jax.clear_caches()
    _last_read.update(now)


def state_of(body: object) -> list[object]:
    """Equal for as long as the function, and its helpers, read the same values."""
    return [_epoch, *map(_fingerprint, _reads(body) if isinstance(body, FunctionType) else ())]


@contextmanager
def refreshed(*roots: object, body: object) -> Iterator[None]:
    """What helpers change while they run, such as a counter or a cache of their own, is no reason to start again."""
    refresh(*roots, body=body)
    try:
        yield
    finally:
        _last_read.update(_reads_of_helpers(roots, body))


def _reads_of_helpers(roots: object, body: object) -> dict[FunctionType, list[object]]:
    found: dict[FunctionType, list[object]] = {}
    pending = [
        *_leaves(roots, (), set()),
        *(_reads(body) if isinstance(body, FunctionType) else _leaves(body, (), set())),
    ]
    while pending:
        if isinstance(helper := pending.pop(), FunctionType) and _is_users(helper) and helper not in found:
            reads = _reads(helper)
            found[helper] = list(map(_fingerprint, reads))
            pending += reads
    return found


def _reads(function: FunctionType) -> list[object]:
    names = tuple(_names(function.__code__))
    values = [function.__globals__.get(name) for name in names] + [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            values.append(cell.cell_contents)
    return list(_leaves(values, names, set()))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names(constant) if isinstance(constant, CodeType) else ()


def _leaves(value: object, names: tuple[str, ...], seen: set[int]) -> Iterator[object]:
    """The values inside containers, wrappers and the user's own objects. Of a module, only those called `names`."""
    if _is_data(value) or id(value) in seen or not (parts := _parts(value, names)):
        yield value
        return
    seen.add(id(value))
    for part in parts:
        yield from _leaves(part, names, seen)


def _parts(value: Any, names: tuple[str, ...]) -> list[object]:
    if isinstance(value, list | tuple | set | frozenset):
        return [*value, type(value)]
    if isinstance(value, Mapping):
        return [*value.keys(), *value.values()] if isinstance(value, dict) else []
    if isinstance(value, ModuleType):
        return [vars(value).get(name) for name in names] if _is_users(value) else []
    if isinstance(value, property | cached_property):
        return [getattr(value, "fget", None), getattr(value, "func", None)]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, type):
        own = [vars(base) for base in value.__mro__ if _is_users(base)]
        return [part for members in own for name, part in members.items() if name[:2] != "__" or callable(part)]
    if isinstance(value, FunctionType) and _is_users(value):
        return []
    if hasattr(value, "__dict__") and "__wrapped__" in vars(value):
        return [value.__wrapped__]
    if dataclasses.is_dataclass(value):
        fields = [field for field in dataclasses.fields(value) if field.init or _is_users(type(value))]
        return [type(value), *(getattr(value, field.name, None) for field in fields)]
    if isinstance(value, SimpleNamespace) or (hasattr(value, "__dict__") and _is_users(type(value))):
        return [type(value), vars(value)]
    return []


def _is_data(value: object) -> bool:
    return isinstance(value, int | float | complex | str | bytes) or hasattr(type(value), "__array__")


def _is_users(value: FunctionType | ModuleType | type) -> bool:
    if isinstance(value, FunctionType):
        return not value.__code__.co_filename.startswith(_NOT_THE_USERS)
    module = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
    file = getattr(module, "__file__", None)
    return not file.startswith(_NOT_THE_USERS) if file else getattr(module, "__name__", "") == "__main__"


def _fingerprint(value: object) -> object:
    if isinstance(value, FunctionType):
        return weakref.ref(value)
    if _is_data(value) and not is_traced(value):
        with suppress(pickle.PicklingError, TypeError, AttributeError):  # an array of arbitrary objects
            return zlib.crc32(pickle.dumps(value))
    return type(value) if isinstance(value, list | tuple | dict) else id(value)
