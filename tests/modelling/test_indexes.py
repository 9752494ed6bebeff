"""An index that data decide is in range, or it is an error: never clamped, dropped, wrapped or NaN."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from jax import lax

import ppl
from ppl import distributions as dist

U = np.array([0.5, 1.0, 2.0])


@ppl.model
def summed(total, g, branches=False):
    u = ppl.assume("u", dist.Flat(), shape=3)
    sign = 1 if not branches or u[0] > -100 else -1
    ppl.factor("total", sign * total(u, g))


def value(total, g, branches=False):
    return float(ppl.log_likelihood(summed(total, g, branches), {"u": U}))


def looped(term, count):
    return lax.fori_loop(0, count, lambda i, total: total + term(i), 0.0)


def with_a_pointer(u, g):
    """Stan's idiom for ragged data."""

    def group(state, size):
        return lax.fori_loop(0, size, lambda _, state: (state[0] + 1, state[1] + u[g[state[0]]]), state), None

    return lax.scan(group, (0, 0.0), np.array([1, len(g) - 1]))[0][1]


SPELLINGS = {
    "plain": lambda u, g: u[g].sum(),
    "column": lambda u, g: u[:, None][g, 0].sum(),
    "int8": lambda u, g: u[np.asarray(g, np.int8)].sum(),
    "python loop": lambda u, g: sum(u[g[i]] for i in range(len(g))),
    "take": lambda u, g: jnp.take(u, g).sum(),
    "take_along_axis": lambda u, g: jnp.take_along_axis(u[None], g[None], 1).sum(),
    "scatter": lambda u, g: jnp.zeros(3).at[g].add(1 + 0 * u[0]) @ u,
    "jit": jax.jit(lambda u, g: u[g].sum()),
    "vmap": lambda u, g: jax.vmap(lambda k: u[k])(g).sum(),
    "scan": lambda u, g: lax.scan(lambda total, k: (total + u[k], None), 0.0, g, reverse=True)[0],
    "fori_loop": lambda u, g: looped(lambda i: u[g[i]], len(g)),
    "nested loops": lambda u, g: looped(lambda i: looped(lambda j: u[g[2 * i + j]], 2), len(g) // 2),
    "pointer": with_a_pointer,
    "cond on data": lambda u, g: lax.cond(g[0] < 9, lambda: u[g].sum(), lambda: 0.0),
    "cond on a parameter": lambda u, g: lax.cond(u[0] > -9, lambda g: u[g].sum(), lambda g: 0.0, g),
    "cond in a loop": lambda u, g: looped(lambda i: lax.cond(i < len(g), lambda: u[g[i]], lambda: 0.0), len(g) + 2),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("branches", [False, pytest.param(True, marks=pytest.mark.integration)])
def test_an_index_is_right_or_refused(spelling, branches):
    generator = np.random.default_rng(list(SPELLINGS).index(spelling))
    g = generator.integers(3, size=6)
    assert value(SPELLINGS[spelling], g, branches) == pytest.approx(U[g].sum())
    for stray in (3, -1):
        bad = np.where(np.arange(6) == generator.integers(6), stray, g)
        with pytest.raises(ppl.DataError, match=f"(?s)The index {stray} .*length 3.*test_indexes.py"):
            value(SPELLINGS[spelling], bad, branches)


@pytest.mark.parametrize("g", [[1, 2, 3], [0, 1, -1]])
def test_a_model_that_branches_is_checked_before_a_fit(g):
    with pytest.raises(ppl.DataError, match=f"index {g[2]} at row 2"):
        ppl.LogDensity(summed(SPELLINGS["plain"], g, True), adtype=ppl.AutoReverse(compile=False))
    with pytest.raises(ppl.DataError, match=f"index {g[2]} at row 2"):
        jax.grad(lambda u: ppl.log_joint(summed(SPELLINGS["plain"], g, True), {"u": u}))(U)


@pytest.mark.parametrize("held", [np.asarray, pd.Series, jnp.asarray])
def test_the_code_of_a_missing_label(held):
    with pytest.raises(ppl.DataError, match="index -1 at row 1.*missing label"):
        ppl.check_model(summed(SPELLINGS["plain"], held(pd.Categorical(["a", None, "b", "c"]).codes)))


def test_take_predicts_no_nan():
    @ppl.model
    def model(g):
        ppl.observe("y", dist.Normal(jnp.take(ppl.assume("u", dist.Normal(0, 1), shape=3), g), 1), None)

    with pytest.raises(ppl.DataError, match="index 3 at row 1"):
        ppl.posterior_predictive(model([0, 3]), xr.Dataset({"u": (("chain", "draw", "u_dim_0"), U[None, None])}))


def until_large(u, g):
    return lax.while_loop(lambda s: s[1] < 2, lambda s: (s[0] + 1, s[1] + u[g[s[0]]]), (0, 0.0))[1]


ON_PURPOSE = {
    "literals": (lambda u, g: u[-1] + u[-2:].sum() + u[..., -3] + u.at[-1].set(0).sum(), 7),
    "remainder": (lambda u, g: u[g % 3].sum(), 5.5),
    "literal vector": (lambda u, g: u[jnp.array([0, -1])].sum(), 2.5),
    "mode": (lambda u, g: u.at[g].get(mode="fill", fill_value=0).sum(), 5),
    "mode in a loop": (lambda u, g: looped(lambda i: u.at[g[i]].get(mode="clip"), 4), 7),
    "take with a mode": (lambda u, g: jnp.take(u, g, mode="wrap").sum(), 5.5),
    "take with a filler": (lambda u, g: jnp.take(u, g, fill_value=0).sum(), 5),
    "untaken branch": (lambda u, g: lax.cond(g.min() >= 0, lambda: u[g].sum(), lambda: u[0]), 0.5),
    "partly data": (lambda u, g: looped(lambda i: lax.cond((i < 2) & (u[0] > 0), lambda: u[g[i]], lambda: 0.0), 4), 3),
    "switch": (lambda u, g: looped(lambda i: lax.switch(i, [lambda: u[g[i]]] * 2 + [lambda: 0.0]), 4), 3),
    "lag of a counter": (lambda u, g: looped(lambda i: jnp.where(i > 0, u[i - 1], 0), 3), 1.5),
    "lag of an arange": (lambda u, g: lax.map(lambda t: jnp.where(t > 0, u[t - 1], 0), jnp.arange(3)).sum(), 1.5),
    "stops in time": (until_large, 3),
    "no steps": (lambda u, g: looped(lambda i: u[g].sum(), jnp.asarray(0)) + u[0], 0.5),
}


@pytest.mark.parametrize("name", ON_PURPOSE)
@pytest.mark.parametrize("branches", [False, pytest.param(True, marks=pytest.mark.integration)])
def test_an_index_that_is_guarded_or_meant(name, branches):
    total, expected = ON_PURPOSE[name]
    assert value(total, np.array([1, 2, 3, -1]), branches) == pytest.approx(expected)


def test_data_may_be_indexed_from_the_end():
    def total(u, g):
        return u[0] * jnp.asarray(U)[g].sum() + looped(lambda i: u[0] * jnp.asarray(U)[g[i]], 2)

    assert value(total, np.array([1, -1])) == pytest.approx(3)


def test_jax_is_unchanged_outside_the_check():
    assert jax.grad(lambda u: u[np.array([-1, -1])].sum())(jnp.asarray(U)).tolist() == [0, 0, 2]
