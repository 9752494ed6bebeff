"""Discrete variables, summed out. It needs funsor for NumPyro's enumeration, and R with glmmTMB for the salamanders.

gradient: beside the same model summed by hand, with `logsumexp` in a `factor`.
sampling: effective draws per second of the worst parameter, beside NumPyro's enumeration.
"""

import argparse
import io
import json
import os
import subprocess
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from statistics import median
from time import perf_counter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from jax.nn import logsumexp
from numpyro.contrib.control_flow import scan
from numpyro.diagnostics import effective_sample_size
from numpyro.distributions import Distribution
from numpyro.infer import MCMC, NUTS

import ppl
from benchmarks import posteriordb
from benchmarks.mixed_models import data
from benchmarks.timing import Contender, print_header, print_row, race
from ppl import distributions as dist

Parameters = dict[str, jax.Array]
Draws = dict[str, np.ndarray]  # by chain and draw
PLAIN = numpyro.distributions


class Problem(NamedTuple):
    priors: dict[str, Distribution]
    summed: Callable[[Parameters], None]
    by_hand: dict[str, Callable[[Parameters], jax.Array]]  # the log likelihood, in each spelling
    enumerated: Callable[[Parameters], None]


def _ordered(loc: np.ndarray, scale: float) -> Distribution:
    return PLAIN.TransformedDistribution(PLAIN.Normal(loc, scale).to_event(1), PLAIN.transforms.OrderedTransform())


def change_point() -> Problem:
    y = np.bincount(data("boot", "coal")["date"].astype(int) - 1851)
    year = np.arange(len(y))

    def rate(p: Parameters, change: jax.Array) -> jax.Array:
        return jnp.where(year < change, p["rate"][0], p["rate"][1])

    def summed(p: Parameters) -> None:
        ppl.sum_out("change", dist.DiscreteUniform(0, 111), lambda z: ppl.observe("y", dist.Poisson(rate(p, z)), y))

    def table(p: Parameters) -> jax.Array:
        return logsumexp(dist.Poisson(rate(p, year[:, None])).log_prob(y).sum(1)) - np.log(len(y))

    def running_sums(p: Parameters) -> jax.Array:
        early, late = dist.Poisson(p["rate"][:, None]).log_prob(y)
        return late.sum() + logsumexp(jnp.cumsum(early - late) - (early - late)) - np.log(len(y))

    def enumerated(p: Parameters) -> None:
        change = numpyro.sample("change", PLAIN.Categorical(logits=np.zeros(len(y))), infer={"enumerate": "parallel"})
        with numpyro.plate("years", len(y)):
            numpyro.sample("y", PLAIN.Poisson(rate(p, change)), obs=y)

    priors = {"rate": PLAIN.Exponential(np.ones(2)).to_event(1)}
    return Problem(priors, summed, {"logsumexp": table, "running sums": running_sums}, enumerated)


def mixture() -> Problem:
    y = data("datasets", "faithful")["eruptions"].to_numpy()

    def summed(p: Parameters) -> None:
        mu, sd = p["mu"], p["sd"]
        ppl.sum_out("z", dist.Categorical(p["w"]), lambda z: ppl.observe("y", dist.Normal(mu[z], sd[z]), y), per="row")

    def table(p: Parameters) -> jax.Array:
        return logsumexp(jnp.log(p["w"])[:, None] + dist.Normal(p["mu"][:, None], p["sd"][:, None]).log_prob(y), 0)

    def enumerated(p: Parameters) -> None:
        with numpyro.plate("rows", len(y)):
            z = numpyro.sample("z", PLAIN.Categorical(p["w"]), infer={"enumerate": "parallel"})
            numpyro.sample("y", PLAIN.Normal(p["mu"][z], p["sd"][z]), obs=y)

    priors = {
        "mu": _ordered(np.array([2.0, 0.5]), 0.5),
        "sd": PLAIN.HalfNormal(np.ones(2)).to_event(1),
        "w": PLAIN.Dirichlet(np.ones(2)),
    }
    return Problem(priors, summed, {"logsumexp": table}, enumerated)


