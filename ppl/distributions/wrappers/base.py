"""What all wrappers share: their checks, and the choice between a plain sum and a fused one."""

from collections.abc import Callable
from copy import copy
from typing import ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, MaskedDistribution, constraints

from ppl.data.array import Array
from ppl.data.labels import require_aligned
from ppl.data.snapshot import as_array
from ppl.distributions import validity
from ppl.distributions.corrected.base import with_corrections
from ppl.distributions.glm import maths, validation
from ppl.distributions.glm.base import GLM
from ppl.distributions.protocols import Censored, Gated, Regression, layers, parts
from ppl.distributions.tails.known import TailsAt
from ppl.distributions.validity import Flag
from ppl.distributions.weights import weighted_sum
from ppl.distributions.wrappers import rows
from ppl.distributions.wrappers.law import Law, has_tails, is_scalar_glm, law_of, require_tails
from ppl.distributions.wrappers.transformed import TransformedDistribution
from ppl.errors import DataError, ModelError
from ppl.tracing.constants import is_inside_model


class Wrapper(Distribution):
    """Transforms the log density and the tails of `base_dist`, entry by entry, by `_change(law, **arguments)`."""

    pytree_data_fields: tuple[str, ...] = ("base_dist",)
    _change: ClassVar[Callable[..., Law]]
    _argument_names: ClassVar[tuple[str, ...]]
    _needs_tails: ClassVar[bool] = True
    _event: ClassVar[tuple[int, ...]] = ()

    def __init__(self, base_dist: Distribution, *values: ArrayLike | None, validate_args: bool | None = None) -> None:
        self.base_dist = with_corrections(base_dist)
        self._require_suitable(self.base_dist)
        for name, value in zip(self._argument_names, values, strict=True):
            setattr(self, name, None if value is None else as_array(value))
        shapes = {name: np.shape(getattr(self, name)) for name in self._argument_names}
        try:
            shape = np.broadcast_shapes(base_dist.batch_shape, *shapes.values())
        except ValueError:
            found = " and ".join(f"{name} has shape {shape}" for name, shape in shapes.items())
            raise DataError(f"{found}, but the distribution has {base_dist.batch_shape}. Make them match.") from None
        super().__init__(shape, self._event, validate_args=False)
        if validate_args is not False and not is_inside_model():  # in a model the site checks, and gives its name
            validity.arguments_valid(self)
            self._arguments()

    def _require_suitable(self, base: object) -> None:
        name, base_name = type(self).__name__, type(base).__name__
        if not isinstance(base, Distribution) or base.event_shape:
            raise ModelError(
                f"{name} needs a distribution of single numbers, such as dist.Normal(0, 1), not {base_name}."
            )
        if isinstance(base, Censored) and not hasattr(self, "_flags"):
            raise ModelError(f"{name} cannot wrap a censored distribution. Wrap the other way round: censor last.")
        if self._needs_tails and isinstance(base, MaskedDistribution):
            raise ModelError(f"{name} cannot wrap a masked distribution. Mask last: {name}(...).mask(keep).")
        if self._needs_tails:
            require_tails(name, base)

    def _arguments(self) -> dict[str, Array]:
        """Those of `_change`."""
        return {name: getattr(self, name) for name in self._argument_names}

    def _law(self, **from_outcome: Array) -> Law:
        law = type(self)._change(law_of(self.base_dist), **self._arguments(), **from_outcome)
        *_, base = layers(self)
        if isinstance(base, GLM) and (link := base.formula.link) and link.is_restricted:  # as in the fused sum
            eta = base.linear_predictor()
            return law._replace(log_density=lambda y: link.where_allowed(eta, law.log_density(y), -jnp.inf))
        return law

    def _has_tails(self) -> bool:
        return has_tails(self.base_dist)

    def _tails(self) -> TailsAt | None:
        return self._law().tails

    def _split(self, value: Array) -> tuple[Array, dict[str, Array]]:
        """The outcome as one number for each entry, and any more arguments of `_change` that it holds."""
        return value, {}

    def _require_outcome(self, y: Array, exact: Array | Literal[True]) -> None:
        """`exact` marks the entries that no outer wrapper censors."""
        if any(isinstance(part, TransformedDistribution) for part in parts(self)):
            validity.require_valid("y", y, constraints.real)
            y = validity.filled(y, exact, self.support)  # a row may be censored before a shifted time can begin
        validity.require_valid("y", y, validity.closed(self.support))
        self._require_of_base(y, exact)

    def _require_of_base(self, y: Array, exact: Array | Literal[True]) -> None:
        """A GLM refuses y at the edge of its support, but only where its density is used."""
        if isinstance(self.base_dist, Wrapper):
            self.base_dist._require_outcome(y, exact)
        elif isinstance(self.base_dist, GLM):
            self.base_dist._outcome(validity.filled(y, exact, self.base_dist.support), batched=True)

    def _check(self, value: Array) -> Flag:
        """Raise for bad data. Returns whether the arguments that depend on parameters are valid, but for a GLM's."""
        validity.require_outcome_kind(value, self)
        validity.require_broadcast(value.shape or self.shape() * self._is_regression(), self.shape())
        for layer in layers(self):
            by_row = layer._arguments() if isinstance(layer, Wrapper) else {"x": getattr(layer, "x", None)}
            for name, argument in by_row.items():
                require_aligned(name, argument, "y", value)
        valid = validity.arguments_valid(self)
        self._require_outcome(value, True)
        return valid

    def _is_regression(self) -> bool:
        return any(isinstance(layer, Regression) for layer in layers(self))

    def expand(self, batch_shape: tuple[int, ...]) -> Self:
        expanded = copy(self)  # NumPyro's wrapper would hide the checks and the fused sum
        expanded._batch_shape = super().expand(batch_shape).batch_shape
        return expanded

    def _base_draws(self, key: jax.Array, sample_shape: tuple[int, ...]) -> jax.Array:
        return self.base_dist.expand(self.batch_shape).sample(key, sample_shape)

    def log_prob(self, value: ArrayLike) -> jax.Array:
        y, more = self._split(as_array(value))
        terms = self._law(**more).log_density(jnp.asarray(y, float))
        return jnp.broadcast_to(terms, np.broadcast_shapes(terms.shape, self.batch_shape))

    def total_log_prob(self, value: ArrayLike) -> jax.Array:
        """The summed log density, which is fused if the base is a GLM."""
        return self._weighted_total(value, None)

    def _weighted_total(self, value: ArrayLike, weights: Array | None) -> jax.Array:
        value = as_array(value)
        valid, (y, more) = self._check(value), self._split(value)
        *wrappers, base = layers(self)
        is_fused = is_scalar_glm(base) and all(isinstance(layer, Wrapper) for layer in wrappers)
        if is_fused and self.batch_shape == base.batch_shape and y.ndim <= 1:
            steps = [layer._step(base, more if layer is self else {}) for layer in reversed(wrappers)]
            # Only the GLM's own support: a truncation's law keeps its bounds, which need not hold for a censored row.
            own = validity.filled(y, y != 0, base.support) if any(isinstance(w, Gated) for w in wrappers) else y
            valid &= bool(more) or validity.satisfies(own, validity.closed(base.support))
            return validity.minus_infinity_unless(valid, rows.wrapped_total(base, steps, y, weights))
        if hasattr(base, "backend"):
            rows.require_jax(base.backend, f"This {type(self).__name__} of a {type(base).__name__} has no kernel")
        validity.require_no_kernel_wanted(self)
        valid &= base._arguments_in_range() if isinstance(base, GLM) else True
        return validity.minus_infinity_unless(valid, weighted_sum(self.log_prob(value), weights))

    def _step(self, glm: GLM, more: dict[str, Array]) -> rows.WrapperStep:
        arguments = {name: maths.scalar_if_single(value) for name, value in (self._arguments() | more).items()}
        for name, value in arguments.items():
            validation.require_one_per_row(name, value, glm.x)
        return rows.WrapperStep(type(self)._change, arguments, self._needs_tails)
