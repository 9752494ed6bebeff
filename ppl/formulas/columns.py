"""A data frame as people hold it, and its columns as a formula needs them."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ppl.data.categories import places_among, plainly
from ppl.data.numbers import is_numeric, numbers_of
from ppl.data.partitioned import is_dask, needs_rows_here
from ppl.data.snapshot import without_index
from ppl.errors import DataError
from ppl.messages.source import warn
from ppl.messages.wording import listing, suggest

if TYPE_CHECKING:
    from ppl.formulas.coding import CodedVariable
    from ppl.formulas.encoding import Encoder

LARGEST = 1e150  # of a predictor or a normal outcome, whose sums of squares must not overflow
RESCALE = " If such a value stands for a missing one, drop its row. Otherwise change the units."

_NUMBER = re.compile(r"\W*\d[\d\s.,']*([eE][+-]?\d+)?\W*")
_BAND = r"\s*([<>≤≥]=?\s*-?[\d.,]+|[\d.,]+\s*(\+|[-–]\s*[\d.,]+)|[(\[].+,.+[)\]])\s*"  # <18, 65+, 18-64, (0, 5]
_WIDEST_COUNTS = 12  # the range of whole numbers that, beside a band, are classes; more are capped measurements


class DataSource:
    """Reads only the columns that are asked for."""

    def __init__(self, data: object) -> None:
        if is_dask(data) or (isinstance(data, Mapping) and any(map(is_dask, data.values()))):
            raise needs_rows_here()
        frame = data if isinstance(data, pd.DataFrame) else without_index(data)
        try:
            self.frame = pd.DataFrame(data) if frame is None and isinstance(data, Mapping) else frame
        except ValueError:
            raise DataError("A dict of data must hold lists of one length, such as {'x': [1.5]}.") from None
        if not isinstance(self.frame, pd.DataFrame):
            raise DataError(f"data must be a pandas or Polars frame, but is {type(data).__name__}.")
        if not len(self.frame):
            raise DataError("The data have no rows.")
        self.rows, self.index = len(self.frame), self.frame.index
        names = list(map(str, self.frame.columns.tolist()))
        # By place, since pandas takes the labels 1, 1.0 and True for the same.
        self._counts, self._places = Counter(names), {name: j for j, name in enumerate(names)}
        self.names, self._positions = list(self._counts), pd.RangeIndex(self.rows)
        self._read: dict[str, pd.Series] = {}
        self.declared: dict[str, list[Hashable]] = {}  # the levels of each factor that has been read, unused ones too
        # What an encoder has computed in learning from these data, until it makes its columns of that.
        self.coded: dict[Encoder, list[dict[str, CodedVariable]]] = {}

    def __getitem__(self, name: str) -> pd.Series:
        """Numbers in NumPy's 64-bit types, dates as they are, and all else as a Categorical with no unused level."""
        if name not in self._read:
            if self._counts[name] != 1:
                hint = " Rename all but one." if self._counts[name] else suggest(name, self.names)
                raise DataError(f"The data have {self._counts[name] or 'no'} columns called {name!r}.{hint}")
            column = self.frame.iloc[:, self._places[name]]
            if column.dtype == object and any(issubclass(t, dict | list | np.ndarray) for t in set(map(type, column))):
                raise DataError(f"The column {name!r} holds several values in each row. Give each its own column.")
            if isinstance(values := _tidied(column, column.name), pd.Categorical):
                self.declared[name] = _as_whole(values.categories).tolist()
                values = _without_unused(values)
            self._read[name] = pd.Series(values, self._positions, name=name, copy=False)
        return self._read[name]

    def holds_labels(self, name: str) -> bool:
        return isinstance(self[name].dtype, pd.CategoricalDtype)

    def booleans(self, name: str) -> pd.Series:
        """Of a column that was boolean in the fitted data."""
        values = self[name]
        if values.dtype != bool and (is_bad := ~values.astype(object).isin([0, 1])).any():
            raise DataError(
                f"The column {name!r} held booleans in the fitted data, but has {values[is_bad].tolist()[0]!r} at row "
                f"{self.row(is_bad)}. Give True and False, or 1 and 0."
            )
        return values.astype(bool)

    def lacks(self, name: str) -> bool:
        return name not in self._counts or bool(self[name].isna().all())

    def require_complete(self, names: Iterable[str]) -> None:
        gaps = {name: missing for name in dict.fromkeys(names) if (missing := self[name].array.isna()).any()}
        if gaps:
            rows = np.logical_or.reduce(list(gaps.values()))
            raise DataError(
                f"{rows.sum():,} of {self.rows:,} rows have missing values, the first at row {self.row(rows)}: "
                f"{listing((f'{missing.sum():,} in {name!r}' for name, missing in gaps.items()), most=20)}. "
                f"Drop them with data.dropna(subset={list(gaps)}), or fill them in."
            )

    def row(self, is_bad: np.ndarray | pd.Series) -> str:
        """The label of the first such row."""
        return repr(self.index[[np.argmax(is_bad)]].tolist()[0])

    def require_not_numbers(self, name: str) -> None:
        """One stray entry makes pandas read a column of numbers as text, which would get a coefficient per value."""
        labels = self[name].dtype.categories.astype(str)
        is_number = np.array([bool(_NUMBER.fullmatch(label)) for label in labels.tolist()])
        if is_number.mean() <= 0.5 or isinstance(self.frame.iloc[:, self._places[name]].dtype, pd.CategoricalDtype):
            return
        is_band = labels.str.fullmatch(_BAND)
        counts = np.asarray(pd.to_numeric(labels[is_number & ~is_band], errors="coerce"), float)
        if not (is_band.any() and np.all(counts % 1 == 0) and (not len(counts) or np.ptp(counts) <= _WIDEST_COUNTS)):
            odd = labels[pd.to_numeric(labels, errors="coerce").isna()]
            raise DataError(
                f"The column {name!r} is text, though it looks like numbers (it has {[*odd, *labels][0]!r}). "
                f"Convert it with pd.to_numeric, or write C({name}) if those are labels."
            )


