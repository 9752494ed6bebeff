"""Log densities at constrained values given by name, with no Jacobian."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from ppl.ad.gradient import watched
from ppl.ad.probe import is_staging
from ppl.data.snapshot import is_traced
from ppl.distributions.validity import minus_infinity_unless
from ppl.evaluation import FromValues, require_known
from ppl.models import Model, require_model
from ppl.tracing import running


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
    evaluation = FromValues({name: watched(value, recorded=False) for name, value in params.items()})
    evaluation.watched = not (is_staging() or is_traced(*jax.tree.leaves(dict(params))))
    with running():
        evaluation.run(model)
    require_known(params, evaluation.sites)
    return minus_infinity_unless(True, jnp.asarray(getattr(evaluation, total), float))
