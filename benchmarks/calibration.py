"""Simulation-based calibration: over data drawn from the prior, the true value's rank among the draws is uniform."""

import argparse
import warnings
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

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


@ppl.model
def crossed(y: np.ndarray | None) -> None:
    eta = ppl.assume("alpha", dist.Normal(0, 1))
    for name, levels in (("row", 6), ("column", 5)):
        u = ppl.assume(name, dist.Normal(0, ppl.assume(f"scale_{name}", dist.HalfNormal(1))), shape=levels)
        eta = eta + u[np.arange(30) % levels]
    ppl.observe("y", dist.BinomialLogits(eta, 4), y)


@ppl.model
def slopes(y: np.ndarray | None) -> None:
    mean, scales = ppl.assume("mean", dist.Normal(0, 1), shape=2), ppl.assume("scales", dist.HalfNormal(1), shape=2)
    root = scales[:, None] * ppl.assume("correlation", dist.LKJCholesky(2))
    u = ppl.assume("u", dist.MultivariateNormal(mean, scale_tril=root), shape=5)[np.arange(30) % 5]
    ppl.observe("y", dist.Normal(u[:, 0] + u[:, 1] * _X[:, 0], ppl.assume("sigma", dist.LogNormal(0, 0.5))), y)


MODELS = {"glm": glm, "hierarchical": hierarchical, "crossed": crossed, "slopes": slopes}


def fit(name: str, seed: int, y: np.ndarray) -> dict[str, np.ndarray]:
    warnings.simplefilter("ignore", ppl.ConvergenceWarning)
    posterior = ppl.sample(MODELS[name](y), chains=1, draws=_KEPT * _THINNING, seed=seed, progress=False).posterior
    return {site: draws.values[0, ::_THINNING] for site, draws in posterior.data_vars.items()}


def ranks(name: str, simulations: int, pool: Executor) -> Iterator[tuple[str, np.ndarray]]:
    truth = ppl.prior_predictive(MODELS[name](None), draws=simulations, seed=1)
    fits = list(pool.map(partial(fit, name), range(simulations), truth.prior_predictive["y"].values[0]))
    for site, values in truth.prior.data_vars.items():
        below = np.sum([draws[site] for draws in fits] < values.values[0, :, None], axis=1)
        for j in np.flatnonzero(values.values[0].std(axis=0) > 1e-12):
            yield site + f"[{j}]" * (below.ndim > 1), below.reshape(simulations, -1)[:, j]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--simulations", type=int, default=300)
    parser.add_argument("--processes", type=int, help="default: one per core")
    options = parser.parse_args()
    print_header("Model", "Parameter", "Ranks by tenth", "p, chi-squared")
    p_values = []
    with ProcessPoolExecutor(options.processes, get_context("spawn")) as pool:
        for name in options.models:
            for label, values in ranks(name, options.simulations, pool):
                histogram = np.bincount(values * _BINS // (_KEPT + 1), minlength=_BINS)
                p_values.append(float(stats.chisquare(histogram).pvalue))
                print_row(name, label, histogram.tolist(), p_values[-1])
    if min(p_values) < 0.01 / len(p_values):
        raise SystemExit("The ranks are not uniform")


if __name__ == "__main__":
    main()
