"""Match new tables to those that a model was fitted on: columns by name, categories by label."""

import math
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppl.data.categories import recoded
from ppl.data.labels import Absence, columns_of, origin_of
from ppl.data.table import Table, array_in, table_of
from ppl.errors import DataError, ModelError
from ppl.inference.tables import FittedTables, describe_columns
from ppl.messages.source import warn
from ppl.messages.wording import listing
from ppl.modelling.model import Model, data_of, with_data
from ppl.modelling.variables import IMPUTED_FROM, Variable


def matched(model: Model, fitted: FittedTables, may_grow: bool) -> Model:
    """A column that the new data lack is marked absent, and is an error only if the model reads it."""
    require_same_formula(model, fitted)
    # A formula's new levels matter only to its effects, which may be fixed. Those that are not get checked by site.
    may_grow = may_grow or model._learnt is not None

    def match(path: str, data: Any) -> Any:
        origin, columns = origin_of(data), fitted.columns.get(path)
        if not origin or columns is None or columns == describe_columns(data):
            return data
        if data.ndim == 1:
            table = table_of(_recoded(path, origin.pandas, columns[0][1], may_grow), origin.indexed)
        else:
            frame, absent = _in_fitted_order(path, origin.pandas, columns, may_grow)
            table = table_of(frame, origin.indexed, absent)
        return table if isinstance(data, Table) else array_in(table)

    return with_data(model, match)


def require_same_formula(model: Model, tables: FittedTables) -> None:
    """The first entry of what a formula has learnt says in words what is modelled."""
    if (fitted := tables.learnt) is None or (learnt := model._learnt) is None:
        return
    if fitted[0] != learnt[0]:
        raise ModelError(f"The fit is of {fitted[0]}, but this model is of {learnt[0]}. Use this model's own fit.")
    if not _is_same(fitted, learnt):
        raise DataError(
            "This model has other terms than the fitted one, or has learnt other levels, scales or knots from its "
            "data, so the fit's coefficients do not apply. Make it from the fitted model, with model.with_data(new)."
        )


def _is_same(one: Any, other: Any) -> bool:
    """Of nested lists. The same rows in another order round differently."""
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_is_same, one, other))
    are_numbers = isinstance(one, float) and isinstance(other, float)
    return math.isclose(one, other, rel_tol=1e-8, abs_tol=1e-10) if are_numbers else one == other


def require_absences_unused(model: Model, outcomes: list[Any]) -> None:
    """NaN shows most uses of a column that the new data lack. The others are harmless only in making an outcome."""
    harmless = {column.absent for outcome in outcomes for column in columns_of(outcome)}
    for path, data in data_of(model):
        for column in columns_of(data):
            if column.absent and column.absent.hidden and column.absent not in harmless:
                column.require_numeric(path)


def _in_fitted_order(
    path: str, frame: pd.DataFrame, columns: list[Any], may_grow: bool
) -> tuple[pd.DataFrame, dict[Any, Absence]]:
    given, wanted = [str(name) for name in frame.columns], [name for name, _ in columns]
    counts = Counter(given) | Counter(wanted)
    repeated = [name for name in wanted if counts[name] > 1]
    if repeated and given != wanted:
        raise DataError(
            f"{path} has more than one column called {repeated[0]!r}, here or in the fit, so its columns cannot be "
            f"matched by name. Rename them, or pass exactly the fitted columns in their order: {wanted}."
        )
    positions, parts, absent = {name: j for j, name in enumerate(given)}, [], {}
    for j, (name, categories) in enumerate(columns):
        if name in positions:
            column = frame.iloc[:, j if repeated else positions[name]]
            parts.append(_recoded(f"column {name!r} of {path}", column, categories, may_grow))
        else:
            parts.append(pd.Series(np.nan, frame.index, name=name))
            absent[name] = Absence()
    arrays = {j: part.array for j, part in enumerate(parts)}
    return pd.DataFrame(arrays, frame.index).set_axis([part.name for part in parts], axis=1), absent


def _recoded(name: str, series: pd.Series, categories: list[str] | None, may_grow: bool) -> pd.Series:
    return series if categories is None or series.isna().all() else recoded(name, series, categories, may_grow)


def warn_of_unused(posterior: xr.Dataset, variables: dict[str, Variable]) -> None:
    parameters = [
        name
        for name, array in posterior.data_vars.items()
        if array.attrs.get("kind") != "deterministic" and IMPUTED_FROM not in array.attrs
    ]
    if unused := [name for name in parameters if name not in variables]:
        warn(
            f"The fit has {listing(map(repr, unused))}, which this model neither assumes nor fixes, so it may be "
            "another model's fit. If they are left out on purpose, pass fit.posterior without them.",
            UserWarning,
        )
