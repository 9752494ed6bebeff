"""Hand the chains' turns to an executor until all are done, or something stops them."""

import signal
import threading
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
from ppl.inference.arviz_versions import arviz
from ppl.inference.sampling import workers
from ppl.inference.sampling.chain import Job
from ppl.inference.sampling.state import Chain, Segment

_MOST_THREADS = 64
_GRACE_SECONDS = 2.0  # for running turns to hand in their draws after a stop


def drive(
    job: Job, chains: list[Chain], executor: Executor | None, on_turn: Callable[[int, list[Segment]], None]
) -> BaseException | None:
    """Updates `chains` as turns come back. Returns what stopped the run early, if anything did."""
    pending: dict[Future[workers.Report | None], int] = {}
    attempts, package, deadline = count(), None, None
    failures: list[BaseException] = []

    def submit(chain: int, package: bytes | None = None) -> None:
        if chains[chain].kept < job.settings.draws and not failures:
            pending[pool.submit(workers.work, token, package, chain, chains[chain].state, next(attempts))] = chain

    def receive(chain: int, turn: workers.Report | None) -> None:
        nonlocal package
        if turn is None:
            submit(chain, package := package or workers.packed(job))
            return
        for derivative in turn.derivatives:
            report(derivative)
        chains[chain].record(turn.state, turn.segments)
        chains[chain].places.add((turn.backend, turn.device))
        submit(chain)
        on_turn(chain, turn.segments)

    @contextmanager
    def noting_failure() -> Iterator[None]:
        try:
            yield
        except (Exception, KeyboardInterrupt, CancelledError) as error:
            failures.append(_in_our_terms(error))

    with ExitStack() as stack:
        pool = executor or ThreadPoolExecutor(min(len(chains), _MOST_THREADS), "ppl-chain")
        if executor is None:
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        token = stack.enter_context(workers.registered(job))
        stack.enter_context(_deferring_interrupts(failures))
        with noting_failure():
            for chain in range(len(chains)):
                submit(chain)
            arviz()  # a slow import, made while the chains compile
        while pending and (deadline is None or monotonic() < deadline):
            with noting_failure():
                if failures and deadline is None:
                    job.stop.set()
                    deadline = monotonic() + _GRACE_SECONDS
                for future in wait(pending, 0.1, FIRST_COMPLETED).done:
                    receive(pending.pop(future), future.result())
        for future in pending:
            future.cancel()
    return failures[0] if failures else None


def _in_our_terms(error: BaseException) -> BaseException:
    if isinstance(error, BrokenExecutor | CancelledError | MemoryError) or type(error).__name__ == "KilledWorker":
        failure = BackendError(f"A worker was lost or ran out of memory: {error!r}")
        failure.__cause__ = error
        return failure
    return error


@contextmanager
def _deferring_interrupts(failures: list[BaseException]) -> Iterator[None]:
    """Note a first Ctrl-C instead of raising it, so that it cannot land in the middle of saving draws."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return

    def note(*_: object) -> None:
        failures.append(KeyboardInterrupt())
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
