"""What MAP and MLE return."""

import html
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ppl.ad import ADType
from ppl.errors import OptionError

# Intervals are exact at these levels, and interpolated between them.
LEVELS = (0.25, 0.5, 0.6827, 0.8, 0.89, 0.9, 0.94, 0.95, 0.975, 0.99, 0.999)
_UPPER = ndtri((1 + np.array(LEVELS)) / 2)
Z_SCORES = np.concatenate([-_UPPER[::-1], [0.0], _UPPER])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModeResult:
    """A mode, with standard errors and covariance on the natural scale. `problems` repeats the fit's warnings."""

    params: dict[str, Any]
    stderr: dict[str, Any]
    cov: pd.DataFrame
    log_density: float
    log_likelihood: float
    aic: float
    bic: float
    converged: bool
    problems: tuple[str, ...]
    adtype: ADType
    backend: str
    device: str
    _title: str
    _labels: list[str]
    _quantiles: np.ndarray  # one row per entry of Z_SCORES
    _posterior: Any  # the estimates as a Dataset of one draw, for prediction

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Estimates, standard errors, and intervals that are normal on the unconstrained scale."""
        if not 0 < level <= LEVELS[-1]:
            raise OptionError(f"level must be above 0 and at most {LEVELS[-1]}, such as 0.95, but is {level!r}.")
        z, tail = ndtri((1 + level) / 2), 50 * (1 - level)
        lower, upper = np.array([np.interp([-z, z], Z_SCORES, column) for column in self._quantiles.T]).T
        columns = {"estimate": flattened(self.params), "stderr": flattened(self.stderr)}
        return pd.DataFrame(columns | {f"{tail:.4g}%": lower, f"{100 - tail:.4g}%": upper}, index=self._labels)

    def _heading(self) -> list[str]:
        return [
            f"{self._title}, {'converged' if self.converged else 'NOT CONVERGED'} "
            f"({self.adtype!r}, {self.backend} on {self.device})",
            f"log density {self.log_density:.3f}, log-likelihood {self.log_likelihood:.3f}, "
            f"AIC {self.aic:.2f}, BIC {self.bic:.2f}",
            *self.problems,
        ]

    def __repr__(self) -> str:
        return "\n".join([*self._heading(), str(self.summary())])

    def _repr_html_(self) -> str:
        return "".join(f"<p>{html.escape(line)}</p>" for line in self._heading()) + self.summary().to_html(max_rows=60)


def flattened(values: Mapping[str, Any]) -> np.ndarray:
    return np.concatenate([np.ravel(value) for value in values.values()])


def as_values(init: Any) -> Mapping[str, Any] | None:
    if init is None or isinstance(init, Mapping):
        return init
    if isinstance(init, ModeResult):
        return init.params
    raise OptionError(f"init must be a dict of parameter values or a ModeResult, but is {type(init).__name__}.")
