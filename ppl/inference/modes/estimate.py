"""MAP and MLE."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ppl.ad import ADType, AutoReverse
from ppl.density.target import Target
from ppl.errors import ModelError
from ppl.inference import results
from ppl.inference.modes.result import ModeResult, as_values, flattened
from ppl.inference.modes.search import Mode, find_mode
from ppl.inference.tables import describe_tables
from ppl.messages.source import warn
from ppl.modelling.model import Model
from ppl.ocl.selection import Backend
from ppl.tracing.recording import running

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
) -> ModeResult:
    """The mode of prior times likelihood, on the natural scale: no Jacobian.

    `optimizer` is any optax optimiser; the default, L-BFGS with a line search, needs no tuning.
    """
    target = Target(model, adtype=adtype, backend=backend, jacobian=False)
    return _result("Maximum a posteriori", target, find_mode(target, optimizer, as_values(init), seed, max_iterations))


def maximum_likelihood(
    model: Model,
    *,
    adtype: ADType = AutoReverse(),
    backend: Backend = "auto",
    optimizer: Any = None,
    init: Mapping[str, Any] | ModeResult | None = None,
    seed: int | None = None,
    max_iterations: int = 10_000,
) -> ModeResult:
    """The mode of the likelihood. Priors count only through their supports."""
    target = Target(model, adtype=adtype, backend=backend, jacobian=False).likelihood_only()
    target.require_parameters()
    if not target.layout.of_kind("observe", "factor"):
        raise ModelError("The model has no likelihood to maximise. Add ppl.observe, or use maximum_a_posteriori.")
    return _result("Maximum likelihood", target, find_mode(target, optimizer, as_values(init), seed, max_iterations))


def _result(title: str, target: Target, mode: Mode) -> ModeResult:
    layout, x = target.layout, mode.point.x
    params = target.constrain(x)
    variables = layout.of_kind("assume")
    labels = [label for variable in variables for label in variable.labels()]
    cov = _covariance(target, mode, flattened(params))
    stderr = np.split(np.sqrt(np.diag(cov)), np.cumsum([variable.size for variable in variables])[:-1])
    target.show(x)
    log_likelihood = _log_likelihood(target, x) if target.prior else mode.point.value
    free = target.dimension - mode.redundant
    for problem in mode.problems:
        warn(problem)
    as_draw = {name: value[None, None] for name, value in params.items()}
    return ModeResult(
        params={name: value[()] for name, value in params.items()},
        stderr={v.name: entries.reshape(v.shape)[()] for v, entries in zip(variables, stderr, strict=True)},
        cov=pd.DataFrame(cov, labels, labels, copy=False),
        log_density=mode.point.value,
        log_likelihood=log_likelihood,
        aic=2 * free - 2 * log_likelihood,
        bic=float(free * np.log(layout.observations or np.nan) - 2 * log_likelihood),
        converged=bool(mode.converged),
        problems=tuple(mode.problems),
        adtype=target.adtype,
        backend=target.backend,
        device=target.device,
        design=target.design,
        _title=title,
        _labels=labels,
        _bounds=layout.bounds,
        _posterior=results.dataset(as_draw, layout.variables, {"tables": describe_tables(target)}),
    )


def _log_likelihood(target: Target, x: np.ndarray) -> float:
    """The mode's density less its prior would lose digits to a sharp prior, so evaluate it afresh."""
    if target.adtype.compile:
        return float(target.likelihood_only().value(x))
    with running(target.on_cpu):
        return float(target.evaluation(x).log_likelihood)


def _covariance(target: Target, mode: Mode, estimates: np.ndarray) -> np.ndarray:
    """On the natural scale, by the delta method. NaN where an entry depends on a coordinate in `mode.unknown`."""
    x, size = mode.point.x, len(estimates)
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
