"""What the run that checks a model keeps, so that its structure can be read with no further run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar, cast

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, MultivariateNormal, Normal, constraints

from ppl.contexts.site import Site
from ppl.data.array import is_traced
from ppl.data.checks import innermost
from ppl.distributions.concavity import traced_arguments, traced_in
from ppl.distributions.families.autocorrelated import AutocorrelatedGLM
from ppl.distributions.families.lognormal import LogNormalGLM
from ppl.distributions.families.normal import NormalGLM
from ppl.distributions.glm.row_sum import RowSum
from ppl.distributions.plain import as_row_sum
from ppl.distributions.priors import OrderedWithin
from ppl.distributions.protocols import unwrapped
from ppl.modelling.evaluation import Evaluation
from ppl.structure.fields.base import Field
from ppl.structure.fields.prior import GaussianField

Tree = TypeVar("Tree")

GAUSSIAN = (NormalGLM.formula, LogNormalGLM.formula, AutocorrelatedGLM.formula)  # the outcome, or its logarithm
_BOXES = (type(constraints.real), constraints.greater_than, constraints.less_than, constraints.interval)


@dataclass(frozen=True)
class Output:
    """In place of a traced array."""

    number: int


Value = Output | ArrayLike


class TracedParameter(NamedTuple):
    value: Output
    shape: tuple[int, ...]
    support: str  # "box", "ordered", "factor" of a correlation matrix, or "other"
    arguments: Sequence[Value]  # those of its prior that are traced
    normal: tuple[Value, Value] | None  # a normal prior's mean, and its scale or Cholesky factor
    is_multivariate: bool
    field: tuple[Field, Value, Value] | None = None  # with its scale and shape


class Trace:
    """`likelihood` is None unless the model has just one, which is a sum over rows."""

    jaxpr: ClosedJaxpr

    def __init__(self, evaluation: Evaluation, outputs: list[jax.Array]) -> None:
        """The caller makes `outputs` those of the trace."""

        def noted(value: ArrayLike) -> Value:
            if not is_traced(value):
                return value
            outputs.append(cast(jax.Array, value))
            return Output(len(outputs) - 1)

        sites, sums = evaluation.sites.values(), evaluation.scope.sums
        self.parameters: Mapping[str, TracedParameter] = {
            site.name: _each(noted, _parameter(site)) for site in sites if site.kind == "assume"
        }
        self.likelihood: RowSum | None = None
        if len(counted := [site for site in sites if site.kind in ("observe", "factor")]) == 1:
            (site,) = counted
            if site.kind == "observe" and (found := sums.get(site.name) or as_row_sum(site)):
                self.likelihood, self.total = _each(noted, found), noted(site.log_likelihood)
                family = traced_arguments(site.distribution, site.value)
                self.is_concave = family.is_concave and sum(scale.size for scale in family.scales) <= 1
                self.is_concave &= found.is_linear
        sums.clear()


def _each(function: Callable[[ArrayLike], Value], tree: Tree) -> Tree:
    """As `jax.tree.map`, which would make sparse data dense."""
    return jax.tree.map(function, tree, is_leaf=lambda leaf: not isinstance(leaf, tuple | list | dict))


def _parameter(site: Site) -> TracedParameter:
    prior, normal = unwrapped(site.distribution), None
    if isinstance(site.distribution, GaussianField):
        field = prior.field, prior.scale, prior.form
        return TracedParameter(site.value, np.shape(site.value), "box", traced_in(prior), None, False, field)
    if type(prior) in (Normal, MultivariateNormal):  # not a subclass, whose density may differ
        normal = prior.loc, prior.scale if type(prior) is Normal else prior.scale_tril
    arguments, is_multivariate = traced_in(site.distribution), isinstance(prior, MultivariateNormal)
    return TracedParameter(
        site.value, np.shape(site.value), _support(site.distribution), arguments, normal, is_multivariate
    )


def _support(prior: Distribution) -> str:
    support = innermost(prior.support)
    if isinstance(support, _BOXES) and not isinstance(support, type(constraints.circular)):
        return "other" if is_traced(*jax.tree.leaves(support)) else "box"
    if support is constraints.ordered_vector or (
        isinstance(support, OrderedWithin) and support.inner is constraints.real
    ):
        return "ordered"
    return "factor" if support is constraints.corr_cholesky else "other"
