"""Further values of a fit, such as a series at new times: a function of its own, and of standard normal noise."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from ppl.ad import ADType
from ppl.ad.higher import tangents
from ppl.formulas.latent.base import Derived
from ppl.inference.summary.uncertainty import AtMode, Quantities, Uncertainty, picking
from ppl.tracing.batches import map_draws
from ppl.tracing.recording import Recording


def with_derived(fit: Uncertainty, adtype: ADType, name: str, derived: Derived) -> Uncertainty:
    """The noise is seeded."""
    function, parameters, effects, noises = derived
    own, given = fit.values[parameters].T, fit.values[effects].T
    if not isinstance(fit, AtMode):
        linear = np.hstack([given, np.random.default_rng(len(fit.values)).standard_normal((len(own), noises))])
        return fit.extended(name, map_draws(Recording(function, own[0], linear[0]), (own, linear)))
    linear = np.append(given, np.zeros(noises))

    def at(point: jax.Array) -> list[jax.Array]:
        return [function(point, jnp.asarray(linear))]

    def with_matrix(point: jax.Array) -> list[jax.Array]:
        return [*at(point), jax.vmap(function, (None, 0), 1)(point, jnp.eye(len(linear)))]

    values, matrix = map(np.asarray, Recording(with_matrix, own[0])(own[0]))
    slopes = tangents(adtype, Recording(at, own[0]) if adtype.compile else at, own[0], np.eye(len(parameters)))
    slopes = sp.csr_array(np.hstack([slopes, matrix[:, : len(effects)]]))
    found = Quantities(values[:, None], slopes @ picking(np.append(parameters, effects), len(fit.values)))
    return fit.with_derived(name, found, sp.csr_array(matrix[:, len(effects) :]))
