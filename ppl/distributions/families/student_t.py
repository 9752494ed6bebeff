"""Robust regression."""

from typing import Any

import jax
import jax.numpy as jnp
from numpyro.distributions import constraints

from ppl.distributions.glm.base import GLM
from ppl.distributions.glm.formula import Formula, Terms
from ppl.distributions.links import OF_REAL
from ppl.distributions.tails import standard
from ppl.ocl.selection import Backend


def row(y: jax.Array, eta: jax.Array, sigma: jax.Array, df: jax.Array) -> Terms:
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


def base(sigma: jax.Array, df: jax.Array) -> Terms:
    peak, slope = standard.student_t_peak(df)
    return peak - jnp.log(sigma), {"sigma": -1 / sigma, "df": slope}


def tails(y: jax.Array, eta: jax.Array, sigma: jax.Array, df: jax.Array) -> standard.Tails:
    return standard.student_t((y - eta) / sigma, df)


class StudentTGLM(GLM):
    """Robust regression: y = alpha + x beta + sigma T, for Student's T.

    Args:
        x: the predictors: a matrix or a frame with a row for each outcome, dense or sparse.
        alpha: the intercept, or one value for each row, as with group effects or an offset.
        beta: a coefficient for each column of x.
        sigma: the scale of the residuals: a number, or one for each row.
        df: the degrees of freedom, which give the normal if they are infinite: a number, or one for each row.
        backend: "auto", "jax", "opencl", a device or a list of devices. By default, the routine's.
    """

    formula = Formula(row, base, tails)
    links = OF_REAL
    _tails_iterate = True
    _may_be_infinite = "df"
    support = constraints.real
    arg_constraints = {"sigma": constraints.positive, "df": constraints.positive}

    def __init__(self, x: Any, alpha: Any, beta: Any, sigma: Any, df: Any, *, backend: Backend | None = None) -> None:
        super().__init__(x, alpha, beta, sigma=sigma, df=df, backend=backend)

    def expected(self, eta: jax.Array) -> jax.Array:
        return jnp.where(self.df > 1, eta, jnp.nan)

    def draw(self, key: jax.Array, eta: jax.Array) -> jax.Array:
        return eta + self.sigma * jax.random.t(key, jnp.asarray(self.df, float), eta.shape)
