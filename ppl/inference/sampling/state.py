"""A run's settings, a chain's state between two draws, and a stretch of its draws."""

from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from ppl.errors import OptionError, require_count
from ppl.inference.objective import Point
from ppl.inference.sampling.metric import Metric
from ppl.inference.sampling.step_size import StepSize

METRICS = ("auto", "diag", "low_rank", "dense")
_MOST_CHAINS, _DEEPEST_TREE = 1024, 20


@dataclass(frozen=True)
class Settings:
    draws: int
    warmup: int | None
    chains: int
    seed: int
    metric: str
    target_accept: float
    max_tree_depth: int

    def __post_init__(self) -> None:
        require_count("draws", self.draws)
        require_count("warmup", 0 if self.warmup is None else self.warmup, least=0)
        require_count("chains", self.chains, most=_MOST_CHAINS)
        require_count("max_tree_depth", self.max_tree_depth, most=_DEEPEST_TREE)
        if self.metric not in METRICS:
            raise OptionError(f"metric must be one of {METRICS}, but is {self.metric!r}.")
        if not isinstance(self.target_accept, Real) or not 0 < self.target_accept < 1:
            raise OptionError(f"target_accept must lie strictly between 0 and 1, but is {self.target_accept!r}.")


@dataclass(frozen=True)
class ChainState:
    iteration: int  # draws made, warm-up included
    warmup: int  # shortened when an automatic warm-up finds that its metric fits
    point: Point
    step: StepSize
    metric: Metric
    metric_kind: str
    from_curvature: bool  # the metric is still the one from the mode
    gradient_evaluations: int
    history: np.ndarray  # recent warm-up draws: (draw, position or gradient, dimension)

    @property
    def kept(self) -> int:
        return max(0, self.iteration - self.warmup)


class Segment(NamedTuple):
    """Consecutive draws, all from warm-up or all kept. Only the former have gradients."""

    start: int
    positions: np.ndarray
    gradients: np.ndarray | None
    statistics: np.ndarray  # columns as in stepper.STATISTICS
