"""Other links. A family's maths is written for its own link, so another is a map from eta to that link's scale."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from scipy.special import ndtri

from ppl.distributions.special import polynomial
from ppl.distributions.tails import standard

Mapped = tuple[jax.Array, jax.Array]  # the predictor on the scale of the family's own link, and its slope in eta

# The links that suit a family, with its own first.
OF_PROBABILITY = ("logit", "probit", "cloglog", "log", "identity")
OF_POSITIVE = ("log", "identity", "inverse")
OF_REAL = ("identity", "log", "inverse")

_LARGEST_LOG = 700.0  # of a hazard
_SERIES_BELOW = 0.1  # a hazard t, under which the derivatives of (1 - exp(-t)) / t would cancel
_SERIES = [(-1) ** k / math.factorial(k + 1) for k in range(12)]


class Link(NamedTuple):
    own: str  # the family's, which it replaces
    name: str
    to_own: Callable[[jax.Array], Mapped]
    of_mean: Callable[[np.ndarray], np.ndarray]  # the link function itself
    low: float = -math.inf  # eta gives a valid mean only between these
    high: float = math.inf

    @property
    def is_restricted(self) -> bool:
        return self.name == "inverse" or self.low > -math.inf or self.high < math.inf

    def allows(self, eta: jax.Array | np.ndarray) -> jax.Array | np.ndarray:
        is_between = (eta > self.low) & (eta < self.high)
        return is_between & (eta != 0) if self.name == "inverse" else is_between

    def where_allowed(self, eta: jax.Array | np.ndarray, value: ArrayLike, otherwise: float) -> jax.Array:
        return jnp.where(self.allows(eta), value, otherwise) if self.is_restricted else jnp.asarray(value)

    def mapped(self, eta: jax.Array) -> Mapped:
        """Out of range a mean of a half stands in, so that no derivative is NaN."""
        return self.to_own(self.where_allowed(eta, eta, float(self.of_mean(np.array(0.5)))))

    def level(self, y: np.ndarray, trials: np.ndarray | float, weights: np.ndarray) -> float:
        """An eta that is typical of the outcomes, and always in range."""
        if self.own == "logit":
            mean = (weights @ y + 0.5) / (np.sum(weights * trials) + 1)
        else:
            mean = weights @ np.abs(y) / (weights.sum() or 1) or 1.0
            mean = -mean if self.name == "inverse" and weights @ y < 0 else mean
        return float(self.of_mean(np.array(mean)))


def _probit_to_logit(eta: jax.Array) -> Mapped:
    (log_p, log_q), (rise, fall) = standard.normal_with_slopes(eta)
    return log_p - log_q, rise - fall


def _cloglog_to_logit(eta: jax.Array) -> Mapped:
    """With t = exp(eta), p = 1 - exp(-t), and the log odds are eta + log(p / t) + t."""
    eta = jnp.where(eta > _LARGEST_LOG, _LARGEST_LOG, eta)
    hazard = jnp.exp(eta)
    is_small = hazard < _SERIES_BELOW
    share = jnp.where(is_small, polynomial(jnp.where(is_small, hazard, 0.0), _SERIES), 1 - jnp.exp(-hazard))
    return jnp.where(is_small, eta, 0.0) + jnp.log(share) + hazard, jnp.where(is_small, 1.0, hazard) * (1 / share)


def _log_to_logit(eta: jax.Array) -> Mapped:
    rest = jnp.where(eta < -1, 1 - jnp.exp(eta), -jnp.expm1(eta))  # JAX's derivative of expm1 is lost far below 0
    return eta - jnp.log(rest), 1 / rest


def _identity_to_logit(eta: jax.Array) -> Mapped:
    return jnp.log(eta) - jnp.log1p(-eta), 1 / (eta * (1 - eta))


LINKS = {
    (link.own, link.name): link
    for link in [
        Link("logit", "probit", _probit_to_logit, ndtri),
        Link("logit", "cloglog", _cloglog_to_logit, lambda p: np.log(-np.log1p(-p))),
        Link("logit", "log", _log_to_logit, np.log, high=0.0),
        Link("logit", "identity", _identity_to_logit, np.positive, low=0.0, high=1.0),
        Link("log", "identity", lambda eta: (jnp.log(eta), 1 / eta), np.positive, low=0.0),
        Link("log", "inverse", lambda eta: (-jnp.log(eta), -1 / eta), np.reciprocal, low=0.0),
        Link("identity", "log", lambda eta: (jnp.exp(eta), jnp.exp(eta)), np.log),
        Link("identity", "inverse", lambda eta: (1 / eta, -1 / (eta * eta)), np.reciprocal),
    ]
}
