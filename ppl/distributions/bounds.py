"""The bounds of a support."""

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import Delta, Distribution, ExpandedDistribution, MaskedDistribution, constraints

from ppl.data.array import Array, array_module, is_traced
from ppl.data.checks import innermost
from ppl.tracing.constants import is_constant

SHAPE = constraints.interval(0, 1e290)  # the reciprocal of a larger shape is too small to compute with
AS_GOOD_AS_INFINITE = 1e250

# For a support: the least value off the diagonal, the least on it, and the greatest.
_JOINT = {
    type(constraints.simplex): (0, 0, 1),
    type(constraints.positive_ordered_vector): (0, 0, np.inf),
    type(constraints.l1_ball): (-1, -1, 1),
    type(constraints.corr_matrix): (-1, -1, 1),
    type(constraints.corr_cholesky): (-1, 0, 1),
    type(constraints.positive_definite): (-np.inf, 0, np.inf),
    type(constraints.lower_cholesky): (-np.inf, 0, np.inf),
    type(constraints.softplus_lower_cholesky): (-np.inf, 0, np.inf),
}


def fixed_bounds(support: constraints.Constraint, shape: tuple[int, ...]) -> np.ndarray:
    """Each entry's lower and upper bound, as (2, entries). One that depends on a parameter counts as infinite."""
    support = innermost(support)
    if type(support) in _JOINT:
        off_diagonal, diagonal, upper = _JOINT[type(support)]
        lower = np.where(support.event_dim == 2 and np.eye(shape[-1], dtype=bool), diagonal, off_diagonal)
    else:
        lower, upper = _bound(support, "lower_bound", -np.inf), _bound(support, "upper_bound", np.inf)
    return np.array([np.broadcast_to(bound, shape).ravel() for bound in (lower, upper)], float)


def _bound(support: constraints.Constraint, name: str, otherwise: float) -> Any:
    bound = getattr(support, name, otherwise)
    return bound if is_constant(bound) else otherwise


def limits(support: constraints.Constraint) -> tuple[Any, Any]:
    """The ends of a support of scalars, which may be infinite, or depend on parameters."""
    if support is constraints.boolean:
        return 0, 1
    return getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)


def typical_value(support: constraints.Constraint) -> Array:
    """A placeholder for values at which a density must not be evaluated. It is off the ends, if there is room."""
    ends = limits(support)
    xp = array_module(*ends)
    low, high = jax.lax.stop_gradient(ends) if xp is not np else ends
    has_low, has_high = xp.isfinite(low), xp.isfinite(high)
    low, high = xp.where(has_low, low, 0.0), xp.where(has_high, high, 0.0)
    one_sided = low + high + xp.where(has_low, 1 + abs(low), 0.0) - xp.where(has_high, 1 + abs(high), 0.0)
    value = xp.where(has_low & has_high, (low + high) / 2, one_sided)
    return xp.floor(value) if support.is_discrete else value


def support_between(low: Array | float | None, high: Array | float | None, *, discrete: bool) -> constraints.Constraint:
    """A bound that is None, or known to be infinite, is absent."""
    low, high = (None if end is None or _is_infinite(end) else end for end in (low, high))
    if discrete:
        low = -np.inf if low is None else low
        return constraints.integer_greater_than(low) if high is None else constraints.integer_interval(low, high)
    if high is None:
        return constraints.real if low is None else constraints.greater_than_eq(low)
    return constraints.less_than_eq(high) if low is None else constraints.interval(low, high)


def _is_infinite(end: Any) -> bool:
    return not is_traced(end) and bool(np.isinf(end).all())


def hull(supports: list[constraints.Constraint], *, discrete: bool) -> constraints.Constraint:
    """The least range that holds them all."""
    lows, highs = zip(*map(limits, supports), strict=True)
    xp = np if all(map(is_constant, lows + highs)) else jnp
    low, high = (
        None if any(_is_infinite(end) and np.all(end == far) for end in ends) else reduce(outer, ends)
        for ends, outer, far in ((lows, xp.minimum, -np.inf), (highs, xp.maximum, np.inf))
    )
    return support_between(low, high, discrete=discrete)


def closed(constraint: constraints.Constraint) -> constraints.Constraint:
    """At a bound the density decides: 0 is a fine Exponential outcome, and a fine Poisson rate."""
    if constraints.is_dependent(constraint):
        return constraints.real
    if constraint is constraints.positive:
        return constraints.nonnegative
    is_open = type(constraint) is constraints.greater_than
    return constraints.greater_than_eq(constraint.lower_bound) if is_open else constraint


def support_of(distribution: Distribution) -> constraints.Constraint:
    """Its own, but that NumPyro gives a point mass the whole line."""
    if isinstance(distribution, ExpandedDistribution | MaskedDistribution):
        return support_of(distribution.base_dist)
    is_point = isinstance(distribution, Delta) and not distribution.event_shape
    return constraints.interval(distribution.v, distribution.v) if is_point else distribution.support


def is_shape(name: str, constraint: constraints.Constraint) -> bool:
    is_named_so = name.startswith(("concentration", "df", "total_count", "shape", "phi"))
    return is_named_so and innermost(constraint) is constraints.positive


def capped(shape: ArrayLike) -> ArrayLike:
    """For a shape with a limit at infinity, as a Student t's is the normal. No result can tell the cap from that."""
    if is_constant(shape) and not (
        np.asarray(shape).dtype.kind == "f" and np.any(np.asarray(shape) > AS_GOOD_AS_INFINITE)
    ):
        return shape
    return (np if is_constant(shape) else jnp).minimum(shape, AS_GOOD_AS_INFINITE)
