"""What MAP and MLE return."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from jax.typing import ArrayLike

from ppl.ad import ADType
from ppl.density.layout import Layout
from ppl.errors import OptionError
from ppl.inference.marginal.conditional import ConditionalEffects
from ppl.inference.marginal.linearised import Linearised
from ppl.inference.results import Contents
from ppl.inference.summary.sections import Summary, summarised
from ppl.inference.summary.uncertainty import AtMode, JointNormal, without_effects
from ppl.messages.wording import listing
from ppl.modelling.outline import Outline


class Estimates(NamedTuple):
    """What a search found. `values` are all the parameters', end to end."""

    values: np.ndarray
    spread: np.ndarray  # a root of the covariance of those that are not integrated out; NaN where there is none
    effects: ConditionalEffects | None
    linearised: Linearised | None  # along the columns of `spread`, if the model has a structure
    log_density: float
    log_likelihood: float
    redundant: int  # parameters that the data do not identify
    converged: bool
    problems: list[str]
    notes: list[str]
    is_singular: np.ndarray  # for each value
    # The entries that have no finite estimate, and their ways to infinity. `spread` has the rest of their moves.
    recession: tuple[np.ndarray, np.ndarray] | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModeResult:
    """What `maximum_likelihood` and `maximum_a_posteriori` return. It prints as a table, and can be pickled.

    Args:
        params: The estimates, by site. A site that was integrated out has its conditional mode.
        stderr: Their standard errors on the natural scale, NaN where there is none. Those of a site that was integrated
            out are conditional on the other parameters.
        cov: The covariance of the estimates that were not integrated out, as a labelled frame.
        log_density: The value that was maximised: for a posterior mode, the log likelihood plus the log prior.
        log_likelihood: At the estimates; marginal if sites were integrated out, and restricted under REML.
        aic: Akaike's information criterion, counting the parameters that the data identify.
        bic: The Bayesian information criterion, likewise.
        converged: Whether the search ended at a finite maximum.
        problems: The warnings that the fit gave.
        adtype: How gradients were taken.
        backend: Where the likelihood ran: "jax" or "opencl".
        device: The name of the device that ran it.
        design: How each GLM's predictors were stored.
        marginalized: The sites that were integrated out.
        notes: What the search met that is no cause for a warning, such as a singular fit.
        reml: The coefficients that REML integrated out.
        singular: The sites on a boundary: a scale or share of 0, or a correlation of 1 or -1.
        clusters: How many clusters gave the sandwich errors; 0 for the usual errors.
    """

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
    _posterior: Contents | xr.Dataset  # of `_dataset`, which earlier releases pickled whole
    design: str = ""
    marginalized: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    reml: tuple[str, ...] = ()
    singular: tuple[str, ...] = ()
    clusters: int = 0
    # These three are None in a result that was pickled before they were kept.
    _normal: JointNormal | None = None
    _outline: Outline | None = None
    _outcomes: int | None = None  # their checksum

    def summary(self, level: float = 0.95, *, effects: bool = False) -> pd.DataFrame:
        """A frame of each estimate with its standard error and Wald interval.

        The intervals are for large samples, and on the log or logit scale where there are bounds. For tests, and
        intervals from Student's t, use `ppl.summary`.

        Args:
            level: The intervals' coverage.
            effects: Whether to add the sites that were integrated out.
        """
        fit = self._uncertainty()
        fit.normal = fit.normal | {"changes": np.zeros(0)}
        return self._summarised(self._bare_outline, level, fit=fit, effects=effects).flat()

    @property
    def probabilities(self) -> dict[str, pd.Series | pd.DataFrame]:
        """For each variable of `sum_out`, the probability of each value given the data: a row for each row or group."""
        arrays = self._dataset.isel(chain=0, draw=0).data_vars
        return {str(name): one.to_pandas().copy() for name, one in arrays.items() if one.attrs.get("kind") == "summed"}

    @cached_property
    def _dataset(self) -> xr.Dataset:
        """The estimates as one draw, for prediction."""
        return xr.Dataset(*self._posterior) if isinstance(self._posterior, tuple) else self._posterior

    @property
    def _method(self) -> str:
        return "REML" if self.reml else "MAP" if self._title.endswith("posteriori") else "ML"

    @property
    def _bare_outline(self) -> Outline:
        return Outline(lines=[], counts={}, roles=dict.fromkeys(self.marginalized, "effect"), smooths={})

    def _summarised(
        self,
        outline: Outline,
        level: float,
        *,
        fit: AtMode | None = None,
        effects: bool = False,
        exponentiate: bool = False,
    ) -> Summary:
        fit = fit or self._uncertainty()
        labels = {name: [self._labels[entry] for entry in own] for name, own in fit.places.items()}
        found = summarised(fit, labels, outline, level, effects, exponentiate, deviations=flattened(self.stderr))
        return replace(found, heading=[*self._heading(), *found.heading], notes=[*self.problems, *self.notes])

    def _uncertainty(self) -> AtMode:
        sites = {name: np.asarray(value)[None] for name, value in self.params.items()}
        return AtMode(sites, self._normal or without_effects(self._root_of_cov()), self._bounds, self.singular)

    def _root_of_cov(self) -> np.ndarray:
        errors = np.sqrt(np.diag(self.cov))
        units = np.where(errors > 0, errors, 1.0)
        values, vectors = np.linalg.eigh(np.nan_to_num(self.cov.to_numpy() / units / units[:, None]))
        spread = np.full((len(self._labels), len(errors)), np.nan)
        is_kept = np.repeat(
            [name not in self.marginalized for name in self.params], list(map(np.size, self.params.values()))
        )
        spread[is_kept] = errors[:, None] * vectors * np.sqrt(values.clip(0))
        return spread

    def _heading(self) -> list[str]:
        density = f"log density {self.log_density:.3f}, " * (self.log_density != self.log_likelihood)
        return [
            f"{self._title}, {'converged' if self.converged else 'NOT CONVERGED'} "
            f"({self.adtype!r}, {self.backend} on {self.device})",
            f"{density}log-likelihood {self.log_likelihood:.3f}, AIC {self.aic:.2f}, BIC {self.bic:.2f}",
            *[f"integrated out: {', '.join(self.marginalized)}"] * bool(self.marginalized),
            *[f"sandwich errors, from {self.clusters:,} clusters" + ", which are few" * (self.clusters < 30)]
            * bool(self.clusters),
        ]

    def __repr__(self) -> str:
        return repr(self._summarised(self._outline or self._bare_outline, 0.95))

    def _repr_html_(self) -> str:
        return self._summarised(self._outline or self._bare_outline, 0.95)._repr_html_()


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
