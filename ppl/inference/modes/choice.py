"""Choose among the modes that several starts reached, and say what the others mean."""

import numpy as np

from ppl.density.target import Target
from ppl.inference.modes import wording
from ppl.inference.modes.result import flattened
from ppl.inference.modes.search import Mode
from ppl.inference.optimisation.climb import log_volume
from ppl.inference.optimisation.objective import Objective

_FAR, _BACK = 12, 3  # in a logarithm or a logit


def best(target: Target, modes: list[Mode]) -> Mode:
    """Among equals, the first that has no problems, or else the first."""
    scores = [_score(target, mode) for mode in modes]
    equals = [mode for mode, score in zip(modes, scores, strict=True) if score >= max(scores) - wording.TIE]
    return min(equals, key=lambda mode: bool(mode.problems))


def chosen(target: Target, modes: list[Mode]) -> Mode:
    """The best, with a warning or a note about its nearest rival."""
    mode = best(target, modes)
    # Without a valley, a search that ends on a plateau has found no mode. A marginal one begins beyond a valley.
    others = [other for other in modes if other.basis is not None and (other.marginal or not other.problems)]
    for other in sorted(others, key=lambda other: -_score(target, other)):
        shortfall = _score(target, mode) - _score(target, other)
        if shortfall > wording.NEARLY or mode.basis is None or not (is_moved := _differences(mode, other)).any():
            continue
        labels = np.array(target.layout.coordinate_labels())[mode.marginal.others if mode.marginal else slice(None)]
        ours, theirs = ((one.marginal or target).constrain(one.point.x) for one in (mode, other))
        names = [name for name in ours if {*labels[is_moved]} & {name, *target.layout.variables[name].labels()}]
        # Draws around one mode are wrong for each label, while an estimate is right for some labelling.
        if shortfall < wording.TIE and not target.jacobian and is_relabelling(flattened(ours), flattened(theirs)):
            mode.notes = [wording.relabelled(names)]
            continue
        mode.rivals.append(wording.rival(shortfall, {name: theirs[name] for name in names}, target.jacobian))
        break
    return mode


def are_one(modes: list[Mode]) -> bool:
    return all(not mode.problems and not _differences(modes[0], mode).any() for mode in modes)


def is_spike(objective: Objective, mode: Mode) -> bool:
    """Each row that is fitted exactly adds 1 to the slope in a log scale. To fit most of them is no accident."""
    x, layout = mode.point.x, objective.target.layout
    for i in np.flatnonzero(layout.is_constrained & (np.abs(x) > _FAR) & (not mode.converged)).tolist():
        outward = np.sign(x[i]) * np.eye(1, len(x), i)[0]
        if 0.4 < objective(x - _BACK * outward).gradient @ outward < sum(layout.counts.values()) / 2:
            return True
    return False


def _score(target: Target, mode: Mode) -> float:
    """The height; or the mass, for a density of draws."""
    return mode.point.value + (log_volume(mode.basis) if target.jacobian and mode.basis is not None else 0)


def _differences(mode: Mode, other: Mode) -> np.ndarray:
    """The coordinates that are over a standard error apart. Along a ridge or at a bound, the heights must differ."""
    errors = _errors(mode), _errors(other)
    is_level = abs(mode.point.value - other.point.value) < 10 * wording.TIE
    return np.abs(mode.point.x - other.point.x) > (np.maximum if is_level else np.minimum)(*errors)


def _errors(mode: Mode) -> np.ndarray:
    return np.where(mode.unknown, np.inf, 0 if mode.basis is None else np.linalg.norm(mode.basis, axis=1))


def is_relabelling(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether each value is one of the other's, its negative, or its complement as a probability."""
    images = np.concatenate([ours, -ours, 1 - ours])
    return bool(np.isclose(theirs[:, None], images, rtol=1e-3, atol=1e-6).any(axis=1).all())
