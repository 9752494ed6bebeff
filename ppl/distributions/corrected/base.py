"""What the corrected distributions share, and how each takes the place of NumPyro's own."""

from copy import copy
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from numpyro.distributions import Distribution

from ppl.data.checks import require_within
from ppl.distributions.bounds import SHAPE, closed, is_shape
from ppl.tracing.constants import is_constant

CORRECTED: dict[type, type] = {}  # by the class of NumPyro's that each stands for


class Corrected(Distribution):
    """A subclass stands for the base class whose name it shares."""

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        for base in cls.__bases__:
            if base.__name__ == cls.__name__ and base.__module__.startswith("numpyro."):
                CORRECTED.setdefault(base, cls)

    def validate_args(self, strict: bool = True) -> None:
        super().validate_args(strict)
        for name, value in self.get_args().items():
            if is_shape(name, self.arg_constraints[name]) and is_constant(value):
                require_within(f"{type(self).__name__}'s {name}", value, SHAPE)

    def _validate_sample(self, value: ArrayLike) -> jax.Array:
        return closed(self.support)(jnp.asarray(value))


def with_corrections(value: Any) -> Any:
    """A distribution or a list of them, with ours for NumPyro's own throughout. Anything else is returned as it is."""
    if isinstance(value, list) and value and isinstance(value[0], Distribution):
        items = list(map(with_corrections, value))
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if not isinstance(value, Distribution):
        return value
    changed = {name: new for name, old in vars(value).items() if (new := with_corrections(old)) is not old}
    if not changed and type(value) not in CORRECTED:
        return value
    copied = copy(value)
    copied.__class__ = CORRECTED.get(type(value), type(value))
    vars(copied).update(changed)
    return copied
