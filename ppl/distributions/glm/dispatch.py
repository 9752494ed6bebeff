"""Sum a formula's rows in a kernel, or in JAX."""

from typing import Any

import jax
import jax.numpy as jnp

from ppl.design.resident import Resident
from ppl.distributions.glm.formula import Formula
from ppl.distributions.glm.maths import Arrays, looked_up, row_terms
from ppl.ocl.device import Device
from ppl.ocl.fused import fused_sum
from ppl.ocl.plan import Plan
from ppl.ocl.selection import Backend, current_scope, place
from ppl.ocl.spec import Operand, Spec
from ppl.tracing.constants import is_constant


def row_total(
    formula: Formula, arguments: Arrays, tables: Arrays, *, backend: Backend | None, row_cost: float
) -> tuple[jax.Array, Plan | None]:
    """`arguments` holds x, alpha, beta, y and the family's own. The plan keeps the device's copy of the data alive."""
    rows, spec = arguments["x"].shape[0], _spec(formula, arguments, tables)
    x = Resident.of(arguments["x"]) if is_constant(arguments["x"]) else None
    fixed = {operand.name: Resident.of(arguments[operand.name]) for operand in spec.inputs("constant")}
    on_device = {name: resident.values for name, resident in (fixed | ({"x": x} if x else {})).items()}

    def in_jax(moving: Arrays) -> jax.Array:
        values = moving | on_device
        eta = jnp.matmul(values.pop("x"), values.pop("beta")) + values.pop("alpha")
        return row_terms(formula, eta, values | looked_up({name: values[name] for name in tables}, values["y"])).sum()

    def prepare(device: Device) -> Plan | None:
        return Plan.of(spec, device, rows, x, list(fixed.values())) if rows else None

    # Without a resident matrix a kernel saves no memory traffic, so only an explicit choice runs one.
    work = rows * spec.predictors * (spec.columns + row_cost) if x and spec.columns else 0
    plan = place(backend, work, prepare)
    moving = {name: jnp.asarray(value, float) for name, value in (arguments | tables).items() if name not in on_device}
    if scope := current_scope():
        scope.likelihoods.append(plan)
    return fused_sum(plan, moving, in_jax) if plan else in_jax(moving), plan


def _spec(formula: Formula, arguments: Arrays, tables: Arrays) -> Spec:
    beta = arguments["beta"]
    predictors = beta.shape[1] if beta.ndim == 2 else 1

    def operand(name: str, value: Any) -> Operand:
        if name in tables:
            return Operand(name, "table", value.size)
        if value.ndim == 0 or (name == "alpha" and predictors > 1):
            return Operand(name, "shared", value.size)
        return Operand(name, "constant" if is_constant(value) else "varying")

    operands = tuple(operand(name, value) for name, value in (arguments | tables).items() if name not in ("x", "beta"))
    return Spec(formula.row, operands, arguments["x"].shape[1], predictors)
