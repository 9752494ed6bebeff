"""Match new tables to those that a model was fitted on: columns by name, categories by label."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.data.array import Column, Data
from ppl.errors import DataError, listing
from ppl.models import Model, data_of, with_data


def describe_tables(model: Model) -> str:
    """JSON, kept with a fit: for each table, its [name, categories or null] pairs."""
    return json.dumps({path: _describe(data) for path, data in data_of(model) if data.fields is not None})


def _describe(data: Data) -> list[Any]:
    return [[str(c.name), c.categories and [str(label) for label in c.categories]] for c in data.fields or ()]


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
            column = Column(name, absent=True)
            if name in positions:
                values, column = _recoded(f"column {name!r} of {path}", data._column(positions[name]), categories)
                matrix[:, j] = np.nan if column.text is not None else values
            fields.append(column)
        return Data.of(matrix, tuple(fields), data.row_labels).frozen()

    return with_data(model, match)


def _recoded(name: str, series: Data, categories: list[str] | None) -> tuple[np.ndarray, Column]:
    assert series.fields is not None
    column, entries = series.fields[0], series.to_pandas()
    if categories is None or entries.isna().all():
        return np.asarray(series), column
    labels = [str(label) for label in entries]
    if unseen := sorted(set(labels) - set(categories)):
        raise DataError(
            f"{name} has {listing(map(repr, unseen))}, which the fitted data lack; they had {listing(categories)}."
        )
    codes = {label: code for code, label in enumerate(categories)}
    originals = {str(label): label for label in column.categories or entries}
    recoded = replace(column, dtype=np.int64, text=None, categories=tuple(originals.get(c, c) for c in categories))
    return np.array([codes[label] for label in labels], np.int64), recoded
