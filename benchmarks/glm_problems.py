"""Simulated data for each GLM, with ppl's spelling of its likelihood and NumPyro's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as peer

from ppl import distributions as dist
from ppl.data.snapshot import snapshot

CLASSES, TRIALS, DF = 5, 20, 4.0


def cuts(extra: Any) -> Any:
    return jnp.cumsum(jnp.exp(extra)) - 2.5


@dataclass(frozen=True)
class Family:
    """`ours(x, alpha, beta, extra, backend)`; each peer is `(eta, extra, y) -> log densities`."""

    ours: Callable[..., Any]
    peers: dict[str, Callable[..., Any]]
    extras: int = 0
    predictors: tuple[int, ...] = ()


def _log_prob(make: Callable[..., Any]) -> Callable[..., Any]:
    return lambda eta, extra, y: make(eta, extra).log_prob(y)


FAMILIES = {
    "normal": Family(
        lambda x, a, b, e, on: dist.NormalGLM(x, a, b, jnp.exp(e[0]), backend=on),
        {"Normal": _log_prob(lambda eta, e: peer.Normal(eta, jnp.exp(e[0])))},
        1,
    ),
    "bernoulli": Family(
        lambda x, a, b, e, on: dist.BernoulliLogitGLM(x, a, b, backend=on),
        {
            "BernoulliLogits": _log_prob(lambda eta, e: peer.BernoulliLogits(eta)),
            "BernoulliProbs": _log_prob(lambda eta, e: peer.BernoulliProbs(jax.nn.sigmoid(eta))),
        },
    ),
    "binomial": Family(
        lambda x, a, b, e, on: dist.BinomialLogitGLM(x, a, b, TRIALS, backend=on),
        {
            "BinomialLogits": _log_prob(lambda eta, e: peer.BinomialLogits(eta, TRIALS)),
            "BinomialProbs": _log_prob(lambda eta, e: peer.BinomialProbs(jax.nn.sigmoid(eta), TRIALS)),
        },
    ),
    "poisson": Family(
        lambda x, a, b, e, on: dist.PoissonLogGLM(x, a, b, backend=on),
        {"Poisson": _log_prob(lambda eta, e: peer.Poisson(jnp.exp(eta)))},
    ),
    "negative_binomial": Family(
        lambda x, a, b, e, on: dist.NegativeBinomialLogGLM(x, a, b, jnp.exp(e[0]), backend=on),
        {
            "NegativeBinomialLogits": _log_prob(lambda eta, e: peer.NegativeBinomialLogits(jnp.exp(e[0]), eta - e[0])),
            "NegativeBinomial2": _log_prob(lambda eta, e: peer.NegativeBinomial2(jnp.exp(eta), jnp.exp(e[0]))),
        },
        1,
    ),
    "ordered": Family(
        lambda x, a, b, e, on: dist.OrderedLogisticGLM(x, b, cuts(e), offset=a, backend=on),
        {"OrderedLogistic": _log_prob(lambda eta, e: peer.OrderedLogistic(eta, cuts(e)))},
        CLASSES - 1,
    ),
    "categorical": Family(
        lambda x, a, b, e, on: dist.CategoricalLogitGLM(x, a, b, backend=on),
        {"CategoricalLogits": _log_prob(lambda eta, e: peer.CategoricalLogits(eta))},
        predictors=(CLASSES,),
    ),
    "student_t": Family(
        lambda x, a, b, e, on: dist.StudentTGLM(x, a, b, jnp.exp(e[0]), DF, backend=on),
        {"StudentT": _log_prob(lambda eta, e: peer.StudentT(DF, eta, jnp.exp(e[0])))},
        1,
    ),
    "double_exponential": Family(
        lambda x, a, b, e, on: dist.DoubleExponentialGLM(x, a, b, jnp.exp(e[0]), backend=on),
        {"Laplace": _log_prob(lambda eta, e: peer.Laplace(eta, jnp.exp(e[0])))},
        1,
    ),
}


@lru_cache(maxsize=1)
def design(rows: int, columns: int) -> Any:
    return snapshot(np.random.default_rng(0).uniform(-1, 1, (rows, columns)))


class Problem:
    """Log likelihoods as functions of one vector: alpha, beta, then the family's other parameters."""

    def __init__(self, name: str, rows: int, columns: int) -> None:
        self.name, self.family, self.x = name, FAMILIES[name], design(rows, columns)
        generator, width = np.random.default_rng(1), int(np.prod(self.family.predictors))
        self.theta = generator.normal(0, 0.1, (columns + 1) * width + self.family.extras)
        top = {"bernoulli": 2, "binomial": TRIALS + 1, "ordered": CLASSES, "categorical": CLASSES}.get(name)
        if name in ("poisson", "negative_binomial"):
            self.y = snapshot(generator.negative_binomial(2, 0.5, rows))
        else:
            self.y = snapshot(generator.integers(top, size=rows) if top else generator.normal(size=rows))

    def split(self, theta: Any) -> tuple[Any, Any, Any]:
        end = len(theta) - self.family.extras
        coefficients = theta[:end].reshape(-1, *self.family.predictors)
        return coefficients[0], coefficients[1:], theta[end:]

    def ours(self, backend: Any) -> Callable[[Any], Any]:
        return lambda theta: self.family.ours(self.x, *self.split(theta), backend).total_log_prob(self.y)

    def peers(self, x: Any, transposed: Any) -> dict[str, Callable[[Any], Any]]:
        """Every NumPyro distribution that fits, on x stored by rows and by columns, with validation off."""
        products = {"x @ beta": lambda beta: x @ beta, "beta @ x.T": lambda beta: (beta.T @ transposed).T}

        def spelling(log_prob: Callable[..., Any], product: Callable[[Any], Any]) -> Callable[[Any], Any]:
            def total(theta: Any) -> Any:
                alpha, beta, extra = self.split(theta)
                with peer.distribution.validation_enabled(False):
                    return log_prob(alpha + product(beta), extra, np.asarray(self.y)).sum()

            return total

        return {f"{a}, {b}": spelling(f, g) for a, f in self.family.peers.items() for b, g in products.items()}
