"""What a model sees in place of a DataFrame or a Series. pandas computes every expression, and JAX reads the numbers.

`_computed` is the one way in and out of pandas. `array_in` is the boundary past which there are only arrays.
"""

import inspect
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax._src.core import pytype_aval_mappings
from jax._src.dtypes import canonicalize_value, canonicalize_value_handlers
from numpy.typing import DTypeLike

from ppl.data import rules
from ppl.data.array import Data, NoAttributeError, array_of, by_name, is_asked_by_jax_operator, is_traced
from ppl.data.categories import with_settled_categories
from ppl.data.labels import Absence, Origin
from ppl.data.numbers import is_numeric, is_sparse, like, widened_array, widened_table
from ppl.data.operands import Tabular, each, for_numpy, for_pandas, is_categorical, is_quantities, require_quantities
from ppl.data.sparse import SparseData
from ppl.errors import DataError
from ppl.messages.source import warn
from ppl.messages.wording import suggest

_OWN = {"shape", "ndim", "dtype", "to_pandas"}
_COMPARISONS = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
}  # fmt: skip
_READ_CODES, _READ_LABELS = {"jax", "numpyro"}, {"numpy", "scipy", "pandas"}  # libraries, given a Categorical
_MAY_WANT_CODES = {  # NumPy's functions that take an index, or commonly make one
    "at", "bincount", "ix_", "ravel_multi_index", "take", "take_along_axis",
    "append", "broadcast_to", "concatenate", "delete", "expand_dims", "flip", "ravel", "reshape", "roll", "tile",
}  # fmt: skip
_READ_ONLY = (
    "This line changes a table, which is read-only. Write x = x + y for x += y, add a column with "
    "x = x.assign(name=...), replace entries with x.where(keep, other), or change a copy from np.array(x)."
)


