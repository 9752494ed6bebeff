"""Choose distinct draws from a larger pool, by their weights."""

from collections.abc import Callable

import numpy as np

from ppl.errors import ModelError

_POOL_PER_DRAW, _LEAST_POOL = 4, 1000
_BLOCK = 256  # draws; the pool is made a block at a time, and made again for the chosen ones

Proposal = Callable[[np.random.Generator, int], tuple[np.ndarray, np.ndarray]]  # draws, and their log density


def resampled(
    propose: Proposal,
    log_posterior: Callable[[np.ndarray], np.ndarray],
    generator: np.random.Generator,
    draws: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The draws, and the pool's log ratios."""
    pool = max(_POOL_PER_DRAW * draws, _LEAST_POOL)
    seeds = generator.integers(2**63, size=-(-pool // _BLOCK))

    def block(number: int) -> tuple[np.ndarray, np.ndarray]:
        return propose(np.random.default_rng(seeds[number]), _BLOCK)

    log_ratios = np.concatenate([log_posterior(x) - log_q for x, log_q in map(block, range(len(seeds)))])
    usable = np.flatnonzero(np.isfinite(log_ratios))
    if not usable.size:
        raise ModelError("The posterior's density is zero at every draw of the approximation. Use ppl.sample.")
    chosen = usable[_systematic(generator, log_ratios[usable], draws)]
    numbers, rows = np.divmod(chosen, _BLOCK)
    points = np.concatenate([block(number)[0][rows[numbers == number]] for number in np.unique(numbers)])
    return generator.permutation(points), log_ratios[usable]


def _systematic(generator: np.random.Generator, log_weights: np.ndarray, draws: int) -> np.ndarray:
    """Sorted indexes. The largest weights are cut down until none would be chosen twice, if there are enough."""
    descending = np.sort(log_weights)[::-1]
    # With the i largest cut down, the others share the remaining draws. Find the least i that leaves none above 1.
    rests = np.logaddexp.accumulate(descending[::-1])[::-1][:draws]
    caps = rests - np.log(draws - np.arange(len(rests)))
    cap = caps[np.argmax(descending[:draws] <= caps)] if len(log_weights) > draws else descending[-1]
    edges = np.cumsum(np.exp(np.minimum(log_weights - cap, 0)))
    return np.searchsorted(edges, (generator.uniform() + np.arange(draws)) * edges[-1] / draws)
