"""Accelerated failure times, with a hazard that is a power of time."""

from typing import Any

import jax
import jax.numpy as jnp
from numpyro.distributions import constraints

from ppl.distributions.glm.base import GLM
from ppl.distributions.glm.formula import Formula, Terms
from ppl.distributions.links import OF_POSITIVE
from ppl.distributions.tails import standard
from ppl.ocl.selection import Backend


def row(y: jax.Array, eta: jax.Array, shape_: jax.Array) -> Terms:
    log_y = jnp.log(y)
    log_hazard = shape_ * (log_y - eta)
    hazard = jnp.exp(log_hazard)
    slope = shape_ * (hazard - 1)
    return log_hazard - hazard - log_y, {"eta": slope, "y": -(slope + 1) / y, "shape_": (log_y - eta) * (1 - hazard)}


def base(shape_: jax.Array) -> Terms:
    return jnp.log(shape_), {"shape_": 1 / shape_}


def tails(y: jax.Array, eta: jax.Array, shape_: jax.Array) -> standard.Tails:
    return standard.of_hazard(shape_ * (jnp.log(y) - eta))


class WeibullLogGLM(GLM):
    """Weibull regression: times with P(Y > y) = exp(-(y / scale)^shape), where scale = exp(alpha + x beta).

    Args:
        x: the predictors: a matrix or a frame with a row for each outcome, dense or sparse.
        alpha: the intercept, or one value for each row, as with group effects or an offset.
        beta: a coefficient for each column of x.
        shape: above 1 the hazard rises with time, and below 1 it falls. A number, or one for each row.
        backend: "auto", "jax", "opencl", a device or a list of devices. By default, the routine's.
    """

    formula = Formula(row, base, tails)
    links = OF_POSITIVE
    support = constraints.positive
    arg_constraints = {"shape_": constraints.positive}  # every distribution has a method called `shape`

    def __init__(self, x: Any, alpha: Any, beta: Any, shape: Any, *, backend: Backend | None = None) -> None:
        super().__init__(x, alpha, beta, shape_=shape, backend=backend)

    def expected(self, eta: jax.Array) -> jax.Array:
        return jnp.exp(eta + jax.lax.lgamma(1 + 1 / self.shape_))

    def draw(self, key: jax.Array, eta: jax.Array) -> jax.Array:
        return jnp.exp(eta - jax.random.gumbel(key, eta.shape) / self.shape_)
