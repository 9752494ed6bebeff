"""A density whose rows stay on a Dask cluster. The priors are computed here, and the likelihood there."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np

from ppl.ad import ADType
from ppl.ad.base import require_adtype
from ppl.cluster.partitioning import SpreadRows, joined, rows_of, spread_rows
from ppl.cluster.round_trip import RoundTrips
from ppl.cluster.rowwise import site_terms, sites_by_row
from ppl.cluster.shard import Shard, ShardReport, with_rows
from ppl.contexts.base import active
from ppl.data.array import Array
from ppl.data.partitioned import Partitioned, current_client
from ppl.data.snapshot import snapshot
from ppl.density.diagnosis import diagnosis
from ppl.density.target import Target
from ppl.distributions.validity import minus_infinity_unless
from ppl.errors import BackendError, DataError, ModelError, OptionError, PPLError
from ppl.modelling.evaluation import Evaluation
from ppl.modelling.model import Model, data_of, require_model
from ppl.ocl.primitive import launch, require_host
from ppl.ocl.selection import Backend, checked
from ppl.ocl.shards import BatchMember, ShardedSum

_MOST_KEPT = 2  # settings of AD type and backend for which the workers keep compiled code


def partitioned_in(model: Model) -> dict[str, Any]:
    require_model(model)
    return {path: data.collection for path, data in data_of(model) if isinstance(data, Partitioned)}


def target_for(
    model: Model, *, adtype: ADType, backend: Backend, jacobian: bool = True, defers: bool = False
) -> Target:
    if partitioned_in(model):
        return ClusterTarget(model, adtype=adtype, backend=backend, jacobian=jacobian)
    return Target(model, adtype=adtype, backend=backend, jacobian=jacobian, defers=defers)


class Shards:
    """A model on the workers, under one AD type and backend. `sampled` is the same model on a few of its rows."""

    def __init__(self, model: Model, spread: SpreadRows, package: bytes, adtype: ADType) -> None:
        client, self.rows, shares = spread
        self._round_trip = RoundTrips(client, client.map(partial(Shard, package), shares, pure=False))
        self.reports: list[ShardReport] = self.ask("report")
        sample = [joined(list(parts)) for parts in zip(*(one.sample for one in self.reports), strict=True)]
        picked = len(sample[0])
        # Unlike any share's number of rows, so that a site which goes by row can be told from one of that fixed size.
        count = min({picked, picked + 1, picked + 2} - {one.rows for one in self.reports})
        padded = [snapshot(rows_of(table, np.arange(count) % picked)) for table in sample]
        self.sampled = with_rows(model, padded)
        try:
            target = Target(self.sampled, adtype=adtype, backend="jax")
            own = site_terms(target, count, np.arange(picked))
        except (DataError, IndexError, TypeError, ValueError) as error:
            raise ModelError(
                f"On Dask data a model must run on any set of its rows, but on {count} of them it fails: {error}"
            ) from error
        self.by_row = sites_by_row(own, [report.site_terms for report in self.reports])
        self.ask("require_sum")
        sums = [ShardedSum(partial(self._totals, wanted), 1 + wanted * target.dimension) for wanted in (False, True)]
        self.likelihood = _differentiable(*sums)

    def ask(self, question: str, *arguments: object) -> list[Any]:
        """Every shard's answer, in order. If a worker is lost, Dask makes its shard again on another."""
        try:
            answers = self._round_trip(question, arguments)
        except (Exception, CancelledError) as error:
            is_the_models = isinstance(error, PPLError | LookupError | TypeError | ValueError)
            if is_the_models and question in ("report", "require_sum"):
                raise
            raise BackendError(f"The Dask cluster failed, or was closed: {error!r}") from error
        for refusal in (answer for answer in answers if isinstance(answer, PPLError)):
            raise refusal
        return answers

    def _totals(self, with_gradient: bool, members: list[BatchMember]) -> list[np.ndarray]:
        digests, xs = {report.digest for report in self.reports}, np.array([member.parameters for member in members])
        return self.ask("totals", self.by_row, digests, xs, with_gradient)


