"""A nonlinear formula's predictor, from those of its parameters."""

from collections.abc import Sequence
from functools import lru_cache, reduce

import jax
import jax.numpy as jnp
import numpy as np

from ppl.ad import ADType
from ppl.ad.gradient import Derivatives, Differentiate
from ppl.formulas.curve import Curve
from ppl.inference.summary.uncertainty import Quantities
from ppl.threads import cut

_BLOCK = 2048  # rows; one size, so that it compiles once


def on_curve(
    curve: Curve, adtype: ADType, parameters: Sequence[Quantities], covariates: Sequence[np.ndarray]
) -> Quantities:
    """The AD type linearises it at a mode."""
    with np.errstate(all="ignore"):
        values = np.asarray(curve([one.values for one in parameters], [one[:, None] for one in covariates], np))
    if parameters[0].slopes is None:
        return Quantities(values)
    inputs, run = (
        np.array([*(one.values[:, 0] for one in parameters), *covariates]),
        _slopes(curve, adtype, len(covariates)),
    )
    slopes = np.empty((len(parameters), len(values)))
    for block in cut(0, len(values), _BLOCK):
        count = block.stop - block.start
        padded = np.pad(inputs[:, block], [(0, 0), (0, (_BLOCK - count) * adtype.compile)], "edge")
        slopes[:, block] = np.asarray(run(padded))[:, :count]
    parts = (one.scaled(own, values) for one, own in zip(parameters, slopes, strict=True))
    return reduce(Quantities.plus, parts)._replace(values=values)


@lru_cache(maxsize=32)
def _slopes(curve: Curve, adtype: ADType, covariates: int) -> Derivatives:
    count = len(curve.parameters)

    def rows(differentiate: Differentiate, inputs: jax.Array) -> jax.Array:
        def row(own: jax.Array) -> jax.Array:
            return differentiate(lambda at: jnp.asarray(curve(list(at), list(own[count:]))), own[:count])[1]

        return jax.vmap(row, -1, -1)(inputs) if adtype.compile else jnp.stack(list(map(row, jnp.asarray(inputs).T)), -1)

    return Derivatives(adtype, rows, jax.ShapeDtypeStruct((count + covariates, _BLOCK), float))
