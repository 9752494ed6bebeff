"""Checks on a routine's options."""

from typing import Any

from ppl.errors import OptionError


def require_count(name: str, value: Any, least: int = 1, most: int | None = None) -> None:
    whole = hasattr(value, "__index__") and not isinstance(value, bool) and not getattr(value, "shape", ())
    whole = whole and str(getattr(value, "dtype", "int")).startswith(("int", "uint"))
    if not whole or value < least or (most is not None and value > most):
        bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise OptionError(f"{name} must be a whole number {bounds}, but is {value!r}.")
