import matplotlib
import pytest
from matplotlib import pyplot

import ppl
from tests.reports.designs import FRAME

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="package")
def mixed():
    model = ppl.regression("y ~ f * a + x + (x | g)", FRAME)
    return model, ppl.maximum_likelihood(model, reml=True)


@pytest.fixture(scope="package")
def sampled():
    model = ppl.regression("count ~ f + x + offset(log(t)) + (1 | g)", FRAME, family="negative_binomial")
    return model, ppl.sample(model, seed=1, chains=2, progress=False)
