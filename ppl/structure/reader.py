"""Read a model's structure from the trace that checked it."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import block_diag

from ppl.ad import ADType
from ppl.design.design import OFFSET, WEIGHT, Design
from ppl.distributions.families.normal import NormalGLM
from ppl.distributions.glm.row_sum import RowSum
from ppl.errors import BackendError
from ppl.modelling.model import Correlated
from ppl.ocl.one_row import require_one_row
from ppl.structure.columns import ModelMatrix
from ppl.structure.covariances import Affine, Covariances
from ppl.structure.designs import Designs
from ppl.structure.fields.term import FieldTerm
from ppl.structure.link_start import with_valid_start
from ppl.structure.polynomials import (
    Polynomial,
    UnreadableError,
    added,
    constant,
    mapped,
    places_in,
    product,
    require,
    taken,
)
from ppl.structure.rows import RowFunction, RowSignature
from ppl.structure.structure import LinearPredictor, Reported, Structure
from ppl.structure.trace import Output, Trace, Value

MOST_COEFFICIENTS = 2000  # their curvature is a dense matrix
_DENSE_SHARE = 0.7  # of the rows; a column that fewer have cannot be nearly a constant


class Integration(NamedTuple):
    """What a routine asks for."""

    sites: Sequence[str]  # to integrate out under their priors
    flat: Sequence[str]  # and with none
    stated: Mapping[str, Correlated]
    has_priors: bool  # whether those of the other sites count
    adtype: ADType


class _RowArgument(NamedTuple):
    """`affine`, and then `dense @ (by_column @ values)` for a GLM's dense x, which is never made sparse."""

    name: str
    link: str
    affine: Affine
    dense: np.ndarray | None = None
    by_column: sp.csr_array | None = None


def read(trace: Trace, bounds: np.ndarray, integration: Integration) -> Structure | None:
    """None if the model has another form. `bounds` has each value's lower and upper bound."""
    if not trace.likelihood:
        return None
    try:
        return with_valid_start(_Reader(trace, trace.likelihood, bounds, integration).structure())
    except UnreadableError:
        return None


