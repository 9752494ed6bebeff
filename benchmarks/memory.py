"""Peak memory of a default warm-up and 100 draws of one chain, as a hierarchical GLM's groups double."""

import argparse
import multiprocessing
import resource
import warnings
from concurrent.futures import ProcessPoolExecutor

import ppl
from benchmarks.samplers import hierarchical
from benchmarks.timing import print_header, print_row


def peak_megabytes(groups: int) -> float:
    warnings.simplefilter("ignore", ppl.ConvergenceWarning)
    ppl.sample(hierarchical(groups), draws=100, chains=1, seed=1, progress=False)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", type=int, nargs="+", default=[5000, 10_000, 20_000, 40_000])
    print_header("Groups", "Peak, MB")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for groups in parser.parse_args().groups:
            print_row(f"{groups:,}", pool.submit(peak_megabytes, groups).result())


if __name__ == "__main__":
    main()
