"""Continuous distributions of vectors."""

from functools import partial

import jax
import jax.numpy as jnp
import numpyro.distributions as numpyro
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import ndtr, xlogy
from jax.typing import ArrayLike
from numpyro.distributions.util import validate_sample

from ppl.distributions.arguments import documented
from ppl.distributions.bounds import capped
from ppl.distributions.corrected.base import Corrected
from ppl.distributions.corrected.continuous import ratio
from ppl.distributions.glm.formula import Terms, evaluate
from ppl.distributions.special import HALF_LOG_TWO_PI, excess, gamma_kernel, one_if_zero, stirling_errors
from ppl.distributions.tails import standard


def _dirichlet(y: jax.Array, a: jax.Array) -> Terms:
    """At an edge, a component with a shape of 1 counts for the limit of its term."""
    y, a = jnp.broadcast_arrays(y, a)
    total, log_y = a.sum(-1, keepdims=True), jnp.log(one_if_zero(y))
    kernels, slopes = gamma_kernel(a, total * y - a, log_y + jnp.log(total / a))
    whole, by_total = gamma_kernel(total)
    terms = jnp.where(y == 0, xlogy(a - 1, y) + jnp.log(total), kernels - log_y)
    return terms.sum(-1) - whole[..., 0], {"y": ratio(a - 1, y), "a": jnp.where(y == 0, -jnp.inf, slopes - by_total)}


@documented()
class Dirichlet(Corrected, numpyro.Dirichlet):
    """Shares that add up to 1, with means in proportion to `concentration`."""

    @validate_sample
    def log_prob(self, value: jax.Array) -> jax.Array:
        return evaluate(_dirichlet, {"y": value, "a": self.concentration})


@documented(
    dimension="the number of rows, which is at least 2.",
    concentration="1 makes all correlation matrices equally likely, and more favours weak correlations.",
    sample_method='"onion" or "cvine", which give the same distribution.',
)
class LKJCholesky(Corrected, numpyro.LKJCholesky):
    """The lower Cholesky factor of a correlation matrix."""

    def __init__(
        self,
        dimension: int,
        concentration: ArrayLike = 1.0,
        sample_method: str = "onion",
        *,
        validate_args: bool | None = None,
    ) -> None:
        if dimension < 2 or sample_method not in ("onion", "cvine"):
            raise ValueError("LKJCholesky needs a dimension of 2 or more, and a sample_method of 'onion' or 'cvine'.")
        self.dimension, self.concentration, self.sample_method = dimension, concentration, sample_method
        numpyro.Distribution.__init__(self, jnp.shape(concentration), (dimension,) * 2, validate_args=validate_args)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        """NumPyro's constructor prepares for draws, which takes a tenth of a small fit that makes none."""
        arguments = self.dimension, self.concentration, self.sample_method
        return type.__call__(numpyro.LKJCholesky, *arguments, validate_args=False).sample(key, sample_shape)


@jax.jit
def _multivariate_t(residual: jax.Array, root: jax.Array, df: jax.Array) -> jax.Array:
    size, df = residual.shape[-1], jnp.asarray(df, float)
    whitened = jnp.vectorize(partial(solve_triangular, lower=True), signature="(n,n),(n)->(n)")(root, residual)
    growth = jnp.log1p(size / df)
    peak = stirling_errors((df + size) / 2)[0] - stirling_errors(df / 2)[0] - df / 2 * excess(1.0, size / df, growth)
    peak += (size - 1) / 2 * growth - size * HALF_LOG_TWO_PI - jnp.log(jnp.abs(jnp.diagonal(root, 0, -2, -1))).sum(-1)
    return peak - (df + size) / 2 * jnp.log1p(jnp.sum(whitened**2, -1) / df)


@documented(scale_tril="the lower Cholesky factor of the scale matrix.")
class MultivariateStudentT(Corrected, numpyro.MultivariateStudentT):
    """The multivariate t distribution. An infinite `df` gives the multivariate normal."""

    def __init__(
        self,
        df: ArrayLike,
        loc: ArrayLike = 0.0,
        scale_tril: ArrayLike | None = None,
        *,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(capped(df), loc, scale_tril, validate_args=validate_args)

    @validate_sample
    def log_prob(self, value: jax.Array) -> jax.Array:
        return _multivariate_t(jnp.asarray(value - self.loc, float), jnp.asarray(self.scale_tril, float), self.df)


@partial(jax.jit, static_argnums=0)
def _log_partial_moment(order: int, t: jax.Array) -> jax.Array:
    """The log of the integral of r^order N(r | t, 1) over r > 0, for an order of 1 or 2."""
    is_far = t < -4  # where the closed form cancels, and the ratios of successive moments are a continued fraction
    near, far = jnp.where(is_far, 0.0, t), jnp.where(is_far, -t, 4.0)
    first = jnp.exp(-near * near / 2 - HALF_LOG_TWO_PI) + near * ndtr(near)
    second_ratio = jax.lax.fori_loop(0, 39, lambda i, later: (40 - i) / (far + later), jnp.zeros_like(far))
    by_ratios = standard.normal(far)[1] - jnp.log(far + second_ratio) + (order - 1) * jnp.log(second_ratio)
    return jnp.where(is_far, by_ratios, jnp.log(first if order == 1 else near * first + ndtr(near)))


@documented(concentration="the mean of the normal vector.")
class ProjectedNormal(Corrected, numpyro.ProjectedNormal):
    """Unit vectors: the direction of a normal vector whose entries are independent, with variance 1."""

    def log_prob(self, value: jax.Array) -> jax.Array:
        (size,) = self.event_shape
        if size > 3:
            return super().log_prob(value)
        along = jnp.sum(self.concentration * value, axis=-1).astype(float)
        across = jnp.sum((self.concentration - along[..., None] * value) ** 2, axis=-1)
        return _log_partial_moment(size - 1, along) - across / 2 - (size - 1) * HALF_LOG_TWO_PI
