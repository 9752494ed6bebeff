"""A model's sites: where each parameter lies in the flat vector, and how its entries are labelled."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import AsymmetricLaplace, AsymmetricLaplaceQuantile, Laplace

from ppl.contexts.site import Site, Source
from ppl.data.array import fields_of, in_label_order
from ppl.data.snapshot import as_array, is_traced
from ppl.distributions import GLM, DoubleExponential, DoubleExponentialGLM
from ppl.distributions.bounds import fixed_bounds
from ppl.distributions.validity import is_constant, layers, mask_of
from ppl.errors import ModelError
from ppl.evaluation import Evaluation, FromUnconstrained
from ppl.indexing import require_in_range
from ppl.models import Model
from ppl.ocl.selection import Backend, Scope, using
from ppl.pairing import require_rows_line_up
from ppl.tracing import UntraceableError, running


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    kind: str
    source: Source
    shape: tuple[int, ...]
    dims: tuple[str, ...]
    coords: dict[str, list[Any]]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def labels(self) -> list[str]:
        """One per entry, in C order: "beta[age]"."""
        axes = [self.coords.get(dim, range(size)) for dim, size in zip(self.dims, self.shape, strict=True)]
        return [self.name + (f"[{', '.join(map(str, entry))}]" if entry else "") for entry in product(*axes)]


class Layout:
    """Found by one evaluation, which also checks the data. Nothing of the model is compiled."""

    def __init__(self, model: Model, backend: Backend, allow_branches: bool) -> None:
        with running():
            try:
                require_in_range(jax.make_jaxpr(lambda anchor: self._discover(model, backend, anchor, False))(0.0))
            except UntraceableError:
                if not allow_branches:
                    raise
                self._discover(model, backend, jnp.zeros(()), eager=True)

    def _discover(self, model: Model, backend: Backend, anchor: Any, eager: bool) -> None:
        self.dimension = 0
        self.places: dict[str, tuple[slice, tuple[int, ...]]] = {}

        def free(site: Site, shape: tuple[int, ...]) -> jax.Array:
            start, self.dimension = self.dimension, self.dimension + math.prod(shape)
            self.places[site.name] = (slice(start, self.dimension), shape)
            return anchor + np.random.default_rng(start).uniform(0.1, 0.5, shape)

        evaluation = FromUnconstrained(free).run(model, backend, eager=eager)
        self.scope: Scope = evaluation.scope
        self.variables, self.made_categories = variables_of(evaluation), evaluation.categories.labels
        observed = [site for site in evaluation.sites.values() if site.kind == "observe"]
        self.observations = sum(_observation_count(site) for site in observed)
        self.observed = {site.name: site.value for site in observed if not is_traced(site.value)}
        with using(self.scope):
            self.has_kink = any(_has_kink(layer) for site in observed for layer in layers(site.distribution))
            assumed = [site for site in evaluation.sites.values() if site.kind == "assume"]
            bounds = [fixed_bounds(site.distribution.support, np.shape(site.value)) for site in assumed]
        self.bounds = np.hstack([np.zeros((2, 0)), *bounds])
        require_rows_line_up(model, list(evaluation.sites.values()))

    def of_kind(self, *kinds: str) -> list[Variable]:
        return [variable for variable in self.variables.values() if variable.kind in kinds]

    def evaluation_at(self, vector: Any) -> FromUnconstrained:
        def free(site: Site, shape: tuple[int, ...]) -> jax.Array:
            if site.name not in self.places or self.places[site.name][1] != shape:
                raise ModelError("a model must assume the same parameters on every branch. Move this out of the `if`.")
            return vector[self.places[site.name][0]].reshape(shape)

        return FromUnconstrained(free)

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


def variables_of(evaluation: Evaluation) -> dict[str, Variable]:
    inherited = _labels_from_data(list(evaluation.sites.values()))
    variables = {}
    seen: dict[str, tuple[int, Any]] = {}
    for site in evaluation.sites.values():
        shape = np.shape(site.value)
        axes = site.dims + ((None, None),) * (len(shape) - len(site.dims))
        dims = tuple(name or f"{site.name}_dim_{i}" for i, (name, _) in enumerate(axes))
        fallback = inherited.get(id(site.value), []) + [None] * len(dims)
        coords = {
            d: list(own or other) for d, (_, own), other in zip(dims, axes, fallback, strict=False) if own or other
        }
        if len(dims) > len(shape) or any(len(coords.get(d, range(n))) != n for d, n in zip(dims, shape, strict=True)):
            raise ModelError(f"Site {site.name!r} has shape {shape}, which its dims do not match.\n  {site.source}")
        for dim, size in zip(dims, shape, strict=True):
            first_size, first_labels = seen.setdefault(dim, (size, coords.get(dim)))
            differs = first_size != size or (first_labels and coords.get(dim, first_labels) != first_labels)
            if differs or dims.count(dim) > 1 or dim in ("chain", "draw", *evaluation.sites):
                raise ModelError(
                    f"Site {site.name!r}: the dim {dim!r} already means something else. Rename it.\n  {site.source}"
                )
            if labels := coords.get(dim, first_labels):
                coords[dim], seen[dim] = labels, (size, labels)
        if site.name in ("chain", "draw") or "/" in "".join([site.name, *dims]):
            raise ModelError(
                f"ArviZ reserves 'chain', 'draw' and '/'. Rename the site {site.name!r} or its dims.\n  {site.source}"
            )
        variables[site.name] = Variable(site.name, site.kind, site.source, shape, dims, coords)
    return variables


def by_labels(params: Mapping[str, Any], variables: Mapping[str, Variable]) -> dict[str, Any]:
    """The values, with each Series in the order of its site's labels."""
    labels = {name: v.coords.get(v.dims[0]) for name, v in variables.items() if v.dims}
    return {name: in_label_order(as_array(value), labels.get(name)) for name, value in params.items()}


