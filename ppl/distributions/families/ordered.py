"""Ordinal regression. `low` and `high` are the cuts around a row's class, infinite at the end classes."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from numpyro.distributions import constraints

from ppl.data.array import Array
from ppl.data.labels import columns_of
from ppl.distributions.families.classes import ClassGLM
from ppl.distributions.glm.formula import Formula, Terms
from ppl.distributions.links import Link, Mapped
from ppl.distributions.special import Logistic
from ppl.errors import DataError
from ppl.ocl.selection import Backend


def row(y: jax.Array, eta: jax.Array | float, low: jax.Array, high: jax.Array) -> Terms:
    under, over = Logistic.of(low - eta), Logistic.of(eta - high)
    tails = under.tail + over.tail + under.tail * over.tail
    inverse = 1 / (1 + tails)  # one division and one logarithm serve both sigmoids
    below = jnp.where(low - eta >= 0, 1.0, under.tail) * (1 + over.tail) * inverse
    above = jnp.where(eta - high >= 0, 1.0, over.tail) * (1 + under.tail) * inverse
    value = -under.positive_part - over.positive_part - jnp.log1p(tails)
    return value, {"eta": below - above, "low": -below, "high": above}


def base(low: jax.Array, high: jax.Array) -> Terms:
    inside = -jnp.expm1(low - high)
    slope = jnp.exp(low - high) / inside
    return jnp.log(inside), {"low": -slope, "high": slope}


def _log_odds_below(link: Link, edge: jax.Array, eta: jax.Array) -> Mapped:
    is_cut = jnp.isfinite(edge)
    log_odds, slope = link.mapped(jnp.where(is_cut, edge - eta, 0.0))
    return jnp.where(is_cut, log_odds, edge), slope


def class_edges(cuts: ArrayLike) -> dict[str, jax.Array]:
    edges = jnp.pad(
        jnp.asarray(cuts, float), [(0, 0)] * (jnp.ndim(cuts) - 1) + [(1, 1)], constant_values=(-jnp.inf, jnp.inf)
    )
    return {"low": edges[..., :-1], "high": edges[..., 1:]}


class OrderedLogisticGLM(ClassGLM):
    """Ordinal regression: classes 0 to K - 1, with P(y <= k) = sigmoid(cuts[k] - offset - x beta).

    Args:
        x: the predictors: a matrix or a frame with a row for each outcome, dense or sparse.
        beta: a coefficient for each column of x.
        cuts: K - 1 increasing thresholds, which take the place of an intercept.
        offset: a number, or one for each row, as with group effects.
        backend: "auto", "jax", "opencl", a device or a list of devices. By default, the routine's.
    """

    formula = Formula(row, base)
    links = ("logit", "probit", "cloglog")
    row_cost = 80
    arg_constraints = {"cuts": constraints.ordered_vector}
    _alpha_name = "offset"

    def __init__(self, x: Any, beta: Any, cuts: Any, *, offset: Any = 0.0, backend: Backend | None = None) -> None:
        super().__init__(x, offset, beta, cuts=cuts, backend=backend)

    @property
    def classes(self) -> int:
        return self.cuts.size + 1

    def _tables(self) -> dict[str, jax.Array]:
        return class_edges(self.cuts)

    def _check_shapes(self) -> None:
        if self.cuts.ndim != 1 or not self.cuts.size:
            raise DataError(f"cuts has shape {self.cuts.shape}, but K classes need a vector of K - 1 cuts.")
        super()._check_shapes()

    def _outcome(self, value: ArrayLike, batched: bool) -> Array:
        y = super()._outcome(value, batched)
        for column in columns_of(y):
            if column.categories is not None and not column.ordered:
                raise DataError(
                    f"y is a Categorical with no order: {list(column.categories)}. "
                    "State it with pd.Categorical(y, categories=[lowest, ..., highest], ordered=True)."
                )
        return y

    @staticmethod
    def _linked(formula: Formula, link: Link) -> Formula:
        """The link is that of P(y <= k), so it maps each cut less eta. Then `base` depends on eta too."""

        def linked_row(y: jax.Array, eta: jax.Array, low: jax.Array, high: jax.Array) -> Terms:
            (low, low_slope), (high, high_slope) = (_log_odds_below(link, edge, eta) for edge in (low, high))
            (value, partials), (rest, others) = row(y, 0.0, low, high), base(low, high)
            by_low, by_high = partials["low"] + others["low"], partials["high"] + others["high"]
            by_low, by_high = by_low * low_slope, by_high * high_slope
            return value + rest, {"eta": -by_low - by_high, "low": by_low, "high": by_high}

        return Formula(linked_row, link=link)

    def _on_own_scale(self, eta: jax.Array) -> jax.Array:
        return eta

    def draw(self, key: jax.Array, eta: jax.Array) -> jax.Array:
        log_odds = super()._on_own_scale(jnp.asarray(self.cuts) - eta[..., None])
        return jnp.sum(jax.random.logistic(key, eta.shape)[..., None] > log_odds, axis=-1)
