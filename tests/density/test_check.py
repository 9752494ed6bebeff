import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ppl
from ppl import distributions as dist
from tests.demos import mean_and_variance, normal_mean

ROUTINES = [ppl.check_model, ppl.sample, ppl.maximum_a_posteriori, ppl.maximum_likelihood, ppl.laplace]


@ppl.model
def repeated():
    ppl.assume("m", dist.Normal(0, 1))
    ppl.assume("m", dist.Normal(0, 2))


@ppl.model
def observing(make, y):
    ppl.observe("y", make(ppl.assume("m", dist.Normal(0, 1))), y)


@ppl.model
def line(x, y):
    ppl.observe("y", dist.Normal(x @ ppl.assume("b", dist.Normal(0, 1), shape=x.shape[1]), 1), y)


def normal(m):
    return dist.Normal(m * np.ones(3), 1)


MISTAKES = {
    "repeated name": (
        repeated(),
        ppl.ModelError,
        r"(?s)twice.*test_check.py:\d+.*Normal\(0, 1\).*:\d+.*Normal\(0, 2\)",
    ),
    "discrete": (ppl.model(lambda: ppl.assume("k", dist.Poisson(2)))(), ppl.ModelError, "'k'.*summed out"),
    "no parameters": (normal_mean().fix({"m": 0}), ppl.ModelError, "no parameters"),
    "condition": (mean_and_variance([1]).condition({"varaince": 1}), ppl.ModelError, "'varaince'.*mean 'variance'"),
    "fix": (normal_mean().fix({"mu": 1}), ppl.ModelError, "fix 'mu'.*mean 'm'"),
    "conditioned out of support": (mean_and_variance([1]).condition({"variance": -1}), ppl.DataError, "'variance'.*-1"),
    "no data": (normal_mean(None), ppl.DataError, "'y'.*no observed value"),
    "NaN": (observing(normal, [1, np.nan, 2]), ppl.DataError, "'y'.*NaN.*row 1"),
    "column": (observing(normal, np.ones((3, 1))), ppl.DataError, r"'y'.*\(3, 1\).*\(3,\)"),
    "scalar": (observing(normal, 1.0), ppl.DataError, r"\(\).*\(3,\)"),
    "length": (observing(normal, np.ones(4)), ppl.DataError, r"\(4,\).*\(3,\)"),
    "support": (observing(lambda m: dist.Poisson(jnp.exp(m)), [1, 2.5]), ppl.DataError, "2.5 at row 1.*whole"),
    "constant argument": (observing(lambda m: dist.Normal(m, [1, -2]), [1, 2]), ppl.DataError, "scale is -2 at row 1"),
    "value": (observing(lambda m: dist.LogNormal(m, 1), [1, 0]), ppl.ModelError, "value of.*site 'y'.*row 1"),
    "gradient": (observing(lambda m: dist.Normal(jnp.sqrt(m - m), 1), 1.0), ppl.ModelError, "'y'.*the gradient is not"),
    "NumPy": (observing(lambda m: dist.Normal(np.exp(m), 1), 1.0), ppl.ModelError, r"(?s)np.exp\(m\).*jax.numpy"),
    "NaN in x": (line(pd.DataFrame({"a": [1, None]}), [1, 2]), ppl.DataError, "'y'.*x is NaN.*row 1, column 'a'"),
    "text in x": (line(pd.DataFrame({"a": ["u", "v"]}), [1, 2]), ppl.DataError, r"(?s)column 'a'.*get_dummies.*x @"),
    "index": (line(pd.DataFrame({"a": [1, 2]}), pd.Series([1, 2], [1, 0])), ppl.DataError, "'y'.*do not line up"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_every_routine_names_the_mistake(mistake):
    model, error, message = MISTAKES[mistake]
    for routine in ROUTINES:
        with pytest.raises(error, match=message):
            routine(model)


def test_a_start_is_found_far_from_the_origin():
    @ppl.model
    def tank_count(serials):
        ppl.observe("serials", dist.Uniform(0, ppl.assume("top", dist.HalfFlat())), serials)

    assert ppl.check_model(tank_count([30.0, 400.0])) is None


def test_a_jitted_function_does_not_keep_the_checking_trace_which_has_no_density():
    x, y = np.array([[1.0], [2.0], [4.0]]), np.array([0.5, 1.0, 3.0])
    total = jax.jit(lambda beta, sigma: dist.NormalGLM(x, 0.0, beta, sigma).total_log_prob(y))

    class Whole(dist.Distribution):
        support = dist.constraints.real

        def __init__(self, beta, sigma):
            self.beta, self.sigma = beta, sigma
            super().__init__()

        def log_prob(self, value):
            return total(self.beta, self.sigma)

    @ppl.model
    def model():
        ppl.observe("y", Whole(ppl.assume("beta", dist.Flat(), shape=1), ppl.assume("sigma", dist.Flat())), 0.0)

    density = ppl.LogDensity(model())
    assert density.logdensity(np.array([0.7, 2.0])) == pytest.approx(stats.norm.logpdf(y, 0.7 * x[:, 0], 2).sum())
    assert density.logdensity(np.array([0.7, -2.0])) == -np.inf
