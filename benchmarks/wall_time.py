"""Whole fits beside a peer, each in a new process, with compilation counted.

rand:    4 chains on the RAND data, as smallest bulk ESS per second.
mle:     a negative binomial MLE with standard errors at 1,024,000 x 32.
flights: a logistic MLE with standard errors on the New York flights, with `dest` as a factor: 133 columns.
military: the same on 1,414,593 rows of few kinds.
insteval: NUTS on InstEval with crossed effects, as smallest bulk ESS per second. The peers run fewer chains.

Imports sit inside the functions, so that a process pays only for its own.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

Outcome = dict[str, Any]  # "seconds"; "estimate" and "error", to check agreement; perhaps "ess"


def from_draws(start: float, draws: Any) -> Outcome:
    stacked = np.concatenate(
        [np.reshape(np.asarray(draws[name]), (len(draws[name]), 1000, -1)) for name in sorted(draws)], axis=2
    )
    seconds = perf_counter() - start
    from benchmarks.samplers import least_ess

    ess = least_ess({"all": stacked})
    return {
        "seconds": seconds,
        "ess": ess,
        "estimate": stacked.mean((0, 1)),
        "error": 5 * stacked.std((0, 1)) / ess**0.5,
    }


def numpyro_draws(model: Callable[[], None], chain_method: str, chains: int = 4) -> Any:
    import jax
    import numpyro

    numpyro.enable_x64()
    numpyro.set_host_device_count(4 if chain_method == "parallel" else 1)
    options = {"num_warmup": 1000, "num_samples": 1000, "num_chains": chains, "progress_bar": False}
    mcmc = numpyro.infer.MCMC(numpyro.infer.NUTS(model), chain_method=chain_method, **options)
    mcmc.run(jax.random.key(1))
    return mcmc.get_samples(group_by_chain=True)


def rand_ppl() -> Outcome:
    import ppl
    from benchmarks.samplers import rand

    model = rand()
    return from_draws(perf_counter(), ppl.sample(model, seed=1, progress=False).posterior)


def rand_numpyro() -> Outcome:
    import jax.numpy as jnp
    from numpyro import distributions as dist
    from numpyro import sample
    from statsmodels.datasets import randhie

    frame = randhie.load_pandas().data
    x, y = frame.drop(columns="mdvis").to_numpy(), frame["mdvis"].to_numpy()

    def visits() -> None:
        alpha, beta = sample("alpha", dist.Normal(0, 5)), sample("beta", dist.Normal(0, 1).expand([x.shape[1]]))
        phi = sample("phi", dist.Exponential(1))
        sample("y", dist.NegativeBinomialLogits(phi, alpha + x @ beta - jnp.log(phi)), obs=y)

    return from_draws(perf_counter(), numpyro_draws(visits, "parallel"))


def large_counts() -> tuple[np.ndarray, np.ndarray]:
    generator = np.random.default_rng(0)
    x = generator.normal(size=(1_024_000, 32))
    return x, generator.negative_binomial(2, 2 / (2 + np.exp(1 + x @ generator.normal(0, 0.1, 32))))


def mle_ppl() -> Outcome:
    import ppl
    from examples.rand import visits

    x, y = large_counts()
    start = perf_counter()
    result = ppl.maximum_likelihood(visits(x, y))
    return {"seconds": perf_counter() - start, "estimate": result.params["beta"], "error": 0.01 * result.stderr["beta"]}


def mle_statsmodels(method: str) -> Outcome:
    import statsmodels.api as sm

    x, y = large_counts()
    design = sm.add_constant(x)
    start = perf_counter()
    result = sm.NegativeBinomial(y, design, check_rank=False).fit(method=method, maxiter=200, disp=0)
    errors = result.bse
    return {"seconds": perf_counter() - start, "estimate": result.params[1:-1], "error": 0.01 * errors[1:-1]}


def _fixed_effects(name: str) -> Any:
    from examples.real_designs import load

    study = load(name)
    factors = study.factors.join(study.groups.filter(["dest"]))
    return study._replace(factors=factors, groups=study.groups[[]])


def logistic_ppl(name: str) -> Outcome:
    import ppl
    from examples.real_designs import logistic

    study = _fixed_effects(name)
    x = study.x()
    start = perf_counter()
    result = ppl.maximum_likelihood(logistic(x, study.groups, study.y))
    seconds, first = perf_counter() - start, slice(study.numeric.shape[1])
    return {"seconds": seconds, "estimate": result.params["beta"][first], "error": 0.01 * result.stderr["beta"][first]}


def logistic_glum(name: str) -> Outcome:
    from glum import GeneralizedLinearRegressor

    study = _fixed_effects(name)
    x, y, first = study.numeric.join(study.factors), study.y.to_numpy(float), slice(study.numeric.shape[1])
    start = perf_counter()
    fit = GeneralizedLinearRegressor(family="binomial", alpha=0, drop_first=True).fit(x, y)
    errors = fit.std_errors(x, y, robust=False)[1:]
    return {"seconds": perf_counter() - start, "estimate": fit.coef_[first], "error": 0.01 * errors[first]}


def insteval_ppl() -> Outcome:
    import ppl
    from examples.real_designs import load

    model = load("InstEval").model(centred=True)
    return from_draws(perf_counter(), ppl.sample(model, seed=1, progress=False).posterior)


def _insteval_for_peers() -> tuple[Callable[..., Any], dict[str, int], Any]:
    """The linear predictor with every factor gathered, the sizes of beta and the effects, and y."""
    from examples.real_designs import load

    study = load("InstEval")
    codes = {name: column.cat.codes.to_numpy(np.int32) for name, column in study.factors.join(study.groups).items()}
    service = study.numeric["service"].to_numpy(float)

    def predictor(xp: Any, alpha: Any, beta: Any, u_s: Any, u_d: Any) -> Any:
        eta, at = alpha + beta[0] * service + u_s[codes["s"]] + u_d[codes["d"]], 1
        for name in study.factors:
            levels = int(codes[name].max())
            eta, at = eta + xp.concatenate([xp.zeros(1), beta[at : at + levels]])[codes[name]], at + levels
        return eta

    sizes = {"beta": study.x().shape[1]} | {name: int(codes[name].max()) + 1 for name in study.groups}
    return predictor, sizes, study.y.to_numpy(int)


def insteval_numpyro() -> Outcome:
    import jax.numpy as jnp
    from numpyro import distributions as dist
    from numpyro import sample

    predictor, sizes, y = _insteval_for_peers()

    def ratings() -> None:
        alpha, beta = sample("alpha", dist.Normal(0, 2.5)), sample("beta", dist.Normal(0, 2.5).expand([sizes["beta"]]))
        u = [
            sample(f"u_{g}", dist.Normal(0, sample(f"scale_{g}", dist.Exponential(1))).expand([sizes[g]])) for g in "sd"
        ]
        sample("y", dist.BernoulliLogits(predictor(jnp, alpha, beta, *u)), obs=y)

    return from_draws(perf_counter(), numpyro_draws(ratings, "sequential", chains=1))


def insteval_nutpie(chains: int = 2) -> Outcome:
    """Through PyMC and Numba, with a chain on each core."""
    import nutpie
    import pymc as pm
    import pytensor.tensor as pt

    (predictor, sizes, y), start = _insteval_for_peers(), perf_counter()
    with pm.Model() as model:
        alpha, beta = pm.Normal("alpha", 0, 2.5), pm.Normal("beta", 0, 2.5, shape=sizes["beta"])
        u = [pm.Normal(f"u_{g}", 0, pm.Exponential(f"scale_{g}", 1), shape=sizes[g]) for g in "sd"]
        pm.Bernoulli("y", logit_p=predictor(pt, alpha, beta, *u), observed=y)
    posterior = nutpie.sample(nutpie.compile_pymc_model(model), chains=chains, seed=1, progress_bar=False).posterior
    return from_draws(start, {variable.name: posterior[variable.name] for variable in model.free_RVs})


RACES: dict[str, dict[str, Callable[[], Outcome]]] = {
    "insteval": {"ppl": insteval_ppl, "NumPyro": insteval_numpyro, "nutpie": insteval_nutpie},
    "rand": {"ppl": rand_ppl, "NumPyro, parallel": rand_numpyro},
    "mle": {"ppl": mle_ppl} | {f"statsmodels, {m}": partial(mle_statsmodels, m) for m in ("bfgs", "lbfgs", "newton")},
    **{
        name: {"ppl": partial(logistic_ppl, name), "glum": partial(logistic_glum, name)}
        for name in ("flights", "military")
    },
}


def in_new_process(race: str, name: str, cache: str | None) -> Outcome:
    """`cache` is emptied first. ppl tries a driver once for each such folder, so only the first round pays for that."""
    command = [sys.executable, "-m", "benchmarks.wall_time", race, "--only", name]
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    if cache:
        shutil.rmtree(cache)
        os.mkdir(cache)
        environment |= {"POCL_CACHE_DIR": cache, "CUDA_CACHE_PATH": cache}
    return json.loads(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("race", choices=RACES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cached-kernels", action="store_true", help="keep the OpenCL driver's cache of built kernels")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    options = parser.parse_args()
    entrants = RACES[options.race]
    if options.only:
        print(json.dumps(entrants[options.only](), default=np.ndarray.tolist))
        return
    with tempfile.TemporaryDirectory() as folder:
        cache = None if options.cached_kernels else folder
        rounds = [{name: in_new_process(options.race, name, cache) for name in entrants} for _ in range(options.rounds)]
    ours = rounds[0]["ppl"]
    for name, first in rounds[0].items():
        gap = np.abs(np.subtract(first["estimate"], ours["estimate"]))
        np.testing.assert_array_less(gap, np.hypot(first["error"], ours["error"]), f"{name} disagrees")
        seconds = median(outcomes[name]["seconds"] for outcomes in rounds)
        print(
            f"{name}: {seconds:.2f} s"
            + (f", ESS {first['ess']:.0f}, {first['ess'] / seconds:.1f} per s" if "ess" in first else "")
        )


if __name__ == "__main__":
    main()
