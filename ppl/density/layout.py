"""A model's sites: where each parameter lies in the flat vector, and how its entries are labelled."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr
from jax.typing import ArrayLike
from numpyro.distributions import ExpandedDistribution, Independent, MaskedDistribution, constraints
from numpyro.distributions.transforms import IdentityTransform

from ppl.contexts.site import Site
from ppl.data.array import Array, is_traced
from ppl.density import hierarchy
from ppl.density.tied import field_of
from ppl.distributions.bounds import fixed_bounds
from ppl.distributions.no_prior import NoPrior
from ppl.distributions.protocols import Censored, TiedRows, has_kink, is_mixture, layers, unwrapped
from ppl.distributions.validity import mask_of
from ppl.errors import DataError, ModelError
from ppl.modelling.checks import checked_run
from ppl.modelling.classes import class_values
from ppl.modelling.evaluation import Evaluation, FromUnconstrained, given_value, require_known, transform_of
from ppl.modelling.joint import JointPrior
from ppl.modelling.model import Model
from ppl.modelling.variables import Variable, by_labels, variables_of
from ppl.ocl.selection import Backend, Scope
from ppl.structure.assembly import assembled
from ppl.structure.reader import read
from ppl.structure.statement import Integration, MayState, StatedModel, UnreadableError
from ppl.structure.structure import Structure
from ppl.structure.trace import GAUSSIAN, Checking, Trace
from ppl.tracing.constants import inside_model, is_known

_SHAPING = ExpandedDistribution | Independent | MaskedDistribution


class Layout:
    """Found by one run, which also checks the data. Nothing of the model is compiled.

    If it `defers` that run, and the model states its sites, the run waits for the first use of what only it can show.
    """

    def __init__(self, model: Model, backend: Backend, allow_branches: bool, defers: bool = False) -> None:
        self._model, self._backend, self._allow_branches = model, backend, allow_branches
        self.dimension, self.places = 0, dict[str, tuple[slice, tuple[int, ...]]]()
        self.made_categories: Mapping[str, list[str]] = {}
        if stated := defers and self.stated:
            self.is_deferred, sites = True, {site.name: site for site in stated.sites}
            for site in stated.sites[:-1]:
                self._place(site.name, site.value.shape)
            self._describe(stated.sites, variables_of(sites))
            self.is_gaussian = stated.formula in GAUSSIAN
        else:
            self._run()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            if vars(self).get("is_deferred"):
                self._run()
            return object.__getattribute__(self, name)

    @cached_property
    def stated(self) -> StatedModel | None:
        return self._model._stated() if isinstance(self._model, MayState) else None

    def structure(self, integration: Integration) -> Structure | None:
        """As the model states it, or else as its trace shows it. None if it has another form."""
        with suppress(UnreadableError):
            if self.stated and self.stated.can_integrate(integration):
                return assembled(self.stated.statement(integration, self._backend), self.bounds, integration.adtype)
            if self.trace:
                return assembled(read(self.trace, self.bounds, integration), self.bounds, integration.adtype)
        return None

    def _run(self) -> None:
        self.is_deferred, model, backend = False, self._model, self._backend
        self.trace: Trace | None = None  # of a model that does not branch on its parameters
        checked_run(
            model,
            self._placing,
            np.zeros(()),
            self._read,
            backend=backend,
            allow_branches=self._allow_branches,
            keep=self._keep,
        )
        model._cache["devices' copies", backend] = self.scope.likelihoods  # which the next routine then finds in place

    def _keep(self, jaxpr: ClosedJaxpr) -> None:
        if self.trace:
            self.trace.jaxpr = jaxpr

    def _placing(self, zero: Array) -> FromUnconstrained:
        """An evaluation that gives each parameter the next place in the vector, and an arbitrary value."""
        self.dimension, self.places = 0, {}

        def free(site: Site, shape: tuple[int, ...]) -> jax.Array:
            return jax.lax.add(zero, np.random.default_rng(self._place(site.name, shape)).uniform(0.1, 0.5, shape))

        return Checking(free)

    def _place(self, name: str, shape: tuple[int, ...]) -> int:
        start, self.dimension = self.dimension, self.dimension + math.prod(shape)
        self.places[name] = (slice(start, self.dimension), shape)
        return start

    def _describe(self, sites: Sequence[Site], variables: dict[str, Variable]) -> None:
        """All that needs only the likelihoods, and the parameters' supports."""
        observed, assumed = ([site for site in sites if site.kind == kind] for kind in ("observe", "assume"))
        self.variables, self.likelihoods = variables, {site.name: _described(site) for site in observed}
        self.counts = {name: one.rows for name, one in self.likelihoods.items()}
        self.observed = {site.name: site.value for site in observed if not is_traced(site.value)}
        self.classes = class_values(self._model, observed)
        self.has_kink = any(has_kink(site.distribution) for site in observed)
        self.without_priors = [site.name for site in assumed if isinstance(unwrapped(site.distribution), NoPrior)]
        bounds = [fixed_bounds(site.distribution.support, np.shape(site.value)) for site in assumed]
        self.bounds, self.is_constrained = np.hstack([np.zeros((2, 0)), *bounds]), np.zeros(self.dimension, bool)
        for site in assumed:
            self.is_constrained[self.places[site.name][0]] = not isinstance(transform_of(site), IdentityTransform)

    def _read(self, evaluation: Evaluation, variables: dict[str, Variable]) -> None:
        self.scope: Scope = evaluation.scope
        self.made_categories = evaluation.categories.labels
        self.chains, self.tied_rows, sites = evaluation.chains, evaluation.tied_rows, list(evaluation.sites.values())
        with inside_model(evaluation.eager):
            self._describe(sites, variables)
            self.trace = None if evaluation.eager else Trace(evaluation, evaluation.kept)
            self.is_gaussian = bool(self.trace and self.trace.likelihood and self.trace.likelihood.formula in GAUSSIAN)
            observed, assumed = ([site for site in sites if site.kind == kind] for kind in ("observe", "assume"))
            self.has_mixture = bool(self.of_kind("summed")) or any(is_mixture(site.distribution) for site in observed)
            curves = observed if self._model._starts else []  # a user's own support may not know its kind
            self.has_discrete_curve = any(site.distribution.support.is_discrete for site in curves)
            self.centred = {site.name: blocks for site in assumed if (blocks := hierarchy.centred_blocks(site))}
            self.fields = {site.name: field for site in assumed if (field := field_of(site))}
            traced = [] if evaluation.eager else assumed  # only a trace can show what multiplies a site
            self.standard = {site.name for site in traced if hierarchy.is_standard(site)}
            self.normal = {site.name for site in assumed if hierarchy.is_normal(site)}
            self.multivariate = {site.name for site in assumed if hierarchy.is_multivariate(site)}
            self.circular = {site.name for site in assumed if hierarchy.is_circular(site)}
            self.correlations = {
                site.name: "factor" if support is constraints.corr_cholesky else "matrix"
                for site in assumed
                if (support := site.distribution.support) in (constraints.corr_cholesky, constraints.corr_matrix)
            }
            self.positive = {site.name for site in assumed if hierarchy.is_positive(site)}
        for name in self.fields:
            self.is_constrained[self.places[name][0]] = False

    def of_kind(self, *kinds: str) -> list[Variable]:
        return [variable for variable in self.variables.values() if variable.kind in kinds]

    def labels(self) -> list[str]:
        """Of the parameters' values, end to end."""
        return [label for variable in self.of_kind("assume") for label in variable.labels()]

    def by_site(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """From those values, along the last axis."""
        ends = list(accumulate((variable.size for variable in self.of_kind("assume")), initial=0))
        parts = zip(self.of_kind("assume"), pairwise(ends), strict=True)
        return {one.name: values[..., slice(*own)].reshape(values.shape[:-1] + one.shape) for one, own in parts}

    def holds(self, names: Iterable[str]) -> np.ndarray:
        """For each of those values, whether it is of these sites."""
        variables, names = self.of_kind("assume"), set(names)
        return np.repeat([one.name in names for one in variables], [one.size for one in variables])

    def entries_of(self, names: Iterable[str]) -> list[int]:
        """The places in the vector of these parameters, in the order given."""
        return [i for name in names for i in range(self.dimension)[self.places[name][0]]]

    def is_in(self, names: Iterable[str]) -> np.ndarray:
        """For each place in the vector."""
        return np.isin(np.arange(self.dimension), self.entries_of(self.places.keys() & names))

    def split(self, vector: Array) -> dict[str, jax.Array]:
        """The gradient of one split is a concatenation, where slices would give a sum of padded vectors."""
        parts = jax.lax.split(vector, [math.prod(shape) for _, shape in self.places.values()]) if self.places else []
        return {name: part.reshape(shape) for (name, (_, shape)), part in zip(self.places.items(), parts, strict=True)}

    def free_values(self, vector: Array) -> Callable[[Site, tuple[int, ...]], jax.Array]:
        parts = self.split(vector)

        def free(site: Site, shape: tuple[int, ...]) -> jax.Array:
            if site.name not in self.places or self.places[site.name][1] != shape:
                raise ModelError("a model must assume the same parameters on every branch. Move this out of the `if`.")
            return parts[site.name]

        return free

    def vector_for(self, model: Model, params: Mapping[str, ArrayLike], others: np.ndarray | None) -> np.ndarray:
        require_known(params, self.variables)
        params = by_labels(params, self.variables)
        vector = np.zeros(self.dimension) if others is None else others.copy()

        def free(site: Site, shape: tuple[int, ...]) -> jax.Array:
            place = self.places[site.name][0]
            if site.name in params or others is None:
                value, support = given_value(site, params), site.distribution.support
                vector[place] = np.ravel(transform_of(site).inv(value))
                if not (np.all(support(value)) and np.isfinite(vector[place]).all()):
                    raise DataError(f"the value given, {np.asarray(value)}, is not inside its support, {support!r}.")
            return jnp.asarray(vector[place].reshape(shape))

        def rebased(sites: list[Site], joint: JointPrior) -> None:
            if joint.is_coordinates and (others is None or any(site.name in params for site in sites)):
                for site, base in zip(sites, joint.to_base([site.value for site in sites]), strict=True):
                    vector[self.places[site.name][0]] = np.ravel(transform_of(site).inv(base))

        evaluation = _Locating(free)
        evaluation.rebased = rebased
        evaluation.run_on_host(model)
        return vector

    def require_all_assumed(self, evaluation: Evaluation) -> None:
        for name in self.places.keys() - evaluation.sites.keys():
            source = self.variables[name].source
            raise ModelError(f"Site {name!r} is assumed on some branches only. Move it out of the `if`.\n  {source}")

    def coordinate_labels(self) -> list[str]:
        """A name for each entry of the flat vector."""
        labels: list[str] = []
        for name, (_, shape) in self.places.items():
            variable = self.variables[name]
            labels += variable.labels() if shape == variable.shape else [name] * math.prod(shape)
        return labels


class _Locating(FromUnconstrained):
    """Its `free` takes each value for the site's own, so the coordinates of a joint prior are put right afterwards."""

    rebased: Callable[[list[Site], JointPrior], None]

    def jointly(self, sites: list[Site], joint: JointPrior) -> list[Site]:
        self.rebased(sites, joint)
        return sites


class Likelihood(NamedTuple):
    name: str  # of its distribution
    shape: tuple[int, ...]  # of its rows
    censored: dict[str, np.ndarray]  # flags, for the sides "left" and "right"
    weights: np.ndarray | float  # 0 where a row is masked
    ties_rows: bool = False  # whether each row's density depends on others

    @property
    def rows(self) -> float:
        """A row counts as often as its weight says."""
        return math.prod(self.shape) * float(np.mean(self.weights)) if math.prod(self.shape) else 0


def _described(site: Site) -> Likelihood:
    own, shape = list(layers(site.distribution)), np.broadcast_shapes(np.shape(site.value), site.distribution.shape())
    one_row = next((layer for layer in own if isinstance(layer, Censored)), None)
    rows = shape[: len(shape) - (one_row.event_dim if one_row else min(layer.event_dim for layer in own))]
    sides = [
        pair for layer in own if isinstance(layer, Censored) for pair in zip(layer._sides, layer._flags(), strict=True)
    ]
    weights = math.prod(np.asarray(w) for w in (mask_of(site.distribution), site.weights) if is_known(w))
    kinds = (type(layer).__name__ for layer in own if not isinstance(layer, _SHAPING))
    return Likelihood(
        " of ".join(kinds),
        rows,
        {side: np.asarray(one) != 0 for side, one in sides if is_known(one)},
        weights,
        isinstance(site.distribution, TiedRows),
    )
