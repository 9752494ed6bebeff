"""Extra zeros. Zero-inflation adds them to the base's own; a hurdle replaces the base's."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from ppl.data.array import Array, array_module, is_traced
from ppl.distributions import validity
from ppl.distributions.arguments import documented
from ppl.distributions.bounds import hull, limits
from ppl.distributions.corrected import continuous, discrete
from ppl.distributions.glm.base import GLM
from ppl.distributions.protocols import has_point_mass
from ppl.distributions.special import log_add, log_complement, log_or_floor, log_sigmoids, unfloored
from ppl.distributions.tails.standard import Tails
from ppl.distributions.wrappers.base import Wrapper
from ppl.distributions.wrappers.law import Law, has_tails, law_of
from ppl.distributions.wrappers.truncated import LeftTruncatedDistribution
from ppl.errors import ModelError
from ppl.tracing.constants import is_constant

_MOST_STEPS = 1_000_000  # of a search through the counts


def _gate(gate: Array | None = None, **logit: Array) -> Tails:
    """The log probabilities of a zero from the gate, and of passing it. The log odds go by two names."""
    if gate is None:
        (log_odds,) = logit.values()
        return log_sigmoids(jnp.asarray(log_odds, float))
    return unfloored(log_or_floor(gate)), unfloored(log_or_floor(1.0 - gate))


def _with_survival(law: Law, log_density: Callable[[Array | float], jax.Array], log_share: jax.Array | float) -> Law:
    """Above 0, the survival function is the base's times a share."""

    def tails(y: Array | float) -> Tails:
        upper = jnp.where(y < 0, 0.0, log_share + law.tails(y)[1])
        return log_complement(upper), upper

    return Law(log_density, tails, law.support, atoms=() if law.support.is_discrete else (jnp.zeros_like, *law.atoms))


def _inflated(law: Law, gate: Array | None = None, **logit: Array) -> Law:
    log_zero, log_pass = _gate(gate, **logit)

    def log_density(y: Array | float) -> jax.Array:
        own_zero = law.log_probability_of(0)
        if gate is None:
            zero = log_add(log_zero, log_pass + own_zero)
        else:  # which has a derivative at a gate of 0 too
            own = jnp.exp(own_zero)
            is_lost = (gate == 0) & (own < 1e-300)
            zero = jnp.where(is_lost, own_zero, log_or_floor(jnp.where(is_lost, 1.0, gate + (1 - gate) * own)))
        return jnp.where(y == 0, zero, log_pass + law.log_density(y))

    return _with_survival(law, log_density, log_pass)


def _log_not_zero(law: Law) -> jax.Array | float:
    if not law.support.is_discrete:
        return 0.0
    zero = law.log_probability_of(0)
    is_lost = zero > -1e-200  # about to underflow, and then all that is not at 0 is at 1
    return jnp.where(is_lost, law.log_probability_of(1), jnp.log(-jnp.expm1(jnp.where(is_lost, -1.0, zero))))


def _hurdle(law: Law, gate: Array | None = None, **logit: Array) -> Law:
    log_zero, log_pass = _gate(gate, **logit)
    not_zero = _log_not_zero(law)
    log_share = jnp.where(not_zero == -jnp.inf, -jnp.inf, log_pass - not_zero)
    return _with_survival(
        law, lambda y: jnp.where(y == 0, log_zero, log_share + law.log_density_where(y != 0, y)), log_share
    )


class _WithZeros(Wrapper):
    _needs_tails = False

    @constraints.dependent_property(event_dim=0)
    def support(self) -> constraints.Constraint:
        """The base's, widened to 0."""
        base = self.base_dist.support
        low, high = limits(base)
        if is_constant(low) and is_constant(high) and np.all(((low < 0) | base.is_discrete) & (low <= 0) & (high >= 0)):
            return base
        return hull([base, constraints.interval(0, 0)], discrete=base.is_discrete)

    def _has_tails(self) -> bool:
        return _is_never_negative(self.base_dist) and super()._has_tails()

    def _require_of_base(self, y: Array, exact: Array | Literal[True]) -> None:
        is_zero = array_module(y).asarray(y) == 0
        if isinstance(self.base_dist, Wrapper):  # whose support may lack 0
            y = validity.filled(y, ~is_zero, self.base_dist.support)
        super()._require_of_base(y, exact & ~is_zero)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        gate_key, base_key = jax.random.split(key)
        is_zero = jax.random.bernoulli(gate_key, jnp.asarray(self.gate, float), self.shape(sample_shape))
        return jnp.where(is_zero, 0, self._past_the_gate(base_key, sample_shape))

    def _past_the_gate(self, key: jax.Array, sample_shape: tuple[int, ...]) -> jax.Array:
        return self._base_draws(key, sample_shape)

    def _share(self) -> Array:
        """By which the base's moments are multiplied."""
        return 1 - self.gate

    @property
    def mean(self) -> jax.Array:
        return self._share() * self.base_dist.mean

    @property
    def variance(self) -> jax.Array:
        return self._share() * (self.base_dist.variance + (1 - self._share()) * self.base_dist.mean**2)

    @property
    def has_enumerate_support(self) -> bool:
        return self.base_dist.has_enumerate_support

    def enumerate_support(self, expand: bool = True) -> jax.Array:
        return self.base_dist.expand(self.batch_shape).enumerate_support(expand)


