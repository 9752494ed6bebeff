import pickle
from functools import cache
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import ppl
from ppl import distributions as dist
from ppl.inference.modes.result import flattened
from ppl.inference.optimisation.curvature import measure
from ppl.inference.optimisation.objective import Objective
from tests.demos import ADTYPES, DEMOS, assert_moments, counts, normal_mean, ordinal, rand, regression


@pytest.mark.parametrize("name", DEMOS)
def test_closed_forms(name):
    demo = DEMOS[name]()
    for routine, expected in ((ppl.maximum_a_posteriori, demo.map), (ppl.maximum_likelihood, demo.mle)):
        result = routine(demo.model)
        assert result.converged
        np.testing.assert_allclose(flattened(result.params), flattened(expected), rtol=1e-7)
        assert result.log_likelihood == pytest.approx(ppl.log_likelihood(demo.model, expected))


@pytest.mark.parametrize("adtype", ADTYPES, ids=repr)
def test_under_every_ad_type(adtype):
    assert ppl.maximum_likelihood(normal_mean(), adtype=adtype).params["m"] == pytest.approx(2)
    result = ppl.maximum_a_posteriori(normal_mean(), adtype=adtype)
    assert (result.params["m"], result.stderr["m"]) == pytest.approx((1, 0.5**0.5), rel=1e-5)
    assert (result.adtype, result.backend) == (adtype, "jax")


def test_modes_leave_the_jacobian_out_and_intervals_stay_in_the_support():
    result = ppl.maximum_a_posteriori(ppl.model(lambda: ppl.assume("g", dist.Gamma(3, 1)))())
    spread = np.exp(stats.norm.ppf(0.975) / 2**0.5)
    np.testing.assert_allclose(result.summary().loc["g"], [2, 2**0.5, 2 / spread, 2 * spread], rtol=1e-4)


@ppl.model
def successes(x, y, trials):
    alpha, beta = ppl.assume("alpha", dist.Flat()), ppl.assume("beta", dist.Flat(), shape=x.shape[1])
    ppl.observe("y", dist.BinomialLogitGLM(x, alpha, beta, trials), y)


@cache
def with_statsmodels(family):
    """The model, and statsmodels' estimates, standard errors and fit on our scale."""
    x, y = rand()
    votes = sm.datasets.anes96.load_pandas().data
    predictors = votes[["logpopul", "selfLR", "age", "educ", "income"]]
    if family == "ordered":
        peer = OrderedModel(votes["PID"], predictors, distr="logit").fit(method="newton", maxiter=100, disp=0)
        jacobian = np.eye(11)
        jacobian[5:, 5:] = np.tril(np.tile(np.r_[1, np.exp(peer.params.iloc[6:])], (6, 1)))
        estimates = np.r_[peer.params.iloc[:5], peer.model.transform_threshold_params(peer.params.values)[1:-1]]
        return (
            ordinal(predictors, votes["PID"], 7),
            estimates,
            np.sqrt(np.diag(jacobian @ peer.cov_params().values @ jacobian.T)),
            peer,
        )
    if family == "bernoulli":
        model, peer = (
            regression(predictors, votes["vote"], "BernoulliLogitGLM"),
            sm.Logit(votes["vote"], sm.add_constant(predictors)).fit(disp=0),
        )
    elif family == "binomial":
        star = sm.datasets.star98.load_pandas()
        model = successes(star.exog, star.endog["NABOVE"], star.endog.sum(axis=1))
        peer = sm.GLM(star.endog, sm.add_constant(star.exog), sm.families.Binomial()).fit(tol=1e-12)
    elif family == "poisson":
        model, peer = regression(x, y), sm.Poisson(y, sm.add_constant(x)).fit(disp=0)
    else:
        model, rough = regression(x, y, "NegativeBinomialLogGLM", ["phi"]), sm.NegativeBinomial(y, sm.add_constant(x))
        peer = rough.fit(rough.fit(disp=0, maxiter=200).params, method="newton", disp=0)
        dispersion = peer.params.iloc[-1]
        return (
            model,
            np.r_[peer.params.iloc[:-1], 1 / dispersion],
            np.r_[peer.bse.iloc[:-1], peer.bse.iloc[-1] / dispersion**2],
            peer,
        )
    return model, peer.params.values, peer.bse.values, peer


