"""A GLM's data as they are stored: the terms of its linear predictor, over its distinct rows.

x @ beta and the group effects become `dense @ beta + (sparse and coded) @ effects`. The two vectors on the right are
short, and JAX computes them from the model's parameters, so it also carries the gradient back.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from ppl.design.coded import Coded
from ppl.design.columns import Storage, as_floats, floats_of, storage_for
from ppl.design.dense import Dense
from ppl.design.merging import distinct_rows
from ppl.design.resident import Resident
from ppl.design.sparse import Sparse
from ppl.messages.wording import counted, in_bytes

WEIGHT, OFFSET = "row weight", "row offset"  # no argument of a family can have such a name


class Effect(NamedTuple):
    """The data of `multiplier * table[codes]`."""

    codes: Resident
    multiplier: Resident | None
    levels: int


class DesignKey(NamedTuple):
    """What a design is made from, besides x. Equal data have the same `Resident`, so this is its key too."""

    rows: int
    columns: int
    effects: tuple[Effect, ...]
    constants: tuple[tuple[str, Resident], ...]  # y, weights and whatever else is data with one value per row
    may_merge: bool  # False if something else differs by row, and depends on parameters
    recodes: bool  # whether columns of a dense x may become codes or sparse entries


@dataclass(frozen=True, eq=False)
class Design:
    source: DesignKey
    rows: int
    dense: Dense
    sparse: Sparse
    coded: tuple[Coded, ...]  # those of x, then the effects that have no multiplier
    constants: dict[str, Resident]
    key: Hashable  # equal for designs of the same data
    row_of: np.ndarray | None = None  # where each of the source's rows is stored, if any were merged

    @staticmethod
    def of(x: Resident | None, source: DesignKey) -> "Design":
        if x is None:
            return _build(None, source)
        design = x.recent(source, lambda: _build(x, source))
        # What x keeps must not hold x, or its device copy would outlive the model.
        return design if design.dense.matrix else replace(design, dense=replace(design.dense, matrix=x))

    @property
    def levels(self) -> int:
        """The length of `effects`."""
        return self.sparse.matrix.shape[1] + sum(term.levels for term in self.coded)

    @property
    def code_type(self) -> np.dtype:
        """Of an index into `effects` on a device. coded.cl makes the same choice."""
        return np.dtype(np.uint16 if self.levels <= 1 << 16 else np.uint32)

    def tables(self, beta: jax.Array, of_effects: list[jax.Array]) -> list[jax.Array]:
        """The parts of `effects`, from an array for each of the source's effects."""
        pairs = list(zip(self.source.effects, of_effects, strict=True))
        parts = [self.sparse.coefficients(beta), *(table for effect, table in pairs if effect.multiplier)]
        parts += [term.table(beta) for term in self.coded if term.patterns is not None]
        return parts + [table for effect, table in pairs if not effect.multiplier]

    def product(self, x: jax.Array, beta: jax.Array, tables: list[jax.Array]) -> jax.Array:
        """The linear predictor in JAX. `x` is needed only if it depends on parameters."""
        total = jnp.matmul(self.dense.matrix.values if self.dense.matrix else x, beta)
        if tables:
            end = 1 + len(self.sparse.effects)
            total += self.sparse.product(tables[0], tables[1:end])
            total += sum(term.product(table) for term, table in zip(self.coded, tables[end:], strict=True))
        return total

    def describe(self, per_row: list[str]) -> str:
        """`per_row` names the arguments that must be computed for every row at every gradient."""
        coded = [term for term in self.coded if term.patterns is not None]
        in_codes = sum(len(term.columns) for term in coded)
        in_sparse = self.source.columns if self.sparse.columns is None else len(self.sparse.columns)
        terms = [counted(self.dense.count, "dense column")] * bool(self.dense.count)
        terms += [f"{counted(in_codes, 'column')} in {counted(len(coded), 'code')}"] * bool(coded)
        terms += [counted(in_sparse, "sparse column")] * bool(in_sparse)
        for effect in self.source.effects:
            terms.append(f"an effect of {effect.levels:,} levels" + " times data" * bool(effect.multiplier))
        terms += [name for name in (OFFSET, WEIGHT) if name in dict(self.source.constants)]
        code_bytes = self.code_type.itemsize
        size = self.rows * (8 * (self.dense.count + len(self.constants) + len(per_row)) + code_bytes * len(self.coded))
        size += (8 + code_bytes) * self.sparse.matrix.nnz + 8 * self.rows * bool(self.sparse.matrix.nnz)
        return (
            f"{self.source.rows:,} rows, stored as {self.rows:,}; fused: {', '.join(terms) or 'no terms'}; "
            + f"not fused: {', '.join(per_row)}; " * bool(per_row)
            + f"a gradient reads {in_bytes(size)}"
        )


def _build(x: Resident | None, source: DesignKey) -> Design:
    """A design that keeps x as it is comes back with no dense matrix."""
    is_dense = x is not None and not scipy.sparse.issparse(x.values)
    constants, kept, kinds = dict(source.constants), None, None
    if x and is_dense and source.may_merge:
        keys = [x, *(part for effect in source.effects for part in effect[:2] if part)]
        keys += [resident for name, resident in source.constants if name != WEIGHT]
        if merged := distinct_rows([key.values for key in keys]):
            kept, kinds = merged
            weights = np.bincount(kinds, constants[WEIGHT].values if WEIGHT in constants else None, len(kept))
            constants = {name: Resident.of(resident.values[kept]) for name, resident in constants.items()}
            constants[WEIGHT] = Resident.of(weights)
    rows = source.rows if kept is None else len(kept)

    def taken(resident: Resident) -> np.ndarray:
        return resident.values if kept is None else resident.values[kept]

    dense, storage = _stored(x, kept, rows, source)
    coded, valued = list(storage.coded), []
    for effect in source.effects:
        codes = taken(effect.codes).astype(np.int32)
        if effect.multiplier:
            valued.append((codes, taken(effect.multiplier), effect.levels))
        else:
            coded.append(Coded(codes, effect.levels))
    sparse = Sparse.of(storage.entries, storage.sparse if is_dense or not x else None, valued)
    return Design(source, rows, dense, sparse, tuple(coded), constants, (x and x.serial, source), kinds)


def _stored(x: Resident | None, kept: np.ndarray | None, rows: int, source: DesignKey) -> tuple[Dense, Storage]:
    none, columns = np.zeros(0, int), source.columns
    storage = Storage(np.arange(columns), [], none, scipy.sparse.csr_array((rows, 0)))
    if x is None:
        return Dense(None, columns), storage
    if scipy.sparse.issparse(x.values):
        return Dense(Resident.of(np.zeros((rows, 0))), 0, none), Storage(none, [], np.arange(columns), x.values)
    find = partial(storage_for, x.values, kept)
    found = source.recodes and (x.derived("storage", find) if kept is None else find())
    if found:
        return Dense(Resident.of(floats_of(x.values, kept, found.dense)), len(found.dense), found.dense), found
    return Dense(as_floats(x) if kept is None else Resident.of(floats_of(x.values, kept)), columns), storage
