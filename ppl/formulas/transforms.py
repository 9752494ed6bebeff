"""The functions that a formula may call. One with a `_state` keeps there what it learns from the fitted data."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from formulaic.utils.stateful_transforms import stateful_transform
from scipy.interpolate import BSpline

from ppl.errors import DataError, ModelError
from ppl.formulas.columns import as_factor, with_levels
from ppl.messages.wording import listing

AS_FACTOR = "_labels"  # stands around a column of labels, for which the user need not write C()
AS_NUMBER = "_number"  # stands around what is in arithmetic or given to a function of a number
_BLOCK = 1 << 16  # rows
_TIMES = ("datetime64", "datetime", "date", "timedelta64", "timedelta", "period")


class Levels(NamedTuple):
    """A factor's values."""

    codes: np.ndarray
    names: list[Any]
    contrasts: Contrasts


@stateful_transform
def categorical(values: Any, contrasts: Any = None, levels: Any = None, _state: Any = None) -> Levels:
    factor = as_factor(values)
    if missing := factor.isna().sum():
        raise DataError(f"has no level in {missing:,} rows.")
    known = _state.setdefault("levels", factor.cat.categories.tolist() if levels is None else list(levels))
    if len(known) < 2:
        raise DataError(f"has only one level, {listing(map(repr, known))}. Take it out of the formula.")
    factor = with_levels(factor, known)
    if unseen := factor.cat.categories[len(known) :].tolist():
        raise DataError(
            f"has {listing(map(repr, unseen))}, which is not among its levels: {listing(map(repr, known))}. "
            "Only a group, as in (1 | g), can have new levels."
        )
    contrasts = TreatmentContrasts if contrasts is None else contrasts
    contrasts = contrasts() if isinstance(contrasts, type) else contrasts
    contrasts = contrasts if isinstance(contrasts, Contrasts) else CustomContrasts(contrasts)
    return Levels(factor.cat.codes.to_numpy(), list(factor.cat.categories), contrasts)


@stateful_transform
def smooth(values: Any, *others: Any, k: int = 10, by: Any = None, _state: Any = None) -> dict[int, np.ndarray]:
    """A P-spline: x itself, then k - 2 curves whose coefficients are independent under a penalty on second differences.

    Beyond the fitted range each curve goes on in a straight line.
    """
    if others or by is not None:
        raise ModelError("may have only one column, and k=. For a surface or a curve by group, cross bs() terms.")
    x = np.asarray(values, float)
    if not np.isfinite(x).all():
        raise DataError("is given a value that is not finite.")
    if not _state:
        _state.update(_penalised_basis(x, k))
    spline = BSpline(_state["knots"], _state["curves"], 3)
    inside = np.clip(x, _state["knots"][3], _state["knots"][-4])
    curves, is_beyond = spline(inside), x != inside
    curves[is_beyond] += (x - inside)[is_beyond, None] * spline(inside[is_beyond], 1)
    return dict(enumerate([x, *curves.T]))


def _penalised_basis(x: np.ndarray, k: int) -> dict[str, np.ndarray]:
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


def is_boolean(values: Any) -> bool:
    return hasattr(values, "dtype") and values.dtype.kind == "b"


def counted(values: Any) -> Any:
    """NumPy would take True + True for True."""
    return values.astype(float) if is_boolean(values) else values


def logarithm(values: Any, base: Any = None) -> Any:
    """R's. NumPy's would take the base for a place to write to."""
    return np.log(values) if base is None else np.log(values) / np.log(counted(base))


def not_times(values: Any) -> Any:
    """As floats they would count ticks, whose length differs from one frame to the next."""
    if hasattr(values, "dtype") and pd.api.types.infer_dtype(np.asarray(values).ravel()[:1]) in _TIMES:
        raise DataError("holds times. Make it a number, as (t - start) / pd.Timedelta(days=1), or use C().")
    return values


def _refusing_times(transform: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(transform)
    def checked(values: Any, *others: Any, **options: Any) -> Any:
        return transform(not_times(values), *others, **options)

    return checked


FUNCTIONS = {name: f for name, f in TRANSFORMS.items() if name not in ("Q", "lag", "hashed")} | {
    "C": categorical,
    AS_FACTOR: categorical,
    AS_NUMBER: counted,
    "s": smooth,
    "offset": TRANSFORMS["I"],
    "exp10": lambda x: 10.0**x,  # formulaic's gives x**10
    "log": logarithm,
    "sqrt": np.sqrt,
    "log1p": np.log1p,
    "abs": lambda x: np.abs(counted(x)),
    "sin": np.sin,
    "cos": np.cos,
}
FUNCTIONS |= {
    name: _refusing_times(FUNCTIONS[name])
    for name in ("s", "bs", "cc", "cr", "cs", "poly", "center", "scale", "standardize")
}
