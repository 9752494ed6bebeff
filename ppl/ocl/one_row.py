"""What a family's function must be, on either backend: the terms of one row, with the partials that are needed."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn
from jax.interpreters.partial_eval import dce_jaxpr
from jax.typing import ArrayLike

from ppl.errors import BackendError, ModelError
from ppl.ocl.spec import Row


def refusal(problem: str, fix: str) -> BackendError:
    return BackendError(f"The family's row function cannot run in OpenCL: it {problem}. {fix}, or use backend='jax'.")


def with_full_shapes(row: Row, /, **arguments: ArrayLike) -> tuple[jax.Array, dict[str, jax.Array]]:
    """One row's value as a real scalar, and each partial in the shape of its argument."""

    def shaped(result: ArrayLike, shape: tuple[int, ...]) -> jax.Array:
        return jnp.broadcast_to(jnp.squeeze(jnp.asarray(result, float)), shape)

    value, partials = row(**arguments)
    stated = [name for name in arguments if name in partials]
    return shaped(value, ()), {name: shaped(partials[name], jnp.shape(arguments[name])) for name in stated}


def require_one_row(row: Row, shapes: dict[str, tuple[int, ...]]) -> None:
    """Raise a `BackendError` if `row` makes sense only for whole columns."""
    examples = {name: np.zeros(shape) for name, shape in shapes.items()}
    try:
        jaxpr = jax.make_jaxpr(lambda arguments: with_full_shapes(row, **arguments))(examples).jaxpr
    except jax.errors.JAXTypeError:  # such as a Python `if` on eta, which fails for columns too
        raise
    except Exception as error:  # if columns fail as well, JAX will say so
        raise refusal(
            f"fails when given a single row ({str(error).rstrip('.')})",
            "Let it take and return scalars, and pass whatever differs by row as an argument",
        ) from error
    if shapes["eta"]:  # a vector eta is never given in columns
        return
    jaxpr = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0]
    for equation in _equations(jaxpr):
        name = equation.primitive.name
        is_final_sum = name == "reduce_sum" and equation.outvars[0] is jaxpr.outvars[0]  # the GLM sums anyway
        if _is_across_rows(equation) and not is_final_sum:
            raise refusal(f"applies {name!r} across the rows", "Use each row on its own")


def require_partials(terms: Row, arguments: dict[str, jax.Array], left_out: Collection[str]) -> None:
    """`left_out` names the arguments whose derivative is wanted but not stated. It must be 0."""
    for name in sorted(left_out):
        if _has_slope(lambda value, name=name: terms(**arguments | {name: value})[0], arguments[name]):
            function = f"{getattr(terms, '__name__', 'row')}()"
            raise ModelError(
                f"The family's {function} gives no partial derivative for {name!r}, but its value depends on {name}, "
                f"and {name} depends on a parameter. Add {name!r} to the partials that {function} returns, or make "
                f"{name} data."
            )


def _has_slope(function: Callable[..., ArrayLike], at: ArrayLike) -> bool:
    """False if the argument is unused, or only compared or rounded."""
    try:
        jaxpr = jax.make_jaxpr(lambda tangent: jax.jvp(function, (at,), (tangent,))[1])(at).jaxpr
    except (NotImplementedError, TypeError, ValueError):  # it reaches an operation that JAX cannot differentiate
        return True
    return dce_jaxpr(jaxpr, [True])[1][0]


def _equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    for equation in jaxpr.eqns:
        yield equation
        for parameter in equation.params.values():
            if hasattr(parameter, "eqns"):
                yield from _equations(parameter)


def _is_across_rows(equation: Any) -> bool:
    """A sum, mean or running total of a lone number, such as `eta.mean()`, can only be meant for a column."""
    name = equation.primitive.name
    if name.startswith("reduce_"):
        return equation.invars[0].aval.ndim == 0
    return name.startswith("cum") and equation.invars[0].aval.size == 1
