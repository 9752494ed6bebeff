"""The summary of a fit: its parameters, sorted into sections, as frames, text and HTML."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ppl.inference.convergence import rhat_and_ess
from ppl.inference.summary.smooths import effective_df
from ppl.inference.summary.uncertainty import (
    UNBOUNDED,
    AtMode,
    Columns,
    Quantities,
    Uncertainty,
    exponentiated,
    interval,
    tails,
)
from ppl.messages.tables import TidyFrame, formatted
from ppl.modelling.outline import Outline, Role

_TITLES: dict[Role, str] = {
    "coefficient": "Coefficients",
    "line": "Smooths",
    "scale": "Group scales and correlations",
    "family": "Family",
}
_MOST_SHOWN = 60  # rows of a section
_AT_EACH_END = 3  # rows of a site that is too long to show


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """Print it. `coefficients` and `scales` are frames; the second has the correlations and the family's parameters.

    `smooths` has each smooth's effective degrees of freedom.
    """

    heading: Sequence[str]
    notes: Sequence[str]
    level: float
    _rows: pd.DataFrame
    _roles: np.ndarray
    _is_of_draws: bool
    _titles: Mapping[Role, str]

    @property
    def coefficients(self) -> pd.DataFrame:
        return TidyFrame(self._rows[self._roles == "coefficient"])

    @property
    def scales(self) -> pd.DataFrame:
        rows = self._rows[np.isin(self._roles, ["scale", "family"])]
        return TidyFrame(rows.drop(columns=["df", "statistic", "p_value"], errors="ignore"))

    @property
    def smooths(self) -> pd.DataFrame:
        rows = self._rows.loc[self._roles == "line", ["estimate"]]
        return rows.rename(index=lambda label: label.removeprefix("edf_"), columns={"estimate": "edf"})

    def flat(self) -> pd.DataFrame:
        """All the rows in the order of the sites, with no tests, and the intervals' ends named by their percentages."""
        rows = self._with_percentages(self._rows.drop(columns=["df", "statistic", "p_value"], errors="ignore"))
        return TidyFrame(rows.rename(columns={"estimate": "mean", "stderr": "sd"}) if self._is_of_draws else rows)

    def _with_percentages(self, frame: pd.DataFrame) -> pd.DataFrame:
        lower, upper = (f"{100 * tail:.6g}%" for tail in tails(self.level))
        return frame.rename(columns={"lower": lower, "upper": upper})

    def _sections(self) -> dict[str, pd.DataFrame]:
        scales, roles = self.scales, self._roles[np.isin(self._roles, ["scale", "family"])]
        frames = self.coefficients, self.smooths, scales[roles == "scale"], scales[roles == "family"]
        return {
            title: _abridged(formatted(self._with_percentages(frame)))
            for title, frame in zip(self._titles.values(), frames, strict=True)
            if len(frame)
        }

    def __repr__(self) -> str:
        sections = [f"{title}\n{frame.to_string(max_rows=_MOST_SHOWN)}" for title, frame in self._sections().items()]
        return "\n\n".join(filter(None, ["\n".join(self.heading), *sections, "\n".join(self.notes)]))

    def _repr_html_(self) -> str:
        heading, notes = (f"<p>{'<br>'.join(map(html.escape, lines))}</p>" for lines in (self.heading, self.notes))
        tables = (f"<h4>{title}</h4>{one.to_html(max_rows=_MOST_SHOWN)}" for title, one in self._sections().items())
        return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{"".join(tables)}{notes}</div>'


def _abridged(texts: pd.DataFrame) -> pd.DataFrame:
    """A site with a row for each person, say, would crowd the others out of its section. So only its ends are shown."""
    parts = []
    for _, rows in texts.groupby(texts.index.str.partition("[").get_level_values(0), sort=False):
        gap = pd.DataFrame("", [f"... {len(rows) - 2 * _AT_EACH_END:,} more"], texts.columns)
        parts += [rows.head(_AT_EACH_END), gap, rows.tail(_AT_EACH_END)] if len(rows) > _MOST_SHOWN else [rows]
    shown = pd.concat(parts)
    return shown if len(shown) < len(texts) else texts


