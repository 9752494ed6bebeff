"""Multinomial NUTS with Stan's three U-turn checks, as a machine that takes one gradient per step.

A recursive or nested tree cannot be left half built. This one can, so compiled code returns to Python within
a set number of gradients, and a model that is not compiled can supply them from Python. Momenta live in the
space that the metric whitens.
"""

from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ppl.data.array import Array
from ppl.inference.optimisation.metric import Metric
from ppl.inference.sampling import randomness

_DIVERGENT_ERROR = 1000.0

Chosen = TypeVar("Chosen")


class Candidate(NamedTuple):
    position: Array
    gradient: Array
    log_density: Array | float
    energy: Array | float


class End(NamedTuple):
    position: Array
    momentum: Array
    force: Array  # the whitened gradient


class Tree(NamedTuple):
    """Points are numbered in the order of their making, so a new half starts at each power of two."""

    key: Array | np.uint64
    size: Any
    step: Array | float  # negative while growing backwards in time
    growing: End
    resting: End
    momentum_sum: Array
    marks: Any  # where each unfinished block began: its first momentum, the one before, and the sum before
    chosen: Candidate
    candidate: Candidate  # from the half that is being built
    log_weight: Array | float
    half_log_weight: Array | float
    start_energy: Array | float
    acceptance_sum: Any
    diverged: Array | np.bool_
    done: Any


def select(condition: ArrayLike, chosen: Chosen, otherwise: Chosen) -> Chosen:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def plant(start: Candidate, metric: Metric, step: jax.Array, key: jax.Array, marks: jax.Array | None) -> Tree:
    """A tree of one point, with a fresh momentum."""
    momentum = randomness.normal(randomness.bits(key, 0), start.position.size)
    end = End(start.position, momentum, metric.whiten_gradient(start.gradient))
    energy = momentum @ momentum / 2 - start.log_density
    start, zero = start._replace(energy=energy), jnp.zeros(())
    return Tree(
        key=key,
        size=jnp.ones((), int),
        step=step,
        growing=end,
        resting=end,
        momentum_sum=momentum,
        marks=marks,
        chosen=start,
        candidate=start,
        log_weight=zero,
        half_log_weight=zero,
        start_energy=energy,
        acceptance_sum=zero,
        diverged=jnp.zeros((), bool),
        done=jnp.zeros((), bool),
    )


def drift(tree: Tree, metric: Metric) -> tuple[Tree, Array]:
    """The position at which the next gradient is needed. Each new half grows from an end chosen at random."""
    # Point i takes its random numbers from the counters 3i (here), 3i + 1 and 3i + 2 (in `grow`).
    switches_end = _is_power_of_two(tree.size) & (randomness.uniform(tree.key, 3 * tree.size) < 0.5)
    growing, resting, step = select(
        switches_end, (tree.resting, tree.growing, -tree.step), (tree.growing, tree.resting, tree.step)
    )
    position = growing.position + step * metric.colour(growing.momentum + step / 2 * growing.force)
    return tree._replace(growing=growing, resting=resting, step=step), position


def grow(tree: Tree, metric: Metric, position: Any, log_density: Any, gradient: Any, max_depth: Any) -> Tree:
    """Add the point that `drift` proposed."""
    index, force = tree.size, metric.whiten_gradient(gradient)
    momentum = tree.growing.momentum + tree.step / 2 * (tree.growing.force + force)
    energy = momentum @ momentum / 2 - log_density
    log_weight = jnp.where(jnp.isfinite(energy), tree.start_energy - energy, -jnp.inf)
    diverged = log_weight < -_DIVERGENT_ERROR

    half_log_weight = jnp.where(_is_power_of_two(index), log_weight, jnp.logaddexp(tree.half_log_weight, log_weight))
    takes = randomness.uniform(tree.key, 3 * index + 1) < jnp.exp(log_weight - half_log_weight)
    candidate = select(takes, Candidate(position, gradient, log_density, energy), tree.candidate)

    momentum_sum = tree.momentum_sum + momentum
    slot = jax.lax.population_count(index)  # later points of a block have more 1 bits, so they spare its mark
    marks = jax.lax.dynamic_update_index_in_dim(
        tree.marks, jnp.stack([momentum, tree.growing.momentum, tree.momentum_sum]), slot, 0
    )
    turned, level = _first_u_turn(marks, slot, index, tree.resting.momentum, momentum, momentum_sum)
    # A half counts only if it is whole and did not turn within itself.
    merges = _is_power_of_two(index + 1) & ~diverged & (level == slot)
    moves = merges & (randomness.uniform(tree.key, 3 * index + 2) < jnp.exp(half_log_weight - tree.log_weight))
    return tree._replace(
        size=index + 1,
        growing=End(position, momentum, force),
        momentum_sum=momentum_sum,
        marks=marks,
        chosen=select(moves, candidate, tree.chosen),
        candidate=candidate,
        log_weight=jnp.where(merges, jnp.logaddexp(tree.log_weight, half_log_weight), tree.log_weight),
        half_log_weight=half_log_weight,
        acceptance_sum=tree.acceptance_sum + jnp.exp(jnp.minimum(log_weight, 0)),
        diverged=diverged,
        done=diverged | turned | (index + 1 == 1 << max_depth),
    )


def _is_power_of_two(n: jax.Array) -> jax.Array:
    return n & (n - 1) == 0


def _first_u_turn(marks: Any, slot: Any, index: Any, far: Any, last: Any, total: Any) -> tuple[Any, Any]:
    """Check each block that ends at this point, smallest first: one per trailing 1 bit of the index.

    A block is a subtree of 2^level points. It has its mark in slot - level, and its second half in the next slot.
    Slot 0 stands for the whole tree, which begins at the far end. `far` and `last` are the momenta at the tree's two
    ends, and `total` is the sum of all. Returns whether a block turned, and the level of the last one checked.
    """

    def another_block_ends_here(state: tuple[jax.Array, jax.Array]) -> jax.Array:
        turned, level = state
        return ~turned & ((index >> level) & 1 == 1)

    def check(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        level = state[1] + 1
        first, _, sum_before = jax.lax.dynamic_index_in_dim(marks, slot - level, keepdims=False)
        first, sum_before = jnp.where(level == slot, far, first), jnp.where(level == slot, 0.0, sum_before)
        # `left` and `right` are the momenta on either side of the join between the block's halves.
        right, left, sum_to_join = jax.lax.dynamic_index_in_dim(marks, slot - level + 1, keepdims=False)
        whole = total - sum_before
        left_half_and_one, right_half_and_one = sum_to_join - sum_before + right, total - sum_to_join + left
        products = [
            first * whole,
            last * whole,
            first * left_half_and_one,
            right * left_half_and_one,
            left * right_half_and_one,
            last * right_half_and_one,
        ]
        return jnp.min(jnp.sum(jnp.stack(products), axis=1)) <= 0, level

    return jax.lax.while_loop(another_block_ends_here, check, (jnp.zeros((), bool), jnp.zeros((), int)))
