"""Which distributions have stable tails, and how each follows from the standard ones."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as numpyro
from jax.typing import ArrayLike
from numpyro.distributions import transforms
from numpyro.distributions.constraints import Constraint
from numpyro.distributions.transforms import Transform

from ppl.data.array import Array
from ppl.distributions.bounds import limits, typical_value
from ppl.distributions.protocols import has_point_mass
from ppl.distributions.special import log_complement, log_or_floor, log_power_integral, log_sigmoids, unfloored
from ppl.distributions.tails import standard
from ppl.distributions.tails.standard import NEGLIGIBLE, Tails, distance, from_one, of_hazard, swapped_unless

TailsAt = Callable[[Array | float], Tails]


def tails_of(distribution: numpyro.Distribution) -> TailsAt | None:
    """A function of any y, in the support or not. None if there is no stable one."""
    if isinstance(distribution, numpyro.ExpandedDistribution):
        return tails_of(distribution.base_dist)
    if hasattr(distribution, "_tails"):
        return distribution._tails()
    if hasattr(distribution, "log_cdf") and hasattr(distribution, "log_sf"):
        return everywhere(distribution.support, lambda y: (distribution.log_cdf(y), distribution.log_sf(y)))
    if isinstance(distribution, numpyro.TransformedDistribution):
        if has_point_mass(distribution):
            return None
        tails: Any = _transformed(tails_of(distribution.base_dist), steps_of(distribution.transforms))
        # Halfway between two counts, neither rounding nor a reflection can put one on the wrong side.
        return tails and ((lambda y: tails(jnp.floor(y) + 0.5)) if distribution.support.is_discrete else tails)
    if isinstance(distribution, numpyro.Delta):
        return lambda y: swapped_unless(y >= distribution.v, (0.0, -jnp.inf))
    inside = next((_INSIDE[kind] for kind in type(distribution).__mro__ if kind in _INSIDE), None)
    return inside and everywhere(distribution.support, partial(inside, distribution))


def everywhere(support: Constraint, inside: Callable[[jax.Array], Tails]) -> TailsAt:
    """Extend tails beyond the support. `inside` never sees such a y, where its derivatives might be NaN."""

    def tails(y: ArrayLike) -> Tails:
        y = jnp.asarray(y, float)
        y, below, above = kept_inside(support, jax.lax.stop_gradient(jnp.floor(y)) if support.is_discrete else y)
        lower, upper = inside(y)
        lower, upper = jnp.where(above, 0.0, lower), jnp.where(above, -jnp.inf, upper)
        return jnp.where(below, -jnp.inf, lower), jnp.where(below, 0.0, upper)

    return tails


def kept_inside(support: Constraint, y: Array | float) -> tuple[jax.Array, jax.Array, jax.Array]:
    """y, with a placeholder where its CDF is 0 or 1; and where it is each of those."""
    low, high = limits(support)
    below, above = y < low if support.is_discrete else y <= low, y >= high
    return jnp.where(below | above, typical_value(support), y), below, above


def steps_of(chain: list[Transform]) -> list[Transform]:
    """With composed ones taken apart, and no `domain=`: a step's range follows from the base's."""

    def steps(one: Transform) -> list[Transform]:
        if isinstance(one, transforms.ComposeTransform):
            return steps_of(one.parts)
        if isinstance(one, transforms.IndependentTransform):
            return steps(one.base_transform)
        if type(one) is transforms.AffineTransform:
            return [transforms.AffineTransform(one.loc, one.scale)]
        if type(one) is transforms.ExpTransform and not one.domain.event_dim:
            return [transforms.ExpTransform()]
        if isinstance(one, transforms._InverseTransform):
            return [step.inv for step in reversed(steps(one.inv))]
        return [one]

    return [step for one in chain for step in steps(one)]


def _transformed(base: TailsAt | None, steps: list[Transform]) -> TailsAt | None:
    if base is None or not steps:
        return base
    first, *later = steps
    try:
        is_rising = first.sign > 0
    except NotImplementedError:  # it is not monotone
        return None
    return _transformed(everywhere(first.codomain, lambda y: swapped_unless(is_rising, base(first.inv(y)))), later)


def _z(d: numpyro.Distribution, y: jax.Array) -> jax.Array:
    return (y - d.loc) / d.scale


def _of_survival(log_survival: jax.Array) -> Tails:
    return log_complement(log_survival), log_survival


def _of_lengths(below: jax.Array, above: jax.Array) -> Tails:
    return from_one(below < above, log_or_floor(jnp.where(below < above, below, above) / (below + above)))


@jax.jit
def _half_normal(z: jax.Array) -> Tails:
    within = jnp.log(jax.scipy.special.erf(z / math.sqrt(2)))
    return from_one(z < 1, jnp.where(z < 1, within, standard.normal(z)[1] + math.log(2)))


@jax.jit
def _half_cauchy(log_z: jax.Array) -> Tails:
    size = -distance(log_z)
    angle = jnp.log(jnp.arctan(jnp.exp(jnp.where(size < NEGLIGIBLE, 0.0, size))))
    return from_one(log_z < 0, jnp.where(size < NEGLIGIBLE, size, angle) + math.log(2 / math.pi))


@jax.jit
def _cauchy(z: jax.Array) -> Tails:
    is_far = distance(z) > 1
    far, near = jnp.arctan(1 / jnp.where(is_far, distance(z), 1.0)), math.pi / 2 - jnp.arctan(distance(z))
    return from_one(z < 0, jnp.log(jnp.where(is_far, far, near) / math.pi))


def _of_power(power: jax.Array, log_small: jax.Array, log_base: Callable[[jax.Array], jax.Array]) -> Tails:
    """Where the upper tail is a base to a `power`, and log_base(t) tends to -exp(t) as t falls."""
    is_tiny = log_small < NEGLIGIBLE
    log_hazard = jnp.where(is_tiny, log_small, jnp.log(-log_base(jnp.where(is_tiny, -1.0, log_small))))
    return of_hazard(jnp.log(power) + log_hazard)


def _power_law(d: numpyro.Distribution, y: jax.Array) -> Tails:
    below, above = log_power_integral(d.alpha, d.low, y), log_power_integral(d.alpha, y, d.high)
    return log_sigmoids(below - above)


def _log_odds(d: numpyro.Distribution) -> jax.Array:
    """Exact at a probability of 0 or 1, which NumPyro's `logits` clamps."""
    return d.logits if "logits" in d.arg_constraints else log_or_floor(d.probs) - log_or_floor(1 - d.probs)


