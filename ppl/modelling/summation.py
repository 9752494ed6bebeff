"""One call of `sum_out`: run its body for all the values of a discrete variable at once, and sum over them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import Distribution

from ppl.contexts.base import Context
from ppl.contexts.site import Site
from ppl.data.array import in_label_order, is_traced
from ppl.distributions import validity
from ppl.distributions.bounds import limits
from ppl.distributions.markov import MarkovChain
from ppl.distributions.protocols import TiedRows
from ppl.distributions.special import LOG_ZERO, log_sum_exp, unfloored
from ppl.distributions.weights import weighted_sum
from ppl.errors import DataError, ModelError
from ppl.modelling.units import Contribution, Per, Units, first_rows
from ppl.tracing.batches import require_room
from ppl.tracing.constants import is_known
from ppl.tracing.explaining import NEEDS_A_VALUE, line_of
from ppl.tracing.selections import with_late_selections

MOST_VALUES = 100_000
_FEW_VALUES = 8  # for which rearranging the body saves nothing
_COPIES = 8  # of the array of rows by values, that a gradient may hold

Found = TypeVar("Found")


class Summation(Context):
    """While the body runs, it collects the statements' rows. Its arrays are of (values, units)."""

    def __init__(self, site: Site, body: Callable[[jax.Array], object], per: Per) -> None:
        try:
            signature(body).bind(0)
        except TypeError:
            raise ModelError("its body must be a function of one value, as in lambda z: ppl.observe(...).") from None
        self.site, self.body, self.values = site, body, values_of(site.distribution)
        self.units = Units.of(per, site.distribution)
        self._chain = site.distribution if isinstance(site.distribution, MarkovChain) and site.kind != "fixed" else None
        self.begin()

    @property
    def watches_sites(self) -> bool:
        return False

    def begin(self) -> None:
        self.rows, self.terms = self.units.rows, list[Contribution]()
        self.names: list[str] = []  # of the sites in the body
        self.inner: dict[str, Summation] = {}  # at any depth
        self._rows_of: dict[str, tuple[int, ...]] = {}
        self._entries = 0  # of rows by values, in this sum and those inside it

    # What the evaluation asks of it for each statement in the body.

    def admitted(self, site: Site) -> Site:
        name = self.site.name
        if site.kind == "assume":
            raise ModelError(
                f"it is a parameter in the body of sum_out({name!r}). Assume it before the call, with an entry for "
                "each value if need be, and index it in the body, as in mu[z]."
            )
        if site.kind == "deterministic":
            raise ModelError(
                f"it is in the body of sum_out({name!r}), which runs for every value. Compute it from the fit's "
                f"draws of {name!r}, or state it outside the body."
            )
        if isinstance(site.distribution, TiedRows):
            raise ModelError(f"its rows are correlated, so sum_out({name!r}) cannot take them one by one.")
        if site.kind == "observe" and site.value is None and self.units.rows and not site.distribution.batch_shape:
            site = replace(site, distribution=site.distribution.expand((self.units.rows,)))
        return replace(site, summed_over=name)

    def collected(self, site: Site) -> Site:
        """An observation or a factor, whose log densities are kept here."""
        if site.kind == "factor":
            self.terms.append(Contribution(jnp.asarray(site.value, float)))
            return site
        distribution, weights = site.distribution, site.weights
        validity.require_no_kernel_wanted(distribution, "sum_out")
        valid = validity.weights_valid(weights, distribution, site.value)
        log_densities = validity.log_densities_or_nan(distribution, site.value)
        flags = [np.asarray(one) != 0 for one in (validity.mask_of(distribution), weights) if is_known(one)]
        counts = math.prod(one for one in flags if validity.pairs_up(log_densities.shape, one.shape)) != 0
        self.terms.append(Contribution(validity.nan_unless(valid, log_densities), weights, counts))
        return site

    def after(self, site: Site) -> None:
        self.names.append(site.name)
        if site.kind in ("observe", "factor"):
            event = site.distribution.event_dim if site.distribution else 0
            shape = np.shape(site.value) if site.value is not None else site.distribution.shape()
            self._rows_of[site.name] = shape[: len(shape) - event]

    def enclose(self, inner: "Summation", log_joints: jax.Array | None) -> None:
        if log_joints is not None and inner.terms:
            self.terms.append(inner._as_term(log_joints))
        self.inner |= {inner.site.name: inner} | inner.inner
        self.names += inner.names
        self._entries += inner._entries
        self._rows_of[inner.site.name] = () if inner.units.kind == "all" or inner.rows is None else (inner.rows,)

    # Running the body.

    def over(self, values: ArrayLike, read: Callable[[], Found]) -> tuple[jax.Array, Found]:
        """The units' log likelihoods, and what `read` gives after the body, with a first axis for the values."""

        def at(value: jax.Array) -> tuple[jax.Array, Found]:
            self.run(value)
            with self.site._blamed():
                self._settle_rows(np.size(values))
                self.frequencies = self.units.frequencies(self.terms, self.rows)
            return self.units.totals(self.terms, self.rows), read()

        is_many = np.size(values) > _FEW_VALUES and not is_traced(values)
        return jax.vmap(partial(with_late_selections, at) if is_many else at)(jnp.asarray(values))

    def run(self, value: jax.Array) -> None:
        self.begin()
        try:
            with self:
                self.body(value)
        except (*NEEDS_A_VALUE, jax.errors.TracerArrayConversionError) as error:
            raise ModelError(
                f"The body of sum_out({self.site.name!r}) runs once for all the values, so Python and NumPy cannot "
                f"read the variable or a parameter there:\n  {line_of(error)}\nUse jax.numpy: jnp.where(z == 1, a, b) "
                "for a branch, and jnp.array([a, b])[z] for a choice."
            ) from error

    def _settle_rows(self, values: int) -> None:
        if not self._rows_of:
            raise ModelError(
                "its body observes nothing. Call ppl.observe in it, with a distribution that uses the value."
            )
        advice = f"sum_out({self.site.name!r}) holds each row for each of {values:,} values. Narrow their range."
        self._entries = values * (self._entries + sum(map(math.prod, self._rows_of.values())))
        require_room(_COPIES * self._entries, advice)
        if self.units.kind == "all":
            return
        known = [shape[0] for shape in self._rows_of.values() if shape]
        self.rows = rows = next(iter(known), None) if self.rows is None else self.rows
        if rows == 0:
            raise DataError("its body has no rows. Pass at least one.")
        for name, shape in self._rows_of.items():
            if rows is not None and shape[:1] != (rows,):
                source = "per has" if self.units.kind == "group" else "the variable has an entry for each of"
                raise DataError(
                    f"{source} {rows} rows, but {name!r} in its body has {shape[0] if shape else 'no rows'}. "
                    "All that the body observes needs those rows along its first axis. Observe the rest outside it."
                )
        for name, inner in self.inner.items() if rows else ():
            units, blocks = self.units.of_rows(rows or 1), inner.blocks
            if np.any(units != units[first_rows(blocks)[blocks]]):
                raise ModelError(
                    f"{name!r} in its body ties together rows that have different variables here. "
                    "Sum out the variable that more rows share on the outside."
                )

    # The sum.

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.units.kind == "all" or self.rows is None else (self.units.count(self.rows),)

    @property
    def blocks(self) -> np.ndarray:
        """For each row, which of the independent parts of the likelihood it is in: a unit, or a chain's series."""
        return self._chain._series(self.rows or 1) if self._chain else self.units.of_rows(self.rows or 1)

    def log_priors(self) -> jax.Array:
        """Of each value. A chain's are in its passes."""
        distribution, given = self.site.distribution, self._given()
        if self.site.kind == "fixed":
            return given
        if self._chain:
            return validity.nan_unless(validity.in_range(distribution), given)
        spread = jnp.broadcast_to(self.values[:, None], (len(self.values), math.prod(distribution.batch_shape)))
        each = jax.vmap(lambda z: validity.log_densities_or_nan(distribution, z.reshape(distribution.batch_shape)))
        own = each(spread).reshape(spread.shape)
        with self.site._blamed():
            return (self.units.by_group(own) if self.units.has_prior_by_row(distribution) else own) + given

    def _given(self) -> jax.Array:
        """0, or minus infinity for all but the values that `fix` or `condition` gave."""
        if self.site.kind == "summed":
            return jnp.zeros((len(self.values), 1))
        given = np.asarray(in_label_order(self.site.value, self.units.labels))
        with self.site._blamed():
            if given.shape not in ((), self.shape) or not np.isin(given, self.values).all():
                raise DataError(
                    f"it has shape {self.shape} and values from {self.values[0]} to {self.values[-1]}, "
                    f"but was given {np.array2string(given, threshold=6)}, of shape {given.shape}."
                )
        return jnp.asarray(np.where(self.values[:, None] == given, 0.0, -np.inf))

    def log_marginals(self, log_joints: jax.Array) -> jax.Array:
        """Of each block, before any frequencies."""
        return unfloored(self._chain._log_marginals(_floored(log_joints))) if self._chain else log_sum_exp(log_joints)

    def total(self, log_joints: jax.Array) -> jax.Array:
        return weighted_sum(self.log_marginals(log_joints), self.frequencies)

    def is_possible(self, log_joints: jax.Array) -> np.ndarray:
        """For each unit, whether the data allow any value."""
        return np.isfinite(np.asarray(self.log_marginals(log_joints)))[self.blocks if self._chain else ...]

    def _as_term(self, log_joints: jax.Array) -> Contribution:
        """For an outer sum. A block's log marginal stands in its first row."""
        log_marginals = self.log_marginals(log_joints)
        if not self.shape:
            return Contribution(log_marginals[0], None if self.frequencies is None else self.frequencies[0])
        blocks, observed = self.blocks, self.units.observed(self.terms, self.rows)
        is_first = first_rows(blocks)[blocks] == np.arange(len(blocks))
        weights = self.frequencies if self.units.kind == "row" else None
        return Contribution(jnp.where(is_first, log_marginals[blocks], 0.0), weights, observed)

    def weights(self, log_joints: jax.Array, uniforms: jax.Array | None = None) -> jax.Array:
        """The probability of each value; or given a uniform number for each unit, 1 for a draw and 0 for the others."""
        count = self.units.count(self.rows)
        floored = jnp.broadcast_to(_floored(log_joints), (len(log_joints), count))
        choose, uniforms = (_kept, jnp.zeros(count)) if uniforms is None else (drawn, jnp.ravel(uniforms))
        if self._chain:
            return self._chain._weights(floored, choose, uniforms)
        return choose(jax.nn.softmax(floored, axis=0), uniforms)

    def averaged(self, by_value: Mapping[str, jax.Array], weights: jax.Array) -> dict[str, jax.Array]:
        """Arrays by site, each with an axis for the values and then one for the rows, or an inner variable's units."""

        def average(name: str, array: jax.Array) -> jax.Array:
            own = weights
            if self.shape:
                inner, units = self.inner.get(name), self.units.of_rows(self.rows or 1)
                own = weights[:, units[first_rows(inner.units.of_rows(len(units)), inner.shape[0])] if inner else units]
            own = own.reshape(own.shape[: array.ndim] + (1,) * (array.ndim - 2))
            return jnp.where(own > 0, own * array, 0).sum(0).astype(array.dtype)

        return {name: average(name, array) for name, array in by_value.items()}


