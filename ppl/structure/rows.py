"""A family's row function and its derivatives in the linear predictors, for all the rows."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl import distributions as dist
from ppl.ad import ADType
from ppl.ad.gradient import Derivatives, Differentiate
from ppl.design.design import WEIGHT
from ppl.distributions.glm import dispatch
from ppl.distributions.glm.formula import Formula, evaluate, over_rows
from ppl.ocl.selection import Backend
from ppl.threads import each
from ppl.tracing.freshness import epoch
from ppl.tracing.recording import Recording

_BLOCKS = (512, 2048, 16384, 131072)  # rows; so few sizes that other data compile nothing
_MOST_CALLS = (2, 5, 5)  # of each, before a larger block is worth its padding
_STEP = 1e-4
_INVERSE_LINKS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "identity": lambda eta: eta,
    "exp": jnp.exp,
    "logistic": jax.nn.sigmoid,
}
_OF_CLASSES = (dist.BernoulliLogitGLM, dist.BinomialLogitGLM, dist.OrderedLogisticGLM, dist.CategoricalLogitGLM)


class RowSignature(NamedTuple):
    """All that a compiled pass depends on. Predictors that share a name make up a vector."""

    formula: Formula
    predictors: tuple[tuple[str, str], ...]  # each one's argument of the row function, and its inverse link
    data: tuple[str, ...]

    @property
    def is_unitless(self) -> bool:
        """Whether eta is known to be a log rate, or the link of a probability."""
        linked = (glm.with_link(link).formula for glm in _OF_CLASSES for link in glm.links)
        return self.formula == dist.PoissonLogGLM.formula or self.formula in linked

    @property
    def is_relative(self) -> np.ndarray:
        """For each predictor, whether only its difference from an eta counts, as with classes and their edges."""
        names = [name for name, _ in self.predictors]
        has_classes = "low" in names or self.formula == dist.CategoricalLogitGLM.formula
        return has_classes & np.isin(names, ["eta", "low", "high"])

    def arguments(self, etas: list[jax.Array], data: list[jax.Array]) -> dict[str, jax.Array]:
        by_name: dict[str, list[jax.Array]] = {}
        for (name, link), eta in zip(self.predictors, etas, strict=True):
            by_name.setdefault(name, []).append(_INVERSE_LINKS[link](eta))
        moving = {name: jnp.stack(parts, -1) if parts[1:] else parts[0] for name, parts in by_name.items()}
        return dict(zip(self.data, data, strict=True)) | moving

    def log_density(self, etas: list[jax.Array], data: list[jax.Array]) -> jax.Array:
        arguments, formula = self.arguments(etas, data), self.formula
        value = evaluate(formula.row if arguments["eta"].ndim else over_rows(formula.row), arguments)
        return value + evaluate(formula.base, formula.base_arguments(arguments)) if formula.base else value


class Expansion(NamedTuple):
    """Of the weighted log likelihood. The last axis is the rows'."""

    value: float
    scores: np.ndarray
    weights: np.ndarray  # minus the second derivatives


