"""`ppl.advi`."""

import numpy as np

from ppl.ad import ADType, AutoReverse
from ppl.cluster.target import target_for
from ppl.errors import OptionError
from ppl.inference.arviz_versions import Fit
from ppl.inference.optimisation.metric import MOST_DENSE, allowed_kinds
from ppl.inference.variational.family import NormalFamily
from ppl.inference.variational.normal import Normal, Posterior
from ppl.inference.variational.resampling import Proposal
from ppl.inference.variational.run import approximate
from ppl.modelling.model import Model
from ppl.ocl.selection import Backend

_COVARIANCES = ("auto", "diag", "low_rank", "dense")
_PATHS = 4


def advi(
    model: Model,
    *,
    adtype: ADType = AutoReverse(),
    backend: Backend = "auto",
    draws: int = 1000,
    covariance: str = "auto",
    optimizer: object = None,
    seed: int | None = None,
    init: object = None,
    progress: bool = True,
) -> Fit:
    """Approximate posterior draws: a normal is fitted by ascending the ELBO, and its draws are importance resampled.

    Args:
        model: The model with its data.
        adtype: How gradients are taken.
        backend: Where a GLM's likelihood runs: "auto", "jax", "opencl", or a device or list of them from `ppl.ocl`.
        draws: How many to return.
        covariance: The normal's: "diag", "low_rank" or "dense". "auto" is dense up to 256 parameters, then low-rank.
        optimizer: An optax optimiser in place of Adam. Its steps are in units of the posterior's standard deviations.
        seed: The same seed gives the same draws. Without one, a new one is chosen and recorded in `posterior.attrs`.
        init: Where the search starts: some or all values by name, a `ModeResult`, or a fit's last draws.
        progress: Whether to show a run that takes over two seconds, in a terminal or a notebook.

    Returns:
        An ArviZ result with one chain. It warns if `posterior.attrs["pareto_k"]` is above 0.7, if few draws are
        effective, or if the search finds separate modes.
    """
    from ppl.inference.optimisation.optimizers import checked_optimizer  # here, so that importing ppl skips optax
    from ppl.inference.variational import ascent

    if not isinstance(covariance, str) or covariance not in _COVARIANCES:
        raise OptionError(f"covariance must be 'auto', 'diag', 'low_rank' or 'dense', but is {covariance!r}.")
    optimizer = ascent.DEFAULT_OPTIMIZER if optimizer is None else checked_optimizer(optimizer)
    target = target_for(model, adtype=adtype, backend=backend)
    kind = allowed_kinds(covariance, target.dimension)[-1]
    if kind == "dense" and target.dimension > MOST_DENSE:
        raise OptionError(
            f"covariance='dense' takes up to {MOST_DENSE} parameters, not {target.dimension}. Use 'low_rank'."
        )

    def proposal(posterior: Posterior, generator: np.random.Generator, modes: list[Normal], _: np.ndarray) -> Proposal:
        normal = ascent.ascended(posterior, generator, NormalFamily.around(modes[0], kind), optimizer)

        def propose(generator: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
            noise = generator.standard_normal((count, target.dimension))
            return normal.place(noise), -np.sum(noise**2, axis=1) / 2

        return propose

    fit = approximate("ADVI", proposal, target, draws=draws, paths=_PATHS, seed=seed, init=init, progress=progress)
    fit.posterior.attrs["covariance"] = kind
    return fit