def summarised(
    fit: Uncertainty,
    labels: Mapping[str, Sequence[str]],
    outline: Outline,
    level: float,
    effects: bool,
    exponentiate: bool,
    *,
    chains: int = 0,
    deviations: np.ndarray | None = None,
) -> Summary:
    """`labels` are those of each site's entries. Draws that are in `chains` get ESS and R-hat.

    A mode's effects are shown with their `deviations`, which take the estimates as known.
    """
    whole, entries, index, kinds = _shown(fit, labels, outline, effects)
    bounds = tuple(np.c_[fit.bounds, [-1, 1]][:, entries]) if isinstance(fit, AtMode) else UNBOUNDED
    columns = (table := partial(fit.table, level=level, bounds=bounds, tests=True))(whole)

    def where(kind: Role, others: Columns) -> Columns:
        return columns | {name: np.where(np.array(kinds) == kind, own, columns[name]) for name, own in others.items()}

    if deviations is not None and effects:
        stderr = deviations[entries]
        columns = where("effect", {"stderr": stderr} | interval(columns["estimate"], stderr, np.inf, level, bounds))
    if exponentiate:
        with np.errstate(over="ignore", invalid="ignore"):
            columns = where("coefficient", exponentiated(table, whole))
    rows = pd.DataFrame(columns | _mixing(whole, chains), index)
    if edfs := {f"edf_{name}": edf for name, edf in effective_df(fit, outline).items()}:
        rows = pd.concat([rows, pd.DataFrame({"estimate": edfs})])
    roles = ["effect" if kind == "line" else kind for kind in kinds] + ["line"] * len(edfs)
    titles = dict(_TITLES)
    if exponentiate:
        titles["coefficient"] += ", exponentiated"
    if not outline.get("has_family", True):
        titles["family"] = "Bounded parameters"
    return Summary(outline["lines"], [], level, rows, np.array(roles), whole.slopes is None, titles)


def _shown(
    fit: Uncertainty, labels: Mapping[str, Sequence[str]], outline: Outline, effects: bool
) -> tuple[Quantities, np.ndarray, list[str], list[Role]]:
    """The rows; and for each its entry, or -1 for a correlation that is worked out, its label and its role."""
    parts, entries, index, roles = [fit.of(np.zeros(0, int))], [np.zeros(0, int)], list[str](), list[Role]()
    for name, own in labels.items():
        role, places = outline["roles"].get(name, "coefficient"), fit.places[name]
        if role in ("effect", "line") and not effects:
            continue
        if role in ("factor", "matrix"):
            quantities, own = _correlations(fit, name, own, is_factor=role == "factor")
            role, places = "scale", np.full(len(own), -1)
        elif role == "effect":  # with no slopes, so that nothing is factorised for them
            quantities = fit.of(places).scaled(np.zeros(len(places)), fit.values[places])
        else:
            quantities = fit.of(places)
        parts.append(quantities)
        entries.append(places)
        index += own
        roles += [role] * len(own)
    return Quantities.stacked(parts), np.concatenate(entries), index, roles


def _mixing(quantities: Quantities, chains: int) -> Columns:
    count, draws = quantities.values.shape
    if not (chains and count and draws >= 4 * chains):
        return {}
    rhat, bulk, tail = rhat_and_ess(quantities.values.reshape(count, chains, -1))
    return {"ess_bulk": bulk, "ess_tail": tail, "r_hat": rhat}


def _correlations(fit: Uncertainty, name: str, labels: Sequence[str], is_factor: bool) -> tuple[Quantities, list[str]]:
    """Those below the diagonal."""
    width = fit.shapes[name][-1]
    places, (rows, columns) = fit.places[name].reshape(-1, width, width), np.tril_indices(width, -1)
    own = np.reshape(labels, places.shape)[:, rows, columns].ravel().tolist()
    if not is_factor:
        return fit.of(places[:, rows, columns].ravel()), own
    ours, theirs = fit.of(places[:, rows].ravel()), fit.of(places[:, columns].ravel())
    products = ours.values * theirs.values
    terms = ours.scaled(theirs.values[:, 0], products).plus(theirs.scaled(ours.values[:, 0], 0 * products))
    sums = sp.csr_array(sp.kron(sp.eye_array(len(own)), np.ones((1, width))))
    return terms.combined(sums), [f"cor_{label}" for label in own]
