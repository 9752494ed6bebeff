"""What the modes and ADVI share in running an optax optimiser that the user chose."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from ppl.errors import OptionError
from ppl.tracing.recording import Recording

Update = tuple[optax.Updates, optax.OptState]

_ACCUMULATES = "adds up gradients over batches of rows, but here each gradient covers all the rows"
_UNSUITED = {
    optax.LookaheadState: "lookahead, which needs two sets of parameters",
    optax.MultiStepsState: f"MultiSteps, which {_ACCUMULATES}",
    optax.ApplyEvery: f"apply_every, which {_ACCUMULATES}",
}


def checked_optimizer(optimizer: object) -> optax.GradientTransformation:
    """Its state shows each wrapper, however deep in a chain."""
    if not isinstance(optimizer, optax.GradientTransformation | optax.MultiSteps):
        raise OptionError(f"optimizer must be an optax optimiser such as optax.adam(0.03), but is {optimizer!r}.")
    state = jax.eval_shape(optimizer.init, jax.ShapeDtypeStruct((1,), jnp.float64))
    for part in jax.tree.leaves(state, is_leaf=lambda part: type(part) in _UNSUITED):
        if reason := _UNSUITED.get(type(part)):
            raise OptionError(f"optimizer must not use optax's {reason}. Pass the optimiser without it.")
    return optimizer


def update(
    optimizer: optax.GradientTransformation,
    x: ArrayLike,
    state: optax.OptState,
    value: ArrayLike,
    slope: ArrayLike,
    **more: object,
) -> Update:
    """From the loss and its slope at `x`, to the move and the next state."""
    return optax.with_extra_args_support(optimizer).update(slope, state, x, value=value, grad=slope, **more)


def recorded_update(optimizer: optax.GradientTransformation, x: np.ndarray, state: optax.OptState) -> Recording | None:
    """For a loss that runs on the host, and so cannot be compiled. None if a line search asks for it."""
    try:
        return Recording(partial(update, optimizer), x, state, 0.0, x)
    except TypeError:
        return None


def with_given_slope(
    loss_and_slope: Callable[[jax.Array], tuple[ArrayLike, ArrayLike]],
) -> Callable[[jax.Array], jax.Array]:
    """The loss, for a line search that differentiates it. The rule hands over the slope from the user's AD type."""

    def forward(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        with jax.disable_jit(False):
            value, slope = loss_and_slope(x)
        return jnp.asarray(value), jnp.asarray(slope)

    loss = jax.custom_vjp(lambda x: forward(x)[0])
    loss.defvjp(forward, lambda slope, weight: (weight * slope,))
    return loss
