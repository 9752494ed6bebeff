"""Regression for positive amounts whose spread grows with their mean."""

from typing import Any

import jax
import jax.numpy as jnp
from numpyro.distributions import constraints

from ppl.distributions.glm.base import GLM
from ppl.distributions.glm.formula import Formula, Terms
from ppl.distributions.links import OF_POSITIVE
from ppl.distributions.special import gamma_kernel
from ppl.distributions.tails import standard
from ppl.ocl.selection import Backend


def row(y: jax.Array, eta: jax.Array, shape_: jax.Array) -> Terms:
    log_y = jnp.log(y)
    surplus = jnp.expm1(log_y - eta)
    deviance, slope = surplus - (log_y - eta), shape_ * surplus
    return -shape_ * deviance - log_y, {"eta": slope, "y": -(slope + 1) / y, "shape_": -deviance}


def base(shape_: jax.Array) -> Terms:
    value, slope = gamma_kernel(shape_)
    return value, {"shape_": slope}


def tails(y: jax.Array, eta: jax.Array, shape_: jax.Array) -> standard.Tails:
    log_ratio = jnp.log(y) - eta
    return standard.gamma(shape_, shape_ * jnp.exp(jnp.minimum(log_ratio, 650.0)), jnp.log(shape_) + log_ratio)


class GammaLogGLM(GLM):
    """Gamma regression: positive outcomes with mean mu = exp(alpha + x beta) and variance mu^2 / shape.

    Args:
        x: the predictors: a matrix or a frame with a row for each outcome, dense or sparse.
        alpha: the intercept, or one value for each row, as with group effects or an offset.
        beta: a coefficient for each column of x.
        shape: the reciprocal of the dispersion: a number, or one for each row.
        backend: "auto", "jax", "opencl", a device or a list of devices. By default, the routine's.
    """

    formula = Formula(row, base, tails)
    links = OF_POSITIVE
    _tails_iterate = True
    support = constraints.positive
    arg_constraints = {"shape_": constraints.positive}  # every distribution has a method called `shape`

    def __init__(self, x: Any, alpha: Any, beta: Any, shape: Any, *, backend: Backend | None = None) -> None:
        super().__init__(x, alpha, beta, shape_=shape, backend=backend)

    def expected(self, eta: jax.Array) -> jax.Array:
        return jnp.exp(eta)

    def draw(self, key: jax.Array, eta: jax.Array) -> jax.Array:
        return jnp.exp(eta + jax.random.loggamma(key, jnp.asarray(self.shape_, float), eta.shape)) / self.shape_
