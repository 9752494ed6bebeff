"""Run a model once per draw: to simulate outcomes, or to score each observation."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from ppl.batches import entries_in, map_draws, require_room
from ppl.check import bad_data_in
from ppl.contexts.site import Site
from ppl.data.array import fields_of
from ppl.data.snapshot import is_traced
from ppl.distributions import GLM, validity
from ppl.distributions.families.classes import ClassGLM
from ppl.errors import DataError, ModelError, OptionError, listing, require_count, warn
from ppl.evaluation import Evaluation, given_value
from ppl.indexing import require_in_range
from ppl.inference import results
from ppl.inference.arviz_versions import assemble, groups_of
from ppl.inference.modes.result import ModeResult
from ppl.inference.new_data import made_categories, matched, require_absences_unused
from ppl.layout import Variable, class_labels, variables_of
from ppl.models import Model, require_model
from ppl.tracing import UntraceableError, running

_SAW_NAN, _STRAYED = "/nan", "/strayed/"  # no site's name has a slash


def prior_predictive(model: Model, *, draws: int = 1000, seed: int | None = None, probabilities: bool = True) -> Any:
    """An ArviZ result with the groups `prior` and `prior_predictive`."""
    require_model(model)
    require_count("draws", draws)
    run = _Runs(model, None, (1, draws), seed, probabilities)
    outcomes = [name for name, variable in run.variables.items() if variable.kind == "observe"]
    groups = {"prior": run.values.drop_vars(outcomes, errors="ignore"), "prior_predictive": run.values[outcomes]}
    groups["prior"] = groups["prior"][list(groups["prior"].data_vars)]
    return assemble({name: group for name, group in (groups | run.observed_data()).items() if group.data_vars})


def posterior_predictive(
    model: Model, fit: Any, *, draws: int | None = None, seed: int | None = None, probabilities: bool = True
) -> Any:
    """`fit`, plus a `posterior_predictive` group: fresh outcomes, and deterministic sites, for the data in `model`.

    `draws` thins to that many per chain. An ordinal or categorical site "y" also gives "y_probabilities".
    """
    model, groups = _prepared(model, fit, draws)
    run = _Runs(model, groups["posterior"], _sizes(groups), seed, probabilities)
    return assemble(run.added_to(groups, "posterior_predictive"))


def pointwise_log_likelihood(model: Model, fit: Any, *, draws: int | None = None) -> Any:
    """`fit`, plus the `log_likelihood` group that `az.loo` and `az.compare` read."""
    model, groups = _prepared(model, fit, draws)
    run = _Runs(model, groups["posterior"], _sizes(groups), 0, probabilities=False, score=True)
    if factors := [name for name, variable in run.variables.items() if variable.kind == "factor"]:
        warn(
            f"The factors {listing(factors)} have no rows, so LOO will leave them out. Use observe for data.",
            UserWarning,
        )
    return assemble(run.added_to(groups, "log_likelihood"))


def _prepared(model: Model, fit: Any, draws: int | None) -> tuple[Model, dict[str, xr.Dataset]]:
    require_model(model)
    if isinstance(fit, xr.DataTree) and not fit.children:
        fit = fit.to_dataset()
    if isinstance(fit, ModeResult | xr.Dataset):
        groups = {"posterior": fit._posterior if isinstance(fit, ModeResult) else fit}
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
    return matched(model, groups["posterior"].attrs.get("tables", "{}")), groups


def _sizes(groups: dict[str, xr.Dataset]) -> tuple[int, int]:
    return groups["posterior"].sizes["chain"], groups["posterior"].sizes["draw"]


class _Draw(Evaluation):
    """Parameters come from `values`, or from their priors if that is None. `outputs` collects what is kept."""

    densities = False

    def __init__(self, values: Mapping[str, Any] | None, key: jax.Array, probabilities: bool, score: bool) -> None:
        super().__init__()
        self._values, self._key, self._probabilities, self._score = values, key, probabilities, score
        self.outputs: dict[str, Any] = {_SAW_NAN: False}
        self.given: dict[str, Any] = {}
        self.outcomes: list[Any] = []  # as the model passed them

    def _sample(self, name: str, distribution: Any) -> jax.Array:
        valid = distribution._valid() if isinstance(distribution, GLM) else validity.arguments_valid(distribution)
        if valid is not True:
            self.outputs[_STRAYED + name] = ~jnp.asarray(valid)
        for leaf in () if isinstance(distribution, GLM) else jax.tree.leaves(distribution):
            self.outputs[_SAW_NAN] |= jnp.isnan(leaf).any()
        return distribution.sample(jax.random.fold_in(self._key, len(self.sites)))

    def parameter(self, site: Site) -> Site:
        if self._values is None:
            self.outputs[site.name] = self._sample(site.name, site.distribution)
            return replace(site, value=self.outputs[site.name])
        if site.name not in self._values:
            raise ModelError(
                f"the draws lack this parameter; they have {listing(self._values)}. Use this model's own fit."
            )
        return replace(site, value=given_value(site, self._values))

    def observation(self, site: Site) -> Site:
        distribution, y = site.distribution, site.value
        self.outcomes.append(y)
        if self._score:
            super().observation(site)
            self.outputs[site.name] = validity.pointwise_log_density(distribution, y)
            self.given[site.name] = y
            return site
        if y is not None and not isinstance(distribution, GLM) and validity.pairs_up(y.shape, distribution.shape()):
            distribution = distribution.expand(y.shape[: y.ndim - distribution.event_dim])
        if y is not None and y.shape == distribution.shape() and not any(c.absent for c in fields_of(y)):
            self.given[site.name] = y
        self.outputs[site.name] = self._sample(site.name, distribution)
        if self._probabilities and isinstance(distribution, ClassGLM):
            self.outputs[f"{site.name}_probabilities"] = distribution.class_probabilities()
        # What depends on a conditioned parameter must see the value that it was conditioned on.
        return site if site.conditioned else replace(site, value=self.outputs[site.name])

    def after(self, site: Site) -> None:
        super().after(site)
        if site.kind == "deterministic" and not self._score:
            self.outputs[site.name] = site.value


class _Runs:
    """A model's outputs for every draw, as `values`."""

    def __init__(
        self,
        model: Model,
        posterior: xr.Dataset | None,
        sizes: tuple[int, int],
        seed: int | None,
        probabilities: bool,
        score: bool = False,
    ) -> None:
        seed, count = results.chosen_seed(seed), sizes[0] * sizes[1]
        key, compile = jax.random.key(seed), True
        categories = made_categories("{}" if posterior is None else posterior.attrs.get("tables", "{}"))

        def evaluate(draw: tuple[Any, Any]) -> _Draw:
            evaluation = _Draw(draw[1], jax.random.fold_in(key, draw[0]), probabilities, score)
            evaluation.fitted_categories = categories
            return evaluation.run(model, "jax", eager=not compile)

        def inspect(draw: tuple[Any, Any]) -> dict[str, Any]:
            self._describe(evaluation := evaluate(draw), score)
            require_absences_unused(model, evaluation.outcomes)
            return evaluation.outputs

        first = (0, jax.tree.map(lambda values: values[0], _flat(posterior)))
        with running():
            try:
                traced, shapes = jax.make_jaxpr(inspect, return_shape=True)(first)
                require_in_range(traced)
            except UntraceableError:  # the model branches on a parameter
                compile = False
                shapes = jax.tree.map(np.asarray, inspect(first))
        if all(name.startswith("/") for name in shapes):
            raise ModelError("The model has no observe site, so there is nothing to predict or to score.")
        entries = entries_in(shapes)
        require_room(count * entries, f"Thin with draws=, now {sizes[1]} per chain, or pass fewer rows at a time.")
        draws = (np.arange(count), _flat(None if posterior is None else self._in_model_order(posterior)))
        outputs = map_draws(lambda draw: evaluate(draw).outputs, draws, entries, compile=compile, cache={})
        if outputs.pop(_SAW_NAN).any() and (problem := bad_data_in(model)):
            raise problem
        for name in self.variables:
            if strayed := int(np.sum(outputs.get(_STRAYED + name, 0))):
                warn(
                    f"Site {name!r}: in {strayed} of {count} draws an argument of its distribution is out of range, "
                    "so what was drawn there means nothing. Constrain the parameters, or use a link such as jnp.exp.",
                    UserWarning,
                )
        shaped = {
            name: outputs[name].reshape(sizes + outputs[name].shape[1:]) for name in self.variables if name in outputs
        }
        for name, mask in self._masks.items():  # ArviZ would take a masked entry for an observation
            dim = f"{name}_observed"
            shaped[name], coords = shaped[name][:, :, mask], {dim: np.flatnonzero(mask).tolist()}
            self.variables[name] = replace(
                self.variables[name], shape=shaped[name].shape[2:], dims=(dim,), coords=coords
            )
        self.values = results.dataset(shaped, self.variables, {} if score else {"seed": seed})
        if posterior is not None:
            self.values = self.values.assign_coords(chain=posterior["chain"], draw=posterior["draw"])

    def _describe(self, evaluation: _Draw, score: bool) -> None:
        self.variables = variables_of(evaluation)
        self._given = {name: y for name, y in evaluation.given.items() if not is_traced(y)}
        self._given_variables = dict(self.variables)
        self._masks: dict[str, np.ndarray] = {}
        for name, site in evaluation.sites.items():
            variable = self.variables[name]
            if score and name in evaluation.outputs:
                shape, mask = jnp.shape(evaluation.outputs[name]), validity.mask_of(site.distribution)
                if (
                    mask is not None
                    and not is_traced(mask)
                    and not np.all(mask)
                    and validity.pairs_up(np.shape(mask), shape)
                ):
                    self._masks[name] = np.broadcast_to(np.asarray(mask, bool), shape)
                self.variables[name] = replace(
                    variable, shape=shape, dims=(variable.dims or (f"{name}_dim_0",))[: len(shape)]
                )
            elif isinstance(site.distribution, ClassGLM) and (extra := f"{name}_probabilities") in evaluation.outputs:
                labels = class_labels(evaluation.given.get(name), site.distribution.classes)
                dims, coords = (*variable.dims, f"{name}_class"), {f"{name}_class": labels} if labels else {}
                self.variables[extra] = Variable(
                    extra, "observe", site.source, evaluation.outputs[extra].shape, dims, coords
                )

    def _in_model_order(self, posterior: xr.Dataset) -> xr.Dataset:
        """Labels made inside the model, by pd.get_dummies or by `dims`, may come in another order than the fit's."""
        for variable in self.variables.values():
            for dim, labels in variable.coords.items() if variable.kind == "assume" else ():
                fitted = posterior[dim].values.tolist() if dim in posterior.coords else labels
                if fitted not in (labels, list(range(len(labels)))) and list(map(str, fitted)) != list(
                    map(str, labels)
                ):
                    if differing := set(map(str, fitted)) ^ set(map(str, labels)):
                        raise DataError(
                            f"Site {variable.name!r}: only one of the fit and the new data has "
                            f"{listing(sorted(differing))}."
                        )
                    posterior = posterior.isel({dim: [list(map(str, fitted)).index(str(label)) for label in labels]})
        return posterior

    def observed_data(self) -> dict[str, xr.Dataset]:
        return {"observed_data": results.dataset(self._given, self._given_variables, leading=())} if self._given else {}

    def added_to(self, groups: dict[str, xr.Dataset], name: str) -> dict[str, xr.Dataset]:
        """The fit's own observed data give way: they may not be the data that were predicted."""
        return (
            {key: group for key, group in groups.items() if key != "observed_data"}
            | {name: self.values}
            | self.observed_data()
        )


def _flat(posterior: xr.Dataset | None) -> dict[str, np.ndarray] | None:
    if posterior is None:
        return None
    arrays = {str(name): array.transpose("chain", "draw", ...).values for name, array in posterior.data_vars.items()}
    return {name: array.reshape(array.shape[0] * array.shape[1], *array.shape[2:]) for name, array in arrays.items()}
