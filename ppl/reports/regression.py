"""A formula beside its fit. For any rows, each predictor is a sparse matrix times the parameters."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ppl.data.categories import places_among
from ppl.errors import DataError, ModelError, OptionError
from ppl.formulas.columns import DataSource
from ppl.formulas.design import ModelMatrices
from ppl.formulas.encoding import with_constant
from ppl.formulas.latent.base import Derived, Latent, Loadings, Placement
from ppl.formulas.predictor import Predictor
from ppl.formulas.regression import RegressionModel
from ppl.inference.arviz_versions import Fit
from ppl.inference.fitted import Fitted
from ppl.inference.modes.result import ModeResult
from ppl.inference.prediction.levels import in_one_spelling
from ppl.inference.summary.uncertainty import BLOCK_ENTRIES, Bounds, Quantities, Uncertainty, picking
from ppl.messages.wording import listing, suggest
from ppl.modelling.model import Model
from ppl.reports import response
from ppl.reports.checks import require_covariance
from ppl.reports.derived import with_derived
from ppl.threads import cut

UNDEFINED = "undefined: the data have no rows for a level, or a combination of levels, that it needs"
_LEAST_LEFT = 1e-10  # of a variance's terms: a correlation near -1 is kept to 12 digits


class Rows(NamedTuple):
    """The predictors and then the constants, each `matrix @ values + offset`.

    A nonlinear formula has `covariates` too. Its rows can be combined only after the curve, which `averaging` does;
    then `trials` and `is_undefined` are those of the combinations.
    """

    matrices: list[sp.csr_array]
    offsets: list[np.ndarray]
    trials: np.ndarray
    is_undefined: np.ndarray
    covariates: Sequence[np.ndarray] = ()
    averaging: sp.csr_array | None = None

    def part(self, rows: slice | np.ndarray) -> "Rows":
        matrices, offsets = ([one[rows] for one in own] for own in (self.matrices, self.offsets))
        return Rows(
            matrices, offsets, self.trials[rows], self.is_undefined[rows], [one[rows] for one in self.covariates]
        )


class FittedRegression:
    """`routine` is the caller, for messages.

    Without `groups`, all group effects are 0, and so is a series or a map, unless its columns are `asked` about.
    """

    def __init__(
        self, model: Model, fit: "Fit | ModeResult", routine: str, groups: bool, asked: Sequence[object] = ()
    ) -> None:
        self.fitted = Fitted(model, fit)
        self.fitted.require_current()
        if not isinstance(model, RegressionModel):
            raise ModelError(
                f"{routine} needs a model from ppl.regression, since it reads the formula's terms. For a model written "
                "by hand there are ppl.summary, ppl.hypothesis and ppl.expected_outcomes."
            )
        if groups not in (True, False):
            raise OptionError(f"groups must be True or False, but is {groups!r}.")
        self.model, self.recipe = model, model.function
        self.predictors = self.recipe.predictors
        self.encoders = [*self.recipe.covariates, *(one.design.fixed for one in self.predictors)]
        self.family, self.prefix = self.recipe.family, model._prefix
        self.has_groups = groups and any(one.by_group for one in self.predictors)
        unused = [self.prefix + one.name for own in self.predictors for one in own.by_group if not self.has_groups]
        self.latent = [
            one
            for one in self.recipe.latent
            if groups or not one.term.is_group or all(name in asked for name in one.term.columns)
        ]
        self._is_as_fitted, self._derived = groups, dict[Hashable, np.ndarray]()
        unused += [self.prefix + name for one in self.recipe.latent if one not in self.latent for name in one.effects]
        given, sites = model._given_to_formula, [one for one in self.recipe.sites if self.prefix + one not in unused]
        self.fitted.require_sites([self.prefix + name for name in sites if name not in given])
        self.uncertainty = self.fitted.uncertainty(without=unused)
        self.given = {name: np.asarray(given[name], float) for name in sites if name in given}
        for name, value in self.given.items():
            own = value if value.ndim else np.full(self._sizes[name], value)
            self.uncertainty = self.uncertainty.extended(self.prefix + name, own[None])
        require_covariance(self.fitted, self.uncertainty.places.keys() - unused)

    @property
    def _sizes(self) -> dict[str, int]:
        """Of each site, or of one level of a group's effects."""
        sizes = {one.name: math.prod(one.shape) for one in self.recipe.parameters}
        sizes |= {one.name: sizes[one.sd.name] for one in self.recipe.effects}
        sizes |= {name: size for one in self.latent for name, size in one.effects.items()}
        return sizes | {effects.name: len(own) for one in self.predictors for effects, own in one.curves.values()}

    @property
    def source(self) -> DataSource:
        """The model's own data."""
        if "source" not in self.model._cache:
            self.model._cache["source"] = DataSource(self.model._frame)
        return self.model._cache["source"]

    @cached_property
    def weights(self) -> np.ndarray:
        weights = self.model.arguments["weights"]
        return np.ones(self.source.rows) if weights is None else np.asarray(weights, float)

    @cached_property
    def columns(self) -> list[str]:
        """Those in the terms and the offsets, but for any that only group terms have."""
        encoders = [own for one in self.predictors for own in (one.design.fixed, one.design.offsets)]
        terms = [one.term for one in self.latent if not (one.term.is_group and self._is_as_fitted)]
        own = [one.columns for one in (*self.recipe.covariates, *encoders)] + [term.columns for term in terms]
        return list(dict.fromkeys(chain(*own)))

    @property
    def needs(self) -> list[str]:
        return self.recipe.needs if self._is_as_fitted else self.columns

    def require_column(self, name: object, option: str) -> str:
        if name not in self.columns:
            if isinstance(name, str) and name in self.recipe.needs:
                raise OptionError(
                    f"{option} is {name!r}, which the formula has only in a group term. For each group's own "
                    "predictions, use ppl.predict."
                )
            is_spare = isinstance(name, str) and name in self.source.names
            advice = "" if is_spare else suggest(name, self.columns)
            raise OptionError(
                f"{option} is {name!r}, which is not among the formula's predictors.{advice} "
                f"It has {listing(map(repr, self.columns), most=20) or 'none'}."
            )
        return str(name)

    def levels(self, name: str) -> list[Hashable] | None:
        """None for a number."""
        known = [one.design.fixed.levels for one in self.predictors] + [one.term.levels for one in self.latent]
        if (found := next((own[name] for own in known if name in own), None)) is not None:
            return found
        column = self.source[name]
        if isinstance(column.dtype, pd.CategoricalDtype):
            return column.cat.categories.tolist()
        return [False, True] if column.dtype == bool else None

    def is_time(self, name: str) -> bool:
        """Of a series that counts, which has effects only at its own times."""
        return any(one.term.is_group and name in one.term.columns for one in self.latent)

    def column_of(self, name: str, values: Sequence[Hashable], codes: np.ndarray) -> pd.Series:
        """`values[codes]`, held as the data hold that column."""
        dtype = self.source[name].dtype
        if isinstance(dtype, pd.CategoricalDtype):
            labels = dtype.categories.union(pd.Index(values), sort=False)
            return pd.Series(pd.Categorical.from_codes(labels.get_indexer(values)[codes], labels, dtype.ordered))
        return pd.Series(pd.Index(values).take(codes))

    def places(self, name: str) -> np.ndarray:
        return self.uncertainty.places[self.prefix + name]

    def derived(self, key: Hashable, derived: Derived) -> np.ndarray:
        if key not in self._derived:
            name = f"derived/{len(self._derived)}"  # no site's name has a slash
            self.uncertainty = with_derived(self.uncertainty, self.fitted.adtype, name, derived)
            self._derived[key] = self.uncertainty.places[name]
        return self._derived[key]

    def copy(self) -> "FittedRegression":
        """The new levels that it goes on to meet are not added to this one's."""
        (other := copy(self))._derived = self._derived.copy()
        return other

    def placements(self, source: DataSource, grouped_by: DataSource | None = None) -> dict[Latent, Placement]:
        terms = dict.fromkeys(one.term for one in self.latent)  # which the classes of an outcome share
        return {term: term.placed(grouped_by if grouped_by and term.is_group else source) for term in terms}

    def latent_parts(
        self, predictor: Predictor, placements: Mapping[Latent, Placement], samples_new_levels: bool
    ) -> Iterator[tuple[Latent, Loadings]]:
        for own in (one for one in predictor.latent if one in self.latent):
            if own.term.new_groups(placement := placements[own.term]) and not samples_new_levels:
                raise DataError(
                    f"The fit lacks a series that the rows have in {own.term.call}. For a typical one, pass "
                    "groups=False; to allow for how new ones vary, new_levels='sample'."
                )
            yield own.term, own.loadings(placement, self)

    def matrix_of(self, part: Loadings) -> sp.csr_array:
        entries, values = part
        arrays = values.ravel(), entries.ravel(), np.arange(len(values) + 1) * values.shape[1]
        return sp.csr_array(arrays, (len(values), len(self.uncertainty.values)))

    def entries(self, predictor: Predictor) -> np.ndarray:
        """Of the coefficients of a constant and of all the terms' columns; -1 for a column that has none."""
        intercept, own = predictor.coefficients.intercept, predictor.entries(self.places)
        entries = np.full(len(is_kept := np.concatenate([[bool(intercept)], *predictor.design.fixed.is_kept])), -1)
        entries[is_kept] = np.concatenate([self.places(intercept) if intercept else np.zeros(0, int), *own])
        return entries

    def rows(
        self,
        source: DataSource,
        trials: np.ndarray | None = None,
        samples_new_levels: bool = False,
        grouped_by: DataSource | None = None,
        placements: Mapping[Latent, Placement] | None = None,
    ) -> Rows:
        """The groups are those in `grouped_by`, if that is given."""
        columns, offsets = {}, {}
        for design in dict.fromkeys(one.design for one in self.predictors):
            columns[design] = with_constant(design.fixed.pieces(source), source.rows)
            offsets[design] = design.offset(source) + np.zeros(source.rows)
        groups = self.recipe.groups(grouped_by or source) if self.has_groups else {}
        effects = [list(self._effects(one, source, groups, samples_new_levels)) for one in self.predictors]
        placements = placements or self.placements(source, grouped_by)
        for parts, one in zip(effects, self.predictors, strict=True):
            parts += [part for _, part in self.latent_parts(one, placements, samples_new_levels)]
        found = self.of_columns(columns, offsets, trials)
        for i, parts in enumerate(effects):
            found.matrices[i] = sum(map(self.matrix_of, parts), found.matrices[i])
        return found._replace(covariates=self.recipe.covariates_in(source))

    def of_columns(
        self,
        columns: Mapping[ModelMatrices, sp.csr_array],
        offsets: Mapping[ModelMatrices, np.ndarray],
        trials: np.ndarray | None,
    ) -> Rows:
        """Given each formula's constant and columns, with no group effects."""
        own_offsets = [offsets[one.design] for one in self.predictors]
        count, size = len(own_offsets[0]), len(self.uncertainty.values)
        matrices, is_undefined = [], np.zeros(count, bool)
        for predictor in self.predictors:
            own, entries = columns[predictor.design], self.entries(predictor)[:, None]
            matrices.append(own @ self.matrix_of((entries.clip(0), 1.0 * (entries >= 0))))
            is_undefined |= predictor.design.null_space.is_undefined(own)
        constants = [entry for one in self.recipe.constants.values() for entry in self.places(one.name)]
        matrices += [picking(np.full(count, entry), size) for entry in constants]
        trials = np.ones(count) if trials is None else np.asarray(trials, float)
        return Rows(matrices, own_offsets + [np.zeros(count)] * len(constants), trials, is_undefined)

    def _effects(
        self, predictor: Predictor, source: DataSource, groups: dict[str, pd.Series], samples_new_levels: bool
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each group term: the entries that each row takes, and what multiplies them."""
        design = predictor.design
        for effects, (by, _), encoder in zip(
            predictor.by_group * bool(groups), design.groups, design.slopes, strict=False
        ):
            values, group = encoder.matrix(source).toarray(), groups[":".join(by)].cat
            width, codes, site = values.shape[1], group.codes.to_numpy(), self.prefix + effects.name
            if effects.name in self.given and not np.ndim(self.given[effects.name]):
                yield np.tile(self.places(effects.name), (source.rows, 1)), values
                continue
            places = np.array(self._places_of(effects.name, effects.dim, ":".join(by), group.categories))
            entries, new = self.places(effects.name), np.intersect1d(np.flatnonzero(places < 0), codes)
            if new.size and not samples_new_levels:
                raise DataError(
                    f"The fit has no {':'.join(by)} {listing(map(repr, group.categories[new].tolist()))}. For a "
                    "typical group, pass groups=False; to allow for how new groups vary, new_levels='sample'."
                )
            if new.size:
                places[new] = len(entries) // width + np.arange(len(new))
                root = self._root(effects.sd.name, effects.cor and effects.cor.name)
                _require_digits(values[np.isin(codes, new)], root[0], ":".join(by))
                self.uncertainty = self.uncertainty.with_new_levels(f"new {site}", root, len(new))
                entries = np.append(entries, self.uncertainty.places[f"new {site}"])
            yield entries.reshape(-1, width)[places[codes]], values

    def _places_of(self, name: str, dim: str, group: str, labels: pd.Index) -> Iterable[int]:
        """Where the fit has each level's effects, or -1."""
        known = self.model.arguments["groups"][group]._origin.pandas.cat.categories
        if name not in self.given:
            known = self.fitted.posterior[self.prefix + dim].values
        return places_among(*in_one_spelling(labels.tolist(), np.asarray(known)))

    def _root(self, scales: str, correlations: str | None) -> np.ndarray:
        """Of a level's covariance, for each draw."""
        sd = self.uncertainty.values[self.places(scales)].T
        matrix = np.tile(np.eye(sd.shape[1]), (len(sd), 1, 1))
        if correlations:
            matrix[:, *np.tril_indices(sd.shape[1], -1)] = self.uncertainty.values[self.places(correlations)].T
        values, vectors = np.linalg.eigh(matrix)  # which may be singular
        return sd[..., None] * vectors * np.sqrt(values.clip(0))[:, None]

    def blocks(self, rows: Rows, draws: int = 0) -> list[slice]:
        """So few rows that all their draws, or their errors along each direction, are small."""
        width, classes = draws or self.uncertainty.width, len(self.recipe.outcome.classes or [])
        return cut(0, len(rows.trials), math.ceil(BLOCK_ENTRIES / (4 * width * max(len(rows.matrices), classes))))

    def inputs(self, rows: Rows, uncertainty: Uncertainty | None = None, count: int | None = None) -> list[Quantities]:
        """The family's, from the first `count` of the matrices."""
        found = list(map((uncertainty or self.uncertainty).linear, rows.matrices[:count], rows.offsets))
        if curve := self.recipe.curve:
            own = slice(len(curve.parameters))
            found[own] = [response.on_curve(curve, self.fitted.adtype, found[own], rows.covariates)]
        return found if rows.averaging is None else [one.combined(rows.averaging) for one in found]

    def on_link_scale(self, rows: Rows) -> list[Quantities]:
        """The first formula's predictors."""
        return self.inputs(rows, count=len(self.recipe.means))

    def expected(self, rows: Rows, per_trial: bool = False) -> list[Quantities]:
        """The mean, or each class's probability."""
        trials = np.maximum(rows.trials, 1) if per_trial else rows.trials
        found = response.expected(self.family, self.fitted.adtype, self.inputs(rows), trials)
        if per_trial and self.family.has_trials:
            return [one.scaled(1 / trials, one.values / trials[:, None]) for one in found]
        return found

    def bounds(self, trials: np.ndarray | float = 1.0) -> Bounds:
        """Of what `expected` gives."""
        outcome = self.recipe.outcome
        if outcome.own_link == "logit":
            return 0.0, trials
        if outcome.link == "log":
            return 0.0, np.inf
        return getattr(outcome.support, "lower_bound", -np.inf), getattr(outcome.support, "upper_bound", np.inf)

    def classes(self, scale: str) -> list[Hashable] | None:
        """Those that get a row each. On the link scale, the first is the baseline, and an order has one predictor."""
        outcome = self.recipe.outcome
        if outcome.is_categorical or (outcome.is_ordered and scale == "response"):
            return (outcome.classes or [])[scale == "link" :]
        return None


def _require_digits(slopes: np.ndarray, root: np.ndarray, group: str) -> None:
    """Far from a column's origin, a new level's variance is a small difference of huge terms."""
    if np.sum((slopes @ root) ** 2) < _LEAST_LEFT * np.sum((abs(slopes) @ np.linalg.norm(root, axis=1)) ** 2):
        raise DataError(
            f"Rounding hides how a new {group} varies, since a column of its slopes is so far from 0. Write that "
            "column as center(x), and fit again."
        )


def asked_about(*options: object) -> list[object]:
    """The columns that these name: each is one, or a list or a dict of them."""
    return [name for one in options for name in (one if isinstance(one, list | tuple | Mapping) else [one])]


def as_names(names: str | Sequence[str] | None) -> list[str]:
    return [] if names is None else list(names) if isinstance(names, list | tuple) else [names]  # type: ignore[list-item]
