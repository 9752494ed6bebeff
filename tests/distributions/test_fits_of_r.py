import numpy as np
import pytest

import ppl
from examples import special_outcomes

# From survreg, glmmTMB and pscl: the log likelihood, the coefficients and their standard errors.
# The hurdle's zero part has its sign turned, since pscl models the chance of a positive count.
R_FITS = {
    "weibull": (
        -1147.054431,
        [6.6569382, -0.012257, 0.3820851],
        [0.4475, 0.006957, 0.1275],
    ),
    "tobit": (
        -705.576223,
        [8.1741974, -0.1793326, 0.5541418, -1.6862205, 0.3260533, -2.2849727],
        [2.741, 0.07909, 0.1345, 0.4038, 0.2544, 0.4078],
    ),
    "beta": (
        45.333509,
        [-0.622548, -0.0122988, 0.1184621],
        [0.2214, 0.003085, 0.03574],
    ),
    "gamma": (
        -388503.148737,
        [7.8932345, 1.8815526, 0.0716887, 0.1531832, 0.1324395, 0.1082826, -0.0562914, -0.0963636, -0.1635252,
         -0.2534937, -0.37427, -0.5110837, 1.0981684, 0.5727512, 0.410257, 0.7923655, 0.7227876, 1.0016991, 0.9307459],
        [0.005803, 0.001118, 0.003906, 0.003558, 0.003594, 0.003631, 0.002129, 0.002153, 0.002105, 0.002232, 0.002499,
         0.003082, 0.006041, 0.005164, 0.005197, 0.00527, 0.005191, 0.005585, 0.00543],
    ),
    "zero_inflated": (
        -1549.990887,
        [0.5143297, -0.1955071, -0.0975829, -0.1517325, -0.0006999, 0.0247862, -1.6911699, 0.6359597, 1.4994692,
         0.6284286, -0.0377204, -0.8822772],
        [0.1289, 0.07559, 0.08445, 0.05421, 0.03627, 0.003493, 1.039, 0.8489, 0.9387, 0.4428, 0.308, 0.3162],
    ),
    "hurdle": (
        -1605.311694,
        [0.7676253, -0.2285827, -0.0964842, -0.1421865, -0.012727, 0.0187455, -0.5630296, 0.2511511, 0.3262336,
         0.2852487, -0.0222194, -0.0801213],
        [0.1105, 0.06522, 0.07283, 0.04845, 0.0313, 0.00228, 0.2745, 0.1591, 0.1808, 0.1111, 0.07956, 0.01302],
    ),
}  # fmt: skip
# The log of the dispersion, and its standard error. survreg's scale is 1 / shape.
DISPERSIONS = {"weibull": (0.282295, 0.06188), "tobit": (2.109859, 0.06710), "zero_inflated": (0.976358, 0.1355)}


@pytest.mark.parametrize("backend", ["jax", "opencl"])
@pytest.mark.parametrize("name", R_FITS)
@pytest.mark.integration
def test_estimates_and_standard_errors(name, backend):
    log_likelihood, estimates, errors = R_FITS[name]
    result = ppl.maximum_likelihood(special_outcomes.load(name), backend=backend, seed=1)
    found = result.summary().filter(regex="alpha|beta", axis=0)
    assert result.converged and result.backend == backend
    assert result.log_likelihood == pytest.approx(log_likelihood, abs=0.002)
    np.testing.assert_array_less(np.abs(found["estimate"] - estimates), 0.02 * np.array(errors))
    np.testing.assert_allclose(found["stderr"], errors, rtol=0.02)
    if name in DISPERSIONS:
        assert np.log(result.params["dispersion"]) == pytest.approx(
            DISPERSIONS[name][0], abs=0.02 * DISPERSIONS[name][1]
        )
