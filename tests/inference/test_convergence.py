"""R-hat and ESS equal ArviZ's."""

import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

from ppl.inference.arviz_versions import arviz_statistics
from ppl.inference.convergence import rhat_and_ess


@pytest.mark.parametrize(("chains", "length"), [(4, 1000), (2, 101), (3, 8)])
def test_as_in_arviz(chains, length):
    noise = np.random.default_rng(length).normal(size=(chains, length))
    series = [lfilter([1], [1, -rho], noise) for rho in (0, -0.6, 0.5, 0.95, 1)]
    numbers = np.arange(chains)[:, None]
    draws = np.array([*series, noise + numbers, noise * 3**numbers, np.exp(9 * noise), np.round(series[2])])
    az, data = arviz_statistics(), xr.Dataset({"x": (("entry", "chain", "draw"), draws)})
    rhat, *ess = rhat_and_ess(draws)
    np.testing.assert_allclose(rhat, az.rhat(data)["x"], rtol=1e-10)
    bulk, tail = az.ess(data)["x"], az.ess(data, method="tail", prob=(0.05, 0.95))["x"]
    np.testing.assert_allclose(ess, [bulk, tail], rtol=1e-10)