def occupancy() -> Problem:
    """Price and others' stream salamanders: seven kinds at 23 sites, on four visits."""
    text = subprocess.check_output(["Rscript", "-e", "write.csv(glmmTMB::Salamanders)"], text=True)
    visits = pd.read_csv(io.StringIO(text)).sort_values(["site", "spp"])
    seen, day = (visits["count"].to_numpy() > 0) * 1, visits["DOY"].to_numpy()
    unit, mined = np.arange(len(visits)) // 4, (visits["mined"].to_numpy()[::4] == "yes") * 1

    def occupied(p: Parameters) -> jax.Array:
        return p["a"][0] + p["a"][1] * mined

    def detection(p: Parameters) -> jax.Array:
        return p["b"][0] + p["b"][1] * day

    def summed(p: Parameters) -> None:
        def body(z: jax.Array) -> None:
            ppl.observe("seen", dist.Bernoulli(z * jax.nn.sigmoid(detection(p))), seen)

        ppl.sum_out("z", dist.Bernoulli(logits=occupied(p)), body, per=unit)

    def table(p: Parameters) -> jax.Array:
        z = np.array([[0], [1]])
        rows = dist.Bernoulli(z * jax.nn.sigmoid(detection(p))).log_prob(seen)
        totals = jax.ops.segment_sum(rows.T, unit, len(mined)).T
        return logsumexp(dist.Bernoulli(logits=occupied(p)).log_prob(z) + totals, 0)

    def two_cases(p: Parameters) -> jax.Array:
        rows = dist.Bernoulli(logits=detection(p)).log_prob(seen)
        present = jax.nn.log_sigmoid(occupied(p)) + jax.ops.segment_sum(rows, unit, len(mined))
        return jnp.where(np.bincount(unit, seen) > 0, present, jnp.logaddexp(present, jax.nn.log_sigmoid(-occupied(p))))

    def enumerated(p: Parameters) -> None:
        with numpyro.plate("units", len(mined), dim=-2):
            z = numpyro.sample("z", PLAIN.Bernoulli(logits=occupied(p)[:, None]), infer={"enumerate": "parallel"})
            with numpyro.plate("visits", 4, dim=-1):
                chance = z * jax.nn.sigmoid(detection(p)).reshape(-1, 4)
                numpyro.sample("seen", PLAIN.Bernoulli(chance), obs=seen.reshape(-1, 4))

    priors = {name: PLAIN.Normal(np.zeros(2), 2).to_event(1) for name in "ab"}
    return Problem(priors, summed, {"logsumexp": table, "the unoccupied case worked out": two_cases}, enumerated)


def hidden_markov() -> Problem:
    y = np.array(json.loads((posteriordb.FOLDER / "hmm_example-hmm_example" / "data.json").read_text())["y"])
    initial = np.array([0.5, 0.5])

    def summed(p: Parameters) -> None:
        ppl.sum_out("z", dist.MarkovChain(initial, p["A"]), lambda z: ppl.observe("y", dist.Normal(p["mu"][z], 1), y))

    def forward(p: Parameters) -> jax.Array:
        rows, moves = dist.Normal(p["mu"], 1).log_prob(y[:, None]), jnp.log(p["A"])

        def step(last: jax.Array, row: jax.Array) -> tuple[jax.Array, None]:
            return row + jnp.logaddexp(*(last[:, None] + moves)), None

        return logsumexp(jax.lax.scan(step, np.log(initial) + rows[0], rows[1:])[0])

    def enumerated(p: Parameters) -> None:
        def step(last: jax.Array, row: jax.Array) -> tuple[jax.Array, None]:
            z = numpyro.sample(
                "z", PLAIN.Categorical(jnp.vstack([p["A"], initial])[last]), infer={"enumerate": "parallel"}
            )
            numpyro.sample("y", PLAIN.Normal(p["mu"][z], 1), obs=row)
            return z, None

        scan(step, 2, jnp.asarray(y))

    priors = {"A": PLAIN.Dirichlet(np.ones((2, 2))).to_event(1), "mu": _ordered(np.array([3.0, 2.0]), 1)}
    return Problem(priors, summed, {"the forward algorithm": forward}, enumerated)


PROBLEMS = {"change point": change_point, "mixture": mixture, "occupancy": occupancy, "hidden Markov": hidden_markov}


