"""Run NUTS for a block of draws, or until a budget of gradients is spent, compiled or from Python."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ppl.data.array import Array
from ppl.inference.optimisation.metric import Metric
from ppl.inference.reparameterize.recentred import Recentred
from ppl.inference.sampling import nuts, randomness
from ppl.inference.sampling.state import STATISTICS
from ppl.inference.sampling.step_size import StepSize
from ppl.tracing.recording import Function, running

State = TypeVar("State")


class Request(NamedTuple):
    metric: Metric
    key: ArrayLike
    first_iteration: ArrayLike
    draws: ArrayLike
    gradients: ArrayLike  # the budget
    adapting: ArrayLike
    target_accept: ArrayLike
    shrinkage: ArrayLike
    max_depth: ArrayLike
    extras: tuple[Array, ...]  # the density's further arguments


class Progress(NamedTuple):
    tree: nuts.Tree  # `tree.chosen` is the chain's latest draw whenever `tree.done`
    step: StepSize
    made: ArrayLike  # draws
    spent: ArrayLike  # gradients
    rows: jax.Array  # per draw: position, gradient, STATISTICS


def block_size(dimension: int) -> int:
    """The most draws that one call returns: about 2 MB of positions and gradients."""
    return int(np.clip((1 << 17) // dimension, 4, 256))


def at_rest(position: np.ndarray, gradient: np.ndarray, log_density: float, depth: int) -> nuts.Tree:
    """A finished tree whose draw is the given point. The other fields only give compiled code its shapes."""
    zero, end = np.float64(0), nuts.End(position=position, momentum=position, force=position)
    draw = nuts.Candidate(position=position, gradient=gradient, log_density=np.float64(log_density), energy=zero)
    return nuts.Tree(
        key=np.uint64(0),
        size=np.int64(1),
        step=zero,
        growing=end,
        resting=end,
        momentum_sum=position,
        marks=np.zeros((depth + 1, 3, len(position))),
        chosen=draw,
        candidate=draw,
        log_weight=zero,
        half_log_weight=zero,
        start_energy=zero,
        acceptance_sum=zero,
        diverged=np.False_,
        done=np.True_,
    )


def advance(density: Recentred, tree: nuts.Tree, step: StepSize, request: Request) -> Progress:
    target, gradient = density.target, density.gradient
    gradient.announce()
    # XLA runs only as many loops at once as there are cores, so others could not join a round trip to a cluster.
    if target.is_remote or not gradient.recording:
        with running(target.on_cpu):
            return _run(_python_loop, lambda z, *_: density.value_and_gradient(z), tree, step, request)
    return gradient.recording.within(_nuts, tree, step, request)(tree, step, request)


def _nuts(gradient: Function, tree: nuts.Tree, step: StepSize, request: Request) -> Progress:
    return _run(jax.lax.while_loop, gradient, tree, step, request)


def _python_loop(condition: Callable[[State], ArrayLike], body: Callable[[State], State], state: State) -> State:
    while condition(state):
        state = body(state)
    return state


def _run(loop: Function, gradient: Function, tree: nuts.Tree, step: StepSize, request: Request) -> Progress:
    def leapfrog(state: tuple[nuts.Tree, ArrayLike]) -> tuple[nuts.Tree, ArrayLike]:
        tree, position = _drift(state[0], request.metric)
        return _grow(tree, request.metric, position, *gradient(position, *request.extras), request.max_depth), state[
            1
        ] + 1

    def draw(progress: Progress) -> Progress:
        state = (_opened(progress, request), progress.spent)
        tree, spent = loop(lambda s: ~s[0].done & (s[1] < request.gradients), leapfrog, state)
        return _closed(progress._replace(tree=tree, spent=spent), request)

    dimension = tree.chosen.position.size
    rows = jnp.zeros((block_size(dimension), 2 * dimension + len(STATISTICS)))
    start = Progress(tree=tree, step=step, made=np.int64(0), spent=np.int64(0), rows=rows)
    return loop(lambda p: (p.made < request.draws) & (p.spent < request.gradients), draw, start)


_drift, _grow = jax.jit(nuts.drift, inline=True), jax.jit(nuts.grow, inline=True)


@partial(jax.jit, inline=True)
def _opened(progress: Progress, request: Request) -> nuts.Tree:
    """A new tree, unless the last call left one half built."""
    tree, key = progress.tree, randomness.bits(request.key, request.first_iteration + progress.made)
    fresh = nuts.plant(tree.chosen, request.metric, jnp.exp(progress.step.current), key, marks=None)
    # A mark is written before it is read, so the old ones can stay, which saves copying them.
    return nuts.select(tree.done, fresh, tree._replace(marks=None))._replace(marks=tree.marks)


@partial(jax.jit, inline=True)
def _closed(progress: Progress, request: Request) -> Progress:
    """Write the tree's draw to the next row. It counts, and adapts the step size, only if the tree is done."""
    tree, draw = progress.tree, progress.tree.chosen
    acceptance = tree.acceptance_sum / (tree.size - 1)
    statistics = jnp.stack(
        [draw.log_density, draw.energy, acceptance, jnp.abs(tree.step), tree.size - 1, tree.diverged]
    )
    row = jnp.concatenate([draw.position, draw.gradient, statistics])
    step = nuts.select(
        tree.done & request.adapting,
        progress.step.updated(request.target_accept - acceptance, request.shrinkage),
        progress.step,
    )
    rows = jax.lax.dynamic_update_index_in_dim(progress.rows, row, progress.made, 0)
    return progress._replace(step=step, made=progress.made + tree.done, rows=rows)
