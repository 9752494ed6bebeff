"""The errors and warnings that ppl raises."""

import sysconfig
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from sys import _getframe
from typing import Any

_PACKAGE = str(Path(__file__).parent)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class PPLError(Exception):
    """Base of every error that ppl raises."""


class ModelError(PPLError):
    """The model cannot be run as written."""


class DataError(PPLError):
    """The data do not fit the model."""


class IncorrectADError(PPLError):
    """Derivatives were not taken the way an `ADTypeCheck` expected."""


class BackendError(PPLError):
    """A backend or device is missing or has failed. After `sample`, `partial` holds the draws so far, if any."""

    partial: Any = None


class CheckpointError(PPLError):
    """A checkpoint is damaged, in use, or from another run. If saving failed, `partial` holds the draws so far."""

    partial: Any = None


class OptionError(PPLError, ValueError):
    """An option makes no sense, or asks for more than a documented limit."""


class ConvergenceWarning(UserWarning):
    """A fit finished, but should not be trusted as it stands."""


def warn(message: str, category: type[Warning] = ConvergenceWarning) -> None:
    """Warn at the first line outside ppl."""
    frame, level = _getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith((_PACKAGE, f"{_STANDARD_LIBRARY}/contextlib")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def require_count(name: str, value: Any, least: int = 1, most: int | None = None) -> None:
    whole = hasattr(value, "__index__") and not isinstance(value, bool) and not getattr(value, "shape", ())
    whole = whole and str(getattr(value, "dtype", "int")).startswith(("int", "uint"))
    if not whole or value < least or (most is not None and value > most):
        bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise OptionError(f"{name} must be a whole number {bounds}, but is {value!r}.")


def suggest(name: Any, known: Iterable[Any]) -> str:
    nearest = get_close_matches(str(name), [str(k) for k in known], n=1, cutoff=0)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def listing(names: Iterable[str], most: int = 6) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def in_bytes(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
