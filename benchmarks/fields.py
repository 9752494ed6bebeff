"""Series, maps, Gaussian processes, smooths and curves. `race` needs R with glmmTMB, nlme, mgcv and metafor.

sampling: effective draws of the scale, beside nutpie on PyMC in its best of several spellings.
race:     from a frame to a mode with standard errors, for later data sets in the process.
scaling:  time and memory of a mode, for ever longer series and larger maps.
"""

import argparse
import tracemalloc
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from statistics import median
from time import perf_counter
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpyro.diagnostics import effective_sample_size
from scipy.signal import lfilter

import ppl
from benchmarks.mixed_models import data, in_r, timed
from benchmarks.timing import print_header, print_row
from ppl import distributions as dist

_SEEDS = (1, 2, 3)


def grid(side: int) -> np.ndarray:
    """The pairs of neighbouring squares."""
    own = np.arange(side**2).reshape(side, side)
    return np.vstack([np.c_[own[:-1].ravel(), own[1:].ravel()], np.c_[own[:, :-1].ravel(), own[:, 1:].ravel()]])


def _canes() -> pd.DataFrame:
    canes = data("boot", "brambles")
    counts = np.bincount((10 * (canes.x * 9.999 // 1) + canes.y * 9.999 // 1).astype(int), minlength=100)
    return pd.DataFrame({"time": range(100), "value": counts})


class Sampled(NamedTuple):
    frame: Callable[[], pd.DataFrame]
    term: str
    family: str
    unit: float  # of the priors


SAMPLED = {
    "Nile": Sampled(partial(data, "datasets", "Nile"), "rw1(time)", "normal", 100.0),
    "discoveries": Sampled(partial(data, "datasets", "discoveries"), "rw1(time)", "poisson", 0.2),
    "brambles, BYM2": Sampled(_canes, "bym2(time, W)", "poisson", 1.0),
}


class Run(NamedTuple):
    scale: np.ndarray
    gradients: int
    divergences: int
    seconds: float  # once compiled

    @property
    def ess(self) -> float:
        return float(effective_sample_size(self.scale))


def _by_ppl(own: Sampled, seed: int) -> Run:
    scale, is_map = f"sd_{own.term.replace(', W', '')}", "W" in own.term
    priors = {"Intercept": dist.Normal(0, 50 * own.unit), scale: dist.Exponential(1 / own.unit)}
    priors |= {"sigma": dist.Exponential(1 / own.unit)} if own.family == "normal" else {}
    matrices = {"W": grid(10)} if is_map else None
    model = ppl.regression(f"value ~ {own.term}", own.frame(), family=own.family, priors=priors, matrices=matrices)
    began, fit = perf_counter(), ppl.sample(model, seed=seed, progress=False)
    gradients, divergences = fit.posterior.attrs["gradient_evaluations"], int(fit.sample_stats["diverging"].sum())
    return Run(fit.posterior[scale].values, gradients, divergences, perf_counter() - began)


def _by_nutpie(own: Sampled, is_centred: bool) -> Callable[[str, int], Run]:
    import nutpie
    import pymc as pm

    y, is_map = own.frame()["value"].to_numpy(), "W" in own.term
    left, right = grid(10).T if is_map else (np.arange(99), np.arange(1, 100))
    with pm.Model() as model:
        scale = pm.Exponential("scale", 1 / own.unit)
        if is_map or is_centred:
            u, size = pm.ZeroSumNormal("u", 1e6, shape=100), 1.0 if is_map else scale
            pm.Potential("links", -(((u[left] - u[right]) / size) ** 2).sum() / 2 - 99 * pm.math.log(size))
        else:
            u = scale * pm.math.concatenate([[0.0], pm.Normal("z", shape=99)]).cumsum()
            u = u - u.mean()
        if is_map:
            links = np.eye(100)[left] - np.eye(100)[right]
            typical, share = (
                np.exp(np.log(np.linalg.pinv(links.T @ links, 1e-10).diagonal()).mean()),
                pm.Beta("share", 1, 1),
            )
            spatial, rest = scale * (share / typical) ** 0.5 * u, scale * (1 - share) ** 0.5
            u = pm.Normal("total", spatial, rest) if is_centred else spatial + rest * pm.Normal("z", shape=100)
        eta = pm.Normal("Intercept", 0, 50 * own.unit) + u
        if own.family == "normal":
            pm.Normal("y", eta, pm.Exponential("sigma", 1 / own.unit), observed=y)
        else:
            pm.Poisson("y", pm.math.exp(eta), observed=y)
    compiled = nutpie.compile_pymc_model(model)

    def run(adaptation: str, seed: int) -> Run:
        began = perf_counter()
        fit = nutpie.sample(compiled, chains=4, seed=seed, progress_bar=False, adaptation=adaptation)
        seconds, steps = (
            perf_counter() - began,
            fit.sample_stats["n_steps"].sum() + fit.warmup_sample_stats["n_steps"].sum(),
        )
        return Run(fit.posterior["scale"].values, int(steps), int(fit.sample_stats["diverging"].sum()), seconds)

    return run


def sampling(names: list[str]) -> None:
    print_header("Model", "Sampler", "Mean", "ESS per 1,000 gradients", "ESS per second", "Divergences")
    for name in names or SAMPLED:
        own = SAMPLED[name]
        _by_ppl(own, 0)
        _print_runs(name, "ppl", ours := [_by_ppl(own, seed) for seed in _SEEDS], ours)
        for spelling in ("centred", "non-centred"):
            run = _by_nutpie(own, spelling == "centred")
            # On the map, low rank is far slower than the diagonal.
            for adaptation in ["diag", "low_rank"][: 1 if "W" in own.term else 2]:
                _print_runs(name, f"nutpie, {spelling}, {adaptation}", [run(adaptation, seed) for seed in _SEEDS], ours)


def _print_runs(name: str, sampler: str, runs: list[Run], ours: list[Run]) -> None:
    mean, wanted = (float(np.mean([run.scale for run in each])) for each in (runs, ours))
    error = ours[0].scale.std() / np.sqrt(min(sum(run.ess for run in each) for each in (runs, ours)))
    per_gradient, per_second = (
        median(run.ess / getattr(run, cost) for run in runs) for cost in ("gradients", "seconds")
    )
    sampler += " (its mean differs)" * bool(abs(mean - wanted) > 6 * error)
    print_row(name, sampler, mean, 1000 * per_gradient, round(per_second), sum(run.divergences for run in runs))


class Race(NamedTuple):
    frame: Callable[[], pd.DataFrame]
    formula: str | list[str]
    options: Mapping[str, object]
    in_r: Mapping[str, str]  # spellings, each of which makes m from d
    reml: bool = False
    answer: str = "logLik(m)"


def _ovaries() -> pd.DataFrame:
    return data("nlme", "Ovary").assign(
        wave=lambda d: np.sin(2 * np.pi * d.Time), visit=lambda d: d.groupby("Mare").cumcount()
    )


def _monthly() -> pd.DataFrame:
    return data("datasets", "sunspot.month").assign(time=lambda d: range(len(d)), value=lambda d: d.value.round())


_AR1 = "glmmTMB(value ~ ar1(factor(time) + 0 | one), transform(d, one = 1), poisson)"
_GAM = "mgcv::gam({}, data = d, method = 'REML')"
RACES = {
    "discoveries, ar1": Race(
        partial(data, "datasets", "discoveries"), "value ~ ar1(time)", {"family": "poisson"}, {"glmmTMB": _AR1}
    ),
    "sunspots, ar1": Race(lambda: _monthly().head(1000), "value ~ ar1(time)", {"family": "poisson"}, {"glmmTMB": _AR1}),
    "Ovary, residuals": Race(
        _ovaries,
        "follicles ~ wave + (1 | Mare)",
        {"residuals": "ar1(visit | Mare)"},
        {"lme": "nlme::lme(follicles ~ wave, d, ~ 1 | Mare, nlme::corAR1(form = ~ visit | Mare), method = 'ML')"},
    ),
    "topo, gp": Race(
        lambda: data("MASS", "topo").assign(se=1e-3),
        "z ~ gp(x, y, kernel='exponential')",
        {"se": "se"},
        {"gls": "nlme::gls(z ~ 1, d, nlme::corExp(5, ~ x + y), method = 'ML')"},
    ),
    "quakes, gp": Race(
        lambda: data("datasets", "quakes").drop_duplicates(["lat", "long"]).head(400),
        "depth ~ gp(lat, long, kernel='exponential')",
        {},
        {"gls": "nlme::gls(depth ~ 1, d, nlme::corExp(c(5, 0.1), ~ lat + long, nugget = TRUE), method = 'ML')"},
    ),
    "Orange, nonlinear": Race(
        partial(data, "datasets", "Orange"),
        ["circumference ~ top / (1 + exp((middle - age) / width))", "top ~ 1 + (1 | Tree)", "middle + width ~ 1"],
        {"nonlinear": True},
        {
            "nlme": "nlme::nlme(circumference ~ SSlogis(age, top, middle, width), d, top + middle + width ~ 1, "
            "top ~ 1 | Tree, start = c(200, 725, 350))"
        },
    ),
    "ChickWeight, s(by=)": Race(
        partial(data, "datasets", "ChickWeight"),
        "weight ~ C(Diet) + s(Time, by=C(Diet), k=6)",
        {},
        {"gam": _GAM.format("weight ~ factor(Diet) + s(Time, by = factor(Diet), k = 6, bs = 'ps')")},
        True,
        "sqrt(m$sig2)",
    ),
    "quakes, te": Race(
        partial(data, "datasets", "quakes"),
        "log(stations) ~ te(mag, depth)",
        {},
        {"gam": _GAM.format("log(stations) ~ t2(mag, depth)")},
        True,
        "sqrt(m$sig2)",
    ),
}


def _mode(own: Race, frame: pd.DataFrame) -> float:
    fit = ppl.maximum_likelihood(ppl.regression(own.formula, frame, **own.options), reml=own.reml)
    return float(fit.params["sigma"]) if own.reml else fit.log_likelihood


def race(names: list[str]) -> None:
    print_header("Model", "Rows", "ppl, s", "Peer", "Its s", "Ratio", "Largest gap in the answer")
    for name in names or RACES:
        own, whole = RACES[name], RACES[name].frame()
        frames = [whole.iloc[i:] for i in range(6)]  # with no gaps, which glmmTMB would close
        ours = timed(partial(_mode, own), frames)
        for peer, call in own.in_r.items():
            program = f"""for (i in 1:{len(frames)}) {{
                d <- frame(i); began <- Sys.time(); m <- quietly({call}); v <- vcov(m)
                cat(sprintf("%f %f\\n", as.numeric(Sys.time() - began, units = "secs"), {own.answer}))
            }}"""
            theirs = in_r(program, frames)
            np.testing.assert_allclose(theirs[:, 1], ours[:, 1], rtol=0.01 * own.reml, atol=0.05 * (not own.reml))
            times = [float(median(one[1:, 0])) for one in (ours, theirs)]
            gap = float(np.abs(ours[:, 1] - theirs[:, 1]).max())
            print_row(name, len(whole), times[0], peer, times[1], times[1] / times[0], gap)


def scaling(_: list[str]) -> None:
    print_header("Term", "Effects", "Seconds", "Peak MB")
    generator = np.random.default_rng(0)
    for term, size in product(("rw1(t)", "rw2(t)", "ar1(t)", "bym2(t, W)"), (1000, 10_000, 100_000)):
        side, noise, options = round((size / 10) ** 0.5), generator.normal(size=(2, size)), {}
        y = lfilter([0.2], [1, -0.99], noise[0]) + noise[1]
        if "W" in term:
            size, options = side**2, {"family": "poisson", "matrices": {"W": grid(side)}}
            trend = np.add.outer(np.sin(np.arange(side) / 4), np.cos(np.arange(side) / 3)).ravel()
            y = generator.poisson(np.exp(2 + trend / 2 + noise[0, :size] / 2))

        def fit(term: str = term, y: np.ndarray = y, options: Mapping[str, object] = options) -> float:
            began = perf_counter()
            ppl.maximum_likelihood(ppl.regression(f"y ~ {term}", {"t": np.arange(len(y)), "y": y}, **options))
            return perf_counter() - began

        seconds = min(fit(), fit())
        tracemalloc.start()
        fit()
        print_row(term, f"{size:,}", seconds, round(tracemalloc.get_traced_memory()[1] / 1e6))
        tracemalloc.stop()


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (sampling, race, scaling)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    warnings.simplefilter("error", ppl.ConvergenceWarning)
    tasks[arguments.task](arguments.names)
