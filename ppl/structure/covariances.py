"""Read which scales and correlations each normal site has, whether it is written centred or not."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ppl.modelling.model import Correlated
from ppl.structure.fields.base import Field
from ppl.structure.polynomials import Polynomial, Polynomials, added, constant, places_in, product
from ppl.structure.statement import FieldArgument, UnreadableError, require
from ppl.structure.terms import Correlation
from ppl.structure.trace import Output, Trace, Value

UNIT = -1  # in place of a scale's entry, for effects whose scale is known


class Affine(NamedTuple):
    """offset + matrix @ values, where the entries of a normal site stand for its scaled effects."""

    offset: np.ndarray
    matrix: sp.csr_array


class Covariance(NamedTuple):
    entries: np.ndarray  # levels by width
    scales: np.ndarray
    correlation: Correlation


class Covariances:
    """A centred site is known from its prior. A standard normal one is known once `affine` has met its products."""

    def __init__(self, trace: Trace, integrated: Sequence[str], stated: Mapping[str, Correlated]) -> None:
        self._steps, self._parameters = trace.steps, trace.parameters
        self.polynomials = Polynomials(self._steps, {n: self.number(one.value) for n, one in trace.parameters.items()})
        sizes = self.polynomials.sizes
        ends = list(accumulate(sizes.values(), initial=0))
        self.places, self.size = dict(zip(sizes, map(slice, ends, ends[1:]), strict=True)), ends[-1]
        self.scale_of = np.full(self.size, UNIT)  # for each entry of the sites that are not correlated
        self.correlated: dict[str, Covariance] = {}
        self.fields: dict[str, tuple[Field, FieldArgument, FieldArgument]] = {}  # with the scale and the shape
        self.standard: set[str] = set()
        self._integrated, self._is_met = integrated, np.zeros(self.size, bool)
        self._generator = np.random.default_rng(0)
        for name in (name for name in self._parameters if name in integrated):
            self._read_prior(name, stated.get(name))

    def number(self, output: Value) -> int:
        if not isinstance(output, Output):
            raise UnreadableError
        return self._steps.outputs[output.number]

    def polynomial(self, value: Value, shape: tuple[int, ...]) -> Polynomial:
        if isinstance(value, Output):
            return self.polynomials.of(self.number(value), shape)
        return constant(np.broadcast_to(np.asarray(value, float), shape))

    def shape(self, value: Value) -> tuple[int, ...]:
        return self._steps.types[self.number(value)].shape if isinstance(value, Output) else np.shape(value)

    def entries(self, name: str) -> np.ndarray:
        return self.places[name].start + places_in(self._parameters[name].shape)

    def _read_prior(self, name: str, stated: Correlated | None) -> None:
        parameter = self._parameters[name]
        if stated:
            require({stated.scales, stated.correlations} <= self.places.keys())
            correlation = Correlation(stated.correlations, self.entries(stated.correlations), "pairs")
            self.correlated[name] = Covariance(self.entries(name), self.entries(stated.scales), correlation)
            return
        if parameter.field:
            field, scale, form = parameter.field
            self.fields[name] = field, self._argument(scale), self._argument(form)
            return
        if not parameter.normal:
            raise UnreadableError
        (mean, scale), shape, number = parameter.normal, parameter.shape, self.number(parameter.value)
        effects = self.polynomials.known[number]
        if parameter.is_multivariate:
            require(self.shape(scale) == (shape[-1],) * 2)
            self._read_root(name, self.polynomial(scale, self.shape(scale)))
        else:
            ((sites, matrix),) = _only(self.polynomial(scale, shape))
            require(len(sites) < 2 and set(sites) <= self.places.keys() and (np.diff(matrix.indptr) == 1).all())
            require((matrix.data > 0).all())
            effects = product(constant(matrix.data), effects)
            if sites:
                self.scale_of[self.places[name]] = self.places[sites[0]].start + matrix.indices
            elif (matrix.data == 1).all() and not isinstance(mean, Output) and not np.any(mean):
                self.standard.add(name)
        self.polynomials.known[number] = added(self.polynomial(mean, shape), effects)

    def _argument(self, value: Value) -> FieldArgument:
        if not isinstance(value, Output):
            return FieldArgument(np.zeros(0, int), np.asarray(value, float).item())
        ((sites, matrix),) = _only(self.polynomial(value, ()))
        require(len(sites) == 1 and sites[0] in self.places and matrix.data.tolist() == [1])
        return FieldArgument(self.places[sites[0]].start + matrix.indices, np.nan)

    def _read_root(self, name: str, root: Polynomial) -> None:
        """`scales[:, None] * factor`."""
        ((sites, matrix),) = _only(root)
        require(len(sites) == 2 and (np.diff(matrix.indptr) == 1).all() and (matrix.data == 1).all())
        (factor, below), (_, scales) = sorted(self._columns(sites, matrix).items(), key=lambda one: self._kind(one[0]))
        width = self._parameters[name].shape[-1]
        require(self._kind(factor) == "factor" and np.array_equal(below, self.entries(factor).ravel()))
        require((scales.reshape(width, width) == scales[::width, None]).all())
        correlation = Correlation(factor, below, "factor")
        self.correlated[name] = Covariance(self.entries(name).reshape(-1, width), scales[::width], correlation)

    def _kind(self, name: str) -> str:
        """They sort in this order."""
        return "effects" if name in self._integrated else "factor" if self._is_factor(name) else "scales"

    def _is_factor(self, name: str) -> bool:
        return self._parameters[name].support == "factor"

    def _columns(self, sites: tuple[str, ...], matrix: sp.csr_array) -> dict[str, np.ndarray]:
        """For each stored product, the entry of each of its sites."""
        require(set(sites) <= self.places.keys())
        own = np.unravel_index(matrix.indices, [self.polynomials.sizes[name] for name in sites])
        return {name: self.places[name].start + entries for name, entries in zip(sites, own, strict=True)}

    def affine(self, polynomial: Polynomial, count: int) -> Affine:
        offset, total = np.zeros(count), sp.csr_array((count, self.size))
        for sites, matrix in polynomial.items():
            if not sites:
                offset = matrix.toarray()[:, 0]
            elif matrix.nnz:
                total = total + self._linear(sites, matrix)
        total.sum_duplicates()
        require(np.isfinite(total.data).all())
        return Affine(offset, total)

    def _linear(self, sites: tuple[str, ...], matrix: sp.csr_array) -> sp.csr_array:
        columns, shape = self._columns(sites, matrix), (matrix.shape[0], self.size)
        name, *others = sorted(sites, key=self._kind)
        if others:
            kinds = [self._kind(other) for other in others]
            require(name in self.standard and kinds in (["scales"], ["factor", "scales"]))
        if len(others) == 2:
            return self._correlated(name, others[0], matrix, *(columns[one] for one in (name, *others)))
        if name in self.standard:
            entries, scales = columns[name], columns[others[0]] if others else UNIT
            is_new = ~self._is_met[entries]
            self.scale_of[entries[is_new]], self._is_met[entries] = np.broadcast_to(scales, len(entries))[is_new], True
            require(name not in self.correlated and (self.scale_of[entries] == scales).all())
        return sp.csr_array((matrix.data, columns[name], matrix.indptr), shape)

    def _correlated(
        self, name: str, factor: str, matrix: sp.csr_array, own: np.ndarray, below: np.ndarray, scales: np.ndarray
    ) -> sp.csr_array:
        """`z @ root.T`, or `root @ z`. Each effect u[l, i] has a product with z[l, 0], which gives its multiplier."""
        entries, width = self.entries(name), self._parameters[factor].shape[-1]
        require(entries.ndim == 2 and self.polynomials.sizes[factor] == width**2 and not self._is_met[entries].any())
        row, column = np.divmod(below - self.places[factor].start, width)
        by_row, rows = np.full(width, UNIT), np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        by_row[row], own_place = scales, own - self.places[name].start
        is_across = entries.shape[1] == width and (own_place % width == column).all()
        entries, level = (entries, own_place // width) if is_across else (entries.T, own_place % entries.shape[1])
        require(entries.shape[1] == width and (by_row >= 0).all())
        first = column == 0
        places = rows[first], entries[level[first], row[first]]
        linear = sp.csr_array((matrix.data[first], places), (matrix.shape[0], self.size))
        found = Covariance(entries, by_row, Correlation(factor, self.entries(factor).ravel(), "factor"))
        known = self.correlated.setdefault(name, found)
        require(known.correlation.site == factor and all(map(np.array_equal, known[:2], found[:2])))
        # Two polynomials that agree at a random point are the same.
        values = self._generator.uniform(1, 2, self.size)
        values[found.correlation.entries] *= np.tri(width).ravel()
        written = np.bincount(rows, matrix.data * values[own] * values[below] * values[scales], matrix.shape[0])
        root = values[by_row, None] * values[found.correlation.entries].reshape(width, width)
        values[entries] = values[entries] @ root.T
        require((abs(linear @ values - written) <= 1e-10 * (abs(linear) @ values)).all())
        return linear


def _only(polynomial: Polynomial) -> list[tuple[tuple[str, ...], sp.csr_array]]:
    found = [(sites, matrix) for sites, matrix in polynomial.items() if matrix.nnz]
    require(len(found) == 1)
    return found
