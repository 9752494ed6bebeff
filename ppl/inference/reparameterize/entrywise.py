"""Changes of coordinates that move each entry of a site by itself. A setting of 0 leaves an entry where it is."""

from dataclasses import dataclass
from types import ModuleType

import jax.numpy as jnp
import numpy as np

from ppl.data.array import Array, SameArray

_SHARPNESS = 4  # the factor by which a scale's tail is shortened


@dataclass(frozen=True)
class Angle:
    """A circular site, turned so that the cut in its circle lies opposite a chosen centre."""

    place: slice
    part: slice  # of the reparameterization: the centres

    @staticmethod
    def of(x: Array, xp: ModuleType = np) -> Array:
        return np.pi * xp.tanh(x / 2)  # NumPyro's map onto (-pi, pi)

    @staticmethod
    def turned(x: SameArray, by: Array, xp: ModuleType = np) -> SameArray:
        angle = (Angle.of(x, xp) + by + np.pi) % (2 * np.pi) - np.pi
        return xp.where(by == 0, x, 2 * xp.arctanh(xp.clip(angle / np.pi, -1 + 1e-15, 1 - 1e-15)))


@dataclass(frozen=True)
class Straightening:
    """A positive site. An entry that may be near zero has a long tail in its logarithm x, and a wall opposite.

    So exp(x) = knee sinh(softplus(4 z) / 4), which is linear in z around the knee and logarithmic far above it.
    """

    place: slice
    part: slice  # of the reparameterization: the knees

    @staticmethod
    def placed(z: Array, knee: Array) -> tuple[Array, Array]:
        """x, and the log of its slope in z."""
        t = jnp.logaddexp(0, _SHARPNESS * (used := jnp.where(knee > 0, z, 0.0))) / _SHARPNESS
        share = -jnp.expm1(-2 * t) / 2  # sinh(t) / exp(t)
        x = t + jnp.log(share) + jnp.log(jnp.where(knee > 0, knee, 1.0))
        stretch = _SHARPNESS * (used - t) + jnp.log1p(-share) - jnp.log(share)
        return jnp.where(knee > 0, x, z), jnp.where(knee > 0, stretch, 0.0)

    @staticmethod
    def located(x: np.ndarray, knee: np.ndarray) -> np.ndarray:
        z, t = x.copy(), np.arcsinh(np.exp(x[knee > 0]) / knee[knee > 0])
        z[knee > 0] = t + np.log(-np.expm1(-_SHARPNESS * t)) / _SHARPNESS
        return z
