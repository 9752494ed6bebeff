"""Mixtures in which a component, or its weight, may be 0 at an outcome without spoiling the gradient."""

from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as numpyro
from jax.typing import ArrayLike
from numpyro.distributions import Distribution
from numpyro.distributions.constraints import Constraint
from numpyro.distributions.util import sum_rightmost, validate_sample

from ppl.data.array import Array
from ppl.data.checks import innermost
from ppl.distributions.arguments import documented
from ppl.distributions.bounds import hull, limits, support_of
from ppl.distributions.corrected.base import Corrected, with_corrections
from ppl.distributions.protocols import Censored, has_point_mass, layers
from ppl.distributions.special import log_weighted_sum
from ppl.distributions.tails.known import TailsAt, tails_of
from ppl.distributions.validity import Flag, filled, mask_of
from ppl.distributions.wrappers.law import Atom, has_tails, law_of
from ppl.errors import ModelError
from ppl.tracing.constants import is_constant


def _mixed(mixing: Distribution, logs: jax.Array) -> jax.Array:
    """The components run along the last axis of `logs`."""
    if "logits" in mixing.arg_constraints:
        terms = jax.nn.log_softmax(jnp.asarray(mixing.logits, float)) + logs
        is_zero = jnp.all(terms == -jnp.inf, axis=-1)
        return jnp.where(is_zero, -jnp.inf, jax.nn.logsumexp(jnp.where(is_zero[..., None], 0.0, terms), axis=-1))
    return log_weighted_sum(mixing.probs, logs)


def _log_density(component: Distribution, y: Array, counts: Flag = True) -> jax.Array:
    """Minus infinity where the component does not count. It is not evaluated there, where it might be infinite."""
    if counts is not True:
        keep = jnp.reshape(counts, jnp.shape(counts) + (1,) * component.event_dim)
        everywhere = jnp.broadcast_to(y, np.broadcast_shapes(jnp.shape(y), keep.shape))
        return jnp.where(counts, _log_density(component, filled(everywhere, keep, component.support)), -jnp.inf)
    if isinstance(component, numpyro.Independent):
        return sum_rightmost(_log_density(component.base_dist, y), component.reinterpreted_batch_ndims)
    if component.event_shape:
        return component.log_prob(y)
    logs = law_of(component).log_density(y)
    return jnp.broadcast_to(logs, np.broadcast_shapes(logs.shape, component.batch_shape))


def _rank(component: Distribution, y: Array) -> Any:
    """How many entries of y are on point masses. Beside a component of higher rank, a density counts for nothing."""
    if not (component.support.is_discrete or has_point_mass(component)):
        return 0
    if not component.event_shape:
        rank = component.support.is_discrete | law_of(component).is_atom(y)
    elif _takes_intervals(component):
        rank = _rank(component.base_dist, y[..., 0]) * (y[..., 0] == y[..., 1])
    elif isinstance(component, numpyro.Independent):
        rank = sum_rightmost(_rank(component.base_dist, y), component.reinterpreted_batch_ndims)
    elif isinstance(component, numpyro.ExpandedDistribution | numpyro.MaskedDistribution):
        rank = _rank(component.base_dist, y)
    elif isinstance(component, MixtureGeneral | MixtureSameFamily):
        rank = component._ranks(y).max(-1)
    else:
        on_atoms = component.support.is_discrete | law_of(component).is_atom(y)
        rank = sum_rightmost(
            jnp.broadcast_to(on_atoms, np.broadcast_shapes(jnp.shape(y), component.shape())), component.event_dim
        )
    return jnp.where(_log_density(component, y) > -jnp.inf, jnp.asarray(rank, int), 0)


def _is_unobserved(component: Distribution) -> Any:
    """The rows that are censored or masked out, whose probability counts beside any point mass."""
    flags = [flags != 0 for layer in layers(component) if isinstance(layer, Censored) for flags in layer._flags()]
    mask = (
        None if component.event_shape and not isinstance(component, numpyro.MaskedDistribution) else mask_of(component)
    )
    return reduce(jnp.logical_or, flags, mask is not None and jnp.logical_not(mask))


