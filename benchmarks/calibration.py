"""Simulation-based calibration: over data drawn from the prior, the true value's rank among the draws is uniform."""

import argparse
import warnings
from collections.abc import Callable

import numpy as np
from scipy import stats

import ppl
from benchmarks.timing import print_header, print_row
from ppl import distributions as dist

_KEPT, _THINNING, _BINS = 99, 10, 10
_X = np.random.default_rng(0).normal(size=(30, 2))


@ppl.model
def glm(y: np.ndarray | None) -> None:
    alpha, beta = ppl.assume("alpha", dist.Normal(1, 0.5)), ppl.assume("beta", dist.Normal(0, 0.5), shape=2)
    ppl.observe("y", dist.NegativeBinomialLogGLM(_X, alpha, beta, ppl.assume("phi", dist.Gamma(4, 1))), y)


@ppl.model
def hierarchical(y: np.ndarray | None) -> None:
    mean, scale = ppl.assume("mean", dist.Normal(0, 1)), ppl.assume("scale", dist.HalfNormal(1))
    ppl.observe("y", dist.Normal(mean + scale * ppl.assume("z", dist.Normal(0, 1), shape=5), 1), y)


def ranks(make: Callable[..., ppl.Model], simulations: int) -> dict[str, np.ndarray]:
    truth = ppl.prior_predictive(make(None), draws=simulations, seed=1)
    found: dict[str, list[np.ndarray]] = {name: [] for name in truth.prior.data_vars}
    for i, y in enumerate(truth.prior_predictive["y"].values[0]):
        posterior = ppl.sample(make(y), chains=1, draws=_KEPT * _THINNING, seed=i, progress=False).posterior
        for name, values in found.items():
            values.append(np.ravel((posterior[name].values[0, ::_THINNING] < truth.prior[name].values[0, i]).sum(0)))
    return {f"{name}[{j}]": column for name, values in found.items() for j, column in enumerate(np.transpose(values))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", type=int, default=300)
    simulations = parser.parse_args().simulations
    warnings.simplefilter("ignore", ppl.ConvergenceWarning)
    print_header("Model", "Parameter", "Ranks by tenth", "p, chi-squared")
    p_values = []
    for make in (glm, hierarchical):
        for name, values in ranks(make, simulations).items():
            histogram = np.bincount(values * _BINS // (_KEPT + 1), minlength=_BINS)
            p_values.append(float(stats.chisquare(histogram).pvalue))
            print_row(make.__name__, name, histogram.tolist(), p_values[-1])
    if min(p_values) < 0.01 / len(p_values):
        raise SystemExit("The ranks are not uniform")


if __name__ == "__main__":
    main()
