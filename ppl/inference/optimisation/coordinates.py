"""Choose coordinates: climb, fit each effect's stand-in likelihood to the curvature there, and repeat."""

from functools import partial
from itertools import islice

import numpy as np
import scipy.sparse

from ppl.density.entrywise import Angle
from ppl.density.recentred import Effect, Frame, Recentred, applied
from ppl.inference.optimisation import probes
from ppl.inference.optimisation.lbfgs import ascend
from ppl.inference.optimisation.objective import Objective, Point

_MOST_ROUNDS, _FIRST_ITERATIONS, _ITERATIONS = 12, 15, 30
_LINKED = 0.5  # the ratio of two sums of squares
_SETTLED = 0.5  # a gain in log density below which a round has changed nothing that matters
_SKEWED = 0.3  # minus the third derivative in a log scale, per cubed deviation; a half-normal has 1.4


class _Shaken:
    """The mean of a density at two points either side of z.

    The density itself rises without end if the effects can fit the data exactly, which shaken ones cannot.
    """

    def __init__(self, objective: Objective, shake: np.ndarray) -> None:
        self._objective, self._shake = objective, shake

    def value_and_gradient(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        ahead, behind = self._objective(z + self._shake), self._objective(z - self._shake)
        return (ahead.value + behind.value) / 2, (ahead.gradient + behind.gradient) / 2


def settle(objective: Objective, generator: np.random.Generator, x: np.ndarray) -> tuple[Point, np.ndarray]:
    """From x in the user's coordinates, a central point in better ones, and the deviations there.

    Leaves `objective.target` in those coordinates. The first round is non-centred, because a centred density rises
    without end as a scale falls to zero.
    """
    density: Recentred = objective.target
    guide, (is_effect, signs) = np.zeros_like(density.guide), np.zeros((2, density.dimension))
    most_levels = max((effect.blocks.levels for effect in density.effects.values()), default=0)
    for effect in density.effects.values():
        guide[effect.part.start] = is_effect[effect.place] = 1
        if effect.blocks.levels == most_levels:  # shaking a coarser effect too would push its scale towards zero
            signs[effect.place] = generator.choice([-1, 1], effect.size)
    point, scale = _moved(objective, guide, x), np.ones(density.dimension)
    places = [place for place, _ in density.target.layout.places.values()]
    reach = np.where(density.target.layout.is_constrained, 1.0, np.inf)
    for number in range(_MOST_ROUNDS):
        # The first round is short and not shaken, since the effects' deviations are not yet known.
        shaken = Objective(_Shaken(objective, signs * scale * bool(number)), reach=reach)
        before, iterations = shaken(point.x), _ITERATIONS if number else _FIRST_ITERATIONS
        top = [before, *islice(ascend(shaken, before, scipy.sparse.diags_array(scale)), iterations)][-1]
        if not np.isfinite((point := objective(top.x)).value):
            break
        point = _refitted(objective, generator, point, scale)
        scale = probes.deviations(probes.products(objective, point), np.where(is_effect, 1, scale), places, generator)
        if number and top.value - before.value < _SETTLED:
            break
    # Beside effects that stay as written, a scale's skew given them says little about its own.
    is_moved = np.isfinite(point.value) and objective.target.guide.any()
    return _straightened(objective, point, scale) if is_moved else (point, scale)


def _straightened(objective: Objective, point: Point, scale: np.ndarray) -> tuple[Point, np.ndarray]:
    """Each scale whose logarithm trails off towards zero gets a knee at its present value."""
    density: Recentred = objective.target
    guide, rescaled = density.guide.copy(), scale.copy()
    for site in density.scales.values():
        for i, knee in enumerate(range(site.part.start, site.part.stop), site.place.start):
            step = np.eye(1, len(scale), i)[0] * scale
            ahead, behind = objective(point.x + step), objective(point.x - step)
            skew = (2 * point.gradient - ahead.gradient - behind.gradient) @ step
            if np.isfinite(ahead.value + behind.value) and skew > _SKEWED:
                guide[knee], rescaled[i] = np.exp(point.x[i]), scale[i] / np.sqrt(2)
    if (guide != density.guide).any() and (moved := _moved_if_finite(objective, guide, density.placed(point.x).x)):
        return moved, rescaled
    return point, scale


def _refitted(objective: Objective, generator: np.random.Generator, point: Point, scale: np.ndarray) -> Point:
    density: Recentred = objective.target
    guide, (x, _, frames) = density.guide.copy(), density.placed(point.x)
    product = probes.products(objective, point)
    for name, effect in density.effects.items():
        if effect.scaling and _is_linked(product, generator, effect, frames[name], scale):
            guide[effect.part] = 0
            continue
        variances = np.zeros(density.dimension)
        for finer in density.effects.values():
            variances[finer.place] = scale[finer.place] ** 2 * (finer.blocks.levels > effect.blocks.levels)
        curvature = probes.diagonal_blocks(
            partial(_allowing_for, product, variances), scale, effect.place, effect.blocks, generator
        )
        value, slope = (effect.blocks.split(vector[effect.place]) for vector in (x, point.gradient))
        guide[effect.part] = np.concatenate([1, *_stand_in(frames[name], value, slope, curvature)], axis=None)
    for angle in density.angles.values():
        guide[angle.part] = Angle.of(x[angle.place])
    return _moved_if_finite(objective, guide, x) or point


def _is_linked(
    product: probes.Product, generator: np.random.Generator, effect: Effect, frame: Frame, scale: np.ndarray
) -> bool:
    """Whether the likelihood of a non-centred site curves between its levels about as much as within them.

    In a random walk, say, each step's own curvature far overstates what is known of it.
    """
    entries, responses = effect.blocks.split(np.arange(effect.place.start, effect.place.stop)), []
    for signs in generator.choice([-1, 1], (6, effect.blocks.levels, 1)):
        vector = np.zeros_like(scale)
        vector[entries] = move = signs * scale[entries]
        responses.append(move * (product(vector)[entries] - applied(frame.axes.mT, applied(frame.axes, move))))
    between = np.var(responses, axis=0, ddof=1).sum()
    return bool(between > _LINKED * (np.sum(np.mean(responses, axis=0) ** 2) - between / len(responses)))


def _allowing_for(product: probes.Product, variances: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """The curvature that is left when finer effects may follow a move, as a district's schools can absorb its own."""
    found = product(vector)
    return found - product(variances * found) if variances.any() else found


def _moved(objective: Objective, guide: np.ndarray, x: np.ndarray) -> Point:
    objective.target = objective.target.guided_by(guide)
    return objective(objective.target.located(x))


def _moved_if_finite(objective: Objective, guide: np.ndarray, x: np.ndarray) -> Point | None:
    """Otherwise the objective keeps its coordinates."""
    before = objective.target
    if np.isfinite((moved := _moved(objective, guide, x)).value):
        return moved
    objective.target = before
    return None


def _stand_in(
    frame: Frame, value: np.ndarray, slope: np.ndarray, curvature: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The pull and weight that match the density's slope and curvature in z, once the prior's are taken away.

    Where the likelihood does not curve down, it is taken to say nothing.
    """
    whitening = np.linalg.inv(frame.root)
    to_z = np.linalg.solve(frame.axes, frame.root)  # from coordinates in which the prior is standard
    values, vectors = np.linalg.eigh(np.nan_to_num(to_z.mT @ curvature @ to_z))
    information = np.where(values > 1.01, values - 1, 0)
    directions = (whitening @ np.linalg.pinv(frame.scaling)).mT @ vectors
    force = applied(vectors.mT, applied(to_z.mT, slope) + applied(whitening, value - frame.mean))
    weight = directions * information[:, None, :] @ directions.mT
    return applied(directions, force * (information > 0)) + applied(weight, applied(frame.scaling, value)), weight


def centring(density: Recentred, z: np.ndarray) -> dict[str, float]:
    """How far each effect is centred at z, on average: the share of its prior variance that the stand-in removes."""
    frames = density.placed(z).frames

    def share(effect: Effect, frame: Frame) -> float:
        return 1 - float(np.sum(np.linalg.solve(frame.root, frame.axes) ** 2)) / effect.size

    return {name: share(e, frames[name]) for name, e in density.effects.items() if density.guide[e.part.start]}
