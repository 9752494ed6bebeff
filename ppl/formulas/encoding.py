"""Turn terms into numbers, by formulaic. A term of factors is encoded once for each combination of their levels."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from formulaic import ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term

from ppl.errors import DataError, ModelError, PPLError
from ppl.formulas.columns import Source, cells
from ppl.formulas.syntax import Aliases
from ppl.formulas.transforms import AS_FACTOR, AS_FLAG, FUNCTIONS, is_boolean, not_times

_FACTOR = ("C(", f"{AS_FACTOR}(")
_PLAIN = re.compile(rf"_c\d+_|(C|{AS_FACTOR}|{AS_FLAG})\(_c\d+_\)")


class Piece(NamedTuple):
    """A term's columns: `matrix[codes]`, or `matrix` itself. It is sparse if the term has a factor."""

    matrix: Any
    codes: np.ndarray | None = None

    def rows(self, which: Any = slice(None)) -> Any:
        return self.matrix[which if self.codes is None else self.codes[which]]

    def mean_of(self, matrix: Any) -> np.ndarray:
        """Of each column over the rows of the data, for a function of `self.matrix`."""
        if self.codes is None:
            return np.asarray(matrix.mean(0))
        return np.bincount(self.codes, minlength=matrix.shape[0]) @ matrix / len(self.codes)


