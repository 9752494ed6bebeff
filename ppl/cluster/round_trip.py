"""Put one question to every shard on a Dask cluster, and get the answers in order."""

import asyncio
import logging
from operator import methodcaller
from time import monotonic
from typing import TYPE_CHECKING, Any, cast

from ppl.cluster.shard import Shard

if TYPE_CHECKING:
    from distributed import Client, Future, Worker

_SECONDS_BETWEEN_TASKS = 10  # a scheduler that sees no task takes its cluster for idle, and may shut it down


class RoundTrips:
    """A task costs several times what `Client.run` does, but only a task waits for a lost shard to be made again."""

    def __init__(self, client: "Client", shards: list["Future"]) -> None:
        self._client, self._shards, self._next_task = client, shards, 0.0

    def __call__(self, question: str, arguments: tuple[object, ...]) -> list[Any]:
        keys, answers = [shard.key for shard in self._shards], {}
        if monotonic() < self._next_task:
            for held in self._client.run(_answers_held, keys, question, arguments, on_error="ignore").values():
                answers.update(held)
        if others := [shard for shard in self._shards if shard.key not in answers]:
            tasks = self._client.map(methodcaller("answer", question, *arguments), others, key=question, pure=False)
            answers.update(zip((shard.key for shard in others), self._client.gather(tasks), strict=True))
            self._next_task = monotonic() + _SECONDS_BETWEEN_TASKS
        return [answers[key] for key in keys]


async def _answers_held(
    keys: list[str], question: str, arguments: tuple[object, ...], dask_worker: "Worker"
) -> dict[str, Any]:
    logging.getLogger("distributed.worker").addFilter(_is_not_a_round_trip)  # else a line for each gradient
    held = {key: cast(Shard, dask_worker.data[key]) for key in keys if key in dask_worker.data}
    threads = dask_worker.executor
    return {key: await asyncio.wrap_future(threads.submit(held[key].answer, question, *arguments)) for key in held}


def _is_not_a_round_trip(record: logging.LogRecord) -> bool:
    return record.args != (_answers_held.__name__,)
