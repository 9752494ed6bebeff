"""The right side of one formula, as it applies to any data."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpyro.distributions import constraints

from ppl.errors import DataError, ModelError
from ppl.formulas.basis import Basis, basis_of
from ppl.formulas.columns import DataSource
from ppl.formulas.encoding import Encoder, Piece, with_constant
from ppl.formulas.estimability import DesignNullSpace, null_space
from ppl.formulas.gram import Gram, gram_of
from ppl.formulas.latent.base import Latent, Placement
from ppl.formulas.outcome import checked_column
from ppl.formulas.redundancy import MOST_CHECKED, Redundant, redundant_columns
from ppl.formulas.storage import TermBlock, blocks_of
from ppl.formulas.syntax import Aliases, Side
from ppl.messages.wording import listing

MOST_PER_LEVEL = 30  # effects of one group term
MOST_SLOPES = 5000


class Encoded(NamedTuple):
    fixed: list[Piece]
    slopes: list[list[Piece]]  # for each group term
    offset: np.ndarray | float
    latent: list[Placement]


class Inputs(NamedTuple):
    """The data of one predictor, as the model takes them."""

    blocks: list[TermBlock]
    slopes: tuple[tuple[np.ndarray, ...], ...]  # a model would join a list into one array
    offset: np.ndarray | float
    latent: tuple[Placement, ...] = ()


class Orthogonalised(NamedTuple):
    gram: Gram
    basis: Basis


class ModelMatrices:
    def __init__(self, side: Side, aliases: Aliases, source: DataSource, latent: Sequence[Latent] = ()) -> None:
        self.latent = latent
        self.fixed = Encoder(side.fixed, aliases, source)
        self.offsets = Encoder(side.offsets, aliases, source, as_numbers=True)
        self.slopes = [Encoder(group.slopes, aliases, source) for group in side.groups]
        self.groups = [(group.by, group.correlated) for group in side.groups]
        self.encoders = [self.fixed, self.offsets, *self.slopes]
        seen: set[tuple[frozenset[str], str]] = set()
        for (by, _), slopes in zip(self.groups, self.slopes, strict=True):
            effects = column_names(slopes)
            if not 0 < len(effects) <= MOST_PER_LEVEL:
                raise ModelError(
                    f"The group term for {':'.join(by)} has {len(effects)} effects per level, but may have 1 to "
                    f"{MOST_PER_LEVEL}. For a factor f that varies by g, write (1 | g) + (1 | g:f)."
                )
            for effect in effects:
                if (key := (frozenset(by), effect)) in seen:
                    raise ModelError(
                        f"Two group terms let {effect} vary by {':'.join(by)}, so one is redundant. "
                        "For a slope alone, write (0 + x | g)."
                    )
                seen.add(key)

    def learn(self, source: DataSource, weights: np.ndarray | None) -> Encoded:
        """As in R, the columns of an interaction that its empty cells make redundant are dropped."""
        fixed, pieces = self.fixed, self.fixed.pieces(source)
        self._dropped = self.null_space = null_space(fixed, pieces, source.rows)
        if weights is not None:
            self.null_space = null_space(fixed, pieces, source.rows, weights)
        if (redundant := self._dropped.columns).size:
            ends = np.cumsum([1, *(piece.matrix.shape[1] for piece in pieces)])
            is_dropped = np.zeros(len(redundant), bool)
            for j, own in enumerate(map(np.arange, ends, ends[1:])):
                is_kept = ~np.isin(own, redundant)
                if fixed.has_empty_cell[j] and not fixed.empty_levels[j] and 0 < is_kept.sum() < len(own):
                    fixed.drop(j, is_kept)
                    is_dropped |= np.isin(redundant, own)
            self._dropped = DesignNullSpace(self._dropped.vectors[:, is_dropped], redundant[is_dropped])
        return self._encoded(source, pieces)

    def encoded(self, source: DataSource) -> Encoded:
        pieces = self.fixed.pieces(source)
        if self._dropped.columns.size:
            is_bad = self._dropped.is_undefined(with_constant(pieces, source.rows))
            if is_bad.any():
                raise DataError(
                    f"Row {source.row(is_bad)} has a combination of levels in {listing(self.with_empty_cells)} that "
                    "the fitted data lack, so nothing can be predicted for it. Leave it out."
                )
        return self._encoded(source, pieces)

    @property
    def with_empty_cells(self) -> list[str]:
        return [name for name, is_kept in zip(self.fixed.names, self.fixed.is_kept, strict=True) if not is_kept.all()]

    def offset(self, source: DataSource) -> np.ndarray | float:
        return sum((piece.matrix.sum(1) for piece in self.offsets.pieces(source)), 0.0) if self.offsets.names else 0.0

    def _encoded(self, source: DataSource, pieces: list[Piece]) -> Encoded:
        slopes, latent = [own.pieces(source) for own in self.slopes], [term.placed(source) for term in self.latent]
        return Encoded(self.fixed.trimmed(pieces), slopes, self.offset(source), latent)

    def require_own_trends(self, encoded: Encoded) -> None:
        """rw2 has a straight line, and mo can make one, so a term that makes it too is redundant."""
        for term, placement in zip(self.latent, encoded.latent, strict=True):
            own = list(compress(encoded.fixed, (term.columns[0] in columns for columns in self.fixed.columns_by_term)))
            if own and (found := term.line(placement)):
                series, line = found
                levels = Piece(sp.eye_array(series.max() + 1, format="csr"), series)
                gram = gram_of([levels, *own, Piece(line[:, None])], True, len(line))
                if any(one.column == len(gram.owners) - 1 for one in redundant_columns(gram)):
                    raise ModelError(
                        f"{term.call} has a straight line in {term.columns[0]} of its own, so another term in that "
                        "column is redundant. Take it out."
                    )

    def orthogonalised(self, encoded: Encoded, rows: int, weights: np.ndarray | None) -> list[Orthogonalised]:
        """The fixed terms and then each group term's, in the fitted data. A redundant column is an error."""
        found, by_columns = [], dict[str, Orthogonalised]()  # x + (x | g) and (1 | g) + (1 | h) repeat theirs
        for encoder, pieces in zip([self.fixed, *self.slopes], [encoded.fixed, *encoded.slopes], strict=True):
            key = str([encoder.has_intercept, encoder.codes_by_term, [piece.matrix.shape[1] for piece in pieces]])
            by_columns[key] = by_columns.get(key) or _orthogonalised(encoder, pieces, rows, weights)
            found.append(by_columns[key])
        return found


