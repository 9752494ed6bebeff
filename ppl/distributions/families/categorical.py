"""Multinomial logistic regression. A row's eta has one entry per class."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ppl.data.snapshot import as_array
from ppl.distributions.families.classes import ClassGLM
from ppl.distributions.glm.formula import Formula, Terms
from ppl.errors import DataError
from ppl.ocl.selection import Backend


def row(y: jax.Array, eta: jax.Array) -> Terms:
    shifted = eta - jax.lax.stop_gradient(jnp.max(eta))
    weights = jnp.exp(shifted)
    total, observed = jnp.sum(weights), jax.lax.iota(float, eta.size) == y
    value = jnp.sum(jnp.where(observed, shifted, 0.0)) - jnp.log(total)
    return value, {"eta": jnp.where(observed, 1.0, 0.0) - weights * (1 / total)}


class CategoricalLogitGLM(ClassGLM):
    """Multinomial logistic regression: classes 0 to K - 1, with probabilities softmax(alpha + x beta).

    Args:
        x: the predictors: a matrix or a frame with a row for each outcome, dense or sparse.
        alpha: the K intercepts, or one number for all.
        beta: a matrix with a row for each column of x, and a column for each class.
        backend: "auto", "jax", "opencl", a device or a list of devices. By default, the routine's.
    """

    formula = Formula(row)
    links = ("logit",)

    def __init__(self, x: object, alpha: ArrayLike, beta: ArrayLike, *, backend: Backend | None = None) -> None:
        alpha, beta = as_array(alpha), as_array(beta)
        if alpha.ndim == 0:
            alpha = alpha + np.zeros(beta.shape[1:])
        super().__init__(x, alpha, beta, backend=backend)

    @property
    def classes(self) -> int:
        return self.alpha.size

    def _check_shapes(self) -> None:
        if self.alpha.ndim != 1 or self.classes < 2 or self.beta.shape != (self.x.shape[1], self.classes):
            raise DataError(
                f"alpha has shape {self.alpha.shape} and beta {self.beta.shape}, but x has {self.x.shape[1]} columns, "
                f"so K classes (at least 2) need (K,) and ({self.x.shape[1]}, K)."
            )

    def draw(self, key: jax.Array, eta: jax.Array) -> jax.Array:
        return jax.random.categorical(key, eta)

    def class_probabilities(self) -> jax.Array:
        return jax.nn.softmax(self.linear_predictor())
