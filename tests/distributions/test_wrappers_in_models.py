"""Censoring, truncation and extra zeros as users meet them. tests/audit has their values in the far tails."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import ppl
from ppl import distributions as dist
from ppl.inference.arviz_versions import arviz

GENERATOR = np.random.default_rng(0)
X, BETA = GENERATOR.normal(size=(40, 2)), np.array([0.3, -0.2])
ETA, FLAGS = 0.5 + X @ BETA, np.arange(40) % 3 == 0
AMOUNTS, COUNTS = GENERATOR.uniform(0.1, 0.9, 40), GENERATOR.integers(4, size=40)
MEAN, SHARE = np.exp(ETA), special.expit(ETA)
TWINS = {  # a GLM's other arguments, the same distribution in SciPy, and outcomes
    "NormalGLM": ([2.0], stats.norm(ETA, 2), AMOUNTS),
    "LogNormalGLM": ([2.0], stats.lognorm(2, scale=MEAN), AMOUNTS),
    "WeibullLogGLM": ([2.0], stats.weibull_min(2, scale=MEAN), AMOUNTS),
    "DoubleExponentialGLM": ([2.0], stats.laplace(ETA, 2), AMOUNTS),
    "StudentTGLM": ([2.0, 3.0], stats.t(3, ETA, 2), AMOUNTS),
    "GammaLogGLM": ([2.0], stats.gamma(2, scale=MEAN / 2), AMOUNTS),
    "BetaLogitGLM": ([2.0], stats.beta(2 * SHARE, 2 * (1 - SHARE)), AMOUNTS),
    "PoissonLogGLM": ([], stats.poisson(MEAN), COUNTS),
    "NegativeBinomialLogGLM": ([2.0], stats.nbinom(2, 2 / (2 + MEAN)), COUNTS),
    "BinomialLogitGLM": ([5], stats.binom(5, SHARE), COUNTS),
}
IN_KERNELS = list(TWINS)[:4]


def glm(family, beta=BETA, backend=None):
    return getattr(dist, family)(X, 0.5, beta, *TWINS[family][0], backend=backend)


def density(twin, y):
    return twin.logpmf(y) if hasattr(twin, "logpmf") else twin.logpdf(y)


def observing(distribution, y, **options):
    """A model with no parameters, whose distribution is built inside it."""
    return ppl.model(lambda: ppl.observe("y", distribution(), y, **options))()


@pytest.mark.parametrize("family", TWINS)
@pytest.mark.integration
def test_every_scalar_glm_can_be_censored(family):
    _, twin, y = TWINS[family]
    backend = "opencl" if family in IN_KERNELS else "auto"

    def total(beta):
        return dist.RightCensoredDistribution(glm(family, beta, backend), FLAGS).total_log_prob(y)

    expected, both = np.where(FLAGS, twin.logsf(y), density(twin, y)), jax.jit(jax.value_and_grad(total))
    (value, gradient), step = both(BETA), np.array([1e-6, 2e-6])
    assert float(value) == pytest.approx(expected.sum(), rel=1e-11)
    np.testing.assert_allclose(gradient @ step, (both(BETA + step)[0] - both(BETA - step)[0]) / 2, rtol=1e-6)
    rows = jax.jit(lambda: dist.RightCensoredDistribution(glm(family), FLAGS).log_prob(y))()
    np.testing.assert_allclose(rows, expected, rtol=1e-10)


@pytest.mark.parametrize("family", list(TWINS)[4:])
def test_the_others_refuse_a_kernel(family):
    with pytest.raises(ppl.BackendError, match=f"censored or truncated {family}.*backend='jax'"):
        dist.RightCensoredDistribution(glm(family, backend="opencl"), FLAGS).total_log_prob(TWINS[family][2])

    @ppl.model
    def model():
        beta = ppl.assume("beta", dist.Flat(), shape=2)
        ppl.observe("fused", glm("NormalGLM", beta), AMOUNTS)
        ppl.observe("y", dist.TruncatedDistribution(glm(family, beta), high=5), TWINS[family][2])

    with pytest.raises(ppl.BackendError, match=family):
        ppl.LogDensity(model(), backend="opencl")


@pytest.mark.integration
def test_second_derivatives_pass_through_the_continued_fractions():
    def total(point):
        censored = dist.RightCensoredDistribution(dist.Gamma(*point), True)
        return censored.log_prob(np.array([0.5, 9.0])).sum()

    point, gradient = np.array([3.0, 1.5]), jax.jit(jax.grad(total))
    differences = [(gradient(point + step) - gradient(point - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(jax.jit(jax.jacrev(jax.grad(total)))(point), differences, rtol=1e-6)


def test_one_late_censored_row_halves_the_rate():
    @ppl.model
    def model(time, alive):
        rate = ppl.assume("rate", dist.HalfFlat())
        ppl.observe("time", dist.RightCensoredDistribution(dist.Exponential(rate), alive), time)

    result = ppl.maximum_likelihood(model([1.0] * 100 + [100.0], [False] * 100 + [True]))
    assert result.params["rate"] == pytest.approx(0.5, rel=1e-9)


@pytest.mark.parametrize("backend", ["jax", "cpu-form"], indirect=True)
@pytest.mark.integration
def test_intervals_with_every_kind_of_row(backend):
    twin, kind = TWINS["WeibullLogGLM"][1], np.arange(40) % 6
    left, right = np.isin(kind, [0, 4]), np.isin(kind, [1, 4])
    lower, upper = np.where(kind == 5, 0, AMOUNTS), np.where(kind == 2, AMOUNTS, 2 * AMOUNTS)
    bounds = pd.DataFrame({"lower": np.where(kind == 0, np.nan, lower), "upper": np.where(kind == 1, np.inf, upper)})
    inside = twin.cdf(upper) - twin.cdf(lower)
    choices = [twin.cdf(upper), twin.sf(lower), twin.pdf(AMOUNTS), inside, 1 - inside, inside]
    expected, keep = np.log(np.choose(kind, choices)), np.arange(40) != 7

    @ppl.model
    def model(bounds, mask=True):
        base = glm("WeibullLogGLM", ppl.assume("beta", dist.Flat(), shape=2), backend)
        ppl.observe("y", dist.IntervalCensoredDistribution(base, left, right).mask(mask), bounds)

    assert ppl.log_likelihood(model(bounds, keep), {"beta": BETA}) == pytest.approx(expected[keep].sum(), rel=1e-11)
    mode = ppl.maximum_likelihood(model(bounds))
    assert mode.bic == pytest.approx(2 * np.log(40) - 2 * mode.log_likelihood)
    assert ppl.posterior_predictive(model(bounds), mode).posterior_predictive["y"].shape == (1, 1, 40)
    scores = ppl.pointwise_log_likelihood(model(bounds), mode).log_likelihood["y"]
    assert scores.shape == (1, 1, 40) and float(scores.sum()) == pytest.approx(mode.log_likelihood)


@pytest.mark.parametrize("base", [lambda: glm("WeibullLogGLM"), lambda: dist.Weibull(MEAN, 2.0)], ids=["glm", "plain"])
@pytest.mark.parametrize(
    ("flags", "y", "message"),
    [
        (1 + FLAGS, AMOUNTS, "censored is 2 at row 0, but must be 0 or 1.*status == 1"),
        (np.where(FLAGS, np.nan, 0), AMOUNTS, "censored is NaN"),
        (pd.Series(np.where(FLAGS, "alive", "dead"), dtype="category"), AMOUNTS, "censored holds labels"),
        (FLAGS[:5], AMOUNTS, r"censored has shape \(5,\)"),
        (FLAGS[:, None], AMOUNTS, "do not pair up"),
        (None, AMOUNTS, "censored is None"),
        (pd.Series(FLAGS)[::-1], pd.Series(AMOUNTS), "rows of censored and y do not line up"),
        (FLAGS, np.where(FLAGS, np.nan, AMOUNTS), "y is NaN"),
        (FLAGS, -AMOUNTS, "at row 0, but must be a number from 0 up"),
    ],
)
def test_bad_flags_and_outcomes(base, flags, y, message):
    with pytest.raises(ppl.DataError, match=message):
        ppl.check_model(observing(lambda: dist.RightCensoredDistribution(base(), flags), y))


def test_a_time_of_zero_may_be_censored_but_not_exact():
    y, twin = np.where(FLAGS, 0, AMOUNTS), TWINS["WeibullLogGLM"][1]
    found = dist.RightCensoredDistribution(glm("WeibullLogGLM"), FLAGS).total_log_prob(y)
    assert float(found) == pytest.approx(twin.logpdf(AMOUNTS)[~FLAGS].sum())
    with pytest.raises(ppl.DataError, match="y is 0 at row 0, but must be positive"):
        dist.RightCensoredDistribution(glm("WeibullLogGLM"), ~FLAGS).total_log_prob(y)


NORMAL = dist.Normal(0, 1)


@pytest.mark.parametrize(
    ("make", "y", "error", "message"),
    [
        (lambda: dist.IntervalCensoredDistribution(NORMAL, 0, 0), [[0, 1], [2, 1]], ppl.DataError, "1] at row 1"),
        (lambda: dist.IntervalCensoredDistribution(NORMAL, 0, 0), [[0, np.nan]], ppl.DataError, "right_censored"),
        (lambda: dist.IntervalCensoredDistribution(NORMAL, 0, 0), [0, 1, 2], ppl.DataError, "two columns"),
        (lambda: dist.TruncatedNormal(low=2, high=1), 1.5, ppl.DataError, "leaves nothing"),
        (lambda: dist.TruncatedNormal(low=np.nan), 1.5, ppl.DataError, "low is NaN"),
        (lambda: dist.TruncatedNormal(0, -1, low=0), 1.5, ppl.DataError, "scale is -1"),
        (lambda: dist.TruncatedDistribution(dist.Poisson(2), 1), [1, 0], ppl.DataError, "0 at row 1.*from 1 up"),
        (lambda: dist.HurdleGLM(glm("PoissonLogGLM"), np.nan), COUNTS, ppl.DataError, "zero_logit is NaN"),
        (lambda: dist.HurdleGLM(glm("PoissonLogGLM"), 0), AMOUNTS, ppl.DataError, "whole number"),
        (lambda: dist.ZeroInflatedGLM(glm("GammaLogGLM"), 0), AMOUNTS, ppl.ModelError, "Use HurdleGLM"),
        (lambda: dist.ZeroInflatedGLM(dist.Poisson(1), 0), COUNTS, ppl.ModelError, "needs a GLM"),
        (lambda: dist.RightCensoredDistribution(dist.VonMises(0, 1), 1), 0, ppl.ModelError, "no stable"),
        (
            lambda: dist.TruncatedDistribution(dist.LeftCensoredDistribution(NORMAL), 0),
            1,
            ppl.ModelError,
            "censor last",
        ),
    ],
)
def test_other_mistakes(make, y, error, message):
    with pytest.raises(error, match=message):
        ppl.check_model(observing(make, y))


def test_a_base_of_the_users_brings_its_own_tails():
    class Rayleigh(dist.Distribution):
        support = dist.constraints.positive

        def log_prob(self, y):
            return jnp.log(y) - y * y / 2

        def log_sf(self, y):
            return -y * y / 2

        def log_cdf(self, y):
            return jnp.log(-jnp.expm1(self.log_sf(y)))

    found = dist.TruncatedDistribution(Rayleigh(), low=50.0).log_prob(51.0)
    assert float(found) == pytest.approx(stats.rayleigh.logpdf(51) - stats.rayleigh.logsf(50))


def test_a_truncated_prior_keeps_to_the_support_of_its_base():
    model = ppl.model(lambda: ppl.assume("s", dist.TruncatedDistribution(dist.LogNormal(0, 1), high=2)))()
    draws = ppl.sample(model, seed=1, chains=2).posterior["s"]
    expected = stats.lognorm(1).expect(ub=2, conditional=True)
    assert abs(float(draws.mean()) - expected) < 4 * float(arviz().mcse(draws.to_dataset())["s"])


def test_a_truncated_draw_moves_with_its_parameters():
    def draws(loc):
        return dist.TruncatedNormal(loc, 1.0, low=1.0).sample(jax.random.key(0), (4000,))

    slopes = np.asarray(jax.jit(jax.jacfwd(draws))(0.0))
    assert abs(slopes.mean() - stats.truncnorm(1, np.inf).var()) < 4 * stats.sem(slopes)
    shares = np.array([1e-9, 0.3, 0.99])
    found = jax.jit(dist.TruncatedNormal(0, 1, low=30.0, high=31.0).icdf)(shares)
    np.testing.assert_allclose(found, stats.truncnorm(30, 31).ppf(shares), rtol=1e-12)


@ppl.model
def survival(d):
    beta = ppl.assume("beta", dist.Normal(0, 1), shape=2)
    times = dist.WeibullLogGLM(d[["a", "b"]], 0.5, beta, 2.0)
    ppl.observe("time", dist.RightCensoredDistribution(times, d["status"] == 1), d["time"])


def test_prediction_and_loo_from_a_censored_glm():
    d = pd.DataFrame(X, columns=["a", "b"]).assign(time=MEAN * GENERATOR.weibull(2, 40), status=2 - FLAGS)
    fit = ppl.laplace(survival(d), seed=1)
    assert fit.posterior["beta_dim_0"].values.tolist() == ["a", "b"]
    twin = stats.weibull_min(2, scale=np.exp(0.5 + fit.posterior["beta"].values @ X.T))
    predicted = ppl.posterior_predictive(survival(d[["b", "a"]]), fit, seed=1).posterior_predictive["time"]
    assert (
        predicted.attrs["censored"].startswith("no")
        and stats.kstest(twin.cdf(predicted).ravel(), "uniform").pvalue > 1e-3
    )
    scored = ppl.pointwise_log_likelihood(survival(d), fit)
    expected = np.where(FLAGS, twin.logsf(d.time.to_numpy()), twin.logpdf(d.time.to_numpy()))
    np.testing.assert_allclose(scored.log_likelihood["time"], expected, rtol=1e-10)
    assert float(arviz().loo(scored, pointwise=True).pareto_k.max()) < 1


class Geometric(dist.GLM):
    """A count family of the user's, with no tails, and a base that is not 0 at 0."""

    formula = dist.Formula(
        lambda y, eta: (y * eta - (y + 1) * jax.nn.softplus(eta) - 3, {"eta": y - (y + 1) * jax.nn.sigmoid(eta)}),
        lambda y: (3 + 0 * jax.scipy.special.digamma(y + 1), {}),
    )
    support = dist.constraints.nonnegative_integer

    def draw(self, key, eta):
        return jax.random.geometric(key, jax.nn.sigmoid(-eta)) - 1


