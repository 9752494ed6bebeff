"""Stochastic ascent of the ELBO with an optax optimiser, until it gains no more."""

from functools import partial

import jax
import numpy as np
import optax
from jax.typing import ArrayLike

from ppl.inference.optimisation.optimizers import Update, recorded_update, update, with_given_slope
from ppl.inference.variational.family import Member, NormalFamily
from ppl.inference.variational.normal import Posterior, balanced_noise
from ppl.messages.source import warn
from ppl.tracing.recording import Function

_PAIRS, _JUDGING_PAIRS = 8, 128
_WINDOW, _MOST_WINDOWS = 25, 80
_SETTLED, _SPOILT = 0.01, 1.0  # a gain and a loss in the ELBO
DEFAULT_OPTIMIZER = optax.adam(lambda step: 0.03 / (1 + step / 25) ** 0.5)


def ascended(
    posterior: Posterior, generator: np.random.Generator, family: NormalFamily, optimizer: optax.GradientTransformation
) -> Member:
    """Each window of steps is averaged, which removes their jitter, and judged on the same draws as the others."""
    size, parameters = posterior.target.dimension, np.zeros(family.size)
    judging = balanced_noise(generator, _JUDGING_PAIRS, size)
    state, best = optimizer.init(parameters), family.member(parameters)
    highest, step = posterior.elbo(best, judging), _stepper(optimizer, parameters, state)
    for _ in range(_MOST_WINDOWS):
        total = np.zeros(family.size)
        for _ in range(_WINDOW):
            loss = partial(_loss_and_slope, posterior, family, balanced_noise(generator, _PAIRS, size))
            updates, state = step(loss, parameters, state)
            parameters = parameters + np.asarray(updates)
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


def _loss_and_slope(
    posterior: Posterior, family: NormalFamily, noise: np.ndarray, parameters: ArrayLike
) -> tuple[float, np.ndarray]:
    """Minus the ELBO on this noise. Its gradient comes from that of the user's AD type."""
    member = family.member(np.asarray(parameters))
    values, gradients = posterior.values_and_gradients(member.place(noise))
    return -values.mean() - member.log_volume, -member.elbo_gradient(noise, gradients)


def _stepper(optimizer: optax.GradientTransformation, parameters: np.ndarray, state: optax.OptState) -> Function:
    """From the loss and its slope, the parameters and the optimiser's state, to the updates and the next state."""

    def with_line_search(loss_and_slope: Function, parameters: np.ndarray, state: optax.OptState) -> Update:
        value, slope = loss_and_slope(parameters)
        with jax.disable_jit():
            return update(optimizer, parameters, state, value, slope, value_fn=with_given_slope(loss_and_slope))

    if not (recorded := recorded_update(optimizer, parameters, state)):
        return with_line_search
    return lambda loss_and_slope, parameters, state: recorded(parameters, state, *loss_and_slope(parameters))
