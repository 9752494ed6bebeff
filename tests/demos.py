"""Models whose densities, modes and posteriors have closed forms, and other helpers that tests share."""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from scipy import stats
from statsmodels.datasets import randhie

import ppl
from ppl import distributions as dist
from ppl.inference.arviz_versions import arviz

ADTYPES = [ppl.AutoReverse(), ppl.AutoForward(), ppl.AutoFiniteDiff()]
EAGER_ADTYPES = [ppl.AutoReverse(compile=False), ppl.AutoForward(compile=False), ppl.AutoFiniteDiff(compile=False)]


@ppl.model
def normal_mean(y=2.0):
    m = ppl.assume("m", dist.Normal(0, 1))
    ppl.observe("y", dist.Normal(m, 1), y)
    return m


@ppl.model
def mean_and_variance(y):
    variance = ppl.assume("variance", dist.InverseGamma(6, 3))
    m = ppl.assume("m", dist.Normal(0, jnp.sqrt(variance)))
    ppl.observe("y", dist.Normal(m, jnp.sqrt(variance)), y)


@ppl.model
def two_rates(x, y):
    rates = ppl.assume("rates", dist.Gamma(2, 1), shape=2)
    ppl.observe("y", dist.PoissonLogGLM(x, 0.0, jnp.log(rates)), y)


@ppl.model
def shares(counts):
    ppl.observe("counts", dist.Multinomial(int(counts.sum()), ppl.assume("p", dist.Dirichlet(np.full(3, 2.0)))), counts)


@ppl.model
def regression(x, y=None, family="PoissonLogGLM", extra=(), backend=None):
    alpha = ppl.assume("alpha", dist.Normal(0, 5))
    beta = ppl.assume("beta", dist.Normal(0, 5), shape=x.shape[1])
    others = [ppl.assume(name, dist.Exponential(1)) for name in extra]
    ppl.observe("y", getattr(dist, family)(x, alpha, beta, *others, backend=backend), y)


@ppl.model
def ordinal(x, y=None, classes=3):
    beta = ppl.assume("beta", dist.Normal(0, 5), shape=x.shape[1])
    ppl.observe(
        "y", dist.OrderedLogisticGLM(x, beta, ppl.assume("cuts", dist.Ordered(dist.Normal(0, 5), classes - 1))), y
    )


@ppl.model
def branching():
    x = ppl.assume("x", dist.Normal(0, 1))
    if x > 0:
        ppl.factor("bonus", x)


@dataclass
class Demo:
    model: ppl.Model
    point: dict
    log_prior: float
    log_likelihood: float
    posterior: dict  # frozen SciPy marginals
    map: dict
    mle: dict


DEMOS: dict[str, Callable[[], Demo]] = {
    "normal_mean": lambda: Demo(
        normal_mean(),
        {"m": 0.3},
        stats.norm.logpdf(0.3),
        stats.norm.logpdf(2, 0.3),
        {"m": stats.norm(1, 0.5**0.5)},
        {"m": 1},
        {"m": 2},
    ),
    # The posterior is normal-inverse-gamma with mean 7/6, weight 3, shape 7 and scale 49/12.
    "mean_and_variance": lambda: Demo(
        mean_and_variance([1.5, 2.0]),
        {"variance": 4.0, "m": 0.5},
        stats.invgamma.logpdf(4, 6, scale=3) + stats.norm.logpdf(0.5, 0, 2),
        stats.norm.logpdf([1.5, 2], 0.5, 2).sum(),
        {"variance": stats.invgamma(7, scale=49 / 12), "m": stats.t(14, 7 / 6, (49 / 12 / 21) ** 0.5)},
        {"variance": 49 / 12 / 8.5, "m": 7 / 6},
        {"variance": 1 / 16, "m": 1.75},
    ),
    "two_rates": lambda: Demo(
        two_rates([[1, 0], [1, 0], [0, 1]], [3, 5, 1]),
        {"rates": np.array([2.0, 0.5])},
        stats.gamma.logpdf([2, 0.5], 2).sum(),
        stats.poisson.logpmf([3, 5, 1], [2, 2, 0.5]).sum(),
        {"rates": stats.gamma([10, 3], scale=[1 / 3, 1 / 2])},
        {"rates": [3, 1]},
        {"rates": [4, 1]},
    ),
    "shares": lambda: Demo(
        shares([1, 3, 6]),
        {"p": np.array([0.2, 0.3, 0.5])},
        stats.dirichlet.logpdf([0.2, 0.3, 0.5], [2, 2, 2]),
        stats.multinomial.logpmf([1, 3, 6], 10, [0.2, 0.3, 0.5]),
        {"p": stats.beta([3, 5, 8], [13, 11, 8])},
        {"p": np.array([2, 4, 7]) / 13},
        {"p": [0.1, 0.3, 0.6]},
    ),
}


def counts(rows=60, columns=2, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, columns))
    return x, generator.poisson(np.exp(0.5 + x @ np.linspace(0.3, -0.3, columns)))


def rand():
    frame = randhie.load_pandas().data
    return frame.drop(columns="mdvis"), frame["mdvis"]


def assert_moments(fit, name, mean, sd):
    """Within 4 Monte Carlo standard errors."""
    draws = fit.posterior[name].values
    for method, found, expected in (("mean", draws.mean((0, 1)), mean), ("sd", draws.std((0, 1)), sd)):
        np.testing.assert_array_less(np.abs(found - expected), 4 * arviz().mcse(fit, method=method)[name].values)


def assert_same_draws(fit, other):
    for group in ("posterior", "sample_stats"):
        for name in fit[group].data_vars:
            np.testing.assert_array_equal(fit[group][name].values, other[group][name].values)
    assert fit.posterior.attrs["gradient_evaluations"] == other.posterior.attrs["gradient_evaluations"]
