"""Let threads that want the same kernel at the same time share one launch, and so one read of x."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

_WORTH_WAITING = 3e-4  # seconds; a shorter launch is over before the other threads could join it


@dataclass(eq=False)
class _Request:
    members: list[Any]
    done: bool = False
    error: Exception | None = None


class SharedLaunches:
    """Whoever holds the launch lock serves every waiting request, so kernels and buffers have one user at a time."""

    def __init__(self, waits_for_others: bool) -> None:
        self._waits_for_others = waits_for_others
        self._state = threading.Condition()
        self._busy = False
        self._waiting: list[_Request] = []
        self._expected, self._last_duration = 1, 0.0

    def run(self, members: list[Any], launch: Callable[[list[Any]], None]) -> None:
        request = _Request(members)
        try:
            with self._state:
                self._waiting.append(request)
                if len(self._waiting) >= self._expected:
                    self._state.notify_all()
                self._state.wait_for(lambda: request.done or not self._busy)
                leads = not request.done
                self._busy |= leads
            if leads:
                self._serve(launch)
        except KeyboardInterrupt:  # the caller's buffers are about to be freed, so nobody may write to them later
            with self._state:
                self._state.wait_for(lambda: request.done or request in self._waiting or not self._busy)
                self._waiting = [other for other in self._waiting if other is not request]
            raise
        if request.error:
            raise request.error

    def _serve(self, launch: Callable[[list[Any]], None]) -> None:
        served: list[_Request] = []
        finished, error = False, None
        try:
            with self._state:
                if self._waits_for_others and self._last_duration > _WORTH_WAITING:
                    self._state.wait_for(lambda: len(self._waiting) >= self._expected, min(self._last_duration, 0.02))
                served, self._waiting = self._waiting, []
            start = perf_counter()
            launch([member for request in served for member in request.members])
            self._last_duration, finished = perf_counter() - start, True
        except Exception as failure:
            finished, error = True, failure
        finally:
            with self._state:
                if finished:
                    for request in served:
                        request.done, request.error = True, error
                    self._expected = len(served) + len(self._waiting)
                else:  # Ctrl-C in this thread: another serves the rest
                    self._waiting += served
                self._busy = False
                self._state.notify_all()
