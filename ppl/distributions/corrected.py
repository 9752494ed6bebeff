"""NumPyro distributions whose log densities are replaced by the stable forms of the GLM families."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as numpyro
from numpyro.distributions.util import validate_sample

from ppl.distributions import draws
from ppl.distributions.families import bernoulli, binomial, negative_binomial, ordered
from ppl.distributions.glm.formula import Formula

_BINOMIAL = Formula(binomial.deviance_row, binomial.best_fit)
_NEGATIVE_BINOMIAL = Formula(negative_binomial.deviance_row, negative_binomial.best_fit)
_CERTAIN = 1e300  # an infinite logit is a certain outcome, but would give inf * 0


class BernoulliLogits(numpyro.BernoulliLogits):
    """NumPyro's gradient is wrong at a logit of exactly 0."""

    @validate_sample
    def log_prob(self, value: Any) -> jax.Array:
        return bernoulli.BernoulliLogitGLM.formula.log_prob(y=value, eta=self.logits)


class BinomialLogits(numpyro.BinomialLogits):
    """NumPyro's gradient is wrong at a logit of exactly 0."""

    @validate_sample
    def log_prob(self, value: Any) -> jax.Array:
        return _BINOMIAL.log_prob(y=value, eta=jnp.clip(self.logits, -_CERTAIN, _CERTAIN), trials=self.total_count)


class OrderedLogistic(numpyro.OrderedLogistic):
    """NumPyro's subtracts probabilities, which gives minus infinity in the tails."""

    @validate_sample
    def log_prob(self, value: Any) -> jax.Array:
        shape = jnp.broadcast_shapes(jnp.shape(value), self.batch_shape)
        index = jnp.broadcast_to(jnp.asarray(value, int), shape)[..., None]
        edges = {
            name: jnp.take_along_axis(jnp.broadcast_to(table, (*shape, table.shape[-1])), index, -1)[..., 0]
            for name, table in ordered.class_edges(self.cutpoints).items()
        }
        return ordered.OrderedLogisticGLM.formula.log_prob(y=value, eta=self.predictor, **edges)


def _negative_binomial(self: Any, value: Any) -> jax.Array:
    """NumPyro's goes through `betaln`, which is off by 1e-6 in some versions of JAX."""
    log_odds = self.logits if "logits" in vars(self) else -jnp.log(self.rate)
    eta = jnp.maximum(jnp.log(self.concentration) + log_odds, -_CERTAIN)
    return _NEGATIVE_BINOMIAL.log_prob(y=value, eta=eta, phi=self.concentration)


def _negative_binomial_draws(self: Any, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
    mean = jnp.broadcast_to(self.concentration / self.rate, self.shape(sample_shape))
    return draws.counts(key, draws.negative_binomial, mean, self.concentration)


class Poisson(numpyro.Poisson):
    """NumPyro's draws are too spread out at large means."""

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return draws.counts(key, draws.poisson, jnp.broadcast_to(self.rate, self.shape(sample_shape)))


class GammaPoisson(numpyro.GammaPoisson):
    log_prob, sample = validate_sample(_negative_binomial), _negative_binomial_draws


class NegativeBinomial2(numpyro.NegativeBinomial2):
    log_prob, sample = validate_sample(_negative_binomial), _negative_binomial_draws


class NegativeBinomialLogits(numpyro.NegativeBinomialLogits):
    log_prob, sample = validate_sample(_negative_binomial), _negative_binomial_draws


class NegativeBinomialProbs(numpyro.NegativeBinomialProbs):
    log_prob, sample = validate_sample(_negative_binomial), _negative_binomial_draws


def Bernoulli(probs: Any = None, logits: Any = None, **options: Any) -> numpyro.Distribution:
    if probs is None and logits is not None:
        return BernoulliLogits(logits, **options)
    return numpyro.Bernoulli(probs, logits, **options)


def Binomial(total_count: Any = 1, probs: Any = None, logits: Any = None, **options: Any) -> numpyro.Distribution:
    if probs is None and logits is not None:
        return BinomialLogits(logits, total_count, **options)
    return numpyro.Binomial(total_count, probs, logits, **options)


def NegativeBinomial(total_count: Any, probs: Any = None, logits: Any = None, **options: Any) -> numpyro.Distribution:
    if (probs is None) == (logits is None):
        raise ValueError("NegativeBinomial takes exactly one of probs and logits.")
    if probs is None:
        return NegativeBinomialLogits(total_count, logits, **options)
    return NegativeBinomialProbs(total_count, probs, **options)


def ZeroInflatedNegativeBinomial2(mean: Any, concentration: Any, **options: Any) -> numpyro.Distribution:
    counts = NegativeBinomial2(mean, concentration, validate_args=options.get("validate_args"))
    return numpyro.ZeroInflatedDistribution(counts, **options)
