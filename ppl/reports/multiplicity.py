"""Adjust a family of tests, and widen its intervals so that all of them cover at once."""

from functools import lru_cache

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize.elementwise import find_root
from scipy.special import gammainccinv, gammaincinv, gammaln, log_ndtr, roots_sh_legendre, stdtrit

from ppl.inference.summary.uncertainty import Columns

ADJUSTMENTS = ("tukey", "holm", "bonferroni", "none")
_NODES, _WEIGHTS = roots_sh_legendre(160)
_RANGES = np.append(np.arange(0, 10, 0.04), np.arange(10, 52, 0.5))  # beyond them the tail underflows
_NEGLECTED = 1e-13  # of the distribution of the estimated scale, at each end
_AIM, _MOST_DF = 1e-7, 1e9


def adjusted(columns: Columns, method: str, is_undefined: np.ndarray, level: float) -> Columns:
    """`is_undefined` has a row for each family, in which those do not count. Holm's intervals are Bonferroni's."""
    if method == "none":
        return columns
    counts = np.maximum((~is_undefined).sum(1), 1).repeat(is_undefined.shape[1])
    p, df = columns["p_value"], columns.get("df", np.full(len(counts), np.inf))
    if method == "tukey":
        means = (1 + np.sqrt(1 + 8 * counts)) / 2
        p, critical = tukey_tail(np.abs(columns["statistic"]), means, df), tukey_quantile(1 - level, means, df)
    else:
        critical = -stdtrit(df, (1 - level) / (2 * counts))
        p = np.minimum(counts * p, 1) if method == "bonferroni" else _holm(p, is_undefined)
    step = critical * columns["stderr"]
    return columns | {"p_value": p, "lower": columns["estimate"] - step, "upper": columns["estimate"] + step}


def _holm(p: np.ndarray, is_undefined: np.ndarray) -> np.ndarray:
    p = np.where(is_undefined, np.nan, p.reshape(is_undefined.shape))
    order, left = np.argsort(p, axis=1), (~is_undefined).sum(1, keepdims=True) - np.arange(p.shape[1])
    np.put_along_axis(p, order, np.maximum.accumulate(left * np.take_along_axis(p, order, 1), axis=1), 1)
    return np.minimum(p, 1).ravel()


def tukey_tail(t: np.ndarray, means: np.ndarray, df: np.ndarray) -> np.ndarray:
    """The chance that the largest t statistic among the pairs of so many means is above `t`.

    SciPy's `studentized_range` integrates afresh for each value, far too slowly for a table, and loses the far tail.
    This integrates the tail of the range of normals over the logarithm of the estimated scale.
    """
    half, t, tail = np.minimum(df, _MOST_DF)[:, None] / 2, t[:, None], np.empty((len(t), len(_NODES)))
    shrunk = 1 / np.sqrt(1 + t**2 / (2 * half))  # the integrand is about the density of so much of the scale
    low = np.log(shrunk) + np.log(gammaincinv(half, _NEGLECTED) / half) / 2
    high = np.log(np.minimum(shrunk * np.sqrt(means[:, None]), 1)) + np.log(gammainccinv(half, _NEGLECTED) / half) / 2
    logs = high - (high - low) * _NODES**2  # closest at the upper end, where it falls fastest
    stirling = np.log(half / (2 * np.pi)) / 2 - 1 / (12 * half)
    log_peak = np.log(2) + np.where(half > 1e3, stirling, half * (np.log(half) - 1) - gammaln(half))
    for count in np.unique(means):
        ranges = np.sqrt(2) * (t * np.exp(logs))[means == count]
        tail[means == count] = _log_range_tail(float(count))(np.minimum(ranges, _RANGES[-1]))
    terms = np.exp(tail + half * (2 * logs - np.expm1(2 * logs)) + log_peak) * (high - low) * 2 * _NODES
    return np.minimum(terms @ _WEIGHTS, 1)


@lru_cache(maxsize=32)
def _log_range_tail(means: float) -> CubicSpline:
    """Given the largest of the normals, z, some other must be below z less the range."""
    z = np.maximum(_RANGES[:, None] / 2, 1) + 14 * (_NODES - 0.5)
    log_below = log_ndtr(z)
    with np.errstate(divide="ignore"):
        some = -np.expm1((means - 1) * np.log1p(-np.exp(log_ndtr(z - _RANGES[:, None]) - log_below)))
    density = means * np.exp((means - 1) * log_below - z**2 / 2) / np.sqrt(2 * np.pi)
    return CubicSpline(_RANGES, np.log(14 * (density * some) @ _WEIGHTS))


def tukey_quantile(tail: float, means: np.ndarray, df: np.ndarray) -> np.ndarray:
    """It lies between one pair's own quantile and Bonferroni's, which are the same for two means."""

    def miss(t: np.ndarray, means: np.ndarray, df: np.ndarray) -> np.ndarray:
        return np.log(tukey_tail(t, means, df) / tail)

    (means, df), places = np.unique([means, df], axis=1, return_inverse=True)
    bracket = -0.99 * stdtrit(df, tail / 2), -1.01 * stdtrit(df, tail / (means * (means - 1)))
    return find_root(miss, bracket, args=(means, df), tolerances={"fatol": _AIM}).x[places.ravel()]
