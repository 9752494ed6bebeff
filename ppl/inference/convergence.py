"""Rank-normalised split R-hat, and bulk and tail ESS (Vehtari, Gelman, Simpson, Carpenter and Bürkner, 2021).

They equal ArviZ's, whose import alone takes longer than a small fit. Draws have shape (entry, chain, draw).
"""

import numpy as np
from scipy import fft
from scipy.special import ndtri

# Beyond these, a fit is not to be trusted.
MOST_RHAT, LEAST_ESS_PER_CHAIN, MOST_PARETO_K = 1.01, 100, 0.7


def rhat_and_ess(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each entry: the larger R-hat of location and spread, the bulk's ESS, and the lesser of the two tails'."""
    half = draws.shape[2] // 2
    halves = np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)
    scores = _normal_scores(halves)
    folded = _normal_scores(np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True)))
    tails = (halves <= quantile for quantile in np.quantile(draws, [0.05, 0.95], axis=(1, 2), keepdims=True))
    with np.errstate(all="ignore"):
        return np.maximum(_rhat(scores), _rhat(folded)), _ess(scores), np.minimum(*map(_ess, tails))


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    """Ties share their mean rank."""
    count = draws[0].size
    by_twice_the_rank = ndtri((np.arange(2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))
    scores = np.empty((len(draws), count))
    for values, own in zip(draws, scores, strict=True):
        _, places, ties = np.unique(values.ravel(), return_inverse=True, return_counts=True)
        own[:] = by_twice_the_rank[2 * ties.cumsum() - ties + 1][places]
    return scores.reshape(draws.shape)


def _variances(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Within the chains, and overall."""
    within = draws.var(axis=2, ddof=1).mean(axis=1)
    return within, within * (1 - 1 / draws.shape[2]) + draws.mean(axis=2).var(axis=1, ddof=1)


def _rhat(draws: np.ndarray) -> np.ndarray:
    within, overall = _variances(draws)
    return np.sqrt(overall / within)


def _ess(draws: np.ndarray) -> np.ndarray:
    """Autocorrelations are summed in pairs, while those stay positive, and made to fall (Geyer, 1992)."""
    (entries, chains, length), (within, overall) = draws.shape, _variances(draws)
    size, count = fft.next_fast_len(2 * length, real=True), chains * length
    spectrum = fft.rfft(draws - draws.mean(axis=2, keepdims=True), size)
    covariances = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), size)[:, :length] / length
    correlations = 1 - (within[:, None] - covariances) / overall[:, None]
    correlations[:, 0] = 1
    pairs = correlations[:, : 2 * max((length - 1) // 2, 1)].reshape(entries, -1, 2)
    sums = pairs.sum(axis=2)
    is_kept = np.logical_and.accumulate(sums[:, :-1] > 0, axis=1)
    last = pairs[np.arange(entries), is_kept.sum(axis=1)]  # of which only the first counts, and only once
    time = 2 * (np.minimum.accumulate(sums[:, :-1], axis=1) * is_kept).sum(axis=1) - 1
    time += np.where((last[:, 0] > 0) | (last.sum(axis=1) >= 0), last[:, 0], 0)
    return np.where(overall > 0, count / np.maximum(time, 1 / np.log10(count)), count)
