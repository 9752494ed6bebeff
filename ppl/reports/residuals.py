"""Simulated quantile residuals (Dunn and Smyth, 1996), which are uniform under any model that is right."""

import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betaincinv, kolmogi

from ppl.distributions.families.autocorrelated import correlations_over
from ppl.errors import ConvergenceWarning, ModelError
from ppl.formulas.regression import RegressionModel
from ppl.inference.arviz_versions import Fit, groups_of
from ppl.inference.fitted import Fitted
from ppl.inference.modes.result import ModeResult
from ppl.inference.prediction.routines import posterior_predictive
from ppl.inference.sampling.sample import sample
from ppl.inference.summary.uncertainty import BLOCK_ENTRIES, tails
from ppl.messages.wording import listing
from ppl.modelling.classes import decoded
from ppl.modelling.model import Model
from ppl.reports.checks import require_covariance
from ppl.reports.figures import Style, add_legend, as_written, panels, thinned
from ppl.threads import cut

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SIMULATIONS, _MOST_BINS, _ROWS_PER_BIN = 250, 10, 20
_MOST_REPEATED = 1_000_000  # rows
_WARMUP = 100
_QUARTILES = (0.25, 0.5, 0.75)


class QuantileResiduals(NamedTuple):
    name: str
    values: np.ndarray
    means: np.ndarray  # of each row's simulations