def _stacked(parts: Iterable[ArrayLike], axis: int = -1) -> jax.Array:
    return jnp.stack(jnp.broadcast_arrays(*parts), axis=axis)


def _of_component(k: int, values: Any) -> Any:
    return values[..., k % np.shape(values)[-1]] if np.ndim(values) else values


def _checked(component: object) -> Distribution:
    if not isinstance(component, Distribution):
        raise ModelError(f"A mixture's components must be distributions, but one is {type(component).__name__}.")
    return with_corrections(component)


def _takes_intervals(component: Distribution) -> bool:
    """Its support is then that of the outcome, and not of a pair of bounds."""
    return isinstance(component, Censored) and component.event_dim > 0


def _require_draws(components: list[Distribution]) -> None:
    if any(map(_takes_intervals, components)):
        raise ModelError("A mixture of interval-censored components has no draws. Censor the whole mixture instead.")


def _shared_support(component: Distribution) -> Constraint:
    """Of a batch of vector components, without the axis that runs over them."""
    if _takes_intervals(component):
        return numpyro.constraints.real_vector
    axis = -1 - component.event_dim + innermost(component.support).event_dim

    def shared(bound: Array) -> Array:
        if np.ndim(bound) >= -axis and np.shape(bound)[axis] > 1:
            raise ModelError("These components each have their own support. Give dist.Mixture a list of them.")
        return bound.squeeze(axis) if np.ndim(bound) >= -axis else bound

    return jax.tree.map(shared, component.support)


class _Blank(Distribution):
    """Stands in for the components in NumPyro's constructor, which refuses a support that has arguments."""

    support = numpyro.constraints.real


@documented(component_distribution="a distribution whose last batch axis runs over the components.")
class MixtureSameFamily(Corrected, numpyro.MixtureSameFamily):
    """A mixture of components of one family. Its support is the least range that holds all of theirs."""

    def __init__(
        self, mixing_distribution: Any, component_distribution: Any, *, validate_args: bool | None = None
    ) -> None:
        component = _checked(component_distribution)
        blank = _Blank(component.batch_shape, component.event_shape)
        super().__init__(mixing_distribution, blank, validate_args=validate_args)
        self._component_distribution = component

    @numpyro.constraints.dependent_property
    def support(self) -> Constraint:
        if self.event_shape:
            return _shared_support(self.component_distribution)
        support = self.component_distribution.support
        if not any(map(np.ndim, jax.tree.leaves(support))):
            return support
        each = [jax.tree.map(partial(_of_component, k), support) for k in range(self.mixture_size)]
        return hull(each, discrete=support.is_discrete)

    def _atoms(self) -> tuple[Atom, ...]:
        def place(k: int, atom: Atom, y: Array | float) -> Array | float:
            return _of_component(k, atom(jnp.expand_dims(y, -1)))

        atoms = () if self.event_shape else law_of(self.component_distribution).atoms
        return tuple(partial(place, k, atom) for atom in atoms for k in range(self.mixture_size))

    def _ranks(self, value: ArrayLike) -> jax.Array:
        return _rank(self.component_distribution, jnp.expand_dims(value, self.mixture_dim))

    @validate_sample
    def log_prob(self, value: Array, intermediates: object = None) -> jax.Array:
        component, counts = self.component_distribution, True
        if has_point_mass(self):
            ranks = self._ranks(value)
            counts = (ranks == ranks.max(-1, keepdims=True)) | _is_unobserved(component)
        return _mixed(
            self.mixing_distribution, _log_density(component, jnp.expand_dims(value, self.mixture_dim), counts)
        )

    def component_sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        _require_draws([self.component_distribution])
        return super().component_sample(key, sample_shape)

    def _tails(self) -> TailsAt | None:
        tails: Any = tails_of(self.component_distribution)

        def mixed(y: Array | float) -> Any:
            return tuple(_mixed(self.mixing_distribution, side) for side in tails(jnp.expand_dims(y, -1)))

        return tails and mixed


