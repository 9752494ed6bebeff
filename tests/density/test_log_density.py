import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import ppl
from ppl import distributions as dist
from tests.demos import counts, mean_and_variance, normal_mean, regression


@ppl.model
def prior(make):
    ppl.assume("v", make())


@pytest.mark.parametrize(
    "make",
    [
        lambda: dist.Gamma(3, 2),
        lambda: dist.Uniform(-1, 4),
        lambda: dist.TruncatedNormal(0, 1, low=1.0, high=np.inf),
        lambda: dist.LKJCholesky(2, 2.0),
        lambda: dist.Dirichlet(np.array([2.0, 3.0, 4.0])),
        lambda: dist.Ordered(dist.Normal(0, 1), 2),
        lambda: dist.Ordered(dist.Normal(np.array([0.5, -0.5]), 1), 2),
        lambda: dist.Ordered(dist.Gamma(3, 1), 2),
        lambda: dist.Ordered(dist.Beta(2, 2), 2),
        lambda: dist.Ordered(dist.TruncatedNormal(-1, 1, high=0.0), 2),
    ],
)
def test_the_unconstrained_density_integrates_to_one(make):
    density = ppl.LogDensity(prior(make))
    axis = np.linspace(-16, 12, 401)
    grid = np.stack(np.meshgrid(*[axis] * density.dimension), -1).reshape(-1, density.dimension)
    assert np.exp(jax.vmap(density.logdensity)(grid)).sum() * (axis[1] - axis[0]) ** density.dimension == pytest.approx(
        1, 2e-3
    )
    x = np.array([0.3, -0.4])[: density.dimension]
    np.testing.assert_allclose(density.unconstrain(density.constrain(x)), x)


def test_a_bound_may_depend_on_another_parameter():
    @ppl.model
    def nested():
        ppl.assume("inner", dist.Uniform(0, ppl.assume("top", dist.Gamma(3, 1))))

    density = ppl.LogDensity(nested())
    assert density.constrain([np.log(4), 0]) == pytest.approx({"top": 4, "inner": 2})
    marginal = integrate.quad(lambda u: np.exp(density.logdensity([np.log(4), u])), -30, 30)[0]
    assert marginal == pytest.approx(4 * stats.gamma.pdf(4, 3))


def test_prior_likelihood_and_jacobian_are_recorded_per_site():
    model, x = mean_and_variance([1.5]), [np.log(4), 0.5]
    with ppl.DefaultContext() as record:
        total = ppl.LogDensity(model).logdensity(x)
    assert record.sites["variance"].log_jacobian == pytest.approx(np.log(4))
    assert record.sites["m"].log_prior == pytest.approx(stats.norm.logpdf(0.5, 0, 2))
    assert record.sites["y"].log_likelihood == pytest.approx(stats.norm.logpdf(1.5, 0.5, 2))
    assert total == pytest.approx(record.log_joint + record.log_jacobian)
    assert ppl.LogDensity(model, jacobian=False).logdensity(x) == pytest.approx(record.log_joint)


@pytest.mark.parametrize("compile", [True, False])
@pytest.mark.parametrize(
    "make",
    [
        lambda p: (dist.Normal(0, p), 1.0),
        lambda p: (dist.Bernoulli(1 - p), 1),
        lambda p: (dist.Uniform(-5, p), 0.0),
        lambda p: (dist.NormalGLM(np.ones((1, 1)), 0.0, np.ones(1), p), 1.0),
        lambda p: (dist.DoubleExponential(0.0, p), 1.0),
    ],
)
def test_a_stray_parameter_gives_minus_infinity(make, compile):
    model = ppl.model(lambda: ppl.observe("y", *make(ppl.assume("p", dist.Flat()))))()
    density = ppl.LogDensity(model, adtype=ppl.AutoReverse(compile))
    assert np.isfinite(density.logdensity([0.5]))
    assert density.logdensity([-0.5]) == density.logdensity_and_gradient([-0.5])[0] == -np.inf


def test_compiled_code_follows_a_changed_global():
    centre = [0.0]
    model = ppl.model(lambda: ppl.assume("m", dist.Normal(centre[0], 1)))()
    assert ppl.LogDensity(model).logdensity_and_gradient([0.0])[1] == 0
    centre[0] = 3.0
    assert ppl.LogDensity(model).logdensity_and_gradient([0.0])[1] == 3


def test_data_are_arguments_of_the_compiled_code():
    recording = ppl.LogDensity(regression(*counts(5000)), backend="jax")._target.gradient.recording
    assert len(jax.jit(recording.program.apply).lower(recording.program.constants(), [np.zeros(3)]).as_text()) < 30_000


def test_bad_points():
    density = ppl.LogDensity(mean_and_variance([1.0]))
    with pytest.raises(ppl.DataError, match="2 unconstrained"):
        density.logdensity(jnp.zeros(3))
    with pytest.raises(ppl.DataError, match="'variance'.*-1.*support"):
        density.unconstrain({"variance": -1, "m": 0})


def test_an_explicit_backend_is_honoured_or_refused():
    with pytest.raises(ppl.BackendError, match="no likelihood that runs on OpenCL"):
        ppl.LogDensity(normal_mean(), backend="opencl")
    with pytest.raises(ppl.BackendError, match="'cuda'"):
        ppl.LogDensity(normal_mean(), backend="cuda")
    assert ppl.LogDensity(regression(*counts(), backend="jax"), backend="opencl").backend == "jax"
    assert ppl.LogDensity(regression(*counts(), backend="opencl"), backend="jax").backend == "opencl"
    assert ppl.LogDensity(regression(*counts(100))).backend == "jax"
    assert ppl.LogDensity(regression(*counts(100_000))).backend == "opencl"


def test_distributions_built_in_a_model_keep_their_supports():
    @ppl.model
    def shifted():
        t = ppl.assume("t", dist.Flat())
        ppl.observe(
            "y", dist.TransformedDistribution(dist.Exponential(1.0), dist.transforms.AffineTransform(t, 1.0)), 1.0
        )
        ppl.factor("f", dist.Exponential(1.0).log_prob(t))

    density = ppl.LogDensity(shifted())
    assert [density.logdensity([t]) for t in (-1, 0, 0.5, 2)] == [-np.inf, -1, -1, -np.inf]


def test_an_infinite_bound_under_to_event():
    density = ppl.LogDensity(prior(lambda: dist.TruncatedNormal(np.zeros(2), 1, low=0.0, high=np.inf).to_event(1)))
    np.testing.assert_allclose(density.constrain(np.zeros(2))["v"], 1)


def test_the_prior_needs_no_outcomes():
    model = ppl.model(lambda: ppl.observe("y", dist.Normal(ppl.assume("m", dist.Normal(0, 1)), 1), None))()
    assert ppl.log_prior(model, {"m": 0}) == pytest.approx(-np.log(2 * np.pi) / 2)
