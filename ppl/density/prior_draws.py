"""Draws from the priors, as unconstrained vectors to start from."""

from contextlib import suppress

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import MultivariateNormal, Normal

from ppl.contexts.site import Site
from ppl.density.hierarchy import unwrapped_prior
from ppl.density.target import Target
from ppl.distributions.bounds import fixed_bounds
from ppl.errors import ModelError
from ppl.modelling.evaluation import FromUnconstrained, transform_of

_BOX = 2.0  # Stan's, for an entry that has no finite draw, as under an improper prior


def prior_draws(target: Target, generator: np.random.Generator, count: int) -> np.ndarray:
    """One in each row. Each site is drawn given those before it; but normal effects that are integrated out are not."""
    places = target.layout.places

    def one(row: tuple[jax.Array, jax.Array]) -> jax.Array:
        seeds, otherwise = dict(zip(places, row[0], strict=True)), target.layout.free_values(row[1])
        parts = {}

        def free(site: Site, shape: tuple[int, ...]) -> jax.Array:
            x = otherwise(site, shape)
            # The box covers shares and correlations, whose samplers are slow to compile.
            bounds = fixed_bounds(site.distribution.support, site.distribution.shape())
            is_covered = site.distribution.event_shape and (np.abs(bounds) <= 1).all()
            with suppress(ModelError, NotImplementedError, jax.errors.JAXTypeError):  # no sampler that can be traced
                at_mean = site.name in target.integrated
                drawn = x if is_covered else transform_of(site).inv(_drawn(site, seeds[site.name], at_mean))
                x = jnp.where(jnp.isfinite(drawn), drawn, x)
            parts[site.name] = x.ravel()
            return x

        target.run(FromUnconstrained(free), row[1], densities=False)
        return jnp.concatenate([parts[name] for name in places])

    seeds = generator.integers(2**32, size=(count, len(places)), dtype=np.uint32)
    return target.mapped("prior draws", one, None, (seeds, generator.uniform(-_BOX, _BOX, (count, target.dimension))))


def prior_medians(target: Target, generator: np.random.Generator) -> np.ndarray:
    """Roughly."""
    return np.median(prior_draws(target, generator, 16), axis=0)


def _drawn(site: Site, seed: jax.Array, at_mean: bool) -> jax.Array:
    if at_mean and isinstance(prior := unwrapped_prior(site), Normal | MultivariateNormal):
        return jnp.broadcast_to(prior.loc, site.distribution.shape()).astype(float)
    return site.distribution.sample(jax.random.key(seed, impl="rbg"))  # it compiles in half the default's time
