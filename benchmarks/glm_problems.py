"""Simulated data for each GLM, with ppl's spelling of its likelihood and NumPyro's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as peer
from jax.scipy.special import gammaln, log_ndtr

from ppl import distributions as dist
from ppl.data.snapshot import snapshot

CLASSES, TRIALS, DF = 5, 20, 4.0


def cuts(extra: Any) -> Any:
    return jnp.cumsum(jnp.exp(extra)) - 2.5


@dataclass(frozen=True)
class Family:
    """`ours(x, alpha, beta, extra, backend)`; each peer is `(eta, extra, y) -> log densities`.

    `wrap(glm, extra, y)` censors the GLM, or adds zeros.
    """

    ours: Callable[..., Any]
    peers: dict[str, Callable[..., Any]]
    extras: int = 0
    predictors: tuple[int, ...] = ()
    outcomes: str = ""  # a key of OUTCOMES, if y is not normal
    wrap: Callable[..., Any] = lambda glm, extra, y: glm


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
        outcomes="count",
    ),
    "negative_binomial": Family(
        lambda x, a, b, e, on: dist.NegativeBinomialLogGLM(x, a, b, jnp.exp(e[0]), backend=on),
        {
            "NegativeBinomialLogits": _log_prob(lambda eta, e: peer.NegativeBinomialLogits(jnp.exp(e[0]), eta - e[0])),
            "NegativeBinomial2": _log_prob(lambda eta, e: peer.NegativeBinomial2(jnp.exp(eta), jnp.exp(e[0]))),
        },
        1,
        outcomes="count",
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
FAMILIES |= {
    "gamma": Family(
        lambda x, a, b, e, on: dist.GammaLogGLM(x, a, b, jnp.exp(e[0]), backend=on),
        {"Gamma": _log_prob(lambda eta, e: peer.Gamma(jnp.exp(e[0]), jnp.exp(e[0] - eta)))},
        1,
        outcomes="positive",
    ),
    "beta": Family(
        lambda x, a, b, e, on: dist.BetaLogitGLM(x, a, b, 20 * jnp.exp(e[0]), backend=on),
        {
            "BetaProportion": _log_prob(lambda eta, e: peer.BetaProportion(jax.nn.sigmoid(eta), 20 * jnp.exp(e[0]))),
            "factor": lambda eta, e, y: _beta_by_hand(jax.nn.sigmoid(eta), 20 * jnp.exp(e[0]), y),
        },
        1,
        outcomes="share",
    ),
    "weibull": Family(
        lambda x, a, b, e, on: dist.WeibullLogGLM(x, a, b, jnp.exp(e[0]), backend=on),
        {
            "Weibull": _log_prob(lambda eta, e: peer.Weibull(jnp.exp(eta), jnp.exp(e[0]))),
            "Gumbel": lambda eta, e, y: peer.Gumbel(-eta, jnp.exp(-e[0])).log_prob(-np.log(y)) - np.log(y),
        },
        1,
        outcomes="positive",
    ),
    "lognormal": Family(
        lambda x, a, b, e, on: dist.LogNormalGLM(x, a, b, jnp.exp(e[0]), backend=on),
        {"LogNormal": _log_prob(lambda eta, e: peer.LogNormal(eta, jnp.exp(e[0])))},
        1,
        outcomes="positive",
    ),
}


def _beta_by_hand(mean: Any, phi: Any, y: Any) -> Any:
    a, b = phi * mean, phi * (1 - mean)
    return (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) + gammaln(phi) - gammaln(a) - gammaln(b)


def is_censored(y: Any) -> np.ndarray:
    return np.arange(len(y)) % 3 == 0


def _censored(name: str, log_survival: Callable[..., Any]) -> Family:
    """NumPyro's own wrapper clips the tail, so its right spellings compute that by hand."""

    def by_where(density: Callable[..., Any]) -> Callable[..., Any]:
        return lambda eta, e, y: jnp.where(is_censored(y), log_survival(eta, e, y), density(eta, e, y))

    def by_index(density: Callable[..., Any]) -> Callable[..., Any]:
        def total(eta: Any, e: Any, y: Any) -> Any:
            censored, exact = np.flatnonzero(is_censored(y)), np.flatnonzero(~is_censored(y))
            return log_survival(eta[censored], e, y[censored]).sum() + density(eta[exact], e, y[exact]).sum()

        return total

    family, ways = FAMILIES[name], {"where": by_where, "indexed": by_index}
    peers = {f"{label} {way}": join(density) for label, density in family.peers.items() for way, join in ways.items()}
    return replace(family, peers=peers, wrap=lambda glm, e, y: dist.RightCensoredDistribution(glm, is_censored(y)))