def values_of(distribution: Distribution) -> np.ndarray:
    """Of all its entries together."""
    support, kind = distribution.support, type(distribution).__name__
    if not support.is_discrete or distribution.event_shape:
        advice = (
            "Nest a call for each of its entries." if support.is_discrete else "Make it a parameter, with ppl.assume."
        )
        raise ModelError(f"sum_out takes a distribution of single whole numbers, which {kind} is not. {advice}")
    low, high = limits(support)
    if is_traced(low, high):
        raise ModelError(
            "the range of its values depends on a parameter or on another variable. Give it a fixed range, with "
            "dist.Categorical, and probability 0 where a value cannot occur."
        )
    if not (np.isfinite(low).all() and np.isfinite(high).all()):
        raise ModelError(
            f"{kind} has infinitely many values. End it where the rest have no weight, "
            "as in dist.TruncatedDistribution(dist.Poisson(rate), high=100)."
        )
    low, high = math.ceil(np.min(np.asarray(low))), math.floor(np.max(np.asarray(high)))
    if not 0 < (count := high - low + 1) <= MOST_VALUES:
        raise ModelError(
            f"it has {max(count, 0):,} values, and sum_out takes from 1 to {MOST_VALUES:,}. Change its range."
        )
    return np.arange(low, high + 1)


def drawn(probabilities: jax.Array, uniforms: jax.Array) -> jax.Array:
    """By inversion along the first axis."""
    cumulative = jnp.cumsum(probabilities, axis=0)
    chosen = jnp.argmax((cumulative > uniforms * cumulative[-1]) & (probabilities > 0), axis=0)
    return jax.nn.one_hot(chosen, len(probabilities), dtype=float, axis=0)


def _kept(probabilities: jax.Array, _: jax.Array) -> jax.Array:
    return probabilities


def _floored(log_joints: jax.Array) -> jax.Array:
    return jnp.maximum(log_joints, LOG_ZERO)
