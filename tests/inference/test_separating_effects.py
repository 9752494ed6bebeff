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