@pytest.mark.parametrize("wrapper", ["ZeroInflatedGLM", "HurdleGLM"])
@pytest.mark.parametrize("family", ["NegativeBinomialLogGLM", "BinomialLogitGLM", "own"])
@pytest.mark.integration
def test_extra_zeros_in_sums_rows_and_draws(wrapper, family):
    base = Geometric(X, 0.5, BETA, backend="opencl") if family == "own" else glm(family, backend="opencl")
    twin, gate = stats.geom(1 - SHARE, -1) if family == "own" else TWINS[family][1], special.expit(X[:, 0])

    def mass(y):
        own = twin.pmf(y) if wrapper == "ZeroInflatedGLM" else twin.pmf(y) * (y > 0) / twin.sf(0)
        return gate * (y == 0) + (1 - gate) * own

    wrapped = getattr(dist, wrapper)(base, X[:, 0])
    assert float(wrapped.total_log_prob(COUNTS)) == pytest.approx(np.log(mass(COUNTS)).sum(), rel=1e-11)
    rows, draws = jax.jit(lambda key: (wrapped.log_prob(COUNTS), wrapped.sample(key, (500,))))(jax.random.key(0))
    np.testing.assert_allclose(rows, np.log(mass(COUNTS)), rtol=1e-10)
    expected = 500 * np.array([mass(y).sum() for y in range(4)])
    found = np.bincount(np.minimum(draws, 4).ravel())
    assert stats.chisquare(found, [*expected, draws.size - expected.sum()]).pvalue > 1e-3