@pytest.mark.parametrize("adtype", ADTYPES, ids=repr)
@pytest.mark.parametrize("backend", ["jax", "opencl"])
@pytest.mark.parametrize("family", ["bernoulli", "binomial", "poisson", "negative binomial", "ordered"])
def test_against_statsmodels(family, backend, adtype):
    model, estimates, errors, peer = with_statsmodels(family)
    result = ppl.maximum_likelihood(model, adtype=adtype, backend=backend)
    assert result.converged and result.backend == backend
    np.testing.assert_array_less(np.abs(flattened(result.params) - estimates), 0.01 * errors)
    np.testing.assert_allclose(flattened(result.stderr), errors, rtol=0.002)
    bic = peer.bic_llf if family == "binomial" else peer.bic
    assert (result.log_likelihood, result.aic, result.bic) == pytest.approx((peer.llf, peer.aic, bic), abs=1e-3)


@pytest.mark.parametrize(
    ("adtype", "backend"), [*((adtype, "jax") for adtype in ADTYPES), (ADTYPES[0], "opencl")], ids=repr
)
def test_median_regression_reaches_the_kink(adtype, backend):
    data = sm.datasets.engel.load_pandas().data
    model = regression(data[["income"]], data["foodexp"], "DoubleExponentialGLM", ["scale"])
    with pytest.warns(ppl.ConvergenceWarning, match="curvature gives it no standard errors"):
        result = ppl.maximum_likelihood(model, adtype=adtype, backend=backend)
    peer = sm.QuantReg(data["foodexp"], sm.add_constant(data["income"])).fit(q=0.5, p_tol=1e-10)
    residuals = data["foodexp"] - result.params["alpha"] - result.params["beta"][0] * data["income"]
    assert residuals.abs().sum() == pytest.approx(peer.resid.abs().sum(), rel=1e-6)
    assert result.converged and np.isnan(flattened(result.stderr)).all()


def test_a_lasso_mode_is_a_kink():
    @ppl.model
    def lasso(y):
        ppl.observe("y", dist.Normal(ppl.assume("m", dist.DoubleExponential(0, 1), shape=3), 1), y)

    with pytest.warns(ppl.ConvergenceWarning, match="kink"):
        np.testing.assert_allclose(ppl.maximum_a_posteriori(lasso([3, 0.4, -2])).params["m"], [2, 0, -1], atol=1e-3)


def separated(kind):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(200, 3))
    if kind == "smallest":
        return [[-2], [-1], [1], [2]], [0, 0, 1, 1]
    if kind == "complete":
        return x, x @ [1, -2, 0.5] > 0.3
    y, x[:, 2] = generator.random(200) < special.expit(x[:, 0]), np.arange(200) < 20
    y[:20] = True
    return (x if kind == "one group" else np.c_[x[:, :2], 1 - x[:, 2]]), y


@pytest.mark.parametrize("adtype", [ADTYPES[0], ADTYPES[2]], ids=repr)
@pytest.mark.parametrize("kind", ["smallest", "complete", "one group", "the reference group"])
def test_separation(kind, adtype):
    with pytest.warns(ppl.ConvergenceWarning, match="No finite estimate.*beta.*separation"):
        result = ppl.maximum_likelihood(regression(*separated(kind), "BernoulliLogitGLM"), adtype=adtype)
    assert not result.converged and np.isnan(result.stderr["beta"][-1])


@pytest.mark.parametrize("adtype", [ADTYPES[0], ADTYPES[2]], ids=repr)
@pytest.mark.parametrize("weights", [(1, 0, 0), (0.3, -7, 0)])
def test_collinear_columns(weights, adtype):
    x, y = counts(300, 3)
    frame = pd.DataFrame(x, columns=["a", "b", "c"]).assign(copy=x @ weights)
    with pytest.warns(ppl.ConvergenceWarning, match=r"singular.*beta\[a\].*beta\[copy\]"):
        result = ppl.maximum_likelihood(regression(frame, y), adtype=adtype)
    peer, beta = sm.Poisson(y, sm.add_constant(x)).fit(disp=0), result.params["beta"]
    np.testing.assert_allclose(beta[:3] + beta[3] * np.array(weights), peer.params[1:], atol=1e-4)
    np.testing.assert_allclose(result.stderr["beta"], [*np.where(weights, np.nan, peer.bse[1:]), np.nan], rtol=2e-3)


