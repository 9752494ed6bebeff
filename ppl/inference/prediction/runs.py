"""A model's outputs for every draw."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from ppl.contexts.site import Site
from ppl.data.array import Array, is_traced
from ppl.data.labels import columns_of
from ppl.distributions import validity
from ppl.distributions.protocols import Censored, Classifier, Labels, class_labels, layers
from ppl.errors import ModelError
from ppl.inference import results
from ppl.inference.prediction.discrete import FittedVariable
from ppl.inference.prediction.draw import Draw, Outputs, Task
from ppl.inference.prediction.independence import require_independent_rows
from ppl.inference.prediction.levels import Freedom, aligned, flattened, freedoms
from ppl.inference.prediction.new_data import matched, require_absences_unused, warn_of_unused
from ppl.inference.prediction.probe import Reader
from ppl.inference.tables import FittedTables
from ppl.messages.source import warn
from ppl.messages.wording import listing
from ppl.modelling.checks import bad_data_in, checked_run
from ppl.modelling.classes import ClassValues, class_values, decoded
from ppl.modelling.model import Model
from ppl.modelling.variables import IMPUTED_FROM, Variable
from ppl.tracing.batches import entries_in, map_draws, require_room
from ppl.tracing.constants import inside_model
from ppl.tracing.recording import Recording

_NumberedDraw = tuple[int | Array, Mapping[str, Array] | None]
_NOT_CENSORED = "no: these draws are the outcomes themselves, while the observed data are censored"


@dataclass(frozen=True)
class Runs:
    values: xr.Dataset
    variables: dict[str, Variable]
    observed: xr.Dataset  # the outcomes that the model was given, if any
    log_priors: xr.Dataset


class _Plan(NamedTuple):
    """What one run shows of all of them."""

    variables: dict[str, Variable]  # the sites, and the outputs that are no site
    given: dict[str, np.ndarray]
    given_variables: dict[str, Variable]
    masks: dict[str, np.ndarray]
    entries: int
    compile: bool
    freedoms: dict[str, Freedom]
    categories: dict[str, list[str]]  # that the model made
    classes: ClassValues


def run_draws(model: Model, fit: Mapping[str, xr.Dataset], seed: int | None, task: Task, prior_draws: int = 0) -> Runs:
    """With no posterior in `fit`, parameters are drawn from their priors, `prior_draws` times."""
    posterior = model._migrated(fit["posterior"]) if "posterior" in fit else None
    sizes = (1, prior_draws) if posterior is None else (posterior.sizes["chain"], posterior.sizes["draw"])
    seed, count = results.chosen_seed(seed), sizes[0] * sizes[1]
    fitted = FittedTables.read({} if posterior is None else posterior.attrs)
    model, key = matched(model, fitted, task.samples_new_levels), jax.random.key(seed)

    arrays = {} if posterior is None else posterior.data_vars
    imputed = {str(name): array.attrs[IMPUTED_FROM] for name, array in arrays.items() if IMPUTED_FROM in array.attrs}
    discrete = {str(name): FittedVariable.of(one) for name, one in arrays.items() if one.attrs.get("kind") == "summed"}

    def evaluation_at(draw: _NumberedDraw, unseen: Mapping[str, np.ndarray] | None = None) -> Draw:
        number, parameters = draw
        evaluation = Draw(parameters, imputed, discrete, jax.random.fold_in(key, number), task, unseen)
        evaluation.fitted_categories = fitted.made_categories
        return evaluation

    def read(evaluation: Draw, variables: dict[str, Variable]) -> _Plan:
        observed = [site for site in evaluation.statements if site.kind == "observe"]
        flags = [flags for site in observed for layer in _censoring(site) for flags in layer._flags()]
        require_absences_unused(model, [site.value for site in observed] + flags)
        unlabelled = {site.name for site in observed if not columns_of(site.value)}  # as y=None is
        classes = {name: values for name, values in fitted.classes.items() if name in unlabelled}
        with inside_model(evaluation.eager):
            return _plan(evaluation, variables, task, {**classes, **class_values(model, observed)})

    first = None if posterior is None else {name: values[0] for name, values in flattened(posterior).items()}
    plan = checked_run(model, evaluation_at, (0, first), read)
    require_room(count * plan.entries, f"Thin with draws=, now {sizes[1]} per chain, or pass fewer rows at a time.")
    parameters, unseen = None, dict[str, np.ndarray]()
    if posterior is not None:
        warn_of_unused(posterior, plan.variables)
        parameters, unseen = aligned(posterior, plan.variables, plan.freedoms, task.samples_new_levels)
        if model._learnt is None and not task.recompute:  # a formula keeps what it learnt from the fitted rows
            draw = {name: parameters[name][0] for name in plan.freedoms}
            reader = Reader(draw, plan.variables, unseen, plan.categories, task)
            outcomes = fit.get("observed_data", {}).items()
            is_new = any(name in plan.variables and plan.variables[name].shape != y.shape for name, y in outcomes)
            require_independent_rows(model, reader, fitted.fingerprints, is_new)
    is_one_mean = task.means and count == 1 and posterior is not None
    if is_one_mean and model._learnt and any(IMPUTED_FROM in one.attrs for one in plan.variables.values()):
        raise ModelError(
            "The fit is a single point, which would give each new time or place one random effect, and not an average. "
            "Use ppl.predict, or draws, as from ppl.laplace."
        )
    if unseen and is_one_mean:
        warn(
            f"The fit is a single point, so each new level of {listing(unseen)} gets one random effect, and not an "
            "average. Use draws, as from ppl.laplace; or for a typical level, .fix them at their prior's mean.",
            UserWarning,
        )

    def one(draw: _NumberedDraw) -> Outputs:
        return evaluation_at(draw, unseen).run(model, "jax", eager=not plan.compile).outputs

    draws = np.arange(count), parameters
    example = jax.tree.map(lambda values: jax.ShapeDtypeStruct(values.shape[1:], values.dtype), draws)
    outputs = map_draws(Recording(one, example) if plan.compile else one, (draws,), entries_in(example))
    if any(map(np.any, outputs.saw_nan)) and (problem := bad_data_in(model)):
        raise problem
    _warn_of_strays(outputs, count)
    if not (task.score or task.means):
        outputs = outputs._replace(values=decoded(outputs.values, plan.classes))
    values = _labelled(outputs, plan, sizes, {} if task.score else {"seed": seed})
    priors = results.dataset({name: totals.reshape(sizes) for name, totals in outputs.log_priors.items()}, {})
    if posterior is not None:
        values, priors = (d.assign_coords(chain=posterior["chain"], draw=posterior["draw"]) for d in (values, priors))
    observed = results.dataset(decoded(plan.given, plan.classes), plan.given_variables, leading=())
    return Runs(values, plan.variables, observed, priors)


def _plan(evaluation: Draw, site_variables: dict[str, Variable], task: Task, classes: ClassValues) -> _Plan:
    outputs = jax.tree.map(jnp.asarray, evaluation.outputs.values)
    if not outputs:
        raise ModelError("The model has no observe site, so there is nothing to predict or to score.")
    variables, masks = dict(site_variables), {}
    for name, site in evaluation.sites.items():
        variable = variables[name]
        if task.score and name in outputs:
            shape, mask = outputs[name].shape, validity.mask_of(site.distribution)
            if site.weights is not None and not is_traced(site.weights, mask):
                mask = (np.asarray(site.weights) > 0) & (True if mask is None else np.asarray(mask))
            mask = evaluation.scored_units.get(name, mask)
            is_known = mask is not None and not is_traced(mask) and validity.pairs_up(np.shape(mask), shape)
            if is_known and not np.all(mask):
                masks[name] = np.broadcast_to(np.asarray(mask, bool), shape)
            variables[name] = replace(variable, shape=shape, dims=(variable.dims or (f"{name}_dim_0",))[: len(shape)])
        elif site.kind == "observe" and _censoring(site):
            variables[name] = replace(variable, attrs={"censored": _NOT_CENSORED})
        elif (extra := _with_classes(site, outputs)) is not None:
            labels = _class_labels(site, evaluation, outputs[extra].shape[-1])
            dims, coords = (*variable.dims, f"{name}_class"), {f"{name}_class": labels} if labels else {}
            variables[extra] = Variable(extra, "observe", site.source, outputs[extra].shape, dims, coords)
    given = {name: y for name, y in evaluation.given.items() if not is_traced(y)}
    return _Plan(
        variables,
        given,
        site_variables,
        masks,
        entries_in(outputs),
        not evaluation.eager,
        freedoms(evaluation.sites.values()),
        evaluation.categories.labels,
        classes,
    )


def _with_classes(site: Site, outputs: dict[str, jax.Array]) -> str | None:
    """The output that holds an observation's class probabilities, if there is one."""
    if site.kind != "observe" or site.name not in outputs:
        return None
    if outputs[site.name].ndim > np.ndim(site.value):
        return site.name
    extra = f"{site.name}_probabilities"
    return extra if isinstance(site.distribution, Classifier) and extra in outputs else None


