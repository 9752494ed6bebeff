"""What a distribution may offer beyond NumPyro's methods. The layers above know these, and no family."""

from collections.abc import Hashable, Iterator
from typing import Protocol, runtime_checkable

import jax
import numpyro.distributions as numpyro
from jax.typing import ArrayLike
from numpyro.distributions import AsymmetricLaplace, AsymmetricLaplaceQuantile, Delta, Distribution, Laplace

from ppl.data.array import Array
from ppl.data.labels import columns_of
from ppl.tracing.constants import is_constant

Labels = list[Hashable] | None  # of one axis
NUMPYRO_HURDLE: type | tuple[()] = getattr(numpyro, "HurdleProbs", ())  # NumPyro 0.21 has none


@runtime_checkable
class Fused(Protocol):
    """Sums its own log density, and checks its own arguments and outcomes."""

    def log_prob(self, value: ArrayLike) -> jax.Array: ...

    def total_log_prob(self, value: ArrayLike) -> jax.Array: ...


@runtime_checkable
class Weighable(Protocol):
    def _weighted_total(self, value: ArrayLike, weights: ArrayLike | None) -> jax.Array:
        """`total_log_prob`, with weights that are already checked, or None."""


@runtime_checkable
class Regression(Protocol):
    """Has one outcome per row of a table."""

    def _argument_labels(self, outcome: object) -> list[tuple[Array, list[Labels]]]:
        """Arguments whose axes the data label, each with those labels."""

    def _in_range(self) -> ArrayLike:
        """Whether the arguments that depend on parameters are valid."""


@runtime_checkable
class Wrapping(Protocol):
    """Leaves the checks out of its `log_prob`, which a mixture calls with outcomes that are not its own."""

    def log_prob(self, value: ArrayLike) -> jax.Array: ...

    def _check(self, value: ArrayLike) -> Array | bool:
        """Raise for bad data, and return whether the arguments that depend on parameters are valid."""


@runtime_checkable
class Censored(Protocol):
    base_dist: Distribution
    event_dim: int
    _sides: tuple[str, ...]  # "left" or "right", for each of its flags

    def _flags(self) -> list[ArrayLike]:
        """Which rows are censored. They belong to the outcome, and draws do not read them."""


@runtime_checkable
class Gated(Protocol):
    """Puts some probability on exactly 0."""

    def _past_the_gate(self, key: jax.Array, sample_shape: tuple[int, ...]) -> jax.Array: ...


@runtime_checkable
class Kinked(Protocol):
    def _has_kink(self) -> bool:
        """Whether the log density has corners as a function of the parameters."""


@runtime_checkable
class TiedRows(Protocol):
    """Its rows are not independent, and `log_prob` gives each one's density given the others."""

    _ties_rows: bool


@runtime_checkable
class Classifier(Protocol):
    def class_probabilities(self) -> jax.Array:
        """An array of (rows, classes)."""


def layers(distribution: Distribution) -> Iterator[Distribution]:
    """The distribution, and those that it wraps."""
    yield distribution
    if hasattr(distribution, "base_dist"):
        yield from layers(distribution.base_dist)


def unwrapped(distribution: Distribution) -> Distribution:
    """From under `.expand` and `.to_event`."""
    return next(
        one for one in layers(distribution) if not isinstance(one, numpyro.ExpandedDistribution | numpyro.Independent)
    )


def parts(distribution: Distribution) -> Iterator[Distribution]:
    """As `layers`, with the components of mixtures and the like."""
    yield distribution
    for field in vars(distribution).values():
        for inner in field if isinstance(field, list) else [field]:
            if isinstance(inner, Distribution):
                yield from parts(inner)


def has_point_mass(distribution: Distribution) -> bool:
    """Whether it is partly continuous, and partly at exact values."""

    def is_source(part: Distribution) -> bool:
        if isinstance(part, numpyro.TransformedDistribution):
            return part.base_dist.support.is_discrete
        if isinstance(part, numpyro.MixtureGeneral):
            return any(component.support.is_discrete for component in part.component_distributions)
        return isinstance(part, (Gated, Delta, NUMPYRO_HURDLE))

    return any(map(is_source, parts(distribution))) and not distribution.support.is_discrete


def is_mixture(distribution: Distribution) -> bool:
    return any(isinstance(part, numpyro.MixtureSameFamily | numpyro.MixtureGeneral) for part in parts(distribution))


def has_kink(distribution: Distribution) -> bool:
    def own_kink(layer: object) -> bool:
        if isinstance(layer, Laplace | AsymmetricLaplace | AsymmetricLaplaceQuantile):
            return not is_constant(layer.loc)
        return isinstance(layer, Kinked) and layer._has_kink()

    return any(map(own_kink, layers(distribution)))


def class_labels(outcome: object, classes: int) -> Labels:
    categories = next((column.categories for column in columns_of(outcome)), None)
    return list(categories) if categories and len(categories) == classes else None
