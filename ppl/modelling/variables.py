"""The shape, dims and labels of each site."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from ppl.contexts.site import Site
from ppl.data.array import in_label_order
from ppl.data.snapshot import as_array
from ppl.distributions.protocols import Labels, Regression, layers
from ppl.errors import ModelError
from ppl.messages.source import Source
from ppl.modelling.summation import values_of

IMPUTED_FROM = "imputed_from"


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    kind: str
    source: Source
    shape: tuple[int, ...]
    dims: tuple[str, ...]
    coords: dict[str, list[Any]]
    attrs: dict[str, str | int] = field(default_factory=dict)  # what a result says of it
    summed_over: str = ""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def labels(self) -> list[str]:
        """One per entry, in C order: "beta[age]"."""
        axes = [self.coords.get(dim, range(size)) for dim, size in zip(self.dims, self.shape, strict=True)]
        return [self.name + (f"[{', '.join(map(str, entry))}]" if entry else "") for entry in product(*axes)]


def variables_of(sites: Mapping[str, Site]) -> dict[str, Variable]:
    inherited = labels_from_data(list(sites.values()))
    variables = {}
    seen: dict[str, tuple[int, list[Hashable] | None]] = {}
    for site in sites.values():
        shape = np.shape(site.value)
        axes = site.dims + ((None, None),) * (len(shape) - len(site.dims))
        dims = tuple(name or f"{site.name}_dim_{i}" for i, (name, _) in enumerate(axes))
        fallback = inherited.get(id(site.value), []) + [None] * len(dims)
        coords = {
            dim: list(labels)
            for dim, (_, own), other in zip(dims, axes, fallback, strict=False)
            if (labels := own or other)
        }
        if len(dims) > len(shape) or any(len(coords.get(d, range(n))) != n for d, n in zip(dims, shape, strict=True)):
            raise ModelError(f"Site {site.name!r} has shape {shape}, which its dims do not match.\n  {site.source}")
        for dim, size in zip(dims, shape, strict=True):
            first_size, first_labels = seen.setdefault(dim, (size, coords.get(dim)))
            differs = first_size != size or (first_labels and coords.get(dim, first_labels) != first_labels)
            if differs or dims.count(dim) > 1 or dim in ("chain", "draw", *sites):
                raise ModelError(
                    f"Site {site.name!r}: the dim {dim!r} already means something else. Rename it.\n  {site.source}"
                )
            if labels := coords.get(dim, first_labels):
                coords[dim], seen[dim] = labels, (size, labels)
        if site.name in ("chain", "draw") or "/" in "".join([site.name, *dims]):
            raise ModelError(
                f"ArviZ reserves 'chain', 'draw' and '/'. Rename the site {site.name!r} or its dims.\n  {site.source}"
            )
        attrs: dict[str, str | int] = {"kind": site.kind} if site.kind in ("deterministic", "summed") else {}
        if site.kind == "summed":
            values = values_of(site.distribution)
            attrs |= {"lowest": int(values[0]), "highest": int(values[-1])}
        attrs |= {IMPUTED_FROM: site.imputed_from} if site.imputed_from else {}
        variables[site.name] = Variable(site.name, site.kind, site.source, shape, dims, coords, attrs, site.summed_over)
    return variables


def summed_values(attrs: Mapping[Hashable, str | int] | Mapping[str, str | int]) -> np.ndarray:
    """Those of a variable that is summed out, from what a result says of it."""
    return np.arange(int(attrs["lowest"]), int(attrs["highest"]) + 1)


def by_labels(params: Mapping[str, object], variables: Mapping[str, Variable]) -> dict[str, Any]:
    """The values, with each Series in the order of its site's labels."""
    labels = {name: v.coords.get(v.dims[0]) for name, v in variables.items() if v.dims}
    return {name: in_label_order(as_array(value), labels.get(name)) for name, value in params.items()}


def labels_from_data(sites: list[Site]) -> dict[int, list[Labels]]:
    """A GLM's beta takes the column names of its x. Keyed by the identity of the value."""
    regressions = [
        (layer, site.value) for site in sites for layer in layers(site.distribution) if isinstance(layer, Regression)
    ]
    return {id(argument): axes for glm, y in regressions for argument, axes in glm._argument_labels(y)}
