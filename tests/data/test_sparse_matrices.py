"""An expression in a sparse matrix gives inside a model what SciPy gives outside, or is refused."""

from contextlib import suppress

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import ppl
from ppl import distributions as dist

DENSE = np.array([[0, 2.0, 1], [3, 0, 0], [1, 4, 0.5]])
U = np.array([1.0, -2, 0.5])
STEPS = """_X * W; W * _X; _X ** 2; _X * 3; _X / 2; _X @ W; _X + W.T; _X - np.eye(3); _X.T; _X.multiply(W); _X * U;
    U * _X; _X.copy(); _X.astype(float); _X[::-1]; _X / W.sum(axis=1); _X / W.sum(axis=0).T; abs(_X); -_X"""


def dense(value):
    return np.asarray(value.toarray() if hasattr(value, "toarray") else value)


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.csr_array])
def test_any_chain_of_steps_gives_what_scipy_gives_or_is_refused(kind):
    generator, answered = np.random.default_rng(0), 0
    held = ppl.model(lambda w: w)(kind(DENSE))()
    for _ in range(150):
        expression = "W"
        for step in generator.choice(STEPS.split(";"), generator.integers(1, 4)):
            expression = step.strip().replace("_X", f"({expression})")
        try:
            expected = eval(expression, globals() | {"W": kind(DENSE)})
        except (AttributeError, TypeError, ValueError):  # SciPy has no answer
            continue
        with suppress(ppl.DataError, AttributeError):  # a dense result has no .multiply
            found = eval(expression, globals() | {"W": held})
            np.testing.assert_allclose(dense(found), dense(expected), err_msg=expression)
            answered += 1
    assert answered > 40


def mean_at(expression, w):
    @ppl.model
    def model(w):
        ppl.factor("f", jnp.asarray(expression(w, ppl.assume("u", dist.Flat(), shape=3))) @ np.array([1.0, 10, 100]))

    return ppl.LogDensity(model(w)).logdensity(U)


@pytest.mark.parametrize(
    "expression",
    [
        lambda w, u: (w * w) @ u,
        lambda w, u: w**2 @ u,
        lambda w, u: (w * u).sum(1),
        lambda w, u: (u * w).sum(1),
        lambda w, u: ((w + w.T) / w.sum(axis=1)) @ u,
        lambda w, u: w[0] * u,
    ],
)
def test_where_a_matrix_and_an_array_differ_only_the_array_is_taken(expression):
    with pytest.raises(ppl.DataError, match="csr_array"):
        mean_at(expression, scipy.sparse.csr_matrix(DENSE))
    assert mean_at(expression, scipy.sparse.csr_array(DENSE)) == pytest.approx(expression(DENSE, U) @ [1, 10, 100])


def test_a_matrix_meets_parameters():
    def expression(w, u):
        return u @ w + (jnp.eye(3) - u[0] * w @ w) @ u + jnp.dot(w, u) + w.diagonal() * u

    assert mean_at(expression, scipy.sparse.csr_matrix(DENSE)) == pytest.approx(
        expression(DENSE, U) @ np.array([1, 10, 100])
    )


def test_a_dense_matrix_is_refused():
    with pytest.raises(ppl.DataError, match=r"np\.asarray"):
        mean_at(lambda w, u: (w * w) @ u, scipy.sparse.csr_matrix(DENSE).todense())
