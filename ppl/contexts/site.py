"""One statement of a model, as contexts see it."""

from dataclasses import dataclass
from typing import Any, Literal

from ppl.messages.source import Source


@dataclass(frozen=True, eq=False)
class Site:
    """Before it is evaluated, a parameter has no value and the log densities are 0."""

    name: str
    kind: Literal["assume", "observe", "deterministic", "factor", "fixed"]
    source: Source
    distribution: Any = None
    value: Any = None
    dims: tuple[tuple[str, Any], ...] = ()  # the name of each axis, and its labels or None
    conditioned: bool = False  # an `assume` that `condition` made an observation
    log_prior: Any = 0.0
    log_likelihood: Any = 0.0
    log_jacobian: Any = 0.0
    weights: Any = None  # of an observation's rows
    imputed_from: str | None = None  # for the missing entries of `impute`, a fingerprint of its data

    @property
    def log_density(self) -> Any:
        return self.log_prior + self.log_likelihood