def _tidied(series: pd.Series, name: Hashable) -> np.ndarray | pd.api.extensions.ExtensionArray:
    if isinstance(series.dtype, np.dtype) and series.dtype in (np.float64, np.int64, bool):
        return series.to_numpy()
    if isinstance(series.dtype, pd.ArrowDtype) and str(series.dtype).startswith("dictionary"):
        is_ordered = series.dtype.pyarrow_dtype.ordered
        series = series.array.__arrow_array__().to_pandas() if is_ordered else series.astype(object)
    if isinstance(series.dtype, pd.CategoricalDtype):
        return _without_blanks(series.array, name)
    if is_numeric(series):
        return numbers_of(series)
    if series.dtype.kind in "mM":
        return series.array
    is_mixed = pd.api.types.infer_dtype(series).startswith("mixed")
    return _without_blanks(as_factor(series.map(str, na_action="ignore") if is_mixed else series), name)


def _without_blanks(factor: pd.Categorical, name: Hashable) -> pd.Categorical:
    labels = [label for label in factor.categories.tolist() if isinstance(label, str)]
    spellings: dict[str, str] = {}
    for label in labels:
        if label.strip() and (first := spellings.setdefault(" ".join(label.split()), label)) != label:
            warn(f"The column {name!r} has both {first!r} and {label!r}, as separate levels.", UserWarning)
            break
    blank = [label for label in labels if not label.strip()]
    return factor.remove_categories(blank) if blank else factor


def _without_unused(factor: pd.Categorical) -> pd.Categorical:
    """pandas sorts the rows to find them, so it is asked only if there are any."""
    counts = np.bincount(factor.codes + 1, minlength=len(factor.categories) + 1)
    return factor if counts[1:].all() else factor.remove_unused_categories()


def _as_whole(levels: pd.Index) -> pd.Index:
    is_whole = levels.dtype.kind == "f" and np.all((own := levels.to_numpy()) % 1 == 0) and np.all(abs(own) < 2**53)
    return levels.astype(int) if is_whole else levels


def as_factor(values: pd.Series | np.ndarray) -> pd.Categorical:
    """With no unused level, and in which 3.0 is 3."""
    series = values if isinstance(values, pd.Series) else pd.Series(values)
    if isinstance(series.dtype, pd.CategoricalDtype):
        factor = _without_unused(series.array)
    else:
        factor = pd.Categorical(series.to_numpy() if series.dtype == object else series)  # so that a type is inferred
    return factor if (levels := _as_whole(factor.categories)) is factor.categories else factor.rename_categories(levels)


def with_levels(factor: pd.Categorical, levels: list[Hashable]) -> pd.Categorical:
    """Labels that are not among `levels` come after them."""
    places = np.array(places_among(labels := factor.categories.tolist(), levels), np.int32)
    unseen = [labels[j] for j in np.flatnonzero(places < 0)]
    places[places < 0] = len(levels) + np.arange(len(unseen))
    return pd.Categorical.from_codes(np.append(places, np.int32(-1))[factor.codes], [*levels, *unseen])


def cells(columns: Iterable[pd.Series | pd.Categorical | np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """For each row, which of the distinct combinations it has; and for each of those, a row that has it."""
    codes = np.zeros((), int)
    for column in columns:
        array = column.array if isinstance(column, pd.Series) else column
        own, distinct = pd.factorize(array.codes if isinstance(array, pd.Categorical) else column, sort=True)
        codes = own if np.ndim(codes) == 0 else pd.factorize(codes * len(distinct) + own, sort=True)[0]
    rows = np.empty(codes.max() + 1, int)
    rows[codes] = np.arange(len(codes))
    return codes.astype(np.int32), rows


def crossed(factors: list[pd.Categorical]) -> pd.Categorical:
    """The levels of `a:b` are such as "north:3". A colon inside a label is escaped, so that no two levels merge."""
    if len(factors) == 1:
        return factors[0]
    codes, rows = cells(factors)
    labels = [[re.sub(r"([\\:])", r"\\\1", plainly(label)) for label in one.categories.tolist()] for one in factors]
    parts = [[own[code] for code in one.codes[rows].tolist()] for own, one in zip(labels, factors, strict=True)]
    return pd.Categorical.from_codes(codes, list(map(":".join, zip(*parts, strict=True))))
