"""Tell data from parameters."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

import jax
from jax._src.config import eager_constant_folding

from ppl.data.array import is_traced

_eager: ContextVar[bool | None] = ContextVar("eager", default=None)  # None outside a model
_dry = jax.make_user_context(False)  # JAX's own, so that no jitted function keeps a dry trace for a real one


@contextmanager
def inside_model(eager: bool) -> Iterator[None]:
    """`eager` says that parameters may be concrete JAX arrays. Otherwise they are tracers, and all else is data."""
    token = _eager.set(eager)
    try:
        yield
    finally:
        _eager.reset(token)


def unfolded() -> AbstractContextManager[None]:
    """For cheap work inside a model that need not be done at once, where each operation would be compiled alone."""
    return eager_constant_folding(False)


def dry_run(is_dry: bool) -> AbstractContextManager[None]:
    """For a trace that is read and never run, whose densities need no guards against a parameter that has strayed."""
    return _dry(is_dry)


def is_dry_run() -> bool:
    return _dry.value


def is_inside_model() -> bool:
    return _eager.get() is not None


def is_known(array: object) -> bool:
    """Whether an optional array is given, and can be read now."""
    return array is not None and not is_traced(array)


def is_constant(value: object) -> bool:
    """False if the value may depend on a parameter."""
    return not (is_traced(value) or (_eager.get() and isinstance(value, jax.Array)))
