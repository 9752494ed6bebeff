"""The `tables` attribute of a fit, from which prediction matches new data."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ppl.data.labels import columns_of, origin_of
from ppl.density.target import Target
from ppl.modelling.model import data_of

_MADE, _LEARNT = "made in the model", "learnt by the model"  # no argument has such a name


@dataclass(frozen=True)
class FittedTables:
    columns: dict[str, list[Any]]  # by argument, as `describe_columns` gives them
    made_categories: dict[str, list[str]]
    learnt: list[Any] | None

    @staticmethod
    def read(attributes: Mapping[Any, Any]) -> "FittedTables":
        columns = json.loads(attributes.get("tables", "{}"))
        return FittedTables(made_categories=columns.pop(_MADE, {}), learnt=columns.pop(_LEARNT, None), columns=columns)


def describe_tables(target: Target) -> str:
    """JSON, kept with a fit: the columns of each table, and the categories that the model itself made."""
    tables = {path: describe_columns(data) for path, data in data_of(target.model) if origin_of(data)}
    learnt = {} if target.model._learnt is None else {_LEARNT: target.model._learnt}
    return json.dumps({**tables, _MADE: target.layout.made_categories, **learnt})


def describe_columns(table: Any) -> list[Any]:
    """[name, categories or None] for each column, all as text."""
    return [[str(c.name), c.categories and [str(label) for label in c.categories]] for c in columns_of(table)]
