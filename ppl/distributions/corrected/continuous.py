"""Continuous densities that stay exact at huge shapes, and have derivatives at the edge of their support."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as numpyro
from jax.scipy.special import i0e, xlogy
from jax.typing import ArrayLike
from numpyro.distributions.util import validate_sample

from ppl.data.array import Array
from ppl.distributions.arguments import documented
from ppl.distributions.bounds import capped
from ppl.distributions.corrected.base import Corrected
from ppl.distributions.families import student_t
from ppl.distributions.glm.formula import Terms, evaluate, with_finite_partials
from ppl.distributions.special import (
    HALF_LOG_TWO_PI,
    gamma_kernel,
    log_complement,
    log_or_floor,
    log_power_integral,
    log_sigmoids,
    one_if_zero,
)
from ppl.distributions.tails.known import everywhere


def elementwise(terms: Callable[..., Terms], **arguments: ArrayLike) -> jax.Array:
    return evaluate(with_finite_partials(terms), arguments)


def ratio(power: jax.Array | float, y: jax.Array) -> jax.Array:
    """The derivative of power * log(y), which is 0 for a power of 0."""
    return power / jnp.where(power == 0, 1.0, y)


def _gamma(y: jax.Array, a: jax.Array, rate: jax.Array) -> Terms:
    log_y = jnp.log(one_if_zero(y))
    kernel, slope = gamma_kernel(a, rate * y - a, jnp.log(rate) + log_y - jnp.log(a))
    value = jnp.where(y == 0, xlogy(a - 1, y) + jnp.log(rate), kernel - log_y)
    return value, {"y": ratio(a - 1, y) - rate, "a": jnp.where(y == 0, -jnp.inf, slope), "rate": (a - rate * y) / rate}


def _beta(y: jax.Array, a: jax.Array, b: jax.Array) -> Terms:
    at_edge = (y == 0) | (y == 1)
    x = jnp.where(at_edge, 0.5, y)
    log_x, log_rest, gap = jnp.log(x), jnp.log1p(-x), b * x - a * (1 - x)
    first, by_a = gamma_kernel(a, gap, log_x + jnp.log1p(b / a))
    second, by_b = gamma_kernel(b, -gap, log_rest + jnp.log1p(a / b))
    total, by_total = gamma_kernel(a + b)
    near, far = jnp.where(y == 0, a, b), jnp.where(y == 0, b, a)  # at an edge the density is 0, infinite or `far`
    value = jnp.where(at_edge, xlogy(near - 1, 0.0) + jnp.log(far), first + second - total - log_x - log_rest)
    return value, {
        "y": ratio(a - 1, y) - ratio(b - 1, 1 - y),
        "a": jnp.select([y == 0, y == 1], [-jnp.inf, 1 / a], by_a - by_total),
        "b": jnp.select([y == 1, y == 0], [-jnp.inf, 1 / b], by_b - by_total),
    }


def _weibull(y: jax.Array, scale: jax.Array, k: jax.Array) -> Terms:
    log_z = jnp.log(one_if_zero(y)) - jnp.log(scale)
    hazard = jnp.where(y == 0, 0.0, jnp.exp(k * log_z))
    value = jnp.log(k / scale) + jnp.where(y == 0, xlogy(k - 1, y), (k - 1) * log_z) - hazard
    return value, {
        "y": jnp.where(y == 0, -1 / scale, (k - 1 - k * hazard) / one_if_zero(y)),
        "scale": k * (hazard - 1) / scale,
        "k": jnp.where(y == 0, -jnp.inf, 1 / k + log_z * (1 - hazard)),
    }


def _kumaraswamy(y: jax.Array, a: jax.Array, b: jax.Array) -> Terms:
    log_y = jnp.log(y)
    log_rest = log_complement(a * log_y)
    power, odds = jnp.where(b == 1, 0.0, (b - 1) * log_rest), ratio(b - 1, -jnp.expm1(a * log_y))
    by_a = 1 / a + jnp.where(y == 0, -jnp.inf, log_y * (1 - odds * y**a))
    partials = {"y": ratio(a - 1, y) - odds * a * y ** (a - 1), "a": by_a, "b": 1 / b + log_rest}
    return jnp.log(a * b) + xlogy(a - 1, y) + power, partials


@documented()
class Exponential(Corrected, numpyro.Exponential):
    """The exponential distribution, with mean 1 / rate."""


@documented()
class Gompertz(Corrected, numpyro.Gompertz):
    """Times with P(Y > y) = exp(-concentration (exp(rate y) - 1))."""


@documented()
class HalfCauchy(Corrected, numpyro.HalfCauchy):
    """The distribution of |X|, for X ~ Cauchy(0, scale)."""


@documented()
class HalfNormal(Corrected, numpyro.HalfNormal):
    """The distribution of |X|, for a normal X with mean 0 and standard deviation `scale`."""


@documented()
class LowerTruncatedPowerLaw(Corrected, numpyro.LowerTruncatedPowerLaw):
    """A density proportional to y^alpha from `low` upwards, for alpha < -1."""


@documented()
class Pareto(Corrected, numpyro.Pareto):
    """The Pareto distribution, with P(Y > y) = (scale / y)^alpha from `scale` upwards."""

    @validate_sample
    def log_prob(self, value: ArrayLike, intermediates: object = None) -> jax.Array:
        return jnp.log(self.alpha / self.scale) - (self.alpha + 1) * jnp.log1p((value - self.scale) / self.scale)


@documented()
class Gamma(Corrected, numpyro.Gamma):
    """The gamma distribution, with shape `concentration` and mean concentration / rate."""

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        return elementwise(_gamma, y=value, a=self.concentration, rate=self.rate)


@documented()
class Chi2(numpyro.Chi2, Gamma):
    """The chi-squared distribution."""


@documented()
class InverseGamma(Corrected, numpyro.InverseGamma):
    """The distribution of 1 / X, for X ~ Gamma(concentration, rate). Stan and SciPy call `rate` its scale."""

    @validate_sample
    def log_prob(self, value: ArrayLike, intermediates: object = None) -> jax.Array:
        y = one_if_zero(value)
        density = elementwise(_gamma, y=self.rate / y, a=self.concentration, rate=1.0) + jnp.log(self.rate / y)
        return jnp.where(value == 0, -jnp.inf, density - jnp.log(y))


@documented()
class LogNormal(Corrected, numpyro.LogNormal):
    """The distribution of exp(X), for a normal X with mean `loc` and standard deviation `scale`."""

    @validate_sample
    def log_prob(self, value: ArrayLike, intermediates: object = None) -> jax.Array:
        return jnp.where(value == 0, -jnp.inf, super().log_prob(one_if_zero(value)))


@documented()
class Levy(Corrected, numpyro.Levy):
    """The distribution of loc + scale / Z^2, for a standard normal Z."""

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        z = one_if_zero(value - self.loc) / self.scale
        density = -0.5 / z - 1.5 * jnp.log(z) - jnp.log(self.scale) - HALF_LOG_TWO_PI
        return jnp.where(value == self.loc, -jnp.inf, density)


@documented(sharpness="the exponent of the upper tail, which is positive.")
class Dagum(Corrected, numpyro.Dagum):
    """Positive amounts with P(Y <= y) = (1 + (y / scale)^-sharpness)^-concentration."""

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        y, power = one_if_zero(value), self.concentration * self.sharpness
        below, above = log_sigmoids(self.sharpness * (jnp.log(y) - jnp.log(self.scale)))
        at_zero = jnp.select([power < 1, power == 1], [jnp.inf, -jnp.log(self.scale)], -jnp.inf)
        return jnp.where(value == 0, at_zero, jnp.log(power) - jnp.log(y) + self.concentration * below + above)


@documented()
class Beta(Corrected, numpyro.Beta):
    """The beta distribution, with mean concentration1 / (concentration1 + concentration0)."""

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        return elementwise(_beta, y=value, a=self.concentration1, b=self.concentration0)


@documented()
class BetaProportion(numpyro.BetaProportion, Beta):
    """The beta distribution by its mean, with variance mean (1 - mean) / (1 + concentration)."""


@documented()
class Weibull(Corrected, numpyro.Weibull):
    """Times with P(Y > y) = exp(-(y / scale)^concentration)."""

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        return elementwise(_weibull, y=value, scale=self.scale, k=self.concentration)


@documented()
class StudentT(Corrected, numpyro.StudentT):
    """The distribution of loc + scale T, for Student's T. An infinite `df` gives the normal."""

    def __init__(self, df: Any, loc: Any = 0.0, scale: Any = 1.0, *, validate_args: bool | None = None) -> None:
        super().__init__(capped(df), loc, scale, validate_args=validate_args)

    def cdf(self, value: Array | float) -> jax.Array:
        tails = everywhere(self.support, lambda y: student_t.tails(y, self.loc, self.scale, self.df))
        return jnp.exp(tails(value)[0])

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        return student_t.StudentTGLM.formula.log_prob(y=value, eta=self.loc, sigma=self.scale, df=self.df)


