"""Differentiate a function with an AD type, and tell the contexts what really happened."""

from collections.abc import Callable
from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ppl.ad.base import ADType, Scalar, require_adtype
from ppl.ad.probe import LINEARISED, is_staging, probe
from ppl.contexts.base import FINITE_DIFFERENCES, FORWARD, REVERSE, Derivative, report
from ppl.data.array import Array, is_traced
from ppl.data.snapshot import as_array
from ppl.errors import DataError
from ppl.tracing.explaining import explained
from ppl.tracing.freshness import refresh
from ppl.tracing.process import require_unforked
from ppl.tracing.recording import Function, Recording, running

_MOST_IN_TURN, _BLOCK_ENTRIES = 32, 2048

ValueAndGradient = tuple[jax.Array, jax.Array]
Differentiate = Callable[[Scalar, jax.Array], ValueAndGradient]


def _differentiated(adtype: ADType, f: Scalar, x: jax.Array) -> tuple[ValueAndGradient, Derivative]:
    events: set[str] = set()

    def probed(point: jax.Array) -> jax.Array:
        events.add("staged" if is_staging() else "run")
        return f(probe(point, lambda event: events.add(event)))

    value, gradient = adtype.value_and_gradient(probed, x)
    mode = REVERSE if REVERSE in events else FORWARD if LINEARISED in events else FINITE_DIFFERENCES
    return (value, gradient), Derivative(mode, "staged" in events, adtype)


class Derivatives:
    """`f(differentiate, *arrays)`, compiled if the AD type is. It takes the type's gradients by `differentiate`."""

    def __init__(self, adtype: ADType, f: Callable[..., jax.Array], *examples: jax.ShapeDtypeStruct) -> None:
        self._evidence: set[Derivative] = set()

        def differentiate(scalar: Scalar, x: jax.Array) -> ValueAndGradient:
            result, evidence = _differentiated(adtype, scalar, x)
            self._evidence.add(evidence)
            return result

        self._function: Function = partial(f, differentiate)
        if adtype.compile:
            self._function = Recording(self._function, *examples, pads_outputs=False)

    def __call__(self, *arrays: ArrayLike) -> jax.Array:
        result = self._function(*arrays)
        for evidence in self._evidence:
            report(evidence)
        return result


def jacobian(adtype: ADType, f: Callable[[jax.Array], jax.Array], x: np.ndarray) -> np.ndarray:
    """For a function of ppl's own, which reads no data, from a vector to a vector."""
    return np.asarray(_jacobian(adtype, f, len(x))(x))


@lru_cache(maxsize=64)
def _jacobian(adtype: ADType, f: Callable[[jax.Array], jax.Array], size: int) -> Derivatives:
    def rows(differentiate: Differentiate, x: jax.Array) -> jax.Array:
        return jax.vmap(lambda row: differentiate(lambda at: row @ f(at), x)[1])(np.eye(jax.eval_shape(f, x).size))

    return Derivatives(adtype, rows, jax.ShapeDtypeStruct((size,), float))


class Gradient:
    """`f` and its gradient. A compiled one keeps the evidence from its recording, and reports it at each use."""

    def __init__(
        self,
        adtype: ADType,
        f: Callable[..., jax.Array],
        size: int,
        on_cpu: bool = False,
        extras: tuple[Array, ...] = (),
    ) -> None:
        """`extras` are examples of any further arguments of `f`, which are not differentiated."""
        self.adtype, self._f, self._on_cpu = adtype, f, on_cpu
        self.evidence: Derivative | None = None
        self.recording: Recording | None = None
        if adtype.compile:
            example = jax.ShapeDtypeStruct((size,), float)
            self.recording = Recording(self._differentiate, example, *extras, on_cpu=on_cpu, pads_outputs=False)

    def _differentiate(self, x: jax.Array, *extras: Array) -> ValueAndGradient:
        result, self.evidence = _differentiated(self.adtype, lambda point: self._f(point, *extras), x)
        return result

    def announce(self) -> None:
        """For a caller that compiles `recording` into a loop of its own."""
        if self.evidence:
            report(self.evidence)

    def __call__(self, x: Array, *extras: Array) -> ValueAndGradient:
        if self.recording:
            self.announce()
            return self.recording(x, *extras)
        with running(self._on_cpu), explained():
            result = self._differentiate(jnp.asarray(x), *extras)
        self.announce()
        return result

    def in_turn(self, xs: np.ndarray, *extras: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At each row, in a compiled loop. A call into XLA takes ten times as long as a small model's gradient."""
        assert self.recording
        self.announce()
        block, found = np.zeros((max(1, min(_MOST_IN_TURN, _BLOCK_ENTRIES // xs.shape[1])), xs.shape[1])), []
        for start in range(0, len(xs), len(block)):
            count = np.int64(len(points := xs[start : start + len(block)]))
            block[:count] = points
            results = self.recording.within(_in_turn, block, count, *extras)(block, count, *extras)
            found.append(np.asarray(results)[:count])
        results = np.concatenate(found)
        return results[:, 0], results[:, 1:]


def _in_turn(gradient: Function, xs: jax.Array, count: jax.Array, *extras: jax.Array) -> jax.Array:
    def one(i: jax.Array, results: jax.Array) -> jax.Array:
        x = jax.lax.dynamic_index_in_dim(xs, i, keepdims=False)
        return jax.lax.dynamic_update_index_in_dim(results, jnp.append(*gradient(x, *extras)), i, 0)

    return jax.lax.fori_loop(0, count, one, jnp.zeros((len(xs), 1 + xs.shape[1])))


def ad_gradient(adtype: ADType, f: Scalar) -> Callable[[ArrayLike], ValueAndGradient]:
    """Differentiate a function of your own, as the routines do a model.

    Args:
        adtype: How the gradient is taken, such as `ppl.AutoReverse()`.
        f: A scalar function of a vector, written with `jax.numpy`.

    Returns:
        The function that takes x to the pair of f(x) and its gradient.
    """
    require_adtype(adtype)
    by_size: dict[int, Gradient] = {}

    def value_and_gradient(x: ArrayLike) -> ValueAndGradient:
        require_unforked()
        x = jnp.asarray(as_array(x), float)
        if x.ndim != 1 or not x.size:
            raise DataError(f"ad_gradient differentiates a function of a vector, but x has shape {x.shape}.")
        if x.size not in by_size:
            refresh(f)
            example = jax.ShapeDtypeStruct(x.shape, float)
            by_size[x.size] = Gradient(adtype, Recording(f, example).inline if adtype.compile else f, x.size)
        return by_size[x.size](x)

    return value_and_gradient


def watched(x: Array, recorded: bool) -> Array:
    """`x`, such that differentiating through it with bare JAX is reported too."""
    if not is_traced(x) or not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    compiled = recorded or is_staging()
    return probe(x, lambda event: None if event == LINEARISED else report(Derivative(event, compiled)))
