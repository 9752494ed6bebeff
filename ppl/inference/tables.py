"""The `tables` attribute of a fit, from which prediction matches new data."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ppl.data.labels import columns_of, origin_of
from ppl.density.target import Target
from ppl.modelling.classes import ClassValues
from ppl.modelling.fingerprints import Fingerprint, fingerprints_in
from ppl.modelling.model import data_of

# No argument has such a name.
_MADE, LEARNT, _FINGERPRINTS = "made in the model", "learnt by the model", "fingerprints of the data"
CLASSES = "values of the classes"


@dataclass(frozen=True)
class FittedTables:
    columns: dict[str, list[Any]]  # by argument, as `describe_columns` gives them
    made_categories: dict[str, list[str]]
    learnt: list[Any] | None
    fingerprints: dict[str, list[Fingerprint]] | None  # by argument; None in a fit that does not record them
    classes: ClassValues

    @staticmethod
    def read(attributes: Mapping[Any, Any]) -> "FittedTables":
        columns = json.loads(attributes.get("tables", "{}"))
        made, learnt, stored = columns.pop(_MADE, {}), columns.pop(LEARNT, None), columns.pop(_FINGERPRINTS, None)
        fingerprints = stored and {path: [Fingerprint(*one) for one in each] for path, each in stored.items()}
        classes = columns.pop(CLASSES, {})
        return FittedTables(columns, made, learnt, fingerprints, classes)


def describe_tables(target: Target) -> str:
    """JSON, kept with a fit: each table's columns and their checksums, and the categories that the model made."""
    tables: dict[str, Any] = {path: describe_columns(data) for path, data in data_of(target.model) if origin_of(data)}
    if target.model._learnt is None:
        tables[_FINGERPRINTS] = fingerprints_in(target.model)
    else:
        tables[LEARNT] = target.model._learnt
    return json.dumps({**tables, _MADE: target.layout.made_categories, CLASSES: target.layout.classes})


def describe_columns(table: Any) -> list[Any]:
    """[name, categories or None] for each column, all as text."""
    return [[str(c.name), c.categories and [str(label) for label in c.categories]] for c in columns_of(table)]
