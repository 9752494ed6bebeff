"""Fit each effect's Gaussian approximation to the slope and curvature at a point."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from ppl.inference.optimisation import probes
from ppl.inference.optimisation.objective import Objective, Point
from ppl.inference.reparameterize.entrywise import Angle
from ppl.inference.reparameterize.recentred import Frame, Recentred, RecentredSite, applied

LINKED = 0.5  # the ratio of two sums of squares


def refitted(
    objective: Objective[Recentred],
    generator: np.random.Generator,
    point: Point,
    scale: np.ndarray,
    names: Iterable[str],
) -> np.ndarray:
    """A reparameterization in which these effects' approximations, and the angles' centres, suit this point."""
    density = objective.target
    reparameterization, (x, _, frames, *_) = density.reparameterization.copy(), density.placed(point.x)
    product = probes.products(objective, point)
    for name in names:
        effect = density.effects[name]
        reparameterization[effect.part] = 0
        if effect.scaling and _is_linked(product, generator, effect, frames[name], scale):
            continue
        variances = np.zeros(density.dimension)
        for finer in density.effects.values():
            variances[finer.place] = scale[finer.place] ** 2 * (finer.blocks.levels > effect.blocks.levels)
        curvature = probes.diagonal_blocks(
            partial(_allowing_for, product, variances), scale, effect.place, effect.blocks, generator
        )
        value, slope = (effect.blocks.split(vector[effect.place]) for vector in (x, point.gradient))
        reparameterization[effect.part.start], numbers = 1, effect.numbers(reparameterization)
        numbers.linear_term[:], numbers.precision[:] = matched(frames[name], value, slope, curvature)
    for angle in density.angles.values():
        reparameterization[angle.part] = Angle.of(x[angle.place])
    return reparameterization


def _is_linked(
    product: probes.Product, generator: np.random.Generator, effect: RecentredSite, frame: Frame, scale: np.ndarray
) -> bool:
    """Whether the likelihood of a non-centred site curves between its levels about as much as within them.

    In a random walk, say, each step's own curvature far overstates what is known of it.
    """
    entries, responses = effect.entries, []
    for signs in generator.choice([-1, 1], (6, effect.blocks.levels, 1)):
        vector = np.zeros_like(scale)
        vector[entries] = move = signs * scale[entries]
        responses.append(move * (product(vector)[entries] - applied(frame.axes.mT, applied(frame.axes, move))))
    between = np.var(responses, axis=0, ddof=1).sum()
    return bool(between > LINKED * (np.sum(np.mean(responses, axis=0) ** 2) - between / len(responses)))


def _allowing_for(product: probes.Product, variances: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """The curvature that is left when finer effects may follow a move, as a district's schools can absorb its own."""
    found = product(vector)
    return found - product(variances * found) if variances.any() else found


def matched(frame: Frame, value: np.ndarray, slope: np.ndarray, curvature: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The linear term and precision that match the density's slope and curvature in z, less the prior's.

    Where the likelihood does not curve down, it is taken to say nothing.
    """
    whitening = np.linalg.inv(frame.root)
    to_z = np.linalg.solve(frame.axes, frame.root)  # from coordinates in which the prior is standard
    values, vectors = np.linalg.eigh(np.nan_to_num(to_z.mT @ curvature @ to_z))
    information = np.where(values > 1.01, values - 1, 0)
    directions = (whitening @ np.linalg.pinv(frame.scaling)).mT @ vectors
    force = applied(vectors.mT, applied(to_z.mT, slope) + applied(whitening, value - frame.mean))
    precision = directions * information[:, None, :] @ directions.mT
    return applied(directions, force * (information > 0)) + applied(precision, applied(frame.scaling, value)), precision
