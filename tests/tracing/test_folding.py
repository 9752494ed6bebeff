"""NumPy's work on a traced model's constants is XLA's, in value, dtype and weak type."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from ppl.tracing import folding

REALS = np.array([-np.inf, -1e300, -2.5, -1, -0.0, 0, 1e-300, 0.3, 1, 2, 170.5, 1e300, np.inf, np.nan])
WHOLE, TABLE = np.array([-7, -3, -1, 0, 1, 2, 5, 2**62]), np.random.default_rng(0).normal(size=(2, 3, 4))
UNARY = (
    lax.neg, lax.abs, lax.sign, lax.floor, lax.ceil, lax.square, lax.sqrt, lax.exp, lax.expm1, lax.log, lax.log1p,
    lax.sin, lax.cos, lax.tanh, lax.logistic, lax.erf, lax.erfc, lax.lgamma, lax.is_finite, lax.stop_gradient,
)  # fmt: skip
BINARY = (lax.add, lax.sub, lax.mul, lax.max, lax.min, lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge)

IN_NUMPY = {
    "functions": lambda: [f(REALS) for f in UNARY] + [lax.integer_pow(REALS, k) for k in (-1, 2, 3)],
    "reals": lambda: [f(REALS[:, None], REALS[None]) for f in (*BINARY, lax.div, lax.rem, lax.pow)],
    "integers": lambda: [f(WHOLE[:, None], WHOLE[None]) for f in (*BINARY, lax.bitwise_and, lax.bitwise_xor)],
    "quotients": lambda: [f(WHOLE, 3) for f in (lax.div, lax.rem, jnp.floor_divide, jnp.remainder)],
    "logic": lambda: [~jnp.less(REALS, 0) | jnp.isnan(REALS), jnp.where(REALS > 0, 1, REALS), jnp.clip(WHOLE, 0, 2)],
    "many cases": lambda: jnp.select([c > REALS for c in np.linspace(-2, 2, 70)], list(np.arange(70.0))),
    "weak types": lambda: [jnp.add(1, 2), jnp.log(2.0) * np.float32(3), jnp.asarray(2.0), jnp.array(WHOLE)],
    "conversions": lambda: [jnp.asarray(9 * TABLE).astype(kind) for kind in (int, bool, np.float32, np.int8)],
    "reductions": lambda: [
        *(f(TABLE, (0, 2)) for f in (jnp.sum, jnp.prod, jnp.max, jnp.min, jnp.mean, jnp.std)),
        *(f(TABLE > -1, 1) for f in (jnp.any, jnp.all, jnp.sum)),
        jnp.max(REALS), jnp.argmax(REALS), jnp.argmax(TABLE > 0, 1),
        jnp.cumsum(TABLE, 1), lax.cumsum(TABLE, 2, reverse=True),
    ],
    "shapes": lambda: [
        jnp.eye(3), jnp.tril(TABLE), jnp.flip(TABLE, (0, 2)), jnp.moveaxis(TABLE, 0, 2), jnp.squeeze(TABLE[:1]),
        lax.reshape(TABLE, (4, 6), (2, 0, 1)), lax.slice(TABLE, (0, 1, 0), (2, 3, 4), (1, 1, 3)),
        jnp.concatenate([TABLE, -TABLE], 1), jnp.stack([TABLE, -TABLE], 2), *jnp.split(TABLE, [1, 3], 2),
        *jnp.unstack(TABLE, axis=1), jnp.broadcast_to(TABLE[:, :1], (5, 2, 3, 4)),
    ],
    "products": lambda: [
        jnp.matmul(TABLE, TABLE.mT), jnp.dot(TABLE, TABLE[0, 0]), jnp.einsum("abc,dba->cd", TABLE, TABLE.T)
    ],
    "gathers": lambda: [
        jnp.asarray(TABLE)[index]
        for index in (np.array([1, 0, -1]), (..., np.array([[3], [0]])), ([0, 1], slice(None), [2, 3]))
    ],
}  # fmt: skip
LEFT_TO_XLA = {
    "saturation": lambda: lax.convert_element_type(REALS, np.int32),
    "division by 0": lambda: [f(WHOLE[:, None], WHOLE[None]) for f in (lax.div, lax.rem)],
    "stray indexes": lambda: [jnp.take(TABLE, np.array([0, 9]), 1), jnp.asarray(TABLE)[np.array([0, 9])]],
    "long sums in float32": lambda: jnp.mean(np.full((400_000, 2), 0.1, np.float32), 0),
    "no entries": lambda: [jnp.sum(TABLE[:0], 0), jnp.all(TABLE[:0] > 0)],
}


def folded(function, on_host):
    found = []
    with folding.folding(on_host):
        jax.make_jaxpr(lambda: found.extend(jax.tree.leaves(function())))()
    return found


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@pytest.mark.parametrize("name", [*IN_NUMPY, *LEFT_TO_XLA])
def test_numpy_gives_what_xla_does(name, compilations):
    function = (IN_NUMPY | LEFT_TO_XLA)[name]
    found = folded(function, on_host=True)
    assert name in LEFT_TO_XLA or compilations == []
    for number, (one, other) in enumerate(zip(found, folded(function, on_host=False), strict=True)):
        assert isinstance(one, jax.Array) and jax.typeof(one) == jax.typeof(other), number
        tolerance = 1e-6 if one.dtype == np.float32 else 1e-13
        np.testing.assert_allclose(np.asarray(one), other, tolerance, 1e-15, err_msg=str(number), strict=True)


def test_a_result_does_not_follow_later_changes_to_its_operand():
    values = np.ones(64)
    (copied,) = folded(lambda: jnp.array(values), on_host=True)
    values[:] = 2
    assert float(copied[0]) == 1
