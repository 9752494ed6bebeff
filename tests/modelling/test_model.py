import dataclasses
import pickle

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import distributions as dist
from tests.demos import DEMOS, counts, mean_and_variance, normal_mean, regression


@pytest.mark.parametrize("name", DEMOS)
def test_densities_at_a_point(name):
    demo = DEMOS[name]()
    assert ppl.log_prior(demo.model, demo.point) == pytest.approx(demo.log_prior)
    assert ppl.log_likelihood(demo.model, demo.point) == pytest.approx(demo.log_likelihood)
    assert ppl.log_joint(demo.model, demo.point) == pytest.approx(demo.log_prior + demo.log_likelihood)


def test_densities_work_under_jax_and_exclude_what_is_out_of_support():
    assert jax.jit(jax.grad(lambda m: ppl.log_joint(normal_mean(), {"m": m})))(0.25) == pytest.approx(1.5)
    assert ppl.log_joint(mean_and_variance([1.0]), {"variance": -1.0, "m": 0.0}) == -np.inf


def test_missing_and_unknown_values_are_named():
    with pytest.raises(ppl.ModelError, match="'m'.*no value"):
        ppl.log_joint(normal_mean(), {})
    with pytest.raises(ppl.ModelError, match="'mm'.*Did you mean 'm'"):
        ppl.log_joint(normal_mean(), {"m": 0, "mm": 1})
    with pytest.raises(ppl.OptionError, match="dict of values by site.*is list"):
        ppl.log_joint(normal_mean(), [0.0])


def test_condition_counts_as_likelihood_and_fix_does_not_count():
    model, at = mean_and_variance([1.5]), {"m": 0.5}
    observed = stats.norm.logpdf(1.5, 0.5, 2)
    conditioned = observed + stats.invgamma.logpdf(4, 6, scale=3)
    assert ppl.log_likelihood(model.condition({"variance": 4}), at) == pytest.approx(conditioned)
    assert ppl.log_likelihood(model.fix({"variance": 4}), at) == pytest.approx(observed)
    assert ppl.log_prior(model.fix({"variance": 4}), at) == pytest.approx(stats.norm.logpdf(0.5, 0, 2))
    assert ppl.LogDensity(model).dimension == 2
    assert ppl.log_likelihood(normal_mean(None).condition({"y": 3}), at) == pytest.approx(stats.norm.logpdf(2.5))


def test_submodels_with_prefixes():
    @ppl.model
    def pair():
        total = normal_mean(1.0).prefix("a")() + normal_mean(3.0).fix({"m": 2.0}).prefix("b")()
        ppl.factor("link", -ppl.deterministic("total", total))

    with ppl.DefaultContext() as record:
        found = ppl.log_joint(pair().prefix("top").condition({"top.b.y": 4.0}), {"top.a.m": 0.5})
    assert list(record.sites) == ["top.a.m", "top.a.y", "top.b.m", "top.b.y", "top.total", "top.link"]
    assert found == pytest.approx(stats.norm.logpdf([0.5, 0.5, 2]).sum() - 2.5)


def test_a_parameter_can_be_passed_to_a_submodel():
    @ppl.model
    def outer():
        normal_mean(ppl.assume("z", dist.Flat())).fix({"m": 1.0})()

    for adtype in (ppl.AutoReverse(), ppl.AutoReverse(compile=False)):
        assert ppl.LogDensity(outer(), adtype=adtype).logdensity_and_gradient([3.0])[1] == pytest.approx([-2])


def test_a_model_is_an_immutable_snapshot_that_can_be_sent_elsewhere():
    x, y = counts()
    model, at = regression(x, y), {"alpha": 0.1, "beta": [0.2, 0.3]}
    before = ppl.log_joint(model, at)
    x[:], y[:] = 0, 0
    assert ppl.log_joint(model, at) == before == ppl.log_joint(pickle.loads(cloudpickle.dumps(model)), at)
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.function = None
    with pytest.raises(ValueError, match="read-only"):
        model.arguments["x"][0, 0] = 1


def test_python_may_branch_on_data():
    @ppl.model
    def model(y):
        ppl.assume("m", dist.Normal(5 if jnp.all(jnp.log(y) > 0) else -5, 1))

    assert ppl.LogDensity(model([2, 3])).logdensity_and_gradient([0.0])[1] == pytest.approx([5])


def test_calling_a_model_draws_from_the_prior():
    assert normal_mean()(seed=1) == normal_mean()(seed=1) != normal_mean()(seed=2)


def test_a_statement_outside_a_model():
    with pytest.raises(ppl.ModelError, match="@ppl.model"):
        ppl.assume("m", dist.Normal(0, 1))
    with pytest.raises(ppl.ModelError, match="call it with its data"):
        ppl.sample(normal_mean)
