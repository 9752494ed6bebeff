"""The sites and the structure of a formula, which it can state with no run of its model."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from ppl.contexts.site import Site
from ppl.data.snapshot import as_array
from ppl.data.sparse import SparseData
from ppl.design.merging import distinct_rows
from ppl.distributions.concavity import traced_arguments
from ppl.distributions.families.classes import ClassGLM
from ppl.formulas.design import Inputs
from ppl.formulas.parameters import Parameter
from ppl.formulas.predictor import Linear, Predictor
from ppl.formulas.recipe import MEAN, Recipe
from ppl.inference.summary.uncertainty import picking
from ppl.messages.source import Source
from ppl.messages.wording import counted
from ppl.modelling.statements import axes_of
from ppl.ocl.selection import Backend
from ppl.structure.columns import ModelMatrix
from ppl.structure.statement import (
    MOST_COEFFICIENTS,
    MOST_SCALES,
    Integration,
    Slot,
    StatedPredictor,
    StatedTerm,
    Statement,
    entries_of,
    is_dense,
    joined,
    require,
    require_room_for_basis,
)
from ppl.structure.structure import Reported
from ppl.structure.terms import Correlation

_HERE = Source(__file__, 1)


def can_state(recipe: Recipe, arguments: Mapping[str, Any]) -> bool:
    """Whether it is a GLM of ppl's with group terms and smooths. Only a run can check what else the user gives."""
    outcome, glm = recipe.outcome, recipe.outcome.glm
    is_plain = glm.__module__.startswith("ppl.") and not issubclass(glm, ClassGLM)
    is_plain = is_plain and arguments["y"] is not None and not np.isnan(as_array(arguments["y"])).any()
    has_more = outcome.zeros or arguments["censoring"] or recipe.curve or recipe.residuals or recipe.latent
    has_priors = any(one.coefficients.function for one in recipe.predictors)
    return is_plain and not (has_more or has_priors) and all(one.is_default for one in recipe.parameters)


class _Columns(NamedTuple):
    matrix: np.ndarray | sp.csr_array
    entries: np.ndarray  # of the values that multiply them


class _Rows(NamedTuple):
    """The distinct ones that have any weight."""

    kept: np.ndarray | slice
    weights: np.ndarray
    row_of: np.ndarray  # as in a `Structure`