def _with_zeros(name: str, hurdle: bool) -> Family:
    """The last parameter is the log odds of a zero."""
    family, wrapper = FAMILIES[name], dist.HurdleGLM if hurdle else dist.ZeroInflatedGLM

    def by_hand(eta: Any, e: Any, y: Any) -> Any:
        own = next(iter(family.peers.values()))(eta, e, y)
        zero = -jnp.exp(eta) if name == "poisson" else -jnp.exp(e[0]) * jax.nn.softplus(eta - e[0])
        gate, rest = jax.nn.log_sigmoid(e[-1]), jax.nn.log_sigmoid(-e[-1])
        if hurdle:
            return jnp.where(y == 0, gate, rest + own - jnp.log(-jnp.expm1(zero)))
        return jnp.where(y == 0, jnp.logaddexp(gate, rest + zero), rest + own)

    def counts(eta: Any, e: Any) -> Any:
        return (
            peer.Poisson(jnp.exp(eta)) if name == "poisson" else peer.NegativeBinomialLogits(jnp.exp(e[0]), eta - e[0])
        )

    peers = {"factor": by_hand}
    if theirs := getattr(peer, "HurdleDistribution" if hurdle else "ZeroInflatedDistribution", None):  # new in 0.22
        peers["logits"] = _log_prob(lambda eta, e: theirs(counts(eta, e), gate_logits=e[-1]))
        peers["probs"] = _log_prob(lambda eta, e: theirs(counts(eta, e), gate=jax.nn.sigmoid(e[-1])))
    return Family(family.ours, peers, family.extras + 1, outcomes="count", wrap=lambda glm, e, y: wrapper(glm, e[-1]))


FAMILIES |= {
    "censored_normal": _censored("normal", lambda eta, e, y: log_ndtr((eta - y) / jnp.exp(e[0]))),
    "censored_lognormal": _censored("lognormal", lambda eta, e, y: log_ndtr((eta - np.log(y)) / jnp.exp(e[0]))),
    "censored_weibull": _censored("weibull", lambda eta, e, y: -jnp.exp(jnp.exp(e[0]) * (np.log(y) - eta))),
    **{f"zero_inflated_{name}": _with_zeros(name, hurdle=False) for name in ("poisson", "negative_binomial")},
    **{f"hurdle_{name}": _with_zeros(name, hurdle=True) for name in ("poisson", "negative_binomial")},
}
OUTCOMES = {
    "count": lambda generator, rows: generator.negative_binomial(2, 0.5, rows),
    "positive": lambda generator, rows: generator.gamma(2, 0.5, rows),
    "share": lambda generator, rows: generator.beta(8, 12, rows),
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
        if self.family.outcomes:
            self.y = snapshot(OUTCOMES[self.family.outcomes](generator, rows))
        else:
            self.y = snapshot(generator.integers(top, size=rows) if top else generator.normal(size=rows))

    def split(self, theta: Any) -> tuple[Any, Any, Any]:
        end = len(theta) - self.family.extras
        coefficients = theta[:end].reshape(-1, *self.family.predictors)
        return coefficients[0], coefficients[1:], theta[end:]

    def ours(self, backend: Any) -> Callable[[Any], Any]:
        def total(theta: Any) -> Any:
            alpha, beta, extra = self.split(theta)
            glm = self.family.ours(self.x, alpha, beta, extra, backend)
            return self.family.wrap(glm, extra, self.y).total_log_prob(self.y)

        return total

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
