import pickle

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy import optimize, stats

import ppl
from examples import mixed_models
from ppl import distributions as dist
from ppl.inference.marginal.sparsity import find_links
from tests.demos import ADTYPES

# From lme4 1.1 (ML) and, for the last two, glmmTMB 1.1.5: the log likelihood, estimates, standard errors and scales.
# InstEval has only its first three coefficients here.
R_FITS = {
    "sleepstudy": (-875.969672, [251.405105, 10.467286], [6.632276, 1.502237], [23.780564, 5.716834]),
    "Penicillin": (-166.094174, [22.972222], [0.744596], [0.845572, 1.770646]),
    "Pastes": (-123.997233, [60.053333], [0.642135], [1.095060, 2.904078]),
    "Dyestuff2": (-81.436518, [5.6656], [0.666986], [0.0]),
    "InstEval": (
        -118847.856743,
        [3.327228, -0.093296, -0.117725],
        [0.073053, 0.013470, 0.109757],
        [0.325882, 0.511304],
    ),
    "Chem97": (-70547.098365, [5.246832, 2.560076, 0.741417], [0.035465, 0.017121, 0.030339], [0.136808, 1.063987]),
    "cbpp": (
        -92.026282,
        [-1.398532, -0.992332, -1.128671, -1.580314],
        [0.232472, 0.306642, 0.326638, 0.427437],
        [0.642262],
    ),
    "VerbAgg": (
        -4075.699860,
        [0.199065, 0.057429, 0.320717, -1.058804, -2.105390, -1.055456],
        [0.406533, 0.016839, 0.191927, 0.257284, 0.259468, 0.210783],
        [1.339704, 0.495306],
    ),
}
quiet = pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")


@pytest.mark.parametrize("name", R_FITS)
@pytest.mark.integration
def test_the_fits_of_lme4_and_glmmtmb(name):
    (model, effects), (log_likelihood, estimates, errors, scales) = mixed_models.load(name), R_FITS[name]
    result = ppl.maximum_likelihood(model, marginalize=effects)
    found = result.summary().filter(regex="^(alpha|beta)", axis=0)[: len(estimates)]
    assert result.log_likelihood == pytest.approx(log_likelihood, abs=0.002)
    np.testing.assert_array_less(np.abs(found["estimate"] - estimates), 0.02 * np.array(errors))
    np.testing.assert_allclose(found["stderr"], errors, rtol=0.02)
    np.testing.assert_allclose(result.summary().filter(regex="^scale", axis=0)["estimate"], scales, 2e-3, atol=1e-3)
    assert result.converged and bool(result.singular) == (name == "Dyestuff2")


GROUP = np.arange(8).repeat(5)
SAME_GROUP = GROUP[:, None] == GROUP


@ppl.model
def intercepts(y, spelling="centred"):
    mean, scale = ppl.assume("mean", dist.Normal(0, 10)), ppl.assume("scale", dist.HalfNormal(3))
    if spelling == "centred":
        u = ppl.assume("u", dist.Normal(mean, scale), shape=8)
    else:
        u = mean + scale * ppl.assume("u", dist.Normal(0, 1), shape=8)
    ppl.observe("y", dist.Normal(u[GROUP], ppl.assume("sigma", dist.HalfNormal(3))), y)


def outcomes(scale, seed=0):
    generator = np.random.default_rng(seed)
    return 5 + generator.normal(size=40) + generator.normal(0, scale, 8)[GROUP]


def exact_log_likelihood(y, mean, scale, sigma):
    return stats.multivariate_normal.logpdf(y, np.full(40, mean), scale**2 * SAME_GROUP + sigma**2 * np.eye(40))


Y = outcomes(1.5)


def test_a_balanced_design_has_its_closed_form():
    result, means = ppl.maximum_likelihood(intercepts(Y), marginalize="u"), Y.reshape(8, 5).mean(axis=1)
    within = np.sum((Y - means[GROUP]) ** 2) / 32
    between = means.var() - within / 5
    shrinkage = between / means.var()
    expected = [Y.mean(), between**0.5, within**0.5]
    np.testing.assert_allclose(result.summary()["estimate"], expected, rtol=1e-6)
    assert result.aic == pytest.approx(6 - 2 * exact_log_likelihood(Y, *expected), abs=1e-6)
    assert result.bic - result.aic == pytest.approx(3 * np.log(40) - 6)
    np.testing.assert_allclose(result.params["u"], Y.mean() + shrinkage * (means - Y.mean()), rtol=1e-6)
    np.testing.assert_allclose(result.stderr["u"], np.sqrt(shrinkage * within / 5), rtol=1e-5)
    assert list(result.cov) == ["mean", "scale", "sigma"] and len(result.summary(effects=True)) == 11
    assert "integrated out: u" in repr(pickle.loads(pickle.dumps(result)))
    assert ppl.posterior_predictive(intercepts(None), result).posterior_predictive["y"].shape[-1] == 40


