"""The stack, and the hooks that a context can implement."""

from contextvars import ContextVar
from typing import Any, NamedTuple, Self

from ppl.contexts.site import Site

REVERSE, FORWARD, FINITE_DIFFERENCES = MODES = ("reverse mode", "forward mode", "finite differences")

_stack: ContextVar[tuple["Context", ...]] = ContextVar("ppl_contexts", default=())


class Derivative(NamedTuple):
    """How a derivative was really taken."""

    mode: str
    compiled: bool
    adtype: Any = None  # the AD type that took it; None for a bare JAX transformation


class Context:
    """A `with` block that watches the models run inside it. Override any of the hooks.

    The site hooks see evaluations at concrete values, never a trace.
    """

    def __enter__(self) -> Self:
        _stack.set((*_stack.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        stack = _stack.get()
        position = max(i for i, context in enumerate(stack) if context is self)
        _stack.set(stack[:position] + stack[position + 1 :])

    @property
    def watches_sites(self) -> bool:
        """False saves the extra evaluation that shows a compiled model to its watchers."""
        return True

    def begin(self) -> None:
        """A new evaluation of a model starts."""

    def before(self, site: Site) -> None:
        """A site is about to be evaluated."""

    def after(self, site: Site) -> None:
        """A site has its value and log densities."""

    def differentiated(self, derivative: Derivative) -> None:
        """A derivative is being taken."""


def active() -> tuple[Context, ...]:
    """The contexts of this thread or task, outermost first."""
    return _stack.get()


def report(derivative: Derivative) -> None:
    for context in active():
        context.differentiated(derivative)
