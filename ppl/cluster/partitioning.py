"""Spread the rows of Dask collections over a cluster's workers, as one run of rows for each."""

from collections.abc import Hashable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from ppl.data.numbers import is_numeric
from ppl.data.snapshot import snapshot
from ppl.errors import BackendError, DataError
from ppl.modelling.lazy import one_graph
from ppl.ocl.shards import shares

if TYPE_CHECKING:
    from distributed import Client, Future

Rows: TypeAlias = np.ndarray | pd.Series | pd.DataFrame
Types = dict[Hashable, pd.api.extensions.ExtensionDtype]  # by column

_LEAST_SAMPLED, _MOST_UNUSUAL = 32, 200  # rows: spread over the whole, and unusual ones of each share


class Share:
    """On a worker: rows `start` onwards of every argument. `picked` are those of them that the client is shown."""

    def __init__(self, tables: dict[str, Rows], start: int, picked: np.ndarray) -> None:
        from dask.sizeof import sizeof

        picked = np.union1d(picked, _unusual_rows(tables.values()))
        self.start, self.picked, self.rows = start, picked, len(next(iter(tables.values())))
        self.sample = [rows_of(table, picked) for table in tables.values()]
        self.digest = sum(_digest(path, table, start) for path, table in tables.items()) % 2**64
        self._bytes = sum(map(sizeof, tables.values()))
        self.data = [snapshot(tables.pop(path)) for path in list(tables)]

    def __sizeof__(self) -> int:
        """Dask sends a task to its data, and not the data to a task, only if it knows that they are large."""
        return self._bytes


class SpreadRows(NamedTuple):
    client: "Client"
    rows: int
    shares: list["Future"]


def spread_rows(client: "Client", collections: dict[str, Any]) -> SpreadRows:
    """The shares depend on the numbers of rows and workers, and not on how the arguments are partitioned."""
    if not (workers := sorted(client.nthreads())):
        raise BackendError("The Dask cluster has no workers to hold the rows. Call client.wait_for_workers(n) first.")
    partitions = _partitions(client, collections)
    outlines = [client.map(_outline, futures, pure=False) for futures in partitions]
    lengths, types = zip(*client.gather(client.map(_merged, outlines, pure=False)), strict=True)
    counts = dict(zip(collections, map(sum, lengths), strict=True))
    if len(set(counts.values())) > 1 or not (rows := max(counts.values())):
        found = ", ".join(f"{path} has {count:,}" for path, count in counts.items())
        raise DataError(
            f"The Dask arguments must all have the same rows, and at least one, but {found}. "
            "Call .compute() on any that does not go by row."
        )
    runs = shares(rows, len(workers))
    picked, futures = np.linspace(0, rows - 1, _LEAST_SAMPLED + 2 * len(runs)).round().astype(int), []
    for worker, (start, stop) in zip(workers, runs, strict=False):
        cuts = [_cuts(sizes, start, stop) for sizes in lengths]
        own = picked[(start <= picked) & (picked < stop)] - start
        join = partial(_share, dict(zip(collections, zip(cuts, types, strict=True), strict=True)), start, own)
        needed = [[parts[number] for number in cut] for parts, cut in zip(partitions, cuts, strict=True)]
        futures.append(client.submit(join, needed, pure=False, workers=[worker], allow_other_workers=True))
    return SpreadRows(client, rows, futures)


def rows_of(table: Rows, which: np.ndarray | slice) -> Rows:
    return table[which] if isinstance(table, np.ndarray) else table.iloc[which]


def joined(parts: list[Rows]) -> Rows:
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else pd.concat(parts)


def _partitions(client: "Client", collections: dict[str, Any]) -> list[list["Future"]]:
    """Futures, in the order of their rows."""
    from dask.core import flatten

    whole = {path: _in_whole_rows(one) if hasattr(one, "numblocks") else one for path, one in collections.items()}
    graph, keys = one_graph(whole)
    return client.get(graph, [list(flatten(own)) for own in keys], sync=False)


def _in_whole_rows(array: Any) -> Any:
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1)) if array.npartitions > array.numblocks[0] else array


