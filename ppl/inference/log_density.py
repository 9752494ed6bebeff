"""`ppl.LogDensity`, the public face of a `Target`."""

from collections.abc import Mapping

import jax
import numpy as np
from jax.typing import ArrayLike

from ppl.ad import ADType, AutoReverse
from ppl.cluster.target import target_for
from ppl.data.array import Array, is_traced
from ppl.data.snapshot import as_array
from ppl.errors import DataError
from ppl.modelling.model import Model
from ppl.ocl.selection import Backend


class LogDensity:
    """A model's log density as a function of one unconstrained vector, for a sampler or optimiser of your own.

    `dimension` is the vector's length. `backend` and `device` say what runs, and `design` how each GLM is stored.

    Args:
        model: The model, with its data.
        adtype: How derivatives are taken.
        backend: Where GLMs run: "auto", "jax", "opencl", or one or more of `ppl.ocl.devices()`.
        jacobian: False leaves out the Jacobian, which gives the density whose maximum is the MAP estimate.
    """

    def __init__(
        self, model: Model, *, adtype: ADType = AutoReverse(), backend: Backend = "auto", jacobian: bool = True
    ) -> None:
        self._target = target = target_for(model, adtype=adtype, backend=backend, jacobian=jacobian)
        self.model, self.adtype, self.jacobian = model, adtype, jacobian
        self.dimension, self.backend, self.device = target.dimension, target.backend, target.device
        self.design = target.design

    def logdensity(self, x: ArrayLike) -> jax.Array:
        """Minus infinity where an argument of a distribution is out of range."""
        return self._target.value(self._vector(x))

    def logdensity_and_gradient(self, x: ArrayLike) -> tuple[jax.Array, jax.Array]:
        return self._target.value_and_gradient(self._vector(x))

    def constrain(self, x: ArrayLike) -> dict[str, np.ndarray]:
        """The parameters by name. `x` may have leading axes."""
        return self._target.constrain(self._vector(x, batched=True))

    def unconstrain(self, params: Mapping[str, ArrayLike]) -> np.ndarray:
        """The vector for constrained values given by name."""
        return self._target.unconstrain(params)

    def _vector(self, x: ArrayLike, batched: bool = False) -> Array:
        x = as_array(x)
        if (x.shape[-1:] if batched else x.shape) != (self.dimension,):
            raise DataError(f"x has shape {x.shape}, but the model has {self.dimension} unconstrained parameters.")
        return x.astype(float) if is_traced(x) else np.asarray(x, float)
