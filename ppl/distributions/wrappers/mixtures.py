"""Mixtures in which a component, or its weight, may be 0 at an outcome without spoiling the gradient."""

from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as numpyro
from numpyro.distributions.util import validate_sample

from ppl.data.array import array_module
from ppl.data.checks import innermost
from ppl.distributions.bounds import limits, support_between
from ppl.distributions.protocols import Censored, has_point_mass, layers
from ppl.distributions.special import log_weighted_sum
from ppl.distributions.tails.known import tails_of
from ppl.distributions.wrappers.law import has_tails, law_of, support_of
from ppl.errors import ModelError
from ppl.tracing.constants import is_constant


def _mixed(mixing: Any, logs: Any) -> jax.Array:
    """The components run along the last axis of `logs`."""
    if "logits" in mixing.arg_constraints:
        terms = jax.nn.log_softmax(jnp.asarray(mixing.logits, float)) + logs
        is_zero = jnp.all(terms == -jnp.inf, axis=-1)
        return jnp.where(is_zero, -jnp.inf, jax.nn.logsumexp(jnp.where(is_zero[..., None], 0.0, terms), axis=-1))
    return log_weighted_sum(mixing.probs, logs)


def _log_density(component: Any, y: Any) -> Any:
    if component.event_shape:
        return component.log_prob(y)
    logs = law_of(component).log_density(y)
    return jnp.broadcast_to(logs, np.broadcast_shapes(logs.shape, component.batch_shape))


def _stacked(parts: Any, axis: int = -1) -> jax.Array:
    return jnp.stack(jnp.broadcast_arrays(*parts), axis=axis)


def _of_component(k: int, values: Any) -> Any:
    return values[..., k % np.shape(values)[-1]] if np.ndim(values) else values


def _checked(component: Any) -> Any:
    if not isinstance(component, numpyro.Distribution):
        raise ModelError(f"A mixture's components must be distributions, but one is {type(component).__name__}.")
    return component


def _takes_intervals(component: Any) -> bool:
    """Its support is then that of the outcome, and not of a pair of bounds."""
    return isinstance(component, Censored) and component.event_dim > 0


def _require_draws(components: list[Any]) -> None:
    if any(map(_takes_intervals, components)):
        raise ModelError("A mixture of interval-censored components has no draws. Censor the whole mixture instead.")


def _shared_support(component: Any) -> Any:
    """Of a batch of vector components, without the axis that runs over them."""
    if _takes_intervals(component):
        return numpyro.constraints.real_vector
    axis = -1 - component.event_dim + innermost(component.support).event_dim

    def shared(bound: Any) -> Any:
        if np.ndim(bound) >= -axis and np.shape(bound)[axis] > 1:
            raise ModelError("These components each have their own support. Give dist.Mixture a list of them.")
        return bound.squeeze(axis) if np.ndim(bound) >= -axis else bound

    return jax.tree.map(shared, component.support)


def _beside_point_masses(component: Any, y: Any, is_atom: Any) -> Any:
    """Where some component has an atom, only probabilities count: those of atoms, counts and censored rows."""
    law = law_of(component)
    flags = [flags != 0 for layer in layers(component) if isinstance(layer, Censored) for flags in layer._flags()]
    counts = reduce(jnp.logical_or, [jnp.logical_not(is_atom), law.is_atom(y), law.support.is_discrete, *flags])
    return jnp.where(counts, law.log_density_where(counts, y), -jnp.inf) + np.zeros(component.batch_shape)


class _Blank(numpyro.Distribution):
    """Stands in for the components in NumPyro's constructor, which refuses a support that has arguments."""

    support = numpyro.constraints.real