class _Reader:
    def __init__(self, trace: Trace, likelihood: RowSum, bounds: np.ndarray, integration: Integration) -> None:
        self._trace, self._sum, self._bounds, self._integration = trace, likelihood, bounds, integration
        self._sites = sites = Covariances(trace, integration.sites, integration.stated)
        self._is_log, self._arguments = np.zeros(sites.size, bool), dict(likelihood.arguments)
        totals = (trace.total, likelihood.total)
        require(len({sites.polynomials.unguarded(sites.number(total)) for total in totals}) == 1)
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

    def structure(self) -> Structure:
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
        of_effects = [self._effects_in(argument, is_effect) for argument in arguments]
        order = sorted(range(len(arguments)), key=lambda i: not of_effects[i].nnz)
        names = [argument.name for argument in arguments]
        if names.count("eta") > 1:  # its entries keep their order
            order = list(range(len(arguments)))
        arguments = [arguments[i] for i in order]
        designs = Designs(sites, integration.sites, integration.flat, [of_effects[i] for i in order])
        entries, change, predictors = self._predictors(arguments, is_effect, designs)
        reported = self._reported(integrated, values, is_effect, designs)
        used = np.concatenate([entries, designs.parameters])
        require(len(np.unique(used)) == len(used) and not is_effect[used].any() and not self._is_log[is_effect].any())
        shaped = [term for term in designs.terms if isinstance(term, FieldTerm) and term.searches_shape]
        entries = np.concatenate([entries, *(term.shape_entry for term in shaped)])
        change = block_diag(change, np.eye(len(shaped)))
        signature = RowSignature(self._sum.formula, tuple((one.name, one.link) for one in arguments), tuple(data))
        self._require_one_row(signature)
        backend = None if self._sum.backend in ("auto", "jax") else self._sum.backend
        rows = RowFunction(signature, np.array([self._weights, *data.values()]), integration.adtype, backend)
        correlations = {term.correlation.site for term in designs.terms if term.correlation}
        supports = {name: one.support for name, one in self._trace.parameters.items() if name not in correlations}
        is_known = bool(np.isin(reported.of_values.indices, entries).all())
        is_gaussian = self._trace.is_gaussian and signature.predictors[0] == ("eta", "identity")
        is_gaussian &= all(link == "exp" for _, link in signature.predictors[1:])
        is_gaussian &= not any(one.design.nnz for one in predictors[1:])
        has_noise = is_gaussian and _has_one_sigma(predictors)
        return Structure(
            predictors=predictors,
            terms=designs.terms,
            blocks=designs.blocks,
            rows=rows,
            row_of=self._row_of(),
            entries=entries,
            change=change,
            is_log=self._is_log[entries],
            reported=reported,
            places=sites.places,
            start=self._start(supports, shaped),
            ordered=[sites.places[name] for name, support in supports.items() if support == "ordered"],
            is_whole=is_known
            and len(used) + int(is_effect.sum()) == sites.size
            and {*supports.values()} <= {"box", "ordered"},
            is_concave=self._trace.is_concave,
            is_gaussian=is_gaussian,
            has_noise=has_noise,
            is_normal=has_noise and signature.formula == NormalGLM.formula and designs.are_estimated and not backend,
            in_kernel=bool(backend),
        )

    def _row_of(self) -> np.ndarray:
        numbers, design = np.full(math.prod(self._shape), -1), self._sum.design
        numbers[self._rows] = np.arange(self._count)
        return numbers[design.row_of] if design and design.row_of is not None else numbers

    def _require_one_row(self, signature: RowSignature) -> None:
        if self._sum.formula.row.__module__.startswith("ppl.distributions.families"):
            return
        names = [*signature.data, *(name for name, _ in signature.predictors)]
        try:
            require_one_row(
                signature.formula.row, {name: (names.count(name),) * (names.count(name) > 1) for name in names}
            )
        except BackendError:  # a user's family that is written for whole columns
            raise UnreadableError from None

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

    def _predictors(
        self, arguments: list[_RowArgument], is_effect: np.ndarray, designs: Designs
    ) -> tuple[np.ndarray, np.ndarray, list[LinearPredictor]]:
        found = [self._columns(argument, is_effect) for argument in arguments]
        entries, counts = np.unique(np.concatenate([own for own, _ in found]), return_counts=True)
        require(len(entries) <= MOST_COEFFICIENTS and (counts[self._is_log[entries]] == 1).all())
        change, predictors = np.eye(len(entries)), []
        edges = [one for one in arguments if one.name in self._sum.by_class]
        cuts = np.searchsorted(entries, np.unique(np.concatenate([[], *(one.affine.matrix.indices for one in edges)])))
        for argument, (own, columns), design in zip(arguments, found, designs.matrices, strict=True):
            places = np.searchsorted(entries, own)
            if (counts[places] == 1).all() and argument.name not in self._sum.by_class:
                means = np.zeros(columns.count)
                if argument.name == "eta" and edges and all(map(_are_cuts, edges)):  # those are its intercepts
                    means[columns.sparse.shape[1] :] = centre = columns.dense.mean(0)
                    columns = ModelMatrix(columns.sparse, columns.dense - centre)
                columns, change[np.ix_(places, places)] = columns.conditioned()
                change[np.ix_(cuts, places)] = means @ change[np.ix_(places, places)]
            predictors.append(LinearPredictor(argument.name, argument.affine.offset, columns, places, design))
        return entries, change, predictors

    def _columns(self, argument: _RowArgument, is_effect: np.ndarray) -> tuple[np.ndarray, ModelMatrix]:
        """The entries that are its coefficients, and their columns."""
        matrix = _columns_where(argument.affine.matrix, ~is_effect)
        counts = np.bincount(matrix.indices, minlength=len(is_effect))
        is_dense = counts > _DENSE_SHARE * self._count
        if argument.by_column is not None:
            is_dense[_columns_where(argument.by_column, ~is_effect).indices] = True
        sparse, dense = np.flatnonzero(counts * ~is_dense), np.flatnonzero(is_dense)
        require(len(sparse) + len(dense) <= MOST_COEFFICIENTS)
        if argument.by_column is None:
            values = matrix[:, dense].toarray()
        else:
            values = argument.dense @ argument.by_column[:, dense].toarray()
            is_in_both = counts[dense] > 0
            values[:, is_in_both] += matrix[:, dense[is_in_both]].toarray()
        return np.concatenate([sparse, dense]), ModelMatrix(matrix[:, sparse], values)

    def _reported(self, names: list[str], values: list[Affine], is_effect: np.ndarray, designs: Designs) -> Reported:
        sites, nothing = self._sites, sp.csr_array((0, self._sites.size))
        matrix = sp.vstack([nothing, *(one.matrix for one in values)], "csr")
        entries, offset = np.flatnonzero(is_effect), np.concatenate([[], *(one.offset for one in values)])
        is_standard = np.repeat([name in sites.standard for name in names], [len(one.offset) for one in values])
        own = sp.csr_array((is_standard * 1.0, entries.copy(), np.arange(len(entries) + 1)), matrix.shape)
        own.eliminate_zeros()
        order = designs.entries
        return Reported(entries, offset, _columns_where(matrix, ~is_effect), matrix[:, order], own[:, order])

    def _start(self, supports: dict[str, str], shaped: list[FieldTerm]) -> np.ndarray:
        start = self._is_log.astype(float)
        start[self._bounds[1] == 1] /= 2
        for term in shaped:
            start[term.shape_entry] = term.shape
        for name, support in supports.items():
            if support == "ordered":
                own = places_in(self._trace.parameters[name].shape).ravel()
                start[self._sites.places[name]] = 4 * (own - own.mean()) / len(own)
        return start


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


def _has_one_sigma(predictors: list[LinearPredictor]) -> bool:
    if [one.name for one in predictors] != ["eta", "sigma"]:
        return False
    mean, sigma = predictors
    is_shared = sigma.columns.count == 1 == sigma.columns.dense.shape[1] and (sigma.columns.dense == 1).all()
    return bool(is_shared and not (sigma.offset.any() or sigma.places[0] in mean.places))
