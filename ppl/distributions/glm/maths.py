"""Apply a family's formula to many rows, in JAX."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ppl.data.array import Array
from ppl.design.design import WEIGHT
from ppl.design.resident import Resident
from ppl.distributions.glm.formula import Formula, evaluate, over_rows, over_vector_rows
from ppl.distributions.weights import weighted_sum
from ppl.tracing.padding import SHORTEST

LARGE_COUNT = 10_000  # the plain forms lose about count * 1e-15 per row

Arrays = dict[str, Any]


def row_terms(formula: Formula, eta: jax.Array, arguments: Arrays) -> jax.Array:
    if eta.ndim == 1:
        return evaluate(over_rows(formula.row), arguments | {"eta": eta})
    shape = jnp.broadcast_shapes(jnp.shape(arguments["y"]), eta.shape[:1])
    flat = {
        "y": jnp.broadcast_to(arguments["y"], shape).ravel(),
        "eta": jnp.broadcast_to(eta, (*shape, eta.shape[1])).reshape(-1, eta.shape[1]),
    }
    return evaluate(over_vector_rows(formula.row), flat).reshape(shape)


def base_total(formula: Formula, arguments: Arrays, tables: Arrays, by_count: dict[str, Resident] | None) -> jax.Array:
    """`by_count` holds the data where rows differ only in y, a count, so that each distinct count is done once."""
    y, weights = arguments["y"], arguments.get(WEIGHT)
    if by_count and (weights is None or WEIGHT in by_count):
        y, weights = by_count["y"].recent(WEIGHT in by_count and by_count[WEIGHT].serial, lambda: _distinct(y, weights))
    terms = evaluate(formula.base, formula.base_arguments(arguments | {"y": y} | looked_up(tables, y)))
    if terms.ndim == 0:
        return terms * (len(y) if weights is None else weights.sum())
    return weighted_sum(terms, weights)


def looked_up(tables: Arrays, y: ArrayLike) -> Arrays:
    """Each table's entry for each row's class."""
    return {name: jnp.take(table, jnp.asarray(y, int), mode="clip") for name, table in tables.items()}


def scalar_if_single(value: Array) -> Array:
    return value.reshape(()) if value.shape == (1,) else value


def _distinct(counts: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    values, codes = (
        (None, counts.astype(int)) if counts.max() <= LARGE_COUNT else np.unique(counts, return_inverse=True)
    )
    totals = np.bincount(codes, weights).astype(float)
    kept = np.flatnonzero(totals)
    # With a few repeats of no weight, so that data with few distinct counts compile as the others do.
    kept, weights = np.resize(kept, len(kept) + SHORTEST), np.pad(totals[kept], (0, SHORTEST))
    return kept.astype(float) if values is None else values[kept], weights
