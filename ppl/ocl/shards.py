"""A sum over shards of the rows, in a fixed order. A shard is a device's share of them, or a worker's."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import count, pairwise
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from ppl.ocl.sharing import SharedLaunches
from ppl.tracing.process import claim_process
from ppl.tracing.steps import Interchangeable

_serials = count()
living: "WeakValueDictionary[int, ShardedSum]" = WeakValueDictionary()  # by serial


class BatchMember(NamedTuple):
    """One parameter vector's inputs, and the arrays that its results go to."""

    parameters: np.ndarray
    varying: list[np.ndarray]
    x: np.ndarray | None
    totals: np.ndarray
    per_row: np.ndarray


def shares(rows: int, holders: int) -> list[tuple[int, int]]:
    """The start and stop of equal runs of rows. None is empty, so with few rows some holders get none."""
    holders = min(holders, rows)
    return list(pairwise(rows * holder // holders for holder in range(holders + 1))) if rows else []


class Signature(NamedTuple):
    """All that compiled code knows of a sum: the shapes of one member's results."""

    totals: tuple[int]
    per_row: tuple[int, int]


class ShardedSum(Interchangeable):
    """`by_shard(members)` gives each shard's totals, a row per member, and fills in the members' `per_row`."""

    def __init__(
        self,
        by_shard: Callable[[list[BatchMember]], Sequence[np.ndarray]],
        total_count: int,
        *,
        per_row_shape: tuple[int, int] = (0, 0),
        takes_x: bool = False,
        waits_for_others: bool = True,
    ) -> None:
        self._by_shard, self._shared, self.takes_x = by_shard, SharedLaunches(waits_for_others), takes_x
        self.signature: Signature = Signature((total_count,), per_row_shape)
        self.serial = next(_serials)
        living[self.serial] = self

    def __call__(self, members: list[BatchMember]) -> None:
        """Being callable matters: JAX's caches hold a primitive's callable parameters weakly, and others for good."""
        claim_process()
        self._shared.run(members, self._launch)

    def _launch(self, members: list[BatchMember]) -> None:
        first, *others = self._by_shard(members)
        if others:
            with np.errstate(all="ignore"):
                first = reduce(np.add, others, first)
        for member, totals in zip(members, first, strict=True):
            member.totals[:] = totals
