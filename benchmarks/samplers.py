"""Smallest bulk ESS per 1,000 gradients, warm-up and start-up counted, beside NumPyro and nutpie.

All three sample the same unconstrained density, with 4 chains of 1,000 draws and their own defaults.
"""

import argparse
import ctypes
import threading
import warnings
from collections.abc import Callable
from itertools import count
from typing import Any

import jax
import numpy as np
import xarray as xr
from numpyro.infer import NUTS
from statsmodels.datasets import randhie

import ppl
from benchmarks import posteriordb
from benchmarks.timing import print_header, print_row
from examples import real_designs
from examples.rand import visits
from ppl import distributions as dist
from ppl.inference.arviz_versions import arviz

CHAINS, DRAWS = 4, 1000
Run = tuple[dict[str, Any], int]  # draws by name, and gradients


@ppl.model
def varying_intercepts(x: np.ndarray, group: np.ndarray, y: np.ndarray, groups: int) -> None:
    mean, scale = ppl.assume("mean", dist.Normal(0, 2)), ppl.assume("scale", dist.HalfNormal(1))
    effects = mean + scale * ppl.assume("z", dist.Normal(0, 1), shape=groups)
    beta = ppl.assume("beta", dist.Normal(0, 1), shape=x.shape[1])
    ppl.observe("y", dist.BernoulliLogitGLM(x, effects[group], beta), y)


def hierarchical(groups: int = 5000) -> ppl.Model:
    generator = np.random.default_rng(0)
    group, x = np.arange(groups).repeat(5), generator.normal(size=(5 * groups, 4))
    eta = generator.normal(-0.5, 0.8, groups)[group] + x @ [0.5, -0.3, 0.2, 0]
    return varying_intercepts(x, group, eta + generator.logistic(size=len(x)) > 0, groups)


def rand() -> ppl.Model:
    frame = randhie.load_pandas().data
    return visits(frame.drop(columns="mdvis"), frame["mdvis"])


def model_named(name: str, centred: bool) -> ppl.Model:
    if name in posteriordb.POSTERIORS:
        return posteriordb.load(name)
    if name == "sleepstudy":
        return real_designs.sleepstudy(centred)
    return {"rand": rand, "hierarchical": hierarchical}.get(name, lambda: real_designs.load(name).model(centred))()


def least_ess(draws: dict[str, Any]) -> float:
    stacked = np.concatenate([np.reshape(values, (len(values), DRAWS, -1)) for values in draws.values()], axis=2)
    varying = stacked[..., stacked.std(axis=(0, 1)) > 1e-12]
    return float(arviz().ess(xr.Dataset({"x": (("chain", "draw", "entry"), varying)}))["x"].min())


def run_ppl(density: ppl.LogDensity, seed: int) -> Run:
    posterior = ppl.sample(density.model, seed=seed, progress=False).posterior
    return {name: posterior[name].values for name in density._target.layout.places}, posterior.attrs[
        "gradient_evaluations"
    ]


def run_numpyro(density: ppl.LogDensity, seed: int) -> Run:
    kernel, generator = NUTS(potential_fn=lambda x: -density.logdensity(x)), np.random.default_rng(seed)

    def chain(key: jax.Array, start: jax.Array) -> tuple[jax.Array, jax.Array]:
        def step(state: Any, _: None) -> tuple[Any, tuple[jax.Array, jax.Array]]:
            state = kernel.sample(state, (), {})
            return state, (state.z, state.num_steps)

        return jax.lax.scan(step, kernel.init(key, 1000, start, (), {}), length=1000 + DRAWS)[1]

    compiled = vars(density).setdefault("numpyro_chain", jax.jit(chain))
    starts = (generator.uniform(-2, 2, density.dimension) for _ in count())
    finite = (x for x in starts if np.isfinite(density.logdensity_and_gradient(x)[1]).all())
    points, steps = zip(
        *(compiled(key, next(finite)) for key in jax.random.split(jax.random.key(seed), CHAINS)), strict=True
    )
    return density.constrain(np.stack(points)[:, -DRAWS:]), int(np.sum(steps)) + CHAINS


def run_nutpie(density: ppl.LogDensity, seed: int, **options: Any) -> Run:
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    calls, size, local = count(), density.dimension, threading.local()

    def log_density(x: np.ndarray) -> tuple[float, np.ndarray]:
        next(calls)
        if not vars(local):  # keep this Rust thread's Python state between calls: JAX is slow to rebuild its own
            local.kept = ctypes.pythonapi.PyGILState_Ensure()
        value, slope = density.logdensity_and_gradient(x)
        return float(np.asarray(value)), np.array(slope)

    model = from_pyfunc(
        size, lambda: log_density, lambda *_: lambda x: {"x": np.array(x)}, [np.dtype(float)], [(size,)], ["x"]
    )
    trace = nutpie.sample(model, draws=DRAWS, chains=CHAINS, cores=1, seed=seed, progress_bar=False, **options)
    return density.constrain(trace.posterior["x"].values), next(calls)


SAMPLERS: dict[str, Callable[[ppl.LogDensity, int], Run]] = {
    "ppl": run_ppl,
    "numpyro": run_numpyro,
    "nutpie": run_nutpie,
    "nutpie-low-rank": lambda density, seed: run_nutpie(density, seed, adaptation="low_rank"),
}


def efficiency(draws: dict[str, Any], gradients: int) -> float:
    return 1000 * least_ess(draws) / gradients


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models",
        nargs="*",
        default=list(posteriordb.POSTERIORS),
        help="posteriors, real designs, sleepstudy, rand, hierarchical",
    )
    parser.add_argument("--samplers", nargs="+", choices=list(SAMPLERS), default=["ppl", "numpyro", "nutpie"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--non-centred", action="store_true", help="the spelling of a real design's effects")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ppl.ConvergenceWarning)
    print_header("Posterior", *options.samplers, *(f"ppl / {peer}" for peer in options.samplers[1:]))
    table = []
    for name in options.models:
        density = ppl.LogDensity(model_named(name, centred=not options.non_centred))
        seeds = range(1, options.seeds + 1)
        row = np.array(
            [np.median([efficiency(*SAMPLERS[s](density, seed)) for seed in seeds]) for s in options.samplers]
        )
        print_row(name, *row, *row[0] / row[1:])
        table.append(row)
    means = np.exp(np.log(table).mean(axis=0))
    print_row("geometric mean", *means, *means[0] / means[1:])


if __name__ == "__main__":
    main()
