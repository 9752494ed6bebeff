"""Pieces of densities that stay accurate at extreme arguments. All of them translate to OpenCL."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp

HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B2, B4, ...
_SERIES_FROM = 10  # where those terms reach full precision


class Logistic(NamedTuple):
    """Functions of z that share one exp. Both sides of each `where` agree at 0, derivatives included."""

    p: Any  # sigmoid(z)
    q: Any  # sigmoid(-z)
    positive_part: Any
    negative_part: Any
    tail: Any  # exp(-|z|)

    @staticmethod
    def of(z: Any) -> "Logistic":
        above = z >= 0
        tail = jnp.exp(jnp.where(above, -z, z))
        large = 1 / (1 + tail)
        small = tail * large
        p, q = jnp.where(above, large, small), jnp.where(above, small, large)
        return Logistic(p, q, jnp.where(above, z, 0.0), jnp.where(above, 0.0, -z), tail)

    def logs(self) -> tuple[Any, Any]:
        """log p and log q."""
        shared = jnp.log1p(self.tail)
        return -self.negative_part - shared, -self.positive_part - shared


def _polynomial(z: Any, coefficients: list[float]) -> Any:
    result = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = result * z + coefficient
    return result


def stirling_errors(z: Any) -> tuple[Any, Any]:
    """lgamma(z) minus Stirling's approximation, and digamma(z) - log(z)."""
    near = z < _SERIES_FROM
    small, shifted = jnp.where(near, z, 1.0), jnp.where(near, z + _SERIES_FROM, z)
    r = 1 / shifted
    s = r * _polynomial(r * r, [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)])
    d = -r * (0.5 + r * _polynomial(r * r, [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)]))
    product, slope = small, jnp.ones_like(small)  # z (z + 1) ... (z + 9), and its derivative
    for k in range(1, _SERIES_FROM):
        product, slope = product * (small + k), slope * (small + k) + product
    log_small, log_shifted = jnp.log(small), jnp.log(shifted)
    s_near = s + (shifted - 0.5) * log_shifted - (small - 0.5) * log_small - _SERIES_FROM - jnp.log(product)
    return jnp.where(near, s_near, s), jnp.where(near, d + log_shifted - log_small - slope / product, d)


def log_poisson_at_mean(count: Any) -> Any:
    """count log(count) - count - log(count!), which is 0 at 0."""
    safe = jnp.maximum(count, 1.0)
    return jnp.where(count > 0, -stirling_errors(safe)[0] - HALF_LOG_TWO_PI - jnp.log(safe) / 2, 0.0)


def excess(a: Any, b: Any, log_ratio: Any) -> Any:
    """b - a log(1 + b/a), without cancellation. `log_ratio` is that logarithm, from log space; a may be 0."""
    near = jnp.abs(b) < 0.1 * a
    t = jnp.where(near, b, 0.0) / jnp.where(near, a, 1.0)
    s = t / (2 + t)  # log(1 + t) = 2 atanh(s)
    series = s * (t - s * s * _polynomial(s * s, [2 / k for k in range(3, 15, 2)]))
    return jnp.where(near, a * series, b - a * log_ratio)
