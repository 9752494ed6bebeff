"""Measure what the data say of each entry of a field, and how other parameters change that."""

import numpy as np

from ppl.inference.optimisation import probes
from ppl.inference.optimisation.objective import Objective, Point
from ppl.inference.reparameterize import following
from ppl.inference.reparameterize.approximation import Numbers, blur_at
from ppl.inference.reparameterize.recentred import Recentred
from ppl.inference.reparameterize.whitened import MOVED, WITHOUT_PRIOR, WhitenedSite
from ppl.structure.columns import whitening

_PROBES = 6
_FALL, _NEARLY = 2.0, 0.5  # of the scales' logarithms; and a share of the growth that follows
_WHOLE = 0.99  # shares that sum to more are all that there is


def measured(
    objective: Objective[Recentred], generator: np.random.Generator, point: Point, scale: np.ndarray, name: str
) -> np.ndarray:
    """A reparameterization in which this field's approximation suits the point."""
    density, site = objective.target, objective.target.fields[name]
    x, z, shaken = density.placed(point.x).x, point.x.copy(), point.x.copy()
    shaken[site.place] += scale[site.place] * generator.choice([-1, 1], len(x[site.place]))
    deviation = float(np.std((density.placed(shaken).x - x)[site.place])) or 1.0
    reparameterization, z[site.place] = density.reparameterization.copy(), x[site.place]
    reparameterization[site.part], reparameterization[site.part.start] = 0, WITHOUT_PRIOR
    objective.target = density.reparameterized(reparameterization.copy())
    try:
        likelihood = _Likelihood(objective, site, z, site.numbers(reparameterization))
        likelihood.fit(deviation * generator.choice([-1.0, 1.0], (_PROBES, site.field.size)))
        likelihood.follow_shared(scale)
        likelihood.follow_outer(deviation)
    finally:
        objective.target = density
    reparameterization[site.part.start] = MOVED
    return reparameterization


def narrowed(objective: Objective[Recentred], point: Point, scale: np.ndarray) -> np.ndarray:
    """With the moves of the shared entries whose curvature grows as fast as the data's own, when the scales fall."""
    density, reparameterization = objective.target, objective.target.reparameterization.copy()
    own, fields = density.narrowing, [site for site in density.fields.values() if site.field.null]
    if not (own and own.shared and (of_field := fields[0].numbers(reparameterization)).shares.any()):
        return reparameterization
    x, moves = density.placed(point.x).x.copy(), following.along(own.shared, scale)
    x[own.scales] -= _FALL * (of_field.shares > 0)
    sharper = point.x.copy()
    sharper[own.scales] = density.located(x)[own.scales]
    ends = [point, objective(sharper)]
    here, there = ((one + one.T) / 2 for one in (probes.products(objective, end)(moves) @ moves.T for end in ends))
    basis, is_definite = whitening(here)
    growths, vectors = np.linalg.eigh(np.nan_to_num(basis.T @ there @ basis))
    blurs = [blur_at(of_field.shares, density.placed(end.x).x[own.scales] - of_field.usual) for end in ends]
    if is_definite and (is_narrow := growths > _NEARLY * blurs[0] / blurs[1]).any():
        ways, numbers, units = basis @ vectors[:, is_narrow], own.numbers(reparameterization), scale[own.shared]
        inverse = np.linalg.inv(ways.T @ there @ ways)  # there the priors count for least
        numbers.projector[:] = units[:, None] * (ways @ inverse @ ways.T @ there) / units
        numbers.centre[:] = sharper[own.shared] + units * (ways @ inverse @ ways.T @ moves @ ends[1].gradient)
        numbers.shares[:], numbers.usual[:] = of_field.shares, of_field.usual
    return reparameterization


class _Likelihood:
    """The density without the field's prior, in the field's own values. Its methods fill in the `numbers`."""

    def __init__(self, objective: Objective[Recentred], site: WhitenedSite, z: np.ndarray, numbers: Numbers) -> None:
        self._objective, self._site, self._numbers, self._here = objective, site, numbers, objective(z)
        self._placed, self._layout = objective.target.placed(z), objective.target.target.layout

    def _responses(self, at: Point, moves: np.ndarray) -> np.ndarray:
        found = probes.products(self._objective, at)(moves)
        return np.array([self._site.value(one[self._site.place]) for one in found])

    def fit(self, signs: np.ndarray) -> None:
        """Each entry's slope and curvature, and the scales that blur those."""
        site, numbers, here, x = self._site, self._numbers, self._here, self._placed.x
        moves = np.zeros((len(signs), len(x)))
        moves[:, site.place] = list(map(site.coordinates, signs))
        steps = np.array([site.value(move[site.place]) for move in moves])
        found = steps * self._responses(here, moves)
        numbers.precision[:, 0, 0] = precision = np.nan_to_num(found.sum(0) / (steps**2).sum(0)).clip(0)
        numbers.linear_term[:, 0] = precision * site.value(x[site.place]) + site.value(here.gradient[site.place])
        if (entries := self._layout.entries_of(site.approximation.scales)) and found[0].sum() > 0:
            ahead = [self._objective(here.x + move) for move in following.steps_up(entries, len(x))]
            moved = np.array([steps[0] @ self._responses(one, moves[:1])[0] for one in ahead])
            logs = [self._objective.target.placed(one.x).x[i] - x[i] for one, i in zip(ahead, entries, strict=True)]
            shares = following.shares_of(found[0].sum(), moved, np.array(logs))
            # A share of 1, as a normal outcome's sigma has, must stay exact however small sigma gets.
            numbers.shares[:], numbers.usual[:] = shares / (shares.sum() if shares.sum() > _WHOLE else 1), x[entries]

    def follow_shared(self, scale: np.ndarray) -> None:
        for column, i in enumerate(self._layout.entries_of(self._site.approximation.shared)):
            if not self._layout.is_constrained[i]:
                slopes = -self._responses(self._here, following.along([i], scale)).T / scale[i]
                self._numbers.follow([column], slopes[..., None], self._placed.x[[i]])

    def follow_outer(self, deviation: float) -> None:
        """A series that sums to 0 cannot take the place of its group's effect, and so need not follow it."""
        site, x, product = self._site, self._placed.x, probes.products(self._objective, self._here)
        own = np.arange(site.place.start, site.place.stop)[:, None]
        for outer in () if site.field.null else site.approximation.outer:
            theirs = self._objective.target.effects[outer].entries
            if found := following.parents_of(lambda move: deviation * product(move), len(x), own, theirs):
                parents, slopes = found[0], -found[1] / deviation
                following.link(site.approximation, self._numbers, outer, theirs, self._placed, parents, slopes)
