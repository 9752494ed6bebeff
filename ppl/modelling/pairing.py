"""Check that a likelihood pairs the rows of its data. JAX forgets a table's index, so this looks at the arguments."""

from typing import Any

import numpy as np

from ppl.contexts.site import Site
from ppl.data.labels import origin_of, require_aligned, row_labels_of
from ppl.errors import DataError
from ppl.modelling.model import Model, data_of

_Named = list[tuple[str, Any]]  # data, each with the name of its argument


def require_rows_line_up(model: Model, sites: list[Site]) -> None:
    outcomes = {id(origin_of(site.value) or site.value) for site in sites if site.kind == "observe"}
    arguments = [(path, data) for path, data in data_of(model) if id(origin_of(data) or data) not in outcomes]
    tables = [(path, data) for path, data in arguments if row_labels_of(data) is not None]
    for site in sites:
        with site._blamed():
            if site.kind == "observe" and not site.conditioned and row_labels_of(site.value) is not None:
                _require_outcome_aligned(site.value, tables)
            elif site.kind == "observe" and not site.conditioned:
                rows = (site.distribution.shape() if site.value is None else site.value.shape)[:1]
                _require_not_shuffled([(path, data) for path, data in tables if data.shape[:1] == rows])
            elif site.kind == "factor":
                _require_not_enlarged(np.shape(site.value), arguments)
                _require_not_shuffled(
                    [(p, data) for p, data in tables if np.shape(site.value)[:1] in ((), (len(data),))]
                )


def _require_outcome_aligned(y: object, tables: _Named) -> None:
    """Refuse a table as long as y that seems to be y's rows, out of step.

    With y indexed 0, 1, 2, a table indexed 2, 1, 0 is refused, and one indexed 7, 8, 9 is taken for another sample.
    One indexed 1, 2, 3 is refused unless some other table has y's own index.
    """
    labels: Any = row_labels_of(y)
    as_long = [(path, data) for path, data in tables if len(data) == len(labels)]
    differing = [(path, data) for path, data in as_long if not labels.equals(row_labels_of(data))]
    for path, data in differing:
        shared = labels.isin(row_labels_of(data))
        if shared.all() or (shared.any() and len(differing) == len(as_long)):
            require_aligned(path, data, "y", y)


def _require_not_shuffled(tables: _Named) -> None:
    """Where no outcome has an index to compare them with, the tables are compared with one another."""
    firsts: dict[int, tuple[str, Any]] = {}
    for path, data in tables:
        first_path, first = firsts.setdefault(len(data), (path, data))
        labels: Any = row_labels_of(data)
        if not labels.equals(row_labels_of(first)) and labels.isin(row_labels_of(first)).all():
            require_aligned(first_path, first, path, data)


def _require_not_enlarged(shape: tuple[int, ...], arguments: _Named) -> None:
    for path, data in arguments if len(shape) == 2 and shape[0] == shape[1] > 1 else ():
        if data.shape == (shape[0], 1):
            raise DataError(
                f"the factor has shape {shape}, as when {path}, of shape {data.shape}, broadcasts against a vector. "
                "Flatten it with .ravel(); if every pair of rows is meant, pass the factor's jnp.sum."
            )
