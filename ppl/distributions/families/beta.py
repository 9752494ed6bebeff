"""Regression for proportions that lie strictly between 0 and 1."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from numpyro.distributions import constraints

from ppl.distributions.glm.base import GLM
from ppl.distributions.glm.formula import Formula, Terms
from ppl.distributions.links import OF_PROBABILITY
from ppl.distributions.special import Logistic, gamma_kernel
from ppl.distributions.tails import standard
from ppl.ocl.selection import Backend

_LEAST_SHAPE = 1e-100  # below this the density is proportional to the shape


def _side(
    phi: jax.Array, share: jax.Array, log_share: jax.Array, gap: jax.Array, log_y: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The terms in one of the two shapes, phi * share, and their derivative in its logarithm."""
    log_shape, is_tiny = jnp.log(phi) + log_share, phi * share < _LEAST_SHAPE
    shape = jnp.where(is_tiny, _LEAST_SHAPE, phi * share)
    log_used = jnp.where(is_tiny, math.log(_LEAST_SHAPE), log_shape)
    value, slope = gamma_kernel(shape, gap, log_y - log_share, log_used)
    return value + (log_shape - log_used), shape * slope


def row(y: jax.Array, eta: jax.Array, phi: jax.Array) -> Terms:
    mean, log_y, log_rest = Logistic.of(eta), jnp.log(y), jnp.log1p(-y)
    (log_p, log_q), gap = mean.logs(), phi * (y * mean.q - (1 - y) * mean.p)
    (first, by_a), (second, by_b) = _side(phi, mean.p, log_p, gap, log_y), _side(phi, mean.q, log_q, -gap, log_rest)
    by_y = (phi * mean.p - 1) / y - (phi * mean.q - 1) / (1 - y)
    partials = {"eta": mean.q * by_a - mean.p * by_b, "y": by_y, "phi": (by_a + by_b) * (1 / phi)}
    return first + second - log_y - log_rest, partials


def base(phi: jax.Array) -> Terms:
    value, slope = gamma_kernel(phi)
    return -value, {"phi": -slope}


def tails(y: jax.Array, eta: jax.Array, phi: jax.Array) -> standard.Tails:
    mean = Logistic.of(eta)
    return standard.beta(phi * mean.p, phi * mean.q, jnp.log(y) - jnp.log1p(-y))


class BetaLogitGLM(GLM):
    """Beta regression: proportions with mean mu = sigmoid(alpha + x beta) and variance mu (1 - mu) / (1 + phi).

    Args:
        x: the predictors: a matrix or a frame with a row for each outcome, dense or sparse.
        alpha: the intercept, or one value for each row, as with group effects or an offset.
        beta: a coefficient for each column of x.
        phi: the precision: a number, or one for each row.
        backend: "auto", "jax", "opencl", a device or a list of devices. By default, the routine's.
    """

    formula = Formula(row, base, tails)
    links = OF_PROBABILITY
    _tails_iterate = True
    row_cost = 200
    support = constraints.open_interval(0.0, 1.0)
    arg_constraints = {"phi": constraints.positive}

    def __init__(self, x: Any, alpha: Any, beta: Any, phi: Any, *, backend: Backend | None = None) -> None:
        super().__init__(x, alpha, beta, phi=phi, backend=backend)

    def _outcome_advice(self) -> str:
        return "It may not be 0 or 1 either. Divide percentages by 100; for exact zeros, wrap the GLM in HurdleGLM."

    def expected(self, eta: jax.Array) -> jax.Array:
        return jax.nn.sigmoid(eta)

    def draw(self, key: jax.Array, eta: jax.Array) -> jax.Array:
        return jax.random.beta(key, self.phi * jax.nn.sigmoid(eta), self.phi * jax.nn.sigmoid(-eta))