@pytest.mark.integration
def test_an_infinite_bound_cuts_nothing_off(backend):
    high = np.where(FLAGS, np.inf, 1.0)

    @ppl.model
    def model(y):
        alpha = ppl.assume("alpha", dist.TruncatedNormal(1.0, 1.0, low=0.0, high=np.inf))
        glm = dist.NormalGLM(X, alpha, BETA, 2.0, backend=backend)
        ppl.observe("y", dist.TruncatedDistribution(glm, -np.inf, high), y)

    rows = stats.truncnorm.logpdf(AMOUNTS, -np.inf, (high - ETA) / 2, ETA, 2)
    expected = rows.sum() + stats.truncnorm.logpdf(0.5, -1, np.inf, 1)
    assert ppl.log_joint(model(AMOUNTS), {"alpha": 0.5}) == pytest.approx(expected, rel=1e-12)
    ppl.testing.check_gradient(model(AMOUNTS))


def test_a_masked_row_may_lack_its_flag():
    kept = np.arange(40) % 4 > 0

    @ppl.model
    def model(y, flags):
        glm = dist.NormalGLM(X, ppl.assume("alpha", dist.Flat()), BETA, 2.0)
        ppl.observe("y", dist.RightCensoredDistribution(glm, flags).mask(kept), y)

    gappy = model(pd.Series(AMOUNTS).where(kept), pd.Series(FLAGS, dtype="boolean").where(kept))
    rows = np.where(FLAGS, stats.norm.logsf(AMOUNTS, ETA, 2), stats.norm.logpdf(AMOUNTS, ETA, 2))
    assert ppl.log_likelihood(gappy, {"alpha": 0.5}) == pytest.approx(rows[kept].sum())


