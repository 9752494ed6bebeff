"""Tables, tests and plots of a fit."""

from ppl.reports.comparison import compare
from ppl.reports.effects import marginal_effects
from ppl.reports.functions import hypothesis
from ppl.reports.means import contrasts, marginal_means
from ppl.reports.overview import summary
from ppl.reports.paper import table
from ppl.reports.plots import plot_effects
from ppl.reports.predictions import predict
from ppl.reports.residuals import plot_residuals
from ppl.reports.term_tests import anova

__all__ = [
    "anova",
    "compare",
    "contrasts",
    "hypothesis",
    "marginal_effects",
    "marginal_means",
    "plot_effects",
    "plot_residuals",
    "predict",
    "summary",
    "table",
]
