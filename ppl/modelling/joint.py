"""A prior on several sites at once."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from jax.typing import ArrayLike
from numpyro.distributions import Distribution

from ppl.contexts.site import Site

Bijection = Callable[[Sequence[ArrayLike]], Sequence[ArrayLike]]


class JointPrior(NamedTuple):
    """The sites' values are a bijection of base values, one of the same shape for each, which are independent.

    The log prior is that of the base values. So unless those are the coordinates, the bijection must keep volumes.
    """

    to_base: Bijection
    from_base: Bijection
    base_priors: Sequence[Distribution] | None = None  # by default, the sites' own distributions
    is_coordinates: bool = False  # whether the unconstrained numbers stand for the base values, or for the sites'

    def based(self, sites: Sequence[Site]) -> Sequence[Site]:
        if self.base_priors is None:
            return sites
        return [replace(site, distribution=prior) for site, prior in zip(sites, self.base_priors, strict=True)]
