"""A family's mean and its outcomes, as functions of its predictors. Blocks have one size, and so compile once."""

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce

import jax
import jax.numpy as jnp
import numpy as np

from ppl.ad import ADType
from ppl.ad.gradient import Derivatives, Differentiate
from ppl.distributions.protocols import Classifier
from ppl.errors import ModelError
from ppl.formulas.family import Family
from ppl.inference.summary.uncertainty import Quantities
from ppl.messages.source import warn
from ppl.tracing.freshness import epoch, refresh
from ppl.tracing.recording import Recording

_AT_MODE, _OF_DRAWS = 2048, 65536  # rows, and rows times draws
_INSIDE = 1e-100  # of the end of a link's range


def expected(family: Family, adtype: ADType, inputs: Sequence[Quantities], trials: np.ndarray) -> list[Quantities]:
    """The mean of each row, or else the probability of each class. The AD type linearises it at a mode."""
    refresh(family.glm)
    values = [one.values for one in inputs]
    if (link := family.glm.formula.link) and not np.all(link.allows(values[0]) | ~np.isfinite(values[0])):
        warn(
            f"Under the {link.name} link, some of these rows have a predictor that gives no valid mean, so their "
            "results are NaN. Keep to the range of the fitted data, or use scale='link' or the family's own link.",
            UserWarning,
        )
    if inputs[0].slopes is None:
        return list(map(Quantities, _in_blocks(_means(family, epoch()), values, trials, _OF_DRAWS)))
    found = _in_blocks(_slopes(family, adtype, epoch()), values, trials, _AT_MODE if adtype.compile else len(trials))
    return [
        reduce(
            Quantities.plus, (one.scaled(slope[:, 0], mean) for one, slope in zip(inputs, slopes, strict=True))
        )._replace(values=mean)
        for mean, *slopes in found.reshape(-1, 1 + len(inputs), len(trials), 1)
    ]


def simulated(
    family: Family, inputs: Sequence[Quantities], trials: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """An outcome for each row and draw."""
    refresh(family.glm)
    draw = _outcomes(family, epoch())
    values = [one.values for one in inputs]
    if link := family.glm.formula.link:  # a mode's normal approximation may reach out of range
        values[0] = values[0].clip(link.low + _INSIDE, np.nextafter(link.high - _INSIDE, -np.inf))
    return _in_blocks(lambda *block: draw(*block, np.int64(generator.integers(2**63))), values, trials, _OF_DRAWS)[0]


def _mean(family: Family, inputs: jax.Array, trials: jax.Array) -> jax.Array:
    """Of one row."""
    distribution = family.at(inputs[:, None], trials[None])
    try:
        return distribution.class_probabilities()[0] if isinstance(distribution, Classifier) else distribution.mean
    except NotImplementedError as error:
        raise ModelError(f"{error} Use scale='link', or average the draws of posterior_predictive.") from None


def _examples(family: Family, size: int) -> tuple[jax.ShapeDtypeStruct, jax.ShapeDtypeStruct]:
    return jax.ShapeDtypeStruct((family.inputs, size), float), jax.ShapeDtypeStruct((size,), float)


@lru_cache(maxsize=32)
def _means(family: Family, _epoch: int) -> Recording:
    rows = jax.vmap(lambda inputs, trials: _mean(family, inputs, trials), -1, -1)
    return Recording(rows, *_examples(family, _OF_DRAWS), pads_outputs=False)


@lru_cache(maxsize=32)
def _slopes(family: Family, adtype: ADType, _epoch: int) -> Derivatives:
    def row(differentiate: Differentiate, inputs: jax.Array, trials: jax.Array) -> jax.Array:
        def output(picked: jax.Array) -> jax.Array:
            return jnp.append(*differentiate(lambda at: picked @ _mean(family, at, trials), inputs))

        picks = jnp.eye(jax.eval_shape(lambda at: _mean(family, at, trials), inputs).size)
        return jax.vmap(output)(picks).ravel() if adtype.compile else jnp.concatenate(list(map(output, picks)))

    def rows(differentiate: Differentiate, inputs: jax.Array, trials: jax.Array) -> jax.Array:
        if adtype.compile:
            return jax.vmap(lambda *one: row(differentiate, *one), -1, -1)(inputs, trials)
        return jnp.stack([row(differentiate, *map(jnp.asarray, one)) for one in zip(inputs.T, trials, strict=True)], -1)

    return Derivatives(adtype, rows, *_examples(family, _AT_MODE))


@lru_cache(maxsize=32)
def _outcomes(family: Family, _epoch: int) -> Recording:
    def draw(inputs: jax.Array, trials: jax.Array, seed: jax.Array) -> jax.Array:
        return family.at(inputs, trials).sample(jax.random.key(seed))[None].astype(float)

    return Recording(draw, *_examples(family, _OF_DRAWS), np.int64(0), pads_outputs=False)


def _in_blocks(
    function: Callable[[np.ndarray, np.ndarray], jax.Array], inputs: list[np.ndarray], trials: np.ndarray, size: int
) -> np.ndarray:
    """Each input is rows by draws, and so is each output."""
    shape, block, parts = inputs[0].shape, np.empty((len(inputs) + 1, size)), []
    flat = [one.ravel() for one in (*inputs, np.broadcast_to(trials[:, None], shape))]
    for start in range(0, inputs[0].size, size):
        count = min(size, inputs[0].size - start)
        for row, one in zip(block, flat, strict=True):
            row[:count], row[count:] = one[start : start + size], one[start]
        parts.append(np.asarray(function(block[:-1], block[-1]))[:, :count])
    return np.hstack(parts).reshape(-1, *shape)
