"""Links against mpmath and SciPy, which are given the mean that each inverse link states."""

import pickle

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import distributions as dist

FAR = [-60, -40, -8, -2.31, -2.3, -1, 0, 0.3, 3, 8, 40, 60]
POSITIVE = [1e-30, 1e-8, 0.3, 40, 1e4]
INVERSES = {
    "probit": stats.norm.cdf,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
    "log": np.exp,
    "identity": lambda eta: eta,
    "inverse": lambda eta: 1 / eta,
}
LOG_TAILS = {  # log p and log(1 - p)
    "probit": lambda eta: (mp.log1p(-mp.ncdf(-eta)) if eta > 0 else mp.log(mp.ncdf(eta)), mp.log(mp.ncdf(-eta))),
    "cloglog": lambda eta: (mp.log(-mp.expm1(-mp.exp(eta))) if eta < 7 else mp.mpf(0), -mp.exp(eta)),
    "log": lambda eta: (eta, mp.log1p(-mp.exp(eta))),
    "identity": lambda eta: (mp.log(eta), mp.log1p(-eta)),
}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def derivatives(glm, etas, **arguments):
    """The value and three derivatives, a row for each eta."""
    functions = [lambda eta: glm.formula.log_prob(eta=eta, **arguments)]
    for _ in range(3):
        functions.append(jax.jacfwd(functions[-1]))
    return np.array(jax.jit(jax.vmap(lambda eta: [one(eta) for one in functions]))(np.array(etas, float))).T


def exact(function, etas):
    with mp.workdps(120):
        return np.array([[float(one) for one in mp.diffs(function, mp.mpf(eta), 3)] for eta in etas])


@pytest.mark.parametrize("y", [0, 1])
@pytest.mark.parametrize(
    ("link", "etas"),
    [
        ("probit", FAR),
        ("cloglog", [-800, *FAR, 200]),
        ("log", [-800, -40, -1.01, -1, -0.1, -1e-9]),
        ("identity", [1e-30, 1e-3, 0.5, 1 - 1e-9]),
    ],
)
def test_a_probability_is_exact_in_both_tails(link, etas, y):
    found = derivatives(dist.BernoulliLogitGLM.with_link(link), etas, y=y)
    wanted = exact(lambda eta: LOG_TAILS[link](eta)[1 - y], etas)
    np.testing.assert_allclose(found[:, :2], wanted[:, :2], rtol=1e-11, atol=1e-110)
    if link in ("probit", "cloglog"):
        np.testing.assert_allclose(found[:, 2:], wanted[:, 2:], rtol=1e-6, atol=1e-110)
    else:  # next to a bound, higher derivatives are exact on the scale of the distance from it
        units = np.minimum(1, np.minimum(np.abs(etas), np.abs(np.subtract(etas, 1))))[:, None] ** [1, 2]
        np.testing.assert_allclose(found[:, 2:] * units, wanted[:, 2:] * units, rtol=1e-9, atol=1e-13)


