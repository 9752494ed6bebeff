"""What a model states of where to start."""

from collections.abc import Mapping
from typing import NamedTuple

from jax.typing import ArrayLike


class OwnStarts(NamedTuple):
    values: list[Mapping[str, ArrayLike]]  # by site, the most promising first
    is_confirmed: bool = True  # False if the first was found so rarely that a better one may have been missed
