"""Outcomes that are known only to lie beyond a bound, or between two."""

from copy import copy
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, constraints

from ppl.data.array import Array, array_module
from ppl.data.checks import require_numeric, where_is
from ppl.data.labels import columns_of
from ppl.distributions import validity
from ppl.distributions.arguments import documented
from ppl.distributions.special import log_add
from ppl.distributions.validity import Flag
from ppl.distributions.wrappers.base import Wrapper
from ppl.distributions.wrappers.law import Law, log_mass
from ppl.errors import DataError
from ppl.tracing.constants import is_constant

_ADVICE = "True marks a row that is censored. From R's status, where 1 is censored and 2 an event, pass status == 1."


def _one_sided(law: Law, censored: Array, side: int) -> Law:
    return law._replace(
        log_density=lambda y: jnp.where(censored != 0, law.tails(y)[side], law.log_density_where(censored == 0, y))
    )


def _left(law: Law, censored: Array) -> Law:
    return _one_sided(law, censored, 0)


def _right(law: Law, censored: Array) -> Law:
    return _one_sided(law, censored, 1)


def _interval(law: Law, left_censored: Array, right_censored: Array, upper: Array) -> Law:
    left, right = left_censored != 0, right_censored != 0

    def log_density(lower: Array | float) -> jax.Array:
        low, high = jnp.where(left & ~right, -jnp.inf, lower), jnp.where(right & ~left, jnp.inf, upper)
        at_low, at_high, is_exact = law.tails(low), law.tails(high), (low == high) & ~left & ~right
        censored = jnp.where(left & right, log_add(at_low[0], at_high[1]), log_mass(law, low, high, (at_low, at_high)))
        return jnp.where(is_exact, law.log_density_where(is_exact, lower), censored)

    return law._replace(log_density=log_density)


def _has_gaps(flags: Any) -> bool:
    return flags is not None and all(column.is_quantity for column in columns_of(flags)) and np.isnan(flags).any()


class _Censored(Wrapper):
    """Draws are those of the base: the outcomes themselves, before any censoring."""

    @constraints.dependent_property(event_dim=0)
    def support(self) -> constraints.Constraint:
        return self.base_dist.support

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return self._base_draws(key, sample_shape)

    def mask(self, mask: Array | bool) -> Distribution:
        return Distribution.mask(self._unflagged_unless(mask), mask)

    def _unflagged_unless(self, keep: Array | bool) -> Self:
        """A row that is masked out may lack its flags, as it lacks its outcome."""
        copied = copy(self)
        for name, flags in zip(self._argument_names, self._flags(), strict=True):
            if is_constant(keep) and is_constant(flags) and np.shape(flags) == np.shape(keep) and _has_gaps(flags):
                setattr(copied, name, validity.filled(flags, np.asarray(keep, bool), constraints.boolean))
        if isinstance(self.base_dist, _Censored):
            copied.base_dist = self.base_dist._unflagged_unless(keep)
        return copied

    def _has_tails(self) -> bool:
        return True

    def _flags(self) -> list[Array]:
        return [getattr(self, name) for name in self._argument_names]

    def _arguments(self) -> dict[str, Array]:
        for name, flags in zip(self._argument_names, self._flags(), strict=True):
            if flags is None:
                raise DataError(f"{name} is None. Pass the flags; only prediction can do without.")
            if any(column.categories is not None or column.text is not None for column in columns_of(flags)):
                raise DataError(f"{name} holds labels. Compare it with the one that means censored: status == 'alive'.")
            validity.require_valid(name, flags, constraints.boolean, _ADVICE)
        return super()._arguments()


class _OneSided(_Censored):
    pytree_data_fields = _argument_names = ("censored",)

    def __init__(self, base_dist: Distribution, censored: Any = False, *, validate_args: bool | None = None) -> None:
        super().__init__(base_dist, censored, validate_args=validate_args)

    def _require_outcome(self, y: Array, exact: Array | Literal[True]) -> None:
        super()._require_outcome(y, exact & (array_module(self.censored).asarray(self.censored) == 0))


@documented(censored="a flag for each row, true if it is censored.")
class LeftCensoredDistribution(_OneSided):
    """Where `censored` is true, the outcome is at most y. Draws are not censored."""

    _sides = ("left",)
    _change = _left


@documented(censored="a flag for each row, true if it is censored.")
class RightCensoredDistribution(_OneSided):
    """Where `censored` is true, the outcome is greater than y. Draws are not censored."""

    _sides = ("right",)
    _change = _right


@documented(
    left_censored="a flag for each row, true if it has no lower bound.",
    right_censored="a flag for each row, true if it has no upper bound.",
)
class IntervalCensoredDistribution(_Censored):
    """A row of y is (lower, upper). The outcome is in (lower, upper], or exact if the two are equal.

    In a row that has both flags, the outcome is outside the interval. Draws are not censored.
    """

    pytree_data_fields = _argument_names = ("left_censored", "right_censored")
    _sides = ("left", "right")
    _change = _interval
    _event = (2,)

    def __init__(
        self, base_dist: Distribution, left_censored: Any, right_censored: Any, *, validate_args: bool | None = None
    ) -> None:
        super().__init__(base_dist, left_censored, right_censored, validate_args=validate_args)

    def _split(self, value: Array) -> tuple[Array, dict[str, Array]]:
        """A bound that is not used may be anything, so the other takes its place."""
        if value.shape[-1:] != (2,):
            raise DataError(f"y has shape {value.shape}, but needs two columns: np.column_stack([lower, upper]).")
        require_numeric("y", value, as_predictors=True)
        xp = array_module(value, *self._flags())
        left, right = (xp.asarray(flags) != 0 for flags in self._arguments().values())
        lower, upper = xp.asarray(value, float)[..., 0], xp.asarray(value, float)[..., 1]
        return xp.where(left & ~right, upper, lower), {"upper": xp.where(right & ~left, lower, upper)}

    def _check(self, value: Array) -> Flag:
        self._split(value)
        return super()._check(value)

    def _require_outcome(self, y: Array, exact: Array | Literal[True]) -> None:
        if not all(map(is_constant, (y, *self._flags()))):
            return
        lower, more = self._split(y)
        for place in np.argwhere(~(lower <= more["upper"]))[:1]:
            bounds = np.broadcast_to(y, (*lower.shape, 2))[tuple(place)].tolist()
            raise DataError(
                f"y is {bounds}{where_is(y, tuple(place))}, but must be a lower bound and then an upper bound. "
                "Flag a row that lacks one as left_censored or right_censored."
            )
        is_exact = (lower == more["upper"]) & (sum(np.asarray(flags, int) for flags in self._flags()) == 0)
        super()._require_outcome(validity.filled(lower, is_exact, self.support), is_exact)
