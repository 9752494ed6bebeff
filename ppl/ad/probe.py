"""An identity function that notices how it is differentiated, and compiles to nothing.

Its JVP rule passes the tangent through a second, linear primitive. Reverse mode transposes that one,
forward mode evaluates or lowers it, and finite differences never reach it. `jit` hides tracer types,
but cannot hide this.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ppl.contexts.base import FORWARD, REVERSE
from ppl.data.array import is_traced
from ppl.tracing.steps import IDENTITIES

LINEARISED = "linearised"
Listener = Callable[[str], None]


def _identity(name: str, event: str | None) -> Primitive:
    def run(x: Any, listener: Listener) -> Any:
        if event:
            listener(event)
        return x

    primitive = Primitive(name)
    primitive.def_impl(run)
    primitive.def_abstract_eval(lambda x, listener: x)
    mlir.register_lowering(primitive, lambda _, x, listener: [run(x, listener)], cacheable=False)
    batching.primitive_batchers[primitive] = lambda xs, axes, listener: (
        primitive.bind(*xs, listener=listener),
        axes[0],
    )
    IDENTITIES.add(primitive)
    return primitive


_probe_p, _tangent_p = _identity("ad_probe", None), _identity("ad_probe_tangent", FORWARD)


def _linearise(primals: Any, tangents: Any, listener: Listener) -> tuple[Any, Any]:
    listener(LINEARISED)
    return primals[0], _tangent_p.bind(ad.instantiate_zeros(tangents[0]), listener=listener)


def _transpose(cotangent: Any, _: Any, listener: Listener) -> list[Any]:
    listener(REVERSE)
    return [cotangent]


ad.primitive_jvps[_probe_p] = _linearise
ad.deflinear2(_tangent_p, _transpose)


def probe(x: Any, listener: Listener) -> Any:
    return _probe_p.bind(x, listener=listener)


def is_staging() -> bool:
    """Whether code is being recorded for compilation: only then does an operation on a constant give a tracer."""
    constant = np.zeros(())
    return is_traced(probe(constant, listener=_ignore))


def _ignore(event: str) -> None:
    """The listener for a probe that is never differentiated."""