@pytest.mark.parametrize("link", [slow("probit"), "cloglog"])
@pytest.mark.parametrize(("low", "high"), [slow(-np.inf, 0.5), (-0.25, 0.5), slow(-0.25, np.inf)])
def test_an_ordered_class_is_exact_in_both_tails(link, low, high):
    def log_probability(eta):
        if link == "cloglog":
            below, above = (mp.exp(edge - eta) for edge in (low, high))
            return -below + (mp.log(-mp.expm1(below - above)) if above - below < 1000 else 0)
        sign = 1 if eta > 0 else -1
        return mp.log(abs(mp.ncdf(sign * (high - eta)) - mp.ncdf(sign * (low - eta))))

    found = derivatives(dist.OrderedLogisticGLM.with_link(link), FAR, y=1, low=low, high=high)
    np.testing.assert_allclose(found, exact(log_probability, FAR), rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize(
    ("glm", "link", "etas", "arguments", "log_density"),
    [
        (dist.PoissonLogGLM, "identity", POSITIVE, {}, lambda eta: 3 * mp.log(eta) - eta - mp.log(6)),
        (dist.GammaLogGLM, "inverse", POSITIVE, {"shape_": 2}, lambda eta: mp.log(12 * eta**2) - 6 * eta),
        (dist.NormalGLM, "log", FAR, {"sigma": 1}, lambda eta: -((3 - mp.exp(eta)) ** 2 + mp.log(2 * mp.pi)) / 2),
        (dist.NormalGLM, "inverse", [-40, -1e-3, 0.2], {"sigma": 1}, lambda eta: mp.log(mp.npdf(3, 1 / eta))),
    ],
)
def test_a_mean_is_exact_far_out(glm, link, etas, arguments, log_density):
    found = derivatives(glm.with_link(link), etas, y=3, **arguments)
    np.testing.assert_allclose(found, exact(log_density, etas), rtol=1e-10)


FAMILIES = {  # their other arguments, and SciPy's distribution of a given mean
    dist.BernoulliLogitGLM: ((), stats.bernoulli),
    dist.BinomialLogitGLM: ((7,), lambda mean: stats.binom(7, mean)),
    dist.BetaLogitGLM: ((9.0,), lambda mean: stats.beta(9 * mean, 9 * (1 - mean))),
    dist.PoissonLogGLM: ((), stats.poisson),
    dist.NegativeBinomialLogGLM: ((2.0,), lambda mean: stats.nbinom(2, 2 / (2 + mean))),
    dist.GammaLogGLM: ((2.0,), lambda mean: stats.gamma(2, scale=mean / 2)),
    dist.WeibullLogGLM: ((2.0,), lambda scale: stats.weibull_min(2, scale=scale)),
    dist.NormalGLM: ((2.0,), lambda mean: stats.norm(mean, 2)),
    dist.StudentTGLM: ((2.0, 5.0), lambda mean: stats.t(5, mean, 2)),
    dist.DoubleExponentialGLM: ((2.0,), lambda mean: stats.laplace(mean, 2)),
}
QUICK = [(dist.BernoulliLogitGLM, "probit")]
PAIRS = [(glm, link) for glm in FAMILIES for link in glm.links[1:]]
X = np.random.default_rng(0).uniform(-1, 1, (45, 2))
BETA, WEIGHTS = np.array([0.1, -0.2]), np.arange(45) % 3 * 0.7


def log_density(frozen, y):
    return frozen.logpmf(y) if hasattr(frozen.dist, "pmf") else frozen.logpdf(y)


def assert_same_total(ours, theirs, y, alpha):
    """Each takes alpha and beta. The gradient is checked against SciPy's differences."""
    point = np.append(alpha, BETA)
    value, slopes = jax.value_and_grad(lambda at: ours(at[0], at[1:])._weighted_total(y, WEIGHTS))(point)
    moved = [WEIGHTS @ theirs(at[0], at[1:]) for at in point + 1e-6 * np.vstack([np.eye(3), -np.eye(3)])]
    assert value == pytest.approx(WEIGHTS @ theirs(alpha, BETA), rel=1e-11)
    np.testing.assert_allclose(slopes, np.subtract(moved[:3], moved[3:]) / 2e-6, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(("glm", "link"), [pair if pair in QUICK else slow(*pair) for pair in PAIRS])
def test_each_family_takes_each_of_its_links(glm, link, backend):
    (others, frozen), alpha = FAMILIES[glm], -0.5 if link == "log" else 0.5

    def ours(alpha, beta):
        return glm.with_link(link)(X, alpha, beta, *others, backend=backend)

    def theirs(alpha, beta):
        return frozen(INVERSES[link](alpha + X @ beta))

    y = theirs(alpha, BETA).rvs(random_state=1)
    assert_same_total(ours, lambda *at: log_density(theirs(*at), y), y, alpha)
    if backend == "jax":
        np.testing.assert_allclose(ours(alpha, BETA).log_prob(y), log_density(theirs(alpha, BETA), y), rtol=1e-10)
        np.testing.assert_allclose(ours(alpha, BETA).mean, theirs(alpha, BETA).mean(), rtol=1e-12)
        errors = ours(alpha, BETA).sample(jax.random.key(0), (2000,)).mean(0) - theirs(alpha, BETA).mean()
        assert (np.abs(errors) < 4.5 * theirs(alpha, BETA).std() / 2000**0.5).all()


@pytest.mark.slow
@pytest.mark.parametrize("link", ["probit", "cloglog"])
def test_an_order_takes_a_link(link, backend):
    cuts, y = np.array([-0.5, 0.4]), np.arange(45) // 2 % 3

    def ours(alpha, beta):
        return dist.OrderedLogisticGLM.with_link(link)(X, beta, cuts * (1 + alpha), backend=backend)

    def probabilities(alpha, beta):
        return np.diff(INVERSES[link](cuts * (1 + alpha) - (X @ beta)[:, None]), prepend=0, append=1)

    assert_same_total(ours, lambda *at: np.log(probabilities(*at)[np.arange(45), y]), y, 0.5)
    if backend == "jax":
        shares = (np.asarray(ours(0.5, BETA).sample(jax.random.key(0), (2000,)))[..., None] == np.arange(3)).mean(0)
        np.testing.assert_allclose(shares, probabilities(0.5, BETA), atol=4.5 * 0.5 / 2000**0.5)


@pytest.mark.slow
@pytest.mark.parametrize("link", ["probit", "cloglog"])
def test_the_kernels_are_exact_in_both_tails(link, backend):
    etas, y = np.repeat(FAR, 2).astype(float), np.tile([0, 1], len(FAR))
    glm = dist.BernoulliLogitGLM.with_link(link)
    value, slopes = jax.value_and_grad(
        lambda alpha: glm(np.ones((len(y), 1)), alpha, np.zeros(1), backend=backend).total_log_prob(y)
    )(etas)
    wanted = np.vstack(
        [exact(lambda at, k=k: LOG_TAILS[link](at)[1 - k], [eta]) for eta, k in zip(etas, y, strict=True)]
    )
    assert value == pytest.approx(wanted[:, 0].sum(), rel=1e-12)
    np.testing.assert_allclose(slopes, wanted[:, 1], rtol=1e-11, atol=1e-110)


FLAGS, COUNTS = np.arange(45) % 4 == 0, np.arange(45) % 5
WRAPPED = {  # the GLM's family, the wrapper, the outcomes, and the log density given SciPy's distribution
    "censored": (
        dist.WeibullLogGLM,
        lambda glm: dist.RightCensoredDistribution(glm, FLAGS),
        COUNTS / 4 + 0.1,
        lambda base, y: np.where(FLAGS, base.logsf(y), base.logpdf(y)),
    ),
    "inflated": (
        dist.NegativeBinomialLogGLM,
        lambda glm: dist.ZeroInflatedGLM(glm, 0.0),
        COUNTS,
        lambda base, y: np.log(((y == 0) + base.pmf(y)) / 2),
    ),
    "hurdle": (
        dist.PoissonLogGLM,
        lambda glm: dist.HurdleGLM(glm, 0.0),
        COUNTS,
        lambda base, y: np.log(np.where(y == 0, 1, base.pmf(y) / base.sf(0)) / 2),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WRAPPED)
def test_a_link_composes_with_wrappers(name, backend):
    glm, wrapper, y, wanted = WRAPPED[name]
    others, frozen = FAMILIES[glm]

    def ours(alpha, beta):
        return wrapper(glm.with_link("identity")(X, alpha, beta, *others, backend=backend))

    assert_same_total(ours, lambda alpha, beta: wanted(frozen(alpha + X @ beta), y), y, 0.5)
    alpha = np.where(np.arange(45) == 20, -1.0, 0.5)  # that row is censored, or a zero
    assert ours(alpha, BETA).total_log_prob(y) == -np.inf
    if backend == "jax":
        rows = np.where(alpha < 0, -np.inf, wanted(frozen(0.5 + X @ BETA), y))
        np.testing.assert_allclose(ours(alpha, BETA).log_prob(y), rows, rtol=1e-10)


@pytest.mark.parametrize(
    ("glm", "link", "etas"),
    [
        (dist.BernoulliLogitGLM, "log", [0, 2]),
        (dist.BinomialLogitGLM, "identity", [-1, 0, 1, 2]),
        (dist.PoissonLogGLM, "identity", [-1, 0]),
        (dist.GammaLogGLM, "inverse", [-1, 0]),
        (dist.StudentTGLM, "inverse", [0]),
    ],
)
def test_a_mean_out_of_range_has_no_density(glm, link, etas):
    def rows(eta):
        return glm.with_link(link)(X[: len(etas)], eta, np.zeros(2), *FAMILIES[glm][0]).log_prob(
            np.ones(len(etas), int)
        )

    value, slopes = jax.jit(lambda eta: jax.jvp(rows, (eta,), (jnp.ones_like(eta),)))(np.array(etas, float))
    assert (value == -np.inf).all() and (slopes == 0).all()


def test_a_family_with_a_link_is_pickled_by_name():
    probit = dist.BernoulliLogitGLM.with_link("probit")
    assert pickle.loads(pickle.dumps(probit)) is probit
    assert dist.BernoulliLogitGLM.with_link("logit") is dist.BernoulliLogitGLM


def test_a_subclass_has_only_the_links_that_it_states():
    class Silent(dist.PoissonLogGLM):
        pass

    class Stated(dist.PoissonLogGLM):
        links = ("log", "identity")

    assert Stated.with_link("identity")(X, 2.0, BETA).mean == pytest.approx(2 + X @ BETA)
    with pytest.raises(ppl.OptionError, match="Silent cannot take link='identity'. Its class states no `links`"):
        Silent.with_link("identity")
