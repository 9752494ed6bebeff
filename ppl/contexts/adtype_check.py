"""Prove which kind of derivative ran."""

from itertools import count
from typing import Any, Self

from ppl.contexts.base import MODES, Derivative
from ppl.contexts.callback import CallbackContext
from ppl.errors import IncorrectADError, OptionError
from ppl.tracing.recording import trace_epoch

_epochs = count(1)


class ADTypeCheck(CallbackContext):
    """Raise `IncorrectADError` if a derivative in the block is not of the expected type, or if none is taken.

    The mode and the `compile` setting are observed, not read from the routine's argument.

    Args:
        adtype: The expected type, such as `ppl.AutoReverse()`.
    """

    def __init__(self, adtype: Any) -> None:
        if isinstance(adtype, type) or getattr(adtype, "mode", None) not in MODES:
            raise OptionError(f"ADTypeCheck expects an AD type such as ppl.AutoReverse(), but got {adtype!r}.")
        super().__init__(differentiated=self._compare)
        self.adtype = adtype

    def __enter__(self) -> Self:
        self._confirmed = False
        self._mismatch: IncorrectADError | None = None
        self._epoch = trace_epoch(next(_epochs))
        self._epoch.__enter__()
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        self._epoch.__exit__(None, None, None)
        if exception[0] is None and self._mismatch:  # something in the block swallowed it
            raise self._mismatch
        if exception[0] is None and not self._confirmed:
            raise IncorrectADError(
                f"Expected {self.adtype!r}, but found no derivative: nothing was evaluated with one in the block. "
                "Run the inference inside it. A thread of your own needs contextvars.copy_context().run."
            )

    def _compare(self, found: Derivative) -> None:
        expected = self.adtype
        same_type = found.adtype is None or type(found.adtype) is type(expected)
        if same_type and (found.mode, found.compiled) == (expected.mode, expected.compile):
            self._confirmed = True
            return
        origin = "a bare JAX transformation" if found.adtype is None else repr(found.adtype)
        self._mismatch = IncorrectADError(
            f"Expected {expected!r} ({_describe(expected.mode, expected.compile)}), "
            f"but found {_describe(found.mode, found.compiled)}, from {origin}."
        )
        raise self._mismatch


def _describe(mode: str, compiled: bool) -> str:
    return f"{mode}, {'compiled' if compiled else 'not compiled'}"
