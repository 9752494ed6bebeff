"""Reverse mode."""

from dataclasses import dataclass

import jax

from ppl.ad.base import ADType, Scalar
from ppl.contexts.base import REVERSE


@dataclass(frozen=True)
class AutoReverse(ADType):
    """Reverse-mode differentiation, the default: one backward pass gives the gradient in any number of parameters.

    Args:
        compile: True records the model once and replays it. False runs its Python at every evaluation, which is slow
            but allows an `if` or `while` on a parameter.
    """

    compile: bool = True
    mode = REVERSE

    def value_and_gradient(self, f: Scalar, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.value_and_grad(f)(x)
