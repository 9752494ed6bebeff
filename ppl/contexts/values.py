"""The contexts that change a site, behind `Model.condition`, `.fix` and `.prefix`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ppl.contexts.base import Context
from ppl.contexts.site import Site
from ppl.data.array import in_label_order
from ppl.errors import DataError, ModelError
from ppl.messages.wording import suggest


class Rewriter(Context):
    @property
    def watches_sites(self) -> bool:
        return False

    def rewrite(self, site: Site) -> Site:
        raise NotImplementedError


class Prefix(Rewriter):
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def rewrite(self, site: Site) -> Site:
        dims = tuple((f"{self._prefix}.{dim}", labels) for dim, labels in site.dims)
        return replace(site, name=f"{self._prefix}.{site.name}", dims=dims)


class Given(Rewriter):
    """Gives sites their values: as observations for `condition`, as constants with no density for `fix`."""

    def __init__(self, verb: str, values: Mapping[str, object]) -> None:
        self._verb, self._values = verb, values
        self._seen: list[str] = []

    def rewrite(self, site: Site) -> Site:
        self._seen.append(site.name)
        if site.name not in self._values:
            return site
        if site.distribution is None:
            raise ModelError(
                f"Cannot {self._verb} {site.name!r}: it is a {site.kind}, with no distribution ({site.source})."
            )
        value, shape = self._values[site.name], site.distribution.shape()
        was_parameter = site.kind == "assume" or site.conditioned
        value = in_label_order(value, site.dims[0][1] if site.dims else None)
        if was_parameter and np.shape(value) != shape:
            if np.ndim(value):
                raise DataError(
                    f"Site {site.name!r} has shape {shape}, but {self._verb} gave it shape {np.shape(value)}."
                )
            value = value + np.zeros(shape, int)
        return replace(site, kind="fixed" if self._verb == "fix" else "observe", value=value, conditioned=was_parameter)

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        for name in self._values if exception[0] is None else ():
            if name not in self._seen:
                raise ModelError(
                    f"Cannot {self._verb} {name!r}: the model has no such site.{suggest(name, self._seen)}"
                )
