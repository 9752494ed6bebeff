import jax
import pytest

import ppl
from ppl import distributions as dist
from tests.demos import ADTYPES, counts, normal_mean, regression


@pytest.mark.parametrize("adtype", ADTYPES, ids=repr)
def test_right_gradients_pass(adtype):
    assert ppl.testing.check_gradient(regression(*counts()), adtype=adtype, backend="opencl") < 1e-5
    assert ppl.testing.check_gradient(normal_mean(), adtype=adtype, reference=lambda x: 2 - 2 * x) < 1e-8


def test_a_wrong_rule_is_found():
    square = jax.custom_jvp(lambda x: x**2)
    square.defjvps(lambda tangent, _, x: 3 * x * tangent)
    model = ppl.model(lambda: ppl.factor("f", -square(ppl.assume("m", dist.Flat()))))()
    with pytest.raises(AssertionError, match="gradient in m"):
        ppl.testing.check_gradient(model)


def test_the_timing_table():
    table = ppl.testing.benchmark_adtypes(normal_mean(), repeats=2)
    assert set(table.index) == set(map(repr, ADTYPES))
    assert table["gradient_seconds"].is_monotonic_increasing
