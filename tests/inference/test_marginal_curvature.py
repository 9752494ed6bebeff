"""With effects integrated out, the covariance is that of the marginal likelihood's exact Hessian."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy import stats

import ppl

LEVELS, EACH = 12, 15
G = np.arange(LEVELS).repeat(EACH)


def counts():
    generator = np.random.default_rng(0)
    x, effects = generator.normal(size=len(G)), generator.normal(0, [0.7, 0.5], (LEVELS, 2))[G]
    mean = np.exp(1 + 0.3 * x + effects[:, 0] + effects[:, 1] * x)
    return pd.DataFrame({"g": G, "x": x, "y": generator.negative_binomial(3, 3 / (3 + mean))})


COUNTS = counts()
X, Y = (COUNTS[name].to_numpy().reshape(LEVELS, EACH) for name in "xy")


def laplace_covariance(joint, at, modes):
    """By JAX, through Newton's method for each level's effects. `joint` takes the parameters, those, x and y."""

    def level(p, u, x, y):
        def curvature(u):
            return -jax.jacfwd(jax.jacfwd(joint, 1), 1)(p, u, x, y)

        def step(u, _):
            return u + jnp.linalg.solve(curvature(u), jax.jacfwd(joint, 1)(p, u, x, y)), None

        u = jax.lax.scan(step, u, length=4)[0]
        return joint(p, u, x, y) - jnp.linalg.slogdet(curvature(u))[1] / 2

    def marginal(p):
        return jax.vmap(level, (None, 0, 0, 0))(p, modes.reshape(LEVELS, -1), X, Y).sum()

    return np.linalg.inv(-jax.jit(jax.jacfwd(jax.jacfwd(marginal)))(at))


@pytest.mark.integration
def test_correlated_slopes_and_a_dispersion():
    fit = ppl.maximum_likelihood(ppl.regression("y ~ x + (x | g)", COUNTS, family="negative_binomial"))
    names = ["Intercept", "x", "sd_g[Intercept]", "sd_g[x]", "cor_g[Intercept, x]", "phi"]

    def joint(p, u, x, y):
        mean, covariance = jnp.exp(p[0] + u[0] + (p[1] + u[1]) * x), jnp.outer(p[2:4], p[2:4]) * p[4] ** (1 - np.eye(2))
        rows = stats.nbinom.logpmf(y, p[5], p[5] / (p[5] + mean))
        return rows.sum() + stats.multivariate_normal.logpdf(u, np.zeros(2), covariance)

    wanted = laplace_covariance(joint, fit.summary().estimate[names].to_numpy(), fit.params["r_g"])
    np.testing.assert_allclose(fit.stderr["sd_g"], np.sqrt(wanted.diagonal()[2:4]), rtol=2e-5)
    np.testing.assert_allclose(fit.cov.loc[names, names], wanted, rtol=1e-5, atol=1e-6)


def precise(levels, effects_of, seed=0):
    """Eight rows for each level, whose noise is nothing beside the effects."""
    generator, g = np.random.default_rng(seed), np.arange(8 * levels) % levels
    y = effects_of(generator.normal(size=levels))[g] + generator.normal(size=len(g))
    return pd.DataFrame({"g": g, "y": y})


@pytest.mark.parametrize(
    ("order", "levels", "ratio", "reml"), [(1, 300, 2e5, True), (2, 300, 2e5, True), (2, 2000, 100, False)]
)
def test_the_scale_of_a_walk_that_is_seen_clearly_has_a_chi_squareds_error(order, levels, ratio, reml):
    data = precise(levels, lambda steps: ratio * (steps.cumsum().cumsum() if order == 2 else steps.cumsum()))
    fit, name = ppl.maximum_likelihood(ppl.regression(f"y ~ rw{order}(g)", data), reml=reml), f"sd_rw{order}(g)"
    assert fit.stderr[name] / fit.params[name] == pytest.approx((2 * (levels - order)) ** -0.5, rel=1e-3)


@pytest.mark.parametrize("ratio", [1e4, 3e5])
def test_so_do_two_crossed_factors_whose_means_the_intercept_shares(ratio):
    data = precise(12, lambda effects: ratio * effects).assign(h=np.arange(96) // 12)
    fit = ppl.maximum_likelihood(
        ppl.regression("y ~ (1 | g) + (1 | h)", data.assign(y=data.y + ratio * np.sin(data.h))), reml=True
    )
    found = [fit.stderr[name] / fit.params[name] for name in ("sd_g", "sd_h")]
    assert found == pytest.approx([22**-0.5, 14**-0.5], rel=1e-3)


def test_a_correlation_near_1_has_the_error_of_the_ridge_that_it_lies_on():
    data = precise(2000, lambda steps: 100 * steps.cumsum(), seed=9)
    fit = ppl.maximum_likelihood(ppl.regression("y ~ ar1(g)", data), reml=True)
    y, best = data.groupby("g").y.mean().to_numpy(), fit.params["cor_ar1(g)"]

    def profile(rho):
        """Of a series that is seen without noise, with its mean integrated out and its scale profiled out."""
        x, own = (jnp.append(v[0] * jnp.sqrt(1 - rho**2), v[1:] - rho * v[:-1]) for v in (np.ones(len(y)), y))
        squares = own @ own - (x @ own) ** 2 / (x @ x)
        return (jnp.log(1 - rho**2) - jnp.log(x @ x) - (len(y) - 1) * jnp.log(squares)) / 2

    assert fit.stderr["cor_ar1(g)"] == pytest.approx(float(-jax.jit(jax.hessian(profile))(best)) ** -0.5, rel=0.01)


def test_one_that_runs_to_1_is_named_and_sigma_keeps_its_error():
    data = precise(2000, lambda steps: 3 * steps.cumsum())
    with pytest.warns(ppl.ConvergenceWarning, match=r"do not determine sd_ar1\(g\), cor_ar1\(g\)"):
        fit = ppl.maximum_likelihood(ppl.regression("y ~ ar1(g)", data), reml=True)
    walk = ppl.maximum_likelihood(ppl.regression("y ~ rw1(g)", data), reml=True)
    assert np.isnan(fit.stderr["cor_ar1(g)"]) and fit.stderr["sigma"] == pytest.approx(walk.stderr["sigma"], rel=1e-4)
