"""Sum a formula's rows in a kernel, or in JAX."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ppl.data.array import Array
from ppl.design.design import OFFSET, WEIGHT, Design, DesignKey, Effect
from ppl.design.resident import Resident
from ppl.distributions.glm.formula import Formula
from ppl.distributions.glm.maths import Arrays, base_total, looked_up, row_terms
from ppl.distributions.glm.row_sum import RowSum
from ppl.distributions.weights import weighted_sum
from ppl.ocl.fused import fused_sum
from ppl.ocl.plan import Plan
from ppl.ocl.selection import Backend, Work, chosen, current_scope, may_recode, place
from ppl.ocl.spec import Operand, Spec
from ppl.tracing.constants import is_constant, is_dry_run, unfolded
from ppl.tracing.gathers import Part, split


class Total(NamedTuple):
    value: jax.Array
    alpha_is_finite: ArrayLike
    plans: tuple[Plan, ...]  # they keep the devices' copies of the data alive


def total(
    formula: Formula, arguments: Arrays, tables: Arrays, *, backend: Backend | None, row_cost: float, by_count: bool
) -> Total:
    """`arguments` holds x, alpha, beta, y, the family's own, and any WEIGHT. `by_count` is as for `base_total`."""
    arguments = dict(arguments)
    x, beta = arguments.pop("x"), jnp.asarray(arguments.pop("beta"), float)
    alpha, offset, effects = split(arguments["alpha"]) if beta.ndim == 1 else (arguments["alpha"], None, ())
    arguments |= {"alpha": alpha} | ({} if offset is None else {OFFSET: offset})
    kinds = {name: _kind(name, value, beta) for name, value in arguments.items()}
    varying = [name for name, kind in kinds.items() if kind == "varying"]
    constants = {name: arguments[name] for name, kind in kinds.items() if kind == "constant"}
    design = _design(x, effects, constants, may_merge=not varying, recodes=may_recode(backend, x.shape, bool(varying)))
    stored = {name: resident.values for name, resident in design.constants.items()}
    moving = {name: jnp.asarray(value, float) for name, value in (arguments | tables).items() if name not in stored}
    spec = _spec(formula, design, moving, kinds | dict.fromkeys(tables, "table"), beta)
    moving |= {"beta": design.dense.coefficients(beta)} | ({} if design.dense.matrix else {"x": jnp.asarray(x, float)})
    parts = design.tables(beta, [effect.table for effect in effects]) if design.levels else []
    ends = np.cumsum([len(part) for part in parts[:-1]])

    def in_jax(moving: Arrays, parts: list[jax.Array]) -> jax.Array:
        values = moving | stored
        eta = design.product(values.pop("x", None), values.pop("beta"), parts)
        eta, weights = eta + values.pop("alpha") + values.pop(OFFSET, 0.0), values.pop(WEIGHT, None)
        if WEIGHT in stored and not stored[WEIGHT].all():  # a row that does not count must not overflow
            eta = jnp.where(stored[WEIGHT].reshape(-1, *[1] * (eta.ndim - 1)) > 0, eta, 0.0)
        values |= looked_up({name: values[name] for name in tables}, values["y"])
        return weighted_sum(row_terms(formula, eta, values), weights)

    def as_the_kernel(moving: Arrays) -> jax.Array:
        others = dict(moving)
        return in_jax(others, jnp.split(others.pop("effects"), ends) if design.levels else [])

    plans = place(backend, _work(spec, design, row_cost), partial(Plan.spread, spec, design)) or ()
    if is_skipped := is_dry_run() and formula.is_built_in and not plans:
        with unfolded():
            value = jax.lax.iota(float, 1).reshape(())  # any tracer can stand for it
    elif plans:
        value = fused_sum(plans, moving | ({"effects": jnp.concatenate(parts)} if parts else {}), as_the_kernel)
    else:
        value = in_jax(moving, parts)
    if formula.base and design.rows and not is_skipped:
        value += base_total(formula, moving | stored, tables, design.constants if by_count else None)
    if scope := current_scope():
        scope.likelihoods.append(plans)
        scope.designs[scope.site] = partial(design.describe, varying + ["x"] * ("x" in moving))
        scope.sums[scope.site] = RowSum(
            formula, moving | stored, value, None, design, parts, [*tables], chosen(backend)
        )
    return Total(value, is_dry_run() or _is_finite(alpha, effects, design), plans)


def _kind(name: str, value: Array, beta: jax.Array) -> str:
    if value.ndim == 0 or (name == "alpha" and beta.ndim == 2):
        return "shared"
    return "constant" if is_constant(value) else "varying"


def _design(x: Array, effects: tuple[Part, ...], constants: Arrays, *, may_merge: bool, recodes: bool) -> Design:
    def stored(part: Part) -> Effect:
        multiplier = None if part.multiplier is None else Resident.of(part.multiplier)
        return Effect(codes=Resident.of(part.codes), multiplier=multiplier, levels=part.table.size)

    source = DesignKey(
        rows=x.shape[0],
        columns=x.shape[1],
        effects=tuple(map(stored, effects)),
        constants=tuple((name, Resident.of(value)) for name, value in constants.items()),
        may_merge=may_merge,
        recodes=recodes,
    )
    return Design.of(Resident.of(x) if is_constant(x) else None, source)


def _spec(formula: Formula, design: Design, moving: Arrays, kinds: dict[str, Any], beta: jax.Array) -> Spec:
    operands = [Operand(name, "constant") for name in design.constants]
    operands += [Operand(name, kinds[name], 1 if kinds[name] == "varying" else v.size) for name, v in moving.items()]
    return Spec(
        row=formula.row,
        operands=tuple(operands),
        columns=design.dense.count,
        predictors=beta.shape[1] if beta.ndim == 2 else 1,
        codes=len(design.coded),
        entries=-(-design.sparse.matrix.nnz // max(design.rows, 1)),
        levels=design.levels,
    )


def _work(spec: Spec, design: Design, row_cost: float) -> Work:
    """Without data that stay on the device a kernel saves no memory traffic, so only an explicit choice runs one."""
    stays = design.dense.matrix is not None and (spec.columns > 0 or spec.levels > 0)
    cells = design.rows * spec.predictors * stays
    return Work(
        streamed=cells * (spec.columns + row_cost),
        scattered=cells * (spec.codes + spec.entries),
        crosses=bool(spec.inputs("varying")),
    )


def _is_finite(alpha: ArrayLike, effects: tuple[Part, ...], design: Design) -> ArrayLike:
    """A level that no row has may be anything."""
    finite = True if is_constant(alpha) else jnp.isfinite(alpha).all()
    for part, effect in zip(effects, design.source.effects, strict=True):
        empty = effect.codes.derived(("empty", effect.levels), partial(_empty_levels, effect))
        finite &= jnp.all(jnp.isfinite(part.table) | empty)
    return finite


def _empty_levels(effect: Effect) -> np.ndarray:
    return np.bincount(effect.codes.values.astype(int), minlength=effect.levels) == 0
