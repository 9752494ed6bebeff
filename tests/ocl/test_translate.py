"""A family of one's own means the same on both backends, or is refused before anything is built."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy.special import digamma, logsumexp
from numpyro.distributions import constraints
from scipy import special, stats

import ppl
from ppl import distributions as dist
from ppl.ocl.runtime import Runtime
from ppl.ocl.writer import MOST_ENTRIES
from tests.distributions.test_families import Case, assert_close, on_kernels

X, Y = np.linspace(-1, 2, 9)[:, None], np.array([0.2, 1.7, 2.5, 3.9, 0.0, 1.0, 5.5, 2.0, 4.1])
ETA = X[:, 0]
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(9)  # as many as there are rows, so that a mix-up would broadcast
WEIGHTS = WEIGHTS / WEIGHTS.sum()


def family(row, base=None, arguments=()):
    class Own(dist.GLM):
        formula, support = dist.Formula(row, base), constraints.real
        arg_constraints = dict.fromkeys(arguments, constraints.real)

    return Own


def total(row, backend, beta=1.0, **arguments):
    return family(row, None, arguments)(X, 0.0, jnp.array([beta]), backend=backend, **arguments).total_log_prob(Y)


def valued(function):
    return lambda y, eta: (function(y, eta), {"eta": 0.0})


def test_a_quadrature(backend):
    def row(y, eta):  # y ~ Normal(eta + 0.3 z, 1), with z integrated out
        residuals = (y - eta)[..., None] - 0.3 * NODES
        terms = WEIGHTS * jnp.exp(-(residuals**2) / 2) / np.sqrt(2 * np.pi)
        return jnp.log(terms.sum(-1)), {"eta": (terms * residuals).sum(-1) / terms.sum(-1)}

    value, slope = jax.value_and_grad(lambda beta: total(row, backend, beta))(1.0)
    assert_close([value, slope], [stats.norm.logpdf(Y, ETA, np.sqrt(1.09)).sum(), ETA @ (Y - ETA) / 1.09], 1e-7)


def test_casts_bits_choices_and_sums_within_a_row(backend):
    def value(y, eta):
        count = y.astype(int)
        choice = lax.select_n((count % 3).astype(jnp.int32), eta, eta**2, -eta)
        mixture = logsumexp(jnp.array([y, eta]))  # with no axis, yet not over the rows
        folded = digamma(jnp.linspace(1, 2, 5)) @ jnp.full(5, eta)  # digamma itself has no translation
        return count * eta + (count & 2) * y + choice + mixture + jnp.sum(WEIGHTS * (eta + NODES) ** 2) + folded

    count = np.trunc(Y).astype(int)
    rows = count * ETA + (count & 2) * Y + np.choose(count % 3, [ETA, ETA**2, -ETA]) + np.logaddexp(Y, ETA)
    rows += ETA**2 + 1 + special.digamma(np.linspace(1, 2, 5)).sum() * ETA
    glm = family(valued(value))(X, 0.0, [1.0], backend=backend)
    assert_close([glm.total_log_prob(Y), glm.log_prob(Y)], [rows.sum(), rows])


def test_partials_from_jax_grad(backend):
    def row(y, eta):
        value, slope = jax.value_and_grad(lambda eta: jnp.sum(y * eta - jnp.exp(eta)))(eta)
        return value, {"eta": slope}

    found = jax.value_and_grad(lambda beta: total(row, backend, beta))(1.0)
    assert_close(found, (np.sum(Y * ETA - np.exp(ETA)), ETA @ (Y - np.exp(ETA))))


@on_kernels
@pytest.mark.parametrize("moving", [("beta", "k"), ("y",)])
def test_functions_of_data_alone_beside_those_of_parameters(backend, moving):
    """More of them than are stored, in several chunks; and y or k moves, and is then not data."""

    def row(y, eta, k):
        waves = sum(jnp.sin(j * jnp.log(k)) + jnp.cos(j * jnp.where(y > 1, y, -y)) for j in range(1, 7))
        return waves * jnp.exp(eta) + jnp.log(k)

    def with_partials(**arguments):
        return jax.value_and_grad(lambda given: row(**given))(arguments)

    def fused(given):
        given = point | given
        glm = family(with_partials, None, ["k"])(x, 0.0, given["beta"], k=given["k"], backend=small)
        return glm.total_log_prob(given["y"])

    def plain(given):
        given = point | given
        return row(given["y"], x @ given["beta"], given["k"]).sum()

    generator, small = np.random.default_rng(0), replace(backend, max_buffer=8 * 12 * 64)
    x, point = generator.normal(size=(150, 1)), {name: generator.uniform(0.1, 3, 150) for name in ("y", "k")}
    point["beta"] = np.array([0.3])
    assert_close(*(jax.value_and_grad(f)({name: point[name] for name in moving}) for f in (fused, plain)))


def test_a_launch_of_a_censored_weibull_takes_no_logarithm_of_y(monkeypatch):
    sources, kernel = {}, Runtime.kernel
    monkeypatch.setattr(Runtime, "kernel", lambda own, text, name: kernel(own, sources.setdefault(name, text), name))
    glm = dist.WeibullLogGLM(X, 0.0, [1.0], 1.5, backend="opencl")
    found = dist.RightCensoredDistribution(glm, Y > 2).total_log_prob(Y + 0.1)
    law = stats.weibull_min(1.5, scale=np.exp(ETA))
    assert found == pytest.approx(np.where(Y > 2, law.logsf(Y + 0.1), law.logpdf(Y + 0.1)).sum(), rel=1e-12)
    assert sources["derive_tile"].count("] = log_real(") == 1
    assert sources["glm"].partition("void row(")[2].count("= log_real(") == 1  # in the lower tail, which is not used


def test_maximum_keeps_a_nan(backend):
    glm = family(valued(lambda y, eta: jnp.maximum(0.0, jnp.log(eta))))
    found = [glm(X, alpha, [1.0], backend=backend).total_log_prob(Y) for alpha in (0.0, 1.5)]
    assert_close(found, [-np.inf, np.log(ETA + 1.5).clip(0).sum()])  # a GLM reports NaN as impossible


@jax.jit
def damped(x):
    return jnp.arcsinh(x)


@pytest.fixture
def no_builds(device, monkeypatch):
    monkeypatch.setattr(Runtime, "kernel", lambda *_: pytest.fail("a kernel was built"))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (lambda y, eta: jax.scipy.special.i0e(eta), "'bessel_i0e', which has no translation"),
        (lambda y, eta: jnp.sort(eta + NODES)[0], "'sort', which has no translation"),
        (lambda y, eta: damped(eta), r"'asinh' \(in damped\)"),
        (lambda y, eta: eta.astype(jnp.float32) * y, r"in float32.*astype\(float\)"),
        (lambda y, eta: jnp.exp(y > 1) * eta, "'exp' in float32"),
        (lambda y, eta: y.astype(jnp.uint32) * eta, "in uint32"),
        (lambda y, eta: jnp.abs(eta + 1j), "complex"),
        (lambda y, eta: jnp.sum(eta * np.eye(2)), r"shape \(2, 2\).*scalars and vectors"),
        (lambda y, eta: jnp.sum(eta * np.ones(0)), r"shape \(0,\)"),
        (lambda y, eta: jnp.sum(eta * np.ones(5000)), "more than 4,096 entries"),
        (lambda y, eta: jax.debug.print("a row") or eta, "'debug_"),
        (lambda y, eta: eta - logsumexp(eta), "across the rows"),
        (lambda y, eta: jnp.cumsum(eta), "'cumsum' across the rows"),
        (lambda y, eta: (eta[:, None] * NODES).sum(1), "given a single row"),
        (lambda y, eta: WEIGHTS * eta, "given a single row.*as an argument"),
    ],
)
def test_what_does_not_translate_is_refused(value, message, no_builds):
    with pytest.raises(ppl.BackendError, match=f"{message}.*backend='jax'"):
        total(valued(value), "opencl")


def test_a_parameter_from_outside_the_row_is_refused(no_builds):
    with pytest.raises(ppl.BackendError, match="not one of its arguments"):
        jax.jit(lambda scale: total(valued(lambda y, eta: scale * eta), "opencl"))(2.0)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (lambda y, eta: jax.scipy.special.i0e(eta), special.i0e(ETA)),
        (lambda y, eta: eta - logsumexp(eta), special.log_softmax(ETA)),
        (lambda y, eta: WEIGHTS * eta, WEIGHTS * ETA),
    ],
)
def test_auto_runs_in_jax_what_is_refused(value, expected, no_builds, monkeypatch, caplog):
    monkeypatch.setattr("ppl.ocl.selection._LEAST_WORK", {"cpu": 0, "gpu": 0})
    monkeypatch.setattr("ppl.ocl.selection._LEAST_BESIDE_CUDA", 0)
    ppl.ocl.selection._note.cache_clear()
    assert total(valued(value), "auto") == pytest.approx(expected.sum())
    assert "using JAX" in caplog.text


def scaled(y, eta, k):
    return -k * (y - eta) ** 2, {"eta": 2 * k * (y - eta)}


def test_a_missing_partial_is_named(backend, no_builds):
    @ppl.model
    def model():
        ppl.observe("y", family(scaled, None, ["k"])(X, 0.0, [1.0], k=ppl.assume("k", dist.Normal())), Y)

    with pytest.raises(ppl.ModelError, match=r"scaled\(\) gives no partial derivative for 'k'"):
        ppl.maximum_a_posteriori(model(), backend=backend)
    with pytest.raises(ppl.ModelError, match="for 'eta'"):
        jax.grad(lambda beta: total(lambda y, eta: (y * eta, {}), backend, beta))(1.0)
    with pytest.raises(ppl.ModelError, match="for 'y'"):
        jax.grad(Case("PoissonLogGLM").total(backend))({"y": np.ones(37)})


def test_a_missing_partial_of_the_base_is_named():
    glm = family(lambda y, eta, k: (y * eta, {"eta": y}), lambda k: (jnp.log(k), {}), ["k"])
    with pytest.raises(ppl.ModelError, match="for 'k'"):
        jax.grad(lambda k: glm(X, 0.0, [1.0], k=k).total_log_prob(Y))(2.0)


def test_a_partial_that_is_zero_or_not_needed_may_be_left_out(backend):
    def row(y, eta, unused, threshold):
        return jnp.where(y > threshold, y * eta, 0.0), {"eta": (y > threshold) * y}

    slopes = jax.grad(lambda given: total(row, backend, **given))({"beta": 1.0, "unused": 1.0, "threshold": 2.2})
    assert_close(slopes, {"beta": ETA @ (Y * (Y > 2.2)), "unused": 0, "threshold": 0})


@on_kernels
def test_vectors_up_to_the_limit(backend):
    grid = np.linspace(1, 2, MOST_ENTRIES // 3)  # the table, the product and the sine
    found = total(valued(lambda y, eta: jnp.sin(eta * grid).sum()), backend)
    assert found == pytest.approx(np.sin(np.outer(ETA, grid)).sum(), rel=1e-12)


def test_a_vector_beside_an_eta_of_another_length(backend):
    def row(y, eta):
        return jnp.sum(eta) * jnp.max(y * NODES) + eta[1], {"eta": jnp.max(y * NODES) + (jnp.arange(4) == 1)}

    class Own(dist.CategoricalLogitGLM):
        formula = dist.Formula(row)

    y, beta = np.arange(9) % 4, np.array([[1.0, 2, 3, 4]])
    value, slopes = jax.value_and_grad(lambda b: Own(X, 0.0, b, backend=backend).total_log_prob(y))(beta)
    expected = ETA @ y * NODES.max() + ETA.sum() * np.array([[0, 1, 0, 0]])
    assert_close([value, slopes], [np.sum(expected * beta), expected])


def test_a_formula_broadcasts_its_arguments():
    y, eta, k = Y[:, None, None], ETA[None, :4, None], np.array([1.0, 2.0])
    assert_close(dist.Formula(scaled).log_prob(y=y, eta=eta, k=k), -k * (y - eta) ** 2)
