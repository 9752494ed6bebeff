"""Frames as they are printed, in text, HTML and LaTeX."""

import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

_FIXED: dict[Hashable, str] = {
    "df": ".1f", "df_error": ".1f", "edf": ".2f", "statistic": ".2f", "log_likelihood": ".2f", "aic": ".2f",
    "bic": ".2f", "r_hat": ".3f", "ess_bulk": ".0f", "ess_tail": ".0f", "elpd": ".2f", "elpd_stderr": ".2f",
    "p_loo": ".2f",
}  # fmt: skip
_MOST_FORMATTED = 10_000  # rows
# pandas leaves the last five alone, which LaTeX would print as other signs, or take for an option of the row before.
_LATEX = {sign: rf"\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}",
}  # fmt: skip


def to_its_error(value: float, stderr: float, digits: int = 3) -> str:
    """As far as `digits` significant digits of the standard error, or failing that one more of the value."""
    if not np.isfinite(value):
        return f"{value}"
    if not 0 < stderr < np.inf:
        return f"{value:.{digits + 1}g}"
    last = int(np.floor(np.log10(stderr))) - digits + 1
    first = int(np.floor(np.log10(abs(value)))) if value else last
    if last < -8 or last > 5:
        return f"{value:.{min(max(first - last, 0), 15)}e}"
    return f"{value:.{max(-last, 0)}f}"


def formatted(frame: pd.DataFrame) -> pd.DataFrame:
    """Each row has the digits that its standard error deserves, whatever the units of the others."""
    reals = {name: column for name, column in frame.items() if column.dtype == float}
    estimated = ("estimate", "stderr", "lower", "upper", "difference") if "stderr" in reals else ("mean", "sd")
    errors = reals.get(estimated[1])

    def texts(name: Hashable, column: pd.Series) -> list[str]:
        if name == "p_value":
            return ["<1e-16" if p < 1e-16 else f"{p:.2g}" for p in column]
        if name in _FIXED:
            return [format(value, _FIXED[name]).removesuffix(".0") for value in column]
        if errors is not None and (name in estimated or str(name).endswith("%")):
            return list(map(to_its_error, column, errors))
        return [f"{value:.10g}" if value % 1 == 0 else f"{value:.6g}" for value in column]

    columns = {
        place: [text.replace("nan", "NaN") for text in texts(name, column)] if column.dtype == float else column.array
        for place, (name, column) in enumerate(frame.items())
    }
    return pd.DataFrame(columns, frame.index).set_axis(frame.columns, axis=1)


class TidyFrame(pd.DataFrame):
    """A frame that prints all its columns, with the digits that matter. What is derived from it is a plain frame."""

    @property
    def _most_rows(self) -> int | None:
        """A table of text alone is one for a paper, and is shown whole."""
        return pd.get_option("display.max_rows") if any(dtype.kind == "f" for dtype in self.dtypes) else None

    def __repr__(self) -> str:
        if len(self) > _MOST_FORMATTED or self.empty:
            return super().__repr__()
        return formatted(self).to_string(max_rows=self._most_rows)

    def _repr_html_(self) -> str | None:
        if len(self) > _MOST_FORMATTED or self.empty:
            return super()._repr_html_()
        return formatted(self).to_html(max_rows=self._most_rows, classes="tex2jax_ignore mathjax_ignore")

    def to_latex(self, *arguments: Any, **options: Any) -> str | None:
        """As pandas', with every label as it is written, and numbers as they print. It needs the package booktabs."""
        texts = self if options.keys() & {"float_format", "formatters"} else formatted(self)
        escaped = texts.map(lambda cell: cell if isinstance(cell, float) else _for_latex(cell))
        options = (
            {"column_format": "l" * options.get("index", True) + "r" * self.shape[1]} | options | {"escape": False}
        )
        return escaped.rename(index=_for_latex, columns=_for_latex).to_latex(*arguments, **options)


def _for_latex(text: object) -> str:
    escaped = "".join(_LATEX.get(sign, sign) for sign in str(text))
    return re.sub(r"^(?=\*)|(?<=-)(?=-)", "{}", escaped)  # a star would join the row's end, and two hyphens each other
