"""`ppl.summary`."""

from ppl.inference.arviz_versions import Fit
from ppl.inference.fitted import summary_of
from ppl.inference.modes.result import ModeResult
from ppl.inference.summary.sections import Summary
from ppl.modelling.model import Model


def summary(model: Model, fit: "Fit | ModeResult", *, exponentiate: bool = False, level: float = 0.95) -> Summary:
    """What was fitted, any trouble, and the parameters in sections. It has the frames `coefficients` and `scales`.

    `fit` is a mode or draws, of any model. `exponentiate` turns the coefficients into ratios, such as odds ratios.
    `level` is that of the intervals.
    """
    return summary_of(model, fit, level, exponentiate=exponentiate)
