"""The effects' normal distribution given the other parameters, and Newton's method for its mean."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp

from ppl.density.concavity import unintegrated_effects
from ppl.density.target import Target
from ppl.errors import ModelError
from ppl.inference.optimisation.objective import rounding
from ppl.messages.wording import listing
from ppl.structure.cholesky import Cholesky
from ppl.structure.columns import whitening
from ppl.structure.constrained import Constraints

if TYPE_CHECKING:
    from ppl.inference.marginal.linearised import Linearised

_MOST_STEPS, _MOST_SHORTENINGS = 200, 25
_DONE = 1e-15  # the squared length, in standard deviations, of a step that is not worth taking
_ROUGH = 0.1  # likewise, for a start
_LEAST_UNIT = 1e-10
_SHRINKAGE = 100  # of that, below which a factor is made afresh


class ConditionalEffects(NamedTuple):
    """The integrated sites' values, end to end, are about means + loadings @ x, where x has the factor's precision."""

    means: np.ndarray
    loadings: sp.csr_array
    factor: Cholesky
    half: sp.coo_array  # that precision is half + half.T
    moves: np.ndarray  # of the means, along each of some moves of the other parameters
    is_linear: np.ndarray | bool = True  # not where a site has bounds
    constraints: Constraints | None = None  # on x

    def deviations(self) -> np.ndarray:
        return np.where(self.is_linear, np.sqrt(np.maximum(self.factor.variances(self.loadings), 0)), np.nan)


def covariance_root(factor: Cholesky, entries: np.ndarray) -> np.ndarray:
    """Columns whose products give these entries' covariance, with the moves that the others make in response."""
    picked = np.zeros((factor.pattern.size, len(entries)))
    picked[entries, np.arange(len(entries))] = 1
    solved = factor.solve(picked)
    return solved @ whitening(solved[entries])[0]


class MarginalAtMode(NamedTuple):
    moves: np.ndarray  # of all the values, end to end, along each column of a basis; the effects have their own
    effects: ConditionalEffects
    log_likelihood: float
    linearised: "Linearised | None" = None


class Marginal(Protocol):
    """A density of the coordinates `others`, which are those of a target that are not integrated out."""

    others: np.ndarray
    noise: float  # in its value

    def value_and_gradient(self, others: np.ndarray) -> tuple[float, np.ndarray]: ...

    def whole(self, others: np.ndarray) -> np.ndarray:
        """A vector of the target's. `others` may have leading axes."""

    def constrain(self, others: np.ndarray) -> dict[str, np.ndarray]: ...

    def at_mode(self, others: np.ndarray, basis: np.ndarray) -> MarginalAtMode:
        """Raises if the effects have no mode."""

    def draws(self, points: np.ndarray, generator: np.random.Generator) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Every site's values, with the effects drawn given each point; and the density at each."""


def no_restricted_likelihood(target: Target, coefficients: str) -> ModelError:
    if gaps := target.model._unestimable:  # the cause, which may leave other coefficients without an estimate too
        return ModelError(" ".join(["REML cannot integrate the coefficients out.", *gaps]))
    return ModelError(
        f"REML cannot integrate the coefficients out, since the data give no finite estimate of {coefficients}. Look "
        "for a level with no rows, collinear columns, or separation. A fit without reml says which it is."
    )


def no_peak(target: Target) -> ModelError:
    if target.flat and (effects := unintegrated_effects(target)):
        return ModelError(
            f"REML must integrate the effects out too. Add marginalize={[*target.marginalized, *effects]}."
        )
    if target.flat:
        return no_restricted_likelihood(target, f"one of them ({listing(target.flat)})")
    return ModelError(
        f"{listing(target.integrated)} cannot be integrated out: the density has no smooth peak in them. They need "
        "a proper prior without corners, such as a normal. Try init=, or use ppl.sample."
    )


class SpikeError(ModelError):
    """Laplace's integral is infinite where the effects' peak goes flat, so a search that nears one is drawn in."""


def spike(site: str) -> SpikeError:
    return SpikeError(
        f"Laplace's method cannot integrate {site!r} out. The rows of some group give its effects two peaks or a flat "
        "one, as extra zeros or outliers can, and the approximate likelihood then has no maximum. Use ppl.sample, "
        "which does not approximate; or simplify the group terms."
    )


class Joint(NamedTuple):
    """The joint density as a function of the effects."""

    z: np.ndarray
    value: float
    slope: np.ndarray
    details: tuple[np.ndarray, ...]  # whatever its factorisation needs


def conditional_mode(
    joint: Callable[[np.ndarray], Joint],
    factorise: Callable[[Joint], tuple[Cholesky, bool] | None],
    here: Joint,
    factor: Cholesky | None,
    noise: float = 1e-9,
    is_rough: bool = False,
) -> tuple[Joint, Cholesky] | None:
    """None if there is no peak. `factorise` also says if its factor is exact, and not of a matrix made definite.

    A factor is dearer than a step, so an old one serves for as long as the steps shrink fast. A rough mode keeps it.
    """
    last, is_fresh, is_exact = np.inf, False, False
    blur = 10 * noise  # a squared length that may be all rounding
    for _ in range(_MOST_STEPS if np.isfinite(here.value) else 0):
        if factor is None:
            if not (found := factorise(here)):
                return None
            (factor, is_exact), is_fresh = found, True
        size = (step := factor.solve(here.slope)) @ here.slope
        if is_rough and is_exact and size < _ROUGH:
            return here, factor
        # Under a huge scale z is tiny, and a step that gains nothing can still change W.
        reached, unit = None, min(1.0, here.z @ here.z + _LEAST_UNIT)
        if size > _DONE * unit and (size < last / _SHRINKAGE or (is_fresh and (size > blur * unit or size < last / 4))):
            least = here.value - 100 * rounding(here.value) - blur * unit
            trials = (joint(here.z + step / 4**number) for number in range(_MOST_SHORTENINGS if is_fresh else 1))
            reached = next((trial for trial in trials if trial.value >= least), None)
        if reached:
            here, last, is_fresh = reached, size, False
        elif is_fresh:
            return (here, factor) if is_exact and size <= blur else None
        else:
            factor = None
    return None
