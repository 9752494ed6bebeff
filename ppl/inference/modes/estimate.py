"""MAP and MLE."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress

import jax
import numpy as np
import pandas as pd
from jax.typing import ArrayLike

from ppl.ad import ADType, AutoReverse
from ppl.cluster.target import target_for
from ppl.contexts.base import active
from ppl.density.concavity import concavity, unintegrated_effects
from ppl.density.scalings import scalings
from ppl.density.target import Target
from ppl.errors import ModelError
from ppl.inference import results
from ppl.inference.marginal.adequacy import is_conventional
from ppl.inference.marginal.conditional import no_peak
from ppl.inference.marginal.sites import integrating, structure_of
from ppl.inference.modes import wording
from ppl.inference.modes.delta import estimates_at
from ppl.inference.modes.direct_estimates import direct_estimates, unless_separated
from ppl.inference.modes.normal import normal_of
from ppl.inference.modes.options import Options, Starts, checked_options
from ppl.inference.modes.own_starts import direct_searches, remarks
from ppl.inference.modes.result import Estimates, ModeResult
from ppl.inference.modes.sandwich import Clusters
from ppl.inference.modes.starts import find_mode
from ppl.inference.optimisation.blas import single_threaded_blas
from ppl.inference.summary.outline import outcomes_of, outline_of
from ppl.inference.summary.uncertainty import JointNormal
from ppl.messages.progress import shown
from ppl.messages.source import warn
from ppl.modelling.evaluation import FromValues
from ppl.modelling.model import Model
from ppl.modelling.variables import IMPUTED_FROM
from ppl.ocl.device import devices
from ppl.ocl.selection import Backend
from ppl.tracing.recording import running

_LARGE = 5e5  # rows times coefficients
_MANY_COEFFICIENTS = 0.01  # for each row; maximum likelihood leaves that share out of a variance


def maximum_a_posteriori(
    model: Model,
    *,
    adtype: ADType = AutoReverse(),
    backend: Backend = "auto",
    optimizer: object = None,
    init: Mapping[str, ArrayLike] | ModeResult | None = None,
    seed: int | None = None,
    max_iterations: int = 10_000,
    marginalize: str | Sequence[str] | None = None,
    starts: Starts = "auto",
    progress: bool = True,
) -> ModeResult:
    """The mode of prior times likelihood, on the parameters' natural scale, with standard errors from its curvature.

    No Jacobian is included. A search that fails, or a mode without standard errors, gives a `ConvergenceWarning`.

    Args:
        model: The model with its data.
        adtype: How gradients are taken.
        backend: Where a GLM's likelihood runs: "auto", "jax", "opencl", or a device or list of them from `ppl.ocl`.
        optimizer: An optax optimiser, in place of the default search, which needs no tuning.
        init: Where the search starts: some or all values by name, a `ModeResult`, or a fit's last draw.
        seed: For the random starts. Without one the result is always the same.
        max_iterations: The most steps from each start.
        marginalize: Sites, such as group effects, to integrate out under their priors. The default is a formula's
            effects and any imputed entries; `[]` integrates out none.
        starts: How many places to search from. "auto" is one if the problem is concave or `init` is given.
        progress: Whether to show a run that takes over two seconds, in a terminal or a notebook.
    """
    target = target_for(model, adtype=adtype, backend=backend, jacobian=False)
    target = integrating(target, marginalize)
    options = checked_options(target, optimizer, init, seed, max_iterations, starts)
    return _fitted("Maximum a posteriori", target, options, progress)


def maximum_likelihood(
    model: Model,
    *,
    adtype: ADType = AutoReverse(),
    backend: Backend = "auto",
    optimizer: object = None,
    init: Mapping[str, ArrayLike] | ModeResult | None = None,
    seed: int | None = None,
    max_iterations: int = 10_000,
    marginalize: str | Sequence[str] | None = None,
    starts: Starts = "auto",
    reml: bool | str | Sequence[str] = False,
    cluster: str | ArrayLike | None = None,
    progress: bool = True,
) -> ModeResult:
    """The maximum likelihood fit, with standard errors from the observed information.

    Priors count only through their supports, except those of the sites that are integrated out, as lme4 does with group
    effects. A search that fails, or a mode without standard errors, gives a `ConvergenceWarning`.

    Args:
        model: The model with its data.
        adtype: How gradients are taken.
        backend: Where a GLM's likelihood runs: "auto", "jax", "opencl", or a device or list of them from `ppl.ocl`.
        optimizer: An optax optimiser, in place of the default search, which needs no tuning.
        init: Where the search starts: some or all values by name, a `ModeResult`, or a fit's last draw.
        seed: For the random starts. Without one the result is always the same.
        max_iterations: The most steps from each start.
        marginalize: Sites, such as group effects, to integrate out under their priors. The default is a formula's
            effects and any imputed entries; `[]` integrates out none.
        starts: How many places to search from. "auto" is one if the problem is concave or `init` is given.
        reml: True integrates a formula's coefficients out too, under flat priors, and still reports them. For a model
            written by hand, the names of their sites.
        cluster: For sandwich errors: a column's name, an array with a label for each row, or "row".
        progress: Whether to show a run that takes over two seconds, in a terminal or a notebook.
    """
    target = target_for(model, adtype=adtype, backend=backend, jacobian=False, defers=True).likelihood_only()
    target.require_parameters()
    target = integrating(target, marginalize, reml)
    if not target.layout.of_kind("observe", "factor"):
        raise ModelError("The model has no likelihood to maximise. Add ppl.observe, or use maximum_a_posteriori.")
    options = checked_options(target, optimizer, init, seed, max_iterations, starts)
    title = "Restricted maximum likelihood (REML)" if target.flat else "Maximum likelihood"
    return _fitted(title, target, options, progress, None if cluster is None else Clusters(target, cluster))


def by_quadrature(model: Model, mode: ModeResult) -> ModeResult:
    """The mode fitted again, unless Laplace's method is exact for it, so that it can be compared with such a one."""
    if not mode.marginalized or wording.QUADRATURE in mode.notes:
        return mode
    target = target_for(model, adtype=mode.adtype, backend="jax", jacobian=False)
    target = integrating(target if mode._method == "MAP" else target.likelihood_only(), mode.marginalized, mode.reml)
    if (structure := structure_of(target, is_differentiated=False)) and structure.is_gaussian:
        return mode
    options = checked_options(target, None, None if mode.singular or mode.problems else mode, None, 10_000, "auto")
    again = _fitted(mode._title, target, options._replace(exact=True), progress=True)
    return replace(again, clusters=mode.clusters) if wording.QUADRATURE in again.notes else mode