def _model(problem: Problem, likelihood: Callable[[Parameters], None]) -> ppl.Model:
    return ppl.model(lambda: likelihood({name: ppl.assume(name, prior) for name, prior in problem.priors.items()}))()


def gradient(names: list[str]) -> None:
    print_header("Model", "sum_out, µs", "By hand, with", "µs", "Ratio")
    for name in names:
        problem = PROBLEMS[name]()
        density = ppl.LogDensity(_model(problem, problem.summed))
        ours = Contender(density.logdensity, point := np.linspace(0.1, 0.9, density.dimension))
        for spelling, total in problem.by_hand.items():
            model = _model(problem, lambda p, total=total: ppl.factor("y", total(p)))
            ours.require_agreement(theirs := Contender(ppl.LogDensity(model).logdensity, point))
            times = 1e6 * race([ours, theirs], 9)
            print_row(name, median(times[:, 0]), spelling, median(times[:, 1]), median(times[:, 0] / times[:, 1]))


def _in_numpyro(problem: Problem, by_hand: bool) -> Callable[[int], Draws]:
    """Its `MCMC`, with the fastest `chain_method`; or `by_hand`, a whole chain compiled once and run on threads."""

    def model() -> None:
        problem.enumerated({name: numpyro.sample(name, prior) for name, prior in problem.priors.items()})

    kernel = NUTS(model)
    mcmc = MCMC(kernel, num_warmup=500, num_samples=1000, num_chains=4, chain_method="parallel", progress_bar=False)

    def run_mcmc(seed: int) -> Draws:
        mcmc.run(jax.random.PRNGKey(seed))
        return jax.device_get(mcmc.get_samples(group_by_chain=True))

    @jax.jit
    def chain(key: jax.Array) -> Parameters:
        def step(state: NamedTuple, _: None) -> tuple[NamedTuple, Parameters]:
            return (state := kernel.sample(state, (), {})), state.z

        points = jax.lax.scan(step, kernel.init(key, 500, model_args=(), model_kwargs={}), length=1500)[1]
        return {name: PLAIN.biject_to(prior.support)(points[name][500:]) for name, prior in problem.priors.items()}

    def run(seed: int) -> Draws:
        keys = jax.random.split(jax.random.PRNGKey(seed), 4)
        compiled = chain.lower(keys[0]).compile()
        with ThreadPoolExecutor(4) as pool:
            return jax.tree.map(
                lambda *each: np.stack(each), *pool.map(lambda key: jax.device_get(compiled(key)), keys)
            )

    return run if by_hand else run_mcmc


def _rate(run: Callable[[int], Draws], seed: int) -> tuple[float, np.ndarray]:
    start, draws, end = perf_counter(), run(seed), perf_counter()
    table = np.concatenate([own.reshape(4, 1000, -1) for _, own in sorted(draws.items())], 2)
    return float(effective_sample_size(table).min() / (end - start)), table.reshape(4000, -1)


def _rates(name: str) -> list[int]:
    problem, rates = PROBLEMS[name](), []

    def ours(seed: int) -> Draws:
        posterior = ppl.sample(_model(problem, problem.summed), seed=seed, progress=False).posterior
        return {site: posterior[site].values for site in problem.priors}

    runs = ours, _in_numpyro(problem, by_hand=False), _in_numpyro(problem, by_hand=True)
    for seed in range(6):
        each, (draws, *others) = zip(*(_rate(run, seed) for run in runs), strict=True)
        for other in others:
            np.testing.assert_array_less(np.abs(draws.mean(0) - other.mean(0)), 0.2 * draws.std(0))
        rates.append(each)
    return [round(rate) for rate in (*rates[0], *np.median(rates[1:], axis=0))]


def sampling(names: list[str]) -> None:
    """Each in a new process, with nothing compiled."""
    print_header("Model", "First fit: ppl", "MCMC", "By hand", "Later fits: ppl", "MCMC", "By hand")
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name, rates in zip(names, pool.map(_rates, names), strict=True):
            print_row(name, *rates)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["gradient", "sampling"])
    parser.add_argument("--models", nargs="+", choices=list(PROBLEMS), default=list(PROBLEMS))
    options = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    {"gradient": gradient, "sampling": sampling}[options.part](options.models)
