"""Checks on a GLM's arguments."""

import jax.numpy as jnp
from jax.typing import ArrayLike
from numpyro.distributions import constraints

from ppl.data.array import Array
from ppl.data.checks import require_finite, require_numeric
from ppl.data.labels import require_aligned
from ppl.data.table import DummiesTable
from ppl.design.resident import Resident
from ppl.errors import DataError
from ppl.tracing.constants import is_constant, is_dry_run

Constrained = tuple[str, Array, constraints.Constraint]  # an argument's name, value and constraint


def require_matrix(x: Array) -> None:
    require_numeric("x", x, as_predictors=True)
    if x.ndim != 2:
        raise DataError(f"x has shape {x.shape}, but must be (rows, columns). For one predictor use x[:, None].")


def require_one_per_column(beta: Array, x: Array) -> None:
    if beta.shape != x.shape[1:]:
        raise DataError(f"beta has shape {beta.shape}, but x has {x.shape[1]} columns. Use shape=x.shape[1].")


def require_one_per_row(name: str, value: Array, x: Array) -> None:
    rows = x.shape[0]
    if value.shape not in ((), (rows,)):
        fix = "Flatten it with .ravel()." if value.size == rows else "Give one value per row."
        raise DataError(f"{name} has shape {value.shape}, but x has {rows} rows, so it needs shape ({rows},). {fix}")
    require_aligned("x", x, name, value)


def finite_resident(x: Array) -> Resident | None:
    """The resident copy of x, which is searched for NaN only once. None if x depends on parameters."""
    if not is_constant(x):
        return None
    resident = Resident.of(x)
    resident.derived(
        "finite", lambda: require_finite("x", x.select_dtypes(float) if isinstance(x, DummiesTable) else x)
    )
    return resident


def parameters_in_range(arguments: list[Constrained]) -> ArrayLike:
    valid: ArrayLike = True
    for _, value, constraint in arguments:
        if not (is_constant(value) or is_dry_run()):
            valid &= jnp.all(jnp.isfinite(value) & (constraint is constraints.real or constraint(value)))
    return valid