def class_labels(outcome: Any, classes: int) -> list[Any] | None:
    categories = next((column.categories for column in fields_of(outcome)), None)
    return list(categories) if categories and len(categories) == classes else None


def _labels_from_data(sites: list[Site]) -> dict[int, list[Any]]:
    """A GLM's beta takes the column names of its x. Keyed by the identity of the value."""
    labels: dict[int, list[Any]] = {}
    for site in sites:
        if isinstance(glm := site.distribution, GLM):
            names = [c.name if isinstance(c.name, str | int) else str(c.name) for c in fields_of(glm.x)]
            labels[id(glm.beta)] = [names if len(set(names)) == len(names) else _numbered(names)]
            if glm.beta.ndim == 2:
                labels[id(glm.alpha)] = [class_labels(site.value, glm.beta.shape[1])]
                labels[id(glm.beta)] += labels[id(glm.alpha)]
    return labels


def _numbered(names: list[Any]) -> list[str]:
    return [f"{name}.{names[:i].count(name)}" if name in names[:i] else str(name) for i, name in enumerate(names)]


def _observation_count(site: Site) -> int:
    shape = np.broadcast_shapes(np.shape(site.value), site.distribution.shape())
    rows = shape[: len(shape) - min(layer.event_dim for layer in layers(site.distribution))]
    mask = mask_of(site.distribution)
    return round(math.prod(rows) * (1 if mask is None or is_traced(mask) else float(np.mean(np.asarray(mask)))))


def _has_kink(distribution: Any) -> bool:
    if isinstance(distribution, DoubleExponentialGLM):
        return not (is_constant(distribution.alpha) and is_constant(distribution.beta))
    if isinstance(distribution, DoubleExponential | Laplace | AsymmetricLaplace | AsymmetricLaplaceQuantile):
        return not is_constant(distribution.loc)
    return False
