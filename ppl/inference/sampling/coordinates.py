"""Choose a chain's coordinates: climb, fit each effect's stand-in likelihood to the curvature there, and repeat."""

from functools import partial
from itertools import islice

import numpy as np
import scipy.sparse

from ppl.density.recentred import Angle, Effect, Frame, Recentred, applied
from ppl.inference.optimisation import probes
from ppl.inference.optimisation.lbfgs import ascend
from ppl.inference.optimisation.objective import Objective, Point

_MOST_ROUNDS, _ITERATIONS = 12, 40
_SETTLED = 0.5  # a gain in log density below which a round has changed nothing that matters


def settle(objective: Objective, generator: np.random.Generator, x: np.ndarray) -> tuple[Point, np.ndarray]:
    """From x in the user's coordinates, a mode in better ones, and the deviations there. Guides `objective.target`.

    The first round is non-centred, because a centred density rises without end as a scale falls to zero.
    """
    density: Recentred = objective.target
    guide = np.zeros_like(density.guide)
    guide[[effect.part.start for effect in density.effects.values()]] = 1
    point, scale = _moved(objective, guide, x), np.ones(density.dimension)
    places = [place for place, _ in density.target.layout.places.values()]
    for number in range(_MOST_ROUNDS):
        before = point
        point = [point, *islice(ascend(objective, point, scipy.sparse.diags_array(scale)), _ITERATIONS)][-1]
        gain = point.value - before.value
        if not np.isfinite(gain):
            break
        point = _refitted(objective, generator, point, scale)
        for effect in density.effects.values():
            scale[effect.place] = 1
        scale = probes.deviations(probes.products(objective, point), scale, places, generator)
        if number and gain < _SETTLED:
            break
    return point, scale


def _refitted(objective: Objective, generator: np.random.Generator, point: Point, scale: np.ndarray) -> Point:
    density: Recentred = objective.target
    guide, (x, _, frames) = density.guide.copy(), density.placed(point.x)
    product = probes.products(objective, point)
    for name, effect in density.effects.items():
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
    moved = _moved(objective, guide, x)
    if np.isfinite(moved.value):
        return moved
    objective.target = density
    return point


def _allowing_for(product: probes.Product, variances: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """The curvature that is left when finer effects may follow a move, as a district's schools can absorb its own."""
    found = product(vector)
    return found - product(variances * found) if variances.any() else found


def _moved(objective: Objective, guide: np.ndarray, x: np.ndarray) -> Point:
    objective.target = objective.target.guided_by(guide)
    return objective(objective.target.located(x))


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
        return 1 - float(np.sum(np.linalg.solve(frame.root, frame.axes) ** 2)) / (
            effect.place.stop - effect.place.start
        )

    return {name: share(e, frames[name]) for name, e in density.effects.items() if density.guide[e.part.start]}
