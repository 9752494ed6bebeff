"""What the trace calls concave is concave, and the usual regressions are recognised."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpyro.distributions import transforms

import ppl
from ppl import distributions as dist
from ppl.density.concavity import concavity
from ppl.density.target import Target
from tests.demos import branching

GENERATOR = np.random.default_rng(0)
X, GROUP, Y = GENERATOR.normal(size=(12, 3)), np.arange(12) % 3, GENERATOR.integers(0, 2, 12)


def read(model, compile=True):
    return concavity(Target(model, adtype=ppl.AutoReverse(compile=compile), backend="jax"))


@ppl.model
def with_likelihood(likelihood, prior=None):
    b, s = ppl.assume("b", prior or dist.Normal(0, 2), shape=3), ppl.assume("s", dist.HalfCauchy(1))
    ppl.observe("y", likelihood(b, s), Y)


def effects(s):
    return s * ppl.assume("z", dist.Normal(0, 1), shape=3)


@pytest.mark.parametrize(
    ("likelihood", "is_concave"),
    [
        (lambda b, s: dist.Normal(X @ b + b[GROUP] / 2, s), True),
        (lambda b, s: dist.NormalGLM(sp.csr_array(X), 0.0, b, s), True),
        (lambda b, s: dist.Poisson(2 * jnp.exp(X @ b + effects(s)[GROUP])), True),
        (lambda b, s: dist.Bernoulli(jax.nn.sigmoid(X @ b + effects(s)[GROUP])), True),
        (lambda b, s: dist.Normal(b[0] * b[1], s), False),
        (lambda b, s: dist.Normal(jnp.exp(X @ b), s), False),
        (lambda b, s: dist.Normal(b[0] * jnp.exp(-s * X[:, 0]), 1), False),
        (lambda b, s: dist.Normal(b[0], s * jnp.exp(X @ b)), False),
        (lambda b, s: dist.Normal(b[0] + s, s), False),
        (lambda b, s: dist.Normal(b[0], jnp.sqrt(s + X[:, 0] ** 2)), False),
        (lambda b, s: dist.NormalGLM(X + b, 0.0, b, s), False),
        (lambda b, s: dist.TransformedDistribution(dist.Cauchy(0, 1), transforms.AffineTransform(X @ b, s)), False),
        (lambda b, s: dist.StudentT(4, X @ b, s), False),
        (lambda b, s: type("Own", (dist.Normal,), {})(X @ b, s), False),
    ],
)
def test_likelihoods(likelihood, is_concave):
    assert read(with_likelihood(likelihood)).is_concave == is_concave


def test_a_heavy_tailed_prior_counts_only_where_priors_do():
    target = Target(
        with_likelihood(lambda b, s: dist.Normal(X @ b, s), dist.Cauchy(0, 1)), adtype=ppl.AutoReverse(), backend="jax"
    )
    assert not concavity(target).is_concave and concavity(target.likelihood_only()).is_concave


def test_priors_may_tie_coefficients_together_and_scales_together():
    @ppl.model
    def tied():
        slope = ppl.assume("slope", dist.Normal(0, 1))
        intercept, sd = ppl.assume("intercept", dist.Normal(3 - 2 * slope, 1)), ppl.assume("sd", dist.HalfFlat())
        ppl.factor("prior", -jnp.sqrt(sd))
        u = ppl.assume("u", dist.Normal(0, sd), shape=3)
        ppl.observe("y", dist.Bernoulli(logits=intercept + slope * X[:, 0] + u[GROUP]), Y)

    assert read(tied()) == (True, {"sd"}, False)


@pytest.mark.parametrize(
    ("mean", "has_basis"),
    [(lambda b, z: X @ b + z[GROUP], False), (lambda b, z: X @ z, True), (lambda b, z: z.cumsum()[GROUP], True)],
)
def test_a_basis_is_told_from_groups(mean, has_basis):
    assert read(with_likelihood(lambda b, s: dist.Poisson(jnp.exp(mean(b, effects(s)))))) == (True, {"s"}, has_basis)


def test_a_model_that_branches_is_not_known_to_be_concave():
    assert not read(branching(), compile=False).is_concave


@pytest.mark.parametrize(
    ("formula", "family", "is_concave"),
    [
        ("x ~ z * g", "normal", True),
        ("y ~ x + (z | g)", "negative_binomial", True),
        ("y ~ x + g", "ordered", True),
        ("g ~ x + C(y)", "categorical", True),
        ("y ~ x", "zero_inflated_poisson", False),
    ],
)
def test_formulas(formula, family, is_concave):
    frame = pd.DataFrame({"x": X[:, 0], "z": X[:, 1], "g": np.array(list("abc"))[GROUP], "y": Y})
    assert read(ppl.regression(formula, frame, family=family)).is_concave == is_concave


STEPS = [
    lambda v, w: v + w,
    lambda v, w: v - 2 * w[::-1],
    lambda v, w: X[:3] @ v / 3,
    lambda v, w: jnp.where(X[0] > 0, v, w.cumsum()),
    lambda v, w: v.at[1].add(w.mean())[np.array([2, 0, 1])],
    lambda v, w: v * w,
    lambda v, w: 1 / v,
    lambda v, w: jnp.exp(v),
    lambda v, w: jnp.where(v > 0, v, w),
    lambda v, w: v[w.argmax()] + w.astype(int),
]


@pytest.mark.parametrize("seed", range(30))
def test_a_predictor_is_called_linear_only_if_it_is(seed):
    generator = np.random.default_rng(seed)
    steps = generator.choice(len(STEPS), 2, p=np.repeat([0.14, 0.06], 5))

    def predictor(b):
        return STEPS[steps[1]](STEPS[steps[0]](jnp.asarray(b), jnp.asarray(b)[::-1]), jnp.asarray(b))

    ends = generator.normal(0, 2, (8, 2, 3))
    is_linear = all(np.allclose(predictor(a) + predictor(b), 2 * predictor((a + b) / 2)) for a, b in ends)
    is_concave = read(with_likelihood(lambda b, s: dist.Normal(predictor(b)[GROUP], s))).is_concave
    assert (steps < 5).all() <= is_concave <= is_linear
