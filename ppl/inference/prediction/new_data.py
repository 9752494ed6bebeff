"""Match new tables to those that a model was fitted on: columns by name, categories by label."""

import json
from typing import Any

import numpy as np

from ppl.data.array import Absence, Column, Data, fields_of
from ppl.data.categories import recoded
from ppl.data.snapshot import snapshot
from ppl.inference.tables import _describe
from ppl.modelling.model import Model, data_of, with_data


def matched(model: Model, description: str) -> Model:
    """A column that the new data lack is marked absent, and is an error only if the model reads it."""
    fitted = json.loads(description)

    def match(path: str, data: Data) -> Data:
        if path not in fitted or data.fields is None or fitted[path] == _describe(data):
            return data
        if not data.is_frame:
            values, column = _recoded(path, data, fitted[path][0][1])
            return Data.of(values, (column,), data.row_labels).frozen()
        positions = {str(name): j for j, name in enumerate(data.names)}
        matrix, fields = np.full((len(data), len(fitted[path])), np.nan), []
        for j, (name, categories) in enumerate(fitted[path]):
            column = Column(name, absent=Absence())
            if name in positions:
                values, column = _recoded(f"column {name!r} of {path}", data._column(positions[name]), categories)
                matrix[:, j] = np.nan if column.text is not None else values
            fields.append(column)
        return Data.of(matrix, tuple(fields), data.row_labels).frozen()

    return with_data(model, match)


def require_absences_unused(model: Model, outcomes: list[Any]) -> None:
    """NaN shows most uses of a column that the new data lack. The others are harmless only in making an outcome."""
    harmless = {column.absent for outcome in outcomes for column in fields_of(outcome)}
    for path, data in data_of(model):
        for column in fields_of(data):
            if column.absent and column.absent.hidden and column.absent not in harmless:
                column.require_numeric(path)


def _recoded(name: str, series: Data, categories: list[str] | None) -> tuple[np.ndarray, Column]:
    assert series.fields is not None
    column, entries = series.fields[0], series.to_pandas()
    if categories is None or entries.isna().all():
        return np.asarray(series), column
    matched_series = snapshot(recoded(name, entries, categories))
    return np.asarray(matched_series), matched_series.fields[0]