def _fitted(
    title: str, target: Target, options: Options, progress: bool, clusters: Clusters | None = None
) -> ModeResult:
    with np.errstate(all="ignore"), single_threaded_blas(), shown(title, progress):
        result = _result(title, target, clusters, *_estimates(target, options))
    for problem in result.problems:
        warn(problem)
    return result


def _estimates(target: Target, options: Options) -> tuple[Estimates, bool]:
    """And whether they were found with no kernel."""
    is_direct, searched = not (target.prior or options.optimizer), None
    if is_direct and not target.integrated and _starts_on_gpu(target):
        # There a whole search takes less than one Newton step on the host, which is left for the hard cases.
        with suppress(ModelError):
            if not (searched := _searched(target, options)).problems:
                return searched, False
    direct = next(iter(direct_searches(target, options)), None) if is_direct or target.integrated else None
    in_jax = bool(direct and not direct.structure.in_kernel)
    # The integral over a coefficient that runs to infinity would look finite.
    if target.flat and (not direct or direct.may_be_separated):
        plain = _searched(unrestricted := target.unrestricted(), options)
        is_flat = target.layout.holds(target.flat)[~target.layout.holds(unrestricted.integrated)]
        if np.isnan(plain.spread[is_flat]).any():
            raise no_peak(target)
    if direct and is_direct and (options.exact or not is_conventional(target)):
        with suppress(ModelError):  # the direct search can better say why
            if wording.QUADRATURE in (searched := _searched(target, options)).notes:
                return searched, False
    if direct and is_direct and (estimates := direct_estimates(direct)):
        return unless_separated(direct, estimates), in_jax
    if direct and is_direct:
        direct.require_maximum()
    searched = searched or _searched(target, options)
    searched = unless_separated(direct, searched) if direct and not target.prior else searched
    return searched, in_jax and bool(target.integrated)


def _starts_on_gpu(target: Target) -> bool:
    """A formula is not traced just to find that there is none."""
    layout, backend = target.layout, target.asked_backend
    if backend == "jax" or (backend == "auto" and target.dimension * sum(layout.counts.values()) < _LARGE):
        return False
    may_have = not layout.is_deferred or any(device.is_gpu for device in devices())
    return may_have and any(device.is_gpu for device in layout.scope.devices)


