"""The run that checks a model, and what it keeps: the structure, the scalings and concavity are read from that."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar, cast

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal, Var
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, MultivariateNormal, Normal, constraints

from ppl.contexts.site import Site
from ppl.data.array import Array, is_traced
from ppl.data.checks import innermost
from ppl.distributions.concavity import Arguments, traced_arguments, traced_in
from ppl.distributions.families.autocorrelated import AutocorrelatedGLM
from ppl.distributions.families.lognormal import LogNormalGLM
from ppl.distributions.families.normal import NormalGLM
from ppl.distributions.glm.row_sum import RowSum
from ppl.distributions.plain import as_row_sum
from ppl.distributions.priors import OrderedWithin
from ppl.distributions.protocols import Fused, parts, unwrapped
from ppl.distributions.validity import arguments_valid
from ppl.modelling.evaluation import Evaluation, FromUnconstrained, transform_of
from ppl.structure.fields.base import Field
from ppl.structure.fields.prior import GaussianField
from ppl.tracing.constants import dry_run
from ppl.tracing.steps import Steps

Tree = TypeVar("Tree")

GAUSSIAN = (NormalGLM.formula, LogNormalGLM.formula, AutocorrelatedGLM.formula)  # the outcome, or its logarithm
OF_SITE = "ppl_site"  # the name scope of a site's transform and density, which tells them from the model's own code
_BOXES = (type(constraints.real), constraints.greater_than, constraints.less_than, constraints.interval)


@dataclass(frozen=True)
class Output:
    """In place of a traced array."""

    number: int
    size: int


Value = Output | ArrayLike


class TracedParameter(NamedTuple):
    value: Output
    shape: tuple[int, ...]
    support: str  # "box", "ordered", "factor" of a correlation matrix, or "other"
    arguments: Sequence[Value]  # those of its prior that are traced
    normal: tuple[Value, Value] | None  # a normal prior's mean, and its scale or Cholesky factor
    is_multivariate: bool
    field: tuple[Field, Value, Value] | None = None  # with its scale and shape


class Checking(FromUnconstrained):
    """A library's prior or GLM has nothing to check but its arguments, so its density is not traced."""

    def _resolve(self, site: Site) -> Site:
        with jax.named_scope(OF_SITE), dry_run(not self.eager):
            return super()._resolve(site)

    def parameter(self, site: Site) -> Site:
        transform = transform_of(site)
        self.kept.append(free := self._free(site, tuple(transform.inverse_shape(site.distribution.shape()))))
        return self.with_prior(site, transform(free), in_support=True)

    def with_prior(self, site: Site, value: Array, *, in_support: bool) -> Site:
        own = list(parts(site.distribution))
        if any(isinstance(part, Fused) or not type(part).__module__.startswith(("numpyro.", "ppl.")) for part in own):
            return super().with_prior(site, value, in_support=in_support)
        arguments_valid(site.distribution)
        return replace(site, value=value)


class Trace:
    """`likelihood` is None unless the model has just one, which is a sum over rows."""

    jaxpr: ClosedJaxpr

    def __init__(self, evaluation: Evaluation, outputs: list[jax.Array]) -> None:
        """The caller makes `outputs` those of the trace. They begin with each parameter's unconstrained value."""

        def noted(value: ArrayLike) -> Value:
            if not is_traced(value):
                return value
            outputs.append(cast(jax.Array, value))
            return Output(len(outputs) - 1, outputs[-1].size)

        sites, sums = evaluation.sites.values(), evaluation.scope.sums
        self.free = [Output(i, free.size) for i, free in enumerate(outputs)]
        self.parameters: Mapping[str, TracedParameter] = {
            site.name: _each(noted, _parameter(site)) for site in sites if site.kind == "assume"
        }
        scored = [site for site in sites if site.kind not in ("deterministic", "fixed")]
        self.densities = {site.name: _each(noted, _arguments(site)) for site in scored}
        self.likelihood: RowSum | None = None
        if len(counted := [site for site in scored if site.kind != "assume"]) == 1:
            (site,) = counted
            if site.kind == "observe" and (found := sums.get(site.name) or as_row_sum(site)):
                self.likelihood, self.total = _each(noted, found), noted(site.log_likelihood)
                family = self.densities[site.name]
                self.is_concave = family.is_concave and sum(scale.size for scale in family.scales) <= 1
                self.is_concave &= found.is_linear
        sums.clear()

    @cached_property
    def steps(self) -> Steps:
        return Steps.of(self.jaxpr)

    def variables(self, values: Iterable[Value]) -> list[Var]:
        """Those of the jaxpr that hold these values, without any that are constant."""
        atoms = (self.jaxpr.jaxpr.outvars[value.number] for value in values if isinstance(value, Output))
        return [atom for atom in atoms if not isinstance(atom, Literal)]


def _each(function: Callable[[ArrayLike], Value], tree: Tree) -> Tree:
    """As `jax.tree.map`, which would make sparse data dense."""
    return jax.tree.map(function, tree, is_leaf=lambda leaf: not isinstance(leaf, tuple | list | dict))


def _arguments(site: Site) -> Arguments:
    if site.kind == "summed" or site.summed_over:
        return Arguments([], [], None, False)
    if site.kind == "factor" or is_traced(site.weights):
        return Arguments(traced_in(site.value), [], None, False)
    return traced_arguments(site.distribution, site.value)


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
