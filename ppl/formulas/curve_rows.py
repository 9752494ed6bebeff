"""State a nonlinear formula's structure: a row function of its parameters' linear predictors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np

from ppl.data.array import Array, is_traced
from ppl.design.design import OFFSET
from ppl.distributions.glm.formula import Formula, Terms
from ppl.formulas.curve import Curve
from ppl.ocl.selection import current_scope


def state_structure(curve: Curve, parameters: Sequence[Array], covariates: Sequence[Array]) -> None:
    """Of the likelihood that has just been observed, whose predictor is the curve. Otherwise it has no structure."""
    scope = current_scope()
    if not scope or not (found := scope.sums.get(scope.site)):
        return
    # The reader would take cuts for the first parameter's intercepts, and no kernel has the curve.
    if found.by_class or found.backend not in ("auto", "jax"):
        return
    if not any(is_traced(own := found.arguments.get(name)) and np.ndim(own) for name in ("alpha", OFFSET)):
        return  # the design may have merged its rows
    arguments = {name: value for name, value in found.arguments.items() if name not in ("beta", "x", OFFSET)}
    arguments |= zip(["alpha", *_names(len(parameters) + len(covariates))[1:]], [*parameters, *covariates], strict=True)
    formula = _composed(found.formula, curve, len(covariates))
    scope.sums[scope.site] = found._replace(
        formula=formula, arguments=arguments, design=None, effects=(), is_linear=False
    )


def _names(count: int) -> list[str]:
    """Of the parameters, and then the covariates."""
    return ["eta", *(f"curve_{j}" for j in range(1, count))]


@lru_cache(maxsize=64)
def _composed(formula: Formula, curve: Curve, covariates: int) -> Formula:
    """The same object for other data, which then compile nothing."""
    names = _names((count := len(curve.parameters)) + covariates)

    def row(**arguments: jax.Array) -> Terms:
        own = [jnp.asarray(arguments.pop(name), float) for name in names]
        eta, slopes = jax.value_and_grad(curve)(own[:count], own[count:])
        value, partials = formula.row(eta=eta, **arguments)
        return value, partials | {name: partials["eta"] * slope for name, slope in zip(names, slopes, strict=False)}

    return replace(formula, row=row, tails=None)