@lru_cache(maxsize=64)
def _pass(signature: RowSignature, adtype: ADType, moving: int, is_third: bool, block: int, _epoch: int) -> Derivatives:
    """The AD type takes each row's scores. Forward mode differentiates those, in the first `moving` predictors."""

    def row(differentiate: Differentiate, etas: jax.Array, data: jax.Array, leverages: jax.Array) -> jax.Array:
        def scores(own: jax.Array, held: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
            value, slopes = differentiate(lambda own: signature.log_density([*own, *held], list(data[1:])), own)
            return -slopes, (value, slopes)

        def second(etas: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
            return jax.jacfwd(scores, has_aux=True)(etas[:moving], etas[moving:])

        def traced(etas: jax.Array) -> tuple[jax.Array, jax.Array]:
            weights, (_, slopes) = second(etas)
            return jnp.sum(weights * leverages), -slopes

        if is_third:
            of_trace, weights = jax.jacfwd(traced)(etas)
            parts = [scores(etas, etas[:0])[1][1], of_trace, weights]
        else:
            weights, (value, slopes) = second(etas)
            parts = [value, slopes, weights]
        return data[0] * jnp.concatenate([part.ravel() for part in parts])

    def rows(differentiate: Differentiate, *arrays: jax.Array) -> jax.Array:
        etas, data, leverages = (*arrays, None)[:3]
        return jax.vmap(lambda *one: row(differentiate, *one), -1, -1)(etas, data, leverages)

    shapes = [(len(signature.predictors),), (1 + len(signature.data),), *[(moving, moving)] * is_third]
    return Derivatives(adtype, rows, *(jax.ShapeDtypeStruct((*shape, block), float) for shape in shapes))


class RowFunction:
    """`data` has the rows' weights, and then the signature's data. An OpenCL `backend` gives the value and scores."""

    def __init__(self, signature: RowSignature, data: np.ndarray, adtype: ADType, backend: Backend | None) -> None:
        self.signature, self.data, self._adtype, self._backend = signature, data, adtype, backend
        self.count = data.shape[1]
        sizes = zip(_BLOCKS, _MOST_CALLS, strict=False)
        self._block = next((size for size, calls in sizes if self.count <= calls * size), _BLOCKS[-1])

    def expansion(self, etas: np.ndarray, moving: int) -> Expansion:
        """In the first `moving` predictors."""
        found = self._run(moving, etas)
        value, scores = self._in_kernel(etas) if self._backend else (found[0].sum(), found[1:])
        return Expansion(float(value), np.asarray(scores)[:moving], found[1 + moving :].reshape(moving, moving, -1))

    def third_order(self, etas: np.ndarray, leverages: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For all the predictors: the scores, the slopes of sum(leverages * W), and their columns of W."""
        found = self._run(len(leverages), etas, leverages).reshape(-1, *etas.shape)
        return found[0], found[1], found[2:]

    def fourth_order(self, etas: np.ndarray, leverages: np.ndarray, move: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The last two's derivatives, along a move of about a standard error.

        By a central difference, good to 8 digits. Forward mode would make a first fit up to four times as slow.
        """
        found = self._run(len(leverages), etas + _STEP * move, leverages)[len(etas) :]
        found -= self._run(len(leverages), etas - _STEP * move, leverages)[len(etas) :]
        found /= 2 * _STEP
        return found[: len(etas)], found[len(etas) :].reshape(-1, *etas.shape)

    def _run(self, moving: int, etas: np.ndarray, *leverages: np.ndarray) -> np.ndarray:
        run = _pass(self.signature, self._adtype, moving, bool(leverages), self._block, epoch())

        def at(start: int) -> np.ndarray:
            own, *more = (self._part(array, start) for array in (etas, *leverages))
            return np.asarray(run(own, self._data_blocks[start], *more))[:, : self.count - start]

        def write(start: int) -> None:
            found[:, start : start + self._block] = at(start)

        found = np.empty((len(first := at(0)), self.count))  # that compiles it
        found[:, : self._block], others = first, list(self._data_blocks)[1:]
        each(write, others, are_large=self._block == _BLOCKS[-1])
        return found

    def _part(self, array: np.ndarray, start: int) -> np.ndarray:
        own = array[..., start : start + self._block]
        spare = self._block - own.shape[-1]
        return np.concatenate([own, own[..., -1:].repeat(spare, -1)], -1) if spare else own

    @cached_property
    def _data_blocks(self) -> dict[int, jax.Array]:
        return {start: jax.device_put(self._part(self.data, start)) for start in range(0, self.count, self._block)}

    @cached_property
    def _in_kernel(self) -> Recording:
        def total(etas: jax.Array) -> jax.Array:
            arguments = self.signature.arguments(list(etas), list(self.data[1:])) | {WEIGHT: self.data[0]}
            if (eta := arguments.pop("eta")).ndim == 1:
                arguments |= {"x": np.empty((self.count, 0)), "alpha": eta, "beta": np.empty(0)}
            else:
                arguments |= {"x": eta, "alpha": np.zeros(eta.shape[1]), "beta": np.eye(eta.shape[1])}
            formula = self.signature.formula
            return dispatch.total(formula, arguments, {}, backend=self._backend, row_cost=0, by_count=False).value

        example = jax.ShapeDtypeStruct((len(self.signature.predictors), self.count), float)
        return Recording(jax.value_and_grad(total), example, on_cpu=True)  # that gradient is the kernel's own partials
