"""A density with some sites integrated out, as a function of the others."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import scipy.sparse as sp

from ppl.contexts.base import FINITE_DIFFERENCES
from ppl.density.imputed import imputed_sites
from ppl.density.target import Target
from ppl.errors import ModelError, OptionError
from ppl.inference.marginal.elimination import Factor, Round
from ppl.inference.marginal.hessian import MOST_IN_CORNER, Hessian, Slopes, product
from ppl.inference.optimisation import probes
from ppl.inference.optimisation.objective import Objective, Point, rounding
from ppl.messages.wording import listing, suggest

_MOST_FACTORISATIONS, _MOST_STEPS, _MOST_SEARCHES_FOR_LINKS = 40, 12, 3
_MOST_BEND = 1e-3  # of a missing entry's slope, in standard deviations: below it, Laplace's method counts as exact
_RIDGE = 1e-8  # settles what the data leave open, such as how two crossed factors share their mean


@dataclass(frozen=True)
class _Accuracy:
    """Steps are in standard deviations of an effect."""

    second_step: float
    third_step: float
    tolerance: float  # the longest Newton step that is not worth taking
    noise: float  # of the marginal log density


_EXACT_GRADIENTS, _ROUGH_GRADIENTS = _Accuracy(2e-4, 3e-3, 1e-8, 1e-9), _Accuracy(2e-2, 0.1, 1e-6, 1e-6)


@dataclass(frozen=True, eq=False)
class Precision:
    """Of the effects, given the other parameters."""

    matrix: sp.csr_array
    factor: Factor
    is_exact: bool  # False if the diagonal had to be raised

    @cached_property
    def inverse(self) -> Any:
        return self.factor.inverse()

    @cached_property
    def scale(self) -> np.ndarray:
        """Roughly each effect's standard deviation. That given the others may be far less, and too short a step."""
        generator = np.random.default_rng(0)
        variance = np.mean([self.factor.draw(generator) ** 2 for _ in range(4)], axis=0)
        return np.sqrt(np.maximum(variance, 1 / self.matrix.diagonal()))


@dataclass(frozen=True)
class Conditional:
    point: Point  # of the joint density, with the effects at their mode
    precision: Precision

    @property
    def value(self) -> float:
        volume = self.precision.matrix.shape[0] * np.log(2 * np.pi) - self.precision.factor.log_determinant
        return self.point.value + volume / 2


def checked_sites(target: Target, marginalize: str | Iterable[str] | None) -> tuple[str, ...]:
    layout = target.layout
    if marginalize is not None and not isinstance(marginalize, Iterable):
        raise OptionError(f"marginalize must be a list of site names, such as ['u'], but is {marginalize!r}.")
    imputed = imputed_sites(target)  # a joint mode would fit them too well
    if marginalize is None:
        marginalize = [name for name in layout.places if name in (*target.model._integrated, *imputed)]
        if len(marginalize) == len(layout.places):
            return ()
    names = [marginalize] if isinstance(marginalize, str) else list(marginalize)
    names += imputed if names else []
    for name in names:
        if not isinstance(name, str) or name not in layout.places:
            raise OptionError(f"marginalize names {name!r}, which is not a parameter.{suggest(name, layout.places)}")
    sizes = {name: place.stop - place.start for name, (place, _) in layout.places.items() if name in names}
    if names and sum(sizes.values()) == target.dimension:
        raise OptionError("marginalize names every parameter, which leaves none to estimate. Name only the effects.")
    if names and layout.has_kink:
        raise OptionError("marginalize needs a smooth likelihood, and this one has kinks. Use ppl.sample.")
    if (others := sum(sorted(sizes.values())[:-1])) > MOST_IN_CORNER:
        raise OptionError(
            f"marginalize takes one site of any size, and {MOST_IN_CORNER:,} effects in all the others, "
            f"not {others:,}. Give a factor's intercepts and slopes one site, of shape (levels, 2), "
            "or use ppl.sample."
        )
    return tuple(name for name, size in sizes.items() if size)


