"""Variances that only their sum identifies count as one parameter, and have no standard errors."""

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import distributions as dist

GROUP = np.arange(48) % 8
Y = np.random.default_rng(0).normal(size=8)[GROUP] * 2 + np.random.default_rng(1).normal(size=48)


@pytest.mark.integration
def test_a_model_with_no_structure_does_not_count_a_redundant_scale():
    @ppl.model
    def twice():
        u, v = (ppl.assume(n, dist.Normal(0, ppl.assume(f"var_{n}", dist.HalfFlat()) ** 0.5), shape=8) for n in "uv")
        ppl.observe("y", dist.Normal((u + v)[GROUP], 1), Y)

    with pytest.warns(ppl.ConvergenceWarning, match="do not identify var_u, var_v"):
        fit = ppl.maximum_likelihood(twice(), marginalize=["u", "v"])
    variance = np.mean(Y.reshape(6, 8).mean(0) ** 2) - 1 / 6
    exact = stats.multivariate_normal(cov=variance * (GROUP[:, None] == GROUP) + np.eye(48)).logpdf(Y)
    assert fit.aic == pytest.approx(2 - 2 * exact, abs=1e-4)
