"""Distributions that are cut off at one bound or two. The bounds themselves are possible values, of counts too."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jax.typing import ArrayLike
from numpyro.distributions import Cauchy, Distribution, Gamma, Normal, TransformedDistribution, constraints

from ppl.data.array import Array, array_module
from ppl.data.checks import where_is
from ppl.distributions.arguments import documented
from ppl.distributions.bounds import limits, support_between, support_of, typical_value
from ppl.distributions.corrected import continuous
from ppl.distributions.protocols import has_point_mass, parts
from ppl.distributions.special import log_add
from ppl.distributions.tails.standard import Tails
from ppl.distributions.wrappers import quantiles
from ppl.distributions.wrappers.base import Wrapper
from ppl.distributions.wrappers.law import EndTails, Law, law_of, log_mass
from ppl.errors import DataError
from ppl.tracing.constants import is_constant, is_inside_model

Bound = ArrayLike | None
_BOUND = constraints.interval(-np.inf, np.inf)  # an infinite one cuts nothing off


def _kept(law: Law, low: Array | None, high: Array | None) -> tuple[Any, Any, EndTails, EndTails, jax.Array | float]:
    """The ends of the interval (below, above] that is kept, the tails at each, and the log of its mass."""
    below = -jnp.inf if low is None else law.just_below(low)
    at_low = (-jnp.inf, 0.0) if low is None else law.tails(below)
    above, at_high = (jnp.inf, (0.0, -jnp.inf)) if high is None else (high, law.tails(high))
    mass = at_low[1] if high is None else at_high[0] if low is None else log_mass(law, below, above, (at_low, at_high))
    return below, above, at_low, at_high, mass


def _truncated(law: Law, low: Array | None = None, high: Array | None = None) -> Law:
    below, above, at_low, at_high, mass = _kept(law, low, high)

    def log_density(y: Array | float) -> jax.Array:
        inside = (y > below if law.support.is_discrete else y >= below) & (y <= above)
        return jnp.where(inside & (mass > -jnp.inf), law.log_density_where(inside, y) - mass, -jnp.inf)

    def tails(y: Array | float) -> Tails:
        y = jnp.where(y < below, below, jnp.where(y > above, above, y))
        at_y = law.tails(y)
        lower = at_y[0] if low is None else log_mass(law, below, y, (at_low, at_y))
        upper = at_y[1] if high is None else log_mass(law, y, above, (at_y, at_high))
        return lower - mass, upper - mass

    return Law(log_density, tails, law.support, atoms=law.atoms)


class _Truncated(Wrapper):
    _change = _truncated

    @constraints.dependent_property(event_dim=0)
    def support(self) -> constraints.Constraint:
        base, ends = support_of(self.base_dist), []
        for name, own in zip(("low", "high"), limits(base), strict=True):
            own, given = None if isinstance(own, float) and np.isinf(own) else own, getattr(self, name, None)
            if own is not None and given is not None:
                given = array_module(own, given).where((given >= own) == (name == "low"), given, own)
            ends.append(own if given is None else given)
        return support_between(*ends, discrete=base.is_discrete)

    def _arguments(self) -> dict[str, Array]:
        low, high = limits(self.support)
        if is_constant(low) and is_constant(high):
            low, high = np.broadcast_arrays(low, high)
            is_empty = low > high if self.support.is_discrete or has_point_mass(self) else low >= high
            for place in map(tuple, np.argwhere(is_empty)[:1]):
                raise DataError(
                    f"truncating {type(self.base_dist).__name__} leaves nothing{where_is(low, place)}: the outcome "
                    f"would run from {low[place]:.15g} to {high[place]:.15g}. Give a low that is below high."
                )
        return super()._arguments()

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        """A draw of the base is kept if it falls inside. Otherwise the CDF is inverted, which is exact too."""
        first, second = jax.random.split(key)
        draws = self._base_draws(first, sample_shape)
        share = jax.random.uniform(second, draws.shape, minval=2.0**-54)
        # Called eagerly, the search would be compiled anew each time.
        is_cached = all(map(_survives_tracing, parts(self))) and not is_inside_model() and not self._is_regression()
        found = (_compiled_quantile if is_cached else _Truncated._quantile)(self, share, stop_gradient(draws), True)
        return jnp.where(jnp.isnan(found), -1, found).astype(int) if self.support.is_discrete else found

    def icdf(self, q: ArrayLike) -> jax.Array:
        q, (low, high) = jnp.asarray(q, float), limits(self.support)
        found = self._quantile(jnp.where((q > 0) & (q < 1), q, 0.5), typical_value(self.support), may_keep=False)
        return jnp.select([q == 0, q == 1, (q > 0) & (q < 1)], [low, high, found], jnp.nan)

    def _quantile(self, share: jax.Array, start: Array, may_keep: bool) -> jax.Array:
        still, fixed_share = quantiles.without_gradient(self), stop_gradient(share)
        law, arguments, (low, high) = law_of(still.base_dist), still._arguments(), limits(still.support)
        _, _, at_low, at_high, mass = _kept(law, arguments.get("low"), arguments.get("high"))
        lower = log_add(at_low[0], jnp.log(fixed_share) + mass)
        upper = log_add(at_high[1], jnp.log1p(-fixed_share) + mass)
        is_discrete = law.support.is_discrete
        low, high = (jnp.ceil(low), jnp.floor(high)) if is_discrete else (low, high)
        is_kept = may_keep & (start >= low) & (start <= high)
        found = quantiles.solve(law, lower - upper, jnp.clip(start, low, high), low - is_discrete, high, is_kept)
        return found if is_discrete else quantiles.moving_with(self._law(), found, jax.scipy.special.logit(share))

    def cdf(self, value: ArrayLike) -> jax.Array:
        return jnp.exp(self._law().tails(jnp.asarray(value, float))[0])

    @property
    def mean(self) -> jax.Array:
        return self._moments()[0]

    @property
    def variance(self) -> jax.Array:
        return self._moments()[1]

    def _moments(self) -> tuple[jax.Array, jax.Array]:
        """By parts, where (y - mean) f(y) is minus the derivative of (a + b y) f(y)."""
        base = self.base_dist
        if isinstance(base, Cauchy):  # as in NumPyro
            return (jnp.full(self.batch_shape, jnp.nan),) * 2
        if not isinstance(base, Normal | Gamma):
            raise NotImplementedError(f"ppl has no formula for the mean of a truncated {type(base).__name__}.")
        a, b = (base.scale**2, 0.0) if isinstance(base, Normal) else (0.0, 1 / base.rate)
        ends = [jnp.where(jnp.isfinite(end), end, 0.0) for end in limits(self.support)]
        low, high = (
            jnp.where(jnp.isfinite(end) & (a + b * y > 0), (a + b * y) * jnp.exp(self.log_prob(y)), 0.0)
            for end, y in zip(limits(self.support), ends, strict=True)
        )
        mean = base.mean + low - high
        return mean, a + b * mean + low * (ends[0] - mean) - high * (ends[1] - mean)


def _survives_tracing(part: Distribution) -> bool:
    """A user's class may be no faithful pytree, and a transformed count is known for one only by its values."""
    is_of_counts = isinstance(part, TransformedDistribution) and part.base_dist.support.is_discrete
    return type(part).__module__.startswith(("numpyro.", "ppl.")) and not is_of_counts


