"""What a worker does with its share of a model's rows."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from ppl.cluster.partitioning import Share
from ppl.cluster.rowwise import SiteTerms, site_terms, sites_by_row
from ppl.contexts.site import Site
from ppl.data.partitioned import Partitioned
from ppl.data.snapshot import snapshot
from ppl.density.diagnosis import diagnosis
from ppl.density.target import Target
from ppl.errors import BackendError, PPLError
from ppl.messages.wording import rows_from
from ppl.modelling.model import Model, with_data
from ppl.ocl.shards import shares

_MOST_THREADS = 8  # threads that want a kernel at once share its launch


class ShardReport(NamedTuple):
    rows: int
    sample: list[Any]
    digest: int
    site_terms: dict[str, SiteTerms]
    observations: dict[str, float]
    backend: str
    device: str
    design: str


def with_rows(model: Model, parts: list[Any]) -> Model:
    """With these in place of its `Partitioned` arguments, in order."""
    remaining = iter(parts)
    return with_data(model, lambda _, data: next(remaining) if isinstance(data, Partitioned) else data)


class _ShardTarget(Target):
    left_out: frozenset[str] = frozenset()

    def share_of(self, *sites: Site) -> jax.Array:
        return super().share_of(*(site for site in sites if site.name not in self.left_out))


class Shard:
    """The likelihood of a share. The first shard also counts the sites that do not go by row."""

    def __init__(self, package: bytes, share: Share) -> None:
        self._package, self._share = package, share

    def __reduce__(self) -> tuple[object, ...]:
        return Shard, (self._package, self._share)

    def __sizeof__(self) -> int:
        return self._share.__sizeof__()  # the device's copy

    @cached_property
    def _target(self) -> _ShardTarget:
        model, adtype, backend = pickle.loads(self._package)
        target = _ShardTarget(with_rows(model, self._share.data), adtype=adtype, backend=backend, jacobian=False)
        target.prior = False
        return target

    @cached_property
    def _site_terms(self) -> dict[str, SiteTerms]:
        return site_terms(self._target, self._share.rows, np.arange(self._share.rows))

    def answer(self, question: str, *arguments: object) -> Any:
        """An error comes back as a value, so that Dask does not log it as well."""
        try:
            with rows_from(self._share.start):
                return getattr(self, question)(*arguments)
        except PPLError as error:
            return error

    def report(self) -> ShardReport:
        target, share = self._target, self._share
        found = {
            name: one if one.picked is None else one._replace(picked=one.picked[share.picked])
            for name, one in self._site_terms.items()
        }
        where = target.backend, target.device, target.design
        return ShardReport(share.rows, share.sample, share.digest, found, target.layout.counts, *where)

    def require_sum(self) -> None:
        """Score every row again among half of the others. The client's sample shows only what changes its few rows."""
        model, adtype, _ = pickle.loads(self._package)

        def read(start: int, stop: int) -> dict[str, SiteTerms]:
            half = with_rows(model, [snapshot(getattr(data, "iloc", data)[start:stop]) for data in self._share.data])
            return site_terms(Target(half, adtype=adtype, backend="jax"), stop - start, np.arange(stop - start))

        sites_by_row(self._site_terms, [read(*run) for run in shares(self._share.rows, 2)])
        del self._site_terms

    def totals(self, by_row: tuple[str, ...], digests: set[int], xs: np.ndarray, with_gradient: bool) -> np.ndarray:
        """For each vector, the value and then any gradient."""
        target = self._counting(by_row)
        if self._share.digest not in digests:
            raise BackendError(
                "A lost worker's rows were made again, and are not what they were. Leave the files as they are during "
                "a fit, and save to Parquet any data that are random or shuffled."
            )

        def one(x: np.ndarray) -> np.ndarray:
            return np.append(*target.value_and_gradient(x)) if with_gradient else np.reshape(target.value(x), 1)

        if len(xs) == 1:
            return one(xs[0])[None]
        with ThreadPoolExecutor(min(len(xs), _MOST_THREADS)) as pool:
            return np.array(list(pool.map(one, xs)))

    def diagnosis(self, by_row: tuple[str, ...], point: np.ndarray, tries: int) -> None:
        target = self._counting(by_row)
        if not np.isfinite(np.append(*target.value_and_gradient(point))).all():
            raise diagnosis(target, point, tries)

    def _counting(self, by_row: tuple[str, ...]) -> Target:
        if self._share.start:
            self._target.left_out = frozenset(self._target.layout.variables.keys() - by_row)
        return self._target
