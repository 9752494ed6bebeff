"""A model beside its fit, which is a mode or draws."""

from collections.abc import Collection
from dataclasses import replace
from itertools import product

import numpy as np
import xarray as xr

from ppl.ad import ADType, AutoReverse
from ppl.cluster.target import target_for
from ppl.density.concavity import concavity
from ppl.density.scalings import group_effects
from ppl.density.target import Target
from ppl.errors import ModelError, OptionError
from ppl.inference.arviz_versions import Fit
from ppl.inference.convergence import LEAST_ESS_PER_CHAIN, MOST_PARETO_K, MOST_RHAT
from ppl.inference.modes.result import ModeResult
from ppl.inference.prediction.levels import flattened
from ppl.inference.prediction.new_data import require_same_formula
from ppl.inference.prediction.routines import thinned_groups
from ppl.inference.summary.outline import outline_of
from ppl.inference.summary.sections import Summary, summarised
from ppl.inference.summary.uncertainty import Draws, Uncertainty, tails
from ppl.inference.tables import FittedTables
from ppl.messages.wording import listing
from ppl.modelling.model import Model, require_model
from ppl.modelling.outline import Outline
from ppl.modelling.variables import IMPUTED_FROM


class Fitted:
    """Refuses a fit of another formula."""

    def __init__(self, model: Model, fit: "Fit | ModeResult") -> None:
        if isinstance(fit, Model):
            raise OptionError("The model comes first, and then the fit.")
        require_model(model)
        self.model, self.groups, self.given = model, thinned_groups(fit, None), given_to(model)
        self.mode = fit if isinstance(fit, ModeResult) else None
        self.posterior: xr.Dataset = model._migrated(self.groups["posterior"])
        require_same_formula(model, tables := FittedTables.read(self.posterior.attrs))
        if "tables" in self.posterior.attrs and (tables.learnt is None) != (model._learnt is None):
            raise ModelError(
                "One of the model and the fit is of a formula, and the other is not. Use this model's own fit."
            )
        self.adtype: ADType = self.mode.adtype if self.mode else AutoReverse()

    def require_current(self) -> None:
        """For a routine that runs the model at a mode's values."""
        if self.mode and self.posterior.sizes != self.groups["posterior"].sizes:
            raise ModelError("This mode was saved by a release that dropped unused classes. Fit the model again.")

    def uncertainty(self, without: Collection[str] = ()) -> Uncertainty:
        """Draws leave out these sites, to save copying them."""
        if self.mode:
            return self.mode._uncertainty()
        return Draws(flattened(self.posterior[[name for name in self.posterior.data_vars if name not in without]]))

    def require_sites(self, names: Collection[str]) -> None:
        if missing := [name for name in names if name not in self.posterior.data_vars]:
            known = listing(map(str, self.posterior.data_vars))
            raise ModelError(f"The fit lacks {listing(missing)}; it has {known}. Use this model's own fit.")

    @property
    def is_of_chains(self) -> bool:
        return not self.mode and "pareto_k" not in self.posterior.attrs

    @property
    def target(self) -> Target:
        """For its layout and its trace, so nothing is compiled."""
        return target_for(self.model, adtype=AutoReverse(compile=False), backend="jax")

    @property
    def outline(self) -> Outline:
        if outline := self.model._outline:
            self.require_sites([name for name in outline["roles"] if name not in self.given])
        if outline := (self.mode and self.mode._outline) or outline:
            return outline
        target = self.target
        self.require_sites(target.layout.places)
        imputed = [one.name for one in target.layout.of_kind("assume") if IMPUTED_FROM in one.attrs]
        effects = self.mode.marginalized if self.mode else [*group_effects(target), *imputed]
        return outline_of(target, effects, concavity(target).scales if effects else ())


def given_to(model: Model) -> dict[str, np.ndarray]:
    """The values that `fix` and `condition` have given to sites."""
    values: dict[str, np.ndarray] = {}
    for verb, detail in model._changes:
        values = {f"{detail}.{name}": one for name, one in values.items()} if verb == "prefix" else values | detail
    return values


def summary_of(
    model: Model, fit: "Fit | ModeResult", level: float, *, effects: bool = False, exponentiate: bool = False
) -> Summary:
    tails(level)
    outline = (fitted := Fitted(model, fit)).outline
    if fitted.mode:
        return fitted.mode._summarised(outline, level, effects=effects, exponentiate=exponentiate)
    posterior, curves = fitted.posterior, [site for site, _ in outline["smooths"].values()]
    hidden = [name for name, role in outline["roles"].items() if role == "effect" and not effects]
    derived = [str(name) for name, array in posterior.data_vars.items() if array.attrs.get("kind") == "deterministic"]
    summed = [str(name) for name, array in posterior.data_vars.items() if array.attrs.get("kind") == "summed"]
    hidden += [name for name in summed if posterior[name].ndim > 2 and not effects]
    hidden += [name for name in derived if name not in outline["roles"]]
    labels = {str(name): labels_of(array) for name, array in posterior.data_vars.items() if name not in hidden}
    chains, length, attrs = posterior.sizes["chain"], posterior.sizes["draw"], posterior.attrs
    heading = f"NUTS, {chains} chain{'s' * (chains > 1)} of {length:,} draws"
    if not fitted.is_of_chains:
        heading = f"{chains * length:,} draws from an approximation, with a Pareto k of {attrs['pareto_k']:.2f}"
    heading += f" ({attrs['adtype']}, {attrs['backend']} on {attrs['device']})" if "adtype" in attrs else ""
    draws = fitted.uncertainty(without={*hidden} - {*curves})
    found = summarised(draws, labels, outline, level, effects, exponentiate, chains=chains * fitted.is_of_chains)
    return replace(found, heading=[heading, *found.heading], notes=_troubles(fitted, found))


def labels_of(array: xr.DataArray) -> list[str]:
    axes = [map(str, array[dim].to_index()) for dim in array.transpose("chain", "draw", ...).dims[2:]]
    return [f"{array.name}" + (f"[{', '.join(entry)}]" if entry else "") for entry in product(*axes)]


def _troubles(fitted: Fitted, summary: Summary) -> list[str]:
    rows, stats, notes = summary.flat(), fitted.groups.get("sample_stats", xr.Dataset()), []
    if "diverging" in stats and (count := int(stats["diverging"].sum())):
        notes.append(f"{count:,} of {stats['diverging'].size:,} draws diverged, so the results may be biased.")
    if "r_hat" in rows and len(worst := rows.index[rows["r_hat"] > MOST_RHAT]):
        notes.append(f"The chains disagree: R-hat is above {MOST_RHAT} for {listing(worst)}.")
    least = LEAST_ESS_PER_CHAIN * fitted.posterior.sizes["chain"]
    if "r_hat" in rows and len(worst := rows.index[rows[["ess_bulk", "ess_tail"]].min(axis=1) < least]):
        notes.append(f"The effective sample size (ESS) is below {least} for {listing(worst)}. Take more draws.")
    if fitted.posterior.attrs.get("pareto_k", 0) > MOST_PARETO_K:
        notes.append(f"Pareto k is above {MOST_PARETO_K}, so the approximation is not to be trusted. Use ppl.sample.")
    return notes
