"""A likelihood as the sum of a family's formula over rows, which is how kernels and marginal likelihoods see it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jax.typing import ArrayLike

from ppl.design.design import Design
from ppl.distributions.glm.formula import Formula
from ppl.ocl.selection import Backend


class RowSum(NamedTuple):
    formula: Formula
    arguments: Mapping[str, ArrayLike]  # y, alpha and the family's own; any WEIGHT and OFFSET; beta and x, if traced
    total: ArrayLike  # the sum, as it was computed
    inverse_link: str | None = None  # the JAX primitive that has been applied to alpha
    design: Design | None = None  # of a GLM, whose rows may have been merged
    effects: Sequence[ArrayLike] = ()  # the design's tables
    by_class: Sequence[str] = ()  # the arguments in which y looks a value up
    backend: Backend = "auto"
    is_linear: bool = True  # False if the row function has a nonlinear formula's curve in it
