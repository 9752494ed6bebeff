"""A level whose outcomes are all at one end has no finite coefficient, whichever way the search reaches it."""

import numpy as np
import pandas as pd
import pytest

import ppl


def counts(seed: int) -> pd.DataFrame:
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame({"f": np.repeat(list("abc"), 50)})
    return frame.assign(y=generator.poisson(1.2, 150) * (generator.random(150) > 0.3) * (frame["f"] != "c"))


def test_a_start_far_along_the_way_to_infinity_does_not_hide_it():
    with pytest.warns(ppl.ConvergenceWarning, match=r"No finite estimate exists for f\[c\]"):
        fit = ppl.maximum_likelihood(ppl.regression("y ~ f", counts(0), family="zero_inflated_poisson"))
    assert not fit.converged


@pytest.mark.integration
def test_reml_refuses_separation_under_a_probit_link():
    model = ppl.regression("y ~ f", counts(1).assign(y=lambda d: d["y"] == 0), family="bernoulli", link="probit")
    with pytest.raises(ppl.ModelError, match="no finite estimate"):
        ppl.maximum_likelihood(model, reml=True)
