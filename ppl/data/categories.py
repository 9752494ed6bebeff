"""The codes that new data must share with the fit."""

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any

import pandas as pd

from ppl.data.labels import Origin
from ppl.errors import DataError
from ppl.messages.wording import listing

NEW_LEVELS_ADVICE = ' If those are new groups, predict with new_levels="sample".'
_PADDED = re.compile(r"^(-?\d+)\.0+$|^([\d-]{10})[ T]00:00:00(?:\.0+)?$")
_ZONED = re.compile(r"[\d-]{10}[ T][\d:.]+[+-]\d\d:\d\d")
_INTERVAL = re.compile(r"([(\[])([^,]+), ([^,]+)([)\]])")


class MadeCategories:
    """The Categoricals that one run of a model makes, as by .astype("category"), and those that the fit made."""

    def __init__(self, fitted: Mapping[str, list[str]] | None = None, may_grow: bool = False) -> None:
        self.labels: dict[str, list[str]] = {}
        self._fitted, self._may_grow = fitted or {}, may_grow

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
            series = recoded(f"column {series.name!r}", series, self._fitted[key], self._may_grow)
        self.labels[key] = [str(label) for label in series.cat.categories]
        return series


_current: ContextVar[MadeCategories | None] = ContextVar("made_categories", default=None)


def with_settled_categories(result: object, sources: Sequence[Origin]) -> Any:
    """Note each Categorical that the running model has just made from `sources`, and give it the fit's codes."""
    if not (made := _current.get()) or not isinstance(result, pd.Series | pd.DataFrame):
        return result

    def is_new(name: Hashable, dtype: object) -> bool:
        if not isinstance(dtype, pd.CategoricalDtype):
            return False
        return not any(
            (c.name, c.categories) == (name, tuple(dtype.categories)) for source in sources[:1] for c in source.columns
        )

    if result.ndim == 1:
        return made.settle(result) if is_new(result.name, result.dtype) else result
    for j, (name, dtype) in enumerate(result.dtypes.items()):
        if is_new(name, dtype):
            result.isetitem(j, made.settle(result.iloc[:, j]))
    return result


def places_among(labels: Iterable[object], known: Iterable[object]) -> list[int]:
    """Where each label is among the known ones, or -1. They are matched as text, and failing that by value."""
    texts, index = list(map(str, labels)), {str(label): place for place, label in enumerate(known)}
    places = [index.pop(text, -1) for text in texts]
    others = {_by_value(text): place for text, place in index.items()} if -1 in places else {}
    return [place if place >= 0 else others.pop(_by_value(text), -1) for text, place in zip(texts, places, strict=True)]


def _by_value(text: str) -> str:
    if ends := _INTERVAL.fullmatch(text):
        return "".join(f"{_by_value(part)}," for part in ends.groups())
    if _ZONED.fullmatch(text) and pd.notna(instant := pd.to_datetime(text, utc=True, errors="coerce")):
        return str(instant)
    return {"False": "0", "True": "1"}.get(text) or _PADDED.sub(r"\1\2", text)


def plainly(label: object) -> str:
    """As text, in which 4.0 is 4 and midnight is its date, whatever other labels stand beside it."""
    return label if isinstance(label, str) else _PADDED.sub(r"\1\2", str(label))


def recoded(what: str, series: pd.Series, labels: list[str], may_grow: bool) -> pd.Series:
    """A Categorical with these categories. Any others come after them."""
    series = series.astype("category")
    own, present = series.cat.categories, set(series.cat.remove_unused_categories().cat.categories)
    places = places_among(own, labels)
    unseen = sorted((label for label, at in zip(own, places, strict=True) if at < 0 and label in present), key=str)
    if unseen and not may_grow:
        raise DataError(
            f"{what} has {listing(repr(str(label)) for label in unseen)}, which the fitted data lack; they had "
            f"{listing(labels)}.{NEW_LEVELS_ADVICE}"
        )
    originals = dict(zip(places, own, strict=True))
    return series.cat.set_categories([*(originals.get(at, label) for at, label in enumerate(labels)), *unseen])
