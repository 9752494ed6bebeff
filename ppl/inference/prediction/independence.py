"""Check that a row's prediction does not depend on the rows beside it.

The model runs at one draw with made-up rows after the new ones. A mean, a rank or sorted codes then change the earlier
rows, while lags and running sums do not. Codes by first appearance show when two labels lead, in either order.
Only columns that differ from the fit's are varied: the statistics of the others are the fit's.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl.errors import ModelError
from ppl.inference.prediction.blame import close_entries, first_line_that_differs, is_close
from ppl.inference.prediction.neighbours import Column, Edit, rearranged
from ppl.inference.prediction.probe import Reader, Reading, SiteInputs
from ppl.messages.source import warn
from ppl.modelling.fingerprints import (
    MOST_COLUMNS,
    Fingerprint,
    arrays_of,
    fingerprints_of,
    series_of,
    with_arrays,
    with_rows_as_fitted,
)
from ppl.modelling.model import Model
from ppl.tracing.recording import running

_MOST_TABLES = 4
_FEW = 8  # columns
_SAMPLED = 200  # rows of a longer table
_ADDED = 401  # enough to move a quantile; a prime, so that a model which reshapes its rows fails, and mixes none
_MIXED = 48  # of those differ from a real row in some columns only, and so stay in its groups

_STATISTIC = (
    "a row's prediction depends on the rows beside it, as through a mean, a rank, a first value, bins or codes, "
    "which would come from the new rows and not from the fitted ones. Compute such things outside the model, from the "
    "fitted data, and pass them in; make groups a Categorical, or use .astype('category')."
)
_CODES = (
    "labels are numbered in the order in which they appear, so the new rows would get other codes than the fit gave. "
    "Make the groups a Categorical, or use .astype('category'), and index with that."
)
_TIED = (
    "a new level changes the predictions for the other levels, as when effects are centred on their mean. "
    "Include the new levels when you fit, as levels that have no rows, or leave the effects uncentred."
)


class _Finding(NamedTuple):
    problem: str
    site: str
    one: Reading
    other: Reading
    rows: slice  # that should have been the same in both


_Shapes = list[tuple[int, ...]]
_Verdict = list[_Finding] | None  # None where a test says nothing


def require_independent_rows(
    model: Model, read: Reader, fitted: Mapping[str, list[Fingerprint]] | None, is_new: bool
) -> None:
    """Unless the rows are known to be new, a fit with no fingerprints may be of these very data. Then it only warns."""
    with running(), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        model = with_rows_as_fitted(model, fitted or {})
        findings = (finding for table in _tables(model, read, fitted or {}) for finding in table.findings())
        if (found := next(findings, None)) is None:
            return
        source = found.one.sites[found.site].source
        line = first_line_that_differs(found.one, found.other, found.rows, source)
    text = f"Site {found.site!r}: {found.problem} If that is what you mean, pass recompute=True.\n  {line}"
    if fitted is not None or is_new:
        raise ModelError(text)
    warn(f"This fit does not record its data. Unless these are the same, the result is wrong. {text}", UserWarning)


def _tables(model: Model, read: Reader, fitted: Mapping[str, list[Fingerprint]]) -> list["_Table"]:
    """The arguments of one length are taken for one table. Only those that have changed since the fit count."""
    arrays = arrays_of(model)
    new: dict[int, list[Column]] = {}
    old: dict[int, list[Column]] = {}
    for path, data in arrays.items():
        now, then = fingerprints_of(data), fitted.get(path, [])
        for place, values in enumerate(series_of(data)):
            known = then[place] if len(then) == len(now) else None
            if values.notna().any():  # an outcome may be absent
                is_old = known is not None and known[:2] == now[place][:2]
                (old if is_old else new).setdefault(len(data), []).append(Column(path, place, values, known))
    tables = []
    for rows in sorted({*new, *(old if read.unseen else ())}, reverse=True)[:_MOST_TABLES]:
        changed = new.get(rows, [])
        is_fitted_length = not changed or any(c.fitted is None or c.fitted.rows == rows for c in changed)
        same = old.get(rows, []) if is_fitted_length else []  # otherwise they are as long by chance
        others = {c.path for c in old.get(rows, [])} - {c.path for c in changed + same}
        paths = {path for path, data in arrays.items() if len(data) == rows} - others
        varied = sorted(changed, key=lambda c: c.values.dtype == float)[:MOST_COLUMNS]
        tables.append(_Table(model, read, paths, rows, varied, same))
    return tables


class _Table:
    """The arguments at `paths`, of which some columns have `changed` since the fit and others are the `same`."""

    def __init__(
        self, model: Model, read: Reader, paths: set[str], rows: int, changed: list[Column], same: list[Column]
    ) -> None:
        self._model, self._read, self._paths, self._all = model, read, paths, np.arange(rows)
        self._changed, self._same, self._random = changed, same, np.random.default_rng(0)
        self._kept = self._sample()
        self._added = np.append(self._random.choice(self._kept, _ADDED - 1), self._kept[-1])  # np.roll lags it
        self._windows: dict[str, _Shapes] = {}  # by site that has a row for each of these, the kept rows' part

    def _sample(self) -> np.ndarray:
        """With each column's extremes and first gap, which may be the only rows that a statistic affects."""
        if len(self._all) <= _SAMPLED:
            return self._all
        numbers = [column.values.to_numpy() for column in self._changed if column.values.dtype in (float, int)]
        extremes = [find(values) for values in numbers for find in (np.nanargmin, np.nanargmax)]
        firsts = [find(column.values.isna()) for column in self._changed for find in (np.argmin, np.argmax)]
        return np.unique([*extremes, *firsts, *self._random.choice(self._all, _SAMPLED, replace=False)])

    def _reading(
        self, rows: np.ndarray, columns: Sequence[Column] = (), edit: Callable[[Column], Edit] | None = None
    ) -> Reading | None:
        """None if the model cannot run on such data, which says nothing against it."""

        def change(path: str, data: Any) -> Any:
            edits = {column.place: edit(column) for column in columns if edit and column.path == path}
            return rearranged(data, rows, edits) if path in self._paths else data

        with suppress(Exception):
            return self._read(with_arrays(self._model, change))
        return None

    def findings(self) -> Iterator[_Finding]:
        base, copied = self._reading(self._kept), self._reading(np.append(self._kept, self._added))
        is_appended = bool(base and copied)
        if base and copied:
            self._follow(base, copied)
        elif base := self._reading(self._all):
            copied = self._overwrite_half(base)
        if not base:
            return
        yield from self._tied_levels(base)
        if copied and self._windows and self._changed:
            # Varied together, a group's label would hide that the model takes the group's first value.
            moved = [c for c in self._changed if not c.appears_as_fitted]
            for columns in [[c] for c in moved] if len(moved) <= _FEW else [moved]:
                yield from _bisected(self._by_appearance, columns)
            for finding in self._by_statistic(base if is_appended and not self._same else copied, copied):
                if not self._reorders(finding.site):
                    yield finding
                del self._windows[finding.site]
        is_site_per_row = copied is not None and len(copied.sites) > len(base.sites)
        others = [
            name
            for name, site in base.sites.items()
            if site.kind != "deterministic" and name not in self._windows and (site.shape or is_site_per_row)
        ]
        yield from _bisected(partial(self._by_reference, others), self._changed if others else [])

    def _follow(self, base: Reading, copied: Reading) -> None:
        """If the table holds offsets into a longer one, its last row ends where the next begins, and is left out."""
        rows = len(self._kept)
        rising = (c.values for c in self._changed if c.values.dtype == int and c.values.is_monotonic_increasing)
        longest = max(map(len, arrays_of(self._model).values()))
        spare = 1 < len(self._all) < longest and any(values.iloc[0] == 0 for values in rising)
        for name, site in base.sites.items():
            if _grew(site, copied.sites.get(name, site)):
                self._windows[name] = [(first - (spare and first == rows), *rest) for first, *rest in site.shapes]

    def _overwrite_half(self, base: Reading) -> Reading | None:
        """Where something else fixes the number of rows, as an argument N does. A square may be transposed."""
        rows, half = len(self._all), (len(self._all) + 1) // 2
        self._paths -= {path for path, data in arrays_of(self._model).items() if np.shape(data) == (rows, rows)}
        self._kept, self._added = self._all[:half], self._random.choice(half, rows - half)
        self._windows = {
            name: [tuple(half if size == rows else size for size in shape) for shape in site.shapes]
            for name, site in base.sites.items()
            if rows in site.shape and rows > 1
        }
        return self._reading(np.append(self._kept, self._added))

    def _compared(self, problem: str, one: Reading | None, other: Reading | None, last: bool = False) -> _Verdict:
        if not (one and other):
            return None
        verdicts = {name: _differs(one, other, name, shapes, last) for name, shapes in self._windows.items()}
        rows = slice(-len(self._kept), None) if last else slice(len(self._kept))
        found = [_Finding(problem, name, one, other, rows) for name, differs in verdicts.items() if differs]
        return found if found or None not in verdicts.values() else None

    def _tied_levels(self, base: Reading) -> Iterator[_Finding]:
        """A further new level, which no row has, must change nothing."""
        for parameter in self._read.unseen:
            with suppress(Exception):
                longer = self._read.lengthened(base, parameter)
                for name, site in base.sites.items():
                    if (site.kind == "observe" or name in self._windows) and _differs(base, longer, name, site.shapes):
                        yield _Finding(_TIED, name, base, longer, slice(None))

    def _by_statistic(self, base: Reading, copied: Reading) -> Iterator[_Finding]:
        """Copies of the rows follow them, and then copies with higher values, and with lower ones."""
        kept, count = self._kept, len(self._added)
        is_varied = self._random.random((len(self._changed), count)) < 0.5
        is_varied[:, min(_MIXED, count // 2) :] = True
        is_varied[:, -1] = count < _ADDED
        places = {column: len(kept) + np.flatnonzero(row) for column, row in zip(self._changed, is_varied, strict=True)}
        rows = np.append(kept, self._added)

        def edit(upward: bool, c: Column) -> Edit:
            size = len(places[c])
            return Edit(places[c], c.above(kept, size, bool(self._read.unseen)) if upward else c.below(kept, size))

        def varied(upward: bool, columns: Sequence[Column]) -> _Verdict:
            other = self._reading(rows, columns, partial(edit, upward))
            if not (other or upward or len(columns) > 1):
                return self._with_label_replaced(columns[0])
            is_recounted = upward and other and other.sizes != copied.sizes  # shapes were checked against the fit's
            return None if is_recounted else self._compared(_STATISTIC, copied, other)

        def varied_by_group(upward: bool, columns: Sequence[Column]) -> _Verdict:
            """A covariate of the groups is its own group mean. So it is varied again, in new groups only."""
            if not (found := varied(upward, columns)):
                return found
            pairs = [(c, k) for c in self._changed for k in self._changed + self._same if c.is_constant_within(k)]
            covariates, keys = [c for c in columns if c in dict(pairs)], list(dict.fromkeys(k for _, k in pairs))

            def in_new_groups(moved: Sequence[Column], c: Column) -> Edit:
                is_lower = c in moved and not upward and not (c in keys and c.joins_groups(upward))
                values = c.below(kept, count) if is_lower else c.above(kept, count, new_categories=True)
                return Edit(len(kept) + np.arange(count), values)

            one, other = (self._reading(rows, [*keys, *c], partial(in_new_groups, c)) for c in ([], covariates))
            if not pairs or self._compared(_STATISTIC, one, other) != []:
                return found
            rest = [c for c in columns if (not c.joins_groups(upward) if c in keys else c not in covariates)]
            return list(_bisected(partial(varied, upward), rest))

        yield from self._compared(_STATISTIC, base, copied) or ()
        for upward in (True, False):
            yield from _bisected(partial(varied_by_group, upward), self._changed)

    def _with_label_replaced(self, column: Column) -> _Verdict:
        """For a model that takes no further label: its last moves to the later rows, and sorts first."""
        if column.sorts_as_fitted:
            return None
        kept, codes = self._kept, pd.factorize(column.values.iloc[self._kept], sort=True)[0]
        is_last = codes == codes.max()
        rows = np.append(np.where(is_last, kept[is_last.argmin()], kept), [kept[is_last.argmax()]] * len(self._added))
        later = np.arange(len(kept), len(rows))
        other = self._reading(rows, [column], lambda c: Edit(later, c.below(kept, 1)[0]))
        return self._compared(_STATISTIC, self._reading(rows), other)

    def _by_appearance(self, columns: Sequence[Column]) -> _Verdict:
        """Copies of the first row lead, and either the first or the second of them has another label."""
        rows = np.append(np.full(max(len(self._added), 2), self._kept[0]), self._kept)

        def with_other_label(row: int, start: int = 0) -> Reading | None:
            return self._reading(rows[start:], columns, lambda c: Edit(np.array([row]), c.two_labels(self._kept)[1:]))

        def swapped(column: Column) -> Edit:
            labels, values = column.two_labels(self._kept), column.values.iloc[rows]
            places = np.flatnonzero(values.isin(labels))
            return Edit(places, [labels[int(row > 0 and values.iloc[row] == labels[0])] for row in places])

        one = with_other_label(0)
        if not (found := self._compared(_CODES, one, with_other_label(1), last=True)):
            return found
        if len(columns) > 1:
            return None
        # A filter of earlier values feels their order too. But codes stay the same when two labels swap,
        if self._compared(_CODES, one, self._reading(rows, columns, swapped), last=True) == []:
            return found
        # and the first row, as in t - t[0], counts as much however long ago it was.
        column, recent = columns[0], with_other_label(0, start=len(rows) - len(self._kept) - 2)
        if column.starts_as_fitted:
            return []
        if keys := list(filter(column.is_constant_within, self._changed + self._same)):
            # A covariate may be read from its group's first row. So the leading rows get a group of their own.
            leading = np.arange(len(rows) - len(self._kept))

            def apart(row: int, c: Column) -> Edit:
                if c is column:
                    return Edit(np.array([row]), c.two_labels(self._kept)[1:])
                return Edit(leading, c.above(self._kept, 1, new_categories=True)[0])

            first, second = (self._reading(rows, [column, *keys], partial(apart, row)) for row in (0, 1))
            if not self._compared(_STATISTIC, first, second, last=True):
                return []
        is_timeless = self._compared(_STATISTIC, one, recent, last=True) == []
        return [finding._replace(problem=_STATISTIC) for finding in found if is_timeless]

    def _reorders(self, name: str) -> bool:
        """Whether the model sorts its rows, so that what is later in the data need not be later in the site."""
        rows = np.append(self._kept, self._kept[0])

        def arrays(rows: np.ndarray, lowered: int | None = None) -> list[np.ndarray]:
            columns = [] if lowered is None else self._changed
            reading = self._reading(rows, columns, lambda c: Edit(np.array([lowered]), c.below(self._kept, 1)))
            site = reading.sites.get(name) if reading else None
            return [array for array in site.arrays if array.shape[:1] == site.shape[:1]] if site else []

        def is_permuted(one: list[np.ndarray], other: list[np.ndarray]) -> bool:
            pairs = list(zip(one, other, strict=False))
            is_reversed = all(is_close(a, b[::-1]) for a, b in pairs)
            return not is_reversed and all(is_close(np.sort(a, None), np.sort(b, None)) for a, b in pairs)

        if (lowered := arrays(rows, -1)) and all(map(is_close, lowered, arrays(rows))):  # it reads positions alone
            return False
        return is_permuted(arrays(self._kept), arrays(self._kept[::-1])) or is_permuted(lowered, arrays(rows[::-1], 0))

    def _by_reference(self, sites: list[str], columns: Sequence[Column]) -> _Verdict:
        """For sites that look rows up, or sum them by group: two rows that nothing refers to must not move them."""
        rows, is_whole = np.append(self._all, self._all[[-1, -1]]), len(columns) == len(self._changed)
        keys = [column for column in self._same if is_whole and column.values.dtype != float]

        def with_strangers(distances: list[int]) -> Reading | None:
            def edit(c: Column) -> Edit:
                values = c.above(self._all, 4, new_categories=True)
                return Edit(np.array([-2, -1]), [values[k] for k in (distances if c in columns else [0, 1])])

            return self._reading(rows, [*columns, *keys], edit)

        base, other = None if self._same else self._reading(self._all), with_strangers([2, 3])
        if other and not (base and base.sizes == other.sizes):
            base = with_strangers([0, 1])
        if not (base and other and base.sizes == other.sizes):
            return None
        moved = [name for name in sites if _has_moved(base, other, name, is_whole)]
        # A forecast reads the end of its history, while a statistic is the same in any order.
        if not (swapped := with_strangers([3, 2]) if moved else None):
            return []
        symmetric = (name for name in moved if not _has_moved(other, swapped, name, True))
        return [_Finding(_STATISTIC, name, base, other, slice(len(self._all))) for name in symmetric]


def _bisected(test: Callable[[Sequence[Column]], _Verdict], columns: Sequence[Column]) -> Iterator[_Finding]:
    """Columns are varied together. One that the model cannot take must not hide the others."""
    if columns and (verdict := test(columns)) is not None:
        yield from verdict
    elif len(columns) > 1:
        for half in (columns[: len(columns) // 2], columns[len(columns) // 2 :]):
            yield from _bisected(test, half)


def _grew(site: SiteInputs, longer: SiteInputs) -> bool:
    return any(0 < after - before <= _ADDED for before, after in zip(site.shape, longer.shape, strict=False))


def _differs(one: Reading, other: Reading, name: str, shapes: _Shapes, last: bool = False) -> bool | None:
    """In the first entries along each axis, or the last. None if made-up rows have spoilt the real ones with NaN."""
    if name not in one.sites or name not in other.sites:
        return None
    for a, b, shape in zip(one.sites[name].arrays, other.sites[name].arrays, shapes, strict=False):
        window = tuple(slice(-size, None) if last else slice(size) for size in map(min, a.shape, b.shape, shape))
        if a.ndim == b.ndim and not is_close(a[window], b[window]):
            return None if np.any(np.isnan(b[window]) > np.isnan(a[window])) else True
    return False


def _has_moved(one: Reading, other: Reading, name: str, has_new_keys: bool) -> bool:
    """Whether the site's rows have values that are nowhere in the other reading, and more than two groups' worth."""
    for a, b in zip(one.sites[name].arrays, other.sites[name].arrays, strict=False) if name in other.sites else ():
        if a.size and b.size and not np.isnan(b := np.sort(b, None)).all():
            places = np.searchsorted(b, a)
            is_found = close_entries(a, b.take(places, mode="clip")) | close_entries(a, b.take(places - 1, mode="clip"))
            lost = np.sum(~is_found.reshape(len(a), -1).all(axis=1))
            if lost > (min if has_new_keys else max)(2, len(a) / 2):
                return True
    return False
