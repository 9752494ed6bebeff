"""A recording, whose axes of data are padded, gives what JAX gives for the function itself."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from ppl.tracing.batches import map_draws
from ppl.tracing.padding import padded_size
from ppl.tracing.recording import Recording

THETA = np.array([0.3, -0.7, 1.1])


class Rows:
    def __init__(self, count, seed=0):
        generator = np.random.default_rng([count, seed])
        self.x, self.y = generator.normal(size=(count, 3)), generator.uniform(1, 2, count)
        self.g, self.patterns = generator.integers(3, size=count), generator.normal(size=(count // 9, 3))
        self.cell = generator.integers(count // 9, size=count)


def halvings(value):
    return lax.while_loop(lambda s: s[0] > 0.01, lambda s: (s[0] / 2, s[1] + s[0]), (value, 0.0))[1]


def until_all_are_small(values):
    return lax.while_loop(lambda v: (v > 0.01).any(), lambda v: v / 2, values)


def counted(t, d):
    return t[0] * d.y + jnp.arange(len(d.y))  # the padding's entries are the largest


def picked(t, d):
    return jnp.tanh(d.patterns @ t)[d.cell] * d.y + t[d.g]


def solves(t, d):
    root = jnp.tril(jnp.outer(t, t)) + 2 * jnp.eye(3)
    options = [{"left_side": s, "lower": u, "transpose_a": r} for s in (0, 1) for u in (0, 1) for r in (0, 1)]
    right = jnp.outer(t, t[::-1] + 1)
    found = [
        lax.linalg.triangular_solve(root + root.T / 2, right, **{k: bool(v) for k, v in o.items()}) for o in options
    ]
    return found, lax.linalg.triangular_solve(root, right, lower=True, unit_diagonal=True), (d.x @ t).sum()


SHARED = {
    "sums": lambda t, d: (counted(t, d).sum(), counted(t, d).mean(), counted(t, d).var(), jnp.prod(1 + t[0] / d.y)),
    "extremes": lambda t, d: [f(s * counted(t, d).astype(k)) for f, s in [(jnp.max, 1), (jnp.min, -1)] for k in "dl"],
    "flags": lambda t, d: [
        *(f(counted(t, d) < len(d.y)) for f in (jnp.all, jnp.min)),
        *(f(counted(t, d) > len(d.y)) for f in (jnp.any, jnp.max)),
    ],
    "NaN in the padding": lambda t, d: (
        jnp.sqrt(len(d.y) - counted(t, d)) @ d.x,
        jnp.zeros(3).at[d.g].add(jnp.sqrt(len(d.y) - counted(t, d))),
    ),
    "products": lambda t, d: ((d.x * t).T @ (d.x * t), jnp.einsum("ni,nj->nij", d.x * t, d.x[:, :2]).sum(2)),
    "tiny products": lambda t, d: (
        jnp.einsum("bij,bkj->bik", *[jnp.outer(t, jnp.r_[t, t]).reshape(3, 2, 3)] * 2), d.y @ (d.x @ t)
    ),
    "infinite data": lambda t, d: jnp.exp(-((d.y * t[0]) @ np.r_[d.y[:-1], np.inf])),
    "tiny solves": solves,
    "gathers": picked,
    "scatters": lambda t, d: jax.grad(lambda t: jnp.sum(picked(t, d) ** 2))(t),
    "one for each row": lambda t, d: jax.grad(
        lambda t: jnp.take_along_axis(jax.nn.log_softmax(d.x * t), d.g[:, None], 1).sum()
    )(t),
    "rearrangements": lambda t, d: (
        jnp.pad(jnp.concatenate(jnp.split(d.x * t, [1], 1)[::-1], 1), [(0, 0), (1, 0)]).cumsum(1)[:, 1:3].T[:, None],
        jnp.stack(jnp.unstack(d.x * t, axis=1)[::2]).argmax(0),
    ),
    "a loop for each row": lambda t, d: jax.vmap(halvings)(1 / (len(d.y) - counted(t, d)).clip(0)),
    "a loop for all rows": lambda t, d: until_all_are_small(1 / (len(d.y) - counted(t, d)).clip(0)),
    "draws": lambda t, d: d.x * t + jax.random.normal(jax.random.key(1), d.x.shape),
}  # fmt: skip
IN_ORDER = {
    "reversed": lambda t, d: counted(t, d)[::-1],
    "a running sum": lambda t, d: lax.cumsum(counted(t, d), reverse=True),
    "differences": lambda t, d: jnp.diff(counted(t, d)),
    "joined": lambda t, d: jnp.concatenate([counted(t, d), t]).sum(),
    "sorted": lambda t, d: jnp.median(counted(t, d)),
    "the last": lambda t, d: (counted(t, d)[-1], counted(t, d).argmax()),
    "flattened": lambda t, d: (d.x * t).T.ravel(),
    "a scan": lambda t, d: lax.scan(lambda c, v: (c / 2 + v, c), 0.0, counted(t, d)),
    "a branch with data": lambda t, d: lax.cond(t[0] > 0, jax.jit(lambda v: v * d.y), jnp.negative, counted(t, d)),
    "a clamped index": lambda t, d: counted(t, d).at[np.array([0, 500])].get(mode="clip"),
    "an index from a parameter": lambda t, d: counted(t, d).at[(1000 * t).astype(int)].get(mode="fill", fill_value=7),
    "draws along the second axis": lambda t, d: (d.x * t).T + jax.random.normal(jax.random.key(1), d.x.T.shape),
}


def recorded(function, rows):
    def folded(theta):
        with jax.ensure_compile_time_eval():
            return function(theta, rows)

    return Recording(folded, THETA)


@pytest.mark.parametrize("name", [*SHARED, *IN_ORDER])
def test_padding_changes_no_result(name):
    function, rows = (SHARED | IN_ORDER)[name], Rows(100)
    found, expected = recorded(function, rows)(THETA), jax.jit(lambda theta: function(theta, rows))(THETA)
    for one, other in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert one.dtype == other.dtype
        np.testing.assert_allclose(np.asarray(one, float), np.asarray(other, float), rtol=1e-12, strict=True)
        assert np.isfinite(one).all()


@pytest.mark.parametrize("name", SHARED)
def test_other_rows_have_the_same_program(name):
    keys = [recorded(SHARED[name], Rows(count, seed)).program.key for count, seed in [(100, 0), (121, 1), (200, 0)]]
    assert keys[0] == keys[1] != keys[2]


def test_draws_whose_bits_depend_on_their_number_are_not_padded():
    def draws(seed):
        return [jax.random.normal(jax.random.key(seed, impl=kind), (20,)) for kind in ("threefry2x32", "rbg")]

    with jax.threefry_partitionable(False):
        np.testing.assert_allclose(Recording(draws, 1)(1), jax.jit(draws)(1))


def test_jaxs_aids_to_debugging_see_the_function_as_it_was_written():
    def means(theta):  # of which the padding's are 0 / 0
        return jnp.sqrt(jnp.zeros(9).at[codes].add(theta[0]) / jnp.zeros(9).at[codes].add(theta[0] ** 2))

    codes = np.arange(30) % 9
    recording = Recording(means, THETA)
    for aid in (jax.disable_jit, jax.debug_nans):
        with aid(True):
            np.testing.assert_allclose(map_draws(recording, (THETA[None],)), np.full((1, 9), 0.3**-0.5), strict=True)
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="sqrt"):
        recording(-THETA)


def test_each_draw_of_a_block_is_trimmed():
    rows, thetas = Rows(100), np.outer([1, 2, 3], THETA)
    expected = np.tanh(thetas @ rows.patterns.T)[:, rows.cell] * rows.y + thetas[:, rows.g]
    np.testing.assert_allclose(map_draws(recorded(picked, rows), (thetas,)), expected, strict=True)


def test_sizes_are_few_and_waste_little():
    rows = np.arange(35, 20_000)
    sizes = np.array([padded_size(int(count)) for count in rows])
    assert (sizes >= rows).all() and (sizes <= np.where(rows < 1000, 2, 1.5) * rows).all()
    assert len(np.unique(sizes[rows < 10_000])) < 15 and (sizes == rows)[rows > 12_000].all()
