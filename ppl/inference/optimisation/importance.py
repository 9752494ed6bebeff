"""Judge an approximation by the ratios of the posterior to it, at its own draws."""

import numpy as np

from ppl.inference import arviz_versions
from ppl.inference.convergence import MOST_PARETO_K
from ppl.messages.source import warn

_UNEVEN, _EVEN = 0.25, 0.99  # effective shares


def judged(name: str, log_ratios: np.ndarray) -> dict[str, float]:
    """Pareto k, and the effective sample size per draw, with a warning if they are poor.

    Pareto k alone is noisy, and blind to scale: it misses some funnels, and finds tails in ratios that hardly vary.
    """
    pareto_k, ratios = arviz_versions.pareto_k(log_ratios), np.exp(log_ratios - log_ratios.max())
    share = float(ratios.mean() ** 2 / np.mean(ratios**2))
    if pareto_k <= MOST_PARETO_K and share < _UNEVEN:
        warn(f"The {name} approximation is poor: only {share:.1%} of its draws are effective. Use ppl.sample.")
    elif not share > _EVEN:
        warn_if_heavy_tailed(name, pareto_k)
    return {"pareto_k": pareto_k, "effective_share": share}


def warn_if_heavy_tailed(name: str, pareto_k: float, remedy: str = "ppl.sample") -> None:
    if not pareto_k <= MOST_PARETO_K:
        warn(f"The {name} approximation is poor: Pareto k is {pareto_k:.2f}, above {MOST_PARETO_K}. Use {remedy}.")