def quantile_residuals(model: Model, fit: "Fit | ModeResult", seed: int = 0) -> QuantileResiduals:
    """They are given one draw of the parameters, or of a mode's effects.

    Given the best estimates of the effects they would be too small, and with new effects, correlated within groups.
    """
    fitted, generator = Fitted(model, fit), np.random.default_rng(seed)
    layout = fitted.target.layout
    sites = [name for name, y in layout.observed.items() if np.ndim(y) and name not in fitted.given]
    if len(sites) != 1 or np.shape(y := layout.observed[name := sites[0]]) != layout.likelihoods[name].shape:
        raise ModelError(
            f"plot_residuals needs one observe statement with a number for each row, but the model observes "
            f"{listing(layout.observed) or 'nothing'}. Use ppl.posterior_predictive, and ArviZ's checks."
        )
    if layout.chains:
        raise ModelError(
            f"Under the Markov chain {listing(layout.chains)} the residuals would be correlated, and would make the "
            "right model look wrong. Use ppl.posterior_predictive, and ArviZ's checks."
        )
    fitted.require_current()
    uncertainty = fitted.uncertainty()
    require_covariance(fitted, uncertainty.places)
    draw = uncertainty.by_site(uncertainty.drawn(np.arange(len(uncertainty.values)), 1, generator, with_errors=False))
    if (mode := fitted.mode) and mode.marginalized and not (mode.singular or layout.is_gaussian):
        draw |= _sampled_effects(model, mode, seed)
    point = fitted.posterior.transpose("chain", "draw", ...).isel(chain=[0], draw=[0])
    point = point.assign({site: point[site].copy(data=value[None]) for site, value in draw.items()})
    y, likelihood = decoded({name: np.asarray(y)}, layout.classes)[name], layout.likelihoods[name]
    (below, equal, total), whitened = np.zeros((3, *y.shape)), _whitening(fitted, draw)
    for block in cut(0, _SIMULATIONS, max(4 * BLOCK_ENTRIES // y.size, 1)):
        copies = point.isel(draw=np.zeros(block.stop - block.start, int)).assign_coords(
            draw=range(block.start, block.stop)
        )
        found = posterior_predictive(model, copies, seed=int(generator.integers(2**62)), probabilities=False)
        outcomes = groups_of(found)["posterior_predictive"][name].values[0]
        excess, total = whitened(outcomes - y.astype(float)), total + outcomes.sum(0)
        below, equal = below + (excess < 0).sum(0), equal + (excess == 0).sum(0)
    # A censored row is somewhere beyond its bound.
    low = np.where(likelihood.censored.get("left", False), 0, below + equal * likelihood.censored.get("right", False))
    high = np.where(likelihood.censored.get("right", False), _SIMULATIONS, below + equal)
    weights = np.broadcast_to(likelihood.weights, y.shape).ravel().astype(float)
    # Whole weights are counts of rows. Any others say how to sample them.
    if (weights % 1).any() or weights.sum() > max(_MOST_REPEATED, y.size):
        weights = 1.0 * (generator.random(y.size) < weights / weights.max())
    rows = np.repeat(np.arange(y.size), weights.astype(int))
    values = generator.uniform(low.ravel()[rows], high.ravel()[rows] + 1) / (_SIMULATIONS + 1)
    return QuantileResiduals(name, values, total.ravel()[rows] / _SIMULATIONS)


def _whitening(fitted: Fitted, draw: Mapping[str, np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    """Takes from each autoregressive residual what the one before it foretells."""
    if not (isinstance(model := fitted.model, RegressionModel) and model.function.residuals):
        return np.asarray
    order, gaps = (np.asarray(one) for one in model.arguments["series"])
    correlation = {**draw, **fitted.given}[model._prefix + model.function.residuals.correlation.name].item()
    shares, previous = np.zeros(len(order)), np.zeros(len(order), int)
    shares[order], previous[order] = correlations_over(gaps, correlation), np.roll(order, 1)
    return lambda rows: rows - shares * rows.take(previous, 1)


def _sampled_effects(model: Model, mode: ModeResult, seed: int) -> dict[str, np.ndarray]:
    """Given the estimates. In small groups their normal approximation is off centre, enough to fail a right model."""
    given = model.fix({name: value for name, value in mode.params.items() if name not in mode.marginalized})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # of too few draws
        found = sample(
            given, adtype=mode.adtype, chains=1, warmup=_WARMUP, draws=1, init=mode, seed=seed, progress=False
        )
    return {name: found.posterior[name].values[0] for name in mode.marginalized}


def plot_residuals(model: Model, fit: "Fit | ModeResult", *, level: float = 0.95, seed: int = 0) -> "Figure":
    """Plot simulated quantile residuals, as in DHARMa: a QQ plot, and one by prediction.

    If the model is right, the points stay in the band, and the quartiles near their lines.

    Args:
        model: any model that has one observe statement, with a number for each row.
        fit: its mode, or its draws.
        level: the probability of the band, and of the range of each quartile.
        seed: of the simulations.

    Returns:
        A matplotlib figure.
    """
    ends, (name, values, means) = tails(level), quantile_residuals(model, fit, seed)
    figure, (uniform, along) = panels(2)
    count, style, other = len(values), Style.of(0), Style.of(1)
    shown, expected = thinned(np.arange(count)), (np.arange(count) + 0.5) / count
    width, line = kolmogi(1 - level) / (np.sqrt(count) + 0.12), np.array([0.0, 1.0])
    band = uniform.fill_between(line, line - width, line + width, color="0.88", linewidth=0)
    uniform.plot(line, line, color="0.3", linestyle="--", linewidth=1)
    points = uniform.scatter(expected[shown], np.sort(values)[shown], 9, style.colour, linewidths=0)
    uniform.set(xlim=(0, 1), ylim=(0, 1), xlabel="uniform quantile", ylabel=f"quantile residual of {as_written(name)}")
    ranks = (pd.Series(means).rank(method="first").to_numpy() - 0.5) / count
    along.scatter(
        ranks[shown], values[shown], 9, style.colour, alpha=float(np.clip(15 / np.sqrt(count), 0.15, 0.7)), linewidths=0
    )
    bins = int(np.clip(count // _ROWS_PER_BIN, 1 + (count >= _ROWS_PER_BIN), _MOST_BINS))
    quartiles = pd.Series(values).groupby((ranks * bins).astype(int)).quantile(np.array(_QUARTILES)).unstack()
    for share in _QUARTILES:
        place = share * (count / bins - 1) + 1  # that order statistic of uniforms has a beta distribution
        low, high = betaincinv(place, count / bins + 1 - place, ends)
        along.axhline(share, color="0.3", linestyle="--", linewidth=1)
        own = pd.Series(quartiles[share].to_numpy(), (np.arange(bins) + 0.5) / bins)
        (curve,) = along.plot(own, color=other.colour, marker=other.marker, markerfacecolor="white")
        (strays,) = along.plot(own[~own.between(low, high)], color=other.colour, marker=other.marker, linestyle="")
    along.set(xlim=(0, 1), xlabel=f"predicted {as_written(name)}, by rank")
    within = f"{100 * level:.6g}%"
    labels = ["residuals", f"{within} band", "their quartiles", f"one outside its\n{within} range"]
    add_legend(figure, [points, band, curve, strays], labels, None)
    return figure
