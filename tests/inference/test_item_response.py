"""Under Laplace's method one item's discrimination runs away, so these normal effects need quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import ppl
from ppl import distributions as dist

PEOPLE, ITEMS = 300, 4
GENERATOR = np.random.default_rng(2)
ANSWERS = GENERATOR.binomial(1, special.expit([2, 1, 0.2, 1.3] + GENERATOR.normal(size=(PEOPLE, 1))))
ROWS = pd.DataFrame({"y": ANSWERS.ravel(), "item": list("abcd") * PEOPLE, "person": np.arange(PEOPLE).repeat(ITEMS)})


@ppl.model
def item_response(discriminations):
    easiness = ppl.assume("easiness", dist.Normal(0, 3), shape=ITEMS)
    slope = ppl.assume("slope", dist.LogNormal(0, 1), shape=discriminations)
    ability = ppl.assume("ability", dist.Normal(0, 1), shape=(PEOPLE, 1))
    ppl.observe("y", dist.Bernoulli(logits=easiness + slope * ability), ANSWERS)


def exact(discriminations):
    nodes, weights = special.roots_hermitenorm(100)

    def log_likelihood(p):
        logits = p[:ITEMS] + nodes[:, None] * p[ITEMS:]
        given = ANSWERS @ logits.T - np.logaddexp(0, logits).sum(axis=1)
        return special.logsumexp(given, b=weights / weights.sum(), axis=1).sum()

    top = optimize.minimize(lambda p: -log_likelihood(p), np.ones(ITEMS + discriminations))
    return -top.fun, top.x


@pytest.fixture(scope="module")
def fit():
    return ppl.maximum_likelihood(item_response(ITEMS), marginalize="ability", starts=1)


def test_the_fit_is_that_of_gauss_hermite_quadrature(fit):
    height, wanted = exact(ITEMS)
    assert fit.converged and "quadrature" in fit.notes[0]
    assert fit.log_likelihood == pytest.approx(height, abs=1e-5)
    np.testing.assert_allclose(fit.summary().estimate, wanted, atol=1e-3)


@pytest.mark.integration
def test_a_linear_model_keeps_laplaces_method_until_it_is_compared(fit):
    rasch, (height, _) = item_response(1), exact(1)
    plain = ppl.maximum_likelihood(rasch, marginalize="ability")
    assert not plain.notes and plain.log_likelihood < height - 1
    found = ppl.compare(fits := {"rasch": (rasch, plain), "full": (item_response(ITEMS), fit)})
    assert ppl.table(fits).loc["method"].tolist() == ["ML", "ML, by quadrature"]
    np.testing.assert_allclose(found.log_likelihood, [height, fit.log_likelihood], atol=1e-5)
    assert "quadrature" in found.note["rasch"] and found.parameters.tolist() == [ITEMS + 1, 2 * ITEMS]


@pytest.mark.integration
def test_a_nonlinear_formula_agrees_and_refuses_a_sandwich():
    formulas = ["y ~ d + a * t", "d ~ 0 + item", "a ~ 0 + item", "t ~ 0 + (1 | person)"]
    model = ppl.regression(formulas, ROWS, family="bernoulli", nonlinear=True).fix({"sd_t_person": 1.0})
    assert ppl.maximum_likelihood(model, starts=1).log_likelihood == pytest.approx(exact(ITEMS)[0], abs=1e-5)
    with pytest.raises(ppl.ModelError, match="cluster=.*quadrature"):
        ppl.maximum_likelihood(model, starts=1, cluster="person")


def test_loadings_that_start_at_zero_leave_that_saddle():
    generator = np.random.default_rng(0)
    y = generator.normal(generator.normal(size=(100, 1)) * [1, 0.8, 0.6], 0.7)

    @ppl.model
    def one_factor():
        mean, loadings = (ppl.assume(name, dist.Flat(), shape=3) for name in ("mean", "loadings"))
        scores, sigma = (
            ppl.assume("scores", dist.Normal(), shape=(100, 1)),
            ppl.assume("sigma", dist.HalfFlat(), shape=3),
        )
        ppl.observe("y", dist.Normal(mean + loadings * scores, sigma), y)

    fit = ppl.maximum_likelihood(one_factor(), marginalize="scores", init={"loadings": np.zeros(3)})
    saturated = stats.multivariate_normal(y.mean(axis=0), np.cov(y.T, bias=True))  # as three indicators allow
    assert fit.converged and fit.log_likelihood == pytest.approx(saturated.logpdf(y).sum(), abs=1e-5)


@pytest.mark.integration
def test_quadrature_keeps_the_hill_that_laplaces_method_found():
    """From the curve's own start it runs along a ridge, to a straight line."""
    generator, group = np.random.default_rng(2), np.arange(60).repeat(3)
    x = generator.uniform(0, 3, len(group))
    y = generator.binomial(1, special.expit(-1 + 4 * np.exp(-x) + generator.normal(0, 2.5, 60)[group]))
    nodes, weights = special.roots_hermitenorm(100)

    def log_likelihood(a, b, k, scale):
        logits = (a + b * np.exp(-k * x))[:, None] + scale * nodes
        given = (y[:, None] * logits - np.logaddexp(0, logits)).reshape(60, 3, -1).sum(axis=1)
        return special.logsumexp(given, b=weights / weights.sum(), axis=1).sum()

    formulas, rows = ["y ~ a + b * exp(-k * x)", "a ~ 1 + (1 | g)", "b + k ~ 1"], {"y": y, "x": x, "g": group}
    fit = ppl.maximum_likelihood(ppl.regression(formulas, pd.DataFrame(rows), family="bernoulli", nonlinear=True))
    top = optimize.minimize(lambda p: -log_likelihood(*p), [-1, 4, 1, 2])
    assert fit.converged and fit.log_likelihood == pytest.approx(-top.fun, abs=1e-4)
