"""Linear regression on the logarithm, as a density of the outcome itself."""

from typing import Any

import jax
import jax.numpy as jnp
from numpyro.distributions import constraints

from ppl.distributions.families import normal
from ppl.distributions.glm.base import GLM
from ppl.distributions.glm.formula import Formula, Terms
from ppl.distributions.tails import standard
from ppl.ocl.selection import Backend


def row(y: jax.Array, eta: jax.Array, sigma: jax.Array) -> Terms:
    log_y = jnp.log(y)
    value, partials = normal.row(log_y, eta, sigma)
    return value - log_y, partials | {"y": (partials["y"] - 1) / y}


def tails(y: jax.Array, eta: jax.Array, sigma: jax.Array) -> standard.Tails:
    return normal.tails(jnp.log(y), eta, sigma)


class LogNormalGLM(GLM):
    """Lognormal regression: log(y) ~ Normal(alpha + x beta, sigma), so the median is exp(alpha + x beta).

    Args:
        x: the predictors: a matrix or a frame with a row for each outcome, dense or sparse.
        alpha: the intercept, or one value for each row, as with group effects or an offset.
        beta: a coefficient for each column of x.
        sigma: the residual standard deviation of log(y): a number, or one for each row.
        backend: "auto", "jax", "opencl", a device or a list of devices. By default, the routine's.
    """

    formula = Formula(row, normal.base, tails)
    links = ("identity",)
    row_cost = 36
    support = constraints.positive
    arg_constraints = {"sigma": constraints.positive}

    def __init__(self, x: Any, alpha: Any, beta: Any, sigma: Any, *, backend: Backend | None = None) -> None:
        super().__init__(x, alpha, beta, sigma=sigma, backend=backend)

    def expected(self, eta: jax.Array) -> jax.Array:
        return jnp.exp(eta + self.sigma**2 / 2)

    def draw(self, key: jax.Array, eta: jax.Array) -> jax.Array:
        return jnp.exp(eta + self.sigma * jax.random.normal(key, eta.shape))
