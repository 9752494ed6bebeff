"""Read an array of a trace as a polynomial in the parameters' entries, whose coefficients are sparse data."""

import math
from collections.abc import Iterable

import jax
import numpy as np
import scipy.sparse as sp

from ppl.distributions.bounds import AS_GOOD_AS_INFINITE
from ppl.structure.cholesky import ranges
from ppl.structure.statement import require
from ppl.tracing.folding import applied_to_constants
from ppl.tracing.steps import REARRANGEMENTS, Step, Steps

# For each product of sites, a matrix with a row for each entry of the array, and a column for each product of entries.
Polynomial = dict[tuple[str, ...], sp.csr_array]

_REARRANGEMENTS = REARRANGEMENTS | {"concatenate", "stack", "pad", "select_n"}
_INVERSE_LINKS = ("exp", "logistic")
_MOST_PRODUCTS = 1 << 27
_MARK = 0.25  # tells a place that has been moved from a value that JAX has filled in


def constant(array: np.ndarray | float) -> Polynomial:
    values = np.asarray(array, float).ravel()
    kept = values != 0
    column = values[kept], np.zeros(kept.sum(), np.int32), np.append(0, kept.cumsum())
    return {(): sp.csr_array(column, (len(values), 1))}


def variable(name: str, size: int) -> Polynomial:
    return {(name,): sp.csr_array((np.ones(size), np.arange(size), np.arange(size + 1)), (size, size))}


def added(*polynomials: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for sites, matrix in (item for polynomial in polynomials for item in polynomial.items()):
        total[sites] = total[sites] + matrix if sites in total else matrix
    return total


def taken(polynomial: Polynomial, places: np.ndarray) -> Polynomial:
    return {sites: matrix[places.ravel()] for sites, matrix in polynomial.items() if matrix.nnz}


def mapped(matrix: sp.csr_array, polynomial: Polynomial) -> Polynomial:
    return {sites: matrix @ own for sites, own in polynomial.items() if own.nnz}


def product(left: Polynomial, right: Polynomial) -> Polynomial:
    """Entry by entry."""
    pairs = [(ours + theirs, one, other) for ours, one in left.items() for theirs, other in right.items()]
    require(all(len(set(sites)) == len(sites) <= 3 for sites, *_ in pairs))
    return added(*({sites: _row_by_row(one, other)} for sites, one, other in pairs if one.nnz and other.nnz))


def _row_by_row(one: sp.csr_array, other: sp.csr_array) -> sp.csr_array:
    """The Kronecker product of each two rows."""
    ours, theirs, width = np.diff(one.indptr).astype(int), np.diff(other.indptr), one.shape[1] * other.shape[1]
    require(max(width, ours @ theirs) <= _MOST_PRODUCTS)
    repeats = np.repeat(theirs, ours)
    first, second = np.repeat(np.arange(one.nnz), repeats), ranges(np.repeat(other.indptr[:-1], ours), repeats)
    columns, starts = (
        one.indices[first] * other.shape[1] + other.indices[second],
        np.append(0, np.cumsum(ours * theirs)),
    )
    return sp.csr_array((one.data[first] * other.data[second], columns, starts), (len(ours), width))


def _summed(polynomial: Polynomial, into: np.ndarray, size: int) -> Polynomial:
    adding = sp.csc_array((np.ones(into.size), into.ravel(), np.arange(into.size + 1)), (size, into.size))
    return mapped(adding.tocsr(), polynomial)


def places_in(shape: tuple[int, ...]) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)


