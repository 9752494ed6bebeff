"""Peak memory of one chain, and its time per gradient after warm-up, as a hierarchical GLM's groups grow."""

import argparse
import multiprocessing
import resource
import warnings
from concurrent.futures import ProcessPoolExecutor
from time import perf_counter

import ppl
from benchmarks.samplers import hierarchical
from benchmarks.timing import print_header, print_row


def megabytes_and_milliseconds(groups: int) -> tuple[float, float]:
    warnings.simplefilter("ignore", ppl.ConvergenceWarning)
    model, seconds, gradients = hierarchical(groups), [], []
    fit = ppl.sample(model, draws=1, chains=1, seed=1, progress=False)
    for draws in (10, 100):  # the difference leaves out what each call costs
        start = perf_counter()
        gradients.append(int(ppl.sample(model, draws=draws, resume=fit, progress=False).sample_stats["n_steps"].sum()))
        seconds.append(perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return peak, 1e3 * (seconds[1] - seconds[0]) / (gradients[1] - gradients[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", type=int, nargs="+", default=[10_000, 100_000])
    print_header("Groups", "Peak, MB", "Per gradient, ms")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for groups in parser.parse_args().groups:
            print_row(f"{groups:,}", *pool.submit(megabytes_and_milliseconds, groups).result())


if __name__ == "__main__":
    main()
