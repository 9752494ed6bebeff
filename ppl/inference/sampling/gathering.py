"""Turn the chains' transitions into a fit, in the user's terms."""

import jax
import numpy as np

from ppl.inference import results
from ppl.inference.arviz_versions import Fit
from ppl.inference.reparameterize import coordinates
from ppl.inference.sampling import resuming
from ppl.inference.sampling.chain import Job
from ppl.inference.sampling.state import Chain, ChainState, KeptDraws


def gathered(job: Job, runs: list[Chain], length: int) -> Fit:
    """The first `length` draws of each chain that has so many."""
    included = [run for run in runs if run.kept >= length]
    states = [run.state for run in included if run.state]
    values, stats = draws = _joined(job, included, length)
    attrs: dict[str, object] = {
        "seed": job.settings.seed,
        "gradient_evaluations": job.checking_gradients + sum(state.gradient_evaluations for state in states),
        "warmup": [state.warmup for state in states],
        "thinning": [state.thinning for state in states],
        "metric": ", ".join(state.metric_kind for state in states),
        "reparameterized": _moves(job, states),
    }
    if places := set().union(*(run.places for run in included)):  # workers choose their own devices
        attrs["backend"], attrs["device"] = (", ".join(sorted(set(names))) for names in zip(*places, strict=True))
    state = resuming.kept_with_fit(job, runs, [length * (run.kept >= length) for run in runs], draws)
    return results.fit(job.target, values, attrs, stats, {resuming.ATTRIBUTE: state})


def most_complete_length(runs: list[Chain], most: int) -> int:
    """ArviZ needs chains of one length: the one that keeps the most draws, and all that an earlier fit held."""
    most = min([most, *(run.kept for run in runs if run.earlier)])
    lengths = [min(run.kept, most) for run in runs if run.kept >= max(other.reported for other in runs)]
    return max(lengths, key=lambda n: n * sum(run.kept >= n for run in runs))


def _joined(job: Job, runs: list[Chain], length: int) -> KeptDraws:
    """With a leading axis for the chains."""
    fresh = [run.draws(length) for run in runs]
    if not (ends := np.cumsum([len(positions) for positions, _ in fresh]))[-1]:
        return jax.tree.map(lambda *rows: np.stack(rows), *(run.earlier for run in runs))
    reparameterizations = np.array([run.state.reparameterization for run in runs if run.state])
    values, log_jacobians = job.density.reported([positions for positions, _ in fresh], reparameterizations)
    stats = {name: np.concatenate([statistics[name] for _, statistics in fresh]) for name in fresh[0][1]}
    stats["lp"] -= log_jacobians
    stats["reached_max_treedepth"] = stats["tree_depth"] == job.settings.max_tree_depth

    def by_chain(group: int, name: str, new: np.ndarray) -> np.ndarray:
        if any(run.earlier for run in runs):
            earlier = (run.earlier[group][name] if run.earlier else new[:0] for run in runs)
            new = np.concatenate(
                [part for pair in zip(earlier, np.split(new, ends[:-1]), strict=True) for part in pair]
            )
        return new.reshape(len(runs), length, *new.shape[1:])

    groups = enumerate([values, stats])
    return KeptDraws(*({name: by_chain(i, name, new) for name, new in group.items()} for i, group in groups))


def _moves(job: Job, states: list[ChainState]) -> str:
    centrings = [
        coordinates.centring(job.density.reparameterized(state.reparameterization), state.point.x) for state in states
    ]
    moves = []
    for name, effect in job.density.effects.items():
        if shares := [found[name] for found in centrings if name in found]:
            outer = {
                found: 0
                for state in states
                for found in effect.approximation.nested_in(effect.numbers(state.reparameterization))
            }
            moves.append(f"{name}: {np.mean(shares):.0%} centred" + f", nested in {', '.join(outer)}" * bool(outer))
    for name, field in job.density.fields.items():
        moves += [f"{name}: whitened"] * any(state.reparameterization[field.part.start] for state in states)
    for name, scale in job.density.scales.items():
        moves += [f"{name}: straightened"] * any(state.reparameterization[scale.part].any() for state in states)
    return "; ".join([*moves, *(f"{name}: turned" for name in job.density.angles)])
