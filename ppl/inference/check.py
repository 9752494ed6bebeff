"""`ppl.check_model`."""

import numpy as np

from ppl.ad import ADType, AutoReverse
from ppl.cluster.target import target_for
from ppl.density.start import finite_start
from ppl.modelling.model import Model
from ppl.ocl.selection import Backend


def check_model(model: Model, *, adtype: ADType = AutoReverse(), backend: Backend = "auto") -> None:
    """Raise a `ModelError` or a `DataError` if the model cannot be fitted. Every fit does this first.

    Args:
        model: The model, with its data.
        adtype: How derivatives are taken.
        backend: Where GLMs run: "auto", "jax", "opencl", or one or more of `ppl.ocl.devices()`.
    """
    target = target_for(model, adtype=adtype, backend=backend)
    target.require_parameters()
    finite_start(target, target.value_and_gradient, np.random.default_rng(0), None)
