"""What a model sees in place of a DataFrame or a Series. pandas computes every expression, and JAX reads the numbers.

`_computed` is the one way in and out of pandas. `array_in` is the boundary past which there are only arrays.
"""

import inspect
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial, partialmethod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from ppl.data import rules
from ppl.data.array import Data, NoAttributeError, array_of, by_name, in_label_order, is_traced
from ppl.data.categories import from_codes, with_settled_categories
from ppl.data.keys import by_position, has_labels_below_zero, is_positional, plain_key
from ppl.data.labels import Absence, Origin, require_aligned
from ppl.data.numbers import is_numeric, is_sparse, like, widened_array, widened_table
from ppl.data.operands import (
    Tabular,
    as_matrix,
    each,
    for_jax,
    for_numpy,
    for_pandas,
    is_categorical,
    is_quantities,
    require_quantities,
    shared_categories,
)
from ppl.data.sparse import SparseData
from ppl.errors import DataError
from ppl.messages.source import warn
from ppl.messages.wording import suggest

_OWN = {"shape", "ndim", "dtype", "flags", "to_pandas"}
_COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_ABOUT_THE_ARRAY = (np.shape, np.ndim, np.size, np.result_type, np.can_cast, np.iscomplexobj, np.isrealobj)
_INDEX_ARGUMENT = {"bincount": 0, "take": 1, "take_along_axis": 1, "at": 1, "ravel_multi_index": 0}  # takes codes
_REARRANGEMENTS = (
    np.concatenate,
    np.append,
    np.tile,
    np.roll,
    np.flip,
    np.delete,
    np.ravel,
    np.reshape,
    np.broadcast_to,
    np.expand_dims,
)
_LOGICAL = ("and", "or", "xor", "invert", "logical", "bitwise")
_READ_ONLY = (
    "This line changes data, which are read-only. Add a column with x = x.assign(name=...), "
    "replace entries with x.where(keep, other), or change a copy from np.array(x)."
)


