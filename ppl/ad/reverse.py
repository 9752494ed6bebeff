"""Reverse mode."""

from dataclasses import dataclass

import jax

from ppl.ad.base import ADType, Scalar
from ppl.contexts.base import REVERSE


@dataclass(frozen=True)
class AutoReverse(ADType):
    """One backward pass gives the whole gradient. The right choice for most models."""

    compile: bool = True
    mode = REVERSE

    def value_and_gradient(self, f: Scalar, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.value_and_grad(f)(x)