class MixtureSameFamily(numpyro.MixtureSameFamily):
    """Its support is the least range that holds those of all the components."""

    def __init__(
        self, mixing_distribution: Any, component_distribution: Any, *, validate_args: bool | None = None
    ) -> None:
        component = _checked(component_distribution)
        blank = _Blank(component.batch_shape, component.event_shape)
        super().__init__(mixing_distribution, blank, validate_args=validate_args)
        self._component_distribution = component

    @numpyro.constraints.dependent_property
    def support(self) -> Any:
        if self.event_shape:
            return _shared_support(self.component_distribution)
        support = support_of(self.component_distribution)
        if not any(map(np.ndim, jax.tree.leaves(support))):
            return support
        return _joined([jax.tree.map(partial(_of_component, k), support) for k in range(self.mixture_size)])

    def _atoms(self) -> tuple[Any, ...]:
        atoms = () if self.event_shape else law_of(self.component_distribution).atoms
        return tuple(_of_component(k, atom) for atom in atoms for k in range(self.mixture_size if np.ndim(atom) else 1))

    @validate_sample
    def log_prob(self, value: Any, intermediates: Any = None) -> jax.Array:
        logs = _log_density(self.component_distribution, jnp.expand_dims(value, self.mixture_dim))
        return _mixed(self.mixing_distribution, logs)

    def component_sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        _require_draws([self.component_distribution])
        return super().component_sample(key, sample_shape)

    def _tails(self) -> Any:
        tails: Any = tails_of(self.component_distribution)

        def mixed(y: Any) -> Any:
            return tuple(_mixed(self.mixing_distribution, side) for side in tails(jnp.expand_dims(y, -1)))

        return tails and mixed


class MixtureGeneral(numpyro.MixtureGeneral):
    """Without `support`, it is the least range that holds those of all the components."""

    def __init__(
        self,
        mixing_distribution: Any,
        component_distributions: Any,
        *,
        support: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        components = list(map(_checked, component_distributions))
        support = _hull(components) if support is None else support
        super().__init__(mixing_distribution, components, support=support, validate_args=validate_args)

    @validate_sample
    def log_prob(self, value: Any, intermediates: Any = None) -> jax.Array:
        if atoms := self._atoms():
            is_atom = reduce(jnp.logical_or, [value == atom for atom in atoms])
            logs = [_beside_point_masses(component, value, is_atom) for component in self.component_distributions]
        else:
            logs = [_log_density(component, value) for component in self.component_distributions]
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

    def _atoms(self) -> tuple[Any, ...]:
        scalars = [component for component in self.component_distributions if not component.event_shape]
        return tuple(atom for component in scalars if has_point_mass(component) for atom in law_of(component).atoms)

    def _has_tails(self) -> bool:
        return all(map(has_tails, self.component_distributions))

    def _tails(self) -> Any:
        each = [law_of(component).tails for component in self.component_distributions]

        def tails(y: Any) -> Any:
            sides = zip(*(component(y) for component in each), strict=True)
            return tuple(_mixed(self.mixing_distribution, _stacked(side)) for side in sides)

        return tails if self._has_tails() else None


def _hull(components: list[Any]) -> Any:
    """None leaves the matter to NumPyro: for vectors, and where the supports are one and the same."""
    if any(d.event_shape for d in components):
        return numpyro.constraints.real_vector if any(map(_takes_intervals, components)) else None
    declared, as_counts = [d.support for d in components], list(map(_support_among_counts, components))
    others = [d for d, support in zip(components, as_counts, strict=True) if not support.is_discrete]
    if others and any(support.is_discrete for support in declared):
        raise ModelError(
            f"This mixture would add the probabilities of counts to the density of a {type(others[0]).__name__}. "
            "Make all its components discrete, or all continuous."
        )
    supports = declared if others or not any(support_of(d).is_discrete for d in components) else as_counts
    return None if all(support is declared[0] for support in supports) else _joined(supports)


def _support_among_counts(d: Any) -> Any:
    if isinstance(d, numpyro.ExpandedDistribution):
        return _support_among_counts(d.base_dist)
    is_whole = isinstance(d, numpyro.Delta) and is_constant(d.v) and np.all(np.isfinite(d.v) & (np.floor(d.v) == d.v))
    return support_between(d.v, d.v, discrete=True) if is_whole else support_of(d)


def _joined(supports: list[Any]) -> Any:
    lows, highs = zip(*map(limits, supports), strict=True)
    xp = array_module(*lows, *highs)
    low, high = (
        None if any(isinstance(end, float) and np.isinf(end) for end in ends) else reduce(outer, ends)
        for ends, outer in ((lows, xp.minimum), (highs, xp.maximum))
    )
    return support_between(low, high, discrete=supports[0].is_discrete)


def Mixture(mixing_distribution: Any, component_distributions: Any, **options: Any) -> numpyro.Distribution:
    is_one = isinstance(component_distributions, numpyro.Distribution)
    return (MixtureSameFamily if is_one else MixtureGeneral)(mixing_distribution, component_distributions, **options)
