"""Search from as many starts as the problem needs."""

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import Any, Literal

import numpy as np

from ppl.density.concavity import concavity
from ppl.density.prior_draws import prior_medians
from ppl.density.target import Target
from ppl.errors import ModelError, OptionError
from ppl.inference.modes import choice, profiles, scales
from ppl.inference.modes.search import Mode, Search, joint_mode, marginal_mode
from ppl.inference.optimisation.blas import single_threaded_blas
from ppl.inference.optimisation.near_origin import near_origin
from ppl.inference.optimisation.objective import Objective, Point
from ppl.inference.optimisation.scattered import Effort, are_parted, further_start, merged
from ppl.messages.options import require_count

Starts = int | Literal["auto"]

_MOST_MARGINAL_SEARCHES = 3
_HOPELESS = 30  # a shortfall in the joint density that integrating the effects out will not make up


def find_mode(
    target: Target,
    optimizer: object,
    init: Mapping[str, Any] | None,
    seed: int | None,
    max_iterations: int,
    starts: Starts,
) -> Mode:
    target.require_parameters()
    require_count("max_iterations", max_iterations)
    require_count("seed", 0 if seed is None else seed, least=0)
    count, custom = _count(starts, bool(init)), None
    if optimizer is not None:
        from ppl.inference.modes.custom_optimizer import CustomOptimizer  # here, so that importing ppl skips optax

        custom = CustomOptimizer(optimizer)
    objective = Objective(target, batches=True, is_logarithm=target.layout.is_in(target.layout.positive))
    search = Search(objective, target, np.arange(target.dimension), custom, max_iterations)
    generator = np.random.default_rng(seed or 0)
    with np.errstate(all="ignore"), single_threaded_blas() if target.integrated else nullcontext():
        start, is_steep = near_origin(objective, generator, init)
        if count is not None:
            effort = Effort(count - 1, count - 1)
        else:
            effort = Effort(0, 0) if concavity(target).is_concave else Effort.suited_to(target)
        if not target.integrated:
            return _best_joint_mode(search, joint_mode(search, start, is_steep), generator, effort)
        if count == 1:
            return marginal_mode(search, start.x, init or ())
        return choice.chosen(target, _marginal_modes(search, start.x, init, generator, effort))


def _count(starts: Starts, has_init: bool) -> int | None:
    """None leaves it to the problem."""
    if isinstance(starts, str) and starts == "auto":
        return 1 if has_init else None
    try:
        require_count("starts", starts)
    except OptionError:
        raise OptionError(f"starts must be 'auto' or a whole number of at least 1, but is {starts!r}.") from None
    return int(starts)


def _best_joint_mode(search: Search, first: Mode, generator: np.random.Generator, effort: Effort) -> Mode:
    objective, target = search.objective, search.target
    modes, spikes = list[Mode](), list[Mode]()

    def keep(mode: Mode) -> None:
        (spikes if effort.most and choice.is_spike(objective, mode) else modes).append(mode)

    keep(first)
    for number in effort.numbers(lambda: choice.are_one(modes + spikes)):
        best = choice.best(target, modes).point.x if modes else None
        if np.isfinite((start := further_start(target, objective, generator, number, best)).value):
            keep(joint_mode(search, start, is_steep=True))
    if first in spikes and not any(mode.converged for mode in modes):
        return first
    mode = choice.chosen(target, modes)
    mode.notes += [choice.SPIKE] * any(spike.point.value > mode.point.value for spike in spikes)
    return mode


def _marginal_modes(
    search: Search, x: np.ndarray, init: Mapping[str, Any] | None, generator: np.random.Generator, effort: Effort
) -> list[Mode]:
    """A marginal search is dear, so a further one begins only where a cheaper one has found another hill."""
    target, modes, failure = search.target, [], None

    def search_from(start: np.ndarray) -> None:
        with suppress(ModelError):  # the effects have no peak there
            modes.append(marginal_mode(search, start, given=target.layout.places))

    try:
        modes.append(marginal_mode(search, x, init or ()))
    except ModelError as error:
        failure = error
    for top in _joint_tops(search, generator, effort)[:_MOST_MARGINAL_SEARCHES]:
        if all(_is_beyond(mode, top.x) for mode in modes):
            search_from(top.x)
    if failure and not modes:
        raise failure
    for start in profiles.other_hills(target, choice.best(target, modes)):
        search_from(start)
    return modes


def _joint_tops(search: Search, generator: np.random.Generator, effort: Effort) -> list[Point]:
    """Highest first, of the joint density with the effects' scales held at their priors' medians."""
    if not effort.most:
        return []
    objective, target, tops = search.objective, search.target, list[Point]()
    is_held = target.layout.is_in(concavity(target).scales)
    medians = prior_medians(target, generator)

    def density(x: np.ndarray) -> Point:
        return objective(np.where(is_held, medians, x))

    def is_apart(one: Point, other: Point) -> bool:
        return are_parted(lambda x: objective(x).value, one.x, other.x)

    for number in effort.numbers(lambda: len(tops) == 1):
        start = further_start(target, density, generator, number, tops[0].x if tops else None)
        if np.isfinite(start.value):
            top = objective(scales.fitted(target, start.x, ~is_held))
            tops[:] = merged(tops, top, is_apart, lambda point: point.value)
    return [top for top in tops if top.value > tops[0].value - _HOPELESS]


def _is_beyond(mode: Mode, x: np.ndarray) -> bool:
    """Whether the whole vector `x` is higher than a marginal mode, or on another hill."""
    marginal = mode.marginal
    assert marginal

    def height(others: np.ndarray) -> float:
        return found.value if (found := marginal.conditional(others)) else -np.inf

    others = x[marginal.others]
    return not -np.inf < height(others) < mode.point.value or are_parted(height, mode.point.x, others)