@pytest.mark.parametrize("adtype", ADTYPES, ids=repr)
@pytest.mark.parametrize("spelling", ["centred", "non-centred"])
def test_a_map_under_each_ad_type(adtype, spelling):
    def density(p):
        return exact_log_likelihood(Y, *p) + stats.norm.logpdf(p[0], 0, 10) + stats.halfnorm.logpdf(p[1:], 0, 3).sum()

    expected = optimize.minimize(lambda p: -density(p), [5, 1, 1], method="Nelder-Mead", tol=1e-9).x
    with ppl.ADTypeCheck(adtype):
        result = ppl.maximum_a_posteriori(intercepts(Y, spelling), marginalize=["u"], adtype=adtype)
    np.testing.assert_allclose(result.summary()["estimate"], expected, rtol=1e-3)
    assert result.log_density == pytest.approx(density(expected), abs=1e-4)
    assert result.log_likelihood == pytest.approx(exact_log_likelihood(Y, *result.summary()["estimate"]), abs=1e-4)


@pytest.mark.integration
def test_an_optimiser_of_the_users_own():
    expected = ppl.maximum_likelihood(intercepts(Y), marginalize="u")
    start = {name: 1.1 * expected.params[name] for name in ("mean", "scale", "sigma")}
    found = ppl.maximum_likelihood(intercepts(Y), marginalize="u", optimizer=optax.lbfgs(), init=start)
    np.testing.assert_allclose(found.summary(), expected.summary(), rtol=1e-3)


def test_an_optimiser_with_no_line_search_is_not_traced_at_each_step():
    traces, adam = [], optax.adam(0.02)
    counted = optax.GradientTransformation(adam.init, lambda *arguments: traces.append(1) or adam.update(*arguments))
    expected = ppl.maximum_likelihood(intercepts(Y), marginalize="u")
    start = {name: 1.1 * expected.params[name] for name in ("mean", "scale", "sigma")}
    found = ppl.maximum_likelihood(intercepts(Y), marginalize="u", optimizer=counted, init=start)
    np.testing.assert_allclose(found.summary(), expected.summary(), rtol=1e-3)
    assert 0 < len(traces) < 5


@pytest.mark.parametrize(("adtype", "tolerance"), [(ppl.AutoReverse(), 1e-9), (ppl.AutoFiniteDiff(), 1e-4)])
@pytest.mark.parametrize(("spelling", "unit"), [("centred", 1), ("centred", 1e-3), ("non-centred", 1e3)])
def test_a_scale_at_zero_is_reported_and_the_rest_is_right(spelling, unit, adtype, tolerance):
    y = unit * outcomes(0, seed=2)
    assert y.reshape(8, 5).mean(axis=1).var() < y.reshape(8, 5).var(axis=1, ddof=1).mean() / 5
    result = ppl.maximum_likelihood(intercepts(y, spelling), marginalize="u", adtype=adtype)
    assert result.converged and result.params["scale"] == 0 and np.isnan(result.stderr["scale"])
    assert "singular fit, with no standard error for scale:" in result.notes[0] and result.singular == ("scale",)
    assert result.log_likelihood == pytest.approx(stats.norm.logpdf(y, y.mean(), y.std()).sum(), abs=tolerance)
    assert result.stderr["mean"] == pytest.approx(y.std() / 40**0.5, rel=1e-3)


@pytest.mark.integration
def test_a_correlation_at_one_is_reported():
    generator = np.random.default_rng(19)
    x = generator.normal(size=40)
    y = 5 + x + generator.normal(size=40) + generator.normal(0, 0.5, 8)[GROUP] * (1 + x / 2)
    design = np.c_[np.ones(40), x]

    @ppl.model
    def slopes():
        root = ppl.assume("scales", dist.HalfFlat(), shape=2)[:, None] * ppl.assume("L", dist.LKJCholesky(2))
        u = ppl.assume("u", dist.MultivariateNormal(ppl.assume("b", dist.Flat(), shape=2), scale_tril=root), shape=8)
        ppl.observe("y", dist.Normal((u[GROUP] * design).sum(axis=1), ppl.assume("sigma", dist.HalfFlat())), y)

    def of_rank_one(p):
        covariance = p[4] ** 2 * np.eye(40) + SAME_GROUP * np.outer(design @ p[2:4], design @ p[2:4])
        return -stats.multivariate_normal.logpdf(y, design @ p[:2], covariance)

    result = ppl.maximum_likelihood(slopes(), marginalize="u")
    assert result.converged and result.singular == ("L",)
    assert result.log_likelihood == pytest.approx(-optimize.minimize(of_rank_one, [5, 1, 0.5, 0.1, 1]).fun, abs=1e-3)
    assert abs(result.params["L"][1, 0]) > 0.999 and np.isfinite(result.stderr["b"]).all()


