"""Log densities at constrained values given by name, with no Jacobian."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import pandas as pd

from ppl.ad.gradient import watched
from ppl.ad.probe import is_staging
from ppl.data.array import is_traced
from ppl.distributions.validity import minus_infinity_unless
from ppl.modelling.evaluation import FromValues, PriorFromValues, require_known
from ppl.modelling.model import Model, require_model
from ppl.modelling.pairing import require_rows_line_up
from ppl.modelling.variables import by_labels, variables_of
from ppl.tracing.explaining import UntraceableError
from ppl.tracing.indexing import require_in_range
from ppl.tracing.recording import running


def log_joint(model: Model, params: Mapping[str, Any]) -> jax.Array:
    """Log prior plus log likelihood."""
    return _read(model, params, "log_joint")


def log_prior(model: Model, params: Mapping[str, Any]) -> jax.Array:
    """The sum over the `assume` sites."""
    return _read(model, params, "log_prior")


def log_likelihood(model: Model, params: Mapping[str, Any]) -> jax.Array:
    """The sum over the `observe` and `factor` sites, and the conditioned ones."""
    return _read(model, params, "log_likelihood")


def _read(model: Model, params: Mapping[str, Any], total: str) -> jax.Array:
    require_model(model)
    kind = PriorFromValues if total == "log_prior" else FromValues
    if any(isinstance(value, pd.Series) for value in params.values()):  # a GLM's beta gets its labels in the run
        with running():
            params = by_labels(params, variables_of(kind(params).run(model)))
    evaluation = kind({name: watched(value, recorded=False) for name, value in params.items()})
    evaluation.watched = not (is_staging() or is_traced(*jax.tree.leaves(dict(params))))
    with running():
        evaluation.run(model)
        require_known(params, evaluation.sites)
        if kind not in model._cache:
            _check_data(model, kind, evaluation)
            model._cache[kind] = True
    return minus_infinity_unless(True, jnp.asarray(getattr(evaluation, total), float))


def _check_data(model: Model, kind: type[FromValues], evaluation: FromValues) -> None:
    """What a run on concrete values does not notice."""
    sites = list(evaluation.sites.values())
    require_rows_line_up(model, sites)
    shapes = {s.name: jax.ShapeDtypeStruct(s.value.shape, s.value.dtype) for s in sites if s.kind == "assume"}
    with suppress(UntraceableError):  # the model branches on a parameter
        require_in_range(jax.make_jaxpr(lambda values: kind(values).run(model, "jax", eager=False).log_joint)(shapes))
