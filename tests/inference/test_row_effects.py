"""An effect for each row of a normal outcome only adds to its variance, however sigma is written."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ppl

ROWS = pd.DataFrame({"row": np.arange(100), "f": np.arange(100) % 2, "x": np.linspace(-1, 1, 100), "known": 0.5})
NOISE = np.random.default_rng(0).normal(size=(2, 100))


@pytest.mark.parametrize(("sigma", "levels"), [("f", 2), ("offset(known)", 1)])
def test_it_is_redundant_beside_a_sigma_for_each_level(sigma, levels):
    y = NOISE[0] * (1 + ROWS["f"].to_numpy())
    with pytest.warns(ppl.ConvergenceWarning, match="do not identify sd_row, sigma_Intercept"):
        fit = ppl.maximum_likelihood(ppl.regression(["y ~ 0 + (1 | row)", f"sigma ~ {sigma}"], ROWS.assign(y=y)))
    by_level = y.reshape(-1, levels)
    exact = stats.norm(0, np.sqrt(np.mean(by_level**2, axis=0))).logpdf(by_level).sum()
    assert fit.aic == pytest.approx(2 * levels - 2 * exact) and np.isnan(fit.stderr["sd_row"])


def test_it_is_identified_beside_a_trend_in_sigma():
    frame = ROWS.assign(y=NOISE[0] + NOISE[1] * np.exp(3 * ROWS["x"]))
    fit = ppl.maximum_likelihood(ppl.regression(["y ~ 0 + (1 | row)", "sigma ~ x"], frame))
    assert (
        fit.aic == pytest.approx(6 - 2 * fit.log_likelihood)
        and abs(fit.params["sd_row"] - 1) < 3 * fit.stderr["sd_row"]
    )
