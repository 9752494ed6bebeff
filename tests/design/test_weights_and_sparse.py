"""Weights, masks and sparse matrices, from binding to prediction."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
from scipy import stats

import ppl
from ppl import distributions as dist
from ppl.design import merging

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(40, 2)) * (GENERATOR.random((40, 2)) < 0.6)
Y, W = GENERATOR.poisson(np.exp(X @ [0.5, -0.3])), GENERATOR.integers(4, size=40)
AT = {"beta": np.array([0.2, -0.1])}
ROWS = stats.poisson.logpmf(Y, np.exp(X @ AT["beta"]))


@ppl.model
def counts(x, y=None, weights=None, fused=True, keep=None):
    beta = ppl.assume("beta", dist.Normal(0, 1), shape=x.shape[1])
    distribution = dist.PoissonLogGLM(x, 0.0, beta) if fused else dist.Poisson(jnp.exp(x @ beta))
    ppl.observe("y", distribution if keep is None else distribution.mask(keep), y, weights=weights, dims="visit")


@pytest.mark.parametrize("fused", [True, False])
def test_a_weight_counts_its_row_that_many_times(fused):
    found = ppl.maximum_likelihood(model := counts(X, Y, W, fused))
    expected = sm.Poisson(Y.repeat(W), X.repeat(W, axis=0)).fit(disp=0)
    np.testing.assert_allclose([found.params["beta"], found.stderr["beta"]], [expected.params, expected.bse], 1e-4)
    assert (found.log_likelihood, found.bic) == pytest.approx((expected.llf, expected.bic))
    scored = ppl.pointwise_log_likelihood(model, found).log_likelihood["y"].values.ravel()
    assert len(scored) == np.count_nonzero(W) and scored.sum() == pytest.approx(expected.llf)
    assert ppl.posterior_predictive(model, found).posterior_predictive["y"].sizes["visit"] == 40


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.r_[-1, W[1:]], "weights is -1 at row 0"),
        (np.r_[W[1:], np.nan], "weights is NaN.*row 39"),
        (W[:, None], r"weights has shape \(40, 1\)"),
        (pd.Series(W)[::-1], "do not line up"),
        (pd.Categorical(W), "Categorical"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(ppl.DataError, match=message):
        ppl.check_model(counts(X, pd.Series(Y), weights))


@pytest.mark.parametrize("backend", ["jax", "opencl"])
def test_weights_may_be_parameters(backend):
    @ppl.model
    def tempered(x, y):
        ppl.observe("y", dist.PoissonLogGLM(x, 0.0, AT["beta"]), y, weights=ppl.assume("w", dist.Flat(), shape=40))

    density = ppl.LogDensity(tempered(X, Y), backend=backend)
    np.testing.assert_allclose(density.logdensity_and_gradient(W + 0.0)[1], ROWS)
    assert density.logdensity(W - 1.0) == -np.inf


@pytest.mark.parametrize("backend", ["jax", "opencl"])
def test_a_masked_row_stays_fused_and_may_hold_anything(backend):
    x, y = np.where((W > 0)[:, None], X, 1e6), np.where(W > 0, Y, np.nan)
    density, before = ppl.LogDensity(counts(x, y, keep=W > 0), backend=backend), ppl.ocl.counters().launches
    value, gradient = density.logdensity_and_gradient(AT["beta"])
    assert value == pytest.approx(ROWS[W > 0].sum() + stats.norm.logpdf(AT["beta"]).sum())
    np.testing.assert_allclose(gradient, (W > 0) * (Y - np.exp(X @ AT["beta"])) @ X - AT["beta"])
    assert ppl.ocl.counters().launches - before == (backend == "opencl")


SPARSE = {
    "csr": scipy.sparse.csr_array(X),
    "coo matrix": scipy.sparse.coo_matrix(X),
    "frame": pd.DataFrame({"u": pd.arrays.SparseArray(X[:, 0], fill_value=0), "v": X[:, 1]}),
}


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("form", SPARSE)
def test_sparse_gives_what_dense_gives(form, fused):
    model = counts(SPARSE[form], Y, fused=fused)
    assert ppl.LogDensity(model).logdensity(AT["beta"]) == pytest.approx(
        ROWS.sum() + stats.norm.logpdf(AT["beta"]).sum()
    )
    assert ppl.log_likelihood(model, AT) == pytest.approx(ROWS.sum())


@pytest.mark.parametrize(
    "expression",
    [
        lambda x: x - x.mean(0),
        lambda x: (x / [1, 2])[3:, 0],
        lambda x: x.T @ x,
        lambda x: jnp.dot(2 * x, AT["beta"]),
        lambda x: jax.jit(jnp.sum)(x),
        lambda x: x @ jnp.arange(8.0).reshape(2, 2, 2) + x[np.eye(2, dtype=int)].sum() + x % 2,
        lambda x: np.exp(x),
    ],
)
def test_a_sparse_matrix_still_does_what_an_array_does(expression):
    np.testing.assert_allclose(np.asarray(ppl.model(expression)(SPARSE["csr"])()), expression(X))


def test_a_sparse_matrix_has_scipys_unambiguous_spellings():
    found = ppl.model(lambda x: x.multiply(np.array([2.0, 3.0])).toarray())(SPARSE["coo matrix"])()
    np.testing.assert_allclose(found, X * [2, 3])


def test_a_sparse_frame_goes_into_jit_and_sparse_integers_index():
    assert ppl.model(jax.jit(lambda x: jnp.sum(x)))(SPARSE["frame"])() == pytest.approx(X.sum())
    picked = ppl.model(lambda x: jnp.arange(4.0)[x[:, 0]])(scipy.sparse.csr_array(W[:, None]))()
    np.testing.assert_array_equal(picked, W)


@jax.jit
def _take(u, g):
    return 0.5 * u[g]


@pytest.mark.parametrize(
    "alpha",
    [
        lambda u, g: u.at[g + 1].get(mode="fill", fill_value=0.0),
        lambda u, g: jnp.take(u, g + 1, fill_value=1.0),
        lambda u, g: _take(u, g),
        lambda u, g: u[0] * jnp.r_[np.nan, u][g + 1],
    ],
)
def test_what_only_looks_like_a_group_effect(alpha):
    def total(u):
        return dist.PoissonLogGLM(X, alpha(u, W), AT["beta"]).log_prob(Y).sum()

    @ppl.model
    def model(x, y, g):
        ppl.observe("y", dist.PoissonLogGLM(x, alpha(ppl.assume("u", dist.Flat(), shape=4), g), AT["beta"]), y)

    u = jnp.array([0.3, -0.2, 0.5, 0.1])
    found, expected = ppl.LogDensity(model(X, Y, W)).logdensity_and_gradient(u), jax.value_and_grad(total)(u)
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected), equal_nan=False)


def test_an_error_names_the_users_row_and_column():
    frame = SPARSE["frame"].assign(v=np.r_[X[:-1, 1], np.nan])
    with pytest.raises(ppl.DataError, match="x is NaN.*row 39, column 'v'"):
        ppl.check_model(counts(frame, Y))


@pytest.mark.filterwarnings("ignore:Standard errors are NaN")
@pytest.mark.parametrize(
    "held_in", [lambda x: x, lambda x: pd.DataFrame.sparse.from_spmatrix(x.astype(int))], ids=["scipy", "pandas"]
)
def test_sparse_is_never_made_dense(held_in):
    rows, columns = 40_000, 2_001  # 640 MB if dense
    x = held_in(scipy.sparse.random_array((rows, columns), density=0.001, rng=1, format="csc").astype(bool))
    tracemalloc.start()
    try:
        fit = ppl.maximum_a_posteriori(counts(x, np.arange(rows) % 3), backend="jax")
        predicted = ppl.posterior_predictive(counts(x[:30_000], keep=np.ones(30_000, bool)), fit)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert fit.converged and predicted.posterior_predictive["y"].size == 30_000 and peak < 100e6


def test_rows_that_only_share_a_hash_are_not_merged():
    rows = np.c_[np.full(200, 1e18), np.arange(200) % 2, np.arange(200) == 7]
    firsts, kinds = merging.distinct_rows([rows])
    np.testing.assert_array_equal(rows[firsts][kinds], rows)


@pytest.mark.parametrize("backend", ["jax", "opencl"])
def test_a_fused_index_is_still_checked(backend):
    @ppl.model
    def grouped(x, y, g):
        ppl.observe("y", dist.PoissonLogGLM(x, ppl.assume("u", dist.Flat(), shape=4)[g], AT["beta"]), y)

    with pytest.raises(ppl.DataError, match="index 4"):
        ppl.check_model(grouped(X, Y, W + 1), backend=backend)


@pytest.mark.filterwarnings("ignore:No finite estimate")
def test_many_columns_get_their_curvature_in_batches():
    generator = np.random.default_rng(1)
    x = np.c_[generator.normal(size=(1500, 200)) / 10, np.arange(1500) == 0]
    y = np.r_[0, generator.poisson(1, 1499)]  # the last column is separated
    before = ppl.ocl.counters().launches
    found = ppl.maximum_likelihood(counts(x, y), backend="opencl")
    expected = sm.Poisson(y[1:], x[1:, :-1]).fit(disp=0)
    np.testing.assert_allclose(found.stderr["beta"][:-1], expected.bse, 1e-3)
    assert "beta[200]" in found.problems[0] and ppl.ocl.counters().launches - before < 402
