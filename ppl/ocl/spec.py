"""The description from which a kernel is generated."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from ppl.tracing import freshness

Row = Callable[..., tuple[Any, dict[str, Any]]]

TILE = 32  # rows; x is stored tile after tile, column-major inside each


@dataclass(frozen=True)
class Operand:
    """An argument of the row function. `y` is the outcome; `alpha` is added to x @ beta to give `eta`.

    shared:   one value for all rows (one per predictor, for a categorical's alpha)
    table:    one value per class, of which a row reads the one for its y
    constant: one value per row, kept on the device
    varying:  one value per row, sent with every launch
    """

    name: str
    kind: Literal["shared", "table", "constant", "varying"]
    size: int = 1


@dataclass(frozen=True)
class Spec:
    """One kernel.

    A launch takes [beta | shared | tables | effects] and the varying vectors. It gives the totals
    [value | d shared | d tables | d beta | d effects] and per-row derivatives [varying | eta, if x is wanted].
    """

    row: Row
    operands: tuple[Operand, ...]
    columns: int
    predictors: int  # per row: above 1, eta is a vector
    codes: int = 0  # per row, each of which picks one of the `effects`
    entries: int = 0  # of the sparse term, per row on average
    levels: int = 0  # the length of `effects`
    wanted: frozenset[str] = frozenset()  # the names that need a derivative, "x", "beta" and "effects" among them
    epoch: int = field(default_factory=freshness.epoch)  # `row` may read a global, which may have changed

    def inputs(self, *kinds: str) -> list[Operand]:
        return [operand for kind in kinds for operand in self.operands if operand.kind == kind]

    def outputs(self, *kinds: str) -> list[Operand]:
        return [operand for operand in self.inputs(*kinds) if operand.name in self.wanted]

    @property
    def classes(self) -> int:
        return max((table.size for table in self.inputs("table")), default=1)

    @property
    def parameter_count(self) -> int:
        return (self.columns + self.levels) * self.predictors + sum(
            operand.size for operand in self.inputs("shared", "table")
        )

    @property
    def sum_count(self) -> int:
        return 1 + sum(operand.size for operand in self.outputs("shared"))

    @property
    def total_count(self) -> int:
        return self.sum_and_beta_count + self.effect_count

    @property
    def effect_count(self) -> int:
        return self.levels * self.predictors * ("effects" in self.wanted)

    @property
    def sum_and_beta_count(self) -> int:
        slopes = self.columns * self.predictors * ("beta" in self.wanted)
        return self.sum_count + len(self.outputs("table")) * self.classes + slopes

    @property
    def row_output_count(self) -> int:
        return len(self.outputs("varying")) + self.predictors * ("x" in self.wanted)
