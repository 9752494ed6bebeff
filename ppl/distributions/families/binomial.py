"""Logistic regression on successes out of trials."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from numpyro.distributions import constraints

from ppl.distributions import draws
from ppl.distributions.glm.base import GLM
from ppl.distributions.glm.formula import Formula, Terms
from ppl.distributions.links import OF_PROBABILITY
from ppl.distributions.special import Logistic, excess, log_poisson_at_mean
from ppl.distributions.tails import standard
from ppl.ocl.selection import Backend


def row(y: jax.Array, eta: jax.Array, trials: jax.Array) -> Terms:
    success, failures = Logistic.of(eta), trials - y
    log_p, log_q = success.logs()
    return y * log_p + failures * log_q, {"eta": y * success.q - failures * success.p}


def base(y: jax.Array, trials: jax.Array) -> Terms:
    return gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1), {}


def deviance_row(y: jax.Array, eta: jax.Array, trials: jax.Array) -> Terms:
    """Relative to the best possible fit, so that no large terms cancel."""
    success, failures = Logistic.of(eta), trials - y
    log_p, log_q = success.logs()
    slope, total = y * success.q - failures * success.p, jnp.maximum(trials, 1.0)
    value = -excess(y, -slope, log_p + jnp.log(total / jnp.maximum(y, 1.0)))
    return value - excess(failures, slope, log_q + jnp.log(total / jnp.maximum(failures, 1.0))), {"eta": slope}


def best_fit(y: jax.Array, trials: jax.Array) -> Terms:
    return log_poisson_at_mean(y) + log_poisson_at_mean(trials - y) - log_poisson_at_mean(trials), {}


def tails(y: jax.Array, eta: jax.Array, trials: jax.Array) -> standard.Tails:
    return standard.binomial(y, trials, eta)


class BinomialLogitGLM(GLM):
    """Logistic regression on counts of successes: y ~ Binomial(trials, sigmoid(alpha + x beta)).

    Args:
        x: the predictors: a matrix or a frame with a row for each outcome, dense or sparse.
        alpha: the intercept, or one value for each row, as with group effects or an offset.
        beta: a coefficient for each column of x.
        trials: how many trials there were: a number, or one for each row.
        backend: "auto", "jax", "opencl", a device or a list of devices. By default, the routine's.
    """

    formula = Formula(row, base, tails)
    links = OF_PROBABILITY
    _tails_iterate = True
    formula_for_large_counts = Formula(deviance_row, best_fit, tails)
    arg_constraints = {"trials": constraints.nonnegative_integer}

    def __init__(self, x: Any, alpha: Any, beta: Any, trials: Any, *, backend: Backend | None = None) -> None:
        super().__init__(x, alpha, beta, trials=trials, backend=backend)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.trials)

    def _outcome_advice(self) -> str:
        return "y counts the successes, which cannot exceed trials."

    def expected(self, eta: jax.Array) -> jax.Array:
        return self.trials * jax.nn.sigmoid(eta)

    def draw(self, key: jax.Array, eta: jax.Array) -> jax.Array:
        return draws.counts(key, draws.binomial, self.trials, jax.nn.sigmoid(eta))
