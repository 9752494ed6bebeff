"""Fit a metric to draws and their gradients, and choose among the candidates on held-out draws.

The fits minimise the Fisher divergence to a standard normal, the estimate that nutpie uses: the covariance S
solves S cov(gradients) S = cov(draws).
"""

from typing import NamedTuple

import numpy as np

from ppl.inference.optimisation.metric import Metric

_LEAST_TO_COMPARE = 12
_MOST_DRAWS = 300  # bounds the size of the eigenproblems
_RIDGES = (1e-7, 1.0)  # a normal posterior is fitted exactly without one; any other needs one
_SIMPLER_WINS_WITHIN = 1.1


class Choice(NamedTuple):
    kind: str
    metric: Metric
    misfit: float  # Fisher divergence per dimension on held-out draws: 0 for a normal posterior, fitted exactly


def choose(draws: np.ndarray, gradients: np.ndarray, kinds: tuple[str, ...], incumbent: Choice | None) -> Choice | None:
    """`incumbent` competes too, if it was not fitted to these draws. None if the chain has not moved."""
    if not np.all(draws.std(axis=0) > 0) or len(np.unique(draws[:, 0])) < 3:
        return None
    thinning = -(-len(draws) // _MOST_DRAWS) if draws.shape[1] > _MOST_DRAWS else 1
    draws, gradients = draws[::thinning], gradients[::thinning]
    if len(draws) < _LEAST_TO_COMPARE:
        return incumbent or Choice(kinds[0], Metric.diagonal(_fisher_scale(draws, gradients)), np.inf)
    # Fit to each half and score on the other. A candidate's name is (kind, variant), and the incumbent's is None.
    halves = list(zip(np.array_split(draws, 2), np.array_split(gradients, 2), strict=True))
    scores: dict[tuple[str, float] | None, np.ndarray] = {}
    for training, held_out in (halves, halves[::-1]):
        candidates = ({None: incumbent.metric} if incumbent else {}) | _candidates(*training, kinds)
        for name, metric in candidates.items():
            scores[name] = scores.get(name, 0) + _score(metric, *held_out) / 2
    least = min(score[0] for score in scores.values())
    best = next(name for name, score in scores.items() if score[0] <= least + np.log(_SIMPLER_WINS_WITHIN))
    if best is None:
        assert incumbent is not None
        return incumbent._replace(misfit=scores[None][1])
    return Choice(best[0], _candidates(draws, gradients, (best[0],))[best], scores[best][1])


def nonlinearity(draws: np.ndarray, gradients: np.ndarray) -> float:
    """From 0 for a normal posterior to about 1. Unlike a misfit, it needs no metric, and so few draws in any dimension.

    Where the gradient is linear, one draw's position times another's gradient is the same either way round.
    """
    products = (draws - draws.mean(axis=0)) @ (gradients - gradients.mean(axis=0)).T
    np.fill_diagonal(products, 0)
    return float(np.sum((products - products.T) ** 2) / max(np.sum((products + products.T) ** 2), 1e-300))


def _fisher_scale(draws: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """A gradient that never varies says nothing, and there the draws' own spread is used."""
    spread, steepness = _deviation(draws), gradients.std(axis=0)
    return np.where(spread * steepness > 1e-8, np.sqrt(spread / np.maximum(steepness, 1e-300)), spread)


def _deviation(draws: np.ndarray) -> np.ndarray:
    return np.maximum(draws.std(axis=0), 1e-30)


def _candidates(draws: np.ndarray, gradients: np.ndarray, kinds: tuple[str, ...]) -> dict[tuple[str, float], Metric]:
    """Simplest first. The diagonal of the draws' variance is there because it can beat the Fisher diagonal."""
    scale, found = _fisher_scale(draws, gradients), {}
    if "diag" in kinds:
        found = {("diag", 0.0): Metric.diagonal(scale), ("diag", 1.0): Metric.diagonal(_deviation(draws))}
    if kinds == ("diag",):
        return found
    x, g = (draws - draws.mean(axis=0)) / scale, (gradients - gradients.mean(axis=0)) * scale
    span = np.linalg.qr(np.vstack([x, g]).T)[0]  # outside it, the data say nothing
    x, g = x @ span / np.sqrt(len(x)), g @ span / np.sqrt(len(x))
    dense = {}
    for ridge in _RIDGES:
        weight = ridge * len(scale) / (len(scale) + len(x))
        variances, vectors = _geometric_mean(x.T @ x, g.T @ g, weight)
        dense[ridge] = Metric(scale, (span @ vectors).T, np.sqrt(variances) - 1)
    for kind in ("low_rank", "dense"):
        if kind in kinds:
            found |= {(kind, ridge): m if kind == "dense" else m.truncated() for ridge, m in dense.items()}
    return found


def _geometric_mean(of_draws: np.ndarray, of_gradients: np.ndarray, ridge: float) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and eigenvectors of the S that solves S (of_gradients + ridge I) S = of_draws + ridge I."""
    values, vectors = np.linalg.eigh(of_gradients)
    root = np.sqrt(np.maximum(values, 0) + ridge)
    inner = root[:, None] * (vectors.T @ of_draws @ vectors + ridge * np.eye(len(root))) * root
    values, rotation = np.linalg.eigh(inner)
    variances, axes = np.linalg.eigh(
        (rotation * np.sqrt(np.maximum(values, ridge**2))) @ rotation.T / root[:, None] / root
    )
    return np.clip(variances, 1e-12, 1e12), vectors @ axes


def _score(metric: Metric, draws: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """The log of the leapfrog steps that a trajectory would need, up to a constant, and the misfit.

    A trajectory must cross the widest direction, with a step that falls with the fourth root of the sum of
    the squared precisions.
    """
    x, g = metric.whiten(draws - draws.mean(axis=0)), metric.whiten_gradient(gradients - gradients.mean(axis=0))
    products = (g @ g.T) ** 2
    steepness = max(products.sum() - np.trace(products), 1e-300)  # without the diagonal, which would bias it
    cost = np.log(np.linalg.norm(x, 2)) + np.log(steepness) / 4
    return np.nan_to_num([cost, np.mean((x + g) ** 2)], nan=np.inf)
