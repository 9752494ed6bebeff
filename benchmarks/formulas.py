"""What a formula costs.

speed:  value and gradient beside the same model by hand, on the public data of examples/real_designs.py.
build:  time and peak memory of `ppl.regression`, with a factor of 30,000 levels and a random slope.
sample: divergences and R-hat under the default priors, for the models of examples/formulas.py.
"""

import argparse
import tracemalloc
import warnings
from timeit import repeat

import arviz as az
import numpy as np
import pandas as pd

import ppl
from benchmarks.designs import contender
from benchmarks.timing import print_header, print_row, race
from examples import formulas
from examples.real_designs import load
from ppl import distributions as dist


def speed(options: argparse.Namespace) -> None:
    print_header("Design", "Formula, ms", "By hand, ms", "Ratio")
    for name in options.names or ["flights", "InstEval", "VerbAgg", "Fertility", "military"]:
        study = load(name)
        fixed, frame = [*study.numeric, *study.factors], pd.concat(study[1:], axis=1).assign(outcome=study.y)
        text = " + ".join([*fixed, *(f"(1 | {group})" for group in study.groups)])
        priors = dict.fromkeys(["Intercept", *fixed], dist.Normal(0, 2.5))
        models = ppl.regression(f"outcome ~ {text}", frame, family="bernoulli", priors=priors), study.model(True)
        both = [contender(ppl.LogDensity(model)) for model in models]
        both[0].require_agreement(both[1])
        times = 1e3 * race(both, options.rounds)
        print_row(name, *np.median(times, 0), np.median(np.divide(*times.T)))


def build(options: argparse.Namespace) -> None:
    print_header("Formula", "Rows", "Seconds", "Peak, MB", "Peak / frame")
    for text in ("y ~ x + (x | g)", "y ~ x + C(g) + (x | h)"):
        for rows in (200_000, 2_000_000):
            _build(text, rows, options.rounds)


def _build(text: str, rows: int, rounds: int) -> None:
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(rows, 2)), columns=["y", "x"])
    frame["g"], frame["h"] = generator.integers(30_000, size=rows), generator.integers(100, size=rows)
    seconds = min(repeat(lambda: ppl.regression(text, frame), number=1, repeat=rounds))
    tracemalloc.start()
    ppl.regression(text, frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print_row(text.replace("|", "\\|"), f"{rows:,}", seconds, peak / 1e6, peak / frame.memory_usage(deep=True).sum())


def sample(options: argparse.Namespace) -> None:
    print_header("Model", "Seed", "Divergences", "Largest R-hat", "Of")
    warnings.simplefilter("ignore", ppl.ConvergenceWarning)
    for name in options.names or formulas.CALLS:
        model = formulas.load(name)
        for seed in range(1, 1 + options.seeds):
            fit = ppl.sample(model, seed=seed, progress=False)
            worst, site = max((float(values.max()), site) for site, values in az.rhat(fit).data_vars.items())
            print_row(name, seed, int(fit.sample_stats["diverging"].sum()), f"{worst:.4f}", site)


def main() -> None:
    races = {function.__name__: function for function in (speed, build, sample)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("race", choices=races)
    parser.add_argument("--names", nargs="+")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    races[options.race](options)


if __name__ == "__main__":
    main()
