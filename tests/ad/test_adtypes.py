from dataclasses import FrozenInstanceError, dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import ppl
from ppl import distributions as dist
from tests.demos import ADTYPES, EAGER_ADTYPES, assert_moments, branching, normal_mean

CHUNKED = [ppl.AutoForward(2), ppl.AutoForward(2, compile=False), ppl.AutoForward(100)]


@pytest.mark.parametrize("adtype", ADTYPES + EAGER_ADTYPES + CHUNKED, ids=repr)
def test_gradient_of_any_function(adtype):
    x = np.linspace(-1, 2, 5)
    with ppl.ADTypeCheck(adtype):
        value, gradient = ppl.ad_gradient(
            adtype, lambda v: jnp.sum(100 * (v[1:] - v[:-1] ** 2) ** 2 + (1 - v[:-1]) ** 2)
        )(x)
    assert value == pytest.approx(optimize.rosen(x))
    np.testing.assert_allclose(gradient, optimize.rosen_der(x), rtol=1e-7)


def test_ad_types_are_values():
    assert len({ppl.AutoReverse(), ppl.AutoReverse(), ppl.AutoReverse(compile=False), ppl.AutoFiniteDiff()}) == 3
    assert all(f"compile={adtype.compile}" in repr(adtype) for adtype in ADTYPES + EAGER_ADTYPES)
    with pytest.raises(FrozenInstanceError):
        ppl.AutoReverse().compile = False
    with pytest.raises(ppl.OptionError, match="chunk_size"):
        ppl.AutoForward(0)
    with pytest.raises(ppl.OptionError, match="parentheses"):
        ppl.LogDensity(normal_mean(), adtype=ppl.AutoReverse)


def test_chunks_bound_the_memory_of_forward_mode():
    def temporary_bytes(adtype):
        gradient = jax.jit(lambda x: adtype.value_and_gradient(lambda v: jnp.sum(jnp.sin(jnp.cumsum(v))), x))
        return gradient.lower(np.zeros(1000)).compile().memory_analysis().temp_size_in_bytes

    assert temporary_bytes(ppl.AutoForward(4)) < temporary_bytes(ppl.AutoForward()) / 20


def test_finite_differences_suit_any_scale():
    scales = np.array([1e-9, 1.0, 1e9])
    gradient = ppl.ad_gradient(ppl.AutoFiniteDiff(), lambda x: jnp.sum(jnp.exp(x / scales)))(scales)[1]
    np.testing.assert_allclose(gradient * scales, np.e, rtol=1e-6)


def rectified(x):
    if x[0] > 0:
        return x[0]
    return 0.0


@pytest.mark.parametrize("adtype", EAGER_ADTYPES, ids=repr)
def test_an_uncompiled_branch_is_taken_afresh(adtype):
    gradient = ppl.ad_gradient(adtype, rectified)
    assert gradient([-1.3])[1] == 0
    assert gradient([1.34])[1] == pytest.approx(1)
    assert ppl.maximum_a_posteriori(branching(), adtype=adtype, init={"x": 3}).params["x"] == pytest.approx(1)


def test_an_uncompiled_while_loop():
    @ppl.model
    def halving():
        x = ppl.assume("x", dist.HalfFlat())
        while x > 1:
            x = x / 2
        ppl.factor("rest", x)

    density = ppl.LogDensity(halving(), adtype=ppl.AutoReverse(compile=False), jacobian=False)
    assert density.logdensity_and_gradient([np.log(6)])[1] == pytest.approx([0.75])


@pytest.mark.parametrize("adtype", ADTYPES, ids=repr)
def test_a_compiled_branch_is_refused(adtype):
    with pytest.raises(ppl.ModelError, match=r"(?s)test_adtypes.py:\d+: if x\[0\] > 0.*jnp.where.*compile=False"):
        ppl.ad_gradient(adtype, rectified)([-1.3])
    with pytest.raises(ppl.ModelError, match=r"(?s)demos.py:\d+: if x > 0.*jnp.where.*compile=False"):
        ppl.sample(branching(), adtype=adtype)


def test_a_parameter_on_one_branch_is_refused():
    @ppl.model
    def sometimes():
        if ppl.assume("x", dist.Normal(0, 1)) > 0:
            ppl.assume("extra", dist.Normal(0, 1))

    with pytest.raises(ppl.ModelError, match="'extra'.*some branches"):
        ppl.LogDensity(sometimes(), adtype=ppl.AutoReverse(compile=False)).logdensity([-1.0, 0.0])


@pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")
@pytest.mark.integration
def test_sampling_a_model_that_branches():
    fit = ppl.sample(branching(), adtype=ppl.AutoReverse(compile=False), draws=250, warmup=40, chains=1, seed=1)
    mean, square = (stats.norm.expect(lambda x, k=k: x**k * np.exp(max(x, 0)), lb=-12, ub=12) for k in (1, 2))
    mass = 0.5 + np.exp(0.5) * stats.norm.cdf(1)
    assert_moments(fit, "x", mean / mass, (square / mass - (mean / mass) ** 2) ** 0.5)


@pytest.mark.parametrize(("compile", "runs"), [(True, 0), (False, 3)])
def test_how_often_the_python_runs(compile, runs):
    calls = []
    model = ppl.model(lambda: calls.append(ppl.assume("m", dist.Normal(0, 1))))()
    density = ppl.LogDensity(model, adtype=ppl.AutoReverse(compile))
    density.logdensity_and_gradient([0.0])
    calls.clear()
    for x in range(3):
        density.logdensity_and_gradient([x])
    assert len(calls) == runs


@dataclass(frozen=True)
class Linearised(ppl.ADType):
    mode = "forward mode"

    def value_and_gradient(self, f, x):
        value, push = jax.linearize(f, x)
        return value, jax.vmap(push)(jnp.eye(x.size))


@dataclass(frozen=True)
class Impostor(ppl.AutoForward):
    def value_and_gradient(self, f, x):
        return jax.value_and_grad(f)(x)


def test_an_ad_type_of_the_users_own():
    with ppl.ADTypeCheck(Linearised()):
        assert ppl.maximum_a_posteriori(normal_mean(), adtype=Linearised()).params["m"] == pytest.approx(1)
    with pytest.raises(ppl.IncorrectADError, match="AutoForward"), ppl.ADTypeCheck(Linearised()):
        ppl.check_model(normal_mean(), adtype=ppl.AutoForward())
    with pytest.raises(ppl.IncorrectADError, match="found reverse mode"), ppl.ADTypeCheck(Impostor()):
        ppl.check_model(normal_mean(), adtype=Impostor())
