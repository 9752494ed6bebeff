"""Where the outcome lies and how far it spreads, on the link's scale, which the default priors follow."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpyro.distributions import constraints
from scipy.optimize import brentq
from scipy.special import expit, logit, logsumexp

from ppl import distributions as dist
from ppl.distributions.links import Link
from ppl.errors import DataError
from ppl.formulas.coefficients import Scale
from ppl.formulas.columns import LARGEST, RESCALE
from ppl.formulas.outcome import Outcome

Rows = np.ndarray | float


class OutcomeScale(NamedTuple):
    outcome: Outcome
    y: np.ndarray | pd.Categorical
    trials: np.ndarray | None
    weights: np.ndarray | None

    def of_means(self, offset: Rows) -> list[Scale]:
        """One for each predictor of the mean: the intercept of a model that has nothing else but the offset."""
        outcome, support, y = self.outcome, self.outcome.support, self._numbers
        if outcome.is_ordered:
            return [Scale(-float(self._cuts().mean() + self._moments(offset)[0]))]
        if outcome.is_categorical:
            others = range(1, len(outcome.classes or []))
            return [Scale(self._log_odds(y == k, (y == k) | (y == 0), offset)) for k in others]
        counted = y != 0 if outcome.zeros and y.any() else np.ones(len(y), bool)  # zeros may say nothing of the mean
        if link := outcome.glm.formula.link:
            return [self._replace(weights=self._weights * counted)._under(link, offset)]
        if self.trials is not None or support is constraints.boolean:
            return [Scale(self._log_odds(y, counted * (1 if self.trials is None else self.trials), offset))]
        if support.is_discrete:
            exposure = logsumexp(np.broadcast_to(offset, y.shape), b=self._weights * counted)
            return [Scale(float(np.log(self._weights @ y + 0.5) - exposure) if np.isfinite(exposure) else 0.0)]
        if support is constraints.real:
            centre, spread = self._moments(y - offset)
            return [Scale(centre, spread or 1.0)]
        with np.errstate(all="ignore"):
            centre, spread = self._moments((logit(y) if hasattr(support, "upper_bound") else np.log(y)) - offset)
        return [Scale(centre, max(1.0, spread))]

    def _under(self, link: Link, offset: Rows) -> Scale:
        """The identity and the inverse keep the outcome's units, so a change by a factor is in proportion to eta."""
        level = link.level(self._numbers, 1.0 if self.trials is None else self.trials, self._weights)
        if link.own == "logit":
            spread = 0.25 if link.name == "identity" else 1.0  # the most that 1 in the log odds moves a probability
        else:
            size = self._moments(np.abs(self._numbers))[0] or 1.0
            spread = max(1.0, self._moments(self._numbers)[1] / size) * (1.0 if link.name == "log" else abs(level))
        return Scale(level - self._moments(offset)[0], spread)

    def noise(self, spread: float) -> float:
        """The size of a residual, given the predictor's `spread`, which another link puts in other units."""
        return (self._moments(self._numbers)[1] or 1.0) if self.outcome.glm.formula.link else spread

    def of_argument(self, name: str, spread: float, offset: Rows) -> Scale:
        """For a further formula."""
        if name == "zero" and self.outcome.zeros is dist.HurdleGLM:
            return Scale(self._log_odds(self._numbers == 0, 1, offset))
        typical = self.noise(spread) if name in ("sigma", "scale") else 10.0 if name == "df" else 1.0
        return Scale(float(np.log(typical) - self._moments(offset)[0]))

    def spread_of_cuts(self) -> float:
        return max(1.0, float(self._cuts().std()))

    def _moments(self, values: Rows) -> tuple[float, float]:
        """The mean and sd of those that are finite, or 0."""
        weights = self._weights * np.isfinite(values)
        values, shares = np.where(weights > 0, values, 0.0), weights / (weights.sum() or 1)
        if np.abs(values).max(initial=0) >= LARGEST:
            raise DataError(f"The outcome or an offset has values that are too large to square.{RESCALE}")
        mean = shares @ values
        sd = np.sqrt(shares @ (values - mean) ** 2)
        return float(mean), float(sd) if sd > 1e-14 * abs(mean) else 0.0  # less is the rounding of a constant

    def _cuts(self) -> np.ndarray:
        counts = np.bincount(self._numbers, self._weights, len(self.outcome.classes or [])) + 0.5
        link = self.outcome.glm.formula.link
        return (link.of_mean if link else logit)(np.cumsum(counts)[:-1] / counts.sum())

    def _log_odds(self, successes: np.ndarray, trials: Rows, offset: Rows) -> float:
        """With half a success and half a failure added, so that it is finite."""
        trials = self._weights * trials
        share = (self._weights @ successes + 0.5) / (trials.sum() + 1)
        low, high = logit(share) - np.max(offset), logit(share) - np.min(offset)
        if low == high or not trials.any():
            return float(low)
        return brentq(lambda level: trials @ expit(level + offset) / trials.sum() - share, low - 1, high + 1)

    @property
    def _numbers(self) -> np.ndarray:
        return self.y.codes if isinstance(self.y, pd.Categorical) else self.y

    @property
    def _weights(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.weights is None else self.weights.astype(float)
