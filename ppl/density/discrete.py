"""The variables that a model sums out, given its data and its parameters."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ppl.contexts.site import Site
from ppl.density.target import MOST_REPORTED, Target
from ppl.modelling.evaluation import FromValues
from ppl.modelling.summation import Summation
from ppl.modelling.variables import summed_values


class _Conditional(FromValues):
    """`weights` are each variable's, of (units, values): probabilities, or with `uniforms`, 1 at a draw."""

    def __init__(self, values: Mapping[str, ArrayLike], uniforms: Mapping[str, jax.Array]) -> None:
        super().__init__(values)
        self._uniforms, self.weights = uniforms, dict[str, jax.Array]()

    def observation(self, site: Site) -> Site:
        return summation.collected(site) if (summation := self.summation) else site

    def log_joints(self, summation: Summation) -> jax.Array:
        name, outer, self.weights = summation.site.name, self.weights, {}
        log_likelihoods, inner = summation.over(summation.values, lambda: self.weights)
        log_joints = log_likelihoods + summation.log_priors()
        own = summation.weights(log_joints, self._uniforms.get(name))
        self.weights = outer | summation.averaged(inner, own) | {name: own.T.reshape(*summation.shape, len(own))}
        return log_joints


def draws(target: Target, values: Mapping[str, np.ndarray], seed: int) -> dict[str, np.ndarray]:
    """One for each of the parameters' draws, by chain. More draws leave the earlier ones as they were."""
    if not (variables := target.layout.of_kind("summed")):
        return {}

    def one(params: Mapping[str, jax.Array], uniforms: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
        weights = _weights(target, params, uniforms)
        return {v.name: jnp.asarray(summed_values(v.attrs), np.int32)[weights[v.name].argmax(-1)] for v in variables}

    chains, found = np.shape(values[next(iter(target.layout.places))])[:2], []
    for chain in range(chains[0]):
        params = {name: np.asarray(values[name][chain]) for name in target.layout.places}
        uniforms = {
            v.name: np.random.default_rng([seed, chain, number]).random((chains[1], *v.shape))
            for number, v in enumerate(variables)
        }
        recorded = target.recorded("discrete draws", one, *jax.tree.map(lambda rows: rows[0], (params, uniforms)))
        found.append(target.mapped(recorded, params, uniforms, most=MOST_REPORTED))
    return {v.name: np.stack([chain[v.name] for chain in found]) for v in variables}


def probabilities(target: Target, params: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Of each value, along a last axis."""
    if not target.layout.of_kind("summed"):
        return {}
    recorded = target.recorded("discrete probabilities", lambda params: _weights(target, params, {}), dict(params))
    found = target.mapped(recorded, {name: value[None] for name, value in params.items()}, most=1)
    return {name: own[0] for name, own in found.items()}


def _weights(
    target: Target, params: Mapping[str, jax.Array], uniforms: Mapping[str, jax.Array]
) -> dict[str, jax.Array]:
    target.run(evaluation := _Conditional(params, uniforms), next(iter(params.values())), densities=False)
    return evaluation.weights
