"""What ppl knows about an array that came from a table: its columns, their categories, and the labels of its rows."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from ppl.data.numbers import is_numeric
from ppl.errors import DataError
from ppl.messages.wording import row_number


@dataclass(eq=False)
class Absence:
    """Marks a column that the fit had and the new data lack, and all that is computed from it. Its numbers are NaN."""

    hidden: bool = False  # the model has turned those NaN into something else, as a comparison does


@dataclass(frozen=True, eq=False)
class ColumnInfo:
    name: Any
    categories: tuple[Any, ...] | None = None
    ordered: bool = False
    text: list[object] | None = None  # the first entries of a column that is neither numeric nor a Categorical
    absent: Absence | None = None

    @staticmethod
    def of(series: pd.Series, absent: Absence | None) -> "ColumnInfo":
        if isinstance(series.dtype, pd.CategoricalDtype):
            return ColumnInfo(series.name, tuple(series.dtype.categories), bool(series.dtype.ordered), absent=absent)
        return ColumnInfo(series.name, text=None if is_numeric(series) else series.iloc[:3].tolist(), absent=absent)

    @property
    def is_quantity(self) -> bool:
        return self.categories is None and self.text is None

    def require_numeric(self, argument: str, as_predictor: bool = False) -> None:
        if as_predictor and self.categories is not None:
            raise DataError(
                f"column {self.name!r} of {argument} is a Categorical, whose codes are not quantities. "
                "Encode it with pd.get_dummies(frame, drop_first=True), or take .astype(float) or .cat.codes."
            )
        if self.absent:
            raise DataError(f"{argument} lacks the column {self.name!r}, which the fitted data had. Add it.")
        if self.text is not None:
            raise DataError(
                f"column {self.name!r} of {argument} is not numeric (it starts {self.text}). Encode it: "
                "pd.get_dummies(frame, drop_first=True) for a predictor, .astype('category') for a class or a group."
            )


@dataclass(frozen=True, eq=False)
class Origin:
    """A Series or DataFrame that nobody else holds."""

    pandas: pd.Series | pd.DataFrame
    indexed: bool = True  # False where the user's table had no index, as in Polars
    absent: Mapping[Hashable, Absence] = field(default_factory=dict)  # by column name

    @cached_property
    def columns(self) -> tuple[ColumnInfo, ...]:
        each = [self.pandas] if self.pandas.ndim == 1 else (series for _, series in self.pandas.items())
        return tuple(ColumnInfo.of(series, self.absent.get(series.name)) for series in each)


class Labelled:
    _origin: Origin | None = None


def origin_of(value: object) -> Origin | None:
    return value._origin if isinstance(value, Labelled) else None


def columns_of(value: object) -> tuple[ColumnInfo, ...]:
    """One for a Series, and none for a bare array."""
    return origin.columns if (origin := origin_of(value)) else ()


def row_labels_of(value: object) -> pd.Index | None:
    return origin.pandas.index if (origin := origin_of(value)) and origin.indexed else None


def require_aligned(name: str, value: object, other_name: str, other: object) -> None:
    left, right = row_labels_of(value), row_labels_of(other)
    if left is not None and right is not None and len(left) == len(right) and not left.equals(right):
        row = next((i for i, (a, b) in enumerate(zip(left, right, strict=True)) if a != b), 0)
        raise DataError(
            f"the rows of {name} and {other_name} do not line up: at row {row_number(row)} their pandas indexes are "
            f"{left.tolist()[row]!r} and {right.tolist()[row]!r}. Align them with b.loc[a.index], or pass "
            ".to_numpy() to pair them by position."
        )
