"""The right side of one formula, as it applies to any data."""

from typing import Any, NamedTuple

import numpy as np

from ppl.errors import ModelError
from ppl.formulas.columns import Source
from ppl.formulas.encoding import Encoder, Piece
from ppl.formulas.redundancy import first_redundant
from ppl.formulas.storage import Block, blocks_of
from ppl.formulas.syntax import Aliases, Side
from ppl.messages.wording import listing

MOST_PER_LEVEL = 30  # effects of one group term


class Encoded(NamedTuple):
    fixed: list[Piece]
    slopes: list[list[Piece]]  # for each group term
    offset: Any


class Inputs(NamedTuple):
    """The data of one predictor, as the model takes them."""

    blocks: list[Block]
    slopes: tuple[tuple[np.ndarray, ...], ...]  # a model would join a list into one array
    offset: Any


class Design:
    def __init__(self, side: Side, aliases: Aliases, source: Source) -> None:
        self.fixed = Encoder(side.fixed, aliases, source)
        self._offsets = Encoder(side.offsets, aliases, source, as_numbers=True)
        self.slopes = [Encoder(group.slopes, aliases, source) for group in side.groups]
        self.groups = [(group.by, group.correlated) for group in side.groups]
        self.encoders = [self.fixed, self._offsets, *self.slopes]
        seen: set[Any] = set()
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

    def encoded(self, source: Source) -> Encoded:
        offsets = [piece.matrix.sum(1) for piece in self._offsets.pieces(source)]
        return Encoded(self.fixed.pieces(source), [s.pieces(source) for s in self.slopes], sum(offsets, 0.0))

    def require_sound(self, source: Source, encoded: Encoded) -> None:
        """For the fitted data. New data may be a single row."""
        self._offsets.require_row_by_row(source, self._offsets.pieces(source))
        for encoder, pieces in zip([self.fixed, *self.slopes], [encoded.fixed, *encoded.slopes], strict=True):
            encoder.require_row_by_row(source, pieces)
            _require_independent(encoder, pieces, source.rows)


def inputs_of(encoded: Encoded, rows: int, may_index: bool) -> Inputs:
    slopes = tuple(tuple(column for piece in pieces for column in _dense(piece.rows()).T) for pieces in encoded.slopes)
    return Inputs(blocks_of(encoded.fixed, rows, may_index), slopes, encoded.offset)


def _dense(matrix: Any) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def column_names(encoder: Encoder) -> list[str]:
    named = zip(encoder.names, encoder.labels, strict=True)
    own = [name + f"[{label}]" * bool(labels) for name, labels in named for label in labels or [""]]
    return ["Intercept"] * encoder.has_intercept + own


def _require_independent(encoder: Encoder, pieces: list[Piece], rows: int) -> None:
    """Of a smooth, only the straight line counts: the rest has a penalty."""
    pieces = [
        Piece(p.matrix[:, :1]) if is_smooth else p for p, is_smooth in zip(pieces, encoder.is_smooth, strict=True)
    ]
    if not (found := first_redundant(pieces, encoder.has_intercept, rows)):
        return
    terms, columns = ["the intercept"] * encoder.has_intercept, ["the intercept"] * encoder.has_intercept
    for name, labels, piece in zip(encoder.names, encoder.labels, pieces, strict=True):
        terms += [name] * (width := piece.matrix.shape[1])
        columns += [f"{name}[{label}]" for label in labels] if labels and len(labels) == width else [name]
    column = columns[found.column]
    if not found.given:
        raise ModelError(
            f"The formula's {column} is 0 in every row, so it cannot be estimated. If no row has that combination "
            "of levels, merge some levels, or make the term a group: (1 | a:b)."
        )
    others = listing(dict.fromkeys(terms[j] for j in found.given))
    raise ModelError(f"The formula's {column} is redundant: it follows from {others}. Take one of those terms out.")
