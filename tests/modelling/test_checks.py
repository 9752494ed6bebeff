"""Every routine refuses the same mistakes, and nothing in a model is ignored in silence."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import ppl
from ppl import distributions as dist
from ppl.modelling import evaluation
from tests.demos import normal_mean

B = np.array([0.5, 1.0, 2.0])
DRAWS = xr.Dataset({"b": (("chain", "draw", "b_dim_0"), B[None, None])})
ROUTINES = {
    "check_model": ppl.check_model,
    "log_joint": lambda model: ppl.log_joint(model, {"b": B}),
    "log_prior": lambda model: ppl.log_prior(model, {"b": pd.Series(B)}),
    "prior_predictive": ppl.prior_predictive,
    "posterior_predictive": lambda model: ppl.posterior_predictive(model, DRAWS),
    "pointwise_log_likelihood": lambda model: ppl.pointwise_log_likelihood(model, DRAWS),
}
X = pd.Series([1.0, 2.0, 4.0])


@ppl.model
def means(mean, y, *data):
    ppl.observe("y", dist.Normal(mean(ppl.assume("b", dist.Normal(0, 1), shape=3), *data), 1), y)


MISTAKES = {
    "y reversed": (means(lambda b, x: b * x, X[::-1], X), "rows of .* and y do not line up"),
    "x reversed, y bare": (means(lambda b, x, z: b * x + z * b, B, X, X[::-1]), "do not line up"),
    "groups from 1": (means(lambda b, g: b[g], B, [1, 2, 3]), "index 3 at row 2"),
    "dims": (means(lambda b: ppl.deterministic("c", b, dims={"k": ["u"]}), B), "dims do not match"),
}


@pytest.mark.parametrize("routine", ROUTINES)
@pytest.mark.parametrize("mistake", MISTAKES)
def test_every_routine_makes_the_same_checks(mistake, routine):
    model, message = MISTAKES[mistake]
    with pytest.raises(ppl.PPLError, match=message):
        ROUTINES[routine](model)


def test_a_global_index_is_checked_again_when_it_changes():
    g = np.arange(3)
    model = ppl.model(lambda: ppl.factor("f", ppl.assume("b", dist.Flat(), shape=3)[g]))()
    assert ppl.log_joint(model, {"b": B}) == B.sum()
    g += 1
    with pytest.raises(ppl.DataError, match="index 3"):
        ppl.log_joint(model, {"b": B})


@jax.custom_jvp
def picked(b, g):
    return b[g]


picked.defjvp(lambda primals, tangents: (picked(*primals), tangents[0][primals[1]]))

INDEXERS = {
    "segment_sum": lambda b, g: jax.ops.segment_sum(b, g, 3),
    "segment_max": lambda b, g: jax.ops.segment_max(b, g, 3),
    "at": lambda b, g: jnp.zeros(3).at[g].add(b),
    "checkpoint": jax.checkpoint(lambda b, g: b[g]),
    "computed under jit": jax.jit(lambda b, g: b[jax.jit(jnp.abs)(2 * g) // 2]),
    "custom_jvp": picked,
    "scan": lambda b, g: jax.lax.scan(lambda total, i: (total + b[i], b[i]), 0.0, g)[1],
    "vmap": lambda b, g: jax.vmap(lambda i: b[i])(g),
}


@pytest.mark.parametrize("indexer", INDEXERS)
def test_an_index_out_of_range_wherever_it_is_used(indexer):
    found = ppl.log_likelihood(means(INDEXERS[indexer], B[::-1], [2, 1, 0]), {"b": B})
    assert found == pytest.approx(3 * stats.norm.logpdf(0))
    with pytest.raises(ppl.DataError, match=r"(?s)index 3 at row 2.*test_checks.py"):
        ppl.check_model(means(INDEXERS[indexer], B, [1, 2, 3]))


def dropped_on_purpose(b, g):
    return jnp.zeros(3).at[g].add(b, mode="drop")


@pytest.mark.parametrize(
    ("mean", "expected"),
    [
        (dropped_on_purpose, [0, 0.5, 1]),
        (lambda b, g: b.at[g].get(mode="clip"), [1, 2, 2]),
        (lambda b, g: jnp.repeat(b, np.array([1, 2, 0]), total_repeat_length=3), [0.5, 1, 1]),
        (lambda b, g: jax.lax.cond(g.max() < 3, lambda: b[g], lambda: b), B),
    ],
)
def test_an_index_may_stray_on_purpose(mean, expected):
    assert ppl.log_likelihood(means(mean, expected, [1, 2, 3]), {"b": B}) == pytest.approx(3 * stats.norm.logpdf(0))


def test_a_mask_is_no_weight():
    @ppl.model
    def masked(keep):
        ppl.observe("y", dist.Normal(ppl.assume("m", dist.Flat()), 1).mask(keep), [1.0, 3.0])

    assert ppl.log_likelihood(masked([0.0, 1.0]), {"m": 0}) == pytest.approx(stats.norm.logpdf(3))
    with pytest.raises(ppl.DataError, match=r"mask is 9 at row 0.*y, weights="):
        ppl.check_model(masked([9.0, 1.0]))


def observe(b):
    return ppl.observe("z", dist.Normal(b, 1), B)


@pytest.mark.parametrize(
    ("statement", "spelling"),
    [
        (lambda b: numpyro.sample("z", dist.Normal(b, 1), obs=B), "ppl.observe"),
        (lambda b: numpyro.handlers.seed(lambda: numpyro.sample("z", dist.Normal(b, 1)), 0)(), "ppl.assume"),
        (lambda b: numpyro.factor("z", b), "ppl.factor"),
        (lambda b: numpyro.deterministic("z", b), "ppl.deterministic"),
        (lambda b: numpyro.param("z", 1.0), "ppl.assume"),
        (numpyro.handlers.scale(observe, 9.0), "weights"),
        (numpyro.handlers.mask(observe, False), "distribution.mask"),
        (numpyro.plate("groups", 3)(lambda b: ppl.assume("z", dist.Normal(0, 1))), "shape="),
    ],
)
def test_numpyros_own_statements_are_refused(statement, spelling):
    with pytest.raises(ppl.ModelError, match=f"(?s)no effect.*{spelling}.*test_checks.py"):
        ppl.check_model(means(statement, B))
    assert numpyro.primitives._PYRO_STACK == []


def test_numpyro_and_ppl_may_still_call_each_other():
    def theirs():
        numpyro.factor("z", ppl.log_likelihood(normal_mean(), {"m": numpyro.sample("m", dist.Normal(0, 1))}))

    @ppl.model
    def ours():
        m = ppl.assume("m", dist.Flat())
        with numpyro.plate("rows", 3):
            observe(m)
        ppl.factor("theirs", numpyro.infer.util.log_density(lambda: numpyro.factor("f", -m), (), {}, {})[0])

    assert numpyro.infer.util.log_density(theirs, (), {}, {"m": 1.0})[0] == pytest.approx(2 * stats.norm.logpdf(1))
    assert ppl.log_joint(ours(), {"m": 1.0}) == pytest.approx(stats.norm.logpdf(B, 1).sum() - 1)


def test_a_long_loop_of_statements_gets_advice_early_and_has_a_limit():
    reached = []

    @ppl.model
    def loop(count):
        m = ppl.assume("m", dist.Flat())
        for i in range(count):
            reached.append(ppl.deterministic(f"d{i}", m))

    with (
        pytest.warns(UserWarning, match="200 statements.*shape=") as caught,
        pytest.raises(ppl.ModelError, match="5,000"),
    ):
        ppl.check_model(loop(10**9))
    assert len(caught) == 1 and caught[0].filename == __file__ and len(reached) == evaluation.MOST_STATEMENTS - 1


def test_a_model_pickles_and_copies():
    model = normal_mean(3.0).prefix("a").fix({"a.m": 1.0})
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert ppl.log_joint(twin, {}) == pytest.approx(stats.norm.logpdf(2))
