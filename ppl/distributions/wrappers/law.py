"""A scalar distribution as its log density, log CDF and log survival function: all that a wrapper needs of it."""

from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from numpyro.distributions import Delta, Distribution, ExpandedDistribution, MaskedDistribution, constraints
from numpyro.distributions.constraints import Constraint

from ppl.data.array import Array
from ppl.distributions.bounds import closed, typical_value
from ppl.distributions.glm.base import GLM
from ppl.distributions.glm.formula import Formula, with_finite_partials
from ppl.distributions.protocols import NUMPYRO_HURDLE
from ppl.distributions.special import log_add, log_complement
from ppl.distributions.tails.known import everywhere, kept_inside, tails_of
from ppl.errors import ModelError

_GAUSS_NODES = (0.5 - 12**-0.5, 0.5 + 12**-0.5)

# From y to a point mass's place. Where there is one for each count, the place nearest to y.
Atom = Callable[[Array | float], Array | float]
EndTails = tuple[jax.Array | float, jax.Array | float]  # plain numbers at an infinite end of an interval


class Law(NamedTuple):
    """Both functions take any y, and have finite derivatives where the probability is 0."""

    log_density: Callable[[Array | float], jax.Array]
    tails: Any  # y -> log P(Y <= y), log P(Y > y); or None
    support: Constraint
    log_mass_at: Callable[[int], jax.Array] | None = None  # of 0 or 1, if `log_density` leaves out a formula's `base`
    has_placeholder: bool = False  # whether `log_density` itself avoids a y at which it is not finite
    atoms: tuple[Atom, ...] = ()  # the values of a continuous law at which `log_density` is that of a probability

    def is_atom(self, y: Array | float) -> Array | bool:
        return reduce(or_, [y == atom(y) for atom in self.atoms], False)

    def has_mass_at(self, y: Array | float) -> jax.Array:
        """An atom may have none, as when it has been cut off."""
        return jnp.asarray(bool(self.atoms) and self.is_atom(y) & (self.log_density(y) > -jnp.inf))

    def just_below(self, y: Array | float) -> Array | float:
        """A value above which lies all that is at least y."""
        if self.support.is_discrete:
            return jnp.ceil(y) - 1
        return jnp.where(self.is_atom(y), y - (jnp.abs(y) * 2.0**-52 + 1e-300), y) if self.atoms else y

    def log_density_where(self, wanted: Array | bool, y: Array | float) -> jax.Array:
        """Elsewhere the value means nothing, and y may be anything."""
        return self.log_density(y if self.has_placeholder else jnp.where(wanted, y, typical_value(self.support)))

    def log_probability_of(self, count: int) -> jax.Array:
        return self.log_mass_at(count) if self.log_mass_at else self.log_density(float(count))


def law_of(distribution: Distribution) -> Law:
    if hasattr(distribution, "_law"):
        return distribution._law()
    if is_scalar_glm(distribution):
        arguments = distribution._per_row() | {"eta": distribution.linear_predictor()}
        law = family_law(distribution._formula(None), distribution.support, arguments)
        return law._replace(log_density=_only_within(law.support, law.log_density))
    if isinstance(distribution, ExpandedDistribution):
        return law_of(distribution.base_dist)
    if isinstance(distribution, MaskedDistribution):
        law, keep = law_of(distribution.base_dist), distribution._mask
        return Law(lambda y: jnp.where(keep, law.log_density_where(keep, y), 0.0), None, law.support, atoms=law.atoms)

    def log_density(y: jax.Array) -> jax.Array:
        return distribution.log_prob(y.astype(int) if support.is_discrete else y)

    support = closed(distribution.support)
    return Law(_only_within(support, log_density), tails_of(distribution), support, atoms=_own_atoms(distribution))


