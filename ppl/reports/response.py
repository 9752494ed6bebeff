"""From predictors to a curve, a family's mean and its outcomes. Blocks of rows have one size, and so compile once."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce

import jax
import jax.numpy as jnp
import numpy as np

from ppl.ad import ADType
from ppl.ad.gradient import Derivatives, Differentiate
from ppl.distributions.protocols import Classifier
from ppl.errors import ModelError
from ppl.formulas.curve import Curve
from ppl.formulas.family import OutcomeFamily
from ppl.inference.summary.uncertainty import Quantities
from ppl.messages.source import warn
from ppl.tracing.freshness import epoch, refresh
from ppl.tracing.recording import Recording

_AT_MODE, _OF_DRAWS = 2048, 65536  # rows, and rows times draws
_INSIDE = 1e-100  # of the end of a link's range


RowFunction = Callable[..., jax.Array]  # of a family or a curve, one row's predictors, and that row's data


def on_curve(
    curve: Curve, adtype: ADType, parameters: Sequence[Quantities], covariates: Sequence[np.ndarray]
) -> Quantities:
    """A nonlinear formula's predictor, from those of its parameters. The AD type linearises it at a mode."""
    if parameters[0].slopes is not None:
        return _linearised(_curve, curve, adtype, parameters, covariates)[0]
    with np.errstate(all="ignore"):
        return Quantities(np.asarray(curve([one.values for one in parameters], [x[:, None] for x in covariates], np)))


def expected(
    family: OutcomeFamily, adtype: ADType, inputs: Sequence[Quantities], trials: np.ndarray
) -> list[Quantities]:
    """The mean of each row, or else the probability of each class. The AD type linearises it at a mode."""
    refresh(family.glm)
    values = [one.values for one in inputs]
    if (link := family.glm.formula.link) and not np.all(link.allows(values[0]) | ~np.isfinite(values[0])):
        warn(
            f"Under the {link.name} link, some of these rows have a predictor that gives no valid mean, so their "
            "results are NaN. Keep to the range of the fitted data, or use scale='link' or the family's own link.",
            UserWarning,
        )
    if inputs[0].slopes is not None:
        return _linearised(_mean, family, adtype, inputs, [trials])
    return list(map(Quantities, _in_blocks(_means(family, epoch()), values, [trials], _OF_DRAWS)))


def simulated(
    family: OutcomeFamily, inputs: Sequence[Quantities], trials: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """An outcome for each row and draw."""
    refresh(family.glm)
    draw = _outcomes(family, epoch())
    values = [one.values for one in inputs]
    if link := family.glm.formula.link:  # a mode's normal approximation may reach out of range
        values[0] = values[0].clip(link.low + _INSIDE, np.nextafter(link.high - _INSIDE, -np.inf))
    return _in_blocks(lambda *block: draw(*block, np.int64(generator.integers(2**63))), values, [trials], _OF_DRAWS)[0]


def _curve(curve: Curve, parameters: jax.Array, covariates: jax.Array) -> jax.Array:
    return jnp.reshape(curve(list(parameters), list(covariates)), 1)


def _mean(family: OutcomeFamily, inputs: jax.Array, trials: jax.Array) -> jax.Array:
    distribution = family.at(inputs[:, None], trials)
    try:
        return distribution.class_probabilities()[0] if isinstance(distribution, Classifier) else distribution.mean
    except NotImplementedError as error:
        raise ModelError(f"{error} Use scale='link', or average the draws of posterior_predictive.") from None


def _linearised(
    function: RowFunction,
    of: OutcomeFamily | Curve,
    adtype: ADType,
    inputs: Sequence[Quantities],
    data: Sequence[np.ndarray],
) -> list[Quantities]:
    """Each of the function's outputs, by the chain rule."""
    rows, run = len(inputs[0].values), _slopes(function, of, adtype, len(inputs), len(data), epoch())
    found = _in_blocks(run, [one.values for one in inputs], data, _AT_MODE if adtype.compile else rows)
    outputs = []
    for values, *slopes in found.reshape(-1, 1 + len(inputs), rows, 1):
        terms = (one.scaled(slope[:, 0], values) for one, slope in zip(inputs, slopes, strict=True))
        outputs.append(reduce(Quantities.plus, terms)._replace(values=values))
    return outputs


def _examples(size: int, *counts: int) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct((count, size), float) for count in counts]


@lru_cache(maxsize=32)
def _means(family: OutcomeFamily, _epoch: int) -> Recording:
    rows = jax.vmap(partial(_mean, family), -1, -1)
    return Recording(rows, *_examples(_OF_DRAWS, family.inputs, 1), pads_outputs=False)


@lru_cache(maxsize=64)
def _slopes(
    function: RowFunction, of: OutcomeFamily | Curve, adtype: ADType, input_count: int, data_count: int, _epoch: int
) -> Derivatives:
    def row(differentiate: Differentiate, inputs: jax.Array, data: jax.Array) -> jax.Array:
        def output(picked: jax.Array) -> jax.Array:
            return jnp.append(*differentiate(lambda at: picked @ function(of, at, data), inputs))

        picks = jnp.eye(jax.eval_shape(lambda at: function(of, at, data), inputs).size)
        return jax.vmap(output)(picks).ravel() if adtype.compile else jnp.concatenate(list(map(output, picks)))

    def rows(differentiate: Differentiate, inputs: jax.Array, data: jax.Array) -> jax.Array:
        if adtype.compile:
            return jax.vmap(partial(row, differentiate), -1, -1)(inputs, data)
        return jnp.stack([row(differentiate, *map(jnp.asarray, one)) for one in zip(inputs.T, data.T, strict=True)], -1)

    return Derivatives(adtype, rows, *_examples(_AT_MODE, input_count, data_count))


@lru_cache(maxsize=32)
def _outcomes(family: OutcomeFamily, _epoch: int) -> Recording:
    def draw(inputs: jax.Array, trials: jax.Array, seed: jax.Array) -> jax.Array:
        return family.at(inputs, trials[0]).sample(jax.random.key(seed))[None].astype(float)

    return Recording(draw, *_examples(_OF_DRAWS, family.inputs, 1), np.int64(0), pads_outputs=False)


def _in_blocks(
    function: Callable[[np.ndarray, np.ndarray], jax.Array],
    inputs: list[np.ndarray],
    data: Sequence[np.ndarray],
    size: int,
) -> np.ndarray:
    """Each input is rows by draws, and so is each output. The data have one value for each row."""
    shape, block, parts = inputs[0].shape, np.empty((len(inputs) + len(data), size)), []
    flat = [one.ravel() for one in (*inputs, *(np.broadcast_to(x[:, None], shape) for x in data))]
    for start in range(0, inputs[0].size, size):
        count = min(size, inputs[0].size - start)
        for row, one in zip(block, flat, strict=True):
            row[:count], row[count:] = one[start : start + size], one[start]
        parts.append(np.asarray(function(*np.split(block, [len(inputs)])))[:, :count])
    return np.hstack(parts).reshape(-1, *shape)
