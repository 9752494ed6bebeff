"""Read from a model's trace whether its log density is concave, once its scales are held."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import jax
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

from ppl.data.array import is_traced
from ppl.density.scalings import group_effects, scalings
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


def _read(target: Target) -> Concavity:
    try:
        jaxpr, terms = _traced_terms(target)
    except UntraceableError:
        return Concavity(False, frozenset())
    scaled, parameters = scalings(target), target.layout.places

    def dependences(held: frozenset[str]) -> Iterator[tuple[str, list[_Dependence], list[_Dependence]]]:
        """Of each term's predictors, and of its scales."""
        inputs = [_Dependence(frozenset([name]), _SCALE if name in held else _AFFINE) for name in parameters]
        outputs = (one or _Dependence(frozenset(), _AFFINE) for one in _followed(jaxpr, inputs, held.union(scaled)))
        for name, term in terms.items():
            yield name, list(islice(outputs, len(term.predictors))), list(islice(outputs, len(term.scales)))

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
        is_factor = target.layout.variables[name].kind == "factor"
        if not (sites <= scales if is_factor else name in held and sites <= held):  # not a prior of the scales
            is_concave &= term.is_concave and all(one.form in (_AFFINE, term.inverse_link) for one in predictors)
    return Concavity(is_concave, scales, bool(target.layout.fields) or not summed.isdisjoint(group_effects(target)))


def _traced_terms(target: Target) -> tuple[Jaxpr, dict[str, Arguments]]:
    """A program from the parameters' values to the arguments of each term that the density counts."""
    shapes = {name: target.layout.variables[name].shape for name in target.layout.places}
    terms: dict[str, Arguments] = {}

    def run(*values: jax.Array) -> list[jax.Array]:
        evaluation = target.run(FromValues(dict(zip(shapes, values, strict=True))), values[0], densities=False)
        for name, site in evaluation.sites.items():
            if site.kind == "summed" or site.summed_over:
                terms[name] = Arguments([], [], None, False)
            elif site.kind == "factor" or is_traced(site.weights):
                terms[name] = Arguments([site.value] if is_traced(site.value) else [], [], None, False)
            elif site.kind == "observe" or (site.kind == "assume" and (target.prior or name in target.integrated)):
                terms[name] = traced_arguments(site.distribution, site.value)
                if name in target.layout.fields or name in target.layout.centred:
                    terms[name] = terms[name]._replace(is_concave=True)
        return [array for term in terms.values() for array in (*term.predictors, *term.scales)]

    with running():
        return jax.make_jaxpr(run)(*(jax.ShapeDtypeStruct(shape, float) for shape in shapes.values())).jaxpr, terms


def _followed(jaxpr: Jaxpr, inputs: Sequence[_Dependence | None], effects: frozenset[str]) -> list[_Dependence | None]:
    """From the inputs' dependence to the outputs'. A scale may multiply only what depends on `effects` alone."""
    known = dict(zip(jaxpr.invars, inputs, strict=True))

    def of(atoms: Sequence[Var | Literal]) -> list[_Dependence | None]:
        return [None if isinstance(atom, Literal) else known.get(atom) for atom in atoms]

    for equation in jaxpr.eqns:
        if not any(operands := of(equation.invars)):
            continue
        if equation.primitive.name == "jit":
            made = _followed(equation.params["jaxpr"].jaxpr, operands, effects)
        else:
            sites = frozenset[str]().union(*(operand.sites for operand in operands if operand))
            summed = frozenset[str]().union(*(operand.summed for operand in operands if operand))
            if equation.primitive.name == "cumsum" or (equation.primitive.name == "dot_general" and None in operands):
                summed = sites
            made = [_Dependence(sites, _form(equation, operands, sites <= effects), summed)] * len(equation.outvars)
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
