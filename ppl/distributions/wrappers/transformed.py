"""The law of f(X). Its support is the image of X's, and the Jacobian scales densities but not probabilities."""

from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as numpyro
from jax.typing import ArrayLike
from numpyro.distributions import biject_to, constraints
from numpyro.distributions.constraints import Constraint
from numpyro.distributions.transforms import AbsTransform, AffineTransform, ComposeTransform, Transform
from numpyro.distributions.util import sum_rightmost

from ppl.data.array import Array, is_traced
from ppl.data.checks import innermost
from ppl.distributions.arguments import documented
from ppl.distributions.bounds import closed, limits, support_between, support_of, typical_value
from ppl.distributions.corrected.base import Corrected, with_corrections
from ppl.distributions.priors import OrderedWithin
from ppl.distributions.protocols import Censored, has_point_mass, parts
from ppl.distributions.special import log_add
from ppl.distributions.tails.known import steps_of
from ppl.distributions.unconstraining import transform_to
from ppl.distributions.wrappers.law import Atom, Law, law_of
from ppl.errors import ModelError
from ppl.tracing.constants import is_constant

_ROUNDING = 1e-14  # by which a value may miss a point mass, as 0.3 misses 0.1 * 3
_is_close = partial(jnp.isclose, rtol=_ROUNDING, atol=0)


