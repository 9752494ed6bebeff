"""All that may stand inside a formula's calls. Each entry works row by row, or remembers the fitted data.

A signature lists the arguments that may be given, in their order. A plain name takes a column or one value, `name=`
takes one fixed value, `name[]` also a fixed list or dict, and `name*` a list of columns.
"""

import ast
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.formulas.transforms import FUNCTIONS

OPERATORS: dict[type, Callable[..., object]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def _each(names: str, signature: str, prefix: str = "") -> dict[str, str]:
    return {prefix + name: signature for name in names.split()}


CONTRASTS = {
    **_each("contr.treatment contr.SAS", "base="),
    **_each("contr.sum Sum", ""),
    **_each("contr.helmert Helmert", "reverse= scale="),
    **_each("contr.diff Diff", "backward="),
    **_each("contr.poly Poly", "scores[]"),
    "contr.custom": "contrasts[] names[]",
    "Treatment": "reference=",
}
LISTS = CONTRASTS | {"np.array": "object[]"}  # what may be called where a list may stand
CALLS = {
    **{
        f"np.{name}": " ".join(["x1", "x2", "x3"][: function.nin])
        for name, function in vars(np).items()
        if isinstance(function, np.ufunc) and function.nout == 1 and function.signature is None
    },
    **_each("I offset abs sqrt exp exp2 exp10 log2 log10 log1p sin cos np.sinc np.i0 np.nan_to_num", "x"),
    **_each("np.round np.around", "a decimals="),
    **_each("np.timedelta64 np.datetime64", "value= unit="),
    **_each("cc cr cs", "x df= knots[] lower_bound= upper_bound= constraints[] cyclic= extrapolation="),
    "log": "x base",
    "np.where": "condition x y",
    "np.select": "condlist* choicelist* default",
    "np.clip": "a a_min a_max",
    "np.isclose": "a b rtol= atol=",
    "np.isin": "element test_elements[]",
    "np.digitize": "x bins[] right=",
    "np.interp": "x xp[] fp[] left= right= period=",
    "np.polyval": "p[] x",
    "C": "values contrasts[] levels[]",
    "s": "values other by k=",  # it says itself that it takes one column
    "te": "values x2 x3 x4 by k[]",  # and this, that it takes two or three
    "center": "data",
    "scale": "data center= scale= ddof=",
    "standardize": "x center= rescale= ddof=",
    "poly": "x degree= raw=",
    "bs": "x df= knots[] degree= include_intercept= lower_bound= upper_bound= extrapolation=",
}
METHODS = {
    **_each("abs isna notna isnull notnull to_numpy", ""),
    **_each("eq ne lt le gt ge add sub mul div truediv floordiv mod pow", "other"),
    **_each("where mask", "cond other"),
    "clip": "lower upper",
    "between": "left right inclusive=",
    "fillna": "value",
    "round": "decimals=",
    "astype": "dtype=",
    "isin": "values[]",
    "map": "arg[]",
    "replace": "to_replace[] value[]",
    **_each("total_seconds normalize day_name month_name isocalendar", "", "dt."),
    **_each("floor ceil round to_period", "freq=", "dt."),
    **_each("tz_convert tz_localize", "tz=", "dt."),
    "dt.strftime": "date_format=",
    **_each("len lower upper title capitalize casefold isalpha isalnum isdigit isnumeric islower isupper", "", "str."),
    **_each("strip lstrip rstrip", "to_strip=", "str."),
    **_each("startswith endswith", "pat[]", "str."),
    **_each("match fullmatch", "pat= case=", "str."),
    "str.contains": "pat= case= flags= na= regex=",
    "str.count": "pat=",
    "str.find": "sub=",
    "str.get": "i=",
    "str.slice": "start= stop= step=",
    "str.split": "pat= n=",
    "str.replace": "pat= repl= n= case= flags= regex=",
    "str.removeprefix": "prefix=",
    "str.removesuffix": "suffix=",
}
ATTRIBUTES = {
    "values",
    *_each("year week day", ""),  # of dt.isocalendar()
    *_each("year quarter month day hour minute second microsecond date time days seconds microseconds", "", "dt."),
    *_each("weekday dayofweek day_of_week dayofyear day_of_year daysinmonth days_in_month is_leap_year", "", "dt."),
    *(f"dt.is_{period}_{end}" for period in ("month", "quarter", "year") for end in ("start", "end")),
}
CONSTANTS = {"np.pi", "np.e", "np.inf", "np.nan", "np.float64", "np.int64"}


def named(name: str) -> Any:
    """A function or a constant of those above."""
    module, _, member = name.partition(".")
    return getattr(FUNCTIONS[module], member) if member else FUNCTIONS[name]
