"""The map from unconstrained numbers to a support, some of whose bounds may be infinite."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import biject_to, constraints
from numpyro.distributions.transforms import CorrCholeskyTransform, Transform

from ppl.data.array import Array, is_traced
from ppl.data.checks import innermost
from ppl.distributions.bounds import limits


def transform_to(support: constraints.Constraint) -> Transform:
    """Its Jacobian may be by entry or by event, so sum it."""
    if (support := without_infinite_bounds(innermost(support))) is constraints.corr_cholesky:
        return _ToCorrelationFactor()
    low, high, has_low, has_high = _ends(support)
    if is_traced(low, high):
        has_low, has_high = jnp.isfinite(low), jnp.isfinite(high)
    elif all(has.all() or not has.any() for has in (has_low, has_high)):
        return biject_to(support)
    pieces = []
    for below, above in [(True, True), (True, False), (False, True), (False, False)]:
        chosen = (has_low == below) & (has_high == above)
        piece = _between(jnp.where(chosen, low, 0.0), jnp.where(chosen, high, 1.0), below, above)
        pieces.append((chosen, biject_to(piece)))
    return _ByEntry(pieces)


def without_infinite_bounds(support: constraints.Constraint) -> constraints.Constraint:
    """The same set, without an end that is infinite in all its entries."""
    low, high, has_low, has_high = _ends(support)
    is_bounded = isinstance(support, constraints.interval | constraints.greater_than | constraints.less_than)
    had = hasattr(support, "lower_bound"), hasattr(support, "upper_bound")
    has = bool(has_low.any()), bool(has_high.any())
    return _between(low, high, *has) if is_bounded and has != had else support


def _ends(support: constraints.Constraint) -> tuple[Array | float, Array | float, Array, Array]:
    low, high = limits(support)
    has_low, has_high = (np.asarray(is_traced(end) or np.isfinite(end)) for end in (low, high))
    return low, high, has_low, has_high


def _between(low: Array | float, high: Array | float, has_low: bool, has_high: bool) -> constraints.Constraint:
    if has_low:
        return constraints.interval(low, high) if has_high else constraints.greater_than(low)
    return constraints.less_than(high) if has_high else constraints.real


class _ToCorrelationFactor(CorrCholeskyTransform):
    """To trace NumPyro's afresh takes a quarter of a small fit."""

    __call__ = staticmethod(jax.jit(lambda x: CorrCholeskyTransform()(x)))


class _ByEntry(Transform):
    """Each piece is a mask, and the transform of the entries that it chooses."""

    def __init__(self, pieces: list[tuple[Array, Transform]]) -> None:
        self.pieces = pieces

    def __call__(self, x: ArrayLike) -> jax.Array:
        return self._joined(lambda chosen, transform: transform(jnp.where(chosen, x, 0.0)))

    def _inverse(self, y: ArrayLike) -> jax.Array:
        return self._joined(lambda _, transform: transform.inv(y))

    def log_abs_det_jacobian(self, x: ArrayLike, y: ArrayLike, intermediates: object = None) -> jax.Array:
        def of_piece(chosen: Array, transform: Transform) -> jax.Array:
            own = jnp.where(chosen, x, 0.0)
            return transform.log_abs_det_jacobian(own, transform(own))

        return self._joined(of_piece)

    def _joined(self, function: Callable[[Array, Transform], jax.Array]) -> jax.Array:
        return jnp.stack([jnp.where(piece[0], function(*piece), 0.0) for piece in self.pieces]).sum(0)

    def tree_flatten(self) -> tuple[object, object]:
        return (self.pieces,), (("pieces",), {})
