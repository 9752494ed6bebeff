"""Tell bad data, which is an error, from a parameter that has strayed, whose density is minus infinity."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial, reduce
from inspect import signature
from itertools import takewhile
from operator import and_
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, Independent, MaskedDistribution, constraints
from numpyro.distributions.distribution import COERCIONS

from ppl.data.array import Array, array_module, frozen, is_traced
from ppl.data.checks import innermost, require_finite, require_numeric, require_within
from ppl.data.labels import columns_of, origin_of, require_aligned
from ppl.data.snapshot import as_array
from ppl.data.sparse import SparseData
from ppl.data.table import Table
from ppl.distributions.bounds import SHAPE, closed, is_shape, typical_value
from ppl.distributions.corrected.base import CORRECTED, with_corrections
from ppl.distributions.protocols import Censored, Fused, Regression, Weighable, Wrapping, layers, parts
from ppl.distributions.weights import weighted_sum
from ppl.errors import BackendError, DataError
from ppl.tracing.constants import is_constant, is_dry_run, is_inside_model

Flag = Array | bool


def require_valid(name: str, value: Array, constraint: constraints.Constraint, advice: str = "") -> None:
    """Raise if `value` is data and breaks the constraint."""
    require_numeric(name, value)
    if is_constant(value):
        require_finite(name, value)
        if constraint is not constraints.real and all(map(is_constant, jax.tree.leaves(constraint))):
            require_within(name, value, constraint, advice)


def satisfies(value: Array, constraint: constraints.Constraint) -> Flag:
    """Whether all of `value` meets the constraint, for what `require_valid` could not check."""
    if is_dry_run() or all(map(is_constant, [value, *jax.tree.leaves(constraint)])):
        return True
    return jnp.all(constraint(jax.lax.stop_gradient(jnp.asarray(value, float))))


def has_classes(distribution: Distribution) -> bool:
    counts = any(hasattr(layer, "total_count") or hasattr(layer, "trials") for layer in layers(distribution))
    support = distribution.support
    return not counts and (support is constraints.boolean or isinstance(support, constraints.integer_interval))


def require_outcome_kind(y: Array, distribution: Distribution) -> None:
    if any(column.categories is not None for column in columns_of(y)) and not has_classes(distribution):
        raise DataError("y is a Categorical, whose codes are not its values. Convert it with .astype(float).")


def mask_of(distribution: Distribution) -> Array | None:
    return next((layer._mask for layer in layers(distribution) if isinstance(layer, MaskedDistribution)), None)


def minus_infinity_unless(valid: Flag, log_density: jax.Array) -> jax.Array:
    return log_density if is_dry_run() else jnp.where(valid & ~jnp.isnan(log_density), log_density, -jnp.inf)


def total_log_density(
    distribution: Distribution, value: Array, weights: Array | None = None, *, in_support: bool = False
) -> jax.Array:
    """The summed log density of any distribution, with data checked and stray parameters excluded."""
    valid = weights_valid(weights, distribution, value)
    distribution, value, weights = _unwrapped(distribution, value, weights)
    if weights is None and isinstance(distribution, Fused):
        return distribution.total_log_prob(value)
    if isinstance(distribution, Weighable):
        total = distribution._weighted_total(value, weights)
    else:
        require_no_kernel_wanted(distribution)
        arguments_are_valid, terms = _checked_log_prob(distribution, value, in_support)
        valid, total = valid & arguments_are_valid, weighted_sum(terms, weights)
    return total if valid is True else jnp.where(valid, total, -jnp.inf)


def weights_valid(weights: Array | None, distribution: Distribution, y: Array) -> Flag:
    if weights is None:
        return True
    rows = y.shape[: y.ndim - distribution.event_dim] or distribution.batch_shape
    if not pairs_up(rows, weights.shape):
        raise DataError(f"weights has shape {weights.shape}, but there are {rows} observations. Give one weight each.")
    require_aligned("weights", weights, "y", y)
    require_numeric("weights", weights, as_predictors=True)
    require_valid("weights", weights, constraints.nonnegative, "A weight counts its row that many times.")
    return satisfies(weights, constraints.nonnegative)


def _unwrapped(distribution: Distribution, y: Array, weights: Array | None) -> tuple[Distribution, Array, Array | None]:
    """A fused distribution from under `.mask` and `.to_event`, with the mask as weights, so that it stays fused."""
    wrappers = list(takewhile(lambda layer: isinstance(layer, MaskedDistribution | Independent), layers(distribution)))
    if not (
        wrappers and isinstance(inner := wrappers[-1].base_dist, Weighable) and np.shape(y) == distribution.shape()
    ):
        return distribution, y, weights
    inner_dim = wrappers[-1].base_dist.event_dim
    if weights is not None:
        weights = weights.reshape(weights.shape + (1,) * (distribution.event_dim - inner_dim))
    for layer in (layer for layer in wrappers if isinstance(layer, MaskedDistribution)):
        xp = array_module(layer._mask, weights)
        keep = xp.reshape(xp.asarray(layer._mask, bool), np.shape(layer._mask) + (1,) * (layer.event_dim - inner_dim))
        weights = xp.where(keep, 1.0 if weights is None else weights, 0.0)
        y = filled(y, keep.reshape(keep.shape + (1,) * inner_dim), layer.base_dist.support)
    return inner, y, weights


def filled(y: Array, keep: Array | Literal[True], support: constraints.Constraint) -> Array:
    """y where `keep` is true, and elsewhere a value in the support. It keeps y's labels."""
    if keep is True:
        return y
    support = innermost(support)
    require_numeric("y", y)
    typical = support.feasible_like(np.zeros(np.shape(y))) if support.event_dim else typical_value(support)
    values = array_module(keep, y, typical).where(keep, y, typical)
    return values if is_traced(values) else frozen(values, origin_of(y) if values.shape == y.shape else None)


