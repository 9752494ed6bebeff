"""Translate a family's row function from JAX to OpenCL C, so that its maths is stated once.

The result is two functions, which kernels/row.cl calls. `prepare` holds what is the same for all rows, such as
log(phi). No name or text of the user's reaches the source.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.design.design import OFFSET, WEIGHT
from ppl.ocl.one_row import require_one_row, require_partials, with_full_shapes
from ppl.ocl.spec import Spec
from ppl.ocl.writer import Value, Writer


class Translation(NamedTuple):
    source: str
    shared_count: int  # how many values `prepare` leaves for the rows


@lru_cache(maxsize=256)
def translate(spec: Spec) -> Translation:
    """The definitions and the two functions that specialise a kernel to `spec`.

    All of the row is translated, whatever is wanted, so a `BackendError` comes at the first call or never.
    """
    shared_inputs = sum(operand.size for operand in spec.inputs("shared"))
    writer = Writer(shared_inputs, spec.predictors)
    eta_shape = (spec.predictors,) if spec.predictors > 1 else ()
    values, shapes, offset = {"dot": Value("dot[{k}]" if eta_shape else "dot[0]")}, {"dot": eta_shape}, 0
    for operand in spec.inputs("shared"):
        is_vector = operand.size > 1
        values[operand.name] = Value(f"shared[{offset}{' + {k}' * is_vector}]", shared=not is_vector)
        shapes[operand.name] = (operand.size,) if is_vector else ()
        offset += operand.size
    own = spec.inputs("constant", "varying", "table")
    for i, operand in enumerate(own):
        values[operand.name], shapes[operand.name] = Value(f"own[{i}]"), ()
    require_one_row(
        spec.row, {"eta": eta_shape} | {name: shapes[name] for name in shapes.keys() - {"dot", "alpha", OFFSET, WEIGHT}}
    )
    differentiated = spec.outputs("shared", "table", "varying")

    def flat_row(*flat: Any) -> list[Any]:
        arguments = dict(zip(values, flat, strict=True))
        arguments["eta"] = arguments.pop("dot") + arguments.pop("alpha")
        if OFFSET in arguments:
            arguments["eta"] += arguments.pop(OFFSET)
        weight = arguments.pop(WEIGHT, None)
        value, partials = with_full_shapes(spec.row, **arguments)
        require_partials(spec.row, arguments, set(map(_argument_of, spec.wanted)) - {WEIGHT, *partials})
        if weight is not None:  # a weight of 0 drops the row, whatever its density
            weighted = jax.tree.map(lambda term: jnp.where(weight == 0, 0.0, weight * term), (value, partials))
            value, partials = weighted[0], weighted[1] | {WEIGHT: value}
        names = [_argument_of(operand.name) for operand in differentiated]
        return [partials.get("eta", 0.0), value, *(partials.get(name, 0.0) for name in names)]

    closed = jax.make_jaxpr(flat_row)(*map(np.zeros, shapes.values()))
    slope, *results = map(writer.value, writer.call(closed, list(values.values())))
    sizes = [1] + [operand.size if operand.kind == "shared" else 1 for operand in differentiated]
    codes = [result.at(k) for result, size in zip(results, sizes, strict=True) for k in range(size)]
    codes += [slope.at(k) for k in range(spec.predictors * ("x" in spec.wanted))]
    writer.row.append(f"EACH_PREDICTOR(k) slope[k] = {slope.at('k')};")
    writer.row += [f"out[{i}] = {code};" for i, code in enumerate(codes)]
    sizes_by_name = {
        "COLUMNS": spec.columns,
        "PREDICTORS": spec.predictors,
        "CLASSES": spec.classes,
        "SHARED_INPUTS": shared_inputs,
        "SHARED": writer.shared_count,
        "CONSTANTS": len(spec.inputs("constant")),
        "VARYING": len(spec.inputs("varying")),
        "TABLES": len(spec.inputs("table")),
        "OUTCOME": [operand.name for operand in own].index("y"),
        "SUMS": spec.sum_count,
        "TABLE_OUTPUTS": len(spec.outputs("table")),
        "ROW_OUTPUTS": spec.row_output_count,
        "CODES": spec.codes,
        "ENTRIES": int(spec.entries > 0),
        "LEVELS": spec.levels,
        "EFFECTS_WANTED": int("effects" in spec.wanted),
        "BETA_WANTED": int("beta" in spec.wanted),
    }
    lines = [
        *(f"#define {name} {size}" for name, size in sizes_by_name.items()),
        *writer.constants,
        "INLINE void prepare(real *shared) {",
        *writer.prepare,
        "}",
        "INLINE void row(const real *dot, const real *shared, const real *own, real *slope, real *out) {",
        *writer.row,
        "}\n",
    ]
    return Translation("\n".join(lines), writer.shared_count)


def _argument_of(name: str) -> str:
    """The argument of the row function through which a GLM's argument acts."""
    return "eta" if name in ("x", "alpha", "beta", "effects") else name
