"""Several fits' estimates side by side."""

from collections.abc import Hashable

import pandas as pd

from ppl.errors import OptionError
from ppl.inference.fitted import Fitted
from ppl.inference.modes.wording import QUADRATURE
from ppl.messages.tables import TidyFrame, to_its_error
from ppl.reports.comparison import Fits, each_fitted
from ppl.reports.overview import summary


def table(
    fits: Fits, *, level: float = 0.95, uncertainty: str = "interval", exponentiate: bool = False
) -> pd.DataFrame:
    """Several fits side by side, as for a paper: a column for each fit, and a row for each parameter.

    Args:
        fits: pairs by name, as in {"small": (model, fit), "large": (other_model, other_fit)}.
        level: the probability of the intervals.
        uncertainty: "interval" puts that in square brackets after each estimate, and "stderr" in round ones.
        exponentiate: True turns the coefficients into ratios, such as odds ratios. It is refused where a formula has a
            probit, identity or inverse link in place of its family's own.

    Returns:
        A frame of text. Print it, or call `to_html` or `to_latex`.
    """
    if uncertainty not in ("interval", "stderr"):
        raise OptionError(f"uncertainty must be 'interval' or 'stderr', but is {uncertainty!r}.")
    sections: list[dict[Hashable, dict[str, str]]] = [{}, {}, {}, {}]
    for (name, fitted), pair in zip(each_fitted(fits).items(), fits.values(), strict=True):
        found = summary(*pair, level=level, exponentiate=exponentiate)
        for section, frame in zip(sections, (found.coefficients, found.scales), strict=False):
            section[name] = {str(label): _cell(row, uncertainty) for label, row in frame.iterrows()}
        sections[2][name] = {f"edf_{label}": f"{edf:.2f}" for label, edf in found.smooths["edf"].items()}
        brackets = f"{100 * level:.6g}% interval" if uncertainty == "interval" else "stderr" if fitted.mode else "sd"
        sections[3][name] = _facts(fitted, bool(found.notes)) | {"in brackets": brackets}
    frames = [
        pd.DataFrame(section, list(dict.fromkeys(label for own in section.values() for label in own)), dtype=object)
        for section in sections
    ]
    frames[3] = frames[3].reindex(sorted(frames[3].index, key=lambda label: label == "in brackets"))
    whole = pd.concat(frames)
    return TidyFrame(whole.where(whole.notna(), ""))


def _cell(row: pd.Series, uncertainty: str) -> str:
    estimate, stderr, lower, upper = (
        to_its_error(row[name], row["stderr"], 2) for name in ("estimate", "stderr", "lower", "upper")
    )
    if pd.isna(row["stderr"]):
        return estimate
    return f"{estimate} [{lower}, {upper}]" if uncertainty == "interval" else f"{estimate} ({stderr})"


def _facts(fitted: Fitted, has_notes: bool) -> dict[str, str]:
    facts = {name: f"{count:,.10g}" for name, count in fitted.outline["counts"].items()}
    if not (mode := fitted.mode):
        return facts | {"method": ("NUTS" if fitted.is_of_chains else "approximation") + ", with trouble" * has_notes}
    method = mode._method + ", by quadrature" * (QUADRATURE in mode.notes)
    facts |= {"method": method + ", not converged" * (not mode.converged)}
    facts |= {"clusters": f"{mode.clusters:,}"} if mode.clusters else {}
    return facts | {"log likelihood": f"{mode.log_likelihood:.2f}", "AIC": f"{mode.aic:.2f}"}
