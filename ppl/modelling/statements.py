"""The statements that a model is written in."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from sys import _getframe
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.typing import ArrayLike
from numpyro.distributions import Distribution

from ppl.contexts.base import active
from ppl.contexts.site import Site
from ppl.contexts.values import Rewriter
from ppl.data.categories import NEW_LEVELS_ADVICE
from ppl.data.snapshot import as_array
from ppl.data.table import Table
from ppl.distributions.corrected.base import with_corrections
from ppl.errors import DataError, ModelError
from ppl.messages.source import Source
from ppl.modelling import missing
from ppl.modelling.evaluation import Evaluation
from ppl.modelling.joint import JointPrior
from ppl.modelling.summation import Summation
from ppl.modelling.units import Per

Dims = str | Sequence[str] | Mapping[str, Any] | None


def assume(name: str, dist: Distribution, *, shape: int | Sequence[int] = (), dims: Dims = None) -> Any:
    """Declare a continuous parameter, and return its value.

    Args:
        name: The parameter's name in results.
        dist: Its prior, which also gives its range.
        shape: The number of independent copies.
        dims: A name for each axis, or a dict from each name to its labels. Labels give the shape too.
    """
    return _run(_parameter(name, _caller(name, dist), dist, shape, dims))


def assume_jointly(
    parameters: Sequence[tuple[str, Distribution, Dims]], prior_of: Callable[[list[bool]], JointPrior | None]
) -> list[Any]:
    """Several `assume`s under one prior, which `prior_of` gives for those that are neither fixed nor conditioned.

    If it gives None, each has its own distribution.
    """
    stated = [_parameter(name, _caller(name), dist, (), dims) for name, dist, dims in parameters]
    evaluations, sites = zip(*map(_rewritten, stated), strict=True)
    if not (joint := prior_of([site.kind == "assume" for site in sites])):
        return list(map(evaluations[0].process, sites))
    return evaluations[0].process_jointly(sites, joint)


def assume_unseen(name: str, dist: Distribution, levels: np.ndarray, new_group_in: str) -> jax.Array:
    """A parameter for levels that the fitted data lack, which prediction draws, as it does missing entries."""
    mark = missing.fingerprint(levels, np.zeros(levels.shape, bool))
    evaluation, site = _rewritten(Site(name, "assume", _caller(name, dist), dist, imputed_from=mark))
    if new_group_in and evaluation.is_prediction and not evaluation.samples_new_levels:
        raise DataError(f"The new data have a series in {new_group_in} that the fit lacks.{NEW_LEVELS_ADVICE}")
    return evaluation.process(site)


def _parameter(name: str, source: Source, dist: Distribution, shape: int | Sequence[int], dims: Dims) -> Site:
    dist, axes = with_corrections(dist), axes_of(dims)
    batch = tuple(map(int, np.ravel(shape)))
    if not batch and axes and all(labels is not None for _, labels in axes):
        batch = tuple(len(labels) for _, labels in axes[: len(axes) - len(dist.event_shape)])
    if batch and batch != dist.batch_shape:
        try:
            dist = dist.expand(batch)
        except ValueError:
            raise ModelError(
                f"Site {name!r} asks for shape {batch}, but its distribution has shape {dist.batch_shape} ({source})."
            ) from None
    return Site(name, "assume", source, dist, dims=axes)


def observe(name: str, dist: Distribution, value: Any, *, weights: Any = None, dims: Dims = None) -> Any:
    """Declare data with their likelihood, and return them. In prediction, return a fresh draw.

    Args:
        name: The outcome's name in results.
        dist: Its distribution, which must broadcast to the shape of the data.
        value: The data. Prediction can do with None.
        weights: How many times each row's log density counts.
        dims: A name for each axis, or a dict from each name to its labels.
    """
    dist = with_corrections(dist)
    y, weights = (None if array is None else as_array(array) for array in (value, weights))
    return _run_on(value, Site(name, "observe", _caller(name, dist), dist, y, axes_of(dims), weights=weights))


def impute(name: str, dist: Distribution, value: object) -> jax.Array:
    """Return data with their NaNs filled in.

    In prediction the missing entries take the fit's draws if the data are the fit's, and are drawn afresh if not.

    Args:
        name: The parameter that holds the missing entries. The others are observed as `name + "_observed"`.
        dist: The distribution of all the entries, which must be continuous.
        value: The data, with NaN where they are missing.
    """
    source = _caller(name, dist)
    dist = with_corrections(dist)
    data = np.full(dist.batch_shape, np.nan) if value is None else as_array(value)
    with Site(name, "assume", source)._blamed():
        absent = missing.missing_entries(dist, data)
    if not absent.any():
        _run(Site(f"{name}_observed", "observe", source, dist, data))
        return jnp.asarray(data, float)
    prior, axes = missing.prior_of(dist, absent), ((f"{name}_missing", tuple(missing.labels_of(data, absent))),)
    entries = _run(Site(name, "assume", source, prior, dims=axes, imputed_from=missing.fingerprint(data, absent)))
    if not absent.all():
        _run(Site(f"{name}_observed", "observe", source, dist.mask(np.asarray(~absent)), data))
    return jnp.asarray(np.where(absent, 0.0, data).ravel()).at[np.flatnonzero(absent)].set(entries).reshape(data.shape)


def deterministic(name: str, value: object, *, dims: Dims = None) -> Any:
    """Keep a derived quantity with the draws, and return it.

    Args:
        name: Its name in results.
        value: Any function of the parameters and the data.
        dims: A name for each axis, or a dict from each name to its labels.
    """
    return _run_on(value, Site(name, "deterministic", _caller(name), value=as_array(value), dims=axes_of(dims)))


def factor(name: str, log_weight: ArrayLike) -> None:
    """Add a term to the log likelihood. Unlike `observe`, it takes no part in prediction.

    Args:
        name: The term's name in errors and in `DebugContext`.
        log_weight: A number, or an array whose sum is added.
    """
    _run(Site(name, "factor", _caller(name), value=as_array(log_weight)))


def sum_out(name: str, dist: Distribution, body: Callable[[jax.Array], object], *, per: Per = None) -> None:
    """Declare a discrete variable, and sum it out of the likelihood. A fit has its draws, given the data.

    Args:
        name: The variable's name.
        dist: Its prior, which has finitely many values, and is the same for all or has an entry for each row or
            group. With `MarkovChain`, the rows' variables form a chain.
        body: A function of one value, which makes the `observe`, `factor` and `sum_out` statements that depend on
            it. It is vectorised over the values, so it must compute with `jax.numpy`.
        per: None for one variable in all, "row" for one in each row, or each row's group, as labels or codes.
    """
    evaluation, site = _rewritten(Site(name, "summed", _caller(name, dist), with_corrections(dist)))
    with site._blamed():
        summation = Summation(site, body, per)
    evaluation.sum_out(summation)


def _caller(name: object, *distributions: object) -> Source:
    frame = _getframe(2)
    source = Source(frame.f_code.co_filename, frame.f_lineno)
    if not isinstance(name, str) or not name:
        raise ModelError(f"A site's first argument is its name, as text, but got {name!r} ({source}).")
    for given in distributions:
        if not isinstance(given, Distribution):
            raise ModelError(
                f"Site {name!r} needs a distribution, such as dist.Normal(0, 1), not {given!r} ({source})."
            )
    return source


def axes_of(dims: Dims) -> tuple[tuple[str, Any], ...]:
    if isinstance(dims, Mapping):
        for name, labels in dims.items():
            if isinstance(labels, pd.Categorical) and list(labels) != list(labels.categories):
                raise ModelError(f"The labels of {name!r} are not in the order of their codes. Use .cat.categories.")
        return tuple((name, None if labels is None else _labels(labels)) for name, labels in dims.items())
    return tuple((name, None) for name in ([dims] if isinstance(dims, str) else dims or ()))


def _labels(labels: Any) -> tuple[Hashable, ...]:
    """Through pandas, which keeps dates, intervals and the tuples of a MultiIndex as they are."""
    labels = labels.to_pandas() if isinstance(labels, Table) else labels
    own = np.asarray(labels) if isinstance(labels, jax.Array) else list(labels)
    return tuple(own if {*map(type, own)} in ({str}, {int}) else pd.Index(own).tolist())


def _run_on(given: object, site: Site) -> Any:
    """A site holds an array, but the model gets its table back."""
    value = _run(site)
    return given if value is site.value and isinstance(given, Table) else value


def _run(site: Site) -> Any:
    evaluation, site = _rewritten(site)
    return evaluation.process(site)


def _rewritten(site: Site) -> tuple[Evaluation, Site]:
    for context in reversed(active()):
        if isinstance(context, Evaluation):
            return context, site
        if isinstance(context, Rewriter):
            site = context.rewrite(site)
    raise ModelError(f"Site {site.name!r} ran outside a model ({site.source}). Decorate its function with @ppl.model.")
