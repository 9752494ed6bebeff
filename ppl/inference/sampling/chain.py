"""Advance one chain by about a second. The draws do not depend on where a run is cut."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from time import perf_counter

import jax
import numpy as np
from jax.typing import ArrayLike

from ppl.density.target import Target
from ppl.inference.optimisation.metric import largest_rank
from ppl.inference.optimisation.objective import Objective, Point, Stopped
from ppl.inference.reparameterize.recentred import Recentred
from ppl.inference.sampling import stepper, warmup
from ppl.inference.sampling.nuts import Tree
from ppl.inference.sampling.state import STATISTICS, ChainState, Segment, Settings
from ppl.inference.sampling.step_size import StepSize
from ppl.inference.sampling.survey import Survey

_TURN_SECONDS = 1.0  # between reports to the driver, and so between checkpoints
_CALL_SECONDS = 0.2  # in compiled code, between looks at the stop flag


@dataclass(eq=False)
class Job:
    target: Target
    settings: Settings
    inits: list[Mapping[str, ArrayLike] | None]
    survey: Survey = Survey()
    whitens: bool = True  # not in a run that a release without whitening began
    checking_gradients: int = 0  # spent before the chains began
    stop: threading.Event = field(default_factory=threading.Event)
    budget: int = 4  # gradients per call, tuned to _CALL_SECONDS

    @cached_property
    def density(self) -> Recentred:
        return Recentred(self.target, moves=self.settings.reparameterize, whitens=self.whitens)

    def take_coordinates_of(self, state: ChainState) -> None:
        """One that was stored."""
        if self.whitens and state.reparameterization.size < self.density.reparameterization.size:
            self.whitens = False
            del self.density


def take_turn(job: Job, chain: int, state: ChainState | None) -> tuple[ChainState | None, list[Segment]]:
    deadline, segments = perf_counter() + _TURN_SECONDS, []
    with suppress(Stopped):
        if state is None:
            if chain == 0:
                _compile(job)
            objective = Objective(job.density, job.stop)
            return warmup.start(objective, job.settings, chain, job.inits[chain], job.survey), []
        while state.kept < job.settings.draws and perf_counter() < deadline and not job.stop.is_set():
            state, segment = _draw_until(job, chain, state, deadline)
            segments += [segment] if len(segment.positions) else []
    return state, segments


def _compile(job: Job) -> None:
    """XLA needs no interpreter lock, so the other chains find their starts meanwhile."""
    zeros = np.zeros(job.target.dimension)
    state = warmup.first_state(Objective(job.density), job.settings, Point(zeros, 0.0, zeros), None)
    stepper.advance(job.density, *_standing_still(job, 0, state))


def _standing_still(job: Job, chain: int, state: ChainState) -> tuple[Tree, StepSize, stepper.Request]:
    """What `stepper.advance` takes, with a request for no draws."""
    settings, point = job.settings, state.point
    request = stepper.Request(
        metric=state.metric.padded(largest_rank(settings.metric, job.target.dimension)),
        key=np.random.SeedSequence([settings.seed, chain, 1]).generate_state(1, np.uint64)[0],
        first_iteration=np.int64(state.iteration),
        draws=np.int64(0),
        gradients=np.int64(0),
        adapting=np.bool_(state.iteration < state.warmup),
        target_accept=warmup.acceptance_target(state, settings),
        shrinkage=warmup.shrinkage(state),
        max_depth=np.int64(warmup.depth_limit(state, settings)),
        extras=job.density.reparameterized(state.reparameterization).extras,
    )
    return stepper.at_rest(point.x, point.gradient, point.value, settings.max_tree_depth), state.step, request


def _draw_until(job: Job, chain: int, state: ChainState, deadline: float) -> tuple[ChainState, Segment]:
    """Draws up to the next adaptation, the end of the run or the deadline."""
    settings, dimension, adapting = job.settings, job.target.dimension, state.iteration < state.warmup
    density = job.density.reparameterized(state.reparameterization)
    end = warmup.next_stop(state) if adapting else state.last_iteration(settings.draws)
    (tree, step, request), iteration = _standing_still(job, chain, state), state.iteration
    blocks = [np.empty((0, 2 * dimension + len(STATISTICS)))]
    while iteration < end and not job.stop.is_set():
        began, budget = perf_counter(), job.budget
        if began > deadline and tree.done and iteration > state.iteration:
            break
        # Past the deadline, only finish the draw in hand: a chain's state holds no half-built tree.
        wanted = 1 if began > deadline else min(end - iteration, stepper.block_size(dimension))
        request = request._replace(
            first_iteration=np.int64(iteration), draws=np.int64(wanted), gradients=np.int64(budget)
        )
        tree, step, made, spent, rows = jax.tree.map(np.asarray, stepper.advance(density, tree, step, request))
        blocks.append(rows[:made])
        iteration += int(made)
        affordable = spent * _CALL_SECONDS / (perf_counter() - began)
        job.budget = int(np.clip(affordable, 1, min(8 * budget, 1 << 20)))
    positions, gradients, statistics = np.split(np.concatenate(blocks), [dimension, 2 * dimension], axis=1)
    segment = Segment(
        start=state.iteration,
        positions=positions.copy(),
        gradients=gradients.copy() if adapting else None,
        statistics=statistics.copy(),
    )
    if iteration == state.iteration:
        return state, segment
    state = replace(
        state,
        iteration=iteration,
        point=Point(positions[-1].copy(), float(statistics[-1, STATISTICS.index("lp")]), gradients[-1].copy()),
        step=StepSize(*np.array(step)),
        gradient_evaluations=state.gradient_evaluations + int(statistics[:, STATISTICS.index("n_steps")].sum()),
        history=warmup.remembered(state.history, segment),
    )
    return warmup.adapt(state, settings, density) if adapting and iteration == end else state, segment
