"""Say in plain words what is wrong with a set of draws, and what to try."""

from collections.abc import Iterator

import numpy as np

from ppl.inference.convergence import LEAST_ESS_PER_CHAIN, MOST_RHAT, rhat_and_ess
from ppl.inference.sampling.state import Settings
from ppl.messages.wording import listing

_LEAST_BFMI = 0.3
_MOST_EXAMINED = 200  # each takes about a millisecond


def problems(
    draws: np.ndarray, labels: list[str], stats: dict[str, np.ndarray], settings: Settings, remedy: str
) -> Iterator[str]:
    """`draws` has shape (chain, draw, entry), with one label per entry. `remedy` is for a difficult shape."""
    chains, length, _ = draws.shape
    flat, total = draws.reshape(chains * length, -1), chains * length
    mean, spread = flat.mean(axis=0), flat.std(axis=0)
    spread[spread <= 1e-13 * np.abs(mean)] = np.inf  # constant but for rounding, as a correlation's diagonal is

    def most(scores: np.ndarray) -> str:
        scores = np.where(np.isinf(spread), 0, scores)
        return listing(labels[i] for i in np.argsort(-np.abs(scores))[:3] if abs(scores[i]) >= np.abs(scores).max() / 2)

    if count := int(stats["diverging"].sum()):
        ranks = [(flat < row).mean(axis=0) - 0.5 for row in flat[stats["diverging"].ravel()][:30]]
        yield (
            f"{count} of {total} draws diverged, so the results may be biased. The divergences cluster at "
            f"extreme values of {most(np.mean(ranks, axis=0))}. "
            f"Try a target_accept above {settings.target_accept}. {remedy}"
        )
    if length < 8:
        yield f"{length} draws per chain are too few to judge convergence. Take more, with resume=."
        return
    examined = _suspects(draws, spread)
    rhat, bulk, tail = rhat_and_ess(np.moveaxis(draws, 2, 0)[examined])
    ess = np.minimum(bulk, tail)
    if np.isinf(spread).all():
        yield "The chains never moved. Check the model with ppl.DebugContext, or pass init=."
    if (rhat > MOST_RHAT).any():
        worst = [f"{labels[examined[i]]} ({rhat[i]:.3f})" for i in np.argsort(-rhat) if rhat[i] > MOST_RHAT]
        site = labels[examined[np.nanargmax(rhat)]].partition("[")[0]
        yield (
            f"The chains disagree: R-hat is above {MOST_RHAT} for {listing(worst)}. Take more draws, with resume=; if "
            f"it stays high, look in az.plot_trace(fit, var_names={site!r}) for several modes, or for parameters that "
            "the data do not identify."
        )
    if (ess < (least := LEAST_ESS_PER_CHAIN * chains)).any():
        parts = np.where(tail < bulk, "in the tails", "in the bulk")
        worst = [f"{labels[examined[i]]} ({ess[i]:.0f} {parts[i]})" for i in np.argsort(ess) if ess[i] < least]
        yield f"The effective sample size (ESS) is below {least} for {listing(worst)}. Take more draws, with resume=."
    if (count := int(stats["reached_max_treedepth"].sum())) > total / 100:
        yield (
            f"{count} of {total} draws hit the maximum tree depth of {settings.max_tree_depth}, which slows "
            f"mixing, most of all in {most(_stickiness(draws, spread))}. Raise max_tree_depth. {remedy}"
        )
    energy = stats["energy"]
    if (bfmi := np.min(np.mean(np.diff(energy) ** 2, axis=1) / energy.var(axis=1))) < _LEAST_BFMI:
        correlations = (energy.ravel() - energy.mean()) @ (flat - mean) / spread
        yield (
            f"E-BFMI is {bfmi:.2f}, below {_LEAST_BFMI}: the chains move slowly between energy levels, which follow "
            f"{most(correlations)}. {remedy}"
        )


def _stickiness(draws: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Large where successive draws differ little, relative to the posterior's spread."""
    jumps = np.sqrt(sum(np.mean(np.diff(chain, axis=0) ** 2, axis=0) for chain in draws))
    return np.where(np.isinf(spread), 0, spread / np.maximum(jumps, 1e-300))


def _suspects(draws: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """All entries that vary; in a large model, those that look worst by three cheap measures."""
    varying = np.flatnonzero(np.isfinite(spread))
    if len(varying) <= _MOST_EXAMINED:
        return varying if len(varying) else np.arange(1)
    halves = [half for chain in draws for half in np.array_split(chain, 2)]
    disagreements = [
        np.std([measure(half, axis=0) for half in halves], axis=0) / spread for measure in (np.mean, np.std)
    ]
    scores = [*disagreements, _stickiness(draws, spread)]
    return np.unique([np.argsort(-score)[: _MOST_EXAMINED // 3] for score in scores])
