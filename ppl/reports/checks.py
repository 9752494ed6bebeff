"""What several reports refuse."""

from collections.abc import Iterable

from ppl.errors import ModelError, OptionError
from ppl.formulas.regression import RegressionModel
from ppl.inference.fitted import Fitted


def require_scale(scale: object) -> None:
    if scale not in ("link", "response"):
        raise OptionError(f"scale must be 'link' or 'response', but is {scale!r}.")


def require_log_ratios(model: RegressionModel) -> None:
    """For `exponentiate`. A family's own identity link passes, since its outcome may be a logarithm."""
    if (link := model.function.outcome.glm.formula.link) and link.name not in ("log", "cloglog"):
        raise OptionError(f"Under the {link.name} link a difference is not the log of a ratio. Leave out exponentiate.")


def require_covariance(fitted: Fitted, sites: Iterable[str]) -> None:
    if (mode := fitted.mode) and not mode._normal and {*mode.marginalized} & {*sites}:
        raise ModelError("This mode was saved by a release that kept no covariance of the effects. Fit it again.")
