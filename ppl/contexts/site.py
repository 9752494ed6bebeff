"""One statement of a model, as contexts see it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from ppl.errors import DataError, ModelError
from ppl.messages.source import Source


@dataclass(frozen=True, eq=False)
class Site:
    """One statement of a model, as contexts see it. Before it is evaluated, a parameter has no value or densities.

    Args:
        name: With any prefix.
        kind: The statement that made it, "summed" for `sum_out`, or "fixed" for one that `Model.fix` set.
        source: Its file and line.
        distribution: Its prior or likelihood, if it has one.
        value: Its value. For a variable that is summed out, the most probable one.
        dims: The name of each axis, with its labels or None.
        conditioned: Whether it is an `assume` that `Model.condition` made an observation.
        log_prior: Its part of the log prior.
        log_likelihood: Its part of the log likelihood.
        log_jacobian: Of the map from unconstrained numbers to its value.
        weights: Of an observation's rows.
        imputed_from: For the missing entries of `impute`, a fingerprint of its data.
        summed_over: In the body of `sum_out`, the name of its variable, whose site holds this one's log likelihood.
    """

    name: str
    kind: Literal["assume", "observe", "deterministic", "factor", "fixed", "summed"]
    source: Source
    distribution: Any = None
    value: Any = None
    dims: tuple[tuple[str, Any], ...] = ()
    conditioned: bool = False
    log_prior: Any = 0.0
    log_likelihood: Any = 0.0
    log_jacobian: Any = 0.0
    weights: Any = None
    imputed_from: str | None = None
    summed_over: str = ""

    @property
    def log_density(self) -> Any:
        return self.log_prior + self.log_likelihood

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except (DataError, ModelError) as error:
            raise type(error)(f"Site {self.name!r}: {error}\n  {self.source}") from None
