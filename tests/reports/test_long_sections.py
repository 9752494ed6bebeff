"""What a printed table leaves out."""

import numpy as np
import pytest

import ppl
from ppl import distributions as dist
from ppl.messages.tables import TidyFrame


@ppl.model
def one_long_site(y):
    first, trait = ppl.assume("first", dist.Normal(0, 1), shape=40), ppl.assume("trait", dist.Normal(0, 1), shape=100)
    ppl.observe("y", dist.Normal(first.mean() + trait + ppl.assume("last", dist.Normal(0, 1)), 1), y)


def test_a_long_site_does_not_crowd_out_the_others():
    model = one_long_site(np.sin(np.arange(100)))
    summary = ppl.summary(model, ppl.maximum_a_posteriori(model))
    assert len(summary.coefficients) == 141
    for text in (repr(summary), summary._repr_html_()):
        assert all(label in text for label in ("first[39]", "trait[2]", "... 94 more", "trait[97]", "last"))
        assert "trait[3]" not in text


def test_a_comparison_has_the_digits_that_its_errors_deserve():
    frame = TidyFrame({"elpd": [-1184.1923], "p_loo": [39.84821], "difference": [-7.80101], "stderr": [4.3217]})
    assert repr(frame).split()[-4:] == ["-1184.19", "39.85", "-7.80", "4.32"]


def test_two_fits_in_place_of_a_model_and_its_fit_point_to_compare():
    fit = ppl.maximum_a_posteriori(one_long_site(np.sin(np.arange(100))))
    with pytest.raises(ppl.ModelError, match=r"got a fit.*ppl\.compare"):
        ppl.anova(fit, fit)
