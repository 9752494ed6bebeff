"""Both tails of the standard distributions. Each function gives log P(Y <= y) and log P(Y > y), inside the support."""

import math
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from scipy.special import erfcx

from ppl.distributions.special import (
    HALF_LOG_TWO_PI,
    Logistic,
    excess,
    gamma_kernel,
    log_complement,
    polynomial,
    stirling_errors,
    unfloored,
)
from ppl.distributions.tails.fractions import beta_fraction, gamma_fraction

Tails = tuple[jax.Array, jax.Array]

NEGLIGIBLE = -37  # the log of a number that is lost beside 1
_LEAST_SHAPE = 2e-8  # below it, rounding would swamp the log of a lower tail, which is in proportion to the shape
_PIVOT = 5.0  # of the map from |z| to [-1, 1], over which Mills's ratio is smooth


def from_one(is_lower: jax.Array, log_tail: jax.Array) -> Tails:
    """Both tails from one, which must not be near 1."""
    return swapped_unless(is_lower, (log_tail, log_complement(log_tail)))


def swapped_unless(keep: ArrayLike, tails: tuple[ArrayLike, ArrayLike]) -> Tails:
    return jnp.where(keep, *tails), jnp.where(keep, *tails[::-1])


def distance(z: jax.Array) -> jax.Array:
    """|z|, with the derivatives of z at 0, which is where `z < 0` puts it."""
    return jnp.where(z < 0, -z, z)


@cache
def _mills_coefficients() -> list[float]:
    def scaled(q: jax.Array) -> jax.Array:
        t = _PIVOT * (1 + q) / (1 - q)
        return (t + _PIVOT) * erfcx(t / math.sqrt(2)) / 2

    return np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(scaled, 23)).tolist()


def normal_with_slopes(z: jax.Array) -> tuple[Tails, Tails]:
    """One polynomial serves every z, so a kernel needs no branch and no erfc."""
    t = distance(z)
    inverse = 1 / (t + _PIVOT)
    scaled = polynomial((t - _PIVOT) * inverse, _mills_coefficients()) * inverse
    bell = jnp.exp(-0.5 * z * z)
    small, root = scaled * bell, math.exp(-HALF_LOG_TWO_PI)

    def side(is_small: jax.Array) -> tuple[jax.Array, jax.Array]:
        """With one logarithm and one division. Where the floor acts, z^2 dwarfs what it changes."""
        value = jnp.log1p(jnp.where(is_small, jnp.maximum(scaled, 1e-10) - 1, -small))
        slope = root * jnp.where(is_small, 1.0, bell) / jnp.where(is_small, scaled, 1 - small)
        return value - jnp.where(is_small, 0.5 * z * z, 0.0), slope

    (lower, rise), (upper, fall) = side(z < 0), side(z >= 0)
    return (lower, upper), (rise, -fall)


@jax.custom_jvp
def _normal_tails(z: jax.Array) -> Tails:
    return normal_with_slopes(z)[0]


@_normal_tails.defjvp
def _(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> Any:
    tails, slopes = normal_with_slopes(*primals)
    return tails, tuple(slope * tangents[0] for slope in slopes)


normal = jax.jit(_normal_tails)


@jax.jit
def of_hazard(log_hazard: jax.Array) -> Tails:
    """From the log of the cumulative hazard, which is -log P(Y > y)."""
    overflows = log_hazard > 709
    hazard = jnp.exp(jnp.where(overflows, 709.0, log_hazard))
    lower = jnp.where(log_hazard < NEGLIGIBLE, log_hazard, log_complement(-hazard))
    return lower, jnp.where(overflows, -jnp.inf, -hazard)


@jax.jit
def laplace(z: jax.Array, asymmetry: jax.Array | float = 1.0) -> Tails:
    lean = jnp.where(z < 0, 1 / asymmetry, asymmetry)
    return from_one(z < 0, -jnp.log1p(lean * lean) - distance(z) * lean)


@jax.jit
def gamma(a: jax.Array, x: jax.Array, log_x: jax.Array) -> Tails:
    """With rate 1. `log_x` keeps what x loses by underflow."""
    a, x = jnp.asarray(a, float), jnp.minimum(x, 1e300)
    is_tiny = (a < _LEAST_SHAPE) & (x < 1)
    share, a = jnp.where(is_tiny, a / _LEAST_SHAPE, 1.0), jnp.where(is_tiny, _LEAST_SHAPE, a)
    kernel = gamma_kernel(a, x - a, log_x - jnp.log(a))[0]
    return from_one(x < a + 1, unfloored(kernel - gamma_fraction(a, x)) * share)


@jax.jit
def beta(a: jax.Array, b: jax.Array, log_odds: jax.Array) -> Tails:
    """At sigmoid(log_odds), which keeps both that and its complement accurate."""
    is_lower = log_odds < jnp.log1p(a) - jnp.log1p(b)
    a, b = swapped_unless(is_lower, (jnp.asarray(a, float), jnp.asarray(b, float)))
    log_odds = jnp.where(is_lower, log_odds, -log_odds)
    tiny, a = jnp.where(a < _LEAST_SHAPE, a, _LEAST_SHAPE), jnp.where(a < _LEAST_SHAPE, _LEAST_SHAPE, a)
    x = Logistic.of(log_odds)
    (log_x, log_rest), gap = x.logs(), b * x.p - a * x.q
    kernel = gamma_kernel(a, gap, log_x + jnp.log1p(b / a))[0] + gamma_kernel(b, -gap, log_rest + jnp.log1p(a / b))[0]
    tail = unfloored(kernel - gamma_kernel(a + b)[0] - beta_fraction(a, b, log_odds))
    scaled = (jnp.where(tiny < _LEAST_SHAPE, tail, 0.0) + jnp.log1p(a / b)) * (tiny / a) - jnp.log1p(tiny / b)
    return from_one(is_lower, jnp.where(tiny < _LEAST_SHAPE, scaled, tail))


def student_t_peak(df: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The log density at 0, and its derivative."""
    (s_high, d_high), (s_low, d_low) = stirling_errors((df + 1) / 2), stirling_errors(df / 2)
    gap = excess(1.0, 1 / df, jnp.log1p(1 / df))
    return s_high - s_low - df / 2 * gap - HALF_LOG_TWO_PI, (d_high - d_low - gap) / 2


@jax.jit
def student_t(z: jax.Array, df: jax.Array) -> Tails:
    df = jnp.asarray(df, float)
    bend = 1 + 1 / df
    is_central = jnp.abs(z) * jnp.sqrt(bend) < 1e-3  # the beta's derivatives are singular at 0, so use Taylor's series
    t = jnp.where(is_central, distance(z), 0.0)
    central = jnp.log1p(-2 * jnp.exp(student_t_peak(df)[0]) * t * (1 - bend * t * t / 6))
    beyond = beta(df / 2, 0.5, jnp.log(df) - 2 * jnp.log(jnp.where(is_central, 1.0, distance(z))))[0]
    return from_one(z < 0, jnp.where(is_central, central, beyond) - math.log(2))


def poisson(y: jax.Array, mean: jax.Array, log_mean: jax.Array) -> Tails:
    return gamma(y + 1, mean, log_mean)[::-1]


def binomial(y: jax.Array, trials: jax.Array | int, log_odds: jax.Array) -> Tails:
    is_all = y >= trials
    lower, upper = beta(jnp.where(is_all, 1.0, trials - y), y + 1, -log_odds)
    return jnp.where(is_all, 0.0, lower), jnp.where(is_all, -jnp.inf, upper)
