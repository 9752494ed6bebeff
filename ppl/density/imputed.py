"""Missing entries that no other density reads. They integrate to 1, and in normal scores Laplace's method says so."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from ppl.contexts.site import Site
from ppl.distributions.entries import at_normal_scores, needs_normal_scores
from ppl.errors import ModelError
from ppl.modelling.evaluation import FromUnconstrained
from ppl.modelling.variables import IMPUTED_FROM
from ppl.tracing.recording import Recording

if TYPE_CHECKING:
    from ppl.density.target import Target


class FromScores(FromUnconstrained):
    """The coordinates of the `scored` sites are standard normal, and stand for quantiles of their distributions."""

    def __init__(self, free: Callable[[Site, tuple[int, ...]], jax.Array], scored: Sequence[str]) -> None:
        super().__init__(free)
        self._scored = scored

    def parameter(self, site: Site) -> Site:
        if site.name not in self._scored:
            return super().parameter(site)
        scores = self._free(site, site.distribution.shape())
        is_read = self.watched or not self.densities  # a quantile takes a search
        value = at_normal_scores(site.distribution, scores) if is_read else super().parameter(site).value
        return replace(site, value=value, log_prior=jax.scipy.stats.norm.logpdf(scores).sum())


def imputed_sites(target: "Target") -> list[str]:
    return [variable.name for variable in target.layout.of_kind("assume") if IMPUTED_FROM in variable.attrs]


def scored_sites(target: "Target", integrated: Sequence[str]) -> tuple[str, ...]:
    return tuple(name for name in imputed_sites(target) if name in integrated and _can_be_scored(target, name))


def _can_be_scored(target: "Target", name: str) -> bool:
    """Whether it needs scores, and the trace shows no path from it to another site's density."""
    needs: list[bool] = []

    def others(own: jax.Array, x: jax.Array) -> jax.Array:
        free = target.layout.free_values(x)
        sites = target.run(FromUnconstrained(lambda s, shape: own if s.name == name else free(s, shape)), x).sites
        needs.append(needs_normal_scores(sites[name].distribution))
        return target.share_of(*(site for site in sites.values() if site.name != name))

    try:
        jaxpr = Recording(others, jnp.zeros(target.layout.places[name][1]), jnp.zeros(target.dimension)).jaxpr
    except ModelError:  # it branches on a parameter
        return False
    reached = {id(jaxpr.invars[0])}
    for equation in jaxpr.eqns:
        if not reached.isdisjoint(map(id, equation.invars)):
            reached.update(map(id, equation.outvars))
    return all(needs) and id(jaxpr.outvars[0]) not in reached
