"""Give the categories of new data the codes that they had in the fit."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count

import pandas as pd

from ppl.errors import DataError
from ppl.messages.wording import listing


class MadeCategories:
    """The Categoricals that one run of a model makes, as by .astype("category"), and those that the fit made."""

    def __init__(self, fitted: Mapping[str, list[str]] | None = None) -> None:
        self.labels: dict[str, list[str]] = {}
        self._fitted = fitted or {}

    @contextmanager
    def noting(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def settle(self, series: pd.Series) -> pd.Series:
        key = next(key for n in count() if (key := f"{series.name} {n}") not in self.labels)
        if key in self._fitted:
            series = recoded(f"column {series.name!r}", series, self._fitted[key])
        self.labels[key] = [str(label) for label in series.cat.categories]
        return series


_current: ContextVar[MadeCategories | None] = ContextVar("made_categories", default=None)


def settled(series: pd.Series) -> pd.Series:
    """For a Categorical that the running model has just made."""
    made = _current.get()
    return made.settle(series) if made else series


def recoded(what: str, series: pd.Series, labels: list[str]) -> pd.Series:
    """A Categorical with these categories, which are matched as text."""
    series = series.astype("category")
    present = map(str, series.cat.remove_unused_categories().cat.categories)
    if unseen := sorted(set(present) - set(labels)):
        raise DataError(
            f"{what} has {listing(map(repr, unseen))}, which the fitted data lack; they had {listing(labels)}."
        )
    originals = {str(label): label for label in series.cat.categories}
    return series.cat.set_categories([originals.get(label, label) for label in labels])
