"""Many kernel calls from several threads, then many models in turn. Fails on a hang, or on growing memory."""

import argparse
import ctypes
import faulthandler
import gc
import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import psutil

import ppl
from examples.rand import visits

_THREADS, _CALLS_PER_LOOP, _STAGES = 4, 250, 10
_HANG_SECONDS = 300
_NOISE_BYTES = 60e6  # the allocator's own fluctuation, over a whole run
_STEP_BYTES = 7e6  # from one reading to the next; while caches still fill, a model adds about 2 MB


def model(seed: int) -> ppl.Model:
    generator = np.random.default_rng(seed)
    return visits(generator.normal(size=(500 + seed, 4)), generator.negative_binomial(2, 0.5, 500 + seed))


def memory() -> tuple[int, int]:
    faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # glibc keeps freed memory in each thread's arena, which is no leak
    return psutil.Process().memory_info().rss, ppl.ocl.counters().device_bytes


def require_flat(title: str, readings: list[tuple[int, int]], device_slack: int) -> None:
    """Caches fill in the first half, so the second is judged.

    A slow leak shows in the total of a long run. In a short run the total is within the noise, but a leak shows in
    the median step, which one jump of the allocator does not move.
    """
    host, device = np.transpose(readings)
    marks = np.linspace(0, len(host) - 1, 5).astype(int)
    print(f"{title}: host MB {(host[marks] / 1e6).round().tolist()}, device bytes {device[marks].tolist()}", flush=True)
    middle = len(host) // 2
    host_grows = host[-1] - host[middle] > _NOISE_BYTES or np.median(np.diff(host[middle:])) > _STEP_BYTES
    if host_grows or device[-1] - device[middle] > device_slack:
        raise SystemExit(f"{title}: memory is growing")


def kernel_calls(calls: int) -> None:
    density = ppl.LogDensity(model(0), backend="opencl")
    points = np.random.default_rng(0).normal(0, 0.1, (_THREADS, _CALLS_PER_LOOP, density.dimension))
    loop = jax.jit(lambda xs: jax.lax.map(lambda x: density.logdensity_and_gradient(x)[1], xs))
    expected = [np.asarray(loop(own)) for own in points]

    def work(thread: int) -> None:
        for _ in range(-(-calls // (_THREADS * _CALLS_PER_LOOP * _STAGES))):
            np.testing.assert_array_equal(loop(points[thread]), expected[thread])

    readings = [memory()]
    with ThreadPoolExecutor(_THREADS) as pool:
        for _ in range(_STAGES):
            list(pool.map(work, range(_THREADS)))
            readings.append(memory())
    require_flat(f"{calls:,} kernel calls", readings, device_slack=1 << 16)  # buffers grow with the largest batch


def models_in_turn(models: int) -> None:
    readings = [memory()]
    for seed in range(models):
        ppl.sample(model(seed), backend="opencl", draws=20, warmup=20, chains=2, seed=seed, progress=False)
        readings.append(memory())
    require_flat(f"{models} models", readings, device_slack=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--models", type=int, default=200)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ppl.ConvergenceWarning)
    print(f"On {len(os.sched_getaffinity(0))} cores; pin it with taskset -c 0", flush=True)
    with jax.default_device(jax.devices("cpu")[0]):
        kernel_calls(options.calls)
    models_in_turn(options.models)
    print("No hang, and flat memory")


if __name__ == "__main__":
    main()
