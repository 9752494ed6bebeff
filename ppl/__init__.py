"""Statistical models, from a frame to tests, tables and plots. Importing it turns on JAX's 64-bit mode.

Write a model with `regression`, or as a function under `@model` with `assume`, `observe` and `sum_out`.
Fit it with `sample`, `maximum_likelihood` or `maximum_a_posteriori`.
Report it with `summary`, `predict`, `contrasts`, `marginal_effects`, `compare`, `table` and `plot_effects`.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

import jax as _jax
from numpyro import handlers as _handlers  # noqa: F401  (ArviZ 1.x leaves NumPyro half imported, until it is asked)

from ppl import distributions, ocl, testing
from ppl.ad import ADType, AutoFiniteDiff, AutoForward, AutoReverse, ad_gradient
from ppl.contexts.adtype_check import ADTypeCheck
from ppl.contexts.base import Context
from ppl.contexts.callback import CallbackContext
from ppl.contexts.debug import DebugContext
from ppl.contexts.default import DefaultContext
from ppl.contexts.site import Site
from ppl.density.at_point import log_joint, log_likelihood, log_prior
from ppl.errors import (
    BackendError,
    CheckpointError,
    ConvergenceWarning,
    DataError,
    IncorrectADError,
    ModelError,
    OptionError,
    PPLError,
)
from ppl.formulas.regression import regression
from ppl.inference.check import check_model
from ppl.inference.log_density import LogDensity
from ppl.inference.modes.estimate import maximum_a_posteriori, maximum_likelihood
from ppl.inference.modes.laplace import laplace
from ppl.inference.modes.result import ModeResult
from ppl.inference.prediction.routines import (
    expected_outcomes,
    pointwise_log_likelihood,
    posterior_predictive,
    prior_predictive,
)
from ppl.inference.sampling.sample import sample
from ppl.inference.variational.advi import advi
from ppl.inference.variational.pathfinder import pathfinder
from ppl.modelling.model import Model, model
from ppl.modelling.statements import assume, deterministic, factor, impute, observe, sum_out
from ppl.version import __version__ as __version__

if _TYPE_CHECKING:
    from ppl.reports import (
        anova,
        compare,
        contrasts,
        hypothesis,
        marginal_effects,
        marginal_means,
        plot_effects,
        plot_residuals,
        predict,
        summary,
        table,
    )

_jax.config.update("jax_enable_x64", True)

__all__ = [
    "ADType", "ADTypeCheck", "AutoFiniteDiff", "AutoForward", "AutoReverse", "BackendError", "CallbackContext",
    "CheckpointError", "Context", "ConvergenceWarning", "DataError", "DebugContext", "DefaultContext",
    "IncorrectADError", "LogDensity", "ModeResult", "Model", "ModelError", "OptionError", "PPLError", "Site",
    "ad_gradient", "advi", "anova", "assume", "check_model", "compare", "contrasts", "deterministic", "distributions",
    "expected_outcomes", "factor", "hypothesis", "impute", "laplace", "log_joint", "log_likelihood", "log_prior",
    "marginal_effects", "marginal_means", "maximum_a_posteriori", "maximum_likelihood", "model", "observe", "ocl",
    "pathfinder", "plot_effects", "plot_residuals", "pointwise_log_likelihood", "posterior_predictive", "predict",
    "prior_predictive", "regression", "sample", "sum_out", "summary", "table", "testing",
]  # fmt: skip


def __getattr__(name: str) -> object:
    """The reports are imported on first use, since what they need would add a tenth to `import ppl`."""
    if name not in __all__:
        raise AttributeError(f"module 'ppl' has no attribute {name!r}")
    return getattr(_import_module("ppl.reports"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
