"""Code a term's variables as columns: by contrasts where earlier terms span the rest, and otherwise in full."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse
from jax.typing import ArrayLike
from scipy.sparse import csr_array

from ppl.errors import DataError
from ppl.formulas.transforms import Levels, is_boolean, not_times

Matrix: TypeAlias = np.ndarray | csr_array
Rows: TypeAlias = np.ndarray | slice
Coding = dict[str, bool]  # of one block of a term's columns: its variables, and whether each has contrasts


class CodedVariable(NamedTuple):
    """Its values in some data."""

    columns: Callable[[bool, Rows], Matrix]  # with contrasts or without, in some rows
    labels: list[str] | None  # None for a single number
    contrast_labels: list[str] | None = None  # if its columns sum to 1
    is_flag: bool = False
    codes: np.ndarray | None = None  # of a factor's levels, in each row
    coding: Callable[[], csr_array] | None = None  # and its contrasts, with a row for each level

    def width(self, has_contrasts: bool = False) -> int:
        return len((self.contrast_labels if has_contrasts else self.labels) or [""])


def factor(levels: Levels) -> CodedVariable:
    def columns(has_contrasts: bool, rows: Rows) -> csr_array:
        if not has_contrasts:
            return scipy.sparse.eye_array(len(levels.names), format="csr")[levels.codes[rows]]
        return coding()[levels.codes[rows]]

    @cache
    def coding() -> csr_array:
        matrix = csr_array(levels.contrasts.get_coding_matrix(levels.names, sparse=True), dtype=float)
        if matrix.shape[0] != len(levels.names):
            raise DataError(f"has {len(levels.names)} levels, but contrasts for {matrix.shape[0]}.")
        return matrix

    contrasted = levels.contrasts.get_coding_column_names(levels.names)
    labels = [f"{name}" for name in levels.names], [f"{name}" for name in contrasted]
    return CodedVariable(columns, *labels, codes=levels.codes, coding=coding)


def flag(values: ArrayLike | pd.Series) -> CodedVariable:
    """A factor that has both levels, whichever the rows hold."""
    codes = np.asarray(values, np.int8)

    def columns(has_contrasts: bool, rows: Rows) -> np.ndarray:
        return np.eye(2)[:, int(has_contrasts) :][codes[rows]]

    return CodedVariable(columns, ["False", "True"], ["True"], True, codes, lambda: csr_array([[0.0], [1.0]]))


def numbers(values: Any, remedy: str) -> CodedVariable:
    """One column, or the several of a transformation."""
    about = getattr(values, "__formulaic_metadata__", None)
    values, names = getattr(values, "__wrapped__", values), about and about.column_names
    if isinstance(values, dict):
        values, names = np.column_stack(list(values.values())), list(values)
    if isinstance(values, Levels) or not (is_boolean(values) or not_times(values).dtype.kind in "iuf"):
        raise DataError(f"gives labels, not numbers. {remedy}, or convert its column with pd.to_numeric.")
    matrix = np.asarray(values, float).reshape(len(values), -1)
    labels = list(map(str, names or range(matrix.shape[1]))) if values.ndim > 1 else None
    contrasted = labels[1:] if labels and about and about.spans_intercept else None
    return CodedVariable(lambda skips, rows: matrix[rows, int(skips) :], labels, contrasted)


def codings(term: Mapping[str, CodedVariable], spanned: set[frozenset[str]]) -> list[Coding]:
    """What a term adds to those before it, which have `spanned` the products of some variables' contrasts.

    A term spans that product for each subset of its factors. Two that differ by one factor join, to code it in full.
    """
    choices = [[(name,), ()] if variable.contrast_labels else [(name,)] for name, variable in term.items()]
    subsets = [names for choice in product(*choices) if frozenset(names := sum(choice, ())) not in spanned]
    spanned.update(map(frozenset, subsets))
    found: dict[frozenset[tuple[str, bool]], tuple[int, Coding]] = {}
    for place, names in enumerate(sorted(subsets, key=len)):
        coding = {name: bool(term[name].contrast_labels) for name in names}
        while joinable := [
            (found[rest][0], name, rest)
            for name in names
            if coding[name] and (rest := frozenset(coding.items() - {(name, True)})) in found
        ]:
            _, name, rest = min(joinable)
            coding[name] = False
            del found[rest]
        found[frozenset(coding.items())] = place, coding
    return [coding for _, coding in found.values()]


class Crossing(NamedTuple):
    """A variable's part in a block of columns."""

    width: int
    levels: int  # 0 for numbers
    contrasts: csr_array | None  # if a factor has them here


def crossings_of(term: Mapping[str, CodedVariable], blocks: Sequence[Coding]) -> list[dict[str, Crossing]]:
    def crossing(variable: CodedVariable, has_contrasts: bool) -> Crossing:
        contrasts = variable.coding() if has_contrasts and variable.coding else None
        return Crossing(variable.width(has_contrasts), variable.width() * bool(variable.coding), contrasts)

    return [{name: crossing(term[name], has_contrasts) for name, has_contrasts in block.items()} for block in blocks]


def labels_of(term: Mapping[str, CodedVariable], blocks: Sequence[Coding]) -> list[str] | None:
    """Such as "north:2". None for a term that is a single number, as a boolean is against its baseline."""
    silent = {n for n, v in term.items() if not v.labels or (v.is_flag and all(block.get(n) for block in blocks))}
    if len(blocks) == 1 and len(silent) == len(term):
        return None
    labels = []
    for block in blocks:
        parts = [(term[n].contrast_labels if block[n] else term[n].labels) or [] for n in block if n not in silent]
        labels += [":".join(reversed(combination)) for combination in product(*reversed(parts))]
    return labels


def matrix_of(term: Mapping[str, CodedVariable], blocks: Sequence[Coding], rows: Rows, is_sparse: bool) -> Matrix:
    parts = [[term[name].columns(has_contrasts, rows) for name, has_contrasts in block.items()] for block in blocks]
    if is_sparse:
        return side_by_side([reduce(_sparse_products, map(csr_array, part)) for part in parts])
    return np.hstack([reduce(dense_products, part) for part in parts])


def side_by_side(matrices: Sequence[csr_array]) -> csr_array:
    return scipy.sparse.hstack(matrices, "csr") if len(matrices) > 1 else matrices[0]


def dense_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Of each pair of columns. As in R, the left one changes fastest."""
    return (right[:, :, None] * left[:, None, :]).reshape(len(left), -1)


def _sparse_products(left: csr_array, right: csr_array) -> csr_array:
    rows, width = left.shape
    picked = left[np.repeat(np.arange(rows), np.diff(right.indptr))]  # a row for each entry on the right
    counts = np.diff(picked.indptr)
    entries = picked.data * right.data.repeat(counts)
    columns = picked.indices + width * right.indices.repeat(counts)
    return csr_array((entries, columns, picked.indptr[right.indptr]), (rows, width * right.shape[1]))
