"""Poisson regression."""

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jax.typing import ArrayLike
from numpyro.distributions import constraints

from ppl.distributions import draws
from ppl.distributions.glm.base import GLM
from ppl.distributions.glm.formula import Formula, Terms
from ppl.distributions.links import OF_POSITIVE
from ppl.distributions.special import excess, log_poisson_at_mean
from ppl.distributions.tails import standard
from ppl.ocl.selection import Backend


def row(y: jax.Array, eta: jax.Array) -> Terms:
    mean = jnp.exp(eta)
    return y * eta - mean, {"eta": y - mean}


def base(y: jax.Array) -> Terms:
    return -gammaln(y + 1), {}


def deviance_row(y: jax.Array, eta: jax.Array) -> Terms:
    """Relative to the best possible fit, so that no large terms cancel."""
    slope = y - jnp.exp(eta)
    return -excess(y, -slope, eta - jnp.log(jnp.maximum(y, 1.0))), {"eta": slope}


def best_fit(y: jax.Array) -> Terms:
    return log_poisson_at_mean(y), {}


def tails(y: jax.Array, eta: jax.Array) -> standard.Tails:
    return standard.poisson(y, jnp.exp(jnp.minimum(eta, 700.0)), eta)


class PoissonLogGLM(GLM):
    """Poisson regression: counts with mean exp(alpha + x beta).

    Args:
        x: the predictors: a matrix or a frame with a row for each outcome, dense or sparse.
        alpha: the intercept, or one value for each row, as with group effects or an offset.
        beta: a coefficient for each column of x.
        backend: "auto", "jax", "opencl", a device or a list of devices. By default, the routine's.
    """

    formula = Formula(row, base, tails)
    links = OF_POSITIVE
    _tails_iterate = True
    formula_for_large_counts = Formula(deviance_row, best_fit, tails)
    row_cost = 36
    support = constraints.nonnegative_integer

    def __init__(self, x: object, alpha: ArrayLike, beta: ArrayLike, *, backend: Backend | None = None) -> None:
        super().__init__(x, alpha, beta, backend=backend)

    def expected(self, eta: jax.Array) -> jax.Array:
        return jnp.exp(eta)

    def draw(self, key: jax.Array, eta: jax.Array) -> jax.Array:
        return draws.counts(key, draws.poisson, jnp.exp(eta))
