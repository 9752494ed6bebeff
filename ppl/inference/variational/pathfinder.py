"""`ppl.pathfinder`."""

import numpy as np
from scipy.special import logsumexp

from ppl.ad import ADType, AutoReverse
from ppl.cluster.target import target_for
from ppl.inference.arviz_versions import Fit
from ppl.inference.variational.normal import Normal, Posterior
from ppl.inference.variational.resampling import Proposal
from ppl.inference.variational.run import approximate
from ppl.messages.options import require_count
from ppl.modelling.model import Model
from ppl.ocl.selection import Backend

_MOST_PATHS = 1024
_WIDE_SHARE = 0.25  # of the pool is drawn from wider normals, to cover tails that are heavier than a normal's


def pathfinder(
    model: Model,
    *,
    adtype: ADType = AutoReverse(),
    backend: Backend = "auto",
    draws: int = 1000,
    paths: int = 4,
    seed: int | None = None,
    init: object = None,
    progress: bool = True,
) -> Fit:
    """Approximate posterior draws: normals are fitted along L-BFGS paths, and their draws are importance resampled.

    Args:
        model: The model with its data.
        adtype: How gradients are taken.
        backend: Where a GLM's likelihood runs: "auto", "jax", "opencl", or a device or list of them from `ppl.ocl`.
        draws: How many to return.
        paths: How many paths to follow, each from its own start. A model that may have several modes gets more.
        seed: The same seed gives the same draws. Without one, a new one is chosen and recorded in `posterior.attrs`.
        init: Where the search starts: some or all values by name, a `ModeResult`, or a fit's last draws.
        progress: Whether to show a run that takes over two seconds, in a terminal or a notebook.

    Returns:
        An ArviZ result with one chain. It warns if `posterior.attrs["pareto_k"]` is above 0.7, if few draws are
        effective, or if the paths reach separate modes.
    """
    require_count("paths", paths, most=_MOST_PATHS)
    target = target_for(model, adtype=adtype, backend=backend)
    return approximate("Pathfinder", _mixed, target, draws=draws, paths=paths, seed=seed, init=init, progress=progress)


def _mixed(posterior: Posterior, _: np.random.Generator, modes: list[Normal], shares: np.ndarray) -> Proposal:
    size = posterior.target.dimension
    widening = 1 + 1.5 / np.sqrt(size)  # so that the two overlap as much in any dimension
    normals = modes + [Normal(mean, metric._replace(scale=widening * metric.scale)) for mean, metric in modes]
    shares = np.r_[shares * (1 - _WIDE_SHARE), shares * _WIDE_SHARE]

    def propose(generator: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        counts = generator.multinomial(count, shares)
        points = np.vstack(
            [q.place(generator.standard_normal((n, size))) for q, n in zip(normals, counts, strict=True)]
        )
        return points, logsumexp([q.log_density(points) for q in normals], axis=0, b=shares[:, None])

    return propose
