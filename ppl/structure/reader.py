"""Read a model's structure from the trace that checked it."""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ppl.design.design import OFFSET, WEIGHT, Design
from ppl.structure.columns import ModelMatrix
from ppl.structure.covariances import Affine, Covariances
from ppl.structure.designs import terms_in
from ppl.structure.polynomials import Polynomial, added, constant, mapped, product, taken
from ppl.structure.statement import (
    MOST_COEFFICIENTS,
    Integration,
    StatedPredictor,
    Statement,
    UnreadableError,
    entries_of,
    is_dense,
    joined,
    require,
)
from ppl.structure.structure import Reported
from ppl.structure.trace import Output, Trace, Value


class _RowArgument(NamedTuple):
    """`affine`, and then `dense @ (by_column @ values)` for a GLM's dense x, which is never made sparse."""

    name: str
    link: str
    affine: Affine
    dense: np.ndarray | None = None
    by_column: sp.csr_array | None = None


def read(trace: Trace, bounds: np.ndarray, integration: Integration) -> Statement:
    """Raises `UnreadableError` if the model has another form. `bounds` has each value's lower and upper bound."""
    return _Reader(trace, bounds, integration).statement()


class _Reader:
    def __init__(self, trace: Trace, bounds: np.ndarray, integration: Integration) -> None:
        if not (likelihood := trace.likelihood):
            raise UnreadableError
        self._trace, self._sum, self._bounds, self._integration = trace, likelihood, bounds, integration
        self._sites = sites = Covariances(trace, integration.sites, integration.correlated)
        self._is_log, self._arguments = np.zeros(sites.size, bool), dict(likelihood.arguments)
        require(sites.number(trace.total) == sites.number(likelihood.total))
        for name, parameter in trace.parameters.items():
            if name not in integration.sites and (integration.has_priors or parameter.support == "other"):
                require(
                    sites.polynomials.sites_behind(map(sites.number, parameter.arguments)).isdisjoint(integration.sites)
                )
        require(not isinstance(self._arguments["y"], Output) and not isinstance(self._arguments.get(WEIGHT), Output))
        self._shape = np.shape(self._arguments["y"])
        weights = self._data(self._arguments.pop(WEIGHT, 1.0))
        self._rows = np.flatnonzero(weights)  # one that does not count may overflow
        self._weights, self._count = weights[self._rows], len(self._rows)
        require(self._count)

    def _data(self, value: Value) -> np.ndarray:
        return np.broadcast_to(np.asarray(value, float), self._shape).ravel()

    def _counted(self, polynomial: Polynomial) -> Polynomial:
        return polynomial if self._count == math.prod(self._shape) else taken(polynomial, self._rows)

    def statement(self) -> Statement:
        sites, integration = self._sites, self._integration
        arguments, data = self._etas(), {}
        for name, value in self._arguments.items():
            if isinstance(value, Output) or name in self._sum.by_class:
                arguments.append(self._argument(name, value))
            else:
                data[name] = self._data(value)[self._rows]
        integrated = [name for name in sites.places if name in (*integration.sites, *integration.flat)]
        values = [self._site_value(name) for name in integrated]
        is_effect = np.zeros(sites.size, bool)
        for name in integrated:
            is_effect[sites.places[name]] = True
        terms = terms_in(sites, integration, [self._effects_in(argument, is_effect) for argument in arguments])
        edges = [one for one in arguments if one.name in self._sum.by_class]
        return Statement(
            places=sites.places,
            predictors=[self._predictor(argument, is_effect) for argument in arguments],
            terms=terms,
            reported=self._reported(integrated, values, is_effect, entries_of(terms)),
            formula=self._sum.formula,
            data=data,
            weights=self._weights,
            row_of=self._row_of(),
            is_log=self._is_log,
            supports={name: one.support for name, one in self._trace.parameters.items()},
            is_concave=self._trace.is_concave,
            backend=self._sum.backend,
            by_class=self._sum.by_class,
            cuts=np.unique(joined([one.affine.matrix.indices for one in edges if all(map(_are_cuts, edges))])),
        )

    def _row_of(self) -> np.ndarray:
        numbers, design = np.full(math.prod(self._shape), -1), self._sum.design
        numbers[self._rows] = np.arange(self._count)
        return numbers[design.row_of] if design and design.row_of is not None else numbers

    def _etas(self) -> list[_RowArgument]:
        sites, design, arguments = self._sites, self._sum.design, self._arguments
        alpha, offset = arguments.pop("alpha"), constant(self._data(arguments.pop(OFFSET, 0.0)))
        if not design:
            argument = self._linked("eta", self._counted(sites.polynomial(alpha, self._shape)), may_be_positive=False)
            require(argument.link == (self._sum.inverse_link or "identity"))
            return [argument._replace(link="identity")]
        beta, x = arguments.pop("beta"), arguments.pop("x", None)
        coefficients, shape = sites.polynomial(beta, sites.shape(beta)), sites.shape(beta)
        classes = shape[1] if len(shape) > 1 else 1
        tables = [sites.polynomial(table, sites.shape(table)) for table in self._sum.effects]
        intercepts, etas = sites.polynomial(alpha, self._shape + shape[1:]), []
        for k in range(classes):
            own = taken(coefficients, np.arange(shape[0]) * classes + k)
            parts = [offset, intercepts if classes == 1 else taken(intercepts, np.arange(design.rows) * classes + k)]
            parts += self._picked(design, tables, k, classes)
            if x is not None:
                by_row = product(sites.polynomial(x, sites.shape(x)), taken(own, np.tile(range(shape[0]), design.rows)))
                parts.append(mapped(sp.csr_array(sp.kron(sp.eye_array(design.rows), np.ones(shape[0]))), by_row))
            affine = sites.affine(self._counted(added(*parts)), self._count)
            if x is None and design.dense.matrix and shape[0]:
                dense, (known, by_column) = design.dense.matrix.values, sites.affine(own, shape[0])
                dense = dense if self._count == len(dense) else dense[self._rows]
                affine = affine._replace(offset=affine.offset + dense @ known) if known.any() else affine
                etas.append(_RowArgument("eta", "identity", affine, dense, by_column))
            else:
                etas.append(_RowArgument("eta", "identity", affine))
        return etas

    def _picked(self, design: Design, tables: list[Polynomial], k: int, classes: int) -> list[Polynomial]:
        """As `Design.product`."""
        if not tables:
            return []
        (of_x, *others), valued = tables, design.sparse.effects
        columns = design.sparse.matrix.shape[1] - sum(levels for *_, levels in valued)
        parts = []
        if columns:
            parts.append(mapped(design.sparse.matrix[:, :columns], taken(of_x, np.arange(columns) * classes + k)))
        for (codes, values, _), table in zip(valued, others, strict=False):
            parts.append(product(constant(values), taken(table, codes)))
        coded = zip(design.coded, others[len(valued) :], strict=True)
        return parts + [taken(table, term.codes * classes + k) for term, table in coded]

    def _argument(self, name: str, value: Value) -> _RowArgument:
        if name in self._sum.by_class:
            table = self._sites.polynomial(value, self._sites.shape(value))
            return self._linked(name, self._counted(taken(table, self._data(self._arguments["y"]).astype(int))), False)
        return self._linked(name, self._counted(self._sites.polynomial(value, self._shape)), may_be_positive=True)

    def _linked(self, name: str, polynomial: Polynomial, may_be_positive: bool) -> _RowArgument:
        """A positive parameter, or an exp, times data is the exp of a linear predictor."""
        sites, found = self._sites, [one for one in polynomial.items() if one[1].nnz]
        if len(found) == 1 and len(found[0][0]) == 1:
            (((site,), matrix),) = found
            is_picked = (np.diff(matrix.indptr) == 1).all() and (matrix.data > 0).all()
            if is_picked and site in sites.polynomials.links:
                link, number = sites.polynomials.links[site]
                require(link == "exp" or (matrix.data == 1).all())
                inner = added(taken(sites.polynomials.of(number), matrix.indices), constant(np.log(matrix.data)))
                return _RowArgument(name, link, sites.affine(inner, self._count))
            if is_picked and may_be_positive and (self._bounds[0, sites.places[site]] >= 0).all():
                self._is_log[sites.places[site].start + matrix.indices] = True
                ones = sp.csr_array((np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape)
                return _RowArgument(
                    name, "exp", sites.affine({(site,): ones} | constant(np.log(matrix.data)), self._count)
                )
        return _RowArgument(name, "identity", sites.affine(polynomial, self._count))

    def _site_value(self, name: str) -> Affine:
        sites, parameter = self._sites, self._trace.parameters[name]
        size = math.prod(parameter.shape)
        return sites.affine({} if name in sites.standard else sites.polynomial(parameter.value, parameter.shape), size)

    def _effects_in(self, argument: _RowArgument, is_effect: np.ndarray) -> sp.csr_array:
        matrix = _columns_where(argument.affine.matrix, is_effect)
        if argument.by_column is not None and (own := _columns_where(argument.by_column, is_effect)).nnz:
            used = np.flatnonzero(np.diff(own.indptr))
            matrix = matrix + sp.csr_array(argument.dense[:, used]) @ own[used]  # type: ignore[index]
        matrix.sum_duplicates()
        return matrix

    def _predictor(self, argument: _RowArgument, is_effect: np.ndarray) -> StatedPredictor:
        are_dense, are_used = is_dense(matrix := _columns_where(argument.affine.matrix, ~is_effect))
        if argument.by_column is not None:
            are_dense[_columns_where(argument.by_column, ~is_effect).indices] = True
        sparse, dense = np.flatnonzero(are_used & ~are_dense), np.flatnonzero(are_dense)
        require(len(sparse) + len(dense) <= MOST_COEFFICIENTS)
        if argument.by_column is None:
            values = matrix[:, dense].toarray()
        else:
            values = argument.dense @ argument.by_column[:, dense].toarray()
            is_in_both = are_used[dense]
            values[:, is_in_both] += matrix[:, dense[is_in_both]].toarray()
        columns = ModelMatrix(matrix[:, sparse], values)
        return StatedPredictor(argument.name, argument.link, argument.affine.offset, joined([sparse, dense]), columns)

    def _reported(self, names: list[str], values: list[Affine], is_effect: np.ndarray, order: np.ndarray) -> Reported:
        sites, nothing = self._sites, sp.csr_array((0, self._sites.size))
        matrix = sp.vstack([nothing, *(one.matrix for one in values)], "csr")
        entries, offset = np.flatnonzero(is_effect), np.concatenate([[], *(one.offset for one in values)])
        is_standard = np.repeat([name in sites.standard for name in names], [len(one.offset) for one in values])
        own = sp.csr_array((is_standard * 1.0, entries.copy(), np.arange(len(entries) + 1)), matrix.shape)
        own.eliminate_zeros()
        return Reported(entries, offset, _columns_where(matrix, ~is_effect), matrix[:, order], own[:, order])


def _columns_where(matrix: sp.csr_array, is_kept: np.ndarray) -> sp.csr_array:
    kept = sp.csr_array(
        (matrix.data * is_kept[matrix.indices], matrix.indices.copy(), matrix.indptr.copy()), matrix.shape
    )
    kept.eliminate_zeros()
    return kept


def _are_cuts(edge: _RowArgument) -> bool:
    """Whether each finite edge of a class is a parameter, so that they can all move together."""
    offset, matrix = edge.affine
    return bool((matrix.data == 1).all() and (np.diff(matrix.indptr) == np.isfinite(offset)).all())
