"""`cluster=`."""

import re

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.optimize import approx_fprime

import ppl
from ppl import distributions as dist
from tests.reports.designs import FRAME

NESTED = FRAME.assign(region=FRAME.g.str[1:].astype(int) // 2)


def stored(fit):
    return int(re.search(r"stored as (\d+)", fit.design)[1])


def sandwich(cov, scores):
    return cov @ scores.T @ scores @ cov * len(scores) / (len(scores) - 1)


def test_a_mixed_models_scores_are_those_of_each_clusters_own_likelihood():
    model = ppl.regression("y ~ x + (x | g)", NESTED)
    plain, robust = ppl.maximum_likelihood(model), ppl.maximum_likelihood(model, cluster="region")

    def likelihoods(p):
        between = np.array([[p[2] ** 2, p[2] * p[3] * p[4]], [p[2] * p[3] * p[4], p[3] ** 2]])
        found = np.zeros(7)
        for _, rows in NESTED.groupby("g"):
            z = np.c_[np.ones(len(rows)), rows.x]
            law = stats.multivariate_normal(z @ p[:2], z @ between @ z.T + p[5] ** 2 * np.eye(len(rows)))
            found[rows.region.iloc[0]] += law.logpdf(rows.y)
        return found

    scores = approx_fprime(plain.summary()["estimate"].to_numpy(), likelihoods, 1e-7)
    np.testing.assert_allclose(robust.cov, sandwich(plain.cov.to_numpy(), scores), 1e-3, 1e-6)
    found = ppl.marginal_effects(model, robust, groups=False).iloc[0]
    assert (found["stderr"], found["df"]) == pytest.approx((robust.stderr["x"], 6)) and "7 clusters" in repr(robust)


def test_a_logistic_mixed_models_scores_include_laplaces_determinant():
    model = ppl.regression("hit ~ x + (1 | g)", FRAME, family="bernoulli")
    plain, robust = ppl.maximum_likelihood(model), ppl.maximum_likelihood(model, cluster="g")

    def laplace(p, rows):
        u = 0.0
        for _ in range(30):
            share = 1 / (1 + np.exp(-p[0] - p[1] * rows.x.to_numpy() - p[2] * u))
            u += (p[2] * np.sum(rows.hit - share) - u) / (curvature := 1 + p[2] ** 2 * np.sum(share * (1 - share)))
        return stats.bernoulli.logpmf(rows.hit, share).sum() - u**2 / 2 - np.log(curvature) / 2

    at = plain.summary()["estimate"].to_numpy()
    scores = np.array([approx_fprime(at, laplace, 1e-7, rows) for _, rows in FRAME.groupby("g")])
    np.testing.assert_allclose(robust.cov, sandwich(plain.cov.to_numpy(), scores), 1e-3, 1e-6)


def test_under_reml_the_coefficients_have_the_sandwich_of_generalised_least_squares():
    model = ppl.regression("y ~ x + (1 | g)", NESTED)
    plain, robust = (ppl.maximum_likelihood(model, reml=True, cluster=one) for one in (None, "region"))
    x, same = np.c_[np.ones(150), FRAME.x], FRAME.g.to_numpy(str)[:, None] == FRAME.g.to_numpy(str)
    residuals = FRAME.y - x @ [plain.params["Intercept"], plain.params["x"]]
    rows = (
        x
        * np.linalg.solve(plain.params["sd_g"] ** 2 * same + plain.params["sigma"] ** 2 * np.eye(150), residuals)[
            :, None
        ]
    )
    scores = np.array([rows[NESTED.region == region].sum(0) for region in range(7)])
    np.testing.assert_allclose(robust.cov.iloc[:2, :2], sandwich(plain.cov.to_numpy()[:2, :2], scores), 1e-5)


def test_a_model_with_no_structure_gets_the_errors_of_its_formula():
    @ppl.model
    def model(frame):
        mean = ppl.assume("a", dist.Flat()) + jnp.sinh(jnp.arcsinh(ppl.assume("b", dist.Flat()))) * frame["x"]
        ppl.observe("y", dist.Poisson(jnp.exp(mean)), frame["count"], weights=frame["w"])

    frame = FRAME.assign(w=FRAME.w * (FRAME.g != "g00"))  # which leaves one cluster fewer
    expected = ppl.maximum_likelihood(ppl.regression("count ~ x", frame, family="poisson", weights="w"), cluster="g")
    for cluster in ("g", frame.g.tolist(), frame.g.sample(frac=1, random_state=0)):
        found = ppl.maximum_likelihood(model(frame), cluster=cluster, starts=1)
        np.testing.assert_allclose(found.cov, expected.cov, 1e-4)
    assert found.clusters == expected.clusters == 13


@pytest.mark.parametrize("terms", ["treated", "treated + (1 | g)"])
def test_equal_rows_keep_their_own_clusters(terms):
    frame = NESTED.assign(treated=1 * (FRAME.x > FRAME.x.median()), w=FRAME.w * (np.arange(150) % 7 > 0))
    apart = frame.assign(treated=frame.treated + 1e-9 * np.cos(np.arange(150)))
    merged, expected = (
        ppl.maximum_likelihood(ppl.regression(f"hit ~ {terms}", one, family="bernoulli", weights="w"), cluster="region")
        for one in (frame, apart)
    )
    assert stored(merged) < 60 < stored(expected)
    np.testing.assert_allclose(merged.cov, expected.cov, 1e-3)


def test_equal_rows_of_a_model_written_by_hand_have_whites_errors():
    @ppl.model
    def model(x, y):
        ppl.observe("y", dist.PoissonLogGLM(x, 0.0, ppl.assume("beta", dist.Flat(), shape=2)), y)

    x, y = np.c_[np.ones(150), FRAME.x > FRAME.x.median()], FRAME["count"].to_numpy()
    found = ppl.maximum_likelihood(model(x, y), cluster="row")
    means = np.exp(x @ found.params["beta"])
    np.testing.assert_allclose(found.cov, sandwich(np.linalg.inv(x.T * means @ x), x * (y - means)[:, None]), 1e-5)
    assert stored(found) < 60


def test_the_scale_of_survey_weights_does_not_matter():
    models = (ppl.regression("y ~ x", FRAME.assign(w=FRAME.w * unit), weights="w") for unit in (1, 1000))
    np.testing.assert_allclose(*(ppl.maximum_likelihood(model, cluster="row").cov for model in models), 1e-6)


@pytest.mark.parametrize(
    ("formula", "cluster", "message"),
    [
        ("y ~ x + (1 | g)", "h", r"cut across the effect r_g\[g00\]"),
        ("y ~ x + (1 | g)", "row", "cut across"),
        ("y ~ s(x)", "g", "For a smooth, use bs"),
        ("y ~ x", "regoin", "Did you mean 'region'"),
        ("y ~ x", [1, 2], "one label for each of the 150 rows"),
        ("y ~ x", np.zeros(150), "only one level"),
        ("y ~ x", FRAME.g.where(FRAME.x > 1), "no label in"),
    ],
)
def test_clusters_that_cannot_be_used_are_refused(formula, cluster, message):
    with pytest.raises(ppl.PPLError, match=message):
        ppl.maximum_likelihood(ppl.regression(formula, NESTED), cluster=cluster)


def test_a_column_called_row_is_ambiguous():
    with pytest.raises(ppl.OptionError, match="ambiguous"):
        ppl.maximum_likelihood(ppl.regression("y ~ x", FRAME.assign(row=FRAME.g)), cluster="row")


def test_a_term_with_more_coefficients_than_clusters_is_not_tested():
    model = ppl.regression("y ~ g", FRAME)
    found = ppl.anova(model, ppl.maximum_likelihood(model, cluster="h")).iloc[0]
    assert np.isnan(found["p_value"]) and "more coefficients than clusters" in found["note"]