class Marginal:
    """Offers the optimisers what a `Target` does. `x` is a whole vector at which the joint density is finite."""

    def __init__(self, target: Target, x: np.ndarray) -> None:
        self.target, self.adtype, self._joint = target, target.adtype, Objective(target)
        places = {name: target.layout.places[name][0] for name in target.integrated}
        indexes = {
            name: np.arange(p.start, p.stop) for name, p in sorted(places.items(), key=lambda e: e[1].start - e[1].stop)
        }
        ends = list(accumulate(map(len, indexes.values()), initial=0))
        self._sites = dict(zip(indexes, map(slice, ends, ends[1:]), strict=True))
        self.effects = np.concatenate(list(indexes.values()))
        self.others = np.setdiff1d(np.arange(target.dimension), self.effects)
        self.dimension = len(self.others)
        self._accuracy = _ROUGH_GRADIENTS if self.adtype.mode == FINITE_DIFFERENCES else _EXACT_GRADIENTS
        self.noise, self._searches = self._accuracy.noise, 0
        self._precision: Precision | None = None
        self.start_at(x, np.ones(len(x)))
        self._hessian = self._find_links(x, self._scale)

    def start_at(self, x: np.ndarray, lengths: np.ndarray) -> None:
        """Size the differences for the density near `x`. `lengths` is a guess at each coordinate's deviation."""
        self._x, self._height = x, -np.inf  # the best point so far, from whose effects each search starts
        hessian_times = probes.products(self._joint, self._joint(x))
        all_places = (place for place, _ in self.target.layout.places.values())
        self._lengths = probes.deviations(hessian_times, lengths, all_places, np.random.default_rng(0))
        self._scale = self._lengths[self.effects]

    def value_and_gradient(self, others: Any) -> tuple[float, np.ndarray]:
        if not (found := self.conditional(np.asarray(others))):
            return -np.inf, np.zeros(self.dimension)
        (x, _, gradient), precision = found.point, found.precision
        slopes, steps = self._slopes(x), self._steps(x, precision.scale, self._accuracy.third_step)
        gradient = gradient - self._hessian.slope_of_log_determinant(slopes, steps, precision.inverse) / 2
        # The mode of the effects moves with the other parameters.
        shift = precision.factor.solve(gradient[self.effects])
        if length := np.abs(shift / precision.scale).max() / self._accuracy.second_step:
            gradient = gradient - length * product(slopes, shift / length)
        return found.value, gradient[self.others]

    def conditional(self, others: np.ndarray) -> Conditional | None:
        """By Newton's method. None if the effects have no mode."""
        point, scale = self._joint(self.whole(others)), self._scale
        if self._precision and np.isfinite(point.value):
            point = self._newton(point, self._precision)
        for _ in range(_MOST_FACTORISATIONS):
            if not np.isfinite(point.value) or not (precision := self._precision_at(point.x, scale)):
                return None
            before, stale = point, np.abs(np.log(precision.scale / scale)).max() > 1
            point, scale = self._newton(point, precision), precision.scale
            if point is before and not stale:
                break
        else:
            return None
        step = precision.factor.solve(slope := point.gradient[self.effects])
        if not precision.is_exact or not step @ slope < 1e3 * self.noise:
            return None
        found = Conditional(point, precision)
        if found.value > self._height:
            self._x, self._height, self._scale = point.x, found.value, scale
        return found

    def require_conditional(self, others: np.ndarray) -> Conditional:
        if not (found := self.conditional(others)):
            raise ModelError(
                f"{listing(self._sites)} cannot be integrated out: the density has no smooth peak in them. They need "
                "a proper prior without corners, such as a normal. Try init=, or use ppl.sample."
            )
        self._require_normal_where_imputed(found)
        return found

    def _require_normal_where_imputed(self, found: Conditional) -> None:
        """Each missing entry has one row's data, so the errors of Laplace's method would add up, and never shrink."""
        if not (imputed := [name for name in imputed_sites(self.target) if name in self._sites]):
            return
        slopes, scale = self._slopes(found.point.x), found.precision.scale
        move = self._steps(found.point.x, scale, 1.0) * np.random.default_rng(0).choice([-1, 1], len(scale))
        bend = (slopes(2 * move) - 2 * slopes(move) + found.point.gradient)[self.effects] * scale
        for name in imputed:
            if not np.abs(bend[self._sites[name]]).max() < _MOST_BEND:
                raise ModelError(
                    f"The missing entries of {name!r} cannot be integrated out exactly: given the rest of the model "
                    "they are not normal, and Laplace's method would bias the estimates. Use ppl.sample. An outcome "
                    "that nothing else uses need not be imputed: observe it under dist.mask(~np.isnan(y))."
                )

    def with_effects_fitted(self, x: np.ndarray) -> np.ndarray:
        """By one factorisation, which stops short of where an effect has no finite estimate, as under separation."""
        point = self._joint(x)
        # Over a standard deviation the density changes by about 1 or more. Far shorter steps would drown in rounding.
        scale = self._scale / np.clip(np.abs(point.gradient[self.effects] * self._scale).max(), 1e-15, 1)
        matrix = self._hessian.measure(self._slopes(x), self._steps(x, scale, self._accuracy.second_step))
        matrix = matrix + sp.diags_array(_RIDGE * matrix.diagonal())
        precision = _factorised(matrix, self._hessian.rounds, scale) if np.isfinite(matrix.data).all() else None
        return self._newton(point, precision).x if precision else x

    def rough_basis(self, others: np.ndarray) -> np.ndarray:
        """Directions about a standard error long, at a gradient each, without the log determinant's curvature."""
        found = self.require_conditional(others)
        hessian_times, lengths = probes.products(self._joint, found.point), self._lengths
        columns = np.array([hessian_times(np.eye(1, len(self._x), i)[0] * lengths[i]) for i in self.others])
        links = columns[:, self.effects]
        through_effects = links @ np.array(list(map(found.precision.factor.solve, links))).T
        lengths = lengths[self.others]
        curvature = columns[:, self.others] * lengths - through_effects
        unit = np.maximum(np.abs(curvature.diagonal()), lengths**2 * self.target.layout.is_constrained[self.others])
        unit = np.where(unit > 1e-12, unit, 1) ** -0.5
        values, vectors = np.linalg.eigh(np.nan_to_num(curvature * unit * unit[:, None]))
        return (lengths * unit)[:, None] * vectors / np.sqrt(np.maximum(np.abs(values), 1e-4))

    def whole(self, others: np.ndarray) -> np.ndarray:
        """With the effects of the best point so far. `others` may have leading axes."""
        x = np.tile(self._x, (*others.shape[:-1], 1))
        x[..., self.others] = others
        return x

    def constrain(self, others: np.ndarray) -> dict[str, Any]:
        values = self.target.constrain(self.whole(others))
        return {name: value for name, value in values.items() if name not in self._sites}

    def _newton(self, point: Point, precision: Precision) -> Point:
        """Steps with one factorisation, for as long as they shrink fast."""
        last = np.inf
        for _ in range(_MOST_STEPS):
            step = np.zeros_like(point.x)
            step[self.effects] = precision.factor.solve(point.gradient[self.effects])
            floor = np.maximum(
                self._accuracy.tolerance * precision.scale, 8 * np.spacing(np.abs(point.x[self.effects]))
            )
            if not 1 < (size := np.abs(step[self.effects] / floor).max()) < last / 2:
                break
            trials = (self._joint(point.x + step * 0.25**halvings) for halvings in range(15))
            least = point.value - 100 * rounding(point.value)
            if not (reached := next((trial for trial in trials if trial.value >= least), None)):
                break
            point, last = reached, size
        return point

    def _precision_at(self, x: np.ndarray, scale: np.ndarray) -> Precision | None:
        slopes, steps = self._slopes(x), self._steps(x, scale, self._accuracy.second_step)
        # Unequal amounts: a link that is missed would not show between two effects that move alike.
        amounts = (generator := np.random.default_rng(0)).uniform(0.5, 1, len(steps))
        move = self._steps(x, amounts * scale, self._accuracy.second_step) * generator.choice([-1, 1], len(steps))
        found = product(slopes, move)[self.effects]
        # Under a normal likelihood, only a change of scale changes the curvature.
        if (last := self._precision) and np.abs(last.factor.solve(found - last.matrix @ move) / steps).max() < 1e-9:
            return last
        matrix = self._hessian.measure(slopes, steps)
        if not np.isfinite(matrix.data).all():
            return None
        error = np.abs(found - matrix @ move) / (abs(matrix) @ steps + 1e-300)
        if error.max() > self._accuracy.second_step and self._searches < _MOST_SEARCHES_FOR_LINKS:
            self._hessian = self._find_links(x, scale)  # a link that was too weak to see may have grown
            matrix = self._hessian.measure(slopes, steps)
        self._precision = _factorised(matrix, self._hessian.rounds, scale)
        return self._precision

    def _find_links(self, x: np.ndarray, scale: np.ndarray) -> Hessian:
        self._searches, self._precision = self._searches + 1, None
        return Hessian(self.effects, self._sites, self._slopes(x), scale)

    def _slopes(self, x: np.ndarray) -> Slopes:
        def slopes(move: np.ndarray) -> np.ndarray:
            moved = x.copy()
            moved[self.effects] += move
            return self._joint.raw(moved)[1]

        return slopes

    def _steps(self, x: np.ndarray, scale: np.ndarray, length: float) -> np.ndarray:
        """Such that adding one to an effect does not round."""
        size = np.abs(x[self.effects])
        return (size + length * scale) - size


def _factorised(matrix: sp.csr_array, rounds: list[Round], scale: np.ndarray) -> Precision | None:
    for ridge in (0, 1e-3, 0.1, 1.5, 10, 1e3):
        raised = matrix + sp.diags_array(ridge * np.maximum(np.abs(matrix.diagonal()), scale**-2))
        try:
            return Precision(raised, Factor(raised, rounds), is_exact=not ridge)
        except np.linalg.LinAlgError:
            continue
    return None