class Table(Tabular):
    """Also the class of a frame with text, dates or Categoricals in it, which no one array can stand for."""

    __pandas_priority__ = __array_priority__ = 5000  # so that `series + table` comes here too
    __hash__ = None  # type: ignore[assignment]

    @cached_property
    def _array(self) -> Data:
        return array_of(self._origin)

    def to_pandas(self) -> pd.Series | pd.DataFrame:
        return self._origin.pandas.copy()

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("_") or name in _OWN:
            return object.__getattribute__(self, name)
        table = self._origin.pandas
        is_column = table.ndim == 2 and name in table.columns
        if name in ("insert", "pop", "update", "isetitem") and not is_column:
            raise DataError(_READ_ONLY)
        if name == "at" and is_quantities(self):
            raise DataError(".at may mean pandas' or JAX's. Write x.loc[...] or jnp.asarray(x).at[...].")
        if name in ("codes", "categories", "ordered") and is_categorical(self):
            return getattr(self.cat, name)
        if inspect.isfunction(getattr(type(table), name, None)):
            return partial(_call_method, self, name)
        if hasattr(type(table), name):
            if is_column:
                warn(f".{name} is pandas' own attribute here, not the column. Write d[{name!r}] for it.", UserWarning)
            table = _in_one_dtype(self)._origin.pandas if name == "T" else table
            return _wrapped(getattr(table, name), [self._origin])
        return self[name] if is_column else self.__getattr__(name)

    def __getattr__(self, name: str) -> Any:
        table = self._origin.pandas
        # pandas' functions unwrap an argument by its `_typ`: a Categorical to its labels, others by `.to_numpy()`.
        if name in ("_typ", "_values", "_constructor", "_references") and is_categorical(self):
            return getattr(table, name)
        if name == "_typ" and table.ndim == 1:
            return "npy_extension"
        if not name.startswith("_") and name in table.axes[-1]:
            return _wrapped(getattr(table, name), [self._origin])
        hint = suggest(name, table.columns) if table.ndim == 2 and not name.startswith("_") else ""
        hint = f" For NumPy's, write np.asarray(x).{name}." if hasattr(np.ndarray, name) else hint
        raise NoAttributeError(f"The data have no column or attribute {name!r}.{hint}")

    def __getitem__(self, key: Any) -> Any:
        rules.require_unambiguous(self, key := _as_table(key))
        if is_traced(*jax.tree.leaves(key)):
            return jnp.asarray(self)[key]
        is_numbers = isinstance(key, jax.Array) or (isinstance(key, Table) and key.ndim == 1 and is_quantities(key))
        return _computed(by_name, (self, np.asarray(key)[()] if is_numbers else key), {})

    def __setitem__(self, key: object, value: object) -> None:
        raise DataError(_READ_ONLY)

    def _updated(self, function: Callable[..., object], other: object) -> object:
        """`x += parameter` makes a JAX array, as it would of one."""
        if not isinstance(other, jax.Array):
            raise DataError(_READ_ONLY)
        return _operate(function, self, other)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._origin.pandas, dtype)

    def __jax_array__(self) -> jax.Array:
        gives_codes = is_categorical(self) and not is_asked_by_jax_operator()
        return jnp.asarray(np.asarray(self) if gives_codes else for_numpy(self))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: object) -> object:
        if method == "__call__" and not options:
            symbol = next((getattr(operator, name) for name, f in _COMPARISONS.items() if f is ufunc), ufunc)
            return _operate(operator.matmul if ufunc is np.matmul else symbol, *inputs)
        return self.__array_function__(getattr(ufunc, method), (), inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function.__name__ in _MAY_WANT_CODES and any(map(is_categorical, _tables_in([args, options]))):
            raise DataError(f"To {function.__name__}, a Categorical may mean labels or codes. {rules.LABELS_OR_CODES}")
        if options.get("out") is not None or function.__name__ in ("at", "copyto", "put", "putmask", "place"):
            return function(*each(for_numpy, args), **each(for_numpy, options))
        if function is np.nan_to_num:  # it writes to a copy that pandas 2 does not make
            return _computed(lambda x, *rest, **named: function(x.copy(), *rest, **named), args, options)
        return _computed(function, args, options)

    def __len__(self) -> int:
        return len(self._origin.pandas)

    def __iter__(self) -> Iterator[object]:
        if is_categorical(self):
            raise DataError(
                "A loop over a Categorical may mean labels or codes. Take .tolist(), .cat.codes or .to_pandas()."
            )
        return iter(self._origin.pandas)

    def __contains__(self, item: object) -> bool:
        table = self._origin.pandas
        is_label = isinstance(item, str) and is_numeric(table) if table.ndim == 1 else True
        if not is_label and (item in table) != table.isin([item]).any():
            raise DataError("`in` may mean a Series' index or its values. Write `in s.index` or `in s.tolist()`.")
        return item in table

    def __reduce__(self) -> tuple[object, ...]:
        return table_of, (self._origin.pandas, self._origin.indexed, self._origin.absent)

    def __repr__(self) -> str:
        return repr(self._origin.pandas)

    def __copy__(self, memo: object = None) -> "Table":
        return self

    __str__, __deepcopy__ = __repr__, __copy__


class _ActsAsArray(Table):
    """A library that would make an array of a pandas object takes this one as it is, and finds that it acts as one."""

    _is_array = True


class ArrayTable(_ActsAsArray, Data):  # type: ignore[misc]
    """A Series, or a frame of numbers. It is an array too, because JAX takes nothing else."""

    dtype = np.ndarray.dtype

    def __array_finalize__(self, source: object) -> None:
        self.__class__ = Data  # type: ignore[assignment]  # a view that NumPy makes on its own has lost the labels


class DummiesTable(_ActsAsArray):
    """A frame of numbers that are mostly booleans. Its matrix would be far larger, so is made only when asked for."""

    dtype = property(lambda self: np.result_type(*set(self._origin.pandas.dtypes)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._array, dtype, copy=copy)


class SparseTable(Table):
    """A frame with sparse columns. A jitted function is given its dense form."""

    @cached_property
    def _sparse(self) -> SparseData:
        return SparseData.of_frame(self._origin)


for _kind in (DummiesTable, SparseTable):
    jax.tree_util.register_pytree_node(_kind, lambda table: ([for_numpy(table)], None), lambda _, leaves: leaves[0])
# The functions of jax.lax convert nothing, and know an array by its type.
pytype_aval_mappings[DummiesTable] = lambda table: jax.core.ShapedArray(table.shape, table.dtype)
canonicalize_value_handlers[DummiesTable] = lambda table: canonicalize_value(np.asarray(table))


def table_of(table: Any, indexed: bool = True, absent: Mapping[Any, Absence] = {}, shared: bool = False) -> Table:
    """`shared` says that somebody else holds this pandas object, and may change it."""
    table = widened_table(table)
    dtypes = set(table.dtypes) if table.ndim == 2 else [table.dtype]  # to hash a Categorical's reads every label
    is_plain = all(isinstance(dtype, np.dtype) and dtype.kind in "bif" for dtype in dtypes)
    origin = Origin(table.copy() if shared and not (is_plain and len(dtypes) == 1) else table, indexed, absent)
    is_array = is_plain or not any(map(is_sparse, dtypes)) and all(column.is_quantity for column in origin.columns)
    if table.ndim == 2 and not is_array:
        result = SparseTable() if any(map(is_sparse, dtypes)) else Table()
    elif is_plain and len(dtypes) > 1 and np.mean(table.dtypes == np.dtype(bool)) > 0.5:
        result = DummiesTable()
    else:
        array = array_of(origin)
        values: Any = array.base
        if is_plain and len(dtypes) == 1:  # so that the numbers are held once
            origin = array._origin = replace(origin, pandas=like(table, values))
        elif table.ndim == 1 and table.dtype.kind in "mM":
            values = np.array(table)
            values.flags.writeable = False
        result = values.view(Data)
        result.__class__, result._array = ArrayTable, array
    result._origin = origin
    return result


def array_in(value: Any) -> Any:
    """A table's numbers, with NumPy's meaning. Its labels stay attached, for checks and results to read."""
    return value._array if isinstance(value, Table) else value


def _tables_in(arguments: object) -> list[Table]:
    tables: list[Table] = []
    each(lambda value: tables.append(value) if isinstance(value, Table) else None, arguments)
    return tables


def _computed(function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any], **how: bool) -> Any:
    """`function` on pandas objects."""
    if options.get("inplace"):
        raise DataError(_READ_ONLY)
    tables = _tables_in([args, options])
    to_pandas = partial(for_pandas, siblings=tables)
    try:
        result = function(*each(to_pandas, args), **each(to_pandas, options))
    except (jax.errors.JAXTypeError, pd.errors.IntCastingNaNError):
        raise
    except (TypeError, ValueError, NotImplementedError) as error:
        problem = str(error).partition("\n")[0].rstrip(".")
        if any(map(is_categorical, tables)):
            raise DataError(f"pandas cannot do this with a Categorical: {problem}. {rules.LABELS_OR_CODES}") from error
        if all(map(is_quantities, tables)):
            raise DataError(f"pandas cannot do this: {problem}. For NumPy's meaning, take np.asarray(x).") from error
        raise
    sources = [table._origin for table in tables]
    return _wrapped(with_settled_categories(result, sources), sources, **how)


def _wrapped(result: object, sources: list[Origin], mixes_columns: bool = True) -> Any:
    result, absent = rules.with_absences(result, sources, mixes_columns)
    if isinstance(result, pd.Series | pd.DataFrame):
        is_row_numbers = result.index.dtype == int and result.index.name is None
        indexed = any(source.indexed for source in sources) or not is_row_numbers
        return table_of(result if indexed else result.reset_index(drop=True), indexed, absent)
    if type(result) is tuple:
        return tuple(_wrapped(part, sources) for part in result)
    if isinstance(result, np.ndarray) and result.dtype == object and result.size and is_numeric(result.ravel()):
        return widened_array(result)
    is_value = pd.api.types.is_scalar(result) or hasattr(type(result), "__array__") or hasattr(type(result), "kind")
    is_step = inspect.ismethod(result) or (type(result).__module__.startswith("pandas") and not is_value)
    return _Accessor(result, sources) if is_step else result


class _Accessor:
    """Stands for what lies between one table and the next, such as `.iloc`, `.dt`, a group-by or its methods."""

    def __init__(self, target: Any, sources: list[Origin]) -> None:
        self._target, self._sources = target, sources

    def __call__(self, *args: object, **options: object) -> object:
        result = self._target(*each(for_pandas, args), **each(for_pandas, options))
        depends_on_rows = getattr(self._target, "__name__", "") == "remove_unused_categories"
        result = with_settled_categories(result, () if depends_on_rows else self._sources)
        return _wrapped(result, self._sources, mixes_columns=False)

    def __getitem__(self, key: object) -> object:
        return _wrapped(self._target[each(for_pandas, key)], self._sources)

    def __setitem__(self, key: object, value: object) -> None:
        raise DataError(_READ_ONLY)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._target, name)
        if name == "codes" and (value < 0).any():  # as an index, pandas' -1 for "missing" would mean the last group
            value = value.replace(-1, np.nan)
        return _wrapped(value, self._sources)

    def __iter__(self) -> Iterator[object]:
        return (_wrapped(item, self._sources) for item in self._target)

    def __len__(self) -> int:
        return len(self._target)


