"""Standard errors outside a structure come from the Hessian itself, where there is one and it tells the truth."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

import ppl
from ppl import distributions as dist
from tests.demos import counts, regression

UNCOMPILED = pytest.param(ppl.AutoReverse(compile=False), marks=pytest.mark.integration)


def model_of(log_density, size):
    return ppl.model(lambda: ppl.factor("f", log_density(ppl.assume("b", dist.Flat(), shape=size))))()


def covariance(log_density, at):
    orders = np.eye(len(at), dtype=int)
    with mpmath.workdps(30):
        hessian = [[mpmath.diff(log_density, at.tolist(), (a + b).tolist()) for a in orders] for b in orders]
        return np.array((-(mpmath.matrix(hessian) ** -1)).tolist(), float)


@pytest.mark.parametrize("adtype", [ppl.AutoReverse(), ppl.AutoForward(), UNCOMPILED], ids=repr)
def test_a_curved_ridge_has_mpmaths_covariance(adtype):
    x = np.linspace(0, 1, 20)
    y = 10 * (1 - np.exp(-0.3 * x)) + np.random.default_rng(0).normal(0, 0.05, 20)
    model = model_of(lambda b: -200 * jnp.sum((y - b[0] * (1 - jnp.exp(-b[1] * x))) ** 2), 2)
    with ppl.ADTypeCheck(adtype):
        fit = ppl.maximum_likelihood(model, adtype=adtype, init={"b": [10, 0.3]})

    def exact(top, rate):
        return -200 * sum((own - top * (1 - mpmath.exp(-rate * at))) ** 2 for at, own in zip(x, y, strict=True))

    np.testing.assert_allclose(fit.cov, covariance(exact, fit.params["b"]), rtol=1e-11)


def test_a_hidden_markov_model_has_mpmaths_covariance():
    y = np.repeat([0, 3, 0, 3], 5) + np.random.default_rng(0).normal(size=20)

    def forward(b):
        moves, rows = jax.nn.log_softmax(b[2] * jnp.eye(2)), -((y[:, None] - b[:2]) ** 2) / 2
        last, _ = jax.lax.scan(lambda a, row: (jax.nn.logsumexp(a[:, None] + moves, 0) + row, None), jnp.zeros(2), rows)
        return jax.nn.logsumexp(last)

    def exact(low, high, stickiness):
        stay, a, b = 1 / (1 + mpmath.exp(-stickiness)), 1, 1
        for own in y:
            first, second = (mpmath.exp(-((own - mean) ** 2) / 2) for mean in (low, high))
            a, b = (a * stay + b * (1 - stay)) * first, (b * stay + a * (1 - stay)) * second
        return mpmath.log(a + b)

    fit = ppl.maximum_likelihood(model_of(forward, 3), init={"b": [0, 3, 1]})
    np.testing.assert_allclose(fit.cov, covariance(exact, fit.params["b"]), rtol=1e-10)


def test_many_parameters_have_their_closed_form():
    weights = np.linspace(1, 3, 250)
    fit = ppl.maximum_likelihood(model_of(lambda b: jnp.sum(weights * b - jnp.exp(b)), 250), starts=1)
    np.testing.assert_allclose(fit.stderr["b"], np.exp(-fit.params["b"] / 2), rtol=1e-12)


@pytest.mark.parametrize("seed", [0, 1, 9])
def test_the_small_kinks_of_a_long_median_are_not_taken_for_a_parabola(seed):
    y = np.random.default_rng(seed).laplace(size=100_001)
    with pytest.warns(ppl.ConvergenceWarning, match="kink"):
        fit = ppl.maximum_likelihood(model_of(lambda b: -jnp.abs(y - b).sum(), 1), starts=1)
    assert fit.converged and np.isnan(fit.stderr["b"]) and fit.params["b"] == pytest.approx(np.median(y), abs=1e-5)


@jax.custom_vjp
def bowl(b):
    return jnp.cosh(b - 1).sum()


bowl.defvjp(lambda b: (bowl(b), b), lambda b, weight: (weight * jnp.sinh(b - 1),))


def with_a_held_optimum(b):
    """The gradient is right by the envelope theorem, and JAX's second derivative is twice too large."""
    inner = jax.lax.stop_gradient(b / 2)
    return -jnp.sum((b - inner) ** 2 + inner**2)


@pytest.mark.parametrize(("log_density", "error"), [(lambda b: -(bowl(b) ** 2), 0.5**0.5), (with_a_held_optimum, 1)])
def test_a_missing_or_wrong_second_derivative_gives_way_to_differences(log_density, error):
    fit = ppl.maximum_likelihood(model_of(log_density, 1), starts=1)
    assert fit.stderr["b"] == pytest.approx(error, rel=1e-5)


def test_a_custom_vjp_can_be_integrated_out():
    @ppl.model
    def model():
        u = ppl.assume("u", dist.Normal(ppl.assume("m", dist.Flat()), 1))
        ppl.factor("f", -(jnp.log(bowl(u)) + (u - 1) ** 2))

    assert ppl.maximum_likelihood(model(), marginalize="u", starts=1).params["m"] == pytest.approx(1, abs=1e-4)


def test_a_kernel_gives_the_curvature_of_its_backend(monkeypatch):
    model = regression(*counts())
    exact = ppl.maximum_a_posteriori(model, backend="jax")
    monkeypatch.setattr("ppl.inference.modes.search.forward_over", None)
    np.testing.assert_allclose(ppl.maximum_a_posteriori(model, backend="opencl").cov, exact.cov, rtol=1e-5)


def test_the_scales_of_a_balanced_design_have_their_closed_form():
    """The two sums of squares are independent chi-squareds."""
    generator, groups, size = np.random.default_rng(0), 8, 5
    y = generator.normal(size=(groups, 1)) + generator.normal(size=(groups, size))
    data = {"y": y.ravel(), "g": np.arange(groups).repeat(size)}
    fit = ppl.maximum_likelihood(ppl.regression("y ~ (1 | g)", data), reml=True)
    between, within = size * y.mean(1).var(ddof=1), y.var(1, ddof=1).mean()
    variance = 2 * (between**2 / (groups - 1) + within**2 / (groups * (size - 1))) / size**2
    assert fit.stderr["sd_g"] == pytest.approx(np.sqrt(variance / (4 * (between - within) / size)), rel=1e-5)
