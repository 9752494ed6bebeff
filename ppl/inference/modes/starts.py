"""Search from as many starts as the problem needs."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import numpy as np
from jax.typing import ArrayLike

from ppl.density.concavity import concavity
from ppl.density.prior_draws import prior_medians
from ppl.density.target import Target
from ppl.errors import DataError, ModelError
from ppl.inference.marginal.adequacy import NeedsQuadrature, is_conventional, require_adequate, require_normal_priors
from ppl.inference.marginal.correction import ByQuadrature, NotNormal
from ppl.inference.marginal.general import GeneralMarginal
from ppl.inference.marginal.structured import StructuredMarginal
from ppl.inference.modes import choice, profiles, scales, wording
from ppl.inference.modes.options import Options
from ppl.inference.modes.own_starts import direct_searches, inits_of
from ppl.inference.modes.search import Mode, Search, joint_mode, marginal_mode
from ppl.inference.optimisation.near_origin import near_origin
from ppl.inference.optimisation.objective import Objective, Point
from ppl.inference.optimisation.scattered import Effort, are_parted, further_start, merged

_MOST_MARGINAL_SEARCHES = 3
_HOPELESS = 30  # a shortfall in the joint density that integrating the effects out will not make up

Inits = list[Mapping[str, ArrayLike]]


def find_mode(target: Target, options: Options) -> Mode:
    objective = Objective(target, batches=True, is_logarithm=target.layout.is_in(target.layout.positive))
    search = Search(objective, target, np.arange(target.dimension), options.optimizer, options.max_iterations)
    generator, count = np.random.default_rng(options.seed), options.starts
    inits = inits_of(target, options)
    if count is not None:
        effort = Effort(*[count - (len(inits) or 1)] * 2)
    elif (inits and not target.prior) or concavity(target).is_concave:
        effort = Effort(0, 0)
    else:
        effort = Effort.suited_to(target)
    if target.integrated:
        return _best_marginal_mode(search, inits, options, generator, effort)
    points = [objective(target.unconstrain(init, np.zeros(target.dimension))) for init in inits]
    firsts = [joint_mode(search, point, is_steep=True) for point in points if np.isfinite(point.value)]
    firsts = firsts or [joint_mode(search, *near_origin(objective, generator, options.init))]
    return _best_joint_mode(search, firsts, generator, effort)


def _best_joint_mode(search: Search, firsts: list[Mode], generator: np.random.Generator, effort: Effort) -> Mode:
    objective, target = search.objective, search.target
    modes, spikes = list[Mode](), list[Mode]()

    def keep(mode: Mode) -> None:
        (spikes if effort.most and choice.is_spike(objective, mode) else modes).append(mode)

    for mode in firsts:
        keep(mode)
    for number in effort.numbers(lambda: choice.are_one(modes + spikes)):
        best = choice.best(target, modes).point.x if modes else None
        if np.isfinite((start := further_start(target, objective, generator, number, best)).value):
            keep(joint_mode(search, start, is_steep=True))
    if firsts[0] in spikes and not any(mode.converged for mode in modes):
        return firsts[0]
    mode = choice.chosen(target, modes)
    mode.notes += [wording.SPIKE] * any(spike.point.value > mode.point.value for spike in spikes)
    return mode


def _best_marginal_mode(
    search: Search, inits: Inits, options: Options, generator: np.random.Generator, effort: Effort
) -> Mode:
    """Quadrature begins afresh, since no slope may lead back from where Laplace's error has drawn a search."""
    target, modes_by = search.target, partial(_marginal_modes, search, inits, options, generator, effort)
    mode = None
    try:
        mode = choice.chosen(target, modes_by(None))
        assert mode.marginal
        require_adequate(target, mode.marginal, mode.point.x, None if mode.problems else mode.basis, options.exact)
        return mode
    except NeedsQuadrature as need:
        sites = need.sites
    best = choice.best(target, modes := modes_by(sites))
    if mode and mode.marginal and not mode.problems:  # but that search may also have found a better hill
        marginal = ByQuadrature(target, x := mode.marginal.whole(mode.point.x), sites)
        if marginal.value_and_gradient(mode.point.x)[0] > best.point.value - (_HOPELESS if best.problems else 1):
            near = marginal_mode(search, marginal, x, is_near=True)
            modes = [near, *(one for one in modes if not one.problems or one.point.value > near.point.value)]
    (mode := choice.chosen(target, modes)).notes.append(wording.QUADRATURE)
    return mode


def _marginal_modes(
    search: Search,
    inits: Inits,
    options: Options,
    generator: np.random.Generator,
    effort: Effort,
    not_normal: NotNormal | None,
) -> list[Mode]:
    """A marginal search is dear, so a further one begins only where a cheaper one has found another hill."""
    target, modes, failure = search.target, list[Mode](), None
    direct = next(iter(searches := direct_searches(target, options)), None)
    structured = direct and StructuredMarginal(target, direct.structure, direct.integrator)

    def search_from(x: np.ndarray, is_near: bool = False) -> None:
        marginal = ByQuadrature(target, x, not_normal) if not_normal else structured or GeneralMarginal(target, x)
        if type(marginal) is GeneralMarginal:
            require_normal_priors(target, marginal, x)
        modes.append(marginal_mode(search, marginal, x, is_near))

    # Where a direct search's top would be the answer, that is the point to check.
    at_top = not (target.prior or not_normal) and (options.exact or not is_conventional(target))
    for values in [own for one in searches for own in one.starts(at_top)[: 1 if inits else _MOST_MARGINAL_SEARCHES]]:
        with suppress(DataError, ModelError):  # the likelihood's top is outside the supports
            search_from(target.unconstrain(values, np.zeros(target.dimension)), is_near=not inits)
    for init in () if modes else inits:
        with suppress(ModelError):  # the effects have no peak there
            search_from(target.unconstrain(init, np.zeros(target.dimension)))
    if not modes:
        x = near_origin(search.objective, generator, options.init).point.x
        try:
            search_from(scales.start(target, x, options.init or ()))
        except ModelError as error:
            failure = error
    # A direct search has had further starts of its own, but has not seen the priors.
    for top in _joint_tops(search, generator, effort)[:_MOST_MARGINAL_SEARCHES] if target.prior or not direct else ():
        with suppress(ModelError):  # the effects have no peak there
            if all(_is_beyond(mode, top.x, _HOPELESS if not_normal else np.inf) for mode in modes):
                search_from(top.x)
    if failure and not modes:
        raise failure
    for x in profiles.other_hills(target, choice.best(target, modes)) if options.starts != 1 else ():
        with suppress(ModelError):
            search_from(x, is_near=True)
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


def _is_beyond(mode: Mode, x: np.ndarray, deepest: float) -> bool:
    """Whether the whole vector `x` is higher than a marginal mode, or on another hill and not too far below."""
    marginal = mode.marginal
    assert marginal

    def height(others: np.ndarray) -> float:
        return marginal.value_and_gradient(others)[0]

    if (fall := mode.point.value - height(others := x[marginal.others])) > deepest:
        return False
    return not 0 < fall < np.inf or are_parted(height, mode.point.x, others)
