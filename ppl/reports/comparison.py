"""`ppl.compare`."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from ppl.errors import DataError, ModelError, OptionError
from ppl.formulas.regression import RegressionModel
from ppl.inference import arviz_versions
from ppl.inference.arviz_versions import Fit
from ppl.inference.convergence import MOST_PARETO_K
from ppl.inference.fitted import Fitted
from ppl.inference.modes.estimate import by_quadrature
from ppl.inference.modes.result import ModeResult
from ppl.inference.modes.wording import QUADRATURE, TIE
from ppl.inference.prediction.routines import pointwise_log_likelihood
from ppl.inference.summary.outline import outcomes_of
from ppl.inference.summary.uncertainty import UNBOUNDED, interval, tails
from ppl.messages.tables import TidyFrame
from ppl.messages.wording import listing
from ppl.modelling.model import Model
from ppl.reports.nesting import nesting, predictor_columns

Fits = Mapping[str, tuple[Model, "Fit | ModeResult"]]

_ON_BOUNDARY = "a scale is tested on its boundary, so the p-value is too large: for one scale, about twice"
_REFITTED = "fitted again by quadrature, to match"


def compare(fits: Fits, *, level: float = 0.95) -> pd.DataFrame:
    """Compare fits to the same rows and outcomes: all modes, or all draws.

    Modes get AIC and BIC, and each gets a likelihood ratio test `against` the largest model that is nested in it. Draws
    get leave-one-out cross-validation, and their `difference` from the best.

    Args:
        fits: pairs by name, as in {"small": (model, fit), "large": (other_model, other_fit)}.
        level: the probability of the interval of each `difference`.

    Returns:
        A frame with a row for each fit.
    """
    tails(level)
    fitted = each_fitted(fits)
    if len(fitted) < 2 or len({one.mode is None for one in fitted.values()}) > 1:
        raise OptionError("compare needs two fits or more: all modes, for AIC and tests, or all draws, for LOO.")
    if next(iter(fitted.values())).mode:
        return _of_modes(fitted)
    return _of_draws({name: pointwise_log_likelihood(*pair) for name, pair in fits.items()}, fitted, level)


def each_fitted(fits: Fits) -> dict[Hashable, Fitted]:
    if not (
        isinstance(fits, Mapping) and fits and all(isinstance(v, tuple | list) and len(v) == 2 for v in fits.values())
    ):
        raise OptionError("Give a dict of names and pairs, such as {'a': (model, fit), 'b': (other_model, other_fit)}.")
    return {name: Fitted(*pair) for name, pair in fits.items()}


def _differs(first: Hashable, second: Hashable) -> DataError:
    return DataError(
        f"{first!r} and {second!r} were fitted to different rows or outcomes, so their likelihoods cannot be compared. "
        "Fit both to one frame, in one order, with the same outcome, weights and censoring. For log(y) beside y, use "
        "family='lognormal'."
    )


def _of_modes(fitted: dict[Hashable, Fitted]) -> pd.DataFrame:
    modes = {name: one.mode for name, one in fitted.items() if one.mode}
    first, *others = modes
    for name, mode in modes.items():
        if mode._outcomes is None:
            raise ModelError(
                f"{name!r} has no record of its outcomes, so it cannot be checked against the others. It is of an "
                "earlier release, of rows on a cluster, or of a model that observes no data. Compare its aic yourself."
            )
    for name in others:
        if modes[name]._outcomes != modes[first]._outcomes or not _have_same_trials(fitted[first], fitted[name]):
            raise _differs(first, name)
        if (modes[first].reml or modes[name].reml) and not _have_same_coefficients(fitted[first], fitted[name]):
            raise ModelError(
                f"{first!r} and {name!r} cannot be compared: a REML likelihood is comparable only with another that "
                "has the same coefficients, and the same link (a lognormal's is a log). Fit both without reml."
            )
    effects = {site for one in fitted.values() for site, role in one.outline["roles"].items() if role == "effect"}
    for name, mode in modes.items():
        if joint := [site for site in mode.params if site in effects and site not in mode.marginalized]:
            raise ModelError(
                f"{name!r} has not integrated out {listing(joint)}, so its likelihood is a joint one, and cannot be "
                "compared. Fit it with those in marginalize=."
            )
    # Laplace's error differs between two models by about as much as a test looks for.
    is_mixed = any(QUADRATURE in mode.notes for mode in modes.values())
    modes = {name: by_quadrature(fitted[name].model, mode) if is_mixed else mode for name, mode in modes.items()}
    counts = {name: round(mode.aic / 2 + mode.log_likelihood) for name, mode in modes.items()}
    rows = []
    for name, mode in modes.items():
        row = {"parameters": counts[name], "log_likelihood": mode.log_likelihood, "aic": mode.aic, "bic": mode.bic}
        smaller = sorted((other for other in modes if counts[other] < counts[name]), key=counts.__getitem__)[::-1]
        nested = ((other, how) for other in smaller if (how := nesting(fitted[other], fitted[name])) != "no")
        test = {"against": "", "statistic": np.nan, "df": np.nan, "p_value": np.nan, "note": ""}
        if found := next(nested, None):
            test |= {"against": found[0]} | _tested(modes[found[0]], mode, counts[name] - counts[found[0]], found[1])
        elif smaller or name != first and counts[name] == counts[first]:
            test["note"] = "no test: no other model is known to be nested in it"
        if mode.reml and not isinstance(fitted[name].model, RegressionModel):
            test["note"] = test["note"] or "under REML, comparable only if the coefficients have the same columns"
        notes = [test["note"] if mode.converged else "not converged", _REFITTED * (mode is not fitted[name].mode)]
        rows.append(row | test | {"note": "; ".join(str(note) for note in notes if note)})
    return _framed(rows, list(modes))


def _tested(small: ModeResult, large: ModeResult, df: int, how: str) -> dict[str, object]:
    statistic = 2 * (large.log_likelihood - small.log_likelihood)
    if any(mode.clusters for mode in (small, large)):
        return {"note": "no test: with cluster=, the ratio is not chi-squared, so use ppl.anova"}
    if any(mode._method == "MAP" for mode in (small, large)):
        return {"note": "no test: it needs maximum_likelihood, not a posterior's mode"}
    if not (small.converged and large.converged) or statistic < -2 * TIE:
        return {"note": "no test: one of the two has not reached its maximum"}
    note = _ON_BOUNDARY * (how == "boundary")
    return {"statistic": max(statistic, 0.0), "df": df, "p_value": chdtrc(df, max(statistic, 0.0)), "note": note}


def _have_same_trials(*pair: Fitted) -> bool:
    trials = [one.model.arguments["trials"] for one in pair if isinstance(one.model, RegressionModel)]
    trials = [one for one in trials if one is not None]
    return len(trials) < 2 or np.array_equal(*trials)


def _have_same_coefficients(one: Fitted, other: Fitted) -> bool:
    """Even to rescale a column changes a REML likelihood."""
    assert one.mode and other.mode
    sizes = [{name: np.size(mode.params[name]) for name in mode.reml} for mode in (one.mode, other.mode)]
    if sizes[0] != sizes[1] or not (
        isinstance(one.model, RegressionModel) and isinstance(other.model, RegressionModel)
    ):
        return sizes[0] == sizes[1]
    outcomes = one.model.function.outcome, other.model.function.outcome
    if len({(own.link, own.family.endswith("lognormal")) for own in outcomes}) > 1:  # its identity is of log(y)
        return False
    first, second = (predictor_columns(model)["mean"].fixed for model in (one.model, other.model))
    # The terms may be in any order.
    sums = [np.sort(np.cos(np.arange(matrix.shape[0])) @ matrix) for matrix in (first, second)]
    return sums[0].shape == sums[1].shape and np.allclose(sums[0], sums[1], rtol=1e-9)


def _of_draws(scored: Mapping[Hashable, Fit], fitted: Mapping[Hashable, Fitted], level: float) -> pd.DataFrame:
    (first, *_), outcomes, units, found = scored, {}, {}, {}
    for name, fit in scored.items():
        groups = arviz_versions.groups_of(fit)
        observed, recorded = (
            [one.values for one in each.get("observed_data", {}).values()] for each in (groups, fitted[name].groups)
        )
        if recorded and not _are_equal(recorded, observed):
            raise DataError(f"The model given for {name!r} has other outcomes than its fit was made from.")
        target = fitted[name].target
        outcomes[name], units[name] = outcomes_of(target), target.layout.tied_rows
        if outcomes[name] != outcomes[first] or not _have_same_trials(fitted[first], fitted[name]):
            raise _differs(first, name)
        if not _are_equal(units[name], units[first]):
            raise ModelError(
                f"LOO cannot compare {first!r} and {name!r}, since it leaves out all the rows that share a variable of "
                "sum_out, and those differ. Give both the same per and starts, or compare their modes by AIC."
            )
        sites = groups["log_likelihood"]
        parts = [
            arviz_versions.loo(arviz_versions.assemble(groups | {"log_likelihood": sites[[site]]})) for site in sites
        ]
        elpds, penalties, pareto_ks = zip(*parts, strict=True)
        found[name] = np.concatenate(elpds), sum(penalties), np.concatenate(pareto_ks)
        if len(found[name][0]) != len(found[first][0]):
            raise _differs(first, name)
    best, rows = max((own for own, *_ in found.values()), key=np.sum), []
    for own, parameters, pareto_k in found.values():
        difference, stderr = np.sum(own - best), np.sqrt(len(own) * np.var(own - best))
        ends = interval(np.asarray(difference), stderr, np.inf, level, UNBOUNDED)
        doubtful = np.sum(pareto_k > MOST_PARETO_K)
        note = f"unreliable: Pareto k is above {MOST_PARETO_K} in {doubtful} of {len(own):,} rows" if doubtful else ""
        rows.append(
            {"elpd": own.sum(), "elpd_stderr": np.sqrt(len(own) * own.var()), "p_loo": parameters}
            | {"difference": difference, "stderr": stderr, "lower": float(ends["lower"]), "upper": float(ends["upper"])}
            | {"note": note}
        )
    return _framed(rows, list(found))


def _are_equal(ours: list[np.ndarray], theirs: list[np.ndarray]) -> bool:
    return len(ours) == len(theirs) and all(
        np.array_equal(*two, equal_nan=True) for two in zip(ours, theirs, strict=True)
    )


def _framed(rows: Sequence[Mapping[str, object]], names: list[Hashable]) -> pd.DataFrame:
    frame = pd.DataFrame(rows, names)
    return TidyFrame(frame if frame["note"].any() else frame.drop(columns="note"))
