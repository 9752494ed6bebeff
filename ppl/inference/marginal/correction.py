"""What quadrature adds to Laplace's method, along each effect whose prior is not normal.

Laplace's method gives such a prior a mass other than 1. That error fades as the data outweigh the prior, and so pushes
the effects' scale up. Vectors over the effects are moves, and the curvature is minus the Hessian among them.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from ppl.density.concavity import concavity
from ppl.density.integrated import imputed_sites
from ppl.density.target import Target
from ppl.distributions.special import HALF_LOG_TWO_PI
from ppl.errors import OptionError
from ppl.inference.marginal.quadrature import Quadrature, integrated
from ppl.inference.marginal.sparsity import colouring

_QUADRATIC = 1e-6  # a third difference of a log prior, over steps of about a standard deviation


class Peak(NamedTuple):
    """The joint density, at a move of the effects from their peak."""

    slopes: Callable[[np.ndarray], np.ndarray]  # in the effects
    along: Callable[..., np.ndarray]  # the derivative of minus the whole gradient, along any further moves


def not_normal(target: Target, x: np.ndarray, deviations: np.ndarray) -> list[str]:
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


def correction(
    peak: Peak, curvature: sp.csr_array, sites: Sequence[slice], with_gradient: bool
) -> tuple[float, np.ndarray | float]:
    """Over the effects of these `sites`, or minus infinity; and its gradient in the whole vector."""
    total, gradient, is_normal = 0.0, np.zeros(1), np.ones(curvature.shape[0], bool)
    for site in sites:
        is_normal[site] = False
    for leaders in _unlinked_sets(curvature, sites):
        lines = _Lines(peak, curvature, leaders, is_normal)
        if not (found := integrated(lines.slopes, len(leaders))):
            return -np.inf, 0.0
        total += np.sum(found.log_integrals - HALF_LOG_TWO_PI)
        gradient = gradient + (lines.gradient(found) if with_gradient else 0.0)
    return total, gradient


def _unlinked_sets(curvature: sp.csr_array, sites: Sequence[slice]) -> Iterator[np.ndarray]:
    for site in sites:
        colours = colouring(curvature[site, site])
        yield from (site.start + np.flatnonzero(colours == colour) for colour in np.unique(colours))


class _Lines:
    """One through each leader, with a curvature of 1. The normal effects that are nested in it follow their peak."""

    def __init__(self, peak: Peak, curvature: sp.csr_array, leaders: np.ndarray, is_normal: np.ndarray) -> None:
        links, size = (curvature != 0).astype(int), len(is_normal)
        owners = np.where(is_normal & (links[:, leaders].sum(1) == 1), links[:, leaders] @ np.arange(len(leaders)), -1)
        rows, columns = links.tocoo().coords
        owners[rows[(owners[columns] >= 0) & (owners[rows] != owners[columns])]] = -1
        owners[leaders] = np.arange(len(leaders))
        self._peak, self._members = peak, (members := np.flatnonzero(owners >= 0))
        self._owners, self._solve = owners[members], splu(curvature[members][:, members].tocsc()).solve
        own = self._solve(np.isin(members, leaders).astype(float))
        own /= np.sqrt(own[np.searchsorted(members, leaders)])[self._owners]
        self._directions = sp.csr_array((own, (members, self._owners)), (size, len(leaders)))

    def slopes(self, places: np.ndarray) -> np.ndarray:
        return np.array([self._peak.slopes(move) for move in places @ self._directions.T]) @ self._directions

    def gradient(self, found: Quadrature) -> np.ndarray:
        peak, members, moves = self._peak, self._members, found.places @ self._directions.T
        gradient = -sum(map(peak.along, moves, found.weights @ self._directions.T))
        direction = self._directions.sum(1)
        left = direction / 2
        if len(members) > self._directions.shape[1]:  # then the lines turn as the curvature changes
            moments = zip(moves, found.places * found.shares, strict=True)
            pull = sum(peak.slopes(move)[members] * moment[self._owners] for move, moment in moments)
            left[members] -= self._solve(pull) + direction[members]
        return gradient + peak.along(0 * left, left, direction)