def _own_atoms(distribution: Distribution) -> tuple[Atom, ...]:
    if isinstance(distribution, Delta):
        return (lambda _: distribution.v,)
    if isinstance(distribution, NUMPYRO_HURDLE):
        return (jnp.zeros_like,)
    return getattr(distribution, "_atoms", tuple)()


def is_scalar_glm(distribution: Distribution) -> bool:
    """Whether a row's density needs only y, eta and that row's own arguments, and no table of classes."""
    return isinstance(distribution, GLM) and distribution.beta.ndim == 1 and not distribution._tables()


def has_tails(distribution: Distribution) -> bool:
    """Without computing anything."""
    if isinstance(distribution, GLM):
        return distribution.formula.tails is not None
    return distribution._has_tails() if hasattr(distribution, "_has_tails") else tails_of(distribution) is not None


def require_tails(user: str, base: Distribution) -> None:
    if not has_tails(base):
        raise ModelError(
            f"{user} needs the log CDF and the log survival function of {type(base).__name__}, and ppl has no stable "
            "ones. Choose another distribution, or give yours the methods log_cdf(y) and log_sf(y); a GLM takes "
            "`tails` in its Formula."
        )


def family_law(formula: Formula, support: Constraint, arguments: dict[str, Array]) -> Law:
    """`arguments` holds eta and the family's own."""
    density = Formula(with_finite_partials(formula.row), formula.base and with_finite_partials(formula.base))
    inside = formula.tails
    tails = inside and everywhere(support, lambda y: inside(y=y, **arguments))
    if support is not constraints.positive:
        return Law(lambda y: density.log_prob(y=y, **arguments), tails, support)

    def log_density(y: Any) -> jax.Array:  # with the placeholder of the tails, so that a kernel takes log(y) once
        y, below, above = kept_inside(support, y)
        return jnp.where(below | above, -jnp.inf, density.log_prob(y=y, **arguments))

    return Law(log_density, tails, support, has_placeholder=True)


def _only_within(support: Any, log_density: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def everywhere(y: Array | float) -> jax.Array:
        y = jnp.asarray(y, float)
        if support is constraints.real:
            return log_density(y)
        inside = support(y)
        return jnp.where(inside, log_density(jnp.where(inside, y, typical_value(support))), -jnp.inf)

    return everywhere


def log_mass(law: Law, low: Any, high: Any, ends: tuple[EndTails, EndTails] | None = None) -> jax.Array:
    """log P(low < Y <= high). `ends` holds the tails at both, if they are known."""
    mass, is_narrow, noise = _difference(*(ends or (law.tails(low), law.tails(high))))
    low, high = (jnp.floor(low) + 0.5, jnp.floor(high) + 0.5) if law.support.is_discrete else (low, high)
    # A narrow interval is lost in a difference. Gauss's rule does better, unless the two differ by more than rounding.
    is_narrow &= (low < high) & (high - low < jnp.inf)
    width = jnp.where(is_narrow, high - low, 1.0)
    nodes = (low + share * width for share in _GAUSS_NODES)
    at_nodes = (law.log_density_where(is_narrow, jnp.round(y) if law.support.is_discrete else y) for y in nodes)
    by_rule = log_add(*at_nodes) + jnp.log(width / 2)
    agrees = jnp.abs(jnp.exp(by_rule - noise) - jnp.exp(mass - noise)) < 1
    return jnp.where(is_narrow & agrees, by_rule, mass)


@jax.jit
def _difference(at_low: EndTails, at_high: EndTails) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The log mass, by the smaller tails; whether those nearly cancel; and the log of the most that it may be off."""
    by_lower = at_high[0] < at_low[1]
    large, small = jnp.where(by_lower, at_high[0], at_low[1]), jnp.where(by_lower, at_low[0], at_high[1])
    gap = jnp.where(small == -jnp.inf, -jnp.inf, small - large)
    return large + log_complement(gap), gap > -1e-4, large + jnp.log(1e-9 + 1e-12 * jnp.abs(large))
