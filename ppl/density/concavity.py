"""Read from a model's trace whether its log density is concave, once its scales are held."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from jax.extend.core import JaxprEqn

from ppl.density.scalings import group_effects, scalings
from ppl.density.target import Target
from ppl.tracing.steps import REARRANGEMENTS, facts_of, followed

_AFFINE, _SCALE, _OTHER = "affine", "scale", "other"
_SUMS = {
    "add", "sub", "neg", "reduce_sum", "cumsum", "concatenate", "stack", "pad", "select_n", "scatter", "scatter-add",
    "dynamic_update_slice",
}  # fmt: skip


class Concavity(NamedTuple):
    """With `is_concave` the model is a GLM with at most one dispersion, under log-concave priors.

    So it has one mode for each value of its `scales`, the sites that set the widths of other sites' priors. With
    `has_basis`, those sites' entries make up a curve, as in a smooth or a walk.
    """

    is_concave: bool
    scales: frozenset[str]
    has_basis: bool = False


class _Dependence(NamedTuple):
    """How an array depends on the parameters. The form "exp" or "logistic" is that function of an affine array."""

    sites: frozenset[str]
    form: str
    summed: frozenset[str] = frozenset()  # the sites that have been multiplied by a matrix of data


def concavity(target: Target) -> Concavity:
    return target.once("concavity", lambda: _read(target))


def unintegrated_effects(target: Target) -> list[str]:
    """The sites of effects, normal or not, that a mode estimates together with their spread."""
    layout, found = target.layout, set(group_effects(target))
    if trace := layout.trace:
        spread = {name for name in layout.places if layout.variables[name].size > 1 and trace.densities[name].scales}
        found |= spread - concavity(target).scales
    return [name for name in layout.places if name in found and name not in target.integrated]


def _read(target: Target) -> Concavity:
    if not (trace := (layout := target.layout).trace):
        return Concavity(False, frozenset())
    scaled, parameters = scalings(target), trace.parameters
    uncounted = () if target.prior else parameters.keys() - target.integrated
    terms = {name: term for name, term in trace.densities.items() if name not in uncounted}

    def dependences(held: frozenset[str]) -> Iterator[tuple[str, list[_Dependence], list[_Dependence]]]:
        """Of each term's predictors, and of its scales."""
        inputs = {  # the coordinates too, since a joint prior may hand the model its base values
            variable: _Dependence(frozenset([name]), _SCALE if name in held else form)
            for (name, parameter), free in zip(parameters.items(), trace.free, strict=True)
            for value, form in ((free, _OTHER), (parameter.value, _AFFINE))
            for variable in trace.variables([value])
        }
        known = followed(trace.jaxpr.jaxpr, inputs, partial(_results, held.union(scaled)))
        for name, term in terms.items():
            own = map(trace.variables, (term.predictors, term.scales))
            predictors, scales = ([known[one] for one in variables if one in known] for variables in own)
            yield name, predictors, scales

    scales = frozenset[str]().union(*(scaling.sources for scaling in scaled.values() if scaling))
    dispersions = frozenset[str]()
    for name, predictors, own in reversed(list(dependences(frozenset()))):
        if name not in parameters or name in dispersions - scales:
            dispersions = dispersions.union(*(one.sites for one in own))
        else:  # what decides a scale's prior is a scale too
            scales = scales.union(*(one.sites for one in own + predictors * (name in scales)))
    held = scales | dispersions
    is_concave = sum(one.size for name, term in terms.items() if name not in parameters for one in term.scales) <= 1
    summed = frozenset[str]()
    for name, predictors, _ in dependences(held):
        summed = summed.union(*(one.summed for one in predictors if name not in parameters))
        sites, term = frozenset[str]().union(*(one.sites for one in predictors)), terms[name]
        is_factor = layout.variables[name].kind == "factor"
        if not (sites <= scales if is_factor else name in held and sites <= held):  # not a prior of the scales
            is_concave &= term.is_concave or name in layout.fields or name in layout.centred
            is_concave &= all(one.form in (_AFFINE, term.inverse_link) for one in predictors)
    return Concavity(is_concave, scales, bool(layout.fields) or not summed.isdisjoint(group_effects(target)))


def _results(
    effects: frozenset[str], equation: JaxprEqn, operands: list[_Dependence | None]
) -> Sequence[_Dependence | None]:
    """A scale may multiply only what depends on `effects` alone."""
    if equation.primitive.name == "jit":
        body = equation.params["jaxpr"].jaxpr
        inputs = {variable: operand for variable, operand in zip(body.invars, operands, strict=True) if operand}
        return facts_of(body.outvars, followed(body, inputs, partial(_results, effects)))
    sites = frozenset[str]().union(*(operand.sites for operand in operands if operand))
    summed = frozenset[str]().union(*(operand.summed for operand in operands if operand))
    if equation.primitive.name == "cumsum" or (equation.primitive.name == "dot_general" and None in operands):
        summed = sites
    return [_Dependence(sites, _form(equation, operands, sites <= effects), summed)] * len(equation.outvars)


def _form(equation: JaxprEqn, operands: list[_Dependence | None], of_effects: bool) -> str:
    name, forms = equation.primitive.name, [operand.form for operand in operands if operand]
    if set(forms) == {_SCALE}:
        return _SCALE
    if name == "convert_element_type" and equation.params["new_dtype"].kind != "f":
        return _OTHER
    if name in (*REARRANGEMENTS, "convert_element_type") and len(forms) == 1:
        return forms[0]
    if name in ("exp", "logistic") and forms == [_AFFINE]:
        return name
    if name in ("mul", "dot_general") or (name == "div" and (not operands[1] or operands[1].form == _SCALE)):
        if forms == [_AFFINE] or (of_effects and sorted(forms) == [_AFFINE, _SCALE]):
            return _AFFINE
        return "exp" if forms == ["exp"] and name != "dot_general" else _OTHER
    return _AFFINE if name in _SUMS and set(forms) == {_AFFINE} else _OTHER
