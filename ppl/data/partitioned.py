"""A Dask array or table as a model's argument. Nothing here imports Dask unless the user has."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ppl.data.labels import Labelled
from ppl.errors import DataError
from ppl.messages.source import warn


@dataclass(frozen=True, eq=False)
class Partitioned(Labelled):
    """Stands for rows that stay on a cluster. A model function never sees one: it gets a share of the rows."""

    collection: Any


def is_dask(value: Any) -> bool:
    return type(value).__module__.startswith(("dask.array", "dask.dataframe", "dask_expr"))


def current_client() -> Any:
    with suppress(KeyError, ValueError):
        return sys.modules["distributed"].default_client()
    return None


def from_dask(value: Any) -> Any:
    """`Partitioned`, or the value in memory if it is one number or there is no cluster."""
    if getattr(type(value), "ndim", None) and value.ndim:
        if current_client():
            return Partitioned(value)
        warn(
            "There is no distributed.Client, so these Dask data are loaded into this process. Start one first to "
            "leave the rows on its workers, or call .compute() on them to load them without this warning.",
            UserWarning,
        )
    return value.compute()


def needs_rows_here() -> DataError:
    return DataError(
        "This needs its rows in memory, but they are Dask data, which ppl never gathers from a cluster. They may be "
        "arguments of a hand-written model, for sample, the modes, laplace, pathfinder, advi and LogDensity. "
        "For prediction, formulas and the rest, pass data in memory, such as frame.partitions[0].compute()."
    )