@pytest.mark.parametrize("adtype", ADTYPES, ids=repr)
def test_badly_scaled_predictors(adtype):
    (x, y), scales = counts(500, 4), np.array([1e-3, 1, 1e3, 1e6])
    result = ppl.maximum_likelihood(regression((x + 3) * scales, y), adtype=adtype)
    peer = sm.Poisson(y, sm.add_constant(x)).fit(disp=0)
    np.testing.assert_array_less(np.abs(result.params["beta"] * scales - peer.params[1:]), 0.01 * peer.bse[1:])
    np.testing.assert_allclose(result.stderr["beta"] * scales, peer.bse[1:], rtol=2e-3)


def test_a_mode_on_the_boundary():
    @ppl.model
    def model(y):
        ppl.observe("heads", dist.Binomial(5, ppl.assume("p", dist.Uniform(0, 1))), y)
        normal_mean()()

    with pytest.warns(ppl.ConvergenceWarning, match="boundary of the support of p"):
        result = ppl.maximum_likelihood(model(0))
    assert (
        result.params["p"] < 1e-6 and np.isnan(result.stderr["p"]) and result.stderr["m"] == pytest.approx(1, rel=1e-4)
    )


def test_a_density_with_no_maximum():
    @ppl.model
    def funnel():
        ppl.assume("z", dist.Normal(0, ppl.assume("scale", dist.HalfNormal(1))), shape=5)

    with pytest.warns(ppl.ConvergenceWarning):
        assert not ppl.maximum_a_posteriori(funnel()).converged


def test_an_edge_at_the_scale_of_underflow_is_blamed_on_its_coordinate():
    """On some CPUs the funnel's search ends at such a point, with probes too short to multiply together."""

    def value_and_gradient(x):
        return (-(x[0] ** 2) if x[1] <= 1e-154 else -np.inf), np.array([-2 * x[0], 0.0])

    objective = Objective(SimpleNamespace(value_and_gradient=value_and_gradient))
    curvature = measure(objective, objective(np.array([0, 1e-154])), guess=np.array([1e-3, 1e-157]))
    (edge,) = curvature.irregular
    assert edge.kind == "cliff" and curvature.involved(edge.step).tolist() == [False, True]


def test_a_saddle_is_left():
    @ppl.model
    def two_wells():
        ppl.factor("f", -((ppl.assume("x", dist.Flat()) ** 2 - 1) ** 2))

    assert abs(ppl.maximum_likelihood(two_wells(), init={"x": 0.0}).params["x"]) == pytest.approx(1)


def test_another_optimiser_is_used_and_judged():
    assert ppl.maximum_a_posteriori(normal_mean(), optimizer=optax.adam(0.1)).params["m"] == pytest.approx(1, abs=1e-4)
    with pytest.warns(ppl.ConvergenceWarning, match="did not converge"):
        result = ppl.maximum_a_posteriori(normal_mean(), optimizer=optax.sgd(1e-3), init={"m": 5}, max_iterations=10)
    assert not result.converged and result.params["m"] == pytest.approx(1 + 4 * 0.998**10)


def test_more_parameters_than_curvature_is_measured_for():
    model = ppl.model(lambda: ppl.assume("v", dist.Normal(jnp.arange(2500.0), 2)))()
    with pytest.warns(ppl.ConvergenceWarning, match="at most 2000"):
        result = ppl.maximum_a_posteriori(model)
    assert result.converged and result.params["v"] == pytest.approx(np.arange(2500), abs=1e-4)


def test_the_summary_is_labelled_and_keeps_names_as_text():
    x, y = counts()
    result = pickle.loads(pickle.dumps(ppl.maximum_likelihood(regression(pd.DataFrame(x, columns=["<b>", "*/ #"]), y))))
    peer = sm.Poisson(y, sm.add_constant(x)).fit(disp=0)
    assert list(result.summary().index) == list(result.cov.columns) == ["alpha", "beta[<b>]", "beta[*/ #]"]
    np.testing.assert_allclose(result.summary(0.93).iloc[:, 2:], peer.conf_int(0.07), atol=1e-5)
    np.testing.assert_allclose(result.cov, peer.cov_params(), rtol=1e-3)
    assert "beta[<b>]" in repr(result) and "<b>" not in result._repr_html_()


