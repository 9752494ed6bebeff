"""A Dask array or table as a model's argument. Nothing here imports Dask unless the user has."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ppl.data.labels import Labelled
from ppl.errors import DataError


@dataclass(frozen=True, eq=False)
class Partitioned(Labelled):
    """Stands for rows that Dask has yet to compute. A model function never sees one: it gets a share of the rows."""

    collection: Any


def is_dask(value: object) -> bool:
    return type(value).__module__.startswith(("dask.array", "dask.dataframe", "dask_expr"))


def current_client() -> Any:
    with suppress(KeyError, ValueError):
        return sys.modules["distributed"].default_client()
    return None


def needs_rows_here() -> DataError:
    return DataError(
        "This needs its rows in memory, but they are Dask data, which ppl never gathers from a cluster. They may be "
        "arguments of a hand-written model, for sample, the modes, laplace, pathfinder, advi and LogDensity. "
        "For prediction, formulas, condition and the rest, call .compute() once on the table, or on a partition, and "
        "take every column from that."
    )