def pointwise_log_density(distribution: Distribution, value: Array) -> jax.Array:
    shape = distribution.shape()
    if isinstance(distribution, Wrapping):
        return minus_infinity_unless(distribution._check(value), distribution.log_prob(value))
    if isinstance(distribution, Fused):
        require_broadcast(value.shape or shape, shape)
        return distribution.log_prob(value)
    terms = _checked_log_prob(distribution, value, in_support=False)[1]
    in_support = mask_of(distribution) is not None or closed(distribution.support)(jnp.asarray(value, float))
    return minus_infinity_unless(in_support & arguments_valid(distribution), terms)


def log_densities_or_nan(distribution: Distribution, value: Array) -> jax.Array:
    """For a sum over cases. There minus infinity only rules a case out, so an argument that has strayed gives NaN."""
    if any(isinstance(part, Fused | Wrapping) for part in parts(distribution)):  # these have hidden any NaN
        numbers = [~jnp.isnan(one).any() for one in glms_and_arrays(distribution)[1] if not is_constant(one)]
        return nan_unless(reduce(and_, numbers, in_range(distribution)), pointwise_log_density(distribution, value))
    terms, support = _checked_log_prob(distribution, value, in_support=False)[1], closed(distribution.support)
    if mask_of(distribution) is None and not all(map(is_constant, [value, *jax.tree.leaves(support)])):
        terms = jnp.where(support(jnp.asarray(value, float)), terms, -jnp.inf)
    for _, argument, constraint in _arguments(distribution):
        if _may_stray(argument, constraint):
            valid = closed(constraint)(jax.lax.stop_gradient(jnp.asarray(argument, float)))
            terms = nan_unless(valid if pairs_up(terms.shape, valid.shape) else valid.all(), terms)  # saves a pass
    return terms


def nan_unless(valid: Flag, log_density: jax.Array) -> jax.Array:
    return log_density if valid is True else log_density + jnp.where(valid, 0.0, jnp.nan)


def _checked_log_prob(distribution: Distribution, value: Array, in_support: bool) -> tuple[Flag, jax.Array]:
    valid = arguments_valid(distribution)
    if not in_support:
        support = closed(distribution.support)
        require_outcome_kind(value, distribution)
        masked = [layer for layer in layers(distribution) if isinstance(layer, MaskedDistribution)]
        if any(layer.event_dim and np.ndim(layer._mask) >= np.ndim(value) > 0 for layer in masked):
            raise DataError(
                "its mask has a flag for each entry, but a vector is observed whole. Give one flag for each row, "
                "such as ~np.isnan(y).any(axis=-1)."
            )
        require_broadcast(np.shape(value), distribution.shape())
        if masked and not np.ndim(value):
            return valid, distribution.log_prob(jnp.asarray(value))
        for layer in masked:  # what is masked out may be anything, NaN included
            keep = array_module(layer._mask).reshape(layer._mask, np.shape(layer._mask) + (1,) * layer.event_dim)
            value = filled(value, keep, support)
        require_valid("y", value, support, "Classes start at 0." if has_classes(distribution) else "")
        valid &= satisfies(value, support)
        if is_constant(value):  # NumPyro wants integers for classes, and floats under a derivative
            value = np.asarray(value, int if support.is_discrete else float)
    return valid, distribution.log_prob(value)


def pairs_up(given: tuple[int, ...], expected: tuple[int, ...]) -> bool:
    """Whether a distribution's shape broadcasts to that of the data without enlarging it."""
    return len(expected) <= len(given) and all(e in (1, g) for e, g in zip(expected[::-1], given[::-1], strict=False))