@quiet
@pytest.mark.integration
def test_laplace_draws_the_effects_given_each_draw():
    fit = ppl.laplace(intercepts(Y), marginalize="u", seed=1).posterior
    mean, scale, sigma = (fit[name].values[0, :, None] for name in ("mean", "scale", "sigma"))
    precision = scale**-2 + 5 / sigma**2
    z = (fit["u"].values[0] - (mean / scale**2 + Y.reshape(8, 5).sum(axis=1) / sigma**2) / precision) * precision**0.5
    assert stats.kstest(z.ravel(), stats.norm.cdf).pvalue > 0.001

    def density(p):
        scales = np.exp(p[1:])
        priors = stats.norm.logpdf(p[0], 0, 10) + stats.halfnorm.logpdf(scales, 0, 3).sum() + p[1:].sum()
        return exact_log_likelihood(Y, p[0], *scales) + priors

    free = np.c_[mean, np.log(scale), np.log(sigma)]
    errors = free.mean(axis=0) - optimize.minimize(lambda p: -density(p), [5, 0, 0]).x
    np.testing.assert_array_less(np.abs(errors), 4 * free.std(axis=0) / 1000**0.5)


@pytest.mark.parametrize("spelling", ["centred", "non-centred"])
@pytest.mark.parametrize("routine", [ppl.maximum_a_posteriori, ppl.maximum_likelihood])
def test_a_joint_mode_warns(routine, spelling):
    with pytest.warns(ppl.ConvergenceWarning) as caught:
        routine(intercepts(Y, spelling))
    assert any("marginalize=['u']" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("routine", [ppl.maximum_a_posteriori, ppl.maximum_likelihood])
def test_a_prior_scaled_by_the_residuals_is_no_hierarchy(routine):
    @ppl.model
    def conjugate():
        sigma = ppl.assume("sigma", dist.HalfNormal(3))
        ppl.observe("y", dist.Normal(ppl.assume("b", dist.Normal(0, 10 * sigma), shape=2)[GROUP % 2], sigma), Y)

    assert not routine(conjugate()).problems


@ppl.model
def crossed(first, second, centring=0.0):
    scale = ppl.assume("scale", dist.HalfNormal(1))
    u, v = (ppl.assume(name, dist.Normal(0, scale), shape=n) for name, n in (("u", first), ("v", second)))
    ppl.observe("y", dist.Normal(u - centring * u.mean() + v[np.arange(first) % second], 1), np.cos(np.arange(first)))


@ppl.model
def cornered():
    u = ppl.assume("u", dist.Normal(0, ppl.assume("scale", dist.HalfNormal(1))), shape=8)
    ppl.observe("y", dist.Laplace(u[GROUP], 1), Y)


@pytest.mark.parametrize(
    ("model", "sites", "message"),
    [
        (intercepts(Y), ["U"], "not a parameter"),
        (intercepts(Y), ["y"], "not a parameter"),
        (intercepts(Y), True, "list of site names"),
        (intercepts(Y), ["u", "mean", "scale", "sigma"], "none to estimate"),
        (cornered(), "u", "kinks"),
    ],
)
def test_what_cannot_be_integrated_is_refused(model, sites, message):
    with pytest.raises(ppl.OptionError, match=message):
        ppl.maximum_likelihood(model, marginalize=sites)


def test_a_corner_is_limited_by_memory_and_nested_factors_are_not(monkeypatch):
    monkeypatch.setattr("ppl.structure.cholesky.free_memory", lambda: 10**8)
    with pytest.raises(ppl.OptionError, match="'u' takes a dense matrix over 6,000 effects.* linked to each other"):
        ppl.maximum_likelihood(crossed(6000, 3, centring=1.0), marginalize=["u", "v"])
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {name: generator.integers(6000, size=60_000) for name in "gh"} | {"pupil": np.arange(60_000) // 3}
    )
    frame = frame.assign(school=frame.pupil // 2, district=frame.pupil // 4)
    frame["y"] = sum(generator.normal(size=60_000)[frame[name]] for name in ("pupil", "school", "district"))
    frame["y"] += generator.normal(size=60_000)
    with pytest.raises(ppl.OptionError, match=r"dense matrix over [56],\d{3} of them.* 100 MB of memory is free"):
        ppl.maximum_likelihood(ppl.regression("y ~ (1 | g) + (1 | h)", frame))
    table = ppl.maximum_likelihood(ppl.regression("y ~ (1 | district) + (1 | school) + (1 | pupil)", frame)).summary()
    np.testing.assert_array_less(abs(table["estimate"].iloc[1:] - 1), 4 * table["stderr"].iloc[1:])


def test_effects_with_no_peak_are_an_error():
    @ppl.model
    def unused():
        ppl.assume("u", dist.Flat(), shape=3)
        ppl.factor("f", -jnp.square(ppl.assume("m", dist.Flat())))

    with pytest.raises(ppl.ModelError, match="u cannot be integrated out"):
        ppl.maximum_likelihood(unused(), marginalize="u")


@pytest.mark.parametrize("seed", range(4))
def test_sparse_links_are_found(seed):
    generator, size = np.random.default_rng(seed), 600 + 77 * seed
    links = sp.random_array((size, size), density=0.001 * (1 + seed), rng=generator)
    matrix = (links @ links.T + sp.eye_array(size)).tocsr()
    np.testing.assert_allclose(find_links(matrix.dot, size, may_be_dense=True).toarray(), matrix.toarray())


def test_a_diagonal_of_any_size_takes_few_gradients():
    calls = []
    assert find_links(lambda v: calls.append(1) or 2 * v, 100_000, may_be_dense=False).nnz == 100_000
    assert len(calls) < 150
