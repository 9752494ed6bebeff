"""Gaussian copulas, whose normal scores come from the stable tails, so that none is clamped."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as numpyro
from numpyro.distributions.util import validate_sample

from ppl.data.array import Array
from ppl.distributions.arguments import documented
from ppl.distributions.bounds import limits
from ppl.distributions.corrected.base import Corrected
from ppl.distributions.corrected.continuous import Beta
from ppl.distributions.special import HALF_LOG_TWO_PI
from ppl.distributions.tails import standard
from ppl.distributions.wrappers import quantiles
from ppl.distributions.wrappers.law import law_of, require_tails


@jax.jit
def _normal_scores(lower: jax.Array, upper: jax.Array) -> jax.Array:
    """By Newton's method on the smaller tail, from a start that is within 0.2. JAX differentiates its steps."""
    log_small = jnp.where(lower < upper, lower, upper)
    still = jax.lax.stop_gradient(log_small)
    z = jnp.where(still > -700, jax.scipy.special.ndtri(jnp.exp(still)), -jnp.sqrt(-2 * still))
    for _ in range(3):
        (found, _), (slope, _) = jax.jvp(standard.normal, (z,), (jnp.ones_like(z),))
        z += (log_small - found) / slope
    return jnp.where(lower < upper, z, -z)


@documented(
    marginal_dist="the distribution of each entry.",
    correlation_matrix="the correlations of the scores.",
    correlation_cholesky="in place of that matrix, its lower Cholesky factor.",
)
class GaussianCopula(Corrected, numpyro.GaussianCopula):
    """Vectors with the given marginals, whose normal scores are correlated."""

    @validate_sample
    def log_prob(self, value: Array) -> jax.Array:
        require_tails(type(self).__name__, self.marginal_dist)
        law = law_of(self.marginal_dist)
        scores = _normal_scores(*law.tails(value))
        return self.base_dist.log_prob(scores) + jnp.sum(scores**2 / 2 + HALF_LOG_TWO_PI + law.log_density(value), -1)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        require_tails(type(self).__name__, self.marginal_dist)
        (first, second), law = jax.random.split(key), law_of(quantiles.without_gradient(self.marginal_dist))
        lower, upper = standard.normal(self.base_dist.expand(self.batch_shape).sample(first, sample_shape))
        start = jax.lax.stop_gradient(self.marginal_dist.expand(lower.shape).sample(second))
        (low, high), is_discrete = limits(law.support), law.support.is_discrete
        found = quantiles.solve(law, jax.lax.stop_gradient(lower - upper), start, low - is_discrete, high, False)
        return found if is_discrete else quantiles.moving_with(law_of(self.marginal_dist), found, lower - upper)


@documented(correlation="`correlation_matrix` or `correlation_cholesky`, as for `GaussianCopula`.")
class GaussianCopulaBeta(numpyro.GaussianCopulaBeta, GaussianCopula):
    """A `GaussianCopula` whose marginals are Beta(concentration1, concentration0)."""

    def __init__(self, concentration1: Any, concentration0: Any, *correlation: Any, **options: Any) -> None:
        super().__init__(concentration1, concentration0, *correlation, **options)
        self.marginal_dist = Beta(concentration1, concentration0, validate_args=False)
