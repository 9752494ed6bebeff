"""Find the modes that hold the posterior's mass, before the chains begin. It depends on the seed alone."""

from typing import NamedTuple

import numpy as np

from ppl.density.concavity import concavity
from ppl.inference.modes.scales import at_both_ends
from ppl.inference.optimisation.blas import single_threaded_blas
from ppl.inference.optimisation.metric import MOST_DENSE_BY_DEFAULT
from ppl.inference.optimisation.objective import Objective, Point
from ppl.inference.optimisation.scattered import Effort, are_parted, further_start, merged
from ppl.inference.reparameterize.recentred import Recentred
from ppl.inference.sampling.opening import Opening, opened_from

_COMPARABLE, _NEGLIGIBLE = 3, 7  # shortfalls in log mass: a twentieth, and a thousandth
_ERROR_IF_LARGE = 0.1  # in a log mass, for each parameter, where the curvature is known only in part


class Survey(NamedTuple):
    starts: tuple[np.ndarray, ...] = ()  # one that leads to each of the main modes, largest first
    log_mass: float = -np.inf  # of the largest
    gradients: int = 0

    def new_start(self, chain: int, opening: Opening) -> np.ndarray | None:
        """None if the chain can stay. Several main modes are dealt out in turn, so that R-hat cannot miss them."""
        dimension = opening.density.dimension
        margin = _NEGLIGIBLE + _ERROR_IF_LARGE * dimension * (dimension > MOST_DENSE_BY_DEFAULT)
        if opening.log_mass < self.log_mass + (margin if len(self.starts) > 1 else -margin):
            return self.starts[chain % len(self.starts)]
        return None


class _Found(NamedTuple):
    opening: Opening
    top: np.ndarray  # in the user's coordinates
    start: np.ndarray


def surveyed(density: Recentred, seed: int) -> Survey:
    """A concave density needs none, unless it has a smooth."""
    target, known = density.target, concavity(density.target)
    objective, generator, found = Objective(density), np.random.default_rng([seed, 0, 2]), list[_Found]()

    def is_apart(one: _Found, other: _Found) -> bool:
        objective.target = one.opening.density
        return are_parted(lambda z: objective(z).value, one.opening.top, objective.target.located(other.top))

    def climb_from(start: Point) -> None:
        if np.isfinite(start.value) and (opening := opened_from(objective, generator, start)).is_peak:
            top = opening.density.placed(opening.top).x
            # A top with no normal approximation may be the neck of a funnel, which is no place to start.
            new = _Found(opening, top, top if opening.metric else start.x)
            found[:] = merged(found, new, is_apart, lambda one: one.opening.log_mass)
        objective.target = density

    with np.errstate(all="ignore"), single_threaded_blas():
        for x in at_both_ends(target, objective, generator) if known.has_basis else ():
            climb_from(objective(x))
        for number in () if known.is_concave else Effort.suited_to(target).numbers(lambda: len(found) == 1):
            climb_from(further_start(target, objective, generator, number, found[0].top if found else None))
    log_mass = found[0].opening.log_mass if found else -np.inf
    starts = tuple(one.start for one in found if one.opening.log_mass > log_mass - _COMPARABLE)
    return Survey(starts, log_mass, objective.evaluations)
