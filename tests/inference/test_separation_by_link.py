"""Separation is found under links whose tails are thin, as a linear programme finds it."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import ppl


@pytest.mark.parametrize(("link", "seed"), [("probit", 286), ("probit", 724), ("cloglog", 170), ("cloglog", 1856)])
def test_a_separated_fit_has_not_converged(link, seed):
    generator = np.random.default_rng(seed)
    f = np.arange(rows := generator.choice([12, 24, 45])) % 3
    x = generator.normal(size=rows)
    eta = generator.choice([1, 4, 10]) * x + generator.choice([0, 3]) * generator.normal(size=3)[f]
    y = eta + generator.logistic(size=rows) > 0
    signed = np.c_[np.eye(3)[f], x] * np.where(y, 1, -1)[:, None]
    assert linprog(-signed.sum(0), A_ub=-signed, b_ub=np.zeros(rows), bounds=(-1, 1)).fun < -1e-3
    model = ppl.regression("y ~ C(f) + x", pd.DataFrame({"y": y, "f": f, "x": x}), family="bernoulli", link=link)
    with pytest.warns(ppl.ConvergenceWarning, match="No finite estimate"):
        assert not ppl.maximum_likelihood(model).converged