def _call_method(table: Table, name: str, /, *args: object, **options: object) -> object:
    if name == "dot":
        return _operate(operator.matmul, table, *args)
    if hasattr(jax.Array, name) and any(isinstance(value, jax.Array) for value in (*args, *options.values())):
        return getattr(jnp.asarray(table), name)(*args, **options)
    if name in _COMPARISONS or name == "between":
        rules.require_present(table)

    def method(receiver: object, /, *args: object, **options: object) -> object:
        return getattr(receiver, name)(*args, **options)

    return _computed(method, (table, *args), options, mixes_columns=name not in ("apply", "eval"))


def _operate(function: Callable[..., object], *operands: object) -> Any:
    """An operator or a ufunc."""
    if function is operator.matmul and isinstance(operands[0], SparseTable) and isinstance(operands[1], jax.Array):
        require_quantities(operands[0])
        return operands[0]._sparse @ operands[1]
    if not isinstance(function, np.ufunc) and any(isinstance(value, jax.Array) for value in operands):
        return function(*(jnp.asarray(for_numpy(v)) if isinstance(v, Table) else v for v in operands))
    values = [_as_table(value) for value in operands]
    tables = [value for value in values if isinstance(value, Table)]
    if function.__name__ in _COMPARISONS:
        for table in tables:
            rules.require_present(table)
    else:
        rules.require_no_boolean_arithmetic(function.__name__, values)
    if function is operator.matmul:
        each(require_quantities, tables)
        values = each(_in_one_dtype, values)
    elif len(tables) == 2:
        rules.require_same_labels(*tables)
    if function.__name__.startswith(rules.LOGICAL):  # an absent column of booleans is held as NaN
        values = [v.astype(bool) if isinstance(v, Table) and v.ndim == 1 and v._origin.absent else v for v in values]
    return _computed(function, values, {})


