"""Checks on data that name the argument, the place and the value."""

from typing import Any

import numpy as np
from numpyro.distributions import constraints

from ppl.data.labels import columns_of, row_labels_of
from ppl.data.sparse import SparseData
from ppl.errors import DataError
from ppl.messages.wording import row_number

_BLOCK = 1 << 20  # entries checked at a time, so that no temporary is as large as x


def require_numeric(name: str, value: Any, as_predictors: bool = False) -> None:
    for column in columns_of(value):
        column.require_numeric(name, as_predictors)
    if value.dtype.kind not in "biuf":
        raise DataError(
            f"{name} must be a rectangular array of real numbers, but starts {np.ravel(value)[:3].tolist()}. "
            "Encode text with pd.get_dummies for a predictor, or .astype('category') for a class."
        )


def require_finite(name: str, value: object) -> None:
    if isinstance(value, SparseData):
        matrix = value.matrix
        for entry in np.flatnonzero(~np.isfinite(matrix.data))[:1]:
            place = (np.searchsorted(matrix.indptr, entry, "right") - 1, matrix.indices[entry])
            raise _not_finite(name, value, place, matrix.data[entry])
        return
    values = np.atleast_1d(np.asarray(value))
    step = max(1, _BLOCK // max(1, values[:1].size))
    for start in range(0, len(values) if values.dtype.kind == "f" else 0, step):
        finite = np.isfinite(values[start : start + step])
        if not finite.all():
            row, *rest = np.argwhere(~finite)[0]
            at = (start + row, *rest)
            raise _not_finite(name, value, at, values[at])


def _not_finite(name: str, value: Any, place: tuple[int | np.integer, ...], number: float) -> DataError:
    found = "NaN (a missing value)" if np.isnan(number) else f"{number} (infinity)"
    return DataError(f"{name} is {found}{where_is(value, place)}. Drop such rows, or fill them in.")


def innermost(constraint: constraints.Constraint) -> constraints.Constraint:
    """What `.to_event` has wrapped."""
    return innermost(constraint.base_constraint) if isinstance(constraint, constraints.independent) else constraint


def require_within(name: str, value: Any, constraint: constraints.Constraint, advice: str = "") -> None:
    constraint = innermost(constraint)
    satisfied = np.asarray(constraint(np.asarray(value, float)))
    if not satisfied.all():
        place = tuple(np.argwhere(~satisfied)[0])
        found = np.broadcast_to(value, satisfied.shape + np.shape(value)[np.ndim(value) - constraint.event_dim :])
        shown = np.array2string(found[place], threshold=12) if constraint.event_dim else f"{found[place]:.15g}"
        raise DataError(
            f"{name} is {shown}{where_is(value, place)}, but must be {_describe(constraint, place, satisfied.shape)}. "
            + (advice or "Correct the value, or choose a distribution that allows it.")
        )


def where_is(value: Any, place: tuple[int | np.integer, ...]) -> str:
    if np.ndim(value) == 0 or not place:
        return ""
    row = row_number(place[0])
    text, labels, columns = f" at row {row}", row_labels_of(value), columns_of(value)
    if labels is not None and (label := labels[place[0] : place[0] + 1].tolist()[0]) != row:
        text += f" (index {label!r})"
    if len(place) == 2:
        return text + f", column {columns[place[1]].name if columns else int(place[1])!r}"
    if len(place) > 2:
        return text + f", entry {tuple(map(int, place[1:]))}"
    return text + (f" of column {columns[0].name!r}" if columns and columns[0].name is not None else "")


def _describe(constraint: constraints.Constraint, place: tuple[int | np.integer, ...], shape: tuple[int, ...]) -> str:
    if constraint is constraints.boolean:
        return "0 or 1"
    if constraint is constraints.positive:
        return "positive"
    if constraint is constraints.ordered_vector:
        return "in strictly increasing order"
    if constraint is constraints.simplex:
        return "shares, none negative, that add up to 1"
    if isinstance(constraint, constraints.multinomial):
        return f"counts that add up to {np.broadcast_to(constraint.upper_bound, shape)[place]:.15g}"
    low, high = (
        f"{np.broadcast_to(getattr(constraint, bound), shape)[place]:.15g}" if hasattr(constraint, bound) else None
        for bound in ("lower_bound", "upper_bound")
    )
    kind = "a whole number" if constraint.is_discrete else "a number"
    if low and high and not constraint.event_dim:
        return f"{kind} from {low} to {high}"
    if (low or high) and not constraint.event_dim:
        return f"{kind} from {low} up" if low else f"{kind} up to {high}"
    return f"in the set {constraint!r}"
