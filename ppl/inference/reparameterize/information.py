"""Measure what the data say of each entry of a field, and how other parameters change that."""

import numpy as np

from ppl.inference.optimisation import probes
from ppl.inference.optimisation.objective import Objective, Point
from ppl.inference.reparameterize import following
from ppl.inference.reparameterize.recentred import Recentred
from ppl.inference.reparameterize.whitened import MOVED, WITHOUT_PRIOR

_PROBES = 6
_LOG_STEP, _LEAST_SHARE = 0.05, 0.05


def measured(
    objective: Objective[Recentred], generator: np.random.Generator, point: Point, scale: np.ndarray, name: str
) -> np.ndarray:
    """A reparameterization in which this field's approximation suits the point."""
    density = objective.target
    site, layout, (x, _, frames, _) = density.fields[name], density.target.layout, density.placed(point.x)
    reparameterization, z = density.reparameterization.copy(), point.x.copy()
    reparameterization[site.part], z[site.place] = 0, x[site.place]
    reparameterization[site.part.start] = WITHOUT_PRIOR
    objective.target = density.reparameterized(reparameterization.copy())
    try:
        here, value, numbers = objective(z), site.value(x[site.place]), site.numbers(reparameterization)
        moves = np.zeros((_PROBES, len(z)))
        size = np.std(
            site.value(x[site.place] - density.placed(point.x + _along(site.place, scale, generator)).x[site.place])
        )
        for move in moves:
            move[site.place] = site.coordinates(size * generator.choice([-1.0, 1.0], len(value)))

        def responses(at: Point, vectors: np.ndarray) -> np.ndarray:
            return np.array([site.value(one[site.place]) for one in probes.products(objective, at)(vectors)])

        steps = np.array([site.value(move[site.place]) for move in moves])
        found = steps * responses(here, moves)
        precision = np.nan_to_num(found.sum(0) / (steps**2).sum(0)).clip(0)
        linear_term = precision * value + site.value(here.gradient[site.place])
        for column, i in enumerate(layout.entries_of(site.approximation.shared)):
            if not layout.is_constrained[i]:
                slopes = -responses(here, np.eye(1, len(z), i) * scale)[0] / scale[i]
                numbers.slopes[:, 0, column], linear_term = slopes, linear_term - slopes * x[i]
        if (entries := layout.entries_of(site.approximation.scales)) and found[0].sum() > 0:
            ahead = [objective(z + _LOG_STEP * np.eye(1, len(z), i)[0]) for i in entries]
            moved = np.array([steps[0] @ responses(one, moves[:1])[0] for one in ahead])
            logs = [objective.target.placed(one.x).x[i] - x[i] for one, i in zip(ahead, entries, strict=True)]
            shares = (found[0].sum() / np.where(moved > 0, moved, found[0].sum()) - 1) / np.expm1(2 * np.array(logs))
            shares = np.where(shares > _LEAST_SHARE, shares, 0)
            numbers.shares[:], numbers.usual[:] = shares / max(1, (1 + 1e-9) * shares.sum()), x[entries]
        own = np.arange(site.place.start, site.place.stop)[:, None]
        for outer in () if site.field.null else site.approximation.outer:
            theirs = density.effects[outer].entries
            if nest := following.parents_of(lambda v: size * probes.products(objective, here)(v), len(z), own, theirs):
                links = -nest[1] / size @ following.to_z_of(frames[outer])[nest[0]]
                site.approximation.nest(numbers, outer, nest[0], links)
                linear_term -= (links[:, 0] * (frames[outer].scaling @ x[theirs][..., None])[nest[0], :, 0]).sum(1)
    finally:
        objective.target = density
    numbers.linear_term[:, 0], numbers.precision[:, 0, 0] = linear_term, precision
    reparameterization[site.part.start] = MOVED
    return reparameterization


def _along(place: slice, scale: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    move = np.zeros_like(scale)
    move[place] = scale[place] * generator.choice([-1, 1], place.stop - place.start)
    return move