def negative_binomial_mean(d: numpyro.Distribution) -> Array:
    if "probs" in d.arg_constraints:
        return d.concentration * d.probs / (1 - d.probs)
    return d._mean if hasattr(d, "_mean") else d.concentration / d.rate


def _negative_binomial(d: numpyro.Distribution, y: jax.Array) -> Tails:
    if "logits" in d.arg_constraints:
        return standard.beta(d.concentration, y + 1, -d.logits)
    return standard.beta(d.concentration, y + 1, jnp.log(d.concentration) - log_or_floor(negative_binomial_mean(d)))


def _geometric(d: numpyro.Distribution, y: jax.Array) -> Tails:
    return _of_survival(unfloored((y + 1) * log_sigmoids(_log_odds(d) + 0.0)[1]))


def _binomial(d: numpyro.Distribution, y: jax.Array) -> Tails:
    return standard.binomial(y, getattr(d, "total_count", 1), _log_odds(d))


_INSIDE: dict[type, Callable[[numpyro.Distribution, jax.Array], Tails]] = {
    numpyro.Normal: lambda d, y: standard.normal(_z(d, y)),
    numpyro.StudentT: lambda d, y: standard.student_t(_z(d, y), d.df),
    numpyro.Logistic: lambda d, y: log_sigmoids(_z(d, y)),
    numpyro.Laplace: lambda d, y: standard.laplace(_z(d, y)),
    numpyro.AsymmetricLaplace: lambda d, y: standard.laplace(_z(d, y), d.asymmetry),
    numpyro.AsymmetricLaplaceQuantile: lambda d, y: standard.laplace(_z(d._ald, y), d._ald.asymmetry),
    numpyro.SoftLaplace: lambda d, y: _half_cauchy(_z(d, y)),
    numpyro.Cauchy: lambda d, y: _cauchy(_z(d, y)),
    numpyro.Gumbel: lambda d, y: of_hazard(-_z(d, y))[::-1],
    numpyro.Exponential: lambda d, y: _of_survival(-d.rate * y),
    numpyro.Weibull: lambda d, y: of_hazard(d.concentration * (jnp.log(y) - jnp.log(d.scale))),
    numpyro.Gompertz: lambda d, y: of_hazard(jnp.log(d.concentration) + d.rate * y + log_complement(-d.rate * y)),
    numpyro.Gamma: lambda d, y: standard.gamma(d.concentration, d.rate * y, jnp.log(d.rate) + jnp.log(y)),
    numpyro.HalfNormal: lambda d, y: _half_normal(y / d.scale),
    numpyro.HalfCauchy: lambda d, y: _half_cauchy(jnp.log(y) - jnp.log(d.scale)),
    numpyro.Levy: lambda d, y: _half_normal(jax.lax.rsqrt(_z(d, y)))[::-1],
    numpyro.Dagum: lambda d, y: _of_power(
        d.concentration, d.sharpness * (jnp.log(d.scale) - jnp.log(y)), lambda t: log_sigmoids(t)[1]
    )[::-1],
    numpyro.LowerTruncatedPowerLaw: lambda d, y: _of_survival((1 + d.alpha) * jnp.log1p((y - d.low) / d.low)),
    numpyro.DoublyTruncatedPowerLaw: _power_law,
    numpyro.Beta: lambda d, y: standard.beta(d.concentration1, d.concentration0, jnp.log(y) - jnp.log1p(-y)),
    numpyro.Kumaraswamy: lambda d, y: _of_power(d.concentration0, d.concentration1 * jnp.log(y), log_complement),
    numpyro.Uniform: lambda d, y: _of_lengths(y - d.low, d.high - y),
    numpyro.DiscreteUniform: lambda d, y: _of_lengths(y + 1 - d.low, d.high - y),
    numpyro.Poisson: lambda d, y: standard.poisson(y, d.rate, log_or_floor(d.rate)),
    numpyro.GammaPoisson: _negative_binomial,
    **dict.fromkeys((numpyro.GeometricProbs, numpyro.GeometricLogits), _geometric),
    **dict.fromkeys((numpyro.BinomialProbs, numpyro.BinomialLogits), _binomial),
}
