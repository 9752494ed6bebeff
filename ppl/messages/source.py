"""Point at the user's own line of code."""

import contextlib
import linecache
import os
import warnings
from pathlib import Path
from sys import _getframe
from typing import NamedTuple

from ppl.errors import ConvergenceWarning

_NOT_THE_USERS = (os.path.join(Path(__file__).parents[1], ""), contextlib.__file__)


def warn(message: str, category: type[Warning] = ConvergenceWarning) -> None:
    """Warn at the first line outside ppl."""
    frame, level = _getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


class Source(NamedTuple):
    file: str
    line: int

    def statement(self) -> str:
        """This line and those that continue it, up to the bracket that closes it."""
        text = ""
        for line in linecache.getlines(self.file)[self.line - 1 :]:
            text += line
            if text.count("(") <= text.count(")"):
                break
        return text

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.line).strip()
        return f"{Path(self.file).name}:{self.line}" + (f": {text}" if text else "")
