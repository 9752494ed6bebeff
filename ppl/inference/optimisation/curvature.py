"""The curvature of a log density, and the directions that have none.

A Hessian at one point cannot show a kink, a wall or an edge beside it. So probes step out until the density has fallen
a little, whatever the parameters' scales. Their gradients give a curvature that is good enough to search with, and
`made_exact` replaces it where the density has a second derivative.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from ppl.inference.optimisation.objective import LEAST_BATCH, Objective, Point

_SMALL_DROP = 1e-5  # a step of about 0.004 standard errors
_WEAK = 1e-3  # a direction with less curvature than this, relative to the axes, is measured again on its own
_MOST_STRETCH = 1e6  # a direction whose standard error is this many times that of the axes is flat
_PARABOLIC = 1.2  # a smooth probe's `shape` is within this factor of 1; a kink's is 1/2, and a cubic's 3/2
_AGREED = 1e-3  # a relative difference between two curvatures that changes no standard error's third digit

Kind = Literal["smooth", "flat", "kink", "wall", "cliff"]


class LineProbe(NamedTuple):
    """What lies a step either side of a point. A wall is level nearby and then falls away, as under separation.

    A cliff is the edge of the region in which the density is finite.
    """

    step: np.ndarray
    change: np.ndarray  # about -Hessian @ step
    kind: Kind
    shape: float = 1.0  # if the fall goes as a power of the step, half that power


_Probing = Generator[tuple[np.ndarray, np.ndarray], tuple[Point, Point], LineProbe]  # asks for two points at a time


@dataclass(frozen=True)
class Curvature:
    basis: np.ndarray  # columns one standard error long, so that basis @ basis.T is the covariance
    concave: np.ndarray  # for each column, whether the density curves down along it
    irregular: list[LineProbe]
    axis_steps: np.ndarray  # the length of the probe along each coordinate, which gives its scale

    @property
    def is_peak(self) -> bool:
        return not self.irregular and bool(self.concave.all())

    @property
    def has_kink(self) -> bool:
        return any(probe.kind == "kink" for probe in self.irregular)

    @property
    def upward(self) -> np.ndarray | None:
        """A way off a saddle. Walls may rise together though each is level alone, as loadings of 0 do."""
        if not self.concave.all():
            return self.basis[:, ~self.concave][:, 0]
        values, ways, _ = _principal_axes([one for one in self.irregular if one.kind == "wall"], len(self.axis_steps))
        return ways[0] / np.sqrt(-values[0]) if values.min(initial=0) < -1 else None

    def remaining_gain(self, point: Point) -> float:
        """What a Newton step from this point would add to the log density."""
        return float(np.sum((self.basis.T @ point.gradient) ** 2) / 2)

    def involved(self, step: np.ndarray) -> np.ndarray:
        """Which coordinates take part in a direction. Never none, even if a share is not finite."""
        shares = np.abs(step / self.axis_steps)
        return ~(shares < 1e-3 * shares.max())


def measure(
    objective: Objective, point: Point, drop: float = _SMALL_DROP, guess: np.ndarray | None = None
) -> Curvature:
    """Steps are sized so that the density falls by about `drop`. A large one averages over kinks and reports none."""
    drop = _above_noise(objective, point, drop)
    probes = _along_axes(objective, point, drop, guess)
    steps = np.array([probe.step[i] for i, probe in enumerate(probes)])
    irregular = [probe for probe in probes if probe.kind != "smooth"]
    smooth = [probe for probe in probes if probe.kind == "smooth"]
    for attempts_left in (2, 1, 0):
        values, directions, changes = _principal_axes(smooth, point.x.size)
        weak = np.abs(values) < _WEAK
        if not weak.any() or not attempts_left:
            break
        smooth = [LineProbe(d, c, "smooth") for d, c in zip(directions[~weak], changes[~weak], strict=True)]
        searches = [
            _search(point, d / np.linalg.norm(d / steps), max(abs(value), 1e-12) ** -0.5, _MOST_STRETCH, drop)
            for value, d in zip(values[weak], directions[weak], strict=True)
        ]
        for probe in _run(objective, searches):
            (smooth if probe.kind == "smooth" else irregular).append(probe)
    basis = directions.T / np.sqrt(np.maximum(np.abs(values), 1e-12))
    return Curvature(basis=basis, concave=values > 0, irregular=irregular, axis_steps=steps)


def made_exact(
    objective: Objective, point: Point, curvature: Curvature, products: Callable[[np.ndarray], np.ndarray]
) -> Curvature:
    """At a point at or beside the one measured. `products` gives minus the Hessian there times each row.

    Where it differs from the probes, new ones say why. Many small kinks add up to a rough parabola that the Hessian
    misses, as in a median of many rows. A true parabola that it misses shows a wrong rule, as from `stop_gradient`.
    """
    if not curvature.basis.size or not np.isfinite(hessian := products(curvature.basis.T) @ curvature.basis).all():
        return curvature
    values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
    directions, drop = curvature.basis @ vectors, _above_noise(objective, point, _SMALL_DROP)
    doubtful, is_right = np.flatnonzero(np.abs(values - 1) > _AGREED), True
    probes = _run(
        objective, [_search(point, directions[:, i], (2 * drop) ** 0.5, _MOST_STRETCH, drop) for i in doubtful]
    )
    for i, probe in zip(doubtful, probes, strict=True):
        exact = values[i] * (probe.step @ probe.step) / (directions[:, i] @ directions[:, i])
        explained = exact / (probe.step @ probe.change) * probe.shape + probe.shape - 1  # 1 for any quartic
        if probe.kind == "kink" or (explained < 1 / _PARABOLIC and _AGREED < abs(probe.shape - 1) < _PARABOLIC - 1):
            return replace(curvature, irregular=[*curvature.irregular, probe._replace(kind="kink")])
        is_right &= abs(explained - 1) < _AGREED
    return replace(curvature, basis=directions / np.sqrt(np.abs(values)), concave=values > 0) if is_right else curvature


def _above_noise(objective: Objective, point: Point, drop: float) -> float:
    return max(drop * max(1.0, abs(point.value) / 1e7), 1e3 * objective.noise)


def _along_axes(objective: Objective, point: Point, drop: float, guess: np.ndarray | None) -> list[LineProbe]:
    """With no guess, each search starts at the length that suited the axis before it, or before its batch."""
    size = point.x.size
    starts = [0, 1] if objective.batches and size > LEAST_BATCH else range(size)
    probes: list[LineProbe] = []
    for start, stop in pairwise([*starts, size]):
        like_the_last = probes[-1].step[start - 1] if start and probes[-1].kind == "smooth" else 1e-3
        searches = []
        for i in range(start, stop):
            first, longest = like_the_last if guess is None else guess[i], 1e7 * max(1.0, abs(point.x[i]))
            searches.append(_search(point, np.eye(1, size, i)[0], first, longest, drop))
        probes += _run(objective, searches)
    return probes


def _run(objective: Objective, searches: list[_Probing]) -> list[LineProbe]:
    """Advance all the searches together, so that the points that they ask for share their passes over the data."""
    found, asked = {}, {i: next(search) for i, search in enumerate(searches)}
    while asked:
        points = objective.each([x for pair in asked.values() for x in pair])
        for i, ahead, behind in zip(list(asked), points[::2], points[1::2], strict=True):
            try:
                asked[i] = searches[i].send((ahead, behind))
            except StopIteration as finished:
                found[i] = finished.value
                del asked[i]
    return [found[i] for i in range(len(searches))]


def _principal_axes(probes: list[LineProbe], dimension: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Eigenvalues of minus the Hessian in the span of the probes, with each axis's step and change of gradient."""
    steps = np.reshape([probe.step for probe in probes], (-1, dimension))
    changes = np.reshape([probe.change for probe in probes], (-1, dimension))
    unit = np.maximum(np.abs(np.sum(steps * changes, axis=1, keepdims=True)), 1e-300) ** -0.5
    steps, changes = steps * unit, changes * unit
    hessian = np.nan_to_num(steps @ changes.T)
    # Of the two estimates of an entry, trust the one that took the longer step: the other's noise is magnified.
    lengths = np.sum((steps * np.abs(changes).max(axis=0, initial=0)) ** 2, axis=1) + 1e-300
    weights = lengths[None, :] / (lengths[None, :] + lengths[:, None])
    values, vectors = np.linalg.eigh(np.nan_to_num(hessian * weights + (hessian * weights).T))
    return values, vectors.T @ steps, vectors.T @ changes


