"""What quadrature adds to Laplace's method, along each effect whose prior is not normal.

Laplace's method gives such a prior a mass other than 1. That error fades as the data outweigh the prior, and so pushes
the effects' scale up. Vectors over the effects are moves, and the curvature is minus the Hessian among them.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from ppl.density.concavity import concavity
from ppl.density.integrated import imputed_sites
from ppl.density.target import Target
from ppl.distributions.special import HALF_LOG_TWO_PI
from ppl.errors import OptionError
from ppl.inference.marginal.general import GeneralMarginal
from ppl.inference.marginal.quadrature import Quadrature, integrated
from ppl.inference.marginal.sparsity import colouring
from ppl.inference.optimisation.objective import Objective, Point
from ppl.messages.progress import advance

_QUADRATIC = 1e-6  # a third difference of a log prior, over steps of about a standard deviation
_SHIFT = 0.05  # of a mode, in standard errors, that is worth the cost of quadrature
_NOISE = 1e-7
# A logarithm and a logit past which the slope is lost in rounding. So near a bound, it is a power law's, and constant.
_NEAR_ZERO, _NEAR_ONE = -150, 18

Slopes = Callable[[np.ndarray], np.ndarray]  # of the joint density in the effects, at rows of moves from their peak


def _not_normal(target: Target, x: np.ndarray, deviations: np.ndarray) -> list[str]:
    """The integrated sites whose log prior is not quadratic in their coordinates, near the whole vector `x`."""
    known, found = {*target.layout.normal, *target.flat, *imputed_sites(target)}, []
    step = deviations * np.random.default_rng(0).normal(size=len(x))
    for name in (name for name in target.integrated if name not in known):
        sites = [target.evaluation(x + t * step * target.layout.is_in([name])).sites[name] for t in (-1, 0, 1, 2)]
        if abs(np.diff([target.share_of(site) for site in sites], 3)[0]) < _QUADRATIC:
            continue
        if name in concavity(target).scales:  # the effects' own integral would change along its line
            raise OptionError(
                f"{name!r} cannot be integrated out accurately, since it sets the spread of other effects. Use "
                "ppl.sample, or take it out of marginalize. For a scale mixture of normals, use StudentT."
            )
        found.append(name)
    return found


def corrected(target: Target, plain: GeneralMarginal, top: Point, basis: np.ndarray | None) -> "Point | ByQuadrature":
    """Laplace's top at its true height; or, if quadrature would move it, the density to climb instead."""
    x, deviations = plain.highest()
    if not (names := _not_normal(target, x, deviations)):
        return top
    exact = ByQuadrature(target, x, names)
    if basis is not None:
        # A top may be a spike, from an effect whose peak is nearly flat. That shows a standard error away.
        before = top, Objective(plain)(top.x + basis.sum(axis=1) / max(1, basis.shape[1]) ** 0.5)
        after = Objective(exact).each([one.x for one in before])
        shifts = [(new.gradient - old.gradient) @ basis for old, new in zip(before, after, strict=True)]
        if np.isfinite([one.value for one in after]).all() and np.linalg.norm(shifts, axis=1).max() < _SHIFT:
            plain.raise_by(after[0].value - top.value)
            return top._replace(value=after[0].value)
    for name in sorted(target.layout.multivariate.intersection(names)):
        raise OptionError(
            f"{name!r} cannot be integrated out accurately: its prior is multivariate and not normal, and the "
            "data do not outweigh it. Use ppl.sample, or give it a MultivariateNormal prior."
        )
    return exact


class ByQuadrature(GeneralMarginal):
    """Corrected along each effect of the sites that `names` lists."""

    def __init__(self, target: Target, x: np.ndarray, names: Sequence[str]) -> None:
        super().__init__(target, x)
        layout, self._parts = target.layout, [self._sites[name] for name in names]
        is_logit = layout.is_in(name for name, own in layout.by_site(layout.bounds).items() if np.isfinite(own).all())
        self._ends = np.where(layout.is_constrained, _NEAR_ZERO, -np.inf), np.where(is_logit, _NEAR_ONE, np.inf)
        self.noise = max(self.noise, _NOISE)

    def _correction(self, x: np.ndarray, with_gradient: bool) -> tuple[float, np.ndarray | float]:
        low, high, scale = np.minimum(self._ends[0], x), np.maximum(self._ends[1], x), self._embedded(self._scale, 1)

        def slopes(moves: np.ndarray) -> np.ndarray:
            advance()
            return self._target.values_and_gradients(np.clip(x + self._embedded(moves), low, high))[1][:, self._effects]

        def bends(moves: np.ndarray, directions: np.ndarray) -> np.ndarray:
            xs = np.clip(x + self._embedded(moves), low, high)
            return self._derivatives.summed_along(xs, scale, self._embedded(directions))

        total, gradient, is_normal = 0.0, np.zeros(len(x)), np.ones(len(self._effects), bool)
        for part in self._parts:
            is_normal[part] = False
        for leaders in _unlinked_sets(self._matrix, self._parts):
            lines = _Lines(slopes, self._matrix, leaders, is_normal)
            if not (found := integrated(lines.slopes, len(leaders))):
                return -np.inf, 0.0
            total += np.sum(found.log_integrals - HALF_LOG_TWO_PI)
            if with_gradient:
                gradient += bends(*map(lines.moves, (found.places, found.weights)))
                gradient += self._along(x, *lines.turning(found))
        return total, gradient


def _unlinked_sets(curvature: sp.csr_array, sites: Sequence[slice]) -> Iterator[np.ndarray]:
    for site in sites:
        colours = colouring(curvature[site, site])
        yield from (site.start + np.flatnonzero(colours == colour) for colour in np.unique(colours))


class _Lines:
    """One through each leader, with a curvature of 1. The normal effects that are nested in it follow their peak."""

    def __init__(self, slopes: Slopes, curvature: sp.csr_array, leaders: np.ndarray, is_normal: np.ndarray) -> None:
        links, size = (curvature != 0).astype(int), len(is_normal)
        owners = np.where(is_normal & (links[:, leaders].sum(1) == 1), links[:, leaders] @ np.arange(len(leaders)), -1)
        rows, columns = links.tocoo().coords
        owners[rows[(owners[columns] >= 0) & (owners[rows] != owners[columns])]] = -1
        owners[leaders] = np.arange(len(leaders))
        self._slopes, self._members = slopes, (members := np.flatnonzero(owners >= 0))
        self._owners, self._solve = owners[members], splu(curvature[members][:, members].tocsc()).solve
        own = self._solve(np.isin(members, leaders).astype(float))
        own /= np.sqrt(own[np.searchsorted(members, leaders)])[self._owners]
        self._directions = sp.csr_array((own, (members, self._owners)), (size, len(leaders)))

    def moves(self, places: np.ndarray) -> np.ndarray:
        return places @ self._directions.T

    def slopes(self, places: np.ndarray) -> np.ndarray:
        return self._slopes(self.moves(places)) @ self._directions

    def turning(self, found: Quadrature) -> tuple[np.ndarray, np.ndarray]:
        """Two moves. The integrals change with the curvature between them, which sets the lines' lengths and ways."""
        members, direction = self._members, self._directions.sum(1)
        left = direction / 2
        if len(members) > self._directions.shape[1]:
            slopes = self._slopes(self.moves(found.places))[:, members]
            pull = np.sum(slopes * (found.places * found.shares)[:, self._owners], axis=0)
            left[members] -= self._solve(pull) + direction[members]
        return left, direction
