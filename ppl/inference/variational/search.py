"""Follow paths from several starts, and fit one normal to each mode that they reach."""

from collections.abc import Iterator, Mapping

import numpy as np
from jax.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator
from scipy.special import softmax

from ppl.density.concavity import concavity
from ppl.density.start import RADII, finite_start
from ppl.inference.modes.scales import at_both_ends
from ppl.inference.optimisation.metric import Metric
from ppl.inference.optimisation.objective import Point
from ppl.inference.optimisation.scattered import Effort, from_priors
from ppl.inference.reparameterize import coordinates
from ppl.inference.reparameterize.recentred import Recentred
from ppl.inference.variational.normal import Normal, Posterior, balanced_noise
from ppl.inference.variational.path import best_along_path
from ppl.inference.variational.refine import refined

_SCOUTING = (6, -6, 30, -30)  # standard deviations from the best mode
_HOPELESS = 15  # a shortfall in both the ELBO and the log density
_COMPARABLE = 3  # a shortfall in the ELBO
_VALLEY = 0.5  # a dip in the log density
_LEAST_SHARE = 0.01

Inits = list[Mapping[str, ArrayLike] | None]


def find_modes(posterior: Posterior, generator: np.random.Generator, inits: Inits) -> tuple[list[Normal], np.ndarray]:
    """With their shares of the mass, largest first. Leaves `posterior.target` in the coordinates that it chose."""
    size = posterior.target.dimension
    noise = balanced_noise(generator, 8, size)

    def follow(start: Point, metric: Metric) -> Normal:
        basis = LinearOperator((size, size), metric.colour, metric.whiten_gradient, dtype=float)
        return best_along_path(posterior, start, basis, noise)

    rough = _separate(posterior, [follow(*start) for start in _starts(posterior, generator, inits)], noise)
    best, signs = refined(posterior, generator, rough[0]), generator.choice([-1.0, 1.0], size)
    scouts = [posterior(best.place(distance * signs)) for distance in _SCOUTING]
    rough += _separate(posterior, [follow(s, best.metric) for s in scouts if np.isfinite(s.value)], noise, rough)
    modes = _separate(posterior, [best, *(refined(posterior, generator, normal) for normal in rough[1:])], noise)
    # Refining can spread one normal over modes that are close together, which would hide them.
    least = posterior.elbo(modes[0], noise) - _COMPARABLE
    modes = max(modes, [normal for normal in rough if posterior.elbo(normal, noise) > least], key=len)
    shares = softmax(np.nan_to_num([posterior.elbo(normal, noise) for normal in modes]))
    kept = np.argsort(-shares, kind="stable")[: max(1, np.sum(shares >= _LEAST_SHARE))]
    return [modes[i] for i in kept], shares[kept] / shares[kept].sum()


def _starts(posterior: Posterior, generator: np.random.Generator, inits: Inits) -> Iterator[tuple[Point, Metric]]:
    """Every second start mirrors the one before, so that a pair of symmetric modes is not missed by chance.

    Unless the density is concave, further starts follow, from the priors. The first start chooses the coordinates. All
    paths share them, so that their normals can be compared and mixed.
    """
    density: Recentred = posterior.target
    target, scale = density.target, np.ones(density.dimension)

    def at(x: np.ndarray) -> Point:
        return posterior(posterior.target.located(x))

    ends = list(at_both_ends(target, posterior, generator)) if concavity(target).has_basis and not inits[0] else []
    x, _ = finite_start(target, posterior.raw, generator, inits[0])
    start = at(x)
    if density.reparameterization.size:
        settled = coordinates.settle(posterior, generator, x)
        if np.isfinite(settled[0].value):
            start, scale = settled
        else:
            posterior.target = density
    yield start, Metric.diagonal(scale)
    for number, init in enumerate(inits[1:]):
        mirror = target.unconstrain(init, -x) if init else -x
        if number % 2 or not np.isfinite((start := at(mirror)).value):
            x, _ = finite_start(target, lambda x: at(x)[1:], generator, init, RADII[3:] if number == 1 else RADII)
            start = at(x)
        yield start, Metric.diagonal(scale)
    count = 0 if inits[0] or concavity(target).is_concave else Effort.suited_to(target).least
    for start in [*map(at, ends), *(from_priors(target, at, generator) for _ in range(count))]:
        if np.isfinite(start.value):
            yield start, Metric.diagonal(scale)


def _separate(
    posterior: Posterior, normals: list[Normal], noise: np.ndarray, known: list[Normal] | None = None
) -> list[Normal]:
    """Best first, those that may hold some mass and that a valley parts from every better or known one."""
    elbos = [posterior.elbo(normal, noise) for normal in normals]
    kept = list(known or [])
    for i in np.argsort(np.negative(elbos), kind="stable"):
        if all(_is_rival(posterior, normals[i], other, noise) for other in kept):
            kept.append(normals[i])
    return kept[len(known or []) :]


def _is_rival(posterior: Posterior, normal: Normal, other: Normal, noise: np.ndarray) -> bool:
    heights = posterior.values(np.linspace(normal.mean, other.mean, 16))
    if not heights.min() < min(heights[0], heights[-1]) - _VALLEY:
        return False
    return max(heights[0] - heights[-1], posterior.elbo(normal, noise) - posterior.elbo(other, noise)) > -_HOPELESS
