"""`ppl.sample`."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from jax.typing import ArrayLike

from ppl.ad import ADType, AutoReverse
from ppl.cluster.target import partitioned_in, target_for
from ppl.density.scalings import group_effects
from ppl.density.start import finite_start
from ppl.errors import OptionError
from ppl.inference import results
from ppl.inference.arviz_versions import Fit
from ppl.inference.modes.result import ModeResult, as_values
from ppl.inference.optimisation.metric import MOST_DENSE
from ppl.inference.optimisation.objective import Objective
from ppl.inference.sampling import diagnostics, identity, interrupts, resuming
from ppl.inference.sampling.chain import Job
from ppl.inference.sampling.checkpoint import Checkpoint
from ppl.inference.sampling.driver import drive
from ppl.inference.sampling.gathering import gathered, most_complete_length
from ppl.inference.sampling.progress import Display
from ppl.inference.sampling.state import Chain, Segment, Settings
from ppl.inference.sampling.survey import surveyed
from ppl.messages.source import warn
from ppl.messages.wording import listing
from ppl.modelling.model import Model
from ppl.ocl.selection import Backend

Init: TypeAlias = "Mapping[str, ArrayLike] | ModeResult | Fit | None"


@resuming.with_the_fits_settings
def sample(
    model: Model,
    *,
    adtype: ADType = AutoReverse(),
    backend: Backend = "auto",
    draws: int = 1000,
    warmup: int | None = None,
    chains: int = 4,
    seed: int | None = None,
    init: "Init | Sequence[Init]" = None,
    metric: str = "auto",
    reparameterize: bool = True,
    target_accept: float = 0.8,
    max_tree_depth: int = 10,
    progress: bool = True,
    executor: Executor | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: "Fit | None" = None,
) -> Fit:
    """Draw from the posterior with NUTS.

    A `ConvergenceWarning` reports divergences, a high R-hat or a low effective sample size, and says what to try.
    Ctrl-C returns the draws so far.

    Args:
        model: The model with its data.
        adtype: How gradients are taken.
        backend: Where a GLM's likelihood runs: "auto", "jax", "opencl", or a device or list of them from `ppl.ocl`.
        draws: How many each chain keeps, after its warm-up.
        warmup: How many transitions each chain spends on adapting. With None it chooses from 100 to 400, and if the
            posterior is curved it then takes shorter steps, and up to four transitions for each draw.
        chains: How many independent chains to run. They share the cores.
        seed: The same seed gives the same draws on the same device and versions. Without one, a new one is chosen and
            recorded in `posterior.attrs`.
        init: Where each chain's opening optimisation begins: some or all values by name, a `ModeResult`, a fit's last
            draws, or a list with one of those for each chain. Without it, a chain that opens in a mode of negligible
            mass starts again.
        metric: The form of the mass matrix: "diag", "low_rank" or "dense". With "auto" each chain chooses its own.
        reparameterize: Whether each chain may choose better coordinates, such as how far to centre each group effect.
            The draws are always of the parameters as written.
        target_accept: The mean acceptance rate that the step size is tuned to. Raise it if draws diverge.
        max_tree_depth: A trajectory has fewer than 2 to this power steps. At most 20.
        progress: Whether to show the chains' progress, in a terminal or a notebook.
        executor: A `concurrent.futures.Executor` to run the chains on, such as a pool of processes or Dask's
            `client.get_executor()`. By default they run on this process's threads.
        checkpoint: A file in which the run is saved as it goes. The same call then resumes a run that was cut short,
            and with more `draws` extends it.
        resume: A result of `sample`, whose chains go on until each has `draws` in all. Settings that are left out are
            that fit's. It takes no `init` or `checkpoint`.

    Returns:
        An ArviZ result. Its `posterior` has the parameters and deterministic sites, by chain and draw, and its
        `sample_stats` has the sampler's statistics.
    """
    settings = Settings(
        draws=draws,
        warmup=warmup,
        chains=chains,
        seed=results.chosen_seed(seed),
        metric=metric,
        target_accept=target_accept,
        max_tree_depth=max_tree_depth,
        reparameterize=reparameterize,
    )
    if resume is not None and (checkpoint is not None or init is not None):
        raise OptionError(
            "resume carries a fit's own chains on, so it takes no init or checkpoint. "
            "To extend a checkpoint, make the same call with more draws, and without resume."
        )
    if isinstance(init, list | tuple) and len(init) != chains:
        raise OptionError(f"init is a list of {len(init)}, but there are {chains} chains. Give one for each.")
    if executor is not None and not isinstance(executor, Executor):
        raise OptionError(
            f"executor must be a concurrent.futures.Executor (for Dask, client.get_executor()), not {executor!r}."
        )
    if executor is not None and partitioned_in(model):
        raise OptionError("executor spreads chains, but this model's rows are spread over a cluster. Leave it out.")
    target = target_for(model, adtype=adtype, backend=backend)
    target.require_parameters()
    if metric == "dense" and target.dimension > MOST_DENSE:
        raise OptionError(
            f"metric='dense' takes up to {MOST_DENSE} parameters, not {target.dimension}. Use 'low_rank'."
        )
    given = init if isinstance(init, list | tuple) else [init] * settings.chains
    job, store = Job(target, settings, [as_values(one, target.layout, chain) for chain, one in enumerate(given)]), None
    with ExitStack() as stack:
        saved = None
        if checkpoint is not None:
            store = stack.enter_context(closing(Checkpoint(checkpoint)))
            saved = store.run()
        if saved:
            # Version 1 ran in the user's coordinates.
            moves = reparameterize and "reparameterize" in saved["settings"]
            kept_seed = saved["settings"]["seed"] if seed is None else settings.seed
            job.settings = replace(settings, seed=kept_seed, reparameterize=moves)
        runs = [Chain() for _ in range(settings.chains)] if resume is None else resuming.resumed(resume, job)
        results.require_room_for_draws(target, settings.draws * len(runs))
        _check_starts(job)
        if store:
            runs = _from_checkpoint(store, saved, job)
        if any(run.state is None and not one for run, one in zip(runs, job.inits, strict=True)):
            job.survey = surveyed(job.density, job.settings.seed)
        failures = stack.enter_context(interrupts.deferred())
        display = stack.enter_context(Display(runs, settings.draws, progress))

        def on_turn(chain: int, segments: list[Segment]) -> None:
            if store and (state := runs[chain].state):
                store.save(chain, state, segments)
            display.update(chain)

        drive(job, runs, executor, on_turn, failures)
        if failures:
            return _cut_short(job, runs, failures[0])
        fit = gathered(job, runs, settings.draws)
    with suppress(KeyboardInterrupt):
        if not failures:
            _check_convergence(job, fit)
            return fit
    warn("Sampling finished, but the checks for convergence were interrupted.")
    return fit


def _check_starts(job: Job) -> None:
    checking = Objective(job.density)
    for one in {id(one): one for one in job.inits}.values():
        start, _ = finite_start(job.target, checking.raw, np.random.default_rng(0), one)
    # What cannot be reported must fail now, not after the run.
    job.density.reported([start[None]], job.density.reparameterization[None])
    job.checking_gradients = checking.evaluations


def _from_checkpoint(store: Checkpoint, saved: dict[str, Any] | None, job: Job) -> list[Chain]:
    if saved is None:
        store.begin(identity.describe(job))
    elif reason := identity.difference(saved, identity.describe(job)):
        raise store.refusal(reason)
    runs = [store.load(chain) for chain in range(job.settings.chains)]
    if not all(identity.still_holds(run, job) for run in runs):
        raise store.refusal(identity.OTHER_DENSITY)
    return runs


def _check_convergence(job: Job, fit: Fit) -> None:
    stats = {name: values.values for name, values in fit.sample_stats.data_vars.items()}
    parameters = job.target.layout.of_kind("assume")
    values = np.concatenate([fit.posterior[v.name].values.reshape(*stats["lp"].shape, -1) for v in parameters], axis=2)
    labels = [label for variable in parameters for label in variable.labels()]
    with np.errstate(all="ignore"):
        for problem in diagnostics.problems(values, labels, stats, job.settings, _remedy(job)):
            warn(problem)


def _remedy(job: Job) -> str:
    """For a posterior whose shape changes from place to place."""
    if not (effects := group_effects(job.target)):
        return "Look for a hard edge in the density, a heavy-tailed prior, or parameters that the data barely identify."
    if not job.settings.reparameterize:
        return f"Leave reparameterize=True, so that the sampler chooses how to centre {listing(effects)}."
    return (
        f"A firmer prior on the scale of {listing(effects)} helps if the data say little about it. "
        "Or try reparameterize=False."
    )


def _cut_short(job: Job, runs: list[Chain], failure: BaseException) -> Fit:
    if not (length := most_complete_length(runs, job.settings.draws)):
        raise failure
    try:
        fit = gathered(job, runs, length)
    except Exception:  # the model itself has stopped working, which `failure` tells of
        if isinstance(failure, KeyboardInterrupt):
            raise
        raise failure from failure.__cause__
    extent = f"{length} of {job.settings.draws} draws from each of {fit.posterior.sizes['chain']} of {len(runs)} chains"
    if isinstance(failure, KeyboardInterrupt):
        warn(f"Sampling was interrupted. Returning {extent}, not checked for convergence. resume= carries it on.")
        return fit
    vars(failure)["partial"] = fit
    failure.add_note(f"The draws so far ({extent}) are in this error's `partial`.")
    raise failure