def _search(point: Point, unit: np.ndarray, length: float, longest: float, target: float) -> _Probing:
    """Search along `unit`, from `length`, for a step over which the density falls by about `target`."""
    short, long, length, met_cliff = 0.0, np.inf, min(length, longest), False
    for _ in range(24):
        step = length * unit
        ahead, behind = yield point.x + step, point.x - step
        drop, change = point.value - (ahead.value + behind.value) / 2, (behind.gradient - ahead.gradient) / 2
        if abs(drop) >= target:
            met_cliff = bool(np.isinf(drop))
        if target / 10 < abs(drop) < target * 10:
            shape = step @ change / (2 * drop)
            is_smooth = 1 / _PARABOLIC < shape < _PARABOLIC or target > 0.1
            return LineProbe(step, change, "smooth" if is_smooth else "kink" if shape < 1 else "wall", shape)
        if abs(drop) < target and length >= longest:
            return LineProbe(step, change, "flat")
        short, long = (length, long) if abs(drop) < target else (short, length)
        length = min(longest, length * np.clip(np.sqrt(target / max(abs(drop), 1e-300)), 1e-3, 1e2))
        if short and long < np.inf:
            length = np.sqrt(short) * np.sqrt(long)  # their product can underflow
    return LineProbe((short or length) * unit, change, "cliff" if met_cliff else "wall")
