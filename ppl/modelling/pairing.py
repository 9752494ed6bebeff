"""Check that a likelihood pairs the rows of its data. JAX forgets a table's index, so this looks at the arguments."""

import numpy as np

from ppl.contexts.site import Site
from ppl.data.array import Data, require_aligned, row_labels_of
from ppl.errors import DataError
from ppl.modelling.model import Model, data_of


def require_rows_line_up(model: Model, sites: list[Site]) -> None:
    outcomes = {id(site.value) for site in sites if site.kind == "observe"}
    arguments = [(path, data) for path, data in data_of(model) if id(data) not in outcomes]
    tables = [(path, data) for path, data in arguments if data.row_labels is not None]
    for site in sites:
        try:
            if site.kind == "observe" and not site.conditioned:
                _require_outcome_aligned(site.value, tables)
            elif site.kind == "factor":
                _require_not_enlarged(np.shape(site.value), arguments)
                _require_not_shuffled(
                    [(p, data) for p, data in tables if np.shape(site.value)[:1] in ((), data.shape[:1])]
                )
        except DataError as error:
            raise DataError(f"Site {site.name!r}: {error}\n  {site.source}") from None


def _require_outcome_aligned(y: Data, tables: list[tuple[str, Data]]) -> None:
    if (labels := row_labels_of(y)) is None:
        return
    as_long = [(path, data) for path, data in tables if len(data) == len(labels)]
    differing = [(path, data) for path, data in as_long if not labels.equals(data.row_labels)]
    for path, data in differing:
        # Other labels altogether belong to another sample; so may some, if y has a table of its own.
        shared = labels.isin(data.row_labels)
        if shared.all() or (shared.any() and len(differing) == len(as_long)):
            require_aligned(path, data, "y", y)


def _require_not_shuffled(tables: list[tuple[str, Data]]) -> None:
    """A factor names no outcome, so the tables are compared with one another."""
    firsts: dict[int, tuple[str, Data]] = {}
    for path, data in tables:
        first_path, first = firsts.setdefault(len(data), (path, data))
        labels = data.row_labels
        if labels is not None and not labels.equals(first.row_labels) and labels.isin(first.row_labels).all():
            require_aligned(first_path, first, path, data)


def _require_not_enlarged(shape: tuple[int, ...], arguments: list[tuple[str, Data]]) -> None:
    for path, data in arguments if len(shape) == 2 and shape[0] == shape[1] > 1 else ():
        if data.shape == (shape[0], 1):
            raise DataError(
                f"the factor has shape {shape}, as when {path}, of shape {data.shape}, broadcasts against a vector. "
                "Flatten it with .ravel(); if every pair of rows is meant, pass the factor's jnp.sum."
            )
