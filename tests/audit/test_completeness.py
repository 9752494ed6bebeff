"""A name that a new NumPyro adds must be audited, or be given a reason here."""

import ppl.distributions as dist
from tests.audit import test_censoring, test_densities, test_wrappers

UNCHECKED = {
    "biject_to": "no distribution",
    "constraints": "no distribution",
    "kl_divergence": "no distribution",
    "transforms": "no distribution",
    "Formula": "no distribution",
    "Distribution": "the abstract base class",
    "Flat": "improper: a constant density and no draws",
    "HalfFlat": "improper: a constant density and no draws",
    "ImproperUniform": "improper: a constant density and no draws",
    "MarkovChain": "only for sum_out, whose tests sum over all of its paths",
    "Unit": "holds a log factor, and has no outcome",
    "TruncatedPolyaGamma": "an approximation by design, with no exact law to compare it with",
}
AUDITED = {
    name
    for table in (test_censoring, test_densities, test_wrappers)
    for row in table.ROWS
    for name in row.values[0].names
}


def test_every_name_is_audited_or_has_a_reason():
    assert not {name for name in dist.__all__ if not name.endswith("GLM")} - AUDITED - set(UNCHECKED)


def test_no_audited_name_has_a_reason():
    assert not AUDITED & set(UNCHECKED)