@documented(
    component_distributions="a list of distributions, all discrete or all continuous.",
    support="a constraint. By default, the least range that holds all the components' supports.",
)
class MixtureGeneral(Corrected, numpyro.MixtureGeneral):
    """A mixture of components of any families."""

    def __init__(
        self,
        mixing_distribution: Distribution,
        component_distributions: Sequence[Distribution],
        *,
        support: Constraint | None = None,
        validate_args: bool | None = None,
    ) -> None:
        components = list(map(_checked, component_distributions))
        support = _hull(components) if support is None else support
        super().__init__(mixing_distribution, components, support=support, validate_args=validate_args)

    @numpyro.constraints.dependent_property
    def support(self) -> Constraint:
        return self._support or _hull(self.component_distributions) or super().support

    def _ranks(self, value: ArrayLike) -> jax.Array:
        return _stacked(_rank(component, jnp.asarray(value)) for component in self.component_distributions)

    @validate_sample
    def log_prob(self, value: Array, intermediates: object = None) -> jax.Array:
        components = self.component_distributions
        counts: list[Flag] = [True] * len(components)
        if has_point_mass(self):
            ranks = self._ranks(value)
            counts = [(ranks[..., k] == ranks.max(-1)) | _is_unobserved(d) for k, d in enumerate(components)]
        logs = [_log_density(component, value, kept) for component, kept in zip(components, counts, strict=True)]
        return _mixed(self.mixing_distribution, _stacked(logs))

    def component_sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        _require_draws(self.component_distributions)
        return super().component_sample(key, sample_shape)

    @property
    def component_mean(self) -> jax.Array:
        return _stacked((component.mean for component in self.component_distributions), self.mixture_dim)

    @property
    def component_variance(self) -> jax.Array:
        return _stacked((component.variance for component in self.component_distributions), self.mixture_dim)

    def _atoms(self) -> tuple[Atom, ...]:
        laws = [law_of(d) for d in self.component_distributions if has_point_mass(self) and not self.event_shape]
        return tuple(atom for law in laws for atom in ([jnp.round] if law.support.is_discrete else law.atoms))

    def _has_tails(self) -> bool:
        """Not for counts beside other point masses, which are too many for a search to stop at."""
        return all(
            has_tails(d) and d.support.is_discrete <= self.support.is_discrete for d in self.component_distributions
        )

    def _tails(self) -> TailsAt | None:
        each = [law_of(component).tails for component in self.component_distributions]

        def tails(y: Array | float) -> Any:
            sides = zip(*(component(y) for component in each), strict=True)
            return tuple(_mixed(self.mixing_distribution, _stacked(side)) for side in sides)

        return tails if self._has_tails() else None


def _hull(components: list[Distribution]) -> Constraint | None:
    """None leaves the matter to NumPyro: where the supports are the same, or tie a vector's entries together."""
    if any(map(_takes_intervals, components)):
        return numpyro.constraints.real_vector
    supports, event_dim = [innermost(support_of(d)) for d in components], components[0].event_dim
    has_counts = any(support.is_discrete for support in supports)
    for d in components if has_counts else ():
        if not (d.support.is_discrete or has_point_mass(d)):
            raise ModelError(
                f"This mixture would add the probabilities of counts to the density of a {type(d).__name__}. "
                "Make all its components discrete, or all continuous."
            )
    if all(d.support is components[0].support for d in components) or any(support.event_dim for support in supports):
        return None
    joined = hull(supports, discrete=has_counts and all(map(_is_whole, supports)))
    return numpyro.constraints.independent(joined, event_dim) if event_dim else joined


def _is_whole(support: Constraint) -> bool:
    low, high = limits(support)
    is_point = is_constant(low) and is_constant(high) and np.all((low == high) & np.isfinite(low))
    return support.is_discrete or bool(is_point and np.all(np.floor(low) == low))


@documented(component_distributions="a list of distributions, or one whose last batch axis runs over the components.")
def Mixture(mixing_distribution: Any, component_distributions: Any, **options: Any) -> numpyro.Distribution:
    """A finite mixture: each outcome comes from one of the components, which is not observed."""
    is_one = isinstance(component_distributions, Distribution)
    return (MixtureSameFamily if is_one else MixtureGeneral)(mixing_distribution, component_distributions, **options)
