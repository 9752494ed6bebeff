"""Group effects can separate the outcomes, alone or with the coefficients."""

import numpy as np
import pandas as pd
import pytest

import ppl

GROUP, X = np.arange(60) // 10, np.tile(np.linspace(-1, 1, 10), 6)
SEPARATED = {"alone": GROUP % 2 == 0, "with a slope": np.linspace(-0.7, 0.7, 6)[GROUP] < X}


@pytest.mark.parametrize("name", SEPARATED)
def test_effects_that_foretell_every_outcome_give_a_warning(name):
    frame = pd.DataFrame({"g": GROUP, "x": X, "y": SEPARATED[name]})
    with pytest.warns(ppl.ConvergenceWarning, match="together foretell every outcome"):
        fit = ppl.maximum_likelihood(ppl.regression("y ~ x + (1 | g)", frame, family="bernoulli"))
    assert not fit.converged and np.isnan(fit.stderr["sd_g"])


def test_a_rare_outcome_is_not_separation():
    frame = pd.DataFrame({"g": np.arange(1000) // 100, "y": np.isin(np.arange(1000), [0, 1, 2, 3, 4, 5, 100, 200])})
    fit = ppl.maximum_likelihood(ppl.regression("y ~ (1 | g)", frame, family="bernoulli"))
    assert fit.converged and np.isfinite(fit.stderr["sd_g"])


@pytest.mark.parametrize("seed", [13, 35, 130])  # the last is left to the general search
def test_reml_does_not_converge_where_only_rounding_stops_a_scale(seed):
    generator = np.random.default_rng(seed)
    g = np.arange(18) % (levels := generator.choice([3, 6, 9]))
    x, n = generator.normal(size=18), generator.choice([1, 2, 5])
    eta = generator.choice([1, 4]) * x + generator.choice([1, 5]) * generator.normal(size=levels)[g]
    frame = pd.DataFrame({"y": generator.binomial(n, 1 / (1 + np.exp(-eta))), "x": x, "g": g, "n": n})
    with pytest.warns(ppl.ConvergenceWarning, match="together foretell every outcome"):
        fit = ppl.maximum_likelihood(ppl.regression("y ~ x + (1 | g)", frame, family="binomial", trials="n"), reml=True)
    assert not fit.converged and np.isnan(fit.stderr["sd_g"])
