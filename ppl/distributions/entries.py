"""Some entries of a distribution, as a vector of their own."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, ExpandedDistribution, Normal, constraints

from ppl.data.array import Array, array_module
from ppl.distributions import validity
from ppl.distributions.bounds import limits, typical_value
from ppl.distributions.families.normal import NormalGLM
from ppl.distributions.protocols import Censored, layers
from ppl.distributions.tails import standard
from ppl.distributions.wrappers import quantiles
from ppl.distributions.wrappers.law import has_tails, law_of
from ppl.errors import DataError
from ppl.tracing.constants import is_constant


class Entries(Distribution):
    """The entries of `whole` where `chosen` is true, in C order. `whole` must have independent entries."""

    pytree_data_fields = ("whole", "chosen")

    def __init__(self, whole: Distribution, chosen: np.ndarray, *, validate_args: bool | None = None) -> None:
        self.whole, self.chosen = whole.expand(chosen.shape), chosen
        super().__init__((int(chosen.sum()),), validate_args=False)

    @constraints.dependent_property(event_dim=0)
    def support(self) -> constraints.Constraint:
        support = self.whole.support
        return jax.tree.map(self._of, support) if any(map(np.ndim, jax.tree.leaves(support))) else support

    def _of(self, values: ArrayLike) -> Array:
        return array_module(values).broadcast_to(values, self.chosen.shape)[self.chosen]

    def _placed(self, value: ArrayLike) -> Array:
        flags = [flags for layer in layers(self.whole) if isinstance(layer, Censored) for flags in layer._flags()]
        if any(is_constant(flagged) and np.any(self._of(flagged) != 0) for flagged in flags):
            raise DataError(
                "a row is both missing and flagged as censored. A censored row holds its bound, such as the time at "
                "which it was last seen. If that is unknown too, do not flag the row."
            )
        everywhere = jnp.zeros(self.chosen.shape).at[self.chosen].set(value)
        return validity.filled(everywhere, self.chosen, self.whole.support)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return self.whole.sample(key, sample_shape)[..., self.chosen]

    def log_prob(self, value: ArrayLike) -> jax.Array:
        return self.whole.log_prob(self._placed(value))[self.chosen]

    def _weighted_total(self, value: ArrayLike, weights: ArrayLike | None) -> jax.Array:
        """Through a mask, under which a GLM stays fused. Only parameters have this distribution, so no weights."""
        return validity.total_log_density(self.whole.mask(self.chosen), self._placed(value), in_support=True)


def needs_normal_scores(prior: Distribution) -> bool:
    """Whether it has a CDF, and is not normal already."""
    whole = prior.whole if isinstance(prior, Entries) else prior
    whole = whole.base_dist if isinstance(whole, ExpandedDistribution) else whole
    return has_tails(whole) and not isinstance(whole, Normal | NormalGLM)


def at_normal_scores(prior: Distribution, scores: jax.Array) -> jax.Array:
    """The quantiles that leave the same tails as `scores` do in a standard normal."""
    if isinstance(prior, Entries):
        return at_normal_scores(prior.whole, jnp.zeros(prior.chosen.shape).at[prior.chosen].set(scores))[prior.chosen]
    log_odds, support = jnp.subtract(*standard.normal(scores)), prior.support
    return quantiles.solve(law_of(prior), log_odds, typical_value(support), *limits(support), False)