class StatedRegression:
    """It follows `Recipe.__call__`, and tests/formulas/test_stated.py holds the two together."""

    def __init__(self, recipe: Recipe, arguments: Mapping[str, Any]) -> None:
        self._recipe, self._groups = recipe, arguments["groups"]
        self._predictors = {"eta": recipe.means[0]} | recipe.others
        self._inputs = arguments["inputs"] | {"eta": arguments["inputs"][MEAN]}
        parameters = [own for one in self._predictors.values() for own in one.parameters(self._groups)]
        self.sites = list(map(_site, [*parameters, *recipe.constants.values()]))
        ends = list(accumulate((site.value.size for site in self.sites), initial=0))
        self._places = {site.name: slice(*own) for site, *own in zip(self.sites, ends, ends[1:], strict=False)}
        self._size = ends[-1]

        self._data = {name: as_array(arguments[name]) for name in ("y", "trials") if arguments[name] is not None}
        y, self._weights = self._data["y"], arguments["weights"]
        others = {name: self._data.get(name, 1.0) for name in {*recipe.outcome.arguments, *self._data} - {"y"}}
        glm = recipe.family.likelihood([Linear(np.zeros((len(y), 0)), 0.0, np.zeros(0))], {}, others)
        self.formula, self._glm = glm._formula(y), glm
        self.sites.append(Site(recipe.site, "observe", _HERE, glm, y, weights=self._weights))

    def _entries(self, name: str) -> np.ndarray:
        return np.arange(self._places[name].start, self._places[name].stop)

    @cached_property
    def _rows(self) -> _Rows:
        keys = [*self._data.values(), *map(as_array, self._groups.values())]
        for blocks, slopes, offset, _ in map(self._inputs.get, self._predictors):
            keys += [blocks[0].matrix, *(table.codes for table in blocks[1:]), *sum(slopes, ())]
            keys += [offset] if isinstance(offset, np.ndarray) else []
        count = len(keys[0])
        merged = not any(isinstance(key, SparseData) for key in keys) and distinct_rows(list(map(np.asarray, keys)))
        if not merged and self._weights is None:
            return _Rows(slice(None), np.ones(count), np.arange(count))
        kept, kinds = merged or (np.arange(count),) * 2
        is_counted = (weights := np.bincount(kinds, self._weights, len(kept))) > 0
        numbers = np.where(is_counted, is_counted.cumsum() - 1, -1)
        return _Rows(kept[is_counted], weights[is_counted].astype(float), numbers[kinds])

    def _kept(self, array: np.ndarray | float) -> np.ndarray:
        """A value for each of those rows."""
        rows, weights, _ = self._rows
        return np.asarray(array)[rows] if np.ndim(array) else np.full(len(weights), array)

    def describe(self) -> str:
        (_, weights, row_of), predictors = self._rows, self._recipe.predictors
        columns = sum(len(self._entries(name)) for one in predictors for name in one.coefficients.names)
        effects = sum(len(self._entries(one.name)) for one in self._recipe.effects)
        terms = [counted(columns, "coefficient"), *[counted(effects, "effect")] * bool(effects)]
        return f"{self._recipe.site}: {len(row_of):,} rows, stored as {len(weights):,}; fused: {', '.join(terms)}"

    def can_integrate(self, integration: Integration) -> bool:
        recipe = self._recipe
        return {*integration.sites} == {*recipe.integrated} and {*integration.flat} <= {*recipe.coefficients}

    def statement(self, integration: Integration, backend: Backend) -> Statement:
        recipe, (_, weights, row_of) = self._recipe, self._rows
        require(len(weights))
        is_effect, is_log = np.zeros((2, self._size), bool)
        is_effect[joined([self._entries(name) for name in (*integration.sites, *integration.flat)])] = True
        data = {name: self._kept(values).astype(float) for name, values in self._data.items()}
        predictors, terms, restricted = list[StatedPredictor](), list[StatedTerm](), list[StatedTerm]()
        for argument in ["eta", *(name for name in self._glm.arg_constraints if name not in data)]:
            if constant := recipe.constants.get(name := argument.rstrip("_")):
                is_log[entries := self._entries(constant.name)] = True
                columns, offset = [_Columns(np.ones((len(weights), 1)), entries)], self._kept(0.0)
            else:
                predictor, inputs = self._predictors[name], self._inputs[name]
                columns, offset = list(self._columns(predictor, inputs)), self._kept(inputs.offset)
                terms += self._smooths(predictor, columns, len(predictors))
                terms += self._group_terms(predictor, inputs, len(predictors))
                if name != "eta" and not (predictor.coefficients.names or predictor.effects):  # as with se=
                    data[argument] = np.exp(offset)
                    continue
            if argument == "eta" and integration.flat:
                flat = joined(list(map(self._entries, integration.flat)))
                restricted.append(StatedTerm(flat[None], flat[:0], [_basis(columns, flat, 0)], is_flat=True))
            link = "identity" if argument == "eta" else "exp"
            predictors.append(StatedPredictor(argument, link, offset, *_model_matrix(columns, ~is_effect)))
        require(sum(not term.correlation for term in terms) <= MOST_SCALES)
        terms = sorted(terms, key=lambda term: (bool(term.correlation), term.scales[0])) + restricted
        varies = any(one.design.fixed.names or one.effects for one in recipe.others.values())
        return Statement(
            places=self._places,
            predictors=predictors,
            terms=terms,
            reported=_reported(np.flatnonzero(is_effect), entries_of(terms), self._size),
            formula=self.formula,
            data=data,
            weights=weights,
            row_of=row_of,
            is_log=is_log,
            supports=dict.fromkeys(self._places, "box"),
            is_concave=traced_arguments(self._glm, None).is_concave and not varies,
            backend=backend,
        )

    def _columns(self, predictor: Predictor, inputs: Inputs) -> Iterator[_Columns]:
        """Of the intercept and the terms, with a smooth's curves."""
        by_term = predictor.entries(self._entries)
        if intercept := predictor.coefficients.intercept:
            yield _Columns(self._kept(1.0)[:, None], self._entries(intercept))
        for terms, matrix, codes in inputs.blocks:
            own = matrix.matrix if isinstance(matrix, SparseData) else np.asarray(matrix)
            rows = self._rows.kept if codes is None else self._kept(codes)
            yield _Columns(own[rows], joined([by_term[j] for j in terms]))

    def _smooths(self, predictor: Predictor, columns: list[_Columns], number: int) -> Iterator[StatedTerm]:
        for effects, _ in predictor.curves.values():
            entries = self._entries(effects.name)
            for i, scale in enumerate(self._entries(effects.sd.name)[:, None]):
                own = entries if effects.scale_of is None else entries[effects.scale_of == i]
                yield StatedTerm(own[None], scale, [_basis(columns, own, number)], is_basis=True)

    def _group_terms(self, predictor: Predictor, inputs: Inputs, number: int) -> Iterator[StatedTerm]:
        design = predictor.design
        for effects, (by, _), encoder, slopes in zip(
            predictor.by_group, design.groups, design.slopes, inputs.slopes, strict=True
        ):
            codes, scales = self._kept(as_array(self._groups[":".join(by)])), self._entries(effects.sd.name)
            values = np.column_stack([*[self._kept(1.0)] * encoder.has_intercept, *map(self._kept, slopes)])
            entries = self._entries(effects.name).reshape(-1, len(scales))
            if effects.cor:
                correlation = Correlation(effects.cor.name, self._entries(effects.cor.name), "pairs")
                yield StatedTerm(entries, scales, [_slot(number, codes, values)], correlation)
            else:
                yield from (
                    StatedTerm(entries[:, [j]], scales[[j]], [_slot(number, codes, values[:, [j]])])
                    for j in range(len(scales))
                )


