"""The coordinates of sites that are integrated out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from ppl.contexts.site import Site
from ppl.density.hierarchy import Blocks, normal_prior
from ppl.distributions.entries import at_normal_scores, needs_normal_scores
from ppl.distributions.validity import arguments_valid, minus_infinity_unless
from ppl.errors import ModelError
from ppl.modelling.evaluation import FromUnconstrained
from ppl.modelling.variables import IMPUTED_FROM
from ppl.tracing.recording import Recording

if TYPE_CHECKING:
    from ppl.density.target import Target


class FromStandardNormal(FromUnconstrained):
    """The coordinates of some sites are standard normal, so that Laplace's method is well conditioned.

    For a `standardised` normal site they are z in mean + root @ z, which is as good at a scale of 0. For the `scored`
    ones they stand for quantiles: missing entries that no other density reads then integrate to exactly 1.
    """

    def __init__(
        self,
        free: Callable[[Site, tuple[int, ...]], jax.Array],
        standardised: Mapping[str, Blocks],
        scored: Sequence[str],
    ) -> None:
        super().__init__(free)
        self._standardised, self._scored = standardised, scored

    def parameter(self, site: Site) -> Site:
        if blocks := self._standardised.get(site.name):
            z, (mean, root) = self._free(site, site.distribution.shape()), normal_prior(site, blocks)
            value = blocks.joined(mean + (root * blocks.split(z)[:, None]).sum(-1)).reshape(z.shape)
            log_prior = minus_infinity_unless(arguments_valid(site.distribution), jax.scipy.stats.norm.logpdf(z).sum())
            return replace(site, value=value, log_prior=log_prior)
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