@documented()
class Kumaraswamy(Corrected, numpyro.Kumaraswamy):
    """Proportions with P(Y > y) = (1 - y^concentration1)^concentration0."""

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        return elementwise(_kumaraswamy, y=value, a=self.concentration1, b=self.concentration0)


@documented()
class RelaxedBernoulliLogits(Corrected, numpyro.RelaxedBernoulliLogits):
    """The distribution of sigmoid((logits + L) / temperature), for a standard logistic L."""

    @validate_sample
    def log_prob(self, value: Array, intermediates: object = None) -> jax.Array:
        log_y, log_rest = jnp.log(value), jnp.log1p(-value)
        below, above = log_sigmoids(self.temperature * (log_y - log_rest) - self.logits)
        return jnp.log(self.temperature) + below + above - log_y - log_rest


@documented()
class VonMises(Corrected, numpyro.VonMises):
    """Angles from -pi to pi, with a density proportional to exp(concentration cos(y - loc))."""

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        k = jnp.asarray(self.concentration, float)
        large = jnp.maximum(k, 1e4)  # from here the derivative of i0e cancels, and its series is exact
        series = HALF_LOG_TWO_PI - jnp.log(large) / 2 + (1 / 8 + 1 / (16 * large)) / large
        normaliser = jnp.where(k > 1e4, series, 2 * HALF_LOG_TWO_PI + jnp.log(i0e(k)))
        return -2 * k * jnp.sin((value - self.loc) / 2) ** 2 - normaliser


@documented()
class DoublyTruncatedPowerLaw(Corrected, numpyro.DoublyTruncatedPowerLaw):
    """A density proportional to y^alpha between `low` and `high`."""

    @validate_sample
    def log_prob(self, value: ArrayLike) -> jax.Array:
        return xlogy(self.alpha, value) - log_power_integral(self.alpha, self.low, self.high)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        """Measured from the denser end, so that no power overflows."""
        share, rise = jax.random.uniform(key, self.shape(sample_shape)), self.alpha + 1.0
        length = jnp.log(self.high) - log_or_floor(self.low)
        log_ratio = jnp.log1p(share * jnp.expm1(-jnp.abs(rise) * length)) / one_if_zero(rise)
        return jnp.where(rise > 0, self.high, self.low) * jnp.exp(jnp.where(rise == 0, share * length, log_ratio))