def test_flags_from_a_negated_event_need_not_be_in_new_data():
    @ppl.model
    def model(d):
        glm = dist.LogNormalGLM(d[["x"]], ppl.assume("alpha", dist.Flat()), [1.0], 1e-9)
        ppl.observe("y", dist.RightCensoredDistribution(glm, ~d["dead"]), d["y"])

    result = ppl.maximum_likelihood(model(pd.DataFrame({"x": [0.0, 1], "y": [1, np.e], "dead": True})))
    predicted = ppl.posterior_predictive(model(pd.DataFrame({"x": [2.0]})), result, seed=1).posterior_predictive
    assert predicted["y"].item() == pytest.approx(np.exp(2))


@pytest.mark.parametrize(
    "around",
    [
        lambda glm: dist.Mixture(dist.Categorical(np.array([0.5, 0.5])), [glm, glm]),
        lambda glm: dist.TransformedDistribution(glm, dist.transforms.AffineTransform(0.0, 2.0)),
    ],
)
def test_a_kernel_that_cannot_run_inside_another_distribution_is_refused(around):
    model = ppl.model(lambda y: ppl.observe("y", around(dist.NormalGLM(X, 0.5, BETA, 2.0, backend="opencl")), y))
    with pytest.raises(ppl.BackendError, match="has no kernel"):
        ppl.check_model(model(AMOUNTS))


def test_truncated_draws_outside_a_model_are_compiled_once(compilations):
    dist.TruncatedNormal(0.0, 1.0, low=1.0).sample(jax.random.key(0), (7,))
    compilations.clear()
    draws = dist.TruncatedNormal(0.0, 1.0, low=2.0).sample(jax.random.key(1), (7,))
    assert not compilations and draws.min() >= 2


def test_limits_on_both_sides():
    right = dist.RightCensoredDistribution(dist.Normal(0, 1), np.array([False, False, True]))
    both = dist.LeftCensoredDistribution(right, np.array([True, False, False]))
    expected = [stats.norm.logcdf(1), stats.norm.logpdf(2), stats.norm.logsf(4)]
    np.testing.assert_allclose(both.log_prob(np.array([1.0, 2.0, 4.0])), expected)
