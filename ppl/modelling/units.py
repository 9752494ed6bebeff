"""The units that each have their own discrete variable: all the rows together, each row, or each group."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.typing import ArrayLike
from numpyro.distributions import Distribution

from ppl.data.array import is_traced
from ppl.data.checks import where_is
from ppl.data.labels import origin_of
from ppl.data.snapshot import as_array
from ppl.distributions.markov import MarkovChain
from ppl.distributions.validity import nan_unless
from ppl.distributions.weights import weighted, weighted_sum
from ppl.errors import DataError, ModelError
from ppl.messages.wording import row_number

Per: TypeAlias = Literal["row"] | ArrayLike | Sequence[object] | pd.Series | None


class Contribution(NamedTuple):
    """What one statement of a body adds to the log likelihood."""

    log_densities: jax.Array
    weights: ArrayLike | None = None
    counts: ArrayLike = True  # False for an entry that is known to be masked


@dataclass(frozen=True, eq=False)
class Units:
    kind: Literal["all", "row", "group"]
    rows: int | None = None  # if anything says so before the body runs
    codes: np.ndarray | None = None  # each row's group
    labels: tuple[Hashable, ...] | None = None  # of the groups
    is_chain: bool = False

    @staticmethod
    def of(per: Per, distribution: Distribution) -> "Units":
        batch, is_row = distribution.batch_shape, isinstance(per, str) and per == "row"
        if isinstance(distribution, MarkovChain):
            if not (per is None or is_row):
                raise ModelError(
                    "a MarkovChain has a state for each row, so it takes no groups as per. For one series in each "
                    "group, sort the rows by group and time, and give it starts=~group.duplicated()."
                )
            return Units("row", batch[0] if batch else None, is_chain=True)
        if len(batch) > (per is not None) and np.prod(batch) != 1:
            raise DataError(
                f"its distribution has shape {batch}, but "
                + ("there is one variable in all. For more, pass per='row' or each row's group." * (per is None))
                + ("it must be the same for all, or a vector with an entry for each row or group." * (per is not None))
            )
        size = batch[0] if batch and batch[0] != 1 else None
        if per is None or is_row:
            return Units("row", size) if is_row else Units("all")
        codes, labels = _groups(per, size)
        return Units("group", len(codes), codes, labels)

    def has_prior_by_row(self, prior: Distribution) -> bool:
        """Whether groups' prior has an entry for each row. It must then be the same in all the rows of a group."""
        return self.codes is not None and math.prod(prior.batch_shape) not in (1, self.count(self.rows))

    def by_group(self, log_priors: jax.Array) -> jax.Array:
        assert self.codes is not None
        own = log_priors[:, first_rows(self.codes)]
        is_same = jnp.isclose(*jax.lax.stop_gradient((own[:, self.codes], log_priors)), 1e-12, 1e-12, True).all(0)
        if not is_traced(is_same) and not is_same.all():
            row = int(is_same.argmin())
            raise DataError(
                f"its distribution differs between rows of one group, first at row {row_number(row)}. A group has one "
                "variable, so its prior can depend only on what is the same in all its rows."
            )
        return nan_unless(is_same.all(), own)

    def count(self, rows: int | None) -> int:
        return len(self.labels) if self.labels is not None else 1 if self.kind == "all" or rows is None else rows

    def of_rows(self, rows: int) -> np.ndarray:
        return self.codes if self.codes is not None else np.arange(rows) * (self.kind == "row")

    def totals(self, terms: Sequence[Contribution], rows: int | None) -> jax.Array:
        """Each unit's log likelihood. Where a row has its own variable, its weight waits until that is summed out."""
        total = jnp.zeros(rows if self.kind != "all" and rows is not None else 1)
        for values, weights, _ in terms:
            if self.kind == "row" and weights is not None:
                weights = np.asarray(weights) != 0
            if self.kind == "all" or rows is None:
                total += weighted_sum(values, weights)
            else:
                total += weighted(values, weights).sum(tuple(range(1, values.ndim)))
        return total if self.codes is None else jnp.zeros(self.count(rows)).at[self.codes].add(total)

    def frequencies(self, terms: Sequence[Contribution], rows: int | None) -> np.ndarray | None:
        """Of the rows that have their own variables. A weight stands for copies of the row, each with its own."""
        if self.kind != "row" or all(term.weights is None for term in terms):
            return None
        if is_traced(*(term.weights for term in terms)):
            raise ModelError(
                "each row has its own variable, so the weights in its body must be data. "
                "To leave a row out for some values, use .mask(z == 1)."
            )
        each = [_by_row(term, 1.0 if term.weights is None else term.weights, rows) for term in terms]
        most = (weights := np.hstack(each)).max(1, initial=0)
        if np.any((weights != 0) & (weights != (1 if self.is_chain else most[:, None]))):
            raise DataError(
                "the rows of a chain cannot be repeated, so their weights must be 0 or 1."
                if self.is_chain
                else "a row's weight counts copies of the row, so all that is observed of it needs the same weight."
            )
        return None if self.is_chain else most

    def observed(self, terms: Sequence[Contribution], rows: int | None) -> np.ndarray:
        """For each row, whether anything is observed of it."""
        return np.hstack([_by_row(term, term.counts, None if self.kind == "all" else rows) for term in terms]).any(1)