def _in_one_dtype(value: object) -> Any:
    """pandas would transpose or multiply floats beside booleans as Python objects."""
    if isinstance(value, _ActsAsArray) and value.ndim == 2 and (origin := value._origin).pandas.dtypes.nunique() > 1:
        return table_of(like(origin.pandas, np.asarray(value)), origin.indexed, origin.absent)
    return value


def _as_table(value: object) -> Any:
    return table_of(value) if isinstance(value, pd.Series | pd.DataFrame) else value


def _as_array_to_libraries(name: str) -> None:
    as_table = getattr(Table, name)

    def method(self: _ActsAsArray, *args: Any, **options: Any) -> Any:
        module = sys._getframe(1).f_globals.get("__name__", "")
        caller, attribute = module.partition(".")[0], args[0] if name == "__getattribute__" else ""
        if (caller, attribute) == ("pandas", "keys"):  # as a mapping it would be aligned, with its index lost
            raise AttributeError(attribute)
        if (module, attribute) == ("pandas.core.algorithms", "dtype") and is_categorical(self):  # for pd.unique
            return self._origin.pandas.dtype
        is_arrays = not attribute or (attribute[0] != "_" and hasattr(np.ndarray, attribute))
        if not (is_arrays and (caller in _READ_CODES or (caller in _READ_LABELS and not is_categorical(self)))):
            return as_table(self, *args, **options)
        args, options = each(lambda v: np.asarray(v) if isinstance(v, _ActsAsArray) else v, (args, options))
        if name == "__array_function__":  # NumPy's declines any types but its own
            args = (args[0], (np.ndarray,), *args[2:])
        return getattr(np.asarray(self), name)(*args, **options)

    setattr(_ActsAsArray, name, method)


def _define(name: str, method: Callable[..., object], function: Callable[..., object]) -> None:
    setattr(Table, f"__{name}__", lambda self, *others: method(self, function, *others))
    _as_array_to_libraries(f"__{name}__")


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"):
    _define(_name, lambda self, f, other: _operate(f, self, other), _function := getattr(operator, f"__{_name}__"))
    _define(f"r{_name}", lambda self, f, other: _operate(f, other, self), _function)
    _define(f"i{_name}", Table._updated, _function)
for _name in (*_COMPARISONS, "neg", "pos", "abs", "invert"):
    _define(_name, lambda self, f, *others: _operate(f, self, *others), getattr(operator, _name))
for _function in (round, bool):
    setattr(Table, f"__{_function.__name__}__", lambda *args, _function=_function: _computed(_function, args, {}))
for _name in ("getattribute", "getitem", "iter", "array_ufunc", "array_function"):
    _as_array_to_libraries(f"__{_name}__")
