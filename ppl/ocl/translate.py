"""Translate a family's row function from JAX to OpenCL C, so that its maths is stated once.

The result is three functions. `prepare` holds what is the same for all rows, such as log(phi); `derive` the expensive
terms that depend only on the data, such as log(y); and `row` the rest.
No name or text of the user's reaches the source.
"""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.design.design import OFFSET, WEIGHT
from ppl.ocl.one_row import require_one_row, require_partials, with_full_shapes
from ppl.ocl.spec import Spec
from ppl.ocl.writer import Value, Writer


class Translation:
    """All of the row, whatever is wanted. So a `BackendError` comes at once or never, and all its kernels agree."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._given = spec, len(spec.inputs("constant"))
        self._shared_inputs = sum(operand.size for operand in spec.inputs("shared"))
        values, shapes = _inputs(spec)
        self._shapes = {"eta": shapes["dot"]} | {
            name: shape for name, shape in shapes.items() if name not in ("dot", "alpha", OFFSET, WEIGHT)
        }
        require_one_row(spec.row, self._shapes)
        self._writer = writer = Writer(self._shared_inputs, spec.predictors)
        closed, structure = jax.make_jaxpr(
            lambda *flat: _weighted_row(spec, dict(zip(values, flat, strict=True))), return_shape=True
        )(*map(np.zeros, shapes.values()))
        results = map(writer.value, writer.call(closed, list(values.values())))
        self._value, self._partials = jax.tree.unflatten(jax.tree.structure(structure), results)
        self.shared_count = writer.shared_count  # how many values `prepare` leaves for the rows
        self.derived_count = writer.derived_count  # and how many `derive` leaves for each row

    def deriving_source(self) -> str:
        """What kernels/derive.cl needs."""
        sizes = _defined({"GIVEN": self._given, "DERIVED": self.derived_count})
        return "\n".join([*sizes, "INLINE void derive(real *own) {", *self._writer.derive, "}\n"])

    def source(self, wanted: frozenset[str]) -> str:
        """What kernels/row.cl needs, for the value and these derivatives."""
        spec, writer = replace(self._spec, wanted=wanted), self._writer
        if left_out := set(map(_argument_of, wanted)) - self._partials.keys():
            examples = {name: np.zeros(shape) for name, shape in self._shapes.items()}
            jax.eval_shape(lambda arguments: require_partials(spec.row, arguments, left_out), examples)
        slope, codes = self._partial("eta"), [self._value.at(0)]
        for operand in spec.outputs("shared", "table", "varying"):
            codes += map(self._partial(operand.name).at, range(operand.size if operand.kind == "shared" else 1))
        codes += map(slope.at, range(spec.predictors * ("x" in wanted)))
        return "\n".join(
            [
                *_defined(self._sizes(spec)),
                *writer.constants,
                "INLINE void prepare(real *shared) {",
                *writer.prepare,
                "}",
                "INLINE void row(const real *dot, const real *shared, const real *own, real *slope, real *out) {",
                *writer.row,
                f"EACH_PREDICTOR(k) slope[k] = {slope.at('k')};",
                *(f"out[{i}] = {code};" for i, code in enumerate(codes)),
                "}\n",
            ]
        )

    def _partial(self, name: str) -> Value:
        return self._partials.get(_argument_of(name)) or self._writer.value(np.zeros(()))

    def _sizes(self, spec: Spec) -> dict[str, int]:
        outcome = [operand.name for operand in spec.inputs("constant", "varying")].index("y")
        return {
            "COLUMNS": spec.columns,
            "PREDICTORS": spec.predictors,
            "CLASSES": spec.classes,
            "SHARED_INPUTS": self._shared_inputs,
            "SHARED": self.shared_count,
            "GIVEN": self._given,
            "CONSTANTS": self._given + self.derived_count,
            "VARYING": len(spec.inputs("varying")),
            "TABLES": len(spec.inputs("table")),
            "OUTCOME": outcome + self.derived_count * (outcome >= self._given),
            "SUMS": spec.sum_count,
            "TABLE_OUTPUTS": len(spec.outputs("table")),
            "ROW_OUTPUTS": spec.row_output_count,
            "CODES": spec.codes,
            "ENTRIES": int(spec.entries > 0),
            "LEVELS": spec.levels,
            "EFFECTS_WANTED": int("effects" in spec.wanted),
            "BETA_WANTED": int("beta" in spec.wanted),
        }


translate = lru_cache(maxsize=256)(Translation)


def _inputs(spec: Spec) -> tuple[dict[str, Value], dict[str, tuple[int, ...]]]:
    """Where the C finds each argument, and its shape in JAX."""
    eta_shape = (spec.predictors,) if spec.predictors > 1 else ()
    shapes: dict[str, tuple[int, ...]] = {"dot": eta_shape}
    values, offset = {"dot": Value("dot[{k}]" if eta_shape else "dot[0]")}, 0
    for operand in spec.inputs("shared"):
        is_vector = operand.size > 1
        values[operand.name] = Value(f"shared[{offset}{' + {k}' * is_vector}]", shared=not is_vector)
        shapes[operand.name] = (operand.size,) if is_vector else ()
        offset += operand.size
    for i, operand in enumerate(spec.inputs("constant")):
        values[operand.name], shapes[operand.name] = Value(f"own[{i}]", fixed=True), ()
    for i, operand in enumerate(spec.inputs("varying", "table")):
        values[operand.name], shapes[operand.name] = Value(f"own[CONSTANTS + {i}]"), ()
    return values, shapes


def _weighted_row(spec: Spec, arguments: dict[str, Any]) -> tuple[jax.Array, dict[str, jax.Array]]:
    arguments["eta"] = arguments.pop("dot") + arguments.pop("alpha")
    if OFFSET in arguments:
        arguments["eta"] += arguments.pop(OFFSET)
    weight = arguments.pop(WEIGHT, None)
    value, partials = with_full_shapes(spec.row, **arguments)
    if weight is None:
        return value, partials
    # A weight of 0 drops the row, whatever its density.
    weighted = jax.tree.map(lambda term: jnp.where(weight == 0, 0.0, weight * term), (value, partials))
    return weighted[0], weighted[1] | {WEIGHT: value}


def _defined(sizes: dict[str, int]) -> list[str]:
    return [f"#define {name} {size}" for name, size in sizes.items()]


def _argument_of(name: str) -> str:
    """The argument of the row function through which a GLM's argument acts."""
    return "eta" if name in ("x", "alpha", "beta", "effects") else name
