"""Time value and gradient inside a compiled loop, as a sampler calls them."""

from collections.abc import Callable
from statistics import median
from time import perf_counter
from typing import Any

import jax
import numpy as np

from ppl.tracing.recording import Recording


class Contender:
    """Every contender gets its data as arguments, with the terms in data alone computed beforehand."""

    def __init__(self, function: Callable[[Any], Any], theta: np.ndarray, on_cpu: bool = False) -> None:
        def folded(point: Any) -> Any:
            with jax.ensure_compile_time_eval():
                return function(point)

        gradient = jax.value_and_grad(Recording(folded, theta[(0,) * (theta.ndim - 1)], on_cpu=on_cpu).inline)
        gradient = jax.vmap(gradient) if theta.ndim > 1 else gradient

        def loop(point: Any, calls: Any) -> Any:
            def step(_: Any, last: Any) -> Any:  # each call depends on the last, so that none can be skipped
                return gradient(point + 1e-300 * (last[1] + last[0][..., None]))

            return jax.lax.fori_loop(0, calls, step, (point[..., 0], point))

        self._run, self._theta = Recording(loop, theta, 1, on_cpu=on_cpu), theta
        self.value, self.gradient = map(np.asarray, self._run(theta, 1))
        self._calls = 2
        self._calls = int(np.clip(0.1 / self.seconds(), 3, 5000))

    def seconds(self) -> float:
        start = perf_counter()
        self._run(self._theta, self._calls)
        return (perf_counter() - start) / self._calls

    def require_agreement(self, other: "Contender") -> None:
        np.testing.assert_allclose(self.value, other.value, rtol=1e-6)
        np.testing.assert_allclose(self.gradient, other.gradient, rtol=0, atol=1e-5 * np.abs(other.gradient).max())


def race(contenders: list[Contender], rounds: int) -> np.ndarray:
    """Seconds per call, (round, contender). They take turns, since a shared machine's speed drifts."""
    return np.array([[contender.seconds() for contender in contenders] for _ in range(rounds)])


def fastest(contenders: dict[str, Contender]) -> str:
    times = race(list(contenders.values()), 3)
    return list(contenders)[int(np.argmin([median(column) for column in times.T]))]


def print_row(*cells: Any) -> None:
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|" + "---|" * len(names))
