"""Find a mode from one start, and judge it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ppl.ad.higher import forward_over
from ppl.density.concavity import concavity
from ppl.density.target import Target
from ppl.inference.marginal.conditional import Marginal, no_peak
from ppl.inference.marginal.sites import shares_of
from ppl.inference.modes import wording
from ppl.inference.modes.bounds import levels_off, objective_over
from ppl.inference.modes.kinks import climb_kink
from ppl.inference.optimisation.climb import MOST_TO_RESCALE, climb, in_round_coordinates, newton_step
from ppl.inference.optimisation.curvature import Curvature, made_exact, measure
from ppl.inference.optimisation.lbfgs import ascended
from ppl.inference.optimisation.objective import LEAST_BATCH, Objective, Point, rounding

MOST_FOR_CURVATURE = 2000
_ROUNDS = 10
_FAR, _MOST_FAR = 7, 20  # a coordinate this large may be at a bound, and so many are tried singly
_AIM, _GOOD_ENOUGH = 1e-8, 1e-5  # gains left to a Newton step; the second is 0.005 standard errors


@dataclass(eq=False)
class Mode:
    point: Point
    converged: bool
    basis: np.ndarray | None  # basis @ basis.T is the unconstrained covariance
    unknown: np.ndarray  # coordinates with no standard error
    problems: list[str] = field(default_factory=list)
    redundant: int = 0  # flat directions
    marginal: Marginal | None = None  # if sites were integrated out, the density whose coordinates all these are in
    rivals: list[str] = field(default_factory=list)  # warnings about other modes
    notes: list[str] = field(default_factory=list)
    singular: np.ndarray | None = None  # a step towards the bounds at which scales, correlations or shares lie

    @staticmethod
    def without_standard_errors(point: Point, *, converged: bool, problems: list[str]) -> "Mode":
        return Mode(point, converged=converged, basis=None, unknown=np.ones(point.x.size, bool), problems=problems)


class Search(NamedTuple):
    objective: Objective
    target: Target
    free: np.ndarray  # the target's coordinates that the objective has
    optimizer: Callable[[Objective, Point, int], Point] | None  # the user's own
    max_iterations: int


def joint_mode(search: Search, start: Point, is_steep: bool, is_near: bool = False) -> Mode:
    """From a start that `is_near` the top, the first thing is to measure the curvature."""
    objective, layout, optimizer = search.objective, search.target.layout, search.optimizer
    if is_steep and optimizer is None and len(search.free) <= MOST_TO_RESCALE and not layout.has_kink:
        start = in_round_coordinates(objective, start, _rounds(search)[0])
    mode = _searched(search, start, is_near)
    for _ in range(_ROUNDS if optimizer is None else 0):
        if not (higher := escape_boundary(objective, mode.point, layout.is_constrained[search.free])):
            break
        mode = _searched(search, higher)
    return mode


def marginal_mode(search: Search, marginal: Marginal, x: np.ndarray, is_near: bool) -> Mode:
    """From the whole vector `x`."""
    objective = objective_over(marginal, search.target.layout, marginal.others, marginal.noise)
    if not np.isfinite((start := objective(x[marginal.others])).value):
        raise no_peak(search.target)
    if not start.x.size:
        return Mode(start, converged=True, basis=np.zeros((0, 0)), unknown=np.zeros(0, bool), marginal=marginal)
    search = search._replace(objective=objective, free=marginal.others)
    return replace(joint_mode(search, start, is_steep=not is_near, is_near=is_near), marginal=marginal)


def escape_boundary(objective: Objective, point: Point, is_constrained: np.ndarray) -> Point | None:
    """A higher point, if there is one further inside the bounds, or across the cut of a circle.

    Near a bound the unconstrained density is level, whichever way the natural one slopes.
    """
    far = np.flatnonzero(is_constrained & (np.abs(point.x) > _FAR))
    far = far[np.argsort(-np.abs(point.x[far]))]
    best = point
    for coordinates in [*far[:_MOST_FAR, None], *[far] * (len(far) > 1)]:
        start = best.x
        for size in (0.7 * np.abs(start[coordinates]), 12, 8, 6, 4, 2, 0, -2, -4, -8):
            x = start.copy()
            x[coordinates] = np.sign(point.x[coordinates]) * size
            best = max(best, objective(x), key=lambda candidate: candidate.value)
    return best if best.value > point.value + _GOOD_ENOUGH / 10 + 100 * rounding(point.value) else None


def _searched(search: Search, point: Point, is_near: bool = False) -> Mode:
    objective, target, _, optimizer, max_iterations = search
    if optimizer is not None:
        point = optimizer(objective, point, max_iterations)
    if point.x.size > MOST_FOR_CURVATURE:
        return _without_curvature(objective, point, iterations=max_iterations if optimizer is None else 0)
    if optimizer is None:
        rounds, tolerance = _rounds(search), max(_AIM, 30 * objective.noise)
        if is_near:
            rounds[0] = 0
        point, curvature = climb(objective, point, rounds=rounds, tolerance=tolerance)
    else:
        curvature = measure(objective, point)
    if not (target.layout.has_kink or curvature.has_kink):
        if optimizer is None and curvature.is_peak and curvature.remaining_gain(point) < _good_enough(objective):
            point = newton_step(objective, point, curvature)
        if not (curvature := _exact(search, point, curvature)).has_kink:
            return _judge(search, point, curvature)
    top, converged = climb_kink(objective, point)
    if optimizer is not None:  # keep the user's optimum, and use the top of the kink only to judge it
        top, converged = point, converged and top.value - point.value < 1e-3
    problems = [wording.KINK] if converged else [wording.unfinished("at a kink"), wording.KINK]
    return Mode.without_standard_errors(top, converged=converged, problems=problems)


def _exact(search: Search, point: Point, curvature: Curvature) -> Curvature:
    """A marginal density has no second derivative, and nor has a kernel or a cluster: JAX's would leave the backend."""
    target = search.target
    if target.integrated or target.on_cpu:
        return curvature
    if not (product := target.once("Hessian products", lambda: forward_over(target.gradient, point.x, 1))):
        return curvature

    def products(directions: np.ndarray) -> np.ndarray:
        if target.dimension < LEAST_BATCH:
            return -np.array([product(point.x, direction) for direction in directions])
        return -target.mapped(product, np.broadcast_to(point.x, directions.shape), directions)

    return made_exact(search.objective, point, curvature, products)


