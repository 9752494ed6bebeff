"""The matrices that a formula names: areas' neighbours, and known covariances."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.linalg import lapack

from ppl.data.categories import places_among, plainly
from ppl.data.snapshot import without_index
from ppl.errors import DataError, ModelError, OptionError
from ppl.messages.wording import listing, suggest

MOST_RELATED = 10_000  # levels of a covariance, which is inverted as a dense matrix
_ASYMMETRY = 1e-8  # beside the largest entry
_SINGULAR = 1e-10  # the share of a level's variance that those before it leave
_FORMS = "a pandas frame with the same labels as its index and its columns, or (a sparse matrix, its labels)"


class LabelledMatrix(NamedTuple):
    matrix: sp.csr_array
    labels: list[Hashable]


class Matrices:
    def __init__(self, given: Mapping[str, object] | None) -> None:
        if not isinstance(given, Mapping | None):
            raise OptionError("matrices must be a dict by the names that the formula uses, such as {'W': neighbours}.")
        self._given, self._used = given or {}, set[str]()

    def require_all_used(self) -> None:
        for name in (name for name in self._given if name not in self._used):
            raise OptionError(f"matrices has {name!r}, which no icar(), bym2() or gr() in the formula names.")

    def _named(self, name: str, term: str) -> object:
        if name not in self._given:
            raise ModelError(f"{term} needs matrices={{{name!r}: ...}}.{suggest(name, map(str, self._given))}")
        self._used.add(name)
        return self._given[name]

    def neighbours(self, name: str, term: str) -> LabelledMatrix:
        given = self._named(name, term)
        pairs = _pairs(given)
        matrix, labels = _of_pairs(name, pairs) if pairs is not None else _square(name, given, ", or a list of pairs")
        for row, column in np.transpose((matrix < 0).nonzero())[:1]:
            raise DataError(f"{name} must have no negative entry, but has one for {_two(labels, row, column)}.")
        matrix = matrix - sp.diags_array(matrix.diagonal())  # an area's link to itself changes no difference
        matrix.eliminate_zeros()
        if not matrix.nnz:
            raise DataError(f"In {name}, no two areas are neighbours.")
        return LabelledMatrix(sp.csr_array(matrix), labels)

    def covariance_factor(self, name: str, term: str) -> tuple[np.ndarray, list[Hashable]]:
        given = self._named(name, term)
        if (count := getattr(given[0] if isinstance(given, tuple) else given, "shape", [0])[0]) > MOST_RELATED:
            raise DataError(
                f"{name} has {count:,} levels, but a covariance may have {MOST_RELATED:,}. Keep only the rows and "
                "columns of those in the data."
            )
        matrix, labels = _square(name, given)
        factor, failed = lapack.dpotrf(matrix.toarray(), lower=True)
        left = np.flatnonzero(factor.diagonal() ** 2 <= _SINGULAR * matrix.diagonal())
        if failed or left.size:
            raise DataError(
                f"{name} is not positive definite: it leaves {labels[failed - 1 if failed else left[0]]!r} no variance "
                "of its own, given the levels before it. Look for a duplicate, or add a little to the diagonal."
            )
        return factor, labels


def _pairs(given: object) -> list[Sequence[Hashable]] | None:
    frame = given if isinstance(given, pd.DataFrame) else without_index(given)
    if isinstance(frame, pd.DataFrame):
        is_square = frame.shape[0] == frame.shape[1] and {*map(plainly, frame.index)} == {*map(plainly, frame.columns)}
        return list(frame.itertuples(index=False)) if frame.shape[1] == 2 and not is_square else None
    if isinstance(given, np.ndarray):
        return given.tolist() if given.ndim == 2 and given.shape[1] == 2 != len(given) else None
    is_listed = isinstance(given, list | tuple | set) and all(isinstance(one, list | tuple) for one in given)
    return list(given) if is_listed and all(len(one) == 2 for one in given) else None  # type: ignore[call-overload,attr-defined]


def _of_pairs(name: str, pairs: list[Sequence[Hashable]]) -> LabelledMatrix:
    """A pair may come in either order, or in both."""
    codes, labels = pd.factorize(pd.Series([label for pair in pairs for label in pair]), sort=True)
    if (codes < 0).any():
        raise DataError(f"In {name}, the pair {tuple(pairs[np.argmax(codes < 0) // 2])} lacks a label.")
    links = sp.csr_array((np.ones(len(pairs)), (codes[::2], codes[1::2])), (len(labels),) * 2)
    return LabelledMatrix(sp.csr_array(links + links.T > 0, dtype=float), labels.tolist())


def _square(name: str, given: object, further: str = "") -> LabelledMatrix:
    """With its labels sorted, so that their order changes nothing."""
    if isinstance(given, pd.DataFrame):
        labels, matrix = given.index.tolist(), given
    elif isinstance(given, tuple | list) and len(given) == 2 and len(np.shape(given[0])) == 2:
        labels, matrix = pd.Index(list(given[1])).tolist(), given[0]
    else:
        raise OptionError(f"matrices[{name!r}] must be {_FORMS}{further}, but is {type(given).__name__}.")
    if np.shape(matrix) != (len(labels),) * 2:
        raise DataError(
            f"{name} must be square, with a label for each row, but has shape {np.shape(matrix)} and {len(labels):,} "
            "labels. If a column holds the labels, make it the index."
        )
    if (index := pd.Index(labels, tupleize_cols=False)).has_duplicates:
        raise DataError(f"{name} has the label {index[index.duplicated()].tolist()[0]!r} more than once.")
    if isinstance(matrix, pd.DataFrame):
        places = np.array(places_among(labels, matrix.columns.tolist()))
        if (places < 0).any():
            raise DataError(
                f"{name} has a row but no column for {listing(map(repr, index[places < 0].tolist()))}. Give its index "
                "and its columns the same labels."
            )
        matrix = matrix.iloc[:, places]
    try:
        matrix = sp.csr_array(matrix if sp.issparse(matrix) else np.asarray(matrix, float), dtype=float)
    except (TypeError, ValueError):
        raise DataError(f"{name} must hold only numbers, with none missing.") from None
    order = np.argsort(pd.factorize(index, sort=True)[0])
    matrix, labels = matrix[order][:, order], index[order].tolist()
    entries = matrix.tocoo()
    for i in np.flatnonzero(~np.isfinite(entries.data))[:1]:
        raise DataError(f"{name} is {entries.data[i]} for {_two(labels, entries.row[i], entries.col[i])}.")
    for row, column in np.transpose((abs(matrix - matrix.T) > _ASYMMETRY * abs(matrix).max()).nonzero())[:1]:
        raise DataError(
            f"{name} is not symmetric: it has {matrix[row, column]:g} for {_two(labels, row, column)}, and "
            f"{matrix[column, row]:g} the other way round." + " Give weights that are not standardised." * bool(further)
        )
    return LabelledMatrix(sp.csr_array((matrix + matrix.T) / 2), labels)


def _two(labels: list[Hashable], row: int, column: int) -> str:
    return f"{labels[row]!r} and {labels[column]!r}"
