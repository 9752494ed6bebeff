"""Each effect's Gaussian approximation, by eliminating a structure's effects from its curvature, finest first."""

import numpy as np
import scipy.sparse as sp

from ppl.inference.reparameterize import fitting, following
from ppl.inference.reparameterize.approximation import Numbers
from ppl.inference.reparameterize.recentred import Placed, Recentred, applied
from ppl.inference.reparameterize.structured import StructuredEffects


def eliminated(density: Recentred, structured: StructuredEffects, point: np.ndarray) -> np.ndarray:
    """A reparameterization that suits this point. It is exact for nested factors, given W and the scales."""
    x, density = density.placed(point).x, density.reparameterized(np.zeros_like(density.reparameterization))
    placed, found, unit = density.placed(x), density.reparameterization.copy(), sp.eye_array(len(x), format="csr")
    slope, curvature, z, u, to_z, to_u, weights = structured.quadratic(placed)
    scales = density.target.layout.entries_of(next(iter(density.effects.values())).approximation.scales)
    larger = [structured.weights(density.placed(x + move), u) for move in following.steps_up(scales, len(x))]
    for name, effect in (in_order := sorted(density.effects.items(), key=lambda item: -item[1].blocks.levels)):
        entries, frame, numbers = effect.entries, placed.frames[name], effect.numbers(found)
        likelihood = ((own := unit[entries.ravel()]) @ curvature).tocoo()
        blocks, is_linked = _within(likelihood, entries)
        if effect.scaling and is_linked:
            continue
        prior, whitening = to_z[structured.is_of[name]], np.linalg.inv(frame.root)
        slope = slope - z[structured.is_of[name]] @ prior
        blocks += (precision := whitening.mT @ whitening)
        found[effect.part.start] = 1
        numbers.linear_term[:], numbers.precision[:] = fitting.matched(frame, x[entries], slope[entries], blocks)
        covariance = np.linalg.inv(precision + frame.scaling.mT @ numbers.precision @ frame.scaling)
        if scales:
            signs = np.random.default_rng(0).choice([-1.0, 1.0], entries.shape)
            move = to_u @ (applied(np.linalg.cholesky(covariance), signs).ravel() @ own)
            here, *moved = (structured.information(one, move, name) for one in (weights, *larger))
            following.blur(effect, numbers, here, np.array(moved), x[scales])
        links = _followed(density, name, numbers, placed, likelihood)
        if name == in_order[-1][0]:
            break
        # From here on its levels move with what they follow, and with their prior's mean.
        links, curvature = links + own @ (of_prior := prior.T @ prior), curvature + of_prior
        moves = sp.bsr_array((covariance, np.arange(len(entries)), np.arange(len(entries) + 1))).tocsr() @ links
        change = (unit - own.T.tocsr() @ moves) @ (unit - own.T @ own)
        slope, curvature, to_u = slope @ change, change.T.tocsr() @ curvature @ change, to_u @ change
    return found


def _places(links: sp.coo_array, entries: np.ndarray, width: int) -> tuple[np.ndarray, ...]:
    """Of the links to these entries: which they are, their rows' levels and columns, and their own."""
    (numbers := np.full(links.shape[1], -1))[entries.ravel()] = np.arange(entries.size)
    own = np.flatnonzero(numbers[links.col] >= 0)
    return own, *np.divmod(links.row[own], width), *np.divmod(numbers[links.col[own]], entries.shape[1])


def _within(links: sp.coo_array, entries: np.ndarray) -> tuple[np.ndarray, bool]:
    """The curvature within each level, and whether there is about as much between them, as in a random walk."""
    own, level, row, other, column = _places(links, entries, entries.shape[1])
    blocks, is_within = np.zeros((*entries.shape, entries.shape[1])), level == other
    blocks[level[is_within], row[is_within], column[is_within]] = links.data[own[is_within]]
    variances = 1 / (1 + np.abs(blocks.diagonal(0, 1, 2)))
    squares = links.data[own] ** 2 * variances[level, row] * variances[other, column]
    return blocks, bool(squares[~is_within].sum() > fitting.LINKED * squares[is_within].sum())


def _followed(density: Recentred, name: str, numbers: Numbers, placed: Placed, links: sp.coo_array) -> sp.csr_array:
    """Makes each level follow the shared entries, and its one parent in each outer effect. Returns those links."""
    effect = density.effects[name]
    (levels, width, _), to_z = effect.blocks, following.to_z(placed.frames[name])
    shared = np.array(density.target.layout.entries_of(effect.approximation.shared), int)
    own, level, row, column, _ = _places(links, shared[:, None], width)
    (curvature := np.zeros((levels, width, len(shared))))[level, row, column] = links.data[own]
    numbers.follow(slice(None), -to_z.mT @ curvature, placed.x[shared])
    kept = [own]
    for outer in effect.approximation.outer:
        theirs = density.effects[outer].entries
        own, level, row, parent, column = _places(links, theirs, width)
        (parents := np.zeros(levels, int))[level] = parent
        is_nested = (np.bincount(level, parents[level] != parent, levels) == 0)[level]
        if 2 * len(np.unique(level[is_nested])) > len(np.unique(level)):
            (curvature := np.zeros((levels, width, theirs.shape[1])))[level, row, column] = links.data[own] * is_nested
            following.link(effect.approximation, numbers, outer, theirs, placed, parents, -to_z.mT @ curvature)
            kept.append(own[is_nested])
    own = np.concatenate(kept)
    return sp.csr_array((links.data[own], (links.row[own], links.col[own])), links.shape)