def _rounds(search: Search) -> list[int]:
    """The iterations of each. The first is short, since L-BFGS is far faster once a curvature scales it."""
    size, max_iterations = len(search.free), search.max_iterations
    most = min(max(1, max_iterations // _ROUNDS), 100 + 5 * size)
    if search.target.layout.has_kink:
        return [most]
    return [min(most, max(100, size // 2)), *[most] * (min(_ROUNDS, max_iterations) - 1)]


def _without_curvature(objective: Objective, point: Point, iterations: int) -> Mode:
    """Climb for up to `iterations` steps. The point has converged if 30 more would gain next to nothing."""
    point = ascended(objective, point, None, iterations)
    converged = ascended(objective, point, None, 30).value - point.value < _GOOD_ENOUGH
    problems = [] if converged else [wording.unfinished("and the density is still rising")]
    problems.append(f"Standard errors are NaN: curvature is measured for at most {MOST_FOR_CURVATURE} parameters.")
    return Mode.without_standard_errors(point, converged=converged, problems=problems)


def _good_enough(objective: Objective) -> float:
    return max(_GOOD_ENOUGH, 100 * objective.noise)


def _is_degenerate(search: Search, outward: np.ndarray, is_share: np.ndarray) -> np.ndarray:
    """Whether each coordinate heads for an end of its own range, as a scale does for 0, and not for a prior's bound."""
    layout, ends = search.target.layout, np.zeros((2, search.target.dimension))
    for name, own in layout.by_site(layout.bounds).items():
        ends[:, layout.places[name][0]] = [[own[0].min(initial=np.inf)], [own[1].max(initial=-np.inf)]]
    low, high = ends[:, search.free]
    return ((outward < 0) & (low == 0)) | ((high == 1) & ((low == -1) | (is_share & (outward > 0))))


def _judge(search: Search, point: Point, curvature: Curvature) -> Mode:
    """Blame each direction without curvature on a boundary, an estimate at infinity, or a lack of identification."""
    objective, labels = search.objective, np.array(search.target.layout.coordinate_labels())[search.free]
    mode = Mode(point, converged=True, basis=curvature.basis, unknown=np.zeros(point.x.size, bool))

    if not curvature.concave.all() or not curvature.remaining_gain(point) < _good_enough(objective):
        slopes = np.abs(point.gradient * curvature.axis_steps)
        problem = wording.still_rising(labels[slopes >= slopes.max() / 3])
        return Mode.without_standard_errors(point, converged=False, problems=[problem])
    walls = [probe.step for probe in curvature.irregular if probe.kind == "wall"]
    at_edge, endless, flat = np.zeros((3, point.x.size), bool)

    def rises(direction: np.ndarray) -> bool:
        return all(objective(point.x + t * direction).value > point.value - 1e-6 for t in (0.5, 1))

    # Under complete separation no single direction gains, but scaling up all the coordinates at a wall does.
    at_a_wall = np.any([curvature.involved(step) for step in walls], axis=0)
    separated = bool(walls) and rises(point.x * at_a_wall)
    scales, shares = concavity(search.target).scales if search.target.integrated else (), shares_of(search.target)
    is_scale, is_share = (search.target.layout.is_in(names)[search.free] for names in ([*scales, *shares], shares))
    outward = np.zeros(point.x.size)
    is_constrained = search.target.layout.is_constrained[search.free]
    idle = 0  # flat directions among the scales, as a correlation's is while a scale is 0
    for probe in curvature.irregular:
        involved = curvature.involved(probe.step)
        away = next((d for d in (probe.step, -probe.step) if rises(d)), None) if probe.kind == "wall" else None
        # An unused parameter that has bounds is level as far as its transform overflows.
        if probe.kind == "cliff" and (np.abs(probe.step[is_constrained]) > _FAR).any() and rises(-point.x * involved):
            probe = probe._replace(kind="flat")
        if probe.kind == "cliff" or (away is not None and levels_off(objective, point, away * involved)):
            at_edge |= involved
            outward[involved] = np.sign((point.x if away is None else away)[involved])
        elif away is not None or (separated and probe.kind == "wall"):
            endless |= involved
        else:
            flat |= involved
            # Variances that add up trade along a curve, from which a straight probe falls away as from a wall.
            is_ridge = probe.kind == "flat" or bool(is_scale[involved].any())
            mode.redundant += is_ridge
            idle += is_ridge and is_scale[involved].all()
    mode.unknown = endless | at_edge | flat
    if (is_singular := at_edge & is_scale & _is_degenerate(search, outward, is_share)).any():
        mode.singular, mode.redundant = outward * is_singular, mode.redundant - idle
        at_edge, flat = at_edge & ~is_singular, flat & ~is_scale
    if endless.any():
        mode.problems.append(wording.endless(labels[endless]))
    if at_edge.any():
        mode.problems.append(wording.on_boundary(labels[at_edge]))
    if flat.any():
        mode.problems.append(wording.unidentified(labels[flat]))
    mode.converged = not (endless | at_edge).any()
    return mode