@documented(
    base_distribution="the distribution of X.",
    transforms="f: one of `dist.transforms`, or a list of them, applied in order.",
)
class TransformedDistribution(Corrected, numpyro.TransformedDistribution):
    """The distribution of f(X). Its support is the image of X's.

    Counts stay counts if they are shifted and scaled by whole numbers. Otherwise they become point masses.
    """

    def __init__(self, base_distribution: Any, transforms: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(with_corrections(base_distribution), transforms, validate_args=validate_args)
        self.support  # noqa: B018 (it raises for a transform that does not suit the base)

    @constraints.dependent_property
    def support(self) -> Constraint:
        steps, base = steps_of(self.transforms), innermost(support_of(self.base_dist))
        is_count = self.base_dist.support.is_discrete and all(map(_keeps_whole, steps))
        has_atoms = not is_count and (base.is_discrete or has_point_mass(self.base_dist))
        if any(isinstance(part, Censored | numpyro.MaskedDistribution) for part in parts(self.base_dist)) and (
            has_atoms or not all(map(_is_shift, steps))
        ):
            raise ModelError("A censored or masked distribution cannot be transformed. Transform it first.")
        if self._entries() is None and (is_count or has_atoms or any(isinstance(s, AbsTransform) for s in steps)):
            raise ModelError(
                "Counts, point masses and absolute values can only be transformed entry by entry. Transform a "
                "distribution of single numbers, and call .to_event() on the result."
            )
        support = reduce(_image, steps, base)
        if is_count or has_atoms:
            low, high = limits(support)
            ends = (low - _ROUNDING * abs(low), high + _ROUNDING * abs(high)) if has_atoms else (low, high)
            support = support_between(*ends, discrete=is_count)
        extra = self.event_dim - support.event_dim
        return constraints.independent(support, extra) if extra else support

    def _entries(self) -> numpyro.Distribution | None:
        """The base as one of single numbers, if its entries are independent and are transformed one by one."""
        base = self.base_dist
        while isinstance(base, numpyro.Independent | numpyro.ExpandedDistribution):
            base = base.base_dist
        return base if not base.event_shape and all(map(_is_scalar, steps_of(self.transforms))) else None

    def _entry_law(self, entries: numpyro.Distribution) -> Law:
        law = law_of(entries)
        law = law._replace(support=support_of(entries), atoms=(jnp.round,) if law.support.is_discrete else law.atoms)
        for step in steps_of(self.transforms):
            law = _folded(law, step) if isinstance(step, AbsTransform) else _mapped(law, step)
        return law

    def _atoms(self) -> tuple[Atom, ...]:
        return self._entry_law(entries).atoms if (entries := self._entries()) and has_point_mass(self) else ()

    def log_prob(self, value: ArrayLike, intermediates: object = None) -> jax.Array:
        if (entries := self._entries()) is None:
            return super().log_prob(value, intermediates)
        terms = self._entry_law(entries).log_density(jnp.asarray(value, float))
        return sum_rightmost(jnp.broadcast_to(terms, np.broadcast_shapes(terms.shape, self.shape())), self.event_dim)


@documented(base_dist="the distribution of X, a single number.")
class FoldedDistribution(numpyro.FoldedDistribution, TransformedDistribution):
    """The distribution of |X|."""

    support, log_prob = TransformedDistribution.support, TransformedDistribution.log_prob


def _is_scalar(step: Transform) -> bool:
    ranges = type(constraints.real) | constraints.greater_than | constraints.less_than | constraints.interval
    return isinstance(step.domain, ranges) and step.codomain.event_dim == 0


def _is_shift(step: Transform) -> bool:
    return isinstance(step, AffineTransform) and is_constant(step.scale) and bool(np.all(np.asarray(step.scale) == 1))


def _keeps_whole(step: Transform) -> bool:
    if isinstance(step, AffineTransform):
        return all(is_constant(value) and np.all(np.asarray(value) % 1 == 0) for value in (step.loc, step.scale))
    return isinstance(step, AbsTransform)


def _mapped(law: Law, step: Transform) -> Law:
    image, (low, high), (floor, ceiling) = _image(law.support, step), limits(law.support), limits(step.codomain)

    def nearest(atom: Atom, y: Array | float) -> jax.Array:
        source = atom(x := step.inv(y))
        is_there = (_is_close(x, source) & (y >= floor) & (y <= ceiling)) | _is_close(step(source), y)
        return jnp.where(is_there, y, step(source))

    def log_density(y: Array | float) -> jax.Array:
        has_inverse = (y > floor) & (y < ceiling)
        safe = jnp.where(has_inverse, y, typical_value(step.codomain))
        x = step.inv(safe)
        scaling = jnp.where(has_inverse & image(y), -step.log_abs_det_jacobian(x, safe), -jnp.inf)
        x = jnp.where(x < low, low, jnp.where(x > high, high, x))  # rounding must not push an end outside
        for atom in law.atoms:
            is_atom = y == nearest(atom, y)
            x, scaling = jnp.where(is_atom, atom(step.inv(jax.lax.stop_gradient(y))), x), jnp.where(is_atom, 0, scaling)
        is_possible = scaling > -jnp.inf
        return jnp.where(is_possible, law.log_density_where(is_possible, x) + scaling, -jnp.inf)

    return Law(log_density, None, image, atoms=tuple(partial(nearest, atom) for atom in law.atoms))


def _folded(law: Law, step: AbsTransform) -> Law:
    def log_density(y: Array | float) -> jax.Array:
        has_mass, mirror_has_mass = law.has_mass_at(y), law.has_mass_at(-y)
        counts = (y >= 0) & (has_mass | ~mirror_has_mass)
        mirror_counts = (y >= 0) & jnp.where(has_mass, mirror_has_mass & (y > 0), True)
        sides = ((counts, y), (mirror_counts, -y))
        return log_add(*(jnp.where(kept, law.log_density_where(kept, x), -jnp.inf) for kept, x in sides))

    def nearest(atom: Atom, side: int, y: Array | float) -> jax.Array:
        return jnp.abs(atom(side * y))

    atoms = tuple(partial(nearest, atom, side) for atom in law.atoms for side in (1, -1))
    return Law(log_density, None, _image(law.support, step), atoms=atoms)


def _image(support: Constraint, step: Transform) -> Constraint:
    domain = innermost(step.domain)
    if support.event_dim == 0 and _is_scalar(step):
        with jax.ensure_compile_time_eval():
            image = _image_of_range(*limits(support), step)
        is_data = all(map(is_constant, (*limits(support), *vars(step).values()))) and not is_traced(*limits(image))
        return jax.tree.map(np.asarray, image) if is_data else image
    if closed(support) == closed(domain):
        return innermost(step.codomain)
    is_ordered = support in (constraints.ordered_vector, constraints.positive_ordered_vector)
    has_volume = is_ordered or isinstance(support, OrderedWithin | _Image) or support.event_dim == 0
    if has_volume and domain is constraints.real:
        return _Image(support, step)
    raise ModelError(
        f"{type(step).__name__} is a change of variables on {domain!r}, but is given values in {support!r}. "
        "Transform the draws instead, with ppl.deterministic."
    )


def _image_of_range(low: Array | float, high: Array | float, step: Transform) -> Constraint:
    (start, stop), (floor, ceiling) = limits(step.domain), limits(step.codomain)
    is_rising = isinstance(step, AbsTransform) or _is_rising(step)
    if all(map(is_constant, (low, high, start, stop))):
        if np.any(low < start) or np.any(high > stop):
            raise ModelError(
                f"{type(step).__name__} takes values from {start} to {stop}, but is given some from {np.min(low)} to "
                f"{np.max(high)}. Truncate the base, or fold it with dist.FoldedDistribution."
            )
        if np.all((low == start) & (high == stop)):
            return closed(step.codomain)
    if isinstance(step, AbsTransform):
        return support_between(jnp.maximum(jnp.maximum(low, -high), 0), jnp.maximum(-low, high), discrete=False)

    def of_end(end: Array | float) -> jax.Array:
        """An end of the domain goes to one of the codomain, so that no derivative is taken at infinity."""
        is_inner, outer = (end > start) & (end < stop), jnp.where(is_rising == (end >= stop), ceiling, floor)
        if is_constant(is_inner) and not np.any(is_inner):
            return outer
        return jnp.where(is_inner, step(jnp.where(is_inner, end, typical_value(step.domain))), outer)

    ends = of_end(low), of_end(high)
    if not is_constant(is_rising) or np.ndim(is_rising):
        return _AnyInterval(jnp.where(is_rising, *ends), jnp.where(is_rising, *ends[::-1]))
    return support_between(*ends[:: 1 if is_rising else -1], discrete=False)


def _is_rising(step: Transform) -> Array | bool:
    try:
        sign = step.sign
    except NotImplementedError:  # a bijection of a range is monotone, so two points tell
        first = typical_value(step.domain)
        sign = step(typical_value(constraints.interval(first, limits(step.domain)[1]))) - step(first)
    if is_constant(sign) and np.any(sign == 0):
        raise ModelError(f"This {type(step).__name__} maps everything to one value. For a constant, use dist.Delta.")
    return sign > 0


class _AnyInterval(constraints.interval):
    """Either end may turn out to be infinite, which NumPyro's map onto an interval does not allow."""


biject_to.register(_AnyInterval, lambda ends: transform_to(constraints.interval(*limits(ends))))


class _Image(Constraint):
    """Of a set of vectors, or under a map of vectors."""

    def __init__(self, source: Constraint, step: Transform) -> None:
        self.source, self.step = constraints.independent(source, max(step.domain.event_dim - source.event_dim, 0)), step

    @property
    def event_dim(self) -> int:
        return self.source.event_dim - self.step.domain.event_dim + self.step.codomain.event_dim

    def __call__(self, value: ArrayLike) -> jax.Array:
        return self.source(self.step.inv(jnp.asarray(value)))

    def __repr__(self) -> str:
        return f"{type(self.step).__name__} of {innermost(self.source)!r}"

    def feasible_like(self, prototype: ArrayLike) -> jax.Array:
        transform = biject_to(self)
        return transform(jnp.zeros(transform.inverse_shape(jnp.shape(prototype))))

    def tree_flatten(self) -> tuple[tuple[Constraint, Transform], object]:
        return (self.source, self.step), (("source", "step"), {})


@biject_to.register(_Image)
def _to_image(image: _Image) -> Transform:
    return ComposeTransform([transform_to(image.source), image.step])
