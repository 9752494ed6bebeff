"""Regression for overdispersed counts. Both forms stay accurate as phi grows to the Poisson limit."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from numpyro.distributions import constraints

from ppl.distributions import draws
from ppl.distributions.glm.base import GLM
from ppl.distributions.glm.formula import Formula, Terms
from ppl.distributions.links import OF_POSITIVE
from ppl.distributions.special import Logistic, excess, log_poisson_at_mean, one_if_zero, stirling_errors
from ppl.distributions.tails import standard
from ppl.ocl.selection import Backend


def row(y: jax.Array, eta: jax.Array, phi: jax.Array) -> Terms:
    odds = Logistic.of(eta - jnp.log(phi))
    log_q = odds.logs()[1]
    partials = {"eta": y * odds.q - phi * odds.p, "phi": (y + phi) * odds.p * (1 / phi) + log_q}
    return y * eta + (y + phi) * log_q, partials


def base(y: jax.Array, phi: jax.Array) -> Terms:
    """lgamma(y + phi) - lgamma(phi) - y log(phi) - log(y!)."""
    (s_sum, d_sum), (s_phi, d_phi) = stirling_errors(y + phi), stirling_errors(phi)
    growth = jnp.log1p(y / phi)
    value = s_sum - s_phi + (y + phi - 0.5) * growth - y - gammaln(y + 1)
    return value, {"phi": d_sum - d_phi + growth - y / phi}


def deviance_row(y: jax.Array, eta: jax.Array, phi: jax.Array) -> Terms:
    """Relative to the best possible fit, so that no large terms cancel."""
    odds = Logistic.of(eta - jnp.log(phi))
    log_p, log_q = odds.logs()
    slope = y * odds.q - phi * odds.p
    phi_part = excess(phi, slope, log_q + jnp.log1p(y / phi))
    y_part = excess(y, -slope, log_p + jnp.log1p(phi / one_if_zero(y)))
    return -phi_part - y_part, {"eta": slope, "phi": -phi_part / phi}


def best_fit(y: jax.Array, phi: jax.Array) -> Terms:
    (s_sum, d_sum), (s_phi, d_phi) = stirling_errors(y + phi), stirling_errors(phi)
    return s_sum - s_phi - jnp.log1p(y / phi) / 2 + log_poisson_at_mean(y), {"phi": d_sum - d_phi}


def tails(y: jax.Array, eta: jax.Array, phi: jax.Array) -> standard.Tails:
    return standard.beta(phi, y + 1, jnp.log(phi) - eta)


class NegativeBinomialLogGLM(GLM):
    """Negative binomial regression: counts with mean mu = exp(alpha + x beta) and variance mu + mu^2 / phi.

    Args:
        x: the predictors: a matrix or a frame with a row for each outcome, dense or sparse.
        alpha: the intercept, or one value for each row, as with group effects or an offset.
        beta: a coefficient for each column of x.
        phi: the shape, which gives the Poisson if it is infinite: a number, or one for each row.
        backend: "auto", "jax", "opencl", a device or a list of devices. By default, the routine's.
    """

    formula = Formula(row, base, tails)
    links = OF_POSITIVE
    _tails_iterate = True
    _may_be_infinite = "phi"
    formula_for_large_counts = Formula(deviance_row, best_fit, tails)
    row_cost = 60
    support = constraints.nonnegative_integer
    arg_constraints = {"phi": constraints.positive}

    def __init__(self, x: Any, alpha: Any, beta: Any, phi: Any, *, backend: Backend | None = None) -> None:
        super().__init__(x, alpha, beta, phi=phi, backend=backend)

    def expected(self, eta: jax.Array) -> jax.Array:
        return jnp.exp(eta)

    def draw(self, key: jax.Array, eta: jax.Array) -> jax.Array:
        return draws.counts(key, draws.negative_binomial, jnp.exp(eta), self.phi)
