"""The U-turn rule, which works from running sums and marks, against its plain recursive statement."""

from collections import Counter

import jax
import numpy as np

from ppl.inference.optimisation.metric import Metric
from ppl.inference.sampling import nuts

DEPTH, DIMENSION, TREES = 6, 3, 400


def turns(momenta):
    """The generalised criterion: the momentum at either end of a stretch opposes their sum over it."""
    total = momenta.sum(axis=0)
    return momenta[0] @ total <= 0 or momenta[-1] @ total <= 0


def failed_checks(momenta):
    """Stan's three checks of a subtree: the whole, and each half with the nearest point across the join."""
    half = len(momenta) // 2
    stretches = {"whole": momenta, "earlier half": momenta[: half + 1], "later half": momenta[half - 1 :]}
    return [name for name, stretch in stretches.items() if turns(stretch)]


def first_turn(made, forwards):
    """How many points are made before the tree stops, and the size and failed checks of the subtree that stops it."""

    def within(start, size):
        if size == 1:
            return None
        failed = failed_checks(made[start : start + size])
        own = (start + size, size, failed) if failed else None
        return within(start, size // 2) or within(start + size // 2, size // 2) or own

    in_time = made[:1]
    while (size := len(in_time)) < len(made):
        if found := within(size, size):
            return found
        half = made[size : 2 * size]
        in_time = np.vstack([in_time, half] if forwards[size] else [half[::-1], in_time])
        if failed := failed_checks(in_time):
            return 2 * size, 2 * size, failed
    return len(made), None, []


def grown(key, precisions):
    """A tree after each of its steps, on a normal density. It grows to full depth, whatever `done` says."""
    metric, origin = Metric.diagonal(np.ones(DIMENSION)), np.zeros(DIMENSION)
    start = nuts.Candidate(position=origin + 1, gradient=-precisions, log_density=-precisions.sum() / 2, energy=0.0)
    stale_marks = np.full((DEPTH + 1, 3, DIMENSION), np.nan)
    seedling = nuts.plant(start, metric, np.float64(1), key, stale_marks)

    def step(tree, _):
        tree, x = nuts.drift(tree, metric)
        tree = nuts.grow(tree, metric, x, -precisions @ x**2 / 2, -precisions * x, DEPTH)
        return tree, tree

    return seedling, jax.lax.scan(step, seedling, length=2**DEPTH - 1)[1]


def test_a_tree_stops_where_the_recursive_rule_stops_it():
    precisions = np.exp(np.random.default_rng(0).uniform(-7, 1.2, (TREES, DIMENSION)))
    seedlings, trees = jax.tree.map(np.asarray, jax.jit(jax.vmap(grown))(np.arange(TREES, dtype=np.uint64), precisions))
    assert not trees.diverged.any()
    seen = Counter()
    for i in range(TREES):
        made = np.vstack([seedlings.momentum_sum[i], trees.growing.momentum[i]])
        points, size, failed = first_turn(made, forwards=np.r_[True, trees.step[i] > 0])
        assert trees.size[i][trees.done[i]][0] == points
        # A new half that turned within itself is thrown away, so it adds no weight.
        weights = np.r_[seedlings.log_weight[i], trees.log_weight[i]]
        kept = size in (points, None)
        assert (weights[points - 1] > weights[points - 2]) == kept
        seen["tree" if kept else "subtree", *failed] += 1
    for where in ("tree", "subtree"):
        for check in ("whole", "earlier half", "later half"):
            assert seen[where, check], f"no {where} was stopped by the check of the {check} alone"
    assert seen["tree",], "no tree reached full depth"
