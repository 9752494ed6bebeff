"""Improve a normal by Newton's method on the ELBO, which asks that its draws' gradients average to zero."""

import numpy as np

from ppl.inference.optimisation.metric import MOST_DENSE_BY_DEFAULT, from_covariance_root
from ppl.inference.optimisation.probes import curvature_metric
from ppl.inference.variational.normal import Normal, Posterior, balanced_noise

_MOST_ROUNDS, _LEAST_PAIRS, _JUDGING_PAIRS = 12, 32, 32
_SETTLED = 0.05  # a gain in the ELBO


def refined(posterior: Posterior, generator: np.random.Generator, normal: Normal) -> Normal:
    """Measure the curvature, then take Newton steps, and repeat while that helps. Only gains in the ELBO are kept."""
    judging = balanced_noise(generator, _JUDGING_PAIRS, len(normal.mean))
    elbo = posterior.elbo(normal, judging)

    def gain_from(*candidates: Normal) -> float:
        nonlocal normal, elbo
        for candidate in candidates:
            if (gain := (found := posterior.elbo(candidate, judging)) - elbo) > 0:
                normal, elbo = candidate, found
                return gain
        return 0.0

    stale = True
    for _ in range(_MOST_ROUNDS):
        if stale:
            measured = curvature_metric(posterior, generator, posterior(normal.mean), normal.metric.scale)
            gain_from(Normal(normal.mean, measured))
        gain = gain_from(*_newton_steps(posterior, generator, normal))
        if gain < _SETTLED:
            break
        stale = gain > 5 and len(normal.mean) > MOST_DENSE_BY_DEFAULT
    return normal


def _newton_steps(posterior: Posterior, generator: np.random.Generator, normal: Normal) -> list[Normal]:
    """Longest first. With few parameters, regressing the gradients on the draws gives the mean curvature as well."""
    size, metric = len(normal.mean), normal.metric
    is_dense = size <= MOST_DENSE_BY_DEFAULT
    noise = balanced_noise(generator, max(_LEAST_PAIRS, size * is_dense), size)
    slopes = metric.whiten_gradient(posterior.values_and_gradients(normal.place(noise))[1])
    slope, steps = slopes.mean(axis=0), []
    if is_dense:
        curvature = -noise.T @ slopes / len(noise)
        values, vectors = np.linalg.eigh(np.nan_to_num(curvature + curvature.T) / 2)
        for length in (1, 0.3):
            root = vectors * np.clip(np.abs(values), 1e-2, 1e8) ** (-length / 2)
            mean = normal.place(length * root @ (root.T @ slope))
            steps.append(Normal(mean, from_covariance_root(metric.colour(root.T).T)))
    return steps + [Normal(normal.place(length * slope), metric) for length in (1, 0.3, 0.1)]
