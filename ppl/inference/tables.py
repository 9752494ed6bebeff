"""The `tables` attribute of a fit, from which prediction matches new data."""

import json
from typing import Any

from ppl.data.array import Data
from ppl.density.target import Target
from ppl.modelling.model import data_of

_MADE = "made in the model"  # no argument has such a name


def describe_tables(target: Target) -> str:
    """JSON, kept with a fit: for each table, its [name, categories or null] pairs; and the model's own categories."""
    tables = {path: _describe(data) for path, data in data_of(target.model) if data.fields is not None}
    return json.dumps({**tables, _MADE: target.layout.made_categories})


def made_categories(description: str) -> dict[str, list[str]]:
    return json.loads(description).get(_MADE, {})


def _describe(data: Data) -> list[Any]:
    return [[str(c.name), c.categories and [str(label) for label in c.categories]] for c in data.fields or ()]