def _is_never_negative(distribution: Distribution) -> bool:
    low = limits(distribution.support)[0]
    return is_constant(low) and bool(np.all(np.asarray(low) >= 0))


class _ZeroInflated(_WithZeros):
    _change = _inflated

    def _require_suitable(self, base: Distribution) -> None:
        super()._require_suitable(base)
        if not base.support.is_discrete:
            raise ModelError(
                f"{type(self).__name__} needs a distribution of counts, but {type(base).__name__} is continuous, and "
                "has no zeros of its own. Use HurdleGLM or HurdleDistribution."
            )


class _Hurdle(_WithZeros):
    _change = _hurdle

    def _require_suitable(self, base: Distribution) -> None:
        super()._require_suitable(base)
        if has_point_mass(base) and not is_traced(at_zero := law_of(base).is_atom(0.0)) and np.any(at_zero):
            raise ModelError(
                f"{type(self).__name__} makes all the zeros itself, but this {type(base).__name__} has a point mass "
                "at 0. Leave that out of the base."
            )

    def _share(self) -> Array:
        return (1 - self.gate) * jnp.exp(-_log_not_zero(law_of(self.base_dist)))

    def _past_the_gate(self, key: jax.Array, sample_shape: tuple[int, ...]) -> jax.Array:
        base = self.base_dist
        if not base.support.is_discrete:
            return self._base_draws(key, sample_shape)
        if not _is_never_negative(base):
            raise ModelError(f"A hurdle over {type(base).__name__}, which can be negative, has no draws.")
        if has_tails(base):
            positive = LeftTruncatedDistribution(base, 1, validate_args=False)
            return positive.expand(self.batch_shape).sample(key, sample_shape)
        first, second = jax.random.split(key)
        draws = self._base_draws(first, sample_shape)
        return _searched(law_of(base), draws.astype(int), jax.random.uniform(second, draws.shape))


def _searched(law: Law, draws: jax.Array, share: jax.Array) -> jax.Array:
    """Replace each 0 by walking up the positive counts until `share` of their probability is passed."""
    log_total = _log_not_zero(law)

    def step(state: Any) -> Any:
        count, left, draws = state
        left -= jnp.exp(law.log_density(count) - log_total)
        return count + 1, left, jnp.where((draws == 0) & ~(left > 1e-12), count, draws)

    return jax.lax.while_loop(lambda s: (s[2] == 0).any() & (s[0] < _MOST_STEPS), step, (1, share, draws))[2]


class _ByProbability(_WithZeros):
    arg_constraints = {"gate": constraints.unit_interval}
    _argument_names = ("gate",)

    def __init__(self, base_dist: Distribution, gate: ArrayLike, *, validate_args: bool | None = None) -> None:
        super().__init__(base_dist, gate, validate_args=validate_args)


class _ByLogit(_WithZeros):
    arg_constraints = {"gate_logits": constraints.real}
    _argument_names = ("gate_logits",)

    def __init__(self, base_dist: Distribution, gate_logits: ArrayLike, *, validate_args: bool | None = None) -> None:
        super().__init__(base_dist, gate_logits, validate_args=validate_args)

    @property
    def gate(self) -> jax.Array:
        return jax.nn.sigmoid(jnp.asarray(self.gate_logits, float))


class _AroundGLM(_WithZeros):
    arg_constraints = {"zero_logit": constraints.real}
    _argument_names = ("zero_logit",)

    def __init__(self, glm: Distribution, zero_logit: ArrayLike) -> None:
        if not isinstance(glm, GLM | Wrapper):
            raise ModelError(
                f"{type(self).__name__} needs a GLM, such as dist.PoissonLogGLM(x, alpha, beta), not "
                f"{type(glm).__name__}. For other bases use ZeroInflatedDistribution or HurdleDistribution."
            )
        super().__init__(glm, zero_logit)

    @property
    def gate(self) -> jax.Array:
        return jax.nn.sigmoid(jnp.asarray(self.zero_logit, float))


