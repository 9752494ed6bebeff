"""The P-splines that `s()` and `te()` are made of: cubic B-splines with a penalty on second differences."""

from typing import NamedTuple

import numpy as np
from formulaic.utils.stateful_transforms import stateful_transform
from numpy.typing import ArrayLike
from scipy.interpolate import BSpline

from ppl.errors import DataError, ModelError

_BLOCK = 1 << 16  # rows
_MOST_COLUMNS = 1000  # of a surface, whose cross-products are a dense matrix

State = dict[str, np.ndarray]


class Margins(NamedTuple):
    """For each of a smooth's columns: its values, and k - 2 curves whose coefficients are independent."""

    values: list[np.ndarray]
    curves: list[np.ndarray]


@stateful_transform
def spline(values: ArrayLike, *others: object, k: int = 10, by: object = None, _state: State) -> Margins:
    """A term's `by` has been taken off before it gets here."""
    if others:
        raise ModelError("may have only one column. For a surface, write te(x, z); for a curve by group, s(x, by=g).")
    return _margins([values], [k], [_state])


@stateful_transform
def tensor(*columns: ArrayLike, k: int | list[int] = 5, by: object = None, _state: dict[int, State]) -> Margins:
    if not 2 <= len(columns) <= 3:
        raise ModelError("needs two columns or three, as in te(x, z, k=5). For one, write s(x).")
    sizes = list(k) if isinstance(k, list | tuple) else [k] * len(columns)
    if len(sizes) != len(columns):
        raise ModelError(f"has k={k!r}, which must be one number, or a list with one for each column.")
    if all(isinstance(size, int) for size in sizes) and (count := np.prod(sizes, dtype=float)) > _MOST_COLUMNS:
        raise ModelError(f"has {count:,.0f} coefficients, but the limit is {_MOST_COLUMNS:,}. Give a smaller k.")
    return _margins(list(columns), sizes, [_state.setdefault(j, {}) for j in range(len(columns))])


def _margins(columns: list[ArrayLike], sizes: list[int], states: list[State]) -> Margins:
    if any(getattr(column, "dtype", None) == "category" for column in columns):
        raise DataError("is given labels, but needs numbers. For a curve in each level of a factor, write s(x, by=g).")
    values = [np.asarray(column, float) for column in columns]
    return Margins(values, list(map(_curves, values, sizes, states)))


def _curves(x: np.ndarray, k: int, state: State) -> np.ndarray:
    """Beyond the fitted range each goes on in a straight line."""
    if x.ndim != 1:
        raise ModelError("takes single columns of the data. Give its size as k=.")
    if not np.isfinite(x).all():
        raise DataError("is given a value that is not finite.")
    if not state:
        state.update(_penalised_basis(x, k))
    spline = BSpline(state["knots"], state["curves"], 3)
    inside = np.clip(x, state["knots"][3], state["knots"][-4])
    curves, is_beyond = spline(inside), x != inside
    curves[is_beyond] += (x - inside)[is_beyond, None] * spline(inside[is_beyond], 1)
    return curves


def _penalised_basis(x: np.ndarray, k: int) -> State:
    """The curves are orthogonal in the data, to each other and to a line, and their squares sum to 1 on average."""
    if not isinstance(k, int) or not 4 <= k <= 100:
        raise ModelError(f"has k={k!r}, which must be a whole number from 4 to 100.")
    if (distinct := len(np.unique(x))) < k:
        raise DataError(f"has {distinct} distinct values, too few for k={k}. Give a smaller k, or use C().")
    knots = np.interp(np.arange(-3, k + 1), [-3, k], x.min() + np.ptp(x) * np.array([-3, k]) / (k - 3))
    blocks = np.split(np.clip(x, knots[3], knots[-4]), range(_BLOCK, len(x), _BLOCK))
    bases = (BSpline.design_matrix(block, knots, 3) for block in blocks)
    gram = np.sum([(basis.T @ basis).toarray() for basis in bases], axis=0) / len(x)
    lines, curves = np.vander(np.arange(k), 2), np.linalg.pinv(np.diff(np.eye(k), 2, axis=0))
    curves -= lines @ np.linalg.solve(lines.T @ gram @ lines, lines.T @ gram @ curves)
    sizes, turn = np.linalg.eigh(curves.T @ gram @ curves)
    curves = curves @ turn[:, ::-1] / np.sqrt(sizes.sum())
    return {"knots": knots, "curves": curves * np.where(curves[0] < 0, -1, 1)}
