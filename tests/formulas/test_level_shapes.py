"""A field whose correlation or length runs to an end of its range is another term, and is fitted as that one is."""

import numpy as np
import pandas as pd
import pytest

import ppl


def intercepts(seed):
    generator, g = np.random.default_rng(seed), np.arange(10).repeat(8)
    x = generator.normal(size=80)
    y = x + generator.normal(size=10)[g] + generator.normal(size=80)
    return pd.DataFrame({"g": g, "t": np.tile(np.arange(8), 10), "x": x, "y": y})


def fitted(formula, data, reml=False, **options):
    return (model := ppl.regression(formula, data, **options)), ppl.maximum_likelihood(model, reml=reml)


@pytest.mark.parametrize(("seed", "reml"), [(0, False), (14, False), (22, False), (23, True), (29, True), (44, False)])
def test_a_correlation_of_1_is_a_group_effect(seed, reml):
    (model, fit), (other, wanted) = (fitted(f"y ~ x + {t}", intercepts(seed), reml) for t in ("ar1(t | g)", "(1 | g)"))
    assert fit.converged and fit.singular == ("cor_ar1(t | g)",) and fit.params["cor_ar1(t | g)"] > 0.9999
    assert fit.log_likelihood == pytest.approx(wanted.log_likelihood, abs=1e-4)
    assert fit.stderr["sd_ar1(t | g)"] == pytest.approx(wanted.stderr["sd_g"], rel=1e-3)
    later, columns = pd.DataFrame({"g": [1], "t": 9, "x": 0.0}), ["estimate", "stderr"]
    np.testing.assert_allclose(
        ppl.predict(model, fit, later)[columns], ppl.predict(other, wanted, later)[columns], 1e-3
    )


def test_a_level_top_at_one_end_does_not_hide_a_higher_one_at_the_other():
    data = intercepts(9).assign(y=lambda d: 1 * (d.y > 0))
    with pytest.warns(ppl.ConvergenceWarning, match="Another mode fits nearly as well"):
        fit = fitted("y ~ x + ar1(t | g)", data, family="bernoulli")[1]
    wanted = fitted("y ~ x + (1 | g)", data, family="bernoulli")[1]
    assert fit.log_likelihood == pytest.approx(wanted.log_likelihood, abs=1e-4)


def test_a_length_of_0_is_a_group_effect():
    data = intercepts(0).assign(y=lambda d: d.y + (-1) ** d.g)
    (model, fit), (other, wanted) = (fitted(f"y ~ x + {term}", data) for term in ("gp(g)", "(1 | g)"))
    assert fit.singular == ("length_gp(g)",) and fit.params["length_gp(g)"] == 0
    assert fit.stderr["sd_gp(g)"] == pytest.approx(wanted.stderr["sd_g"], rel=1e-3)
    new, columns = pd.DataFrame({"g": [3, 11], "x": 0.0}), ["estimate", "stderr"]
    expected = ppl.predict(other, wanted, new, new_levels="sample")
    np.testing.assert_allclose(ppl.predict(model, fit, new)[columns], expected[columns], 1e-3)


@pytest.mark.parametrize("groups", ["", " + (1 | g)"])
def test_a_scale_that_grows_as_the_correlation_nears_1_is_a_walk(groups):
    generator, t = np.random.default_rng(1), np.arange(80)
    x = generator.normal(size=80)
    y = x + 0.2 * generator.normal(size=80).cumsum() + generator.normal(size=80)
    data = pd.DataFrame({"t": t, "g": t % 5, "x": x, "y": y})
    with pytest.warns(ppl.ConvergenceWarning, match=r"do not determine sd_ar1\(t\), cor_ar1\(t\)"):
        fit = fitted(f"y ~ x + ar1(t){groups}", data, reml=True)[1]
    wanted = fitted("y ~ x + rw1(t)", data, reml=True)[1]
    assert fit.converged and fit.log_likelihood == pytest.approx(wanted.log_likelihood, abs=2e-3)
    assert [fit.stderr["x"], fit.stderr["sigma"]] == pytest.approx([wanted.stderr["x"], wanted.stderr["sigma"]], 0.02)