class Polynomials:
    """Values are known by their numbers in `steps`. The result of an inverse link counts as a further site."""

    def __init__(self, steps: Steps, sites: dict[str, int]) -> None:
        self._steps, self._sites = steps, {number: name for name, number in sites.items()}
        self._makers = {number: (i, step) for i, step in enumerate(steps.steps) for number in step.results}
        self._constants = dict(steps.constants)
        self.sizes = {name: steps.types[number].size for name, number in sites.items()}
        self.known = {number: variable(name, self.sizes[name]) for name, number in sites.items()}
        self.links: dict[str, tuple[str, int]] = {}  # each one's primitive, and the number of its operand

    def sites_behind(self, numbers: Iterable[int]) -> set[str]:
        return {self._sites[number] for number in self._ancestors(numbers, stop=()) if number in self._sites}

    def of(self, number: int, shape: tuple[int, ...] | None = None) -> Polynomial:
        """Broadcast to `shape`."""
        wanted = self._ancestors([number], stop=_INVERSE_LINKS) - self.known.keys() - self._constants.keys()
        require(wanted <= self._makers.keys())
        for _, step in sorted(dict(self._makers[one] for one in wanted).items()):
            self._apply(step)
        return self._spread(number, self._shape(number) if shape is None else shape)

    def _ancestors(self, numbers: Iterable[int], stop: tuple[str, ...]) -> set[int]:
        found, pending = set[int](), list(numbers)
        while pending:
            if (number := pending.pop()) not in found:
                found.add(number)
                if number not in self._sites and (maker := self._makers.get(number)):
                    step = maker[1]
                    inner = [output for block in step.loop for output in block.outputs]
                    pending += [] if step.equation.primitive.name in stop else [*step.operands, *inner]
        return found

    def _shape(self, number: int) -> tuple[int, ...]:
        return self._steps.types[number].shape

    def _constant(self, number: int) -> np.ndarray:
        require(number in self._constants)
        return np.asarray(self._constants[number], self._steps.types[number].dtype)

    def _spread(self, number: int, shape: tuple[int, ...]) -> Polynomial:
        if number in self._constants:
            return constant(np.broadcast_to(self._constant(number), shape))
        own = self._shape(number)
        is_whole = math.prod(own) == math.prod(shape)
        return self.known[number] if is_whole else taken(self.known[number], np.broadcast_to(places_in(own), shape))

    def _apply(self, step: Step) -> None:
        name, result = step.equation.primitive.name, step.results[0]
        require(not step.loop and not step.equation.effects)
        if all(number in self._constants for number in step.operands):
            made = applied_to_constants(step.equation, list(map(self._constant, step.operands)))
            self._constants.update(zip(step.results, made, strict=True))
            return
        require(self._steps.types[result].dtype == np.float64)
        if name in _INVERSE_LINKS:
            site, size = f"{name}/{result}", self._steps.types[result].size  # no site's name has a slash
            self.links[site], self.sizes[site], self.known[result] = (
                (name, step.operands[0]),
                size,
                variable(site, size),
            )
        elif name in _REARRANGEMENTS:
            self.known.update(zip(step.results, self._rearranged(step), strict=True))
        else:
            self.known[result] = self._computed(step, name, self._shape(result))

    def _computed(self, step: Step, name: str, shape: tuple[int, ...]) -> Polynomial:
        (first, *others), params, size = step.operands, step.equation.params, math.prod(shape)
        if name == "convert_element_type":
            return self.known[first]
        if name == "min" and (self._constant(others[0]) == AS_GOOD_AS_INFINITE).all():
            return self._spread(first, shape)
        if name == "reduce_sum":
            into = np.broadcast_to(np.expand_dims(places_in(shape), params["axes"]), self._shape(first))
            return _summed(self.known[first], into, size)
        if name == "dot_general":
            return self._contracted(first, others[0], params["dimension_numbers"], size)
        if name == "scatter-add":
            rows, axes = self._constant(others[0]), tuple(range(1, len(shape)))
            require(params["dimension_numbers"] == jax.lax.ScatterDimensionNumbers(axes, (0,), (0,)) and rows.ndim == 2)
            require(((rows >= 0) & (rows < shape[0])).all())
            require((into := places_in(shape)[rows[:, 0]]).shape == self._shape(others[1]))
            return added(self._spread(first, shape), _summed(self._spread(others[1], into.shape), into, size))
        if name == "div":
            return product(self._spread(first, shape), constant(np.broadcast_to(1 / self._constant(others[0]), shape)))
        require(name in ("add", "sub", "neg", "mul"))
        *left, right = (self._spread(number, shape) for number in step.operands)
        if name == "mul":
            return product(left[0], right)
        return added(*left, right if name == "add" else {sites: -matrix for sites, matrix in right.items()})

    def _contracted(
        self, left: int, right: int, axes: tuple[tuple[tuple[int, ...], ...], ...], size: int
    ) -> Polynomial:
        def arranged(number: int, summed: tuple[int, ...], batch: tuple[int, ...]) -> np.ndarray:
            places = places_in(shape := self._shape(number))
            groups = [batch, [axis for axis in range(len(shape)) if axis not in (*summed, *batch)], summed]
            order = [axis for group in groups for axis in group]
            return places.transpose(order).reshape([math.prod(shape[axis] for axis in group) for group in groups])

        ours, theirs = (arranged(*one) for one in zip((left, right), *axes, strict=True))
        ours, theirs = np.broadcast_arrays(ours[:, :, None], theirs[:, None])
        require(ours.size <= _MOST_PRODUCTS)
        one, other = (taken(self._spread(n, self._shape(n)), at) for n, at in ((left, ours), (right, theirs)))
        return _summed(product(one, other), np.arange(size).repeat(ours.shape[-1]), size)

    def _rearranged(self, step: Step) -> list[Polynomial]:
        """The operation moves each entry's place, as it would its value."""
        operands, parts, end = [], [], 0
        for number in step.operands:
            if (own := self._steps.types[number]).dtype == np.float64:
                operands.append(end + _MARK + places_in(own.shape))
                parts.append((end, self._spread(number, own.shape)))
                end += own.size
            else:
                operands.append(self._constant(number))
        stacked = added(*({sites: _lowered(own, at, end) for sites, own in part.items()} for at, part in parts))
        moved = applied_to_constants(step.equation, operands)
        require(all((places % 1 == _MARK).all() for places in moved))
        return [taken(stacked, places.astype(int)) for places in moved]


def _lowered(matrix: sp.csr_array, start: int, rows: int) -> sp.csr_array:
    """With empty rows above and below."""
    if matrix.shape[0] == rows:
        return matrix
    starts = np.concatenate([np.zeros(start, int), matrix.indptr, np.full(rows - start - matrix.shape[0], matrix.nnz)])
    return sp.csr_array((matrix.data, matrix.indices, starts), (rows, matrix.shape[1]))
