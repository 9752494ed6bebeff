"""The errors and warnings that ppl raises."""

from typing import Any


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
