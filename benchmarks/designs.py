"""Value and gradient on designs with factors, groups or a sparse x, through `LogDensity` with backend="auto".

real:    the public data of examples/real_designs.py, beside NumPyro with every factor gathered.
groups:  a dense x with group effects, beside the same GLM without them.
auto:    ppl's own backends, with group effects and with a general alpha for each row.
sparse:  1,000,000 x 100,000 with 10 entries a row, beside SciPy's two products; then a MAP, and its peak memory.
"""

import argparse
import resource
import warnings
from collections.abc import Callable
from time import perf_counter
from timeit import timeit
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy.sparse
from numpyro import distributions as peer
from scipy.special import expit

import ppl
from benchmarks.timing import Contender, fastest, print_header, print_row, race
from examples.real_designs import Study, load, logistic
from ppl import distributions as dist
from ppl.ocl.device import default_device
from ppl.ocl.runtime import collect_deleted_models

_LIKELIHOODS = {"logits": peer.BernoulliLogits, "probs": lambda eta: peer.BernoulliProbs(jax.nn.sigmoid(eta))}


def contender(density: ppl.LogDensity) -> Contender:
    return Contender(density.logdensity, point(density.dimension), on_cpu=density.backend == "opencl")


def point(dimension: int) -> np.ndarray:
    return np.random.default_rng(0).normal(0, 0.1, dimension)


