"""The checks that every routine makes, in one run of the model before anything is compiled."""

from collections.abc import Callable, Container, Hashable, Iterator
from dataclasses import replace
from itertools import islice
from typing import TypeVar

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr

from ppl.data.array import array_of
from ppl.data.checks import require_finite, require_numeric, where_is
from ppl.data.labels import columns_of, origin_of
from ppl.data.snapshot import as_design
from ppl.data.table import SparseTable
from ppl.errors import DataError
from ppl.modelling.evaluation import Evaluation
from ppl.modelling.model import Model, data_of
from ppl.modelling.pairing import require_rows_line_up
from ppl.modelling.variables import Variable, variables_of
from ppl.ocl.selection import Backend
from ppl.tracing.explaining import IndexerError, UntraceableError
from ppl.tracing.indexing import require_in_range, watching_indexes
from ppl.tracing.recording import running
from ppl.tracing.spelling import marking_negatives

Kind = TypeVar("Kind", bound=Evaluation)
Found = TypeVar("Found")
Point = TypeVar("Point")


def checked_run(
    model: Model,
    evaluation_at: Callable[[Point], Kind],
    point: Point,
    read: Callable[[Kind, dict[str, Variable]], Found],
    *,
    backend: Backend = "jax",
    allow_branches: bool = True,
    keep: Callable[[ClosedJaxpr], None] = lambda _: None,
) -> Found:
    """Check the model's data, names, dims, rows and indexes, and return what `read` makes of the run.

    The parameters of `evaluation_at(point)` must depend on `point`. It is traced, which tells them from data.
    A model that branches on a parameter then runs at `point` itself, which checks the branches taken there.
    Otherwise `keep` is given the trace, whose results are what the evaluation has `kept`.
    """
    found, checks_values = [], False

    def run(point: Point, eager: bool) -> list[jax.Array]:
        nonlocal checks_values
        evaluation = evaluation_at(point)
        evaluation.advises = True
        checks_values = evaluation.run(model, backend, eager=eager).checks_values and not eager
        variables = variables_of(evaluation.sites)
        require_rows_line_up(model, evaluation.statements)
        found.append(read(evaluation, variables))
        return evaluation.kept

    with running(), marking_negatives():
        try:
            require_in_range(jaxpr := jax.make_jaxpr(lambda point: run(point, eager=False))(point))
            keep(jaxpr)
        except UntraceableError:
            if not allow_branches:
                raise
            with watching_indexes():
                run(point, eager=True)
        except IndexerError as error:
            raise DataError("\n".join([str(error), *islice(_gaps_in(model), 3)])) from error.__cause__
    if checks_values:
        evaluation_at(point).run_on_host(model)
    return found[-1]


def _gaps_in(model: Model) -> Iterator[str]:
    """JAX does not say which index it refused, and one missing value turns a column of groups into floats."""
    for path, data in data_of(model):
        if origin := origin_of(data):
            missing = origin.pandas.isna().to_numpy().reshape(len(origin.pandas), -1)
            for column in np.flatnonzero(missing.any(axis=0)):
                place = (missing[:, column].argmax(), column)
                yield f"{path} is missing{where_is(data, place[: origin.pandas.ndim])}."


def bad_data_in(model: Model, outcomes: Container[Hashable] = ()) -> DataError | None:
    """For a result that came out NaN: the first missing value in the model's data.

    A frame's columns of text and its `outcomes`, which may be masked, are the last to be suspected.
    """
    try:
        for path, data in data_of(model):
            for column in columns_of(data):
                if column.absent:
                    column.require_numeric(path)
            if (origin := origin_of(data)) and origin.pandas.ndim == 2 and not isinstance(data, SparseTable):
                suspects = [column.is_quantity and column.name not in outcomes for column in origin.columns]
                require_finite(path, array_of(replace(origin, pandas=origin.pandas.loc[:, suspects])))
        for path, data in data_of(model):
            if (data := as_design(data)).dtype.kind == "f":
                require_numeric(path, data)
                require_finite(path, data)
    except DataError as error:
        return error
    return None
