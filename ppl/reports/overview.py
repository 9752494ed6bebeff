"""`ppl.summary`."""

from ppl.formulas.regression import RegressionModel
from ppl.inference.arviz_versions import Fit
from ppl.inference.fitted import summary_of
from ppl.inference.modes.result import ModeResult
from ppl.inference.summary.sections import Summary
from ppl.modelling.model import Model
from ppl.reports.checks import require_log_ratios


def summary(model: Model, fit: "Fit | ModeResult", *, exponentiate: bool = False, level: float = 0.95) -> Summary:
    """What was fitted, any trouble, and the parameters in sections, with their intervals and a mode's tests.

    Args:
        model: any model.
        fit: its mode, or its draws.
        exponentiate: True turns the coefficients into ratios, such as odds ratios. It is refused where a formula has a
            probit, identity or inverse link in place of its family's own.
        level: the probability of the intervals.

    Returns:
        A summary to print. It has the frames `coefficients`, `scales` and `smooths`.
    """
    # A curve's parameter may be a logarithm under any link.
    if exponentiate and isinstance(model, RegressionModel) and not model.function.curve:
        require_log_ratios(model)
    return summary_of(model, fit, level, exponentiate=exponentiate)
