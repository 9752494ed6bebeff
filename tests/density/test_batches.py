"""`Target.values` and `Target.values_and_gradients`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import distributions as dist
from ppl.density.target import Target
from ppl.tracing.recording import Recording
from tests.demos import ADTYPES, counts

X, Y = counts()
POINTS = np.random.default_rng(0).normal(0, 0.3, (300, 3))  # compiled, that is some full blocks and part of another


@ppl.model
def rates(x, y):
    rate = ppl.assume("rate", dist.Exponential(1))
    beta = ppl.assume("beta", dist.Normal(0, 1), shape=2)
    ppl.observe("y", dist.PoissonLogGLM(x, rate, beta), y)


MODEL = rates(X, Y)
each_backend = pytest.mark.parametrize("where", ["jax", "opencl"])


def closed_form(points):
    log_rate, beta = points[:, 0], points[:, 1:]
    rate = np.exp(log_rate)
    means = np.exp(rate[:, None] + beta @ X.T)
    values = log_rate - rate + stats.norm.logpdf(beta).sum(axis=1) + stats.poisson.logpmf(Y, means).sum(axis=1)
    return values, np.c_[1 - rate + rate * (Y - means).sum(axis=1), (Y - means) @ X - beta]


def points_for(adtype):
    return POINTS if adtype.compile else POINTS[:2]


@each_backend
@pytest.mark.parametrize("adtype", [ppl.AutoReverse(), ppl.AutoReverse(compile=False)], ids=repr)
def test_values_are_right_and_take_no_derivative(adtype, where):
    target, points = Target(MODEL, adtype=adtype, backend=where), points_for(adtype)
    with pytest.raises(ppl.IncorrectADError, match="no derivative"), ppl.ADTypeCheck(adtype):
        found = target.values(points)
    assert target.backend == where
    np.testing.assert_allclose(found, closed_form(points)[0], rtol=1e-12, strict=True)


@each_backend
@pytest.mark.parametrize("adtype", [*ADTYPES, ppl.AutoForward(compile=False)], ids=repr)
def test_gradients_are_right_and_of_the_ad_type(adtype, where):
    target, points = Target(MODEL, adtype=adtype, backend=where), points_for(adtype)
    with ppl.ADTypeCheck(adtype):
        values, gradients = target.values_and_gradients(points)
    tolerance = 1e-6 if isinstance(adtype, ppl.AutoFiniteDiff) else 1e-11
    np.testing.assert_allclose(values, closed_form(points)[0], rtol=1e-12, strict=True)
    np.testing.assert_allclose(gradients, closed_form(points)[1], rtol=tolerance, atol=tolerance, strict=True)
    other = next(other for other in ADTYPES if other.mode != adtype.mode)
    with pytest.raises(ppl.IncorrectADError, match=f"found {adtype.mode}"), ppl.ADTypeCheck(other):
        target.values_and_gradients(points)


def test_a_block_takes_one_launch_and_a_second_call_compiles_nothing(compilations):
    target = Target(MODEL, adtype=ppl.AutoReverse(), backend="opencl")
    for method in (target.values, target.values_and_gradients):
        method(POINTS)
        compilations.clear()
        before = ppl.ocl.counters().launches
        method(POINTS[:16])
        assert ppl.ocl.counters().launches - before == 1 and compilations == []


def test_a_point_out_of_range_spoils_no_other():
    model = ppl.model(lambda: ppl.observe("y", dist.Normal(0, ppl.assume("scale", dist.Flat())), 1.0))()
    found = Target(model, adtype=ppl.AutoReverse(), backend="jax").values(np.array([[-1.0], [2.0]]))
    np.testing.assert_allclose(found, [-np.inf, stats.norm.logpdf(1, 0, 2)])


def test_a_block_is_sized_by_the_largest_array_that_the_model_makes():
    blocks = []

    def count_block(b):
        blocks.append(len(b))
        return b

    @ppl.model
    def model(t):
        b = ppl.assume("b", dist.Flat())
        b = jax.pure_callback(count_block, jax.ShapeDtypeStruct((), float), b, vmap_method="expand_dims")
        ppl.factor("f", jnp.outer(t, t * b).mean())

    found = Target(model(np.ones(1024)), adtype=ppl.AutoReverse(), backend="jax").values(np.arange(5.0)[:, None])
    assert found.tolist() == [0, 1, 2, 3, 4] and set(blocks) == {2}  # 1,024 rows are padded to 1,120


def test_data_that_are_returned_as_they_are_count_towards_a_block():
    data = np.ones(1 << 20)
    assert Recording(lambda x: (x, data), 0.0).program.largest_array == data.size
