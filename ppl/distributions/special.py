"""Pieces of densities that stay accurate at extreme arguments. All of them translate to OpenCL."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ppl.data.array import Array

HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
LOG_ZERO, _BELOW_ALL = -1e280, -1e260
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B2, B4, ...
_SERIES_FROM = 10  # where those terms reach full precision


class Logistic(NamedTuple):
    """Functions of z that share one exp. Both sides of each `where` agree at 0, derivatives included."""

    p: jax.Array  # sigmoid(z)
    q: jax.Array  # sigmoid(-z)
    positive_part: jax.Array
    negative_part: jax.Array
    tail: jax.Array  # exp(-|z|)

    @staticmethod
    def of(z: jax.Array) -> "Logistic":
        above = z >= 0
        tail = jnp.exp(jnp.where(above, -z, z))
        large = 1 / (1 + tail)
        small = tail * large
        p, q = jnp.where(above, large, small), jnp.where(above, small, large)
        return Logistic(p, q, jnp.where(above, z, 0.0), jnp.where(above, 0.0, -z), tail)

    def logs(self) -> tuple[jax.Array, jax.Array]:
        """log p and log q."""
        shared = jnp.log1p(self.tail)
        return -self.negative_part - shared, -self.positive_part - shared


def polynomial(z: Any, coefficients: list[Any]) -> Any:
    """By Estrin's scheme, whose chains of dependent operations are shorter than Horner's."""
    if len(coefficients) == 1:
        return coefficients[0]
    pairs = [low + high * z for low, high in zip(coefficients[::2], coefficients[1::2], strict=False)]
    return polynomial(z * z, pairs + coefficients[2 * len(pairs) :])


def stirling_errors(z: Array | float, log_z: jax.Array | None = None) -> tuple[jax.Array, jax.Array]:
    """lgamma(z) minus Stirling's approximation, and digamma(z) - log(z). A `log_z` that is at hand saves time."""
    near, log_z = z < _SERIES_FROM, jnp.log(z) if log_z is None else log_z
    small, shifted = jnp.where(near, z, 1.0), jnp.where(near, z + _SERIES_FROM, z)
    r = 1 / shifted
    s = r * polynomial(r * r, [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)])
    d = -r * (0.5 + r * polynomial(r * r, [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)]))
    # z (z + 1) ... (z + 9) and its derivative, with the factors paired from both ends.
    last = _SERIES_FROM - 1
    pair = small * (small + last)
    product, slope = pair, jnp.ones_like(pair)
    for k in range(1, _SERIES_FROM // 2):
        product, slope = product * (pair + k * (last - k)), slope * (pair + k * (last - k)) + product
    log_shifted = jnp.log(shifted)
    s_near = s + (small + last + 0.5) * log_shifted - (small - 0.5) * log_z - _SERIES_FROM - jnp.log(product)
    d_near = d + log_shifted - log_z - slope * (2 * small + last) / product
    return jnp.where(near, s_near, s), jnp.where(near, d_near, d)


def one_if_zero(count: ArrayLike) -> jax.Array:
    """For a logarithm or a quotient that the count then multiplies."""
    return jnp.where(count == 0, 1.0, count)


def log_poisson_at_mean(count: jax.Array) -> jax.Array:
    """count log(count) - count - log(count!), which is 0 at 0."""
    safe = one_if_zero(count)
    return jnp.where(count > 0, -stirling_errors(safe)[0] - HALF_LOG_TWO_PI - jnp.log(safe) / 2, 0.0)


def excess(a: jax.Array | float, b: jax.Array, log_ratio: jax.Array) -> jax.Array:
    """b - a log(1 + b/a), without cancellation. `log_ratio` is that logarithm, from log space; a may be 0."""
    return _excess_and_log_ratio(a, b, log_ratio)[0]


def _excess_and_log_ratio(a: jax.Array | float, b: jax.Array, log_ratio: jax.Array) -> tuple[jax.Array, jax.Array]:
    near = jnp.abs(b) < 0.1 * a  # where a difference of logarithms would be mostly rounding
    s = 0.5 * (jnp.where(near, b, 0.0) / jnp.where(near, a + 0.5 * b, 1.0))  # log(1 + b/a) = 2 atanh(s)
    rest = s * s * polynomial(s * s, [2 / k for k in range(3, 15, 2)])
    return jnp.where(near, s * (b - a * rest), b - a * log_ratio), jnp.where(near, s * (2 + rest), log_ratio)


def gamma_kernel(a: Any, gap: Any = 0.0, log_ratio: Any = 0.0, log_a: Any = None) -> tuple[jax.Array, jax.Array]:
    """log(m^a exp(-m) / gamma(a)) at m = a + gap, and its derivative in a at that m. `log_ratio` is log(m / a).

    Gamma, beta and Dirichlet densities are sums of these, in which no large terms are left to cancel.
    """
    log_a = jnp.log(a) if log_a is None else log_a
    (error, digamma_error), (shortfall, log_ratio) = stirling_errors(a, log_a), _excess_and_log_ratio(a, gap, log_ratio)
    return log_a / 2 - HALF_LOG_TWO_PI - error - shortfall, log_ratio - digamma_error


def log_or_floor(x: ArrayLike) -> jax.Array:
    """log(x), but `LOG_ZERO` at 0, so that a product with 0 is 0 and no derivative is NaN."""
    return jnp.where(x == 0, LOG_ZERO, jnp.log(one_if_zero(x)))


def unfloored(log_probability: jax.Array) -> jax.Array:
    """Minus infinity in place of a multiple of `LOG_ZERO`."""
    return jnp.where(log_probability < _BELOW_ALL, -jnp.inf, log_probability)


# The next three have simple derivatives, which stay finite where a term is 0 or the result is minus infinity.


@jax.custom_jvp
def log_sigmoids(z: jax.Array) -> tuple[jax.Array, jax.Array]:
    """log sigmoid(z) and log sigmoid(-z)."""
    return Logistic.of(z).logs()


@log_sigmoids.defjvp
def _(primals: Any, tangents: Any) -> Any:
    odds = Logistic.of(*primals)
    return odds.logs(), (odds.q * tangents[0], -odds.p * tangents[0])


@jax.custom_jvp
def log_add(a: jax.Array, b: jax.Array) -> jax.Array:
    """log(exp(a) + exp(b))."""
    return _log_add(a, b)[0]


def _log_add(a: jax.Array, b: jax.Array) -> tuple[jax.Array, Logistic]:
    shares = Logistic.of(jnp.where((a == b) & (a == -jnp.inf), 0.0, a - b))
    return jnp.where(a >= b, a, b) + jnp.log1p(shares.tail), shares


@log_add.defjvp
def _(primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
    total, shares = _log_add(*primals)
    return total, shares.p * tangents[0] + shares.q * tangents[1]


@jax.custom_jvp
def log_complement(log_p: jax.Array) -> jax.Array:
    """log(1 - p). A p that rounding took above 1 counts as 1."""
    log_p = jnp.where(log_p > 0, 0.0, log_p)
    return jnp.where(log_p > -math.log(2), jnp.log(-jnp.expm1(log_p)), jnp.log1p(-jnp.exp(log_p)))


@log_complement.defjvp
def _(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    (log_p,), is_certain = primals, primals[0] >= 0
    slope = jnp.exp(log_p) / jnp.expm1(jnp.where(is_certain, -1.0, log_p))
    return log_complement(log_p), jnp.where(is_certain, 0.0, slope) * tangents[0]


@jax.custom_jvp
def log_sum_exp(logs: jax.Array) -> jax.Array:
    """Along the first axis. Where all are minus infinity, so is it, and its slopes are 0."""
    return _log_sum_exp(logs)[0]


def _log_sum_exp(logs: jax.Array) -> tuple[jax.Array, jax.Array]:
    most = jnp.maximum(jax.lax.stop_gradient(_folded(jnp.maximum, jnp.max, logs)), LOG_ZERO)
    total = _folded(jnp.add, jnp.sum, terms := jnp.exp(logs - most))
    return most + jnp.log(total), terms / one_if_zero(total)


@log_sum_exp.defjvp
def _(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    value, shares = _log_sum_exp(*primals)
    return value, (shares * tangents[0]).sum(0)


def _folded(
    operation: Callable[[jax.Array, jax.Array], jax.Array], reduction: Callable[..., jax.Array], rows: jax.Array
) -> jax.Array:
    """XLA fuses a few operations with their neighbours, but never a reduction."""
    return reduce(operation, jnp.unstack(rows)) if len(rows) <= 4 else reduction(rows, 0)


@jax.jit
def log_weighted_sum(weights: jax.Array, logs: jax.Array) -> jax.Array:
    """log(sum(weights * exp(logs))) over the last axis, with the right derivative in a weight that is 0."""
    top = jax.lax.stop_gradient(jnp.max(jnp.log(weights) + logs, axis=-1))
    is_zero = top == -jnp.inf
    shifted = logs - jnp.where(is_zero, 0.0, top)[..., None]
    total = jnp.sum(weights * jnp.exp(jnp.where(shifted > 709, 709.0, shifted)), axis=-1)
    return top + jnp.log(jnp.where(is_zero, 1.0, total))


@jax.jit
def log_power_integral(power: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
    """The log of the integral of x^power from `low` to `high`, which is smooth through a power of -1."""
    rise, log_low, log_high = power + 1.0, log_or_floor(low), jnp.log(high)
    length = jnp.where(low == 0, -LOG_ZERO, jnp.log1p((high - low) / one_if_zero(low)))
    steepness = jnp.where(rise < 0, -rise, rise)
    is_flat = steepness * length < 1e-3
    fall, steep = jnp.where(is_flat, steepness * length, 0.0), jnp.where(is_flat, 1.0, steepness)
    flat = jnp.log(length) - fall / 2 + fall * fall / 24
    share = jnp.where(is_flat, flat, log_complement(-steep * length) - jnp.log(steep))
    return rise * jnp.where(rise < 0, log_low, log_high) + share