class KnownErrors(ModelMatrices):
    """Those of `se=`, as a formula for sigma that has only an offset. A mean needs none, and then they are 1."""

    def __init__(self, column: str, aliases: Aliases, source: DataSource) -> None:
        super().__init__(Side([], [], [], []), aliases, source)
        self._column = column

    def offset(self, source: DataSource) -> np.ndarray | float:
        if source.lacks(self._column):
            return 0.0
        return np.log(checked_column(source, self._column, constraints.positive, "se").astype(float))


def inputs_of(encoded: Encoded, rows: int, may_index: bool) -> Inputs:
    slopes = tuple(tuple(column for piece in pieces for column in piece.dense().T) for pieces in encoded.slopes)
    return Inputs(blocks_of(encoded.fixed, rows, may_index), slopes, encoded.offset, tuple(encoded.latent))


def column_names(encoder: Encoder) -> list[str]:
    named = zip(encoder.names, encoder.labels, strict=True)
    own = [name + f"[{label}]" * bool(labels) for name, labels in named for label in labels or [""]]
    return ["Intercept"] * encoder.has_intercept + own


def _orthogonalised(encoder: Encoder, pieces: list[Piece], rows: int, weights: np.ndarray | None) -> Orthogonalised:
    pieces = encoder.unpenalised(pieces)
    # A factor of two levels counts as a number, so that it does not matter whether it is held as one.
    widths = np.array([piece.matrix.shape[1] for piece in pieces] + [0])
    is_factor = np.array([piece.codes is not None for piece in pieces] + [False]) & (widths > 1)
    if (count := widths[~is_factor].sum()) > MOST_SLOPES:
        raise ModelError(
            f"The formula has {count:,} columns that hold a number, but may have {MOST_SLOPES:,}. Take some out, or "
            "make a slope for each of many levels a group term, as in (x | g)."
        )
    gram = gram_of(pieces, encoder.has_intercept, rows)
    is_redundant = np.zeros(len(gram.owners), bool)
    for found in redundant_columns(gram):
        if not encoder.empty_levels[gram.owners[found.column]]:
            raise _redundant(encoder, gram, found)
        is_redundant[found.column] = True
    if weights is not None:  # what only rows of weight 0 would determine keeps its prior
        gram = gram_of(pieces, encoder.has_intercept, rows, weights)
        is_redundant[[found.column for found in redundant_columns(gram)]] = True
    numbers = np.flatnonzero((gram.owners >= 0) & ~is_factor[gram.owners] & ~is_redundant)
    # A slope for each of many levels goes first, where it stays sparse.
    numbers = numbers[np.argsort((gram.is_dense | (widths[gram.owners] <= MOST_PER_LEVEL))[numbers], kind="stable")]
    # Several huge factors would be too costly to solve for. Those that are left out here have no slopes.
    factors = np.flatnonzero(is_factor)[np.argsort(widths[is_factor])]
    factors = np.append(factors[:-1][np.cumsum(widths[factors[:-1]]) <= MOST_CHECKED + count], factors[-1:])
    dummies = np.flatnonzero((np.bincount(factors, minlength=len(widths)) > 0)[gram.owners] & ~is_redundant)
    try:
        return Orthogonalised(gram, basis_of(gram, dummies, numbers, np.flatnonzero(is_redundant)))
    except (RuntimeError, np.linalg.LinAlgError):  # there were too many to check
        raise ModelError("Some of the formula's columns follow from the others. Take a term out.") from None


def _redundant(encoder: Encoder, gram: Gram, found: Redundant) -> ModelError:
    term = gram.owners[found.column]
    name, labels, own = encoder.names[term], encoder.labels[term], np.flatnonzero(gram.owners == term)
    column = f"{name}[{labels[found.column - own[0]]}]" if labels and len(labels) == len(own) else name
    if not found.given:
        return ModelError(
            f"The formula's {column} is 0 in every row, so it cannot be estimated. If no row has that combination "
            "of levels, merge some levels, or make the term a group: (1 | a:b)."
        )
    others = listing(dict.fromkeys([*encoder.names, "the intercept"][j] for j in gram.owners[found.given]))
    message = f"The formula's {column} is redundant: it follows from {others}. Take one of those terms out."
    if any(j in encoder.smooths for j in gram.owners[[found.column, *found.given]]):
        return ModelError(
            f"{message} A smooth has the straight line of each of its columns in it, and with by=z for a number, z "
            "too. With by=g for a factor, each level needs rows at several values."
        )
    return ModelError(
        message
        + " If it does so only to rounding, as a power or a product of large numbers can, use center() or poly()."
        * (len(found.given) > 2 or ":" in name)
    )
