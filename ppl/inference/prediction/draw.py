"""One run of a model, at one draw of its parameters."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import (
    CategoricalLogits,
    CategoricalProbs,
    Distribution,
    ExpandedDistribution,
    Independent,
    MaskedDistribution,
)

from ppl.contexts.site import Site
from ppl.data.array import Array, is_traced
from ppl.data.labels import columns_of
from ppl.distributions import validity
from ppl.distributions.protocols import Censored, Classifier, Regression, layers
from ppl.distributions.weights import weighted
from ppl.errors import ModelError
from ppl.inference.prediction.discrete import FittedVariable, left_out_units
from ppl.messages.wording import listing
from ppl.modelling.evaluation import Evaluation, given_value
from ppl.modelling.joint import JointPrior
from ppl.modelling.summation import Summation


class Task(NamedTuple):
    score: bool = False  # give each observation's log density, in place of fresh outcomes
    probabilities: bool = False
    means: bool = False  # give each observation's mean, in place of fresh outcomes
    samples_new_levels: bool = False
    recompute: bool = False  # statistics across rows are meant to come from the new rows


class Outputs(NamedTuple):
    values: dict[str, jax.Array]
    strayed: dict[str, jax.Array]  # by site, whether an argument of its distribution was out of range
    log_priors: dict[str, jax.Array]
    saw_nan: list[jax.Array]  # whether each argument of a distribution held NaN


class Draw(Evaluation):
    """Parameters come from `values`, or from their priors if that is None. `outputs` collects what is kept."""

    densities = False

    def __init__(
        self,
        values: Mapping[str, Array] | None,
        imputed: Mapping[str, str],
        discrete: Mapping[str, FittedVariable],
        key: jax.Array,
        task: Task,
        unseen: Mapping[str, np.ndarray] | None,
    ) -> None:
        """`imputed` gives the fingerprint of the data whose missing entries each of those values holds.

        `discrete` describes those of them that were summed out.
        `unseen` marks the entries of each parameter that the fit lacks. It is None in the run that finds the shapes.
        """
        super().__init__()
        self._values, self._imputed, self._key, self._task = values, imputed, key, task
        self.outputs = Outputs(values={}, strayed={}, log_priors={}, saw_nan=[])
        self._unseen, self.samples_new_levels = unseen, task.samples_new_levels
        self.given: dict[str, np.ndarray] = {}
        self._discrete, self.scored_units = discrete, dict[str, np.ndarray]()  # whether anything is observed of each
        self.is_prediction = values is not None

    def _sample(self, name: str, distribution: Distribution) -> jax.Array:
        self._note_range(name, distribution)
        return distribution.sample(jax.random.fold_in(self._key, self.number))

    def _note_range(self, name: str, distribution: Distribution) -> None:
        if (valid := validity.in_range(distribution)) is not True:
            self.outputs.strayed[name] = ~jnp.asarray(valid)
        self.outputs.saw_nan.extend(jnp.isnan(leaf).any() for leaf in validity.glms_and_arrays(distribution)[1])

    def parameter(self, site: Site) -> Site:
        is_new = site.imputed_from is not None and site.imputed_from != self._imputed.get(site.name)
        if self._values is None or is_new:
            value = self._sample(site.name, site.distribution)
        elif site.name in self._values:
            value = self._fitted(site, self._values[site.name])
        else:
            raise ModelError(
                f"the draws lack this parameter; they have {listing(self._values)}. Use this model's own fit."
            )
        return self.with_prior(site, value, in_support=True)

    def gives_base_values(self, joint: JointPrior) -> bool:
        return self._values is None

    def with_prior(self, site: Site, value: Array, *, in_support: bool) -> Site:
        if self._task.score and not site.imputed_from:
            self.outputs.log_priors[site.name] = validity.total_log_density(site.distribution, value, in_support=True)
        return replace(site, value=value)

    def _fitted(self, site: Site, value: Array) -> jax.Array:
        if self._unseen is None and jnp.ndim(value) == len(shape := site.distribution.shape()):
            value = value if value.shape == shape else jnp.resize(value, shape)
        value = given_value(site, {site.name: value})
        if self._unseen and site.name in self._unseen:
            return jnp.where(self._unseen[site.name], self._sample(site.name, site.distribution), value)
        return value

    def observation(self, site: Site) -> Site:
        distribution, y = site.distribution, site.value
        if self._task.score:
            super().observation(site)
            self.given[site.name] = y
            if summation := self.summation:
                return summation.collected(site)
            validity.weights_valid(site.weights, distribution, y)
            self.outputs.values[site.name] = weighted(validity.pointwise_log_density(distribution, y), site.weights)
            return site
        if (
            y is not None
            and not isinstance(distribution, Regression)
            and validity.pairs_up(y.shape, distribution.shape())
        ):
            distribution = distribution.expand(y.shape[: y.ndim - distribution.event_dim])
        draws = self.outputs.values[site.name] = self._sample(site.name, distribution)
        if y is not None and y.shape == draws.shape and not _is_absent(y):
            self.given[site.name] = y
        if self._task.probabilities and isinstance(distribution, Classifier):
            self.outputs.values[f"{site.name}_probabilities"] = distribution.class_probabilities()
        if self._task.means:
            self.outputs.values[site.name] = _expected(distribution)
        # What depends on a conditioned parameter must see the value that it was conditioned on.
        return site if site.conditioned else replace(site, value=draws, dims=site.dims[: draws.ndim])

    def log_joints(self, summation: Summation) -> jax.Array | None:
        if not self._task.score:
            self._predict(summation)
            return None
        log_joints = super().log_joints(summation)
        if log_joints is not None and not self.summation:
            name, self.scored_units[name] = left_out_units(summation, self.sites)
            self.outputs.values[name] = weighted(summation.log_marginals(log_joints), summation.frequencies)
        return log_joints

    def _predict(self, summation: Summation) -> None:
        """Outcomes are drawn for every value, and each unit keeps those of its own. Means are averaged."""
        site, key, is_one = summation.site, jax.random.fold_in(self._key, self.number), summation.units.kind == "all"
        self._note_range(site.name, site.distribution)

        def choose() -> tuple[ArrayLike, jax.Array]:
            values: ArrayLike = summation.values
            log_weights = summation.log_priors()
            if self._values is not None and site.kind == "summed" and summation.units.kind != "row":
                with site._blamed():
                    if site.name not in self._discrete:
                        raise ModelError(
                            f"the fit lacks it, and has {listing(self._values)}. Use this model's own fit."
                        )
                    values, log_weights = self._discrete[site.name].in_place_of(
                        log_weights, self._values[site.name], summation, self
                    )
            uniforms = None if self._task.means else jax.random.uniform(key, summation.shape)
            return values, summation.weights(log_weights, uniforms)

        values: ArrayLike = summation.values
        if is_one:
            values, weights = choose()
            if not self._task.means:  # the other values need no run
                values, weights = jnp.asarray(values)[weights.argmax(0)], jnp.ones((1, 1))
        outer, self.outputs = self.outputs, Outputs({}, {}, {}, [])
        inner = summation.over(values, lambda: self.outputs)[1]
        weights, self.outputs = weights if is_one else choose()[1], outer
        outer.values.update(summation.averaged(inner.values, weights))
        if not (self._task.means or (is_one and site.name in self._discrete)):
            outer.values[site.name] = jnp.asarray(values, np.int32)[weights.argmax(0)].reshape(summation.shape)
        outer.strayed.update({name: flags.any() for name, flags in inner.strayed.items()})
        outer.saw_nan.extend(flags.any() for flags in inner.saw_nan)

    def after(self, site: Site) -> None:
        super().after(site)
        is_made = site.kind == "deterministic" or site.imputed_from
        if (site.kind == "assume" and self._values is None) or (is_made and not (self._task.score or self._task.means)):
            self.outputs.values[site.name] = site.value


def _is_absent(y: np.ndarray) -> bool:
    is_empty = y.size and y.dtype.kind == "f" and not is_traced(y) and np.isnan(y).all()
    return bool(is_empty) or any(column.absent for column in columns_of(y))


def _expected(distribution: Distribution) -> jax.Array:
    """The mean, or for classes their probabilities. A mask or censoring changes neither."""
    is_censored = any(isinstance(layer, Censored) for layer in layers(distribution))
    shape = distribution.batch_shape if is_censored else distribution.shape()
    while isinstance(distribution, MaskedDistribution | ExpandedDistribution | Independent | Censored):
        distribution = distribution.base_dist
    if isinstance(distribution, Classifier):
        return distribution.class_probabilities()
    if isinstance(distribution, CategoricalProbs | CategoricalLogits):
        return jnp.broadcast_to(distribution.probs, (*shape, jnp.shape(distribution.probs)[-1]))
    try:
        return jnp.broadcast_to(jnp.asarray(distribution.mean, float), shape)
    except NotImplementedError as error:
        cause = str(error) or f"{type(distribution).__name__} has no formula for its mean."
        raise ModelError(f"{cause} Average the draws of posterior_predictive instead.") from None
