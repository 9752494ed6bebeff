"""Find indexes that are out of range. JAX clamps them, so groups numbered from 1 would give a wrong fit in silence."""

from typing import Any

import numpy as np
from jax.extend.core import Literal

from ppl.data.array import is_traced
from ppl.errors import DataError
from ppl.tracing.explaining import users_line


def require_in_range(closed: Any, arguments: list[Any] | None = None) -> None:
    """Check every index in a traced model that data alone decide. `arguments` has None for an unknown input."""
    jaxpr = closed.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *(arguments or ())], strict=False))
    known = {variable: value for variable, value in known.items() if not is_traced(value)}
    for equation in jaxpr.eqns:
        inputs = [atom.val if isinstance(atom, Literal) else known.get(atom) for atom in equation.invars]
        name, params = equation.primitive.name, equation.params
        if name == "jit":
            require_in_range(params["jaxpr"], inputs)
        elif name == "gather" and params["mode"].name == "PROMISE_IN_BOUNDS" and inputs[1] is not None:
            for column, axis in enumerate(params["dimension_numbers"].start_index_map):
                _check(equation, np.asarray(inputs[1])[..., column], axis)
        elif name == "dynamic_slice":
            for axis, start in enumerate(inputs[1:]):
                if start is not None and params["slice_sizes"][axis] == 1:
                    _check(equation, np.asarray(start), axis)


def _check(equation: Any, indexes: np.ndarray, axis: int) -> None:
    size = equation.invars[0].aval.shape[axis]
    if len(bad := np.flatnonzero((indexes < 0) | (indexes >= size))):
        frames = [(frame.file_name, frame.line_num) for frame in equation.source_info.traceback.frames]
        place = f" at row {np.unravel_index(bad[0], indexes.shape)[0]}" if indexes.ndim else ""
        value = int(indexes.flat[bad[0]])
        raise DataError(
            f"The index {value - size * (value < 0)}{place} is out of range for an array of length {size}. Indexes run "
            f"from 0 to {size - 1}: if yours start at 1, subtract 1; a new group needs a fit that includes it.\n"
            f"  {users_line(frames[::-1])}"
        )