class Table(Tabular):
    """Also the class of a frame with text, dates or Categoricals in it, which no one array can stand for."""

    __pandas_priority__ = __array_priority__ = 5000  # so that `series + table` comes here too
    __hash__ = None  # type: ignore[assignment]

    @cached_property
    def _array(self) -> Data:
        return array_of(self._origin)

    def to_pandas(self) -> Any:
        return self._origin.pandas.copy()

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("_") or name in _OWN:
            return object.__getattribute__(self, name)
        table = self._origin.pandas
        is_column = table.ndim == 2 and name in table.columns
        if name in ("insert", "pop", "update", "isetitem") and not is_column:
            raise DataError(_READ_ONLY)
        if name == "at" and is_quantities(self):
            return jnp.asarray(self._array).at
        if name in ("codes", "categories", "ordered") and is_categorical(self):
            return getattr(self.cat, name)
        if inspect.isfunction(getattr(type(table), name, None)):
            return partial(_call_method, self, name)
        if hasattr(type(table), name):
            if is_column:
                warn(f".{name} is pandas' own attribute here, not the column. Write d[{name!r}] for it.", UserWarning)
            table = as_matrix(self) if name == "T" and is_quantities(self) else table
            return _wrapped(getattr(table, name), [self._origin])
        if is_column:
            return self[name]
        if isinstance(self, np.ndarray) and hasattr(np.ndarray, name):
            return getattr(np.asarray(self), name)
        return self.__getattr__(name)

    def __getattr__(self, name: str) -> Any:
        table = self._origin.pandas
        # pandas' functions unwrap an argument by its `_typ`: a Categorical to its labels, others by `.to_numpy()`.
        if name in ("_typ", "_values", "_constructor", "_references") and is_categorical(self):
            return getattr(table, name)
        if name == "_typ" and table.ndim == 1:
            return "npy_extension"
        if not name.startswith("_") and hasattr(table, name):
            return _wrapped(getattr(table, name), [self._origin])
        hint = suggest(name, table.columns) if table.ndim == 2 and not name.startswith("_") else ""
        raise NoAttributeError(f"The data have no column or attribute {name!r}.{hint}")

    def __getitem__(self, key: Any) -> Any:
        if is_traced(*jax.tree.leaves(key)):
            return for_jax(self)[key]
        if not is_positional(key, self._origin.pandas):
            return _computed(by_name, (self, key), {})
        self._require_mask_aligned(key)
        part = by_position(self, key)
        if isinstance(part, pd.Series | pd.DataFrame) and _is_one_block(self):
            values = np.asarray(self)[plain_key(key)]  # as in NumPy, a copy may be changed, and so may a view of one
            return _wrapped(part, [self._origin], memory=values if values.flags.writeable else None)
        return _wrapped(part, [self._origin], writable=not isinstance(key, slice | tuple))

    def _require_mask_aligned(self, key: Any) -> None:
        mask = _as_table(key[0] if isinstance(key, tuple) else key)
        if isinstance(mask, Table) and mask.dtype == bool:
            require_aligned("the data", self, "the mask", mask)

    def __setitem__(self, key: Any, value: Any) -> None:
        """A copy, or a result of arithmetic, is the model's own. It takes values that its type holds, by position."""
        values = np.asarray(self)
        if not (is_quantities(self) and values.flags.writeable and not isinstance(key, str)):
            raise DataError(_READ_ONLY)
        self._require_mask_aligned(key)
        if values.dtype != float and not np.array_equal(np.asarray(value).astype(values.dtype), value):
            raise DataError(f"These data are of type {values.dtype}, which cannot hold that. Use .astype(float) first.")
        values[key] = value
        self._origin = replace(self._origin, pandas=like(self._origin.pandas, values))

    def _updated(self, function: Callable[..., Any], other: Any) -> Any:
        """`x += other`, and the like."""
        if isinstance(result := _operate(function, self, other), jax.Array):
            return result
        self[...] = np.asarray(result)
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._origin.pandas, dtype)

    def __jax_array__(self) -> jax.Array:
        return for_jax(self)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options:
            symbol = next((getattr(operator, name) for name, f in _COMPARISONS.items() if f is ufunc), ufunc)
            return _operate(operator.matmul if ufunc is np.matmul else symbol, *inputs)
        return self.__array_function__(getattr(ufunc, method), (), inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in _ABOUT_THE_ARRAY:
            return function(*each(array_in, args), **options)
        index = _INDEX_ARGUMENT.get(function.__name__)
        args = [each(np.asarray, arg) if i == index or function is np.ix_ else arg for i, arg in enumerate(args)]
        if function in _REARRANGEMENTS and args and (dtype := shared_categories(args[: 1 + (function is np.append)])):
            codes = function(*each(array_in, args), **options)
            return table_of(from_codes(codes, dtype), indexed=False) if codes.ndim == 1 else np.asarray(codes)
        if options.get("out") is not None or function.__name__ in ("at", "copyto", "put", "putmask", "place"):
            return function(*each(for_numpy, args), **each(for_numpy, options))
        return _computed(function, args, options)

    def __len__(self) -> int:
        return len(self._origin.pandas)

    def __iter__(self) -> Iterator[Any]:
        if is_categorical(self):
            raise DataError(
                "A loop over a Categorical may mean labels or codes. Take .tolist(), .cat.codes or .to_pandas()."
            )
        return iter(self._origin.pandas)

    def __contains__(self, item: Any) -> bool:
        table = self._origin.pandas
        is_label = isinstance(item, str) and is_numeric(table) if table.ndim == 1 else True
        if not is_label and (item in table) != table.isin([item]).any():
            raise DataError("`in` may mean a Series' index or its values. Write `in s.index` or `in s.tolist()`.")
        return item in table

    def __reduce__(self) -> tuple[Any, ...]:
        return table_of, (self._origin.pandas, self._origin.indexed, self._origin.absent)

    def __repr__(self) -> str:
        return repr(self._origin.pandas)

    __str__ = __repr__


class ArrayTable(Table, Data):  # type: ignore[misc]
    """A Series, or a frame of numbers. It is an array too, because JAX takes nothing else."""

    dtype = np.ndarray.dtype

    def __array_finalize__(self, source: Any) -> None:
        self.__class__ = Data  # type: ignore[assignment]  # a view that NumPy makes on its own has lost the labels


class SparseTable(Table):
    """A frame with sparse columns. A jitted function is given its dense form."""

    @cached_property
    def _sparse(self) -> SparseData:
        return SparseData.of_frame(self._origin)


jax.tree_util.register_pytree_node(SparseTable, lambda table: ([for_numpy(table)], None), lambda _, leaves: leaves[0])


def table_of(
    table: Any,
    indexed: bool = True,
    absent: Mapping[Any, Absence] = {},
    writable: bool = False,
    shared: bool = False,
    memory: np.ndarray | None = None,
) -> Table:
    """`shared` says that somebody else holds this pandas object, and may change it. `memory` holds its numbers."""
    if memory is not None:
        return _over(memory, Origin(like(table, memory), indexed, absent))
    table = widened_table(table)
    dtypes = set(table.dtypes) if table.ndim == 2 else {table.dtype}
    is_plain = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
    origin = Origin(table.copy() if shared and not (is_plain and len(dtypes) == 1) else table, indexed, absent)
    is_array = is_plain or not any(map(is_sparse, dtypes)) and all(column.is_quantity for column in origin.columns)
    if table.ndim == 2 and not is_array:
        result = SparseTable() if any(map(is_sparse, dtypes)) else Table()
        result._origin = origin
    else:
        array = array_of(origin)
        values: Any = array.base
        values.flags.writeable = writable = writable and is_plain
        if is_plain and len(dtypes) == 1:  # so that the numbers are held once
            origin = array._origin = replace(origin, pandas=like(table, values))
        elif table.ndim == 1 and (table.dtype.kind in "mM" or (has_labels_below_zero(origin) and not table.hasnans)):
            values = np.array(table if table.dtype.kind in "mM" else values.astype(np.uint32))
            values.flags.writeable = False
        result = _over(values, origin)
        if not writable:
            result._array = array
    return result


def _over(values: np.ndarray, origin: Origin) -> Table:
    table: Any = values.view(Data)
    table.__class__, table._origin = ArrayTable, origin
    return table


def _is_one_block(table: Table) -> bool:
    """Whether the array and the pandas object are the same memory."""
    return (
        is_quantities(table)
        and not table._origin.absent
        and set(np.ravel(table._origin.pandas.dtypes)) == {table.dtype}
    )


def array_in(value: Any) -> Any:
    """A table's numbers, with NumPy's meaning. Its labels stay attached, for checks and results to read."""
    if isinstance(value, ArrayTable) and value.flags.writeable:
        return array_of(value._origin)
    return value._array if isinstance(value, Table) else value


def _computed(function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any], **how: bool) -> Any:
    """`function` on pandas objects. What pandas refuses for plain numbers, such as `keepdims`, NumPy may do."""
    tables: list[Table] = []
    each(lambda value: tables.append(value) if isinstance(value, Table) else None, [args, options])
    if options.get("inplace"):
        raise DataError(_READ_ONLY)
    to_pandas = partial(for_pandas, siblings=tables)
    try:
        result = function(*each(to_pandas, args), **each(to_pandas, options))
    except (TypeError, ValueError, NotImplementedError) as error:
        if isinstance(error, jax.errors.JAXTypeError | pd.errors.IntCastingNaNError):
            raise
        if all(map(is_quantities, tables)):
            with suppress(AttributeError):  # NumPy has no such method
                result = function(*each(for_numpy, args), **each(for_numpy, options))
                return rules.with_absences(result, [table._origin for table in tables], True)[0]
        if any(map(is_categorical, tables)):
            raise DataError(
                f"pandas cannot do this with a Categorical: {str(error).splitlines()[0]}. "
                "Take its values with .astype(float), or its codes with .cat.codes."
            ) from error
        raise
    sources = [table._origin for table in tables]
    may_change = any(isinstance(table, np.ndarray) and table.flags.writeable for table in tables)
    return _wrapped(with_settled_categories(result, sources), sources, shared=may_change, **how)


