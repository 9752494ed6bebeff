"""An interval has two columns, but is one row of its cluster."""

import numpy as np
import pytest
from scipy.special import ndtr
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import ppl
from ppl import distributions as dist


@pytest.mark.integration
def test_intervals_that_repeat_keep_their_own_clusters():
    generator, clusters = np.random.default_rng(0), np.arange(200) // 5
    x = generator.integers(0, 2, (200, 1)) * 1.0
    low = np.floor(x[:, 0] + generator.normal(size=40)[clusters] + generator.normal(size=200))

    @ppl.model
    def banded(x, y):
        alpha, beta = ppl.assume("alpha", dist.Normal(0, 5)), ppl.assume("beta", dist.Normal(0, 5), shape=1)
        base, never = dist.NormalGLM(x, alpha, beta, ppl.assume("sigma", dist.HalfNormal(2))), np.zeros(200, bool)
        ppl.observe("y", dist.IntervalCensoredDistribution(base, never, never), y)

    def rows(at):
        z = (low - at[0] - at[1] * x[:, 0]) / at[2]
        return np.log(ndtr(z + 1 / at[2]) - ndtr(z))

    fit = ppl.maximum_likelihood(banded(x, np.c_[low, low + 1]), cluster=clusters)
    at = np.hstack(list(fit.params.values()))
    scores = approx_fprime(at, rows, centered=True).reshape(40, 5, 3).sum(1)
    half = scores @ np.linalg.inv(approx_hess(at, lambda at: rows(at).sum()))
    np.testing.assert_allclose(fit.cov, half.T @ half * 40 / 39, rtol=1e-3)
