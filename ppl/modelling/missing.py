"""The two sites that `impute` stands for."""

import hashlib
from typing import Any

import numpy as np
from numpyro.distributions import Distribution

from ppl.data.array import Array, is_traced
from ppl.data.checks import require_numeric
from ppl.data.labels import columns_of, row_labels_of
from ppl.distributions.entries import Entries
from ppl.distributions.protocols import Censored, has_point_mass
from ppl.distributions.validity import require_broadcast, require_outcome_kind
from ppl.errors import ModelError


def missing_entries(distribution: Distribution, data: Array) -> np.ndarray:
    """Where `data` is NaN."""
    if distribution.event_shape:
        raise ModelError(
            "impute needs a distribution of single numbers. Impute one column at a time, each from a regression on "
            "those before it."
        )
    if distribution.support.is_discrete:
        raise ModelError(
            "impute makes missing entries parameters, and gradients cannot move a discrete one. For an outcome, leave "
            "those rows out with .mask(~np.isnan(y)); posterior_predictive draws them. A predictor must be summed "
            "out, with ppl.sum_out."
        )
    if has_point_mass(distribution):
        raise ModelError(
            "impute makes missing entries parameters, and gradients cannot move one onto an exact zero. For an "
            "outcome, leave those rows out with .mask(~np.isnan(y)); posterior_predictive draws them."
        )
    if is_traced(data):
        raise ModelError("impute needs data, but its value depends on a parameter. Impute first, and transform after.")
    if not any(column.absent for column in columns_of(data)):
        require_numeric("its value", data)
    require_outcome_kind(data, distribution)
    require_broadcast(data.shape, distribution.batch_shape)
    return np.isnan(np.asarray(data, float))


def prior_of(distribution: Distribution, missing: np.ndarray) -> Distribution:
    if distribution.batch_shape or isinstance(distribution, Censored):
        return Entries(distribution, missing)
    return distribution.expand((int(missing.sum()),))


def labels_of(data: Array, missing: np.ndarray) -> list[Any]:
    """Each missing entry's row, by its index label if it has one. In a table, its row and column."""
    places = [list(map(int, axis)) for axis in np.nonzero(np.atleast_1d(missing))]
    if (rows := row_labels_of(data)) is not None and rows.is_unique:
        places[0] = rows[places[0]].tolist()
    if missing.ndim == 2 and (columns := columns_of(data)):
        places[1] = [columns[j].name for j in places[1]]
    return places[0] if len(places) == 1 else list(zip(*places, strict=True))


def fingerprint(data: Array, missing: np.ndarray) -> str:
    """Tells the data of a fit, whose missing entries it has drawn, from new data."""
    values = np.where(missing, np.nan, np.asarray(data, float) + 0.0).astype("<f8")
    text = repr([values.shape, *map(str, labels_of(data, missing))])
    return hashlib.sha256(text.encode() + values.tobytes()).hexdigest()[:32]