def _outline(partition: Rows) -> tuple[int, Types]:
    """Its length, and the type of each Categorical in it."""
    if isinstance(partition, np.ndarray):
        return len(partition), {}
    if not isinstance(partition, pd.Series | pd.DataFrame):
        raise DataError(f"A Dask partition must be a NumPy array or a pandas table, not {type(partition).__name__}.")
    dtypes = partition.dtypes.items() if partition.ndim == 2 else [(partition.name, partition.dtype)]
    return len(partition), {name: dtype for name, dtype in dtypes if isinstance(dtype, pd.CategoricalDtype)}


def _merged(outlines: list[Any]) -> tuple[list[int], Types]:
    """Each Parquet file has its own categories. They are joined in order of appearance, as pandas reads a folder."""
    types: Types = {}
    for name, dtype in (item for _, own in outlines for item in own.items()):
        known = types.setdefault(name, dtype)
        if len(new := dtype.categories.difference(known.categories, sort=False)):
            if known.ordered:
                raise DataError(
                    f"The ordered column {name!r} has other categories in some partitions, so their order is unknown. "
                    "State it, with .astype(pd.CategoricalDtype([...], ordered=True))."
                )
            types[name] = pd.CategoricalDtype(known.categories.append(new))
    return [length for length, _ in outlines], types


def _cuts(lengths: list[int], start: int, stop: int) -> dict[int, slice]:
    """For each partition that has some of these rows, which of its own they are."""
    edges = np.cumsum([0, *lengths]).tolist()
    cuts = {i: slice(max(start - edges[i], 0), min(stop, edges[i + 1]) - edges[i]) for i in range(len(lengths))}
    return {number: cut for number, cut in cuts.items() if cut.start < cut.stop}


def _share(plan: dict[str, Any], start: int, picked: np.ndarray, partitions: list[list[Rows]]) -> Share:
    tables = {
        path: joined([_piece(part, cut, types) for part, cut in zip(parts, cuts.values(), strict=True)])
        for (path, (cuts, types)), parts in zip(plan.items(), partitions, strict=True)
    }
    return Share(tables, start, picked)


def _piece(partition: Rows, cut: slice, types: Types) -> Any:
    if isinstance(partition, np.ndarray):
        return np.ma.filled(partition[cut].astype(float), np.nan) if np.ma.is_masked(partition) else partition[cut]
    piece = partition.iloc[cut].copy(deep=False)
    for name, dtype in types.items():  # `astype` would keep the same categories in another order
        if piece.ndim == 1:
            return piece.astype("category").cat.set_categories(dtype.categories)
        piece[name] = piece[name].astype("category").cat.set_categories(dtype.categories)
    return piece


def _unusual_rows(tables: Iterable[Rows]) -> np.ndarray:
    """Each column's first gap and its extremes, which alone may show a fill, a clip or a recoding of the rest."""
    gaps, extremes = list[int](), list[int]()
    for _, column in (item for table in tables for item in pd.DataFrame(_as_pandas(table), copy=False).items()):
        present = np.flatnonzero(is_present := column.notna().to_numpy())
        gaps += [is_present.argmin()] * (len(present) < len(column))
        if len(present) and len(extremes) < _MOST_UNUSUAL:
            order = column.to_numpy(float, na_value=0) if is_numeric(column) else pd.factorize(column, sort=True)[0]
            extremes += [*present[[order[present].argmin(), order[present].argmax()]]]
    return pd.unique(np.array(gaps + extremes, int))[:_MOST_UNUSUAL]


def _as_pandas(table: Rows) -> Any:
    return pd.DataFrame(table.reshape(len(table), -1), copy=False) if isinstance(table, np.ndarray) else table


def _digest(path: str, table: Rows, start: int) -> int:
    """A sum over the rows, so the total is the same however they are shared."""
    table = _as_pandas(table)
    rows = pd.util.hash_pandas_object(table, index=False).to_numpy() if table.size else np.zeros(len(table), np.uint64)
    places = pd.util.hash_array(np.arange(start, start + len(table))) ^ pd.util.hash_array(np.array([path], object))
    return int(np.sum(rows * (places | np.uint64(1))))
