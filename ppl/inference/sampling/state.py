"""A run's settings, a chain's state between two draws, and a stretch of its draws."""

from dataclasses import dataclass, field
from numbers import Real
from typing import NamedTuple

import numpy as np

from ppl.errors import OptionError
from ppl.inference.optimisation.metric import Metric
from ppl.inference.optimisation.objective import Point
from ppl.inference.sampling.step_size import StepSize
from ppl.messages.options import require_count

STATISTICS = ("lp", "energy", "acceptance_rate", "step_size", "n_steps", "diverging")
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
    reparameterize: bool

    def __post_init__(self) -> None:
        require_count("draws", self.draws)
        require_count("warmup", 0 if self.warmup is None else self.warmup, least=0)
        require_count("chains", self.chains, most=_MOST_CHAINS)
        require_count("max_tree_depth", self.max_tree_depth, most=_DEEPEST_TREE)
        if not isinstance(self.metric, str) or self.metric not in METRICS:
            raise OptionError(f"metric must be one of {METRICS}, but is {self.metric!r}.")
        if not isinstance(self.reparameterize, bool):
            raise OptionError(f"reparameterize must be True or False, but is {self.reparameterize!r}.")
        if not isinstance(self.target_accept, Real) or not 0 < self.target_accept < 1:
            raise OptionError(f"target_accept must lie strictly between 0 and 1, but is {self.target_accept!r}.")
        for name in ("draws", "warmup", "chains", "max_tree_depth", "target_accept"):  # NumPy's small types overflow
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, float(value) if name == "target_accept" else int(value))


@dataclass(frozen=True)
class ChainState:
    iteration: int  # NUTS transitions made, warm-up included
    warmup: int  # shortened when an automatic warm-up finds that its metric fits
    point: Point
    step: StepSize
    metric: Metric
    metric_kind: str
    from_curvature: bool  # the metric is still the one from the mode
    gradient_evaluations: int
    history: np.ndarray  # recent warm-up draws: (draw, position or gradient, dimension)
    reparameterization: np.ndarray  # of the coordinates that its positions are in
    curved: bool = False  # no metric fits, so steps are shorter
    thinning: int = 1  # transitions per kept draw

    @property
    def kept(self) -> int:
        return max(0, self.iteration - self.warmup) // self.thinning

    def last_iteration(self, draws: int) -> int:
        return self.warmup + draws * self.thinning


class Segment(NamedTuple):
    """Consecutive transitions, all from warm-up or all after it. Only the former have gradients."""

    start: int
    positions: np.ndarray
    gradients: np.ndarray | None
    statistics: np.ndarray  # columns as in STATISTICS


class KeptDraws(NamedTuple):
    """As a fit holds them, by name."""

    values: dict[str, np.ndarray]
    stats: dict[str, np.ndarray]


@dataclass
class Chain:
    """What the driver knows of a chain."""

    state: ChainState | None = None
    segments: list[Segment] = field(default_factory=list)  # those after warm-up, and after `earlier`
    earlier: KeptDraws | None = None  # from the fit that is being resumed
    divergences: int = 0
    places: set[tuple[str, str]] = field(default_factory=set)  # the backends and devices that it ran on

    @property
    def kept(self) -> int:
        return self.state.kept if self.state else 0

    @property
    def reported(self) -> int:
        return len(self.earlier.stats["lp"]) if self.earlier else 0

    def record(self, state: ChainState | None, segments: list[Segment]) -> None:
        kept = [segment for segment in segments if segment.gradients is None]
        self.state = state
        self.segments += kept
        self.divergences += sum(int(s.statistics[:, STATISTICS.index("diverging")].sum()) for s in kept)

    def after(self, count: int) -> Segment:
        """The transitions that follow the first `count` kept draws."""
        assert self.state
        start = self.state.last_iteration(count)
        parts = [(s.positions[(cut := max(0, start - s.start)) :], s.statistics[cut:]) for s in self.segments]
        none = np.empty((0, len(self.state.point.x))), np.empty((0, len(STATISTICS)))
        positions, statistics = map(np.concatenate, zip(none, *parts, strict=True))
        return Segment(start, positions, None, statistics)

    def draws(self, count: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The new ones among the first `count` kept positions, with statistics of all the transitions behind each."""
        assert self.state
        thinning, count, (_, positions, _, table) = (
            self.state.thinning,
            count - self.reported,
            self.after(self.reported),
        )
        positions = positions[thinning - 1 :: thinning][:count]
        raw = dict(zip(STATISTICS, table[: count * thinning].T.reshape(len(STATISTICS), count, thinning), strict=True))
        return positions, {name: raw[name][:, -1] for name in ("lp", "energy", "step_size")} | {
            "acceptance_rate": raw["acceptance_rate"].mean(axis=1),
            "diverging": raw["diverging"].any(axis=1),
            "n_steps": raw["n_steps"].sum(axis=1).astype(int),
            "tree_depth": np.log2(raw["n_steps"].max(axis=1)).astype(int) + 1,
        }
