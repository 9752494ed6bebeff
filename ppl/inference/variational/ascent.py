"""Stochastic ascent of the ELBO with an optax optimiser, until it gains no more."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ppl.inference.variational.family import Family, Member
from ppl.inference.variational.normal import Posterior, balanced_noise
from ppl.messages.source import warn

_PAIRS, _JUDGING_PAIRS = 8, 128
_WINDOW, _MOST_WINDOWS = 25, 80
_SETTLED, _SPOILT = 0.01, 1.0  # a gain and a loss in the ELBO


def ascended(posterior: Posterior, generator: np.random.Generator, family: Family, optimizer: Any) -> Member:
    """Each window of steps is averaged, which removes their jitter, and judged on the same draws as the others."""
    optimizer, size = optax.with_extra_args_support(optimizer), posterior.target.dimension
    judging = balanced_noise(generator, _JUDGING_PAIRS, size)
    parameters = jnp.zeros(family.size)
    state, best = optimizer.init(parameters), family.member(np.zeros(family.size))
    highest = posterior.elbo(best, judging)
    for _ in range(_MOST_WINDOWS):
        total = np.zeros(family.size)
        for _ in range(_WINDOW):
            loss = _loss(posterior, family, balanced_noise(generator, _PAIRS, size))
            value, slope = loss.fwd(parameters)
            with jax.disable_jit():  # a line search calls the loss, which runs on the host
                updates, state = optimizer.update(slope, state, parameters, value=value, grad=slope, value_fn=loss)
            parameters = parameters + updates
            total += np.asarray(parameters)
        member = family.member(total / _WINDOW)
        gain = (elbo := posterior.elbo(member, judging)) - highest
        if not gain > -_SPOILT:
            warn("ADVI's optimiser made the approximation worse, so an earlier one is used. Lower its learning rate.")
            return best
        if gain < _SETTLED:
            return member
        best, highest = member, elbo
    warn(f"ADVI was still improving after {_WINDOW * _MOST_WINDOWS} steps. Raise the optimiser's learning rate.")
    return best


def _loss(posterior: Posterior, family: Family, noise: np.ndarray) -> Any:
    """Minus the ELBO on this noise. JAX is handed its gradient, which comes from that of the user's AD type."""

    def value_and_slope(parameters: jax.Array) -> tuple[jax.Array, jax.Array]:
        member = family.member(np.asarray(parameters))
        with jax.disable_jit(False):
            values, gradients = posterior.values_and_gradients(member.place(noise))
        return jnp.asarray(-values.mean() - member.log_volume), jnp.asarray(-member.elbo_gradient(noise, gradients))

    loss = jax.custom_vjp(lambda parameters: value_and_slope(parameters)[0])
    loss.defvjp(value_and_slope, lambda slope, weight: (weight * slope,))
    return loss
