"""Columns of x that are stored as they are."""

from dataclasses import dataclass
from typing import Any

import jax

from ppl.data.sparse import picked
from ppl.design.resident import Resident


@dataclass(frozen=True, eq=False)
class Dense:
    """Its part of a kernel is the kernel's main loop."""

    matrix: Resident | None  # None where x depends on parameters
    count: int
    columns: Any = None  # which of x's columns; None for all

    def coefficients(self, beta: jax.Array) -> jax.Array:
        return beta if self.columns is None else picked(beta, self.columns)
