"""Turn terms into numbers. A term of factors is encoded once for each combination of their levels."""

import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from itertools import compress
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from formulaic.parser.types import Term

from ppl.errors import DataError, ModelError, PPLError
from ppl.formulas import coding
from ppl.formulas.coding import CodedVariable, Coding
from ppl.formulas.columns import LARGEST, RESCALE, DataSource, cells
from ppl.formulas.expressions import computed
from ppl.formulas.smooths import Smooth
from ppl.formulas.splines import Margins
from ppl.formulas.syntax import SMOOTHS, Aliases
from ppl.formulas.transforms import AS_FACTOR, Levels, is_boolean
from ppl.tracing.batches import require_room

MOST_COLUMNS = 500_000
_OF_COLUMN = re.compile(rf"(C|{AS_FACTOR})\(_c\d+_[,)]")
_FEW_COLUMNS = 100  # built even for fewer rows, so that the check for redundancy can say which is to blame
_FEW_ENTRIES = 1 << 16  # quicker to make than to ask how much memory is free

Columns = dict[str, pd.Series]  # by alias


class Piece(NamedTuple):
    """A term's columns: `matrix[codes]`, or `matrix` itself. It is sparse if the term has a factor."""

    matrix: np.ndarray | scipy.sparse.csr_array
    codes: np.ndarray | None = None

    def rows(self, which: slice | np.ndarray = slice(None)) -> np.ndarray | scipy.sparse.csr_array:
        return self.matrix[which if self.codes is None else self.codes[which]]

    def dense(self) -> np.ndarray:
        return rows if isinstance(rows := self.rows(), np.ndarray) else rows.toarray()


def with_constant(pieces: list[Piece], rows: int) -> scipy.sparse.csr_array:
    """A column of ones, and then the pieces' columns."""
    matrices = np.ones((rows, 1)), *(piece.rows() for piece in pieces)
    return scipy.sparse.hstack(list(map(scipy.sparse.csr_array, matrices)), "csr")


