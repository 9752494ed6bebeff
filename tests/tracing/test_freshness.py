"""A global that changes between two routines is read afresh, however deep in compiled code it is used."""

from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ppl
from ppl import distributions as dist
from ppl.tracing import freshness

SHIFT, SETTINGS, TABLE = 1.0, SimpleNamespace(shift=1.0), np.ones(2)


def plain(b):
    return b + SHIFT


def step(total, _):
    return total + SETTINGS.shift, None


class Options(NamedTuple):
    @property
    def shift(self):
        return SHIFT


OPTIONS = Options()
by_property = jax.jit(lambda b: b + OPTIONS.shift)
jitted = jax.jit(lambda b: plain(b))
in_a_dict = {"helper": partial(jax.jit(lambda k, b: b + k * TABLE[1]), 1)}

HELPERS = {
    "a property": lambda b: by_property(b),
    "a nested jit": lambda b: jitted(b),
    "a scan's body, through an attribute": lambda b: jax.lax.scan(step, b, length=1)[0],
    "an array changed in place": lambda b: in_a_dict["helper"](b),
}


def set_shift(monkeypatch, value):
    monkeypatch.setitem(globals(), "SHIFT", value)
    SETTINGS.shift = TABLE[1] = value


def test_helpers_are_traced_again(monkeypatch):
    @ppl.model
    def model():
        for name, helper in HELPERS.items():
            ppl.factor(f"at {name}", -(helper(ppl.assume(name, dist.Flat())) ** 2))

    bound = model()
    for shift in (1.0, 5.0):
        set_shift(monkeypatch, shift)
        density = ppl.LogDensity(bound)
        np.testing.assert_allclose(density.logdensity_and_gradient(np.zeros(4))[1], -2 * shift)
    set_shift(monkeypatch, 2.0)
    assert ppl.log_joint(bound, dict.fromkeys(HELPERS, 0.0)) == -16


def test_an_array_that_a_jit_inside_the_model_closes_over(monkeypatch):
    model = ppl.model(lambda: ppl.factor("f", jax.jit(lambda b: b @ TABLE)(ppl.assume("b", dist.Flat(), shape=2))))()
    for shift in (1.0, 5.0):
        set_shift(monkeypatch, shift)
        assert ppl.LogDensity(model).logdensity(np.ones(2)) == 1 + shift


def shifted_row(y, eta):
    residual = y - eta - SHIFT
    return -0.5 * residual**2, {"eta": residual}


class Shifted(dist.GLM):
    formula = dist.Formula(shifted_row)
    support = dist.constraints.real


@pytest.mark.parametrize("backend", ["jax", "opencl"])
def test_a_familys_row_is_traced_again(backend, monkeypatch):
    x, y = np.ones((4, 1)), np.arange(4.0)

    @ppl.model
    def model(x, y):
        ppl.observe("y", Shifted(x, 0.0, ppl.assume("b", dist.Flat(), shape=1), backend=backend), y)

    bound = model(x, y)
    for shift in (1.0, 5.0):
        set_shift(monkeypatch, shift)
        value, gradient = ppl.LogDensity(bound).logdensity_and_gradient([0.0])
        np.testing.assert_allclose([value, gradient[0]], [-0.5 * np.sum((y - shift) ** 2), np.sum(y - shift)])
    set_shift(monkeypatch, 2.0)
    assert Shifted(x, 0.0, jnp.zeros(1), backend=backend).total_log_prob(y) == pytest.approx(-3)


def test_nothing_is_forgotten_without_need(monkeypatch):
    calls = []

    def counted(b):
        calls.append(1)
        return b

    model = ppl.model(lambda: ppl.factor("f", SHIFT * counted(ppl.assume("b", dist.Flat()))))()
    before = freshness.epoch()
    for shift in (1.0, 5.0):
        set_shift(monkeypatch, shift)
        assert ppl.log_joint(model, {"b": 1.0}) == shift
    assert freshness.epoch() == before and len(calls) > 1