@documented()
class ZeroInflatedProbs(_ByProbability, _ZeroInflated):
    """An extra zero with probability `gate`, and otherwise a count from `base_dist`, which may be 0 too."""


@documented()
class ZeroInflatedLogits(_ByLogit, _ZeroInflated):
    """An extra zero with log odds `gate_logits`, and otherwise a count from `base_dist`, which may be 0 too."""


@documented()
class ZeroInflatedGLM(_AroundGLM, _ZeroInflated):
    """An extra zero with log odds `zero_logit`, and otherwise a count from the GLM, which may be 0 too."""


@documented()
class HurdleProbs(_ByProbability, _Hurdle):
    """A zero with probability `gate`, and otherwise `base_dist`, given that it is not 0."""


@documented()
class HurdleLogits(_ByLogit, _Hurdle):
    """A zero with log odds `gate_logits`, and otherwise `base_dist`, given that it is not 0."""


@documented()
class HurdleGLM(_AroundGLM, _Hurdle):
    """A zero with log odds `zero_logit`, and otherwise the GLM, given that it is not 0."""


class _Named(_ByProbability):
    """Shows the base's arguments as its own."""

    def __getattr__(self, name: str) -> Any:
        if name in ("rate", "concentration", "loc", "scale"):
            return getattr(self.base_dist, name)
        return object.__getattribute__(self, name)


@documented()
class ZeroInflatedPoisson(_Named, ZeroInflatedProbs):
    """An extra zero with probability `gate`, and otherwise Poisson(rate), which may be 0 too."""

    def __init__(self, gate: ArrayLike, rate: ArrayLike = 1.0, **options: bool | None) -> None:
        super().__init__(discrete.Poisson(rate, **options), gate, **options)


@documented()
class HurdlePoisson(_Named, HurdleProbs):
    """A zero with probability `gate`, and otherwise Poisson(rate), given that it is not 0."""

    def __init__(self, gate: ArrayLike, rate: ArrayLike = 1.0, **options: bool | None) -> None:
        super().__init__(discrete.Poisson(rate, **options), gate, **options)


@documented()
class HurdleGamma(_Named, HurdleProbs):
    """A zero with probability `gate`, and otherwise Gamma(concentration, rate)."""

    def __init__(self, gate: Any, concentration: Any, rate: Any = 1.0, **options: Any) -> None:
        super().__init__(continuous.Gamma(concentration, rate, **options), gate, **options)


@documented()
class HurdleLogNormal(_Named, HurdleProbs):
    """A zero with probability `gate`, and otherwise LogNormal(loc, scale)."""

    def __init__(self, gate: ArrayLike, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, **options: bool | None) -> None:
        super().__init__(continuous.LogNormal(loc, scale, **options), gate, **options)


@documented()
def ZeroInflatedDistribution(
    base_dist: Distribution, *, gate: Any = None, gate_logits: Any = None, **options: bool | None
) -> Distribution:
    """An extra zero, or else a count from `base_dist`, which may be 0 too. Give `gate` or `gate_logits`."""
    if discrete.is_first_given(gate=gate, gate_logits=gate_logits):
        return ZeroInflatedProbs(base_dist, gate, **options)
    return ZeroInflatedLogits(base_dist, gate_logits, **options)


@documented()
def HurdleDistribution(base_dist: Distribution, *, gate: Any = None, gate_logits: Any = None, **options: Any) -> Any:
    """A zero, or else `base_dist`, given that it is not 0. Give `gate` or `gate_logits`."""
    by_gate = discrete.is_first_given(gate=gate, gate_logits=gate_logits)
    return HurdleProbs(base_dist, gate, **options) if by_gate else HurdleLogits(base_dist, gate_logits, **options)


@documented(
    mean="the mean of the negative binomial part.",
    options="`gate` or `gate_logits`, as for `ZeroInflatedDistribution`.",
)
def ZeroInflatedNegativeBinomial2(mean: ArrayLike, concentration: ArrayLike, **options: Any) -> Distribution:
    """An extra zero, or else NegativeBinomial2(mean, concentration), which may be 0 too."""
    counts = discrete.NegativeBinomial2(mean, concentration, validate_args=options.get("validate_args"))
    return ZeroInflatedDistribution(counts, **options)


@documented(mean="the mean of the negative binomial, before its zeros are taken out.")
def HurdleNegativeBinomial2(gate: Any, mean: Any, concentration: Any, **options: Any) -> Distribution:
    """A zero with probability `gate`, and otherwise NegativeBinomial2(mean, concentration), given that it is not 0."""
    return HurdleProbs(discrete.NegativeBinomial2(mean, concentration, **options), gate, **options)