class Encoder:
    """Learns levels, scales and knots from the data that it is made with, and applies them to any."""

    def __init__(self, terms: list[Term], aliases: Aliases, source: DataSource, as_numbers: bool = False) -> None:
        """A boolean is a factor, as in R, unless `as_numbers` asks for one number per term and row."""
        self._aliases, self._terms = aliases, [term for term in terms if str(term) != "1"]
        self.has_intercept = len(terms) > len(self._terms)
        self.names = [aliases.written(term) for term in self._terms]
        self.is_smooth = [str(term).startswith(SMOOTHS) for term in self._terms]
        self._calls = {j: aliases.smooth(str(term), source) for j, term in enumerate(self._terms) if self.is_smooth[j]}
        self.smooths: dict[int, Smooth] = {}  # by term
        self.columns, self._as_numbers = aliases.columns_in(terms), as_numbers
        self.codes_by_term = [[factor.expr for factor in term.factors] for term in self._terms]
        for j, call in self._calls.items():  # a smooth is crossed with its `by`, as in an interaction
            self.codes_by_term[j] = [call.by, call.code] if call.by else [call.code]
        self._codes = list(dict.fromkeys(code for codes in self.codes_by_term for code in codes))
        quantities = self._of([code for code in self._codes if not _is_factor(code)])
        self._numeric = [name for name in quantities if source[name].dtype.kind in "biuf"]
        self._boolean = {name for name in quantities if is_boolean(source[name])}
        self._state: dict[str, dict[Hashable, object]] = {}
        self._flags: dict[str, bool] = {}
        self._empty: dict[str, list[object]] = {}
        self.levels: dict[str, list[Hashable]] = {}  # of each column that is itself a factor
        columns = self._columns(source)
        for code in self._codes:
            if code.startswith(AS_FACTOR):
                source.require_not_numbers(self._of(code)[0])
        source.coded[self] = variables = self._variables(columns)
        self._codings = self._counted(variables, source.rows)
        self.labels = list(map(coding.labels_of, variables, self._codings))
        # For each term, the levels that were declared for its factors and have no rows.
        self.empty_levels = [[level for code in term for level in self._empty.get(code, ())] for term in variables]
        self.has_empty_cell = list(map(_has_empty_cell, variables))
        self.columns_by_term = list(map(self._of, self._terms))
        stepped = [code for code in self._codes if _is_factor(code) or self._flags.get(code)]
        self.steps = self._of(stepped)  # the columns that enter through a factor or a condition
        self.made_levels = {  # a value for each level of a factor that is made from a column which has no other part
            names[0]: source[names[0]].groupby(codes).min().tolist()
            for own in variables
            for code in own
            if (codes := own[code].codes) is not None
            and not _OF_COLUMN.match(code)
            and len(names := self._of(code)) == 1
            if not source.holds_labels(names[0])
            if sum(names[0] in self._of(other) for other in self._codes) == 1
        }
        self.is_kept = [np.ones(len(labels or [""]), bool) for labels in self.labels]
        self.crossings = []
        for term, own, blocks in zip(self._terms, variables, self._codings, strict=True):
            with self._explained(term):
                self.crossings.append(coding.crossings_of(own, blocks))

    def drop(self, term: int, is_kept: np.ndarray) -> None:
        """From now on `trimmed` leaves out the term's other columns."""
        self.is_kept[term], self.labels[term] = is_kept, list(compress(self.labels[term] or [], is_kept))

    def trimmed(self, pieces: list[Piece]) -> list[Piece]:
        pairs = zip(pieces, self.is_kept, strict=True)
        return [piece if kept.all() else piece._replace(matrix=piece.matrix[:, kept]) for piece, kept in pairs]

    def unpenalised(self, pieces: list[Piece]) -> list[Piece]:
        """Of a smooth, only the straight lines."""
        lines = {j: Piece(pieces[j].matrix[:, : smooth.unpenalised]) for j, smooth in self.smooths.items()}
        return [lines.get(j, piece) for j, piece in enumerate(pieces)]

    @property
    def learnt(self) -> list[Any]:
        state: dict[str, object] = {self._aliases.written(code): value for code, value in self._state.items()}
        state |= {f"{self.names[j]} centres": one.learnt for j, one in self.smooths.items() if one.is_centred}
        return _as_lists([dict(zip(self.names, self.labels, strict=True)), state])

    def pieces(self, source: DataSource) -> list[Piece]:
        coded, pieces = source.coded.pop(self, None) or self._variables(self._columns(source)), []
        for j, (term, variables) in enumerate(zip(self._terms, coded, strict=True)):
            with self._explained(term):
                factors, columns = list(map(_is_factor, variables)), self.columns_by_term[j]
                codes, rows = cells(source[name] for name in columns) if all(factors) else (None, slice(None))
                pieces.append(Piece(matrix := coding.matrix_of(variables, self._codings[j], rows, any(factors)), codes))
                entries = matrix if isinstance(matrix, np.ndarray) else matrix.data
                if not -LARGEST < entries.min(initial=0) <= entries.max(initial=0) < LARGEST:
                    is_bad = ~((sizes := Piece(abs(matrix).sum(1), codes).rows()) < LARGEST)
                    fault, remedy = ("too large to square", RESCALE) if np.isfinite(sizes).all() else ("not finite", "")
                    where = f"in {is_bad.sum():,} rows, the first at row {source.row(is_bad)}"
                    raise DataError(f"is {fault} {where}.{remedy}")
        return pieces

    def matrix(self, source: DataSource) -> scipy.sparse.csr_array:
        """The model matrix, with the intercept's column if there is one."""
        return with_constant(self.pieces(source), source.rows)[:, 1 - self.has_intercept :]

    def _of(self, code: object) -> list[str]:
        return self._aliases.columns_in(code)

    def _columns(self, source: DataSource) -> Columns:
        source.require_complete(self.columns)
        columns = {self._aliases.of[name]: _safe_in_arithmetic(source[name]) for name in self.columns}
        for name in self._numeric:
            if name in self._boolean:
                columns[self._aliases.of[name]] = source.booleans(name)
            elif source[name].dtype.kind not in "biuf":
                raise DataError(f"The column {name!r} held numbers in the fitted data. Convert it with pd.to_numeric.")
        return columns

    def _variables(self, columns: Columns) -> list[dict[str, CodedVariable]]:
        """Of each term. The first data decide what is learnt."""
        splines = {call.code for call in self._calls.values()}
        found = {code: self._variable(code, columns) for code in self._codes if code not in splines}
        terms = [{code: found[code] for code in codes if code in found} for codes in self.codes_by_term]
        for j, call in self._calls.items():
            with self._explained(self._terms[j]):
                margins = self._computed(call.code, columns)
                if call.by in splines:
                    raise ModelError("has a smooth as its by. Give it a factor or a number.")
                if j not in self.smooths:
                    self.smooths[j] = Smooth(call.names, margins, found[call.by] if call.by else None)
                terms[j][call.code] = self.smooths[j].variable(margins)
        return terms

    def _computed(self, code: str, columns: Columns) -> Any:
        if not self._of(code):
            raise ModelError("uses no column of the data.")
        return computed(code, columns, self._state)

    def _variable(self, code: str, columns: Columns) -> CodedVariable:
        with self._explained(code):
            if isinstance(values := self._computed(code, columns), Margins):
                raise ModelError("has a smooth inside a call. Make the smooth a term of its own.")
            if _is_factor(code) and isinstance(values, Levels):
                counts = np.bincount(values.codes, minlength=len(values.names))
                self._empty.setdefault(code, [values.names[j] for j in np.flatnonzero(counts == 0)])
                if _OF_COLUMN.match(code):
                    self.levels.setdefault(self._of(code)[0], values.names)
                return coding.factor(values)
            if self._flags.setdefault(code, is_boolean(values) and values.ndim == 1) and not self._as_numbers:
                return coding.flag(values)
            remedy = "Make it a column first" if self._as_numbers else "Put C() around the whole of it"
            return coding.numbers(values, remedy)

    def _counted(self, terms: list[dict[str, CodedVariable]], rows: int) -> list[list[Coding]]:
        """The terms' codings, unless they have too many columns. Of a smooth, only the straight lines count."""
        spans = [prod(variable.width() for variable in term.values()) for term in terms]
        spans = [self.smooths[j].unpenalised if j in self.smooths else span for j, span in enumerate(spans)]
        self._require_few(max(spans, default=0), spans, rows)  # first, since a term's codings take that many steps
        spanned, total, codings = {frozenset[str]()} if self.has_intercept else set(), int(self.has_intercept), []
        for term, span, is_smooth in zip(terms, spans, self.is_smooth, strict=True):
            codings.append(blocks := [dict.fromkeys(term, False)] if is_smooth else coding.codings(term, spanned))
            total += span if is_smooth else sum(prod(term[n].width(c) for n, c in block.items()) for block in blocks)
            self._require_few(total, spans, rows)
        dense = sum(prod(v.width() for code, v in term.items() if not _is_factor(code)) for term in terms)
        if rows * dense > _FEW_ENTRIES:
            require_room(rows * dense, "Give the formula fewer terms, or its splines a smaller df.")
        return codings

    def _require_few(self, columns: int, spans: list[int], rows: int) -> None:
        if columns <= min(max(rows, _FEW_COLUMNS), MOST_COLUMNS):
            return
        limit = f"the data have only {rows:,} rows" if rows <= MOST_COLUMNS else f"the limit is {MOST_COLUMNS:,}"
        widest, advice = spans.index(max(spans)), "Take some terms out."
        if spans[widest] ** 2 > columns:
            name, factors = self.names[widest], self._terms[widest].factors
            advice = f"Its {name} alone spans {spans[widest]:,}. Take that out"
            is_group = all(_is_factor(factor.expr) for factor in factors) and spans[widest] != rows
            advice += f", or make it a group: (1 | {name})." if is_group else "."
        raise ModelError(f"The formula has at least {columns:,} columns, but {limit}. {advice}")

    @contextmanager
    def _explained(self, code: object) -> Iterator[None]:
        try:
            yield
        except PPLError as error:
            raise type(error)(f"The formula's {self._aliases.written(code)} {error}") from None
        except Exception as error:  # of any kind, since pandas and NumPy are given what the user wrote
            cause = self._aliases.written(error)
            raise DataError(f"The formula's {self._aliases.written(code)} cannot be computed: {cause}") from None


def _has_empty_cell(term: dict[str, CodedVariable]) -> bool:
    factors = [variable for variable in term.values() if variable.codes is not None]
    cells = np.zeros((), int)
    for factor in factors if factors[1:] else ():
        cells = cells * factor.width() + factor.codes
    return bool(cells.ndim and not np.bincount(cells, minlength=prod(one.width() for one in factors)).all())


def _is_factor(code: str) -> bool:
    return code.startswith(("C(", f"{AS_FACTOR}("))


def _safe_in_arithmetic(column: pd.Series) -> pd.Series:
    """Integers may overflow. Long ids stay as they are, since floats would merge them."""
    is_short = column.dtype.kind == "i" and abs(values := column.to_numpy()).max() < 2**53
    return pd.Series(values.astype(float), column.index, copy=False) if is_short else column


def _as_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return sorted([str(key), _as_lists(part)] for key, part in value.items())
    if isinstance(value, list | tuple) or np.ndim(value):
        return list(map(_as_lists, value))
    return float(value) if isinstance(value, float | np.ndarray) else str(value)