def test_laplace_is_exact_for_a_normal_posterior():
    fit = ppl.laplace(normal_mean(), seed=1)
    assert_moments(fit, "m", 1, 0.5**0.5)
    assert fit.posterior.attrs["pareto_k"] < 0.5


def test_laplace_works_on_the_unconstrained_scale_and_admits_a_poor_fit():
    fit = ppl.laplace(ppl.model(lambda: ppl.assume("v", dist.LogNormal(1, 0.5)))(), seed=1)
    assert_moments(fit, "v", stats.lognorm.mean(0.5, scale=np.e), stats.lognorm.std(0.5, scale=np.e))
    with pytest.warns(ppl.ConvergenceWarning, match="Pareto k"):
        ppl.laplace(ppl.model(lambda: ppl.assume("v", dist.Cauchy(0, 1), shape=20))(), seed=1)


def test_a_bound_set_by_the_data():
    model = ppl.model(lambda y: ppl.observe("y", dist.Uniform(0, ppl.assume("top", dist.HalfFlat())), y))([1.0, 2.5])
    with pytest.warns(ppl.ConvergenceWarning, match="boundary"):
        assert ppl.maximum_likelihood(model).params["top"] == pytest.approx(2.5, rel=1e-4)


@pytest.mark.parametrize(
    ("prior", "y", "link", "inverse", "slope"),
    [
        (dist.Ordered(dist.Normal(0, 10), 2), [0, 0.1], lambda v: v, lambda v: v, np.ones_like),
        (dist.Uniform(np.zeros(2), 1), [0.3, 0.6], special.logit, special.expit, lambda v: 1 / (v * (1 - v))),
        (
            dist.TruncatedNormal(np.zeros(2), high=1.0),
            [0.5, -3],
            lambda v: -np.log(1 - v),
            lambda v: 1 - np.exp(-v),
            lambda v: 1 / (1 - v),
        ),
    ],
    ids=["ordered", "interval", "below"],
)
def test_an_interval_heeds_only_its_entrys_own_bounds(prior, y, link, inverse, slope):
    model, y = ppl.model(lambda y: ppl.observe("y", dist.Normal(ppl.assume("m", prior), 1), y))(y), np.array(y)
    expected = [inverse(link(y) + z * slope(y)) for z in stats.norm.interval(0.8)]
    np.testing.assert_allclose(ppl.maximum_likelihood(model).summary(0.8).iloc[:, 2:].T, expected, rtol=0.01)


def test_intervals_of_a_correlation_factor_and_below_another_parameter():
    @ppl.model
    def model(y):
        top, factor = ppl.assume("top", dist.HalfFlat()), ppl.assume("factor", dist.LKJCholesky(2))
        ppl.observe("ends", dist.Normal(jnp.stack([top, ppl.assume("inner", dist.Uniform(0, top))]), 1), [10, 9.7])
        ppl.observe("y", dist.MultivariateNormal(np.zeros(2), scale_tril=factor), y)

    table = ppl.maximum_likelihood(model(np.random.default_rng(0).normal(size=(30, 2)))).summary()
    np.testing.assert_allclose(table.loc["inner"][2:], 9.7 * np.exp(np.array([-1.96, 1.96]) / 9.7), rtol=1e-3)
    r, error, *ends = table.loc["factor[1, 0]"]
    np.testing.assert_allclose(ends, np.tanh(np.arctanh(r) + np.array([-1.96, 1.96]) * error / (1 - r**2)), rtol=1e-3)
    assert (table["2.5%"] <= table["estimate"]).all() and (table["estimate"] <= table["97.5%"]).all()


@pytest.mark.parametrize("init", [None, {"s": 12 - 1e-9}, {"s": 12 - 1e-9, "a": 80.0}])
@pytest.mark.parametrize("routine", [ppl.maximum_likelihood, ppl.maximum_a_posteriori])
def test_the_flat_end_of_a_transform_is_no_boundary(routine, init):
    @ppl.model
    def bounded():
        ppl.observe("y", dist.Normal(ppl.assume("a", dist.Flat()), ppl.assume("s", dist.Uniform(0, 12))), [79.0, 81.0])

    result = routine(bounded(), init=init)
    assert result.converged and result.params == pytest.approx({"a": 80, "s": 1}, abs=1e-6)
