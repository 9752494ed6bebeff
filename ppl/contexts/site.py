"""One statement of a model, as contexts see it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from ppl.errors import DataError, ModelError
from ppl.messages.source import Source


@dataclass(frozen=True, eq=False)
class Site:
    """Before it is evaluated, a parameter has no value and the log densities are 0."""

    name: str
    kind: Literal["assume", "observe", "deterministic", "factor", "fixed", "summed"]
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
    summed_over: str = ""  # in the body of `sum_out`, its variable, whose site holds this one's log likelihood

    @property
    def log_density(self) -> Any:
        return self.log_prior + self.log_likelihood

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except (DataError, ModelError) as error:
            raise type(error)(f"Site {self.name!r}: {error}\n  {self.source}") from None