def _wrapped(result: Any, sources: list[Origin], mixes_columns: bool = True, **how: Any) -> Any:
    result, absent = rules.with_absences(result, sources, mixes_columns)
    if isinstance(result, pd.Series | pd.DataFrame):
        is_row_numbers = result.index.dtype == int and result.index.name is None
        indexed = any(source.indexed for source in sources) or not is_row_numbers
        return table_of(result if indexed else result.reset_index(drop=True), indexed, absent, **how)
    if type(result) is tuple:
        return tuple(_wrapped(part, sources) for part in result)
    if isinstance(result, np.ndarray) and result.dtype == object and result.size and is_numeric(result.ravel()):
        return widened_array(result)
    is_value = pd.api.types.is_scalar(result) or hasattr(type(result), "__array__") or hasattr(type(result), "kind")
    is_step = inspect.ismethod(result) or (type(result).__module__.startswith("pandas") and not is_value)
    return _Step(result, sources) if is_step else result


class _Step:
    """Stands for what lies between one table and the next, such as `.iloc`, `.dt`, a group-by or its methods."""

    def __init__(self, target: Any, sources: list[Origin]) -> None:
        self._target, self._sources = target, sources

    def __call__(self, *args: Any, **options: Any) -> Any:
        result = self._target(*each(for_pandas, args), **each(for_pandas, options))
        depends_on_rows = getattr(self._target, "__name__", "") == "remove_unused_categories"
        result = with_settled_categories(result, () if depends_on_rows else self._sources)
        return _wrapped(result, self._sources, mixes_columns=False)

    def __getitem__(self, key: Any) -> Any:
        return _wrapped(self._target[each(for_pandas, key)], self._sources)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise DataError(_READ_ONLY)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._target, name)
        if name == "codes" and (value < 0).any():  # as an index, pandas' -1 for "missing" would mean the last group
            value = value.replace(-1, np.nan)
        return _wrapped(value, self._sources)

    def __iter__(self) -> Iterator[Any]:
        return (_wrapped(item, self._sources) for item in self._target)

    def __len__(self) -> int:
        return len(self._target)


