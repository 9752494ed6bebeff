"""Measure how other parameters change an effect's Gaussian approximation."""

import numpy as np

from ppl.inference.optimisation import probes
from ppl.inference.optimisation.objective import Objective, Point
from ppl.inference.reparameterize.approximation import GaussianApproximation, Numbers
from ppl.inference.reparameterize.recentred import Frame, Placed, Recentred, RecentredSite, applied

_LOG_STEP, _LEAST_SHARE = 0.05, 0.05
_NARROW = 0.03  # a deviation over which a bounded parameter is about linear in its coordinate
_WEAKEST = 1e-3  # a link between coordinates of unit deviation
_MISMATCH = 0.05  # between two responses of a level that has one parent


def blurred(objective: Objective[Recentred], generator: np.random.Generator, point: Point, name: str) -> np.ndarray:
    """With each scale's share: half the rate at which the data's information falls as its logarithm grows."""
    density, reparameterization = objective.target, objective.target.reparameterization.copy()
    effect, (x, _, frames, *_) = density.effects[name], density.placed(point.x)
    change = applied(frames[name].scaling @ frames[name].axes, generator.choice([-1.0, 1.0], effect.entries.shape))

    def information(at: Point) -> float:
        if not np.isfinite(at.value):
            return 0.0
        frame, move = density.placed(at.x).frames[name], np.zeros_like(x)
        move[effect.entries] = own = applied(to_z(frame), change)
        of_prior = np.sum(applied(np.linalg.solve(frame.root, frame.axes), own) ** 2)
        return move @ probes.products(objective, at)(move) - of_prior

    entries = density.target.layout.entries_of(effect.approximation.scales)
    moved = np.array([information(objective(point.x + move)) for move in steps_up(entries, len(x))])
    blur(effect, effect.numbers(reparameterization), information(point), moved, x[entries])
    return reparameterization


def blur(effect: RecentredSite, numbers: Numbers, information: float, moved: np.ndarray, logs: np.ndarray) -> None:
    """From the information in a move of about one deviation, at these scales and after each of their `steps_up`."""
    if information > 0.01 * effect.size:
        shares = shares_of(information, moved, _LOG_STEP)
        numbers.shares[:], numbers.usual[:] = shares / max(1, 1.001 * shares.sum()), logs


def steps_up(scales: list[int], size: int) -> np.ndarray:
    """A small move in each of these coordinates."""
    return along(scales, np.full(size, _LOG_STEP))


def shares_of(information: float, moved: np.ndarray, steps: np.ndarray | float) -> np.ndarray:
    """From what it has `moved` to, after these steps in each scale's logarithm."""
    shares = (information / np.where(moved > 0, moved, information) - 1) / np.expm1(2 * steps)
    return np.where(shares > _LEAST_SHARE, shares, 0)


def shared(objective: Objective[Recentred], point: Point, scale: np.ndarray, name: str) -> np.ndarray:
    """With slopes that take away the curvature between each level and what all share, such as an intercept."""
    density, reparameterization = objective.target, objective.target.reparameterization.copy()
    effect, (x, _, frames, *_), layout = density.effects[name], density.placed(point.x), density.target.layout
    product, inverse = probes.products(objective, point), to_z(frames[name])
    entries = layout.entries_of(effect.approximation.shared)
    for column, (i, move) in enumerate(zip(entries, along(entries, scale), strict=True)):
        if scale[i] < _NARROW or not layout.is_constrained[i]:
            slopes = -applied(inverse.mT, product(move)[effect.entries] / scale[i])
            effect.numbers(reparameterization).follow([column], slopes[..., None], x[[i]])
    return reparameterization


def nested(objective: Objective[Recentred], point: Point, name: str, outer: str) -> np.ndarray:
    """The same for each level's parent in `outer`, if it has one."""
    density, reparameterization = objective.target, objective.target.reparameterization.copy()
    effect, theirs = density.effects[name], density.effects[outer].entries
    if found := parents_of(probes.products(objective, point), len(point.x), effect.entries, theirs):
        (parents, curvature), placed = found, density.placed(point.x)
        slopes = -to_z(placed.frames[name]).mT @ curvature
        link(effect.approximation, effect.numbers(reparameterization), outer, theirs, placed, parents, slopes)
    return reparameterization


def link(
    approximation: GaussianApproximation,
    numbers: Numbers,
    outer: str,
    entries: np.ndarray,
    placed: Placed,
    parents: np.ndarray,
    slopes: np.ndarray,
) -> None:
    """Makes each level follow its parent in `outer`, which has these `entries`. `slopes` are in the parent's z."""
    frame = placed.frames[outer]
    approximation.nest(numbers, outer, parents, links := slopes @ to_z(frame)[parents])
    numbers.linear_term[:] -= applied(links, applied(frame.scaling, placed.x[entries])[parents])


def along(entries: list[int], lengths: np.ndarray) -> np.ndarray:
    """A move in each of these coordinates, by its own length."""
    return np.equal.outer(entries, np.arange(len(lengths))) * lengths


def parents_of(
    product: probes.Product, size: int, inner: np.ndarray, outer: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """For each inner level, the one outer level that it is linked to, and the curvature between them, or zeros.

    A move for each binary digit spells out a parent's number in the signs of the responses. None if most levels have
    no single parent, as when the factors are crossed.
    """

    def response(signs: np.ndarray | float, column: int = 0) -> np.ndarray:
        vector = np.zeros(size)
        vector[outer[:, column]] = signs
        return product(vector)[inner]

    lengths = np.linalg.norm(whole := response(1.0), axis=1)
    parents, is_linked = np.zeros(len(inner), int), lengths > _WEAKEST
    is_nested = is_linked.copy()
    for digit in range((len(outer) - 1).bit_length()):
        found = response(1 - 2 * (np.arange(len(outer)) >> digit & 1))
        is_flipped = (found * whole).sum(axis=1) < 0
        mismatch = np.linalg.norm(np.where(is_flipped[:, None], -found, found) - whole, axis=1)
        parents += is_flipped << digit
        is_nested &= (mismatch < _MISMATCH * lengths) & (parents < len(outer))
        if is_nested.sum() <= is_linked.sum() / 2:
            return None
    columns = [whole, *(response(1.0, column) for column in range(1, outer.shape[1]))]
    return parents * is_nested, np.stack(columns, axis=-1) * is_nested[:, None, None]


def to_z(frame: Frame) -> np.ndarray:
    """From a change in each level's effects."""
    return np.linalg.pinv(frame.scaling @ frame.axes)
