"""A model's outputs for every draw."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from ppl.data.array import is_traced
from ppl.distributions import validity
from ppl.distributions.protocols import Classifier, class_labels
from ppl.errors import DataError, ModelError
from ppl.inference import results
from ppl.inference.prediction.draw import _SAW_NAN, _STRAYED, _Draw
from ppl.inference.prediction.new_data import require_absences_unused
from ppl.inference.tables import FittedTables
from ppl.messages.source import warn
from ppl.messages.wording import listing
from ppl.modelling.checks import bad_data_in
from ppl.modelling.model import Model
from ppl.modelling.variables import Variable, variables_of
from ppl.tracing.batches import entries_in, map_draws, require_room
from ppl.tracing.explaining import UntraceableError
from ppl.tracing.indexing import require_in_range
from ppl.tracing.recording import running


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
        categories = FittedTables.read({} if posterior is None else posterior.attrs).made_categories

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
            elif isinstance(site.distribution, Classifier) and (extra := f"{name}_probabilities") in evaluation.outputs:
                labels = class_labels(evaluation.given.get(name), evaluation.outputs[extra].shape[1])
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
