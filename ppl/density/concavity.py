"""Read from a model's trace whether its log density is concave, once its scales are held."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
from jax.extend.core import Jaxpr, JaxprEqn, Literal

from ppl.data.array import is_traced
from ppl.density.scalings import scalings
from ppl.density.target import Target
from ppl.distributions.concavity import Arguments, traced_arguments
from ppl.modelling.evaluation import FromValues
from ppl.tracing.explaining import UntraceableError
from ppl.tracing.recording import running

_AFFINE, _SCALE, _OTHER = "affine", "scale", "other"
_REARRANGEMENTS = {
    "broadcast_in_dim", "reshape", "squeeze", "slice", "dynamic_slice", "transpose", "rev", "gather", "split",
    "unstack", "tile", "copy", "convert_element_type",
}  # fmt: skip
_SUMS = {
    "add", "sub", "neg", "reduce_sum", "cumsum", "concatenate", "stack", "pad", "select_n", "scatter", "scatter-add",
    "dynamic_update_slice",
}  # fmt: skip


class Concavity(NamedTuple):
    """With `is_concave` the model is a GLM with at most one dispersion, under log-concave priors.

    So it has one mode for each value of its `scales`, the sites that set the widths of other sites' priors.
    """

    is_concave: bool
    scales: frozenset[str]


class _Dependence(NamedTuple):
    """How an array depends on the parameters. The form "exp" or "logistic" is that function of an affine array."""

    sites: frozenset[str]
    form: str


def concavity(target: Target) -> Concavity:
    return target.compiled("concavity", lambda: _read(target))


def _read(target: Target) -> Concavity:
    shapes = {variable.name: variable.shape for variable in target.layout.of_kind("assume")}
    terms: dict[str, Arguments] = {}

    def run(*values: jax.Array) -> list[jax.Array]:
        evaluation = target.run(FromValues(dict(zip(shapes, values, strict=True))), values[0], densities=False)
        for name, site in evaluation.sites.items():
            if site.kind == "factor":
                terms[name] = Arguments([site.value] if is_traced(site.value) else [], [], None, False)
            elif site.kind == "observe" or (site.kind == "assume" and (target.prior or name in target.integrated)):
                terms[name] = traced_arguments(site.distribution, site.value)
                if is_traced(site.weights):
                    terms[name] = terms[name]._replace(
                        predictors=[*terms[name].predictors, site.weights], is_concave=False
                    )
        return [array for term in terms.values() for array in (*term.predictors, *term.scales)]

    try:
        with running():
            jaxpr = jax.make_jaxpr(run)(*(jax.ShapeDtypeStruct(shape, float) for shape in shapes.values())).jaxpr
    except UntraceableError:
        return Concavity(False, frozenset())
    scaled = scalings(target)

    def dependences(held: frozenset[str]) -> dict[str, tuple[list[_Dependence], list[_Dependence]]]:
        """Of each term's predictors, and of its scales."""
        inputs = [_Dependence(frozenset([name]), _SCALE if name in held else _AFFINE) for name in shapes]
        outputs = filter(None, _followed(jaxpr, inputs, held.union(scaled)))
        return {name: tuple([next(outputs) for _ in part] for part in term[:2]) for name, term in terms.items()}  # type: ignore[misc]

    scales = frozenset[str]().union(*(scaling.sources for scaling in scaled.values() if scaling))
    dispersions = frozenset[str]()
    for name, (predictors, own) in reversed(dependences(frozenset()).items()):
        if name not in shapes or name in dispersions - scales:
            dispersions = dispersions.union(*(one.sites for one in own))
        else:  # what decides a scale's prior is a scale too
            scales = scales.union(*(one.sites for one in own + predictors * (name in scales)))
    held = scales | dispersions
    is_concave = sum(scale.size for name, term in terms.items() if name not in shapes for scale in term.scales) <= 1
    for name, (predictors, _) in dependences(held).items():
        term = terms[name]
        is_on_scales = not term.is_concave or name in held  # a prior on the scales, perhaps written as a factor
        if not (is_on_scales and all(one.sites <= (held if name in shapes else scales) for one in predictors)):
            is_concave &= term.is_concave and all(one.form in (_AFFINE, term.inverse_link) for one in predictors)
    return Concavity(is_concave, scales)


def _followed(jaxpr: Jaxpr, inputs: Sequence[_Dependence | None], effects: frozenset[str]) -> list[_Dependence | None]:
    """From the inputs' dependence to the outputs'. A scale may multiply only what depends on `effects` alone."""
    known = dict(zip(jaxpr.invars, inputs, strict=True))

    def of(atoms: Sequence[object]) -> list[_Dependence | None]:
        return [None if isinstance(atom, Literal) else known.get(atom) for atom in atoms]  # type: ignore[call-overload]

    for equation in jaxpr.eqns:
        if not any(operands := of(equation.invars)):
            continue
        if equation.primitive.name == "jit":
            made = _followed(equation.params["jaxpr"].jaxpr, operands, effects)
        else:
            sites = frozenset[str]().union(*(operand.sites for operand in operands if operand))
            made = [_Dependence(sites, _form(equation, operands, sites <= effects))] * len(equation.outvars)
        known.update(zip(equation.outvars, made, strict=True))
    return of(jaxpr.outvars)


def _form(equation: JaxprEqn, operands: list[_Dependence | None], of_effects: bool) -> str:
    name, forms = equation.primitive.name, [operand.form for operand in operands if operand]
    if set(forms) == {_SCALE}:
        return _SCALE
    if name == "convert_element_type" and equation.params["new_dtype"].kind != "f":
        return _OTHER
    if name in _REARRANGEMENTS and len(forms) == 1:
        return forms[0]
    if name in ("exp", "logistic") and forms == [_AFFINE]:
        return name
    if name in ("mul", "dot_general") or (name == "div" and (not operands[1] or operands[1].form == _SCALE)):
        if forms == [_AFFINE] or (of_effects and sorted(forms) == [_AFFINE, _SCALE]):
            return _AFFINE
        return "exp" if forms == ["exp"] and name != "dot_general" else _OTHER
    return _AFFINE if name in _SUMS and set(forms) == {_AFFINE} else _OTHER