def first_rows(codes: np.ndarray, count: int = 0) -> np.ndarray:
    """Of each code, or row 0 for one that has none."""
    firsts = np.zeros(max(count, codes.max(initial=-1) + 1), int)
    present, rows = np.unique(codes, return_index=True)
    firsts[present] = rows
    return firsts


def _by_row(term: Contribution, entries: ArrayLike, rows: int | None) -> np.ndarray:
    return np.broadcast_to(np.asarray(entries), term.log_densities.shape).reshape(rows or 1, -1)


def _groups(per: Per, size: int | None) -> tuple[np.ndarray, tuple[Hashable, ...]]:
    """`size` is the number of entries that the distribution has for them, if it has several."""
    if isinstance(per, str) or is_traced(given := as_array(per)) or given.ndim != 1:
        found = repr(per) if isinstance(per, str) else "not a column of data"
        raise ModelError(f"per is {found}. It must be None, 'row', or each row's group, such as data['site'].")
    groups = origin.pandas if (origin := origin_of(given)) else pd.Series(np.asarray(given))
    for row in np.flatnonzero(groups.isna())[:1]:
        raise DataError(f"per is missing{where_is(given, (row,))}. Drop such rows, or give them a group.")
    if groups.dtype.kind in "if":
        for row in np.flatnonzero(groups == -1)[:1]:
            raise DataError(
                f"per is -1{where_is(given, (row,))}, which is pandas' code for a missing label. Drop such rows; or "
                "if it is a label, pass .astype('category')."
            )
    is_coded = groups.dtype.kind in "iuf" and size is not None and groups.isin(range(size)).all()
    if size and is_coded and size != len(groups):
        return groups.to_numpy(int), tuple(range(size))
    levels = pd.Categorical(groups)
    if size == len(groups) != len(levels.categories):  # an entry for each row
        levels = levels.remove_unused_categories()
    elif size and size != len(levels.categories):
        raise DataError(
            f"per has {len(groups)} rows in {len(levels.categories)} groups, but its distribution has {size} entries. "
            "Give it one for each row, or one for each group."
        )
    elif size == len(groups) and not pd.Index(levels.codes).is_monotonic_increasing:
        raise DataError(
            "its distribution has as many entries as there are rows and as there are groups, which are in another "
            "order, so it could mean either. Sort the rows by their group."
        )
    elif size and groups.dtype != "category" and not pd.Index(pd.unique(levels.codes)).is_monotonic_increasing:
        raise DataError(
            "its distribution has an entry for each group, which could be in their sorted order or in the order of "
            "the rows. Give it an entry for each row, or make per a Categorical with its categories in that order."
        )
    return levels.codes.astype(int), tuple(levels.categories.tolist())
