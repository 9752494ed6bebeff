"""Functions of a fit's parameters, with their uncertainty: mapped over the draws, or linearised at a mode."""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, NotRequired, Self, TypedDict

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, stdtr, stdtrit

from ppl.errors import OptionError
from ppl.structure.cholesky import Cholesky
from ppl.structure.constrained import ConstrainedCholesky, Constraints
from ppl.structure.structure import repeated

Columns = dict[str, np.ndarray]
Bounds = tuple[np.ndarray | float, np.ndarray | float]

UNBOUNDED: Bounds = -np.inf, np.inf
BLOCK_ENTRIES = 1 << 22
_MOST_DF = 1e8  # beyond it, t is normal
_MATCH = 1e-9  # a slope this small beside the others is rounding


class JointNormal(TypedDict):
    """A mode's values are about estimate + spread @ e + loadings @ z. e is standard; z has precision half + half.T.

    It is pickled with a `ModeResult`, and so holds only arrays. The rest is as in `Satterthwaite`.
    """

    spread: np.ndarray  # NaN where there is no standard error
    loadings: sp.csr_array
    half: sp.coo_array
    order: np.ndarray  # in which to eliminate z
    constraints: NotRequired[tuple[sp.csr_array, np.ndarray]]  # on the first of z, as `Constraints` has them
    # The entries that have no finite estimate, their ways to infinity, and what the NaN in their `spread` hides.
    recession: NotRequired[tuple[np.ndarray, np.ndarray, np.ndarray]]
    df: float  # where Satterthwaite's do not apply
    entries: np.ndarray
    root: np.ndarray
    changes: np.ndarray


def joint_normal(spread: np.ndarray, loadings: sp.csr_array, half: sp.coo_array, order: np.ndarray) -> JointNormal:
    """For large samples."""
    entries, root, changes = np.zeros(0, int), np.zeros((0, 0)), np.zeros((0, 0, 0))
    return JointNormal(
        spread=spread, loadings=loadings, half=half, order=order, df=np.inf, entries=entries, root=root, changes=changes
    )


def without_effects(spread: np.ndarray) -> JointNormal:
    return joint_normal(spread, sp.csr_array((len(spread), 0)), sp.coo_array((0, 0)), np.zeros(0, int))


class Quantities(NamedTuple):
    """A row of `values` for each: its draws, or its value at a mode, where it has `slopes` in the parameters too."""

    values: np.ndarray
    slopes: sp.csr_array | None = None

    def combined(self, weights: sp.csr_array) -> "Quantities":
        return Quantities(weights @ self.values, None if self.slopes is None else weights @ self.slopes)

    def plus(self, other: "Quantities") -> "Quantities":
        return Quantities(self.values + other.values, None if self.slopes is None else self.slopes + other.slopes)

    def scaled(self, slopes: np.ndarray, values: np.ndarray) -> "Quantities":
        """The chain rule, for a function that has these `values` and `slopes`."""
        if (own := self.slopes) is not None:
            own = sp.csr_array(
                (own.data * np.repeat(slopes, np.diff(own.indptr)), own.indices, own.indptr), own.shape, copy=True
            )
        return Quantities(values, own)

    def exp(self) -> "Quantities":
        return self.scaled((values := np.exp(self.values))[:, 0], values)

    @staticmethod
    def stacked(parts: Sequence["Quantities"]) -> "Quantities":
        slopes = None if parts[0].slopes is None else sp.vstack([part.slopes for part in parts], "csr")
        return Quantities(np.vstack([part.values for part in parts]), slopes)