def _call_method(table: Table, name: str, /, *args: Any, **options: Any) -> Any:
    if name == "dot":
        return _operate(operator.matmul, table, *args)
    if hasattr(jax.Array, name) and any(isinstance(value, jax.Array) for value in (*args, *options.values())):
        return getattr(for_jax(table), name)(*args, **options)
    if name in _COMPARISONS or name == "between":
        rules.require_present(table)

    def method(receiver: Any, /, *args: Any, **options: Any) -> Any:
        return getattr(receiver, name)(*args, **options)

    return _computed(
        method, (table, *args), options, mixes_columns=name not in ("apply", "eval"), writable=name == "copy"
    )


def _operate(function: Callable[..., Any], *operands: Any) -> Any:
    """An operator or a ufunc."""
    if function is operator.matmul and isinstance(operands[0], SparseTable) and isinstance(operands[1], jax.Array):
        require_quantities(operands[0])
        return operands[0]._sparse @ operands[1]
    if not isinstance(function, np.ufunc) and any(isinstance(value, jax.Array) for value in operands):
        return function(*(for_jax(value) if isinstance(value, Table) else value for value in operands))
    values = [_as_table(value) for value in operands]
    tables = [value for value in values if isinstance(value, Table)]
    if function.__name__ in _COMPARISONS:
        for table in tables:
            rules.require_present(table)
    asks_if_negative = function is operator.lt and type(values[1]) is int and values[1] == 0
    if asks_if_negative and is_categorical(values[0]) and not has_labels_below_zero(values[0]._origin):
        return np.zeros(values[0].shape, bool)  # JAX asks this of every index, and pandas would refuse
    if function.__name__.startswith(_LOGICAL):  # an absent column of booleans is held as NaN
        values = [v.astype(bool) if isinstance(v, Table) and v.ndim == 1 and v._origin.absent else v for v in values]
    else:
        values = [_for_arithmetic(value, function) if isinstance(value, Table) else value for value in values]
    if len(tables) == 2 == len(values):
        left, right = values
        if left.ndim != right.ndim and not (function is operator.matmul and left.ndim == 1):
            values = [_by_columns(left, right), _by_columns(right, left)]
        if function is not operator.matmul:
            values = rules.paired(*values)
    return _computed(function, values, {}, writable=True)


def _for_arithmetic(table: Table, function: Callable[..., Any]) -> Table:
    """A frame's booleans become 0 and 1: pandas would make `-dummies` a logical not, and exp of them float16."""
    if function is operator.matmul:
        require_quantities(table)
    origin = table._origin
    if table.ndim == 1 or not (flags := np.flatnonzero(origin.pandas.dtypes == "bool")).size:
        return table
    frame = origin.pandas.copy(deep=False)
    frame.isetitem(flags.tolist(), frame.iloc[:, flags].astype(float))
    return table_of(frame, origin.indexed, origin.absent)


def _by_columns(series: Table, frame: Table) -> Any:
    """A Series with one value for each column, in their order."""
    if series.ndim == 2 or series._origin.pandas.index.equals(frame._origin.pandas.columns):
        return series
    if not series._origin.indexed:
        return for_numpy(series)
    return table_of(in_label_order(series, list(frame._origin.pandas.columns))._origin.pandas)


def _as_table(value: Any) -> Any:
    return table_of(value) if isinstance(value, pd.Series | pd.DataFrame) else value


def _define(name: str, function: Callable[..., Any], reflected: bool = False) -> None:
    def method(self: Table, *others: Any) -> Any:
        return _operate(function, *others, self) if reflected else _operate(function, self, *others)

    setattr(Table, f"__{name}__", method)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"):
    _define(_name, getattr(operator, f"__{_name}__"))
    setattr(Table, f"__i{_name}__", partialmethod(Table._updated, getattr(operator, f"__{_name}__")))
    _define(f"r{_name}", getattr(operator, f"__{_name}__"), reflected=True)
for _name in (*_COMPARISONS, "neg", "pos", "abs", "invert"):
    _define(_name, getattr(operator, _name))
for _name, _function in {"round": round, "bool": bool, "copy": operator.methodcaller("copy")}.items():
    setattr(Table, f"__{_name}__", lambda *args, _function=_function: _computed(_function, args, {}))
