"""What it costs to spread a logistic regression's rows over a Dask cluster of this machine, or over two devices."""

import argparse
import logging
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pyopencl as cl
from distributed import Client, LocalCluster

import ppl
from benchmarks.timing import Contender, print_header, print_row, race
from ppl import distributions as dist
from ppl.ocl.device import default_device
from ppl.ocl.runtime import runtime

COLUMNS = [f"x{j}" for j in range(32)]
_FILE_ROWS = 250_000
_kernel_seconds: list[float] = []  # on a worker


@ppl.model
def logistic(x: Any, y: Any) -> None:
    alpha = ppl.assume("alpha", dist.Normal(0, 5))
    beta = ppl.assume("beta", dist.Normal(0, 1), shape=x.shape[1])
    ppl.observe("y", dist.BernoulliLogitGLM(x, alpha, beta), y)


def part(rows: int, seed: int) -> pd.DataFrame:
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(generator.normal(size=(rows, len(COLUMNS))), columns=COLUMNS)
    return frame.assign(y=(generator.logistic(size=rows) < frame["x0"] - frame["x1"] / 2).astype(int))


def write(folder: Path, rows: int) -> None:
    for number, start in enumerate(range(0, rows, _FILE_ROWS)):
        part(min(_FILE_ROWS, rows - start), number).to_parquet(folder / f"{number:04}.parquet", compression=None)


@contextmanager
def local_client(workers: int) -> Iterator[Client]:
    """Each worker's kernel gets an equal share of the cores."""
    threads = str(max(1, psutil.cpu_count() // workers))
    settings = {"POCL_MAX_PTHREAD_COUNT": threads, "POCL_CPU_MAX_CU_COUNT": threads}
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "memory_limit": 0,
        "silence_logs": logging.ERROR,
        "env": settings,
    }
    with LocalCluster(n_workers=workers, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def growth(work: Callable[[], Any]) -> tuple[Any, int]:
    """The result, and the most bytes by which this process grew meanwhile."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.02):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    try:
        return work(), max(sizes) - sizes[0]
    finally:
        done.set()


def _time_kernels() -> None:
    from benchmarks import cluster
    from ppl.ocl.launch import Launcher

    def timed(*arguments: Any, totals: Any = Launcher.totals) -> Any:
        start, found = perf_counter(), totals(*arguments)
        cluster._kernel_seconds.append(perf_counter() - start)
        return found

    Launcher.totals = timed


def _kernel_times(count: int) -> list[float]:
    from benchmarks import cluster

    return cluster._kernel_seconds[-count:]


def _peak_bytes() -> int:
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def on_workers(rows: int, workers: int, calls: int = 100) -> None:
    with tempfile.TemporaryDirectory() as folder, local_client(workers) as client:
        write(Path(folder), rows)
        client.run(_time_kernels)
        frame, x, start = dd.read_parquet(folder), np.linspace(-0.1, 0.1, len(COLUMNS) + 1), perf_counter()

        def first_gradient() -> tuple[Any, Any]:
            density = ppl.LogDensity(logistic(frame[COLUMNS], frame["y"]), backend="opencl")
            return density, density.logdensity_and_gradient(x)

        (density, found), grown = growth(first_gradient)
        setup, seconds = perf_counter() - start, []
        for _ in range(calls):
            start = perf_counter()
            density.logdensity_and_gradient(x)
            seconds.append(perf_counter() - start)
        kernel = np.max(list(client.run(_kernel_times, calls).values()), axis=0)
        peak = max(client.run(_peak_bytes).values())
        client.shutdown()
        frame = pd.read_parquet(folder)
    alone = Contender(ppl.LogDensity(logistic(frame[COLUMNS], frame["y"]), backend="opencl").logdensity, x)
    np.testing.assert_allclose(np.append(*found), np.append(alone.value, alone.gradient), rtol=1e-9)
    times = [np.median(each) * 1e3 for each in (seconds, kernel, seconds - kernel, race([alone], 5))]
    print_row(f"{rows:,}", workers, setup, *times, round(grown / 1e6), round(peak / 1e6))


def on_halves(rows: int) -> None:
    whole = runtime(default_device().key).context.devices[0]
    halves = whole.create_sub_devices([cl.device_partition_property.EQUALLY, whole.max_compute_units // 2])[:2]
    frame, x = part(rows, 0), np.linspace(-0.1, 0.1, len(COLUMNS) + 1)
    model = logistic(frame[COLUMNS], frame["y"])
    one, two = (Contender(ppl.LogDensity(model, backend=backend).logdensity, x) for backend in (whole, halves))
    one.require_agreement(two)
    print_row(f"{rows:,}", *np.median(race([one, two], 9), axis=0) * 1e3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("over", choices=["workers", "devices"])
    parser.add_argument("--rows", type=int, nargs="+", default=[60_000, 600_000, 6_000_000])
    parser.add_argument("--workers", type=int, nargs="+", default=[2])
    options = parser.parse_args()
    if options.over == "devices":
        print_header("Rows", "One device, ms", "Its two halves")
        for rows in options.rows:
            on_halves(rows)
        return
    times = ["Set-up, s", "Gradient, ms", "Slower kernel", "Overhead", "One process"]
    print_header("Rows", "Workers", *times, "Client grows, MB", "Worker's peak")
    for workers in options.workers:
        for rows in options.rows:
            on_workers(rows, workers)


if __name__ == "__main__":
    main()
