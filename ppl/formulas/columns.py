"""A data frame as people hold it, and its columns as a formula needs them."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping

import numpy as np
import pandas as pd

from ppl.data.categories import places_among, plainly
from ppl.data.numbers import is_numeric, numbers_of
from ppl.data.partitioned import is_dask, needs_rows_here
from ppl.data.snapshot import without_index
from ppl.errors import DataError
from ppl.messages.source import warn
from ppl.messages.wording import listing, suggest

_NUMBER = r"\W*\d[\d\s.,']*([eE][+-]?\d+)?\W*"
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
        self._counts = Counter(map(str, self.frame.columns))
        self.names = list(self._counts)
        self._places = {str(name): j for j, name in enumerate(self.frame.columns)}
        self._read: dict[str, pd.Series] = {}
        self.declared: dict[str, list[Hashable]] = {}  # the levels of each factor that has been read, unused ones too

    def __getitem__(self, name: str) -> pd.Series:
        """Numbers in NumPy's 64-bit types, dates as they are, and all else as a Categorical with no unused level."""
        if name not in self._read:
            if self._counts[name] != 1:
                hint = " Rename all but one." if self._counts[name] else suggest(name, self.names)
                raise DataError(f"The data have {self._counts[name] or 'no'} columns called {name!r}.{hint}")
            column = self.frame.iloc[:, self._places[name]].reset_index(drop=True)
            if column.dtype == object and any(issubclass(t, dict | list | np.ndarray) for t in set(map(type, column))):
                raise DataError(f"The column {name!r} holds several values in each row. Give each its own column.")
            column = _tidied(column).rename(name)
            if isinstance(column.dtype, pd.CategoricalDtype):
                self.declared[name] = as_factor(pd.Categorical(labels := column.cat.categories, labels)).tolist()
                column = _without_unused(column)
            self._read[name] = column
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
        gaps = {name: missing for name in dict.fromkeys(names) if (missing := self[name].isna().to_numpy()).any()}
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
        if isinstance(self.frame.dtypes.iloc[self._places[name]], pd.CategoricalDtype):
            return
        labels = self[name].cat.categories.astype(str)
        is_number, is_band = labels.str.fullmatch(_NUMBER), labels.str.fullmatch(_BAND)
        counts = np.asarray(pd.to_numeric(labels[is_number & ~is_band], errors="coerce"), float)
        are_classes = (
            is_band.any() and np.all(counts % 1 == 0) and (not len(counts) or np.ptp(counts) <= _WIDEST_COUNTS)
        )
        if is_number.mean() > 0.5 and not are_classes:
            odd = labels[pd.to_numeric(labels, errors="coerce").isna()]
            raise DataError(
                f"The column {name!r} is text, though it looks like numbers (it has {[*odd, *labels][0]!r}). "
                f"Convert it with pd.to_numeric, or write C({name}) if those are labels."
            )


def _tidied(series: pd.Series) -> pd.Series:
    if isinstance(series.dtype, pd.ArrowDtype) and str(series.dtype).startswith("dictionary"):
        is_ordered = series.dtype.pyarrow_dtype.ordered
        series = series.array.__arrow_array__().to_pandas() if is_ordered else series.astype(object)
    if isinstance(series.dtype, pd.CategoricalDtype):
        return _without_blanks(series)
    if is_numeric(series):
        return pd.Series(numbers_of(series), copy=False)
    if series.dtype.kind in "mM":
        return series
    is_mixed = pd.api.types.infer_dtype(series).startswith("mixed")
    return _without_blanks(as_factor(series.map(str, na_action="ignore") if is_mixed else series))


def _without_blanks(series: pd.Series) -> pd.Series:
    labels = [label for label in series.cat.categories if isinstance(label, str)]
    spellings: dict[str, str] = {}
    for label in labels:
        if label.strip() and (first := spellings.setdefault(" ".join(label.split()), label)) != label:
            warn(f"The column {series.name!r} has both {first!r} and {label!r}, as separate levels.", UserWarning)
            break
    blank = [label for label in labels if not label.strip()]
    return series.cat.remove_categories(blank) if blank else series


def _without_unused(factor: pd.Series) -> pd.Series:
    """pandas sorts the rows to find them, so it is asked only if there are any."""
    counts = factor.array.value_counts(dropna=True)
    return factor if counts.all() else factor.cat.remove_unused_categories()


def as_factor(values: pd.Series | pd.Categorical | np.ndarray) -> pd.Series:
    """A Categorical with no unused level, in which 3.0 is 3."""
    factor = _without_unused(pd.Series(values).astype("category"))
    levels = factor.cat.categories
    is_whole = levels.dtype.kind == "f" and np.all(levels % 1 == 0) and np.all(np.abs(levels) < 2**53)
    return factor.cat.rename_categories(levels.astype(int)) if is_whole else factor


def with_levels(factor: pd.Series, levels: list[Hashable]) -> pd.Series:
    """Labels that are not among `levels` come after them."""
    places = np.array(places_among(factor.cat.categories, levels), np.int32)
    unseen = factor.cat.categories[places < 0].tolist()
    places[places < 0] = len(levels) + np.arange(len(unseen))
    codes = np.append(places, np.int32(-1))[factor.cat.codes]
    return pd.Series(pd.Categorical.from_codes(codes, [*levels, *unseen]), factor.index, name=factor.name)


def cells(columns: Iterable[pd.Series | np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """For each row, which of the distinct combinations it has; and for each of those, a row that has it."""
    codes = np.zeros((), int)
    for column in columns:
        own, distinct = pd.factorize(column, sort=True)
        codes = own if np.ndim(codes) == 0 else pd.factorize(codes * len(distinct) + own, sort=True)[0]
    rows = np.empty(codes.max() + 1, int)
    rows[codes] = np.arange(len(codes))
    return codes.astype(np.int32), rows


def crossed(factors: list[pd.Series]) -> pd.Series:
    """The levels of `a:b` are such as "north:3". A colon inside a label is escaped, so that no two levels merge."""
    if len(factors) == 1:
        return factors[0]
    codes, rows = cells(factor.cat.codes for factor in factors)
    parts = [[re.sub(r"([\\:])", r"\\\1", plainly(label)) for label in factor.iloc[rows]] for factor in factors]
    return pd.Series(pd.Categorical.from_codes(codes, list(map(":".join, zip(*parts, strict=True)))))
