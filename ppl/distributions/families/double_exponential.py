"""Median regression, and the elementwise double exponential (Laplace) distribution."""

import math
from copy import copy
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from ppl.data.array import Array
from ppl.data.labels import require_aligned
from ppl.data.snapshot import as_array
from ppl.distributions import validity
from ppl.distributions.glm.base import GLM
from ppl.distributions.glm.formula import Formula, Terms
from ppl.distributions.links import OF_REAL
from ppl.distributions.tails import standard
from ppl.distributions.tails.known import TailsAt, everywhere
from ppl.errors import DataError
from ppl.ocl.selection import Backend, checked
from ppl.tracing.constants import is_constant, is_inside_model
from ppl.tracing.process import require_unforked


def row(y: jax.Array, eta: jax.Array, scale: jax.Array) -> Terms:
    rate = 1 / scale
    distance, slope = jnp.abs(y - eta) * rate, jnp.sign(y - eta) * rate
    return -distance, {"eta": slope, "y": -slope, "scale": distance * rate}


def base(scale: jax.Array) -> Terms:
    return -jnp.log(2 * scale), {"scale": -1 / scale}


def tails(y: jax.Array, eta: jax.Array, scale: jax.Array) -> standard.Tails:
    return standard.laplace((y - eta) * (1 / scale))


class DoubleExponentialGLM(GLM):
    """Median regression: y ~ DoubleExponential(alpha + x beta, scale). The derivative is 0 where a residual is 0.

    Args:
        x: the predictors: a matrix or a frame with a row for each outcome, dense or sparse.
        alpha: the intercept, or one value for each row, as with group effects or an offset.
        beta: a coefficient for each column of x.
        scale: the mean absolute residual: a number, or one for each row.
        backend: "auto", "jax", "opencl", a device or a list of devices. By default, the routine's.
    """

    formula = Formula(row, base, tails)
    links = OF_REAL
    row_cost = 32
    support = constraints.real
    arg_constraints = {"scale": constraints.positive}

    def __init__(self, x: Any, alpha: Any, beta: Any, scale: Any, *, backend: Backend | None = None) -> None:
        super().__init__(x, alpha, beta, scale=scale, backend=backend)

    def expected(self, eta: jax.Array) -> jax.Array:
        return eta

    def draw(self, key: jax.Array, eta: jax.Array) -> jax.Array:
        return eta + self.scale * jax.random.laplace(key, eta.shape)

    def _has_kink(self) -> bool:
        return not (is_constant(self.alpha) and is_constant(self.beta))


class DoubleExponential(Distribution):
    """The Laplace distribution, with density exp(-|y - loc| / scale) / (2 scale), elementwise over any shape.

    Args:
        loc: the median. The derivative is 0 where y equals it.
        scale: the mean absolute deviation.
        backend: "auto", "jax", "opencl", a device or a list of devices. By default, the routine's.
    """

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    reparametrized_params = ["loc", "scale"]
    pytree_aux_fields = ("backend",)
    support = constraints.real

    def __init__(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, *, backend: Backend | None = None) -> None:
        self.loc, self.scale = as_array(loc), as_array(scale)
        self.backend = None if backend is None else checked(backend)
        try:
            shape = np.broadcast_shapes(self.loc.shape, self.scale.shape)
        except ValueError:
            raise DataError(f"loc has shape {self.loc.shape} and scale {self.scale.shape}. Make them match.") from None
        super().__init__(batch_shape=shape, validate_args=False)
        if not is_inside_model():
            self._check_arguments()

    def _check_arguments(self) -> None:
        require_unforked()
        for name, constraint in self.arg_constraints.items():
            validity.require_valid(name, getattr(self, name), constraint)

    def _has_kink(self) -> bool:
        return not is_constant(self.loc)

    def _tails(self) -> TailsAt:
        return everywhere(self.support, partial(tails, eta=self.loc, scale=self.scale))

    def expand(self, batch_shape: tuple[int, ...]) -> "DoubleExponential":
        expanded = copy(self)  # NumPyro's wrapper would hide total_log_prob
        expanded._batch_shape = super().expand(batch_shape).batch_shape
        return expanded

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        self._check_arguments()
        return self.loc + self.scale * jax.random.laplace(key, (*sample_shape, *self.batch_shape))

    def log_prob(self, value: ArrayLike) -> jax.Array:
        self._check_arguments()
        rows = DoubleExponentialGLM.formula.log_prob(y=as_array(value), eta=self.loc, scale=self.scale)
        return validity.minus_infinity_unless(self.scale > 0, rows)

    def total_log_prob(self, value: ArrayLike) -> jax.Array:
        """The summed log density, as a GLM with no columns."""
        return self._weighted_total(value, None)

    def _weighted_total(self, value: ArrayLike, weights: ArrayLike | None) -> jax.Array:
        self._check_arguments()
        y = as_array(value)
        validity.require_outcome_kind(y, self)
        validity.require_valid("y", y, self.support)
        shape = y.shape or self.batch_shape
        validity.require_broadcast(shape, self.batch_shape)
        require_aligned("loc", self.loc, "y", y)
        y, loc, scale = (_flat(array, shape) for array in (y, self.loc, self.scale))
        no_columns = np.empty((math.prod(shape), 0))
        glm = DoubleExponentialGLM(no_columns, loc, np.empty(0), scale, backend=self.backend)
        return glm._weighted_total(y, None if weights is None else _flat(weights, shape))


def _flat(array: Any, shape: tuple[int, ...]) -> Array:
    if array.ndim == 0 or array.shape == shape == (array.size,):
        return array
    return (np if is_constant(array) else jnp).broadcast_to(array, shape).ravel()
