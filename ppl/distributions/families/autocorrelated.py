"""Linear regression whose residuals are autoregressive within each series."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import constraints

from ppl.data.array import Array, array_module
from ppl.distributions import validity
from ppl.distributions.families import normal
from ppl.distributions.glm.base import GLM
from ppl.distributions.glm.formula import Formula, Terms


def correlations_over(gaps: Array, correlation: Array | complex) -> Array:
    """Its power, but 0 for a gap of 0, as at the start of a series. It is negative only if the gaps are whole."""
    xp = array_module(gaps, correlation)
    # Without a power of a negative number or of 0, which a complex step and a second derivative cannot take.
    sign = xp.where(xp.real(correlation) < 0, -1.0, 1.0)
    power = xp.where(correlation == 0, 0.0, xp.exp(gaps * xp.log(xp.where(correlation == 0, 1.0, sign * correlation))))
    power = power * xp.where(gaps == 2 * xp.floor(gaps / 2), 1.0, sign)
    return xp.where(gaps == 1, correlation, xp.where(gaps == 2, correlation * correlation, power * (gaps > 0)))


def row(
    y: jax.Array, eta: jax.Array, sigma: jax.Array, correlation: jax.Array, gap: jax.Array, before: jax.Array
) -> Terms:
    """Given the residual `before` it, which is in this row's units."""
    r, slope = jax.jvp(lambda own: correlations_over(gap, own), (correlation,), (jnp.ones_like(correlation),))
    left = 1 - r * r
    value, partials = normal.row(y, eta + r * before, sigma * jnp.sqrt(left))
    spread = partials["sigma"] * jnp.sqrt(left)
    return value - jnp.log(left) / 2, partials | {
        "sigma": spread,
        "before": r * partials["eta"],
        "correlation": slope * (before * partials["eta"] + r * (1 - sigma * spread) / left),
    }


class AutocorrelatedGLM(GLM):
    """`order` sorts the rows by series and time, and `gaps` are in that order.

    A row's own log density is given all the other rows, as LOO needs it, so those do not add up to the total.
    """

    formula = Formula(row, normal.base)
    support = constraints.real
    arg_constraints = {"sigma": constraints.positive, "correlation": constraints.open_interval(-1, 1)}
    pytree_data_fields = ("order", "gaps", "correlation")
    _ties_rows = True

    def __init__(
        self, x: Array, alpha: ArrayLike, beta: Array, sigma: Array, correlation: Array, order: Array, gaps: Array
    ) -> None:
        self.order, self.gaps = np.asarray(order), np.asarray(gaps)
        super().__init__(x, alpha, beta, sigma=sigma, correlation=correlation)

    def expected(self, eta: jax.Array) -> jax.Array:
        return eta

    def draw(self, key: jax.Array, eta: jax.Array) -> jax.Array:
        def composed(first: tuple[jax.Array, jax.Array], then: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, ...]:
            return first[0] * then[0], then[0] * first[1] + then[1]

        r = jnp.broadcast_to(correlations_over(self.gaps, self.correlation), eta.shape)
        _, z = jax.lax.associative_scan(composed, (r, jnp.sqrt(1 - r * r) * jax.random.normal(key, eta.shape)), axis=-1)
        return eta + self.sigma * z[..., np.argsort(self.order)]

    def _weighted_total(self, value: ArrayLike, weights: ArrayLike | None) -> jax.Array:
        y, places = self._outcome(value, batched=False), np.argsort(self.order)
        previous = self.order[np.arange(len(places)) - (self.gaps > 0)][places]
        before = (np.asarray(y) - self.linear_predictor())[previous]
        before = before * self.sigma / self.sigma[previous] if np.size(self.sigma) > 1 else before
        return self._sum(self.formula, y, weights, extra={"gap": self.gaps[places], "before": before}, backend=None)

    def log_prob(self, value: ArrayLike) -> jax.Array:
        z = ((self._outcome(value, batched=True) - self.linear_predictor()) / self.sigma)[..., self.order]
        r = correlations_over(self.gaps, self.correlation)
        scores, ahead = (z - r * jnp.roll(z, 1, -1)) / (1 - r * r), jnp.roll(r, -1)
        scores, precisions = scores - ahead * jnp.roll(scores, -1, -1), 1 / (1 - r * r) + ahead**2 / (1 - ahead**2)
        rows = ((jnp.log(precisions) - scores**2 / precisions) / 2)[..., np.argsort(self.order)]
        return validity.minus_infinity_unless(self._in_range(), rows + normal.base(self.sigma)[0])
