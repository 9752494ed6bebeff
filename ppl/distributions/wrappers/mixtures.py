"""Mixtures in which a component, or its weight, may be 0 at an outcome without spoiling the gradient."""

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as numpyro
from numpyro.distributions.util import validate_sample

from ppl.data.array import array_module
from ppl.distributions.bounds import limits, support_between
from ppl.distributions.special import log_weighted_sum
from ppl.distributions.tails.known import tails_of
from ppl.distributions.wrappers.law import has_tails, law_of


def _mixed(mixing: Any, logs: Any) -> jax.Array:
    """The components run along the last axis of `logs`."""
    if "logits" in mixing.arg_constraints:
        terms = jax.nn.log_softmax(jnp.asarray(mixing.logits, float)) + logs
        is_zero = jnp.all(terms == -jnp.inf, axis=-1)
        return jnp.where(is_zero, -jnp.inf, jax.nn.logsumexp(jnp.where(is_zero[..., None], 0.0, terms), axis=-1))
    return log_weighted_sum(mixing.probs, logs)


def _log_density(component: Any, y: Any) -> Any:
    return component.log_prob(y) if component.event_shape else law_of(component).log_density(y)


def _stacked(parts: Any) -> jax.Array:
    return jnp.stack(jnp.broadcast_arrays(*parts), axis=-1)


class MixtureSameFamily(numpyro.MixtureSameFamily):
    @validate_sample
    def log_prob(self, value: Any, intermediates: Any = None) -> jax.Array:
        logs = _log_density(self.component_distribution, jnp.expand_dims(value, self.mixture_dim))
        return _mixed(self.mixing_distribution, logs)

    def _tails(self) -> Any:
        tails: Any = tails_of(self.component_distribution)

        def mixed(y: Any) -> Any:
            return tuple(_mixed(self.mixing_distribution, side) for side in tails(jnp.expand_dims(y, -1)))

        return tails and mixed


class MixtureGeneral(numpyro.MixtureGeneral):
    """Without `support`, it is the least range that holds those of all the components."""

    def __init__(
        self,
        mixing_distribution: Any,
        component_distributions: Any,
        *,
        support: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        components = list(component_distributions)
        support = _hull(components) if support is None else support
        super().__init__(mixing_distribution, components, support=support, validate_args=validate_args)

    @validate_sample
    def log_prob(self, value: Any, intermediates: Any = None) -> jax.Array:
        return _mixed(self.mixing_distribution, _stacked(_log_density(d, value) for d in self.component_distributions))

    def _has_tails(self) -> bool:
        return all(map(has_tails, self.component_distributions))

    def _tails(self) -> Any:
        each = [law_of(component).tails for component in self.component_distributions]

        def tails(y: Any) -> Any:
            sides = zip(*(component(y) for component in each), strict=True)
            return tuple(_mixed(self.mixing_distribution, _stacked(side)) for side in sides)

        return tails if self._has_tails() else None


def _hull(components: list[Any]) -> Any:
    """None leaves the matter to NumPyro: where the supports are one and the same, or cannot be joined."""
    if not all(isinstance(d, numpyro.Distribution) and not d.event_shape for d in components):
        return None
    supports = [d.support for d in components]
    if len(set(map(id, supports))) < 2 or len({support.is_discrete for support in supports}) > 1:
        return None
    lows, highs = zip(*map(limits, supports), strict=True)
    xp = array_module(*lows, *highs)
    low, high = (
        None if any(isinstance(end, float) and np.isinf(end) for end in ends) else reduce(outer, ends)
        for ends, outer in ((lows, xp.minimum), (highs, xp.maximum))
    )
    return support_between(low, high, discrete=supports[0].is_discrete)


def Mixture(mixing_distribution: Any, component_distributions: Any, **options: Any) -> numpyro.Distribution:
    is_one = isinstance(component_distributions, numpyro.Distribution)
    return (MixtureSameFamily if is_one else MixtureGeneral)(mixing_distribution, component_distributions, **options)
