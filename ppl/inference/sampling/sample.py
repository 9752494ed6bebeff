"""`ppl.sample`."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.ad import ADType, AutoReverse
from ppl.density.start import finite_start
from ppl.density.target import Target
from ppl.errors import OptionError
from ppl.inference import results
from ppl.inference.modes.result import ModeResult, as_values
from ppl.inference.optimisation.objective import Objective
from ppl.inference.sampling import diagnostics, identity, interrupts
from ppl.inference.sampling.chain import Job
from ppl.inference.sampling.checkpoint import Checkpoint
from ppl.inference.sampling.driver import drive
from ppl.inference.sampling.metric import MOST_DENSE
from ppl.inference.sampling.progress import Display
from ppl.inference.sampling.state import Chain, Segment, Settings
from ppl.messages.source import warn
from ppl.modelling.model import Model
from ppl.ocl.selection import Backend

Init = Mapping[str, Any] | ModeResult | None


def sample(
    model: Model,
    *,
    adtype: ADType = AutoReverse(),
    backend: Backend = "auto",
    draws: int = 1000,
    warmup: int | None = None,
    chains: int = 4,
    seed: int | None = None,
    init: Init | Sequence[Init] = None,
    metric: str = "auto",
    target_accept: float = 0.8,
    max_tree_depth: int = 10,
    progress: bool = True,
    executor: Executor | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Any:
    """Draw from the posterior with NUTS, and return an ArviZ result.

    `draws` is per chain, and `warmup=None` chooses its own length. `init` is where each chain's opening
    optimisation begins: values by name, a `ModeResult`, or a list with one of those per chain.
    Ctrl-C returns the draws so far. With `checkpoint`, the same call resumes a run that was cut short.
    """
    settings = Settings(
        draws=draws,
        warmup=warmup,
        chains=chains,
        seed=results.chosen_seed(seed),
        metric=metric,
        target_accept=target_accept,
        max_tree_depth=max_tree_depth,
    )
    inits = [as_values(one) for one in (init if isinstance(init, list | tuple) else [init] * settings.chains)]
    if len(inits) != chains:
        raise OptionError(f"init is a list of {len(inits)}, but there are {chains} chains. Give one for each.")
    if executor is not None and not isinstance(executor, Executor):
        raise OptionError(
            f"executor must be a concurrent.futures.Executor (for Dask, client.get_executor()), not {executor!r}."
        )
    target = Target(model, adtype=adtype, backend=backend)
    target.require_parameters()
    if metric == "dense" and target.dimension > MOST_DENSE:
        raise OptionError(
            f"metric='dense' takes up to {MOST_DENSE} parameters, not {target.dimension}. Use 'low_rank'."
        )
    results.require_room_for_draws(target, settings.draws * settings.chains)
    checking = Objective(target)
    distinct_inits = {id(one): one for one in inits}.values()
    for one in distinct_inits:
        start, _ = finite_start(target, checking.raw, np.random.default_rng(0), one)
    target.site_values(start)  # what cannot be reported must fail now, not after the run

    job, runs, store = Job(target, settings, inits, checking.evaluations), [Chain() for _ in range(chains)], None
    with ExitStack() as stack:
        if checkpoint is not None:
            store = stack.enter_context(closing(Checkpoint(checkpoint)))
            runs = _resumed(store, job, keep_seed=seed is not None)
        failures = stack.enter_context(interrupts.deferred())
        display = stack.enter_context(Display(runs, settings.draws, progress))

        def on_turn(chain: int, segments: list[Segment]) -> None:
            if store and (state := runs[chain].state):
                store.save(chain, state, segments)
            display.update(chain)

        drive(job, runs, executor, on_turn, failures)
        if failures:
            return _cut_short(job, runs, failures[0])
        fit, stats = _assembled(job, runs)
    with suppress(KeyboardInterrupt):
        if not failures:
            _check_convergence(job, fit, stats)
            return fit
    warn("Sampling finished, but the checks for convergence were interrupted.")
    return fit


def _resumed(store: Checkpoint, job: Job, keep_seed: bool) -> list[Chain]:
    saved = store.run()
    if saved is None:
        store.begin(identity.describe(job))
    else:
        if not keep_seed:
            job.settings = replace(job.settings, seed=saved["settings"]["seed"])
        if reason := identity.difference(saved, identity.describe(job)):
            raise store.refusal(reason)
    runs = [store.load(chain) for chain in range(job.settings.chains)]
    if not all(identity.still_holds(run, job.target) for run in runs):
        raise store.refusal("is from another model or other data: the log density differs")
    return runs


def _check_convergence(job: Job, fit: Any, stats: dict[str, np.ndarray]) -> None:
    parameters = job.target.layout.of_kind("assume")
    values = np.concatenate([fit.posterior[v.name].values.reshape(*stats["lp"].shape, -1) for v in parameters], axis=2)
    labels = [label for variable in parameters for label in variable.labels()]
    with np.errstate(all="ignore"):
        for problem in diagnostics.problems(values, labels, stats, job.settings):
            warn(problem)


def _cut_short(job: Job, runs: list[Chain], failure: BaseException) -> Any:
    """ArviZ needs chains of one length: choose the one that keeps the most draws."""
    length = max((run.kept for run in runs), key=lambda n: n * sum(run.kept >= n for run in runs))
    if not length:
        raise failure
    long_enough = [run for run in runs if run.kept >= length]
    try:
        fit, _ = _assembled(job, long_enough)
    except Exception:  # the model itself has stopped working, which `failure` tells of
        if isinstance(failure, KeyboardInterrupt):
            raise
        raise failure from failure.__cause__
    extent = f"{length} of {job.settings.draws} draws from each of {len(long_enough)} of {len(runs)} chains"
    if isinstance(failure, KeyboardInterrupt):
        warn(f"Sampling was interrupted. Returning {extent}, not checked for convergence.")
        return fit
    vars(failure)["partial"] = fit
    failure.add_note(f"The draws so far ({extent}) are in this error's `partial`.")
    raise failure


def _assembled(job: Job, runs: list[Chain]) -> tuple[Any, dict[str, np.ndarray]]:
    length, states = min(run.kept for run in runs), [run.state for run in runs if run.state]
    kept = [run.draws(length) for run in runs]
    points = np.stack([positions for positions, _ in kept])
    stats = {name: np.stack([statistics[name] for _, statistics in kept]) for name in kept[0][1]}
    stats["reached_max_treedepth"] = stats["tree_depth"] == job.settings.max_tree_depth
    attrs: dict[str, Any] = {
        "seed": job.settings.seed,
        "gradient_evaluations": job.checking_gradients + sum(state.gradient_evaluations for state in states),
        "warmup": [state.warmup for state in states],
        "thinning": [state.thinning for state in states],
        "metric": ", ".join(state.metric_kind for state in states),
    }
    if places := set().union(*(run.places for run in runs)):  # workers choose their own devices
        attrs["backend"], attrs["device"] = (", ".join(sorted(set(names))) for names in zip(*places, strict=True))
    return results.fit(job.target, points, attrs, stats), stats
