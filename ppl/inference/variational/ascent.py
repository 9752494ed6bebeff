"""Stochastic ascent of the ELBO with an optax optimiser, until it gains no more."""

from functools import partial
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
DEFAULT_OPTIMIZER = optax.adam(lambda step: 0.03 / (1 + step / 25) ** 0.5)


def ascended(posterior: Posterior, generator: np.random.Generator, family: Family, optimizer: Any) -> Member:
    """Each window of steps is averaged, which removes their jitter, and judged on the same draws as the others."""
    size, parameters = posterior.target.dimension, np.zeros(family.size)
    judging = balanced_noise(generator, _JUDGING_PAIRS, size)
    state, best = optimizer.init(parameters), family.member(parameters)
    highest = posterior.elbo(best, judging)
    for _ in range(_MOST_WINDOWS):
        total = np.zeros(family.size)
        for _ in range(_WINDOW):
            loss = partial(_loss_and_slope, posterior, family, balanced_noise(generator, _PAIRS, size))
            parameters, state = _step(optimizer, loss, parameters, state)
            total += parameters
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


def _loss_and_slope(posterior: Posterior, family: Family, noise: np.ndarray, parameters: Any) -> tuple[Any, Any]:
    """Minus the ELBO on this noise. Its gradient comes from that of the user's AD type."""
    member = family.member(np.asarray(parameters))
    values, gradients = posterior.values_and_gradients(member.place(noise))
    return -values.mean() - member.log_volume, -member.elbo_gradient(noise, gradients)


def _step(optimizer: Any, loss_and_slope: Any, parameters: np.ndarray, state: Any) -> tuple[np.ndarray, Any]:
    value, slope = loss_and_slope(parameters)
    try:
        updates, state = _compiled_update(optimizer, slope, state, parameters, value)
    except TypeError:  # a line search asks for the loss, which runs on the host and so cannot be compiled
        with jax.disable_jit():
            updates, state = _update(optimizer, slope, state, parameters, value, value_fn=_for_jax(loss_and_slope))
    return parameters + np.asarray(updates), state


def _update(optimizer: Any, slope: Any, state: Any, parameters: Any, value: Any, **extras: Any) -> tuple[Any, Any]:
    return optax.with_extra_args_support(optimizer).update(slope, state, parameters, value=value, grad=slope, **extras)


_compiled_update = jax.jit(_update, static_argnames="optimizer")


def _for_jax(loss_and_slope: Any) -> Any:
    """The loss as a function that JAX can differentiate, by being handed the slope."""

    def forward(parameters: jax.Array) -> tuple[jax.Array, jax.Array]:
        with jax.disable_jit(False):
            value, slope = loss_and_slope(parameters)
        return jnp.asarray(value), jnp.asarray(slope)

    loss = jax.custom_vjp(lambda parameters: forward(parameters)[0])
    loss.defvjp(forward, lambda slope, weight: (weight * slope,))
    return loss