def _searched(target: Target, options: Options) -> Estimates:
    mode = find_mode(target, options)
    estimates = estimates_at(target, mode)
    estimates.problems.extend(_misleading(target, mode.marginal.whole(mode.point.x) if mode.marginal else mode.point.x))
    return estimates


def _result(title: str, target: Target, clusters: Clusters | None, found: Estimates, in_jax: bool) -> ModeResult:
    layout, marginalized = target.layout, target.marginalized
    outline = outline_of(target, marginalized, _scales(target) if marginalized else ())
    normal, params, labels = normal_of(target, found, clusters, outline), layout.by_site(found.values), layout.labels()
    is_shown, stderr = ~layout.holds(marginalized), np.empty(len(labels))
    if found.effects:
        stderr[layout.holds(target.integrated)] = found.effects.deviations()
    cov = (spread := normal["spread"][is_shown]) @ spread.T
    stderr[is_shown], shown_labels = np.sqrt(cov.diagonal()), pd.Index(list(compress(labels, is_shown)))
    free = (~layout.is_in(marginalized)).sum() - found.redundant
    if any(context.watches_sites for context in active()):
        with running(target.on_cpu):
            target.run(FromValues(params), found.values, watched=True)
    singular = {name: own.ravel() for name, own in layout.by_site(found.is_singular).items() if own.any()}
    on_boundary = [
        label
        for name, own in singular.items()
        for label in ([name] if own.all() else compress(layout.variables[name].labels(), own))
    ]
    outline["lines"] += [] if clusters else _about_tests(target, normal)
    return ModeResult(
        params={name: value[()] for name, value in params.items()},
        stderr={name: value[()] for name, value in layout.by_site(stderr).items()},
        cov=pd.DataFrame(cov, shown_labels, shown_labels, copy=False),
        log_density=float(found.log_density),
        log_likelihood=float(found.log_likelihood),
        aic=float(2 * free - 2 * found.log_likelihood),
        bic=float(free * np.log(sum(layout.counts.values()) or np.nan) - 2 * found.log_likelihood),
        converged=bool(found.converged),
        problems=(*target.model._unestimable, *found.problems, *remarks(target).problems, *_imputed_jointly(target)),
        adtype=target.adtype,
        backend="jax" if in_jax else target.backend,
        device=jax.devices()[0].device_kind if in_jax else target.device,
        design=target.design,
        marginalized=marginalized,
        notes=(*found.notes, *remarks(target).notes, *[wording.singular(on_boundary)] * bool(singular)),
        reml=target.flat,
        singular=tuple(singular),
        clusters=clusters.count if clusters else 0,
        _normal=normal,
        _outline=outline,
        _outcomes=outcomes_of(target),
        _title=title,
        _labels=labels,
        _bounds=layout.bounds,
        _posterior=results.at_mode(target, params),
    )


def _about_tests(target: Target, normal: JointNormal) -> list[str]:
    """Where those of a normal outcome are not the ones that lm and lmer give."""
    if target.prior or not target.layout.is_gaussian:
        return []
    if not normal["changes"].size:
        return [wording.LARGE_SAMPLE]
    are_many = len(normal["entries"]) > _MANY_COEFFICIENTS * sum(target.layout.counts.values())
    return [wording.NOT_REML] * (are_many and not target.flat)


def _scales(target: Target) -> list[str]:
    """The sites that decide the covariance of the effects."""
    if structure := structure_of(target):
        return [name for name, own in structure.places.items() if own.start in structure.variance_entries]
    return list(concavity(target).scales)


def _misleading(target: Target, x: np.ndarray) -> list[str]:
    if not (effects := unintegrated_effects(target)):
        return []
    if not scalings(target):  # a prior's scale may be the likelihood's own, as in a conjugate regression
        is_unused = np.array(target.likelihood_only().value_and_gradient(x + 0.01 * np.cos(np.arange(x.size)))[1] == 0)
        for name in effects:
            is_unused[target.layout.places[name][0]] = False
        if not is_unused.any():
            return []
    return [
        f"A joint mode of group effects and their scale misleads: the scale comes out far too small or too large, by "
        f"how the model is written. Integrate the effects out with marginalize={[*target.marginalized, *effects]}, or "
        "use ppl.sample."
    ]


def _imputed_jointly(target: Target) -> list[str]:
    imputed = [v.name for v in target.layout.of_kind("assume") if IMPUTED_FROM in v.attrs]
    if not (joint := [name for name in imputed if name not in target.integrated]):
        return []
    return [
        "A joint mode fits the missing entries too well, which biases the rest. Integrate them out with "
        f"marginalize={[*target.marginalized, *joint]}, or use ppl.sample."
    ]
