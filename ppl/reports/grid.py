"""A reference grid: each predictor's levels, or its mean, with those that are not in focus averaged over."""

import math
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ppl.data.categories import places_among
from ppl.errors import OptionError
from ppl.formulas.columns import DataSource
from ppl.formulas.encoding import Encoder, Piece, with_constant
from ppl.messages.wording import listing, suggest
from ppl.reports.regression import FittedRegression, Rows
from ppl.tracing.batches import require_room

At = Mapping[str, object]


class Grid:
    """Its cells are the combinations of `by` and then `names`, of which the last changes fastest.

    A term is averaged over its own columns alone, so the whole grid is made only for a nonlinear formula.
    """

    def __init__(self, fitted: FittedRegression, names: Sequence[str], by: Sequence[str], at: At | None) -> None:
        if not isinstance(at, Mapping | None):
            raise OptionError(f"at must be a dict of values by column, such as {{'age': [30, 60]}}, but is {at!r}.")
        self._fitted = fitted
        self._at = {fitted.require_column(name, "A key of at"): own for name, own in (at or {}).items()}
        self.focus = [fitted.require_column(name, "by") for name in by]
        self.focus += [fitted.require_column(name, "name") for name in names]
        if not names or len({*self.focus}) < len(self.focus):
            raise OptionError(f"Give at least one name, and each column once, but name is {names} and by is {by}.")
        self.values = {name: self._values(name) for name in [*fitted.columns, *filter(None, [self._trials])]}
        self.shape = [len(self.values[name]) for name in self.focus]
        self.cells = math.prod(self.shape)

    @property
    def _trials(self) -> str | None:
        return self._fitted.recipe.outcome.trials

    def _values(self, name: str) -> list[Hashable]:
        fitted, levels = self._fitted, self._fitted.levels(name)
        if name not in self._at and not levels and fitted.is_time(name):
            return fitted.source[name].drop_duplicates().sort_values().tolist()
        if name not in self._at:
            return levels or self._made_levels(name) or [_mean(fitted.source[name], fitted.weights)]
        given = self._at[name]
        values = pd.Index(given if pd.api.types.is_list_like(given) else [given]).tolist()
        if levels:
            places = [places_among([value], levels)[0] for value in values]
            for value in (value for value, place in zip(values, places, strict=True) if place < 0):
                raise OptionError(
                    f"at gives {name!r} the value {value!r}, but its levels are {listing(map(repr, levels), most=20)}."
                    + suggest(value, levels) * isinstance(value, str)
                )
            values = [levels[place] for place in places]
        elif (kind := fitted.source[name].dtype.kind) in "mM":
            values = list((pd.to_timedelta if kind == "m" else pd.to_datetime)(values))
        elif not all(isinstance(value, Real) and math.isfinite(value) for value in values):
            raise OptionError(f"at must give {name!r} finite numbers, but gives it {given!r}.")
        if not values:
            raise OptionError(f"at gives {name!r} no values.")
        return values

    def _made_levels(self, name: str) -> list[Hashable]:
        """For a column that is only there to make one factor, as in C(day.dt.month): a value from each level."""
        designs = dict.fromkeys(one.design for one in self._fitted.predictors)
        found = [
            own.made_levels.get(name) for one in designs for own in (one.fixed, one.offsets) if name in own.columns
        ]
        return found[0] if found and found[0] and all(one == found[0] for one in found) else []

    def labels(self, names: Sequence[str]) -> pd.DataFrame:
        """Of the combinations of these columns."""
        sizes = [len(self.values[name]) for name in names]
        codes = np.indices(sizes).reshape(len(names), math.prod(sizes))
        columns = {name: pd.Index(self.values[name]).take(own) for name, own in zip(names, codes, strict=True)}
        return pd.DataFrame(columns, pd.RangeIndex(codes.shape[1]))

    def rows(self, weights: sp.csr_array | None = None) -> Rows:
        """The cells, or these combinations of them."""
        fitted, designs = self._fitted, list(dict.fromkeys(one.design for one in self._fitted.predictors))
        encoders = [encoder for design in designs for encoder in (design.fixed, design.offsets)]
        sets = dict.fromkeys([(), *(self._averaged(own) for one in encoders for own in one.columns_by_term)])
        sets |= dict.fromkeys(self._averaged(one.term.columns) for one in fitted.latent)
        if fitted.recipe.curve:
            sets = dict.fromkeys([self._averaged(fitted.columns)])
        counts = [math.prod(len(self.values[name]) for name in own) for own in sets]
        require_room(4 * self.cells * sum(counts) * len(self.values), "Give name, by or at fewer values.")
        codes = {name: np.zeros(self.cells * sum(counts), int) for name in fitted.columns}
        start, means = 0, {}
        for own, count in zip(sets, counts, strict=True):
            size, shape = self.cells * count, [*self.shape, *(len(self.values[name]) for name in own)]
            for name, values in zip([*self.focus, *own], np.indices(shape), strict=True):
                codes[name][start : start + size] = values.ravel()
            arrays = np.full(size, 1 / count), start + np.arange(size), np.arange(self.cells + 1) * count
            means[own], start = sp.csr_array(arrays, (self.cells, self.cells * sum(counts))), start + size
        source = DataSource(
            pd.DataFrame({name: fitted.column_of(name, self.values[name], own) for name, own in codes.items()})
        )
        count = self.cells if weights is None else weights.shape[0]
        trials = np.full(count, round(pd.Series(self.values[self._trials]).mean()) if self._trials else 1.0, float)
        if fitted.recipe.curve:
            require_room(4 * source.rows * fitted.uncertainty.width, "Give name, by or at fewer values.")
            (averaging,), rows = means.values(), fitted.rows(source)
            averaging = averaging if weights is None else weights @ averaging
            return rows._replace(
                trials=trials, is_undefined=abs(averaging) @ rows.is_undefined > 0, averaging=averaging
            )

        def averages(encoder: Encoder) -> list[Piece]:
            pairs = zip(encoder.columns_by_term, encoder.pieces(source) if encoder.names else [], strict=True)
            return [Piece(means[self._averaged(own)] @ piece.rows()) for own, piece in pairs]

        columns = {design: with_constant(averages(design.fixed), self.cells) for design in designs}
        offsets = {design: with_constant(averages(design.offsets), self.cells)[:, 1:].sum(1) for design in designs}
        if weights is not None:
            columns, offsets = ({design: weights @ one for design, one in own.items()} for own in (columns, offsets))
        placements = fitted.placements(source)
        latent = [list(fitted.latent_parts(one, placements, False)) for one in fitted.predictors]
        found = fitted.of_columns(columns, offsets, trials)
        for i, parts in enumerate(latent):
            for term, part in parts:
                own = means[self._averaged(term.columns)] @ fitted.matrix_of(part)
                found.matrices[i] = found.matrices[i] + (own if weights is None else weights @ own)
        return found

    def _averaged(self, columns: list[str]) -> tuple[str, ...]:
        return tuple(sorted(name for name in columns if name not in self.focus and len(self.values[name]) > 1))


def _mean(column: pd.Series, weights: np.ndarray) -> Hashable:
    if column.dtype.kind in "mM":
        span = (column - (first := column.iloc[0])) / pd.Timedelta(seconds=1)
        return first + pd.Timedelta(seconds=np.average(span, weights=weights))
    return float(np.average(column, weights=weights))