def _differentiable(values: ShardedSum, gradients: ShardedSum) -> Callable[[jax.Array], jax.Array]:
    """The workers differentiate with the routine's AD type, and one round trip brings value and gradient."""

    def tangent_rule(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
        totals = with_gradient(primals[0])
        return totals[0], totals[1:] @ tangents[0]

    def no_rule(*_: object) -> NoReturn:
        raise BackendError("Rows on a cluster give first derivatives only. Take differences of the gradient.")

    value = jax.custom_jvp(lambda x: launch(values, x)[0][0])
    with_gradient = jax.custom_jvp(lambda x: launch(gradients, x)[0])
    value.defjvp(tangent_rule)
    with_gradient.defjvp(no_rule)
    return value


def _shards_of(model: Model, adtype: ADType, backend: Backend) -> Shards:
    """Kept on the model. The package holds the globals that the model reads, so a change in one makes new shards."""
    if not (client := current_client()):
        raise BackendError("This model's rows are Dask data, but its distributed.Client is closed. Start one.")
    collections = partitioned_in(model)
    try:
        package = cloudpickle.dumps((with_rows(model, [Partitioned(None)] * len(collections)), adtype, backend))
    except Exception as error:
        raise ModelError(f"The model cannot be sent to a worker: {error}. Pass what it needs as plain data.") from error
    spread, kept = model._cache.get("cluster", (None, {}))
    if not (spread and spread.client is client):
        spread, kept = model._cache["cluster"] = spread_rows(client, collections), {}
    for path, data in data_of(model):
        if getattr(data, "shape", ())[:1] == (spread.rows,):
            raise DataError(
                f"{path} has all {spread.rows:,} rows in memory, beside Dask data. Make it Dask data too, "
                "with dask.array.from_array or dask.dataframe.from_pandas."
            )
    kept[package] = kept.pop(package, None) or Shards(model, spread, package, adtype)
    for old in list(kept)[:-_MOST_KEPT]:
        del kept[old]
    return kept[package]


class ClusterTarget(Target):
    """`model` has a few rows only. It serves for the priors, the layout and the deterministic sites."""

    is_remote = True

    def __init__(self, model: Model, *, adtype: ADType, backend: Backend, jacobian: bool = True) -> None:
        require_adtype(adtype)
        require_host()
        _require_unwatched()
        self._shards = shards = _shards_of(model, adtype, checked(backend))
        super().__init__(shards.sampled, adtype=adtype, backend="jax", jacobian=jacobian)
        self._in_memory = [(path, data) for path, data in data_of(model) if not isinstance(data, Partitioned)]
        layout, reports = self.layout, shards.reports
        for name in shards.by_row:
            shape = (shards.rows, *reports[0].site_terms[name].shape[1:])
            layout.variables[name] = replace(layout.variables[name], shape=shape, coords={})
            layout.counts[name] = sum(report.observations.get(name, 0) for report in reports)
            layout.observed.pop(name, None)
        self.on_cpu, self.backend = True, ", ".join(sorted({report.backend for report in reports}))
        self.device = ", ".join(sorted({report.device for report in reports}))
        self.design = f"{shards.rows:,} rows in {len(reports)} shards, of which the first has:\n{reports[0].design}"

    def data(self) -> Iterator[tuple[str, object]]:
        yield from self._in_memory
        yield "rows on a cluster", str(sum(report.digest for report in self._shards.reports) % 2**64)

    def show(self, x: Array) -> None:
        _require_unwatched()

    def total(self, evaluation: Evaluation, x: Array) -> jax.Array:
        priors = self.share_of(*(site for site in evaluation.sites.values() if site.kind == "assume"))
        return minus_infinity_unless(True, priors + self._shards.likelihood(jnp.asarray(x)))


def _require_unwatched() -> None:
    if any(context.watches_sites for context in active()):
        raise OptionError(
            "A context such as DebugContext cannot see sites whose rows are on a cluster. "
            "Use it on data in memory, such as frame.partitions[0].compute()."
        )


@diagnosis.register
def _(target: ClusterTarget, point: np.ndarray, tries: int) -> PPLError:
    try:
        target._shards.ask("diagnosis", target._shards.by_row, point, tries)
    except PPLError as error:
        return error
    return diagnosis.dispatch(Target)(target, point, tries)
