"""Discrete densities without cancellation or clamped probabilities, and counts that are drawn in float64."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as numpyro
from jax.typing import ArrayLike
from numpyro.distributions import Distribution
from numpyro.distributions.util import validate_sample

from ppl.data.array import Array
from ppl.distributions import draws
from ppl.distributions.arguments import documented
from ppl.distributions.bounds import capped
from ppl.distributions.corrected.base import Corrected
from ppl.distributions.corrected.continuous import RelaxedBernoulliLogits, elementwise, ratio
from ppl.distributions.families import bernoulli, binomial, negative_binomial, ordered, poisson
from ppl.distributions.glm.formula import Formula, Terms, evaluate
from ppl.distributions.special import (
    excess,
    log_or_floor,
    log_poisson_at_mean,
    one_if_zero,
    stirling_errors,
    unfloored,
)
from ppl.distributions.tails.known import negative_binomial_mean

_BINOMIAL = Formula(binomial.deviance_row, binomial.best_fit)
_NEGATIVE_BINOMIAL = Formula(negative_binomial.deviance_row, negative_binomial.best_fit)
_CERTAIN = 1e300  # an infinite logit is a certain outcome, but would give inf * 0


def _poisson_deviance(y: jax.Array, mean: jax.Array) -> Terms:
    """The log density, less its value at a mean of y."""
    log_ratio = jnp.where(y == 0, 0.0, jnp.log(mean) - jnp.log(y))
    return -excess(y, mean - y, log_ratio), {"mean": jnp.where(y == 0, -1.0, (y - mean) / one_if_zero(mean))}


def _binomial(y: jax.Array, trials: jax.Array, p: jax.Array) -> Terms:
    """Less `binomial.best_fit`."""
    failures, gap = trials - y, trials * p - y
    log_successes = jnp.where(y == 0, 0.0, jnp.log(p) + jnp.log(trials / y))
    log_failures = jnp.where(failures == 0, 0.0, jnp.log1p(-p) + jnp.log(trials / failures))
    value = -excess(y, gap, log_successes) - excess(failures, -gap, log_failures)
    return value, {"p": ratio(y, p) - ratio(failures, 1 - p)}


def _multinomial(y: jax.Array, p: jax.Array) -> Terms:
    """As Poisson counts, given their total."""
    y, p = jnp.broadcast_arrays(y, p)
    total = y.sum(-1)
    counts = _poisson_deviance(y, total[..., None] * p)[0] + log_poisson_at_mean(y)
    return counts.sum(-1) - log_poisson_at_mean(total), {"p": ratio(y, p)}


def _polya(y: jax.Array, a: jax.Array, log_odds: jax.Array) -> Terms:
    """A negative binomial for any real y. Its partials lack the terms in `log_odds`, which cancel for the caller."""
    value = _NEGATIVE_BINOMIAL.log_prob(y=y, eta=jnp.log(a) + log_odds, phi=a)
    at_sum = stirling_errors(y + a)[1]
    by_a = at_sum - stirling_errors(a)[1] + jnp.log1p(y / a)
    return value, {"a": by_a, "y": at_sum - stirling_errors(y + 1)[1] + jnp.log1p((a - 1) / (y + 1))}


@jax.jit
def _dirichlet_multinomial(y: jax.Array, a: ArrayLike) -> jax.Array:
    """As negative binomial counts with the same odds, given their total. Any odds would do; these fit best."""
    y, a = jnp.broadcast_arrays(y, jnp.asarray(a, float))
    count, total = y.sum(-1), a.sum(-1)
    log_odds = jax.lax.stop_gradient(jnp.log(one_if_zero(count)) - jnp.log(total))
    parts = evaluate(_polya, {"y": y, "a": a, "log_odds": log_odds[..., None]})
    return parts.sum(-1) - evaluate(_polya, {"y": count, "a": total, "log_odds": log_odds})


def _pair(first: ArrayLike, second: ArrayLike) -> jax.Array:
    return jnp.stack(jnp.broadcast_arrays(jnp.asarray(first, float), jnp.asarray(second, float)), axis=-1)


def _binomial_draws(self: Distribution, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
    return draws.counts(key, draws.binomial, self.total_count, jnp.broadcast_to(self.probs, self.shape(sample_shape)))


@documented()
class BernoulliProbs(Corrected, numpyro.BernoulliProbs):
    """An outcome of 1 with probability `probs`, and otherwise 0."""

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        return elementwise(_bernoulli, y=value, p=self.probs)


def _bernoulli(y: jax.Array, p: jax.Array) -> Terms:
    successes, failures = jnp.where(y == 0, 0.0, y * jnp.log(p)), jnp.where(y == 1, 0.0, (1 - y) * jnp.log1p(-p))
    return successes + failures, {"p": ratio(y, p) - ratio(1 - y, 1 - p), "y": jnp.log(p) - jnp.log1p(-p)}


@documented()
class BernoulliLogits(Corrected, numpyro.BernoulliLogits):  # NumPyro's gradient is wrong at a logit of 0
    """An outcome of 1 with probability sigmoid(logits), and otherwise 0."""

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        return bernoulli.BernoulliLogitGLM.formula.log_prob(y=value, eta=self.logits)


@documented()
class BinomialLogits(Corrected, numpyro.BinomialLogits):  # NumPyro's gradient is wrong at a logit of 0
    """The successes in `total_count` trials, each with probability sigmoid(logits)."""

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        return _BINOMIAL.log_prob(y=value, eta=jnp.clip(self.logits, -_CERTAIN, _CERTAIN), trials=self.total_count)

    sample = _binomial_draws


@documented()
class BinomialProbs(Corrected, numpyro.BinomialProbs):
    """The successes in `total_count` trials, each with probability `probs`."""

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        counts = jax.lax.stop_gradient({"y": value, "trials": self.total_count})
        return elementwise(_binomial, p=self.probs, **counts) + evaluate(binomial.best_fit, counts)

    sample = _binomial_draws


@documented()
class CategoricalProbs(Corrected, numpyro.CategoricalProbs):
    """A class from 0 to K - 1, given the K probabilities."""

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        return _of_class(unfloored(log_or_floor(self.probs)), value, self.batch_shape)


@documented()
class GeometricProbs(Corrected, numpyro.GeometricProbs):
    """The failures before the first success, with mean (1 - probs) / probs."""

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        return elementwise(_geometric, y=jax.lax.stop_gradient(value), p=self.probs)


def _geometric(y: jax.Array, p: jax.Array) -> Terms:
    return jnp.log(p) + jnp.where(y == 0, 0.0, y * jnp.log1p(-p)), {"p": 1 / p - ratio(y, 1 - p)}


@documented()
class MultinomialProbs(Corrected, numpyro.MultinomialProbs):
    """The count of each class in `total_count` trials."""

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        return evaluate(_multinomial, {"y": jax.lax.stop_gradient(value), "p": self.probs})


@documented()
class MultinomialLogits(Corrected, numpyro.MultinomialLogits):
    """The count of each class in `total_count` trials, with probabilities softmax(logits)."""

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        return evaluate(_multinomial_by_logits, {"y": jax.lax.stop_gradient(value), "logits": self.logits})


def _multinomial_by_logits(y: jax.Array, logits: jax.Array) -> Terms:
    y, log_p = jnp.broadcast_arrays(y, jax.nn.log_softmax(logits))
    total = y.sum(-1, keepdims=True)
    gap, log_ratio = total * jnp.exp(log_p) - y, jnp.where(y == 0, 0.0, log_p + jnp.log(total / y))
    counts = log_poisson_at_mean(y) - excess(y, gap, log_ratio)
    return counts.sum(-1) - log_poisson_at_mean(total[..., 0]), {"logits": -gap}


@documented()
class DirichletMultinomial(Corrected, numpyro.DirichletMultinomial):
    """Multinomial counts whose probabilities are Dirichlet(concentration)."""

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        return _dirichlet_multinomial(jnp.asarray(value, float), self.concentration)


@documented()
class BetaBinomial(Corrected, numpyro.BetaBinomial):
    """A binomial count whose probability is Beta(concentration1, concentration0)."""

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        shapes = _pair(self.concentration1, self.concentration0)
        return _dirichlet_multinomial(_pair(value, self.total_count - value), shapes)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        first, second = jax.random.split(key)
        return draws.counts(second, draws.binomial, self.total_count, self._beta.sample(first, sample_shape))


@documented(n="the number of failures, which need not be whole.")
class BetaNegativeBinomial(Corrected, numpyro.BetaNegativeBinomial):
    """The successes before the nth failure, where their probability is Beta(concentration1, concentration0)."""

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        shapes = _pair(self.concentration1, self.concentration0)
        return _dirichlet_multinomial(_pair(value, self.n), shapes) - jnp.log1p(value / self.n)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        first, second = jax.random.split(key)
        shapes = _pair(self.concentration1, self.concentration0)
        log_odds = -jnp.diff(jax.random.loggamma(first, shapes, (*self.shape(sample_shape), 2)))[..., 0]
        return draws.counts(second, draws.negative_binomial, self.n * jnp.exp(log_odds), self.n)


def _of_class(table: jax.Array, value: ArrayLike, batch_shape: tuple[int, ...]) -> jax.Array:
    shape = jnp.broadcast_shapes(jnp.shape(value), batch_shape)
    index = jnp.broadcast_to(jnp.asarray(value, int), shape)[..., None]
    return jnp.take_along_axis(jnp.broadcast_to(table, (*shape, table.shape[-1])), index, -1)[..., 0]


@documented(predictor="the linear predictor.", cutpoints="K - 1 increasing numbers, along the last axis.")
class OrderedLogistic(Corrected, numpyro.OrderedLogistic):  # NumPyro's is minus infinity in the tails
    """A class from 0 to K - 1, with P(Y <= k) = sigmoid(cutpoints[k] - predictor)."""

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        tables = ordered.class_edges(self.cutpoints)
        edges = {name: _of_class(table, value, self.batch_shape) for name, table in tables.items()}
        return ordered.OrderedLogisticGLM.formula.log_prob(y=value, eta=self.predictor, **edges)


def _negative_binomial(self: Distribution, value: ArrayLike) -> jax.Array:
    return _negative_binomial_by_mean(value, negative_binomial_mean(self), self.concentration)


@jax.jit
def _negative_binomial_by_mean(y: ArrayLike, mean: Array | float, phi: ArrayLike) -> jax.Array:
    density = _NEGATIVE_BINOMIAL.log_prob(y=y, eta=jnp.log(one_if_zero(mean)), phi=phi)
    return jnp.where(mean == 0, jnp.where(y == 0, -mean, -jnp.inf), density)


def _negative_binomial_draws(self: Distribution, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
    mean = jnp.broadcast_to(negative_binomial_mean(self), self.shape(sample_shape))
    return draws.counts(key, draws.negative_binomial, mean, self.concentration)


@documented(rate="the mean, which may be 0.", is_sparse="NumPyro's hint that most counts are 0. It changes nothing.")
class Poisson(Corrected, numpyro.Poisson):
    """A Poisson count, with mean `rate`."""

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        y = jax.lax.stop_gradient(value)
        return elementwise(_poisson_deviance, y=y, mean=self.rate) + evaluate(poisson.best_fit, {"y": y})

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return draws.counts(key, draws.poisson, jnp.broadcast_to(self.rate, self.shape(sample_shape)))


@documented()
class GammaPoisson(Corrected, numpyro.GammaPoisson):
    """A negative binomial count: Poisson, with a mean that is Gamma(concentration, rate)."""

    log_prob, sample = validate_sample(_negative_binomial), _negative_binomial_draws


@documented()
class NegativeBinomial2(Corrected, numpyro.NegativeBinomial2):
    """A count with variance mean + mean^2 / concentration. An infinite concentration gives the Poisson."""

    pytree_data_fields = ("_mean",)
    log_prob, sample = validate_sample(_negative_binomial), _negative_binomial_draws

    def __init__(self, mean: ArrayLike, concentration: ArrayLike, *, validate_args: bool | None = None) -> None:
        self._mean = mean  # NumPyro keeps only concentration / mean, which has no derivative at a mean of 0
        super().__init__(mean, capped(concentration), validate_args=validate_args)


@documented()
class NegativeBinomialLogits(Corrected, numpyro.NegativeBinomialLogits):
    """The successes before `total_count` failures, with mean total_count exp(logits)."""

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        eta = jnp.maximum(jnp.log(self.total_count) + self.logits, -_CERTAIN)
        return unfloored(_NEGATIVE_BINOMIAL.log_prob(y=value, eta=eta, phi=self.total_count))

    sample = _negative_binomial_draws


@documented()
class NegativeBinomialProbs(Corrected, numpyro.NegativeBinomialProbs):
    """The successes before `total_count` failures, with mean total_count probs / (1 - probs)."""

    log_prob, sample = validate_sample(_negative_binomial), _negative_binomial_draws


def is_first_given(**two: object) -> bool:
    first, second = (value is not None for value in two.values())
    if first == second:
        raise ValueError(f"Give exactly one of {' and '.join(two)}.")
    return first


def _either(by_probs: type, by_logits: type, probs: Any, logits: Any, **options: Any) -> numpyro.Distribution:
    by_first = is_first_given(probs=probs, logits=logits)
    return by_probs(probs=probs, **options) if by_first else by_logits(logits=logits, **options)


@documented()
def Bernoulli(probs: ArrayLike | None = None, logits: ArrayLike | None = None, **options: object) -> Distribution:
    """An outcome of 1 for a success, and otherwise 0. Give `probs` or `logits`."""
    return _either(BernoulliProbs, BernoulliLogits, probs, logits, **options)


@documented()
def RelaxedBernoulli(
    temperature: Any, probs: Any = None, logits: Any = None, *, validate_args: bool | None = None
) -> numpyro.Distribution:
    """The distribution of sigmoid((logits + L) / temperature), for a standard logistic L. Give `probs` or `logits`."""
    log_odds = jax.scipy.special.logit(probs) if is_first_given(probs=probs, logits=logits) else logits
    return RelaxedBernoulliLogits(temperature, log_odds, validate_args=validate_args)


@documented()
def Categorical(probs: ArrayLike | None = None, logits: ArrayLike | None = None, **options: object) -> Distribution:
    """A class from 0 to K - 1. Give `probs` or `logits`."""
    return _either(CategoricalProbs, numpyro.CategoricalLogits, probs, logits, **options)


@documented()
def Geometric(probs: ArrayLike | None = None, logits: ArrayLike | None = None, **options: object) -> Distribution:
    """The failures before the first success. Give `probs` or `logits`."""
    return _either(GeometricProbs, numpyro.GeometricLogits, probs, logits, **options)


@documented()
def Binomial(total_count: Any = 1, probs: Any = None, logits: Any = None, **options: Any) -> numpyro.Distribution:
    """The successes in `total_count` trials. Give `probs` or `logits`."""
    return _either(BinomialProbs, BinomialLogits, probs, logits, total_count=total_count, **options)


@documented()
def Multinomial(total_count: Any = 1, probs: Any = None, logits: Any = None, **options: Any) -> numpyro.Distribution:
    """The count of each class in `total_count` trials. Give `probs` or `logits`."""
    return _either(MultinomialProbs, MultinomialLogits, probs, logits, total_count=total_count, **options)


@documented()
def NegativeBinomial(total_count: Any, probs: Any = None, logits: Any = None, **options: Any) -> numpyro.Distribution:
    """The successes before `total_count` failures. Give `probs` or `logits`. `NegativeBinomial2` takes the mean."""
    return _either(NegativeBinomialProbs, NegativeBinomialLogits, probs, logits, total_count=total_count, **options)
