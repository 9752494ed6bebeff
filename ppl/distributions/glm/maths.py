"""Apply a family's formula to many rows, in JAX."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.design.resident import Resident
from ppl.distributions.glm.formula import Formula, evaluate, over_rows, over_vector_rows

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


def base_total(formula: Formula, arguments: Arrays, tables: Arrays, by_count: bool) -> jax.Array:
    """`by_count` says that rows differ only in y, a count in the data, so that each distinct count is done once."""
    y, rows, weights = arguments["y"], len(arguments["y"]), None
    if by_count:
        resident = Resident.of(y)
        y, weights = resident.derived("distinct", lambda: _distinct(resident.values))
    terms = evaluate(formula.base, formula.base_arguments(arguments | {"y": y} | looked_up(tables, y)))
    if terms.ndim == 0:
        return terms * rows
    return jnp.sum(terms if weights is None else terms * weights)


def looked_up(tables: Arrays, y: Any) -> Arrays:
    """Each table's entry for each row's class."""
    return {name: jnp.take(table, jnp.asarray(y, int), mode="clip") for name, table in tables.items()}


def scalar_if_single(value: Any) -> Any:
    return value.reshape(()) if value.shape == (1,) else value


def _distinct(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if counts.max() > LARGE_COUNT:
        values, weights = np.unique(counts, return_counts=True)
        return values, weights.astype(float)
    weights = np.bincount(counts.astype(int))
    return np.flatnonzero(weights).astype(float), weights[weights > 0].astype(float)