_compiled_quantile = jax.jit(_Truncated._quantile, static_argnums=3)


@documented()
class LeftTruncatedDistribution(_Truncated):
    """`base_dist`, given that y >= low."""

    arg_constraints = {"low": _BOUND}
    reparametrized_params = ["low"]
    _argument_names = ("low",)

    def __init__(self, base_dist: Distribution, low: ArrayLike = 0.0, *, validate_args: bool | None = None) -> None:
        super().__init__(base_dist, low, validate_args=validate_args)


@documented()
class RightTruncatedDistribution(_Truncated):
    """`base_dist`, given that y <= high."""

    arg_constraints = {"high": _BOUND}
    reparametrized_params = ["high"]
    _argument_names = ("high",)

    def __init__(self, base_dist: Distribution, high: ArrayLike = 0.0, *, validate_args: bool | None = None) -> None:
        super().__init__(base_dist, high, validate_args=validate_args)


@documented()
class TwoSidedTruncatedDistribution(_Truncated):
    """`base_dist`, given that low <= y <= high."""

    arg_constraints = {"low": _BOUND, "high": _BOUND}
    reparametrized_params = ["low", "high"]
    _argument_names = ("low", "high")

    def __init__(
        self, base_dist: Distribution, low: ArrayLike = 0.0, high: ArrayLike = 1.0, *, validate_args: bool | None = None
    ) -> None:
        super().__init__(base_dist, low, high, validate_args=validate_args)


@documented()
class RightTruncatedGamma(RightTruncatedDistribution):
    """`base_dist`, given that y <= high. This is NumPyro's name for it where the base is a gamma."""

    def __init__(self, base_dist: Distribution, high: ArrayLike = 1.0, *, validate_args: bool | None = None) -> None:
        super().__init__(base_dist, high, validate_args=validate_args)


LeftTruncatedGamma, TwoSidedTruncatedGamma = LeftTruncatedDistribution, TwoSidedTruncatedDistribution


@documented()
def TruncatedDistribution(
    base_dist: Distribution, low: Bound = None, high: Bound = None, *, validate_args: bool | None = None
) -> Distribution:
    """`base_dist`, given that low <= y <= high. Either bound may be None."""
    if high is None:
        return base_dist if low is None else LeftTruncatedDistribution(base_dist, low, validate_args=validate_args)
    if low is None:
        return RightTruncatedDistribution(base_dist, high, validate_args=validate_args)
    return TwoSidedTruncatedDistribution(base_dist, low, high, validate_args=validate_args)


@documented()
def TruncatedNormal(loc: Any = 0.0, scale: Any = 1.0, *, low: Any = None, high: Any = None, **options: Any) -> Any:
    """Normal(loc, scale), given that low <= y <= high. Either bound may be None."""
    return TruncatedDistribution(Normal(loc, scale), low, high, **options)


@documented()
def TruncatedCauchy(loc: Any = 0.0, scale: Any = 1.0, *, low: Any = None, high: Any = None, **options: Any) -> Any:
    """Cauchy(loc, scale), given that low <= y <= high. Either bound may be None."""
    return TruncatedDistribution(Cauchy(loc, scale), low, high, **options)


@documented()
def TruncatedGamma(
    concentration: Any = 1.0, rate: Any = 1.0, *, low: Any = None, high: Any = None, **options: Any
) -> Any:
    """Gamma(concentration, rate), given that low <= y <= high. Either bound may be None."""
    return TruncatedDistribution(continuous.Gamma(concentration, rate), low, high, **options)