class Uncertainty:
    """`sites` have their draws along the first axis. `values` has them end to end, with a column for each draw."""

    def __init__(self, sites: Mapping[str, np.ndarray]) -> None:
        self.shapes = {name: value.shape[1:] for name, value in sites.items()}
        ends = list(accumulate(map(math.prod, self.shapes.values()), initial=0))
        self.places = {name: np.arange(*own) for name, *own in zip(sites, ends, ends[1:], strict=False)}
        self.values = np.vstack([value.reshape(len(value), -1).T for value in sites.values()], dtype=float)

    @property
    def width(self) -> int:
        """How many numbers it takes to work out one quantity's uncertainty."""
        return self.values.shape[1]

    def of(self, entries: np.ndarray) -> Quantities:
        return self.linear(picking(entries, len(self.values)))

    def linear(self, matrix: sp.csr_array, offset: np.ndarray | float = 0.0) -> Quantities:
        raise NotImplementedError

    def covariance(self, quantities: Quantities) -> np.ndarray:
        raise NotImplementedError

    def table(self, quantities: Quantities, level: float, bounds: Bounds = UNBOUNDED, tests: bool = False) -> Columns:
        """`tests` compares each with 0."""
        raise NotImplementedError

    def drawn(
        self, entries: np.ndarray, count: int, generator: np.random.Generator, with_errors: bool = True
    ) -> np.ndarray:
        """A column for each draw. A mode's estimates stay as they are without `with_errors`, or if they have none."""
        raise NotImplementedError

    def extended(self, name: str, draws: np.ndarray) -> Self:
        """With further values, which take the place of any site of that name. A single draw stands for all."""
        twin, own = copy(self), draws.reshape(len(draws), -1).T
        twin.shapes = self.shapes | {name: draws.shape[1:]}
        twin.places = self.places | {name: len(self.values) + np.arange(len(own))}
        twin.values = np.vstack([self.values, np.broadcast_to(own, (len(own), self.values.shape[1]))])
        return twin

    def with_new_levels(self, name: str, roots: np.ndarray, count: int) -> Self:
        """With the effects of so many further levels, whose covariance has one of `roots` in each draw."""
        raise NotImplementedError

    def by_site(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return {name: values[self.places[name]].T.reshape(values.shape[1], *own) for name, own in self.shapes.items()}


class Draws(Uncertainty):
    def linear(self, matrix: sp.csr_array, offset: np.ndarray | float = 0.0) -> Quantities:
        values = matrix @ self.values
        values += np.reshape(offset, (-1, 1))
        return Quantities(values)

    def covariance(self, quantities: Quantities) -> np.ndarray:
        return np.atleast_2d(np.cov(quantities.values))

    def table(self, quantities: Quantities, level: float, bounds: Bounds = UNBOUNDED, tests: bool = False) -> Columns:
        lower, upper = np.quantile(values := quantities.values, tails(level), axis=1)
        return {"estimate": values.mean(1), "stderr": values.std(1, ddof=1), "lower": lower, "upper": upper}

    def drawn(
        self, entries: np.ndarray, count: int, generator: np.random.Generator, with_errors: bool = True
    ) -> np.ndarray:
        return self.values[np.ix_(entries, np.resize(generator.permutation(self.values.shape[1]), count))]

    def with_new_levels(self, name: str, roots: np.ndarray, count: int) -> Self:
        generator = np.random.default_rng(len(self.values))  # so that each term has its own numbers
        return self.extended(name, generator.standard_normal((len(roots), count, roots.shape[1])) @ roots.mT)


class AtMode(Uncertainty):
    def __init__(
        self, sites: Mapping[str, np.ndarray], normal: JointNormal, bounds: np.ndarray, singular: Sequence[str]
    ) -> None:
        super().__init__(sites)
        self.normal, self.bounds, self._singular = normal, bounds, singular

    def linear(self, matrix: sp.csr_array, offset: np.ndarray | float = 0.0) -> Quantities:
        return Quantities(matrix @ self.values + np.reshape(offset, (-1, 1)), matrix)

    @property
    def width(self) -> int:
        return max(self.normal["spread"].shape[1], 1)

    @cached_property
    def factor(self) -> Cholesky:
        half, order = self.normal["half"], self.normal["order"]
        if "constraints" not in self.normal:
            return Cholesky.of(half, order)
        matrix, pins = self.normal["constraints"]
        constraints = Constraints(sp.csr_array(matrix @ sp.eye_array(matrix.shape[1], len(order))), pins)
        return ConstrainedCholesky(Cholesky.of(constraints.pinned(half), order), constraints)

    def covariance(self, quantities: Quantities) -> np.ndarray:
        slopes = _stored_slopes(quantities)
        own, of_effects = self._in_estimates(slopes), self._in_effects(slopes)
        return own @ own.T + (0 if of_effects is None else of_effects @ self.factor.solve(of_effects.toarray().T))

    def _in_estimates(self, slopes: sp.csr_array) -> np.ndarray:
        """Under separation, what no way to infinity moves is still estimable."""
        if "recession" not in self.normal:
            return slopes @ self.normal["spread"]
        (entries, ways, hidden), spread = self.normal["recession"], self.normal["spread"].copy()
        own, spread[entries] = slopes[:, entries], hidden
        is_endless = np.abs(own @ ways).sum(1) > _MATCH * (abs(own) @ np.abs(ways)).sum(1)
        return np.where(is_endless[:, None], np.nan, slopes @ spread)

    def _in_effects(self, slopes: sp.csr_array) -> sp.csr_array | None:
        loadings = self.normal["loadings"]
        return slopes @ loadings if np.diff(loadings.indptr)[slopes.indices].any() else None

    def table(self, quantities: Quantities, level: float, bounds: Bounds = UNBOUNDED, tests: bool = False) -> Columns:
        estimate, slopes = quantities.values[:, 0], _stored_slopes(quantities)
        variances = np.square(self._in_estimates(slopes)).sum(1)
        if (of_effects := self._in_effects(slopes)) is not None:
            variances += np.maximum(self.factor.variances(of_effects), 0)
        if tests and ((self.values.T == 0) & (self.bounds[0] == 0) & (self.bounds[1] == 1)).any():
            variances[(variances == 0) & (estimate == 0)] = np.nan  # of a step whose share of 0 was taken as known
        stderr, df = np.sqrt(variances), self.df(slopes)
        columns = {"estimate": estimate, "stderr": stderr} | ({"df": df} if self.has_df else {})
        if tests:
            with np.errstate(all="ignore"):
                statistic = estimate / stderr
            columns |= {"statistic": statistic, "p_value": 2 * stdtr(df, -np.abs(statistic))}
        return columns | interval(estimate, stderr, df, level, bounds)

    @property
    def has_df(self) -> bool:
        return bool(self.normal["df"] < np.inf or self.normal["changes"].size)

    def df(self, slopes: sp.csr_array | np.ndarray, entries: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Satterthwaite's, for functions of the mean's coefficients alone. The slopes are in these entries."""
        changes, df = self.normal["changes"], np.full(slopes.shape[0], self.normal["df"])
        if changes.size:
            root, others = self._of_coefficients
            variances = np.square(own := slopes @ root[entries]).sum(1)
            with np.errstate(all="ignore"):
                found = 2 * variances**2 / sum(np.sum(own @ change * own, 1) ** 2 for change in changes)
            is_pure = abs(slopes) @ others[entries] <= _MATCH * np.sqrt(variances)
            df = np.where(is_pure & (found < _MOST_DF), found, df)
        return df

    @cached_property
    def _of_coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        """Satterthwaite's root, with a row for each value; and about the error of each that is no coefficient."""
        normal, loadings = self.normal, self.normal["loadings"]
        root, others = np.zeros((len(self.values), normal["root"].shape[1])), np.nansum(np.abs(normal["spread"]), 1)
        others += np.diff(np.append(0, np.cumsum(np.abs(loadings.data)))[loadings.indptr])
        root[normal["entries"]], others[normal["entries"]] = normal["root"], 0
        return root, others

    def drawn(
        self, entries: np.ndarray, count: int, generator: np.random.Generator, with_errors: bool = True
    ) -> np.ndarray:
        spread, loadings = np.nan_to_num(self.normal["spread"][entries]), self.normal["loadings"][entries]
        draws = spread @ (with_errors * generator.standard_normal((spread.shape[1], count)))
        for column in draws.T if loadings.nnz else ():
            column += loadings @ self.factor.draw(generator)
        values, bounds = self.values[entries], self.bounds[:, entries, None]
        is_bounded = np.isfinite(bounds[..., 0]).any(axis=0)
        inside = _moved(values[is_bounded], draws[is_bounded], *bounds[:, is_bounded])
        draws += values
        draws[is_bounded] = inside
        return draws

    def extended(self, name: str, draws: np.ndarray) -> Self:
        twin, normal = super().extended(name, draws), self.normal.copy()
        for cached in ("factor", "_of_coefficients"):
            vars(twin).pop(cached, None)
        normal["spread"] = np.pad(normal["spread"], [(0, draws.size), (0, 0)])
        normal["loadings"] = sp.vstack([own := normal["loadings"], sp.csr_array((draws.size, own.shape[1]))], "csr")
        twin.normal, twin.bounds = normal, np.hstack([self.bounds, np.tile(np.c_[[*UNBOUNDED]], draws.size)])
        return twin

    def with_new_levels(self, name: str, roots: np.ndarray, count: int) -> Self:
        size = count * roots.shape[1]
        constant = Quantities(np.zeros((size, 1)), sp.csr_array((size, len(self.values))))
        return self.with_derived(name, constant, repeated((roots[0], count)))

    def with_derived(self, name: str, own: Quantities, of_noise: sp.csr_array) -> Self:
        """With these further values, plus `of_noise` times standard normals of their own.

        A singular value, such as a step's share of 0 or a correlation of 1, counts as known.
        """
        twin, normal, slopes = self.extended(name, own.values.T), self.normal, _stored_slopes(own)
        size, is_known = of_noise.shape[1], (self.bounds == self.values.T).any(axis=0)
        for own_places in (self.places[site] for site in self._singular):
            is_known[own_places] |= np.isnan(normal["spread"][own_places]).any(axis=1)
        twin.normal["spread"][len(self.values) :] = slopes @ np.where(is_known[:, None], 0, normal["spread"])
        unmoved = sp.csr_array((len(self.values), size))
        twin.normal["loadings"] = sp.block_array(
            [[normal["loadings"], unmoved], [slopes @ normal["loadings"], of_noise]], format="csr"
        )
        twin.normal["half"] = sp.block_diag([normal["half"], sp.eye_array(size) / 2], "coo")
        twin.normal["order"] = np.append(normal["order"], np.zeros(size, int))
        return twin


def picking(entries: np.ndarray, size: int) -> sp.csr_array:
    return sp.csr_array((np.ones(len(entries)), entries, np.arange(len(entries) + 1)), (len(entries), size))


def tails(level: float) -> tuple[float, float]:
    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise OptionError(f"level must be between 0 and 1, such as 0.95, but is {level!r}.")
    return (1 - level) / 2, (1 + level) / 2


def interval(estimate: np.ndarray, stderr: np.ndarray, df: np.ndarray | float, level: float, bounds: Bounds) -> Columns:
    """Wald's, on the log or logit scale where there are bounds."""
    step = stdtrit(df, tails(level)[1]) * stderr
    return {"lower": _moved(estimate, -step, *bounds), "upper": _moved(estimate, step, *bounds)}


def exponentiated(table: Callable[[Quantities], Columns], quantities: Quantities) -> Columns:
    """A mode keeps its tests, and the ends of its intervals are transformed."""
    if quantities.slopes is None:
        return table(quantities.exp())
    columns = table(quantities)
    columns |= {name: np.exp(columns[name]) for name in ("estimate", "lower", "upper")}
    return columns | {"stderr": columns["stderr"] * columns["estimate"]}


def _stored_slopes(quantities: Quantities) -> sp.csr_array:
    """Without zeros, which would pick up the NaN of a parameter that has no standard error."""
    assert quantities.slopes is not None
    if not (slopes := quantities.slopes).data.all():
        (slopes := slopes.copy()).eliminate_zeros()
    return slopes


def _moved(value: np.ndarray, step: np.ndarray, low: np.ndarray | float, high: np.ndarray | float) -> np.ndarray:
    """`value + step` to first order, but along a curve that stays inside the bounds."""
    with np.errstate(all="ignore"):
        above, below = value - low, high - value
        logit = np.log(above / below) + step / above + step / below
        return np.select(
            [step == 0, np.isfinite(low) & np.isfinite(high), np.isfinite(low), np.isfinite(high)],
            [
                value,
                low + (high - low) * expit(logit),
                low + above * np.exp(step / above),
                high - below * np.exp(-step / below),
            ],
            value + step,
        )
