"""Choose coordinates: climb, fit each effect's Gaussian approximation to the curvature there, and repeat.

A structure gives that curvature in closed form. In any other model it is probed.
"""

from contextlib import suppress

import numpy as np
import scipy.sparse

from ppl.inference.optimisation import probes
from ppl.inference.optimisation.lbfgs import ascended
from ppl.inference.optimisation.objective import Objective, Point
from ppl.inference.reparameterize import fitting, following, information
from ppl.inference.reparameterize.elimination import eliminated
from ppl.inference.reparameterize.recentred import Frame, Recentred, RecentredSite
from ppl.inference.reparameterize.structured import StructuredEffects
from ppl.inference.reparameterize.whitened import MOVED

_MOST_ROUNDS, _MOST_REFITS, _FIRST_ITERATIONS, _ITERATIONS = 12, 3, 15, 30
_FARTHEST = 1e4  # prior deviations; an effect that starts further out, under a tiny scale, starts at its mean instead
_SETTLED = 0.5  # a gain in log density below which a round has changed nothing that matters
_SKEWED = 0.3  # minus the third derivative in a log scale, per cubed deviation; a half-normal has 1.4


class AntitheticAverage:
    """The mean of a density at two points either side of z.

    The density itself rises without end if latent values can fit the data exactly, which shaken ones cannot.
    """

    def __init__(self, objective: Objective[Recentred], shake: np.ndarray) -> None:
        self._objective, self._shake = objective, shake

    def value_and_gradient(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        ahead, behind = self._objective.each([z + self._shake, z - self._shake])
        return (ahead.value + behind.value) / 2, (ahead.gradient + behind.gradient) / 2


def settle(objective: Objective[Recentred], generator: np.random.Generator, x: np.ndarray) -> tuple[Point, np.ndarray]:
    """From x in the user's coordinates, a central point in better ones, and the deviations there.

    Leaves `objective.target` in those coordinates. The first round is non-centred, because a centred density rises
    without end as a scale falls to zero.
    """
    density, structured = objective.target, StructuredEffects.of(objective.target)
    reparameterization, (is_effect, signs) = np.zeros_like(density.reparameterization), np.zeros((2, density.dimension))
    most_levels = max((effect.blocks.levels for effect in density.effects.values()), default=0)
    for effect in density.effects.values():
        reparameterization[effect.part.start] = is_effect[effect.place] = 1
        if effect.blocks.levels == most_levels:  # shaking a coarser effect too would push its scale towards zero
            signs[effect.place] = generator.choice([-1, 1], effect.size)
    for field in density.fields.values():
        reparameterization[field.part.start] = is_effect[field.place] = MOVED
        signs[field.place] = generator.choice([-1, 1], field.field.rank)
    places = [place for place, _ in density.target.layout.places.values()]
    is_plain = (is_effect == 0) & ~density.target.layout.is_constrained
    for place in places:  # a site as large may be latent too, like the abilities in an item response model
        if is_plain[place].all() and place.stop - place.start >= most_levels > 1:
            signs[place] = generator.choice([-1, 1], place.stop - place.start)
    objective.target = density.reparameterized(reparameterization)
    z = objective.target.located(x)
    point, scale = objective(np.where(is_effect * np.abs(z) > _FARTHEST, 0, z)), np.ones(density.dimension)
    reach = np.where(density.target.layout.is_constrained, 1.0, np.inf)

    def climbed(shake: np.ndarray, iterations: int) -> tuple[Point, float]:
        shaken = Objective(AntitheticAverage(objective, shake), reach=reach)
        before = shaken(point.x)
        top = ascended(shaken, before, scipy.sparse.diags_array(scale), iterations)
        return objective(top.x), top.value - before.value

    def deviations() -> np.ndarray:
        product, guess = probes.products(objective, point), np.where(is_effect, 1, scale)
        moved = [one.place for one in density.effects.values() if one.is_moved(objective.target.reparameterization)]
        unknown = [place for place in places if not (structured and place in moved)]
        found = probes.deviations(product, guess, unknown, generator)
        # A guess from a round in which sigma was next to 0 may be too short to feel any curvature, and would stay so.
        if (is_unfelt := (found == guess) & (guess < 1)).any():
            found = probes.deviations(product, np.where(is_unfelt, np.sqrt(guess), found), unknown, generator)
        return found

    if np.isfinite(point.value):  # so that even the first climb is of a field's marginal density
        point = _with_fields(objective, generator, point, scale)
    for number in range(_MOST_ROUNDS):
        # The first round is short and not shaken, since the effects' deviations are not yet known.
        point, gain = climbed(signs * scale * bool(number), _ITERATIONS if number else _FIRST_ITERATIONS)
        if not np.isfinite(point.value):
            return point, scale
        if structured:
            with suppress(np.linalg.LinAlgError):  # a scale has underflowed
                point = _adopting(objective, point, eliminated(objective.target, structured, point.x))
        else:
            point = _adopting(objective, point, fitting.refitted(objective, generator, point, scale, density.effects))
            point = _with_fields(objective, generator, point, scale)
        scale = deviations()
        if number and gain < _SETTLED:
            break
    # Beside effects that stay as written, a scale's skew given them says little about its own.
    if not (
        density.fields or any(one.is_moved(objective.target.reparameterization) for one in density.effects.values())
    ):
        return point, scale
    # Once the effects follow one another the scales may move far, and the probes must then be taken again.
    for number in range(0 if structured else _MOST_REFITS):
        if number:
            point = _adopting(objective, point, fitting.refitted(objective, generator, point, scale, density.effects))
        if (followed := _following(objective, generator, point, scale)) is point:
            break
        point = _with_fields(objective, generator, followed, scale)
        scale = deviations()
        point, gain = climbed(signs * scale, _FIRST_ITERATIONS)
        if not _SETTLED < gain < np.inf:
            break
    return _straightened(objective, point, scale) if np.isfinite(point.value) else (point, scale)


def _with_fields(
    objective: Objective[Recentred], generator: np.random.Generator, point: Point, scale: np.ndarray
) -> Point:
    if narrowing := objective.target.narrowing:  # it is measured afresh, as are the slopes in what it moves
        (plain := objective.target.reparameterization.copy())[narrowing.part] = 0
        point = _adopting(objective, point, plain)
    for name in objective.target.fields:
        point = _adopting(objective, point, information.measured(objective, generator, point, scale, name))
    return _adopting(objective, point, information.narrowed(objective, point, scale)) if narrowing else point


def _following(
    objective: Objective[Recentred], generator: np.random.Generator, point: Point, scale: np.ndarray
) -> Point:
    """Finest first, since what the data say about an effect depends on the effects that follow it."""
    effects = objective.target.effects
    followed: set[str] = set()
    for name, effect in sorted(effects.items(), key=lambda item: -item[1].blocks.levels):
        if name in followed:
            point = _adopting(objective, point, fitting.refitted(objective, generator, point, scale, [name]))
        if not effect.is_moved(objective.target.reparameterization):
            continue
        if effect.approximation.scales:
            point = _adopting(objective, point, following.blurred(objective, generator, point, name))
        # Later sites may move with earlier ones, so each link is measured with those to later sites in place.
        for outer in reversed(effect.approximation.outer):
            if effects[outer].is_moved(objective.target.reparameterization):
                point = _adopting(objective, point, following.nested(objective, point, name, outer))
        point = _adopting(objective, point, following.shared(objective, point, scale, name))
        followed.update(effect.approximation.nested_in(effect.numbers(objective.target.reparameterization)))
    return point


def _straightened(objective: Objective[Recentred], point: Point, scale: np.ndarray) -> tuple[Point, np.ndarray]:
    """Each scale whose logarithm trails off towards zero gets a knee at its present value."""
    density = objective.target
    reparameterization, rescaled = density.reparameterization.copy(), scale.copy()
    for site in density.scales.values():
        for i, knee in enumerate(range(site.part.start, site.part.stop), site.place.start):
            step = np.eye(1, len(scale), i)[0] * scale
            ahead, behind = objective(point.x + step), objective(point.x - step)
            skew = (2 * point.gradient - ahead.gradient - behind.gradient) @ step
            if np.isfinite(ahead.value + behind.value) and skew > _SKEWED:
                reparameterization[knee], rescaled[i] = np.exp(point.x[i]), scale[i] / np.sqrt(2)
    moved = _adopting(objective, point, reparameterization)
    return moved, scale if moved is point else rescaled


def _adopting(objective: Objective[Recentred], point: Point, reparameterization: np.ndarray) -> Point:
    """The same point under this reparameterization. If its density is not finite, the old coordinates stay."""
    before = objective.target
    if (reparameterization != before.reparameterization).any():
        objective.target = before.reparameterized(reparameterization)
        if np.isfinite((moved := objective(objective.target.located(before.placed(point.x).x))).value):
            return moved
        objective.target = before
    return point


def centring(density: Recentred, z: np.ndarray) -> dict[str, float]:
    """How far each effect is centred at z: the share of its prior variance that the approximation removes."""
    frames = density.placed(z).frames

    def share(effect: RecentredSite, frame: Frame) -> float:
        return 1 - float(np.sum(np.linalg.solve(frame.root, frame.axes) ** 2)) / effect.size

    return {
        name: share(e, frames[name]) for name, e in density.effects.items() if e.is_moved(density.reparameterization)
    }
