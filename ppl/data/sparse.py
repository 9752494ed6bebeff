"""A sparse matrix inside a model. Products, selections and scalings keep it sparse; all else is as for a dense one."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import DTypeLike

from ppl.data.array import Data, frozen, is_asked_by_jax_operator, is_traced
from ppl.data.labels import Labelled, Origin
from ppl.data.numbers import is_sparse, numbers_of
from ppl.errors import DataError

_AS_ARRAY = (
    "For a SciPy sparse matrix, * and ** are matrix products, and a row or its sum keeps two axes, unlike an array's. "
    "Pass scipy.sparse.csr_array(x), where * goes entry by entry and @ is the product."
)


class SparseData(Labelled):
    ndim, __array_priority__ = 2, 1000
    is_matrix = False  # as a csr_matrix is. It is refused whatever it would do otherwise than an array.

    def __init__(self, matrix: scipy.sparse.sparray | scipy.sparse.spmatrix, origin: Origin | None = None) -> None:
        self._origin, self.shape, self.size = origin, matrix.shape, matrix.shape[0] * matrix.shape[1]
        kinds: dict[str, type] = {"b": bool, "i": int, "u": int}
        self.dtype: np.dtype = np.dtype(kinds.get(matrix.dtype.kind, float))  # of the dense form
        self.matrix = scipy.sparse.csr_array(matrix, dtype=float, copy=True)
        self.matrix.sum_duplicates()
        self.is_matrix = scipy.sparse.isspmatrix(matrix)

    @staticmethod
    def of_frame(origin: Origin) -> "SparseData":
        rows, values = zip(*(_entries(column) for _, column in origin.pandas.items()), strict=True)
        starts = np.cumsum([0, *map(len, rows)])
        matrix = scipy.sparse.csc_array((np.concatenate(values), np.concatenate(rows), starts), origin.pandas.shape)
        return SparseData(matrix, origin)

    def dense(self) -> Data:
        try:
            return frozen(self.matrix.astype(self.dtype).toarray(), self._origin)
        except MemoryError:
            raise DataError(
                f"This needs a sparse matrix of shape {self.shape} as a dense one, which does not fit in memory. "
                "Pass it to a GLM or write x @ beta, and do other work on it before the model."
            ) from None

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.dense(), dtype, copy=copy)

    @property
    def __jax_array__(self) -> Callable[[], jax.Array]:
        if is_asked_by_jax_operator():
            raise AttributeError  # so that `parameter * x` comes to __rmul__
        return lambda: jnp.asarray(self.dense())

    def _result(self, result: Any) -> Any:
        """What is computed from a matrix is a matrix too."""
        if self.is_matrix and np.ndim(result) in (1, 2) and not isinstance(result, jax.Array):
            if result.ndim == 1:
                raise DataError(_AS_ARRAY)
            return SparseData(scipy.sparse.csr_matrix(result))
        if not scipy.sparse.issparse(result):
            return result
        return SparseData(result) if result.ndim == 2 else frozen(result.toarray())

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if is_traced(*parts) or any(part is None or np.ndim(part) > 1 for part in parts):
            return self.dense()[key]
        key = tuple(np.asarray(part) if isinstance(part, np.ndarray) else part for part in parts)
        return self._result(self.matrix[key].astype(self.dtype))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "T":
            return self._result(self.matrix.T)
        if callable(found := getattr(self.dense(), name)) and name != "diagonal":
            return lambda *args, **options: self._result(found(*args, **options))
        return found

    def sum(self, axis: int | None = None, **options: Any) -> Any:
        return self._result(self.dense().sum(axis, **options) if options else self.matrix.sum(axis))

    def mean(self, axis: int | None = None, **options: Any) -> Any:
        return self._result(self.dense().mean(axis, **options) if options else self.matrix.mean(axis))

    def __matmul__(self, other: Any) -> Any:
        if np.ndim(other) not in (1, 2):
            return self.dense() @ other
        if isinstance(other, jax.Array):
            return product(self.matrix, other)
        if isinstance(other, SparseData):
            return self._result(self.matrix @ other.matrix)
        return self.matrix @ np.asarray(other)

    def dot(self, other: Any) -> Any:
        return self @ other if np.ndim(other) in (1, 2) else self.dense().dot(other)

    def multiply(self, other: object) -> Any:
        return self._operated("mul", [other])

    def _operated(self, name: str, others: Sequence[Any], reflected: bool = False) -> Any:
        function = getattr(operator, f"__{name}__")
        if (name == "mul" or (name == "truediv" and not reflected)) and _is_scale(others[0], self.shape):
            return self._result(self.matrix.multiply(function(1.0, np.asarray(others[0]))))
        result = function(*others, self.dense()) if reflected else function(self.dense(), *others)
        return result if name == "matmul" else self._result(result)

    def toarray(self) -> Data:
        return self.dense()


# A jitted function takes only arrays, so it is given the dense one.
jax.tree_util.register_pytree_node(SparseData, lambda data: ([data.dense()], None), lambda _, leaves: leaves[0])


def product(matrix: scipy.sparse.csr_array, operand: jax.Array) -> jax.Array:
    """A CSR matrix times a vector or a matrix, in JAX."""
    if operand.shape[:1] != matrix.shape[1:]:
        raise DataError(f"A matrix of shape {matrix.shape} cannot multiply an array of shape {operand.shape}.")
    rows = np.repeat(np.arange(matrix.shape[0], dtype=matrix.indices.dtype), np.diff(matrix.indptr))
    entries = matrix.data.reshape(-1, *[1] * (operand.ndim - 1)) * picked(operand, matrix.indices)
    # `segment_sum` would compile several small programs for the indexes.
    zeros = np.zeros((matrix.shape[0], *operand.shape[1:]), entries.dtype)
    axes = jax.lax.ScatterDimensionNumbers(tuple(range(1, operand.ndim)), (0,), (0,))
    return jax.lax.scatter_add(zeros, rows[:, None], entries, axes, indices_are_sorted=True, mode="promise_in_bounds")


def picked(table: jax.Array, codes: np.ndarray) -> jax.Array:
    """`table[codes]`, for codes known to be in range. Indexing would compile several small programs for them."""
    if not len(codes):
        return table[:0]
    rows = jax.lax.GatherDimensionNumbers(tuple(range(1, table.ndim)), collapsed_slice_dims=(0,), start_index_map=(0,))
    return jax.lax.gather(table, codes[:, None], rows, (1, *table.shape[1:]), mode="promise_in_bounds")


def _entries(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    if is_sparse(column.dtype):
        array: Any = column.array
        return array.sp_index.indices, array.sp_values.astype(float)
    values = numbers_of(column).astype(float)
    return np.flatnonzero(values), values[values != 0]


def _define(name: str, reflected: bool = False) -> None:
    def method(self: SparseData, *others: Any) -> object:
        if self.is_matrix and (name == "pow" or (name == "mul" and np.ndim(others[0]))):
            raise DataError(_AS_ARRAY)
        return self._operated(name, others, reflected)

    setattr(SparseData, f"__{'r' * reflected}{name}__", method)


def _is_scale(value: Any, shape: tuple[int, ...]) -> bool:
    """One finite number other than 0 for each column, or for all."""
    is_data = isinstance(value, int | float | np.ndarray | np.generic) and np.shape(value) in ((), shape[1:])
    return is_data and bool(np.all(np.isfinite(value) & (np.asarray(value) != 0)))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    _define(_name)
    _define(_name, reflected=True)
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert"):
    _define(_name)
_define("matmul", reflected=True)
