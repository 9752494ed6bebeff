"""Hand the chains' turns to an executor until all are done, or something stops them."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from contextlib import ExitStack, contextmanager
from itertools import count
from time import monotonic

from ppl.contexts.base import report
from ppl.errors import BackendError
from ppl.inference.sampling import workers
from ppl.inference.sampling.chain import Job
from ppl.inference.sampling.state import Chain, Segment

_LEAST_THREADS = 4  # so many chains share a launch; more threads than that, and than cores, only queue for them
_GRACE_SECONDS = 2.0  # for running turns to hand in their draws after a stop


def drive(
    job: Job,
    chains: list[Chain],
    executor: Executor | None,
    on_turn: Callable[[int, list[Segment]], None],
    failures: list[BaseException],
) -> None:
    """Updates `chains` as turns come back. Stops early once anything is added to `failures`, here or by Ctrl-C."""
    pending: dict[Future[workers.Report | None], int] = {}
    attempts, package, deadline = count(), None, None

    def submit(chain: int, package: bytes | None = None) -> None:
        if chains[chain].kept >= job.settings.draws or failures:
            return
        try:
            pending[pool.submit(workers.work, token, package, chain, chains[chain].state, next(attempts))] = chain
        except BrokenExecutor:  # a RuntimeError too, but from a lost worker, which `_in_our_terms` reports
            raise
        except RuntimeError as error:
            raise BackendError(
                f"The executor takes no more work: {error}. Keep it open until sample returns."
            ) from error

    def receive(chain: int, turn: workers.Report | None) -> None:
        nonlocal package
        if turn is None:  # the worker lacks the model
            submit(chain, package := package or workers.packed(job))
            return
        for derivative in turn.derivatives:
            report(derivative)
        chains[chain].record(turn.state, turn.segments)
        chains[chain].places.add((turn.backend, turn.device))
        with noting_failure():
            submit(chain)
        on_turn(chain, turn.segments)

    @contextmanager
    def noting_failure() -> Iterator[None]:
        try:
            yield
        except (Exception, KeyboardInterrupt, CancelledError) as error:
            failures.append(_in_our_terms(error))

    with ExitStack() as stack:
        pool = executor or ThreadPoolExecutor(min(len(chains), max(_LEAST_THREADS, os.cpu_count() or 1)), "ppl-chain")
        if executor is None:
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        token = stack.enter_context(workers.registered(job))
        with noting_failure():
            for chain in range(len(chains)):
                submit(chain)
        while pending and (deadline is None or monotonic() < deadline):
            with noting_failure():
                if failures and deadline is None:
                    job.stop.set()
                    deadline = monotonic() + _GRACE_SECONDS
                wait(pending, 0.1, FIRST_COMPLETED)
                for future in [future for future in pending if future.done()]:  # `wait` overlooks cancelled ones
                    receive(pending.pop(future), future.result())
        for future in pending:
            future.cancel()


def _in_our_terms(error: BaseException) -> BaseException:
    if isinstance(error, BrokenExecutor | CancelledError | MemoryError) or type(error).__name__ == "KilledWorker":
        failure = BackendError(f"A worker was lost or ran out of memory, or its work was cancelled: {error!r}")
        failure.__cause__ = error
        return failure
    return error
