"""What quadrature adds to Laplace's method, along each effect that is not normal given the data.

Vectors over the effects are moves, and the curvature is minus the Hessian among them.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from ppl.density.target import Target
from ppl.distributions.special import HALF_LOG_TWO_PI
from ppl.inference.marginal.general import GeneralMarginal
from ppl.inference.marginal.quadrature import Quadrature, integrated
from ppl.inference.marginal.sparsity import colouring
from ppl.messages.progress import advance

_NOISE, _NOISE_OF_PRIORS = 1e-8, 1e-7  # a gamma or beta prior loses digits as its shape runs to infinity
# A logarithm and a logit past which the slope is lost in rounding. So near a bound, it is a power law's, and constant.
_NEAR_ZERO, _NEAR_ONE = -150, 18

Slopes = Callable[[np.ndarray], np.ndarray]  # of the joint density in the effects, at rows of moves from their peak


class NotNormal(NamedTuple):
    priors: set[str]  # the sites whose log prior is not quadratic in their coordinates
    skewed: set[str]  # others, which the data make so


class ByQuadrature(GeneralMarginal):
    """Along each effect of these `sites`."""

    def __init__(self, target: Target, x: np.ndarray, sites: NotNormal) -> None:
        super().__init__(target, x)
        layout, coarsest_first = target.layout, [*reversed(self._sites.items())]
        self._parts = [part for own in sites for name, part in coarsest_first if name in own]
        self._is_normal = ~layout.is_in(sites.priors)[self._effects]
        is_logit = layout.is_in(name for name, own in layout.by_site(layout.bounds).items() if np.isfinite(own).all())
        self._ends = np.where(layout.is_constrained, _NEAR_ZERO, -np.inf), np.where(is_logit, _NEAR_ONE, np.inf)
        self.noise = max(self.noise, _NOISE_OF_PRIORS if sites.priors else _NOISE)

    def _correction(self, x: np.ndarray, with_gradient: bool) -> tuple[float, np.ndarray | float]:
        low, high, scale = np.minimum(self._ends[0], x), np.maximum(self._ends[1], x), self._embedded(self._scale, 1)

        def slopes(moves: np.ndarray) -> np.ndarray:
            advance()
            return self._target.values_and_gradients(np.clip(x + self._embedded(moves), low, high))[1][:, self._effects]

        def bends(moves: np.ndarray, directions: np.ndarray) -> np.ndarray:
            xs = np.clip(x + self._embedded(moves), low, high)
            return self._derivatives.summed_along(xs, scale, self._embedded(directions))

        total, gradient, may_follow = 0.0, np.zeros(len(x)), self._is_normal.copy()
        for leaders in _unlinked_sets(self._matrix, self._parts):
            may_follow[leaders] = False  # so that nested lines are orthogonal, and no skew is counted twice
            lines = _Lines(slopes, self._matrix, leaders, may_follow)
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
    """One through each leader, with a curvature of 1. Effects that are nested in it may follow their peak."""

    def __init__(self, slopes: Slopes, curvature: sp.csr_array, leaders: np.ndarray, may_follow: np.ndarray) -> None:
        links, size = (curvature != 0).astype(int), len(may_follow)
        owners = np.where(may_follow & (links[:, leaders].sum(1) == 1), links[:, leaders] @ np.arange(len(leaders)), -1)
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
