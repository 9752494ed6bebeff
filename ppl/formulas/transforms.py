"""The functions that a formula may call. One with a `_state` keeps there what it learns from the fitted data."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from formulaic.utils.stateful_transforms import stateful_transform

from ppl.errors import DataError
from ppl.formulas.columns import as_factor, with_levels
from ppl.formulas.splines import spline, tensor
from ppl.messages.wording import listing

AS_FACTOR = "_labels"  # stands around a column of labels, for which the user need not write C()
AS_NUMBER = "_number"  # stands around what is in arithmetic or given to a function of a number
_TIMES = ("datetime64", "datetime", "date", "timedelta64", "timedelta", "period")


class Levels(NamedTuple):
    """A factor's values."""

    codes: np.ndarray
    names: list[Any]
    contrasts: Contrasts


@stateful_transform
def categorical(values: object, contrasts: object = None, levels: Any = None, _state: Any = None) -> Levels:
    factor, is_told = as_factor(values), levels is not None or "levels" in _state
    if missing := np.count_nonzero(factor.codes < 0):
        raise DataError(f"has no level in {missing:,} rows.")
    known = _state.setdefault("levels", factor.categories.tolist() if levels is None else list(levels))
    if len(known) < 2:
        raise DataError(f"has only one level, {listing(map(repr, known))}. Take it out of the formula.")
    factor = with_levels(factor, known) if is_told else factor
    if unseen := (names := factor.categories.tolist())[len(known) :]:
        raise DataError(
            f"has {listing(map(repr, unseen))}, which is not among its levels: {listing(map(repr, known))}. "
            "Only a group, as in (1 | g), can have new levels."
        )
    contrasts = TreatmentContrasts if contrasts is None else contrasts
    contrasts = contrasts() if isinstance(contrasts, type) else contrasts
    contrasts = contrasts if isinstance(contrasts, Contrasts) else CustomContrasts(contrasts)
    return Levels(factor.codes, names, contrasts)


def is_boolean(values: object) -> bool:
    return hasattr(values, "dtype") and values.dtype.kind == "b"


def counted(values: Any) -> Any:
    """NumPy would take True + True for True."""
    return values.astype(float) if is_boolean(values) else values


def logarithm(values: Any, base: Any = None) -> np.ndarray | pd.Series:
    """R's. NumPy's would take the base for a place to write to."""
    return np.log(values) if base is None else np.log(values) / np.log(counted(base))


def not_times(values: Any) -> Any:
    """As floats they would count ticks, whose length differs from one frame to the next."""
    if hasattr(values, "dtype") and pd.api.types.infer_dtype(np.asarray(values).ravel()[:1]) in _TIMES:
        raise DataError("holds times. Make it a number, as (t - start) / pd.Timedelta(days=1), or use C().")
    return values


def _refusing_times(transform: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(transform)
    def checked(values: object, *others: object, **options: object) -> Any:
        return transform(not_times(values), *map(not_times, others), **options)

    return checked


FUNCTIONS = {name: f for name, f in TRANSFORMS.items() if name not in ("Q", "lag", "hashed")} | {
    "C": categorical,
    AS_FACTOR: categorical,
    AS_NUMBER: counted,
    "s": spline,
    "te": tensor,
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
    for name in ("s", "te", "bs", "cc", "cr", "cs", "poly", "center", "scale", "standardize")
}
