"""Decide where a likelihood runs, and record the decision."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, NamedTuple, TypeVar, cast

import jax
import pyopencl as cl

from ppl.errors import BackendError
from ppl.ocl.device import Device, default_device, from_pyopencl, require_usable
from ppl.ocl.primitive import require_host

Backend = Literal["auto", "opencl", "jax"] | Device | cl.Device | Sequence[Device | cl.Device]
Prepared = TypeVar("Prepared")

# Below this much work a launch costs more than it saves, with JAX on the CPU. The CPU value is from
# `benchmarks/glm.py --auto`; the GPU value is an estimate.
_LEAST_WORK = {"cpu": 900_000, "gpu": 500_000}
_LEAST_BESIDE_CUDA = 50_000_000  # from `benchmarks/glm.py --auto` on an H100
_LEAST_RECODED = 1 << 15  # entries. A smaller x gains nothing, and as it is shares compiled code with other rows.


class Work(NamedTuple):
    """What one gradient costs JAX."""

    streamed: float  # in entries of a dense x
    scattered: float  # in gathers, each with its scatter
    crosses: bool  # whether a kernel would need a vector from the host, and send one back

    def pays_on(self, form: str) -> bool:
        if jax.default_backend() == "cpu":
            overhead = 5 if self.crosses else 1.7 if self.scattered else 1
            return self.streamed + 4 * self.scattered >= overhead * _LEAST_WORK[form]
        # There JAX scatters with atomics, whose order varies, so only a kernel gives the same bits each time.
        return form == "gpu" and not self.crosses and (self.scattered > 0 or self.streamed >= _LEAST_BESIDE_CUDA)


@dataclass
class Scope:
    """What a routine tells the distributions that it evaluates, and what they report back."""

    backend: Backend = "auto"
    devices: set[Device] = field(default_factory=set)
    likelihoods: list[object] = field(default_factory=list)  # holding these keeps their device copies alive
    site: str = ""  # the one that is being evaluated
    designs: dict[str, Callable[[], str]] = field(default_factory=dict)  # each says how its site's GLM is stored
    sums: dict[str, Any] = field(default_factory=dict)  # each site's RowSum, a type of the layer above


_scope: ContextVar[Scope | None] = ContextVar("backend_scope", default=None)


def current_scope() -> Scope | None:
    return _scope.get()


@contextmanager
def using(scope: Scope) -> Iterator[None]:
    token = _scope.set(scope)
    try:
        yield
    finally:
        _scope.reset(token)


def checked(backend: object) -> Backend:
    if isinstance(backend, cl.Device):
        return from_pyopencl(backend)
    if isinstance(backend, Device) or (isinstance(backend, str) and backend in ("auto", "opencl", "jax")):
        return backend  # type: ignore[return-value]
    if isinstance(backend, list | tuple) and backend and all(isinstance(one, Device | cl.Device) for one in backend):
        several = tuple(one if isinstance(one, Device) else from_pyopencl(one) for one in backend)
        if len({device.key for device in several}) < len(several):
            raise BackendError("backend names a device twice. List each once: it gets an equal share of the rows.")
        return several
    raise BackendError(
        f"backend must be 'auto', 'opencl', 'jax', one of ppl.ocl.devices() or a list of those devices, "
        f"but is {backend!r}."
    )


def usable_devices(backend: Backend) -> tuple[Device, ...]:
    """For a `checked` backend other than "jax"."""
    require_host()
    if isinstance(backend, str):
        return (default_device(),)
    return tuple(map(require_usable, cast(tuple[Device, ...], backend if isinstance(backend, tuple) else (backend,))))


def chosen(own: Backend | None) -> Backend:
    """A distribution's own backend wins over the routine's."""
    return own or (current_scope() or Scope()).backend


def may_recode(own: Backend | None, shape: tuple[int, int], crosses: bool) -> bool:
    """Whether to store columns of x as codes. Not for JAX on a GPU, where a dense product has a fixed order."""
    backend, (rows, columns) = chosen(own), shape
    if backend == "auto" and rows * columns < _LEAST_RECODED:
        return False
    return (
        jax.default_backend() == "cpu"
        or backend not in ("jax", "auto")
        or (backend == "auto" and not crosses and rows >= 100_000)
    )


def place(own: Backend | None, work: Work, prepare: Callable[[tuple[Device, ...]], Prepared]) -> Prepared | None:
    """Call `prepare` with the devices on which a likelihood is to run. Returns None for JAX."""
    scope = current_scope() or Scope()
    backend = own or scope.backend
    if backend == "jax" or (backend == "auto" and not work.pays_on("gpu")):
        return None
    devices: tuple[Device, ...] = ()
    try:
        devices = usable_devices(backend)
        if backend == "auto" and not work.pays_on(devices[0].form):
            return None
        prepared = prepare(devices)
    except BackendError as error:
        if backend != "auto" or (not devices and os.environ.get("PYOPENCL_CTX")):
            raise
        _note(f"ppl: backend='auto' is using JAX. {error}")
        return None
    scope.devices.update(devices)
    return prepared


@cache
def _note(message: str) -> None:
    logging.getLogger("ppl").warning(message)
