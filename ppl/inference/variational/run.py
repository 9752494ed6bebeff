"""What Pathfinder and ADVI share: the checks, the search for modes, and the result."""

from collections.abc import Callable

import numpy as np

from ppl.density.target import Target
from ppl.inference import results
from ppl.inference.arviz_versions import Fit
from ppl.inference.modes.result import as_values
from ppl.inference.optimisation.blas import single_threaded_blas
from ppl.inference.optimisation.importance import judged
from ppl.inference.reparameterize.recentred import Recentred
from ppl.inference.variational.normal import Normal, Posterior
from ppl.inference.variational.resampling import Proposal, resampled
from ppl.inference.variational.search import find_modes
from ppl.messages.options import require_count
from ppl.messages.progress import shown
from ppl.messages.source import warn

Method = Callable[[Posterior, np.random.Generator, list[Normal], np.ndarray], Proposal]  # from modes and their shares


def approximate(
    name: str, method: Method, target: Target, *, draws: int, paths: int, seed: int | None, init: object, progress: bool
) -> Fit:
    require_count("draws", draws)
    target.require_parameters()
    seed, inits = results.chosen_seed(seed), [as_values(init, target.layout, path) for path in range(paths)]
    results.require_room_for_draws(target, draws)
    posterior, generator = Posterior(Recentred(target, moves=True)), np.random.default_rng(seed)
    with np.errstate(all="ignore"), single_threaded_blas(), shown(name, progress):
        modes, shares = find_modes(posterior, generator, inits)
        points, log_ratios = resampled(method(posterior, generator, modes, shares), posterior.values, generator, draws)
    if len(modes) > 1:
        warn(
            f"The {name} approximation is poor: the posterior has {len(modes)} or more separate modes, with about "
            f"{', '.join(f'{share:.0%}' for share in shares)} of the mass that was found. If they are relabellings "
            "or changes of sign, rule them out, as with dist.Ordered. Otherwise use ppl.sample, with an init in each."
        )
    attrs = judged(name, log_ratios) | {
        "seed": seed,
        "modes": len(modes),
        "gradient_evaluations": posterior.evaluations,
        "density_evaluations": posterior.density_evaluations,
    }
    values, _ = posterior.target.reported([points], posterior.target.reparameterization[None])
    return results.fit(target, {name: draws[None] for name, draws in values.items()}, attrs)
