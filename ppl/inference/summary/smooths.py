"""The effective degrees of freedom of smooths."""

import numpy as np
from scipy.linalg import orth

from ppl.inference.summary.uncertainty import AtMode, Uncertainty
from ppl.modelling.outline import Outline, Penalties


def effective_df(fit: Uncertainty, outline: Outline) -> dict[str, float]:
    """For each smooth, or each level of its `by`. A line counts as 1, and a curve as far as the data determine it."""
    found = {}
    for name, (effects, scale) in outline["smooths"].items():
        if not {effects, scale} <= fit.places.keys():
            continue
        curves = fit.places[effects]
        own = outline.get("penalties", {}).get(name) or Penalties(levels=[], lines=1, scale_of=[0] * len(curves))
        labels, scales = [f"{name}[{level}]" for level in own["levels"]] or [name], fit.places[scale][own["scale_of"]]
        for j, label in enumerate(labels):
            entries = curves[j :: len(labels)], scales[j :: len(labels)]
            left = _left_at_mode(fit, outline, *entries) if isinstance(fit, AtMode) else _left_in_draws(fit, *entries)
            found[label] = float(own["lines"] + np.sum(1 - left))
    return found


def _left_in_draws(fit: Uncertainty, curves: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """The share of each curve's prior variance that the data leave, given the scales."""
    logs = np.log(fit.values[np.unique(scales)])
    basis = orth(np.hstack([np.vander(own - own.mean(), 3) for own in logs]))
    standard = fit.values[curves] / fit.values[scales]
    return np.var(standard - standard @ basis @ basis.T, axis=1)


def _left_at_mode(fit: AtMode, outline: Outline, curves: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """The same. Under a scale of 0 it is 1."""
    roles = outline["roles"]
    held = np.concatenate([own for name, own in fit.places.items() if roles.get(name) in ("scale", "family")])
    left, is_free = np.ones(len(curves)), fit.values[scales, 0] > 0
    if is_free.any():
        curves, sd, spread = curves[is_free], fit.values[scales[is_free], 0], np.nan_to_num(fit.normal["spread"])
        lengths = np.linalg.norm(spread[held], axis=1, keepdims=True)
        through_scales = spread[curves] @ orth((spread[held] / np.where(lengths > 0, lengths, 1)).T)
        left[is_free] = (fit.covariance(fit.of(curves)).diagonal() - np.sum(through_scales**2, axis=1)) / sd**2
    return left
