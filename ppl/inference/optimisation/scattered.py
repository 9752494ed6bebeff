"""Further starts, for a density that may have several modes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from ppl.density.prior_draws import prior_draws
from ppl.density.scalings import group_effects
from ppl.density.target import Target
from ppl.inference.optimisation.objective import Point

PointAt = Callable[[np.ndarray], Point]
Mode = TypeVar("Mode")

_DRAWS, _SCREENED, _BORROWINGS = 16, 8, 32  # for each start
_SHRINKAGES, _JITTERS = (-3, 0), (-4, 0)  # powers of 10
_MOST_SMALL, _MOST_SMALL_WORK = 50, 1e5  # parameters, and those times observations
_VALLEY = 0.5  # a dip in the log density


class Effort(NamedTuple):
    """Numbers of further starts: if all reach the same mode, and if not."""

    least: int
    most: int

    @staticmethod
    def suited_to(target: Target) -> "Effort":
        work = target.dimension * sum(target.layout.counts.values())
        is_cheap = target.adtype.compile and target.dimension <= _MOST_SMALL and work <= _MOST_SMALL_WORK
        return Effort(15, 31) if is_cheap and not target.is_remote else Effort(4, 11)

    def numbers(self, is_unanimous: Callable[[], bool]) -> Iterator[int]:
        yield from range(self.least)
        if not is_unanimous():
            yield from range(self.least, self.most)


def further_start(
    target: Target, density: PointAt, generator: np.random.Generator, number: int, best: np.ndarray | None
) -> Point:
    """Two in three come from the priors, and the third from the `best` mode so far. Its value may be minus infinity."""
    if number % 3 == 2 and best is not None:
        return _rearranged(target, density, generator, best)
    return from_priors(target, density, generator)


def from_priors(target: Target, density: PointAt, generator: np.random.Generator) -> Point:
    """The highest of a few draws. A vague prior overstates sizes, so some draws are shrunk towards its median."""
    draws = prior_draws(target, generator, _DRAWS)
    centre, resized = np.median(draws, axis=0), draws[::4]
    draws[::4] = centre + (resized - centre) * 10 ** generator.uniform(*_SHRINKAGES, (len(resized), 1))
    return max(map(density, draws[:_SCREENED]), key=lambda point: point.value)


def _rearranged(target: Target, density: PointAt, generator: np.random.Generator, x: np.ndarray) -> Point:
    """Weights and the like are reset, and each other parameter tries values near those of others with like priors.

    That moves a mixture's empty component to where the data are, which a vague prior cannot.
    """
    layout = target.layout
    is_positive, is_shared = layout.is_in(layout.positive), ~layout.is_in([*target.integrated, *group_effects(target)])
    is_bounded = layout.is_constrained & ~is_positive
    best = density(np.where(is_bounded, generator.uniform(-1, 1, len(x)), x))
    movable = np.flatnonzero(is_shared & ~is_bounded)
    low, high = np.quantile(prior_draws(target, generator, _DRAWS), [0.1, 0.9], axis=0)
    for i in generator.choice(movable, _BORROWINGS) if movable.size else ():
        is_alike = (is_positive == is_positive[i]) & (low <= high[i]) & (high >= low[i])
        value, moved = x[generator.choice(movable[is_alike[movable]])], best.x.copy()
        moved[i] = generator.normal(value, 0.3 if is_positive[i] else abs(value) * 10 ** generator.uniform(*_JITTERS))
        best = max(best, density(moved), key=lambda point: point.value)
    return best


def are_parted(height: Callable[[np.ndarray], float], one: np.ndarray, other: np.ndarray) -> bool:
    """Whether the line between two points dips below both, as it cannot on one concave hill."""
    floor = min(height(one), height(other)) - _VALLEY
    return any(height(one + share * (other - one)) < floor for share in (0.5, 0.2, 0.8))


def merged(
    tops: list[Mode], new: Mode, is_apart: Callable[[Mode, Mode], bool], score: Callable[[Mode], float]
) -> list[Mode]:
    """The best of each hill, best first."""
    same = next((top for top in tops if not is_apart(new, top)), new)
    return sorted([*(top for top in tops if top is not same), max(same, new, key=score)], key=score, reverse=True)
