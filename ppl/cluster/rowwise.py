"""Check that a model is a sum over its rows, so that it means the same on shares of them as on the whole.

A few rows are scored twice: among the rest of their share, and among themselves. If the model reads across rows, as by
`x.mean()`, `len(y)` or a lag, the two differ.
"""

import zlib
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.contexts.site import Site
from ppl.density.target import Target
from ppl.distributions import validity
from ppl.distributions.weights import weighted
from ppl.errors import ModelError
from ppl.messages.source import Source
from ppl.modelling.evaluation import FromUnconstrained
from ppl.modelling.summation import Summation
from ppl.tracing.recording import Recording, running

_SCALES = (1, 1e-3, 1e-7)  # of the points; with large predictors only a small one gives finite densities
_BY_ROW = {
    "assume": "is a parameter for each row, or has a shape or labels that depend on which rows are present. Pass its "
    "size as an argument, or make the groups a Categorical beforehand and take it from .cat.categories",
    "deterministic": "has a value for each row, which would bring the rows' worth of draws to this process. Leave it "
    "out of the fit, and compute it in prediction",
    "likelihood": "has a shape that follows the rows, but not one term for each along its first axis. Select rows "
    "with weights=, or beforehand with Dask",
}
_ACROSS_ROWS = (
    "depends on which rows are held together. Compute means, scales, lags, counts and categories beforehand, with "
    "Dask, and give ppl.factor its terms row by row, not their sum"
)


class SiteTerms(NamedTuple):
    """One site, at a few points."""

    kind: str
    source: Source
    shape: tuple[int, ...]  # of its terms
    labels: int  # a checksum
    whole: np.ndarray  # a checksum of its terms
    picked: np.ndarray | None  # the terms of those rows, if it has one for each row


class _Terms(FromUnconstrained):
    """An observation's value is replaced in the record by its rows' log densities."""

    def after(self, site: Site) -> None:
        if site.kind == "observe":
            site = replace(
                site, value=weighted(validity.pointwise_log_density(site.distribution, site.value), site.weights)
            )
        super().after(site)

    def observation(self, site: Site) -> Site:
        return site

    def sum_out(self, summation: Summation) -> None:
        raise ModelError(
            f"Site {summation.site.name!r}: sum_out needs its rows in this process, and these are on Dask's workers. "
            f"Call .compute() on the data.\n  {summation.site.source}"
        )


def site_terms(target: Target, rows: int, picked: np.ndarray) -> dict[str, SiteTerms]:
    shapes = {}

    def read(x: jax.Array) -> dict[str, Any]:
        found = {}
        for name, site in target.run(_Terms(target.layout.free_values(x)), x).sites.items():
            terms = jnp.asarray(site.value, float)
            whole = jnp.sum(terms.ravel() * (2 + jnp.cos(jnp.arange(terms.size)))) + site.log_prior
            shapes[name], found[name] = terms.shape, (whole, terms[picked] if terms.shape[:1] == (rows,) else None)
        return found

    point = np.random.default_rng(0).uniform(0.1, 0.5, target.dimension)
    with running(True):
        at = Recording(read, point, on_cpu=True) if target.adtype.compile else read
        found = jax.tree.map(lambda *each: np.stack(each, -1), *(at(jnp.asarray(scale * point)) for scale in _SCALES))
    return {
        name: SiteTerms(v.kind, v.source, shapes[name], zlib.crc32(repr(v.coords).encode()), *found[name])
        for name, v in target.layout.variables.items()
    }


def sites_by_row(sample: dict[str, SiteTerms], shares: list[dict[str, SiteTerms]]) -> tuple[str, ...]:
    """The sites that have a term for each row. Every other must be the same everywhere, or the model is refused."""
    for name, terms in (item for one in (sample, *shares) for item in one.items()):
        if not all(name in one for one in (sample, *shares)):
            raise _refusal(name, terms, "exists only for some sets of rows. State it always, or never")
    by_row = []
    for name, own in sample.items():
        others = [share[name] for share in shares]
        if all((other.shape, other.labels) == (own.shape, own.labels) for other in others):
            if not all(_close(other.whole, own.whole) for other in others):
                raise _refusal(name, own, _ACROSS_ROWS)
            continue
        fits = all(one.picked is not None and one.shape[1:] == own.shape[1:] for one in (own, *others))
        if own.kind not in ("observe", "factor") or not fits:
            raise _refusal(name, own, _BY_ROW.get(own.kind, _BY_ROW["likelihood"]))
        if not _close(np.concatenate([np.asarray(other.picked) for other in others]), own.picked):
            raise _refusal(name, own, _ACROSS_ROWS)
        by_row.append(name)
    return tuple(by_row)


def _close(one: np.ndarray, other: np.ndarray | None) -> bool:
    return other is not None and np.allclose(one, other, rtol=1e-10, atol=1e-11, equal_nan=True)


def _refusal(name: str, terms: SiteTerms, problem: str) -> ModelError:
    return ModelError(
        f"On Dask data each worker runs the model on its own rows, but site {name!r} {problem}.\n  {terms.source}"
    )