def with_gathers(study: Study, likelihood: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The same density of the same vector, in NumPyro."""
    columns = [jnp.asarray(column.to_numpy(float)) for _, column in study.numeric.items()]
    factors, groups = (
        [(jnp.asarray(column.cat.codes.to_numpy(np.int32)), len(column.cat.categories)) for _, column in frame.items()]
        for frame in (study.factors, study.groups)
    )
    y = jnp.asarray(study.y.to_numpy(float))

    def density(theta: Any) -> Any:
        eta, at = theta[0] + sum(column * theta[j] for j, column in enumerate(columns, 1)), 1 + len(columns)
        for codes, levels in factors:
            eta, at = eta + jnp.pad(theta[at : at + levels - 1], (1, 0))[codes], at + levels - 1
        total = peer.Normal(0, 2.5).log_prob(theta[:at]).sum()
        for codes, levels in groups:
            scale, z = jnp.exp(theta[at]), theta[at + 1 : at + 1 + levels]
            total += peer.Exponential(1).log_prob(scale) + theta[at] + peer.Normal(0, 1).log_prob(z).sum()
            eta, at = eta + (scale * z)[codes], at + 1 + levels
        return total + likelihood(eta).log_prob(y).sum()

    return density


def repeated(study: Study, rows: int) -> Study:
    """With the first column jittered, so that no rows merge."""
    study = Study(*(part.iloc[np.arange(rows) % len(part)].reset_index(drop=True) for part in study))
    study.numeric.iloc[:, 0] += np.random.default_rng(0).normal(0, 0.01, rows)
    return study


def real(options: argparse.Namespace) -> None:
    print_header("Design", "Prepared in, s", "ppl, ms", "NumPyro, ms", "Speed-up", "Backend", "Stored")
    for name in options.designs:
        study = repeated(load(name), options.repeat_to) if options.repeat_to else load(name)
        model, start = study.model(), perf_counter()
        density = ppl.LogDensity(model)
        seconds, ours = perf_counter() - start, contender(density)
        peers = {key: Contender(with_gathers(study, f), point(density.dimension)) for key, f in _LIKELIHOODS.items()}
        for other in peers.values():
            ours.require_agreement(other)
        one, other_time = race([ours, peers[fastest(peers)]], options.rounds).T
        times = (1e3 * np.median(one), 1e3 * np.median(other_time), np.median(other_time / one))
        print_row(name, seconds, *times, density.backend, density.design)


def _simulated(rows: int, columns: int, levels: int) -> tuple[np.ndarray, pd.DataFrame, np.ndarray]:
    generator = np.random.default_rng(0)
    groups = pd.DataFrame({"g": pd.Categorical.from_codes(generator.integers(levels, size=rows), range(levels))})
    return generator.uniform(-1, 1, (rows, columns)), groups, generator.integers(2, size=rows)


def groups(options: argparse.Namespace) -> None:
    print_header("Size", "Levels", "With, ms", "Without, ms", "Ratio", "On the device, MB")
    for rows, columns, levels in options.sizes:
        x, g, y = _simulated(rows, columns, levels)
        both = [contender(ppl.LogDensity(logistic(x, g, y)))]
        collect_deleted_models()
        held = ppl.ocl.counters().device_bytes / 1e6
        both.append(contender(ppl.LogDensity(logistic(x, g[[]], y))))
        times = 1e3 * race(both, options.rounds)
        print_row(f"{rows:,} x {columns}", f"{levels:,}", *np.median(times, 0), np.median(np.divide(*times.T)), held)
        del both


@ppl.model
def _curved(x: Any, y: Any) -> None:
    rate, beta = ppl.assume("rate", dist.Normal(0, 1)), ppl.assume("beta", dist.Normal(0, 1), shape=x.shape[1])
    ppl.observe("y", dist.BernoulliLogitGLM(x, jnp.tanh(rate * x[:, 0]), beta), y)


def auto(options: argparse.Namespace) -> None:
    print_header("Size", "alpha", "JAX, ms", "OpenCL, ms", "auto chose", "auto / faster")
    for rows, columns, levels in options.sizes:
        x, g, y = _simulated(rows, columns, levels)
        for name, model in {f"{levels:,} groups": logistic(x, g, y), "general": _curved(x, y)}.items():
            both = [contender(ppl.LogDensity(model, backend=backend)) for backend in ("jax", "opencl")]
            both[0].require_agreement(both[1])
            times, chosen = 1e3 * np.median(race(both, options.rounds), axis=0), ppl.LogDensity(model).backend
            print_row(f"{rows:,} x {columns}", name, *times, chosen, times[int(chosen == "opencl")] / times.min())


def sparse(options: argparse.Namespace) -> None:
    rows, columns, per_row, generator = 1_000_000, 100_000, 10, np.random.default_rng(0)
    places, starts = generator.integers(columns, size=rows * per_row, dtype=np.int32), np.arange(rows + 1) * per_row
    x = scipy.sparse.csr_array((generator.normal(size=len(places)), places, starts.astype(np.int32)), (rows, columns))
    y = x @ generator.normal(0, 0.3, columns) > generator.logistic(size=rows)
    model, start = logistic(x, [], y), perf_counter()
    with warnings.catch_warnings(action="ignore"):  # too many parameters for standard errors
        converged = ppl.maximum_a_posteriori(model).converged
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"MAP: {perf_counter() - start:.1f} s, {'converged' if converged else 'not converged'}, peak {peak:.2f} GB")
    ours, beta, transposes = contender(ppl.LogDensity(model)), point(columns), (x.T, x.T.tocsr())
    np.testing.assert_allclose(
        ours.gradient[1:],
        x.T @ (y - expit(point(1) + x @ point(columns + 1)[1:])) - point(columns + 1)[1:] / 6.25,
        atol=1e-9,
    )

    def scipy_seconds() -> float:
        return min(timeit(lambda xt=xt: xt @ (x @ beta), number=3) / 3 for xt in transposes)

    times = 1e3 * np.array([[ours.seconds(), scipy_seconds()] for _ in range(options.rounds)])
    print("Gradient: ppl {:.1f} ms, SciPy's two products {:.1f} ms".format(*np.median(times, axis=0)))


def main() -> None:
    races = {function.__name__: function for function in (real, groups, auto, sparse)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("race", choices=races)
    parser.add_argument("--designs", nargs="+", default=["flights", "InstEval", "Fertility", "military"])
    parser.add_argument("--repeat-to", type=int, metavar="ROWS")
    parser.add_argument(
        "--sizes", nargs="+", type=_size, default=[(1_024_000, 32, 5000)], metavar="ROWSxCOLUMNSxLEVELS"
    )
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    print(f"OpenCL on {default_device().name}; JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    races[options.race](options)


def _size(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split("x")))


if __name__ == "__main__":
    main()