def require_broadcast(given: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if not pairs_up(given, expected):
        raise DataError(
            f"y has shape {given}, but its distribution has shape {expected}, so they do not pair up one to one. "
            "Give both the same number of rows; if one is a column, flatten it with .ravel()."
        )


def arguments_valid(distribution: Distribution) -> Flag:
    valid: Flag = True
    for name, value, constraint in _arguments(distribution):
        if is_constant(value):
            value = as_array(value)
            require_numeric(name, value)
            if np.isnan(value).any():
                require_finite(name, value)
            require_within(name, value, constraint)
        elif _may_stray(value, constraint):
            valid &= satisfies(value, closed(constraint))
    return valid


def in_range(distribution: Distribution) -> Flag:
    """As `arguments_valid`, with those of any GLM in it."""
    return reduce(and_, [glm._in_range() for glm in glms_and_arrays(distribution)[0]], arguments_valid(distribution))


def glms_and_arrays(distribution: Distribution) -> tuple[list[Regression], list[ArrayLike]]:
    """The GLMs in a distribution, and its other arrays but for censoring flags, which belong to the outcome."""
    glms: list[Regression] = []
    arrays: list[ArrayLike] = []
    for leaf in jax.tree.leaves(distribution, is_leaf=lambda node: isinstance(node, Regression | Censored)):
        if isinstance(leaf, Censored):
            inner = glms_and_arrays(leaf.base_dist)
            glms, arrays = glms + inner[0], arrays + inner[1]
        else:
            (glms if isinstance(leaf, Regression) else arrays).append(leaf)
    return glms, arrays


def _may_stray(value: ArrayLike, constraint: constraints.Constraint) -> bool:
    """A bad matrix needs no check of its own: its factorisation gives NaN."""
    if is_constant(value) or constraint is constraints.real or constraint.is_discrete:
        return False
    return constraint.event_dim == 0 or constraint in (constraints.simplex, constraints.ordered_vector)


def _arguments(distribution: Distribution) -> Iterator[tuple[str, Array, constraints.Constraint]]:
    for part in parts(distribution):
        checks_its_own = isinstance(part, Fused) and not isinstance(part, Wrapping)
        for name, constraint in {} if checks_its_own else part.arg_constraints.items():
            if vars(part).get(name) is not None and not constraints.is_dependent(constraint):
                yield f"{type(part).__name__}'s {name}", vars(part)[name], constraint
                if is_shape(name, constraint):
                    yield f"{type(part).__name__}'s {name}", vars(part)[name], SHAPE


def require_no_kernel_wanted(distribution: Distribution, place: str = "") -> None:
    """For a distribution whose log density is summed row by row, in JAX."""
    for part in parts(distribution):
        if isinstance(part, Fused) and (backend := getattr(part, "backend", None)) not in (None, "auto", "jax"):
            raise BackendError(
                f"backend={backend!r} was asked for, but a {type(part).__name__} inside this "
                f"{place or type(distribution).__name__} has no kernel. Use backend='auto' or 'jax'."
            )


_signature = lru_cache(maxsize=256)(signature)


def _construct_in_model(cls: type, args: tuple[object, ...], options: dict[str, object]) -> Distribution | None:
    """Inside a model, NumPyro's distributions are corrected, take tables and lists, and leave their checks to us."""
    if not is_inside_model() or issubclass(cls, Fused):
        return None
    cls = CORRECTED.get(cls, cls)
    bound = _signature(cls).bind(*map(_as_argument, args), **{k: _as_argument(v) for k, v in options.items()})
    if cls is MaskedDistribution:
        _require_mask(bound.arguments["mask"])
    if "validate_args" in bound.signature.parameters:
        bound.arguments["validate_args"] = False
    distribution = type.__call__(cls, *bound.args, **bound.kwargs)
    # Only the arguments go unchecked: log_prob must still be minus infinity outside the support.
    distribution._validate_args, distribution._validate_sample = True, partial(_in_support, distribution)
    distribution.log_prob = partial(_log_prob_of_array, distribution.log_prob)
    return distribution


def _require_mask(mask: Array) -> None:
    """NumPyro would read any number but 0 as True."""
    advice = "A mask keeps or drops rows. For weights, write ppl.observe(name, distribution, y, weights=...)."
    if is_constant(mask):
        require_valid("the mask", as_array(mask), constraints.boolean, advice)


def _log_prob_of_array(
    log_prob: Callable[..., jax.Array], value: object, *args: object, **options: object
) -> jax.Array:
    return log_prob(_as_argument(value), *args, **options)


def _in_support(distribution: Distribution, value: Array) -> Flag:
    """Without NumPyro's warning, and without its costly tests of matrices, whose tolerance a parameter may miss."""
    support = closed(distribution.support)
    if support is constraints.real or support.event_dim or mask_of(distribution) is not None:
        return True
    on_host = not is_traced(value, *jax.tree.leaves(support))
    return support((np if on_host else jnp).asarray(value))


def _as_argument(value: object) -> object:
    if isinstance(value, list) and not any(isinstance(v, Distribution) or callable(v) for v in value):
        return as_array(value) if value else value
    is_table = isinstance(value, Table | SparseData) or type(value).__module__.startswith(("pandas", "polars"))
    return as_array(value) if is_table else with_corrections(value)


COERCIONS.append(_construct_in_model)