def _site(parameter: Parameter) -> Site:
    name, prior, dims, _ = parameter
    return Site(name, "assume", _HERE, prior, np.zeros(parameter.shape), axes_of(dims))


def _slot(predictor: int, codes: np.ndarray, values: np.ndarray) -> Slot:
    """A row whose values are all 0 links its level to no other."""
    return Slot(predictor, np.where(values.any(axis=1), codes, -1), values)


def _basis(columns: list[_Columns], entries: np.ndarray, predictor: int) -> Slot:
    """The columns of these entries, which are in order, as those of a term's only level."""
    require_room_for_basis(rows := columns[0].matrix.shape[0], len(entries))
    values = np.zeros((rows, len(entries)))
    for matrix, own in columns:
        part = matrix[:, (is_taken := np.isin(own, entries))]
        values[:, np.searchsorted(entries, own[is_taken])] = part if isinstance(part, np.ndarray) else part.toarray()
    return Slot(predictor, np.zeros(rows, int), values)


def _model_matrix(columns: list[_Columns], is_wanted: np.ndarray) -> tuple[np.ndarray, ModelMatrix]:
    """Of the entries that are wanted, and those entries. A sparse column that no row has is left out."""
    require(sum(is_wanted[one.entries].sum() for one in columns) <= MOST_COEFFICIENTS)
    dense, sparse, rows = list[_Columns](), list[_Columns](), columns[0].matrix.shape[0]
    for matrix, entries in columns:
        is_kept = is_wanted[entries]
        if isinstance(matrix, np.ndarray):
            dense.append(_Columns(matrix[:, is_kept], entries[is_kept]))
        else:
            are_dense, are_used = is_dense(matrix)
            dense.append(_Columns(matrix[:, (own := is_kept & are_dense)].toarray(), entries[own]))
            sparse.append(_Columns(matrix[:, (own := is_kept & are_used & ~are_dense)], entries[own]))
    of_sparse = sp.hstack([one.matrix for one in sparse], "csr") if sparse else sp.csr_array((rows, 0))
    return joined([one.entries for one in sparse + dense]), ModelMatrix(of_sparse, np.hstack([m for m, _ in dense]))


def _reported(entries: np.ndarray, order: np.ndarray, size: int) -> Reported:
    """Each value is one of the terms' effects, which are in that `order`."""
    count, unsorted = len(entries), picking(np.argsort(order), len(entries))
    return Reported(entries, np.zeros(count), sp.csr_array((count, size)), unsorted, sp.csr_array((count, count)))
