"""Run a model once per draw: to simulate outcomes, or to score each observation."""

import numpy as np
import xarray as xr

from ppl.errors import OptionError
from ppl.inference.arviz_versions import Fit, assemble, groups_of
from ppl.inference.modes.result import ModeResult
from ppl.inference.prediction.draw import Task
from ppl.inference.prediction.runs import Runs, run_draws
from ppl.messages.options import require_count
from ppl.messages.source import warn
from ppl.messages.wording import listing
from ppl.modelling.model import Model, require_model


def prior_predictive(model: Model, *, draws: int = 1000, seed: int | None = None, probabilities: bool = True) -> Fit:
    """Simulate parameters from their priors, and outcomes from those.

    Args:
        model: The model, whose outcomes may be None.
        draws: How many simulations to make.
        seed: The same one gives the same result.
        probabilities: Whether an ordinal or categorical site "y" also gives "y_probabilities".

    Returns:
        An ArviZ result with the groups `prior` and `prior_predictive`.
    """
    require_model(model)
    require_count("draws", draws)
    run = run_draws(model, {}, seed, Task(probabilities=probabilities), draws)
    outcomes = [name for name, variable in run.variables.items() if variable.kind == "observe"]
    groups = {"prior": run.values.drop_vars(outcomes, errors="ignore"), "prior_predictive": run.values[outcomes]}
    groups["prior"] = groups["prior"][list(groups["prior"].data_vars)]
    groups |= _observed_data(run.observed, groups["prior_predictive"])
    return assemble({name: group for name, group in groups.items() if group.data_vars})


def posterior_predictive(
    model: Model,
    fit: "Fit | ModeResult",
    *,
    draws: int | None = None,
    seed: int | None = None,
    probabilities: bool = True,
    new_levels: str = "error",
    recompute: bool = False,
) -> Fit:
    """Simulate fresh outcomes for each draw of a fit.

    Args:
        model: The model, with the fitted data or new ones.
        fit: Its draws, or a mode.
        draws: How many to keep of each chain, evenly spaced. By default all.
        seed: The same one gives the same result.
        probabilities: Whether an ordinal or categorical site "y" also gives "y_probabilities".
        new_levels: For a group that the fit lacks: "error", or "sample" to draw its effect from its prior.
        recompute: True says that statistics across rows, such as `x.mean()`, are meant to come from the new rows.
            Otherwise a model that takes any is refused on new data.

    Returns:
        The fit's groups, and `posterior_predictive` with the outcomes and the deterministic sites.
    """
    require_model(model)
    groups = thinned_groups(fit, draws)
    task = Task(probabilities=probabilities, samples_new_levels=samples_new_levels(new_levels), recompute=recompute)
    return _with_runs(groups, "posterior_predictive", run_draws(model, groups, seed, task))


def expected_outcomes(
    model: Model,
    fit: "Fit | ModeResult",
    *,
    new_levels: str = "error",
    draws: int | None = None,
    seed: int | None = None,
    recompute: bool = False,
) -> Fit:
    """The mean of each outcome, for each draw and row. For classes, their probabilities.

    Args:
        model: The model, with the fitted data or new ones.
        fit: Its draws, or a mode.
        draws: How many to keep of each chain, evenly spaced. By default all.
        new_levels: For a group that the fit lacks: "error", or "sample" to draw its effect from its prior.
        seed: The same one gives the same result.
        recompute: True says that statistics across rows, such as `x.mean()`, are meant to come from the new rows.
            Otherwise a model that takes any is refused on new data.

    Returns:
        The fit's groups, and `predictions`.
    """
    require_model(model)
    groups = thinned_groups(fit, draws)
    task = Task(means=True, samples_new_levels=samples_new_levels(new_levels), recompute=recompute)
    return assemble(groups | {"predictions": run_draws(model, groups, seed, task).values})


def samples_new_levels(new_levels: str) -> bool:
    if new_levels not in ("error", "sample"):
        raise OptionError(f"new_levels must be 'error' or 'sample', but is {new_levels!r}.")
    return new_levels == "sample"


def pointwise_log_likelihood(
    model: Model, fit: "Fit | ModeResult", *, draws: int | None = None, recompute: bool = False
) -> Fit:
    """The log likelihood of each observation, for each draw.

    Args:
        model: The model, with the fitted data or new ones.
        fit: Its draws, or a mode.
        draws: How many to keep of each chain, evenly spaced. By default all.
        recompute: True says that statistics across rows, such as `x.mean()`, are meant to come from the new rows.
            Otherwise a model that takes any is refused on new data.

    Returns:
        The fit's groups, with the `log_likelihood` that `az.loo` reads and the `log_prior` that `az.psense` needs too.
    """
    require_model(model)
    groups = thinned_groups(fit, draws)
    run = run_draws(model, groups, 0, Task(score=True, recompute=recompute))
    if factors := [name for name, one in run.variables.items() if one.kind == "factor" and not one.summed_over]:
        warn(
            f"The factors {listing(factors)} have no rows, so LOO will leave them out. Use observe for data.",
            UserWarning,
        )
    return _with_runs(groups | ({"log_prior": run.log_priors} if run.log_priors else {}), "log_likelihood", run)


def _with_runs(groups: dict[str, xr.Dataset], name: str, runs: Runs) -> Fit:
    """The fit's own observed data give way: they may not be the data that were predicted."""
    kept = {key: group for key, group in groups.items() if key != "observed_data"}
    return assemble(kept | {name: runs.values} | _observed_data(runs.observed, runs.values))


def _observed_data(observed: xr.Dataset, predicted: xr.Dataset) -> dict[str, xr.Dataset]:
    """With every dim of the predictions: ArviZ's checks reduce both groups over the same dims."""
    coords = {dim: predicted[dim] for dim in predicted.dims if dim not in ("chain", "draw", *observed.dims)}
    return {"observed_data": observed.assign_coords(coords)} if observed.data_vars else {}


def thinned_groups(fit: object, draws: int | None) -> dict[str, xr.Dataset]:
    if isinstance(fit, xr.DataTree) and not fit.children:
        fit = fit.to_dataset()
    if isinstance(fit, ModeResult | xr.Dataset):
        groups = {"posterior": fit._dataset if isinstance(fit, ModeResult) else fit}
    elif hasattr(fit, "posterior"):
        groups = groups_of(fit)
    else:
        raise OptionError(f"fit must come from sample, laplace or a mode routine, but is {type(fit).__name__}.")
    if not {"chain", "draw"} <= groups["posterior"].sizes.keys():
        raise OptionError("fit must keep its chain and draw dimensions. Pass it whole, and thin it with draws=.")
    if draws is not None:
        available = groups["posterior"].sizes["draw"]
        require_count("draws (per chain)", draws, most=available)
        kept = np.arange(draws) * available // draws
        groups = {name: g.isel(draw=kept) if g.sizes.get("draw") == available else g for name, g in groups.items()}
    return groups
