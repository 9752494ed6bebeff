"""The record of one evaluation."""

import jax

from ppl.contexts.base import Context
from ppl.contexts.site import Site


class DefaultContext(Context):
    """Records prior, likelihood and Jacobian separately, per site, for the latest evaluation."""

    def __init__(self) -> None:
        self.sites: dict[str, Site] = {}

    def begin(self) -> None:
        self.sites = {}

    def after(self, site: Site) -> None:
        self.sites[site.name] = site

    @property
    def log_prior(self) -> jax.Array | float:
        return sum(site.log_prior for site in self.sites.values())

    @property
    def log_likelihood(self) -> jax.Array | float:
        return sum(site.log_likelihood for site in self.sites.values())

    @property
    def log_jacobian(self) -> jax.Array | float:
        return sum(site.log_jacobian for site in self.sites.values())

    @property
    def log_joint(self) -> jax.Array | float:
        return self.log_prior + self.log_likelihood
