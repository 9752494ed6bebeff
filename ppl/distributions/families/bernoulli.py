"""Logistic regression."""

import jax
from jax.typing import ArrayLike
from numpyro.distributions import constraints

from ppl.distributions.glm.base import GLM
from ppl.distributions.glm.formula import Formula, Terms
from ppl.distributions.links import OF_PROBABILITY
from ppl.distributions.special import Logistic
from ppl.ocl.selection import Backend


def row(y: jax.Array, eta: jax.Array) -> Terms:
    sign = 2 * y - 1
    observed = Logistic.of(sign * eta)
    return observed.logs()[0], {"eta": sign * observed.q}


class BernoulliLogitGLM(GLM):
    """Logistic regression: P(y = 1) = sigmoid(alpha + x beta).

    Args:
        x: the predictors: a matrix or a frame with a row for each outcome, dense or sparse.
        alpha: the intercept, or one value for each row, as with group effects or an offset.
        beta: a coefficient for each column of x.
        backend: "auto", "jax", "opencl", a device or a list of devices. By default, the routine's.
    """

    formula = Formula(row)
    links = OF_PROBABILITY
    support = constraints.boolean

    def __init__(self, x: object, alpha: ArrayLike, beta: ArrayLike, *, backend: Backend | None = None) -> None:
        super().__init__(x, alpha, beta, backend=backend)

    def expected(self, eta: jax.Array) -> jax.Array:
        return jax.nn.sigmoid(eta)

    def draw(self, key: jax.Array, eta: jax.Array) -> jax.Array:
        return jax.random.bernoulli(key, jax.nn.sigmoid(eta)).astype(int)