class Encoder:
    """Learns levels, scales and knots from the data that it is made with, and applies them to any."""

    def __init__(self, terms: list[Term], aliases: Aliases, source: Source, as_numbers: bool = False) -> None:
        """A boolean is a factor, as in R, unless `as_numbers` asks for one number per term and row."""
        self._aliases, self._terms = aliases, [term for term in terms if str(term) != "1"]
        self.has_intercept = len(terms) > len(self._terms)
        self.names = [aliases.written(term) for term in self._terms]
        self.is_smooth = [str(term).startswith("s(") for term in self._terms]
        self.columns = aliases.columns_in(terms)
        self._numeric = [name for name in self.columns if source[name].dtype.kind in "biuf"]
        self._boolean = [name for name in self.columns if is_boolean(source[name])]
        flags: dict[Factor, Factor] = {}
        frame, state, examples = self._frame(source), dict[str, Any](), [np.zeros(1, int)]
        for factor in dict.fromkeys(factor for term in self._terms for factor in term.factors):
            with self._explained(factor):
                if _is_factor(factor):
                    examples.append(self._rows_with_each_level(factor, frame, source))
                elif is_boolean(self._evaluated(factor, frame, state, as_numbers)) and not as_numbers:
                    flags[factor] = aliases.as_flag(factor)
        terms = [Term(flags.get(factor, factor) for factor in term.factors) for term in terms]
        self._terms = [term for term in terms if str(term) != "1"]
        spec = ModelSpec(SimpleFormula(terms), transform_state=state, output="sparse", na_action="ignore")
        with self._explained(" + ".join(map(str, self._terms))):
            self._spec = _encoded(spec, frame.iloc[np.unique(np.concatenate(examples))]).model_spec
        structure = {str(entry.term): entry.columns for entry in self._spec.structure}
        self.labels = [_labels(term, structure[str(term)]) for term in self._terms]

    @property
    def empty_levels(self):
        return [[] for _ in self._terms]

    @property
    def learnt(self) -> list[Any]:
        state = {self._aliases.written(code): value for code, value in self._spec.transform_state.items()}
        return _as_lists([dict(zip(self.names, self.labels, strict=True)), state])

    def pieces(self, source: Source) -> list[Piece]:
        frame, pieces = self._frame(source), []
        for term in self._terms:
            with self._explained(term):
                pieces.append(piece := self._piece(term, frame))
                if not np.isfinite(total := abs(piece.matrix).sum(1)).all():
                    is_bad = ~np.isfinite(Piece(total, piece.codes).rows())
                    raise DataError(f"is not finite in {is_bad.sum():,} rows, the first at row {source.row(is_bad)}.")
        return pieces

    def require_row_by_row(self, source: Source, pieces: list[Piece]) -> None:
        """Such as I(x - x.mean()) would silently mean something else in new data."""
        frame = self._frame(source)
        for term, piece in zip(self._terms, pieces, strict=True):
            if all(_PLAIN.fullmatch(factor.expr) for factor in term.factors):
                continue
            for row in {frame[self._aliases.of[name]].argsort().iloc[at] for name in self._of(term) for at in (0, -1)}:
                with self._explained(term):
                    alone, among = self._piece(term, frame.iloc[[row]]).rows(), piece.rows([row])
                    if not abs(alone - among).sum() <= 1e-9 * (1 + abs(among).sum()):
                        raise ModelError(
                            "depends on the other rows, so it would mean something else in new data. Use center() or "
                            "scale(), which remember, or make it a column first."
                        )

    def _of(self, code: Any) -> list[str]:
        return self._aliases.columns_in(code)

    def _frame(self, source: Source) -> pd.DataFrame:
        source.require_complete(self.columns)
        columns = {self._aliases.of[name]: _safe_in_arithmetic(source[name]) for name in self.columns}
        for name in self._numeric:
            is_quantity = any(name in self._of(f) and not _is_factor(f) for t in self._terms for f in t.factors)
            if is_quantity and name in self._boolean:
                columns[self._aliases.of[name]] = source.booleans(name)
            elif is_quantity and source[name].dtype.kind not in "biuf":
                raise DataError(f"The column {name!r} held numbers in the fitted data. Convert it with pd.to_numeric.")
        return pd.DataFrame(columns, pd.RangeIndex(source.rows), copy=False)

    def _cells(self, code: Any, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        return cells(frame[self._aliases.of[name]] for name in self._of(code))

    def _rows_with_each_level(self, factor: Any, frame: pd.DataFrame, source: Source) -> np.ndarray:
        if factor.expr.startswith(AS_FACTOR):
            source.require_not_numbers(self._of(factor)[0])
        rows = self._cells(factor, frame)[1]
        if len(rows) < 2:
            value = source[self._of(factor)[0]].iloc[:1].tolist()[0]
            raise DataError(f"has only one level, {value!r}. Take it out of the formula.")
        return rows

    def _evaluated(self, factor: Any, frame: pd.DataFrame, state: dict[str, Any], as_numbers: bool) -> Any:
        """Its values before formulaic casts them. What it learns goes into `state`."""
        if not self._of(factor):
            raise ModelError("uses no column of the data.")
        if _PLAIN.fullmatch(factor.expr):
            return not_times(frame[factor.expr])
        found = []

        def noted(values: Any) -> Any:
            found.append(not_times(values))
            return values

        term = Term([Factor(f"_noted({factor.expr})", eval_method="python")])
        spec = ModelSpec(SimpleFormula([term]), output="numpy", na_action="ignore")
        if _encoded(spec, frame, _noted=noted).model_spec.factor_contrasts:
            remedy = "Make it a column first" if as_numbers else "Put C() around the whole of it"
            raise DataError(f"gives labels, not numbers. {remedy}, or convert its column with pd.to_numeric.")
        state |= spec.transform_state
        return found[0]

    def _piece(self, term: Term, frame: pd.DataFrame) -> Piece:
        spec, factors = self._spec.subset([term]), list(map(_is_factor, term.factors))
        if not any(factors):
            return Piece(np.asarray(_encoded(spec.update(output="numpy"), frame), float))
        codes, rows = self._cells(term, frame) if all(factors) else (None, slice(None))
        return Piece(scipy.sparse.csr_array(_encoded(spec, frame.iloc[rows]).__wrapped__, dtype=float), codes)

    @contextmanager
    def _explained(self, code: Any) -> Iterator[None]:
        try:
            yield
        except (FormulaicError, PPLError, TypeError, ValueError) as error:
            cause = error.__cause__ or error
            if isinstance(cause, PPLError) and str(cause).startswith("The column"):
                raise
            kind = type(cause) if isinstance(cause, PPLError) else DataError
            problem = cause if isinstance(cause, PPLError) else f"cannot be computed: {self._aliases.written(cause)}"
            raise kind(f"The formula's {self._aliases.written(code)} {problem}") from None


def _is_factor(factor: Any) -> bool:
    return factor.expr.startswith(_FACTOR)


def _encoded(spec: ModelSpec, frame: pd.DataFrame, **functions: Any) -> Any:
    with np.errstate(all="ignore"):
        return spec.get_model_matrix(frame, context=FUNCTIONS | functions)


def _safe_in_arithmetic(column: pd.Series) -> pd.Series:
    """Integers would overflow in I(x**5). Long ids stay as they are, since floats would merge them."""
    return column.astype(float) if column.dtype.kind == "i" and column.abs().max() < 2**53 else column


def _labels(term: Term, columns: list[str]) -> list[str] | None:
    """formulaic's "f[T.a]:x" is "a". None for a term that is a single number."""
    for code in (factor.expr for factor in term.factors if factor.expr.startswith(AS_FLAG)):
        if all(f"{code}[T.True]" in column for column in columns):  # against its baseline, a boolean is 0 or 1
            columns = [column.replace(f"{code}[T.True]", code) for column in columns]
    if list(columns) == [str(term)]:
        return None
    codes = "|".join(re.escape(factor.expr) for factor in sorted(term.factors, key=lambda f: -len(f.expr)))
    parts = (re.split(f"(?:^|:)(?:{codes})", column) for column in columns)
    return [":".join(re.sub(r"^\[([A-Z]\.)?", "", part)[:-1] for part in labels if part) for labels in parts]


def _as_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return sorted([str(key), _as_lists(part)] for key, part in value.items())
    if isinstance(value, list | tuple) or np.ndim(value):
        return list(map(_as_lists, value))
    return float(value) if isinstance(value, float | np.ndarray) else str(value)
