"""The audit's own formulas, against each other and against mpmath's."""

import mpmath as mp
import pytest

from tests.audit.bases import COMMON, OTHERS
from tests.audit.compare import precise
from tests.audit.laws import between
from tests.audit.special import beta_tails, gamma_tails


@pytest.mark.parametrize("a", [1e-4, 1, 2.5, 3, 300])
def test_incomplete_functions_agree_with_mpmath(a):
    with mp.workdps(80):
        for x in precise([1e-20, 0.3, 3, 40, 310, 1e3]):
            u = x / (1 + x)
            expected = [mp.gammainc(a, 0, x, regularized=True), mp.gammainc(a, x, regularized=True)]
            expected += [mp.betainc(a, 4.5, 0, u, regularized=True), mp.betainc(4.5, a, 0, 1 - u, regularized=True)]
            for found, value in zip([*gamma_tails(a, x), *beta_tails(a, 4.5, u, 1 - u)], expected, strict=True):
                assert abs(found / value - 1) < 1e-50, x


@pytest.mark.parametrize(("base", "settings"), COMMON + OTHERS, ids=[base.label for base, _ in COMMON + OTHERS])
def test_tails_agree_with_the_density(base, settings):
    parameters, cuts = settings[0]
    with mp.workdps(100):
        p, step = precise(parameters), 1 if base.discrete else mp.mpf(1e-40)
        for y in precise([y for y in cuts[1:-1] if 1e-9 < abs(y) < 50]):
            assert abs(sum(base.tails(y, *p)) - 1) < 1e-15, y
            assert abs(between(base, y - step, y, p) / step / mp.exp(base.density(y, *p)) - 1) < 1e-12, y
