"""Decide when to refit a chain's metric, and when to stop."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from jax.typing import ArrayLike

from ppl.inference.optimisation.metric import MOST_DENSE_BY_DEFAULT, Metric, allowed_kinds
from ppl.inference.optimisation.objective import Objective, Point
from ppl.inference.reparameterize.recentred import Recentred
from ppl.inference.sampling import fisher
from ppl.inference.sampling.opening import open_chain, opened_from
from ppl.inference.sampling.state import ChainState, Segment, Settings
from ppl.inference.sampling.step_size import StepSize
from ppl.inference.sampling.survey import Survey

_LONGEST = 400  # of an automatic warm-up
_SETTLING = 75  # draws in which only the step size adapts
_FITS = 0.15  # a misfit below which more warm-up would not pay
_CURVED, _NONLINEAR = 1.2, 0.25  # with more misfit and more nonlinearity, the shape changes from place to place
_ALONG_RIDGE = 80  # draws; fewer may all come from its straight middle
_MOST_THINNING, _GRADIENTS_PER_DRAW = 4, 192
_MOST_HISTORY = 1000


def start(
    objective: Objective, settings: Settings, chain: int, init: Mapping[str, ArrayLike] | None, survey: Survey
) -> ChainState:
    density, generator = objective.target, np.random.default_rng([settings.seed, chain])
    with np.errstate(all="ignore"):
        opening = open_chain(objective, generator, init)
        if not init and (x := survey.new_start(chain, opening)) is not None:
            objective.target = density
            opening = opened_from(objective, generator, objective(x))
    objective.target = opening.density
    objective.evaluations += survey.gradients * (chain == 0)  # kept in a state, the count outlasts a checkpoint
    return first_state(objective, settings, opening.point, opening.metric)


def first_state(objective: Objective, settings: Settings, point: Point, curvature: Metric | None) -> ChainState:
    kinds = allowed_kinds(settings.metric, dimension := len(point.x))
    if curvature is None:
        kind, metric = kinds[0], Metric.diagonal(np.maximum(1, np.abs(point.gradient)) ** -0.5)
    else:
        kind, metric = kinds[-1], curvature.of_kind(kinds[-1])
    step = StepSize.starting_at(np.log(dimension**-0.25 * (0.3 if curvature is None else 1)))
    return ChainState(
        iteration=0,
        warmup=_LONGEST if settings.warmup is None else settings.warmup,
        point=point,
        step=step,
        metric=metric,
        metric_kind=kind,
        from_curvature=curvature is not None,
        gradient_evaluations=objective.evaluations,
        history=np.empty((0, 2, dimension)),
        reparameterization=objective.target.reparameterization,
    )


def refits(length: int) -> list[int]:
    """The iterations after which the metric is refitted: ever rarer, and not in the last stretch."""
    last = length - max(min(_SETTLING, length // 3), length // 8)
    ends, end = [], 10
    while end * 1.3 < last:
        ends.append(end)
        end = int(end * 1.5) + 10
    return [*ends, last] if last >= 10 else []


def next_stop(state: ChainState) -> int:
    return next(end for end in [*refits(state.warmup), state.warmup] if end > state.iteration)


def depth_limit(state: ChainState, settings: Settings) -> int:
    """Long trajectories under a poor metric are the main waste of a warm-up. The limit changes only at a stop."""
    if state.iteration >= state.warmup or next_stop(state) == state.warmup:
        return settings.max_tree_depth
    return min(settings.max_tree_depth, 6 if next_stop(state) <= 25 else 8 if next_stop(state) <= 80 else 20)


def acceptance_target(state: ChainState, settings: Settings) -> np.float64:
    """Raised for a curved posterior, from 0.8 to 0.95 by default, which shortens the step.

    A step that suits the bulk of such a posterior diverges in its tails, which a warm-up seldom visits.
    """
    return np.float64(1 - (1 - settings.target_accept) / 4 if state.curved else settings.target_accept)


def shrinkage(state: ChainState) -> np.float64:
    """Stan's value ends at a shorter step than the target allows, which is a margin against divergences.

    A large, nearly normal posterior needs none, and there a step that is a fifth shorter can double every tree.
    """
    return np.float64(0.25 if state.from_curvature and len(state.point.x) > MOST_DENSE_BY_DEFAULT else 0.05)


def remembered(history: np.ndarray, segment: Segment) -> np.ndarray:
    if segment.gradients is None:
        return history[:0]
    return np.concatenate([history, np.stack([segment.positions, segment.gradients], axis=1)])[-_MOST_HISTORY:]


def _misfit_of_variances(density: Recentred, draws: np.ndarray, gradients: np.ndarray) -> float:
    """Of the bounded parameters alone, if a whitened field trades its variance with the noise. Otherwise 0.

    Three of them, such as a series' scale, its correlation and sigma, can lie on a curved ridge. The field's own
    entries fit any metric, and are so many that they would hide it.
    """
    is_bounded = density.target.layout.is_constrained
    has_noise = any(site.numbers(density.reparameterization).shares.any() for site in density.fields.values())
    if not has_noise or is_bounded.sum() < 3:
        return 0.0
    choice = fisher.choose(draws[:, is_bounded], gradients[:, is_bounded], ("diag", "dense"), None)
    return choice.misfit if choice and len(draws) >= _ALONG_RIDGE else np.inf


def adapt(state: ChainState, settings: Settings, density: Recentred) -> ChainState:
    """Called at each `next_stop`."""
    if state.iteration == state.warmup:
        # In a curved posterior the U-turn comes long before the slow directions have moved, so a draw takes several
        # transitions. Each costs about pi / step gradients.
        affordable = _GRADIENTS_PER_DRAW * np.exp(state.step.average) / np.pi
        thinning = int(np.clip(affordable, 1, _MOST_THINNING)) if state.curved else 1
        return replace(state, step=state.step.frozen(), thinning=thinning, history=state.history[:0].copy())
    # The early draws are left out, unless they started from the posterior.
    recent = state.history[-(state.iteration if state.from_curvature else state.iteration * 2 // 3) :]
    draws, gradients = recent[:, 0], recent[:, 1]
    incumbent = fisher.Choice(state.metric_kind, state.metric, np.inf) if state.from_curvature else None
    with np.errstate(all="ignore"):
        choice = fisher.choose(draws, gradients, allowed_kinds(settings.metric, draws.shape[1]), incumbent)
        ridge = _misfit_of_variances(density, draws, gradients)
    if choice is None:
        return state
    if settings.warmup is None and max(choice.misfit, ridge) < _FITS:
        state = replace(state, warmup=min(state.warmup, state.iteration + _SETTLING))
    if settings.warmup is None and state.iteration == refits(_LONGEST)[-1]:
        curved = choice.misfit > _CURVED and fisher.nonlinearity(draws, gradients) > _NONLINEAR
        state = replace(state, curved=bool(curved or ridge >= _FITS))
    if choice.metric is state.metric:
        return state
    step = StepSize.starting_at(state.step.average)
    return replace(state, metric=choice.metric, metric_kind=choice.kind, from_curvature=False, step=step)
