"""Log densities at constrained values given by name, with no Jacobian."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import pandas as pd

from ppl.ad.gradient import watched
from ppl.ad.probe import is_staging
from ppl.data.array import is_traced
from ppl.distributions.validity import minus_infinity_unless
from ppl.errors import ModelError, OptionError
from ppl.modelling.checks import checked_run
from ppl.modelling.evaluation import FromValues, PriorFromValues, require_known
from ppl.modelling.model import Model, require_model
from ppl.modelling.variables import Variable, by_labels
from ppl.tracing.freshness import state_of
from ppl.tracing.recording import running


def log_joint(model: Model, params: Mapping[str, Any]) -> jax.Array:
    """The log prior plus the log likelihood.

    Args:
        model: The model, with its data.
        params: Each parameter's value on its own scale, by name. No Jacobian is added.
    """
    return _read(model, params, "log_joint")


def log_prior(model: Model, params: Mapping[str, Any]) -> jax.Array:
    """The log density of the `assume` sites.

    Args:
        model: The model, with its data.
        params: Each parameter's value on its own scale, by name. No Jacobian is added.
    """
    return _read(model, params, "log_prior")


def log_likelihood(model: Model, params: Mapping[str, Any]) -> jax.Array:
    """The log density of the `observe`, `sum_out` and `factor` sites, and of the conditioned ones.

    Args:
        model: The model, with its data.
        params: Each parameter's value on its own scale, by name. No Jacobian is added.
    """
    return _read(model, params, "log_likelihood")


def _read(model: Model, params: Mapping[str, Any], total: str) -> jax.Array:
    require_model(model)
    if not isinstance(params, Mapping):
        raise OptionError(
            f"params must be a dict of values by site, such as a mode's `.params`, but is {type(params).__name__}. "
            "For each draw of a fit, use ppl.pointwise_log_likelihood."
        )
    kind = PriorFromValues if total == "log_prior" else FromValues
    if any(isinstance(value, pd.Series) for value in params.values()):  # a GLM's beta gets its labels in a run
        params = by_labels(params, _checked_variables(model, kind, params))
    evaluation = kind({name: watched(value, recorded=False) for name, value in params.items()})
    evaluation.watched = not (is_staging() or is_traced(*jax.tree.leaves(dict(params))))
    with running():
        evaluation.run(model)
    require_known(params, evaluation.sites)
    for name in (name for name in params if evaluation.sites[name].kind == "summed"):
        raise ModelError(f"{name!r} is summed out. Leave it out of params, or give it a value with .fix or .condition.")
    _checked_variables(model, kind, params)
    return minus_infinity_unless(True, jnp.asarray(getattr(evaluation, total), float))


def _checked_variables(model: Model, kind: type[FromValues], params: Mapping[str, Any]) -> dict[str, Variable]:
    state, variables = model._cache.get(kind, (None, None))
    if state != state_of(model.function):
        variables = checked_run(model, partial(kind, params), 0, lambda _, variables: variables)
        model._cache[kind] = state_of(model.function), variables
    return variables
