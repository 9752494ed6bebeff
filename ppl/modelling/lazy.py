"""Compute a model's lazy arguments together. Alone, each would get its own shuffle or random draw, and its own order.

Dask's optimiser may part them too, by giving each its own copy of a step that they share. So it never sees them all.
"""

from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any

import xarray as xr

from ppl.errors import DataError

_REPEATABLE = {  # steps that give the same rows in the same order each time, by the first word of their names
    "read", "read_parquet", "_to_string_dtype", "getitem", "assign", "astype", "fillna", "dropna", "values",
    "add", "sub", "mul", "truediv", "pow", "eq", "ne", "lt", "le", "gt", "ge", "and_", "or_",
}  # fmt: skip


def one_graph(collections: Mapping[str, Any]) -> tuple[dict[Hashable, object], list[object]]:
    """A graph that has each shared step once, and the keys of each collection's partitions in it."""
    copies = {path: _own_copies(one) for path, one in collections.items()}
    for path in copies:
        if any(copies[path] - other for other in copies.values()):
            raise DataError(
                f"{path} is an array from a Dask table that may be shuffled or random. Dask makes the table again for "
                "each such array, so its rows may not line up with the other arguments'. Pass the columns without "
                ".values, or call .persist() on the table first."
            )
    parts = _narrowed(list(collections.values()))
    graph = {key: task for one in parts for key, task in one.__dask_graph__().items()}
    return graph, [one.__dask_keys__() for one in parts]


def loaded(values: Mapping[str, Any]) -> dict[str, Any]:
    """In this process. An xarray object keeps its labels."""
    from dask.base import get_scheduler

    collections = {path: one.data if isinstance(one, xr.DataArray) else one for path, one in values.items()}
    partitions, found = get_scheduler(collections=list(collections.values()))(*one_graph(collections)), {}
    for (path, one), parts in zip(values.items(), partitions, strict=True):
        join, options = collections[path].__dask_postcompute__()
        whole = join(parts, *options)
        found[path] = one.copy(data=whole) if isinstance(one, xr.DataArray) else whole
    return found


def require_collected_once(given: Mapping[str, object], collected: Mapping[str, Collection[object]]) -> None:
    """Polars has no way to promise two queries one order of rows."""
    firsts: dict[int, str] = {}
    for name in (name for name, value in given.items() if type(value).__name__ == "LazyFrame"):
        if (first := firsts.setdefault(len(collected[name]), name)) != name:
            raise DataError(
                f"{first} and {name} are LazyFrames. Polars runs each alone, and after a join or a group_by their rows "
                "may not line up. Call .collect() once on their table, and select from that."
            )


def _narrowed(collections: list[Any]) -> list[Any]:
    """If all are made from columns of one table, it is cut down to those, so that the others are never read."""
    if any(hasattr(one, "numblocks") for one in collections):
        return collections
    from dask.dataframe.dask_expr import new_collection

    selections = [selection for one in collections for selection in _selections(one.expr)]
    if any(one is None for one in selections) or len({one.frame._name for one in selections}) > 1:
        return collections
    table, names = selections[0].frame, {name for one in selections for name in one.columns}
    narrow = table[[name for name in table.columns if name in names]].simplify()
    return [new_collection(one.expr.substitute(table, narrow)) for one in collections]


def _selections(expression: Any) -> Iterator[Any]:
    """On each path to a source, the last selection of columns, or None."""
    if type(expression).__name__ == "Projection" and expression.frame.ndim == 2:
        yield expression
    elif not expression.dependencies():
        yield None
    else:
        for operand in expression.dependencies():
            yield from _selections(operand)


def _own_copies(collection: Any) -> set[str]:
    """`.values` optimises its table at once, into a first layer of several steps. Those that may come out otherwise."""
    if not hasattr(collection, "numblocks"):
        return set()
    graph = collection.__dask_graph__()
    firsts = {name: set(_steps(layer)) for name, layer in graph.layers.items() if not graph.dependencies[name]}
    return {name for name, steps in firsts.items() if len(steps) > 1 and not steps <= _REPEATABLE}


def _steps(tasks: Mapping[Hashable, Any]) -> Iterator[str]:
    for key, task in tasks.items():
        function = task[0] if type(task) is tuple and task else getattr(task, "func", None)
        if getattr(function, "__name__", None) == "_execute_subgraph":
            yield from _steps(task.args[0])
        elif callable(function):
            yield str(key[0] if isinstance(key, tuple) else key).partition("-")[0]
