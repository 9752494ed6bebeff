"""Linear regression."""

from typing import Any

import jax
import jax.numpy as jnp
from numpyro.distributions import constraints

from ppl.distributions.glm.base import GLM
from ppl.distributions.glm.formula import Formula, Terms
from ppl.distributions.links import OF_REAL
from ppl.distributions.special import HALF_LOG_TWO_PI
from ppl.distributions.tails import standard
from ppl.ocl.selection import Backend


def row(y: jax.Array, eta: jax.Array, sigma: jax.Array) -> Terms:
    precision = 1 / sigma
    z = (y - eta) * precision
    slope = z * precision
    return -0.5 * z * z, {"eta": slope, "y": -slope, "sigma": z * slope}


def base(sigma: jax.Array) -> Terms:
    return -jnp.log(sigma) - HALF_LOG_TWO_PI, {"sigma": -1 / sigma}


def tails(y: jax.Array, eta: jax.Array, sigma: jax.Array) -> standard.Tails:
    return standard.normal((y - eta) * (1 / sigma))


class NormalGLM(GLM):
    """Linear regression: y ~ Normal(alpha + x beta, sigma).

    Args:
        x: the predictors: a matrix or a frame with a row for each outcome, dense or sparse.
        alpha: the intercept, or one value for each row, as with group effects or an offset.
        beta: a coefficient for each column of x.
        sigma: the residual standard deviation: a number, or one for each row.
        backend: "auto", "jax", "opencl", a device or a list of devices. By default, the routine's.
    """

    formula = Formula(row, base, tails)
    links = OF_REAL
    row_cost = 32
    support = constraints.real
    arg_constraints = {"sigma": constraints.positive}

    def __init__(self, x: Any, alpha: Any, beta: Any, sigma: Any, *, backend: Backend | None = None) -> None:
        super().__init__(x, alpha, beta, sigma=sigma, backend=backend)

    def expected(self, eta: jax.Array) -> jax.Array:
        return eta

    def draw(self, key: jax.Array, eta: jax.Array) -> jax.Array:
        return eta + self.sigma * jax.random.normal(key, eta.shape)
