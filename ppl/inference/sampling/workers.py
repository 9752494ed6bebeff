"""What runs on an executor. A worker is sent the model once, when it says that it lacks it."""

import contextvars
import pickle
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from uuid import uuid4

import cloudpickle

from ppl.contexts.base import Derivative
from ppl.contexts.callback import CallbackContext
from ppl.density.target import Target
from ppl.errors import ModelError
from ppl.inference.optimisation.blas import single_threaded_blas
from ppl.inference.sampling.chain import Job, take_turn
from ppl.inference.sampling.state import ChainState, Segment
from ppl.tracing.process import claim_process

_MOST_RECEIVED = 2  # a worker is not told when a run ends, so it keeps the latest
_own: dict[str, tuple[Job, contextvars.Context]] = {}
_received: dict[str, Job] = {}
_lock = threading.Lock()


class Report(NamedTuple):
    state: ChainState | None
    segments: list[Segment]
    derivatives: set[Derivative]  # those that the caller's contexts could not see
    backend: str
    device: str


@contextmanager
def registered(job: Job) -> Iterator[str]:
    """Let threads of this process find the job, and the caller's contexts, by a token."""
    token = uuid4().hex
    _own[token] = job, contextvars.copy_context()
    try:
        with single_threaded_blas():
            yield token
    finally:
        job.stop.set()
        del _own[token]


def packed(job: Job) -> bytes:
    target = job.target
    try:
        return cloudpickle.dumps(
            (target.model, target.adtype, target.asked_backend, job.settings, job.inits, job.survey, job.whitens)
        )
    except Exception as error:
        raise ModelError(f"The model cannot be sent to a worker: {error}. Pass what it needs as plain data.") from error


def work(token: str, package: bytes | None, chain: int, state: ChainState | None, _attempt: int) -> Report | None:
    """One turn of a chain, or None if the package is needed. `_attempt` keeps Dask from reusing an answer."""
    claim_process()
    derivatives: set[Derivative] = set()
    if own := _own.get(token):
        job, context = own
        turn = context.copy().run(take_turn, job, chain, state)
    elif received := _unpacked(token, package):
        with single_threaded_blas(), CallbackContext(differentiated=derivatives.add):
            turn = take_turn(job := received, chain, state)
    else:
        return None
    return Report(*turn, derivatives, job.target.backend, job.target.device)


def _unpacked(token: str, package: bytes | None) -> Job | None:
    with _lock:
        if token not in _received and package is not None:
            for old in list(_received)[: len(_received) - _MOST_RECEIVED + 1]:
                del _received[old]
            model, adtype, backend, *rest = pickle.loads(package)
            _received[token] = Job(Target(model, adtype=adtype, backend=backend), *rest)
        return _received.get(token)