def _class_labels(site: Site, evaluation: Draw, classes: int) -> Labels:
    """An outcome that holds nothing, as in new data, may still name its classes."""
    return class_labels(next(stated.value for stated in evaluation.statements if stated.name == site.name), classes)


def _censoring(site: Site) -> list[Censored]:
    return [layer for layer in layers(site.distribution) if isinstance(layer, Censored)]


def _warn_of_strays(outputs: Outputs, count: int) -> None:
    for name, strayed in outputs.strayed.items():
        if strayed.any():
            warn(
                f"Site {name!r}: in {strayed.sum()} of {count} draws an argument of its distribution is out of range, "
                "so what was drawn there means nothing. Constrain the parameters, or use a link such as jnp.exp.",
                UserWarning,
            )


def _labelled(outputs: Outputs, plan: _Plan, sizes: tuple[int, int], attrs: dict[str, object]) -> xr.Dataset:
    variables = {name: variable for name, variable in plan.variables.items() if name in outputs.values}
    shaped = {name: outputs.values[name].reshape(sizes + outputs.values[name].shape[1:]) for name in variables}
    for name, mask in plan.masks.items():  # ArviZ would take a masked entry for an observation
        dim, own, kept = f"{name}_observed", variables[name], np.flatnonzero(mask).tolist()
        labels = own.coords.get(own.dims[0]) if own.kind == "summed" else None
        shaped[name], coords = shaped[name][:, :, mask], {dim: [labels[at] for at in kept] if labels else kept}
        variables[name] = replace(variables[name], shape=shaped[name].shape[2:], dims=(dim,), coords=coords)
    return results.dataset(shaped, variables, attrs)
