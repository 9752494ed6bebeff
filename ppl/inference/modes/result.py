"""What MAP and MLE return."""

import html
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from jax.typing import ArrayLike
from scipy.special import expit, ndtri

from ppl.ad import ADType
from ppl.density.layout import Layout
from ppl.errors import OptionError
from ppl.inference.marginal.conditional import ConditionalEffects
from ppl.messages.wording import listing


class Estimates(NamedTuple):
    """What a search found. `values` are all the parameters', end to end."""

    values: np.ndarray
    spread: np.ndarray  # a root of the covariance of those that are not integrated out; NaN where there is none
    effects: ConditionalEffects | None
    log_density: float
    log_likelihood: float
    redundant: int  # parameters that the data do not identify
    converged: bool
    problems: list[str]
    notes: list[str]
    is_singular: np.ndarray  # for each value


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModeResult:
    """A mode, with standard errors and covariance on the natural scale. `problems` repeats the fit's warnings."""

    params: dict[str, np.ndarray]
    stderr: dict[str, np.ndarray]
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
    _bounds: np.ndarray  # lower and upper, for each entry
    _posterior: xr.Dataset  # the estimates as a Dataset of one draw, for prediction
    design: str = ""  # how each GLM was stored
    marginalized: tuple[str, ...] = ()  # `params` and `stderr` have their conditional modes and deviations
    notes: tuple[str, ...] = ()  # what the search met that is no cause for a warning
    reml: tuple[str, ...] = ()  # the coefficients that REML integrated out
    singular: tuple[str, ...] = ()  # the sites that have a scale of 0, or a correlation of 1 or -1

    def summary(self, level: float = 0.95, *, effects: bool = False) -> pd.DataFrame:
        """Estimates, standard errors and Wald intervals, on the log or logit scale where an entry has bounds.

        `effects` adds the sites that were integrated out.
        """
        if not 0 < level < 1:
            raise OptionError(f"level must be between 0 and 1, such as 0.95, but is {level!r}.")
        z, tail = ndtri((1 + level) / 2), 50 * (1 - level)
        estimate, stderr = flattened(self.params), flattened(self.stderr)
        lower, upper = (_moved(estimate, step * stderr, *self._bounds) for step in (-z, z))
        columns = {"estimate": estimate, "stderr": stderr, f"{tail:.6g}%": lower, f"{100 - tail:.6g}%": upper}
        shown = [effects or name not in self.marginalized for name in self.params]
        return pd.DataFrame(columns, index=self._labels)[np.repeat(shown, list(map(np.size, self.params.values())))]

    def _heading(self) -> list[str]:
        return [
            f"{self._title}, {'converged' if self.converged else 'NOT CONVERGED'} "
            f"({self.adtype!r}, {self.backend} on {self.device})",
            f"log density {self.log_density:.3f}, log-likelihood {self.log_likelihood:.3f}, "
            f"AIC {self.aic:.2f}, BIC {self.bic:.2f}",
            *[f"integrated out: {', '.join(self.marginalized)}"] * bool(self.marginalized),
            *self.problems,
            *self.notes,
        ]

    def __repr__(self) -> str:
        return "\n".join([*self._heading(), str(self.summary())])

    def _repr_html_(self) -> str:
        return "".join(f"<p>{html.escape(line)}</p>" for line in self._heading()) + self.summary().to_html(max_rows=60)


def _moved(value: np.ndarray, step: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """`value + step` to first order, but along a curve that stays inside the bounds."""
    with np.errstate(all="ignore"):
        above, below = value - low, high - value
        logit = np.log(above / below) + step / above + step / below
        return np.select(
            [step == 0, np.isfinite(low) & np.isfinite(high), np.isfinite(low), np.isfinite(high)],
            [
                value,
                low + (high - low) * expit(logit),
                low + above * np.exp(step / above),
                high - below * np.exp(-step / below),
            ],
            value + step,
        )


def flattened(values: Mapping[str, ArrayLike]) -> np.ndarray:
    return np.concatenate([np.ravel(value) for value in values.values()])


def as_values(init: object, layout: Layout, chain: int = 0) -> Mapping[str, ArrayLike] | None:
    """A fit gives the last draw of that chain. If it has fewer chains, they take turns, with earlier draws."""
    if hasattr(init, "posterior"):  # before `Mapping`, since a fit is one
        back, chain = divmod(chain, init.posterior.sizes["chain"])
        draw = -1 - back % init.posterior.sizes["draw"]
        return _in_common({name: v.values for name, v in init.posterior.isel(chain=chain, draw=draw).items()}, layout)
    if init is None or isinstance(init, Mapping):
        return init
    if isinstance(init, ModeResult):
        # No search can start on a boundary.
        return _in_common({name: value for name, value in init.params.items() if name not in init.singular}, layout)
    raise OptionError(f"init must be a dict of parameter values, a ModeResult or a fit, but is {type(init).__name__}.")


def _in_common(values: Mapping[str, ArrayLike], layout: Layout) -> dict[str, ArrayLike]:
    """The result may be of a smaller model, or of data with other groups."""
    ours = {v.name: v.shape for v in layout.of_kind("assume")}
    found = {name: value for name, value in values.items() if name in ours and np.shape(value) in (ours[name], ())}
    if not found:
        shapes = listing(f"{name} {shape}" for name, shape in ours.items())
        raise OptionError(f"The result given as init has none of this model's parameters: {shapes}. Leave it out.")
    return found
