"""Robust regression."""

from typing import Any

import jax
import jax.numpy as jnp
from numpyro.distributions import constraints

from ppl.distributions.glm.base import GLM
from ppl.distributions.glm.formula import Formula, Terms
from ppl.distributions.special import HALF_LOG_TWO_PI, excess, stirling_errors
from ppl.ocl.selection import Backend


def row(y: Any, eta: Any, sigma: Any, df: Any) -> Terms:
    unit = 1 / sigma * jax.lax.rsqrt(df)
    w = (y - eta) * unit
    huge = jnp.abs(w) > 1e100  # w^2 would overflow, and log1p(w^2) is 2 log1p(|w|)
    square = jnp.abs(w) * jnp.where(huge, 1.0, jnp.abs(w))
    log_term = jnp.log1p(square) * jnp.where(huge, 1.0, 0.5)
    inverse = 1 / (1 + square)
    slope = (df + 1) * unit * (jnp.where(huge, jnp.sign(w), w) * inverse)
    share = (df + 1) * (square * inverse)
    partials = {"eta": slope, "y": -slope, "sigma": share * (1 / sigma), "df": share * (0.5 / df) - log_term}
    return -(df + 1) * log_term, partials


def base(sigma: Any, df: Any) -> Terms:
    (s_high, d_high), (s_low, d_low) = stirling_errors((df + 1) / 2), stirling_errors(df / 2)
    gap = excess(1.0, 1 / df, jnp.log1p(1 / df))
    value = s_high - s_low - df / 2 * gap - HALF_LOG_TWO_PI - jnp.log(sigma)
    return value, {"sigma": -1 / sigma, "df": (d_high - d_low - gap) / 2}


class StudentTGLM(GLM):
    """y = alpha + x beta + sigma t, where t has `df` degrees of freedom."""

    formula = Formula(row, base)
    support = constraints.real
    arg_constraints = {"sigma": constraints.positive, "df": constraints.positive}

    def __init__(self, x: Any, alpha: Any, beta: Any, sigma: Any, df: Any, *, backend: Backend | None = None) -> None:
        super().__init__(x, alpha, beta, sigma=sigma, df=df, backend=backend)

    def draw(self, key: jax.Array, eta: jax.Array) -> jax.Array:
        return eta + self.sigma * jax.random.t(key, jnp.asarray(self.df, float), eta.shape)
