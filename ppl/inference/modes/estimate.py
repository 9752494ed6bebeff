"""MAP and MLE."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from ppl.ad import ADType, AutoReverse
from ppl.cluster.target import target_for
from ppl.density.scalings import group_effects, scalings
from ppl.density.target import Target
from ppl.errors import ModelError
from ppl.inference import results
from ppl.inference.marginal.marginal import Marginal, checked_sites
from ppl.inference.modes.result import ModeResult, as_values, flattened
from ppl.inference.modes.search import Mode
from ppl.inference.modes.starts import Starts, find_mode
from ppl.inference.tables import describe_tables
from ppl.messages.source import warn
from ppl.modelling.model import Model, require_model
from ppl.modelling.variables import IMPUTED_FROM
from ppl.ocl.selection import Backend

_STEP = 1e-4  # of the delta method's differences, in standard errors


def maximum_a_posteriori(
    model: Model,
    *,
    adtype: ADType = AutoReverse(),
    backend: Backend = "auto",
    optimizer: Any = None,
    init: Mapping[str, Any] | ModeResult | None = None,
    seed: int | None = None,
    max_iterations: int = 10_000,
    marginalize: str | Sequence[str] | None = None,
    starts: Starts = "auto",
) -> ModeResult:
    """The mode of prior times likelihood, on the natural scale: no Jacobian.

    `optimizer` is any optax optimiser; the default, L-BFGS with a line search, needs no tuning.
    `marginalize` names sites, such as group effects, to integrate out by Laplace's method.
    `starts` is how many places the search starts from; "auto" is one if the problem is concave, or `init` is given.
    """
    target = target_for(model, adtype=adtype, backend=backend, jacobian=False)
    target = target.integrating(checked_sites(target, marginalize))
    mode = find_mode(target, optimizer, as_values(init, target.layout), seed, max_iterations, starts)
    return _result("Maximum a posteriori", target, mode)


def maximum_likelihood(
    model: Model,
    *,
    adtype: ADType = AutoReverse(),
    backend: Backend = "auto",
    optimizer: Any = None,
    init: Mapping[str, Any] | ModeResult | None = None,
    seed: int | None = None,
    max_iterations: int = 10_000,
    marginalize: str | Sequence[str] | None = None,
    starts: Starts = "auto",
) -> ModeResult:
    """The mode of the likelihood. Priors count only through their supports, but for the sites in `marginalize`.

    Those are integrated out under their priors, by Laplace's method, as lme4 does with group effects.
    `starts` is as for `maximum_a_posteriori`, and further starts are drawn from the priors.
    """
    require_model(model)
    target = target_for(model._for_likelihood, adtype=adtype, backend=backend, jacobian=False).likelihood_only()
    target.require_parameters()
    target = target.integrating(checked_sites(target, marginalize))
    if not target.layout.of_kind("observe", "factor"):
        raise ModelError("The model has no likelihood to maximise. Add ppl.observe, or use maximum_a_posteriori.")
    mode = find_mode(target, optimizer, as_values(init, target.layout), seed, max_iterations, starts)
    return _result("Maximum likelihood", target, mode)


def _result(title: str, target: Target, mode: Mode) -> ModeResult:
    layout, marginal, x = target.layout, mode.marginal, mode.point.x
    deviations = np.full(target.dimension, np.nan)
    if marginal:
        conditional = marginal.require_conditional(x)
        x, deviations[marginal.effects] = conditional.point.x, _deviations(marginal, conditional.precision.inverse)
    params, variables = target.constrain(x), layout.of_kind("assume")
    estimated = [variable for variable in variables if variable.name not in target.integrated]
    cov = _covariance(marginal or target, mode)
    errors = np.split(np.sqrt(np.diag(cov)), np.cumsum([variable.size for variable in estimated])[:-1])
    stderr = {variable.name: entries for variable, entries in zip(estimated, errors, strict=True)}
    for name in target.integrated:
        place, size = layout.places[name][0], layout.variables[name].size
        is_mapped = name in target.scored or layout.is_constrained[place].any()
        stderr[name] = np.full(size, np.nan) if is_mapped else deviations[place]
    target.show(x)
    log_likelihood = _log_likelihood(target, x) if target.prior else mode.point.value
    if marginal and target.prior:
        log_likelihood += conditional.value - conditional.point.value
    free = mode.point.x.size - mode.redundant
    mode.problems[:0] = target.model._unestimable
    mode.problems += mode.rivals + _misleading(target, x) + _imputed_jointly(target)
    cov_labels = [label for variable in estimated for label in variable.labels()]
    for problem in mode.problems:
        warn(problem)
    as_draw = {name: value[None, None] for name, value in params.items()}
    return ModeResult(
        params={name: value[()] for name, value in params.items()},
        stderr={v.name: stderr[v.name].reshape(v.shape)[()] for v in variables},
        cov=pd.DataFrame(cov, cov_labels, cov_labels, copy=False),
        log_density=mode.point.value,
        log_likelihood=log_likelihood,
        aic=2 * free - 2 * log_likelihood,
        bic=float(free * np.log(sum(layout.counts.values()) or np.nan) - 2 * log_likelihood),
        converged=bool(mode.converged),
        problems=tuple(mode.problems),
        adtype=target.adtype,
        backend=target.backend,
        device=target.device,
        design=target.design,
        marginalized=target.integrated,
        notes=tuple(mode.notes),
        _title=title,
        _labels=[label for variable in variables for label in variable.labels()],
        _bounds=layout.bounds,
        _posterior=results.dataset(as_draw, layout.variables, {"tables": describe_tables(target)}),
    )


def _deviations(marginal: Marginal, covariance: np.ndarray | scipy.sparse.csr_array) -> np.ndarray:
    """Of the effects as they are reported. The covariance of their coordinates is right within each level."""
    target, variances = marginal.target, covariance.diagonal().copy()
    for name, basis in target.model._bases.items():
        places = np.flatnonzero(target.layout.is_in([name])[marginal.effects]).reshape(-1, len(basis))
        rows, columns = np.broadcast_arrays(places[:, :, None], places[:, None, :])
        if places.size:
            blocks = covariance[rows.ravel(), columns.ravel()].reshape(rows.shape)
            variances[places] = np.einsum("ij,ljk,ik->li", basis, blocks, basis)
    return np.sqrt(variances)


def _misleading(target: Target, x: np.ndarray) -> list[str]:
    if not (effects := [name for name in group_effects(target) if name not in target.integrated]):
        return []
    if not scalings(target):  # a prior's scale may be the likelihood's own, as in a conjugate regression
        is_unused = np.array(target.likelihood_only().value_and_gradient(x + 0.01 * np.cos(np.arange(x.size)))[1] == 0)
        for name in effects:
            is_unused[target.layout.places[name][0]] = False
        if not is_unused.any():
            return []
    return [
        f"A joint mode of group effects and their scale misleads: the scale comes out far too small or too large, by "
        f"how the model is written. Integrate the effects out with marginalize={[*target.integrated, *effects]}, or "
        "use ppl.sample."
    ]


def _imputed_jointly(target: Target) -> list[str]:
    imputed = [v.name for v in target.layout.of_kind("assume") if IMPUTED_FROM in v.attrs]
    if not (joint := [name for name in imputed if name not in target.integrated]):
        return []
    return [
        "A joint mode fits the missing entries too well, which biases the rest. Integrate them out with "
        f"marginalize={[*target.integrated, *joint]}, or use ppl.sample."
    ]


def _log_likelihood(target: Target, x: np.ndarray) -> float:
    """The mode's density less its prior would lose digits to a sharp prior, so evaluate it afresh."""
    return float(target.likelihood_only().value(x))


def _covariance(target: Target | Marginal, mode: Mode) -> np.ndarray:
    """On the natural scale, by the delta method. NaN where an entry depends on a coordinate in `mode.unknown`."""
    x = mode.point.x
    size = len(estimates := flattened(target.constrain(x)))
    if mode.basis is None or not mode.basis.size:
        return np.broadcast_to(np.nan, (size, size))

    def natural(points: np.ndarray) -> np.ndarray:
        return np.hstack([value.reshape(len(points), -1) for value in target.constrain(points).values()])

    with np.errstate(all="ignore"):
        steps = _STEP * mode.basis.T
        # Unequal amounts, so that the moves of two coordinates cannot cancel in an entry that depends on both.
        move_of_unknowns = mode.unknown * np.cos(np.arange(x.size))
        ahead, behind, (with_unknowns_moved,) = np.split(
            natural(x + np.vstack([steps, -steps, move_of_unknowns])), [len(steps), -1]
        )
        root = (ahead - behind).T / (2 * _STEP)
    depends_on_unknown = with_unknowns_moved != estimates
    root[depends_on_unknown] = np.nan
    return root @ root.T
