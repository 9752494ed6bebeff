"""Forward mode."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from ppl.ad.base import ADType, Scalar
from ppl.contexts.base import FORWARD
from ppl.messages.options import require_count


@dataclass(frozen=True)
class AutoForward(ADType):
    """Forward-mode differentiation: a pass for each parameter. For few parameters, or a `jax.lax.while_loop`.

    Args:
        chunk_size: How many parameters share a pass; all, by default. Memory grows with it.
        compile: True records the model once and replays it. False runs its Python at every evaluation, which is slow
            but allows an `if` or `while` on a parameter.
    """

    chunk_size: int | None = None
    compile: bool = True
    mode = FORWARD

    def __post_init__(self) -> None:
        if self.chunk_size is not None:
            require_count("chunk_size", self.chunk_size)

    def value_and_gradient(self, f: Scalar, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        width = min(self.chunk_size or x.size, x.size)

        def chunk(start: jax.Array) -> tuple[jax.Array, jax.Array]:
            tangents = jax.nn.one_hot(start + jnp.arange(width), x.size, dtype=x.dtype)
            return jax.vmap(lambda tangent: jax.jvp(f, (x,), (tangent,)), out_axes=(None, 0))(tangents)

        starts = jnp.arange(0, x.size, width)
        if self.compile and len(starts) > 1:
            values, slopes = jax.lax.map(chunk, starts)
        else:
            values, slopes = map(jnp.stack, zip(*map(chunk, starts), strict=True))
        return values[0], slopes.ravel()[: x.size]
