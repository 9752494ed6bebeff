"""One run of a model, at one draw of its parameters."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ppl.contexts.site import Site
from ppl.data.labels import columns_of
from ppl.distributions import validity
from ppl.distributions.protocols import Classifier, Regression, layers
from ppl.distributions.weights import weighted
from ppl.errors import ModelError
from ppl.messages.wording import listing
from ppl.modelling.evaluation import Evaluation, given_value


class Task(NamedTuple):
    score: bool = False  # give each observation's log density, in place of fresh outcomes
    probabilities: bool = False


class Outputs(NamedTuple):
    values: dict[str, Any]
    strayed: dict[str, Any]  # by site, whether an argument of its distribution was out of range
    saw_nan: list[Any]  # whether each argument of a distribution held NaN


class Draw(Evaluation):
    """Parameters come from `values`, or from their priors if that is None. `outputs` collects what is kept."""

    densities = False

    def __init__(self, values: Mapping[str, Any] | None, key: jax.Array, task: Task) -> None:
        super().__init__()
        self._values, self._key, self._task = values, key, task
        self.outputs = Outputs(values={}, strayed={}, saw_nan=[])
        self.given: dict[str, Any] = {}

    def _sample(self, name: str, distribution: Any) -> jax.Array:
        glm = next((layer for layer in layers(distribution) if isinstance(layer, Regression)), None)
        valid = glm._in_range() if glm else validity.arguments_valid(distribution)
        if valid is not True:
            self.outputs.strayed[name] = ~jnp.asarray(valid)
        for leaf in () if glm else jax.tree.leaves(distribution):
            self.outputs.saw_nan.append(jnp.isnan(leaf).any())
        return distribution.sample(jax.random.fold_in(self._key, len(self.sites)))

    def parameter(self, site: Site) -> Site:
        if self._values is None:
            self.outputs.values[site.name] = self._sample(site.name, site.distribution)
            return replace(site, value=self.outputs.values[site.name])
        if site.name not in self._values:
            raise ModelError(
                f"the draws lack this parameter; they have {listing(self._values)}. Use this model's own fit."
            )
        return replace(site, value=given_value(site, self._values))

    def observation(self, site: Site) -> Site:
        distribution, y = site.distribution, site.value
        if self._task.score:
            super().observation(site)
            validity.weights_valid(site.weights, distribution, y)
            self.outputs.values[site.name] = weighted(validity.pointwise_log_density(distribution, y), site.weights)
            self.given[site.name] = y
            return site
        if (
            y is not None
            and not isinstance(distribution, Regression)
            and validity.pairs_up(y.shape, distribution.shape())
        ):
            distribution = distribution.expand(y.shape[: y.ndim - distribution.event_dim])
        if y is not None and y.shape == distribution.shape() and not any(c.absent for c in columns_of(y)):
            self.given[site.name] = y
        self.outputs.values[site.name] = self._sample(site.name, distribution)
        if self._task.probabilities and isinstance(distribution, Classifier):
            self.outputs.values[f"{site.name}_probabilities"] = distribution.class_probabilities()
        # What depends on a conditioned parameter must see the value that it was conditioned on.
        return site if site.conditioned else replace(site, value=self.outputs.values[site.name])

    def after(self, site: Site) -> None:
        super().after(site)
        if site.kind == "deterministic" and not self._task.score:
            self.outputs.values[site.name] = site.value
