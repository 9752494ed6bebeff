"""Draws from the priors, as unconstrained vectors to start from."""

from collections.abc import Callable
from contextlib import suppress

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import MultivariateNormal, Normal

from ppl.contexts.site import Site
from ppl.density.target import Target
from ppl.distributions.bounds import fixed_bounds
from ppl.distributions.protocols import unwrapped
from ppl.errors import ModelError
from ppl.modelling.evaluation import FromUnconstrained, transform_of
from ppl.modelling.joint import JointPrior

_BOX = 2.0  # Stan's, for an entry that has no finite draw, as under an improper prior


class _Drawn(FromUnconstrained):
    """`parts` are the coordinates. What is drawn under a joint prior is a base value, which may not be one."""

    def __init__(self, free: Callable[[Site, tuple[int, ...]], jax.Array]) -> None:
        super().__init__(free)
        self.parts: dict[str, jax.Array] = {}

    def jointly(self, sites: list[Site], joint: JointPrior) -> list[Site]:
        sites = super().jointly(sites, joint._replace(is_coordinates=True))
        if not joint.is_coordinates:
            self.parts |= {site.name: transform_of(site).inv(site.value) for site in sites if site.kind == "assume"}
        return sites


def prior_draws(target: Target, generator: np.random.Generator, count: int) -> np.ndarray:
    """One in each row. Each site is drawn given those before it; but normal effects that are integrated out are not."""
    places = target.layout.places

    def one(by_site: jax.Array, box: jax.Array) -> jax.Array:
        seeds, otherwise = dict(zip(places, by_site, strict=True)), target.layout.free_values(box)

        def free(site: Site, shape: tuple[int, ...]) -> jax.Array:
            x = otherwise(site, shape)
            # The box covers shares and correlations, whose samplers are slow to compile.
            bounds = fixed_bounds(site.distribution.support, site.distribution.shape())
            is_covered = site.distribution.event_shape and (np.abs(bounds) <= 1).all()
            with suppress(ModelError, NotImplementedError, jax.errors.JAXTypeError):  # no sampler that can be traced
                at_mean = site.name in target.integrated
                drawn = x if is_covered else transform_of(site).inv(_drawn(site, seeds[site.name], at_mean))
                x = jnp.where(jnp.isfinite(drawn), drawn, x)
            evaluation.parts[site.name] = x * (site.name not in target.standardised)
            return x

        target.run(evaluation := _Drawn(free), box, densities=False)
        return jnp.concatenate([evaluation.parts[name].ravel() for name in places])

    seeds = generator.integers(2**32, size=(count, len(places)), dtype=np.uint32)
    boxes = generator.uniform(-_BOX, _BOX, (count, target.dimension))
    return target.mapped(target.recorded("prior draws", one, seeds[0], boxes[0]), seeds, boxes)


def prior_medians(target: Target, generator: np.random.Generator) -> np.ndarray:
    """Roughly."""
    return np.median(prior_draws(target, generator, 16), axis=0)


def _drawn(site: Site, seed: jax.Array, at_mean: bool) -> jax.Array:
    if at_mean and isinstance(prior := unwrapped(site.distribution), Normal | MultivariateNormal):
        return jnp.broadcast_to(prior.loc, site.distribution.shape()).astype(float)
    return site.distribution.sample(jax.random.key(seed, impl="rbg"))  # it compiles in half the default's time
